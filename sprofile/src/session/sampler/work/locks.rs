//! Follows each sampled wait for one of our locks, and pairs it with who ended it.

use crate::annotate::follow::notices::Releaser;
use crate::annotate::sync::watch::READERS;
use crate::model::Tid;
use crate::model::batch::{Doing, Identity, Site, Stack};
use crate::model::time::SECOND;
use crate::model::work::Waiting;
use crate::model::work::{LockWait, Party, Work};
use crate::os::time;
use crate::os::{self, memory};
use crate::session::sampler::thread::Thread;
use crate::session::sampler::{Outbox, Pass, Threads, probe};
use foldhash::HashMap;
use sprofile_format::LockKind;
use std::sync::Arc;

/// So that any stretch of a log says who holds a lock that is long awaited.
const REPORT_EVERY: u64 = 10 * SECOND;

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

fn waiting_of(tid: Tid) -> Option<Waiting> {
    Waiting::within(&probe::context(tid)?)
}

impl Locks {
    /// Starts following the wait that a blocked thread was sampled in, if it is for a lock.
    pub fn find(&mut self, thread: &Thread, site: &Arc<Site>, pass: &Pass<'_>) {
        let Some(waiting) = site.context.as_deref().and_then(Waiting::within) else { return };
        let open = self.open.entry(waiting.id).or_insert_with(|| {
            self.serial += 1;
            let waiter = Party { thread: thread.identity.clone(), site: site.clone() };
            let (serial, weight) = (self.serial, pass.scale.step);
            Open {
                wait: LockWait {
                    serial,
                    waiting,
                    length: 0,
                    weight,
                    ongoing: true,
                    waiter,
                    holder: None,
                },
                ticks: (pass.number, pass.number),
                released: waiting.start,
                longest: 0,
                reported: None,
                has_ended: false,
            }
        });
        open.ticks.1 = pass.number;
    }

    /// A lock can change hands many times during one wait. The longest holder gets the blame.
    pub fn released(&mut self, releaser: Releaser, threads: &Threads, pass: &Pass<'_>) {
        let Releaser { lock, time, all, tid, name, place } = releaser;
        let (frames, reached_root, context) = crate::annotate::stacks::Place::parse(&place)
            .map_or((Vec::new(), false, None), |place| {
                (place.frames.to_vec(), place.reached_root, place.context.map(Box::from))
            });
        let gone = || Arc::new(Identity { tid, serial: 0, name });
        let thread = threads.all.get(&tid).map_or_else(gone, |thread| thread.identity.clone());
        let stack = match frames.is_empty() {
            true => Stack::Marker("[unsampled]"),
            false => pass.probe.modules.stack(frames, reached_root),
        };
        let party =
            Party { thread, site: Arc::new(Site { stack, context, doing: Doing::default() }) };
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

    pub fn tick(&mut self, threads: &Threads, pass: &mut Pass<'_>) {
        // The end of a wait that is over can come a little after its thread has moved on.
        self.open.retain(|_, open| open.ticks.1 + 2 >= pass.number);
        for open in self.open.values_mut().filter(|open| !open.has_ended) {
            let LockWait { waiting, ref waiter, .. } = open.wait;
            if waiting_of(waiter.thread.tid) != Some(waiting) {
                continue;
            }
            open.ticks.1 = pass.number;
            let is_new = open.ticks.0 == pass.number;
            open.wait.weight += if is_new { 0 } else { pass.scale.step };
            if waiting.kind != LockKind::Condvar {
                waiting.arm();
                if !is_new || pass.kind.caller.is_some() {
                    open.report(threads, pass.out, false);
                }
            }
        }
    }

    pub fn settle(&mut self, threads: &Threads, pass: &mut Pass<'_>) {
        for (_, mut open) in self.open.drain() {
            if !open.has_ended && open.wait.waiting.kind != LockKind::Condvar {
                open.report(threads, pass.out, true);
            }
        }
    }
}

impl Open {
    /// Says that the wait goes on and who holds the lock, if that is news.
    fn report(&mut self, threads: &Threads, out: &mut Outbox, always: bool) {
        let LockWait { waiting, ref waiter, .. } = self.wait;
        let (holder, now) = (holder(waiting), time::monotonic());
        let is_news = |(then, who)| who != holder || now - then >= REPORT_EVERY;
        // The lock's memory was still a lock's only if the wait outlasted the reading.
        if (always || self.reported.is_none_or(is_news))
            && waiting_of(waiter.thread.tid) == Some(waiting)
        {
            self.reported = Some((now, holder));
            let seen =
                holder.and_then(|tid| threads.all.get(&tid)).map(|t| t.snapshot(out.flushed));
            let holder = seen.map(|seen| Party { thread: seen.thread, site: seen.site });
            let length = now.saturating_sub(waiting.start);
            out.work(Work::Lock(LockWait { length, holder, ..self.wait.clone() }));
        }
    }
}

/// The exclusive holder, or else a reader: one that is itself waiting for a lock, if there is one.
fn holder(waiting: Waiting) -> Option<Tid> {
    let mut cells = [[0; 4]; 1 + READERS];
    let cells = &mut cells[..if waiting.kind == LockKind::Mutex { 1 } else { 1 + READERS }];
    // They follow the count of waiters.
    memory::read(os::tid(), waiting.lock + 4, cells.as_flattened_mut()).ok()?;
    let holders = cells.iter().map(|&cell| Tid::from_ne_bytes(cell)).filter(|&tid| tid != 0);
    holders.min_by_key(|&tid| waiting_of(tid).is_none_or(|wait| wait.kind == LockKind::Condvar))
}
