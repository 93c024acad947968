//! A thread that was born while we watched stands for those like it that were missed.
//!
//! The tick that finds it running asks for a sample at once. That stands for the time in which such
//! a thread is likely to be unknown still: the rest of the step. Its timer then starts at a random
//! phase, so its next sample stands for a whole interval. Every moment of every thread thus has the
//! same expected weight, however short its life.
//!
//! What those two samples weigh beyond the thread's own time is claimed from the [`ProcessCpu`], to which
//! brief threads leave the time that they did not live to have sampled. Totals stay the kernel's.
//!
//! [`ProcessCpu`]: super::process_cpu::ProcessCpu

use super::Pass;
use super::ledger::{Ledger, Scale};
use crate::model::observation::Reading;

/// A thread that used more intervals of CPU time than this keeps an exact total of its own.
const BRIEF: u64 = 8;
/// A sample from a thread's very first moments is rare, and stands for up to this many others.
const MOST_RARITY: f64 = 4.0;

pub(super) struct Newborn {
    /// What is left of the step in which it was born.
    pub rest_of_step: u64,
    asked: Option<Asked>,
    awaits_timer: bool,
    /// The tick that found it.
    pub found_in: u64,
}

/// The sample that was asked for when it was found.
struct Asked {
    weight: u64,
    /// The thread's clock and age then.
    clock: u64,
    age: u64,
}

impl Newborn {
    /// Gives the ledger of its whole life too. `age` is rough.
    pub fn new(
        now: Reading,
        age: u64,
        born_after: u64,
        is_asked: bool,
        pass: &Pass<'_>,
    ) -> (Self, Ledger) {
        let runnable = now.cpu + now.ready.unwrap_or(0);
        let has_waited = now.voluntary_switches != Some(0);
        let age =
            if has_waited { age } else { 0 }.min(now.wall.saturating_sub(born_after)).max(runnable);
        let wall = now.wall.saturating_sub(age);
        let mut ledger = Ledger::new(Reading { wall, ready: Some(0), ..Reading::default() });
        ledger.advance(now, 0);

        let moving_age = age.saturating_sub(pass.process.stops().between(wall, now.wall));
        let rest_of_step = (pass.scale.moving() + pass.shortfall).saturating_sub(moving_age);
        let on_a_core = now.cpu as f64 / (runnable + 1) as f64;
        let asked = is_asked.then_some(Asked {
            weight: (rest_of_step as f64 * on_a_core) as u64,
            clock: now.cpu,
            age,
        });
        (Self { rest_of_step, asked, awaits_timer: true, found_in: pass.number }, ledger)
    }

    /// What a CPU sample at `clock` stands for, unless that is just the time since the last.
    pub fn weight(&mut self, clock: u64, scale: Scale, tick: u64) -> Option<u64> {
        let Some(asked) = self.asked.take() else {
            return std::mem::take(&mut self.awaits_timer).then_some(scale.interval.max(tick));
        };
        // It came at the next scheduler tick, and no other sample covers the wait for that.
        let delay = clock.saturating_sub(asked.clock).min(tick);
        // A tick before the thread is a tick old has had only that long in which to be asked for.
        let rarity = (tick as f64 / (asked.age + delay + 1) as f64).clamp(1.0, MOST_RARITY);
        Some(((asked.weight + delay) as f64 * rarity) as u64)
    }

    /// Whether a sample of a fixed weight is still to come.
    pub fn is_new(&self) -> bool {
        self.awaits_timer
    }

    pub fn was_brief(&self, cpu: u64, scale: Scale) -> bool {
        cpu < BRIEF * scale.interval
    }
}
