//! Each run's CPU and memory over time, and what befell it.

use super::grid::Grid;
use crate::{Epoch, Merge, Sink, Span};
use foldhash::HashMap;
use sprofile_format::{Event, NoteKind, RunId, Tick};
use std::collections::{BTreeMap, BTreeSet};

/// How many gaps, and how many marks, are kept for a run.
const KEPT: usize = 200;

#[derive(Clone, Copy, Default)]
pub(super) struct Point {
    pub cpu_ns: u64,
    /// The most that was seen; 0 if no tick fell in the bucket.
    pub resident: u64,
}

impl Point {
    pub fn merge(&mut self, other: Self) {
        self.cpu_ns.merge(other.cpu_ns);
        self.resident = self.resident.max(other.resident);
    }
}

#[derive(Default)]
pub(super) struct History {
    pub points: BTreeMap<u32, Point>,
    /// Stretches within an epoch that have no tick: it was paused, frozen or damaged.
    pub gaps: BTreeSet<Span>,
    /// When samples were lost, and how many.
    pub losses: BTreeSet<(u64, u64)>,
}

impl History {
    fn trim(&mut self) {
        while self.gaps.len() > KEPT {
            self.gaps.pop_last();
        }
        while self.losses.len() > KEPT {
            self.losses.pop_last();
        }
    }
}

pub(super) struct Series {
    grid: Grid,
    pub runs: HashMap<RunId, History>,
    last_tick_ns: Option<u64>,
    interval_ns: u64,
}

impl Series {
    pub fn new(grid: Grid) -> Self {
        Self { grid, runs: HashMap::default(), last_tick_ns: None, interval_ns: 0 }
    }
}

impl Sink for Series {
    fn begin(&mut self, epoch: &mut Epoch<'_>) {
        (self.last_tick_ns, self.interval_ns) = (None, epoch.batch().process.interval_ns);
    }

    fn tick(&mut self, tick: &Tick, epoch: &mut Epoch<'_>) {
        let history = self.runs.entry(epoch.batch().epoch.run).or_default();
        let usual_ns = tick.time_ns.saturating_sub(self.interval_ns);
        let since = Span::new(self.last_tick_ns.unwrap_or(usual_ns), tick.time_ns);
        self.last_tick_ns = Some(tick.time_ns);
        // A merged log may have had its ticks rolled up.
        let late = since.duration_ns() > self.interval_ns.saturating_mul(4).max(1_000_000_000);
        let gap = late && epoch.batch().derivation.is_none();
        if gap {
            history.gaps.insert(Span::new(since.from_ns, usual_ns));
            history.trim();
        }
        let span = if gap { Span::new(usual_ns, tick.time_ns) } else { since };
        self.grid.spread(span, [tick.cpu_ns], |bucket, [cpu_ns]| {
            history.points.entry(bucket).or_default().cpu_ns.merge(cpu_ns);
        });
        let resident = tick.memory.map_or(0, |memory| memory.resident);
        let point = history.points.entry(self.grid.bucket(tick.time_ns)).or_default();
        point.merge(Point { cpu_ns: 0, resident });
    }

    fn event(&mut self, event: &Event, epoch: &mut Epoch<'_>) {
        let Event::Note(note) = event else { return };
        if note.kind == NoteKind::Interval {
            self.interval_ns = note.value;
        } else if note.kind == NoteKind::Loss {
            let history = self.runs.entry(epoch.batch().epoch.run).or_default();
            history.losses.insert((note.time_ns, note.value));
            history.trim();
        }
    }
}

impl Merge for Series {
    fn merge(&mut self, other: Self) {
        for (run, more) in other.runs {
            let history = self.runs.entry(run).or_default();
            for (bucket, point) in more.points {
                history.points.entry(bucket).or_default().merge(point);
            }
            history.gaps.extend(more.gaps);
            history.losses.extend(more.losses);
            history.trim();
        }
    }
}
