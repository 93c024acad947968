//! What the logs are: who was recorded, how, and what the recorder had to say.

use super::figures::{self, Scope, Time};
use crate::{Error, Keep, Logs, Measure, Query, Run, human};
use foldhash::HashMap;
use serde::Serialize;
use sprofile_format::{Note, NoteKind, Process};
use std::collections::BTreeMap;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// List every file and module
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Debug, Serialize)]
pub(crate) struct NoteRow {
    pub time: Time,
    pub kind: &'static str,
    pub value: u64,
    pub text: String,
}

impl NoteRow {
    #[deny(clippy::wildcard_enum_match_arm)]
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
            NoteKind::TickLocked => "tick_locked",
            NoteKind::Damaged => "damaged",
            NoteKind::Other | _ => "other",
        };
        Self { time: Time(note.time_ns), kind, value: note.value, text: note.text.clone() }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct ModuleRow {
    pub path: String,
    pub build_id: String,
    pub stripped: bool,
}

/// A run's header beyond who it is, as `info` and `dump` give it.
#[derive(Debug, Serialize)]
pub(crate) struct Header {
    pub tags: BTreeMap<String, String>,
    pub started: Time,
    pub interval_ns: u64,
    pub mode: String,
    pub arch: String,
    pub cores: u32,
    pub recorder: String,
}

impl Header {
    pub fn new(header: &Process) -> Self {
        let Process { interval_ns, mode, arch, cores, recorder, .. } = header.clone();
        let (tags, started) = (header.tags.iter().cloned().collect(), Time(header.started_ns));
        Self { tags, started, interval_ns, mode, arch, cores, recorder }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct RunInfo {
    #[serde(rename = "process")]
    pub name: String,
    #[serde(rename = "run_id")]
    pub run: String,
    pub service: String,
    pub host: String,
    pub pid: u32,
    #[serde(flatten)]
    pub header: Header,
    #[serde(rename = "time")]
    pub from: Time,
    #[serde(rename = "end_time")]
    pub to: Time,
    pub ending: &'static str,
    pub epochs: usize,
    pub missing_epochs: u64,
    pub samples: u64,
    /// As the samples add up, and as the kernel counted.
    pub cpu_ns: u64,
    pub kernel_cpu_ns: u64,
    pub profiler_ns: u64,
    pub peak_resident_bytes: Option<u64>,
    pub files: Vec<String>,
    /// What earlier merges did to it.
    #[serde(rename = "merge_steps")]
    pub steps: Vec<String>,
    pub notes: Vec<NoteRow>,
    pub panics: Vec<String>,
    pub modules: Vec<ModuleRow>,
}

impl RunInfo {
    fn new(run: &Run, (samples, cpu_ns): (u64, u64)) -> Self {
        let numbered = run.epochs.keys().next_back().map_or(0, |&last| u64::from(last) + 1);
        let mut notes: Vec<_> = run.notes.iter().map(NoteRow::new).collect();
        notes.sort_by_key(|note| note.time);
        let modules = run.modules.iter().map(|module| ModuleRow {
            path: String::from_utf8_lossy(&module.path).into(),
            build_id: human::hex(&module.build_id),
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
}

#[derive(Debug, Serialize)]
pub(crate) struct Info {
    pub scope: Scope,
    pub runs: Vec<RunInfo>,
    #[serde(skip)]
    pub verbose: bool,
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
