//! The records as JSON Lines.

use super::figures::Time;
use super::info::{Header, NoteRow};
use crate::{Epoch, Sink, WaitKind};
use serde::Serialize;
use serde_json::json;
use sprofile_format::{
    ContextId, Ending, Event, Party, RequestId, Sample, SnapshotReason, State, Tables, Tick,
};
use std::io::{self, Write};

/// A sink that writes each record as a line.
pub(crate) struct Dump<W> {
    out: W,
    result: io::Result<()>,
}

/// What every line starts with.
#[derive(Serialize)]
struct Line<'a, T> {
    r#type: &'static str,
    run: String,
    service: &'a str,
    pid: u32,
    #[serde(flatten)]
    record: T,
}

#[derive(Serialize)]
struct Value<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    key: &'a str,
    value: &'a str,
}

#[derive(Serialize)]
struct SampleRecord<'a> {
    start: Time,
    time: Time,
    thread: &'a str,
    tid: u32,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<WaitKind>,
    #[serde(skip_serializing_if = "str::is_empty")]
    syscall: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    futex: Option<String>,
    cpu_ns: u64,
    ready_ns: u64,
    wait_ns: u64,
    count: u32,
    stuck_ns: u64,
    /// Outermost first.
    context: Vec<Value<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<serde_json::Value>,
    /// Innermost first.
    stack: Vec<&'a str>,
}

fn values(tables: &Tables, context: ContextId) -> Vec<Value<'_>> {
    let mut values: Vec<_> =
        tables.values(context).map(|(key, value)| Value { key, value }).collect();
    values.reverse();
    values
}

fn request(tables: &Tables, id: RequestId) -> Option<serde_json::Value> {
    let request = Some(tables.request(id)).filter(|_| id != RequestId::NONE)?;
    Some(json!({
        "trace": request.trace.to_string(),
        "span": request.span.to_string(),
        "parent": (request.parent.0 != 0).then(|| request.parent.to_string()),
        "name": tables.string(request.name),
        "start_ns": request.start_ns,
    }))
}

fn party(party: Party, epoch: &mut Epoch<'_>) -> Option<serde_json::Value> {
    let (tables, catalog) = (&epoch.batch().tables, epoch.catalog());
    let thread = Some(tables.thread(party.thread)).filter(|_| party != Party::default())?;
    let stack: Vec<_> = catalog.frames(epoch.stack(party.stack)).map(|f| &*f.function).collect();
    Some(json!({
        "thread": tables.string(thread.name),
        "tid": thread.tid,
        "context": values(tables, party.context),
        "request": request(tables, party.request),
        "stack": stack,
    }))
}

/// Contexts and threads come from the epoch's own tables, so that following a log for weeks does
/// not gather them all.
fn describe<'a>(sample: &Sample, epoch: &mut Epoch<'a>) -> SampleRecord<'a> {
    let (tables, catalog, stack) =
        (&epoch.batch().tables, epoch.catalog(), epoch.stack(sample.stack));
    let (thread, activity) = (tables.thread(sample.thread), tables.activity(sample.activity));
    let (state, blocked) = match activity.state {
        State::Running => ("running", false),
        State::Ready => ("ready", false),
        State::Sleeping => ("sleeping", true),
        State::DiskWait => ("disk", true),
        State::Stopped => ("stopped", true),
        _ => ("unknown", false),
    };
    SampleRecord {
        start: Time(sample.start_ns),
        time: Time(sample.end_ns),
        thread: tables.string(thread.name),
        tid: thread.tid,
        state,
        kind: blocked.then(|| catalog.wait_kind(stack, epoch.activity(sample.activity))),
        syscall: tables.string(activity.syscall),
        futex: (activity.address != 0).then(|| format!("{:#x}", activity.address)),
        cpu_ns: sample.cpu_ns,
        ready_ns: sample.ready_ns,
        wait_ns: sample.wait_ns,
        count: sample.count,
        stuck_ns: sample.stuck_ns,
        context: values(tables, sample.context),
        request: request(tables, sample.request),
        label: catalog.label(stack),
        stack: catalog.frames(stack).map(|frame| &*frame.function).collect(),
    }
}

impl<W: Write> Dump<W> {
    pub fn new(out: W) -> Self {
        Self { out, result: Ok(()) }
    }

    /// Flushes the output, or says why an earlier line could not be written.
    pub fn flush(&mut self) -> io::Result<()> {
        std::mem::replace(&mut self.result, Ok(())).and_then(|()| self.out.flush())
    }

    fn put(&mut self, r#type: &'static str, epoch: &Epoch<'_>, record: impl Serialize) {
        if self.result.is_ok() {
            let (run, process) = (epoch.batch().epoch.run.to_string(), &epoch.batch().process);
            let line = Line { r#type, run, service: &process.service, pid: process.pid, record };
            let text = serde_json::to_string(&line).map_err(io::Error::from);
            self.result =
                text.and_then(|text| writeln!(self.out, "{}", crate::text::escape_json(&text)));
        }
    }
}

impl<W: Write + Send> Sink for Dump<W> {
    fn begin(&mut self, epoch: &mut Epoch<'_>) {
        let batch = epoch.batch();
        let steps = batch.derivation.as_ref().map(|derivation| &derivation.steps);
        let (number, process) = (batch.epoch.number, Header::new(&batch.process));
        let record =
            json!({"epoch": number, "file": epoch.source(), "process": process, "steps": steps});
        self.put("epoch", epoch, record);
    }

    fn sample(&mut self, sample: &Sample, epoch: &mut Epoch<'_>) {
        let record = describe(sample, epoch);
        self.put("sample", epoch, record);
    }

    fn tick(&mut self, tick: &Tick, epoch: &mut Epoch<'_>) {
        let record = json!({
            "time": Time(tick.time_ns),
            "cpu_ns": tick.cpu_ns,
            "profiler_ns": tick.profiler_ns,
            "resident_bytes": tick.memory.map(|memory| memory.resident),
            "virtual_bytes": tick.memory.map(|memory| memory.virtual_size),
            "peak_resident_bytes": tick.memory.map(|memory| memory.peak_resident),
            "anonymous_bytes": tick.memory.map(|memory| memory.anonymous),
            "file_backed_bytes": tick.memory.map(|memory| memory.file_backed),
            "heap_bytes": tick.memory.map(|memory| memory.heap),
            "minor_faults": tick.minor_faults,
            "major_faults": tick.major_faults,
            "cgroup_used_bytes": tick.cgroup.map(|cgroup| cgroup.used),
            "cgroup_limit_bytes": tick.cgroup.map(|cgroup| cgroup.limit).filter(|&limit| limit > 0),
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
                let place = describe(&crate::aggregate::place(change), epoch);
                let record = json!({
                    "time": place.time,
                    "thread": place.thread,
                    "tid": place.tid,
                    "alloc_bytes": change.allocated,
                    "count": change.samples,
                    "live_change_bytes": change.live,
                    "context": place.context,
                    "stack": place.stack,
                });
                self.put("heap", epoch, record);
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
                let record = json!({
                    "request": request(&epoch.batch().tables, end.request),
                    "duration_ns": end.duration_ns,
                    "weight": end.weight_milli as f64 / 1000.0,
                });
                self.put("request", epoch, record);
            }
            Event::Task(task) => {
                let record = json!({
                    "start": Time(task.start_ns),
                    "time": Time(task.end_ns),
                    "awaiting_ns": task.awaiting_ns,
                    "queued_ns": task.queued_ns,
                    "count": task.count,
                    "context": values(&epoch.batch().tables, task.context),
                    "request": request(&epoch.batch().tables, task.request),
                });
                self.put("task", epoch, record);
            }
            Event::Lock(wait) => {
                let record = json!({
                    "start": Time(wait.start_ns),
                    "serial": wait.serial,
                    "lock": format!("{:#x}", wait.lock),
                    "kind": crate::work::kind_name(wait.kind),
                    "wait_ns": wait.wait_ns,
                    "weight_ns": wait.weight_ns,
                    "ongoing": wait.ongoing,
                    "waiter": party(wait.waiter, epoch),
                    "holder": party(wait.holder, epoch),
                });
                self.put("lock", epoch, record);
            }
            _ => {}
        }
    }

    fn end(&mut self, ending: Ending, epoch: &mut Epoch<'_>) {
        let (batch, ending) = (epoch.batch(), super::figures::ending_name(ending));
        let record =
            json!({"time": Time(batch.time_ns), "epoch": batch.epoch.number, "ending": ending});
        self.put("end", epoch, record);
    }

    fn is_done(&self) -> bool {
        self.result.is_err()
    }
}
