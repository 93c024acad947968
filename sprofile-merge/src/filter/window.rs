//! Cuts samples to a range of time and a set of states.

use crate::{Span, ThreadState};
use sprofile_format::{Sample, State, ThreadId};

/// The part of a sample that lies in `range`. The parts from adjoining ranges add up to the whole.
///
/// An ordinary sample counts where it was taken, as its tick does. A long one is cut at the edges.
pub(crate) fn cut(sample: &Sample, range: Span, interval_ns: u64) -> Option<Sample> {
    if !is_long(sample, interval_ns) {
        return range.contains(sample.end_ns).then_some(*sample);
    }
    spread(sample, range)
}

/// Whether a sample counts over its whole length, rather than where it was taken.
#[inline]
pub(crate) fn is_long(sample: &Sample, interval_ns: u64) -> bool {
    let length = sample.end_ns.saturating_sub(sample.start_ns);
    let extended = sample.count == 0 && sample.wait_ns > 0;
    let long = extended || sample.count > 1 || length > interval_ns.saturating_mul(2);
    // Time with no thread is a sum over threads, so its length says nothing of when it began.
    long && length > 0 && sample.thread != ThreadId::NONE
}

/// The part of a sample that lies in `range`, taking it to be even over its length.
pub(crate) fn spread(sample: &Sample, range: Span) -> Option<Sample> {
    let span = Span::new(sample.start_ns, sample.end_ns);
    let (kept, length) = (span.within(range), span.duration_ns());
    if kept.duration_ns() == 0 {
        return None;
    }
    let part = |whole: u64| {
        let until = |time: u64| u128::from(whole) * u128::from(time - span.from_ns);
        (until(kept.to_ns) / u128::from(length) - until(kept.from_ns) / u128::from(length)) as u64
    };
    let mut piece = *sample;
    (piece.start_ns, piece.end_ns) = (kept.from_ns, kept.to_ns);
    piece.cpu_ns = part(sample.cpu_ns);
    piece.ready_ns = part(sample.ready_ns);
    piece.wait_ns = part(sample.wait_ns);
    piece.count = part(sample.count.into()) as u32;
    if sample.count == 0 && sample.wait_ns > 0 {
        piece.stuck_ns = sample.stuck_ns.saturating_add(kept.from_ns - span.from_ns);
    }
    Some(piece)
}

/// The part of a sample that was spent in `wanted` states. `state` is its activity's.
pub(crate) fn in_states(
    sample: &Sample,
    state: State,
    wanted: impl Fn(ThreadState) -> bool,
) -> Option<Sample> {
    let blocked = wanted(ThreadState::Waiting) || wanted(ThreadState::blocked(state));
    if sample.wall_ns() == 0 {
        let seen = match state {
            State::Running => wanted(ThreadState::Running),
            State::Ready => wanted(ThreadState::Ready),
            _ => blocked,
        };
        return seen.then_some(*sample);
    }
    let mut piece = *sample;
    piece.cpu_ns *= u64::from(wanted(ThreadState::Running));
    piece.ready_ns *= u64::from(wanted(ThreadState::Ready));
    piece.wait_ns *= u64::from(blocked);
    (piece.wall_ns() > 0).then_some(piece)
}
