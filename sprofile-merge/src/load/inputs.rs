//! From the paths that the user gave to the files and streams that they name.

use super::source::{Kind, Source};
use crate::Notice;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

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
        } else if self.seen.insert(path.into()) {
            let name = "standard input".into();
            self.sources.push(Source { name, path: path.into(), kind: Kind::Stream });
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
            self.sources.push(Source { name, path: real, kind: Kind::File });
        } else if metadata.is_dir() {
            let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name()));
            let entries: BTreeSet<_> = entries.collect::<io::Result<_>>()?;
            if entries.is_empty() && named {
                self.notices.push(Notice::skipped(&name, "the folder is empty"));
            }
            for entry in entries.iter().filter(|name| !name.as_encoded_bytes().starts_with(b".")) {
                self.visit(&path.join(entry), false);
            }
        } else if named {
            self.sources.push(Source { name, path: path.into(), kind: Kind::Stream });
        } else {
            // Opening a pipe that merely lies in a folder could block for ever.
            self.notices.push(Notice::skipped(&name, "not a regular file"));
        }
        Ok(())
    }
}
