//! Lets the sampling signal into worker threads.
//!
//! C programs often block every signal around `pthread_create`, so that the process's signals go to
//! the main thread. Such workers could never be sampled.

use crate::recorder;
use libc::{c_int, c_void, pthread_attr_t, pthread_t, sigset_t};
use std::ptr::{null, null_mut};

unsafe extern "C" {
    /// The linker's marks for the start of this library and the end of its code.
    static __ehdr_start: u8;
    static _etext: u8;
}

wrap! {
    fn pthread_create(thread: *mut pthread_t, options: *const pthread_attr_t, body: *const u8, argument: *mut c_void) -> c_int {
        let is_ours = (&raw const __ehdr_start..&raw const _etext).contains(&body);
        match recorder::signal().filter(|_| !is_ours && blocks_everything()) {
            Some(signal) => {
                change_mask(libc::SIG_UNBLOCK, signal);
                let result = pthread_create();
                change_mask(libc::SIG_BLOCK, signal);
                result
            }
            None => pthread_create(),
        }
    }
}

/// A thread that blocks only some signals has chosen them, and is left as it is.
fn blocks_everything() -> bool {
    use libc::{SIGCHLD, SIGCONT, SIGTTIN, SIGURG, SIGVTALRM, SIGWINCH, SIGXCPU};
    // SAFETY: all zeros is a valid set, and with no new mask the call only reads the old one.
    unsafe {
        let mut mask: sigset_t = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, null(), &mut mask);
        [SIGCHLD, SIGCONT, SIGTTIN, SIGURG, SIGVTALRM, SIGWINCH, SIGXCPU]
            .iter()
            .all(|&signal| libc::sigismember(&mask, signal) == 1)
    }
}

fn change_mask(how: c_int, signal: c_int) {
    // SAFETY: the set is valid, and only this thread's mask changes.
    unsafe {
        let mut set: sigset_t = std::mem::zeroed();
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(how, &set, null_mut());
    }
}
