//! Reads logs as they grow, and the files that they rotate into.

use super::feed::Feed;
use crate::load::{Bytes, Inputs, Source, Spool, unpack};
use crate::{Catalog, Notice, Query, Sink, Span};
use sprofile_format::{Ending, EpochId, Error, Item, Reader, RunId};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

/// How long a log that no writer has locked may stand still before it is taken to be over.
const QUIET: Duration = Duration::from_secs(2);

struct Tail<'a> {
    source: Source,
    reader: Reader<Box<dyn Bytes>>,
    feed: Feed<'a>,
    /// Whether the open epoch was already read from another file.
    repeat: bool,
    /// Whether the last batch ended an epoch.
    closed: bool,
    grew: Instant,
}

/// Follows some files and folders.
pub(crate) struct Follower<'a> {
    paths: &'a [PathBuf],
    query: &'a Query,
    range: Span,
    catalog: &'a Catalog,
    tails: Vec<Tail<'a>>,
    known: BTreeSet<PathBuf>,
    epochs: BTreeSet<EpochId>,
    /// Each run's last epoch so far, and whether another is to follow.
    runs: BTreeMap<RunId, (u32, bool)>,
    told: BTreeSet<Notice>,
    /// What the user has yet to be told.
    pub notices: Vec<Notice>,
}

/// All of a log's name but the number that counts its run's files.
fn run_name(path: &Path) -> Option<(&str, u64)> {
    let (run, number) = path.file_stem()?.to_str()?.rsplit_once('-')?;
    Some((run, number.parse().ok()?))
}

/// The later files of the run that a file belongs to.
fn successors(path: &Path) -> Option<Vec<PathBuf>> {
    let (run, number) = run_name(path)?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let entries = fs::read_dir(folder.unwrap_or(Path::new("."))).ok()?.flatten();
    let later =
        |path: &PathBuf| run_name(path).is_some_and(|name| name.0 == run && name.1 > number);
    Some(entries.map(|entry| entry.path()).filter(later).collect())
}

impl<'a> Follower<'a> {
    pub fn new(paths: &'a [PathBuf], query: &'a Query, range: Span, catalog: &'a Catalog) -> Self {
        let (tails, known, epochs, runs, told, notices) = Default::default();
        Self { paths, query, range, catalog, tails, known, epochs, runs, told, notices }
    }

    /// Gives the sink whatever is new, and says whether more can come. A folder can always get more.
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        for mut tail in std::mem::take(&mut self.tails) {
            if self.drain(&mut tail, sink) {
                self.tails.push(tail);
            }
        }
        for found in self.new_sources().iter().flat_map(|input| unpack(input, &Spool::default())) {
            match found.and_then(|source| self.tail(source)) {
                Ok(mut tail) => {
                    if self.drain(&mut tail, sink) {
                        self.tails.push(tail);
                    }
                }
                Err(notice) => self.tell(notice),
            }
        }
        !self.tails.is_empty()
            || self.runs.values().any(|&(_, continues)| continues)
            || self.paths.iter().any(|path| path.is_dir())
    }

    fn tail(&self, source: Source) -> Result<Tail<'a>, Notice> {
        let bytes = source.open().map_err(|error| Notice::unreadable(&source.name, error))?;
        let (mut reader, feed) =
            (Reader::new(bytes), Feed::new(self.query, self.range, self.catalog));
        reader.follow(true);
        Ok(Tail { source, reader, feed, repeat: false, closed: false, grew: Instant::now() })
    }

    /// Whether any log has been read.
    pub fn found_any(&self) -> bool {
        !self.epochs.is_empty()
    }

    /// Oldest first.
    fn new_sources(&mut self) -> Vec<Source> {
        let mut inputs = Inputs::default();
        // Retention may delete a file that has been read.
        for path in self.paths.iter().filter(|path| self.known.is_empty() || path.exists()) {
            inputs.add(path);
        }
        let later = self.paths.iter().filter_map(|path| successors(path)).flatten();
        later.for_each(|path| inputs.add(&path));
        inputs.notices.into_iter().for_each(|notice| self.tell(notice));
        let mut sources = inputs.sources;
        sources.retain(|source| self.known.insert(source.path.clone()));
        sources
            .sort_by_cached_key(|source| (modified(source), run_name(&source.path).map(|n| n.1)));
        sources
    }

    fn tell(&mut self, notice: Notice) {
        if self.told.insert(notice.clone()) {
            self.notices.push(notice);
        }
    }

    /// Reads what a file has so far, and says whether to come back to it.
    fn drain(&mut self, tail: &mut Tail<'a>, sink: &mut impl Sink) -> bool {
        // Asked first, so that nothing is written between the last read and the answer.
        let live = tail.source.is_live();
        let old = modified(&tail.source).and_then(|time| time.elapsed().ok()) > Some(QUIET);
        let result = self.read(tail, sink).and_then(|()| {
            if live || !(tail.closed || old || tail.grew.elapsed() > QUIET) {
                return Ok(true);
            }
            tail.reader.follow(false);
            self.read(tail, sink).map(|()| false)
        });
        result.unwrap_or_else(|error| {
            let name = &tail.source.name;
            self.tell(match error {
                Error::NotALog => Notice::skipped(name, &error.to_string()),
                _ => Notice::unreadable(name, error),
            });
            false
        })
    }

    fn read(&mut self, tail: &mut Tail<'a>, sink: &mut impl Sink) -> Result<(), Error> {
        while !sink.is_done() {
            match tail.reader.read()? {
                Some(Item::Batch(batch)) => {
                    if batch.first {
                        tail.repeat = !self.epochs.insert(batch.epoch);
                    }
                    (tail.closed, tail.grew) = (batch.ending.is_some(), Instant::now());
                    if !tail.repeat {
                        tail.feed.batch(batch, &tail.source.name, sink);
                        let last = self.runs.entry(batch.epoch.run).or_default();
                        if batch.epoch.number >= last.0 {
                            *last = (batch.epoch.number, batch.ending == Some(Ending::Continued));
                        }
                    }
                }
                Some(Item::Damage(damage)) => {
                    self.tell(Notice::damage(&tail.source.name, 0, damage))
                }
                Some(_) => {}
                None => break,
            }
        }
        Ok(())
    }
}

fn modified(source: &Source) -> Option<SystemTime> {
    fs::metadata(&source.path).and_then(|metadata| metadata.modified()).ok()
}
