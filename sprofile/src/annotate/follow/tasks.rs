//! How a task says that it is pending, and in what contexts; and how the sampler reads that.
//!
//! - A task leases a slot when it is first polled. Nobody waits for anybody.
//! - A *wait* runs from the end of one poll to the start of the next. A poll that the sampler asked
//!   for is no end to it.
//! - A task that awaits another that is followed would count the same time again, so it is left out
//!   for as long as that one is its [`Child`].

use super::local;
use super::slots::{self, Slot, WORDS};
use crate::RequestHandle;
use crate::annotate::context::entry;
use crate::annotate::context::registry::ThreadBuffer;
use crate::model::entry::{DROPPED, Header, Kind};
use crate::model::tasks::{PendingTask, Wait, WaitId};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// What is left for entries, after the buffer's own marks.
const ROOM: usize = WORDS - 3;
const GENERATION_SHIFT: u32 = 48;

/// The time of the latest tick. It dates waits, at no cost of a clock.
static NOW: AtomicU64 = AtomicU64::new(0);

/// Names one lease: the slot's count of them, and its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TaskId(u64);

impl TaskId {
    pub const NONE: Self = Self(0);
    /// A scope that has no slot.
    pub const UNTRACKED: Self = Self(u64::MAX);

    /// Copies the contexts in force. Only the task itself may. If they are too many, the innermost request stays.
    #[inline(never)]
    pub fn publish(self, from: &ThreadBuffer) {
        let request = from.visible().filter(|entry| entry.0 == Kind::Request).last().map(|e| e.1);
        let (mut words, mut len) = ([0; WORDS], 0);
        let (mut room, mut cut) = (ROOM - request.map_or(0, <[_]>::len), false);
        for (_, entry) in from.visible() {
            if request.is_none_or(|request| !std::ptr::eq(request, entry)) {
                cut |= entry.len() > room;
                if cut {
                    continue;
                }
                room -= entry.len();
            }
            words[len..].iter_mut().zip(entry::disowned(entry)).for_each(|(to, word)| *to = word);
            len += entry.len();
        }
        words[len] = DROPPED;
        self.publish_saved(&words[..len + usize::from(cut)]);
    }

    /// The same for saved entries, if they fit.
    pub fn publish_saved(self, words: &[u64]) -> bool {
        let Some(slot) = slots::get(self.0 as u32) else { return true };
        if words.len() > ROOM + 1 {
            return false;
        }
        let (mut rest, mut request) = (words, &[][..]);
        while let Some(&header) = rest.first() {
            let Some(entry) = rest.split_off(..Header(header).words()) else { break };
            request = if Header(header).kind() == Kind::Request { &entry[1..] } else { request };
        }
        slot.request_start.store(*request.get(RequestHandle::START).unwrap_or(&u64::MAX), Relaxed);
        slot.trace.store(*request.get(RequestHandle::TRACE_LOW).unwrap_or(&0), Relaxed);
        slot.contexts.clear();
        slot.contexts.open(Kind::Barrier, words, &[]);
        true
    }

    /// Whether it has had a lease, and has it no longer.
    #[cfg(feature = "tracing")]
    pub fn is_over(self) -> bool {
        slots::get(self.0 as u32)
            .is_some_and(|slot| slot.family.load(Relaxed) >> 32 != self.0 >> 32)
    }

    /// Changes its number of children, unless the lease is over.
    fn add_children(self, change: i64) {
        if let Some(slot) = slots::get(self.0 as u32) {
            let add = |family: u64| family.wrapping_add_signed(change);
            let add = |family: u64| (family >> 32 == self.0 >> 32).then(|| add(family));
            let _ = slot.family.fetch_update(Relaxed, Relaxed, add);
        }
    }
}

/// Counts a pending task among those within another.
pub(crate) struct Child(TaskId);

impl Child {
    pub fn of(parent: TaskId) -> Self {
        parent.add_children(1);
        Self(parent)
    }
}

impl Drop for Child {
    #[inline]
    fn drop(&mut self) {
        self.0.add_children(-1);
    }
}

pub(crate) struct Lease {
    pub(super) slot: &'static Slot,
    pub id: TaskId,
}

impl Lease {
    /// `None` for a task that others stand for.
    #[allow(unsafe_code)]
    pub fn new() -> Option<Self> {
        let slot = slots::take()?;
        // SAFETY: a slot is handed out only when it is new or free.
        unsafe { slot.relay.own() };
        let leases = slot.family.load(Relaxed) >> 32 << 32;
        slot.is_watched.store(false, Relaxed);
        slot.is_span.store(false, Relaxed);
        // So that its first wait is dated.
        slot.is_woken.store(true, Relaxed);
        Some(Self { slot, id: TaskId(leases | u64::from(slot.number)) })
    }
}

impl Drop for Lease {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        self.slot.end_wait();
        self.slot.family.store((self.id.0 >> 32).wrapping_add(1) << 32, Relaxed);
        // SAFETY: we own it, and a poll borrows the lease. Clones that outlive us keep the slot.
        if unsafe { self.slot.relay.disown() } {
            self.slot.give_back();
        }
    }
}

impl Slot {
    #[inline]
    pub(super) fn end_wait(&self) {
        self.wait.store(0, Relaxed);
    }

    /// The id of a wait that is about to begin. One that does not `follow_a_wake_up` is as old as
    /// the last.
    #[inline]
    pub(super) fn next_wait(&self, follows_a_wake_up: bool) -> u64 {
        if follows_a_wake_up {
            self.since.store(NOW.load(Relaxed), Relaxed);
        }
        let waits = self.waits.load(Relaxed) + 1;
        self.waits.store(waits, Relaxed);
        waits | u64::from(local::generation()) << GENERATION_SHIFT
    }

    #[inline]
    pub(super) fn begin_wait(&self, id: u64) {
        self.wait.store(id, Release);
    }
}

/// The task in the slot with this number, if it is pending and has no child.
pub(crate) fn pending(number: u32) -> Option<PendingTask> {
    let slot = slots::get(number)?;
    let wait = slot.wait.load(Acquire);
    let is_ours = wait >> GENERATION_SHIFT == u64::from(local::generation() as u16) && wait != 0;
    (is_ours && slot.family.load(Relaxed) as u32 == 0).then(|| PendingTask {
        id: WaitId { slot: number, wait },
        is_woken: slot.is_woken.load(Relaxed),
        is_watched: slot.is_watched.load(Relaxed),
        is_span: slot.is_span.load(Relaxed),
        weight: slot.weight(),
        since: slot.since.load(Relaxed),
        request_start: slot.request_start.load(Relaxed),
        trace: slot.trace.load(Relaxed),
    })
}

/// Asks to be told how a wait ends. Gives its record and the task's contexts, unless those changed.
pub(crate) fn watch(id: WaitId) -> Option<(Arc<Wait>, Box<[u64]>)> {
    let slot = slots::get(id.slot)?;
    let contexts = slot.contexts.to_words(slot.contexts.version())?;
    let record = slot.record_of(id.wait).unwrap_or_else(|| {
        let record = Arc::new(Wait::new(id.wait));
        // A later wait's record is put there before that wait begins.
        if let Ok(mut place) = slot.record.try_lock()
            && slot.wait.load(Acquire) == id.wait
        {
            *place = Some(record.clone());
        }
        record
    });
    if slot.wait.load(Relaxed) == id.wait {
        slot.is_watched.store(true, Relaxed);
    }
    Some((record, contexts))
}

pub(crate) fn set_time(now: u64) {
    NOW.store(now, Relaxed);
}

/// A task that is seen only as a span that it enters and leaves, and so has no waker of ours.
#[cfg(feature = "tracing")]
impl Lease {
    pub fn for_span() -> Option<Self> {
        Self::new().inspect(|lease| lease.slot.is_span.store(true, Relaxed))
    }

    pub fn span_entered(&self) {
        self.slot.end_wait();
        self.slot.is_woken.store(false, Relaxed);
        self.slot.is_watched.store(false, Relaxed);
    }

    /// `place` is where it was left, or else empty.
    pub fn span_left(&self, place: Vec<u64>) {
        let id = self.slot.next_wait(true);
        if place.is_empty() {
            return self.slot.begin_wait(id);
        }
        let leaf =
            || vec![Arc::new(crate::model::tasks::Leaf { place, woke_at: AtomicU64::new(0) })];
        let first_leaves = crate::annotate::own_allocations::unsampled(leaf);
        self.slot.begin_recorded(Wait { first_leaves, ..Wait::new(id) });
    }
}
