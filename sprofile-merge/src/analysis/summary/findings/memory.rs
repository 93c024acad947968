//! Memory that keeps growing: by function where allocations were sampled, and else by process.

use super::Facts;
use crate::analysis::figures::{self, ratio};
use crate::analysis::finding::Finding;
use crate::analysis::memory::{is_steady, leak};
use crate::{Epoch, Merge, Run, RunId, Sink, human};
use foldhash::HashMap;
use serde_json::json;
use sprofile_format::{Ending, Tick};

/// How many leaks are named.
const NAMED: usize = 3;
/// Less growth than this can be any program's warming up.
const LEAST_BYTES: u64 = 32 << 20;
/// An epoch keeps between this many points and twice as many.
const POINTS: usize = 32;

/// Each run's anonymous resident memory at some of its ticks, by time.
#[derive(Default)]
pub(crate) struct Resident {
    by_run: HashMap<RunId, Vec<(u64, u64)>>,
    /// The open epoch's: one tick in every `1 << thinned`.
    points: Vec<(u64, u64)>,
    thinned: u32,
    ticks: u64,
}

impl Sink for Resident {
    fn begin(&mut self, _: &mut Epoch<'_>) {
        (self.points, self.thinned, self.ticks) = Default::default();
    }

    fn tick(&mut self, tick: &Tick, _: &mut Epoch<'_>) {
        let Some(memory) = tick.memory else { return };
        if self.ticks.trailing_zeros() >= self.thinned {
            self.points.push((tick.time_ns, memory.resident.saturating_sub(memory.file_backed)));
        }
        self.ticks += 1;
        if self.points.len() > 2 * POINTS {
            self.points = self.points.iter().copied().step_by(2).collect();
            self.thinned += 1;
        }
    }

    fn end(&mut self, _: Ending, epoch: &mut Epoch<'_>) {
        self.by_run.entry(epoch.batch().epoch.run).or_default().append(&mut self.points);
    }
}

impl Merge for Resident {
    fn merge(&mut self, other: Self) {
        other
            .by_run
            .into_iter()
            .for_each(|(run, more)| self.by_run.entry(run).or_default().extend(more));
    }
}

impl Resident {
    /// The least held in the second and last fifths of the run, if it rose steadily to the end.
    fn steady_rise(&self, run: &Run) -> Option<[u64; 2]> {
        let (span, mut floors) = (run.span(), [None::<u64>; 5]);
        for &(time_ns, bytes) in self.by_run.get(&run.process.run)? {
            let part = ratio(time_ns.saturating_sub(span.from_ns), span.duration_ns());
            let floor = &mut floors[((5.0 * part) as usize).min(4)];
            *floor = Some(floor.map_or(bytes, |least| least.min(bytes)));
        }
        // Any process grows at its start.
        let floors = floors.into_iter().skip(1).map(|floor| i64::try_from(floor?).ok());
        let floors = floors.collect::<Option<Vec<_>>>()?;
        let [first, last] = [floors[0], floors[3]].map(i64::unsigned_abs);
        let is_large = last.saturating_sub(first) >= LEAST_BYTES.max(first / 4);
        // A cache that has filled is level by the end.
        let &(_, latest) = self.by_run.get(&run.process.run)?.iter().max()?;
        let still_rises = latest.saturating_sub(last) > last.saturating_sub(first) / 10;
        (is_large && is_steady(&floors) && still_rises).then_some([first, last])
    }
}

/// Memory has no cost in time, so it ranks as the run's length times its share of the process.
fn cost_ns(run: &Run, bytes: u64) -> u64 {
    (run.span().duration_ns() as f64 * ratio(bytes, run.peak_resident).min(1.0)) as u64
}

pub(super) fn growth(facts: &Facts<'_>) -> Vec<Finding> {
    let overview = &facts.profile.overview;
    let leaks = facts.leaks.iter().take(NAMED).filter_map(|suspect| {
        Some(
            leak(suspect, overview)?
                .costing(cost_ns(overview.run(suspect.run)?, suspect.growth_bytes)),
        )
    });
    // A job may well gather data until it is done.
    let should_level_off = |run: &&Run| {
        let is_cut_short = run.ending == Ending::Abrupt && !run.live;
        (is_cut_short || facts.judged.listeners.contains(&run.process.run))
            && !facts.leaks.iter().any(|suspect| suspect.run == run.process.run)
    };
    let rises = overview.runs.iter().filter(should_level_off).filter_map(|run| {
        let [from, to] = facts.resident.steady_rise(run)?;
        let (before, after) = (human::bytes(from), human::bytes(to));
        let text =
            format!("The memory of {} grew steadily, from {before} to over {after}.", run.name);
        let evidence = json!({ "process": run.name, "from_bytes": from, "to_bytes": to });
        let view = ["memory", "--process", &figures::selector(run)];
        Some(Finding::new("memory_growth", text, evidence, &view).costing(cost_ns(run, to - from)))
    });
    let mut rises = Vec::from_iter(rises);
    rises.sort_by_key(|finding| std::cmp::Reverse(finding.cost_ns));
    leaks.chain(rises.into_iter().take(NAMED)).collect()
}
