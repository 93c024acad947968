//! Sees who ends a wait at a futex, from in front of libc's `syscall` and the pthread functions.
//!
//! The feature `wakers` defines `syscall` in the program, and `sprofile-preload` defines them all.
//! The host can call them anywhere, in a signal handler or an allocator too. So they keep the
//! rules of `capture/handler.rs`, and:
//!
//! - pass on every argument, result and `errno`;
//! - hold nothing during the real call, from which a thread can be cancelled or jump away;
//! - only look for a mark, unless the sampler has left one. See `reports.rs`.

pub(crate) mod reports;

pub use crate::os::wrapped::{NEXT, fail};
use crate::os::{self, time, wrapped};
use libc::{c_int, c_long};
use reports::What;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Where a pthread condition variable's two futexes are, in any glibc since 2.25.
const CONDITION_WORDS: (u64, u64) = (32, 16);
const WORD: u64 = 4;

static ARE_LINKED: AtomicBool = AtomicBool::new(false);

/// Defines `syscall` for the code that is linked with the caller, unless something else does.
#[doc(hidden)]
#[macro_export]
macro_rules! __wrap_syscall {
    () => {
        $crate::__syscall_body! {
            global_asm,
            [
                ".pushsection .text.syscall, \"ax\", %progbits", ".balign 16", ".weak syscall",
                ".hidden syscall", ".type syscall, %function", "syscall:"
            ],
            [".size syscall, . - syscall", ".popsection"]
        }

        #[used]
        #[unsafe(link_section = ".init_array.00100")]
        static WRAP_SYSCALL: extern "C" fn() = $crate::__wrappers::install;
    };
}

#[cfg(feature = "wakers")]
__wrap_syscall!();

/// Runs once, as the code that defines the wrappers is loaded.
pub extern "C" fn install() {
    os::keeping_errno(wrapped::find_next);
    ARE_LINKED.store(true, Relaxed);
}

pub(crate) fn are_linked() -> bool {
    ARE_LINKED.load(Relaxed)
}

/// What `syscall` does for `SYS_futex`.
///
/// # Safety
///
/// The arguments must be valid for that call.
pub unsafe extern "C-unwind" fn futex(
    _: c_long,
    address: u64,
    operation: u64,
    value: u64,
    timeout: u64,
    other: u64,
    mask: u64,
) -> c_long {
    let arguments = [address, operation, value, timeout, other, mask];
    let command = operation as c_int & libc::FUTEX_CMD_MASK;
    if matches!(command, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET) {
        let start = time::monotonic();
        // SAFETY: the caller's promise.
        let result = unsafe { wrapped::futex(arguments) };
        if reports::is_marked(address) {
            reports::returned((address, WORD), start, result == 0);
        }
        return result;
    }
    if reports::is_wanted(address) {
        let is_plain = command == libc::FUTEX_WAKE
            || command == libc::FUTEX_WAKE_BITSET && mask as u32 == u32::MAX;
        let what = match value as u32 {
            1 if is_plain => What::WakeOne,
            0x8000..0x8000_0000 if is_plain => What::WakeAll,
            _ => What::Doubt,
        };
        reports::waking((address, WORD), what);
    }
    // SAFETY: the caller's promise.
    unsafe { wrapped::futex(arguments) }
}

/// Runs a call that unlocks a pthread mutex. The report follows it, so that nobody waits for that.
#[inline(always)]
pub fn unlocking(mutex: u64, call: impl Fn() -> c_int) -> c_int {
    if !reports::is_wanted(mutex) {
        return call();
    }
    let result = call();
    reports::waking((mutex, WORD), What::WakeOne);
    result
}

/// Comes just before a pthread condition variable is signalled.
#[inline(always)]
pub fn signalling(condition: u64, all: bool) {
    let words = (condition.wrapping_add(CONDITION_WORDS.0), CONDITION_WORDS.1);
    if reports::any(words, reports::is_wanted) {
        reports::waking(words, if all { What::WakeAll } else { What::WakeOne });
    }
}

/// Runs a wait for a pthread condition variable, which also unlocks the mutex.
#[inline(always)]
pub fn awaiting(condition: u64, mutex: u64, call: impl Fn() -> c_int) -> c_int {
    unlocking(mutex, || 0);
    let words = (condition.wrapping_add(CONDITION_WORDS.0), CONDITION_WORDS.1);
    let (start, result) = (time::monotonic(), call());
    if reports::any(words, reports::is_marked) {
        reports::returned(words, start, result == 0);
    }
    result
}
