//! `parking_lot`'s condition variable, watched.

use super::watch::Watch;
use super::{MutexGuard, WaitTimeoutResult};
use sprofile_format::LockKind;
use std::fmt;
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

/// A condition variable, as [`parking_lot::Condvar`].
#[repr(C)]
pub struct Condvar {
    watch: Watch<0>,
    inner: parking_lot::Condvar,
}

impl Condvar {
    /// One with no waiters.
    pub const fn new() -> Self {
        Self { watch: Watch::new(), inner: parking_lot::Condvar::new() }
    }

    /// Wakes a waiter, and says whether there was one.
    #[inline]
    pub fn notify_one(&self) -> bool {
        self.watch.releasing(false);
        self.inner.notify_one()
    }

    /// Wakes every waiter, and says how many there were.
    #[inline]
    pub fn notify_all(&self) -> usize {
        self.watch.releasing(true);
        self.inner.notify_all()
    }

    fn block<T: ?Sized, R>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        wait: impl FnOnce(&mut parking_lot::MutexGuard<'_, ()>) -> R,
    ) -> R {
        // SAFETY: `guard` holds the lock, and is borrowed until `wait` has taken it back. The
        // second guard is never dropped.
        let (mutex, mut inner) = unsafe {
            let mutex = MutexGuard::mutex(guard).raw();
            (mutex, ManuallyDrop::new(mutex.inner.make_guard_unchecked()))
        };
        mutex.watch.let_go();
        let result = self.watch.wait(LockKind::Condvar, || wait(&mut inner));
        mutex.watch.hold_if(true);
        result
    }

    /// Unlocks the mutex until notified. There are no spurious wake-ups.
    pub fn wait<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T>) {
        self.block(guard, |inner| self.inner.wait(inner));
    }

    /// The same, until `deadline` at the latest.
    pub fn wait_until<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.block(guard, |inner| self.inner.wait_until(inner, deadline))
    }

    /// The same, for `timeout` at the most.
    pub fn wait_for<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.block(guard, |inner| self.inner.wait_for(inner, timeout))
    }

    /// Waits for as long as `condition` holds.
    pub fn wait_while<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        mut condition: F,
    ) {
        while condition(guard) {
            self.wait(guard);
        }
    }

    /// The same, until `deadline` at the latest.
    pub fn wait_while_until<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        mut condition: F,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        while condition(guard) {
            let result = self.wait_until(guard, deadline);
            if result.timed_out() {
                return result;
            }
        }
        in_time()
    }

    /// The same, for `timeout` at the most.
    pub fn wait_while_for<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: F,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        let Some(deadline) = Instant::now().checked_add(timeout) else {
            self.wait_while(guard, condition);
            return in_time();
        };
        self.wait_while_until(guard, condition, deadline)
    }
}

/// The result has no constructor, but a wait with nothing to wait for gives it at once.
fn in_time() -> WaitTimeoutResult {
    let (mutex, condvar) = (parking_lot::Mutex::new(()), parking_lot::Condvar::new());
    condvar.wait_while_for(&mut mutex.lock(), |()| false, Duration::ZERO)
}

impl Default for Condvar {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
