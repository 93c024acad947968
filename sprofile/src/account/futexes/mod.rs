//! Follows each sampled wait for a lock or channel that is not ours, and pairs it with who ended it.
//!
//! Where the wrappers are linked in, they report the wakes and the wait's return. Without them only
//! a pthread mutex is followed, by reading its owner at each tick.

mod wait;

use super::{Accounts, Threads};
use crate::model::Tid;
use crate::model::batch::{Identity, Site};
use crate::model::futex::{FutexSource, Happened, Maker, PARKED, Report, Role, WRITERS_WORD, Wake};
use crate::model::time::SECOND;
use crate::model::work::{LockWait, Party, Work};
use foldhash::HashMap;
use sprofile_format::WaitSource;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use wait::{Candidate, Wait};

/// So that any stretch of a log says who holds a lock that is long awaited.
pub(super) const REPORT_EVERY: u64 = 10 * SECOND;
/// More wakes than this cannot be asked for, so a longer queue's order is unknown.
const LONGEST_QUEUE: usize = 254;

/// A wait's address and serial.
type Key = (u64, u64);

#[derive(Default)]
pub(crate) struct FutexWaits {
    open: BTreeMap<Key, Wait>,
    by_lock: BTreeSet<(u64, Key)>,
    /// Each thread's latest.
    by_tid: HashMap<Tid, Key>,
    /// By `parking_lot` queue and thread: when it left that queue, and who woke it.
    left: HashMap<(u64, Tid), (u64, Option<Party>)>,
    /// The addresses that the last tick marked.
    asked: Vec<u64>,
    /// Even, where those of `sprofile::sync`'s waits are odd.
    serial: u64,
}

impl FutexWaits {
    /// Comes after the threads have been visited.
    pub fn tick(&mut self, accounts: &mut Accounts, source: &mut dyn FutexSource) {
        let Accounts { threads, out, step, .. } = accounts;
        self.read_reports(threads, source, &mut |row| out.work(Work::Lock(row)));
        let looks = source.looks();
        let now = looks.start;
        // The thread that asked for this tick is waiting for us.
        for thread in threads.lively().filter(|it| step.kind.caller != Some(it.identity.tid)) {
            thread.wait_site().inspect(|site| self.find(&thread.identity, site, &looks));
        }
        for wait in self.open.values_mut() {
            let site = threads.all.get(&wait.tid()).and_then(|thread| thread.wait_site());
            if !site.is_some_and(|site| Arc::ptr_eq(site, &wait.site)) {
                continue;
            }
            if wait.futex.maker == Maker::PthreadMutex {
                wait.owner = owner(wait, threads, out.now, source);
            }
            let is_new = wait.seen.0 == 0;
            wait.count_tick(step.scale.step, (step.number, now.max(wait.found)));
            let holder = wait.owner.as_ref().map(|owner| owner.thread.tid);
            let is_news = |(then, who)| who != holder || now - then >= REPORT_EVERY;
            let has_lasted = !is_new || step.kind.caller.is_some();
            if wait.futex.maker == Maker::PthreadMutex
                && has_lasted
                && wait.reported.is_none_or(is_news)
            {
                wait.reported = Some((now, holder));
                out.work(by_ticks(wait, true));
            }
        }
        // A release is reported by the tick after next, but a woken thread may long lack a core.
        let grace = |wait: &Wait| if wait.futex.maker == Maker::PthreadMutex { 0 } else { SECOND };
        let is_gone =
            |wait: &Wait| wait.seen.0 + 2 <= step.number && wait.seen.1 + grace(wait) <= now;
        self.close(is_gone, source).iter().for_each(|wait| out.work(by_ticks(wait, false)));
        self.left.retain(|_, (time, _)| *time + SECOND > now);
        self.ask(step.number, source);
    }

    /// Reports what is held back, and forgets every wait.
    pub fn settle(&mut self, accounts: &mut Accounts, source: &dyn FutexSource) {
        let tick = accounts.step.number;
        for wait in self.close(|_| true, source) {
            accounts.out.work(by_ticks(&wait, wait.seen.0 == tick));
        }
        self.ask(tick, source);
    }

    fn find(&mut self, thread: &Arc<Identity>, site: &Arc<Site>, looks: &Range<u64>) {
        let futex = site.doing.futex;
        if futex.marked.is_none() && futex.maker != Maker::PthreadMutex {
            // A look that the waiter outran has marked the address all the same.
            return self.asked.extend(Some(site.doing.address).filter(|&address| address != 0));
        }
        let latest = self.by_tid.get(&thread.tid).and_then(|key| self.open.get_mut(key));
        if let Some(wait) = latest.filter(|wait| wait.address == site.doing.address)
            && (futex.was_marked && futex.maker != Maker::PthreadMutex
                || Arc::ptr_eq(site, &wait.site))
        {
            return wait.site = site.clone();
        }
        // A sight from before this tick is of a wait that has since been reported.
        let is_fresh = futex.marked.is_none_or(|marked| marked >= looks.start);
        if is_fresh {
            self.serial += 2;
            let waiter = Party { thread: thread.clone(), site: site.clone() };
            let wait = Wait::new(self.serial, waiter, looks.clone());
            let key = (wait.address, wait.serial);
            self.by_tid.insert(thread.tid, key);
            self.by_lock.insert((wait.lock(), key));
            self.open.insert(key, wait);
            self.pair_readers_and_writers(site.doing.address);
            self.pair_readers_and_writers(site.doing.address.wrapping_sub(WRITERS_WORD));
        }
    }

    fn at(&self, words: Range<u64>) -> impl Iterator<Item = (Key, &Wait)> {
        self.open
            .range((words.start, 0)..(words.end.max(words.start), 0))
            .map(|(&key, wait)| (key, wait))
    }

    fn at_word(&self, address: u64) -> impl Iterator<Item = (Key, &Wait)> {
        self.at(address..address.saturating_add(1))
    }

    fn queued_for(&self, lock: u64) -> impl Iterator<Item = Key> {
        self.by_lock.range((lock, (0, 0))..=(lock, (u64::MAX, u64::MAX))).map(|&(_, key)| key)
    }

    fn set_role(&mut self, key: Key, role: Role) {
        if let Some(wait) = self.open.get_mut(&key).filter(|wait| wait.futex.role == Role::Unknown)
        {
            self.by_lock.remove(&(wait.lock(), key));
            wait.set_role(role);
            self.by_lock.insert((wait.lock(), key));
        }
    }

    /// Apart, these look like a parked thread and a condition variable, which are never neighbours.
    fn pair_readers_and_writers(&mut self, lock: u64) {
        let is_std = |(_, wait): &(Key, &Wait)| wait.futex.maker == Maker::Std && !wait.futex.timed;
        let may_read = |(_, wait): &(Key, &Wait)| {
            wait.futex.role == Role::Read || wait.futex.expected == PARKED
        };
        let readers = || self.at_word(lock).filter(is_std).filter(may_read);
        let writers = || self.at_word(lock.wrapping_add(WRITERS_WORD)).filter(is_std);
        if writers().next().is_some() && readers().next().is_some() {
            let roles = readers().map(|(key, _)| (key, Role::Read));
            for (key, role) in
                Vec::from_iter(roles.chain(writers().map(|(key, _)| (key, Role::Write))))
            {
                self.set_role(key, role);
            }
        }
    }

    fn read_reports(
        &mut self,
        threads: &Threads,
        source: &mut dyn FutexSource,
        out: &mut dyn FnMut(LockWait),
    ) {
        let (reports, has_lost) = source.reports();
        self.open.values_mut().filter(|_| has_lost).for_each(Wait::miss_a_release);
        for Report { tid, time, words, happened } in reports {
            match happened {
                Happened::Wake(wake) => {
                    let unlisted =
                        || Arc::new(Identity { tid, serial: 0, name: wake.name.clone() });
                    let thread = threads.identity(tid).unwrap_or_else(unlisted);
                    let waker = Party { thread, site: wake.site.clone() };
                    self.woken(words, time, Some((waker, &wake)));
                }
                Happened::Doubt => self.woken(words, time, None),
                Happened::Ours => {
                    let is_over = |wait: &Wait| {
                        words.contains(&wait.address)
                            && wait.found <= time
                            && wait.futex.maker != Maker::PthreadMutex
                    };
                    self.close(is_over, source);
                }
                Happened::Return { start, woken } => {
                    let is_it = |(_, wait): &(Key, &Wait)| wait.tid() == tid && wait.found >= start;
                    // A look at a wait that was just ending can open it twice.
                    let keys = self.at(words).filter(is_it).filter(|it| it.1.found <= time);
                    for (n, key) in Vec::from_iter(keys.map(|it| it.0)).into_iter().enumerate() {
                        let mut wait = self.remove(key);
                        if n == 0 {
                            if wait.futex.maker != Maker::PthreadMutex {
                                source.learn(&wait.site, wait.futex.role);
                            }
                            let holder = self.blame(&mut wait, start..time, woken);
                            out(wait.row(
                                (start, time),
                                WaitSource::Wrapper,
                                holder.filter(|_| !has_lost),
                            ));
                        }
                    }
                }
            }
        }
    }

    fn woken(&mut self, words: Range<u64>, time: u64, by: Option<(Party, &Wake)>) {
        // A release that wakes a writer matters to the readers too.
        let readers = self.at_word(words.start.wrapping_sub(WRITERS_WORD));
        let readers = readers.filter(|it| it.1.is_std_reader());
        let keys = self.at(words).chain(readers).filter(|(_, wait)| wait.found <= time);
        let keys = Vec::from_iter(keys.map(|(key, _)| key));
        let (waker, all) =
            (by.as_ref().map(|by| by.0.clone()), by.as_ref().is_some_and(|by| by.1.all));
        let candidate =
            Rc::new(Candidate { waker, all, is_used: false.into(), is_doubtful: false.into() });
        let mut released = BTreeSet::new();
        for key in keys {
            by.as_ref().inspect(|(_, wake)| self.set_role(key, self.open[&key].role_by(wake)));
            match self.open.get_mut(&key) {
                Some(wait) if wait.futex.role.is_lock() && by.is_none() => wait.miss_a_release(),
                Some(wait) if wait.futex.role.is_lock() => drop(released.insert(wait.lock())),
                Some(wait) if wait.place <= LONGEST_QUEUE || all => {
                    let queue = by.as_ref().and_then(|(_, wake)| wake.queue);
                    wait.is_requeued = queue != Some(wait.futex.queue as u32);
                    wait.hear(&candidate, time);
                }
                _ => {}
            }
        }
        let Some((releaser, _)) = by else { return };
        for key in Vec::from_iter(released.into_iter().flat_map(|lock| self.queued_for(lock))) {
            if let Some(wait) = self.open.get_mut(&key).filter(|wait| wait.found <= time) {
                wait.released(&releaser);
            }
        }
    }

    fn blame(&mut self, wait: &mut Wait, span: Range<u64>, woken: bool) -> Option<Party> {
        if wait.futex.role.is_lock() {
            return wait.holder();
        }
        let mut waker = woken.then(|| wait.waker(span.start)).flatten();
        if wait.futex.maker == Maker::ParkingLot {
            // `notify_all` wakes one thread, and each wakes the next as it leaves the mutex.
            let before = waker.as_ref().and_then(|by| self.left.get(&(wait.lock(), by.thread.tid)));
            if let Some((_, first)) =
                before.filter(|(left, _)| wait.is_requeued && *left > span.start.midpoint(span.end))
            {
                waker = first.clone();
            }
            self.left.insert((wait.lock(), wait.tid()), (span.end, waker.clone()));
        }
        waker
    }

    fn remove(&mut self, key: Key) -> Wait {
        let wait = self.open.remove(&key).expect("the key is an open wait's");
        self.by_lock.remove(&(wait.lock(), key));
        if self.by_tid.get(&wait.tid()) == Some(&key) {
            self.by_tid.remove(&wait.tid());
        }
        wait
    }

    /// Closes waits whose return was not reported. Only a pthread mutex's has anything to say.
    fn close(&mut self, is_due: impl Fn(&Wait) -> bool, source: &dyn FutexSource) -> Vec<Wait> {
        let due = Vec::from_iter(self.open.iter().filter(|it| is_due(it.1)).map(|it| *it.0));
        let mut closed = Vec::from_iter(due.into_iter().map(|key| self.remove(key)));
        for wait in &closed {
            if !self.at_word(wait.address).any(|(_, other)| other.tid() == wait.tid()) {
                source.unmark_wait(wait.tid(), wait.address);
            }
        }
        closed.retain(|wait| wait.futex.maker == Maker::PthreadMutex);
        closed
    }

    /// Asks for each lock's next release, and elsewhere for a wake for each waiter and one more.
    fn ask(&mut self, tick: u64, source: &dyn FutexSource) {
        let mut wanted = HashMap::<u64, (usize, usize)>::default();
        for wait in self.open.values().filter(|wait| wait.futex.marked.is_some()) {
            let (waiters, spare) = wanted.entry(wait.address).or_default();
            if wait.seen.0 == tick {
                (*waiters, *spare) = (*waiters + usize::from(!wait.futex.role.is_lock()), 1);
                if wait.is_std_reader() {
                    wanted.entry(wait.address.wrapping_add(WRITERS_WORD)).or_default().1 = 1;
                }
            }
        }
        let waiters = |address| wanted.get(&address).map_or(0, |wanted| wanted.0);
        for wait in self.open.values_mut().filter(|wait| wait.place == 0) {
            // A pthread condition variable's waiters are at two words.
            wait.place = (waiters(wait.address) + waiters(wait.address ^ 4)).max(1);
        }
        let gone = self.asked.drain(..).filter(|address| !wanted.contains_key(address));
        gone.for_each(|address| source.unmark_address(address));
        for (address, (waiters, spare)) in wanted {
            source.ask(address, waiters + spare);
            self.asked.push(address);
        }
    }
}

/// A pthread mutex's owner, and where it is. A running thread's last sample counts only if the
/// thread has held the mutex since the tick before.
fn owner(wait: &Wait, threads: &Threads, now: u64, source: &dyn FutexSource) -> Option<Party> {
    let tid = if wait.seen.0 == 0 { wait.futex.owner } else { source.owner(wait.address)? };
    // The waiter may have got the mutex since the look. One that awaits itself stays where it is.
    if tid == wait.tid() && (wait.seen.0 == 0 || wait.futex.owner != tid) {
        return None;
    }
    let is_same = wait.owner.as_ref().is_some_and(|owner| owner.thread.tid == tid);
    let fresh = if is_same { now } else { u64::MAX };
    let seen = threads.all.get(&tid)?.snapshot(fresh, |tid| source.context(tid));
    Some(Party { thread: seen.thread, site: seen.site })
}

/// A wait for a pthread mutex, as far as ticks have seen it.
fn by_ticks(wait: &Wait, ongoing: bool) -> Work {
    let holder = if ongoing { wait.owner.clone() } else { wait.holder() };
    Work::Lock(LockWait {
        ongoing,
        ..wait.row((wait.found, wait.seen.1), WaitSource::Ticks, holder)
    })
}
