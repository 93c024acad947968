//! Records where a task awaits, and who wakes it.
//!
//! A leaf future clones its task's waker in order to be woken, so the stack at that moment is the
//! chain of awaits. Taking it costs microseconds, so only these polls do:
//!
//! - Those in the *window*, which the sampler opens ahead of each tick, with an allowance of
//!   time. That covers waits that are too short to be asked about.
//! - The one after the sampler has woken a task that it found pending with no stack.

use super::slots::Slot;
use super::{executors, local};
use crate::annotate::own_allocations::unsampled;
use crate::annotate::stacks;
use crate::model::Tid;
use crate::model::tasks::{Leaf, Wait, Woken};
use crate::model::time::MS;
use crate::os::{self, time};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU32, AtomicU64};
use std::task::{RawWakerVTable, Wake, Waker};

/// Of the awaits of one wait, as in a `join_all`.
const MOST_LEAVES: usize = 8;

/// About what a poll in the window costs, in nanoseconds, beyond its stacks.
const POLL: i64 = 100;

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
    spend((now - began).min(MS / 5) as i64);
    place
}

fn spend(time: i64) {
    if is_window_open() && LEFT.fetch_sub(time, Relaxed) <= time {
        USED_UP.store(time::monotonic(), Relaxed);
    }
}

/// What one await holds in place of a plain clone, so that a wake-up tells which await it ends.
struct LeafWaker {
    leaf: Arc<Leaf>,
    task: Waker,
    polled_by: Tid,
    executor: Option<&'static RawWakerVTable>,
}

impl Wake for LeafWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if super::waker::IS_ASKING.get() {
            return self.task.wake_by_ref();
        }
        let _ = self.leaf.woke_at.compare_exchange(0, time::monotonic(), Relaxed, Relaxed);
        self.task.wake_by_ref();
        if local::tid() != self.polled_by {
            self.executor.inspect(|vtable| executors::saw_remote_wake(vtable));
        }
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
    /// Nothing, and that wait still goes on: only a displaced waker caused this poll.
    Settling,
}

/// Some leaves, such as smol's sockets, wake the waker that a different one displaces. So a poll that
/// captures can cause another, whose plain waker causes a third. Those must not capture in turn.
#[derive(Default)]
pub(super) struct Displacing {
    /// How many more such polls there may be.
    polls: AtomicU8,
    /// The thread that is in a poll that does not end the wait, or 0; and whether it woke the task.
    thread: AtomicU32,
    has_woken: AtomicBool,
}

impl Capture {
    #[inline]
    pub fn goes_on(self) -> bool {
        matches!(self, Self::Asked | Self::Settling)
    }
}

impl Slot {
    /// From now on, a wake-up by the polling thread is a real one.
    #[cold]
    pub(super) fn stop_asking(&self) {
        self.displacing.thread.store(0, Relaxed);
    }

    /// Starts a poll in the window, or one that follows a watched wait.
    #[cold]
    #[inline(never)]
    pub(super) fn start_capture(&self, is_woken: bool) -> Capture {
        spend(POLL);
        if let Ok(mut leaves) = self.leaves.try_lock() {
            leaves.clear();
        }
        // As when a future beside it is woken. The sampler would only ask again.
        let is_unwoken = self.is_watched.load(Relaxed) && !is_woken;
        let record = is_unwoken.then(|| self.record_of(self.wait.load(Relaxed))).flatten();
        let Displacing { polls, thread, has_woken } = &self.displacing;
        let is_quiet = polls.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        let is_settling = has_woken.swap(false, Relaxed) && is_quiet;
        if let Some(record) = record.as_ref().filter(|it| is_settling || it.is_unanswered()) {
            thread.store(local::tid(), Relaxed);
            return if record.is_unanswered() { Capture::Asked } else { Capture::Settling };
        }
        self.end_wait();
        self.is_watched.store(false, Relaxed);
        match record {
            _ if is_quiet => Capture::Nothing,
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
        let (Displacing { polls, thread, has_woken }, is_woken) =
            (&self.displacing, self.is_woken.load(Relaxed));
        thread.store(0, Relaxed);
        let is_by_older = is_woken && leaves.iter().all(|leaf| leaf.woke_at.load(Relaxed) == 0);
        if capture != Capture::Settling && (is_by_older || has_woken.load(Relaxed)) {
            polls.store(2, Relaxed);
        }
        // After a real wake-up, the poll may be past the await that was asked about.
        if capture.goes_on() && awaits && !is_woken {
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
            if self.displacing.thread.load(Relaxed) == local::tid() {
                return self.displacing.has_woken.store(true, Relaxed);
            }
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

pub(super) fn leaf_waker(leaf: Arc<Leaf>, task: Waker, slot: &Slot) -> Waker {
    let (polled_by, executor) = (local::tid(), slot.executor.get());
    unsampled(|| Arc::new(LeafWaker { leaf, task, polled_by, executor }).into())
}
