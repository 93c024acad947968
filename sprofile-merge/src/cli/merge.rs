//! The command without a view: the summary, or an export.

use super::args::{Boilerplate, Selection};
use super::console::Console;
use crate::export::{Export, Format};
use crate::{Dimension, Error, Measure, output};
use clap::Args;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

#[derive(Args, Debug)]
pub(super) struct Merge {
    /// Write a file, in the format that its extension names
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write this format, to standard output unless -o is given
    #[arg(long)]
    format: Option<Format>,
    /// What to count: cpu, ready, wait or wall [default: cpu]
    #[arg(short, long)]
    measure: Option<Measure>,
    /// Put these in as root frames: service, host, process, thread, pool, state, wait, context,
    /// label, tag:KEY, context:KEY
    #[arg(long, value_name = "DIMENSIONS", value_delimiter = ',')]
    by: Vec<Dimension>,
    /// Thin a pprof or Firefox export to this many megabytes before compression, which is about
    /// what their viewers can load
    #[arg(long, value_name = "MB", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    max_size: u32,
    #[command(flatten)]
    selection: Selection,
}

impl Merge {
    pub fn run(&self, console: &mut Console) -> Result<(), Error> {
        let path = self.output.as_deref().filter(|path| *path != Path::new("-"));
        let format = match (self.format, &self.output) {
            (Some(format), _) => format,
            (None, Some(path)) => Format::of(path)?,
            (None, None) => Format::Folded,
        };
        if path.is_none() && format.is_binary() && io::stdout().is_terminal() {
            return Err(Error::Usage("that format is binary; add -o FILE, or redirect it".into()));
        }
        let query = &self.selection.query(Boilerplate::Show);
        console.with_logs(&self.selection, &self.selection.logs, |logs| {
            let measure = self.measure.unwrap_or(format.default_measure());
            let max_bytes = u64::from(self.max_size) * 1_000_000;
            let export = Export { logs, query, measure, by: &self.by, max_bytes };
            if let Some(path) = path {
                output::write_file(path, logs, |out| format.write(&export, out))?;
            } else {
                let mut out = BufWriter::new(io::stdout());
                format.write(&export, &mut out)?;
                out.flush()?;
            }
            if self.measure.is_none() && format.has_one_measure() {
                logs.advise("the values are cpu time; --measure wall includes waiting");
            }
            Ok(())
        })
    }
}
