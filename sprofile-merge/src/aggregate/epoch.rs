//! Turns one epoch's ids into the catalog's, on demand and once each.

use super::stacks::Stacks;
use crate::{
    Activity, ActivityRef, Catalog, ContextRef, Filter, Process, ProcessRef, Request, RequestRef,
    StackRef, Thread, ThreadRef,
};
use sprofile_format::{ActivityId, Batch, ContextId, RequestId, Sample, StackId, ThreadId};

/// An answer for each of an epoch's dense ids.
pub(crate) struct Memo<T>(Vec<Option<T>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> Memo<T> {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<T> {
        *self.0.get(index)?
    }

    #[inline]
    pub fn set(&mut self, index: usize, value: T) -> T {
        if index >= self.0.len() {
            self.0.resize(index + 1, None);
        }
        *self.0[index].insert(value)
    }

    #[inline]
    pub fn get_or(&mut self, index: usize, find: impl FnOnce() -> T) -> T {
        self.get(index).unwrap_or_else(|| self.set(index, find()))
    }
}

/// What is known of the open epoch's ids.
#[derive(Default)]
pub(super) struct Ids {
    pub start_ns: u64,
    process: Option<ProcessRef>,
    contexts: Memo<ContextRef>,
    threads: Memo<ThreadRef>,
    activities: Memo<ActivityRef>,
    requests: Memo<RequestRef>,
    admitted_contexts: Memo<bool>,
    admitted_threads: Memo<bool>,
}

/// The epoch that a [`Sink`](crate::Sink)'s samples come from. It turns their ids, which mean
/// nothing outside the epoch, into references that hold across all the logs. After the first time
/// that costs one array lookup, and what no sink asks for takes no memory.
pub(crate) struct Epoch<'a> {
    pub(super) batch: &'a Batch,
    pub(super) source: &'a str,
    pub(super) catalog: &'a Catalog,
    pub(super) stacks: &'a mut Stacks,
    pub(super) ids: &'a mut Ids,
}

impl<'a> Epoch<'a> {
    /// The chunk being read, unfiltered, with the epoch's id, process, tables and time so far.
    pub fn batch(&self) -> &'a Batch {
        self.batch
    }

    #[cfg(feature = "parquet")]
    pub fn start_ns(&self) -> u64 {
        self.ids.start_ns
    }

    /// The name of the input that it is in.
    pub fn source(&self) -> &'a str {
        self.source
    }

    pub fn catalog(&self) -> &'a Catalog {
        self.catalog
    }

    #[inline]
    pub fn process(&mut self) -> ProcessRef {
        *self.ids.process.get_or_insert_with(|| self.catalog.add_process(Process::of(self.batch)))
    }

    #[inline(always)]
    pub fn stack(&mut self, id: StackId) -> StackRef {
        self.stacks.get(id, &self.batch.tables, self.catalog)
    }

    /// An allocation's stack, without the allocator's own frames. Where boilerplate is hidden, so
    /// are the standard library's innermost ones, and the bytes are their caller's.
    pub fn heap_stack(&mut self, id: StackId) -> StackRef {
        self.catalog.allocating(self.stack(id))
    }

    #[inline]
    pub fn context(&mut self, id: ContextId) -> ContextRef {
        self.ids.contexts.get_or(id.index(), || {
            let values: Vec<_> = self.batch.tables.values(id).collect();
            let nest = |outer, &(key, value): &_| self.catalog.add_context(outer, key, value);
            values.iter().rev().fold(ContextRef::default(), nest)
        })
    }

    #[inline]
    pub fn thread(&mut self, id: ThreadId) -> ThreadRef {
        self.ids.threads.get(id.index()).unwrap_or_else(|| {
            let thread = Thread { process: self.process(), ..self.describe(id) };
            self.ids.threads.set(id.index(), self.catalog.add_thread(thread))
        })
    }

    fn describe(&self, id: ThreadId) -> Thread {
        let thread = self.batch.tables.thread(id);
        let name = match self.batch.tables.string(thread.name) {
            "" if id == ThreadId::NONE => "[no thread]",
            "" => "[unnamed]",
            name => name,
        };
        Thread { tid: thread.tid, serial: thread.serial, name: name.into(), ..Thread::default() }
    }

    /// A sample's activity. A futex's address is only in the epoch's own tables.
    #[inline]
    pub fn activity(&mut self, id: ActivityId) -> ActivityRef {
        self.ids.activities.get_or(id.index(), || {
            let activity = self.batch.tables.activity(id);
            let (state, target) = (activity.state, activity.target);
            let syscall = self.batch.tables.string(activity.syscall).into();
            self.catalog.add_activity(Activity { state, syscall, target })
        })
    }

    #[inline]
    pub fn request(&mut self, id: RequestId) -> RequestRef {
        self.ids.requests.get_or(id.index(), || {
            let request = self.batch.tables.request(id);
            let name = self.batch.tables.string(request.name).into();
            self.catalog.add_request(Request { trace: request.trace, span: request.span, name })
        })
    }

    /// Logs that are being followed cannot be read ahead, so there a request is judged alone, by
    /// its age at `time_ns`.
    pub(super) fn admits_request(&self, filter: &Filter, id: RequestId, time_ns: u64) -> bool {
        let tables = &self.batch.tables;
        match &self.catalog.chosen {
            _ if !filter.chooses_requests() => true,
            _ if id == RequestId::NONE => false,
            Some(chosen) => chosen.contains(&tables.request(id).trace),
            None => filter.names_request(tables, id) && filter.is_slow_by(tables, id, time_ns),
        }
    }

    pub(super) fn admits_thread(&mut self, filter: &Filter, id: ThreadId) -> bool {
        filter.threads.is_empty()
            || self.ids.admitted_threads.get(id.index()).unwrap_or_else(|| {
                let thread = self.describe(id);
                let admitted = filter.admits_thread(&thread);
                // So that the scan can say which names were taken.
                self.catalog.add_thread(thread);
                self.ids.admitted_threads.set(id.index(), admitted)
            })
    }

    /// Whether the sample's thread, request, context and stack pass.
    pub(super) fn admits(&mut self, filter: &Filter, sample: &Sample) -> bool {
        let tables = &self.batch.tables;
        let judge = || {
            let mut values = Vec::from_iter(tables.values(sample.context));
            values.reverse();
            filter.admits_context(&values)
        };
        let any_stack = filter.include.is_empty() && filter.exclude.is_empty();
        self.admits_thread(filter, sample.thread)
            && self.admits_request(filter, sample.request, sample.end_ns)
            && (!filter.judges_contexts()
                || self.ids.admitted_contexts.get_or(sample.context.index(), judge))
            && (any_stack || self.catalog.admits(self.stack(sample.stack)))
            && (filter.sites.is_empty() || {
                let site = self.catalog.frame(self.catalog.blame(self.stack(sample.stack)));
                filter.admits_site(crate::catalog::owner(&site.function))
            })
    }
}
