//! The records of a chunk, field by field, as `SPEC.md` lists them.

use crate::counts::CountRow;
use crate::memory::{CgroupRow, HeapRow};
use crate::{
    Activity, ActivityId, ContextId, Derivation, Frame, Module, Note, Process, RequestId,
    SnapshotReason, StackId, StringId, Thread, ThreadId,
};

pub(crate) const MS: u64 = 1_000_000;
pub(crate) const US: u64 = 1_000;
pub(crate) const KIB: u64 = 1024;

pub(crate) mod tag {
    pub(crate) const HEADER: u32 = 1;
    pub(crate) const PROCESS: u32 = 2;
    pub(crate) const DERIVATION: u32 = 3;
    pub(crate) const STRINGS: u32 = 4;
    pub(crate) const MODULES: u32 = 5;
    pub(crate) const FRAMES: u32 = 6;
    pub(crate) const STACKS: u32 = 7;
    pub(crate) const CONTEXTS: u32 = 8;
    pub(crate) const THREADS: u32 = 9;
    pub(crate) const ACTIVITIES: u32 = 10;
    pub(crate) const SAMPLES: u32 = 11;
    pub(crate) const IDLE: u32 = 12;
    pub(crate) const MEMORY: u32 = 13;
    pub(crate) const TICKS: u32 = 14;
    pub(crate) const THREAD_UPDATES: u32 = 15;
    pub(crate) const NOTE: u32 = 16;
    pub(crate) const SNAPSHOT: u32 = 17;
    pub(crate) const PENDING: u32 = 18;
    pub(crate) const END: u32 = 19;
    pub(crate) const REQUESTS: u32 = 20;
    pub(crate) const REQUEST_ENDS: u32 = 21;
    pub(crate) const TASKS: u32 = 22;
    pub(crate) const LOCK_WAITS: u32 = 23;
    pub(crate) const REQUEST_COUNTS: u32 = 24;
    pub(crate) const AWAITS: u32 = 25;
    pub(crate) const HEAP: u32 = 30;
    pub(crate) const CGROUP: u32 = 31;
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Header {
    pub run: [u8; 8],
    pub epoch: u32,
    pub sequence: u32,
    pub time_ms: u64,
    /// Tells an epoch from those derived from it, which share its id but not its tables.
    pub variant: u32,
}
fields!(Header: run, epoch, sequence, time_ms, variant);

fields!(Process: service, host, pid, tags, started_ns, interval_ns, mode, arch, cores, recorder);
fields!(Derivation: sources, steps, partial);
fields!(Note: time_ns, kind, value, text);

#[derive(Default)]
pub(crate) struct StringRow {
    pub text: String,
}
columns!(StringRow: text);

columns!(Module: path, build_id, bias, start, end, loaded_ns, stripped);
columns!(Frame: function, module, address, kind, file, line, offset);
columns!(Thread: tid, name, serial);
columns!(Activity: state, syscall, target, address, primitive, timed);

#[derive(Default)]
pub(crate) struct ContextRow {
    pub parent: ContextId,
    pub key: StringId,
    pub value: StringId,
}
columns!(ContextRow: parent, key, value);

/// A row whose time is stored as milliseconds after the row before, or after the chunk's time.
pub(crate) trait Timed {
    fn time(&mut self) -> &mut i64;
}

macro_rules! timed {
    ($($type:ty),*) => {$(
        impl Timed for $type {
            fn time(&mut self) -> &mut i64 {
                &mut self.time
            }
        }
    )*};
}
timed!(SampleRow, IdleRow, MemoryRow, TickRow, ThreadUpdateRow, HeapRow, CgroupRow, CountRow);

pub(crate) fn to_deltas(rows: &mut [impl Timed], chunk_ms: u64) {
    let mut previous = chunk_ms as i64;
    for time in rows.iter_mut().map(Timed::time) {
        (*time, previous) = (time.wrapping_sub(previous), *time);
    }
}

pub(crate) fn from_deltas(rows: &mut [impl Timed], chunk_ms: u64) {
    let mut previous = chunk_ms as i64;
    for time in rows.iter_mut().map(Timed::time) {
        previous = previous.wrapping_add(*time);
        *time = previous;
    }
}

pub(crate) fn to_ms(time_ns: u64) -> i64 {
    (time_ns / MS) as i64
}

#[inline]
pub(crate) fn to_ns(time_ms: i64) -> u64 {
    (time_ms.max(0) as u64).saturating_mul(MS)
}

/// Only written: [`take_samples`](crate::samples::take_samples) reads these columns itself.
pub(crate) struct SampleRow {
    pub time: i64,
    pub thread: ThreadId,
    pub activity: ActivityId,
    pub stack: StackId,
    pub context: ContextId,
    pub cpu: u64,
    pub ready: u64,
    pub wait: u64,
    pub count: u32,
    /// 0 for the sample's own wall time, else nanoseconds plus 1.
    pub span: u64,
    pub stuck_ms: u64,
    pub request: RequestId,
}
columns!(SampleRow:
    time, thread, activity, stack, context, cpu, ready, wait, count, span, stuck_ms, request);

impl Default for SampleRow {
    fn default() -> Self {
        let (thread, activity, stack, context, request) = Default::default();
        let (time, cpu, ready, wait, span, stuck_ms) = Default::default();
        Self {
            time,
            thread,
            activity,
            stack,
            context,
            cpu,
            ready,
            wait,
            count: 1,
            span,
            stuck_ms,
            request,
        }
    }
}

/// Ends the thread's open wait, if any, and opens another unless `activity` is none.
#[derive(Default)]
pub(crate) struct IdleRow {
    pub time: i64,
    pub thread: ThreadId,
    pub activity: ActivityId,
    pub stack: StackId,
    pub context: ContextId,
    pub stuck_ms: u64,
    pub request: RequestId,
}
columns!(IdleRow: time, thread, activity, stack, context, stuck_ms, request);

#[derive(Default)]
pub(crate) struct MemoryRow {
    pub time: i64,
    pub resident_kib: u64,
    pub virtual_kib: u64,
    pub peak_kib: u64,
    pub anonymous_kib: u64,
    pub file_kib: u64,
    pub heap_kib: u64,
}
columns!(MemoryRow: time, resident_kib, virtual_kib, peak_kib, anonymous_kib, file_kib, heap_kib);

#[derive(Default)]
pub(crate) struct TickRow {
    pub time: i64,
    pub profiler_us: u64,
    pub cpu_us: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub throttled_ms: u64,
}
columns!(TickRow: time, profiler_us, cpu_us, minor_faults, major_faults, throttled_ms);

#[derive(Default)]
pub(crate) struct ThreadUpdateRow {
    pub time: i64,
    pub thread: ThreadId,
    pub voluntary: u64,
    pub involuntary: u64,
    pub exited: bool,
}
columns!(ThreadUpdateRow: time, thread, voluntary, involuntary, exited);

#[derive(Default)]
pub(crate) struct SnapshotHead {
    pub time_ns: u64,
    pub reason: SnapshotReason,
    pub message: String,
}
fields!(SnapshotHead: time_ns, reason, message);

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Pending {
    pub cpu_ms: u64,
    pub ready_ms: u64,
    pub wait_ms: u64,
}
fields!(Pending: cpu_ms, ready_ms, wait_ms);
