//! Sleeping until another thread has news. All of it is safe in a signal handler.

use super::time;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

/// Counts notifications. A sleeper reads the count before it looks for news, and so misses none.
#[derive(Default)]
pub(crate) struct Wakeup(AtomicU32);

impl Wakeup {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    pub fn notify(&self) {
        self.0.fetch_add(1, SeqCst);
        futex_wake(&self.0);
    }

    pub fn count(&self) -> u32 {
        self.0.load(SeqCst)
    }

    pub fn wait(&self, count: u32, timeout_ns: u64) {
        futex_wait(&self.0, count, timeout_ns);
    }
}

/// Sleeps while `word` holds `value`, for at most `timeout_ns`. It can return early.
pub(crate) fn futex_wait(word: &AtomicU32, value: u32, timeout_ns: u64) {
    let (operation, spec) = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, time::spec(timeout_ns));
    let timeout = if timeout_ns == u64::MAX { std::ptr::null() } else { &raw const spec };
    // SAFETY: both pointers are valid for the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, timeout) };
}

/// Wakes all who wait on `word`.
pub(crate) fn futex_wake(word: &AtomicU32) {
    let operation = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, i32::MAX) };
}

/// Sleeps until `word` is 0, for at most `timeout_ns`.
pub(crate) fn wait_for_zero(word: &AtomicU32, timeout_ns: u64) {
    let deadline = time::monotonic() + timeout_ns;
    while let (value @ 1.., left @ 1..) =
        (word.load(SeqCst), deadline.saturating_sub(time::monotonic()))
    {
        futex_wait(word, value, left);
    }
}
