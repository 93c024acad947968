//! One thread's logical frames, readable from any thread.
//!
//! - Only the owning thread writes. An entry is complete before the depth includes it, so a signal
//!   handler on that thread always sees a true picture. Another thread does if the owner did not
//!   run meanwhile; every word is atomic, so a race is harmless.
//! - An entry holds the native stack pointer at its push, which says where it goes among the
//!   native frames.
//! - Frames past the capacity are only counted, and read as one `[dropped]`.

use super::functions::DROPPED;
use crate::annotate::context::registry;
use crate::model::code_names::logical_frame;
use crate::os::{Leaked, memory};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

const CAPACITY: u32 = 1 << 16;
/// An entry whose guard was dropped before those above it.
const ENDED: u64 = 0;

/// A stack pointer and a frame.
type Entry = [AtomicU64; 2];

pub(crate) struct Stack {
    depth: AtomicU32,
    /// Mapped at the first push. Only the pages in use are resident.
    entries: Leaked<[AtomicU64; 2 * CAPACITY as usize]>,
}

/// Pushes a frame on this thread's stack, and returns its place.
#[inline]
pub(super) fn enter(function: u32, line: u32, sp: u64) -> Option<u32> {
    let stack = registry::claim_logical()?;
    let (entries, place) =
        (stack.entries().or_else(|| stack.allocate())?, stack.depth.load(Relaxed));
    if let Some([at, frame]) = entries.get(place as usize) {
        at.store(sp, Relaxed);
        frame.store(logical_frame(function, line), Relaxed);
    }
    stack.depth.store(place.saturating_add(1), Release);
    Some(place)
}

impl Stack {
    pub const fn new() -> Self {
        Self { depth: AtomicU32::new(0), entries: Leaked::none() }
    }

    #[inline(always)]
    fn entries(&self) -> Option<&'static [Entry]> {
        Some(self.entries.get()?.as_chunks().0)
    }

    #[inline(always)]
    fn entry(&self, place: u32) -> Option<&'static Entry> {
        self.entries()?.get(place as usize)
    }

    #[cold]
    fn allocate(&self) -> Option<&'static [Entry]> {
        self.entries.set(memory::map_words().ok());
        self.entries()
    }

    #[inline(always)]
    pub(super) fn set_line(&self, place: u32, line: u32) {
        if let Some([_, frame]) = self.entry(place) {
            frame.store(frame.load(Relaxed) >> 32 << 32 | u64::from(line), Relaxed);
        }
    }

    #[inline(always)]
    pub(super) fn pop(&self, place: u32) {
        let mut depth = self.depth.load(Relaxed).saturating_sub(1);
        match self.entry(place) {
            Some([_, frame]) if place != depth => frame.store(ENDED, Relaxed),
            _ => {
                let has_ended = |[_, frame]: &Entry| frame.load(Relaxed) == ENDED;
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
        let read = |[sp, frame]: &Entry| (sp.load(Relaxed), frame.load(Relaxed));
        let dropped = entries
            .last()
            .filter(|_| depth > CAPACITY)
            .map(|last| (read(last).0, logical_frame(DROPPED, 0)));
        dropped
            .into_iter()
            .chain(entries.iter().rev().map(read).filter(|&(_, frame)| frame != ENDED))
    }
}

/// A thread's logical frames, for [`Unwinder::walk_with`](crate::unwind::Unwinder::walk_with).
/// Safe in a signal handler.
pub(crate) fn of(tid: crate::model::Tid) -> impl Iterator<Item = (u64, u64)> {
    registry::find_logical(tid).into_iter().flat_map(Stack::frames)
}
