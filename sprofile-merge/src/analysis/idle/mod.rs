//! Tells a thread that waits for work from one that waits in the middle of it.
//!
//! One stack cannot say: a pool's worker and a job that awaits a reply both block on a channel. So
//! each epoch's threads are followed (`gather`), and each wait is judged by where it is (`place`) and
//! by what else its thread and the others did (`rules`).

mod gather;
pub(crate) mod place;
mod rules;

pub(crate) use gather::Gather;

use crate::{ActivityRef, ContextRef, StackRef, ThreadRef, Totals};
use serde::Serialize;

/// The evidence that a wait held work up, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reason {
    /// Its thread is doing a job, and the wait is one of its steps.
    Job,
    /// It is for room to send something.
    Output,
    /// Several threads wait at one futex, and about one of them works at a time.
    Turns,
    /// Its function is named for asking, or is a client library's.
    Call,
    /// Its thread waits for work somewhere else.
    Nested,
    /// It is in a request, or in a context that names a piece of work.
    Context,
    /// No thread waits for work in this way: a lock, a disk or a stop.
    Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Purpose {
    Idle,
    /// Nothing says either way.
    Unknown,
    HeldUp(Reason),
}

/// The time in one place.
pub(crate) struct Wait {
    pub stack: StackRef,
    pub activity: ActivityRef,
    pub context: ContextRef,
    pub purpose: Purpose,
    /// Told apart only where work may have been held up.
    pub thread: ThreadRef,
    pub totals: Totals,
}

/// What a thread did in the epochs where it was held up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Life {
    pub wall_ns: u64,
    /// On a core, or waiting for one.
    pub runnable_ns: u64,
}

/// Every wait that a scan met.
pub(crate) struct Judged {
    /// In an order that depends only on what they stand for.
    pub waits: Vec<Wait>,
    pub lives: foldhash::HashMap<ThreadRef, Life>,
    /// The runs that were seen to accept connections.
    pub listeners: foldhash::HashSet<crate::RunId>,
}
