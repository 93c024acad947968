//! The logs being served, opened afresh whenever they change.

use crate::viewer::{Subject, summary};
use crate::{Dimension, Error, Logs, Measure, Moment, Query};
use std::collections::BTreeSet;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// What `serve` was asked to show.
pub(crate) struct ServedLogs {
    paths: Vec<PathBuf>,
    jobs: Option<u16>,
    query: Query,
    measure: Measure,
    by: Vec<Dimension>,
    /// Held while summarising, which uses every core anyway.
    open: Mutex<Open>,
}

struct Open {
    version: u64,
    logs: Logs,
    /// The summary of everything, which each load of the page asks for.
    whole: Option<Vec<u8>>,
}

/// The part of the logs that the page wants in more detail.
#[derive(Default, PartialEq)]
pub(super) struct Part {
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
    pub runs: Vec<String>,
}

fn stamp(path: &Path, seen: &mut BTreeSet<PathBuf>, hasher: &mut DefaultHasher) {
    let (Ok(metadata), Ok(real)) = (fs::metadata(path), fs::canonicalize(path)) else { return };
    if metadata.is_file() {
        (path, metadata.len(), metadata.modified().ok()).hash(hasher);
    } else if seen.insert(real) {
        let entries = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        entries.collect::<BTreeSet<_>>().iter().for_each(|entry| stamp(entry, seen, hasher));
    }
}

/// Changes when any input does. A stream cannot be read twice, so with one it never changes.
fn version(paths: &[PathBuf]) -> u64 {
    let stream = |path: &PathBuf| {
        path == Path::new("-") || fs::metadata(path).is_ok_and(|m| !m.is_file() && !m.is_dir())
    };
    let (mut seen, mut hasher) = (BTreeSet::new(), DefaultHasher::new());
    if !paths.iter().any(stream) {
        paths.iter().for_each(|path| stamp(path, &mut seen, &mut hasher));
    }
    hasher.finish()
}

fn open(paths: &[PathBuf], jobs: Option<u16>, measure: Measure) -> Result<Open, Error> {
    let version = version(paths);
    let mut logs = Logs::open_as(paths, Some(measure))?;
    if let Some(jobs) = jobs {
        logs.set_threads(jobs.into());
    }
    Ok(Open { version, logs, whole: None })
}

impl ServedLogs {
    pub fn open(
        paths: Vec<PathBuf>,
        jobs: Option<u16>,
        query: Query,
        measure: Measure,
        by: Vec<Dimension>,
    ) -> Result<Self, Error> {
        let open = open(&paths, jobs, measure)?;
        query.filter.range(&open.logs)?;
        Ok(Self { paths, jobs, query, measure, by, open: open.into() })
    }

    /// What opening the logs turned up.
    pub fn notices(&self) -> Vec<crate::Notice> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner).logs.notices()
    }

    pub(super) fn version(&self) -> u64 {
        version(&self.paths)
    }

    pub(super) fn summary(&self, part: Part) -> Result<Vec<u8>, Error> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let is_whole = part == Part::default();
        // A part is cut from the logs that the page's overview shows.
        if is_whole && open.version != self.version() {
            *open = self::open(&self.paths, self.jobs, self.measure)?;
        }
        if let Some(whole) = open.whole.as_ref().filter(|_| is_whole) {
            return Ok(whole.clone());
        }
        let mut query = self.query.clone();
        let allowed = query.filter.range(&open.logs)?.span;
        let within = |ns: u64| Moment::from_unix_ns(ns.clamp(allowed.from_ns, allowed.to_ns));
        if part.from_ns.is_some() || part.to_ns.is_some() || !part.runs.is_empty() {
            query.filter.from = Some(within(part.from_ns.unwrap_or(0)));
            query.filter.to = Some(within(part.to_ns.unwrap_or(i64::MAX as u64)));
        }
        if !part.runs.is_empty() {
            let runs = open.logs.outlines().iter().map(|run| &run.process);
            let runs = runs.filter(|process| self.query.filter.admits_process(process));
            let runs = runs.map(|process| process.run.to_string());
            query.filter.processes = runs.filter(|run| part.runs.contains(run)).collect();
            if query.filter.processes.is_empty() {
                return Err(Error::Usage("those processes are not in the logs".into()));
            }
        }
        let (measure, by) = (self.measure, &self.by);
        let subject = Subject { logs: &open.logs, query: &query, measure, by, max_bytes: u64::MAX };
        let bytes = summary::build(&subject)?.bytes;
        if is_whole {
            open.whole = Some(bytes.clone());
        }
        Ok(bytes)
    }
}
