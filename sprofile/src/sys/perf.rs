//! A thread's CPU time as a `perf_event_open` clock, which unlike a CPU timer can fire between
//! scheduler ticks.

use super::{Tid, check};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const SOFTWARE: u64 = 1;
const TASK_CLOCK: u64 = 1;
const DISABLED: u64 = 1;
/// A signal from an interrupt in the kernel could land just as the thread blocks.
const USER_MODE_ONLY: u64 = 0b110_0000;
const CLOSE_ON_EXEC: u64 = 8;
const ENABLE: u32 = 0x2400;
const SET_PERIOD: u32 = 0x4008_2404;
const SET_SIGNAL: i32 = 10;
const SET_OWNER: i32 = 15;
const OWNER_IS_THREAD: u32 = 0;
const POLL_IN: i32 = 1;
const FIRST_REAL_TIME: i32 = 32;

pub(crate) struct TaskClock(OwnedFd);

impl TaskClock {
    /// It signals `tid` once it has a period.
    pub fn new(tid: Tid, signal: i32) -> io::Result<Self> {
        // These queue up, and once the queue is full the kernel sends `SIGIO`, which kills.
        if signal >= FIRST_REAL_TIME {
            return Err(io::Error::other("it cannot use a real-time signal; choose SIGURG"));
        }
        // The first version of `perf_event_attr`: type and size, event, period, and the flags.
        let attributes =
            [SOFTWARE | 64 << 32, TASK_CLOCK, 1 << 40, 0, 0, DISABLED | USER_MODE_ONLY, 0, 0];
        // SAFETY: each call reads only what its pointer covers, and the descriptor is new.
        unsafe {
            let opened = libc::syscall(
                libc::SYS_perf_event_open,
                attributes.as_ptr(),
                tid,
                -1,
                -1,
                CLOSE_ON_EXEC,
            );
            let clock = Self(OwnedFd::from_raw_fd(check(opened)? as i32));
            check(libc::fcntl(clock.descriptor(), SET_OWNER, [OWNER_IS_THREAD, tid].as_ptr()))?;
            check(libc::fcntl(clock.descriptor(), SET_SIGNAL, signal))?;
            check(libc::fcntl(clock.descriptor(), libc::F_SETFL, libc::O_ASYNC))?;
            Ok(clock)
        }
    }

    pub fn descriptor(&self) -> i32 {
        self.0.as_raw_fd()
    }

    pub fn set_period(&self, period_ns: u64) -> io::Result<()> {
        // SAFETY: the first reads one integer, and the second nothing.
        unsafe {
            check(libc::ioctl(self.descriptor(), SET_PERIOD as _, &raw const period_ns))?;
            check(libc::ioctl(self.descriptor(), ENABLE as _, 0)).map(drop)
        }
    }
}

/// The descriptor that a signal came from, if it came from one.
#[inline(always)]
pub(crate) fn source(info: &libc::siginfo_t) -> Option<usize> {
    // SAFETY: `si_fd` is the seventh of the structure's 32 integers.
    (info.si_code == POLL_IN)
        .then(|| unsafe { std::ptr::from_ref(info).cast::<u32>().add(6).read() } as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_that_queues_is_refused() {
        let refusal = TaskClock::new(crate::sys::tid(), libc::SIGRTMIN()).err().unwrap();
        assert!(refusal.to_string().contains("real-time"), "{refusal}");
    }
}
