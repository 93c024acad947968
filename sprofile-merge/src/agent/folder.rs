//! The epochs that the folder holds now.
//!
//! They are known by id and not by file, since a log can be renamed, truncated, or moved up within
//! its file. No file is kept open, so retention frees the disk as it means to.

use super::Trouble;
use crate::load::{Part, Source, epoch_start};
use crate::text::console::say;
use crate::{Logs, Process, Span};
use sprofile_format::{Batch, Ending, EpochId, Event, NoteKind, Segment, Tick};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// Where logs cannot be locked, one that has stood still for this long is taken to be over.
const QUIET: Duration = Duration::from_secs(3);

pub(super) struct Folder {
    dir: PathBuf,
    files: BTreeMap<PathBuf, Seen>,
    pub epochs: BTreeMap<EpochId, Epoch>,
    /// Those that have been deleted since this was last taken.
    pub gone: Vec<Epoch>,
    pub trouble: Trouble,
}

/// A file's length and time.
type Stamp = (u64, SystemTime);

struct Seen {
    stamp: Stamp,
    is_live: bool,
    last: Option<Segment>,
}

pub(super) struct Epoch {
    pub part: Part,
    modified: SystemTime,
    /// How many bytes have been read, and whether more was expected then.
    read: (u64, bool),
    /// The rest is as of that reading. Without a whole chunk there is no process.
    pub process: Option<Process>,
    pub span: Span,
    pub interval_ns: u64,
    has_end: bool,
    pub last_tick: Option<Tick>,
    pub is_degraded: bool,
    pub samples_heap: bool,
}

/// What a reading added.
pub(super) struct Gain {
    pub span: Span,
    pub is_damaged: bool,
}

impl Epoch {
    fn new(part: Part, modified: SystemTime) -> Self {
        let (read, process, span, interval_ns, last_tick) = Default::default();
        let (has_end, is_degraded, samples_heap) = Default::default();
        Self {
            part,
            modified,
            read,
            process,
            span,
            interval_ns,
            has_end,
            last_tick,
            is_degraded,
            samples_heap,
        }
    }

    pub fn is_live(&self) -> bool {
        self.part.was_live && !self.has_end
    }

    /// The part that [`span`](Self::span) describes.
    pub fn part_read(&self) -> Part {
        let mut part = self.part.clone();
        part.segment.bytes = part.segment.bytes.min(self.read.0);
        part
    }

    pub fn is_all_read(&self) -> bool {
        self.part.segment.bytes <= self.read.0
    }

    /// If so, whether it may yet grow.
    pub fn needs_reading(&self, is_last: bool) -> Option<bool> {
        let is_fresh = !is_last && self.modified.elapsed().is_ok_and(|age| age < QUIET);
        let may_grow = self.part.was_live || is_fresh;
        (!self.is_all_read() || self.read.1 && !may_grow && !self.has_end).then_some(may_grow)
    }

    /// Gives `visit` each batch from the start, and whether it is new.
    pub fn read(&mut self, may_grow: bool, mut visit: impl FnMut(&Batch, bool)) -> Gain {
        let (part, from_ns) = (self.part.clone(), self.span.to_ns);
        let outcome = part.read_growth(self.read.0, may_grow, |batch, is_new| {
            if is_new {
                self.note(batch);
            }
            visit(batch, is_new);
        });
        let span = Span::new(from_ns.max(self.span.from_ns), self.span.to_ns);
        let damage = match outcome {
            Ok(damage) => damage,
            // The next look finds it under another name, or gone.
            Err(sprofile_format::Error::Io(error)) if error.kind() == io::ErrorKind::NotFound => {
                return Gain { span, is_damaged: false };
            }
            Err(error) => Some(crate::Notice::unreadable(&part.source.name, error)),
        };
        self.read = (part.segment.bytes, may_grow);
        let damage = damage.filter(crate::Notice::is_damage);
        damage.iter().for_each(|notice| say("warning", &notice.text));
        Gain { span, is_damaged: damage.is_some() }
    }

    fn note(&mut self, batch: &Batch) {
        if self.process.is_none() {
            (self.process, self.span.from_ns) = (Some(Process::of(batch)), epoch_start(batch));
            self.interval_ns = batch.process.interval_ns;
        }
        self.span = Span::new(self.span.from_ns, self.span.to_ns.max(batch.time_ns));
        self.has_end = batch.ending.is_some_and(|ending| ending != Ending::Abrupt);
        self.last_tick = batch.ticks.last().copied().or(self.last_tick);
        for event in &batch.events {
            if let Event::Note(note) = event {
                self.is_degraded |= note.kind == NoteKind::Degraded;
                self.samples_heap |= note.kind == NoteKind::HeapInterval;
            }
        }
    }
}

/// Links are not followed, since whoever can write a log could point one anywhere.
fn walk(dir: &Path, found: &mut BTreeMap<PathBuf, Stamp>, failed: &mut Vec<(PathBuf, io::Error)>) {
    let mut look = |entry: fs::DirEntry| {
        let (name, kind) = (entry.file_name(), entry.file_type()?);
        let name = name.to_string_lossy();
        if kind.is_dir() && !name.starts_with('.') {
            walk(&entry.path(), found, failed);
        } else if kind.is_file() && !name.starts_with('.') && name.contains(".sprof") {
            match entry.metadata() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                file => {
                    _ = found
                        .insert(entry.path(), file.and_then(|it| Ok((it.len(), it.modified()?)))?)
                }
            }
        }
        io::Result::Ok(())
    };
    let walked =
        fs::read_dir(dir).and_then(|mut entries| entries.try_for_each(|entry| look(entry?)));
    failed.extend(walked.err().map(|error| (dir.into(), error)));
}

/// A file's segments from `last` on, if that is still where it was, or else all of them. Says which.
fn segments(
    source: &Source,
    last: Option<Segment>,
) -> Result<(Vec<Segment>, bool), sprofile_format::Error> {
    let mut file = source.open()?;
    if let Some(last) = last.filter(|last| last.offset > 0) {
        let mut tail = Vec::new();
        file.seek(SeekFrom::Start(last.offset))?;
        file.read_to_end(&mut tail)?;
        let mut found = sprofile_format::segments(Cursor::new(tail)).unwrap_or_default();
        if found.first().is_some_and(|first| first.epoch == last.epoch) {
            found.iter_mut().for_each(|segment| segment.offset += last.offset);
            return Ok((found, false));
        }
    }
    Ok((sprofile_format::segments(file)?, true))
}

impl Folder {
    pub fn new(dir: &Path) -> Self {
        let (files, epochs, gone, trouble) = Default::default();
        Self { dir: dir.into(), files, epochs, gone, trouble }
    }

    /// Finds what has been added and deleted, and decompresses nothing.
    pub fn refresh(&mut self) {
        let (mut stamps, mut failed, mut parts) = (BTreeMap::new(), Vec::new(), Vec::new());
        walk(&self.dir, &mut stamps, &mut failed);
        failed.retain(|(path, error)| error.kind() != io::ErrorKind::NotFound || *path == self.dir);
        // What cannot be looked at is not known to be gone.
        let is_hidden = |path: &Path| {
            failed
                .iter()
                .any(|(dir, why)| path.starts_with(dir) && why.kind() != io::ErrorKind::NotFound)
        };
        let mut stale = BTreeSet::new();
        self.files.retain(|path, _| {
            stamps.contains_key(path) || is_hidden(path) || !stale.insert(path.clone())
        });
        // An empty file may not have been locked by its recorder yet, and asking would be in its way.
        for (path, stamp) in stamps.into_iter().filter(|(_, stamp)| stamp.0 > 0) {
            match self.look(&path, stamp, &mut parts) {
                Ok(is_whole) => stale.extend(is_whole.then_some(path)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => failed.push((path, error)),
            }
        }
        match failed.first() {
            Some((path, error)) => self.trouble.failed(&format!(
                "cannot read {}: {error}; the agent goes on trying",
                path.display()
            )),
            None => self.trouble.worked(&format!("{} can be read now", self.dir.display())),
        }

        let is_stale = |epoch: &Epoch| stale.contains(&epoch.part.source.path);
        let mut missing =
            BTreeSet::from_iter(self.epochs.iter().filter(|it| is_stale(it.1)).map(|it| *it.0));
        for (id, part, modified) in parts {
            let has_moved = missing.remove(&id);
            let epoch = self.epochs.entry(id).or_insert_with(|| Epoch::new(part.clone(), modified));
            let is_longer = part.segment.bytes > epoch.part.segment.bytes;
            if has_moved || is_longer || part.source.path == epoch.part.source.path {
                (epoch.part, epoch.modified) = (part, modified);
            }
        }
        self.gone.extend(missing.iter().filter_map(|id| self.epochs.remove(id)));
    }

    /// Adds a file's epochs that may have changed, and says whether those are all that it has.
    fn look(
        &mut self,
        path: &Path,
        stamp: Stamp,
        parts: &mut Vec<(EpochId, Part, SystemTime)>,
    ) -> io::Result<bool> {
        let seen = self.files.get(path);
        if seen.is_some_and(|seen| seen.stamp == stamp && !seen.is_live) {
            return Ok(false);
        }
        let source = Arc::new(Source::file(path));
        // Asked first: a recorder that finishes after this has written an end that we may not read.
        let is_live = source.is_live();
        let skip = |why: &str| {
            if seen.is_none() {
                say("warning", &format!("{}: {why}, so the agent leaves it out", source.name));
            }
        };
        let (segments, is_whole) = match segments(&source, seen.and_then(|seen| seen.last)) {
            Ok(found) => found,
            Err(sprofile_format::Error::Io(error)) => return Err(error),
            Err(error) => {
                skip(&error.to_string());
                (Vec::new(), true)
            }
        };
        let last = segments.last().copied();
        if segments.iter().any(|segment| segment.derived) {
            skip("a merge has rewritten what it holds");
        } else if segments.len() > 1 && segments[0].epoch.is_none() {
            say("warning", &format!("{}: its start is damaged, and is left out", source.name));
        }
        for segment in segments.into_iter().filter(|segment| !segment.derived) {
            let (source, was_live) = (source.clone(), is_live && Some(segment) == last);
            let part = Part { source, segment, epoch: segment.epoch, was_live };
            parts.extend(segment.epoch.map(|id| (id, part, stamp.1)));
        }
        self.files.insert(path.into(), Seen { stamp, is_live, last });
        Ok(is_whole)
    }

    /// The epochs that may reach into `range` and that pass `is_wanted`.
    pub fn logs(&self, range: Span, is_wanted: impl Fn(&Epoch) -> bool) -> Option<Logs> {
        let reaches = |epoch: &&Epoch| {
            epoch.span.from_ns < range.to_ns
                && (epoch.span.to_ns >= range.from_ns || !epoch.is_all_read())
        };
        let epochs = self.epochs.values().filter(reaches).filter(|epoch| is_wanted(epoch));
        Logs::of_parts(epochs.map(|epoch| epoch.part.clone()).collect())
    }
}
