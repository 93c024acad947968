//! Waits at a futex, and the calls that end them.

use super::Tid;
use super::batch::Site;
use std::ops::Range;
use std::sync::Arc;

/// Whose code made a wait, as far as the call and the memory around its word show.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Maker {
    #[default]
    Unknown,
    /// It has the operation that Rust's standard library uses.
    Std,
    /// Each thread waits at a word of its own, whatever the lock.
    ParkingLot,
    /// The mutex holds its owner's id.
    PthreadMutex,
}

/// What a futex is part of. It is `Unknown` unless something has shown it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Role {
    #[default]
    Unknown,
    Mutex,
    Read,
    Write,
    /// A condition variable, or a parked thread.
    Condition,
    Join,
}

impl Role {
    pub fn is_lock(self) -> bool {
        matches!(self, Self::Mutex | Self::Read | Self::Write)
    }
}

/// The value at which `std`'s mutex and glibc's wait. A counter can have it too.
pub(crate) const CONTENDED: u32 = 2;
/// The value at which `std` parks a thread. A reader behind two writers waits at it too.
pub(crate) const PARKED: u32 = u32::MAX;
/// `std`'s writers wait this far past its readers.
pub(crate) const WRITERS_WORD: u64 = 4;
/// How far before a thread's word `parking_lot` keeps the address that the thread is queued at.
pub(crate) const QUEUE_BEFORE: u64 = 32;

/// What is known of a wait at a futex, beside its address.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Futex {
    pub maker: Maker,
    pub role: Role,
    pub expected: u32,
    pub timed: bool,
    /// The lock that a `parking_lot` thread is queued for.
    pub queue: u64,
    /// A pthread mutex's.
    pub owner: Tid,
    /// The time from which the wrappers report on this wait, if they do.
    pub marked: Option<u64>,
    /// Whether an earlier look had marked this same wait.
    pub was_marked: bool,
}

/// A call that wakes threads, or releases a pthread mutex.
pub(crate) struct Wake {
    /// Whether it is for every waiter, or for one.
    pub all: bool,
    /// The futex's value just before the call.
    pub word: Option<u32>,
    /// If it woke a thread of `parking_lot`'s, the lower half of the address that that was queued at.
    pub queue: Option<u32>,
    /// For when the thread is gone before the sampler reads this.
    pub name: String,
    pub site: Arc<Site>,
}

pub(crate) enum Happened {
    Wake(Wake),
    /// A wake whose effect is unknown.
    Doubt,
    /// A wake by a thread of ours, so the wait was for the profiler.
    Ours,
    /// A marked wait has returned: because it was woken, or else as after a timeout.
    Return {
        start: u64,
        woken: bool,
    },
}

/// A wrapper's report.
pub(crate) struct Report {
    pub tid: Tid,
    pub time: u64,
    /// Where the futex is. A pthread condition variable has several.
    pub words: Range<u64>,
    pub happened: Happened,
}

/// A process's futexes.
pub(crate) trait FutexSource {
    /// From when the tick began to look at threads, until now.
    fn looks(&self) -> Range<u64>;
    /// Those from before it began, oldest first, and whether any was lost.
    fn reports(&mut self) -> (Vec<Report>, bool);
    /// Asks for the next `wakes` at an address.
    fn ask(&self, address: u64, wakes: usize);
    fn unmark_address(&self, address: u64);
    fn unmark_wait(&self, tid: Tid, address: u64);
    /// Who holds the pthread mutex at an address now.
    fn owner(&self, address: u64) -> Option<Tid>;
    /// Every wait in this stack has this role, so later samples can say so.
    fn learn(&mut self, site: &Site, role: Role);
    fn context(&self, tid: Tid) -> Option<Box<[u64]>>;
}
