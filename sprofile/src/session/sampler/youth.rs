//! A thread that was born while we watched stands for those like it that were missed.
//!
//! The tick that finds it running asks for a sample at once. That stands for the time in which such
//! a thread is likely to be unknown still: the rest of the step. Its timer then starts at a random
//! phase, so its next sample stands for a whole interval. Every moment of every thread thus has the
//! same expected weight, however short its life.
//!
//! What those two samples weigh beyond the thread's own time is claimed from the [`Books`], to which
//! brief threads leave the time that they did not live to have sampled. Totals stay the kernel's.
//!
//! [`Books`]: super::books::Books

use super::Pass;
use super::ledger::{Ledger, Reading, Scale};
use crate::model::time::MS;
use crate::os::time;

/// A thread that used more intervals of CPU time than this keeps an exact total of its own.
const BRIEF: u64 = 8;
const SLOWEST_TICK: u64 = 10 * MS;

pub(super) struct Youth {
    /// What is left of the step in which it was born.
    pub rest_of_step: u64,
    /// What the sample that was asked for stands for, and the thread's clock when it was.
    asked: Option<(u64, u64)>,
    awaits_timer: bool,
    /// The tick that found it.
    pub found_in: u64,
}

impl Youth {
    /// Gives the ledger of its whole life too. `started` is in the kernel's ticks since boot.
    pub fn new(
        now: Reading,
        started: Option<u64>,
        born_after: u64,
        is_asked: bool,
        pass: &Pass<'_>,
    ) -> (Self, Ledger) {
        let age = started.map_or(0, |ticks| {
            time::since_boot().saturating_sub((2 * ticks + 1) * time::clock_tick() / 2)
        });
        let runnable = now.cpu + now.ready.unwrap_or(0);
        let age = age.min(now.wall.saturating_sub(born_after)).max(runnable);
        let wall = now.wall.saturating_sub(age);
        let mut ledger = Ledger::new(Reading { wall, ready: Some(0), ..Reading::default() });
        ledger.advance(now, 0);

        let moving_age = age.saturating_sub(pass.probe.freezes.since(wall));
        let rest_of_step = pass.scale.moving().saturating_sub(moving_age);
        let on_a_core = now.cpu as f64 / (runnable + 1) as f64;
        let asked = is_asked.then_some(((rest_of_step as f64 * on_a_core) as u64, now.cpu));
        (Self { rest_of_step, asked, awaits_timer: true, found_in: pass.number }, ledger)
    }

    /// What a CPU sample at `clock` stands for, unless that is just the time since the last.
    pub fn weight(&mut self, clock: u64, scale: Scale) -> Option<u64> {
        let Some((weight, asked_at)) = self.asked.take() else {
            return std::mem::take(&mut self.awaits_timer).then_some(scale.interval);
        };
        // No other sample covers its wait for a scheduler tick, or the timer's first such wait.
        Some(weight + 2 * clock.saturating_sub(asked_at).min(SLOWEST_TICK))
    }

    pub fn was_brief(&self, cpu: u64, scale: Scale) -> bool {
        cpu < BRIEF * scale.interval
    }
}
