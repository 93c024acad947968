//! Reads a record of samples.
//!
//! They are most of a log, so each column goes straight into them and an absent one costs nothing.
//! The order is that of [`SampleRow`](crate::records::SampleRow), which writes them.

use crate::column::{take_column, take_optional_column as column};
use crate::records::{MS, to_ns};
use crate::wire::{Malformed, take_count};
use crate::{ActivityId, ContextId, Sample, StackId, Tables, ThreadId};

/// Appends to `samples`. Times count from `time_ms`, and weights are in `unit` nanoseconds.
pub(crate) fn take_samples(
    input: &mut &[u8],
    budget: &mut usize,
    (time_ms, unit): (u64, u64),
    tables: &Tables,
    samples: &mut Vec<Sample>,
) -> Result<(), Malformed> {
    let first = samples.len();
    samples.resize(first + take_count(input, budget)?, Sample::default());
    let rows = &mut samples[first..];
    let (thread, activity) = (tables.threads.checker(), tables.activities.checker());
    let (stack, context) = (tables.stacks.checker(), tables.contexts.checker());

    // Until the last pass, `end_ns` holds the time as it is stored, and `start_ns` the span.
    take_column(input, rows, |row, time: i64| row.end_ns = time as u64)?;
    column(input, rows, move |row, id| row.thread = ThreadId(thread(id)))?;
    column(input, rows, move |row, id| row.activity = ActivityId(activity(id)))?;
    column(input, rows, move |row, id| row.stack = StackId(stack(id)))?;
    column(input, rows, move |row, id| row.context = ContextId(context(id)))?;
    column(input, rows, move |row, cpu| row.cpu_ns = unit.saturating_mul(cpu))?;
    column(input, rows, move |row, ready| row.ready_ns = unit.saturating_mul(ready))?;
    column(input, rows, move |row, wait| row.wait_ns = unit.saturating_mul(wait))?;
    column(input, rows, |row, count| row.count = count)?;
    column(input, rows, |row, span| row.start_ns = span)?;
    column(input, rows, |row, stuck| row.stuck_ns = MS.saturating_mul(stuck))?;
    column(input, rows, |row, id| row.request = tables.known_request(id))?;

    let mut time = time_ms as i64;
    for row in rows {
        time = time.wrapping_add(row.end_ns as i64);
        let span = row.start_ns.checked_sub(1).unwrap_or(row.wall_ns());
        row.end_ns = to_ns(time);
        row.start_ns = row.end_ns.saturating_sub(span);
    }
    Ok(())
}
