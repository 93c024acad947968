//! The memory in which tasks say that they are pending. Slots are reused, and never freed.
//!
//! They come in tiers of one size. A task that finds a tier full goes on to the next only one time
//! in [`THINNING`], and otherwise has no slot. So memory grows with the logarithm of the number of
//! tasks, and a slot's [`weight`](Slot::weight) makes up for those that have none.

use super::awaits::Displacing;
use super::executors::Executor;
use super::local;
use super::relay::Relay;
use crate::annotate::context::buffer::Buffer;
use crate::annotate::own_allocations::unsampled;
use crate::model::tasks::{Leaf, Wait};
use crate::os::Leaked;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

const TIER: u32 = 1 << 13;
const TIERS: usize = 6;
const THINNING: u32 = 4;
pub(super) const WORDS: usize = 90;

/// Its task writes it, and the sampler reads it, except where a field says otherwise. Its locks are
/// only ever tried. What the sampler reads of every slot comes first, in one cache line.
#[repr(C, align(64))]
pub(super) struct Slot {
    /// Names the wait that it is in, and is 0 if none. It holds the process's generation, so that a
    /// forked child disowns it.
    pub wait: AtomicU64,
    /// The number of leases, above that of the pending tasks within it, which change it themselves.
    pub family: AtomicU64,
    /// The time of a tick no later than the start of the wait.
    pub since: AtomicU64,
    /// The start of its innermost request, or `u64::MAX`.
    pub request_start: AtomicU64,
    /// The lower half of that request's trace id, or 0.
    pub trace: AtomicU64,
    /// The number of waits.
    pub waits: AtomicU64,
    /// Any thread may set this.
    pub is_woken: AtomicBool,
    /// The sampler sets this.
    pub is_watched: AtomicBool,
    pub is_span: AtomicBool,
    /// From 1.
    pub number: u32,
    next_free: AtomicU32,
    pub displacing: Displacing,
    pub relay: Relay,
    pub executor: Executor,
    pub contexts: Buffer<WORDS>,
    /// Of this wait or an earlier one. The sampler may put one here.
    pub record: Mutex<Option<Arc<Wait>>>,
    /// The awaits that the poll in progress has reached.
    pub leaves: Mutex<Vec<Arc<Leaf>>>,
}

static SLOTS: [Leaked<Slot>; TIERS * TIER as usize] = [const { Leaked::none() }; _];
static USED: AtomicU32 = AtomicU32::new(0);
/// For each tier, its first free slot's number, below a count of changes that defeats ABA.
static FREE: [AtomicU64; TIERS] = [const { AtomicU64::new(0) }; _];
static OVERFLOWED: AtomicBool = AtomicBool::new(false);

#[inline]
pub(super) fn get(number: u32) -> Option<&'static Slot> {
    SLOTS.get((number as usize).checked_sub(1)?)?.get()
}

/// The highest number that a slot has.
pub(crate) fn used() -> u32 {
    USED.load(Relaxed)
}

/// Whether a task has found every tier full since the last call.
pub(crate) fn has_overflowed() -> bool {
    OVERFLOWED.swap(false, Relaxed)
}

fn with_first(head: u64, number: u32) -> u64 {
    (head >> 32).wrapping_add(1) << 32 | u64::from(number)
}

/// A slot that nobody else has, unless this task is one of those that go without.
pub(super) fn take() -> Option<&'static Slot> {
    let pop = |head: u64| Some(with_first(head, get(head as u32)?.next_free.load(Relaxed)));
    for (tier, free) in (0..).zip(&FREE) {
        let reused = free.fetch_update(AcqRel, Acquire, pop).ok().and_then(|head| get(head as u32));
        let slot = reused.or_else(|| grow(tier));
        if slot.is_some() || !(local::random()[0] as u32).is_multiple_of(THINNING) {
            return slot;
        }
    }
    OVERFLOWED.store(true, Relaxed);
    None
}

#[cold]
fn grow(tier: u32) -> Option<&'static Slot> {
    let more = |used: u32| (used / TIER == tier).then_some(used + 1);
    let index = USED.fetch_update(Relaxed, Relaxed, more).ok()?;
    local::watch_forks();
    let (wait, family, since, request_start, trace, waits) = Default::default();
    let (is_woken, is_watched, is_span, next_free, record, leaves) = Default::default();
    let slot = Slot {
        wait,
        family,
        since,
        request_start,
        trace,
        waits,
        is_woken,
        is_watched,
        is_span,
        number: index + 1,
        next_free,
        displacing: Displacing::default(),
        relay: Relay::new(),
        executor: Executor::default(),
        contexts: Buffer::new(),
        record,
        leaves,
    };
    SLOTS[index as usize].set(Some(unsampled(|| Box::leak(Box::new(slot)))));
    get(index + 1)
}

impl Slot {
    fn tier(&self) -> u32 {
        (self.number - 1) / TIER
    }

    /// How many tasks its own stands for.
    pub fn weight(&self) -> u32 {
        THINNING.pow(self.tier())
    }

    /// For whoever its relay has told that it is free.
    pub fn give_back(&self) {
        let _ = FREE[self.tier() as usize].fetch_update(Release, Relaxed, |head| {
            self.next_free.store(head as u32, Relaxed);
            Some(with_first(head, self.number))
        });
    }

    /// The record of a wait, if that is the one that it has.
    pub fn record_of(&self, wait: u64) -> Option<Arc<Wait>> {
        self.record.try_lock().ok()?.as_ref().filter(|record| record.id == wait).cloned()
    }
}
