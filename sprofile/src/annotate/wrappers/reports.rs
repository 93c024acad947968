//! The marks that the sampler leaves for the wrappers, and the reports that they make.
//!
//! A look that finds a thread at a futex marks that wait and its address. The wait's return takes
//! its mark, and each wake takes one from the address's count. So a tick's reports are bounded by
//! the waits that it sampled. They travel in the handler's lanes, and leave it half of those.

use crate::annotate::context::registry;
use crate::annotate::follow::{self, Marks};
use crate::annotate::stacks::{KnownStack, Place, SAMPLE_LANES, Start};
use crate::model::futex::QUEUE_BEFORE;
use crate::model::{Registers, Tid};
use crate::os::{self, arch, handler, memory, time};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// By address. The count is of the wakes that are wanted.
static ADDRESSES: Marks<1024> = Marks::new();
static WAITS: Marks<1024> = Marks::new();
static LOST: AtomicBool = AtomicBool::new(false);

/// A record is a place, if it has one, and these last words.
const TRAILER: usize = 10;
/// No sample ends in this word.
const TAG: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum What {
    WakeOne,
    WakeAll,
    Doubt,
    Woken,
    /// A return for any other reason.
    Returned,
}

fn wait_key(tid: Tid, address: u64) -> u64 {
    address ^ u64::from(tid).rotate_right(22)
}

/// Says whether the wait was marked already.
pub(crate) fn mark(tid: Tid, address: u64) -> bool {
    let is_new = WAITS.mark(wait_key(tid, address), |_| 0);
    ADDRESSES.mark(address, |wanted| wanted.max(1).saturating_add(is_new.into()));
    !is_new
}

pub(crate) fn ask(address: u64, wakes: u8) {
    ADDRESSES.mark(address, |_| wakes);
}

pub(crate) fn unmark_address(address: u64) {
    ADDRESSES.take(address);
}

/// Says whether it was marked.
pub(crate) fn unmark_wait(tid: Tid, address: u64) -> bool {
    WAITS.take(wait_key(tid, address)).is_some()
}

/// Whether a report has found no room since the last call.
pub(crate) fn take_lost() -> bool {
    LOST.swap(false, Relaxed)
}

#[inline(always)]
pub(super) fn is_marked(address: u64) -> bool {
    ADDRESSES.count(address).is_some()
}

#[inline(always)]
pub(super) fn is_wanted(address: u64) -> bool {
    matches!(ADDRESSES.count(address), Some(1..))
}

/// Tries each word in some bytes.
#[inline(always)]
pub(super) fn any((first, bytes): (u64, u64), test: impl Fn(u64) -> bool) -> bool {
    (0..bytes / 4).any(|word| test(first.wrapping_add(4 * word)))
}

#[cold]
#[inline(never)]
pub(super) fn waking(words: (u64, u64), what: What) {
    let registers = arch::here();
    let is_claimed = any(words, |address| ADDRESSES.take_one(address));
    if is_claimed {
        post(words, what, Some(registers), 0);
    }
    // The walk starts in this frame, which a tail call would give up.
    std::hint::black_box(());
}

#[cold]
#[inline(never)]
pub(super) fn returned(words: (u64, u64), start: u64, woken: bool) {
    let tid = os::tid();
    if any(words, |address| unmark_wait(tid, address)) {
        post(words, if woken { What::Woken } else { What::Returned }, None, start);
    }
}

/// The host's stack may be a handler's small one, so this moves to one of ours.
fn post((address, bytes): (u64, u64), what: What, from: Option<Registers>, start: u64) {
    let Some(lanes) = SAMPLE_LANES.get() else { return };
    let mut is_posted = false;
    handler::with_own_stack(&mut || {
        let (tid, now) = (os::tid(), time::monotonic());
        let Some(mut record) = lanes.begin_in_spare(TRAILER) else { return };
        let (mut detail, mut queue, mut name) = (start, u64::MAX, [0; 2]);
        if let Some(registers) = from {
            detail = memory::peek(tid, address).map_or(u64::MAX, u64::from);
            queue =
                memory::peek(tid, address.wrapping_sub(QUEUE_BEFORE)).map_or(u64::MAX, u64::from);
            name = os::thread_name();
            record.push_place(Start {
                tid,
                registers,
                interrupted: None,
                known: &KnownStack::new(),
            });
            // So that the waker's request gets its end too.
            registry::find(tid).into_iter().for_each(follow::mark_own);
        }
        for word in
            [what as u64, tid.into(), now, address, bytes, detail, queue, name[0], name[1], TAG]
        {
            record.words.push(word);
        }
        record.words.commit();
        lanes.spend(time::monotonic() - now);
        is_posted = true;
    });
    if !is_posted {
        LOST.store(true, Relaxed);
    }
}

pub(crate) struct RawReport<'a> {
    pub what: What,
    pub tid: Tid,
    pub time: u64,
    pub words: Range<u64>,
    /// When a wait began; or the futex's value before a wake, if that is a `u32`.
    pub detail: u64,
    /// For [`Wake::queue`](crate::model::futex::Wake::queue), if it is a `u32`.
    pub queue: u64,
    pub name: [u64; 2],
    pub place: Option<Place<'a>>,
}

impl<'a> RawReport<'a> {
    pub fn parse(record: &'a [u64]) -> Option<Self> {
        let (place, &[what, tid, time, address, bytes, detail, queue, first, second, TAG]) =
            record.split_last_chunk::<TRAILER>()?
        else {
            return None;
        };
        let all = [What::WakeOne, What::WakeAll, What::Doubt, What::Woken, What::Returned];
        Some(Self {
            what: all.into_iter().find(|&known| known as u64 == what)?,
            tid: tid as Tid,
            time,
            words: address..address.saturating_add(bytes),
            detail,
            queue,
            name: [first, second],
            place: Place::parse(place),
        })
    }
}
