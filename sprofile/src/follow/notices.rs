//! Reports from the host's threads to the sampler: a list that any thread adds to without waiting,
//! and that the sampler takes whole.

use crate::RequestHandle;
use crate::sys::Tid;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Times are on the monotonic clock.
pub(crate) enum Notice {
    RequestEnded { request: RequestHandle, time: u64, at_tick: bool },
    WaitEnded { id: u64, time: u64 },
    Released(Releaser),
}

/// Who released a lock or notified a condition variable, and from where.
pub(crate) struct Releaser {
    pub lock: u64,
    pub time: u64,
    /// Whether it concerns every waiter, or only the first.
    pub all: bool,
    pub tid: Tid,
    /// For when the thread is gone before the sampler reads this.
    pub name: String,
    pub frames: Vec<u64>,
    pub reached_root: bool,
    pub context: Option<Box<[u64]>>,
}

struct Node {
    notice: Notice,
    next: *mut Node,
}

static NEWEST: AtomicPtr<Node> = AtomicPtr::new(null_mut());

pub(crate) fn post(notice: Notice) {
    let node = Box::into_raw(Box::new(Node { notice, next: null_mut() }));
    let _ = NEWEST.fetch_update(Release, Relaxed, |next| {
        // SAFETY: no other thread can reach the node until this exchange succeeds.
        unsafe { (*node).next = next };
        Some(node)
    });
}

/// All that were posted since the last call, oldest first.
pub(crate) fn take() -> Vec<Notice> {
    let (mut next, mut notices) = (NEWEST.swap(null_mut(), Acquire), Vec::new());
    while !next.is_null() {
        // SAFETY: each node is a box from `post`, and the swap made the whole list ours.
        let node = unsafe { Box::from_raw(next) };
        next = node.next;
        notices.push(node.notice);
    }
    notices.reverse();
    notices
}
