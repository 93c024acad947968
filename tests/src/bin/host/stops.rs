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

/// Holds the loader's lock, which the sampler needs, for 1.5 s.
pub fn stalled_sampler() {
    unsafe extern "C" fn hold(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        sleep(ms(1500));
        1
    }
    drop(spawn("poller", poll));
    let profiler = start(config(10));
    profiler.flush().unwrap();
    // SAFETY: the callback reads none of its arguments.
    unsafe { libc::dl_iterate_phdr(Some(hold), std::ptr::null_mut()) };
    profiler.stop().unwrap();
}
