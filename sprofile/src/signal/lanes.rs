//! What the handler and the sampler share. None of it is ever freed, apart from old unwinders.

use super::ring::Ring;
use crate::sys::memory::{self, Pages};
use crate::unwind::Unwinder;
use std::io;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

const RING_WORDS: usize = 1 << 15;
/// Several times what an unoptimised build needs. Only the pages in use are resident.
const STACK_BYTES: usize = 128 << 10;
const LANE_BYTES: usize = STACK_BYTES + size_of::<Pages>() + 8 * RING_WORDS;

/// All that one run of the handler needs. Holding a draft of the ring gives the use of the rest.
pub(super) struct Lane {
    pub ring: Ring<'static>,
    pub stack_top: *mut u8,
    pub pages: *mut Pages,
}

// SAFETY: the memory behind the pointers is used only by the holder of the ring's draft.
unsafe impl Sync for Lane {}

pub(crate) struct Lanes {
    /// Tried in order, so that the later ones are seldom touched.
    pub(super) all: Box<[Lane]>,
    pub pid: u32,
    /// Null when nothing is being recorded. Valid while its reader holds a draft.
    pub(super) unwinder: AtomicPtr<Unwinder>,
    pub(super) max_frames: AtomicUsize,
    /// Samples for which no lane had room.
    pub(super) lost: AtomicU64,
}

static LANES: AtomicPtr<Lanes> = AtomicPtr::new(null_mut());

impl Lanes {
    #[inline(always)]
    pub(super) fn get() -> Option<&'static Self> {
        // SAFETY: null or leaked, and published with `Release`.
        unsafe { LANES.load(Acquire).as_ref() }
    }

    /// This process's lanes. A forked child cannot use its parent's, whose holders are gone.
    pub fn get_or_create() -> io::Result<&'static Self> {
        let pid = std::process::id();
        if let Some(lanes) = Self::get().filter(|lanes| lanes.pid == pid) {
            return Ok(lanes);
        }
        let lanes = Self::create()?;
        LANES.store(std::ptr::from_ref(lanes).cast_mut(), Release);
        Ok(lanes)
    }

    /// New lanes, which the handler does not use.
    pub fn create() -> io::Result<&'static Self> {
        let pid = std::process::id();
        let count = (crate::sys::cores() + 4).min(64);
        let memory = memory::map(count * LANE_BYTES)?;
        // SAFETY: each lane is its own page-aligned part of the new, zeroed, permanent mapping.
        let lane = |number: usize| unsafe {
            let stack_top = memory.add(number * LANE_BYTES + STACK_BYTES);
            let words =
                std::slice::from_raw_parts(stack_top.add(size_of::<Pages>()).cast(), RING_WORDS);
            Lane { ring: Ring::new(words), stack_top, pages: stack_top.cast() }
        };
        let (unwinder, max_frames, lost) = Default::default();
        let all = (0..count).map(lane).collect();
        Ok(Box::leak(Box::new(Self { all, pid, unwinder, max_frames, lost })))
    }

    pub fn forget_after_fork() {
        LANES.store(null_mut(), Relaxed);
    }
}

/// The sampler's end of the lanes. There is one at a time.
pub(crate) struct Collector {
    lanes: &'static Lanes,
    current: Option<Arc<Unwinder>>,
    /// Unwinders that were replaced, each with the lanes not seen idle since.
    retired: Vec<(Arc<Unwinder>, u64)>,
    record: Vec<u64>,
}

impl Collector {
    pub fn new(lanes: &'static Lanes, max_frames: usize) -> Self {
        lanes.max_frames.store(max_frames, Relaxed);
        let mut collector = Self { lanes, current: None, retired: Vec::new(), record: Vec::new() };
        // Anything here is from an earlier run.
        collector.drain(|_| {});
        collector
    }

    pub fn max_frames(&self) -> usize {
        self.lanes.max_frames.load(Relaxed)
    }

    pub fn set_max_frames(&self, max_frames: usize) {
        self.lanes.max_frames.store(max_frames, Relaxed);
    }

    /// Gives the handler a new unwinder, or none to make it do nothing.
    pub fn publish(&mut self, unwinder: Option<Arc<Unwinder>>) {
        let pointer = unwinder.as_ref().map_or(null_mut(), |new| Arc::as_ptr(new).cast_mut());
        self.lanes.unwinder.store(pointer, SeqCst);
        let old = std::mem::replace(&mut self.current, unwinder);
        self.retired.extend(old.map(|old| (old, u64::MAX)));
        self.free_retired();
    }

    /// A handler takes its lane and then loads the pointer; we store the pointer and then look at
    /// the lanes. All are `SeqCst`, so a lane seen idle can no longer reach an old unwinder.
    fn free_retired(&mut self) {
        if !self.retired.is_empty() {
            let busy = self
                .lanes
                .all
                .iter()
                .fold(0, |busy, lane| busy << 1 | u64::from(lane.ring.is_busy()));
            self.retired.retain_mut(|(_, users)| {
                *users &= busy;
                *users != 0
            });
        }
    }

    /// Hands over the samples taken since the last call, and returns how many were lost.
    pub fn drain(&mut self, mut take: impl FnMut(super::RawSample<'_>)) -> u64 {
        self.drain_words(|record| _ = super::RawSample::parse(record).map(&mut take));
        self.lanes.lost.swap(0, Relaxed)
    }

    /// Hands over the records, whatever they are.
    pub fn drain_words(&mut self, mut take: impl FnMut(&[u64])) {
        self.free_retired();
        for lane in &self.lanes.all {
            // Bounded, in case handlers fill the ring as fast as we empty it.
            for _ in 0..RING_WORDS {
                if !lane.ring.pop(&mut self.record) {
                    break;
                }
                take(&self.record);
            }
        }
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.publish(None);
        for _ in 0..100 {
            if self.retired.is_empty() {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
            self.free_retired();
        }
        // A handler is stuck, perhaps under a debugger, and may still read these.
        std::mem::forget(std::mem::take(&mut self.retired));
    }
}
