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
pub(super) use crate::os::quick_clock::now;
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
        let ticket = match buffer {
            Some(buffer) => buffer.open(kind, words, held),
            None => Ticket::default(),
        };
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

/// Says where a task is pending. `all` is what is in force, if those are just its saved words.
#[cold]
#[inline(never)]
fn publish(
    task: TaskId,
    outer: TaskId,
    buffer: &ThreadBuffer,
    all: Option<&[u64]>,
    child: &mut Option<Child>,
) {
    if !all.is_some_and(|words| task.publish_saved(words)) {
        task.publish(buffer);
    }
    *child = Some(Child::of(if outer == TaskId::NONE { SPAN_TASK.get() } else { outer }));
}

const UNPUBLISHED: (TaskId, TaskId) = (TaskId::NONE, TaskId::NONE);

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
    published: (TaskId, TaskId),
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
            published: UNPUBLISHED,
            request: None,
        }
    }

    pub fn nesting(mut own: Vec<u64>) -> Self {
        let around = if CURRENT.get() == TaskId::NONE { visible() } else { Vec::new() };
        let own_from = Some(around.len());
        own.splice(..0, around);
        Self { own_from, ..Self::replacing(own) }
    }

    /// One that nests `request`, and owns it.
    #[cfg(feature = "tower")]
    pub fn of_request(request: Request) -> Self {
        let (bytes, _) = request.bytes().as_chunks::<8>();
        let mut words = if CURRENT.get() == TaskId::NONE { visible() } else { Vec::new() };
        let own_from = Some(words.len());
        words.reserve_exact(1 + bytes.len());
        words.push(entry::saved_header(Kind::Request, 8 * bytes.len()));
        words.extend(bytes.iter().copied().map(u64::from_le_bytes));
        Self { own_from, request: Some(Box::new(request)), ..Self::replacing(words) }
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
        let scope = Scope::open(loan.id, kind, words, &mut self.held);
        let poll = loan.with_waker(&executor, |waker| poll(&mut Context::from_waker(waker)));
        let next = if let Poll::Ready(result) = &poll { next(result) } else { Next::Pending };
        if let (Next::Pending, Some(buffer)) = (next, scope.buffer) {
            let holds_guards = !buffer.is_top(scope.ticket);
            if holds_guards || self.published != (loan.id, scope.outer) {
                let all = Some(words).filter(|_| kind == Kind::Barrier && !holds_guards);
                publish(loan.id, scope.outer, buffer, all, &mut self.child);
                self.published = if holds_guards { UNPUBLISHED } else { (loan.id, scope.outer) };
            }
            loan.set_pending(poll.is_pending());
        }
        drop(scope);
        drop(loan);
        if next != Next::Pending {
            self.leave(next);
        }
        poll
    }

    #[inline(never)]
    fn leave(&mut self, next: Next) {
        (self.child, self.published) = (None, UNPUBLISHED);
        if next == Next::Failed {
            self.fail();
        }
        if matches!(next, Next::End | Next::Failed) {
            (self.lease, self.request) = (None, None);
        }
    }
}
