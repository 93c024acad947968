//! Puts saved contexts on a thread's buffer, and takes them off again.

use super::future::Next;
use crate::annotate::context::buffer::Ticket;
use crate::annotate::context::entry;
use crate::annotate::context::registry::{self, ThreadBuffer};
use crate::annotate::follow;
pub(super) use crate::annotate::follow::local::random;
use crate::annotate::follow::tasks::{Child, Lease, TaskId};
use crate::annotate::follow::waker::{Loan, without_capture};
use crate::model::entry::Kind;
pub(super) use crate::os::time::monotonic as now;
use crate::{ContextGuard, Request, RequestHandle};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

thread_local! {
    /// The innermost scope that this thread is in.
    static CURRENT: Cell<TaskId> = const { Cell::new(TaskId::NONE) };
    /// The task that this thread is polling, if it is followed by its span.
    static SPAN_TASK: Cell<TaskId> = const { Cell::new(TaskId::NONE) };
}

#[cfg(feature = "tracing")]
#[inline]
pub(super) fn is_in_scope() -> bool {
    CURRENT.get() != TaskId::NONE
}

#[cfg(feature = "tracing")]
#[inline]
pub(super) fn set_span_task(task: TaskId) {
    SPAN_TASK.set(task);
}

/// The entries in force, as words that no guard can take for its own.
pub(super) fn visible() -> Vec<u64> {
    let mut words = Vec::new();
    if let Some(buffer) = registry::current() {
        buffer.visible().for_each(|(_, entry)| words.extend(entry::disowned(entry)));
    }
    words
}

/// The same for one guard's entries.
pub(super) fn take(guard: ContextGuard) -> Vec<u64> {
    let mut words = Vec::new();
    if let Some(buffer) = registry::current() {
        buffer.entries_of(guard.ticket).for_each(|entry| words.extend(entry::disowned(entry)));
    }
    words
}

/// Closes on unwinding too.
struct Scope<'a> {
    buffer: Option<&'static ThreadBuffer>,
    ticket: Ticket,
    outer: TaskId,
    held: &'a mut Vec<u64>,
}

impl<'a> Scope<'a> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn open(id: TaskId, kind: Kind, words: &[u64], held: &'a mut Vec<u64>) -> Self {
        let buffer = registry::claim();
        let ticket = buffer.map_or(Ticket::default(), |buffer| buffer.open(kind, words, held));
        held.clear();
        Self { buffer, ticket, outer: CURRENT.replace(id), held }
    }
}

impl Drop for Scope<'_> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn drop(&mut self) {
        CURRENT.set(self.outer);
        if let Some(buffer) = self.buffer {
            buffer.close(self.ticket, self.held);
        }
    }
}

#[inline]
pub(super) fn run<R>(words: &[u64], body: impl FnOnce() -> R) -> R {
    let mut escaped = Vec::new();
    let _scope = Scope::open(TaskId::UNTRACKED, Kind::Barrier, words, &mut escaped);
    body()
}

#[inline]
pub(super) fn enter(request: &RequestHandle) -> ContextGuard {
    ContextGuard::of_words::<9>(Kind::Request, request.bytes())
}

#[inline]
pub(super) fn end(request: &RequestHandle) {
    follow::end_request(request);
}

pub(super) fn fail(request: &RequestHandle) {
    follow::fail_request(request);
}

pub(super) fn current_request() -> Option<RequestHandle> {
    let (_, entry) = registry::current()?.visible().filter(|e| e.0 == Kind::Request).last()?;
    Some(RequestHandle::from_words(entry[1..].iter().map(|word| word.load(Relaxed))))
}

/// What an [`InContext`](crate::InContext) keeps between polls.
pub(super) struct Task {
    words: Vec<u64>,
    /// Where the words start that nest inside another scope's; `None` if they replace those.
    own_from: Option<usize>,
    /// The entries of guards that the future holds across an `await`.
    held: Vec<u64>,
    /// Asked for at the first poll.
    lease: Option<Option<Lease>>,
    /// While it is pending.
    child: Option<Child>,
    /// Its id and the scope around it when its contexts were last published, if those still hold.
    published: Option<(TaskId, TaskId)>,
    request: Option<Box<Request>>,
}

impl Task {
    pub fn replacing(words: Vec<u64>) -> Self {
        Self {
            words,
            own_from: None,
            held: Vec::new(),
            lease: None,
            child: None,
            published: None,
            request: None,
        }
    }

    pub fn nesting(mut own: Vec<u64>) -> Self {
        let around = if CURRENT.get() == TaskId::NONE { visible() } else { Vec::new() };
        let own_from = Some(around.len());
        own.splice(..0, around);
        Self { own_from, ..Self::replacing(own) }
    }

    /// Ends `request` when the future is done or dropped.
    pub fn own(&mut self, request: Request) {
        self.request = Some(Box::new(request));
    }

    /// Fails the request that it owns, unless that has ended.
    pub fn fail(&self) {
        self.request.iter().for_each(|request| request.fail());
    }

    /// Calls `poll` in the task's contexts. `next` says what a result means for the task.
    #[inline]
    pub fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
        next: impl FnOnce(&T) -> Next,
    ) -> Poll<T> {
        let executor = without_capture(cx.waker());
        let mut loan = Loan::new(self.lease.get_or_insert_with(Lease::new), &executor);
        let (kind, words) = match self.own_from {
            Some(from) if CURRENT.get() != TaskId::NONE => (Kind::Scope, &self.words[from..]),
            _ => (Kind::Barrier, &self.words[..]),
        };
        let scope = Scope::open(loan.id(), kind, words, &mut self.held);
        let poll = poll(&mut Context::from_waker(loan.waker()));
        let next = if let Poll::Ready(result) = &poll { next(result) } else { Next::Pending };
        if let (Next::Pending, Some(buffer)) = (next, scope.buffer) {
            let holds_guards = !buffer.is_top(scope.ticket);
            let place = Some((loan.id(), scope.outer));
            if holds_guards || self.published != place {
                loan.id().publish(buffer);
                let parent =
                    if scope.outer == TaskId::NONE { SPAN_TASK.get() } else { scope.outer };
                self.child = Some(Child::of(parent));
                self.published = place.filter(|_| !holds_guards);
            }
            loan.set_pending(poll.is_pending());
        }
        drop(scope);
        drop(loan);
        if next != Next::Pending {
            (self.child, self.published) = (None, None);
        }
        if next == Next::Failed {
            self.fail();
        }
        if matches!(next, Next::End | Next::Failed) {
            (self.lease, self.request) = (None, None);
        }
        poll
    }
}
