//! CPU, memory and thread states over time.

use super::figures::{Coverage, Scope, Tally, Time, Times, owner, ratio};
use super::{Page, Report, Table, Tone, caveats};
use crate::filter::{parse_duration, window};
use crate::{
    Epoch, Error, FrameRef, Logs, Measure, Merge, ProcessRef, Query, Scan, Sink, Span, Totals, text,
};
use foldhash::HashMap;
use serde::Serialize;
use sprofile_format::{Sample, State, ThreadId, Tick};

const MS: u64 = 1_000_000;
const USUAL_ROWS: u64 = 30;
const MAX_ROWS: u64 = 100_000;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The time that each row covers, such as 500ms or 5m [default: at most 30 rows]
    #[arg(long, value_name = "DURATION", value_parser = step)]
    step: Option<u64>,
}

pub(super) fn step(text: &str) -> Result<u64, Error> {
    let step = parse_duration(text).filter(|&ns| ns >= MS);
    step.ok_or(Error::Usage("give a duration of 1ms or more, such as 500ms or 5m".into()))
}

/// Rows of equal length, on round times.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    span: Span,
    pub step_ns: u64,
}

impl Grid {
    /// Over what the query selects. Unless `step_ns` is given, a row lasts at least `ticks`.
    pub fn of(logs: &Logs, query: &Query, step_ns: Option<u64>, ticks: u64) -> Result<Self, Error> {
        let span = query.filter.extent(logs).within(query.filter.range(logs)?.span);
        let runs = logs.outlines().iter().filter(|run| query.filter.admits_process(&run.process));
        let interval_ns = runs.map(|run| run.interval_ns).max().unwrap_or(0);
        Self::new(span, step_ns, interval_ns.saturating_mul(ticks))
    }

    fn new(span: Span, step_ns: Option<u64>, least_ns: u64) -> Result<Self, Error> {
        let round =
            [10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 15_000, 30_000].into_iter();
        let minutes = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720].map(|minutes| minutes * 60_000);
        let least = (span.duration_ns() / USUAL_ROWS).max(least_ns);
        let usual = round.chain(minutes).map(|ms| ms * MS).find(|&ns| ns >= least);
        let days = || least.checked_next_multiple_of(86_400_000 * MS).unwrap_or(least);
        let grid = Self { span, step_ns: step_ns.or(usual).unwrap_or_else(days) };
        if grid.rows() as u64 > MAX_ROWS {
            let limit = text::number(MAX_ROWS);
            return Err(Error::Usage(format!(
                "that makes over {limit} rows; give a longer --step"
            )));
        }
        Ok(grid)
    }

    pub fn rows(self) -> usize {
        self.row(self.span.to_ns) + 1
    }

    /// The row of what ended at a time.
    pub fn row(self, end_ns: u64) -> usize {
        let time_ns = end_ns.min(self.span.to_ns).saturating_sub(1).max(self.span.from_ns);
        (time_ns / self.step_ns - self.span.from_ns / self.step_ns) as usize
    }

    pub fn span(self, row: usize) -> Span {
        let from_ns = (self.span.from_ns / self.step_ns + row as u64) * self.step_ns;
        Span::new(from_ns, from_ns.saturating_add(self.step_ns)).within(self.span)
    }
}

struct Gather {
    grid: Grid,
    /// Each row's totals, and how much of its wait was uninterruptible.
    rows: Vec<(Totals, u64)>,
    functions: HashMap<(usize, FrameRef), u64>,
    resident: HashMap<(usize, ProcessRef), u64>,
    throttled: HashMap<usize, u64>,
}

impl Sink for Gather {
    fn sample(&mut self, sample: &Sample, epoch: &mut Epoch<'_>) {
        let (last, function) = (self.grid.row(sample.end_ns), epoch.stack(sample.stack));
        let instant = sample.thread == ThreadId::NONE || sample.start_ns >= sample.end_ns;
        let first = if instant { last } else { self.grid.row(sample.start_ns + 1) };
        let on_disk = epoch.batch().tables.activity(sample.activity).state == State::DiskWait;
        for row in first..=last {
            // The end rows take what lies beyond the grid, so that the rows add up to the total.
            let mut span = self.grid.span(row);
            span.from_ns = if row == first { 0 } else { span.from_ns };
            span.to_ns = if row == last { u64::MAX } else { span.to_ns };
            let piece = if first == last { Some(*sample) } else { window::spread(sample, span) };
            let Some(piece) = piece else { continue };
            let (totals, disk_ns) = &mut self.rows[row];
            totals.record(&piece);
            *disk_ns = disk_ns.saturating_add(if on_disk { piece.wait_ns } else { 0 });
            if piece.cpu_ns > 0 {
                let sum = self.functions.entry((row, epoch.catalog().blame(function))).or_default();
                *sum = sum.saturating_add(piece.cpu_ns);
            }
        }
    }

    fn tick(&mut self, tick: &Tick, epoch: &mut Epoch<'_>) {
        let sum = self.throttled.entry(self.grid.row(tick.time_ns)).or_default();
        *sum = sum.saturating_add(tick.throttled_ns);
        let most = self.resident.entry((self.grid.row(tick.time_ns), epoch.process())).or_default();
        *most = tick.memory.map_or(0, |memory| memory.resident).max(*most);
    }
}

impl Merge for Gather {
    fn merge(&mut self, other: Self) {
        for (row, more) in self.rows.iter_mut().zip(other.rows) {
            row.0 += &more.0;
            row.1 = row.1.saturating_add(more.1);
        }
        for (key, more) in other.functions {
            let sum = self.functions.entry(key).or_default();
            *sum = sum.saturating_add(more);
        }
        for (row, more) in other.throttled {
            let sum = self.throttled.entry(row).or_default();
            *sum = sum.saturating_add(more);
        }
        for (key, more) in other.resident {
            let most = self.resident.entry(key).or_default();
            *most = more.max(*most);
        }
    }
}

#[derive(Debug, Serialize)]
struct Slice {
    #[serde(rename = "time")]
    from: Time,
    #[serde(rename = "end_time")]
    to: Time,
    /// How many were being recorded. With none, the row is a gap rather than a lull.
    processes: u64,
    /// How much of the row any was, which is what its means are over.
    covered_ns: u64,
    #[serde(flatten)]
    times: Times,
    /// The part of the wait that was uninterruptible.
    disk_ns: u64,
    /// How long CPU quotas held the processes' control groups back.
    throttled_ns: u64,
    /// The sum of each process's most.
    resident_bytes: Option<u64>,
    hottest_function: Option<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Timeline {
    scope: Scope,
    step_ns: u64,
    rows: Vec<Slice>,
    caveats: Vec<String>,
}

impl Timeline {
    pub fn new(logs: &Logs, query: &Query, options: &Options) -> Result<Self, Error> {
        let grid = Grid::of(logs, query, options.step, 2)?;
        let Scan { sink, catalog, overview, .. } = query.scan(logs, || {
            let (functions, resident, throttled) = Default::default();
            Gather {
                grid,
                rows: vec![Default::default(); grid.rows()],
                functions,
                resident,
                throttled,
            }
        })?;

        let mut functions: Vec<_> = sink.rows.iter().map(|_| Tally::default()).collect();
        for (&(row, frame), &cpu_ns) in &sink.functions {
            functions[row].add(owner(&catalog.frame(frame).function), cpu_ns);
        }
        let (mut resident, mut processes) = (vec![0_u64; grid.rows()], vec![0; grid.rows()]);
        for (&(row, _), &bytes) in &sink.resident {
            resident[row] = resident[row].saturating_add(bytes);
        }
        for run in &overview.runs {
            let rows =
                |span: &Span| grid.row(span.from_ns.saturating_add(1))..=grid.row(span.to_ns);
            let rows = std::collections::BTreeSet::from_iter(run.epochs.values().flat_map(rows));
            rows.into_iter().for_each(|row| processes[row] += 1);
        }
        let (scope, coverage) = (Scope::new(&overview), Coverage::new(&overview.runs));
        let rows = sink.rows.iter().enumerate().map(|(row, (totals, disk_ns))| Slice {
            from: Time(grid.span(row).from_ns),
            to: Time(grid.span(row).to_ns),
            processes: processes[row].max(u64::from(totals.get(Measure::Wall) > 0)),
            covered_ns: coverage.within_ns(grid.span(row)),
            times: Times::new(totals, scope.ready_known),
            disk_ns: *disk_ns,
            throttled_ns: sink.throttled.get(&row).copied().unwrap_or(0),
            resident_bytes: Some(resident[row]).filter(|&bytes| bytes > 0),
            hottest_function: functions[row].greatest().map(|(name, _)| name.to_string()),
        });
        let rows = rows.filter(|_| !overview.runs.is_empty()).collect();
        Ok(Self { scope, step_ns: grid.step_ns, rows, caveats: caveats::of_runs(&overview) })
    }
}

impl Slice {
    /// How many threads, on average, some time amounts to.
    fn threads(&self, ns: u64) -> f64 {
        // A sample can reach back to before the first epoch that was read.
        ratio(ns, if self.covered_ns > 0 { self.covered_ns } else { self.to.0 - self.from.0 })
    }

    fn runnable(&self) -> f64 {
        self.threads(self.times.cpu_ns.saturating_add(self.times.ready_ns.unwrap_or(0)))
    }
}

impl Report for Timeline {
    fn render(&self, page: &mut Page) {
        const BAR: f64 = 12.0;
        self.scope.render(page);
        let step = text::duration(self.step_ns);
        page.heading(&format!("Mean threads in each state, every {step}: █ running, ░ ready"));
        let mut table = Table::new(
            "TIME|PROCS|RUNNING|READY|THROTTLED|BLOCKED|ON DISK|MEMORY|<LOAD|<HOTTEST FUNCTION"
                .split('|'),
        );
        let scale = BAR / self.rows.iter().map(Slice::runnable).fold(1.0, f64::max);
        let format = match self.step_ns / MS {
            _ if self.scope.span().duration_ns() >= 86_400_000 * MS => "%m-%d %T",
            ms if ms % 100 != 0 => "%T%.3f",
            ms if ms % 1000 != 0 => "%T%.1f",
            _ => "%T",
        };
        let several = self.rows.iter().any(|row| row.processes > 1);
        for rows in self.rows.chunk_by(|a, b| a.processes == 0 && b.processes == 0) {
            let row = &rows[0];
            let time = text::local(row.from.0).strftime(format).to_string();
            if row.processes == 0 {
                let gap = text::duration(rows[rows.len() - 1].to.0 - row.from.0);
                let blanks = std::iter::repeat_n(String::new(), 8);
                let cells = [time].into_iter().chain(blanks).chain([format!("no log for {gap}")]);
                table.row(Tone::Faint, cells);
                continue;
            }
            let mean = |ns| format!("{:.2}", row.threads(ns));
            let running = (row.threads(row.times.cpu_ns) * scale).round() as usize;
            let ready = ((row.runnable() * scale).round() as usize).saturating_sub(running);
            let cells = [
                Some(time),
                several.then(|| row.processes.to_string()),
                Some(mean(row.times.cpu_ns)),
                Some(row.times.ready_ns.map_or("unknown".into(), mean)),
                (row.throttled_ns > 0).then(|| mean(row.throttled_ns)),
                Some(mean(row.times.wait_ns)),
                (row.disk_ns > 0).then(|| mean(row.disk_ns)),
                row.resident_bytes.map(text::bytes),
                Some("█".repeat(running) + &"░".repeat(ready)),
                row.hottest_function.clone(),
            ];
            table.row(Tone::Plain, cells.map(Option::unwrap_or_default));
        }
        table.render(page);
        caveats::render(&self.caveats, page);
    }
}
