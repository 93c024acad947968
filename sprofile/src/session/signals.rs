//! The opt-in signals that control the profiler.

use super::bell::{self, WAITER, Wish};
use crate::Error;
use crate::config::ControlSignals;
use crate::sys::time::{self, SECOND};
use crate::sys::{self, signals};
use libc::SIGTERM;
use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

/// The process in which `SIGTERM` should flush; 0 for none.
static FLUSHING_PID: AtomicU32 = AtomicU32::new(0);
/// What handled `SIGTERM` before us, and whether it takes three arguments.
static PREVIOUS: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);
static PREVIOUS_TAKES_INFO: AtomicBool = AtomicBool::new(false);
static ON_SIGTERM: signals::Handler = on_sigterm;

/// Undoes the registrations when it is dropped.
pub(super) struct Registered(Vec<signal_hook::SigId>);

impl Drop for Registered {
    fn drop(&mut self) {
        FLUSHING_PID.store(0, SeqCst);
        self.0.iter().for_each(|&id| _ = signal_hook::low_level::unregister(id));
    }
}

pub(super) fn register(wanted: ControlSignals, sampling: Option<i32>) -> Result<Registered, Error> {
    let mut registered = Registered(Vec::new());
    for (signal, wish) in [(wanted.snapshot, Wish::Snapshot), (wanted.toggle, Wish::Toggle)] {
        let Some(signal) = signal else { continue };
        let is_taken = Some(signal) == sampling || wanted.snapshot == wanted.toggle;
        if is_taken || signal == SIGTERM || signal_hook::consts::FORBIDDEN.contains(&signal) {
            return Err(Error::InvalidConfig(format!(
                "signal {signal} cannot control the profiler; use SIGUSR1 or SIGUSR2, one for each job"
            )));
        }
        // A forked child inherits the action, and must register its own.
        let pid = std::process::id();
        let action = move || {
            if std::process::id() == pid {
                bell::wish(wish);
            }
        };
        // SAFETY: the action uses only atomics and system calls.
        registered.0.push(
            unsafe { signal_hook::low_level::register(signal, action) }.map_err(Error::system)?,
        );
    }
    if wanted.sigterm {
        hook_sigterm().map_err(Error::system)?;
        FLUSHING_PID.store(std::process::id(), SeqCst);
    }
    Ok(registered)
}

/// `signal-hook` would run the host's handler before the flush, change its flags, and hide whether
/// anyone else wants the signal. So this wraps the handler directly, once.
fn hook_sigterm() -> std::io::Result<()> {
    static HOOKED: AtomicBool = AtomicBool::new(false);
    let mut action = signals::action(SIGTERM)?;
    if action.sa_sigaction == libc::SIG_IGN || HOOKED.swap(true, SeqCst) {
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
    // SAFETY: the handler uses only atomics and system calls, then does what was set before.
    unsafe { signals::set_action(SIGTERM, &action) }
}

extern "C" fn on_sigterm(signal: i32, info: *mut libc::siginfo_t, context: *mut c_void) {
    let (previous, pid) = (PREVIOUS.load(SeqCst), std::process::id());
    sys::keeping_errno(|| {
        // A handler installed after ours may call us, and then decides what happens. The kernel
        // never applies the default action to process 1.
        let is_fatal =
            previous == libc::SIG_DFL && signals::is_handled_by(signal, ON_SIGTERM) && pid != 1;
        if FLUSHING_PID.load(SeqCst) == pid {
            WAITER.store(sys::tid(), SeqCst);
            bell::wish(if is_fatal { Wish::Terminate } else { Wish::Flush });
            // Bounded, since this thread may hold a lock that the writer needs, such as malloc's.
            let deadline = time::monotonic() + SECOND;
            while let (waiter @ 1.., left @ 1..) =
                (WAITER.load(SeqCst), deadline.saturating_sub(time::monotonic()))
            {
                sys::futex_wait(&WAITER, waiter, left);
            }
        }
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
