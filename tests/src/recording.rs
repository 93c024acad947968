//! Logs as plain rows, read without `sprofile-merge` so that each can check the other.

use sprofile_format::{
    Activity, Damage, Ending, Event, Item, Note, NoteKind, Party, Process, Reader, Sample,
    SnapshotReason, Tables, TaskSample, Tick,
};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// A sample with its ids looked up.
#[derive(Clone, Debug)]
pub struct Row {
    /// Its times and weights.
    pub sample: Sample,
    /// Its process.
    pub pid: u32,
    /// Its thread's name.
    pub thread: String,
    /// Demangled names, innermost first; empty where there is none.
    pub functions: Vec<String>,
    /// Module-relative addresses, innermost first.
    pub addresses: Vec<u64>,
    /// `value` or `key=value`, outermost first.
    pub contexts: Vec<String>,
    /// Its innermost request's name; empty if it has none.
    pub request: String,
    /// Its state and target.
    pub activity: Activity,
    /// The system call's name.
    pub syscall: String,
}

impl Row {
    fn new(sample: &Sample, pid: u32, tables: &Tables) -> Self {
        let name = |id| format!("{:#}", backtrace::SymbolName::new(tables.string(id).as_bytes()));
        let value = |(key, value): (&str, &str)| {
            if key.is_empty() { value.into() } else { format!("{key}={value}") }
        };
        let mut contexts: Vec<String> = tables.values(sample.context).map(value).collect();
        contexts.reverse();
        let activity = *tables.activity(sample.activity);
        Self {
            sample: *sample,
            pid,
            thread: tables.string(tables.thread(sample.thread).name).into(),
            functions: tables.frames(sample.stack).map(|frame| name(frame.function)).collect(),
            addresses: tables.frames(sample.stack).map(|frame| frame.address).collect(),
            contexts,
            request: tables.string(tables.request(sample.request).name).into(),
            activity,
            syscall: tables.string(activity.syscall).into(),
        }
    }

    /// Whether some frame's name contains `text`.
    pub fn calls(&self, text: &str) -> bool {
        self.functions.iter().any(|name| name.contains(text))
    }

    /// Whether one of its contexts is `text`.
    pub fn within(&self, text: &str) -> bool {
        self.contexts.iter().any(|context| context == text)
    }

    /// Whether it has a real stack that reaches its thread's first function.
    pub fn is_whole(&self) -> bool {
        self.functions.last().is_some_and(|root| !root.starts_with('['))
    }
}

/// Pending time with its ids looked up.
#[derive(Clone, Debug)]
pub struct TaskRow {
    /// Its times.
    pub task: TaskSample,
    /// Its await, contexts and request's name.
    pub at: Row,
    /// Who woke it.
    pub waker: Row,
}

impl TaskRow {
    fn new(task: &TaskSample, pid: u32, tables: &Tables) -> Self {
        let (mut at, mut waker) = (Sample::default(), Sample::default());
        (at.stack, at.context) = (task.stack, task.context);
        let Party { thread, stack, context, request, .. } = task.waker;
        (waker.thread, waker.stack, waker.context, waker.request) =
            (thread, stack, context, request);
        let at = Row { request: tables.string(task.name).into(), ..Row::new(&at, pid, tables) };
        Self { task: *task, at, waker: Row::new(&waker, pid, tables) }
    }
}

/// Everything in a folder of logs.
#[derive(Debug, Default)]
pub struct Recording {
    /// The files, in the order that each run wrote them.
    pub files: Vec<PathBuf>,
    /// The samples.
    pub rows: Vec<Row>,
    /// The ticks.
    pub ticks: Vec<Tick>,
    /// The notes.
    pub notes: Vec<Note>,
    /// Each snapshot's reason, message and threads.
    pub snapshots: Vec<(SnapshotReason, String, Vec<Row>)>,
    /// Changes in the heap, each with its place in `epochs` and where it was allocated.
    pub heap: Vec<(usize, Row, sprofile_format::HeapChange)>,
    /// Pending time.
    pub tasks: Vec<TaskRow>,
    /// Events of other kinds.
    pub events: Vec<Event>,
    /// Each epoch's process, ending and last time.
    pub epochs: Vec<(Process, Ending, u64)>,
    /// What could not be read.
    pub damage: Vec<Damage>,
}

impl Recording {
    /// Reads every `.sprof` file in `dir`, which need not exist.
    pub fn read(dir: &Path) -> Self {
        let paths = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
        let mut files: Vec<PathBuf> = paths
            .filter(|path| path.extension().is_some_and(|extension| extension == "sprof"))
            .collect();
        files.sort_by_key(|path| {
            let mut parts = path.file_stem().unwrap().to_str().unwrap().rsplit('-');
            (parts.next().and_then(|number| number.parse::<u32>().ok()), path.clone())
        });
        let mut recording = Self::default();
        // Retention may delete a file of a host that is still running.
        files.iter().flat_map(File::open).for_each(|file| recording.add(file));
        Self { files, ..recording }
    }

    fn add(&mut self, file: File) {
        // On a busy machine, a live log can grow faster than it is read.
        let length = file.metadata().unwrap().len();
        let mut reader = Reader::new(std::io::Read::take(file, length));
        while let Some(item) = reader.read().unwrap() {
            let Item::Batch(batch) = item else {
                self.damage.extend(if let Item::Damage(damage) = item {
                    Some(damage)
                } else {
                    None
                });
                continue;
            };
            let row = |sample| Row::new(sample, batch.process.pid, &batch.tables);
            self.rows.extend(batch.samples.iter().map(row));
            self.ticks.extend(&batch.ticks);
            let epoch = self.epochs.len();
            self.epochs
                .extend(batch.ending.map(|ending| (batch.process.clone(), ending, batch.time_ns)));
            for event in &batch.events {
                match event {
                    Event::Note(note) => self.notes.push(note.clone()),
                    Event::Snapshot(taken) => self.snapshots.push((
                        taken.reason,
                        taken.message.clone(),
                        taken.threads.iter().map(row).collect(),
                    )),
                    Event::Heap(change) => {
                        let mut place = Sample::default();
                        (place.thread, place.stack, place.context) =
                            (change.thread, change.stack, change.context);
                        self.heap.push((
                            epoch,
                            Row::new(&place, batch.process.pid, &batch.tables),
                            *change,
                        ));
                    }
                    Event::Task(task) => {
                        self.tasks.push(TaskRow::new(task, batch.process.pid, &batch.tables))
                    }
                    other => self.events.push(other.clone()),
                }
            }
        }
    }

    fn seconds(&self, keep: impl Fn(&Row) -> bool, weight: fn(&Sample) -> u64) -> f64 {
        self.rows.iter().filter(|row| keep(row)).map(|row| weight(&row.sample)).sum::<u64>() as f64
            / 1e9
    }

    /// Seconds of CPU time in the rows that `keep` accepts.
    pub fn cpu(&self, keep: impl Fn(&Row) -> bool) -> f64 {
        self.seconds(keep, |sample| sample.cpu_ns)
    }

    /// Seconds of ready time.
    pub fn ready(&self, keep: impl Fn(&Row) -> bool) -> f64 {
        self.seconds(keep, |sample| sample.ready_ns)
    }

    /// Seconds of wait time.
    pub fn wait(&self, keep: impl Fn(&Row) -> bool) -> f64 {
        self.seconds(keep, |sample| sample.wait_ns)
    }

    /// Seconds of all three.
    pub fn wall(&self, keep: impl Fn(&Row) -> bool) -> f64 {
        self.seconds(keep, Sample::wall_ns)
    }

    /// Seconds that tasks were awaiting or queued.
    pub fn pending(&self, keep: impl Fn(&TaskRow) -> bool) -> f64 {
        let rows = self.tasks.iter().filter(|row| keep(row));
        rows.map(|row| row.task.awaiting_ns + row.task.queued_ns).sum::<u64>() as f64 / 1e9
    }

    /// The samples that the signal handler took.
    pub fn cpu_samples(&self) -> impl Iterator<Item = &Row> {
        let is_marker = |row: &Row| matches!(&row.functions[..], [only] if only.starts_with('['));
        self.rows
            .iter()
            .filter(move |row| row.sample.count > 0 && row.sample.cpu_ns > 0 && !is_marker(row))
    }

    /// The texts of one kind of note.
    pub fn notes_of(&self, kind: NoteKind) -> Vec<&str> {
        self.notes.iter().filter(|note| note.kind == kind).map(|note| note.text.as_str()).collect()
    }

    /// How the last epoch ended.
    pub fn ending(&self) -> Ending {
        self.epochs.last().expect("there is no log").1
    }
}
