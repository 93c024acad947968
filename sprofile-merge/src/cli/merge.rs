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
            let measure = self.measure.unwrap_or_default();
            let export = Export { logs, query, measure, by: &self.by };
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
