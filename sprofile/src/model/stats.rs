//! What a profiler reports about itself.

use super::Error;
use std::path::PathBuf;
use std::time::Duration;

/// What a profiler has done so far. Counts are updated about once a second, and by a flush.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Whether it has started and not stopped. A paused profiler is still running.
    pub running: bool,
    /// Whether it is paused.
    pub paused: bool,
    /// Why it never started, or why its latest write failed.
    pub error: Option<Error>,
    /// What cannot be recorded in this process, and why.
    pub degraded: Vec<String>,
    /// The file that it last wrote.
    pub path: Option<PathBuf>,
    /// The interval in force: longer than the one asked for while over the CPU budget.
    pub interval: Duration,
    /// Samples written. A wait counts once, however long.
    pub samples: u64,
    /// Samples dropped because a buffer or the disk was full.
    pub lost_samples: u64,
    /// Bytes written, over all its files.
    pub bytes_written: u64,
    /// Its own CPU time: its threads and its signal handler.
    pub cpu_time: Duration,
}
