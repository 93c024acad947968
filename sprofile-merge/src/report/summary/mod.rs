//! One screen on where the time went.

pub(super) mod findings;

use super::contexts::{self, ContextRow};
use super::figures::{self, Scope, Time, Times, ratio};
use super::hang::latest::Latest;
use super::top::{self, TopRow};
use super::waits::{self, WaitRow};
use super::{Page, Report, Table, Tone, caveats};
use crate::aggregate::Sums;
use crate::{Dimension, Error, Keep, Logs, Measure, Profile, Query, Row, Scan, Span, Totals, text};
use findings::Finding;
use foldhash::HashMap;
use serde::Serialize;
use std::cmp::Reverse;

/// Rows in each of its tables.
const ROWS: usize = 5;

#[derive(Debug, Serialize)]
struct ProcessRow {
    #[serde(rename = "process")]
    name: String,
    elapsed_ns: u64,
    #[serde(flatten)]
    times: Times,
    peak_resident_bytes: Option<u64>,
    ending: &'static str,
}

/// Runs that are together in time.
#[derive(Debug, Serialize)]
struct Period {
    #[serde(rename = "time")]
    from: Time,
    #[serde(rename = "end_time")]
    to: Time,
    processes: u64,
    cpu_ns: u64,
}

#[derive(Debug, Serialize)]
pub(crate) struct Summary {
    scope: Scope,
    #[serde(flatten)]
    times: Times,
    /// How long CPU quotas held the processes back, which is a cause of ready time.
    throttled_ns: u64,
    /// The part of the wait in which threads had no work.
    idle_ns: u64,
    /// The greatest of any one process.
    peak_resident_bytes: Option<u64>,
    profiler_ns: u64,
    /// Of one core, for each process.
    profiler_share: f64,
    lost_samples: u64,
    /// Whether any input was damaged or unreadable.
    damaged: bool,
    findings: Vec<Finding>,
    periods: Vec<Period>,
    processes: Vec<ProcessRow>,
    /// What `functions` are ranked by, and shares of.
    measure: Measure,
    unit: &'static str,
    total: u64,
    functions: Vec<TopRow>,
    contexts: Vec<ContextRow>,
    waits: Vec<WaitRow>,
    caveats: Vec<String>,
    #[serde(skip)]
    measure_samples: u64,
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

    fn render_totals(&self, page: &mut Page) {
        let Times { wall_ns, cpu_ns, ready_ns, wait_ns, .. } = self.times;
        let busy_ns = wall_ns.saturating_sub(self.idle_ns);
        let part = |ns| format!("{} ({:.0}%)", text::duration(ns), ratio(ns, busy_ns) * 100.0);
        let (cpu, wait) = (part(cpu_ns), part(wait_ns.saturating_sub(self.idle_ns)));
        let (busy, ready) = (text::duration(busy_ns), ready_ns.map_or("unknown".into(), part));
        let ready = match self.throttled_ns {
            0 => ready,
            ns => format!("{ready}, throttled for {}", text::duration(ns)),
        };
        let mut line = format!("Wall time {busy}: cpu {cpu}, ready {ready}, wait {wait}");
        if self.idle_ns > 0 {
            line += &format!("; idle threads {} more", text::duration(self.idle_ns));
        }
        page.prose(Tone::Plain, &line);

        let memory = self.peak_resident_bytes.map_or("unknown".into(), text::bytes);
        let (cost, share) = (text::duration(self.profiler_ns), self.profiler_share * 100.0);
        let loss = match (self.lost_samples, self.damaged) {
            (0, false) => "no samples lost".into(),
            (0, true) => "some input was damaged".into(),
            (lost, false) => format!("{} lost", text::count(lost, "sample")),
            (lost, true) => {
                format!("{} lost, and some input was damaged", text::count(lost, "sample"))
            }
        };
        page.prose(
            Tone::Plain,
            &format!("Peak memory {memory}; profiler {cost} ({share:.2}% of a core); {loss}"),
        );
    }

    fn render_periods(&self, page: &mut Page) {
        let (all, shown) = (self.periods.len(), self.periods.len().min(ROWS));
        let newest = if shown < all {
            format!(", of which these are the newest {shown}")
        } else {
            String::new()
        };
        page.heading(&format!(
            "{all} separate runs are added up here{newest}; --last picks the newest"
        ));
        let mut table = Table::new(["<WHEN", "ELAPSED", "PROCESSES", "CPU"]);
        for Period { from, to, processes, cpu_ns } in &self.periods[all - shown..] {
            let span = Span::new(from.0, to.0);
            let (elapsed, cpu) = (text::duration(span.duration_ns()), text::duration(*cpu_ns));
            table.row(Tone::Plain, [text::period(span), elapsed, processes.to_string(), cpu]);
        }
        table.render(page);
    }

    fn render_processes(&self, page: &mut Page) {
        page.gap();
        let mut table = Table::new("<PROCESS|ELAPSED|CPU|READY|WAIT|PEAK MEMORY|<END".split('|'));
        let shown = if self.processes.len() > ROWS + 1 { ROWS } else { ROWS + 1 };
        for row in self.processes.iter().take(shown) {
            let ([cpu, ready, wait], elapsed) = (row.times.cells(), text::duration(row.elapsed_ns));
            let memory = row.peak_resident_bytes.map(text::bytes).unwrap_or_default();
            let tone = if row.ending == "abrupt" { Tone::Alert } else { Tone::Plain };
            table.row(
                tone,
                [row.name.clone(), elapsed, cpu, ready, wait, memory, row.ending.into()],
            );
        }
        table.render(page);
        if self.processes.len() > shown {
            let more = self.processes.len() - shown;
            page.prose(Tone::Faint, &format!("and {more} more; `top --by process` ranks them all"));
        }
    }
}

impl Report for Summary {
    fn render(&self, page: &mut Page) {
        page.prose(Tone::Strong, &self.scope.describe());
        if self.processes.is_empty() {
            return;
        }
        self.render_totals(page);
        page.gap();
        self.findings.iter().for_each(|finding| page.item(Tone::Alert, "! ", &finding.text));
        if self.periods.len() > 1 {
            self.render_periods(page);
        } else if self.processes.len() > 1 || self.processes[0].ending == "running" {
            self.render_processes(page);
        }
        if !self.functions.is_empty() {
            let whole = self.scope.whole(self.measure, self.total, self.measure_samples);
            page.heading(&format!("Functions: shares of {whole}"));
            top::table(&self.functions, self.measure, "function").render(page);
        }
        if !self.contexts.is_empty() {
            page.heading("Contexts, by wall time");
            let mut table =
                Table::new("<CONTEXT|CPU|READY|WAIT|<PROCESS|<HOTTEST FUNCTION".split('|'));
            for row in &self.contexts {
                let [cpu, ready, wait] = row.times.cells();
                let process = if self.processes.len() > 1 { row.process() } else { String::new() };
                table.row(Tone::Plain, [row.indented(), cpu, ready, wait, process, row.hottest()]);
            }
            table.render(page);
        }
        if !self.waits.is_empty() {
            let idle = if self.idle_ns > 0 { ", idle threads' included" } else { "" };
            page.heading(&format!(
                "Waits: shares of {} of wait time{idle}",
                text::duration(self.times.wait_ns)
            ));
            waits::table(&self.waits).render(page);
        }
        caveats::render(&self.caveats, page);
    }
}
