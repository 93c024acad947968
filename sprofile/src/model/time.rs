//! Times are nanoseconds, on the monotonic clock unless their name says otherwise.

pub(crate) const MS: u64 = 1_000_000;
pub(crate) const SECOND: u64 = 1_000_000_000;

pub(crate) fn nanos(duration: std::time::Duration) -> u64 {
    // Small enough to add to any time without overflow.
    duration.as_nanos().min(1 << 62) as u64
}

/// A time as the log keeps it.
pub(crate) fn whole_ms(time: u64) -> u64 {
    time - time % MS
}
