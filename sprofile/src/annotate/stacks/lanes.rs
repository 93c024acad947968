//! What the host's threads and the sampler share. None of it is ever freed, apart from old unwinders.

use super::ring::Ring;
use crate::model::time::MS;
use crate::os::memory::{self, Pages};
use crate::os::{self, Leaked};
use crate::unwind::Unwinder;
use std::io;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

const RING_WORDS: usize = 1 << 15;

/// All that one walk needs. Holding a draft of the ring gives the use of the pages.
pub(super) struct Lane {
    pub ring: Ring<'static>,
    pub pages: *mut Pages,
}

// SAFETY: the pages are used only by the holder of the ring's draft.
unsafe impl Sync for Lane {}

pub(crate) struct Lanes {
    /// Tried in order, so that the later ones are seldom touched.
    pub(super) all: Box<[Lane]>,
    pub(super) pid: u32,
    /// Null when nothing is being recorded. Valid while its reader holds a draft.
    pub(super) unwinder: AtomicPtr<Unwinder>,
    pub(super) max_frames: AtomicUsize,
    /// Records for which no lane had room.
    lost: AtomicU64,
    /// The time that walks outside the handler have taken.
    spent: AtomicU64,
}

/// Those of the signal handler, which locks borrow.
pub(crate) static SAMPLE_LANES: Leaked<Lanes> = Leaked::none();

impl Lanes {
    /// The lanes in `place`, made if need be. A forked child cannot use its parent's, whose holders
    /// are gone.
    pub fn get_or_create(place: &Leaked<Self>) -> io::Result<&'static Self> {
        let pid = std::process::id();
        if let Some(lanes) = place.get().filter(|lanes| lanes.pid == pid) {
            return Ok(lanes);
        }
        let lane = |_| {
            let ring = Ring::new(memory::map_words::<RING_WORDS>()?);
            Ok(Lane { ring, pages: Pages::mapped()? })
        };
        let all = (0..(os::cores() + 4).min(64)).map(lane).collect::<io::Result<_>>()?;
        let (unwinder, max_frames, lost, spent) = Default::default();
        let lanes = Box::leak(Box::new(Self { all, pid, unwinder, max_frames, lost, spent }));
        place.set(Some(lanes));
        Ok(lanes)
    }

    pub fn lose(&self) {
        self.lost.fetch_add(1, Relaxed);
    }

    /// Measured by the wall clock, the time may include a preemption.
    pub fn spend(&self, time: u64) {
        self.spent.fetch_add(time.min(MS / 5), Relaxed);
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
        collector.take_lost();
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

    /// The records that were lost since the last call.
    pub fn take_lost(&self) -> u64 {
        self.lanes.lost.swap(0, Relaxed)
    }

    /// The time since the last call that the host's threads spent on walks outside the handler.
    pub fn take_spent(&self) -> u64 {
        self.lanes.spent.swap(0, Relaxed)
    }

    /// Hands over the records written since the last call.
    pub fn drain(&mut self, mut take: impl FnMut(&[u64])) {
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
