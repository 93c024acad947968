//! The records as JSON Lines, with the names and meanings of the Parquet tables' columns.

use crate::analysis::figures::{self, Time};
use crate::analysis::info::{Header, NoteRow};
use crate::{Epoch, Sink, StackRef, ThreadState, WaitKind};
use serde::Serialize;
use serde_json::json;
use sprofile_format::{
    ContextId, Ending, Event, Party, RequestId, Sample, SnapshotReason, Tables, ThreadId, Tick,
};
use std::io::{self, Write};

/// A sink that writes each record as a line.
pub(crate) struct JsonLines<W> {
    out: W,
    result: io::Result<()>,
}

/// What every line starts with.
#[derive(Serialize)]
struct Line<'a, T> {
    r#type: &'static str,
    run_id: String,
    service: &'a str,
    host: &'a str,
    pid: u32,
    #[serde(flatten)]
    record: T,
}

#[derive(Serialize)]
struct Value<'a> {
    key: &'a str,
    value: &'a str,
}

/// All null outside a request.
#[derive(Default, Serialize)]
struct InRequest<'a> {
    request_id: Option<String>,
    span_id: Option<String>,
    parent_span_id: Option<String>,
    request_name: Option<&'a str>,
    request_started: Option<Time>,
}

/// Who did something, and where.
#[derive(Serialize)]
struct Place<'a> {
    thread: Option<&'a str>,
    tid: Option<u32>,
    contexts: Vec<Value<'a>>,
    #[serde(flatten)]
    request: InRequest<'a>,
    label: Option<&'a str>,
    leaf: Option<&'a str>,
    stack: Vec<&'a str>,
}

#[derive(Serialize)]
struct SampleRecord<'a> {
    time: Time,
    end_time: Time,
    state: &'static str,
    wait_kind: Option<WaitKind>,
    syscall: Option<&'a str>,
    futex: Option<String>,
    samples: u32,
    wall_ns: u64,
    cpu_ns: u64,
    ready_ns: u64,
    wait_ns: u64,
    stuck_ns: u64,
    #[serde(flatten)]
    place: Place<'a>,
}

/// The fields of both, as one object.
#[derive(Serialize)]
struct Both<A, B> {
    #[serde(flatten)]
    first: A,
    #[serde(flatten)]
    second: B,
}

/// Outermost first.
fn values(tables: &Tables, context: ContextId) -> Vec<Value<'_>> {
    let mut values: Vec<_> =
        tables.values(context).map(|(key, value)| Value { key, value }).collect();
    values.reverse();
    values
}

fn request(tables: &Tables, id: RequestId) -> InRequest<'_> {
    let request = tables.request(id);
    if request.span.0 == 0 {
        let request_name = Some(tables.string(request.name)).filter(|name| !name.is_empty());
        return InRequest { request_name, ..InRequest::default() };
    }
    InRequest {
        request_id: Some(request.trace.to_string()),
        span_id: Some(request.span.to_string()),
        parent_span_id: (request.parent.0 != 0).then(|| request.parent.to_string()),
        request_name: Some(tables.string(request.name)),
        request_started: Some(Time(request.start_ns)),
    }
}

/// Contexts and threads come from the epoch's own tables, so that following a log for weeks does
/// not gather them all.
fn place<'a>(
    (thread, context, in_request): (ThreadId, ContextId, RequestId),
    stack: StackRef,
    epoch: &Epoch<'a>,
) -> Place<'a> {
    let (tables, catalog) = (&epoch.batch().tables, epoch.catalog());
    let thread = (thread != ThreadId::NONE).then(|| tables.thread(thread));
    let mut names: Vec<_> = catalog.frames(stack).map(|frame| &*frame.function).collect();
    names.reverse();
    Place {
        thread: thread.map(|thread| tables.string(thread.name)),
        tid: thread.map(|thread| thread.tid),
        contexts: values(tables, context),
        request: request(tables, in_request),
        label: catalog.label(stack),
        leaf: names.last().copied(),
        stack: names,
    }
}

fn party<'a>(party: Party, epoch: &mut Epoch<'a>) -> Option<Place<'a>> {
    let who = (party.thread, party.context, party.request);
    (party != Party::default()).then(|| place(who, epoch.stack(party.stack), epoch))
}

fn describe<'a>(sample: &Sample, epoch: &mut Epoch<'a>) -> SampleRecord<'a> {
    let (tables, catalog, stack) =
        (&epoch.batch().tables, epoch.catalog(), epoch.stack(sample.stack));
    let activity = tables.activity(sample.activity);
    let state = ThreadState::of(sample, activity.state);
    // A snapshot's threads have a state and no time.
    let blocked = sample.wait_ns > 0 || !matches!(state, ThreadState::Running | ThreadState::Ready);
    SampleRecord {
        time: Time(sample.start_ns),
        end_time: Time(sample.end_ns),
        state: state.name(),
        wait_kind: blocked.then(|| catalog.wait_kind(stack, epoch.activity(sample.activity))),
        syscall: Some(tables.string(activity.syscall)).filter(|name| !name.is_empty()),
        futex: (activity.address != 0).then(|| format!("{:#x}", activity.address)),
        samples: sample.count,
        wall_ns: sample.wall_ns(),
        cpu_ns: sample.cpu_ns,
        ready_ns: sample.ready_ns,
        wait_ns: sample.wait_ns,
        stuck_ns: sample.stuck_ns,
        place: place((sample.thread, sample.context, sample.request), stack, epoch),
    }
}

impl<W: Write> JsonLines<W> {
    pub fn new(out: W) -> Self {
        Self { out, result: Ok(()) }
    }

    /// Flushes the output, or says why an earlier line could not be written.
    pub fn flush(&mut self) -> io::Result<()> {
        std::mem::replace(&mut self.result, Ok(())).and_then(|()| self.out.flush())
    }

    fn put(&mut self, r#type: &'static str, epoch: &Epoch<'_>, record: impl Serialize) {
        if self.result.is_ok() {
            let (run_id, process) = (epoch.batch().epoch.run.to_string(), &epoch.batch().process);
            let (service, host, pid) = (&process.service, &process.host, process.pid);
            let line = Line { r#type, run_id, service, host, pid, record };
            let text = serde_json::to_string(&line).map_err(io::Error::from);
            self.result =
                text.and_then(|text| writeln!(self.out, "{}", crate::human::escape_json(&text)));
        }
    }
}

impl<W: Write + Send> Sink for JsonLines<W> {
    fn begin(&mut self, epoch: &mut Epoch<'_>) {
        let batch = epoch.batch();
        let steps = batch.derivation.as_ref().map(|derivation| &derivation.steps);
        let first = json!({"epoch": batch.epoch.number, "file": epoch.source(), "merge_steps": steps.map_or(&[][..], |steps| steps)});
        self.put("epoch", epoch, Both { first, second: Header::new(&batch.process) });
    }

    fn sample(&mut self, sample: &Sample, epoch: &mut Epoch<'_>) {
        let record = describe(sample, epoch);
        self.put("sample", epoch, record);
    }

    fn tick(&mut self, tick: &Tick, epoch: &mut Epoch<'_>) {
        // The log has 0 for what is unknown.
        let known = |bytes: &u64| *bytes > 0;
        let record = json!({
            "time": Time(tick.time_ns),
            "cpu_ns": tick.cpu_ns,
            "profiler_ns": tick.profiler_ns,
            "resident_bytes": tick.memory.map(|memory| memory.resident),
            "virtual_bytes": tick.memory.map(|memory| memory.virtual_size),
            "peak_resident_bytes": tick.memory.map(|memory| memory.peak_resident),
            "anonymous_bytes": tick.memory.map(|memory| memory.anonymous).filter(known),
            "file_backed_bytes": tick.memory.map(|memory| memory.file_backed).filter(known),
            "heap_bytes": tick.memory.map(|memory| memory.heap).filter(known),
            "minor_faults": tick.minor_faults,
            "major_faults": tick.major_faults,
            "cgroup_used_bytes": tick.cgroup.map(|cgroup| cgroup.used).filter(known),
            "cgroup_limit_bytes": tick.cgroup.map(|cgroup| cgroup.limit).filter(known),
            "throttled_ns": tick.throttled_ns,
        });
        self.put("tick", epoch, record);
    }

    fn event(&mut self, event: &Event, epoch: &mut Epoch<'_>) {
        match event {
            Event::Note(note) => self.put("note", epoch, NoteRow::new(note)),
            Event::Snapshot(snapshot) => {
                let reason = match snapshot.reason {
                    SnapshotReason::Start => "start",
                    SnapshotReason::Stop => "stop",
                    SnapshotReason::Panic => "panic",
                    _ => "request",
                };
                let threads: Vec<_> = snapshot.threads.iter().map(|t| describe(t, epoch)).collect();
                let (time, message) = (Time(snapshot.time_ns), &snapshot.message);
                let record =
                    json!({"time": time, "reason": reason, "message": message, "threads": threads});
                self.put("snapshot", epoch, record);
            }
            Event::Heap(change) => {
                let who = (change.thread, change.context, change.request);
                let second = place(who, epoch.heap_stack(change.stack), epoch);
                let first = json!({
                    "time": Time(change.time_ns),
                    "alloc_bytes": change.allocated,
                    "samples": change.samples,
                    "live_change_bytes": change.live,
                });
                self.put("heap", epoch, Both { first, second });
            }
            Event::Thread(update) => {
                let tables = &epoch.batch().tables;
                let record = json!({
                    "time": Time(update.time_ns),
                    "thread": tables.string(tables.thread(update.thread).name),
                    "tid": tables.thread(update.thread).tid,
                    "voluntary_switches": update.voluntary_switches,
                    "involuntary_switches": update.involuntary_switches,
                    "exited": update.exited,
                });
                self.put("thread", epoch, record);
            }
            Event::RequestEnd(end) => {
                let tables = &epoch.batch().tables;
                let start_ns = tables.request(end.request).start_ns;
                let first = json!({
                    "time": Time(start_ns),
                    "end_time": Time(start_ns.saturating_add(end.duration_ns)),
                    "duration_ns": end.duration_ns,
                    "weight": end.weight_milli as f64 / 1000.0,
                });
                self.put("request", epoch, Both { first, second: request(tables, end.request) });
            }
            Event::RequestCount(count) => {
                let record = json!({
                    "time": Time(count.time_ns),
                    "request_name": epoch.batch().tables.string(count.name),
                    "duration_ns": count.band.middle_ns(),
                    "count": count.count,
                    "errors": count.errors,
                });
                self.put("request_count", epoch, record);
            }
            Event::Task(task) => {
                let (tables, awaited) = (&epoch.batch().tables, epoch.awaited(task));
                let name = |id| Some(tables.string(id)).filter(|name| !name.is_empty());
                let first = json!({
                    "time": Time(task.start_ns),
                    "end_time": Time(task.end_ns),
                    "awaiting_ns": task.awaiting_ns,
                    "queued_ns": task.queued_ns,
                    "samples": task.count,
                    "await_kind": awaited.kind,
                    "route": name(task.route),
                    "pending": task.pending,
                    "age_ns": task.age_ns,
                    "waker": party(task.waker, epoch),
                });
                let mut second =
                    place((ThreadId::NONE, task.context, task.request), awaited.chain, epoch);
                second.request.request_name = name(task.name);
                self.put("task", epoch, Both { first, second });
            }
            Event::Lock(wait) => {
                let record = json!({
                    "time": Time(wait.start_ns),
                    "end_time": Time(wait.start_ns.saturating_add(wait.wait_ns)),
                    "serial": wait.serial,
                    "address": format!("{:#x}", wait.lock),
                    "lock_kind": crate::aggregate::work::locks::Wanted::of(wait, epoch).name(),
                    "wait_ns": wait.wait_ns,
                    "weight_ns": wait.weight_ns,
                    "ongoing": wait.ongoing,
                    "exact": wait.source != sprofile_format::WaitSource::Ticks,
                    "waiter": party(wait.waiter, epoch),
                    "holder": party(wait.holder, epoch),
                });
                self.put("lock", epoch, record);
            }
        }
    }

    fn end(&mut self, ending: Ending, epoch: &mut Epoch<'_>) {
        let (batch, ending) = (epoch.batch(), figures::ending_name(ending));
        let record =
            json!({"time": Time(batch.time_ns), "epoch": batch.epoch.number, "ending": ending});
        self.put("end", epoch, record);
    }

    fn is_done(&self) -> bool {
        self.result.is_err()
    }
}
