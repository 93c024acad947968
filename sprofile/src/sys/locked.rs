//! Data that the host changes and the writer reads.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A lock that the writer never holds during a fork, which would leave it held in the child.
pub(crate) struct Locked<T>(Mutex<T>);

impl<T> Locked<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn for_host(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if the host forks for a whole second without a break.
    pub fn for_writer<R>(&self, read: impl Fn(&T) -> R) -> Option<R> {
        (0..1000).find_map(|_| {
            let result = super::loader::between_forks(|| read(&self.for_host()));
            if result.is_none() {
                std::thread::sleep(Duration::from_millis(1));
            }
            result
        })
    }
}
