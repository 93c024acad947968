//! A thread's CPU time as a `perf_event_open` clock, which unlike a CPU timer can fire between
//! scheduler ticks.

use super::descriptors::{Private, is_filtered};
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
const FIRST_REAL_TIME: i32 = 32;

pub(crate) struct TaskClock {
    event: Private<OwnedFd>,
    /// Its signals carry this.
    pub descriptor: usize,
    is_wary: bool,
}

impl TaskClock {
    /// It signals `tid` once it has a period. If it `is_wary`, it makes no call under a seccomp
    /// filter, even one that comes later.
    pub fn new(tid: Tid, signal: i32, is_wary: bool) -> io::Result<Self> {
        // These queue up, and once the queue is full the kernel sends `SIGIO`, which kills.
        if signal >= FIRST_REAL_TIME {
            return Err(io::Error::other("it cannot use a real-time signal; choose SIGURG"));
        }
        // The first version of `perf_event_attr`: type and size, event, period, and the flags.
        let attributes =
            [SOFTWARE | 64 << 32, TASK_CLOCK, 1 << 40, 0, 0, DISABLED | USER_MODE_ONLY, 0, 0];
        let mut descriptor = 0;
        // SAFETY: each call reads only what its pointer covers, and the descriptor is new.
        let event = Private::new(|| unsafe {
            check_filter(is_wary)?;
            let (call, attributes) = (libc::SYS_perf_event_open, attributes.as_ptr());
            descriptor = check(libc::syscall(call, attributes, tid, -1, -1, CLOSE_ON_EXEC))? as i32;
            let event = OwnedFd::from_raw_fd(descriptor);
            check(libc::fcntl(descriptor, SET_OWNER, [OWNER_IS_THREAD, tid].as_ptr()))?;
            check(libc::fcntl(descriptor, SET_SIGNAL, signal))?;
            check(libc::fcntl(descriptor, libc::F_SETFL, libc::O_ASYNC))?;
            Ok(event)
        })?;
        Ok(Self { event, descriptor: descriptor as usize, is_wary })
    }

    pub fn set_period(&self, period_ns: u64) -> io::Result<()> {
        // SAFETY: the first reads one integer, and the second nothing.
        self.event.with(|event| unsafe {
            check_filter(self.is_wary)?;
            check(libc::ioctl(event.as_raw_fd(), SET_PERIOD as _, &raw const period_ns))?;
            check(libc::ioctl(event.as_raw_fd(), ENABLE as _, 0)).map(drop)
        })
    }
}

fn check_filter(is_wary: bool) -> io::Result<()> {
    if is_wary && is_filtered() { Err(io::ErrorKind::PermissionDenied.into()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_that_queues_is_refused() {
        let refusal = TaskClock::new(crate::os::tid(), libc::SIGRTMIN(), false).err().unwrap();
        assert!(refusal.to_string().contains("real-time"), "{refusal}");
    }
}
