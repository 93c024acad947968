//! The choices that a [`Config`](crate::Config) offers.

/// How much to record. Every mode records memory, and totals that agree with the kernel's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// CPU samples with their contexts and innermost frame. Waits have no stack.
    Lean,
    /// CPU samples with their contexts and whole stacks. Waits have no stack.
    Lite,
    /// Stacks and contexts of running and blocked threads.
    #[default]
    Full,
    /// No signal at all: states, contexts and blocked stacks. CPU time has no stack.
    Passive,
}

impl Mode {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Lean => "lean",
            Self::Lite => "lite",
            Self::Full => "full",
            Self::Passive => "passive",
        }
    }
}

/// What decides when a running thread is sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// CPU timers, and the perf clock for threads whose work may be locked to the scheduler's tick.
    /// The perf clock is left alone under a seccomp filter, which might kill for it.
    #[default]
    Auto,
    /// CPU timers alone. They fire only on scheduler ticks, so they misjudge work that is locked to
    /// those, and the log says where they did. They are used even where they can interrupt system
    /// calls, as on old kernels and under gVisor.
    Timer,
    /// A `perf_event_open` task clock for every thread. It fires at any moment in user mode. Time in the kernel
    /// goes to the next sample. Where it is denied, CPU timers stand in and the log says so.
    Perf,
}

/// What the log says about each frame, beyond its module and address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Symbols {
    /// Nothing. `sprofile-merge` then needs the binaries.
    Addresses,
    /// The function's name, from the symbol table.
    #[default]
    Names,
    /// Also files, lines and inlined calls, from debug info. This holds 25 MB or more in memory.
    #[cfg(feature = "full-symbols")]
    Full,
}

/// The mean number of bytes between the allocator's samples, unless the program says otherwise.
pub(crate) const ALLOCATION_INTERVAL: u64 = 512 << 10;

/// Where logs go, and how much of them is kept.
#[derive(Clone, Debug)]
#[cfg_attr(not(recorder), allow(dead_code))]
pub(crate) struct LogSettings {
    pub dir: std::path::PathBuf,
    pub max_size: u64,
    pub max_age: Option<std::time::Duration>,
    pub file_size: u64,
    pub file_age: std::time::Duration,
}
