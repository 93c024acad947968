//! Work that is not tied to one thread: requests, and waits for locks.

use crate::wire::{Malformed, Wire};
use crate::{ContextId, RequestId, StackId, StringId, Tables, ThreadId};
use std::fmt;

/// Shared by all the requests of one call tree, in every process: W3C's `trace-id`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TraceId(pub u128);

/// Tells a request from the others of its trace: W3C's `parent-id`. 0 is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SpanId(pub u64);

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl fmt::Display for SpanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Wire for SpanId {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.to_be_bytes().put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        Wire::take(input).map(|bytes| Self(u64::from_be_bytes(bytes)))
    }
}

impl Wire for TraceId {
    fn put(&self, out: &mut Vec<u8>) {
        (SpanId((self.0 >> 64) as u64), SpanId(self.0 as u64)).put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        let (SpanId(high), SpanId(low)) = Wire::take(input)?;
        Ok(Self(u128::from(high) << 64 | u128::from(low)))
    }
}

/// A request, or a step of one. `trace` and `span` name it among all logs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Request {
    /// Its call tree.
    pub trace: TraceId,
    /// Itself.
    pub span: SpanId,
    /// The request that it is a part of, which no log need have.
    pub parent: SpanId,
    /// What kind of request it is, such as `GET /orders/{id}`.
    pub name: StringId,
    /// When it began, exactly, by its own host's clock.
    pub start_ns: u64,
    /// Whether its parent came from another process.
    pub remote: bool,
}
columns!(Request: trace, span, parent, name, start_ns, remote);

/// The end of a request that was sampled, in this epoch or an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RequestEnd {
    /// The request.
    pub request: RequestId,
    /// How long it took, exactly.
    pub duration_ns: u64,
    /// How many requests it stands for in a count, in thousandths. Short ones are seldom sampled,
    /// and so weigh more. It is 0 for one that no tick found, which belongs in no count.
    pub weight_milli: u64,
}
columns!(RequestEnd: request, duration_ns, weight_milli);

codes! {
    /// What a [`LockWait`] was for.
    LockKind {
        /// A mutex.
        Mutex = 0,
        /// Shared access to a reader-writer lock.
        Read = 1,
        /// Exclusive access to one.
        Write = 2,
        /// A wake-up: a condition variable's, or that of any futex not known to be a lock's.
        Condvar = 3,
    }
}

codes! {
    /// How a [`LockWait`] was followed.
    WaitSource {
        /// By one of sprofile's own locks.
        Sync = 0,
        /// By a wrapper of the call that waited. A lock's waiter can make several such calls.
        Wrapper = 1,
        /// By ticks alone, so it began before its start and ended after its end.
        Ticks = 2,
    }
}

/// One side of a [`LockWait`], or the waker of a task. What is unknown is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Party {
    /// The thread.
    pub thread: ThreadId,
    /// Where it was.
    pub stack: StackId,
    /// Its contexts.
    pub context: ContextId,
    /// Its innermost request.
    pub request: RequestId,
}

impl Wire for Party {
    fn put(&self, out: &mut Vec<u8>) {
        ((self.thread, self.stack), (self.context, self.request)).put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        let ((thread, stack), (context, request)) = Wire::take(input)?;
        Ok(Self { thread, stack, context, request })
    }
}

/// A sampled wait for a lock or a wake-up. Its time is in the waiter's samples too, so it
/// adds to no total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockWait {
    /// Tells the wait from all others of the run. Of the records that share one, the finished one
    /// counts, or else the longest.
    pub serial: u64,
    /// The lock's address.
    pub lock: u64,
    /// What was wanted.
    pub kind: LockKind,
    /// When the wait began, exactly.
    pub start_ns: u64,
    /// How long it took, exactly; or how long so far.
    pub wait_ns: u64,
    /// The waiting that it stands for in a sum, since short waits are seldom sampled.
    pub weight_ns: u64,
    /// Whether it was still going on.
    pub ongoing: bool,
    /// Who waited.
    pub waiter: Party,
    /// Who released the lock or notified, and from where; or, while ongoing, who holds it.
    pub holder: Party,
    /// How it was followed.
    pub source: WaitSource,
}
columns!(LockWait: serial, lock, kind, start_ns, wait_ns, weight_ns, ongoing, waiter, holder, source);

/// Each of these replaces ids that are not defined yet, as for samples.
impl Tables {
    pub(crate) fn known_request(&self, id: RequestId) -> RequestId {
        RequestId(self.requests.known(id.0))
    }

    pub(crate) fn known_end(&self, end: RequestEnd) -> RequestEnd {
        RequestEnd { request: self.known_request(end.request), ..end }
    }

    pub(crate) fn known_party(&self, party: Party) -> Party {
        Party {
            thread: ThreadId(self.threads.known(party.thread.0)),
            stack: StackId(self.stacks.known(party.stack.0)),
            context: ContextId(self.contexts.known(party.context.0)),
            request: self.known_request(party.request),
        }
    }

    pub(crate) fn known_wait(&self, wait: LockWait) -> LockWait {
        let (waiter, holder) = (self.known_party(wait.waiter), self.known_party(wait.holder));
        LockWait { waiter, holder, ..wait }
    }
}
