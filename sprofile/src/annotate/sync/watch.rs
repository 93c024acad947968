//! What each lock has beside `parking_lot`'s: who holds it, and whether anyone is waiting.
//!
//! None of it takes part in the locking. The sampler reads it through the kernel, since the lock
//! may be gone by then.

use crate::ContextGuard;
use crate::annotate::context::registry;
use crate::annotate::follow::notices;
use crate::annotate::follow::{self, local};
use crate::annotate::stacks;
use crate::model::entry::Kind;
use crate::model::work::{Notice, Releaser, Waiting};
use crate::os::{self, time};
use sprofile_format::LockKind;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// Readers share this many cells, so one may hide another.
pub(crate) const READERS: usize = 4;

#[repr(C)]
pub(super) struct Watch<const HOLDERS: usize> {
    waiters: AtomicU32,
    /// Thread ids, or 0. The first is the exclusive or upgradable holder's.
    holders: [AtomicU32; HOLDERS],
}

impl<const HOLDERS: usize> Watch<HOLDERS> {
    pub const fn new() -> Self {
        Self { waiters: AtomicU32::new(0), holders: [const { AtomicU32::new(0) }; _] }
    }

    fn address(&self) -> u64 {
        std::ptr::from_ref(self) as u64
    }

    /// Runs `block` as a wait that a sample can find.
    #[cold]
    pub fn wait<R>(&self, kind: LockKind, block: impl FnOnce() -> R) -> R {
        let _wait = Wait::begin(&self.waiters, self.address(), kind);
        block()
    }

    /// Comes just before a release or a notification, so that its report precedes the waiter's.
    #[inline]
    pub fn releasing(&self, all: bool) {
        if self.waiters.load(Relaxed) != 0 {
            report_release(self.address(), all);
        }
    }

    #[inline]
    pub fn hold_if(&self, acquired: bool) -> bool {
        if acquired {
            self.holders[0].store(local::tid(), Relaxed);
        }
        acquired
    }

    #[inline]
    pub fn let_go(&self) {
        self.releasing(true);
        self.disown();
    }

    #[inline]
    pub fn disown(&self) {
        self.holders[0].store(0, Relaxed);
    }
}

impl Watch<{ 1 + READERS }> {
    #[inline]
    pub fn share_if(&self, acquired: bool) -> bool {
        if acquired {
            let tid = local::tid();
            self.holders[1 + tid as usize % READERS].store(tid, Relaxed);
        }
        acquired
    }

    #[inline]
    pub fn unshare(&self) {
        self.releasing(true);
        let tid = local::tid();
        let cell = &self.holders[1 + tid as usize % READERS];
        if cell.load(Relaxed) == tid {
            cell.store(0, Relaxed);
        }
    }
}

struct Wait<'a> {
    waiters: &'a AtomicU32,
    waiting: Waiting,
    entry: Option<ContextGuard>,
}

impl<'a> Wait<'a> {
    fn begin(waiters: &'a AtomicU32, lock: u64, kind: LockKind) -> Self {
        let start = time::monotonic();
        let waiting = Waiting { id: start ^ u64::from(local::tid()) << 42, lock, start, kind };
        waiters.fetch_add(1, Relaxed);
        let entry = ContextGuard::of_words::<4>(Kind::Lock, waiting.bytes().as_flattened());
        Self { waiters, waiting, entry: Some(entry) }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.entry = None;
        self.waiters.fetch_sub(1, Relaxed);
        self.waiting.end();
    }
}

#[cold]
#[inline(never)]
fn report_release(lock: u64, all: bool) {
    if !follow::claim_release(lock, all) {
        return;
    }
    let (time, tid, name) = (time::monotonic(), local::tid(), os::thread_name_text());
    let place = stacks::own_place(tid);
    // So that the releaser's request gets its end too.
    registry::current().into_iter().for_each(follow::mark_own);
    notices::post(Notice::Released(Releaser { lock, time, all, tid, name, place }));
}
