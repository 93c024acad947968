//! Whether a thread has a CPU timer, and when that next fires.

use super::Pass;
use super::mask::{Evidence, MaskWatch};
use super::probe::Sighting;
use crate::capture::timers::Timer;
use crate::model::Tid;
use crate::model::time::MS;
use crate::os::signals;
use sprofile_format::NoteKind;

#[derive(Default)]
pub(super) struct Arming {
    timer: Option<Timer>,
    /// The mean period, and the thread's clock when the timer was last set.
    set: Option<(u64, u64)>,
    mask: MaskWatch,
}

/// The timer belongs to a thread that has exited, and another now has its id.
pub(super) struct Replaced;

impl Arming {
    pub fn is_armed(&self) -> bool {
        self.timer.is_some()
    }

    /// A new period and phase now and then keep samples out of step with the work. That must not
    /// depend on when the timer fired, nor be so frequent as to cancel expiries that await a
    /// scheduler tick.
    pub fn is_set_for(&self, clock: u64, interval: u64) -> bool {
        self.set.is_some_and(|(period, at)| {
            period == interval && clock.saturating_sub(at) < 4 * period + 100 * MS
        })
    }

    pub fn disarm(&mut self) {
        (self.timer, self.set) = (None, None);
    }

    /// Gives the thread a timer, sets it anew or takes it away. `evidence` is for the mask in `seen`.
    pub fn update(
        &mut self,
        tid: Tid,
        seen: &Sighting,
        evidence: Evidence,
        has_run: bool,
        pass: &mut Pass<'_>,
    ) -> Result<(), Replaced> {
        let Some(timers) = pass.timers else { return Ok(()) };
        let masked = signals::blocks(seen.status.blocked_signals, timers.signal());
        if masked == Some(true) {
            self.disarm();
        }
        let is_safe = self.mask.allows(masked, seen.mask_hidden, evidence);
        if self.timer.is_none() && is_safe && (has_run || timers.are_plenty()) {
            match timers.create(tid) {
                Ok(timer) => {
                    let timer = self.timer.insert(timer);
                    if timers.use_task_clocks
                        && let Err(cause) = timers.add_task_clock(timer, tid)
                        && cause.raw_os_error() != Some(libc::ESRCH)
                    {
                        let text = format!(
                            "CPU timers stand in for the perf clock, which failed: {cause}"
                        );
                        pass.out.degrade(NoteKind::Degraded, text);
                    }
                }
                // It has just exited.
                Err(cause) if cause.kind() == std::io::ErrorKind::InvalidInput => {}
                Err(cause) => explain(&cause, pass),
            }
        }
        let (Some(timer), clock, interval) = (&self.timer, seen.reading.cpu, pass.scale.interval)
        else {
            return Ok(());
        };
        let is_due = if timer.has_backed_off() {
            seen.wait.is_some() || pass.kind.sweep
        } else {
            !self.is_set_for(clock, interval)
        };
        if is_due {
            let is_new = self.set.replace((interval, clock)).is_none();
            // Never near the interval itself, which is the likeliest period for work to have too.
            let offset = pass.rng.u64(interval / 8..=interval / 4);
            let period = if pass.rng.bool() { interval + offset } else { interval - offset };
            match timer.arm(pass.rng.u64(1..=period), period, is_new) {
                Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) => return Err(Replaced),
                Err(cause) => {
                    explain(&cause, pass);
                    self.disarm();
                }
                Ok(()) => {}
            }
        }
        Ok(())
    }

    /// Asks for a sample as soon as the thread runs.
    pub fn fire(&self, rng: &mut fastrand::Rng) -> bool {
        let Some((timer, (period, _))) = self.timer.as_ref().zip(self.set) else { return false };
        timer.fire(rng.u64(1..=period), period).is_ok()
    }
}

fn explain(cause: &std::io::Error, pass: &Pass<'_>) {
    let text = format!("some CPU time is unsampled, for want of a timer: {cause}");
    pass.out.degrade(NoteKind::Degraded, text);
}
