//! Which buffer belongs to which thread.
//!
//! A thread finds its own through TLS. The signal handler and the sampler find one by thread id,
//! since the first touch of TLS can allocate. Buffers are reused and never freed, so a pointer to
//! one is always safe to follow.

use super::buffer::Buffer;
use super::thread_name::WholeName;
use crate::annotate::logical::stack::Stack;
use crate::model::Tid;
use crate::os::{self, Leaked};
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

pub(crate) const WORDS: usize = 508;
pub(crate) type ThreadBuffer = Buffer<WORDS>;
const FREE: Tid = 0;

#[repr(C)]
struct Node {
    /// First, so that a guard finds it without an addition.
    buffer: ThreadBuffer,
    owner: AtomicU32,
    next: Leaked<Node>,
    logical: Stack,
    name: WholeName,
}

/// Lists that only grow, chosen by thread id.
static BUCKETS: [Leaked<Node>; 64] = [const { Leaked::none() }; _];
/// The node of the thread that forked: its id changed, so it is in the wrong list.
static SURVIVOR: Leaked<Node> = Leaked::none();

struct Releaser;

thread_local! {
    static CURRENT: Cell<Option<&'static Node>> = const { Cell::new(None) };
    static RELEASER: Releaser = const { Releaser };
}

impl Drop for Releaser {
    fn drop(&mut self) {
        CURRENT.take().inspect(|node| node.release());
    }
}

impl Node {
    fn release(&self) {
        self.buffer.clear();
        self.logical.clear();
        self.name.clear();
        self.owner.store(FREE, Release);
    }
}

fn list(head: &Leaked<Node>) -> impl Iterator<Item = &'static Node> + use<> {
    std::iter::successors(head.get(), |node| node.next.get())
}

fn bucket(tid: Tid) -> &'static Leaked<Node> {
    &BUCKETS[tid as usize % BUCKETS.len()]
}

#[inline(always)]
pub(crate) fn current() -> Option<&'static ThreadBuffer> {
    CURRENT.get().map(|node| &node.buffer)
}

/// This thread's buffer, unless the thread is so far into its exit that it has given it back.
#[inline(always)]
pub(crate) fn claim() -> Option<&'static ThreadBuffer> {
    current().or_else(first_claim)
}

#[inline(always)]
pub(crate) fn current_logical() -> Option<&'static Stack> {
    CURRENT.get().map(|node| &node.logical)
}

/// As [`claim`], for this thread's logical frames.
#[inline(always)]
pub(crate) fn claim_logical() -> Option<&'static Stack> {
    current_logical().or_else(|| first_claim().and_then(|_| current_logical()))
}

#[cold]
fn first_claim() -> Option<&'static ThreadBuffer> {
    RELEASER.try_with(|_| ()).ok()?;
    static HOOKED: AtomicBool = AtomicBool::new(false);
    if !HOOKED.swap(true, Relaxed) {
        os::at_fork(None, None, Some(after_fork));
    }
    let tid = os::tid();
    let take = |node: &&Node| node.owner.compare_exchange(FREE, tid, Acquire, Relaxed).is_ok();
    // A thread whose first guard came after its TLS destructors never gave its buffer back, and
    // that one would hide ours now that we have its id.
    let left_over = list(bucket(tid)).find(|node| node.owner.load(Acquire) == tid);
    left_over.inspect(|node| node.buffer.clear()).inspect(|node| node.logical.clear());
    let node = left_over.or_else(|| list(bucket(tid)).find(take)).unwrap_or_else(|| {
        let (owner, next) = (AtomicU32::new(tid), Leaked::none());
        let node: &Node = crate::annotate::own_allocations::unsampled(|| {
            Box::leak(Box::new(Node {
                owner,
                next,
                logical: Stack::new(),
                buffer: Buffer::new(),
                name: WholeName::new(),
            }))
        });
        node.next.set(bucket(tid).get());
        while !bucket(tid).replace(node.next.get(), node) {
            node.next.set(bucket(tid).get());
        }
        node
    });
    CURRENT.set(Some(node));
    node.name.fill();
    Some(&node.buffer)
}

extern "C" fn after_fork() {
    let mine = CURRENT.get();
    for node in BUCKETS.iter().flat_map(list) {
        if mine.is_some_and(|mine| std::ptr::eq(node, mine)) {
            node.owner.store(os::tid(), Relaxed);
        } else if node.owner.load(Relaxed) != FREE {
            node.release();
        }
    }
    SURVIVOR.set(mine);
}

/// A thread's buffer, if it has one. Safe in a signal handler.
pub(crate) fn find(tid: Tid) -> Option<&'static ThreadBuffer> {
    find_node(tid).map(|node| &node.buffer)
}

/// As [`find`], for a thread's logical frames.
pub(crate) fn find_logical(tid: Tid) -> Option<&'static Stack> {
    find_node(tid).map(|node| &node.logical)
}

/// The name of a thread that the kernel calls `start`, if that is only the start of it.
pub(crate) fn whole_name(tid: Tid, start: &[u8]) -> Option<Vec<u8>> {
    find_node(tid)?.name.completing(start)
}

fn find_node(tid: Tid) -> Option<&'static Node> {
    let mut nodes = list(bucket(tid)).chain(SURVIVOR.get());
    nodes.find(|node| node.owner.load(Acquire) == tid)
}

/// The threads that have a buffer.
pub(crate) fn owners() -> impl Iterator<Item = Tid> {
    BUCKETS.iter().flat_map(list).map(|node| node.owner.load(Relaxed)).filter(|&tid| tid != FREE)
}
