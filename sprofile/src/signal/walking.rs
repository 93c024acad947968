//! The use of a lane by a thread that walks its own stack outside the handler.

use super::lanes::{Lane, Lanes};
use super::ring::Draft;
use crate::sys::memory::Pages;
use crate::unwind::Unwinder;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// A lane, held until this is dropped.
pub(crate) struct Walking<'a> {
    lanes: &'a Lanes,
    lane: &'a Lane,
    pub draft: Draft<'a>,
    pub max_frames: usize,
}

impl Lanes {
    /// Starts a record of a stack and `more` words, if a lane has room.
    pub fn begin(&self, more: usize) -> Option<Walking<'_>> {
        let max_frames = self.max_frames.load(Relaxed);
        self.all.iter().find_map(|lane| {
            Some(Walking {
                lanes: self,
                lane,
                draft: lane.ring.begin(max_frames + more)?,
                max_frames,
            })
        })
    }
}

impl<'a> Walking<'a> {
    pub fn parts(&mut self) -> (&mut Draft<'a>, &mut Pages, Option<&Unwinder>) {
        // SAFETY: the draft makes the lane's pages ours, and the collector frees an unwinder only
        // once each lane has been idle. Both borrows end before the draft does.
        unsafe {
            (&mut self.draft, &mut *self.lane.pages, self.lanes.unwinder.load(SeqCst).as_ref())
        }
    }
}
