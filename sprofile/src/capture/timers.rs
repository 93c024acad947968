//! Threads' CPU timers, each with a slot in which the handler keeps what it knows of the thread.

use crate::annotate::stacks::KnownStack;
use crate::model::Tid;
use crate::os::handler::Origin;
use crate::os::perf::TaskClock;
use crate::os::time::CpuTimer;
use crate::os::{self, Limit};
use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU64};

const SLOT_COUNT: usize = 8192;
/// The top of a signal's value, which tells our timers from the host's. No pointer looks like it.
const MAGIC: u64 = 0xF5B0;

/// The sampler may give a slot to another thread while a handler still uses it.
pub(super) struct Slot {
    pub stack: KnownStack,
    /// A digest of where the last samples landed, and in the lowest byte how many in a row did.
    pub repeats: AtomicU64,
    /// The timer's id while it runs. The handler stores -1 when it stops the timer.
    timer: AtomicI32,
    /// What the handler sets the timer to, once, if the first is not 0: a phase and a period.
    then: [AtomicU64; 2],
}

static SLOTS: [Slot; SLOT_COUNT] = [const {
    Slot {
        stack: KnownStack::new(),
        repeats: AtomicU64::new(0),
        timer: AtomicI32::new(0),
        then: [const { AtomicU64::new(0) }; 2],
    }
}; _];

/// By a task clock's descriptor, the value that its thread's timer has.
static CLOCK_VALUES: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; _];

impl Slot {
    /// The slot and thread that a signal is for, if it is from one of our timers.
    #[inline(always)]
    pub fn of(origin: Origin) -> Option<(&'static Self, Tid)> {
        let value = match origin {
            Origin::Timer(value) => value,
            // A signal that was masked can outlive its descriptor.
            Origin::Descriptor(descriptor) => Some(CLOCK_VALUES.get(descriptor)?.load(Relaxed))
                .filter(|&value| value as Tid == os::tid())?,
        };
        let slot = SLOTS.get(usize::from((value >> 32) as u16)).filter(|_| value >> 48 == MAGIC)?;
        slot.stack.is_for(value as Tid).then_some((slot, value as Tid))
    }

    /// After a sample that was asked for, puts the next at its random phase.
    #[inline(always)]
    pub fn resume(&self) {
        let [phase, period] = &self.then;
        if phase.load(Relaxed) != 0
            && let phase @ 1.. = phase.swap(0, Acquire)
        {
            let _ = CpuTimer::set(self.timer.load(Relaxed), phase, period.load(Relaxed));
        }
    }

    /// Stops the timer until the sampler sets it again.
    pub fn back_off(&self) {
        let _ = CpuTimer::set(self.timer.swap(-1, Relaxed), 0, 0);
    }
}

fn value_of(slot: u16, tid: Tid) -> u64 {
    MAGIC << 48 | u64::from(slot) << 32 | u64::from(tid)
}

#[derive(Default)]
struct Pool {
    free: Vec<u16>,
    used: usize,
}

/// Hands out timers within a budget: each holds one of the user's pending signals.
pub(crate) struct Timers {
    signal: i32,
    budget: usize,
    /// Whether to sample by task clocks, where they can be had.
    pub use_task_clocks: bool,
    pool: Rc<RefCell<Pool>>,
}

pub(crate) struct Timer {
    timer: CpuTimer,
    /// If there is one it gives the regular samples, and the timer only those that are asked for.
    clock: Option<TaskClock>,
    slot: u16,
    pool: Rc<RefCell<Pool>>,
}

impl Timers {
    pub fn new(signal: i32, use_task_clocks: bool) -> Self {
        let budget = (os::limit(Limit::PendingSignals) / 4).min(SLOT_COUNT as u64) as usize;
        Self { signal, budget, use_task_clocks, pool: Rc::default() }
    }

    pub fn signal(&self) -> i32 {
        self.signal
    }

    /// Whether idle threads may have timers: half of the budget is kept for those that run.
    pub fn are_plenty(&self) -> bool {
        self.pool.borrow().used * 2 < self.budget
    }

    pub fn create(&self, tid: Tid) -> io::Result<Timer> {
        let mut pool = self.pool.borrow_mut();
        if pool.used >= self.budget {
            return Err(io::Error::other(
                "a quarter of RLIMIT_SIGPENDING is in use; raise that limit",
            ));
        }
        let slot = pool.free.last().copied().unwrap_or(pool.used as u16);
        let timer = CpuTimer::new(tid, self.signal, value_of(slot, tid))?;
        pool.free.pop();
        pool.used += 1;
        SLOTS[usize::from(slot)].stack.give_to(tid);
        Ok(Timer { timer, clock: None, slot, pool: self.pool.clone() })
    }

    /// If this fails, the timer goes on by itself.
    pub fn add_task_clock(&self, timer: &mut Timer, tid: Tid) -> io::Result<()> {
        let clock = TaskClock::new(tid, self.signal)?;
        // The rest of the allowance is for reading /proc.
        let most = (os::limit(Limit::Descriptors) / 2) as usize;
        let value = CLOCK_VALUES.get(clock.descriptor).filter(|_| (clock.descriptor) < most);
        value
            .ok_or(io::Error::other("there are too many threads"))?
            .store(value_of(timer.slot, tid), Relaxed);
        timer.clock = Some(clock);
        Ok(())
    }
}

impl Timer {
    fn slot(&self) -> &'static Slot {
        &SLOTS[usize::from(self.slot)]
    }

    /// Fails once the thread has exited, even if another has its id.
    pub fn arm(&self, first_ns: u64, period_ns: u64, is_new: bool) -> io::Result<()> {
        self.slot().timer.store(self.timer.id(), Relaxed);
        self.slot().then[0].store(0, Relaxed);
        let Some(clock) = &self.clock else {
            return CpuTimer::set(self.timer.id(), first_ns.max(1), period_ns);
        };
        // A task clock has no phase, so alone it would miss every thread that runs under a period.
        CpuTimer::set(self.timer.id(), if is_new { first_ns } else { 0 }, 0)?;
        clock.set_period(period_ns)
    }

    /// Asks for a sample as soon as the thread runs, and for the next `phase_ns` after it.
    pub fn fire(&self, phase_ns: u64, period_ns: u64) -> io::Result<()> {
        let period_ns = if self.clock.is_some() { 0 } else { period_ns };
        self.slot().then[1].store(period_ns, Relaxed);
        self.slot().then[0].store(phase_ns, Release);
        CpuTimer::set(self.timer.id(), 1, period_ns)
    }

    /// Whether the handler stopped it, so that a system call could finish.
    pub fn has_backed_off(&self) -> bool {
        self.slot().timer.load(Relaxed) < 0
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.slot().stack.give_to(0);
        let mut pool = self.pool.borrow_mut();
        pool.used -= 1;
        pool.free.push(self.slot);
    }
}
