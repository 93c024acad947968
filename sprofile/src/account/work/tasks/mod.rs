//! Samples the tasks that are pending. Each that a tick finds is charged the time since the last.
//!
//! The work of a tick is bounded. It looks at one slot in every few, if there are many. It starts to
//! *watch* only some of the waits that are new to it, and those stand for the rest. A wait that is
//! watched stands for itself alone, so long ones come to be known exactly.

mod groups;
mod report;
mod seen;
#[cfg(test)]
mod tests;

use super::requests::Requests;
use crate::account::{Accounts, Outbox};
use crate::model::tasks::{PendingTask, TaskSource, WaitId};
use crate::model::time::MS;
use foldhash::HashMap;
pub(super) use report::Hold;
use seen::Seen;
use sprofile_format::NoteKind;
use std::collections::hash_map::Entry;

/// How many slots a tick looks at.
const MOST_SLOTS: u32 = 1024;
/// Waits as old as this are sampled apart, so that idle connections do not crowd out the busy ones.
const LONG: u64 = 500 * MS;
/// Besides the random ones, a tick watches the waits of this many of the oldest requests, and of
/// this many that are already in the log.
const OLDEST: usize = 2;
const FOLLOWED: usize = 8;

#[derive(Default)]
pub(super) struct Tasks {
    seen: HashMap<WaitId, Seen>,
    /// Chooses the slots. It changes with each report, so that a wait is not looked up at each tick.
    offset: u32,
    /// The first tick since the start or a pause.
    resumed: Option<u64>,
    serial: u32,
    rounding: groups::Rounding,
}

/// Takes items at even steps from a random start.
struct Thinning {
    weight: f64,
    position: f64,
}

impl Thinning {
    fn new(count: usize, most: usize, rng: &mut fastrand::Rng) -> Self {
        let weight = (count as f64 / most as f64).max(1.0);
        Self { weight, position: rng.f64() * weight }
    }

    fn next(&mut self) -> Option<f64> {
        self.position += 1.0;
        (self.position >= self.weight).then(|| {
            self.position -= self.weight;
            self.weight
        })
    }
}

impl Tasks {
    pub fn tick(&mut self, accounts: &mut Accounts, requests: &Requests, source: &dyn TaskSource) {
        let (now, step) = (accounts.out.now, accounts.step.scale.step);
        let resumed = *self.resumed.get_or_insert(now.saturating_sub(step));
        let (slots, has_overflowed) = source.slots(now);
        if has_overflowed {
            let text = "pending time is missing, since there are millions of tasks at once";
            accounts.out.degrade(NoteKind::Degraded, text.into());
        }
        if step == 0 || slots == 0 {
            return;
        }
        self.check_open(accounts, source);
        let stride = slots.div_ceil(MOST_SLOTS);
        // One of each run of slots, by chance, since tasks may have been started in a pattern.
        let pick = |run: u32| {
            fastrand::Rng::with_seed(u64::from(run) << 32 | u64::from(self.offset)).u32(..stride)
        };
        let numbers =
            Vec::from_iter((0..slots.div_ceil(stride)).map(|run| 1 + run * stride + pick(run)));
        let scan = || {
            numbers
                .iter()
                .filter(|&&number| number <= slots)
                .filter_map(|&number| source.pending(number))
        };
        // It began in the step after `since`.
        let began =
            |task: &PendingTask| [0, step].map(|after| (task.since.max(resumed) + after).min(now));
        let is_long = |task: &PendingTask| usize::from(now - began(task)[1] >= LONG);

        // A first look only counts, so that in the second each wait is taken before it can end.
        let (mut counts, mut oldest) = ([0; 2], [u64::MAX; OLDEST + 1]);
        for task in scan().filter(|task| !task.is_watched) {
            counts[is_long(&task)] += 1;
            oldest[OLDEST] = task.request_start;
            oldest.sort_unstable();
        }
        let most = (step / (20 * MS)).clamp(8, 32) as usize;
        let mut thinnings = counts.map(|count| Thinning::new(count, most, &mut accounts.pace.rng));
        let (mut room, mut to_ask) = ([OLDEST, FOLLOWED], Vec::new());
        for task in scan() {
            let is_oldest = task.request_start != u64::MAX && task.request_start < oldest[OLDEST];
            let reason = [is_oldest, requests.is_followed(task.trace)].iter().position(|&is| is);
            let share = match reason.map(|reason| &mut room[reason]) {
                _ if task.is_watched => Some(1.0),
                Some(room) if *room > 0 => Some(1.0).inspect(|_| *room -= 1),
                _ => thinnings[is_long(&task)].next(),
            };
            let Some(share) = share else { continue };
            let seen = match self.seen.entry(task.id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    let Some((wait, contexts)) = source.watch(task.id) else { continue };
                    let seen = Seen::new(&task, wait, contexts, began(&task));
                    // The slot may have gone to another request meanwhile.
                    if seen.trace().unwrap_or(0) != task.trace {
                        continue;
                    }
                    source.mark(&seen.requests);
                    place.insert(seen)
                }
            };
            seen.sight(&task, share * f64::from(stride), now, step);
            // At the end, the executor may be gone.
            if seen.needs_asking(now) && !accounts.step.kind.is_last {
                to_ask.push(task.id);
            }
        }
        // Only now, since a task that runs disturbs the others.
        let waits = to_ask.iter().map(|id| (*id, &*self.seen[id].wait));
        source.ask(&waits.collect::<Vec<_>>(), accounts.step.kind.sweep);
    }

    /// Closes the open waits that are over. Those that are not have been pending until now.
    fn check_open(&mut self, accounts: &mut Accounts, source: &dyn TaskSource) {
        for (id, seen) in self.seen.iter_mut().filter(|(_, seen)| seen.open.is_some()) {
            match source.pending(id.slot).filter(|task| task.id == *id && !task.is_woken) {
                Some(_) => seen.extend(accounts.out.now),
                None => seen.close(false, accounts, source),
            }
        }
    }

    /// Reports all that is being held back. The next tick starts afresh.
    pub fn settle(
        &mut self,
        accounts: &mut Accounts,
        requests: &mut Requests,
        source: &dyn TaskSource,
    ) {
        self.report(accounts, requests, source, Hold::NothingOpen);
        self.seen.drain().for_each(|(_, mut seen)| seen.close(true, accounts, source));
        self.resumed = None;
    }

    /// Opens the open waits again, after a batch was lost.
    pub fn restate(&self, out: &mut Outbox) {
        self.seen.values().for_each(|seen| seen.state_open(out));
    }
}
