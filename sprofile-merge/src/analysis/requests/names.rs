//! Requests by name: counted where the logs allow, and otherwise estimated from samples.

use crate::aggregate::work::Requests;
use crate::aggregate::work::counts::Lengths;
use crate::analysis::figures::{Time, Times};
use crate::{Merge, Pending, Step, Totals};
use serde::Serialize;
use sprofile_format::Band;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The steps with one name in one service.
#[derive(Debug, Serialize)]
pub(crate) struct NameRow {
    pub service: String,
    #[serde(rename = "request_name")]
    pub name: String,
    pub sampled: u64,
    /// Exact. Absent unless the logs have counted all that the row is about.
    pub count: Option<u64>,
    pub errors: Option<u64>,
    /// Weighted, and absent if no tick found one that ended.
    pub estimated_count: Option<u64>,
    /// These are of all the requests if there is a `count`, and otherwise weighted too.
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
        let mut totals = Totals::default();
        steps.iter().for_each(|step| totals += &step.totals);
        Self {
            service: service.into(),
            name: name.into(),
            sampled: steps.len() as u64,
            count: None,
            errors: None,
            estimated_count: (count > 0.0).then(|| count.round() as u64),
            p50_ns: percentile(0.5),
            p90_ns: percentile(0.9),
            p99_ns: percentile(0.99),
            longest_ns: steps.last().map_or(0, |step| step.duration_ns),
            times: Times::new(&totals, ready_known),
            pending: Pending::default(),
        }
    }

    fn set_exact(&mut self, lengths: &Lengths) {
        (self.count, self.errors) = (Some(lengths.count), Some(lengths.errors));
        if self.name == "[lost]" {
            return;
        }
        // The slowest of a minute is kept, but that of a shorter range may not be.
        let counted = lengths.percentile(100).unwrap_or(0);
        if Band::of(counted) > Band::of(self.longest_ns) {
            self.longest_ns = counted;
        }
        [self.p50_ns, self.p90_ns, self.p99_ns] =
            [50, 90, 99].map(|percent| Some(lengths.percentile(percent)?.min(self.longest_ns)));
    }
}

/// Those with the most sampled time first. `is_whole` is whether the filter lets counts pass.
pub(super) fn rows(requests: &Requests, is_whole: bool, ready_known: bool) -> Vec<NameRow> {
    let Requests { traces, counts, catalog, .. } = requests;
    let mut groups = BTreeMap::<_, (Vec<&Step>, Lengths, Pending)>::new();
    for step in traces.iter().flat_map(|trace| &trace.steps).filter(|step| step.recorded) {
        let key = (&*catalog.process(step.process).service, &*step.name);
        groups.entry(key).or_default().0.push(step);
    }
    for (key, lengths) in counts.by_name() {
        groups.entry(key).or_default().1 = lengths;
    }
    for (&(process, name), &pending) in
        requests.pending.iter().filter(|it| it.0.1 != Default::default())
    {
        let key = (&*catalog.process(process).service, &*catalog.request(name).name);
        groups.entry(key).or_default().2.merge(pending);
    }
    let row = |(key, (steps, lengths, pending)): (_, (Vec<&Step>, Lengths, _))| {
        // An older recorder counts nothing, and a part of the count must not pass for the whole.
        let is_counted = |step: &&Step| counts.counted.contains(&(step.process, step.name.clone()));
        let is_exact = is_whole
            && (lengths.count > 0 || steps.iter().any(is_counted))
            && steps.iter().all(|step| !step.ended || is_counted(step));
        let mut row = NameRow { pending, ..NameRow::new(key, steps, ready_known) };
        if is_exact {
            row.set_exact(&lengths);
        }
        row
    };
    let mut rows = Vec::from_iter(groups.into_iter().map(row));
    rows.sort_by_key(|row| {
        Reverse((row.times.wall_ns.saturating_add(row.pending.total_ns()), row.count))
    });
    rows
}

/// The requests of one name that ended in one period.
#[derive(Debug, Serialize)]
pub(crate) struct PeriodRow {
    pub service: String,
    #[serde(rename = "request_name")]
    pub name: String,
    pub time: Time,
    pub count: u64,
    pub errors: u64,
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
}

/// In the order of `names`, and then of time.
pub(super) fn periods(requests: &Requests, names: &[NameRow]) -> Vec<PeriodRow> {
    let exact = names.iter().filter(|row| row.count.is_some());
    let ranks = BTreeMap::from_iter(exact.map(|row| (&row.service, &row.name)).zip(0..));
    let rows = requests.counts.sums.iter().filter_map(|((service, name, from_ns), lengths)| {
        let order = (*ranks.get(&(service, name))?, *from_ns);
        let [p50_ns, p90_ns, p99_ns] = [50, 90, 99].map(|at| lengths.percentile(at).unwrap_or(0));
        let (service, name, time) = (service.clone(), name.clone(), Time(*from_ns));
        let Lengths { count, errors, .. } = *lengths;
        Some((order, PeriodRow { service, name, time, count, errors, p50_ns, p90_ns, p99_ns }))
    });
    BTreeMap::from_iter(rows).into_values().collect()
}
