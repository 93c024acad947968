//! The calls that end a wait: `syscall`, for Rust's and C++'s own futexes, and pthread's.

use sprofile::__wrappers as wrappers;

// SAFETY: the code keeps the C calling convention.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall() {
    sprofile::__syscall_body! { naked_asm, [], [] }
}

pub(crate) fn find_all() {
    wrappers::install();
    #[cfg(target_env = "gnu")]
    pthread::find();
}

/// The recorder knows only glibc's layouts.
#[cfg(target_env = "gnu")]
mod pthread {
    use super::wrappers::{awaiting, signalling, unlocking};
    use crate::next::Next;
    use libc::{c_int, c_void, timespec};

    type Shared = *mut c_void;
    type Unlock = unsafe extern "C" fn(Shared) -> c_int;

    wrap! {
        fn pthread_cond_signal(condition: Shared) -> c_int {
            signalling(condition as u64, false);
            pthread_cond_signal()
        }
        fn pthread_cond_broadcast(condition: Shared) -> c_int {
            signalling(condition as u64, true);
            pthread_cond_broadcast()
        }
        fn pthread_cond_wait(condition: Shared, mutex: Shared) -> c_int {
            awaiting(condition as u64, mutex as u64, pthread_cond_wait)
        }
        fn pthread_cond_timedwait(condition: Shared, mutex: Shared, end: *const timespec) -> c_int {
            awaiting(condition as u64, mutex as u64, pthread_cond_timedwait)
        }
        fn pthread_cond_clockwait(condition: Shared, mutex: Shared, clock: c_int, end: *const timespec) -> c_int {
            awaiting(condition as u64, mutex as u64, pthread_cond_clockwait)
        }

        // A library that asks for no version gets glibc's first, and must not mix that with ours.
        fn pthread_cond_destroy(condition: Shared) -> c_int { pthread_cond_destroy() }
    }

    static UNLOCK: Next = Next::new("pthread_mutex_unlock\0");
    static INIT: Next = Next::new("pthread_cond_init\0");

    pub(super) fn find() {
        find_all();
        UNLOCK.address();
        INIT.address();
    }

    /// jemalloc calls this as it starts, under a lock, and before glibc 2.34 a lookup allocates.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn pthread_cond_init(condition: Shared, options: Shared) -> c_int {
        type Init = unsafe extern "C" fn(Shared, Shared) -> c_int;
        // SAFETY: our caller has kept the function's contract, and the next one has this signature.
        unsafe {
            if options.is_null() && INIT.known().is_null() {
                condition.cast::<libc::pthread_cond_t>().write(libc::PTHREAD_COND_INITIALIZER);
                return 0;
            }
            let next: Option<Init> = std::mem::transmute(INIT.address());
            next.map_or_else(crate::next::missing, |next| next(condition, options))
        }
    }

    /// An allocator can call this before we are loaded, and looking the next one up can allocate.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn pthread_mutex_unlock(mutex: Shared) -> c_int {
        // SAFETY: null, or libc's function, which has this signature.
        let next: Option<Unlock> = unsafe { std::mem::transmute(UNLOCK.known()) };
        // SAFETY: our caller has kept the function's contract.
        unlocking(mutex as u64, || unsafe { next.unwrap_or(glibc_unlock)(mutex) })
    }

    /// glibc's own, by its other name.
    // SAFETY: the code only jumps.
    #[unsafe(naked)]
    unsafe extern "C" fn glibc_unlock(_: Shared) -> c_int {
        #[cfg(target_arch = "x86_64")]
        std::arch::naked_asm!(
            ".symver own_unlock, __pthread_mutex_unlock@GLIBC_2.2.5",
            "jmp own_unlock@PLT"
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::naked_asm!(
            ".symver own_unlock, __pthread_mutex_unlock@GLIBC_2.17",
            "b own_unlock"
        );
    }
}
