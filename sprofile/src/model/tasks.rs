//! Pending tasks: what the sampler finds, what the host adds, and what goes to the log.

use super::Tid;
use super::batch::{Identity, Site};
use super::request::RequestHandle;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

/// Names one wait of one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct WaitId {
    pub slot: u32,
    pub wait: u64,
}

/// A task that was pending when the sampler looked.
#[derive(Clone, Copy)]
pub(crate) struct PendingTask {
    pub id: WaitId,
    pub is_woken: bool,
    pub is_watched: bool,
    pub is_span: bool,
    /// How many tasks it stands for, itself included.
    pub weight: u32,
    /// The time of a tick no later than the start of the wait.
    pub since: u64,
    /// The start of its innermost request, or `u64::MAX`.
    pub request_start: u64,
    /// The lower half of that request's trace id, or 0.
    pub trace: u64,
}

/// One await: a place where a poll handed out its waker.
pub(crate) struct Leaf {
    /// For [`TaskSource::site`].
    pub place: Vec<u64>,
    /// When that waker was first used, or 0.
    pub woke_at: AtomicU64,
}

impl Leaf {
    /// For its poll: whether a waker still holds it, or has been used.
    pub fn is_awaited(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1 || self.woke_at.load(Relaxed) != 0
    }
}

/// Who woke a task, and from where.
pub(crate) struct Woken {
    pub tid: Tid,
    /// For when the thread is gone before the sampler reads this.
    pub name: String,
    pub place: Vec<u64>,
}

/// What is known of one wait. The host's threads fill it in, and each cell has only one writer.
#[derive(Default)]
pub(crate) struct Wait {
    pub id: u64,
    pub began: Option<u64>,
    /// From the poll that began it. All but the last could be awaits that ended in that poll, and
    /// that still hold their waker.
    pub first_leaves: Vec<Arc<Leaf>>,
    /// From a poll that no wake-up caused, and so in which no await ended.
    pub unwoken_leaves: OnceLock<Vec<Arc<Leaf>>>,
    /// The sampler has woken the task, to learn those.
    pub is_asked: AtomicBool,
    /// Whoever sets this writes `woken`.
    pub has_waker: AtomicBool,
    pub woken: OnceLock<Woken>,
}

impl Wait {
    pub fn new(id: u64) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn was_asked(&self) -> bool {
        self.is_asked.load(Relaxed)
    }

    pub fn is_unanswered(&self) -> bool {
        self.was_asked() && self.unwoken_leaves.get().is_none()
    }

    /// The await that gets the time, and another that holds a waker: the one polled before it, or else
    /// after.
    pub fn leaves(&self) -> Option<(&Arc<Leaf>, Option<&Arc<Leaf>>)> {
        let unwoken = self.unwoken_leaves.get().filter(|leaves| !leaves.is_empty());
        let leaves = unwoken.unwrap_or(&self.first_leaves);
        let times = leaves.iter().map(|leaf| leaf.woke_at.load(Relaxed)).enumerate();
        let waker = times.filter(|&(_, time)| time != 0).min_by_key(|&(_, time)| time);
        let sure = if unwoken.is_some() { 0 } else { leaves.len().checked_sub(1)? };
        let at = waker.map_or(sure, |(at, _)| at);
        Some((&leaves[at], leaves.get(if at == 0 { 1 } else { at - 1 })))
    }
}

/// Who woke the tasks of a row. What differs among them is absent.
#[derive(Clone)]
pub(crate) struct WokenBy {
    pub thread: Option<Arc<Identity>>,
    pub site: Arc<Site>,
    pub has_contexts: bool,
}

/// Time that one task, or several alike, spent pending.
#[derive(Clone)]
pub(crate) struct TaskRow {
    pub site: Arc<Site>,
    pub beside: Option<Arc<Site>>,
    pub waker: Option<WokenBy>,
    /// Whether all the time is that of the site's own requests. Otherwise only their names count.
    pub is_own: bool,
    pub from_span: bool,
    pub from: u64,
    pub to: u64,
    pub awaiting: u64,
    pub queued: u64,
    pub count: u32,
    /// When the oldest of the waits began, and how many go on at `to`.
    pub began: u64,
    pub pending: u64,
}

/// What a [`TaskRow`] does to the log.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    Time,
    /// From `to` on, one task's time is all awaiting, until the `Close` with this serial.
    Open(u32),
    Close(u32),
}

/// A process's pending tasks, each in a slot. Slots are numbered from 1.
pub(crate) trait TaskSource {
    /// Asked once a tick, whose time it is told. Gives the number of slots, and whether there have
    /// been more tasks than they can stand for.
    fn slots(&self, now: u64) -> (u32, bool);
    fn pending(&self, slot: u32) -> Option<PendingTask>;
    /// Asks to be told how a wait ends. Gives its record and the task's contexts.
    fn watch(&self, id: WaitId) -> Option<(Arc<Wait>, Box<[u64]>)>;
    /// Asks to be told of these requests' ends.
    fn mark(&self, requests: &[RequestHandle]);
    /// Wakes these tasks to learn their awaits. If it `is_patient`, it gives them a moment to answer.
    fn ask(&self, waits: &[(WaitId, &Wait)], is_patient: bool);
    fn site(&self, place: &[u64]) -> Option<Arc<Site>>;
}
