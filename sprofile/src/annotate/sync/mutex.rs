//! `parking_lot`'s mutex, watched.

use super::watch::Watch;
use parking_lot::lock_api::{self, RawMutex as _};
use sprofile_format::LockKind;
use std::time::{Duration, Instant};

/// The lock in a [`Mutex`](super::Mutex).
#[repr(C)]
pub struct RawMutex {
    pub(super) watch: Watch<1>,
    /// Whole, since a condition variable needs its guard.
    pub(super) inner: parking_lot::Mutex<()>,
}

impl RawMutex {
    #[inline]
    fn raw(&self) -> &parking_lot::RawMutex {
        // SAFETY: the inner mutex guards no data, and its guards exist only within a condition
        // variable's wait.
        unsafe { self.inner.raw() }
    }

    #[inline]
    fn acquire(&self, block: impl FnOnce(&parking_lot::RawMutex) -> bool) -> bool {
        let raw = self.raw();
        self.watch.hold_if(raw.try_lock() || self.watch.wait(LockKind::Mutex, move || block(raw)))
    }
}

// SAFETY: every method ends in the same one of `parking_lot`'s lock.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self { watch: Watch::new(), inner: parking_lot::Mutex::new(()) };

    type GuardMarker = <parking_lot::RawMutex as lock_api::RawMutex>::GuardMarker;

    #[inline]
    fn lock(&self) {
        self.acquire(|raw| {
            raw.lock();
            true
        });
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.watch.hold_if(self.raw().try_lock())
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.watch.let_go();
        // SAFETY: the caller holds the lock.
        unsafe { self.raw().unlock() }
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.raw().is_locked()
    }
}

// SAFETY: as above.
unsafe impl lock_api::RawMutexFair for RawMutex {
    #[inline]
    unsafe fn unlock_fair(&self) {
        self.watch.let_go();
        // SAFETY: the caller holds the lock.
        unsafe { self.raw().unlock_fair() }
    }
}

// SAFETY: as above.
unsafe impl lock_api::RawMutexTimed for RawMutex {
    type Duration = Duration;
    type Instant = Instant;

    #[inline]
    fn try_lock_for(&self, timeout: Duration) -> bool {
        self.acquire(|raw| raw.try_lock_for(timeout))
    }

    #[inline]
    fn try_lock_until(&self, deadline: Instant) -> bool {
        self.acquire(|raw| raw.try_lock_until(deadline))
    }
}
