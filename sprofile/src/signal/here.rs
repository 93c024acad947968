//! Lets a thread take its own stack, with what a lane has set aside for the handler.

use super::Lanes;
use crate::sys::memory::Live;
use crate::sys::{self, arch};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// The caller's stack, innermost first, and whether it is whole. `None` if nothing is recording.
#[inline(never)]
pub(crate) fn own_stack() -> Option<(Vec<u64>, bool)> {
    let (lanes, registers) = (Lanes::get()?, arch::here());
    let limit = lanes.max_frames.load(Relaxed) + 1;
    let mut frames = Vec::with_capacity(limit.min(128));
    let (lane, _draft) = lanes.all.iter().find_map(|lane| Some((lane, lane.ring.begin(0)?)))?;
    // SAFETY: the draft makes the lane's pages ours, and the collector frees an unwinder only once
    // each lane has been idle.
    let (pages, unwinder) = unsafe { (&mut *lane.pages, lanes.unwinder.load(SeqCst).as_ref()?) };
    let tid = sys::tid();
    let (mut live, logical) = (Live::new(tid, pages), crate::logical::stack::of(tid));
    let emit = |address| frames.push(address);
    let walk = unwinder.walk_with(&mut live, registers, None, limit, logical, emit);
    frames.truncate(walk.frames);
    frames.drain(..frames.len().min(1));
    Some((frames, walk.reached_root))
}
