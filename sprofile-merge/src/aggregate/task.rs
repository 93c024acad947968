//! From pending tasks to the measures `awaiting` and `queued`.

use crate::{AwaitKind, Measure, Span, StackRef, ThreadState};
use sprofile_format::{Sample, TaskSample};

/// Where a task waited. [`Epoch::awaited`](crate::Epoch::awaited) gives it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Awaited {
    /// The chain of awaits, which is the task's stack in every view.
    pub chain: StackRef,
    pub kind: AwaitKind,
    /// Whether it waits for something to happen, with or without a deadline.
    pub is_for_events: bool,
}

impl Awaited {
    /// Whether a healthy task can wait in this way for any length of time.
    pub fn is_restful(self) -> bool {
        self.is_for_events || self.kind == AwaitKind::Timer
    }
}

/// One of the two parts of a task's pending time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskTime {
    /// Where and when, and on how many samples it rests. It has no thread, no stack and none of a
    /// thread's time.
    pub sample: Sample,
    /// Awaiting or queued.
    pub measure: Measure,
    pub time_ns: u64,
}

impl TaskTime {
    /// The parts that have any time.
    pub fn of(task: &TaskSample) -> impl Iterator<Item = Self> + use<> {
        let (sample, whole) = (place(task), task.awaiting_ns.saturating_add(task.queued_ns));
        let queued = (task.queued_ns as f64 / whole.max(1) as f64 * f64::from(task.count)).round();
        let part = |measure, time_ns, count| {
            let mut part = Self { sample, measure, time_ns };
            part.sample.count = count;
            part
        };
        let parts = [
            part(Measure::Awaiting, task.awaiting_ns, task.count.saturating_sub(queued as u32)),
            part(Measure::Queued, task.queued_ns, queued as u32),
        ];
        parts.into_iter().filter(|part| part.time_ns > 0)
    }

    #[cfg_attr(not(feature = "parquet"), expect(dead_code))]
    pub fn state(&self) -> ThreadState {
        if self.measure == Measure::Queued { ThreadState::Queued } else { ThreadState::Awaiting }
    }
}

/// A sample with no weight, where the task was.
fn place(task: &TaskSample) -> Sample {
    let mut place = Sample::default();
    (place.start_ns, place.end_ns) = (task.start_ns, task.end_ns);
    (place.context, place.request) = (task.context, task.request);
    place
}

/// The part of a task's time that lies in `range`. The parts from adjoining ranges add up to the whole.
pub(crate) fn cut(mut task: TaskSample, range: Span) -> Option<TaskSample> {
    let span = Span::new(task.start_ns, task.end_ns);
    let (kept, length) = (span.within(range), span.duration_ns());
    if length == 0 || kept.duration_ns() == 0 {
        return (length == 0 && range.contains(task.end_ns)).then_some(task);
    }
    let part = |whole: u64| {
        let until = |time| u128::from(whole) * u128::from(time - span.from_ns) / u128::from(length);
        (until(kept.to_ns) - until(kept.from_ns)) as u64
    };
    (task.awaiting_ns, task.queued_ns) = (part(task.awaiting_ns), part(task.queued_ns));
    if kept.to_ns < span.to_ns {
        // As many were pending at the cut as were on average.
        task.pending =
            task.awaiting_ns.saturating_add(task.queued_ns).saturating_add(kept.duration_ns() / 2)
                / kept.duration_ns();
        task.age_ns = task.age_ns.saturating_sub(span.to_ns - kept.to_ns);
    }
    (task.start_ns, task.end_ns, task.count) =
        (kept.from_ns, kept.to_ns, part(task.count.into()) as u32);
    Some(task)
}

/// Adds the time of a like task. Those still pending are the ones that were at the later end.
pub(super) fn add(sum: &mut TaskSample, task: &TaskSample) {
    if task.end_ns > sum.end_ns {
        (sum.pending, sum.age_ns) = (task.pending, task.age_ns);
    } else if task.end_ns == sum.end_ns && task.pending > 0 {
        sum.age_ns = task.age_ns.max(if sum.pending > 0 { sum.age_ns } else { 0 });
        sum.pending = sum.pending.saturating_add(task.pending);
    }
    (sum.start_ns, sum.end_ns) = (sum.start_ns.min(task.start_ns), sum.end_ns.max(task.end_ns));
    sum.awaiting_ns = sum.awaiting_ns.saturating_add(task.awaiting_ns);
    sum.queued_ns = sum.queued_ns.saturating_add(task.queued_ns);
    sum.count = sum.count.saturating_add(task.count);
}
