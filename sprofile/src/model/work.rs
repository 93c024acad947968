//! Requests and lock waits.

use super::Tid;
use super::batch::{Identity, Site};
use super::entry::{self, Header, Kind, NO_GUARD};
use super::request::RequestHandle;
use super::tasks::{Change, TaskRow};
use sprofile_format::{Band, LockKind, WaitSource};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The entry that a thread has in its buffer while it waits for a lock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Waiting {
    pub id: u64,
    /// The address of the lock's `Watch`.
    pub lock: u64,
    pub start: u64,
    pub kind: LockKind,
}

impl Waiting {
    pub fn bytes(&self) -> [[u8; 8]; 4] {
        [self.id, self.lock, self.start, self.kind as u64].map(u64::to_le_bytes)
    }

    /// The wait in a true copy of a buffer.
    pub fn within(words: &[u64]) -> Option<Self> {
        let (_, entry) = entry::visible(words).filter(|entry| entry.0 == Kind::Lock).last()?;
        let &[_, id, lock, start, kind] = entry else { return None };
        let kinds = [LockKind::Mutex, LockKind::Read, LockKind::Write, LockKind::Condvar];
        Some(Self { id, lock, start, kind: kinds.into_iter().find(|&known| known as u64 == kind)? })
    }
}

/// The requests in a true copy of a buffer, outermost first.
pub(crate) fn requests(words: &[u64]) -> impl Iterator<Item = RequestHandle> {
    let entries = entry::visible(words).filter(|entry| entry.0 == Kind::Request);
    entries.map(|(_, entry)| RequestHandle::from_words(entry[1..].iter().copied()))
}

/// Makes a true copy of a buffer the same for all requests of the same names. Says if it has any.
pub(crate) fn forget_ids(mut words: &mut [u64]) -> bool {
    let mut has_request = false;
    while let Some(header) = words.first().copied().map(Header) {
        let Some(entry) = words.split_off_mut(..header.words()) else { break };
        entry[0] |= NO_GUARD;
        if header.kind() == Kind::Request {
            RequestHandle::keep_only_name(&mut entry[1..]);
            has_request = true;
        }
    }
    has_request
}

#[derive(Clone)]
pub(crate) struct Party {
    pub thread: Arc<Identity>,
    pub site: Arc<Site>,
}

#[derive(Clone)]
pub(crate) struct LockWait {
    pub serial: u64,
    pub waiting: Waiting,
    pub length: u64,
    pub weight: u64,
    pub ongoing: bool,
    pub source: WaitSource,
    pub waiter: Party,
    pub holder: Option<Party>,
}

/// The requests of one name that have ended since the sampler last asked.
#[derive(Default)]
pub(crate) struct Counted {
    pub name: &'static [u8],
    /// How many took so long, and how many of those failed.
    pub bands: BTreeMap<Band, (u64, u64)>,
    /// The slowest, and when it ended.
    pub slowest: Option<(RequestHandle, u64)>,
}

pub(crate) enum Work {
    Counts { time: u64, counted: Counted },
    End { request: RequestHandle, duration: u64, weight_milli: u64 },
    Task(Change, TaskRow),
    Lock(LockWait),
}

impl Work {
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                // Their number is bounded, and must not bring the next batch forward.
                Self::Counts { .. } | Self::End { .. } | Self::Task(..) => 0,
                Self::Lock(wait) => wait.holder.as_ref().map_or(0, |holder| holder.site.bytes()),
            }
    }
}

/// The end of a request that was marked.
#[derive(Clone, Copy)]
pub(crate) struct Ended {
    pub request: RequestHandle,
    pub time: u64,
    /// Whether a tick, rather than only the handler, saw it.
    pub at_tick: bool,
    /// Whether a thread, rather than only a pending task, was seen in it.
    pub on_thread: bool,
}

/// A report from one of the host's threads.
pub(crate) enum Notice {
    RequestEnded(Ended),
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
    /// For [`WorkSource::site`].
    pub place: Vec<u64>,
}

/// A process's requests and locks.
///
/// Only what has been *marked* reports its end, and only a lock that was asked reports its release.
pub(crate) trait WorkSource {
    fn now(&self) -> u64;
    fn mark_requests(&self, contexts: &[u64]);
    /// A thread's contexts, which this marks; `None` if they keep changing.
    fn context(&self, tid: Tid) -> Option<Box<[u64]>>;
    /// Those since the last call, oldest first, and how many were lost.
    fn notices(&self) -> (Vec<Notice>, u64);
    /// Those since the last call.
    fn counts(&self) -> Vec<Counted>;
    fn site(&self, place: &[u64]) -> Arc<Site>;
    fn ask_for_release(&self, waiting: Waiting);
    /// The exclusive holder first.
    fn holders(&self, waiting: Waiting) -> Vec<Tid>;
}
