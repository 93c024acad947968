//! Hosts for telling a stopped process from a sampler that is only held up.

use sprofile_tests::work::*;
use std::ffi::{c_int, c_void};
use std::thread::sleep;

fn poll() {
    loop {
        sleep(ms(5));
    }
}

/// Eight threads that need a full visit at every tick, and one that needs none.
pub fn pollers() {
    (0..8).for_each(|index| drop(spawn(&format!("poller {index}"), poll)));
    start(config(5));
    hang();
}

/// Returns after a stop, which interrupts this call.
fn await_stop() {
    let mut event = libc::epoll_event { events: 0, u64: 0 };
    // SAFETY: `event` has room for the one event asked for.
    unsafe { libc::epoll_wait(libc::epoll_create1(0), &raw mut event, 1, -1) };
}

/// Threads that exit right after a stop, and too many idle ones to visit at every tick.
pub fn leavers_and_idlers() {
    (0..8).for_each(|index| drop(spawn(&format!("leaver {index}"), await_stop)));
    (0..100).for_each(|index| drop(spawn(&format!("idler {index}"), || hang())));
    start(config(10));
    hang();
}

/// Holds the loader's lock, which the sampler needs, for 1.5 s.
pub fn stalled_sampler() {
    unsafe extern "C" fn hold(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        sleep(ms(1500));
        1
    }
    drop(spawn("poller", poll));
    let profiler = start(config(10));
    profiler.flush().unwrap();
    // The C library runs this on every thread. That is over before the stall, and is no stop.
    // SAFETY: it sets the id that the process has already.
    assert_eq!(unsafe { libc::setuid(libc::getuid()) }, 0);
    sleep(ms(300));
    // SAFETY: the callback reads none of its arguments.
    unsafe { libc::dl_iterate_phdr(Some(hold), std::ptr::null_mut()) };
    profiler.stop().unwrap();
}
