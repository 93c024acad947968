//! The kinds of file that the command writes.

use crate::export::{Export, firefox, folded, log, otlp, pprof, svg};
use crate::{Error, viewer};
use std::io::Write;
use std::path::Path;

/// A kind of output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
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
    /// OpenTelemetry profiles (OTLP 1.11, alpha), with every measure
    Otlp,
}

const EXTENSIONS: &[(&str, Format)] = &[
    (".sprof", Format::Sprof),
    (".folded", Format::Folded),
    (".svg", Format::Svg),
    (".html", Format::Html),
    (".pb.gz", Format::Pprof),
    (".json.gz", Format::Firefox),
    (".parquet", Format::Parquet),
    (".otlp", Format::Otlp),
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

    pub fn needs_only_stacks(self) -> bool {
        matches!(self, Self::Folded | Self::Svg | Self::Html | Self::Pprof)
    }

    pub fn write(self, export: &Export<'_>, out: &mut (dyn Write + Send)) -> Result<(), Error> {
        match self {
            Self::Sprof => log::write(export, out),
            Self::Folded => folded::write(export, out),
            Self::Svg => svg::write(export, out),
            Self::Html => {
                let Export { logs, query, brief, measure, by, max_bytes, .. } = *export;
                let (query, brief, by) = (query.clone(), brief.clone(), by.into());
                viewer::write(logs, &viewer::Subject { query, brief, measure, by, max_bytes }, out)
            }
            Self::Pprof => pprof::write(export, out),
            Self::Otlp => otlp::write(export, out),
            Self::Firefox => firefox::write(export, out),
            #[cfg(feature = "parquet")]
            Self::Parquet => crate::export::parquet::write(export, out),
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
            Self::Parquet if is_folder(path) => super::remote::write_parquet(export, path),
            _ => super::remote::write_file(path, export.logs, |out| self.write(export, out)),
        }
    }
}

fn is_folder(path: &Path) -> bool {
    path.to_string_lossy().ends_with(std::path::is_separator) || path.is_dir()
}
