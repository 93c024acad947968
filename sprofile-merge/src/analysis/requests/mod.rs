//! The sampled requests: the slowest, by name, or one as a call tree.

pub(crate) mod tree;

use super::caveats;
use super::figures::{self, Scope, Time, Times};
use crate::{Error, Logs, Merge, Pending, Query, Step, Totals};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use tree::TraceTree;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// How many requests, and how many names; 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    top: usize,
}

/// A whole call tree, under its outermost step's name and length.
#[derive(Debug, Serialize)]
pub(crate) struct TraceRow {
    #[serde(rename = "request_id")]
    pub id: String,
    #[serde(rename = "request_name")]
    pub name: String,
    pub process: String,
    #[serde(rename = "time")]
    pub start: Time,
    pub duration_ns: u64,
    pub ended: bool,
    pub steps: usize,
    #[serde(flatten)]
    pub times: Times,
}

/// The steps with one name in one service.
#[derive(Debug, Serialize)]
pub(crate) struct NameRow {
    pub service: String,
    #[serde(rename = "request_name")]
    pub name: String,
    pub sampled: u64,
    /// This and the percentiles are weighted, and absent if no tick found one that ended.
    pub estimated_count: Option<u64>,
    pub p50_ns: Option<u64>,
    pub p90_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub longest_ns: u64,
    #[serde(flatten)]
    pub times: Times,
    #[serde(flatten)]
    pub pending: Pending,
}

impl NameRow {
    fn new((service, name): (&str, &str), mut steps: Vec<&Step>, ready_known: bool) -> Self {
        steps.sort_by(|a, b| a.duration_ns.cmp(&b.duration_ns).then(a.weight.total_cmp(&b.weight)));
        let count: f64 = steps.iter().map(|step| step.weight).sum();
        let percentile = |share: f64| {
            let mut below = 0.0;
            let mut weighted = steps.iter().filter(|step| step.weight > 0.0);
            let found = weighted.find(|step| {
                below += step.weight;
                below >= share * count
            });
            found.map(|step| step.duration_ns)
        };
        let (mut totals, mut pending) = (Totals::default(), Pending::default());
        for step in &steps {
            totals += &step.totals;
            pending.merge(step.pending);
        }
        Self {
            service: service.into(),
            name: name.into(),
            sampled: steps.len() as u64,
            estimated_count: (count > 0.0).then(|| count.round() as u64),
            p50_ns: percentile(0.5),
            p90_ns: percentile(0.9),
            p99_ns: percentile(0.99),
            longest_ns: steps.last().map_or(0, |step| step.duration_ns),
            times: Times::new(&totals, ready_known),
            pending,
        }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct RequestList {
    pub scope: Scope,
    pub sampled: usize,
    pub slowest: Vec<TraceRow>,
    pub names: Vec<NameRow>,
    pub omitted_names: usize,
    /// Of the slowest, when `--request` chose them.
    pub trees: Vec<TraceTree>,
    pub caveats: Vec<String>,
}

impl RequestList {
    pub fn new(logs: &Logs, query: &Query, options: &Options) -> Result<Self, Error> {
        let requests = query.requests(logs)?;
        let (catalog, overview) = (&requests.catalog, &requests.overview);
        let (scope, mut shown) = (Scope::new(overview), Vec::from_iter(&requests.traces));
        figures::keep_top(&mut shown, options.top);
        let slowest = shown.iter().map(|trace| {
            let (head, mut totals) = (trace.head(), Totals::default());
            trace.steps.iter().for_each(|step| totals += &step.totals);
            TraceRow {
                id: trace.id.to_string(),
                name: head.name.clone(),
                process: overview.name(catalog.process(head.process)).into(),
                start: Time(head.start_ns),
                duration_ns: head.duration_ns,
                ended: head.ended,
                steps: trace.steps.iter().filter(|step| step.recorded).count(),
                times: Times::new(&totals, scope.ready_known),
            }
        });
        let slowest = slowest.collect();

        let mut groups = BTreeMap::<_, Vec<&Step>>::new();
        for step in requests.traces.iter().flat_map(|trace| &trace.steps).filter(|s| s.recorded) {
            groups
                .entry((&*catalog.process(step.process).service, &*step.name))
                .or_default()
                .push(step);
        }
        let row = |(key, steps)| NameRow::new(key, steps, scope.ready_known);
        let mut names: Vec<_> = groups.into_iter().map(row).collect();
        names.sort_by_key(|row| Reverse(row.times.wall_ns.saturating_add(row.pending.total_ns())));
        let omitted_names = figures::keep_top(&mut names, options.top);

        let chosen = shown.iter().filter(|_| !query.filter.requests.is_empty());
        let trees = chosen.map(|trace| TraceTree::new(trace, &requests)).collect();
        let (sampled, mut caveats) = (requests.traces.len(), caveats::of_runs(overview));
        if sampled == 0 && overview.filters.is_empty() {
            caveats.push("no request was sampled; start them with `sprofile::Request::new`".into());
        }
        Ok(Self { scope, sampled, slowest, names, omitted_names, trees, caveats })
    }
}
