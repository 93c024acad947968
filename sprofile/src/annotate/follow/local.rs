//! Each thread's id and random numbers, which a forked child must not share with its parent.

use crate::model::Tid;
use crate::os;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

thread_local! {
    /// Both are zero until first used.
    static TID: Cell<Tid> = const { Cell::new(0) };
    static SEEDS: Cell<[u64; 2]> = const { Cell::new([0; 2]) };
}

/// Never zero, and different in a forked child.
static GENERATION: AtomicU32 = AtomicU32::new(1);

#[inline]
pub(super) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

pub(super) fn watch_forks() {
    extern "C" fn after_fork() {
        TID.set(0);
        SEEDS.set([0; 2]);
        GENERATION.fetch_add(1, Relaxed);
    }
    static HOOKED: AtomicBool = AtomicBool::new(false);
    if !HOOKED.load(Relaxed) && !HOOKED.swap(true, Relaxed) {
        os::at_fork(None, None, Some(after_fork));
    }
}

#[inline]
pub(crate) fn tid() -> Tid {
    #[cold]
    fn first() -> Tid {
        watch_forks();
        TID.set(os::tid());
        TID.get()
    }
    match TID.get() {
        0 => first(),
        tid => tid,
    }
}

#[cfg(feature = "tracing")]
pub(crate) fn is_main() -> bool {
    thread_local! {
        /// With the thread id that it was found for.
        static IS_MAIN: Cell<(Tid, bool)> = const { Cell::new((0, false)) };
    }
    if IS_MAIN.get().0 != tid() {
        IS_MAIN.set((tid(), tid() == std::process::id()));
    }
    IS_MAIN.get().1
}

/// Numbers for ids: unique, but not secret.
#[inline]
pub(crate) fn random() -> [u64; 3] {
    #[cold]
    fn first() -> [u64; 2] {
        watch_forks();
        [os::random(), os::random()]
    }
    let seeds = Some(SEEDS.get()).filter(|seeds| seeds[0] != 0).unwrap_or_else(first);
    let [mut a, mut b] = seeds.map(fastrand::Rng::with_seed);
    let numbers = [a.u64(..), b.u64(..), a.u64(..)];
    SEEDS.set([a.get_seed(), b.get_seed()]);
    numbers
}
