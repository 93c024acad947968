//! `parking_lot`'s reader-writer lock, watched.

use super::watch::{READERS, Watch};
use parking_lot::lock_api;
use sprofile_format::LockKind::{Read, Write};
use std::time::{Duration, Instant};

/// The lock in an [`RwLock`](super::RwLock).
#[repr(C)]
pub struct RawRwLock {
    watch: Watch<{ 1 + READERS }>,
    raw: parking_lot::RawRwLock,
}

/// A method that tries, waits if it must, and notes the holder.
macro_rules! acquire {
    ($name:ident: $try:ident, $kind:ident, $note:ident) => {
        #[inline]
        fn $name(&self) {
            if !self.raw.$try() {
                self.watch.wait($kind, || self.raw.$name());
            }
            self.watch.$note(true);
        }

        #[inline]
        fn $try(&self) -> bool {
            self.watch.$note(self.raw.$try())
        }
    };
    ($for:ident, $until:ident: $try:path, $kind:ident, $note:ident) => {
        #[inline]
        fn $for(&self, timeout: Duration) -> bool {
            self.watch.$note($try(&self.raw) || self.watch.wait($kind, || self.raw.$for(timeout)))
        }

        #[inline]
        fn $until(&self, end: Instant) -> bool {
            self.watch.$note($try(&self.raw) || self.watch.wait($kind, || self.raw.$until(end)))
        }
    };
}

/// A method that gives up the lock, or some of it.
macro_rules! release {
    ($name:ident: $($note:ident($($argument:expr)?)),+) => {
        #[inline]
        unsafe fn $name(&self) {
            $(self.watch.$note($($argument)?);)+
            // SAFETY: the caller holds the lock as this method requires.
            unsafe { self.raw.$name() }
        }
    };
}

// SAFETY: every method ends in the same one of `parking_lot`'s lock.
unsafe impl lock_api::RawRwLock for RawRwLock {
    const INIT: Self = Self { watch: Watch::new(), raw: lock_api::RawRwLock::INIT };

    type GuardMarker = <parking_lot::RawRwLock as lock_api::RawRwLock>::GuardMarker;

    acquire!(lock_shared: try_lock_shared, Read, share_if);
    acquire!(lock_exclusive: try_lock_exclusive, Write, hold_if);
    release!(unlock_shared: unshare());
    release!(unlock_exclusive: let_go());

    #[inline]
    fn is_locked(&self) -> bool {
        self.raw.is_locked()
    }

    #[inline]
    fn is_locked_exclusive(&self) -> bool {
        self.raw.is_locked_exclusive()
    }
}

// SAFETY: as above.
unsafe impl lock_api::RawRwLockFair for RawRwLock {
    release!(unlock_shared_fair: unshare());
    release!(unlock_exclusive_fair: let_go());
}

// SAFETY: as above.
unsafe impl lock_api::RawRwLockDowngrade for RawRwLock {
    release!(downgrade: let_go(), share_if(true));
}

// SAFETY: as above.
unsafe impl lock_api::RawRwLockTimed for RawRwLock {
    type Duration = Duration;
    type Instant = Instant;

    acquire!(try_lock_shared_for, try_lock_shared_until:
        lock_api::RawRwLock::try_lock_shared, Read, share_if);
    acquire!(try_lock_exclusive_for, try_lock_exclusive_until:
        lock_api::RawRwLock::try_lock_exclusive, Write, hold_if);
}

// SAFETY: as above.
unsafe impl lock_api::RawRwLockRecursive for RawRwLock {
    acquire!(lock_shared_recursive: try_lock_shared_recursive, Read, share_if);
}

// SAFETY: as above.
unsafe impl lock_api::RawRwLockRecursiveTimed for RawRwLock {
    acquire!(try_lock_shared_recursive_for, try_lock_shared_recursive_until:
        lock_api::RawRwLockRecursive::try_lock_shared_recursive, Read, share_if);
}

impl RawRwLock {
    /// While it waits for the readers, the upgrader must not be named as its own obstacle.
    ///
    /// # Safety
    ///
    /// The caller must hold an upgradable lock.
    #[inline]
    unsafe fn upgrade_by(&self, block: impl FnOnce() -> bool) -> bool {
        // SAFETY: the caller's promise.
        if unsafe { lock_api::RawRwLockUpgrade::try_upgrade(&self.raw) } {
            return true;
        }
        self.watch.disown();
        let upgraded = self.watch.wait(Write, block);
        self.watch.hold_if(true);
        upgraded
    }
}

// SAFETY: as above.
unsafe impl lock_api::RawRwLockUpgrade for RawRwLock {
    acquire!(lock_upgradable: try_lock_upgradable, Read, hold_if);
    release!(unlock_upgradable: let_go());

    #[inline]
    unsafe fn upgrade(&self) {
        // SAFETY: the caller holds an upgradable lock.
        unsafe {
            self.upgrade_by(|| {
                self.raw.upgrade();
                true
            });
        }
    }

    #[inline]
    unsafe fn try_upgrade(&self) -> bool {
        // SAFETY: the caller holds an upgradable lock.
        unsafe { self.raw.try_upgrade() }
    }
}

// SAFETY: as above.
unsafe impl lock_api::RawRwLockUpgradeFair for RawRwLock {
    release!(unlock_upgradable_fair: let_go());
}

// SAFETY: as above.
unsafe impl lock_api::RawRwLockUpgradeDowngrade for RawRwLock {
    release!(downgrade_upgradable: let_go(), share_if(true));
    release!(downgrade_to_upgradable: releasing(true));
}

// SAFETY: as above.
unsafe impl lock_api::RawRwLockUpgradeTimed for RawRwLock {
    acquire!(try_lock_upgradable_for, try_lock_upgradable_until:
        lock_api::RawRwLockUpgrade::try_lock_upgradable, Read, hold_if);

    #[inline]
    unsafe fn try_upgrade_for(&self, timeout: Duration) -> bool {
        // SAFETY: the caller holds an upgradable lock.
        unsafe { self.upgrade_by(|| self.raw.try_upgrade_for(timeout)) }
    }

    #[inline]
    unsafe fn try_upgrade_until(&self, end: Instant) -> bool {
        // SAFETY: the caller holds an upgradable lock.
        unsafe { self.upgrade_by(|| self.raw.try_upgrade_until(end)) }
    }
}
