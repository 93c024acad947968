//! Follows each sampled wait for one of our locks, and pairs it with who ended it.

use crate::account::futexes::REPORT_EVERY;
use crate::account::thread::Thread;
use crate::account::{Accounts, Outbox, Step, Threads};
use crate::model::Tid;
use crate::model::batch::{Identity, Site};
use crate::model::work::{LockWait, Party, Releaser, Waiting, Work, WorkSource};
use foldhash::HashMap;
use sprofile_format::{LockKind, WaitSource};
use std::sync::Arc;

struct Open {
    wait: LockWait,
    /// The tick that found it, and the last at which its thread was known to be in it.
    ticks: (u64, u64),
    /// When the last release was, and the longest that a releaser has kept it waiting.
    released: u64,
    longest: u64,
    /// When it was last reported as ongoing, and with what holder.
    reported: Option<(u64, Option<Tid>)>,
    has_ended: bool,
}

#[derive(Default)]
pub(super) struct Locks {
    open: HashMap<u64, Open>,
    serial: u64,
}

fn waiting_of(tid: Tid, source: &dyn WorkSource) -> Option<Waiting> {
    Waiting::within(&source.context(tid)?)
}

impl Locks {
    /// Starts following the wait that a blocked thread was sampled in, if it is for a lock.
    pub fn find(&mut self, thread: &Thread, site: &Arc<Site>, tick: Step) {
        let Some(waiting) = site.context.as_deref().and_then(Waiting::within) else { return };
        let open = self.open.entry(waiting.id).or_insert_with(|| {
            self.serial += 1;
            let waiter = Party { thread: thread.identity.clone(), site: site.clone() };
            let (serial, weight) = (2 * self.serial - 1, tick.scale.step);
            Open {
                wait: LockWait {
                    serial,
                    waiting,
                    length: 0,
                    weight,
                    ongoing: true,
                    source: WaitSource::Sync,
                    waiter,
                    holder: None,
                },
                ticks: (tick.number, tick.number),
                released: waiting.start,
                longest: 0,
                reported: None,
                has_ended: false,
            }
        });
        open.ticks.1 = tick.number;
    }

    /// A lock can change hands many times during one wait. The longest holder gets the blame.
    pub fn released(&mut self, releaser: Releaser, threads: &Threads, source: &dyn WorkSource) {
        let Releaser { lock, time, all, tid, name, place } = releaser;
        let thread =
            threads.identity(tid).unwrap_or_else(|| Arc::new(Identity { tid, serial: 0, name }));
        let party = Party { thread, site: source.site(&place) };
        let mut waits: Vec<_> = (self.open.values_mut())
            .filter(|open| {
                !open.has_ended && open.wait.waiting.lock == lock && open.released <= time
            })
            .filter(|open| {
                open.wait.waiting.kind != LockKind::Condvar || open.wait.holder.is_none()
            })
            .collect();
        // A condition variable wakes its waiters in order.
        waits.sort_by_key(|open| open.wait.waiting.start);
        for open in waits.into_iter().take(if all { usize::MAX } else { 1 }) {
            let held = time - std::mem::replace(&mut open.released, time);
            if held >= open.longest {
                (open.longest, open.wait.holder) = (held, Some(party.clone()));
            }
        }
    }

    pub fn ended(&mut self, id: u64, time: u64, out: &mut Outbox) {
        if let Some(open) = self.open.get_mut(&id).filter(|open| !open.has_ended) {
            open.has_ended = true;
            let length = time.saturating_sub(open.wait.waiting.start);
            out.work(Work::Lock(LockWait { length, ongoing: false, ..open.wait.clone() }));
        }
    }

    pub fn tick(&mut self, accounts: &mut Accounts, source: &dyn WorkSource) {
        let tick = accounts.step;
        // The end of a wait that is over can come a little after its thread has moved on.
        self.open.retain(|_, open| open.ticks.1 + 2 >= tick.number);
        for open in self.open.values_mut().filter(|open| !open.has_ended) {
            let LockWait { waiting, ref waiter, .. } = open.wait;
            if waiting_of(waiter.thread.tid, source) != Some(waiting) {
                continue;
            }
            open.ticks.1 = tick.number;
            let is_new = open.ticks.0 == tick.number;
            open.wait.weight += if is_new { 0 } else { tick.scale.step };
            if waiting.kind != LockKind::Condvar {
                source.ask_for_release(waiting);
                if !is_new || tick.kind.caller.is_some() {
                    open.report(accounts, source, false);
                }
            }
        }
    }

    pub fn settle(&mut self, accounts: &mut Accounts, source: &dyn WorkSource) {
        for (_, mut open) in self.open.drain() {
            if !open.has_ended && open.wait.waiting.kind != LockKind::Condvar {
                open.report(accounts, source, true);
            }
        }
    }
}

impl Open {
    /// Says that the wait goes on and who holds the lock, if that is news.
    fn report(&mut self, accounts: &mut Accounts, source: &dyn WorkSource, always: bool) {
        let Accounts { threads, out, .. } = accounts;
        let LockWait { waiting, ref waiter, .. } = self.wait;
        let (holder, now) = (holder(waiting, source), source.now());
        let is_news = |(then, who)| who != holder || now - then >= REPORT_EVERY;
        // The lock's memory was still a lock's only if the wait outlasted the reading.
        if (always || self.reported.is_none_or(is_news))
            && waiting_of(waiter.thread.tid, source) == Some(waiting)
        {
            self.reported = Some((now, holder));
            let seen = holder
                .and_then(|tid| threads.all.get(&tid))
                .map(|t| t.snapshot(out.flushed, |tid| source.context(tid)));
            let holder = seen.map(|seen| Party { thread: seen.thread, site: seen.site });
            let length = now.saturating_sub(waiting.start);
            out.work(Work::Lock(LockWait { length, holder, ..self.wait.clone() }));
        }
    }
}

/// The exclusive holder, or else a reader: one that is itself waiting for a lock, if there is one.
fn holder(waiting: Waiting, source: &dyn WorkSource) -> Option<Tid> {
    let is_free =
        |&tid: &Tid| waiting_of(tid, source).is_none_or(|wait| wait.kind == LockKind::Condvar);
    source.holders(waiting).into_iter().min_by_key(is_free)
}
