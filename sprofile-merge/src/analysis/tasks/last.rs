//! The tasks that are pending at the end of each run, and what came before that bears on them.

use crate::aggregate::{Awaited, task};
use crate::{AwaitKind, ContextRef, Epoch, Merge, RequestRef, Run, RunId, Sink, Span};
use foldhash::{HashMap, HashSet};
use sprofile_format::{ContextId, Ending, Event, RequestId, StackId, StringId, TaskSample};

/// A wait this long may be one that never ends, and a request that takes less is *quick*.
pub(super) fn long_ns(interval_ns: u64) -> u64 {
    interval_ns.saturating_mul(2).max(2_000_000_000)
}

/// Tasks in one wait.
#[derive(Debug)]
pub(crate) struct Waiting {
    pub awaited: Awaited,
    pub context: ContextRef,
    /// Empty outside any request.
    pub route: String,
    /// If it is one request that was followed.
    pub request: RequestRef,
    /// An estimate where tasks were sampled.
    pub tasks: u64,
    /// From when the oldest was last polled to when they were last seen.
    pub span: Span,
    /// Whether it awaits nothing else at the same time.
    pub is_alone: bool,
}

/// What is known of the requests of one name.
#[derive(Default)]
pub(super) struct History {
    /// When any was in a long wait, other than for a timer or for events.
    pub waited: Vec<Span>,
    /// The longest that ended.
    pub longest_ns: Option<u64>,
    /// When the last quick one was counted.
    pub quick_until_ns: Option<u64>,
}

impl Merge for History {
    fn merge(&mut self, other: Self) {
        self.waited = Span::join(self.waited.drain(..).chain(other.waited), 0);
        self.longest_ns = self.longest_ns.max(other.longest_ns);
        self.quick_until_ns = self.quick_until_ns.max(other.quick_until_ns);
    }
}

/// One run's tasks.
#[derive(Default)]
pub(crate) struct Tasks {
    /// The last epoch's: every epoch restates the open waits.
    last: (u32, Vec<Waiting>),
    pub(super) routes: HashMap<String, History>,
    /// The outermost contexts of the tasks that were seen to wait for messages.
    pub(super) receivers: HashSet<String>,
}

impl Tasks {
    /// Those that were still pending as the run, or the range, ended.
    pub fn at_end(&self, run: &Run) -> Vec<&Waiting> {
        let from_ns = run.span().to_ns.saturating_sub(run.header.interval_ns.saturating_mul(2));
        self.last.1.iter().filter(|waiting| waiting.span.to_ns >= from_ns).collect()
    }
}

impl Merge for Tasks {
    fn merge(&mut self, other: Self) {
        if other.last.0 >= self.last.0 {
            self.last = other.last;
        }
        self.routes.merge(other.routes);
        self.receivers.extend(other.receivers);
    }
}

#[derive(Default)]
pub(crate) struct Gather {
    pub by_run: HashMap<RunId, Tasks>,
    /// The open epoch's latest rows for each place.
    rows: HashMap<(StackId, ContextId, StringId), Vec<TaskSample>>,
    routes: HashMap<StringId, History>,
    receivers: HashSet<ContextId>,
}

impl Gather {
    fn see(&mut self, task: &TaskSample, epoch: &mut Epoch<'_>) {
        let (awaited, interval_ns) = (epoch.awaited(task), epoch.batch().process.interval_ns);
        if task.route == StringId::NONE && awaited.kind == AwaitKind::Message {
            self.receivers.insert(task.context);
        }
        if task.route != StringId::NONE
            && task.age_ns >= long_ns(interval_ns)
            && !awaited.is_restful()
        {
            let span = Span::new(task.end_ns.saturating_sub(task.age_ns), task.end_ns);
            let waited = &mut self.routes.entry(task.route).or_default().waited;
            *waited = Span::join(waited.drain(..).chain([span]), 0);
        }
        // A task's earlier row would count it again.
        let rows = self.rows.entry((task.stack, task.context, task.route)).or_default();
        let is_later = |one: &_, other: &_| task::is_later(one, other, interval_ns);
        rows.retain(|known| !is_later(task, known));
        if !rows.iter().any(|known| is_later(known, task)) {
            rows.push(*task);
        }
    }
}

impl Sink for Gather {
    fn begin(&mut self, _: &mut Epoch<'_>) {
        (self.rows, self.routes, self.receivers) = Default::default();
    }

    fn event(&mut self, event: &Event, epoch: &mut Epoch<'_>) {
        if let Event::Task(task) = event {
            self.see(task, epoch);
        } else if let Event::RequestCount(count) = event {
            let (history, length_ns) =
                (self.routes.entry(count.name).or_default(), count.band.middle_ns());
            history.longest_ns = history.longest_ns.max(Some(length_ns));
            let is_quick = length_ns < long_ns(epoch.batch().process.interval_ns);
            history.quick_until_ns = history.quick_until_ns.max(is_quick.then_some(count.time_ns));
        }
    }

    fn end(&mut self, _: Ending, epoch: &mut Epoch<'_>) {
        if self.rows.is_empty() && self.routes.is_empty() {
            return;
        }
        let batch = epoch.batch();
        let from_ns = self.rows.values().flatten().map(|task| task.end_ns).max().unwrap_or(0);
        let from_ns = from_ns.saturating_sub(batch.process.interval_ns.saturating_mul(2));
        let rows = self.rows.drain().flat_map(|(_, rows)| rows);
        let waiting =
            rows.filter(|it| it.pending > 0 && it.end_ns >= from_ns).map(|task| Waiting {
                awaited: epoch.awaited(&task),
                context: epoch.context(task.context),
                route: batch.tables.string(task.route).into(),
                request: match task.request {
                    RequestId::NONE => RequestRef::default(),
                    request => epoch.request(request),
                },
                tasks: task.pending,
                span: Span::new(task.end_ns.saturating_sub(task.age_ns), task.end_ns),
                is_alone: task.beside == StackId::NONE,
            });
        let last = (batch.epoch.number, waiting.collect());
        let named = |(name, history)| (batch.tables.string(name).to_owned(), history);
        let outermost = |context| {
            let context = epoch.context(context);
            epoch.catalog().context_names(context).into_iter().next()
        };
        let receivers = self.receivers.drain().filter_map(outermost).collect();
        let tasks = Tasks { last, routes: self.routes.drain().map(named).collect(), receivers };
        self.by_run.entry(batch.epoch.run).or_default().merge(tasks);
    }
}

impl Merge for Gather {
    fn merge(&mut self, other: Self) {
        self.by_run.merge(other.by_run);
    }
}
