//! The streaming writer.

mod definitions;

use crate::chunk::{Marker, fnv1a};
use crate::counts::CountRow;
use crate::memory::{CgroupRow, HeapRow};
use crate::records::{
    Header, IdleRow, KIB, MS, MemoryRow, Pending, SampleRow, SnapshotHead, ThreadUpdateRow,
    TickRow, Timed, US, tag, to_deltas, to_ms,
};
use crate::tasks::{AwaitRow, Change};
use crate::wire::{Columns, Wire, put_bytes};
use crate::{
    ActivityId, Derivation, Ending, EpochId, Error, Event, LockWait, Memory, Process, RequestEnd,
    Sample, Snapshot, TaskSample, ThreadId, Tick, limits,
};
use definitions::Definitions;
use foldhash::HashSet;
use std::io::Write;
use std::mem::take;
use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

/// A chunk is finished early at these sizes. With rows of under 150 bytes, and one more text or
/// snapshot, it then stays within the format's limits.
const FULL_ROWS: usize = limits::CHUNK_ROWS / 4;
const FULL_TEXT: usize = limits::CHUNK_BYTES / 8;

/// Writes a log: start an epoch, intern what its samples refer to, add them, and end the epoch.
///
/// Rows are held until [`finish_chunk`](Self::finish_chunk), or until a chunk is full. Each chunk
/// reaches the output in one `write_all`. Nothing is written on drop. After an I/O error, that
/// chunk's definitions are lost, so start a new epoch.
pub struct Writer<W> {
    output: W,
    compressor: Compressor<'static>,
    definitions: Definitions,
    epoch: Option<Epoch>,
    chunk: Chunk,
}

struct Epoch {
    header: Header,
    /// Goes out with the first chunk.
    marker: Option<Marker>,
    memory: Option<Memory>,
    cgroup: Option<crate::Cgroup>,
    pending: Pending,
    idle: HashSet<ThreadId>,
    open_tasks: HashSet<u32>,
}

/// What the next chunk holds, apart from definitions.
#[derive(Default)]
struct Chunk {
    rows: usize,
    text_bytes: usize,
    opening: Vec<u8>,
    samples: Vec<SampleRow>,
    idle: Vec<IdleRow>,
    memory: Vec<MemoryRow>,
    cgroups: Vec<CgroupRow>,
    heap: Vec<HeapRow>,
    ticks: Vec<TickRow>,
    updates: Vec<ThreadUpdateRow>,
    ends: Vec<RequestEnd>,
    counts: Vec<crate::RequestCount>,
    tasks: Vec<AwaitRow>,
    locks: Vec<LockWait>,
    closing: Vec<u8>,
}

fn put_record(tag: u32, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let mut body = Vec::new();
    fill(&mut body);
    tag.put(out);
    put_bytes(&body, out);
}

fn put_timed<T: Columns + Timed>(tag: u32, rows: &mut [T], time_ms: u64, out: &mut Vec<u8>) {
    if !rows.is_empty() {
        to_deltas(rows, time_ms);
        put_record(tag, out, |body| T::put_rows(rows, body));
    }
}

fn put_rows<T: Columns>(tag: u32, rows: &[T], out: &mut Vec<u8>) {
    if !rows.is_empty() {
        put_record(tag, out, |body| T::put_rows(rows, body));
    }
}

/// Stores weights in the largest unit that divides them all, so that round ones take a byte.
fn put_samples(rows: &mut [SampleRow], time_ms: u64, out: &mut Vec<u8>) {
    if rows.is_empty() {
        return;
    }
    let gcd = |mut a: u64, mut b: u64| {
        while a != 0 {
            (a, b) = (b % a, a);
        }
        b
    };
    let unit = rows.iter().flat_map(|row| [row.cpu, row.ready, row.wait]).fold(0, gcd).max(1);
    for row in rows.iter_mut() {
        (row.cpu, row.ready, row.wait) = (row.cpu / unit, row.ready / unit, row.wait / unit);
    }
    to_deltas(rows, time_ms);
    put_record(tag::SAMPLES, out, |body| {
        unit.put(body);
        SampleRow::put_rows(rows, body);
    });
}

fn put_heap(rows: &mut [HeapRow], time_ms: u64, out: &mut Vec<u8>) {
    if !rows.is_empty() {
        to_deltas(rows, time_ms);
        put_record(tag::HEAP, out, |body| {
            HeapRow::scale(rows).put(body);
            HeapRow::put_rows(rows, body);
        });
    }
}

fn sample_row(sample: &Sample) -> SampleRow {
    let &Sample { start_ns, end_ns, thread, stack, context, activity, count, request, .. } = sample;
    let usual = start_ns == 0 || start_ns == end_ns.saturating_sub(sample.wall_ns());
    let span = if usual { 0 } else { end_ns.saturating_sub(start_ns).saturating_add(1) };
    let (time, stuck_ms) = (to_ms(end_ns), sample.stuck_ns / MS);
    let (cpu, ready, wait) = (sample.cpu_ns, sample.ready_ns, sample.wait_ns);
    SampleRow {
        time,
        thread,
        activity,
        stack,
        context,
        cpu,
        ready,
        wait,
        count,
        span,
        stuck_ms,
        request,
    }
}

impl<W: Write> Writer<W> {
    /// A writer to `output`, which needs no buffering.
    pub fn new(output: W) -> Result<Self, Error> {
        let mut compressor = Compressor::new(3)?;
        compressor.set_parameter(CParameter::ChecksumFlag(true))?;
        // Small match tables keep the recorder's memory down, and lose little on small chunks.
        compressor.set_parameter(CParameter::HashLog(14))?;
        compressor.set_parameter(CParameter::ChainLog(13))?;
        let (definitions, chunk) = Default::default();
        Ok(Self { output, compressor, definitions, epoch: None, chunk })
    }

    /// Opens an epoch at `time_ns`, with empty tables. Rows of an epoch that was not ended, and
    /// that no chunk has yet, are dropped.
    pub fn start_epoch(
        &mut self,
        epoch: EpochId,
        process: &Process,
        derivation: Option<&Derivation>,
        time_ns: u64,
    ) -> Result<(), Error> {
        (self.definitions, self.chunk, self.epoch) = Default::default();
        put_record(tag::PROCESS, &mut self.chunk.opening, |body| process.put(body));
        if let Some(derivation) = derivation {
            put_record(tag::DERIVATION, &mut self.chunk.opening, |body| derivation.put(body));
        }
        self.chunk.text_bytes = self.chunk.opening.len();
        if self.chunk.text_bytes > FULL_TEXT {
            return Err(Error::Limit("the size of an epoch's header"));
        }
        let (derived, partial) = (derivation.is_some(), derivation.is_some_and(|d| d.partial));
        let run = epoch.run.0.to_le_bytes();
        let variant =
            if derived { u32::from_le_bytes(fnv1a(&self.chunk.opening)).max(1) } else { 0 };
        self.epoch = Some(Epoch {
            header: Header {
                run,
                epoch: epoch.number,
                sequence: 0,
                time_ms: time_ns / MS,
                variant,
            },
            marker: Some(Marker {
                version: crate::VERSION,
                epoch,
                derived,
                partial,
                copied: false,
            }),
            memory: None,
            cgroup: None,
            pending: Pending::default(),
            idle: HashSet::default(),
            open_tasks: HashSet::default(),
        });
        Ok(())
    }

    /// Adds a sample. Its weights are kept exactly, and take least room when they are round.
    pub fn sample(&mut self, sample: &Sample) -> Result<(), Error> {
        self.reserve(1, 0)?;
        self.chunk.samples.push(sample_row(sample));
        Ok(())
    }

    /// Says that `wait.thread` has been in that stack, context and activity since `wait.start_ns`.
    /// Each chunk extends the wait at no cost, until [`wake`](Self::wake), another `idle`, or the
    /// end of the epoch. The activity must not be empty; weights and `end_ns` are ignored.
    pub fn idle(&mut self, wait: &Sample) -> Result<(), Error> {
        self.reserve(1, 0)?;
        let &Sample { thread, activity, stack, context, request, .. } = wait;
        let idle = &mut self.epoch.as_mut().ok_or(Error::NoEpoch)?.idle;
        if activity == ActivityId::NONE {
            idle.remove(&thread);
        } else if idle.len() < limits::OPEN_WAITS {
            idle.insert(thread);
        } else if !idle.contains(&thread) {
            return Err(Error::Limit("idle threads"));
        }
        let (time, stuck_ms) = (to_ms(wait.start_ns), wait.stuck_ns / MS);
        self.chunk.idle.push(IdleRow { time, thread, activity, stack, context, stuck_ms, request });
        Ok(())
    }

    /// Ends a thread's idle wait, at a time no earlier than the last chunk's.
    pub fn wake(&mut self, thread: ThreadId, time_ns: u64) -> Result<(), Error> {
        self.idle(&Sample { thread, start_ns: time_ns, ..Sample::default() })
    }

    /// Says that one task is awaiting from `task.end_ns` on, and is `task.age_ns` into its wait by
    /// then. Each chunk extends the wait at no cost, until [`close_task`](Self::close_task) with the
    /// same `serial`, or the end of the epoch.
    pub fn open_task(&mut self, serial: u32, task: &TaskSample) -> Result<(), Error> {
        let open = &mut self.epoch.as_mut().ok_or(Error::NoEpoch)?.open_tasks;
        if open.len() >= limits::OPEN_TASKS && !open.contains(&serial) {
            return Err(Error::Limit("open waits of tasks"));
        }
        open.insert(serial);
        self.task(&TaskSample { start_ns: task.end_ns, ..*task }, Change::Open, serial)
    }

    /// Ends that wait at `end.end_ns`, and gives it the `waker` and `pending` of `end`.
    pub fn close_task(&mut self, serial: u32, end: &TaskSample) -> Result<(), Error> {
        self.epoch.as_mut().ok_or(Error::NoEpoch)?.open_tasks.remove(&serial);
        let &TaskSample { end_ns, waker, pending, .. } = end;
        let end = TaskSample { start_ns: end_ns, end_ns, waker, pending, ..TaskSample::default() };
        self.task(&end, Change::Close, serial)
    }

    fn task(&mut self, task: &TaskSample, change: Change, serial: u32) -> Result<(), Error> {
        self.reserve(1, 0).map(|()| self.chunk.tasks.push(AwaitRow::new(task, change, serial)))
    }

    /// Adds a tick. Ticks must come in time order.
    pub fn tick(&mut self, tick: &Tick) -> Result<(), Error> {
        self.reserve(3, 0)?;
        let time = to_ms(tick.time_ns);
        let epoch = self.epoch.as_mut().ok_or(Error::NoEpoch)?;
        if std::mem::replace(&mut epoch.memory, tick.memory) != tick.memory {
            let memory = tick.memory.unwrap_or_default();
            self.chunk.memory.push(MemoryRow {
                time,
                resident_kib: memory.resident / KIB,
                virtual_kib: memory.virtual_size / KIB,
                peak_kib: memory.peak_resident / KIB,
                anonymous_kib: memory.anonymous / KIB,
                file_kib: memory.file_backed / KIB,
                heap_kib: memory.heap / KIB,
            });
        }
        if std::mem::replace(&mut epoch.cgroup, tick.cgroup) != tick.cgroup {
            self.chunk.cgroups.push(CgroupRow::new(tick.time_ns, tick.cgroup));
        }
        let (&Tick { minor_faults, major_faults, .. }, throttled_ms) =
            (tick, tick.throttled_ns / MS);
        let (cpu_us, profiler_us) = (tick.cpu_ns / US, tick.profiler_ns / US);
        self.chunk.ticks.push(TickRow {
            time,
            profiler_us,
            cpu_us,
            minor_faults,
            major_faults,
            throttled_ms,
        });
        Ok(())
    }

    /// Adds an event. A snapshot of over 16,384 threads is stored as several with the same time.
    pub fn event(&mut self, event: &Event) -> Result<(), Error> {
        match event {
            Event::Note(note) => {
                self.reserve(1, note.text.len())?;
                put_record(tag::NOTE, &mut self.chunk.closing, |body| note.put(body));
            }
            Event::Snapshot(snapshot) if snapshot.threads.is_empty() => {
                self.snapshot(snapshot, &[])?;
            }
            Event::Snapshot(snapshot) => {
                for threads in snapshot.threads.chunks(FULL_ROWS) {
                    self.snapshot(snapshot, threads)?;
                }
            }
            Event::Heap(change) => {
                self.reserve(1, 0)?;
                self.chunk.heap.push(HeapRow::new(change));
            }
            Event::RequestEnd(end) => self.reserve(1, 0).map(|()| self.chunk.ends.push(*end))?,
            Event::RequestCount(count) => {
                self.reserve(1, 0)?;
                self.chunk.counts.push(*count);
            }
            Event::Task(task) => self.task(task, Change::Time, 0)?,
            Event::Lock(wait) => self.reserve(1, 0).map(|()| self.chunk.locks.push(*wait))?,
            Event::Thread(update) => {
                self.reserve(1, 0)?;
                self.chunk.updates.push(ThreadUpdateRow {
                    time: to_ms(update.time_ns),
                    thread: update.thread,
                    voluntary: update.voluntary_switches,
                    involuntary: update.involuntary_switches,
                    exited: update.exited,
                });
            }
        }
        Ok(())
    }

    fn snapshot(&mut self, snapshot: &Snapshot, threads: &[Sample]) -> Result<(), Error> {
        self.reserve(1 + threads.len(), snapshot.message.len())?;
        let &Snapshot { time_ns, reason, ref message, .. } = snapshot;
        let mut rows: Vec<SampleRow> = threads.iter().map(sample_row).collect();
        to_deltas(&mut rows, time_ns / MS);
        put_record(tag::SNAPSHOT, &mut self.chunk.closing, |body| {
            SnapshotHead { time_ns, reason, message: message.clone() }.put(body);
            SampleRow::put_rows(&rows, body);
        });
        Ok(())
    }

    /// Says how much time has passed that no sample carries yet. If the epoch ends abruptly, a
    /// reader shows it as `[unsampled]`, so that a killed process's totals are still right.
    pub fn pending(&mut self, cpu_ns: u64, ready_ns: u64, wait_ns: u64) -> Result<(), Error> {
        self.reserve(1, 0)?;
        let pending =
            Pending { cpu_ms: cpu_ns / MS, ready_ms: ready_ns / MS, wait_ms: wait_ns / MS };
        let epoch = self.epoch.as_mut().ok_or(Error::NoEpoch)?;
        if std::mem::replace(&mut epoch.pending, pending) != pending {
            put_record(tag::PENDING, &mut self.chunk.closing, |body| pending.put(body));
        }
        Ok(())
    }

    /// Writes a chunk, which says that the epoch, idle waits included, is recorded up to `time_ns`.
    pub fn finish_chunk(&mut self, time_ns: u64) -> Result<(), Error> {
        self.epoch.as_mut().ok_or(Error::NoEpoch)?.header.time_ms = time_ns / MS;
        self.write_chunk()
    }

    /// Writes the epoch's last chunk.
    pub fn end_epoch(&mut self, time_ns: u64, ending: Ending) -> Result<(), Error> {
        put_record(tag::END, &mut self.chunk.closing, |body| ending.put(body));
        let result = self.finish_chunk(time_ns);
        self.epoch = None;
        result
    }

    /// The output.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.output
    }

    /// Gives the output back.
    pub fn into_inner(self) -> W {
        self.output
    }

    /// Counts what is about to be added, first writing the chunk if it is full.
    fn reserve(&mut self, rows: usize, text_bytes: usize) -> Result<(), Error> {
        if self.epoch.is_none() {
            return Err(Error::NoEpoch);
        }
        if self.chunk.rows >= FULL_ROWS || self.chunk.text_bytes >= FULL_TEXT {
            self.write_chunk()?;
        }
        self.chunk.rows += rows;
        self.chunk.text_bytes += text_bytes;
        Ok(())
    }

    fn write_chunk(&mut self) -> Result<(), Error> {
        let epoch = self.epoch.as_mut().ok_or(Error::NoEpoch)?;
        let (mut chunk, time_ms) = (take(&mut self.chunk), epoch.header.time_ms);
        let mut payload = Vec::new();
        put_record(tag::HEADER, &mut payload, |body| epoch.header.put(body));
        epoch.header.sequence += 1;
        payload.extend(chunk.opening);
        self.definitions.put(&mut payload);
        put_samples(&mut chunk.samples, time_ms, &mut payload);
        put_timed(tag::IDLE, &mut chunk.idle, time_ms, &mut payload);
        put_timed(tag::MEMORY, &mut chunk.memory, time_ms, &mut payload);
        put_timed(tag::CGROUP, &mut chunk.cgroups, time_ms, &mut payload);
        put_timed(tag::TICKS, &mut chunk.ticks, time_ms, &mut payload);
        put_timed(tag::THREAD_UPDATES, &mut chunk.updates, time_ms, &mut payload);
        put_heap(&mut chunk.heap, time_ms, &mut payload);
        put_rows(tag::REQUEST_ENDS, &chunk.ends, &mut payload);
        if !chunk.tasks.is_empty() {
            let fill = |body: &mut _| AwaitRow::put_all(&mut chunk.tasks, time_ms, body);
            put_record(tag::AWAITS, &mut payload, fill);
        }
        put_rows(tag::LOCK_WAITS, &chunk.locks, &mut payload);
        let counts = &mut CountRow::from_counts(&chunk.counts);
        put_timed(tag::REQUEST_COUNTS, counts, time_ms, &mut payload);
        payload.extend(chunk.closing);
        if payload.len() > limits::CHUNK_BYTES {
            return Err(Error::Limit("the size of a chunk"));
        }

        let mut bytes = Vec::new();
        if let Some(marker) = epoch.marker.take() {
            marker.put(&mut bytes);
        }
        bytes.extend(self.compressor.compress(&payload)?);
        Ok(self.output.write_all(&bytes)?)
    }
}
