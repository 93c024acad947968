//! Where wrapped futures say that they are pending, and in what contexts.
//!
//! - A future leases a slot when it is first polled. Only it writes the slot, except that any
//!   thread may set `woken`. The sampler only reads. Nobody waits.
//! - Slots are reused and never freed. When all are leased, further futures go unseen, which is
//!   reported.

use super::local;
use crate::annotate::context::buffer::Buffer;
use crate::annotate::context::entry;
use crate::annotate::context::registry::ThreadBuffer;
use crate::model::entry::{DROPPED, Kind};
use crate::model::work::{PendingTask, TaskId};
use crate::os::Leaked;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

pub(crate) const MOST: usize = 1 << 15;
const WORDS: usize = 90;
/// What is left for entries, after the buffer's own marks.
const ROOM: usize = WORDS - 3;

struct Slot {
    /// The process's generation while pending, so that a forked child disowns it; otherwise 0.
    pending: AtomicU32,
    woken: AtomicBool,
    next_free: AtomicU32,
    id: AtomicU64,
    parent: AtomicU64,
    contexts: Buffer<WORDS>,
}

static SLOTS: [Leaked<Slot>; MOST] = [const { Leaked::none() }; _];
static USED: AtomicU32 = AtomicU32::new(0);
/// The first free slot's number, below a count of changes that defeats ABA.
static FREE: AtomicU64 = AtomicU64::new(0);
static OVERFLOWED: AtomicBool = AtomicBool::new(false);

fn slot(number: u32) -> Option<&'static Slot> {
    SLOTS.get((number as usize).checked_sub(1)?)?.get()
}

fn with_first(head: u64, number: u32) -> u64 {
    (head >> 32).wrapping_add(1) << 32 | u64::from(number)
}

pub(crate) struct Lease(Option<&'static Slot>);

impl Lease {
    pub fn new() -> Self {
        let pop = |head: u64| Some(with_first(head, slot(head as u32)?.next_free.load(Relaxed)));
        let reused =
            FREE.fetch_update(AcqRel, Acquire, pop).ok().and_then(|head| slot(head as u32));
        let slot = reused.or_else(Self::grow);
        slot.inspect(|slot| slot.id.store(slot.id.load(Relaxed).wrapping_add(1 << 32), Relaxed));
        Self(slot)
    }

    #[cold]
    fn grow() -> Option<&'static Slot> {
        let more = |used: u32| (used < MOST as u32).then_some(used + 1);
        let Ok(index) = USED.fetch_update(Relaxed, Relaxed, more) else {
            OVERFLOWED.store(true, Relaxed);
            return None;
        };
        local::watch_forks();
        let (pending, woken, next_free, parent) = Default::default();
        let (id, contexts) = (AtomicU64::new(u64::from(index) + 1), Buffer::new());
        let new = Box::new(Slot { pending, woken, next_free, id, parent, contexts });
        SLOTS[index as usize].set(Some(Box::leak(new)));
        slot(index + 1)
    }

    pub fn id(&self) -> TaskId {
        self.0.map_or(TaskId::UNTRACKED, |slot| TaskId(slot.id.load(Relaxed)))
    }

    #[inline]
    pub fn set_polling(&self) {
        if let Some(slot) = self.0 {
            slot.pending.store(0, Relaxed);
            slot.woken.store(false, Relaxed);
        }
    }

    #[inline]
    pub fn set_pending(&self) {
        self.0.inspect(|slot| slot.pending.store(local::generation(), Release));
    }

    #[inline]
    pub fn set_woken(&self) {
        self.0.inspect(|slot| slot.woken.store(true, Relaxed));
    }

    /// Copies the contexts in force. If they are too many, the innermost request stays.
    #[inline(never)]
    pub fn publish(&self, from: &ThreadBuffer, parent: TaskId) {
        let Some(slot) = self.0 else { return };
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
        slot.parent.store(parent.0, Relaxed);
        slot.contexts.clear();
        slot.contexts.open(Kind::Barrier, &words[..len + usize::from(cut)], &[]);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(slot) = self.0 else { return };
        let _ = FREE.fetch_update(Release, Relaxed, |head| {
            slot.next_free.store(head as u32, Relaxed);
            Some(with_first(head, slot.id.load(Relaxed) as u32))
        });
    }
}

/// `None` if it has moved on since.
pub(crate) fn contexts(task: &PendingTask) -> Option<Box<[u64]>> {
    slot(task.id.0 as u32)?.contexts.to_words(task.version)
}

pub(crate) fn pending() -> impl Iterator<Item = PendingTask> {
    let slots = (1..=USED.load(Relaxed)).filter_map(slot);
    slots.filter(|slot| slot.pending.load(Acquire) == local::generation()).map(|slot| PendingTask {
        id: TaskId(slot.id.load(Relaxed)),
        parent: TaskId(slot.parent.load(Relaxed)),
        woken: slot.woken.load(Relaxed),
        version: slot.contexts.version(),
    })
}

/// Whether a future has gone without a slot since the last call.
pub(crate) fn has_overflowed() -> bool {
    OVERFLOWED.swap(false, Relaxed)
}
