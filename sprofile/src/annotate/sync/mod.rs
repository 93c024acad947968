//! Locks that say who kept a thread waiting. They are `parking_lot`'s, with its interface.
//!
//! ```
//! use sprofile::sync::{Condvar, Mutex};
//!
//! static QUEUE: Mutex<Vec<u32>> = Mutex::new(Vec::new());
//! static FILLED: Condvar = Condvar::new();
//!
//! std::thread::spawn(|| {
//!     QUEUE.lock().push(7);
//!     FILLED.notify_one();
//! });
//! let mut queue = QUEUE.lock();
//! FILLED.wait_while(&mut queue, |queue| queue.is_empty());
//! ```
//!
//! When a sample lands in a wait, the log gets its exact length, and the thread, stack and contexts
//! that released the lock or notified. `sprofile-merge waits` shows the two sides, and
//! `sprofile-merge hang` names holders and deadlocks. With the feature `wakers`, other locks name
//! their releasers too, but not their holders.

#[cfg(recorder)]
mod condvar;
#[cfg(recorder)]
mod mutex;
#[cfg(recorder)]
mod rwlock;
#[cfg(recorder)]
pub(crate) mod watch;

#[cfg(recorder)]
pub use {condvar::Condvar, mutex::RawMutex, rwlock::RawRwLock};

pub use parking_lot::WaitTimeoutResult;
use parking_lot::lock_api;
#[cfg(not(recorder))]
pub use parking_lot::{Condvar, RawMutex, RawRwLock};

/// A mutual exclusion lock, as [`parking_lot::Mutex`].
pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;
/// Holds a [`Mutex`].
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;
/// Holds a [`Mutex`], for a part of its value.
pub type MappedMutexGuard<'a, T> = lock_api::MappedMutexGuard<'a, RawMutex, T>;
/// A reader-writer lock, as [`parking_lot::RwLock`].
pub type RwLock<T> = lock_api::RwLock<RawRwLock, T>;
/// Holds an [`RwLock`] for reading.
pub type RwLockReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, RawRwLock, T>;
/// Holds an [`RwLock`] for writing.
pub type RwLockWriteGuard<'a, T> = lock_api::RwLockWriteGuard<'a, RawRwLock, T>;
/// Holds an [`RwLock`] for reading, with the right to write next.
pub type RwLockUpgradableReadGuard<'a, T> = lock_api::RwLockUpgradableReadGuard<'a, RawRwLock, T>;
/// Holds an [`RwLock`] for reading a part of its value.
pub type MappedRwLockReadGuard<'a, T> = lock_api::MappedRwLockReadGuard<'a, RawRwLock, T>;
/// Holds an [`RwLock`] for writing a part of its value.
pub type MappedRwLockWriteGuard<'a, T> = lock_api::MappedRwLockWriteGuard<'a, RawRwLock, T>;
