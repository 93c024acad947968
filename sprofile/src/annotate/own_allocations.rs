//! Keeps the profiler's own allocations out of the host's heap profile.

use std::cell::Cell;

thread_local! {
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn are_unsampled() -> bool {
    IS_OURS.get()
}

/// Runs `body` with this thread's allocations left out, as the profiler's own.
pub(crate) fn unsampled<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_OURS.set(self.0);
        }
    }
    let _restore = Restore(IS_OURS.replace(true));
    body()
}
