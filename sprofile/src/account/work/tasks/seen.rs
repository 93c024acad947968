//! A wait that a tick has found.

use crate::account::{Accounts, Outbox, Threads};
use crate::model::batch::{Doing, Identity, Site, Stack};
use crate::model::request::RequestHandle;
use crate::model::tasks::{Change, Leaf, PendingTask, TaskRow, TaskSource, Wait, Woken, WokenBy};
use crate::model::time::{MS, whole_ms};
use crate::model::work::{Work, requests};
use std::sync::Arc;

/// A wait with several leaves that has lasted this long will not soon say which is the real one.
const SETTLED: u64 = 100 * MS;

pub(super) struct Seen {
    pub wait: Arc<Wait>,
    /// Its await, or else a marker with the task's own contexts; and the leaf that gave it.
    pub site: Arc<Site>,
    leaf: Option<Arc<Leaf>>,
    beside: Option<Arc<Site>>,
    /// Outermost first.
    pub requests: Vec<RequestHandle>,
    /// The likeliest time, and the latest.
    pub began: u64,
    began_by: u64,
    from_span: bool,
    pub is_woken: bool,
    /// Its serial, while the log extends it by itself.
    pub open: Option<u32>,
    pub was_held: bool,
    /// Since the last report: the span of time, and the sightings in it.
    pub from: u64,
    pub to: u64,
    pub count: u32,
    /// The awaiting and the queueing that those stand for, and what of that is surely its own.
    pub time: [f64; 2],
    pub steps: u64,
    /// How many tasks it stood for at `to`, and at most.
    pub tasks: f64,
    pub most_tasks: f64,
}

impl Seen {
    pub fn new(task: &PendingTask, wait: Arc<Wait>, contexts: Box<[u64]>, began: [u64; 2]) -> Self {
        let requests = Vec::from_iter(requests(&contexts));
        let request_start = requests.last().map_or(0, RequestHandle::start);
        let [earliest, latest] = began.map(|time| wait.began.unwrap_or(time.max(request_start)));
        let (stack, doing) = (Stack::Marker("[unsampled]"), Doing::default());
        Self {
            began: whole_ms(earliest.midpoint(latest)),
            began_by: latest,
            wait,
            site: Arc::new(Site { stack, context: Some(contexts), doing }),
            leaf: None,
            beside: None,
            requests,
            from_span: task.is_span,
            is_woken: false,
            open: None,
            was_held: false,
            from: 0,
            to: 0,
            count: 0,
            time: [0.0; 2],
            steps: 0,
            tasks: 0.0,
            most_tasks: 1.0,
        }
    }

    /// One in `rarity` of such slots was taken.
    pub fn sight(&mut self, task: &PendingTask, rarity: f64, now: u64, step: u64) {
        let is_open = self.open.is_some();
        if self.count == 0 {
            self.from = now - step;
        }
        self.tasks = rarity * f64::from(task.weight - u32::from(is_open));
        self.most_tasks = self.most_tasks.max(self.tasks);
        self.time[usize::from(task.is_woken)] += self.tasks * step as f64;
        self.steps += if is_open { 0 } else { step };
        self.count += u32::from(self.tasks > 0.0);
        (self.to, self.is_woken) = (now, task.is_woken);
    }

    pub fn has_lasted(&self, time: u64, now: u64) -> bool {
        self.began_by + time <= now
    }

    pub fn needs_asking(&self, now: u64) -> bool {
        let Wait { first_leaves, unwoken_leaves, .. } = &*self.wait;
        let is_unsure = first_leaves.len() > 1 && self.has_lasted(SETTLED, now);
        let may = !self.is_woken && !self.from_span && !self.wait.was_asked();
        may && unwoken_leaves.get().is_none() && (first_leaves.is_empty() || is_unsure)
    }

    /// Takes up what the host has said of its await. Returns whether that is news.
    pub fn resolve(&mut self, source: &dyn TaskSource) -> bool {
        let Some((leaf, beside)) = self.wait.leaves() else { return false };
        if self.leaf.as_ref().is_some_and(|known| Arc::ptr_eq(known, leaf)) {
            return false;
        }
        let Some(site) = source.site(&leaf.place) else { return false };
        self.beside = beside.and_then(|beside| source.site(&beside.place));
        (self.site, self.leaf) = (site, Some(leaf.clone()));
        true
    }

    pub fn trace(&self) -> Option<u64> {
        self.requests.last().map(RequestHandle::trace_low)
    }

    pub fn waker(&self, threads: &Threads, source: &dyn TaskSource) -> Option<WokenBy> {
        let &Woken { tid, ref name, ref place } = self.wait.woken.get()?;
        let gone = || Arc::new(Identity { tid, serial: 0, name: name.clone() });
        let thread = Some(threads.identity(tid).unwrap_or_else(gone));
        Some(WokenBy { thread, site: source.site(place)?, has_contexts: true })
    }

    /// A row with no time.
    pub fn row(&self, waker: Option<WokenBy>) -> TaskRow {
        TaskRow {
            site: self.site.clone(),
            beside: self.beside.clone(),
            waker,
            is_own: true,
            from_span: self.from_span,
            from: self.from,
            to: self.to,
            awaiting: 0,
            queued: 0,
            count: 0,
            began: self.began,
            pending: 0,
        }
    }

    /// Its own time until now is in the log.
    pub fn extend(&mut self, now: u64) {
        (self.to, self.tasks) = (now, 0.0);
    }

    pub fn state_open(&self, out: &mut Outbox) {
        if let Some(serial) = self.open {
            out.work(Work::Task(Change::Open(serial), self.row(None)));
        }
    }

    pub fn close(&mut self, goes_on: bool, accounts: &mut Accounts, source: &dyn TaskSource) {
        if let Some(serial) = self.open.take() {
            let row = TaskRow {
                pending: goes_on.into(),
                ..self.row(self.waker(&accounts.threads, source))
            };
            accounts.out.work(Work::Task(Change::Close(serial), row));
        }
    }
}
