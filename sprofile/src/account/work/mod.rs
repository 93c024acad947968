//! Follows requests, tasks and locks.

mod counts;
mod locks;
mod tasks;

use super::Accounts;
use crate::model::request::RequestHandle;
use crate::model::work::{Notice, Work, WorkSource};
use sprofile_format::NoteKind;

#[derive(Default)]
pub(crate) struct Follower {
    counts: counts::Counts,
    tasks: tasks::Tasks,
    locks: locks::Locks,
}

impl Follower {
    /// Comes after the threads have been visited.
    pub fn tick(&mut self, accounts: &mut Accounts, source: &dyn WorkSource) {
        self.tasks.tick(accounts, source);
        for thread in accounts.threads.lively() {
            match thread.wait_site() {
                Some(site) => {
                    site.context.iter().for_each(|words| source.mark_requests(words));
                    self.locks.find(thread, site, accounts.step);
                }
                // Counts of requests rest on ticks alone, so those that are running need marks too.
                None => drop(source.context(thread.identity.tid)),
            }
        }
        self.read_notices(accounts, source);
        self.locks.tick(accounts, source);
        if accounts.step.kind.sweep {
            self.counts.report(&mut accounts.out, source);
        }
    }

    /// Reports all that is being held back.
    pub fn settle(&mut self, accounts: &mut Accounts, source: &dyn WorkSource) {
        self.read_notices(accounts, source);
        self.counts.report(&mut accounts.out, source);
        self.tasks.settle(&mut accounts.out);
        self.locks.settle(accounts, source);
    }

    fn read_notices(&mut self, accounts: &mut Accounts, source: &dyn WorkSource) {
        let (Accounts { out, threads, step, .. }, (notices, lost)) = (accounts, source.notices());
        for notice in notices {
            match notice {
                Notice::RequestEnded { request, time, at_tick } => {
                    out.work(ended(request, time, at_tick, step.scale.interval));
                }
                Notice::Released(releaser) => self.locks.released(releaser, threads, source),
                Notice::WaitEnded { id, time } => self.locks.ended(id, time, out),
            }
        }
        if lost > 0 {
            out.note(
                NoteKind::Loss,
                lost,
                "requests and waits ended faster than they were collected".into(),
            );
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
