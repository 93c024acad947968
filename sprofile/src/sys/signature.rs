//! Tells, with no system call, that the kernel ran a handler under the action that we installed,
//! and not under a host's that chains to it.
//!
//! On x86_64 an action names the code that its handler returns to, and the kernel writes that
//! address into each signal frame. libc puts its own code in every action, so ours is a signature.
//! An action that a host has saved and restored loses it, which costs only the shortcut. Only a host
//! that edited ours with the raw system call could keep it.

pub(crate) use this::*;

#[cfg(target_arch = "x86_64")]
mod this {
    use crate::sys::{arch, signals::Handler};

    const HAS_RESTORER: u64 = 0x0400_0000;
    /// A frame is the return address, the kernel's `ucontext` of this size, and the `siginfo`.
    const CONTEXT_BYTES: u64 = 304;

    #[repr(C)]
    #[derive(Default)]
    struct KernelAction {
        handler: u64,
        flags: u64,
        restorer: u64,
        mask: u64,
    }

    /// Debuggers know these very bytes, and look for a function at the address before them.
    #[unsafe(naked)]
    extern "C" fn before_restorer() {
        std::arch::naked_asm!("nop", "mov rax, {}", "syscall", const libc::SYS_rt_sigreturn)
    }

    /// A static, so that the function has one address to compare.
    static BEFORE_RESTORER: extern "C" fn() = before_restorer;

    fn restorer() -> u64 {
        BEFORE_RESTORER as usize as u64 + 1
    }

    /// Signs the action for `signal`, unless a sanitizer or a runtime has wrapped `handler`.
    pub(crate) fn sign(signal: i32, handler: Handler) {
        let (mut action, none) = (KernelAction::default(), 0usize);
        // SAFETY: writes and then reads one action, changing only its restorer to an equal one.
        unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, none, &raw mut action, 8usize);
            if action.handler == handler as usize as u64 && action.flags & HAS_RESTORER != 0 {
                action.restorer = restorer();
                libc::syscall(libc::SYS_rt_sigaction, signal, &raw const action, none, 8usize);
            }
        }
    }

    /// # Safety
    ///
    /// These must be the addresses that a signal handler was given.
    #[inline(always)]
    pub(crate) unsafe fn is_signed(info: u64, context: u64) -> bool {
        // SAFETY: they lie this far apart only in the kernel's frame. libc's `ucontext` is larger.
        info.wrapping_sub(context) == CONTEXT_BYTES
            && unsafe { arch::load(context - 8) } == restorer()
    }

    #[cfg(test)]
    mod tests {
        use super::*;
        use crate::sys::signals;
        use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

        #[test]
        fn only_the_action_that_was_signed_is_recognised() {
            static SEEN: AtomicU8 = AtomicU8::new(0);
            static HANDLER: Handler = handler;
            extern "C" fn handler(_: i32, info: *mut libc::siginfo_t, context: *mut libc::c_void) {
                // SAFETY: these are a handler's arguments.
                SEEN.store(
                    1 + u8::from(unsafe { is_signed(info as u64, context as u64) }),
                    Relaxed,
                );
            }
            let signal = libc::SIGRTMAX() - 1;
            // SAFETY: the handler only stores to an atomic.
            let install = |action| unsafe { signals::set_action(signal, &action).unwrap() };
            // SAFETY: the signal has a handler.
            let raise = || (unsafe { libc::raise(signal) }, SEEN.swap(0, Relaxed));
            install(signals::exclusive_action(HANDLER));
            assert_eq!(raise(), (0, 1));
            sign(signal, HANDLER);
            assert_eq!(raise(), (0, 2));
            // As a host does that keeps our handler and changes the mask.
            install(signals::action(signal).unwrap());
            assert_eq!(raise(), (0, 1));
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod this {
    pub(crate) fn sign(_: i32, _: crate::sys::signals::Handler) {}

    pub(crate) unsafe fn is_signed(_: u64, _: u64) -> bool {
        false
    }
}
