//! Signal dispositions and masks.

use super::check;
use std::ffi::c_void;
use std::io;
use std::mem::zeroed;
use std::ptr::{null, null_mut};

pub(crate) type Handler = extern "C" fn(i32, *mut libc::siginfo_t, *mut c_void);

/// What happens on `signal` now. Safe in a signal handler.
pub(crate) fn action(signal: i32) -> io::Result<libc::sigaction> {
    // SAFETY: all zeros is a valid `sigaction`, and the call only writes to it.
    unsafe {
        let mut action = zeroed();
        check(libc::sigaction(signal, null(), &mut action)).map(|_| action)
    }
}

/// Whether the program has no handler for it.
pub(crate) fn is_free(signal: i32) -> io::Result<bool> {
    Ok(matches!(action(signal)?.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN))
}

pub(crate) fn is_handled_by(signal: i32, handler: Handler) -> bool {
    action(signal).is_ok_and(|action| action.sa_sigaction == handler as usize)
}

/// # Safety
///
/// The action's handler must be safe to run at any point in any thread.
pub(crate) unsafe fn set_action(signal: i32, action: &libc::sigaction) -> io::Result<()> {
    // SAFETY: reads one `sigaction`; the caller vouches for its handler.
    check(unsafe { libc::sigaction(signal, action, null_mut()) }).map(drop)
}

/// Restores the default action.
pub(crate) fn reset(signal: i32) {
    // SAFETY: installs no handler.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// An action during which every signal is blocked, even those that libc keeps for itself and that
/// `sigfillset` leaves out.
pub(crate) fn exclusive_action(handler: Handler) -> libc::sigaction {
    // SAFETY: any bytes are a valid `sigset_t`, and zeros are valid for the rest.
    let mut action: libc::sigaction = unsafe {
        let mut action: libc::sigaction = zeroed();
        (&raw mut action.sa_mask).write_bytes(0xFF, 1);
        action
    };
    action.sa_sigaction = handler as usize;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
    action
}

/// Lets this thread take `signal`. Safe in a signal handler.
#[cfg(feature = "signals")]
pub(crate) fn unblock(signal: i32) {
    // SAFETY: the set is valid, and only this thread's mask changes.
    unsafe {
        let mut set = zeroed();
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, null_mut());
    }
}

/// Runs `body` with signals blocked, so that a thread that it spawns never takes one of the host's.
pub(crate) fn blocking_all<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the sets are valid, and only this thread's mask changes.
    let before = unsafe {
        let (mut all, mut before) = (zeroed(), zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        before
    };
    let result = body();
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut()) };
    result
}

/// Whether a thread with this `SigBlk` has chosen to block `signal`. `None` if the mask is only a
/// passing one, set by libc or by our handler: programs cannot block libc's own signal 33.
pub(crate) fn blocks(mask: u64, signal: i32) -> Option<bool> {
    (mask >> 32 & 1 == 0).then(|| mask >> (signal - 1) & 1 == 1)
}
