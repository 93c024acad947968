//! Opens `/tmp/perf-PID.map`. Anyone can write to `/tmp`, and the files outlive their processes, so a
//! map counts only if it is this user's and was written after this process began.

use super::files::{self, File};
use super::{proc, time};
use crate::model::time::MS;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub(crate) fn path() -> PathBuf {
    format!("/tmp/perf-{}.map", std::process::id()).into()
}

/// When this process began, less the coarseness of files' times. Without `/proc`, long ago.
pub(crate) fn process_start() -> SystemTime {
    let ticks = files::read("/proc/self/stat").ok().and_then(|stat| proc::parse_start_time(&stat));
    let age = time::since_boot().saturating_sub(ticks.unwrap_or(0) * time::clock_tick());
    let age = Duration::from_nanos(age + 10 * MS);
    SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH)
}

pub(crate) fn is_stale(file: &Metadata, born: SystemTime) -> bool {
    file.modified().is_ok_and(|modified| modified < born)
}

/// Opens a map, if it is a plain file of this user's.
pub(crate) fn open(path: &Path, flags: i32) -> io::Result<(File, Metadata)> {
    let file = File::open(path, flags | libc::O_NOFOLLOW | libc::O_NONBLOCK, 0o600)?;
    let about = file.metadata()?;
    if about.uid() != super::user() {
        return Err(io::Error::other("another user owns it"));
    }
    if !about.is_file() || about.nlink() > 1 {
        return Err(io::Error::other("it is not a plain file"));
    }
    Ok((file, about))
}
