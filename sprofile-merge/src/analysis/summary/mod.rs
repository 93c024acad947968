//! One screen on where the time went.

pub(super) mod findings;

use super::caveats;
use super::contexts::{self, ContextRow};
use super::figures::{self, Scope, Time, Times, ratio};
use super::hang::latest::Latest;
use super::top::{self, TopRow};
use super::waits::{self, WaitRow};
use crate::aggregate::Sums;
use crate::{Dimension, Error, Keep, Logs, Measure, Profile, Query, Row, Scan, Span, Totals};
use findings::Finding;
use foldhash::HashMap;
use serde::Serialize;
use std::cmp::Reverse;

/// Rows in each of its tables.
pub(crate) const ROWS: usize = 5;

#[derive(Debug, Serialize)]
pub(crate) struct ProcessRow {
    #[serde(rename = "process")]
    pub name: String,
    pub elapsed_ns: u64,
    #[serde(flatten)]
    pub times: Times,
    pub peak_resident_bytes: Option<u64>,
    pub ending: &'static str,
}

/// Runs that are together in time.
#[derive(Debug, Serialize)]
pub(crate) struct Period {
    #[serde(rename = "time")]
    pub from: Time,
    #[serde(rename = "end_time")]
    pub to: Time,
    pub processes: u64,
    pub cpu_ns: u64,
}

#[derive(Debug, Serialize)]
pub(crate) struct Summary {
    pub scope: Scope,
    #[serde(flatten)]
    pub times: Times,
    /// How long CPU quotas held the processes back, which is a cause of ready time.
    pub throttled_ns: u64,
    /// The part of the wait in which threads had no work.
    pub idle_ns: u64,
    /// The greatest of any one process.
    pub peak_resident_bytes: Option<u64>,
    pub profiler_ns: u64,
    /// Of one core, for each process.
    pub profiler_share: f64,
    pub lost_samples: u64,
    /// Whether any input was damaged or unreadable.
    pub damaged: bool,
    pub findings: Vec<Finding>,
    pub periods: Vec<Period>,
    pub processes: Vec<ProcessRow>,
    /// What `functions` are ranked by, and shares of.
    pub measure: Measure,
    pub unit: &'static str,
    pub total: u64,
    pub functions: Vec<TopRow>,
    pub contexts: Vec<ContextRow>,
    pub waits: Vec<WaitRow>,
    pub caveats: Vec<String>,
    #[serde(skip)]
    pub measure_samples: u64,
}

/// Those that ended abruptly first, and then the busiest.
fn processes(profile: &Profile, by_process: &[Row]) -> Vec<ProcessRow> {
    let mut sums = HashMap::<_, Totals>::default();
    for row in by_process {
        *sums.entry(profile.catalog.process(row.process).run).or_default() += &row.totals;
    }
    let rows = profile.overview.runs.iter().map(|run| ProcessRow {
        name: run.name.clone(),
        elapsed_ns: run.span().duration_ns(),
        times: Times::new(&sums.remove(&run.process.run).unwrap_or_default(), run.knows_ready()),
        peak_resident_bytes: Some(run.peak_resident).filter(|&bytes| bytes > 0),
        ending: figures::ending(run),
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| (row.ending != "abrupt", Reverse(row.times.cpu_ns)));
    rows
}

fn periods(profile: &Profile) -> Vec<Period> {
    let spans = profile.overview.periods();
    let period = |span: &Span| Period {
        from: Time(span.from_ns),
        to: Time(span.to_ns),
        processes: 0,
        cpu_ns: 0,
    };
    let mut periods: Vec<_> = spans.iter().map(period).collect();
    for run in &profile.overview.runs {
        let period = &mut periods[spans.partition_point(|span| span.to_ns < run.span().from_ns)];
        period.processes += 1;
        period.cpu_ns = period.cpu_ns.saturating_add(run.cpu_ns);
    }
    periods
}

fn sum(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}

impl Summary {
    pub fn new(logs: &Logs, query: &Query, measure: Measure) -> Result<Self, Error> {
        let Scan { sink: ((by_stack, by_process), latest), catalog, overview, .. } =
            query.scan(logs, || {
                let by_stack = Sums::new(Keep::STACK | Keep::CONTEXT | Keep::ACTIVITY);
                ((by_stack, Sums::new(Keep::CONTEXT | Keep::PROCESS)), Latest::new(false))
            })?;
        let profile = &by_stack.finish(catalog, overview);
        let by_process = by_process.into_rows();
        let (runs, scope) = (&profile.overview.runs, Scope::new(&profile.overview));

        let groups = contexts::gather(profile, &by_process, &[Dimension::Context], Measure::Wall);
        let (mut contexts, _) =
            contexts::rank(&groups, profile, (Measure::Wall, contexts::Sort::Measure, ROWS));
        contexts.retain(|row| !contexts::is_absent(&row.context[0]));
        let (idle, mut waits): (Vec<_>, Vec<_>) =
            waits::rank(profile, false).into_iter().partition(|row| row.idle);

        let mut findings = findings::abrupt_ends(profile, &latest);
        findings.extend(findings::deadlocks(profile, &latest));
        findings.extend(findings::panics(profile));
        findings.extend(findings::costly_context(profile, &groups));
        findings.extend(findings::long_wait(profile, &waits));
        findings.extend(findings::starvation(profile));
        let most = waits.first().map_or(0, |row| row.wait_ns);
        waits.retain(|row| row.wait_ns >= most / 100);
        waits.truncate(ROWS - 1);

        let profiler_ns = sum(runs.iter().map(|run| run.profiler_ns));
        let notes = runs.iter().flat_map(|run| &run.notes);
        let losses = notes.filter(|note| note.kind == sprofile_format::NoteKind::Loss);
        Ok(Self {
            times: Times::new(&profile.total, scope.ready_known),
            scope,
            throttled_ns: figures::throttled_ns(&profile.overview),
            idle_ns: sum(idle.iter().map(|row| row.wait_ns)),
            peak_resident_bytes: runs.iter().map(|run| run.peak_resident).max().filter(|&b| b > 0),
            profiler_ns,
            profiler_share: ratio(profiler_ns, figures::recorded_ns(&profile.overview)),
            lost_samples: sum(losses.map(|note| note.value)),
            damaged: logs.notices().iter().any(crate::Notice::is_damage),
            findings,
            periods: periods(profile),
            processes: processes(profile, &by_process),
            measure,
            unit: figures::unit(measure),
            total: profile.total.get(measure),
            functions: top::highlights(profile, measure, ROWS),
            contexts,
            waits,
            caveats: caveats::of(profile, measure),
            measure_samples: profile.total.samples(measure),
        })
    }
}
