//! What is seen of a process, and the interface through which it is asked.

use super::Tid;
use super::batch::Site;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

/// What the kernel has counted of a thread so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reading {
    pub wall: u64,
    pub cpu: u64,
    pub ready: Option<u64>,
    pub voluntary_switches: Option<u64>,
    pub involuntary_switches: u64,
    pub runnable: bool,
}

impl Reading {
    /// The ready time since `last`, less what was `advanced`, and the time that is left unexplained.
    /// That is negative when the kernel reports ready time from before `last`.
    pub fn ready_and_gap(&self, last: &Self, advanced: u64) -> (u64, i64) {
        let reported = self.ready.zip(last.ready).map_or(0, |(now, last)| now.saturating_sub(last));
        let (cpu, ready) = (self.cpu.saturating_sub(last.cpu), reported.saturating_sub(advanced));
        (ready, self.wall.saturating_sub(last.wall) as i64 - (cpu + ready) as i64)
    }
}

/// A sample from the handler that has yet to be weighed.
pub(crate) struct CpuSample {
    pub tid: Tid,
    /// The thread's CPU clock.
    pub clock: u64,
    /// How long the handler took.
    pub cost: u64,
    pub site: Arc<Site>,
}

/// When to take a full look at a thread, which is dear.
#[derive(Clone, Copy)]
pub(crate) enum Look {
    Always,
    /// And find its age too.
    First,
    /// If it has been woken, and is waiting for a core.
    IfWoken,
    /// The same, but only while our own threads are waiting for cores.
    IfWokenUnderLoad,
    /// If its counters leave more than `slack` of the time since `last` unexplained.
    IfBlockedSince {
        last: Reading,
        advanced: u64,
        slack: u64,
    },
}

pub(crate) enum Observation {
    Exited,
    StillBlocked,
    StillRunning(Reading),
    Seen(Sighting),
}

#[derive(Default)]
pub(crate) struct Sighting {
    pub reading: Reading,
    /// `None` without `/proc`.
    pub name: Option<String>,
    /// After a first look. It is good to about 5 ms.
    pub age: u64,
    /// Where it is blocked, unless it is runnable.
    pub wait: Option<Arc<Site>>,
    /// It did not run while we looked, so all this holds until its clock moves.
    pub steady: bool,
    /// Whether it masks the sampling signal; `None` if its mask is only a passing one.
    pub masks: Option<bool>,
    /// It is in a call that swaps its signal mask, so `masks` may be false.
    pub mask_hidden: bool,
    /// It is in a call that a CPU timer can interrupt on any kernel.
    pub fears_timers: bool,
}

/// When the whole process lately stood still: stopped by a signal or a debugger, or frozen.
#[derive(Default)]
pub(crate) struct Stops(pub VecDeque<Range<u64>>);

impl Stops {
    pub fn between(&self, from: u64, to: u64) -> u64 {
        self.0.iter().map(|stop| stop.end.min(to).saturating_sub(stop.start.max(from))).sum()
    }
}

/// A thread's CPU time as the scheduler's ticks have counted it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ticked {
    pub all: u64,
    pub in_kernel: u64,
}

/// A process whose time is being accounted for: this one, or a simulated one.
pub(crate) trait Process {
    /// `None` once the thread has exited.
    fn thread_cpu(&self, tid: Tid) -> Option<u64>;
    /// The time from one of the scheduler's ticks to the next.
    fn scheduler_tick(&self) -> u64;
    fn ticked(&self, tid: Tid) -> Option<Ticked>;
    /// Our own threads included.
    fn process_cpu(&self) -> u64;
    fn own_cpu(&self) -> u64;
    /// The host's threads; none if they still number `known`, and `None` if they cannot be listed.
    fn threads(&mut self, known: Option<usize>) -> Option<Vec<Tid>>;
    /// One observation for each thread. Every stop before a reading is in `stops` afterwards.
    fn observe(&mut self, threads: &[(Tid, Look)]) -> Vec<Observation>;
    /// A copy of a thread's contexts; `None` if they keep changing.
    fn context(&self, tid: Tid) -> Option<Box<[u64]>>;
    /// Lets go of all that is kept for a thread, its timer included.
    fn forget(&mut self, tid: Tid, has_exited: bool);
    fn stops(&self) -> &Stops;
    /// `None` if running threads are not to be signalled.
    fn timers(&mut self) -> Option<&mut dyn Timers>;
}

/// What makes a running thread take a sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    /// It fires only on scheduler ticks.
    CpuTimer,
    /// It fires at any moment, but only in user code.
    Perf,
}

pub(crate) enum TimerError {
    /// The timer belongs to a thread that has exited, and another now has its id.
    Replaced,
    Failed,
}

/// Threads' timers. Why one fails is reported where it is known.
pub(crate) trait Timers {
    /// The sources that are safe here. The first is for threads that need no other.
    fn sources(&self) -> &[Source];
    /// Whether idle threads may have timers: half of them are kept for those that run.
    fn are_plenty(&self) -> bool;
    fn create(&mut self, tid: Tid) -> bool;
    /// Until it is set again.
    fn stop(&mut self, tid: Tid);
    fn delete(&mut self, tid: Tid);
    /// The first sample comes after `first`, or with none after a whole period.
    fn set(
        &mut self,
        tid: Tid,
        by: Source,
        first: Option<u64>,
        period: u64,
    ) -> Result<(), TimerError>;
    /// Asks for a sample as soon as the thread runs, and for the next `phase` after it.
    fn fire(&mut self, tid: Tid, phase: u64, period: u64) -> bool;
    /// Whether the handler has stopped it, for the sake of a system call.
    fn has_backed_off(&self, tid: Tid) -> bool;
    /// Whether a signal was left pending while the thread masked it, and then interrupted a call.
    fn is_unwelcome(&self, tid: Tid) -> bool;
}
