//! One sampled wait at a futex, and the evidence for who kept it waiting.
//!
//! A lock can change hands during a wait, and the thread that wakes the waiter is only the last to
//! hold it. So each tick's weight goes to the holder at that tick, which is the next to release it,
//! and the holder with the most is named. Any other wait ends at one wake, but a wake at a shared
//! word can be another waiter's. There a thread is named only if every possible wake is its own.

use crate::model::Tid;
use crate::model::batch::{Doing, Identity, Site, Stack};
use crate::model::futex::{CONTENDED, Futex, Maker, PARKED, Role, WRITERS_WORD, Wake};
use crate::model::work::{LockWait, Party, Waiting};
use sprofile_format::{LockKind, WaitSource};
use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

/// A wake that any of several waits may have got.
pub(super) struct Candidate {
    /// `None` if the waker or the effect is unknown.
    pub waker: Option<Party>,
    pub all: bool,
    pub is_used: Cell<bool>,
    /// Another wait may have got it, in place of the one that was taken to be used.
    pub is_doubtful: Cell<bool>,
}

/// One thread's part in holding the lock.
struct Hold {
    party: Party,
    weight: u64,
    /// The weight of the release that `party` is from; `None` if it is from a look.
    release: Option<u64>,
}

pub(super) struct Wait {
    pub serial: u64,
    pub address: u64,
    pub futex: Futex,
    pub waiter: Party,
    /// The latest sight of it, which its thread keeps for as long as it does not run.
    pub site: Arc<Site>,
    /// When a tick first found it, and the number and time of the last that did.
    pub found: u64,
    pub seen: (u64, u64),
    weight: u64,
    /// The weight of the ticks since the last release.
    unclaimed: u64,
    /// That of the ticks before a release that was not seen.
    missed: u64,
    holds: Vec<Hold>,
    /// The kernel wakes waiters in order, so this wait gets one of so many next wakes.
    pub place: usize,
    /// When the tick that found it looked at threads. If it began before that, all those ahead of
    /// it were found too, or were woken by the end of it.
    looks: Range<u64>,
    heard: usize,
    candidates: Vec<Rc<Candidate>>,
    /// `parking_lot` had moved it from a condition variable to the mutex by the time it was woken.
    pub is_requeued: bool,
    /// A pthread mutex's owner at the last tick.
    pub owner: Option<Party>,
    /// When it was last reported as ongoing, and with what owner.
    pub reported: Option<(u64, Option<Tid>)>,
}

impl Wait {
    pub fn new(serial: u64, waiter: Party, looks: Range<u64>) -> Self {
        let Doing { address, futex, .. } = waiter.site.doing;
        Self {
            serial,
            address,
            futex,
            site: waiter.site.clone(),
            waiter,
            found: futex.marked.unwrap_or(looks.start),
            seen: (0, looks.start),
            weight: 0,
            unclaimed: 0,
            missed: 0,
            holds: Vec::new(),
            place: 0,
            looks,
            heard: 0,
            candidates: Vec::new(),
            is_requeued: false,
            owner: None,
            reported: None,
        }
    }

    pub fn tid(&self) -> Tid {
        self.waiter.thread.tid
    }

    pub fn is_std_reader(&self) -> bool {
        (self.futex.maker, self.futex.role) == (Maker::Std, Role::Read)
    }

    /// The address that all who wait for the same thing share.
    pub fn lock(&self) -> u64 {
        match (self.futex.maker, self.futex.role) {
            (Maker::ParkingLot, _) => self.futex.queue,
            (Maker::Std, Role::Write) => self.address.wrapping_sub(WRITERS_WORD),
            _ => self.address,
        }
    }

    /// What a wake at its own address shows it to be.
    pub fn role_by(&self, wake: &Wake) -> Role {
        match (self.futex.maker, self.futex.expected, wake.word, wake.all) {
            (Maker::Std, CONTENDED, Some(0 | 1), false) if !self.futex.timed => Role::Mutex,
            (Maker::Std, PARKED, Some(1), false) => Role::Condition,
            (Maker::Std, PARKED, _, true) => Role::Read,
            // Only `notify_all` counts up and then wakes everyone.
            (Maker::Std, before, Some(after), true) if before.checked_add(1) == Some(after) => {
                Role::Condition
            }
            _ => Role::Unknown,
        }
    }

    pub fn count_tick(&mut self, weight: u64, seen: (u64, u64)) {
        (self.weight, self.seen) = (self.weight + weight, seen);
        let Some(owner) = self.owner.clone() else { return self.unclaimed += weight };
        let hold = self.hold(&owner);
        hold.weight += weight;
        if hold.release.is_none() && matches!(owner.site.stack, Stack::Frames { .. }) {
            hold.party = owner;
        }
    }

    fn hold(&mut self, party: &Party) -> &mut Hold {
        let known = self.holds.iter().position(|hold| hold.party.thread.tid == party.thread.tid);
        let at = known.unwrap_or_else(|| {
            self.holds.push(Hold { party: party.clone(), weight: 0, release: None });
            self.holds.len() - 1
        });
        &mut self.holds[at]
    }

    pub fn released(&mut self, by: &Party) {
        // Looks have weighed a pthread mutex's owners, so the release adds only its stack.
        let is_looked_at = self.futex.maker == Maker::PthreadMutex;
        let weight = if is_looked_at { 0 } else { std::mem::take(&mut self.unclaimed) };
        let hold = self.hold(by);
        if hold.weight + weight > 0 && hold.release.is_none_or(|longest| weight > longest) {
            (hold.party, hold.release) = (by.clone(), Some(weight));
        }
        hold.weight += weight;
    }

    /// Keeps the time so far from going to whoever releases the lock next.
    pub fn miss_a_release(&mut self) {
        self.missed += std::mem::take(&mut self.unclaimed);
    }

    pub fn set_role(&mut self, role: Role) {
        if role.is_lock() && !self.candidates.is_empty() {
            self.miss_a_release();
        }
        self.futex.role = role;
    }

    pub fn hear(&mut self, candidate: &Rc<Candidate>, time: u64) {
        self.heard += usize::from(time >= self.looks.end);
        if self.heard <= self.place + 1 {
            self.candidates.retain(|earlier| !earlier.is_used.get());
            self.candidates.push(candidate.clone());
        }
    }

    /// Who held the lock longest, unless more of the time has no known holder.
    pub fn holder(&self) -> Option<Party> {
        let longest = self.holds.iter().max_by_key(|hold| hold.weight)?;
        (longest.weight >= (self.unclaimed + self.missed).max(1)).then(|| longest.party.clone())
    }

    /// Who woke it. This uses up that wake.
    pub fn waker(&mut self, start: u64) -> Option<Party> {
        let has_spare = self.heard > self.place;
        if has_spare && start < self.looks.start {
            self.candidates.pop();
        }
        self.candidates.retain(|candidate| !candidate.is_used.get());
        let all = self.candidates.iter().position(|candidate| candidate.all);
        let possible = &self.candidates[..all.map_or(self.candidates.len(), |at| at + 1)];
        let (first, others) = possible.split_first()?;
        let is_sure = !(has_spare && start >= self.looks.start && all.is_none());
        let mut waker = first.waker.clone().filter(|_| is_sure && !first.is_doubtful.get());
        for other in others {
            waker = waker.zip(other.waker.as_ref()).and_then(|(one, other)| common(one, other));
        }
        first.is_used.set(!first.all);
        if waker
            .as_ref()
            .zip(first.waker.as_ref())
            .is_none_or(|(all, one)| !Arc::ptr_eq(&all.site, &one.site))
        {
            others.iter().for_each(|other| other.is_doubtful.set(!other.all));
        }
        waker
    }

    pub fn row(
        &self,
        (start, end): (u64, u64),
        source: WaitSource,
        holder: Option<Party>,
    ) -> LockWait {
        let kind = match self.futex.role {
            Role::Mutex => LockKind::Mutex,
            Role::Read => LockKind::Read,
            Role::Write => LockKind::Write,
            Role::Unknown | Role::Condition | Role::Join => LockKind::Condvar,
        };
        LockWait {
            serial: self.serial,
            waiting: Waiting { id: self.serial, lock: self.lock(), start, kind },
            length: end.saturating_sub(start),
            weight: self.weight,
            ongoing: false,
            source,
            waiter: self.waiter.clone(),
            holder,
        }
    }
}

/// What is true of both.
fn common(one: Party, other: &Party) -> Option<Party> {
    let frames = |party: &Party| match &party.site.stack {
        Stack::Frames { addresses, complete, modules } => {
            Some((addresses.clone(), *complete, modules.clone()))
        }
        Stack::Marker(_) => None,
    };
    let Identity { tid, .. } = *other.thread;
    (one.thread.tid == tid).then_some(())?;
    let stack = frames(&one).filter(|ours| frames(other).is_some_and(|theirs| ours.0 == theirs.0));
    let context = one.site.context.clone().filter(|ours| Some(ours) == other.site.context.as_ref());
    if stack.is_some() && context.is_some() {
        return Some(one);
    }
    let stack = stack.map_or(Stack::Marker("[unsampled]"), |(addresses, complete, modules)| {
        Stack::Frames { addresses, complete, modules }
    });
    Some(Party { site: Arc::new(Site { stack, context, doing: Doing::default() }), ..one })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn party(tid: Tid) -> Party {
        let thread = Arc::new(Identity { tid, serial: tid, name: String::new() });
        Party { thread, site: Site::marker("", Doing::default()) }
    }

    /// One that a tick found as it looked from 10 to 20.
    fn wait(place: usize) -> Wait {
        Wait { place, ..Wait::new(0, party(99), 10..20) }
    }

    fn wake(waits: &mut [Wait], by: Tid, time: u64) {
        let (is_used, is_doubtful) = Default::default();
        let candidate =
            Rc::new(Candidate { waker: Some(party(by)), all: false, is_used, is_doubtful });
        waits.iter_mut().for_each(|wait| wait.hear(&candidate, time));
    }

    fn tid(party: Option<Party>) -> Option<Tid> {
        party.map(|party| party.thread.tid)
    }

    #[test]
    fn a_wake_that_could_be_another_waiters_names_nobody() {
        // In turn, each wake is used up by the return that follows it.
        let mut waits = [wait(2), wait(2)];
        wake(&mut waits, 1, 30);
        assert_eq!(tid(waits[0].waker(0)), Some(1));
        wake(&mut waits[1..], 2, 40);
        assert_eq!(tid(waits[1].waker(0)), Some(2));

        let mut waits = [wait(2), wait(2)];
        [1, 2].into_iter().for_each(|by| wake(&mut waits, by, 30));
        assert_eq!(waits.map(|mut wait| tid(wait.waker(0))), [None, None]);

        // A waiter that the tick did not find can be ahead: one woken as it looked, or a newer one.
        for (start, first_wake, waker) in [(0, 30, Some(1)), (0, 15, None), (12, 30, None)] {
            let mut alone = [wait(1)];
            wake(&mut alone, 1, first_wake);
            wake(&mut alone, 2, 40);
            assert_eq!(tid(alone[0].waker(start)), waker, "{start}, {first_wake}");
        }
    }

    #[test]
    fn a_hold_whose_release_was_missed_does_not_go_to_the_next_holder() {
        let mut waits = [wait(1), wait(1)];
        waits.iter_mut().for_each(|wait| wait.count_tick(50, (1, 0)));
        waits[0].miss_a_release();
        wake(&mut waits[1..], 1, 30);
        for mut wait in waits {
            wait.set_role(Role::Mutex);
            wait.count_tick(10, (2, 0));
            wait.released(&party(2));
            assert_eq!(tid(wait.holder()), None);
        }
    }

    #[test]
    fn the_holder_at_the_most_ticks_is_named() {
        let mut wait = wait(1);
        for (holder, ticks) in [(1, 1), (2, 5), (3, 1), (4, 0)] {
            (0..ticks).for_each(|_| wait.count_tick(10, (1, 0)));
            wait.released(&party(holder));
        }
        assert_eq!(tid(wait.holder()), Some(2));
        (0..6).for_each(|_| wait.count_tick(10, (1, 0)));
        assert_eq!(tid(wait.holder()), None);
    }
}
