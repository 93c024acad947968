//! What can go wrong.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

/// Why the profiler could not do what was asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// Recording needs Linux on x86_64 or aarch64.
    Unsupported,
    /// `SPROFILE_ENABLED` turned recording off, or the time in `SPROFILE_UNTIL` has passed.
    Disabled,
    /// Another profiler is running in this process.
    AlreadyRunning,
    /// This profiler has stopped, or belongs to the parent of this forked process.
    NotRunning,
    /// An option is out of range. The text says which, and what is allowed.
    InvalidConfig(String),
    /// The program has its own handler for this signal, which the profiler needs.
    SignalInUse(i32),
    /// The log cannot be written.
    #[non_exhaustive]
    Log {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: Arc<io::Error>,
    },
    /// The system refused a thread, memory or a signal handler.
    System(Arc<io::Error>),
    /// The profiler's threads did not answer in time, most likely because the disk has stalled.
    TimedOut,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsupported => f.write_str("recording needs Linux on x86_64 or aarch64"),
            Self::Disabled => {
                f.write_str("recording is turned off by SPROFILE_ENABLED or SPROFILE_UNTIL")
            }
            Self::AlreadyRunning => f.write_str("a profiler is already running; stop it first"),
            Self::NotRunning => f.write_str("the profiler is not running in this process"),
            Self::InvalidConfig(problem) => f.write_str(problem),
            Self::SignalInUse(signal) => write!(
                f,
                "the program already handles signal {signal}; choose another with \
                 Config::signal, or set SPROFILE_MODE=passive to use none"
            ),
            Self::Log { path, cause } => write!(
                f,
                "cannot write {path:?}: {cause}; set SPROFILE_DIR to a writable folder with room"
            ),
            Self::System(cause) => write!(f, "the system refused a resource: {cause}"),
            Self::TimedOut => {
                f.write_str("the log was not written in time; the disk may be stalled")
            }
        }
    }
}

impl std::error::Error for Error {}

#[cfg(recorder)]
impl Error {
    pub(crate) fn log(path: &std::path::Path, cause: io::Error) -> Self {
        Self::Log { path: path.into(), cause: Arc::new(cause) }
    }

    pub(crate) fn system(cause: io::Error) -> Self {
        Self::System(Arc::new(cause))
    }
}
