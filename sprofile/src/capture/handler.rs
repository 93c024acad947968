//! The signal handler that samples a running thread.
//!
//! It can interrupt any instruction of the host, in `malloc` or under any lock. So it:
//!
//! - uses only atomics and memory set aside beforehand: no lock, allocation, TLS or panic;
//! - reads in place only what is known to stay mapped, and the rest through the kernel;
//! - runs on a stack of its own with every signal blocked, and keeps `errno`;
//! - stays installed for good, because a late signal must find it.

use super::timers::{BACKED_OFF, Slot, UNWELCOME};
use crate::annotate::context::registry;
use crate::annotate::follow;
use crate::annotate::stacks::{Place, SAMPLE_LANES, Start};
use crate::model::{Error, Registers, Tid};
use crate::os::handler::{self, Interrupted, Origin};
use crate::os::{proc, signals, time};
use std::sync::atomic::Ordering::Relaxed;

/// The only signals that are ignored by default, and that the kernel gives no meaning to.
pub(crate) const SIGNALS: [i32; 2] = [libc::SIGURG, libc::SIGWINCH];
/// A record in the ring is a place and these last words.
const TRAILER: usize = 3;
/// In nanoseconds.
const USUAL_COST: u64 = 50_000;

pub(crate) struct RawSample<'a> {
    pub tid: Tid,
    /// The thread's CPU clock.
    pub clock: u64,
    /// How long the handler took.
    pub cost: u64,
    pub place: Place<'a>,
}

impl<'a> RawSample<'a> {
    pub fn parse(record: &'a [u64]) -> Option<Self> {
        let (place, &[tid, clock, cost]) = record.split_last_chunk::<TRAILER>()?;
        Some(Self { tid: tid as Tid, clock, cost, place: Place::parse(place)? })
    }
}

/// Refuses a signal that cannot be used, or that the host handles.
pub(crate) fn check(signal: i32) -> Result<(), Error> {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGSYS, SIGTRAP};
    let fatal = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGSYS, SIGTRAP];
    match signals::is_free(signal).ok().filter(|_| !fatal.contains(&signal)) {
        Some(is_free) if is_free || handler::is_installed(signal) => Ok(()),
        Some(_) => Err(Error::SignalInUse(signal)),
        None => Err(Error::InvalidConfig(format!(
            "signal {signal} cannot be used; choose SIGURG, SIGPROF or a real-time one"
        ))),
    }
}

/// A signal that the host does not handle, and that would do it no harm if it reset its handlers.
///
/// A terminal sends `SIGWINCH` when it is resized, which a handler would turn into an interrupted call.
pub(crate) fn free_signal() -> Option<i32> {
    SIGNALS.into_iter().find(|&signal| {
        check(signal).is_ok() && (signal == libc::SIGURG || proc::has_terminal() == Some(false))
    })
}

/// What is missing when there is no signal to be had.
pub(crate) fn taken(signal: i32) -> String {
    format!(
        "CPU time has no stacks since the program took signal {signal}; choose another with Config::signal"
    )
}

#[allow(unsafe_code)]
pub(crate) fn install(signal: i32) -> Result<(), Error> {
    static SAMPLE: fn(Origin, &Interrupted<'_>) = sample;
    // SAFETY: the handler keeps the rules at the top of this file.
    unsafe { handler::install(signal, &SAMPLE) }.map_err(Error::system)
}

fn sample(origin: Origin, interrupted: &Interrupted<'_>) {
    let (Some((slot, tid)), Some(lanes)) = (Slot::of(origin), SAMPLE_LANES.get()) else { return };
    if interrupted.masks_the_signal() {
        return slot.stop(UNWELCOME);
    }
    let (began, clock, mut all) = (time::monotonic(), time::own_cpu(), [0; 32]);
    if clock.wrapping_sub(slot.rest[0].load(Relaxed)) < slot.rest[1].load(Relaxed) {
        return slot.resume();
    }
    let Some(mut record) = lanes.begin(TRAILER) else { return lanes.lose() };
    let registers = interrupted.registers(&mut all);
    if !record.push_place(Start { tid, registers, interrupted: Some(&all), known: &slot.stack }) {
        return;
    }
    registry::find(tid).into_iter().for_each(follow::mark_own);
    slot.resume();
    back_off_if_restarting(slot, interrupted, registers);
    // The wall clock is the cheaper one, but counts any preemption.
    let cost = Some(time::monotonic().wrapping_sub(began)).filter(|&cost| cost < USUAL_COST);
    let cost = cost.unwrap_or_else(|| {
        // Our time runs the timer too, so a sample that outlasts the period would leave the host none.
        let cost = time::own_cpu().wrapping_sub(clock);
        if cost > slot.period.load(Relaxed) / 2 {
            slot.rest[0].store(clock, Relaxed);
            slot.rest[1].store(cost.wrapping_mul(2), Relaxed);
        }
        cost
    });
    for word in [tid.into(), clock, cost] {
        record.words.push(word);
    }
    record.words.commit();
}

/// A call such as `fork` starts over when a signal arrives, so one that outlasts the period would
/// never finish. A thread caught about to make the same call three times running is left alone.
fn back_off_if_restarting(slot: &Slot, interrupted: &Interrupted<'_>, registers: Registers) {
    let place = (registers.pc ^ registers.sp.rotate_left(24)) << 8;
    let last = slot.repeats.load(Relaxed);
    let count = if last & !0xFF == place { (last & 0xFF) + 1 } else { 0 };
    slot.repeats.store(place | count.min(3), Relaxed);
    if count == 2 && interrupted.is_at_syscall() {
        slot.repeats.store(0, Relaxed);
        slot.stop(BACKED_OFF);
    }
}
