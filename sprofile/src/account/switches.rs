//! A thread's voluntary and involuntary context switches, which the log gets now and then.

use crate::model::observation::Reading;
use crate::model::time::SECOND;

const REPORT_EVERY: u64 = 10 * SECOND;

pub(super) struct Switches {
    now: [u64; 2],
    reported: [u64; 2],
    reported_at: u64,
}

impl Switches {
    /// Counts from the thread's birth, or else from this reading.
    pub fn new(seen: &Reading, from_birth: bool) -> Self {
        let now = counts(seen);
        let reported = if from_birth { [0; 2] } else { now };
        Self { now, reported, reported_at: seen.wall }
    }

    pub fn update(&mut self, seen: &Reading) {
        self.now = counts(seen);
    }

    pub fn are_due(&self, time: u64) -> bool {
        time - self.reported_at >= REPORT_EVERY
    }

    /// Those since the last call.
    pub fn take(&mut self, time: u64) -> [u64; 2] {
        self.reported_at = time;
        let before = std::mem::replace(&mut self.reported, self.now);
        [0, 1].map(|kind| self.now[kind].saturating_sub(before[kind]))
    }
}

fn counts(seen: &Reading) -> [u64; 2] {
    [seen.voluntary_switches.unwrap_or(0), seen.involuntary_switches]
}
