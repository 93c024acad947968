//! Mines logs with `sprofile-format`: for each context, its CPU time and its hottest function.
//!
//! ```text
//! cargo run --bin mine -- logs/*.sprof
//! ```
//!
//! Names are as the symbol table has them; pipe the output through `c++filt` to demangle them.

use sprofile_format::{Batch, Error, Item, Reader};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// CPU nanoseconds by context, then by function.
type Totals = BTreeMap<String, BTreeMap<String, u64>>;

fn main() -> ExitCode {
    let paths: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    if paths.is_empty() {
        eprintln!("usage: mine LOG...");
        return ExitCode::from(2);
    }
    let (mut totals, mut status) = (Totals::new(), ExitCode::SUCCESS);
    for path in &paths {
        if let Err(error) = read(path, &mut totals) {
            eprintln!("{}: {error}", path.display());
            status = ExitCode::FAILURE;
        }
    }

    let mut rows: Vec<_> = totals.iter().collect();
    rows.sort_by_cached_key(|(_, functions)| Reverse(functions.values().sum::<u64>()));
    for (context, functions) in rows.into_iter().take(20) {
        let seconds = functions.values().sum::<u64>() as f64 / 1e9;
        let hottest = functions.iter().max_by_key(|(_, ns)| **ns).map_or("", |(name, _)| name);
        // The text comes from the profiled program, and may hold escape codes.
        println!("{seconds:9.3} s  {}  {}", context.escape_debug(), hottest.escape_debug());
    }
    status
}

fn read(path: &Path, totals: &mut Totals) -> Result<(), Error> {
    let mut reader = Reader::new(File::open(path)?);
    while let Some(item) = reader.read()? {
        match item {
            Item::Batch(batch) => add(batch, totals),
            Item::Damage(damage) => {
                eprintln!("{}: {:?} at byte {}", path.display(), damage.kind, damage.offset);
            }
            _ => {}
        }
    }
    Ok(())
}

/// Ids mean nothing outside their epoch, so totals are kept by name.
fn add(batch: &Batch, totals: &mut Totals) {
    let tables = &batch.tables;
    for sample in batch.samples.iter().filter(|sample| sample.cpu_ns > 0) {
        let context = tables.values(sample.context).next().map_or("[no context]", |(_, v)| v);
        let function = tables.frames(sample.stack).next().map_or("", |f| tables.string(f.function));
        *totals.entry(context.into()).or_default().entry(function.into()).or_default() +=
            sample.cpu_ns;
    }
}
