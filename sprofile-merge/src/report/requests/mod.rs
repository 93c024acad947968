//! The sampled requests: the slowest, by name, or one as a call tree.

pub(crate) mod tree;

use super::figures::{self, Scope, Time, Times};
use super::{Page, Report, Table, Tone, caveats};
use crate::{Error, Logs, Pending, Query, Step, Totals, text};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use tree::{TraceTree, length};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// How many requests, and how many names; 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    top: usize,
}

/// A whole call tree, under its outermost step's name and length.
#[derive(Debug, Serialize)]
struct TraceRow {
    #[serde(rename = "request_id")]
    id: String,
    #[serde(rename = "request_name")]
    name: String,
    process: String,
    #[serde(rename = "time")]
    start: Time,
    duration_ns: u64,
    ended: bool,
    steps: usize,
    #[serde(flatten)]
    times: Times,
}

/// The steps with one name in one service.
#[derive(Debug, Serialize)]
struct NameRow {
    service: String,
    #[serde(rename = "request_name")]
    name: String,
    sampled: u64,
    /// This and the percentiles are weighted, and absent if no tick found one that ended.
    estimated_count: Option<u64>,
    p50_ns: Option<u64>,
    p90_ns: Option<u64>,
    p99_ns: Option<u64>,
    longest_ns: u64,
    #[serde(flatten)]
    times: Times,
    #[serde(flatten)]
    pending: Pending,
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
            pending += step.pending;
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
    scope: Scope,
    sampled: usize,
    slowest: Vec<TraceRow>,
    names: Vec<NameRow>,
    omitted_names: usize,
    /// Of the slowest, when `--request` chose them.
    trees: Vec<TraceTree>,
    caveats: Vec<String>,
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

    fn render_lists(&self, page: &mut Page) {
        page.heading(&format!(
            "The slowest of {}",
            text::count(self.sampled as u64, "sampled request")
        ));
        let mut table = Table::new("TOOK|ID|START|CPU|READY|WAIT|<NAME|<PROCESS".split('|'));
        // Enough to tell them apart, unless they come from a tracer whose ids share a prefix.
        let mut starts = Vec::from_iter(self.slowest.iter().map(|row| &row.id[..12]));
        starts.sort_unstable();
        starts.dedup();
        let is_short =
            starts.len() == self.slowest.len() && !starts.iter().any(|id| id.starts_with("0000"));
        for row in &self.slowest {
            let id = if is_short { &row.id[..12] } else { &row.id };
            let first =
                [length(row.duration_ns, row.ended), id.into(), row.start.brief(self.scope.span())];
            let names = [row.name.clone(), row.process.clone()];
            table.row(Tone::Plain, first.into_iter().chain(row.times.cells()).chain(names));
        }
        table.render(page);
        figures::more(page, self.sampled - self.slowest.len(), "request");

        page.heading("By name");
        let titles = "SAMPLED|~COUNT|~P50|~P90|~P99|LONGEST|CPU|AWAITING|QUEUED|<NAME|<SERVICE";
        let mut table = Table::new(titles.split('|'));
        for row in &self.names {
            let counts = [Some(row.sampled), row.estimated_count]
                .map(|n| n.map_or("-".into(), text::number));
            let Pending { awaiting_ns, queued_ns } = row.pending;
            let known = [row.longest_ns, row.times.cpu_ns, awaiting_ns, queued_ns].map(Some);
            let times = [row.p50_ns, row.p90_ns, row.p99_ns].into_iter().chain(known);
            let times = times.map(|ns| ns.map_or("-".into(), text::duration));
            let names = [row.name.clone(), row.service.clone()];
            table.row(Tone::Plain, counts.into_iter().chain(times).chain(names));
        }
        table.render(page);
        figures::more(page, self.omitted_names, "name");
        page.gap();
        page.prose(
            Tone::Faint,
            "Sampling favours long requests, so the figures marked ~ are weighted: each request \
             counts for those of its length that were missed. --request ID shows a call tree.",
        );
    }
}

impl Report for RequestList {
    fn render(&self, page: &mut Page) {
        self.scope.render(page);
        if !self.trees.is_empty() {
            self.trees.iter().for_each(|tree| tree.render(page));
            figures::more(page, self.sampled - self.trees.len(), "request");
            page.gap();
            let method = "START and TOOK are exact. The other times are sampled, and leave out \
                          the steps below.";
            page.prose(Tone::Faint, method);
        } else if self.sampled > 0 {
            self.render_lists(page);
        }
        caveats::render(&self.caveats, page);
    }
}
