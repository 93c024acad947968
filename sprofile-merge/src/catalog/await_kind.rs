//! The one rule for what a pending task was awaiting.

use super::Frame;
use super::names::split_qualified;

/// What a pending task was awaiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum AwaitKind {
    /// A sleep, a tick or a timeout.
    Timer,
    /// A descriptor that the executor polls, or the answer of a client that owns one.
    Socket,
    /// The one value of a channel.
    Reply,
    /// The next of a channel's messages.
    Message,
    /// Room in a channel.
    Room,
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

use AwaitKind::*;

/// Each kind, the frame that stands for it, and the parts of a library function's path that show
/// it. The first match counts.
const KINDS: [(AwaitKind, &str, &str); 9] = [
    (Lock, "[lock]", "::mutex:: ::rwlock:: ::once_cell::"),
    (Reply, "[channel: reply]", "sync::oneshot:: channel::oneshot:: oneshot::Receiver"),
    (
        Room,
        "[channel: room]",
        "::bounded::Sender mpsc::Sender async_channel::Send flume::async::Send ::PollSender",
    ),
    (
        Message,
        "[channel: message]",
        "::mpsc:: ::broadcast:: ::watch:: async_channel:: flume:: ::ReceiverStream",
    ),
    (Semaphore, "[semaphore]", "semaphore:: tower::limit::concurrency::"),
    (
        Timer,
        "[timer]",
        "::time::sleep:: ::time::interval:: tokio::runtime::time:: async_io::Timer futures_timer::",
    ),
    (
        Socket,
        "[socket]",
        "tokio::net:: tokio::runtime::io:: tokio::io::poll_evented:: async_io::Async async_net:: \
         async_io::reactor::Source async_io::reactor::Ready hyper::client:: hyper::body:: \
         hyper_util::client:: h2::client:: h2::share:: reqwest:: tonic::transport::channel:: tokio_postgres::",
    ),
    (Task, "[task]", "::task::join:: ::join_set:: _read_output async_task::task::"),
    (Condition, "[condition]", "::notify:: ::barrier:: ::cancellation_token:: event_listener::"),
];

impl AwaitKind {
    /// The word for it in `--by wait` and in machine output.
    pub fn name(self) -> &'static str {
        match self {
            Timer => "timer",
            Socket => "socket",
            Reply | Message | Room => "channel",
            Lock => "lock",
            Semaphore => "semaphore",
            Task => "task",
            Condition => "condition",
            Other => "other",
        }
    }

    /// Such as `awaiting a timer`.
    pub fn phrase(self) -> &'static str {
        match self {
            Timer => "awaiting a timer",
            Socket => "awaiting a socket",
            Reply => "awaiting a reply on a channel",
            Message => "awaiting a message on a channel",
            Room => "awaiting room in a channel",
            Lock => "awaiting an async lock",
            Semaphore => "awaiting a permit",
            Task => "awaiting another task",
            Condition => "awaiting a notification",
            Other => "pending",
        }
    }

    /// Whether this is how a task waits for something to happen, and not for what it asked for.
    pub fn is_for_events(self) -> bool {
        matches!(self, Message | Condition)
    }

    /// The name of the frame that ends its stacks.
    pub(super) fn marker(self) -> Option<&'static str> {
        KINDS.iter().find(|kind| kind.0 == self).map(|kind| kind.1)
    }

    pub(super) fn of_marker(frame: &Frame) -> Option<Self> {
        KINDS.iter().find(|kind| *kind.1 == *frame.function).map(|kind| kind.0)
    }

    /// What an await below a library's function is for.
    pub(super) fn hint(frame: &Frame) -> Option<Self> {
        // A trait says how a thing is polled, and type arguments what it carries.
        let name = split_qualified(&frame.function).map_or(&*frame.function, |parts| parts.0);
        let name = name.split('<').next().unwrap_or_default();
        let mentions = |parts: &str| parts.split(' ').any(|part| name.contains(part));
        KINDS.iter().find(|kind| mentions(kind.2)).map(|kind| kind.0)
    }
}

impl serde::Serialize for AwaitKind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
