//! What is known about the system calls in which threads block.

/// What a call's first argument is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum First {
    Other,
    Descriptor,
    Futex,
}

macro_rules! calls {
    ($number:ident: $($first:ident: $($call:ident)*;)*) => {
        $($(if $number == libc::$call {
            return Some((&stringify!($call)["SYS_".len()..], First::$first));
        })*)*
    };
}

pub(crate) fn describe(number: i64) -> Option<(&'static str, First)> {
    calls! { number:
        Futex: SYS_futex;
        Descriptor: SYS_read SYS_write SYS_readv SYS_writev SYS_pread64 SYS_pwrite64 SYS_preadv
            SYS_pwritev SYS_preadv2 SYS_pwritev2 SYS_recvfrom SYS_recvmsg SYS_recvmmsg SYS_sendto
            SYS_sendmsg SYS_sendmmsg SYS_accept SYS_accept4 SYS_connect SYS_fsync SYS_fdatasync
            SYS_syncfs SYS_flock SYS_fcntl SYS_ioctl SYS_splice SYS_copy_file_range SYS_fallocate
            SYS_ftruncate SYS_getdents64 SYS_fstat SYS_close;
        Other: SYS_nanosleep SYS_clock_nanosleep SYS_ppoll SYS_pselect6 SYS_epoll_pwait
            SYS_epoll_pwait2 SYS_wait4 SYS_waitid SYS_clone SYS_clone3 SYS_execve SYS_openat
            SYS_statx SYS_newfstatat SYS_unlinkat SYS_mkdirat SYS_renameat2 SYS_sync SYS_msync
            SYS_mmap SYS_munmap SYS_mremap SYS_mprotect SYS_madvise SYS_brk SYS_io_uring_enter
            SYS_io_getevents SYS_rt_sigtimedwait SYS_rt_sigsuspend SYS_restart_syscall SYS_semop
            SYS_semtimedop SYS_msgrcv SYS_msgsnd SYS_mq_timedreceive SYS_mq_timedsend SYS_getrandom
            SYS_futex_waitv SYS_exit SYS_exit_group SYS_kill SYS_tgkill;
    }
    #[cfg(target_arch = "x86_64")]
    calls! { number:
        Descriptor: SYS_sendfile SYS_sync_file_range;
        Other: SYS_poll SYS_select SYS_epoll_wait SYS_pause SYS_open SYS_stat SYS_lstat SYS_unlink
            SYS_rename SYS_mkdir SYS_fork SYS_vfork;
    }
    None
}

/// Whether the call swaps the thread's signal mask while it waits, hiding the real one.
pub(crate) fn hides_mask(number: i64, arguments: &[u64; 6]) -> bool {
    match number {
        libc::SYS_rt_sigtimedwait | libc::SYS_rt_sigsuspend => true,
        libc::SYS_ppoll => arguments[3] != 0,
        libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => arguments[4] != 0,
        libc::SYS_pselect6 => {
            // The argument points to the mask's address, which libc passes even when it is null.
            let mut mask = [0];
            arguments[5] != 0 && {
                super::memory::read_words(super::tid(), arguments[5], &mut mask);
                mask != [0]
            }
        }
        _ => false,
    }
}
