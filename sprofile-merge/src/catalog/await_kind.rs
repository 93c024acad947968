//! The one rule for what a pending task was awaiting.

use super::Frame;
use super::names::split_qualified;

/// What a pending task was awaiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AwaitKind {
    /// A sleep, a tick or a timeout.
    Timer,
    /// A socket, or any other descriptor that the executor polls.
    Socket,
    /// A message, or room for one.
    Channel,
    /// An async mutex or read-write lock.
    Lock,
    /// A semaphore's permit, which is how pools hand out what they hold.
    Semaphore,
    /// Another task, or a call on a blocking thread.
    Task,
    /// A notification or a barrier.
    Condition,
    /// Something else, or unknown.
    Other,
}

impl AwaitKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Timer => "timer",
            Self::Socket => "socket",
            Self::Channel => "channel",
            Self::Lock => "lock",
            Self::Semaphore => "semaphore",
            Self::Task => "task",
            Self::Condition => "condition",
            Self::Other => "other",
        }
    }
}

/// Parts of a library function's path, and what an await below it is for. The first match counts.
const HINTS: [(&str, AwaitKind); 7] = [
    ("::mutex:: ::rwlock:: ::once_cell::", AwaitKind::Lock),
    (
        "::mpsc:: oneshot:: ::broadcast:: ::watch:: async_channel:: flume:: futures_channel::",
        AwaitKind::Channel,
    ),
    ("semaphore:: tower::limit::concurrency::", AwaitKind::Semaphore),
    (
        "::time::sleep:: ::time::interval:: tokio::runtime::time:: async_io::Timer futures_timer::",
        AwaitKind::Timer,
    ),
    (
        "tokio::net:: tokio::runtime::io:: tokio::io::poll_evented:: async_io::Async async_net:: \
         async_io::reactor::Source async_io::reactor::Ready",
        AwaitKind::Socket,
    ),
    (
        "::task::join:: ::join_set:: ::try_read_output ::can_read_output async_task::task::",
        AwaitKind::Task,
    ),
    ("::notify:: ::barrier:: event_listener::", AwaitKind::Condition),
];

pub(super) fn hint(frame: &Frame) -> Option<AwaitKind> {
    // A trait says how a thing is polled, and type arguments what it carries.
    let name = split_qualified(&frame.function).map_or(&*frame.function, |(of_type, ..)| of_type);
    let name = name.split('<').next().unwrap_or_default();
    let mentions = |parts: &str| parts.split(' ').any(|part| name.contains(part));
    HINTS.iter().find(|(parts, _)| mentions(parts)).map(|&(_, kind)| kind)
}
