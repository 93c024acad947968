//! Keeps a service's logs in one folder within a budget, whoever wrote them.
//!
//! Any number of processes do this at once. A writer holds a lock on its file, and a file is
//! deleted only under that lock, so a live one never is.

use super::naming;
use crate::os::files::{self, File};
use sprofile_format::{Item, Process, Reader};
use std::collections::HashSet;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A crash loop leaves tiny files, and each scan has to look at all of them.
const MOST_FILES: usize = 10_000;
/// What even the smallest file takes on a disk.
const BLOCK: u64 = 4096;

pub(super) struct Retention {
    pub max_size: u64,
    pub max_age: Option<Duration>,
    /// Names already checked, since that means reading the file.
    ours: HashSet<PathBuf>,
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub deleted: u64,
    pub deleted_bytes: u64,
    pub live_writers: u64,
}

struct Log {
    path: PathBuf,
    modified: SystemTime,
    run: String,
    number: u32,
    size: u64,
    on_this_host: bool,
}

fn open(path: &Path) -> Option<File> {
    File::open(path, libc::O_NOFOLLOW | libc::O_NONBLOCK, 0).ok()
}

/// Oldest first.
fn list(dir: &Path, process: &Process) -> Vec<Log> {
    let (prefix, host) = (naming::safe(&process.service) + "-", naming::safe(&process.host));
    let describe = |name: std::ffi::OsString| {
        let path = dir.join(&name);
        let parts = naming::parse(name.to_str()?)?;
        let on_this_host = parts.service_and_host.strip_prefix(&prefix)? == host;
        let file = fs::symlink_metadata(&path).ok().filter(fs::Metadata::is_file)?;
        let (modified, size) = (file.modified().ok()?, file.len().max(1).next_multiple_of(BLOCK));
        Some(Log {
            path,
            modified,
            run: parts.run.into(),
            number: parts.number,
            size,
            on_this_host,
        })
    };
    let mut logs: Vec<Log> = files::list(dir).into_iter().flatten().filter_map(describe).collect();
    logs.sort_by_key(|log| (log.modified, log.number));
    logs
}

/// A name can fit several services (`api` on host `gw-1`, `api-gw` on `1`), or be a user's own file.
fn belongs(log: &Log, service: &str) -> Option<bool> {
    let file = open(&log.path)?;
    let mut reader = Reader::new((&file).take(1 << 20));
    loop {
        match reader.read().ok()? {
            Some(Item::Batch(batch)) => {
                return Some(batch.process.service == service && batch.derivation.is_none());
            }
            Some(_) => {}
            // Its writer died before it finished a chunk.
            None => return log.on_this_host.then_some(true),
        }
    }
}

impl Retention {
    pub fn new(max_size: u64, max_age: Option<Duration>) -> Self {
        Self { max_size, max_age, ours: HashSet::new() }
    }

    pub fn apply(&mut self, dir: &Path, process: &Process) -> Outcome {
        let mut logs = list(dir, process);
        let mut outcome = Outcome { live_writers: live_writers(&logs), ..Outcome::default() };
        // Room for what every writer may add before it next looks.
        let budget = self.max_size - self.max_size / 8;
        let is_old = |log: &Log| {
            self.max_age
                .is_some_and(|age| log.modified.elapsed().is_ok_and(|elapsed| elapsed > age))
        };
        let total = |logs: &[Log]| logs.iter().map(|log| log.size).sum::<u64>();
        if total(&logs) <= budget && logs.len() <= MOST_FILES && !logs.first().is_some_and(is_old) {
            return outcome;
        }
        // Nothing is deleted or counted on the strength of its name alone.
        logs.retain(|log| {
            self.ours.contains(&log.path) || belongs(log, &process.service) == Some(true)
        });
        self.ours = logs.iter().map(|log| log.path.clone()).collect();
        let (mut size, mut count) = (total(&logs), logs.len());
        for log in &logs {
            if size <= budget && count <= MOST_FILES && !is_old(log) {
                break;
            }
            // Shared, so that two of us can reach the same file and both count it as gone.
            let locked = open(&log.path)
                .filter(|file| file.with(|file| Ok(file.try_lock_shared()?)).is_ok());
            if locked.is_some() && fs::remove_file(&log.path).is_ok() {
                outcome.deleted += 1;
                outcome.deleted_bytes += log.size;
            } else if log.path.exists() {
                continue;
            }
            (size, count) = (size - log.size, count - 1);
        }
        outcome
    }
}

/// Only a run's newest file can be live.
fn live_writers(logs: &[Log]) -> u64 {
    let mut runs = HashSet::new();
    let newest = logs.iter().rev().filter(|log| runs.insert(&log.run)).take(1024);
    let is_locked = |file: File| {
        matches!(
            file.with(|file| Ok(file.try_lock_shared())),
            Ok(Err(fs::TryLockError::WouldBlock))
        )
    };
    newest.filter(|log| open(&log.path).is_some_and(is_locked)).count() as u64
}
