//! Files for other tools.

mod firefox;
mod folded;
mod interner;
mod log;
#[cfg(feature = "parquet")]
mod parquet;
mod pprof;
pub(crate) mod svg;

use crate::aggregate::Resolution;
use crate::{Dimension, Error, Logs, Measure, Overview, Profile, Query, text};
use interner::Interner;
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
    /// The most bytes, before compression, that the viewer of a pprof or Firefox export gets.
    pub max_bytes: u64,
    /// The buckets that a merged log's or a Parquet file's samples are added up in.
    pub resolution: Option<Resolution>,
    #[cfg_attr(not(feature = "parquet"), expect(dead_code))]
    pub table: Table,
}

impl<'a> Export<'a> {
    /// Of any size, and at full resolution.
    pub fn new(logs: &'a Logs, query: &'a Query, measure: Measure, by: &'a [Dimension]) -> Self {
        let (max_bytes, resolution, table) = (u64::MAX, None, Table::default());
        Self { logs, query, measure, by, max_bytes, resolution, table }
    }

    /// For a format that holds one measure, and has no place for a caveat.
    fn explain_if_empty(&self, profile: &Profile) {
        if let Some(why) = crate::report::caveats::wrong_measure(profile, self.measure) {
            self.logs.advise(why);
        }
    }
}

/// What a Parquet file's rows are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Table {
    /// Samples
    #[default]
    Samples,
    /// Each process's memory and CPU time, at each tick
    Memory,
}

/// A kind of output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// A merged log, which keeps every dimension and can be merged again
    Sprof,
    /// Folded stacks, in microseconds
    Folded,
    /// A flame graph
    Svg,
    /// A report to explore in a browser, in one file
    Html,
    /// For go tool pprof, with every measure
    Pprof,
    /// For the Firefox Profiler, over time
    Firefox,
    /// For DuckDB, Spark and other query engines
    Parquet,
}

const EXTENSIONS: &[(&str, Format)] = &[
    (".sprof", Format::Sprof),
    (".folded", Format::Folded),
    (".svg", Format::Svg),
    (".html", Format::Html),
    (".pb.gz", Format::Pprof),
    (".json.gz", Format::Firefox),
    (".parquet", Format::Parquet),
];

impl Format {
    pub fn of(path: &Path) -> Result<Self, Error> {
        if is_folder(path) {
            return Ok(Self::Parquet);
        }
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
        !matches!(self, Self::Folded | Self::Svg | Self::Html)
    }

    /// Whether it holds only [`Export::measure`], so that the user should be told which that is.
    pub fn has_one_measure(self) -> bool {
        matches!(self, Self::Folded | Self::Svg | Self::Firefox)
    }

    pub fn write(self, export: &Export<'_>, out: &mut (dyn Write + Send)) -> Result<(), Error> {
        match self {
            Self::Sprof => log::write(export, out),
            Self::Folded => folded::write(export, out),
            Self::Svg => svg::write(export, out),
            Self::Html => crate::viewer::write(export, out),
            Self::Pprof => pprof::write(export, out),
            Self::Firefox => firefox::write(export, out),
            #[cfg(feature = "parquet")]
            Self::Parquet => parquet::write(export, out),
            #[cfg(not(feature = "parquet"))]
            Self::Parquet => Err(Error::Usage(
                "this build has no Parquet; install it with the feature parquet".into(),
            )),
        }
    }

    /// Writes a file, or for Parquet a folder of them.
    pub fn write_to(self, export: &Export<'_>, path: &Path) -> Result<(), Error> {
        match self {
            #[cfg(feature = "parquet")]
            Self::Parquet if is_folder(path) => parquet::write_folder(export, path),
            _ => crate::output::write_file(path, export.logs, |out| self.write(export, out)),
        }
    }
}

fn is_folder(path: &Path) -> bool {
    path.to_string_lossy().ends_with(std::path::is_separator) || path.is_dir()
}

/// Whose samples an export holds, in a line.
fn describe(overview: &Overview) -> String {
    let who = match &overview.runs[..] {
        [run] => run.name.clone(),
        runs => text::count(runs.len() as u64, "process"),
    };
    let when = (!overview.runs.is_empty()).then(|| text::period(overview.span()));
    let parts: Vec<_> = [who].into_iter().chain(when).chain(overview.filters.clone()).collect();
    parts.join(", ")
}

/// Why an export was refused. `what` is its format's name.
fn too_large(what: &str, export: &Export<'_>) -> Error {
    Error::Refused(format!(
        "even thinned, the {what} export would pass {} MB, which its viewer may not load; narrow \
         it with --from, --to, --process or --thread, or raise --max-size",
        export.max_bytes as f64 / 1e6
    ))
}
