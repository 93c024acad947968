//! Walks the calling thread's stack into a record.
//!
//! A stack is read through the kernel until one walk has reached the thread's first frame, and the
//! pages between are known to be its own. From then on those are read in place.

use super::lanes::{Lane, Lanes, SAMPLE_LANES};
use super::ring::Draft;
use crate::annotate::context::registry;
use crate::annotate::logical;
use crate::annotate::own_allocations::unsampled;
use crate::model::{Registers, Tid};
use crate::os::memory::{self, Live, PAGE};
use crate::os::{self, arch, time};
use crate::unwind::Walk;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// A stack's top can be this far above its first frame, with thread-local data between.
const MOST_ABOVE_ROOT: u64 = 1 << 20;
/// A longer step from one frame to the next is taken for a change of stacks.
const LARGEST_FRAME: u64 = 1 << 20;
/// A place is its frames, its contexts, and a word with the number of frames and these flags.
const REACHED_ROOT: u64 = 1 << 32;
const CONTEXT_IS_TRUE: u64 = 1 << 33;

/// A thread's id, and how many pages at the top of its stack are known to be readable. They share
/// a word, since it may be given to another thread while the first still uses it.
pub(crate) struct KnownStack(AtomicU64);

thread_local! {
    static OWN: KnownStack = const { KnownStack::new() };
}

impl KnownStack {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn give_to(&self, tid: Tid) {
        self.0.store(tid.into(), Relaxed);
    }

    pub fn is_for(&self, tid: Tid) -> bool {
        self.0.load(Relaxed) as Tid == tid
    }

    fn get(&self, tid: Tid, top: u64) -> Range<u64> {
        let word = self.0.load(Relaxed);
        top.saturating_sub(if word as Tid == tid { (word >> 32) * PAGE } else { 0 })..top
    }

    fn set(&self, tid: Tid, stack: Range<u64>) {
        let new = ((stack.end - stack.start) / PAGE) << 32 | u64::from(tid);
        let _ = self.0.fetch_update(Relaxed, Relaxed, |old| (old as Tid == tid).then_some(new));
    }
}

/// Where a walk starts.
#[derive(Clone, Copy)]
pub(crate) struct Start<'a> {
    /// The calling thread.
    pub tid: Tid,
    pub registers: Registers,
    /// All the general registers, after a signal. Otherwise the first frame is ours, and left out.
    pub interrupted: Option<&'a [u64; 32]>,
    pub known: &'a KnownStack,
}

/// A record being written, and the lane that it holds until it is dropped.
pub(crate) struct Record<'a> {
    lanes: &'a Lanes,
    lane: &'a Lane,
    max_frames: usize,
    pub words: Draft<'a>,
}

impl Lanes {
    /// Starts a record of a place and `more` words, if a lane has room.
    #[inline]
    pub fn begin(&self, more: usize) -> Option<Record<'_>> {
        self.begin_from(0, more)
    }

    /// The same in the later half of the lanes, for records that must not crowd out samples.
    pub fn begin_in_spare(&self, more: usize) -> Option<Record<'_>> {
        self.begin_from(self.all.len() / 2, more)
    }

    #[inline]
    fn begin_from(&self, first: usize, more: usize) -> Option<Record<'_>> {
        let max_frames = self.max_frames.load(Relaxed);
        let room = max_frames + registry::WORDS + 1 + more;
        self.all.iter().skip(first).find_map(|lane| {
            Some(Record { lanes: self, lane, max_frames, words: lane.ring.begin(room)? })
        })
    }
}

impl Record<'_> {
    /// Starts the record with the calling thread's stack and contexts. Returns false if nothing is
    /// being recorded.
    #[inline]
    pub fn push_place(&mut self, start: Start<'_>) -> bool {
        // SAFETY: the draft makes the lane's pages ours, and the collector frees an unwinder only
        // once each lane has been idle.
        let (pages, Some(unwinder)) =
            (unsafe { (&mut *self.lane.pages, self.lanes.unwinder.load(SeqCst).as_ref()) })
        else {
            return false;
        };
        let (Start { tid, registers, interrupted, .. }, words) = (start, &mut self.words);
        let top = memory::stack_top(tid == self.lanes.pid).next_multiple_of(PAGE);
        let (known, low) = (start.known.get(tid, top), registers.sp & !(PAGE - 1));
        // SAFETY: the registers are this thread's.
        let mut live = unsafe { Live::with_stack(tid, pages, low..top) };
        if known.contains(&registers.sp) {
            // SAFETY: these pages were all readable when the thread ran on them below its own first
            // frame, so they are its own stack. It may have protected those that it no longer uses.
            unsafe { live.trust(low..top) };
        }
        let (ours, mut skips) = (usize::from(interrupted.is_none()), interrupted.is_none());
        let emit = |address| {
            if !std::mem::take(&mut skips) {
                words.push(address);
            }
        };
        let (limit, logical) = (self.max_frames + ours, logical::stack::of(tid));
        let walk = unwinder.walk_with(&mut live, registers, interrupted, limit, logical, emit);
        words.truncate(walk.frames.saturating_sub(ours));
        if shows_own_stack(&walk, tid, low..known.start, top) {
            start.known.set(tid, low..top);
        }
        let mut shape = words.len() as u64 | if walk.reached_root { REACHED_ROOT } else { 0 };
        let buffer = registry::find(tid);
        if buffer.is_none_or(|buffer| buffer.copy(buffer.version(), |word| words.push(word))) {
            shape |= CONTEXT_IS_TRUE;
        }
        words.push(shape);
        true
    }

    /// The same outside the handler, from `registers` in a function of ours. Returns the time.
    pub fn push_own_place(&mut self, tid: Tid, registers: Registers) -> u64 {
        let began = time::monotonic();
        OWN.with(|known| {
            if !known.is_for(tid) {
                known.give_to(tid);
            }
            if !self.push_place(Start { tid, registers, interrupted: None, known }) {
                self.words.push(0);
            }
        });
        let now = time::monotonic();
        self.lanes.spend(now - began);
        now
    }
}

/// Whether a walk shows that the pages in `new` are also part of the thread's own stack, which ends
/// at `top`. From a coroutine's or a handler's stack, the pages up to there could be the whole heap.
fn shows_own_stack(walk: &Walk, tid: Tid, new: Range<u64>, top: u64) -> bool {
    walk.reached_root
        && walk.longest_step < LARGEST_FRAME
        && top.wrapping_sub(walk.last_sp) < MOST_ABOVE_ROOT
        && !new.is_empty()
        && memory::readable(tid, new)
}

/// The words of the caller's place; none if nothing is recording, or no lane has room.
#[inline(never)]
pub(crate) fn own_place(tid: Tid) -> Vec<u64> {
    let (registers, mut words) = (arch::here(), Vec::new());
    os::keeping_errno(|| {
        if let Some(mut record) = SAMPLE_LANES.get().and_then(|lanes| lanes.begin(0)) {
            record.push_own_place(tid, registers);
            unsampled(|| words.extend(record.words.words()));
        }
    });
    words
}

/// Where a thread was.
pub(crate) struct Place<'a> {
    /// Innermost first.
    pub frames: &'a [u64],
    pub reached_root: bool,
    /// `None` if no true copy could be made.
    pub context: Option<&'a [u64]>,
}

impl<'a> Place<'a> {
    pub fn parse(words: &'a [u64]) -> Option<Self> {
        let (&shape, body) = words.split_last()?;
        let (frames, context) = body.split_at_checked(shape as u32 as usize)?;
        let context = (shape & CONTEXT_IS_TRUE != 0).then_some(context);
        Some(Self { frames, reached_root: shape & REACHED_ROOT != 0, context })
    }
}
