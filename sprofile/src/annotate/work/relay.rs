//! The waker that a wrapped future is polled with. It notes each wake-up and passes it on.
//!
//! Executors such as smol's drop a detached task when its last waker goes. So a relay keeps the
//! executor's waker only while a clone of its own exists, as the bare future would.
//!
//! - `state` counts the *handles*: the clones, and the poll in progress once there is a clone.
//! - `kept` holds a waker exactly while there is a handle, and is written only while there is none.
//! - A poll that starts with no handle sets `LENT`, and `lent` points to its executor's waker. Only
//!   that poll's borrowers can see the flag, since it is cleared before the first clone is returned.
//! - The memory is freed by whoever leaves `state` at zero.

use crate::annotate::follow::tasks::Lease;
use std::cell::{Cell, UnsafeCell};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::task::{RawWaker, RawWakerVTable, Waker};

/// The [`Relay`] exists.
const OWNED: u64 = 1;
const LENT: u64 = 2;
/// With `LENT`: the first clone is writing `kept`.
const FILLING: u64 = 4;
const HANDLE: u64 = 8;

struct Shared {
    state: AtomicU64,
    lent: Cell<*const Waker>,
    kept: UnsafeCell<MaybeUninit<Waker>>,
    lease: Lease,
}

pub(super) struct Relay(NonNull<Shared>);

// SAFETY: wakers and leases are `Send` and `Sync`, and `state` orders every use of the cells.
unsafe impl Send for Relay {}
// SAFETY: `&Relay` reaches only the lease.
unsafe impl Sync for Relay {}
impl std::panic::UnwindSafe for Relay {}
impl std::panic::RefUnwindSafe for Relay {}

impl Relay {
    pub fn new() -> Self {
        let (state, lent) = (AtomicU64::new(OWNED), Cell::new(ptr::null()));
        let kept = UnsafeCell::new(MaybeUninit::uninit());
        Self(Box::leak(Box::new(Shared { state, lent, kept, lease: Lease::new() })).into())
    }

    #[inline]
    fn shared(&self) -> &Shared {
        // SAFETY: `OWNED` keeps it allocated.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn lease(&self) -> &Lease {
        &self.shared().lease
    }

    /// Starts a poll. If clones still lead to another waker, they keep the old lease.
    #[inline]
    pub fn lend<'a>(&'a mut self, executor: &'a Waker) -> Loan<'a> {
        let state = &self.shared().state;
        if state.load(Acquire) >= HANDLE && state.fetch_add(HANDLE, Acquire) >= HANDLE {
            // SAFETY: there was a handle, and now one is ours.
            if unsafe { self.shared().kept() }.will_wake(executor) {
                return Loan::new(self);
            }
            drop(Loan::new(self));
            *self = Self::new();
        }
        self.shared().lent.set(executor);
        self.shared().state.store(OWNED | LENT, Relaxed);
        Loan::new(self)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // Clones that outlive the future keep the lease.
        self.lease().set_polling();
        if self.shared().state.fetch_sub(OWNED, AcqRel) == OWNED {
            // SAFETY: it came from a box, and nothing else refers to it.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}

/// The waker for one poll. It must be dropped, not forgotten.
pub(super) struct Loan<'a> {
    pub relay: &'a Relay,
    waker: ManuallyDrop<Waker>,
}

impl<'a> Loan<'a> {
    #[inline]
    fn new(relay: &'a Relay) -> Self {
        // SAFETY: the functions below keep `RawWaker`'s contract, and this one is only borrowed.
        let waker = unsafe { Waker::new(relay.0.as_ptr().cast(), &VTABLE) };
        Self { relay, waker: ManuallyDrop::new(waker) }
    }

    #[inline]
    pub fn waker(&self) -> &Waker {
        &self.waker
    }
}

impl Drop for Loan<'_> {
    #[inline]
    fn drop(&mut self) {
        let state = &self.relay.shared().state;
        if state.load(Relaxed) & LENT != 0 {
            state.store(OWNED, Relaxed);
        } else {
            // SAFETY: without `LENT`, the poll has a handle.
            unsafe { release(self.waker.data()) };
        }
    }
}

impl Shared {
    /// # Safety
    /// The caller has a handle for as long as it uses the result.
    unsafe fn kept(&self) -> &Waker {
        // SAFETY: it is set, and nobody writes it, while there is a handle.
        unsafe { (*self.kept.get()).assume_init_ref() }
    }
}

/// A static, since `will_wake` compares its address. Each function takes a loan's or a clone's data.
static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake_by_ref, release);

unsafe fn clone(data: *const ()) -> RawWaker {
    // SAFETY: the waker being cloned keeps it allocated.
    let shared = unsafe { &*data.cast::<Shared>() };
    while shared.state.load(Acquire) & LENT != 0 {
        // SAFETY: with `LENT`, we are within the poll that lent it.
        let executor = unsafe { &*shared.lent.get() }.clone();
        let (lent, filling) = (OWNED | LENT, OWNED | LENT | FILLING);
        if shared.state.compare_exchange(lent, filling, Acquire, Relaxed).is_ok() {
            // SAFETY: there is no handle, and `FILLING` keeps other cloners out.
            unsafe { (*shared.kept.get()).write(executor) };
            shared.state.store(OWNED + 2 * HANDLE, Release);
            return RawWaker::new(data, &VTABLE);
        }
        // Another thread is cloning the same borrowed waker at this moment.
        std::thread::yield_now();
    }
    shared.state.fetch_add(HANDLE, Relaxed);
    RawWaker::new(data, &VTABLE)
}

unsafe fn wake(data: *const ()) {
    // SAFETY: we own this clone. As a waker, it is released even if the executor panics.
    unsafe { Waker::new(data, &VTABLE) }.wake_by_ref();
}

unsafe fn wake_by_ref(data: *const ()) {
    // SAFETY: the waker keeps it allocated.
    let shared = unsafe { &*data.cast::<Shared>() };
    shared.lease.set_woken();
    let is_lent = shared.state.load(Acquire) & LENT != 0;
    // SAFETY: with `LENT` we are within the poll that lent it, and otherwise the waker is a handle.
    unsafe { if is_lent { &*shared.lent.get() } else { shared.kept() } }.wake_by_ref();
}

unsafe fn release(data: *const ()) {
    let shared = data.cast::<Shared>();
    // SAFETY: we own a handle. `kept` is copied first, since the next poll may write it as soon as
    // the count is zero, and only the last handle drops its copy.
    unsafe {
        let mut executor = (*shared).kept.get().read();
        let left = (*shared).state.fetch_sub(HANDLE, AcqRel) - HANDLE;
        if left == 0 {
            drop(Box::from_raw(shared.cast_mut()));
        }
        if left < HANDLE {
            executor.assume_init_drop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::{Arc, mpsc};
    use std::task::Wake;

    #[derive(Default)]
    struct Executor(AtomicU64);

    impl Wake for Executor {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    impl Executor {
        fn count(&self) -> u64 {
            self.0.load(Relaxed)
        }
    }

    fn executor() -> (Arc<Executor>, Waker) {
        let executor = Arc::<Executor>::default();
        (executor.clone(), executor.into())
    }

    #[test]
    fn each_clone_wakes_and_keeps_the_executor_that_it_was_made_for() {
        let ((first, first_waker), (second, second_waker)) = (executor(), executor());
        let mut relay = Relay::new();
        relay.lend(&first_waker).waker().wake_by_ref();
        assert_eq!(Arc::strong_count(&first), 2);
        let early = relay.lend(&first_waker).waker().clone();
        assert!(early.will_wake(relay.lend(&first_waker).waker()));
        let late = relay.lend(&second_waker).waker().clone();
        drop((relay, first_waker, second_waker));
        early.wake();
        late.wake();
        let facts = |executor: Arc<Executor>| (Arc::strong_count(&executor), executor.count());
        assert_eq!([first, second].map(facts), [(1, 2), (1, 1)]);
    }

    #[test]
    fn racing_threads_lose_no_wake_up_and_leak_no_waker() {
        let rounds = 20_000;
        let (executor, waker) = executor();
        let (mut relay, (send, receive)) = (Relay::new(), mpsc::channel());
        let other = std::thread::spawn(|| receive.into_iter().for_each(Waker::wake));
        for round in 0..rounds {
            let loan = relay.lend(&waker);
            let (lent, send) = (loan.waker(), &send);
            std::thread::scope(|threads| {
                if round < 50 {
                    threads.spawn(|| drop(lent.clone()));
                }
                send.send(lent.clone()).unwrap();
            });
        }
        drop((send, waker));
        other.join().unwrap();
        assert_eq!((Arc::strong_count(&executor), executor.count()), (1, rounds));
    }
}
