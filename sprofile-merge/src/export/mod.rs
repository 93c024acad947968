//! Files for other tools.

mod folded;
mod log;

use crate::{Dimension, Error, Logs, Measure, Query};
use std::io::Write;
use std::path::Path;

/// What to export.
pub(crate) struct Export<'a> {
    pub logs: &'a Logs,
    pub query: &'a Query,
    /// For a format that holds one measure, or opens on one.
    pub measure: Measure,
    /// The root frames.
    pub by: &'a [Dimension],
}

/// A kind of output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// A merged log, which keeps every dimension and can be merged again
    Sprof,
    /// Folded stacks, in microseconds
    Folded,
}

const EXTENSIONS: &[(&str, Format)] = &[(".sprof", Format::Sprof), (".folded", Format::Folded)];

impl Format {
    pub fn of(path: &Path) -> Result<Self, Error> {
        let name = path.to_string_lossy().to_lowercase();
        let found = EXTENSIONS.iter().find(|(extension, _)| name.ends_with(extension));
        found.map(|&(_, format)| format).ok_or_else(|| {
            let known: Vec<_> = EXTENSIONS.iter().map(|&(extension, _)| extension).collect();
            let (path, known) = (path.display(), known.join(" "));
            Error::Usage(format!(
                "{path} names no format; end it in one of {known}, or add --format"
            ))
        })
    }

    /// Whether it would garble a terminal.
    pub fn is_binary(self) -> bool {
        !matches!(self, Self::Folded)
    }

    /// Whether it holds only [`Export::measure`], so that the user should be told which that is.
    pub fn has_one_measure(self) -> bool {
        matches!(self, Self::Folded)
    }

    pub fn write(self, export: &Export<'_>, out: &mut (dyn Write + Send)) -> Result<(), Error> {
        match self {
            Self::Sprof => log::write(export, out),
            Self::Folded => folded::write(export, out),
        }
    }
}
