//! Output files that appear whole or not at all.

use crate::{Error, Logs};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// Has `fill` write a temporary file, which then takes the place of `path`. An input is refused.
pub(crate) fn write_file<T>(
    path: &Path,
    inputs: &Logs,
    fill: impl FnOnce(&mut (dyn Write + Send)) -> Result<T, Error>,
) -> Result<T, Error> {
    refuse_input(path, inputs)?;
    replace(path, fill).map_err(|error| match error {
        Error::Io(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Error::Write(path.into(), error)
        }
        other => other,
    })
}

/// It has a hidden name, so that neither `logs/*` nor a folder input picks up half a file.
pub(crate) fn temporary(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    tempfile::Builder::new()
        .prefix(".sprofile-merge-")
        .make_in(folder, |path| File::create_new(path))
}

pub(crate) fn refuse_input(path: &Path, inputs: &Logs) -> Result<(), Error> {
    if inputs.contains(path) {
        let path = path.display();
        return Err(Error::Refused(format!(
            "{path} is one of the inputs and would be replaced; choose another name, or move it"
        )));
    }
    Ok(())
}

fn replace<T>(
    path: &Path,
    fill: impl FnOnce(&mut (dyn Write + Send)) -> Result<T, Error>,
) -> Result<T, Error> {
    let write = |file: &File| {
        let mut out = BufWriter::new(file);
        let value = fill(&mut out)?;
        out.flush()?;
        Ok(value)
    };
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        // A device or a pipe is written to, never replaced.
        return write(&File::options().write(true).open(path)?);
    }
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    fs::metadata(folder)?;
    let temporary = temporary(folder)?;
    if let Some(metadata) = existing {
        temporary.as_file().set_permissions(metadata.permissions())?;
    }
    let value = write(temporary.as_file())?;
    temporary.as_file().sync_all()?;
    temporary.persist(&target).map_err(|error| error.error)?;
    Ok(value)
}
