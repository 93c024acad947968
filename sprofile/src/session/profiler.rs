//! The handle to a profiler.

use super::config;
use super::running::{Command, Session};
use crate::model::{Error, Stats};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// A handle to a profiler. Dropping it does **not** stop the profiler.
///
/// Each call waits until it has taken effect and the log is written, for at most two seconds. On
/// an inert handle, each returns the reason that the profiler did not start, unless an operator
/// turned it off.
#[derive(Clone)]
pub struct Profiler(pub(crate) Result<Arc<Session>, Error>);

impl Profiler {
    /// Takes a last snapshot, finishes the log and ends the profiler's threads. Another profiler
    /// can then start. Stopping twice is no error.
    pub fn stop(&self) -> Result<(), Error> {
        self.with(Session::stop)
    }

    /// Hands everything recorded so far to the operating system, so that it survives a kill.
    pub fn flush(&self) -> Result<(), Error> {
        self.with(|session| session.send(Command::Flush))
    }

    /// Stops sampling until [`resume`](Self::resume). The time between is in no total.
    pub fn pause(&self) -> Result<(), Error> {
        self.with(|session| session.send(Command::Pause))
    }

    /// Samples again after a [`pause`](Self::pause).
    pub fn resume(&self) -> Result<(), Error> {
        self.with(|session| session.send(Command::Resume))
    }

    /// Logs every thread's stack, state and context now, even while paused.
    pub fn snapshot(&self) -> Result<(), Error> {
        self.with(|session| session.send(Command::Snapshot))
    }

    /// Changes the interval, from 1 ms to 24 hours.
    pub fn set_interval(&self, interval: Duration) -> Result<(), Error> {
        config::check_interval(interval).map_err(Error::InvalidConfig)?;
        self.with(|session| session.send(Command::Interval(interval)))
    }

    /// What the profiler has done, what it has lost, and why.
    pub fn stats(&self) -> Stats {
        match &self.0 {
            Ok(session) => session.stats(),
            Err(error) => Stats { error: Some(error.clone()), ..Stats::default() },
        }
    }

    fn with(&self, act: impl FnOnce(&Session) -> Result<(), Error>) -> Result<(), Error> {
        match &self.0 {
            Ok(session) => act(session),
            Err(Error::Disabled) => Ok(()),
            Err(error) => Err(error.clone()),
        }
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Profiler").field(&self.stats()).finish()
    }
}
