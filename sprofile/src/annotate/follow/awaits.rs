//! Records where a task awaits, and who wakes it.
//!
//! A leaf future clones its task's waker in order to be woken, so the stack at that moment is the
//! chain of awaits. Taking it costs microseconds, so only these polls do:
//!
//! - Those in the *window*, which the sampler opens ahead of each tick, with an allowance of
//!   time. That covers waits that are too short to be asked about.
//! - The one after the sampler has woken a task that it found pending with no stack.

use super::local;
use super::slots::Slot;
use crate::annotate::own_allocations::unsampled;
use crate::annotate::stacks;
use crate::model::tasks::{Leaf, Wait, Woken};
use crate::model::time::MS;
use crate::os::{self, time};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::task::{Wake, Waker};

/// Of the awaits of one wait, as in a `join_all`.
const MOST_LEAVES: usize = 8;

/// How much longer the window allows the host to spend on stacks.
static LEFT: AtomicI64 = AtomicI64::new(0);
/// When that ran out.
static USED_UP: AtomicU64 = AtomicU64::new(0);

#[inline]
pub(crate) fn is_window_open() -> bool {
    LEFT.load(Relaxed) > 0
}

/// Allows this much time. Returns how much the last window had left, and if none, since when.
pub(crate) fn set_window(time: u64) -> (u64, u64) {
    (LEFT.swap(time as i64, Relaxed).max(0) as u64, USED_UP.load(Relaxed))
}

/// The caller's place, at the window's expense.
#[inline(always)]
pub(crate) fn take_place() -> Vec<u64> {
    let began = time::monotonic();
    let (place, now) = (stacks::own_place(local::tid()), time::monotonic());
    // Any more is a preemption.
    let spent = (now - began).min(MS / 5) as i64;
    if is_window_open() && LEFT.fetch_sub(spent, Relaxed) <= spent {
        USED_UP.store(now, Relaxed);
    }
    place
}

/// What one await holds in place of a plain clone, so that a wake-up tells which await it ends.
struct LeafWaker {
    leaf: Arc<Leaf>,
    task: Waker,
}

impl Wake for LeafWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let _ = self.leaf.woke_at.compare_exchange(0, time::monotonic(), Relaxed, Relaxed);
        self.task.wake_by_ref();
    }
}

/// What a poll records.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Capture {
    Nothing,
    /// The awaits of the wait that follows it.
    Next,
    /// The same, in a poll that no wake-up caused.
    NextUnwoken,
    /// Those of the wait that the sampler asked about, which goes on.
    Asked,
}

impl Slot {
    /// Starts a poll in the window, or one that follows a watched wait.
    #[cold]
    #[inline(never)]
    pub(super) fn start_capture(&self, is_woken: bool) -> Capture {
        if let Ok(mut leaves) = self.leaves.try_lock() {
            leaves.clear();
        }
        // As when a future beside it is woken. The sampler would only ask again.
        let is_unwoken = self.is_watched.load(Relaxed) && !is_woken;
        let record = is_unwoken.then(|| self.record_of(self.wait.load(Relaxed))).flatten();
        if record.as_ref().is_some_and(|record| record.is_unanswered()) {
            return Capture::Asked;
        }
        self.end_wait();
        self.is_watched.store(false, Relaxed);
        match record {
            Some(record) if record.leaves().is_some() => Capture::NextUnwoken,
            _ if is_window_open() => Capture::Next,
            _ => Capture::Nothing,
        }
    }

    /// Adds the caller's place to the poll's awaits.
    #[inline(always)]
    pub(super) fn add_leaf(&self) -> Option<Arc<Leaf>> {
        let mut leaves = self.leaves.try_lock().ok()?;
        leaves.retain(Leaf::is_awaited);
        if leaves.len() >= MOST_LEAVES {
            return None;
        }
        let place = take_place();
        unsampled(|| leaves.push(Arc::new(Leaf { place, woke_at: AtomicU64::new(0) })));
        leaves.last().cloned()
    }

    /// Ends such a poll of a task that is pending. If it `awaits`, rather than having returned a
    /// result, the leaves that are still there are where it does.
    #[cold]
    #[inline(never)]
    pub(super) fn end_capture(&self, capture: Capture, follows_a_wake_up: bool, awaits: bool) {
        let leaves = self.leaves.try_lock().map(|mut all| std::mem::take(&mut *all));
        let mut leaves = leaves.unwrap_or_default();
        leaves.retain(|leaf| awaits && leaf.is_awaited());
        // After a real wake-up, the poll may be past the await that was asked about.
        if capture == Capture::Asked && awaits && !self.is_woken.load(Relaxed) {
            if let Some(record) = self.record_of(self.wait.load(Relaxed)) {
                let _ = record.unwoken_leaves.set(leaves);
            }
            return;
        }
        self.end_wait();
        self.is_watched.store(false, Relaxed);
        let mut record = Wait::new(self.next_wait(follows_a_wake_up));
        record.began = follows_a_wake_up.then(time::monotonic);
        match capture {
            Capture::NextUnwoken => record.unwoken_leaves = leaves.into(),
            _ => record.first_leaves = leaves,
        }
        self.begin_recorded(record);
    }

    pub(super) fn begin_recorded(&self, record: Wait) {
        let id = record.id;
        if let Ok(mut place) = self.record.try_lock() {
            *place = Some(unsampled(|| Arc::new(record)));
        }
        self.begin_wait(id);
    }

    /// Notes a real wake-up.
    #[inline]
    pub(super) fn set_woken(&self) {
        if self.is_watched.load(Relaxed) {
            self.record_waker();
        }
        self.is_woken.store(true, Relaxed);
    }

    #[cold]
    #[inline(never)]
    fn record_waker(&self) {
        // Read first, since the task may be polled as soon as it shows as woken.
        let record = self.record_of(self.wait.load(Relaxed));
        let Some(record) = record.filter(|record| !record.has_waker.swap(true, Relaxed)) else {
            return;
        };
        if !self.is_woken.load(Relaxed) {
            unsampled(|| {
                let (tid, name) = (local::tid(), os::thread_name_text());
                let _ = record.woken.set(Woken { tid, name, place: stacks::own_place(tid) });
            });
        }
    }
}

pub(super) fn leaf_waker(leaf: Arc<Leaf>, task: Waker) -> Waker {
    unsampled(|| Arc::new(LeafWaker { leaf, task }).into())
}
