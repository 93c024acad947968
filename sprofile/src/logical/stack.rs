//! One thread's logical frames, readable from any thread.
//!
//! - Only the owning thread writes. An entry is complete before the depth includes it, so a signal
//!   handler on that thread always sees a true picture. Another thread does if the owner did not
//!   run meanwhile; every word is atomic, so a race is harmless.
//! - An entry holds the native stack pointer at its push, which says where it goes among the
//!   native frames.
//! - Frames past the capacity are only counted, and read as one `[dropped]`.

use super::functions::DROPPED;
use crate::context::registry;
use crate::sys::memory;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

const CAPACITY: u32 = 1 << 16;
/// The top byte of a logical frame, which travels in a list of addresses. No code is there.
const TAG: u64 = 0xC5;
/// An entry whose guard was dropped before those above it.
const ENDED: u64 = 0;

struct Entry {
    sp: AtomicU64,
    frame: AtomicU64,
}

type Entries = [Entry; CAPACITY as usize];

#[derive(Default)]
pub(crate) struct Stack {
    depth: AtomicU32,
    /// Null until the first push. Never freed; only the pages in use are resident.
    entries: AtomicPtr<Entries>,
}

#[inline(always)]
fn encode(function: u32, line: u32) -> u64 {
    TAG << 56 | u64::from(function) << 32 | u64::from(line)
}

/// The function's number and the line, if this is a logical frame and not an address.
pub(crate) fn decode(frame: u64) -> Option<(u32, u32)> {
    (frame >> 56 == TAG).then_some(((frame >> 32) as u32 & 0xFF_FFFF, frame as u32))
}

/// Pushes a frame on this thread's stack, and returns its place.
#[inline]
pub(super) fn enter(function: u32, line: u32, sp: u64) -> Option<u32> {
    let stack = registry::claim_logical()?;
    let (entries, place) =
        (stack.entries().or_else(|| stack.allocate())?, stack.depth.load(Relaxed));
    if let Some(entry) = entries.get(place as usize) {
        entry.sp.store(sp, Relaxed);
        entry.frame.store(encode(function, line), Relaxed);
    }
    stack.depth.store(place.saturating_add(1), Release);
    Some(place)
}

impl Stack {
    #[inline(always)]
    fn entries(&self) -> Option<&'static Entries> {
        // SAFETY: null, or a zeroed mapping of this size that is never freed.
        unsafe { self.entries.load(Acquire).as_ref() }
    }

    #[inline(always)]
    fn entry(&self, place: u32) -> Option<&'static Entry> {
        self.entries()?.get(place as usize)
    }

    #[cold]
    fn allocate(&self) -> Option<&'static Entries> {
        self.entries.store(memory::map(size_of::<Entries>()).ok()?.cast(), Release);
        self.entries()
    }

    #[inline(always)]
    pub(super) fn set_line(&self, place: u32, line: u32) {
        if let Some(Entry { frame, .. }) = self.entry(place) {
            frame.store(frame.load(Relaxed) >> 32 << 32 | u64::from(line), Relaxed);
        }
    }

    #[inline(always)]
    pub(super) fn pop(&self, place: u32) {
        let mut depth = self.depth.load(Relaxed).saturating_sub(1);
        match self.entry(place) {
            Some(entry) if place != depth => entry.frame.store(ENDED, Relaxed),
            _ => {
                let has_ended = |entry: &Entry| entry.frame.load(Relaxed) == ENDED;
                while self.entry(depth.wrapping_sub(1)).is_some_and(has_ended) {
                    depth -= 1;
                }
                self.depth.store(depth, Release);
            }
        }
    }

    pub fn clear(&self) {
        self.depth.store(0, Release);
    }

    /// Each frame's stack pointer and encoding, innermost first.
    fn frames(&self) -> impl Iterator<Item = (u64, u64)> + use<> {
        let depth = self.depth.load(Acquire);
        let entries = self.entries().map_or(&[][..], |all| &all[..depth.min(CAPACITY) as usize]);
        let read = |entry: &Entry| (entry.sp.load(Relaxed), entry.frame.load(Relaxed));
        let dropped = entries
            .last()
            .filter(|_| depth > CAPACITY)
            .map(|last| (read(last).0, encode(DROPPED, 0)));
        dropped
            .into_iter()
            .chain(entries.iter().rev().map(read).filter(|&(_, frame)| frame != ENDED))
    }
}

/// A thread's logical frames, for [`Unwinder::walk_with`](crate::unwind::Unwinder::walk_with).
/// Safe in a signal handler.
pub(crate) fn of(tid: crate::sys::Tid) -> impl Iterator<Item = (u64, u64)> {
    registry::find_logical(tid).into_iter().flat_map(Stack::frames)
}
