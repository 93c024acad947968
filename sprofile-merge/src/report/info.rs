//! What the logs are: who was recorded, how, and what the recorder had to say.

use super::figures::{self, Scope, Time};
use super::{Page, Report, Tone};
use crate::{Error, Keep, Logs, Measure, Query, Run, Span, text};
use foldhash::HashMap;
use serde::Serialize;
use sprofile_format::{Note, NoteKind};
use std::collections::BTreeMap;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// List every file and module
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Debug, Serialize)]
pub(super) struct NoteRow {
    time: Time,
    kind: &'static str,
    value: u64,
    text: String,
}

impl NoteRow {
    pub fn new(note: &Note) -> Self {
        let kind = match note.kind {
            NoteKind::Loss => "loss",
            NoteKind::Degraded => "degraded",
            NoteKind::Interval => "interval",
            NoteKind::Deleted => "deleted",
            NoteKind::Paused => "paused",
            NoteKind::Resumed => "resumed",
            NoteKind::ReadyUnknown => "ready_unknown",
            NoteKind::HeapInterval => "heap_interval",
            NoteKind::Unloaded => "unloaded",
            NoteKind::Damaged => "damaged",
            _ => "other",
        };
        Self { time: Time(note.time_ns), kind, value: note.value, text: note.text.clone() }
    }

    fn describe(&self) -> String {
        let value = match self.kind {
            "loss" => format!(" of {}", text::count(self.value, "sample")),
            "deleted" => format!(" {}", text::count(self.value, "log")),
            "interval" => format!(" {}", text::duration(self.value)),
            _ => String::new(),
        };
        let line = format!("{} {}{value}: {}", text::date_time(self.time.0), self.kind, self.text);
        line.trim_end_matches([':', ' ']).into()
    }
}

#[derive(Debug, Serialize)]
struct ModuleRow {
    path: String,
    build_id: String,
    stripped: bool,
}

/// A run's header beyond who it is, as `info` and `dump` give it.
#[derive(Debug, Serialize)]
pub(super) struct Header {
    tags: BTreeMap<String, String>,
    started: Time,
    interval_ns: u64,
    mode: String,
    arch: String,
    cores: u32,
    recorder: String,
}

impl Header {
    pub fn new(header: &sprofile_format::Process) -> Self {
        let sprofile_format::Process {
            tags,
            started_ns,
            interval_ns,
            mode,
            arch,
            cores,
            recorder,
            ..
        } = header.clone();
        let (tags, started) = (tags.into_iter().collect(), Time(started_ns));
        Self { tags, started, interval_ns, mode, arch, cores, recorder }
    }
}

#[derive(Debug, Serialize)]
struct RunInfo {
    #[serde(rename = "process")]
    name: String,
    #[serde(rename = "run_id")]
    run: String,
    service: String,
    host: String,
    pid: u32,
    #[serde(flatten)]
    header: Header,
    #[serde(rename = "time")]
    from: Time,
    #[serde(rename = "end_time")]
    to: Time,
    ending: &'static str,
    epochs: usize,
    missing_epochs: u64,
    samples: u64,
    /// As the samples add up, and as the kernel counted.
    cpu_ns: u64,
    kernel_cpu_ns: u64,
    profiler_ns: u64,
    peak_resident_bytes: Option<u64>,
    files: Vec<String>,
    /// What earlier merges did to it.
    #[serde(rename = "merge_steps")]
    steps: Vec<String>,
    notes: Vec<NoteRow>,
    panics: Vec<String>,
    modules: Vec<ModuleRow>,
}

impl RunInfo {
    fn new(run: &Run, (samples, cpu_ns): (u64, u64)) -> Self {
        let numbered = run.epochs.keys().next_back().map_or(0, |&last| u64::from(last) + 1);
        let mut notes: Vec<_> = run.notes.iter().map(NoteRow::new).collect();
        notes.sort_by_key(|note| note.time);
        let modules = run.modules.iter().map(|module| ModuleRow {
            path: String::from_utf8_lossy(&module.path).into(),
            build_id: module.build_id_hex(),
            stripped: module.stripped,
        });
        Self {
            name: run.name.clone(),
            run: run.process.run.to_string(),
            service: run.header.service.clone(),
            host: run.header.host.clone(),
            pid: run.header.pid,
            header: Header::new(&run.header),
            from: Time(run.span().from_ns),
            to: Time(run.span().to_ns),
            ending: figures::ending(run),
            epochs: run.epochs.len(),
            missing_epochs: numbered - run.epochs.len() as u64,
            samples,
            cpu_ns,
            kernel_cpu_ns: run.cpu_ns,
            profiler_ns: run.profiler_ns,
            peak_resident_bytes: Some(run.peak_resident).filter(|&bytes| bytes > 0),
            files: run.sources.iter().cloned().collect(),
            steps: run.steps.iter().cloned().collect(),
            notes,
            panics: run.panics.iter().map(|(_, message)| message.clone()).collect(),
            modules: modules.collect(),
        }
    }

    fn render(&self, page: &mut Page, verbose: bool) {
        let Header { tags, interval_ns, mode, arch, cores, recorder, .. } = &self.header;
        page.heading(&format!("{}, run {}", self.name, self.run));
        let mut fact =
            |name: &str, text: &str| page.item(Tone::Plain, &format!("  {name:9}"), text);
        let span = Span::new(self.from.0, self.to.0);
        let (period, length) = (text::period(span), text::duration(span.duration_ns()));
        fact("time", &format!("{period} ({length}), {}", self.ending));
        let machine = [self.host.clone(), arch.clone(), text::count((*cores).into(), "core")];
        let how = [
            recorder.clone(),
            format!("mode {mode}"),
            format!("every {}", text::duration(*interval_ns)),
        ];
        for (name, parts) in [("host", machine), ("recorded", how)] {
            fact(name, &Vec::from_iter(parts.into_iter().filter(|p| !p.is_empty())).join(", "));
        }
        tags.iter().for_each(|(key, value)| fact("tag", &format!("{key}={value}")));
        let [cpu, kernel, own] =
            [self.cpu_ns, self.kernel_cpu_ns, self.profiler_ns].map(text::duration);
        fact(
            "cpu",
            &format!("{cpu} in the samples, {kernel} by the kernel, and {own} for the profiler"),
        );
        self.peak_resident_bytes
            .iter()
            .for_each(|&peak| fact("memory", &format!("{} at most", text::bytes(peak))));
        let (samples, epochs) =
            (text::count(self.samples, "sample"), text::count(self.epochs as u64, "epoch"));
        let missing =
            (self.missing_epochs > 0).then(|| format!(" ({} not read)", self.missing_epochs));
        fact("data", &format!("{samples} in {epochs}{}", missing.unwrap_or_default()));
        self.steps.iter().for_each(|step| fact("merged", step));
        self.notes.iter().for_each(|note| fact("note", &note.describe()));
        self.panics.iter().for_each(|message| fact("panic", message));

        let modules = self.modules.iter().map(|module| {
            let stripped = if module.stripped { " (stripped)" } else { "" };
            format!("{}{stripped} {}", module.path, module.build_id)
        });
        for (name, mut lines) in [("file", self.files.clone()), ("module", modules.collect())] {
            let omitted = figures::keep_top(&mut lines, if verbose { 0 } else { 5 });
            lines.extend((omitted > 0).then(|| format!("and {omitted} more; -v lists them")));
            lines.iter().for_each(|line| fact(name, line));
        }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Info {
    scope: Scope,
    runs: Vec<RunInfo>,
    #[serde(skip)]
    verbose: bool,
}

impl Info {
    pub fn new(logs: &Logs, query: &Query, options: &Options) -> Result<Self, Error> {
        let profile = query.profile(logs, Keep::PROCESS)?;
        let mut sums = HashMap::<_, crate::Totals>::default();
        for row in &profile.rows {
            *sums.entry(profile.catalog.process(row.process).run).or_default() += &row.totals;
        }
        let runs = profile.overview.runs.iter().map(|run| {
            let totals = sums.remove(&run.process.run).unwrap_or_default();
            RunInfo::new(run, (totals.samples(Measure::Wall), totals.get(Measure::Cpu)))
        });
        Ok(Self {
            scope: Scope::new(&profile.overview),
            runs: runs.collect(),
            verbose: options.verbose,
        })
    }
}

impl Report for Info {
    fn render(&self, page: &mut Page) {
        self.scope.render(page);
        self.runs.iter().for_each(|run| run.render(page, self.verbose));
    }
}
