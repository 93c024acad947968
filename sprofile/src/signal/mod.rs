//! The signal handler that samples a running thread.
//!
//! It can interrupt any instruction of the host, in `malloc` or under any lock. So it:
//!
//! - uses only atomics and memory set aside beforehand: no lock, allocation, TLS or panic;
//! - reads in place only what is known to stay mapped, and the rest through the kernel;
//! - moves at once to a stack of its own, since the thread's may be nearly full;
//! - runs with every signal blocked, and keeps `errno`;
//! - stays installed for good, because a late signal must find it.

mod here;
mod lanes;
mod ring;
mod timers;
mod walking;

use crate::Error;
use crate::context::registry;
use crate::sys::memory::{self, Live, PAGE};
use crate::sys::time::{self, CpuTimer};
use crate::sys::{self, Tid, arch, signals, signature};
use crate::unwind::Registers;
pub(crate) use here::own_stack;
use lanes::Lane;
pub(crate) use lanes::{Collector, Lanes};
use ring::Draft;
use std::ffi::c_void;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use timers::Slot;
pub(crate) use timers::{Timer, Timers};
pub(crate) use walking::Walking;

pub(crate) const DEFAULT: i32 = libc::SIGURG;
/// A stack's top can be this far above its first frame, with thread-local data between.
const MOST_ABOVE_ROOT: u64 = 1 << 20;
/// A longer step from one frame to the next is taken for a change of stacks.
const LARGEST_FRAME: u64 = 1 << 20;

/// A record in the ring is its frames, its context, and these last words.
const TRAILER: usize = 4;
const REACHED_ROOT: u64 = 1 << 32;
const CONTEXT_IS_TRUE: u64 = 1 << 33;

pub(crate) struct RawSample<'a> {
    pub tid: Tid,
    /// The thread's CPU clock.
    pub clock: u64,
    /// How long the handler took.
    pub cost: u64,
    pub frames: &'a [u64],
    pub reached_root: bool,
    pub context: Option<&'a [u64]>,
}

impl<'a> RawSample<'a> {
    fn parse(record: &'a [u64]) -> Option<Self> {
        let (body, &[tid, shape, clock, cost]) = record.split_last_chunk::<TRAILER>()?;
        let (frames, context) = body.split_at_checked(shape as u32 as usize)?;
        let context = (shape & CONTEXT_IS_TRUE != 0).then_some(context);
        Some(Self {
            tid: tid as Tid,
            clock,
            cost,
            frames,
            reached_root: shape & REACHED_ROOT != 0,
            context,
        })
    }
}

/// Refuses a signal that cannot be used, or that the host handles.
pub(crate) fn check(signal: i32) -> Result<(), Error> {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGSYS, SIGTRAP};
    let fatal = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGSYS, SIGTRAP];
    let Some(action) = signals::action(signal).ok().filter(|_| !fatal.contains(&signal)) else {
        let problem =
            format!("signal {signal} cannot be used; choose SIGURG, SIGPROF or a real-time one");
        return Err(Error::InvalidConfig(problem));
    };
    let is_free = matches!(action.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN);
    if is_free || is_ours(signal) { Ok(()) } else { Err(Error::SignalInUse(signal)) }
}

pub(crate) fn install(signal: i32) -> Result<(), Error> {
    // SAFETY: the handler keeps the rules at the top of this file.
    unsafe { signals::set_action(signal, &signals::exclusive_action(HANDLER)) }
        .map_err(Error::system)?;
    signature::sign(signal, HANDLER);
    Ok(())
}

pub(crate) fn is_ours(signal: i32) -> bool {
    signals::is_handled_by(signal, HANDLER)
}

/// A static, so that the function has one address to compare.
static HANDLER: signals::Handler = handler;

struct Job<'a> {
    lanes: &'a Lanes,
    lane: &'a Lane,
    draft: Draft<'a>,
    max_frames: usize,
    slot: &'a Slot,
    tid: Tid,
    context: &'a libc::ucontext_t,
}

extern "C" fn handler(_: i32, info: *mut libc::siginfo_t, context: *mut c_void) {
    let raw = (info as u64, context as u64);
    // SAFETY: the kernel passes both. A host's handler that chains to ours may pass null.
    let (Some(info), Some(context)) =
        (unsafe { (info.as_ref(), context.cast::<libc::ucontext_t>().as_ref()) })
    else {
        return;
    };
    let (Some((slot, tid)), Some(lanes)) = (timers::value(info).and_then(Slot::of), Lanes::get())
    else {
        return;
    };
    // A host's handler that chains to ours has its own mask. Another signal would then run on the
    // lane's stack, or overwrite the alternate stack that the kernel thinks we have left.
    // SAFETY: these are a handler's arguments.
    if !unsafe { signature::is_signed(raw.0, raw.1) } && !signals::are_all_blocked() {
        return;
    }
    let max_frames = lanes.max_frames.load(Relaxed);
    for lane in &lanes.all {
        if let Some(draft) = lane.ring.begin(max_frames + registry::WORDS + TRAILER) {
            let mut job = Job { lanes, lane, draft, max_frames, slot, tid, context };
            // SAFETY: the draft makes the lane's stack ours, and every signal is blocked.
            unsafe { arch::call_on(lane.stack_top, run, (&raw mut job).cast()) };
            return;
        }
    }
    lanes.lost.fetch_add(1, Relaxed);
}

/// # Safety
///
/// `job` must point to a [`Job`] for this thread.
unsafe extern "C" fn run(job: *mut c_void) {
    // SAFETY: the caller's promise.
    sys::keeping_errno(|| sample(unsafe { &mut *job.cast() }));
}

fn sample(job: &mut Job<'_>) {
    let (slot, tid, draft) = (job.slot, job.tid, &mut job.draft);
    let began = time::monotonic();
    // SAFETY: the collector frees an unwinder only once each lane has been idle; we hold ours.
    let Some(unwinder) = (unsafe { job.lanes.unwinder.load(SeqCst).as_ref() }) else { return };
    let top = memory::stack_top(tid == job.lanes.pid).next_multiple_of(PAGE);
    let Some(known) = slot.stack(tid, top) else { return };
    let clock = time::own_cpu();
    let mut all = [0; 32];
    let registers = arch::interrupted(job.context, &mut all);

    // SAFETY: the draft makes the lane's pages ours.
    let mut live = Live::new(tid, unsafe { &mut *job.lane.pages });
    let low = registers.sp & !(PAGE - 1);
    if known.contains(&registers.sp) {
        // SAFETY: these pages were all readable when the thread ran on them below its own first
        // frame, so they are its own stack. It may have protected those that it no longer uses.
        unsafe { live.trust(low..top) };
    }
    let (logical, emit) = (crate::logical::stack::of(tid), |address| draft.push(address));
    let walk = unwinder.walk_with(&mut live, registers, Some(&all), job.max_frames, logical, emit);
    draft.truncate(walk.frames);
    if shows_own_stack(&walk, tid, low..known.start, top) {
        slot.set_stack(tid, low..top);
    }

    let buffer = registry::find(tid);
    let mut shape = draft.len() as u64 | if walk.reached_root { REACHED_ROOT } else { 0 };
    if buffer.is_none_or(|buffer| buffer.copy(buffer.version(), |word| draft.push(word))) {
        shape |= CONTEXT_IS_TRUE;
    }
    buffer.into_iter().for_each(crate::follow::mark_own);
    slot.resume();
    back_off_if_restarting(slot, tid, registers);
    for word in [tid.into(), shape, clock, time::monotonic().wrapping_sub(began)] {
        draft.push(word);
    }
    draft.commit();
}

/// Whether a walk shows that the pages in `new` are also part of the thread's own stack, which ends
/// at `top`. From a coroutine's or a handler's stack, the pages up to there could be the whole heap.
pub(crate) fn shows_own_stack(
    walk: &crate::unwind::Walk,
    tid: Tid,
    new: std::ops::Range<u64>,
    top: u64,
) -> bool {
    walk.reached_root
        && walk.longest_step < LARGEST_FRAME
        && top.wrapping_sub(walk.last_sp) < MOST_ABOVE_ROOT
        && !new.is_empty()
        && memory::readable(tid, new)
}

/// A call such as `fork` starts over when a signal arrives, so one that outlasts the period would
/// never finish. A thread caught about to make the same call three times running is left alone.
fn back_off_if_restarting(slot: &Slot, tid: Tid, registers: Registers) {
    let place = (registers.pc ^ registers.sp.rotate_left(24)) << 8;
    let last = slot.repeats.load(Relaxed);
    let count = if last & !0xFF == place { (last & 0xFF) + 1 } else { 0 };
    slot.repeats.store(place | count.min(3), Relaxed);
    let mut code = [0; 4];
    if count == 2 && memory::read(tid, registers.pc, &mut code).is_ok() && arch::is_syscall(code) {
        slot.repeats.store(0, Relaxed);
        let _ = CpuTimer::set(slot.timer.swap(-1, Relaxed), 0, 0);
    }
}
