//! Data that the host changes and the writer reads.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// One lock for all such data. A fork takes it first, so no child finds it held by a thread that
/// the child does not have.
static mut LOCK: libc::pthread_mutex_t = libc::PTHREAD_MUTEX_INITIALIZER;

extern "C" fn lock() {
    // SAFETY: the mutex is initialised, and used only through these calls.
    unsafe { libc::pthread_mutex_lock(&raw mut LOCK) };
}

/// # Safety
///
/// This thread must hold the lock.
unsafe extern "C" fn unlock() {
    // SAFETY: as for `lock`.
    unsafe { libc::pthread_mutex_unlock(&raw mut LOCK) };
}

struct Held;

impl Drop for Held {
    fn drop(&mut self) {
        // SAFETY: one is made only by the thread that has just taken the lock.
        unsafe { unlock() }
    }
}

pub(crate) struct Locked<T>(UnsafeCell<T>);

// SAFETY: the value is reached only under the lock.
unsafe impl<T: Send> Sync for Locked<T> {}

impl<T> Locked<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// `body` must not use another `Locked`.
    pub fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        static HOOKED: AtomicBool = AtomicBool::new(false);
        if !HOOKED.swap(true, Relaxed) {
            // An allocator may add its own fork hooks on first use. Ours must run before those,
            // since the lock's holder may allocate, and hooks run latest first.
            drop(std::hint::black_box(Box::new(0u8)));
            super::at_fork(Some(lock), Some(unlock), Some(unlock));
        }
        lock();
        let _held = Held;
        // SAFETY: we hold the lock, and a nested call would wait for it.
        body(unsafe { &mut *self.0.get() })
    }
}
