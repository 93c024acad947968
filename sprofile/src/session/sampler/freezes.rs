//! Notices when the whole process stood still: stopped by a signal or a debugger, or frozen.
//!
//! Only the sampler's own lost time shows that, and it can be lost anywhere, asleep or halfway
//! through a tick. So every reading of a thread takes its time from [`Probe::now`].

use super::probe::Probe;
use crate::model::Tid;
use crate::model::time::MS;
use crate::os::proc::TaskFiles;
use crate::os::time;
use std::collections::VecDeque;
use std::ops::Range;

/// Anything shorter could be the machine's noise.
const SHORTEST: u64 = 100 * MS;
/// More than fit between two visits to a thread.
const REMEMBERED: usize = 16;

pub(super) struct Freezes {
    /// A thread of ours that only waits, and so runs only to be stopped.
    witness: Tid,
    /// The witness's clock and the sampler's ready time, from no later than `moving_at`.
    baseline: (Option<u64>, u64),
    /// When the sampler was last known to be moving.
    moving_at: u64,
    latest: VecDeque<Range<u64>>,
}

impl Freezes {
    pub fn new(witness: Tid) -> Self {
        let baseline = (time::thread_cpu(witness), 0);
        Self { witness, baseline, moving_at: time::monotonic(), latest: VecDeque::new() }
    }

    /// How long the process has stood still since `time`.
    pub fn since(&self, time: u64) -> u64 {
        let recent = self.latest.iter().rev().take_while(|freeze| freeze.end > time);
        recent.map(|freeze| freeze.end - freeze.start.max(time)).sum()
    }

    /// How long it stood still from `from` to `to`.
    pub fn between(&self, from: u64, to: u64) -> u64 {
        self.since(from).saturating_sub(self.since(to))
    }

    /// Counts the time from `moving_at` to `now`, less what the sampler spent waiting for a core.
    fn judge(&mut self, now: u64, (clock, ready): (Option<u64>, u64), overslept: bool) {
        let starved = ready.saturating_sub(self.baseline.1);
        let lost = now.saturating_sub(self.moving_at + starved);
        // When awake, the sampler can also be held up alone, as by the loader's lock.
        if lost > SHORTEST && (overslept || clock != self.baseline.0) {
            if self.latest.len() == REMEMBERED {
                self.latest.pop_front();
            }
            // Cores are scarcest afterwards, when every thread wakes at once.
            self.latest.push_back(self.moving_at..self.moving_at + lost);
        }
    }
}

impl Probe {
    /// The time, with every freeze before it noted.
    pub fn now(&mut self) -> u64 {
        self.check_for_freeze(false)
    }

    /// The time at the start of a tick. What the witness did so far will explain no later freeze.
    pub fn begin_tick(&mut self) -> u64 {
        let clock = time::thread_cpu(self.freezes.witness);
        let now = self.now();
        self.freezes.baseline.0 = self.freezes.baseline.0.max(clock);
        now
    }

    /// Sleeps until `until`, or until the bell has rung more than `rung` times.
    pub fn sleep(&mut self, rung: u32, until: u64) {
        crate::capture::WAKE_SAMPLER.wait(rung, until.saturating_sub(self.now()));
        self.freezes.moving_at = self.freezes.moving_at.max(until);
        self.check_for_freeze(true);
    }

    /// The sampler's ready time. So much of it will shorten no later freeze.
    pub fn own_ready(&mut self, files: &mut TaskFiles) -> u64 {
        let ready = self.ready(self.tid, files).unwrap_or(0);
        self.now();
        self.freezes.baseline.1 = self.freezes.baseline.1.max(ready);
        ready
    }

    fn check_for_freeze(&mut self, overslept: bool) -> u64 {
        let mut now = time::monotonic();
        if now > self.freezes.moving_at + SHORTEST {
            let ready = self.ready(self.tid, &mut TaskFiles::default()).unwrap_or(0);
            let reading = (time::thread_cpu(self.freezes.witness), ready);
            self.freezes.judge(now, reading, overslept);
            (self.freezes.baseline, now) = (reading, time::monotonic());
        }
        self.freezes.moving_at = now;
        now
    }
}
