//! Output files that appear whole or not at all.

use crate::{Error, Logs};
use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

/// Has `fill` write a temporary file, which then takes the place of `path`. Logs are refused.
pub(crate) fn write_file<T>(
    path: &Path,
    inputs: &Logs,
    fill: impl FnOnce(&mut (dyn Write + Send)) -> Result<T, Error>,
) -> Result<T, Error> {
    inputs.refuse_to_replace(path)?;
    replace(path, fill).map_err(|error| match error {
        Error::Io(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Error::Write(path.into(), error)
        }
        other => other,
    })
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
    let temporary = temporary(&target)?;
    if let Some(metadata) = existing {
        temporary.set_permissions(metadata.permissions())?;
    }
    let value = write(&temporary)?;
    persist(temporary, &target)?;
    Ok(value)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A file that is to become `target`. Until then it has no name, so a kill leaves nothing of it.
pub(super) fn temporary(target: &Path) -> io::Result<File> {
    fs::metadata(folder_of(target))?;
    tempfile::tempfile_in(folder_of(target))
}

/// Gives a finished [`temporary`] its name, in place of any file that has it.
pub(super) fn persist(mut file: File, target: &Path) -> io::Result<()> {
    file.sync_all()?;
    // Only renaming replaces a file in one step, so it has a hidden name for an instant.
    let mut hidden = tempfile::Builder::new();
    hidden.prefix(".sprofile-merge-");
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, linkat};
        let open = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
        let link = |name: &Path| Ok(linkat(CWD, &open, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        if let Ok(linked) = hidden.make_in(folder_of(target), link) {
            return Ok(linked.persist(target)?);
        }
    }
    // Other systems, and some file systems, cannot name a file that is open.
    let mut copy = hidden.make_in(folder_of(target), |name| File::create_new(name))?;
    if let Ok(existing) = fs::metadata(target) {
        copy.as_file().set_permissions(existing.permissions())?;
    }
    file.rewind()?;
    io::copy(&mut file, copy.as_file_mut())?;
    copy.as_file().sync_all()?;
    Ok(copy.persist(target).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_cannot_be_linked_is_copied_into_place() {
        let folder = tempfile::tempdir().unwrap();
        let (gone, target) = (folder.path().join("gone"), folder.path().join("out"));
        fs::write(&gone, "new").and_then(|()| fs::write(&target, "old")).unwrap();
        let file = File::options().read(true).append(true).open(&gone).unwrap();
        fs::remove_file(gone).unwrap();
        persist(file, &target).unwrap();
        assert_eq!(fs::read_to_string(target).unwrap(), "new");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
