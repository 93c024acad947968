//! What an epoch records. Times are Unix nanoseconds, stored to the millisecond.

use crate::{
    ActivityId, ContextId, LockWait, RequestEnd, RequestId, StackId, TaskSample, ThreadId,
};
use std::fmt;

/// A random number that names one recording, from `start` to `stop`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RunId(pub u64);

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Names an epoch among all logs. Copies of an epoch, and logs derived from it, keep its id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct EpochId {
    /// The run.
    pub run: RunId,
    /// Counts the run's epochs from 0.
    pub number: u32,
}

impl EpochId {
    /// The epoch `number` of `run`.
    pub fn new(run: RunId, number: u32) -> Self {
        Self { run, number }
    }
}

/// Who was recorded, and how. Restated in each epoch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Process {
    /// The service's name.
    pub service: String,
    /// The machine's name.
    pub host: String,
    /// The process id.
    pub pid: u32,
    /// The user's tags, as keys and values.
    pub tags: Vec<(String, String)>,
    /// When the run began.
    pub started_ns: u64,
    /// The interval asked for when the epoch began. [`NoteKind::Interval`] gives changes.
    pub interval_ns: u64,
    /// The recorder's mode, such as `full`.
    pub mode: String,
    /// The processor architecture, such as `x86_64`.
    pub arch: String,
    /// How many cores the process could use.
    pub cores: u32,
    /// The name and version of what recorded it.
    pub recorder: String,
}

/// How an epoch was made from the one that was recorded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Derivation {
    /// The files that it came from, oldest first.
    pub sources: Vec<String>,
    /// What was done to it, in order.
    pub steps: Vec<String>,
    /// Whether samples were left out or cut, so that it cannot stand in for its source.
    pub partial: bool,
}

/// Time that one thread spent in one stack, context and activity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// When the time began. The recorder's samples span their own wall time, ending at the tick
    /// that collected them. A writer takes 0 to mean that.
    pub start_ns: u64,
    /// When the time ended.
    pub end_ns: u64,
    /// The thread; [`ThreadId::NONE`] for time that belongs to no one thread.
    pub thread: ThreadId,
    /// The call stack.
    pub stack: StackId,
    /// The contexts in force.
    pub context: ContextId,
    /// The state and system call.
    pub activity: ActivityId,
    /// Time on a core.
    pub cpu_ns: u64,
    /// Time waiting for a core.
    pub ready_ns: u64,
    /// Time blocked.
    pub wait_ns: u64,
    /// How many independent observations this stands for: 1 as recorded, more once rolled up, and
    /// 0 for time that was known rather than sampled, such as the rest of a wait already seen.
    pub count: u32,
    /// How long the thread had been in this very wait before `start_ns`, without running.
    pub stuck_ns: u64,
    /// The innermost request that the thread had entered.
    pub request: RequestId,
}

impl Default for Sample {
    fn default() -> Self {
        Self {
            start_ns: 0,
            end_ns: 0,
            thread: ThreadId::NONE,
            stack: StackId::NONE,
            context: ContextId::NONE,
            activity: ActivityId::NONE,
            cpu_ns: 0,
            ready_ns: 0,
            wait_ns: 0,
            count: 1,
            stuck_ns: 0,
            request: RequestId::NONE,
        }
    }
}

impl Sample {
    /// CPU, ready and wait time together.
    #[inline]
    pub fn wall_ns(&self) -> u64 {
        self.cpu_ns.saturating_add(self.ready_ns).saturating_add(self.wait_ns)
    }
}

/// The process as a whole, at one of the sampler's ticks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tick {
    /// When the tick was.
    pub time_ns: u64,
    /// The kernel's count of CPU time since the tick before, less the profiler's. Stored to the
    /// microsecond.
    pub cpu_ns: u64,
    /// The profiler's own CPU time since the tick before. Stored to the microsecond.
    pub profiler_ns: u64,
    /// Memory use, if known.
    pub memory: Option<Memory>,
    /// Page faults since the tick before that needed no disk.
    pub minor_faults: u64,
    /// Those that did.
    pub major_faults: u64,
    /// Its control group, if known.
    pub cgroup: Option<crate::Cgroup>,
    /// How long the group's CPU quota held it back since the tick before, summed over cores.
    /// Stored to the millisecond.
    pub throttled_ns: u64,
}

/// A process's memory use in bytes, stored to the KiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// In RAM now.
    pub resident: u64,
    /// Mapped now.
    pub virtual_size: u64,
    /// The most that was ever in RAM, between ticks too.
    pub peak_resident: u64,
    /// The part of `resident` that no file backs: heaps and stacks. 0 if unknown.
    pub anonymous: u64,
    /// The part that is mapped files, code included, and shared memory.
    pub file_backed: u64,
    /// The live heap as [`HeapChange`](crate::HeapChange)s estimate it; 0 if it is not sampled.
    pub heap: u64,
}

/// Something that happened, other than a sample or a tick.
///
/// A match can list every kind, so that the compiler names each place that a new one needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The recorder reports on itself.
    Note(Note),
    /// Threads at one instant.
    Snapshot(Snapshot),
    /// A thread's counters, or its exit.
    Thread(ThreadUpdate),
    /// Sampled allocations and frees.
    Heap(crate::HeapChange),
    /// A sampled request ended.
    RequestEnd(RequestEnd),
    /// Requests ended, sampled or not.
    RequestCount(crate::RequestCount),
    /// An async task was pending.
    Task(TaskSample),
    /// A thread waited for a lock.
    Lock(LockWait),
}

codes! {
    /// What a [`Note`] is about.
    NoteKind {
        /// Anything else.
        Other = 0,
        /// `value` samples were lost. Their time appears as `[unsampled]` or `[lost]`.
        Loss = 1,
        /// Something cannot be recorded in this process. Restated in each epoch.
        Degraded = 2,
        /// The interval in force is now `value` nanoseconds.
        Interval = 3,
        /// Retention deleted `value` older logs of this service.
        Deleted = 4,
        /// Recording paused.
        Paused = 5,
        /// Recording resumed.
        Resumed = 6,
        /// The kernel does not report ready time, so it is unknown rather than zero, and is
        /// counted as wait where it cannot be told apart. Restated in each epoch.
        ReadyUnknown = 7,
        /// The module whose path is `text` and whose `start` is `value` was unloaded.
        Unloaded = 8,
        /// `value` chunks were lost to damage just before. The reader adds this, so that a log
        /// written from what it read still says so.
        Damaged = 10,
        /// `value` nanoseconds more of the CPU time so far may be under the wrong stacks and contexts,
        /// since the work was locked to the scheduler ticks on which it was sampled.
        TickLocked = 11,
        /// Allocations are sampled, now once in `value` bytes on average. Restated in each epoch.
        HeapInterval = 30,
    }
}

/// The recorder's report on itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Note {
    /// When.
    pub time_ns: u64,
    /// What it is about.
    pub kind: NoteKind,
    /// A number whose meaning depends on `kind`.
    pub value: u64,
    /// The cause, and the remedy if there is one, for people.
    pub text: String,
}

codes! {
    /// Why a [`Snapshot`] was taken.
    SnapshotReason {
        /// The program or an operator asked.
        Request = 0,
        /// Recording began.
        Start = 1,
        /// Recording ended.
        Stop = 2,
        /// A thread panicked. The snapshot holds that thread alone.
        Panic = 3,
    }
}

/// Threads at one instant. It adds nothing to any total.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// When.
    pub time_ns: u64,
    /// Why.
    pub reason: SnapshotReason,
    /// A panic's message and place.
    pub message: String,
    /// One weightless sample per thread.
    pub threads: Vec<Sample>,
}

/// A thread's context switches since its last update, and whether it has exited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ThreadUpdate {
    /// When.
    pub time_ns: u64,
    /// The thread.
    pub thread: ThreadId,
    /// Times that it blocked.
    pub voluntary_switches: u64,
    /// Times that it was preempted.
    pub involuntary_switches: u64,
    /// Whether it was found gone.
    pub exited: bool,
}

codes! {
    /// How an epoch ended.
    Ending {
        /// Without a closing record: the process was killed or is still running, or the log was
        /// cut or damaged.
        Abrupt = 0,
        /// The run goes on in the next epoch.
        Continued = 1,
        /// The profiler was stopped.
        Stopped = 2,
        /// The process exited.
        Exited = 3,
        /// The process was terminated by a signal, and flushed first.
        Terminated = 4,
    }
}
