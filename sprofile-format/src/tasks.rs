//! Time that async tasks spent on no thread.

use crate::records::MS;
use crate::wire::{Columns, Malformed, Wire};
use crate::{ContextId, Party, RequestId, StackId, StringId, Tables};
use std::collections::BTreeMap;

/// Time that one async task, or several alike, spent on no thread. It is no part of any thread's
/// total. No two of these hold the same time, so their sum estimates that of all tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskSample {
    /// When the time began.
    pub start_ns: u64,
    /// When it ended.
    pub end_ns: u64,
    /// The task's contexts, with the spans that were open around the await.
    pub context: ContextId,
    /// Its innermost request, if all of this time is that one's own.
    pub request: RequestId,
    /// Time until it was woken.
    pub awaiting_ns: u64,
    /// Time from then until it was polled.
    pub queued_ns: u64,
    /// The observations behind it; 0 for time that was known rather than sampled.
    pub count: u32,
    /// The name of the innermost request, also where `request` is none.
    pub name: StringId,
    /// The name of the outermost request that the task had entered.
    pub route: StringId,
    /// The polling thread's stack at the await. Of several awaits at once, it is the one that ended
    /// the wait, if that is known. It is none, or `[unsampled]`, if unknown.
    pub stack: StackId,
    /// Another that held its waker, as in `select!` or `timeout`. It has no time of its own.
    pub beside: StackId,
    /// How long the oldest of the tasks had been in this very wait at `end_ns`.
    pub age_ns: u64,
    /// An estimate of how many of the tasks were still in this wait at `end_ns`.
    pub pending: u64,
    /// Whether it was seen as a `tracing` span that was open and not entered. Its awaiting then
    /// includes its queueing, and its stack ends where the span was left.
    pub from_span: bool,
    /// Who woke it, and from where. What is unknown, or differs among the tasks, is absent.
    pub waker: Party,
}
// The layout of TASKS, which is read and no longer written.
columns!(TaskSample: start_ns, end_ns, context, request, awaiting_ns, queued_ns, count);

codes! {
    /// What a row of AWAITS does.
    Change {
        /// It holds time.
        Time = 0,
        /// It opens a wait.
        Open = 1,
        /// It closes one.
        Close = 2,
    }
}

/// Its times are in nanoseconds, except while it is being stored.
#[derive(Default)]
pub(crate) struct AwaitRow {
    end: i64,
    length: u64,
    awaiting: u64,
    queued: u64,
    count: u32,
    context: ContextId,
    stack: StackId,
    route: StringId,
    name: StringId,
    age: u64,
    pending: u64,
    waker: Party,
    request: RequestId,
    pub change: Change,
    serial: u32,
    beside: StackId,
    from_span: bool,
}
columns!(AwaitRow: end, length, awaiting, queued, count, context, stack, route, name, age, pending,
    waker, request, change, serial, beside, from_span);

impl AwaitRow {
    pub fn new(task: &TaskSample, change: Change, serial: u32) -> Self {
        let &TaskSample { count, context, stack, route, name, pending, waker, .. } = task;
        Self {
            end: task.end_ns as i64,
            length: task.end_ns.saturating_sub(task.start_ns),
            awaiting: task.awaiting_ns,
            queued: task.queued_ns,
            count,
            context,
            stack,
            route,
            // Most requests have no steps.
            name: if name == route { StringId::NONE } else { name },
            age: task.age_ns,
            pending,
            waker,
            request: task.request,
            change,
            serial,
            beside: task.beside,
            from_span: task.from_span,
        }
    }

    fn durations(&mut self) -> [&mut u64; 4] {
        [&mut self.length, &mut self.awaiting, &mut self.queued, &mut self.age]
    }

    /// Stores times in milliseconds if they are all whole ones, as the recorder's are.
    pub fn put_all(rows: &mut [Self], chunk_ms: u64, out: &mut Vec<u8>) {
        let mut is_round = true;
        for row in rows.iter_mut() {
            row.end = row.end.wrapping_sub(chunk_ms.wrapping_mul(MS) as i64);
            is_round &= row.end % MS as i64 == 0 && row.durations().iter().all(|ns| **ns % MS == 0);
        }
        let unit = if is_round { MS } else { 1 };
        for row in rows.iter_mut() {
            row.end /= unit as i64;
            row.durations().into_iter().for_each(|ns| *ns /= unit);
        }
        unit.put(out);
        Self::put_rows(rows, out);
    }

    pub fn take_all(
        body: &mut &[u8],
        budget: &mut usize,
        chunk_ms: u64,
    ) -> Result<Vec<Self>, Malformed> {
        let (unit, mut rows) = (u64::take(body)?, Self::take_rows(body, budget)?);
        for row in &mut rows {
            let chunk_ns = chunk_ms.wrapping_mul(MS) as i64;
            row.end = row.end.wrapping_mul(unit as i64).wrapping_add(chunk_ns);
            row.durations().into_iter().for_each(|value| *value = value.saturating_mul(unit));
        }
        Ok(rows)
    }

    pub fn task(&self, tables: &Tables) -> TaskSample {
        let &Self { count, context, stack, route, name, pending, waker, request, .. } = self;
        tables.known_task(TaskSample {
            start_ns: (self.end as u64).saturating_sub(self.length),
            end_ns: self.end as u64,
            context,
            request,
            awaiting_ns: self.awaiting,
            queued_ns: self.queued,
            count,
            name: if name == StringId::NONE { route } else { name },
            route,
            stack,
            beside: self.beside,
            age_ns: self.age,
            pending,
            from_span: self.from_span,
            waker,
        })
    }
}

/// The waits that are open, by serial. Each has been reported up to its `end_ns`.
#[derive(Default)]
pub(crate) struct OpenTasks(pub BTreeMap<u32, TaskSample>);

impl OpenTasks {
    /// Opens or closes one, and gives the time of any that it closes.
    pub fn apply(&mut self, row: &AwaitRow, tables: &Tables) -> Option<TaskSample> {
        let task = row.task(tables);
        if row.change == Change::Open {
            return extend(&mut self.0.insert(row.serial, task)?, task.end_ns);
        }
        let closed = extend(&mut self.0.remove(&row.serial)?, task.end_ns)?;
        Some(TaskSample { waker: task.waker, pending: task.pending, ..closed })
    }

    /// Their time up to `time_ns`. They stay open.
    pub fn report(&mut self, time_ns: u64) -> impl Iterator<Item = TaskSample> {
        self.0.values_mut().filter_map(move |open| extend(open, time_ns))
    }
}

fn extend(open: &mut TaskSample, end_ns: u64) -> Option<TaskSample> {
    let (start_ns, awaiting_ns) = (open.end_ns, end_ns.checked_sub(open.end_ns)?);
    (open.end_ns, open.age_ns) = (end_ns, open.age_ns.saturating_add(awaiting_ns));
    let time = TaskSample { start_ns, awaiting_ns, queued_ns: 0, count: 0, pending: 1, ..*open };
    (awaiting_ns > 0).then_some(time)
}

impl Tables {
    /// Replaces ids that are not defined yet, and takes names that are missing from the request.
    pub(crate) fn known_task(&self, task: TaskSample) -> TaskSample {
        let request = self.known_request(task.request);
        let name = |id| match id {
            StringId::NONE => self.request(request).name,
            id => self.known_string(id),
        };
        let stack = |id: StackId| StackId(self.stacks.known(id.0));
        TaskSample {
            context: ContextId(self.contexts.known(task.context.0)),
            request,
            name: name(task.name),
            route: name(task.route),
            stack: stack(task.stack),
            beside: stack(task.beside),
            waker: self.known_party(task.waker),
            ..task
        }
    }
}
