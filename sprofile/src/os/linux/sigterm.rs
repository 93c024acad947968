//! Runs something on `SIGTERM`, and then does what would have been done.
//!
//! `signal-hook` would run the host's handler first, change its flags, and hide whether anyone else
//! wants the signal. So this wraps the handler directly, once.

use super::{Leaked, signals};
use libc::SIGTERM;
use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

static BODY: Leaked<fn(bool)> = Leaked::none();
/// What handled `SIGTERM` before us, and whether it takes three arguments.
static PREVIOUS: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);
static PREVIOUS_TAKES_INFO: AtomicBool = AtomicBool::new(false);
static ON_SIGTERM: signals::Handler = on_sigterm;

/// `body` is told whether the process is about to die.
///
/// # Safety
///
/// It must be safe to run at any point in any thread.
pub(crate) unsafe fn run_first(body: &'static fn(bool)) -> std::io::Result<()> {
    let mut action = signals::action(SIGTERM)?;
    if action.sa_sigaction == libc::SIG_IGN || !BODY.replace(None, body) {
        return Ok(());
    }
    PREVIOUS.store(action.sa_sigaction, SeqCst);
    PREVIOUS_TAKES_INFO.store(action.sa_flags & libc::SA_SIGINFO != 0, SeqCst);
    if action.sa_sigaction == libc::SIG_DFL {
        // Process 1 survives the signal, and its calls were not interrupted by it before.
        action.sa_flags |= libc::SA_RESTART;
    }
    action.sa_sigaction = ON_SIGTERM as usize;
    action.sa_flags |= libc::SA_SIGINFO;
    // SAFETY: the caller vouches for `body`, and the rest is what was set before.
    unsafe { signals::set_action(SIGTERM, &action) }
}

extern "C" fn on_sigterm(signal: i32, info: *mut libc::siginfo_t, context: *mut c_void) {
    let (previous, pid) = (PREVIOUS.load(SeqCst), std::process::id());
    super::keeping_errno(|| {
        // A handler installed after ours may call us, and then decides what happens. The kernel
        // never applies the default action to process 1.
        let is_fatal =
            previous == libc::SIG_DFL && signals::is_handled_by(signal, ON_SIGTERM) && pid != 1;
        BODY.get().inspect(|body| body(is_fatal));
        if is_fatal {
            // SAFETY: only restores the default action and asks for it.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            // Returning is not enough: after `ppoll` or `sigsuspend` the old mask may block it.
            signals::unblock(signal);
        }
    });
    if previous != libc::SIG_DFL {
        // SAFETY: it was the signal's handler, with the signature that its flags gave.
        unsafe {
            if PREVIOUS_TAKES_INFO.load(SeqCst) {
                std::mem::transmute::<usize, signals::Handler>(previous)(signal, info, context);
            } else {
                std::mem::transmute::<usize, extern "C" fn(i32)>(previous)(signal);
            }
        }
    }
}
