//! When to tick, and the governor that slows the ticks when they cost too much.

use crate::model::time::{MS, SECOND};

/// A chunk is written at least this often, leaving time for it to reach the file within a second.
const FLUSH_EVERY: u64 = 800 * MS;
const MOST_SLOWDOWN: u64 = 1024;

pub(super) struct Pace {
    pub asked: u64,
    /// The interval in force.
    pub interval: u64,
    budget: Option<f64>,
    pub last_tick: u64,
    pub next_tick: u64,
    /// When the governor's window opened, and the cost since.
    window: (u64, u64),
    /// The first window also pays for loading symbols.
    warm: bool,
    pub rng: fastrand::Rng,
}

impl Pace {
    pub fn new(interval: u64, budget: Option<f64>, now: u64, seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        let (asked, window) = (interval, (now, 0));
        Self { asked, interval, budget, last_tick: now, next_tick: now, window, warm: false, rng }
    }

    pub fn ask(&mut self, interval: u64, now: u64) {
        (self.asked, self.interval, self.window) = (interval, interval, (now, 0));
        self.schedule(now);
    }

    /// Random steps keep the ticks out of phase with the host's work. Missed ticks are not made up.
    pub fn schedule(&mut self, now: u64) {
        self.next_tick = now + self.rng.u64(self.interval * 3 / 4..=self.interval * 5 / 4);
    }

    pub fn is_flush_due(&self, last_flush: u64) -> bool {
        self.next_tick > last_flush + FLUSH_EVERY
    }

    pub fn budget(&self) -> f64 {
        self.budget.unwrap_or((0.01 * (100 * MS) as f64 / self.asked as f64).clamp(0.01, 0.25))
    }

    /// Counts a tick's cost. If that changes the interval, says why.
    pub fn govern(&mut self, now: u64, cost: u64) -> Option<String> {
        self.window.1 += cost;
        let span = now - self.window.0;
        if span < SECOND.max(4 * self.interval) {
            return None;
        }
        let (used, budget) = (self.window.1 as f64 / span as f64, self.budget());
        self.window = (now, 0);
        // Aiming below the budget, and speeding up only far below it, avoids flapping.
        let factor = match used / budget {
            _ if !std::mem::replace(&mut self.warm, true) => return None,
            over if over > 1.0 => (over * 1.25).min(4.0),
            under if under < 0.4 => 0.5,
            _ => return None,
        };
        let interval = ((self.interval as f64 * factor) as u64).next_multiple_of(MS);
        let interval = interval.clamp(self.asked, self.asked * MOST_SLOWDOWN);
        (std::mem::replace(&mut self.interval, interval) != interval).then(|| {
            let (used, budget) = (100.0 * used, 100.0 * budget);
            format!("the profiler used {used:.2}% of a core, and its budget is {budget:.2}%")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_governor_settles_within_budget_and_recovers() {
        let mut pace = Pace::new(100 * MS, None, 0, 1);
        let mut now = 0;
        let mut run = |pace: &mut Pace, cost| {
            let changes = (0..300).filter_map(|_| {
                now += pace.interval;
                pace.govern(now, cost)
            });
            changes.count()
        };
        assert_eq!((run(&mut pace, MS / 2), pace.interval), (0, 100 * MS));
        assert_eq!((run(&mut pace, 10 * MS), pace.interval), (2, 1250 * MS));
        run(&mut pace, MS / 10);
        assert_eq!(pace.interval, 100 * MS);
    }
}
