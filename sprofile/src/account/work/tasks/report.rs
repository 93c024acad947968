//! Turns the sightings since the last batch into rows.
//!
//! A task's own time gets a row of its own, with its request's ids, while the allowance for those
//! lasts. All other time is added up by await, so the rows' sum is the same whichever are chosen.

use super::groups::{Groups, await_key};
use super::seen::Seen;
use super::{LONG, Tasks};
use crate::account::work::requests::{Rank, Requests};
use crate::account::{Accounts, Outbox};
use crate::model::tasks::{Change, TaskRow, TaskSource, WokenBy};
use crate::model::time::whole_ms;
use crate::model::work::Work;
use foldhash::HashSet;
use sprofile_format::limits;

/// How many waits may be open in the log. One in an await that no other has may pass this.
const MOST_OPEN: usize = 1024;
const _: () = assert!(2 * MOST_OPEN <= limits::OPEN_TASKS);

/// What a report may leave for the next.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::account::work) enum Hold {
    /// Short waits whose end, or whose request's, is still to come.
    Unfinished,
    Nothing,
    /// Nothing, and it opens no wait.
    NothingOpen,
}

impl Tasks {
    pub fn report(
        &mut self,
        accounts: &mut Accounts,
        requests: &mut Requests,
        source: &dyn TaskSource,
        hold: Hold,
    ) {
        let (out, threads, rng) = (&mut accounts.out, &accounts.threads, &mut accounts.pace.rng);
        let (mut due, mut held) = (Vec::new(), HashSet::default());
        let (mut open, mut open_awaits) = (0, HashSet::default());
        for (id, seen) in &mut self.seen {
            if seen.resolve(source) {
                seen.state_open(out);
            }
            if seen.open.is_some() {
                open += 1;
                open_awaits.insert(await_key(&seen.site, &seen.requests));
            }
            if seen.open.is_some() || seen.to == out.now {
                source.mark(&seen.requests);
            }
            let task = source.pending(id.slot).filter(|task| task.id == *id);
            let awaits = task.is_some_and(|task| !task.is_woken);
            let has_ended = seen.requests.last().is_none_or(|request| requests.has_ended(request));
            let is_long = seen.has_lasted(LONG, out.now);
            let is_unfinished =
                awaits && seen.wait.is_unanswered() || !is_long && (awaits || !has_ended);
            if seen.count == 0 {
                continue;
            }
            if hold == Hold::Unfinished && is_unfinished && !seen.was_held {
                seen.was_held = true;
                held.extend(seen.trace());
                continue;
            }
            let is_new = seen.open.is_none() && seen.to == out.now;
            let may_open = awaits && is_long && is_new && hold != Hold::NothingOpen;
            let rank = match seen.trace().map(|trace| requests.rank(trace)) {
                Some(rank @ (Rank::Slowest | Rank::Followed)) => rank,
                _ if may_open => Rank::Waiting { since: seen.began },
                // A request that ended before it could be marked would never get its end.
                Some(rank) if has_ended || task.is_some() => rank,
                _ => Rank::Never,
            };
            due.push((rank, *id, seen, may_open));
        }
        due.sort_unstable_by_key(|(rank, id, ..)| (*rank, *id));

        let mut groups = Groups::default();
        for (rank, _, seen, may_open) in due {
            let key = may_open.then(|| await_key(&seen.site, &seen.requests));
            let is_novel = open < 2 * MOST_OPEN && key.is_some_and(|key| open_awaits.insert(key));
            let opens = is_novel || may_open && open < MOST_OPEN;
            let is_wanted = seen.open.is_none() && (opens || !seen.requests.is_empty());
            let waker = seen.waker(threads, source);
            requests.sighted(&seen.requests, seen.most_tasks);
            if is_wanted && requests.follow(&seen.requests, rank, is_novel, out.now) {
                seen.report_own(waker.clone(), requests, out);
                if opens {
                    (open, self.serial) = (open + 1, self.serial + 1);
                    seen.open = Some(self.serial);
                    seen.state_open(out);
                }
            }
            groups.add(seen, waker, out.now);
            (seen.count, seen.time, seen.steps) = (0, [0.0; 2], 0);
        }
        groups.report(&mut self.rounding, rng, out);
        self.seen.retain(|_, seen| seen.open.is_some() || seen.count > 0 || seen.to == out.now);
        let open = self.seen.values().filter(|seen| seen.open.is_some());
        open.for_each(|seen| requests.keep(&seen.requests, out.now));
        requests.report(&held, accounts.step.scale.interval, out);
        self.offset = rng.u32(..);
    }
}

impl Seen {
    /// Takes its own time out of all that it stands for. That is the steps in which it was seen, or
    /// its age if more, and never more than its request has lasted.
    fn report_own(&mut self, waker: Option<WokenBy>, requests: &mut Requests, out: &mut Outbox) {
        let total = self.time[0] + self.time[1];
        let known = self.steps.max(self.to.saturating_sub(self.began)).min(total as u64);
        let request = self.requests.last();
        let own = whole_ms(request.map_or(known, |request| requests.give(request, known, out.now)));
        let queued = whole_ms((own as f64 * self.time[1] / total) as u64);
        let goes_on = self.to == out.now && self.tasks >= 1.0;
        let pending = goes_on.into();
        let from = self.to.saturating_sub(own).min(self.from.max(self.began));
        let row = TaskRow { from, awaiting: own - queued, queued, pending, ..self.row(waker) };
        self.time = [self.time[0] - row.awaiting as f64, self.time[1] - queued as f64];
        self.tasks -= f64::from(goes_on);
        if own > 0 {
            out.work(Work::Task(
                Change::Time,
                TaskRow { count: std::mem::take(&mut self.count), ..row },
            ));
        }
    }
}
