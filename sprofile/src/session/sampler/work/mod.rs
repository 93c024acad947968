//! The sampler's side of following requests, tasks and locks.

mod locks;
mod tasks;

use super::{Pass, Threads, probe};
use crate::RequestHandle;
use crate::annotate::follow;
use crate::annotate::follow::notices::{self, Notice};
use crate::model::work::Work;

#[derive(Default)]
pub(super) struct Follower {
    tasks: tasks::Tasks,
    locks: locks::Locks,
}

impl Follower {
    pub fn new() -> Self {
        // Anything here is from an earlier run, or from a parent process.
        notices::take().for_each(drop);
        Self::default()
    }

    /// Comes after the threads have been visited.
    pub fn tick(&mut self, threads: &Threads, pass: &mut Pass<'_>) {
        follow::advance();
        self.tasks.tick(pass);
        for thread in threads.lively() {
            match thread.wait_site() {
                Some(site) => {
                    site.context.iter().for_each(|words| follow::mark_requests(words));
                    self.locks.find(thread, site, pass);
                }
                // Copying marks. Counts of requests rest on ticks alone, so running ones need it.
                None => drop(probe::context(thread.identity.tid)),
            }
        }
        self.read_notices(threads, pass);
        self.locks.tick(threads, pass);
    }

    /// Reports all that is being held back.
    pub fn settle(&mut self, threads: &Threads, pass: &mut Pass<'_>) {
        self.read_notices(threads, pass);
        self.tasks.settle(pass.out);
        self.locks.settle(threads, pass);
    }

    fn read_notices(&mut self, threads: &Threads, pass: &mut Pass<'_>) {
        for notice in notices::take() {
            match notice {
                Notice::RequestEnded { request, time, at_tick } => {
                    pass.out.work(ended(request, time, at_tick, pass.scale.interval));
                }
                Notice::Released(releaser) => self.locks.released(releaser, threads, pass),
                Notice::WaitEnded { id, time } => self.locks.ended(id, time, pass.out),
            }
        }
    }
}

fn ended(request: RequestHandle, time: u64, at_tick: bool, interval: u64) -> Work {
    let duration = time.saturating_sub(request.start()).max(1);
    let weight = if at_tick { 1.0 / chance(duration as f64 / interval as f64) } else { 0.0 };
    Work::End { request, duration, weight_milli: (1000.0 * weight).round() as u64 }
}

/// That a tick falls within a span of this many intervals, when steps are even from 3/4 to 5/4.
fn chance(length: f64) -> f64 {
    let length = length.min(1.25);
    length - (length - 0.75).max(0.0).powi(2)
}

#[cfg(test)]
mod tests {
    use super::super::pace::Pace;
    use super::chance;

    #[test]
    fn the_chance_is_that_of_the_real_ticks() {
        let mut pace = Pace::new(1000, None, 0, 1);
        let steps: Vec<_> = (0..20_000).map(|_| (pace.schedule(0), pace.next_tick).1).collect();
        for length in [10, 700, 1000, 1200, 5000] {
            let caught: u64 = steps.iter().map(|&step| step.min(length)).sum();
            let truth = caught as f64 / steps.iter().sum::<u64>() as f64;
            assert!((chance(length as f64 / 1000.0) / truth - 1.0).abs() < 0.01, "{length}");
        }
    }
}
