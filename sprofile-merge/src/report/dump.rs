//! The records as JSON Lines.

use super::figures::Time;
use super::info::{Header, NoteRow};
use crate::{Epoch, Sink, WaitKind};
use serde::Serialize;
use serde_json::json;
use sprofile_format::{Ending, Event, Sample, SnapshotReason, State, Tick};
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
    /// Innermost first.
    stack: Vec<&'a str>,
}

/// Contexts and threads come from the epoch's own tables, so that following a log for weeks does
/// not gather them all.
fn describe<'a>(sample: &Sample, epoch: &mut Epoch<'a>) -> SampleRecord<'a> {
    let (tables, catalog, stack) =
        (&epoch.batch().tables, epoch.catalog(), epoch.stack(sample.stack));
    let (thread, activity) = (tables.thread(sample.thread), tables.activity(sample.activity));
    let mut context: Vec<_> =
        tables.values(sample.context).map(|(key, value)| Value { key, value }).collect();
    context.reverse();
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
        context,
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
