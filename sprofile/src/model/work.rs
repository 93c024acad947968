//! Requests, pending tasks and lock waits.

use super::batch::{Identity, Site};
use super::entry::{self, Kind};
use crate::RequestHandle;
use sprofile_format::LockKind;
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

#[derive(Clone, Copy, Default)]
pub(crate) struct Pending {
    pub from: u64,
    pub to: u64,
    pub awaiting: u64,
    pub queued: u64,
    pub count: u32,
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
    pub waiter: Party,
    pub holder: Option<Party>,
}

pub(crate) enum Work {
    End { request: RequestHandle, duration: u64, weight_milli: u64 },
    Task { contexts: Arc<[u64]>, pending: Pending },
    Lock(LockWait),
}

impl Work {
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::End { .. } => 0,
                Self::Task { contexts, .. } => 8 * contexts.len(),
                Self::Lock(wait) => wait.holder.as_ref().map_or(0, |holder| holder.site.bytes()),
            }
    }
}
