//! One input's bytes: a file, or a copy of what cannot be read twice.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

/// One input. It is opened only while it is read, so there can be more inputs than descriptors.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    /// What the user called it.
    pub name: String,
    /// The file that it is or came out of, with links resolved; `-` for standard input.
    pub path: PathBuf,
    pub(super) kind: Kind,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    File,
    /// It can be read only once.
    Stream,
    Copy(Spool, Range<u64>),
    /// A copy of an object, and whether its recorder was still writing.
    #[cfg(feature = "fleet")]
    Fetched(Spool, Range<u64>, bool),
}

pub(crate) trait Bytes: Read + Seek + Send {}
impl<T: Read + Seek + Send> Bytes for T {}

impl Source {
    pub fn open(&self) -> io::Result<Box<dyn Bytes>> {
        Ok(match self.kind.clone() {
            Kind::File | Kind::Stream => Box::new(File::open(&self.path)?),
            Kind::Copy(spool, range) => Box::new(CopyReader { spool, range, at: 0 }),
            #[cfg(feature = "fleet")]
            Kind::Fetched(spool, range, _) => Box::new(CopyReader { spool, range, at: 0 }),
        })
    }

    /// Whether a recorder still has it open.
    pub fn is_live(&self) -> bool {
        let locked = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        match self.kind {
            Kind::File => File::open(&self.path).is_ok_and(locked),
            #[cfg(feature = "fleet")]
            Kind::Fetched(.., is_live) => is_live,
            Kind::Stream | Kind::Copy(..) => false,
        }
    }
}

#[cfg(feature = "fleet")]
impl Source {
    pub fn file(path: &std::path::Path) -> Self {
        Self { name: path.display().to_string(), path: path.into(), kind: Kind::File }
    }

    /// A copy of the object at `address`.
    pub fn fetched(address: String, bytes: impl Read, spool: &Spool) -> io::Result<Self> {
        let place = Self::file(super::inputs::place_of(address.as_ref()));
        let (copy, copied) = spool.add(Self { name: address, ..place }, bytes)?;
        copied.map(|_| copy)
    }

    /// Says of such a copy whether its recorder is still writing.
    pub fn with_liveness(mut self, is_live: bool) -> Self {
        if let Kind::Copy(spool, range) | Kind::Fetched(spool, range, _) = self.kind {
            self.kind = Kind::Fetched(spool, range, is_live);
        }
        self
    }
}

/// One temporary file for any number of copies. It has no name, so nothing is left of it however
/// the process ends.
#[derive(Clone, Debug, Default)]
pub(crate) struct Spool(Arc<Mutex<Option<File>>>);

impl Spool {
    fn with<T>(&self, work: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
        match &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(file) => work(file),
            none => work(none.insert(tempfile::tempfile().map_err(|error| {
                io::Error::other(format!("there is no temporary file for it ({error}); set TMPDIR"))
            })?)),
        }
    }

    /// Makes `like` a copy of as much of `bytes` as can be had, and says whether that was all.
    pub(super) fn add(
        &self,
        like: Source,
        mut bytes: impl Read,
    ) -> io::Result<(Source, io::Result<u64>)> {
        self.with(|file| {
            let start = file.seek(SeekFrom::End(0))?;
            let copied = io::copy(&mut bytes, file);
            let kind = Kind::Copy(self.clone(), start..file.stream_position()?);
            Ok((Source { kind, ..like }, copied))
        })
    }
}

struct CopyReader {
    spool: Spool,
    range: Range<u64>,
    /// From the start of the range.
    at: u64,
}

impl Read for CopyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.spool.with(|file| {
            let from = file.seek(SeekFrom::Start(self.range.start + self.at))?;
            file.take(self.range.end.saturating_sub(from)).read(buffer)
        })?;
        self.at += bytes as u64;
        Ok(bytes)
    }
}

impl Seek for CopyReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let (base, offset) = match to {
            SeekFrom::Start(at) => (at, 0),
            SeekFrom::Current(offset) => (self.at, offset),
            SeekFrom::End(offset) => (self.range.end - self.range.start, offset),
        };
        self.at = base.checked_add_signed(offset).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.at)
    }
}
