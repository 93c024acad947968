//! Notices work that is locked to the scheduler's tick, such as a 5 ms job every 20 ms.
//!
//! A CPU timer fires only on a tick, so it would see the same part of such a job every time. The
//! kernel also counts CPU time a second way, a whole tick at a time. Where bursts of work start at
//! random, the two counts differ only by chance. Under a lock they differ a little more with each.

use crate::model::observation::{Reading, Ticked};
use crate::model::time::MS;

/// The bursts that make one trial, and the least between two readings of the ticks.
const TRIAL: u64 = 128;
const FEWEST: u64 = 3;
/// A thread with bursts of this length is under suspicion until its first trial is over. Shorter
/// ones give themselves away within a few ticks, and longer ones are hardly misjudged.
const SUSPECT: std::ops::Range<u64> = MS..64 * MS;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Verdict {
    #[default]
    Free,
    Suspect,
    Locked,
}

#[derive(Default)]
pub(super) struct TickLock {
    pub verdict: Verdict,
    /// Whether it has lately been blocking every few ticks.
    pub has_bursts: bool,
    /// The weight of its samples from a CPU timer that have been neither cleared nor reported.
    pub in_doubt: u64,
    /// Where this trial began.
    start: Option<(Reading, Ticked)>,
    /// The thread's count of waits, and its clock, at the last reading.
    read_at: (u64, u64),
    has_had_a_trial: bool,
}

impl TickLock {
    pub fn update(&mut self, now: &Reading, tick: u64, ticked: impl FnOnce() -> Option<Ticked>) {
        let waits = now.voluntary_switches.unwrap_or(0);
        let least = if self.has_had_a_trial { TRIAL / 4 } else { FEWEST };
        let has_run_on = now.cpu > self.read_at.1 + least * 4 * tick;
        self.has_bursts &= !has_run_on;
        if self.start.is_some() && waits < self.read_at.0 + least || waits == 0 {
            return;
        }
        let Some(ticked) = ticked() else { return };
        (self.read_at, self.has_bursts) = ((waits, now.cpu), self.start.is_some() && !has_run_on);
        let (first, first_ticked) = *self.start.get_or_insert((*now, ticked));
        let waits = waits.saturating_sub(first.voluntary_switches.unwrap_or(0));
        let cpu = now.cpu.saturating_sub(first.cpu);
        let counted = ticked.all.saturating_sub(first_ticked.all);
        let preemptions = now.involuntary_switches.saturating_sub(first.involuntary_switches);
        let ready =
            now.ready.zip(first.ready).map_or(u64::MAX, |(now, then)| now.saturating_sub(then));
        // A preemption starts a new burst only as far as it is long enough to hide a tick.
        let bursts = waits + preemptions.min(ready.saturating_mul(4) / tick);

        // In ticks. A burst is hit by a whole number of them, which varies by at most a half.
        let [exact, error] = [cpu, cpu.abs_diff(counted)].map(|ns| ns as f64 / tick as f64);
        let deviation = ((bursts as f64 / 4.0).min(exact) + 0.25).sqrt();
        // A brief run needs an early verdict, and a long one has many chances of a false one.
        let is_settled = self.has_had_a_trial && self.verdict == Verdict::Free;
        let is_locked = error > deviation * if is_settled { 4.5 } else { 2.5 }
            && error > exact / 25.0
            && exact >= 8.0;
        // The perf clock is blind in the kernel, so suspicion alone does not justify it there.
        let in_kernel = ticked.in_kernel.saturating_sub(first_ticked.in_kernel);
        let is_in_user_code = in_kernel <= tick.max(counted / 8);
        let is_over = waits >= TRIAL && (exact >= 32.0 || self.verdict != Verdict::Locked);
        self.verdict = match self.verdict {
            _ if is_locked => Verdict::Locked,
            _ if is_over => Verdict::Free,
            Verdict::Locked if self.has_had_a_trial => Verdict::Locked,
            _ if self.has_had_a_trial || !is_in_user_code => Verdict::Free,
            _ if SUSPECT.contains(&(cpu / waits.max(1))) => Verdict::Suspect,
            _ => Verdict::Free,
        };
        if waits >= TRIAL {
            self.has_had_a_trial = true;
            self.in_doubt = if self.verdict == Verdict::Locked { self.in_doubt } else { 0 };
            self.start = self.start.filter(|_| exact < 32.0).or(Some((*now, ticked)));
        }
    }
}
