//! A folder of files, as `TABLE/date=DAY/service=NAME/RUN-EPOCH.parquet`.
//!
//! An epoch keeps its id in every copy and merged log, so however often and from wherever it is
//! converted, it lands on the same paths and counts once.

use super::tables::{File, HELD_KEY};
use super::{Files, Rows, failed};
use crate::aggregate::Resolution;
use crate::export::{Export, Table, output};
use crate::{Epoch, Error, Merge, human};
use parquet::file::metadata::ParquetMetaDataReader;
use std::collections::btree_map::{BTreeMap, Entry};
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// An epoch is far shorter than this many days, unless its times are nonsense.
const OPEN_FILES: usize = 16;

pub(crate) fn write(export: &Export<'_>, root: &Path) -> Result<(), Error> {
    let Export { logs, query, table, resolution, .. } = *export;
    let root = &root.join(if table == Table::Samples { "samples" } else { "memory" });
    fs::create_dir_all(root).map_err(|error| Error::Write(root.clone(), error))?;
    let folder = || Folder { root, table, resolution, open: BTreeMap::new(), kept: 0 };
    let Rows { mut files, result, .. } =
        query.scan(logs, || Rows::sink(folder(), export))?.sink.inner;
    result.and_then(|()| files.end_epoch())?;
    if files.kept > 0 {
        logs.advise(format!(
            "{} in {} held more of the same logs than this conversion, and stayed; delete them to \
             have them replaced",
            human::count(files.kept, "file"),
            root.display()
        ));
    }
    if query.filter.cuts_epochs() {
        logs.advise(
            "the files hold only what passed the filter; converting the same logs with another \
             filter does not add to them, so give each filter its own folder",
        );
    }
    Ok(())
}

struct Folder<'a> {
    root: &'a Path,
    table: Table,
    resolution: Option<Resolution>,
    /// The open epoch's files, by day.
    open: BTreeMap<u64, (PathBuf, File<NamedTempFile>)>,
    /// How many fuller files were left as they were.
    kept: u64,
}

impl Files for Folder<'_> {
    type Output = NamedTempFile;

    fn file(&mut self, day_ns: u64, epoch: &Epoch<'_>) -> Result<&mut File<NamedTempFile>, Error> {
        let full = self.open.len() >= OPEN_FILES;
        let vacant = match self.open.entry(day_ns) {
            Entry::Occupied(open) => return Ok(&mut open.into_mut().1),
            Entry::Vacant(_) if full => {
                return Err(Error::Refused(format!(
                    "{}: one epoch has times on over {OPEN_FILES} days; write it to a single file",
                    epoch.source()
                )));
            }
            Entry::Vacant(vacant) => vacant,
        };
        let (batch, day) = (epoch.batch(), jiff::Timestamp::from_nanosecond(day_ns.into()));
        let date = day.unwrap_or_default().strftime("%F");
        let folder =
            self.root.join(format!("date={date}/service={}", encode(&batch.process.service)));
        let path = folder.join(format!("{}-{}.parquet", batch.epoch.run, batch.epoch.number));
        let temporary = fs::create_dir_all(&folder).and_then(|()| output::temporary(&folder));
        let temporary = temporary.map_err(|error| Error::Write(path.clone(), error))?;
        let file = File::new(temporary, self.table, self.resolution).map_err(failed)?;
        Ok(&mut vacant.insert((path, file)).1)
    }

    fn end_epoch(&mut self) -> Result<(), Error> {
        for (path, file) in std::mem::take(&mut self.open).into_values() {
            // A torn copy, or a filtered one, must not take the place of the whole.
            if held(&path).is_some_and(|held| held > file.held) {
                self.kept += 1;
                continue;
            }
            let temporary = file.finish().map_err(failed)?;
            let synced = temporary.as_file().sync_all();
            let placed =
                synced.and_then(|()| temporary.persist(&path).map_err(|error| error.error));
            placed.map_err(|error| Error::Write(path, error))?;
        }
        Ok(())
    }
}

impl Merge for Rows<Folder<'_>> {
    fn merge(&mut self, mut other: Self) {
        other.put(Folder::end_epoch);
        self.files.kept += other.files.kept;
        self.put(|_| other.result);
    }
}

fn held(path: &Path) -> Option<u64> {
    let metadata =
        ParquetMetaDataReader::new().parse_and_finish(&fs::File::open(path).ok()?).ok()?;
    let pairs = metadata.file_metadata().key_value_metadata()?;
    pairs.iter().find(|pair| pair.key == HELD_KEY)?.value.as_ref()?.parse().ok()
}

/// A name as one part of a path, with the `%` escapes that engines undo, and cut to fit.
fn encode(name: &str) -> String {
    const LONGEST: usize = 230;
    let mut encoded = String::new();
    for c in if name.is_empty() { "[no service]" } else { name }.chars() {
        if encoded.len() > LONGEST {
            break;
        } else if c.is_ascii_alphanumeric() || "-_.".contains(c) {
            encoded.push(c);
        } else {
            encoded.extend(c.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        }
    }
    encoded
}
