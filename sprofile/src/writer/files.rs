//! The file being written: creating, locking, rotating, and noticing when it is taken away.

use super::naming;
use super::retention::{Outcome, Retention};
use crate::model::Error;
use crate::model::settings::LogSettings;
use crate::model::time::{SECOND, nanos};
use crate::os::files::File;
use crate::os::{self, Limit, time};
use sprofile_format::{Process, RunId};
use std::fs::{self, DirBuilder, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

const LEAST_FILE_BYTES: u64 = 4096;

struct Open {
    file: File,
    identity: (u64, u64),
    bytes: u64,
    opened: u64,
}

impl Open {
    /// The file, unless the host has closed its descriptor and perhaps reused the number.
    fn ours(&self) -> Option<(&File, fs::Metadata)> {
        let file = &self.file;
        file.metadata()
            .ok()
            .filter(|now| (now.dev(), now.ino()) == self.identity)
            .map(|now| (file, now))
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        match self.ours() {
            // A forked child may share the descriptor, and would keep the lock.
            Some((file, _)) => drop(file.with(fs::File::unlock)),
            None => self.file.forget(),
        }
    }
}

pub(crate) struct Files {
    dir: PathBuf,
    pub process: Process,
    pub run: RunId,
    /// The file that is open, or the one to open next.
    pub path: PathBuf,
    number: u32,
    open: Option<Open>,
    file_size: u64,
    file_age: u64,
    retention: Retention,
    live_writers: u64,
    /// Why the file could not be locked. Then no file can be known to be finished.
    pub lock_failure: Option<io::Error>,
    /// Bytes written since retention last ran; `None` when it should run now.
    unchecked: Option<u64>,
}

fn create(dir: &Path, path: &Path) -> Result<File, Error> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o750)
        .create(dir)
        .map_err(|cause| Error::log(dir, cause))?;
    let file =
        File::open(path, libc::O_WRONLY | libc::O_APPEND | libc::O_CREAT | libc::O_NOFOLLOW, 0o640);
    file.map_err(|cause| Error::log(path, cause))
}

impl Files {
    /// Creates the first file, so that a bad folder is an error from `start`. It is left closed:
    /// the writer's descriptors are not the caller's.
    pub fn new(
        config: &LogSettings,
        process: Process,
        run: RunId,
        is_deferred: bool,
    ) -> Result<Self, Error> {
        let dir =
            std::path::absolute(&config.dir).map_err(|cause| Error::log(&config.dir, cause))?;
        let path = dir.join(naming::file_name(&process, run, process.started_ns, 0));
        if !is_deferred {
            create(&dir, &path)?;
        }
        Ok(Self {
            dir,
            process,
            run,
            path,
            number: 0,
            open: None,
            file_size: config.file_size,
            file_age: nanos(config.file_age)
                .min(config.max_age.map_or(u64::MAX, |age| nanos(age) / 4)),
            retention: Retention::new(config.max_size, config.max_age),
            live_writers: 1,
            lock_failure: None,
            unchecked: None,
        })
    }

    /// Live files cannot be deleted, so together they must stay well within the budget.
    fn share(&self) -> u64 {
        self.retention.max_size / 8 / self.live_writers.max(2)
    }

    pub fn is_due_to_rotate(&self) -> bool {
        let most = self
            .file_size
            .min(2 * self.share())
            .min(os::limit(Limit::FileSize) / 2)
            .max(LEAST_FILE_BYTES);
        let now = time::monotonic() + SECOND / 10;
        self.open
            .as_ref()
            .is_some_and(|open| open.bytes >= most || now - open.opened >= self.file_age)
    }

    /// Whether the open file has been deleted, truncated, or closed by the host.
    pub fn is_gone(&self) -> bool {
        self.open.as_ref().is_some_and(|open| {
            open.ours().is_none_or(|(_, now)| now.nlink() == 0 || now.len() < open.bytes)
        })
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// The next write goes to a new file.
    pub fn close(&mut self) {
        if self.open.take().is_some_and(|open| open.bytes > 0) {
            self.number += 1;
        }
        self.path =
            self.dir.join(naming::file_name(&self.process, self.run, time::wall(), self.number));
        self.unchecked = None;
    }

    fn open(&mut self) -> Result<Open, Error> {
        // Until it is locked, another process's retention may look at it or delete it.
        for _ in 0..100 {
            let file = create(&self.dir, &self.path)?;
            let locked = file
                .with(|file| Ok(file.try_lock()))
                .map_err(|cause| Error::log(&self.path, cause))?;
            let is_busy = matches!(locked, Err(TryLockError::WouldBlock));
            if let Err(TryLockError::Error(cause)) = locked {
                self.lock_failure = Some(cause);
            }
            let now = file.metadata().map_err(|cause| Error::log(&self.path, cause))?;
            if !is_busy && now.nlink() > 0 {
                return Ok(Open {
                    file,
                    identity: (now.dev(), now.ino()),
                    bytes: 0,
                    opened: time::monotonic(),
                });
            }
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        Err(Error::log(&self.path, io::ErrorKind::WouldBlock.into()))
    }

    /// After an error the file is closed, and removed if it holds nothing whole.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.open()?,
        };
        let written = match open.ours() {
            Some((file, _)) => file.with(|mut file| file.write_all(bytes)),
            None => Err(io::Error::other("the program closed the log's descriptor")),
        };
        if written.is_ok() {
            open.bytes += bytes.len() as u64;
            self.unchecked = self.unchecked.map(|unchecked| unchecked + bytes.len() as u64);
        } else if open.bytes == 0 {
            let _ = fs::remove_file(&self.path);
        }
        self.open = Some(open);
        written.map_err(|cause| {
            let error = Error::log(&self.path, cause);
            self.close();
            error
        })
    }

    /// Applies retention if enough has changed. The number of writers can change at any time, so
    /// this does not wait for a rotation.
    pub fn tidy(&mut self) -> Outcome {
        let step = self.share().min(self.retention.max_size / 1024).max(LEAST_FILE_BYTES / 2);
        if self.unchecked.is_some_and(|unchecked| unchecked < step) {
            return Outcome::default();
        }
        let outcome = self.retention.apply(&self.dir, &self.process);
        (self.live_writers, self.unchecked) = (outcome.live_writers, Some(0));
        outcome
    }
}
