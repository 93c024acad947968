//! Finds the epochs in the inputs, each once, and hands them out to be read.

pub(crate) mod folded;
mod inputs;
mod parallel;
mod part;
mod repeats;
mod survey;

pub(crate) use inputs::{Inputs, Source};
pub(crate) use part::{Part, PartReader, ReadOutcome};
pub(crate) use survey::{Outline, epoch_start};

use crate::{Error, Notice, NoticeKind};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{fmt, thread};

/// A set of logs, ready to be queried any number of times. A log that is still growing is read as
/// far as it went when it was opened.
pub struct Logs {
    /// The inputs that are logs.
    sources: Vec<Arc<Source>>,
    /// The inputs that are not.
    others: Vec<Arc<Source>>,
    parts: Vec<Part>,
    unmarked: Vec<Part>,
    outlines: OnceLock<Vec<Outline>>,
    notices: Mutex<BTreeSet<Notice>>,
    threads: usize,
    progress: Box<dyn Fn(u64, u64) + Send + Sync>,
}

impl Logs {
    /// Opens files, folders (with all below them that is not hidden) and `-`, the standard input.
    /// What is not a log is skipped, and data given twice counts once; see [`Self::notices`].
    ///
    /// # Errors
    ///
    /// [`Error::NoLogs`] when nothing is left.
    pub fn open(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, Error> {
        let mut inputs = Inputs::default();
        paths.into_iter().for_each(|path| inputs.add(path.as_ref()));
        let threads = thread::available_parallelism().map_or(1, usize::from);
        let all: Vec<_> = inputs.sources.into_iter().map(Arc::new).collect();
        let (mut sources, mut others, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        let mut notices = BTreeSet::from_iter(inputs.notices);
        for (found, source) in parallel::map(&all, threads, parts_of).into_iter().zip(all) {
            match found {
                Ok(found) => {
                    parts.extend(found);
                    sources.push(source);
                }
                Err(notice) => {
                    notices.insert(notice);
                    others.push(source);
                }
            }
        }
        let repeats::Choice { parts, unmarked, notices: more } = repeats::choose(parts, threads);
        notices.extend(more);
        if parts.is_empty() {
            return Err(Error::NoLogs(notices.into_iter().collect()));
        }
        let (notices, outlines, progress) = (notices.into(), OnceLock::new(), Box::new(|_, _| {}));
        Ok(Self { sources, others, parts, unmarked, outlines, notices, threads, progress })
    }

    /// Sets how many threads read. The default is one for each core.
    pub fn set_threads(&mut self, threads: usize) {
        self.threads = threads.clamp(1, self.parts.len());
    }

    /// Has `report` called as each query reads, with the bytes done and the bytes in all.
    pub(crate) fn on_progress(&mut self, report: impl Fn(u64, u64) + Send + Sync + 'static) {
        self.progress = Box::new(report);
    }

    /// What opening and querying the logs has turned up so far, gravest first, each once.
    pub fn notices(&self) -> Vec<Notice> {
        self.lock_notices().iter().cloned().collect()
    }

    /// Adds a notice for the user, such as that an export was thinned.
    pub(crate) fn advise(&self, text: impl Into<String>) {
        self.lock_notices().insert(Notice::new(NoticeKind::Advice, text));
    }

    fn lock_notices(&self) -> MutexGuard<'_, BTreeSet<Notice>> {
        self.notices.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads.min(self.parts.len())
    }

    /// Whether writing `path` would replace a log among the inputs, or what may be a damaged one.
    /// An earlier export that lies in an input folder is neither.
    pub(crate) fn contains(&self, path: &Path) -> bool {
        let named_as_log = path.extension().is_some_and(|e| e == sprofile_format::EXTENSION);
        let mut inputs = self.sources.iter().chain(self.others.iter().filter(|_| named_as_log));
        fs::canonicalize(path).is_ok_and(|path| inputs.any(|source| source.path == path))
    }

    pub(crate) fn outlines(&self) -> &[Outline] {
        self.outlines.get_or_init(|| survey::outlines(&self.parts, self.threads))
    }

    /// Shows `look` the first batch of the run's next epoch that has one.
    pub(crate) fn peek_after<T>(
        &self,
        epoch: sprofile_format::EpochId,
        look: impl Fn(&sprofile_format::Batch) -> T,
    ) -> Option<T> {
        let later = &self.parts[self.parts.partition_point(|part| part.epoch <= Some(epoch))..];
        let of_run = |part: &&Part| part.epoch.is_some_and(|next| next.run == epoch.run);
        later.iter().take_while(of_run).find_map(|part| {
            let mut seen = None;
            part.read(|batch| {
                seen = Some(look(batch));
                std::ops::ControlFlow::Break(())
            });
            seen
        })
    }

    /// Has each epoch read once, by one of `workers`. A lone worker gets them in order of run and
    /// epoch, and then any whose marker was destroyed, since only reading finds those.
    pub(crate) fn read<W: Send>(
        &self,
        workers: &mut [W],
        read: impl Fn(&mut W, &Part) -> ReadOutcome + Sync,
    ) {
        let total = self.parts.iter().map(|part| part.segment.bytes).sum();
        let (done, unmarked) = (AtomicU64::new(0), Mutex::new(self.unmarked.clone()));
        parallel::each(&self.parts, workers, |worker, _, part| {
            let outcome = read(worker, part);
            self.lock_notices().extend(outcome.notices);
            unmarked.lock().unwrap_or_else(PoisonError::into_inner).extend(outcome.unmarked);
            let bytes = part.segment.bytes;
            (self.progress)(done.fetch_add(bytes, Ordering::Relaxed) + bytes, total);
        });

        let mut unmarked = unmarked.into_inner().unwrap_or_else(PoisonError::into_inner);
        unmarked.retain(|part| self.parts.binary_search_by_key(&part.epoch, |p| p.epoch).is_err());
        let place = |part: &Part| (part.epoch, Arc::as_ptr(&part.source), part.segment.offset);
        unmarked.sort_by_key(place);
        unmarked.dedup_by_key(|part| place(part));
        let choice = repeats::choose(unmarked, self.threads);
        self.lock_notices().extend(choice.notices);
        parallel::each(&choice.parts, workers, |worker, _, part| {
            let outcome = read(worker, part);
            self.lock_notices().extend(outcome.notices);
        });
    }
}

impl fmt::Debug for Logs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Logs").field("sources", &self.sources).finish_non_exhaustive()
    }
}

fn parts_of(source: &Arc<Source>) -> Result<Vec<Part>, Notice> {
    let name = &source.name;
    let skipped = |why| Notice::new(NoticeKind::Skipped, format!("{name}: {why}; skipped"));
    let file = File::open(&source.path).map_err(|error| Notice::unreadable(name, error))?;
    match sprofile_format::segments(file) {
        Ok(segments) if segments.is_empty() => Err(skipped("empty")),
        Ok(segments) => Ok(segments
            .into_iter()
            .map(|segment| Part { source: source.clone(), segment, epoch: segment.epoch })
            .collect()),
        Err(sprofile_format::Error::NotALog) => Err(skipped("not an sprofile log")),
        Err(error) => Err(Notice::unreadable(name, error)),
    }
}
