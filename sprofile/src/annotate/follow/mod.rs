//! What the host's threads and the sampler share in order to follow requests, tasks and locks.
//!
//! Apart from [`counts`], only what was sampled is reported. A sample *marks* the requests and the
//! lock wait that it lands in, and *arms* that lock. Whoever ends a marked thing, or releases an
//! armed lock, takes the mark and posts a [`Notice`] for the sampler. So notices are bounded by
//! marks, marks by their tables, and the host never waits for the sampler.

pub(crate) mod awaits;
pub(crate) mod counts;
#[allow(unsafe_code)]
pub(crate) mod executors;
pub(crate) mod local;
pub(crate) mod marks;
pub(crate) mod notices;
#[allow(unsafe_code)]
mod relay;
pub(crate) mod slots;
pub(crate) mod tasks;
#[allow(unsafe_code)]
pub(crate) mod waker;

use crate::RequestHandle;
use crate::annotate::context::registry::ThreadBuffer;
use crate::model::entry::Kind;
use crate::model::work::{Ended, Notice, Waiting, requests};
use crate::os::{quick_clock, time};
use sprofile_format::LockKind;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use marks::{Marks, advance};

/// Requests and lock waits, by id. The count holds these flags.
static SAMPLED: Marks<4096> = Marks::new();
/// A tick, rather than only the handler, saw it.
const AT_TICK: u8 = 1;
/// A thread, rather than only a pending task, was seen in it.
const ON_THREAD: u8 = 2;
/// Requests that have failed and not yet ended, by id.
static FAILED: Marks<4096> = Marks::new();
/// Locks, by address. The count is of the releases that are wanted.
static ARMED: Marks<128> = Marks::new();

impl Waiting {
    /// Asks for the lock's next release, or for one more notification.
    pub fn arm(&self) {
        let more = self.kind == LockKind::Condvar;
        ARMED.mark(self.lock, |wanted| if more { wanted.saturating_add(1) } else { 1 });
    }

    pub fn end(&self) {
        if SAMPLED.take(self.id).is_some() {
            notices::post(Notice::WaitEnded { id: self.id, time: time::monotonic() });
        }
    }
}

/// Marks the requests that a tick has found in a true copy of a buffer.
pub(crate) fn mark_requests(words: &[u64]) {
    for request in requests(words) {
        SAMPLED.mark(request.span(), |_| AT_TICK | ON_THREAD);
    }
}

/// Marks the requests of a pending task.
pub(crate) fn mark_pending(requests: &[RequestHandle]) {
    requests.iter().for_each(|request| _ = SAMPLED.mark(request.span(), |flags| flags | AT_TICK));
}

/// Marks those and the lock wait. This follows the copy at once, since either may be about to end.
pub(crate) fn mark(words: &[u64]) {
    mark_requests(words);
    if let Some(waiting) = Waiting::within(words).filter(|wait| SAMPLED.mark(wait.id, |_| 1)) {
        waiting.arm();
    }
}

/// Marks this thread's requests. Safe in a signal handler.
pub(crate) fn mark_own(buffer: &ThreadBuffer) {
    for (_, entry) in buffer.visible().filter(|entry| entry.0 == Kind::Request) {
        if let Some(span) = entry.get(1 + RequestHandle::SPAN) {
            SAMPLED.mark(span.load(Relaxed), |flags| flags | ON_THREAD);
        }
    }
}

pub(crate) fn fail_request(request: &RequestHandle) {
    if counts::is_on() {
        FAILED.mark(request.span(), |_| 0);
    }
}

#[inline]
pub(crate) fn end_request(request: &RequestHandle) {
    #[cold]
    fn report(request: &RequestHandle, time: u64, flags: u8) {
        let (at_tick, on_thread) = (flags & AT_TICK != 0, flags & ON_THREAD != 0);
        notices::post(Notice::RequestEnded(Ended { request: *request, time, at_tick, on_thread }));
    }
    let sampled = SAMPLED.take(request.span());
    if !counts::is_on() {
        return sampled.into_iter().for_each(|mark| report(request, time::monotonic(), mark));
    }
    let failed = FAILED.take(request.span()).is_some() || std::thread::panicking();
    let time = quick_clock::now();
    counts::add(request, time, failed);
    if let Some(mark) = sampled {
        report(request, time, mark);
    }
}

/// Whether a release of this lock is wanted. One that wakes `all` answers every waiter.
pub(crate) fn claim_release(lock: u64, all: bool) -> bool {
    if all { ARMED.take(lock).is_some_and(|wanted| wanted > 0) } else { ARMED.take_one(lock) }
}
