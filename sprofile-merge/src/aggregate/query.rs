//! The one path from logs to answers.

use super::feed::Feed;
use super::heap::{At, HeapMoments};
use crate::filter::Range;
use crate::load::{Part, PartReader, ReadOutcome, epoch_start};
use crate::{Catalog, Error, Filter, Logs, Merge, Overview, Run, Shape, Sink, Span, Symbols};
use sprofile_format::RunId;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

/// A question to put to [`Logs`]. The default takes every sample as it was recorded.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Query {
    /// Which samples count.
    pub filter: Filter,
    /// How their stacks look.
    pub shape: Shape,
    /// Where names, lines and inlined calls come from, beyond what the logs have.
    pub(crate) symbols: Option<Arc<Symbols>>,
    /// When the live heap is taken.
    pub at: At,
}

/// What a scan gathered.
#[derive(Debug)]
pub(crate) struct Scan<S> {
    /// The sink, with every thread's merged into it.
    pub sink: S,
    pub catalog: Catalog,
    pub overview: Overview,
    /// The epochs that were read, in no particular order.
    pub parts: Vec<Part>,
    /// Whether symbols added to any stack that the sink asked for.
    pub enriched: bool,
}

struct Worker<'a, S> {
    feed: Feed<'a>,
    reader: Option<PartReader>,
    sink: S,
    runs: BTreeMap<RunId, Run>,
    parts: Vec<Part>,
    found_any: bool,
}

fn add_run(runs: &mut BTreeMap<RunId, Run>, run: Run) {
    match runs.get_mut(&run.process.run) {
        Some(known) => known.merge(run),
        None => drop(runs.insert(run.process.run, run)),
    }
}

impl<S: Sink> Worker<'_, S> {
    fn read(&mut self, part: &Part, range: Span) -> ReadOutcome {
        if self.sink.is_done() {
            return ReadOutcome::default();
        }
        let mut run = Run::default();
        let outcome = part.read_with(&mut self.reader, |batch| {
            self.found_any = true;
            let too_late = batch.first && epoch_start(batch) >= range.to_ns;
            if too_late || !self.feed.batch(batch, &part.source.name, &mut self.sink) {
                return ControlFlow::Break(());
            }
            run.record(batch, range, part);
            if self.sink.is_done() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        if run.clip(range) {
            add_run(&mut self.runs, run);
            self.parts.push(part.clone());
        }
        outcome
    }
}

impl Query {
    /// Adds lines, inlined calls and the names of stripped code, before any filter sees a frame.
    /// Without this, no binary is opened.
    ///
    /// They come from files with the recorded build id: at each module's recorded path, among and
    /// below `places`, or in the system's debug folders. With the feature `fleet`, the
    /// servers in `DEBUGINFOD_URLS` are asked for the rest.
    pub fn find_symbols(&mut self, places: impl IntoIterator<Item = impl Into<PathBuf>>) {
        self.symbols = Some(Arc::new(Symbols::new(places)));
    }

    /// An empty catalog that judges and shapes stacks as this query asks.
    pub(crate) fn catalog(&self) -> Catalog {
        Catalog::new(self.filter.include.clone(), self.filter.exclude.clone(), self.shape.clone())
    }

    /// Reads the logs in parallel. Each thread fills a sink from `new_sink`, and they are merged.
    pub(crate) fn scan<S: Sink + Merge>(
        &self,
        logs: &Logs,
        new_sink: impl FnMut() -> S,
    ) -> Result<Scan<S>, Error> {
        let sinks = std::iter::repeat_with(new_sink).take(logs.threads()).collect();
        self.run(logs, sinks, S::merge)
    }

    /// Reads the logs on this thread, in order of run and epoch: for a sink that writes as it goes.
    pub(crate) fn scan_in_order<S: Sink>(&self, logs: &Logs, sink: S) -> Result<Scan<S>, Error> {
        self.run(logs, vec![sink], |_, _| {})
    }

    fn run<S: Sink>(
        &self,
        logs: &Logs,
        sinks: Vec<S>,
        merge: impl Fn(&mut S, S),
    ) -> Result<Scan<S>, Error> {
        let Range { span, newest_ns } = self.filter.range(logs)?;
        let outlines = if self.filter.last { logs.outlines() } else { &[] };
        let older = outlines.iter().filter(|run| run.span.from_ns < newest_ns);
        let older: BTreeSet<RunId> = older.map(|run| run.process.run).collect();

        let mut catalog = self.catalog();
        catalog.chosen = crate::aggregate::choose::traces(&self.filter, logs)?;
        let moments = HeapMoments::new(logs, span, self);
        let worker = |sink| {
            let (mut feed, runs) = (Feed::new(self, span, &catalog), BTreeMap::new());
            feed.moments = Some(&moments);
            Worker { feed, reader: None, sink, runs, parts: Vec::new(), found_any: false }
        };
        let mut workers: Vec<_> = sinks.into_iter().map(worker).collect();
        logs.read(&mut workers, |worker, part| match part.epoch {
            Some(epoch) if older.contains(&epoch.run) => ReadOutcome::default(),
            _ => worker.read(part, span),
        });

        let all = workers.into_iter().reduce(|mut all, other| {
            merge(&mut all.sink, other.sink);
            other.runs.into_values().for_each(|run| add_run(&mut all.runs, run));
            all.parts.extend(other.parts);
            all.feed.matched |= other.feed.matched;
            all.feed.stacks.frames.enriched |= other.feed.stacks.frames.enriched;
            all.found_any |= other.found_any;
            all
        });
        let Some(Worker { feed, sink, runs, parts, found_any: true, .. }) = all else {
            return Err(Error::NoLogs(logs.notices()));
        };
        let filters = self.filter.steps();
        if !feed.matched && !filters.is_empty() && !sink.is_done() {
            logs.advise(super::no_match::explain(self, logs)?.join(": "));
        }
        self.symbols.iter().flat_map(|s| s.notices()).for_each(|text| logs.advise(text));
        let doubts = catalog.all_threads().filter_map(|thread| self.filter.doubt_about(thread));
        doubts.for_each(|text| logs.advise(text));
        let enriched = feed.stacks.frames.enriched;
        drop(feed);
        let overview = Overview::new(runs.into_values(), filters);
        Ok(Scan { sink, catalog, overview, parts, enriched })
    }
}
