//! The sampled heap, and the limits that a process runs under.

use crate::records::{KIB, to_ms, to_ns};
use crate::{ContextId, RequestId, StackId, Tables, ThreadId};

/// What one thread, stack and context allocated, and the change in what they hold. All are
/// estimates from sampled blocks.
///
/// An epoch starts from an empty heap, and its first changes restate what is already held. So the
/// sum of its changes up to a time is the live heap then. A block is charged to where it was
/// allocated, whichever thread frees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeapChange {
    /// When.
    pub time_ns: u64,
    /// The thread that allocated.
    pub thread: ThreadId,
    /// Its call stack.
    pub stack: StackId,
    /// Its contexts.
    pub context: ContextId,
    /// Its innermost request.
    pub request: RequestId,
    /// Bytes allocated, freed since or not.
    pub allocated: u64,
    /// How many samples that rests on.
    pub samples: u32,
    /// The change in bytes held.
    pub live: i64,
    /// The change in the number of samples that those rest on.
    pub live_samples: i64,
}

/// The control group that a process runs in, such as its container's. It may hold others too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cgroup {
    /// Bytes in use, less the file cache that the kernel can drop. Stored to the KiB.
    pub used: u64,
    /// The bytes at which the kernel starts to kill; 0 if there is no limit. Stored to the KiB.
    pub limit: u64,
    /// The CPU quota, in thousandths of a core; 0 if there is none.
    pub millicores: u32,
}

#[derive(Default)]
pub(crate) struct HeapRow {
    pub time: i64,
    thread: ThreadId,
    stack: StackId,
    context: ContextId,
    allocated: u64,
    samples: u32,
    live: i64,
    live_samples: i64,
    request: RequestId,
}
columns!(HeapRow: time, thread, stack, context, allocated, samples, live, live_samples, request);

impl HeapRow {
    pub fn new(change: &HeapChange) -> Self {
        let &HeapChange { thread, stack, context, request, .. } = change;
        let &HeapChange { allocated, samples, live, live_samples, .. } = change;
        let time = to_ms(change.time_ns);
        Self { time, thread, stack, context, request, allocated, samples, live, live_samples }
    }

    /// Divides the weights by the largest power of two that they share, and returns that.
    pub fn scale(rows: &mut [Self]) -> u64 {
        let bits = rows.iter().fold(1 << 32, |bits, row| bits | row.allocated | row.live as u64);
        let shift = bits.trailing_zeros();
        for row in rows {
            (row.allocated, row.live) = (row.allocated >> shift, row.live >> shift);
        }
        1 << shift
    }

    pub fn change(&self, unit: u64, tables: &Tables) -> HeapChange {
        HeapChange {
            time_ns: to_ns(self.time),
            thread: ThreadId(tables.threads.known(self.thread.0)),
            stack: StackId(tables.stacks.known(self.stack.0)),
            context: ContextId(tables.contexts.known(self.context.0)),
            request: tables.known_request(self.request),
            allocated: self.allocated.saturating_mul(unit),
            samples: self.samples,
            live: self.live.saturating_mul(unit.try_into().unwrap_or(i64::MAX)),
            live_samples: self.live_samples,
        }
    }
}

#[derive(Default)]
pub(crate) struct CgroupRow {
    pub time: i64,
    used_kib: u64,
    limit_kib: u64,
    millicores: u32,
}
columns!(CgroupRow: time, used_kib, limit_kib, millicores);

impl CgroupRow {
    pub fn new(time_ns: u64, cgroup: Option<Cgroup>) -> Self {
        let Cgroup { used, limit, millicores } = cgroup.unwrap_or_default();
        Self { time: to_ms(time_ns), used_kib: used / KIB, limit_kib: limit / KIB, millicores }
    }

    pub fn cgroup(&self) -> Option<Cgroup> {
        let (used, limit) = (self.used_kib.saturating_mul(KIB), self.limit_kib.saturating_mul(KIB));
        Some(Cgroup { used, limit, millicores: self.millicores })
            .filter(|c| *c != Cgroup::default())
    }
}
