//! Wakes the sampler. All of it is safe in a signal handler.

use super::{Command, Reply, Request};
use crate::sys;
use sprofile_format::Ending;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

static RINGS: AtomicU32 = AtomicU32::new(0);
/// A set of [`Wish`]es.
static WISHES: AtomicU32 = AtomicU32::new(0);
/// The thread that waits in a signal handler for its wish; 0 if none does.
pub(super) static WAITER: AtomicU32 = AtomicU32::new(0);

/// What a signal can ask for.
#[derive(Clone, Copy)]
pub(super) enum Wish {
    Terminate = 1,
    Flush = 2,
    Snapshot = 4,
    Toggle = 8,
    Exit = 16,
}

pub(crate) fn ring() {
    RINGS.fetch_add(1, SeqCst);
    sys::futex_wake(&RINGS);
}

pub(super) fn wish(wish: Wish) {
    WISHES.fetch_or(wish as u32, SeqCst);
    ring();
}

/// Forgets what was asked of an earlier run.
pub(super) fn reset() {
    WISHES.store(0, SeqCst);
    WAITER.store(0, SeqCst);
}

/// Read before looking for requests, and passed to [`wait`], so that no ring is missed.
pub(crate) fn count() -> u32 {
    RINGS.load(SeqCst)
}

pub(crate) fn wait(count: u32, timeout_ns: u64) {
    sys::futex_wait(&RINGS, count, timeout_ns);
}

pub(crate) fn take_request(paused: bool) -> Option<Request> {
    let take = |wish: &Wish| WISHES.fetch_and(!(*wish as u32), SeqCst) & *wish as u32 != 0;
    let command = match [Wish::Terminate, Wish::Exit, Wish::Flush, Wish::Snapshot, Wish::Toggle]
        .into_iter()
        .find(take)?
    {
        Wish::Terminate => Command::Stop(Ending::Terminated),
        Wish::Exit => Command::Stop(Ending::Exited),
        Wish::Flush => Command::Flush,
        Wish::Snapshot => Command::Snapshot,
        Wish::Toggle if paused => Command::Resume,
        Wish::Toggle => Command::Pause,
    };
    let caller = Some(WAITER.load(SeqCst)).filter(|&tid| tid != 0);
    Some(Request { command, caller, reply: caller.map(|_| Reply::Waiter) })
}

pub(super) fn release_waiter() {
    WAITER.store(0, SeqCst);
    sys::futex_wake(&WAITER);
}
