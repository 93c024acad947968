//! Sampled waits of threads and tasks, each with who ended it.

use crate::catalog::AwaitKind;
use crate::{ContextRef, Epoch, Merge, RequestRef, Sink, Span, StackRef, ThreadRef, WaitKind};
use foldhash::HashMap;
use sprofile_format::{self as format, Event, LockKind, RequestId, RunId, WaitSource};
use std::collections::BTreeMap;

/// One side of a [`LockWait`]. What is unknown is the absent value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Party {
    pub thread: ThreadRef,
    pub stack: StackRef,
    pub context: ContextRef,
    /// Its innermost request.
    pub request: RequestRef,
}

impl Party {
    fn new(party: format::Party, epoch: &mut Epoch<'_>) -> Self {
        if party == format::Party::default() {
            return Self::default();
        }
        Self {
            thread: epoch.thread(party.thread),
            stack: epoch.stack(party.stack),
            context: epoch.context(party.context),
            request: epoch.request(party.request),
        }
    }
}

/// What a wait was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Wanted {
    /// The recorder knew it.
    Known(LockKind),
    /// Only its stack says.
    Futex(WaitKind),
    /// The waiter was a task.
    Await(AwaitKind),
}

impl Wanted {
    pub fn of(wait: &format::LockWait, epoch: &mut Epoch<'_>) -> Self {
        match (wait.source, wait.kind) {
            (WaitSource::Wrapper, LockKind::Condvar) => {
                Self::Futex(epoch.catalog().futex_kind(epoch.stack(wait.waiter.stack)))
            }
            (_, kind) => Self::Known(kind),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Known(LockKind::Read) => "read",
            Self::Known(LockKind::Write) => "write",
            Self::Known(LockKind::Condvar) => "condvar",
            Self::Known(_) => "mutex",
            Self::Futex(WaitKind::Other) => "futex",
            Self::Futex(kind) => kind.name(),
            Self::Await(kind) => kind.name(),
        }
    }

    pub fn wait_kind(self) -> WaitKind {
        match self {
            Self::Known(LockKind::Condvar) => WaitKind::Condition,
            Self::Known(_) => WaitKind::Lock,
            Self::Futex(kind) => kind,
            Self::Await(_) => WaitKind::Other,
        }
    }

    pub fn is_lock(self) -> bool {
        self.wait_kind() == WaitKind::Lock
            || matches!(self, Self::Await(AwaitKind::Lock | AwaitKind::Semaphore))
    }

    pub fn is_await(self) -> bool {
        matches!(self, Self::Await(_))
    }
}

/// A sampled wait; or the longest of several between the same two parties.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LockWait {
    pub run: RunId,
    /// The lock's address.
    pub lock: u64,
    pub kind: Wanted,
    pub start_ns: u64,
    /// Its length; so far, if it is ongoing.
    pub wait_ns: u64,
    /// Otherwise only ticks saw it, and it was longer.
    pub is_exact: bool,
    /// The waiting that they stand for in a sum, and how many they are.
    pub weight_ns: u64,
    pub seen: u64,
    /// Whether the logs do not have its end.
    pub ongoing: bool,
    pub waiter: Party,
    /// Who released the lock or woke the waiter; or who held it, if the wait is ongoing.
    pub holder: Party,
}

impl LockWait {
    /// The wait that an event reports, and its serial if other events can report it too.
    pub fn of(event: &Event, epoch: &mut Epoch<'_>) -> Option<(Self, Option<u64>)> {
        let wait = match event {
            Event::Lock(wait) => wait,
            Event::Task(task) => return Some((Self::of_task(task, epoch)?, None)),
            _ => return None,
        };
        let format::LockWait { lock, start_ns, wait_ns, weight_ns, ongoing, source, .. } = *wait;
        let [waiter, holder] = [wait.waiter, wait.holder].map(|party| Party::new(party, epoch));
        let (run, kind) = (epoch.batch().epoch.run, Wanted::of(wait, epoch));
        let is_exact = source != WaitSource::Ticks;
        let kept = Self {
            run,
            lock,
            kind,
            start_ns,
            wait_ns,
            is_exact,
            weight_ns,
            seen: 1,
            ongoing,
            waiter,
            holder,
        };
        Some((kept, (source != WaitSource::Wrapper).then_some(wait.serial)))
    }

    /// A timer or a socket has only the executor's driver for a waker, which tells nothing.
    fn of_task(task: &format::TaskSample, epoch: &mut Epoch<'_>) -> Option<Self> {
        (task.waker != format::Party::default() && task.awaiting_ns > 0).then_some(())?;
        let (awaited, context) = (epoch.awaited(task), epoch.context(task.context));
        let (stack, kind) = (awaited.chain, awaited.kind);
        (!matches!(kind, AwaitKind::Timer | AwaitKind::Socket)).then_some(())?;
        // Unless it is one request's, a row is the sum of several waits.
        let own_ns = task.awaiting_ns.min(task.end_ns.saturating_sub(task.start_ns));
        let wait_ns = task.age_ns.max(if task.request == RequestId::NONE { 0 } else { own_ns });
        let (request, mut holder) = (epoch.task_request(task), Party::new(task.waker, epoch));
        if epoch.catalog().may_be_task(holder.stack) {
            holder.stack = epoch.polled(task.waker.stack, task.waker.context);
        }
        Some(Self {
            run: epoch.batch().epoch.run,
            lock: 0,
            kind: Wanted::Await(kind),
            start_ns: task.end_ns.saturating_sub(wait_ns),
            wait_ns,
            is_exact: false,
            weight_ns: task.awaiting_ns,
            seen: task.count.max(1).into(),
            ongoing: false,
            waiter: Party { stack, context, request, ..Party::default() },
            holder,
        })
    }

    pub fn span(&self) -> Span {
        Span::new(self.start_ns, self.start_ns.saturating_add(self.wait_ns))
    }

    /// What decides between waits of one length, so that the order of reading does not.
    pub fn rank(&self) -> (u64, u64, RunId, u64) {
        (self.wait_ns, self.start_ns, self.run, self.lock)
    }
}

#[derive(Default)]
pub(crate) struct Locks {
    /// Every report of the waits that can have several, by run and serial.
    reports: BTreeMap<(RunId, u64), Vec<LockWait>>,
    /// The rest, which can be as many as the samples, summed up unless they touch `apart`.
    summed: HashMap<(RunId, Wanted, Party, Party), LockWait>,
    kept: Vec<LockWait>,
    apart: Vec<Span>,
}

impl Locks {
    /// Sums up no wait that touches these spans.
    pub fn keeping_apart(apart: Vec<Span>) -> Self {
        Self { apart, ..Self::default() }
    }

    fn add(&mut self, more: LockWait) {
        let key = (more.run, more.kind, more.waiter, more.holder);
        let sum = |known: &mut LockWait| {
            let (weight_ns, seen) =
                (known.weight_ns.saturating_add(more.weight_ns), known.seen + more.seen);
            *known =
                LockWait { weight_ns, seen, ..std::cmp::max_by_key(*known, more, LockWait::rank) };
        };
        self.summed.entry(key).and_modify(sum).or_insert(more);
    }

    /// Each wait's reports, earliest first, with its run.
    pub fn histories(mut self) -> impl Iterator<Item = (RunId, Vec<LockWait>)> {
        self.kept.extend(self.summed.into_values());
        self.kept.sort_by_key(LockWait::rank);
        let reported = self.reports.into_iter().map(|((run, _), mut reports)| {
            reports.sort_by_key(|wait| (!wait.ongoing, wait.wait_ns));
            (run, reports)
        });
        reported.chain(self.kept.into_iter().map(|wait| (wait.run, vec![wait])))
    }

    /// The last word on each wait.
    pub fn finish(self) -> Vec<LockWait> {
        self.histories().filter_map(|(_, mut reports)| reports.pop()).collect()
    }
}

impl Sink for Locks {
    fn event(&mut self, event: &Event, epoch: &mut Epoch<'_>) {
        let Some((wait, serial)) = LockWait::of(event, epoch) else { return };
        let touches = |span: &Span| span.within(wait.span()).duration_ns() > 0;
        match serial {
            Some(serial) => self.reports.entry((wait.run, serial)).or_default().push(wait),
            None if self.apart.iter().any(touches) => self.kept.push(wait),
            None => self.add(wait),
        }
    }
}

impl Merge for Locks {
    fn merge(&mut self, other: Self) {
        other
            .reports
            .into_iter()
            .for_each(|(key, more)| self.reports.entry(key).or_default().extend(more));
        other.summed.into_values().for_each(|wait| self.add(wait));
        self.kept.extend(other.kept);
    }
}
