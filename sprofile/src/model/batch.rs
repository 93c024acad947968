//! What the sampler sends to the writer. Times are on the monotonic clock.

use super::{Error, Modules, Tid};
use sprofile_format::{Ending, NoteKind, SnapshotReason, State, Target, Tick};
use std::ops::{AddAssign, Sub};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Times {
    pub cpu: u64,
    pub ready: u64,
    pub wait: u64,
}

impl Times {
    pub fn cpu(cpu: u64) -> Self {
        Self { cpu, ..Self::default() }
    }

    pub fn wait(wait: u64) -> Self {
        Self { wait, ..Self::default() }
    }
}

impl AddAssign for Times {
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            cpu: self.cpu + other.cpu,
            ready: self.ready + other.ready,
            wait: self.wait + other.wait,
        };
    }
}

/// Stops at zero.
impl Sub for Times {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let (cpu, ready) =
            (self.cpu.saturating_sub(other.cpu), self.ready.saturating_sub(other.ready));
        Self { cpu, ready, wait: self.wait.saturating_sub(other.wait) }
    }
}

/// What remains of a batch that is lost.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub times: Times,
    pub samples: u64,
    pub host_cpu: u64,
    pub own_cpu: u64,
    pub allocated: u64,
    /// How many were counted, and how many of those failed.
    pub requests: (u64, u64),
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.times += other.times;
        self.samples += other.samples;
        self.host_cpu += other.host_cpu;
        self.own_cpu += other.own_cpu;
        self.allocated = self.allocated.saturating_add(other.allocated);
        self.requests = (self.requests.0 + other.requests.0, self.requests.1 + other.requests.1);
    }
}

pub(crate) struct Identity {
    pub tid: Tid,
    pub serial: u32,
    pub name: String,
}

pub(crate) enum Stack {
    Marker(&'static str),
    Frames {
        /// Innermost first.
        addresses: Box<[u64]>,
        complete: bool,
        modules: Modules,
    },
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Doing {
    pub state: State,
    pub call: Option<i64>,
    pub target: Target,
    pub address: u64,
    pub futex: super::futex::Futex,
}

impl Doing {
    pub fn state(state: State) -> Self {
        Self { state, ..Self::default() }
    }
}

/// Where a thread was, and what it was doing.
pub(crate) struct Site {
    pub stack: Stack,
    /// A copy of its context buffer; `None` if no true copy could be made.
    pub context: Option<Box<[u64]>>,
    pub doing: Doing,
}

impl Site {
    pub fn marker(name: &'static str, doing: Doing) -> Arc<Self> {
        Arc::new(Self { stack: Stack::Marker(name), context: Some(Box::default()), doing })
    }

    pub fn bytes(&self) -> usize {
        let frames =
            if let Stack::Frames { addresses, .. } = &self.stack { addresses.len() } else { 0 };
        size_of::<Self>() + 8 * (frames + self.context.as_ref().map_or(0, |words| words.len()))
    }
}

/// A thread that has been at a site since some time.
#[derive(Clone)]
pub(crate) struct Seen {
    pub thread: Arc<Identity>,
    pub site: Arc<Site>,
    pub since: u64,
}

pub(crate) enum Entry {
    Sample {
        thread: Option<Arc<Identity>>,
        site: Arc<Site>,
        time: u64,
        times: Times,
        count: u32,
    },
    /// From this time until its `Wake`, the thread's time is all wait.
    Idle(Seen, u64),
    Wake {
        serial: u32,
        time: u64,
    },
    Tick(u64, Tick),
    Heap(u64, Box<super::heap::Row>),
    Work(Box<super::work::Work>),
    Update {
        thread: Arc<Identity>,
        time: u64,
        switches: [u64; 2],
        exited: bool,
    },
    Note {
        time: u64,
        kind: NoteKind,
        value: u64,
        text: String,
    },
    Snapshot {
        time: u64,
        reason: SnapshotReason,
        message: String,
        threads: Vec<Seen>,
    },
}

/// Tells whoever asked for a batch how its writing went.
pub(crate) type Reply = Box<dyn Fn(Result<(), Error>) + Send>;

/// Becomes one chunk.
#[derive(Default)]
pub(crate) struct Batch {
    pub from: u64,
    pub time: u64,
    pub entries: Vec<Entry>,
    pub totals: Totals,
    /// Batches dropped just before this one. The idle waits known before them are void.
    pub dropped: Option<Totals>,
    pub ring_losses: u64,
    /// Time that no sample carries yet.
    pub pending: Times,
    pub interval: u64,
    pub modules: Modules,
    pub ending: Option<Ending>,
    pub replies: Vec<Reply>,
}
