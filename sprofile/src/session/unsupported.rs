//! Stands in for the recorder where there is none.

use super::Config;
use crate::model::{Error, Stats};
use std::sync::Arc;
use std::time::Duration;

pub(crate) enum Command {
    Flush,
    Pause,
    Resume,
    Snapshot,
    Interval(#[allow(dead_code)] Duration),
}

pub(crate) enum Session {}

impl Session {
    pub fn start(_: Config) -> Result<Arc<Self>, Error> {
        Err(Error::Unsupported)
    }

    pub fn stop(&self) -> Result<(), Error> {
        match *self {}
    }

    pub fn send(&self, _: Command) -> Result<(), Error> {
        match *self {}
    }

    pub fn stats(&self) -> Stats {
        match *self {}
    }
}
