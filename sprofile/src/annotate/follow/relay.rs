//! Passes wake-ups on to an executor's waker, on behalf of the wakers that a wrapped future hands out.
//!
//! Executors such as smol's drop a detached task when its last waker goes. So a relay keeps the
//! executor's waker only while a clone of its own exists, as the bare future would.
//!
//! - `state` counts the *handles*: the clones, the poll in progress once there is a clone, and the
//!   sampler while it wakes the task.
//! - A waker is kept exactly while there is a handle, and is written only while there is none.
//! - A poll that starts with no handle sets `LENT`, and `lent` points to its executor's waker. Only
//!   that poll's borrowers can see the flag, since it is cleared before the first clone is returned.
//! - Whoever leaves `state` at zero is told so, and the relay can then be owned again. Its memory is
//!   never freed, so the sampler may try for a handle at any time.

use crate::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::atomic::{AtomicPtr, AtomicU64};
use std::mem::ManuallyDrop;
use std::ptr::{from_ref, null_mut};
use std::task::{RawWakerVTable, Waker};

const OWNED: u64 = 1;
const LENT: u64 = 2;
/// With `LENT`: the first clone is writing the kept waker.
const FILLING: u64 = 4;
const HANDLE: u64 = 8;

pub(crate) struct Relay {
    state: AtomicU64,
    lent: AtomicPtr<Waker>,
    /// The two halves of the kept waker.
    data: AtomicPtr<()>,
    vtable: AtomicPtr<RawWakerVTable>,
}

impl Relay {
    pub fn new() -> Self {
        let (lent, data) = (AtomicPtr::new(null_mut()), AtomicPtr::new(null_mut()));
        Self { state: AtomicU64::new(0), lent, data, vtable: AtomicPtr::new(null_mut()) }
    }

    /// # Safety
    /// It is new, or the caller alone was told that it is free.
    #[inline]
    pub unsafe fn own(&self) {
        self.state.store(OWNED, Relaxed);
    }

    /// Returns whether it is now free.
    ///
    /// # Safety
    /// The caller owns it, and is not polling.
    #[inline]
    pub unsafe fn disown(&self) -> bool {
        // With no handle, nobody else can get one.
        self.state.load(Acquire) == OWNED || self.state.fetch_sub(OWNED, AcqRel) == OWNED
    }

    /// Takes a handle if there is one already.
    #[inline]
    pub fn try_retain(&self) -> bool {
        let one_more = |state: u64| (state >= HANDLE).then_some(state + HANDLE);
        self.state.fetch_update(Acquire, Acquire, one_more).is_ok()
    }

    /// Starts a poll, unless clones still lead to another waker than `executor`.
    ///
    /// # Safety
    /// The caller owns it. If this returns true, `end_poll` follows while `executor` lives.
    #[inline]
    pub unsafe fn start_poll(&self, executor: &Waker) -> bool {
        if !self.try_retain() {
            self.lent.store(from_ref(executor).cast_mut(), Relaxed);
            self.state.store(OWNED | LENT, Relaxed);
            return true;
        }
        // SAFETY: we have just taken a handle.
        unsafe {
            let is_same = self.kept().will_wake(executor);
            if !is_same {
                self.release();
            }
            is_same
        }
    }

    /// # Safety
    /// It ends a poll that `start_poll` started, and whose waker is no longer borrowed.
    #[inline]
    pub unsafe fn end_poll(&self) {
        if self.state.load(Relaxed) & LENT != 0 {
            self.state.store(OWNED, Relaxed);
        } else {
            // SAFETY: without `LENT`, the poll has a handle.
            unsafe { self.release() };
        }
    }

    /// # Safety
    /// The caller has a handle for as long as it uses the result.
    #[inline]
    unsafe fn kept(&self) -> ManuallyDrop<Waker> {
        // SAFETY: while there is a handle these are a live waker's, and nobody writes them.
        ManuallyDrop::new(unsafe {
            Waker::new(self.data.load(Relaxed), &*self.vtable.load(Relaxed))
        })
    }

    /// Takes a handle.
    ///
    /// # Safety
    /// The caller has one, or borrows the waker of a poll in progress.
    #[inline]
    pub unsafe fn retain(&self) {
        while self.state.load(Acquire) & LENT != 0 {
            // SAFETY: with `LENT`, we are within the poll that lent it.
            let executor = unsafe { &*self.lent.load(Relaxed) }.clone();
            let (lent, filling) = (OWNED | LENT, OWNED | LENT | FILLING);
            if self.state.compare_exchange(lent, filling, Acquire, Relaxed).is_ok() {
                let executor = ManuallyDrop::new(executor);
                self.data.store(executor.data().cast_mut(), Relaxed);
                self.vtable.store(from_ref(executor.vtable()).cast_mut(), Relaxed);
                return self.state.store(OWNED + 2 * HANDLE, Release);
            }
            // Another thread is cloning the same borrowed waker at this moment.
            crate::yield_now();
        }
        self.state.fetch_add(HANDLE, Relaxed);
    }

    /// # Safety
    /// As for `retain`.
    #[inline]
    pub unsafe fn wake(&self) {
        // SAFETY: with `LENT` we are within the poll that lent it, and otherwise there is a handle.
        unsafe {
            match self.state.load(Acquire) & LENT {
                0 => self.kept().wake_by_ref(),
                _ => (*self.lent.load(Relaxed)).wake_by_ref(),
            }
        }
    }

    /// Gives a handle back, and returns whether the relay is now free.
    ///
    /// # Safety
    /// The caller has one.
    #[inline]
    pub unsafe fn release(&self) -> bool {
        // SAFETY: it is copied while we have the handle, since the next poll may write it as soon as
        // the count is zero. Only the last handle drops its copy.
        let executor = unsafe { self.kept() };
        let left = self.state.fetch_sub(HANDLE, AcqRel) - HANDLE;
        if left < HANDLE {
            drop(ManuallyDrop::into_inner(executor));
        }
        left == 0
    }
}
