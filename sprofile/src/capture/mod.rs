//! Makes observations: of running threads, blocked ones, allocations and the process. It weighs
//! nothing.

pub(crate) mod allocator;
#[cfg(recorder)]
pub(crate) mod handler;
#[cfg(recorder)]
pub(crate) mod timers;

/// Wakes the sampler before its next tick.
#[cfg(recorder)]
pub(crate) static WAKE_SAMPLER: crate::os::Wakeup = crate::os::Wakeup::new();
