//! From the paths that the user gave to files that can be read more than once.

use super::{Notice, NoticeKind};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use tempfile::TempPath;

/// One input. It is opened only while it is read, so there can be more inputs than descriptors.
#[derive(Debug)]
pub(crate) struct Source {
    /// What the user called it.
    pub name: String,
    /// With links resolved.
    pub path: PathBuf,
    /// Deletes the copy of a stream.
    _spool: Option<TempPath>,
}

impl Source {
    /// Whether a recorder still has it open.
    pub fn is_live(&self) -> bool {
        let locked =
            |file: File| matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock));
        File::open(&self.path).is_ok_and(locked)
    }
}

/// The files among and below some paths, each once.
#[derive(Default)]
pub(crate) struct Inputs {
    pub sources: Vec<Source>,
    pub notices: Vec<Notice>,
    seen: BTreeSet<PathBuf>,
}

impl Inputs {
    pub fn add(&mut self, path: &Path) {
        if path != Path::new("-") {
            self.visit(path, true);
        } else if self.seen.insert(path.into())
            && let Err(error) = self.spool("standard input".into(), io::stdin().lock())
        {
            self.notices.push(Notice::unreadable("standard input", error));
        }
    }

    fn visit(&mut self, path: &Path, named: bool) {
        if let Err(error) = self.try_visit(path, named) {
            self.notices.push(Notice::unreadable(&path.display().to_string(), error));
        }
    }

    fn try_visit(&mut self, path: &Path, named: bool) -> io::Result<()> {
        let (name, metadata) = (path.display().to_string(), fs::metadata(path)?);
        let real = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        if !self.seen.insert(real.clone()) {
            return Ok(());
        }
        if metadata.is_file() {
            self.sources.push(Source { name, path: real, _spool: None });
        } else if metadata.is_dir() {
            let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name()));
            let entries: BTreeSet<_> = entries.collect::<io::Result<_>>()?;
            if entries.is_empty() && named {
                self.skip(&name, "the folder is empty");
            }
            for entry in entries.iter().filter(|name| !name.as_encoded_bytes().starts_with(b".")) {
                self.visit(&path.join(entry), false);
            }
        } else if named {
            self.spool(name, File::open(path)?)?;
        } else {
            // Opening a pipe that merely lies in a folder could block for ever.
            self.skip(&name, "not a regular file; skipped");
        }
        Ok(())
    }

    fn skip(&mut self, name: &str, why: &str) {
        self.notices.push(Notice::new(NoticeKind::Skipped, format!("{name}: {why}")));
    }

    /// Copies a stream to a temporary file, unless its start shows that it is no log.
    fn spool(&mut self, name: String, mut stream: impl Read) -> io::Result<()> {
        const PROBE_BYTES: u64 = 16 << 20;
        let (mut file, spool) = tempfile::NamedTempFile::with_prefix("sprofile-")?.into_parts();
        io::copy(&mut stream.by_ref().take(PROBE_BYTES), &mut file)?;
        if sprofile_format::Reader::new(File::open(&spool)?).read().is_ok() {
            io::copy(&mut stream, &mut file)?;
        }
        self.sources.push(Source { name, path: spool.to_path_buf(), _spool: Some(spool) });
        Ok(())
    }
}
