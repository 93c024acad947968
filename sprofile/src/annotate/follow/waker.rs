//! The wakers that a wrapped future is polled with. Their data is its slot.
//!
//! A poll that captures gets a vtable of its own, so that `will_wake` makes each leaf clone it. That
//! waker is only ever borrowed, and its clones lead to plain ones.

use super::awaits::{self, Capture};
use super::executors;
use super::slots::{self, Slot};
use super::tasks::{Lease, TaskId};
use crate::model::tasks::WaitId;
use crate::os::time;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{RawWaker, RawWakerVTable, Waker};

thread_local! {
    /// Whether this is the sampler, waking a task. Those around that task are not woken for real.
    pub(super) static IS_ASKING: Cell<bool> = const { Cell::new(false) };
}

/// Statics, since `will_wake` compares their addresses.
static PLAIN: RawWakerVTable = RawWakerVTable::new(clone, wake, wake_by_ref, release);
static CAPTURING: RawWakerVTable = RawWakerVTable::new(clone_here, wake, wake_here, release);

/// One poll's use of a slot. It must be dropped, not forgotten.
pub(crate) struct Loan<'a> {
    slot: Option<&'a Slot>,
    pub id: TaskId,
    capture: Capture,
    follows_a_wake_up: bool,
}

/// A copy of `executor` that is not to be dropped. If an outer task is capturing, the inner one's
/// awaits are not among its own.
#[inline]
pub(crate) fn without_capture(executor: &Waker) -> impl std::ops::Deref<Target = Waker> {
    let vtable = if ptr::eq(executor.vtable(), &CAPTURING) { &PLAIN } else { executor.vtable() };
    // SAFETY: it is `executor`, or the plain waker of the same poll, and borrows it.
    ManuallyDrop::new(unsafe { Waker::new(executor.data(), vtable) })
}

impl<'a> Loan<'a> {
    /// Starts a poll. If clones still lead to another waker, they keep the old lease.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn new(lease: &'a mut Option<Lease>, executor: &'a Waker) -> Self {
        // SAFETY: a lease owns its relay, and our `Drop` ends the poll.
        if lease.as_ref().is_some_and(|it| !unsafe { it.slot.relay.start_poll(executor) }) {
            renew(lease, executor);
        }
        let Some(Lease { slot, id }) = *lease else {
            let (id, capture) = (TaskId::UNTRACKED, Capture::Nothing);
            return Self { slot: None, id, capture, follows_a_wake_up: false };
        };
        slot.executor.set(match ptr::eq(executor.vtable(), &PLAIN) {
            // SAFETY: it is the waker of a wrapper around this one.
            true => unsafe { slot_of(executor.data()) }.executor.get(),
            false => Some(executor.vtable()),
        });
        let (follows_a_wake_up, mut capture) = (slot.is_woken.load(Relaxed), Capture::Nothing);
        if slot.is_watched.load(Relaxed) || awaits::is_window_open() {
            capture = slot.start_capture(follows_a_wake_up);
        } else {
            slot.end_wait();
        }
        if follows_a_wake_up {
            slot.is_woken.store(false, Relaxed);
        }
        Self { slot: Some(slot), id, capture, follows_a_wake_up }
    }

    /// Calls `poll` with the waker for it. That of a task with no slot is the `executor`'s.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn with_waker<R>(&self, executor: &Waker, poll: impl FnOnce(&Waker) -> R) -> R {
        let vtable = if matches!(self.capture, Capture::Nothing | Capture::Settling) {
            &PLAIN
        } else {
            &CAPTURING
        };
        let (data, vtable) = match self.slot {
            Some(slot) => (ptr::from_ref(slot).cast(), vtable),
            None => (executor.data(), executor.vtable()),
        };
        // SAFETY: the functions below keep `RawWaker`'s contract, and it is only borrowed.
        poll(&ManuallyDrop::new(unsafe { Waker::new(data, vtable) }))
    }

    /// Says that the task is pending from now on, and whether that is because it `awaits`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn set_pending(&mut self, awaits: bool) {
        let Some(slot) = self.slot else { return };
        let is_new = self.follows_a_wake_up || !awaits;
        match std::mem::replace(&mut self.capture, Capture::Nothing) {
            Capture::Nothing => slot.begin_wait(slot.next_wait(is_new)),
            capture => slot.end_capture(capture, is_new, awaits),
        }
    }
}

#[cold]
#[inline(never)]
fn renew(lease: &mut Option<Lease>, executor: &Waker) {
    *lease = Lease::new();
    // SAFETY: as in `Loan::new`. A new lease has no clones, so its poll starts.
    lease.iter().for_each(|it| _ = unsafe { it.slot.relay.start_poll(executor) });
}

impl Drop for Loan<'_> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn drop(&mut self) {
        let Some(slot) = self.slot else { return };
        if self.capture.goes_on() {
            slot.stop_asking();
            slot.end_wait();
        }
        // SAFETY: `new` started this poll, and borrows of the waker end with us.
        unsafe { slot.relay.end_poll() };
    }
}

/// Whether the task's executor is known to allow [`ask`]. Without that the sampler must not even hold
/// a handle, since the last one drops the executor's waker.
pub(crate) fn may_ask(id: WaitId) -> bool {
    // A span has no waker, and its slot still names the executor of an earlier task.
    let slot = slots::get(id.slot).filter(|slot| !slot.is_span.load(Relaxed));
    slot.and_then(|slot| slot.executor.get()).is_some_and(executors::may_wake)
}

/// Wakes a task that is still in this wait, so that its next poll says where that is. Says whether
/// it could, or that the executor's waker panicked.
pub(crate) fn ask(id: WaitId) -> std::thread::Result<bool> {
    let Some(slot) = slots::get(id.slot).filter(|slot| slot.relay.try_retain()) else {
        return Ok(false);
    };
    // The slot may have gone to another executor's task. Giving this handle back could drop its waker.
    if !slot.executor.get().is_some_and(executors::may_wake) {
        return Ok(false);
    }
    // SAFETY: it takes over the handle that we have just got.
    let waker = unsafe { Waker::new(ptr::from_ref(slot).cast(), &PLAIN) };
    IS_ASKING.set(true);
    let result = catch_unwind(AssertUnwindSafe(move || {
        // The handle keeps the slot from being leased again.
        let is_same = slot.wait.load(Relaxed) == id.wait;
        if is_same {
            waker.wake();
        }
        is_same
    }));
    IS_ASKING.set(false);
    result
}

/// # Safety
/// `data` is that of one of our wakers. The same goes for each function below.
unsafe fn slot_of(data: *const ()) -> &'static Slot {
    // SAFETY: slots are never freed.
    unsafe { &*data.cast() }
}

unsafe fn clone(data: *const ()) -> RawWaker {
    // SAFETY: the waker being cloned is a handle, or that of a poll in progress.
    unsafe { slot_of(data).relay.retain() };
    RawWaker::new(data, &PLAIN)
}

unsafe fn clone_here(data: *const ()) -> RawWaker {
    // SAFETY: as in `clone`.
    let (slot, plain) = unsafe { (slot_of(data), Waker::from_raw(clone(data))) };
    let waker = ManuallyDrop::new(match slot.add_leaf() {
        Some(leaf) => awaits::leaf_waker(leaf, plain, slot),
        None => plain,
    });
    RawWaker::new(waker.data(), waker.vtable())
}

unsafe fn wake(data: *const ()) {
    // SAFETY: we own this clone. As a waker, it is released even if the executor panics.
    unsafe { Waker::new(data, &PLAIN) }.wake_by_ref();
}

unsafe fn wake_by_ref(data: *const ()) {
    // SAFETY: the waker is a handle, or that of a poll in progress.
    unsafe {
        if !IS_ASKING.get() {
            slot_of(data).set_woken();
        }
        slot_of(data).relay.wake();
    }
}

/// A task that yields wakes itself, and holds no clone.
unsafe fn wake_here(data: *const ()) {
    // SAFETY: it is the waker of a poll in progress.
    unsafe {
        slot_of(data).add_leaf().inspect(|leaf| leaf.woke_at.store(time::monotonic(), Relaxed));
        slot_of(data).stop_asking();
        wake_by_ref(data);
    }
}

unsafe fn release(data: *const ()) {
    // SAFETY: we own a handle.
    unsafe {
        if slot_of(data).relay.release() {
            slot_of(data).give_back();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::annotate::follow::tasks;
    use std::sync::Arc;
    use std::sync::atomic::AtomicU64;
    use std::task::Wake;

    #[derive(Default)]
    struct Executor(AtomicU64);

    impl Wake for Executor {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    fn executor() -> (Arc<Executor>, Waker) {
        let executor = Arc::<Executor>::default();
        (executor.clone(), executor.into())
    }

    fn facts(executor: Arc<Executor>) -> (usize, u64) {
        (Arc::strong_count(&executor), executor.0.load(Relaxed))
    }

    #[test]
    fn each_clone_wakes_and_keeps_the_executor_that_it_was_made_for() {
        let ((first, first_waker), (second, second_waker)) = (executor(), executor());
        let mut lease = Lease::new();
        Loan::new(&mut lease, &first_waker).with_waker(&first_waker, Waker::wake_by_ref);
        assert_eq!(Arc::strong_count(&first), 2);
        let early = Loan::new(&mut lease, &first_waker).with_waker(&first_waker, Waker::clone);
        let late = Loan::new(&mut lease, &second_waker).with_waker(&second_waker, Waker::clone);
        drop((lease, first_waker, second_waker));
        early.wake();
        late.wake();
        assert_eq!([first, second].map(facts), [(1, 2), (1, 1)]);
    }

    #[test]
    fn a_capture_counts_only_if_no_real_wake_up_came_first() {
        for real_wake_ups in [0, 1] {
            let ((executor, waker), mut lease) = (executor(), Lease::new());
            let number = lease.as_ref().unwrap().slot.number;
            executors::saw_remote_wake(waker.vtable());
            let mut poll = || {
                let mut loan = Loan::new(&mut lease, &waker);
                let clone = loan.with_waker(&waker, Waker::clone);
                loan.set_pending(true);
                (clone, tasks::pending(number).unwrap().id)
            };
            let (first, id) = poll();
            let (wait, _) = tasks::watch(id).unwrap();
            wait.is_asked.store(true, Relaxed);
            assert!(ask(id).unwrap());
            (0..real_wake_ups).for_each(|_| first.wake_by_ref());
            let (second, next) = poll();
            assert_eq!([next == id, !wait.is_unanswered()], [real_wake_ups == 0; 2]);
            second.wake();
            drop((first, lease, waker));
            assert_eq!(facts(executor), (1, 2 + real_wake_ups));
        }
    }
}
