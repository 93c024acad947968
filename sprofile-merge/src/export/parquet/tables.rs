//! The tables, as `docs/parquet.md` describes them. Columns are only ever added, at the end.

use super::columns::Columns;
use crate::aggregate::Resolution;
use crate::analysis::figures::blame;
use crate::export::Table;
use crate::{Epoch, LockWait, Measure, TaskTime, ThreadState};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use sprofile_format::{RequestCount, Sample, TaskSample, ThreadId, Tick};
use std::io::Write;

const PROCESS: &str = "
    required int64 time (TIMESTAMP(MICROS, true));
    required binary service (STRING);
    required binary host (STRING);
    required int64 pid;
    required binary run_id (STRING);
    required group tags (MAP) {
        repeated group key_value { required binary key (STRING); required binary value (STRING); }
    }";

const SAMPLES: &str = "
    required int64 end_time (TIMESTAMP(MICROS, true));
    optional binary thread (STRING);
    optional int64 tid;
    required binary state (STRING);
    optional binary syscall (STRING);
    optional binary wait_kind (STRING);
    required binary leaf (STRING);
    required group stack (LIST) { repeated group list { required binary element (STRING); } }
    required group contexts (LIST) {
        repeated group list {
            required group element { required binary key (STRING); required binary value (STRING); }
        }
    }
    required int64 samples;
    required int64 wall_ns;
    required int64 cpu_ns;
    required int64 ready_ns;
    required int64 wait_ns;
    required int64 alloc_bytes;
    optional binary request_id (STRING);
    optional binary span_id (STRING);
    optional binary request_name (STRING);
    required int64 live_bytes;
    required int64 awaiting_ns;
    required int64 queued_ns;
    optional binary await_kind (STRING);";

const MEMORY: &str = "
    optional int64 resident_bytes;
    optional int64 virtual_bytes;
    optional int64 peak_resident_bytes;
    required int64 cpu_ns;
    required int64 profiler_ns;
    optional int64 anonymous_bytes;
    optional int64 file_backed_bytes;
    optional int64 heap_bytes;
    optional int64 cgroup_used_bytes;
    required int64 throttled_ns;
    optional int64 cgroup_limit_bytes;
    required int64 minor_faults;
    required int64 major_faults;";

const REQUESTS: &str = "
    required binary request_name (STRING);
    required int64 duration_ns;
    required int64 count;
    required int64 errors;";

const WAKERS: &str = "
    required int64 end_time (TIMESTAMP(MICROS, true));
    required binary lock_kind (STRING);
    required int64 wait_ns;
    required int64 awaiting_ns;
    optional int64 duration_ns;";

/// The columns of a wait's two sides, with `SIDE_` before each name.
const SIDE: &str = "
    optional binary SIDE_thread (STRING);
    optional int64 SIDE_tid;
    optional binary SIDE_function (STRING);
    required group SIDE_stack (LIST) { repeated group list { required binary element (STRING); } }
    required group SIDE_contexts (LIST) {
        repeated group list {
            required group element { required binary key (STRING); required binary value (STRING); }
        }
    }
    optional binary SIDE_request_id (STRING);
    optional binary SIDE_request_name (STRING);";

/// A table's name, and the columns that follow those of the process.
pub(super) fn describe(table: Table) -> (&'static str, &'static str) {
    match table {
        Table::Samples => ("samples", SAMPLES),
        Table::Memory => ("memory", MEMORY),
        Table::Requests => ("requests", REQUESTS),
        Table::Wakers => ("wakers", WAKERS),
    }
}

/// What a row of samples has in place of a thread's time.
#[derive(Clone, Copy)]
pub(super) enum Extra<'a> {
    None,
    /// Allocated, or else live.
    Bytes([u64; 2]),
    Task(TaskTime, &'a TaskSample),
}

/// One Parquet file.
pub(super) struct File<W: Write + Send> {
    columns: Columns<W>,
    resolution: Option<Resolution>,
    /// The time and bytes in its rows, which tells a whole conversion from one of a part of the same log.
    pub held: u64,
}

impl<W: Write + Send> File<W> {
    pub fn new(out: W, table: Table, resolution: Option<Resolution>) -> Result<Self> {
        let (_, own) = describe(table);
        let sides = ["waiter", "waker"].iter().filter(|_| table == Table::Wakers);
        let sides = String::from_iter(sides.map(|side| SIDE.replace("SIDE", side)));
        let columns =
            Columns::new(out, &format!("message sprofile {{ {PROCESS} {own} {sides} }}"))?;
        Ok(Self { columns, resolution, held: 0 })
    }

    /// Names come from the epoch's own tables, so that the catalog grows only with stacks.
    fn start_row(&mut self, time_ns: u64, epoch: &Epoch<'_>) {
        let (row, batch) = (&mut self.columns, epoch.batch());
        row.numbers(
            [self.resolution.map_or(time_ns, |width| width.bucket(time_ns).from_ns) / 1000],
        );
        row.texts([&*batch.process.service]);
        row.texts([&*batch.process.host]);
        row.numbers([batch.process.pid.into()]);
        row.texts([&*batch.epoch.run.to_string()]);
        // A map's keys must differ, and the last of a tag's values is the one that counts.
        let all = &batch.process.tags;
        let tags =
            all.iter().enumerate().filter(|&(at, tag)| all[at + 1..].iter().all(|t| t.0 != tag.0));
        row.texts(tags.clone().map(|(_, tag)| &*tag.0));
        row.texts(tags.map(|(_, tag)| &*tag.1));
    }

    pub fn sample(
        &mut self,
        sample: &Sample,
        extra: Extra<'_>,
        epoch: &mut Epoch<'_>,
    ) -> Result<()> {
        let ([alloc_bytes, live_bytes], task) = match extra {
            Extra::None => ([0, 0], None),
            Extra::Bytes(bytes) => (bytes, None),
            Extra::Task(task, _) => ([0, 0], Some(task)),
        };
        self.start_row(sample.start_ns, epoch);
        let (row, tables, catalog) = (&mut self.columns, &epoch.batch().tables, epoch.catalog());
        row.numbers([sample.end_ns / 1000]);
        let thread = (sample.thread != ThreadId::NONE).then(|| tables.thread(sample.thread));
        row.texts(thread.map(|thread| tables.string(thread.name)));
        row.numbers(thread.map(|thread| thread.tid.into()));

        let activity = tables.activity(sample.activity);
        let request = tables.request(sample.request);
        let (stack, name) = match extra {
            Extra::None => (epoch.stack(sample.stack), request.name),
            Extra::Bytes(_) => (epoch.heap_stack(sample.stack), request.name),
            Extra::Task(_, whole) => (epoch.awaited(whole).chain, whole.name),
        };
        row.texts([task.map_or(ThreadState::of(sample, activity.state), |it| it.state()).name()]);
        row.texts(Some(tables.string(activity.syscall)).filter(|name| !name.is_empty()));
        row.texts(
            (sample.wait_ns > 0)
                .then(|| catalog.wait_kind(stack, epoch.activity(sample.activity)).name()),
        );
        let frames: Vec<_> = catalog.frames(stack).map(|frame| &*frame.function).collect();
        row.texts([frames[0]]);
        row.texts(frames.into_iter().rev());
        let contexts: Vec<_> = tables.values(sample.context).collect();
        row.texts(contexts.iter().rev().map(|context| context.0));
        row.texts(contexts.iter().rev().map(|context| context.1));
        for value in
            [sample.count.into(), sample.wall_ns(), sample.cpu_ns, sample.ready_ns, sample.wait_ns]
        {
            row.numbers([value]);
        }
        row.numbers([alloc_bytes]);
        let request = Some(request).filter(|request| request.span.0 != 0);
        row.texts(request.map(|request| request.trace.to_string()).as_deref());
        row.texts(request.map(|request| request.span.to_string()).as_deref());
        row.texts(Some(tables.string(name)).filter(|name| request.is_some() || !name.is_empty()));
        row.numbers([live_bytes]);
        let part = |measure| task.filter(|task| task.measure == measure);
        for measure in [Measure::Awaiting, Measure::Queued] {
            row.numbers([part(measure).map_or(0, |task| task.time_ns)]);
        }
        row.texts(part(Measure::Awaiting).map(|_| catalog.await_kind(stack).name()));
        let amounts = [sample.wall_ns(), alloc_bytes, task.map_or(0, |task| task.time_ns)];
        self.held = amounts.into_iter().fold(self.held, u64::saturating_add);
        row.end_row()
    }

    pub fn count(&mut self, count: &RequestCount, epoch: &Epoch<'_>) -> Result<()> {
        self.start_row(count.time_ns, epoch);
        let row = &mut self.columns;
        row.texts([epoch.batch().tables.string(count.name)]);
        for value in [count.band.middle_ns(), count.count, count.errors] {
            row.numbers([value]);
        }
        self.held = self.held.saturating_add(count.count);
        row.end_row()
    }

    pub fn wait(&mut self, wait: &LockWait, epoch: &Epoch<'_>) -> Result<()> {
        self.start_row(wait.start_ns, epoch);
        let (row, catalog) = (&mut self.columns, epoch.catalog());
        row.numbers([wait.span().to_ns / 1000]);
        row.texts([wait.kind.name()]);
        for is_await in [false, true] {
            row.numbers([if wait.kind.is_await() == is_await { wait.weight_ns } else { 0 }]);
        }
        row.numbers(wait.is_exact.then_some(wait.wait_ns));
        for party in [wait.waiter, wait.holder] {
            let thread = Some(catalog.thread(party.thread)).filter(|thread| thread.tid != 0);
            row.texts(thread.map(|thread| &*thread.name));
            row.numbers(thread.map(|thread| thread.tid.into()));
            let stack = Some(party.stack).filter(|&stack| stack != Default::default());
            row.texts(stack.map(|stack| blame(catalog, stack)));
            let frames = Vec::from_iter(stack.into_iter().flat_map(|stack| catalog.frames(stack)));
            row.texts(frames.into_iter().rev().map(|frame| &*frame.function));
            let contexts = catalog.values(party.context);
            row.texts(contexts.iter().map(|context| context.0));
            row.texts(contexts.iter().map(|context| context.1));
            let request = catalog.request(party.request);
            row.texts((request.span.0 != 0).then(|| request.trace.to_string()).as_deref());
            row.texts(Some(&*request.name).filter(|name| !name.is_empty()));
        }
        self.held = self.held.saturating_add(wait.weight_ns);
        row.end_row()
    }

    pub fn tick(&mut self, tick: &Tick, epoch: &Epoch<'_>) -> Result<()> {
        self.start_row(tick.time_ns, epoch);
        let row = &mut self.columns;
        row.numbers(tick.memory.map(|memory| memory.resident));
        row.numbers(tick.memory.map(|memory| memory.virtual_size));
        row.numbers(tick.memory.map(|memory| memory.peak_resident));
        row.numbers([tick.cpu_ns]);
        row.numbers([tick.profiler_ns]);
        let memory = tick.memory.unwrap_or_default();
        let cgroup = tick.cgroup.map_or(0, |cgroup| cgroup.used);
        for bytes in [memory.anonymous, memory.file_backed, memory.heap, cgroup] {
            row.numbers((bytes > 0).then_some(bytes));
        }
        row.numbers([tick.throttled_ns]);
        row.numbers(tick.cgroup.map(|cgroup| cgroup.limit).filter(|&limit| limit > 0));
        row.numbers([tick.minor_faults]);
        row.numbers([tick.major_faults]);
        self.held = self.held.saturating_add(tick.cpu_ns).saturating_add(tick.profiler_ns);
        row.end_row()
    }

    pub fn finish(self, more: Option<KeyValue>) -> Result<W> {
        let pairs = [("sprofile.schema", 1), (super::held::AMOUNT_KEY, self.held)];
        let pairs = pairs.map(|(key, n)| KeyValue::new(key.into(), n.to_string()));
        self.columns.finish(pairs.into_iter().chain(more).collect())
    }
}
