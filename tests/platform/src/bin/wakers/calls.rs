//! The wrapper must leave each call's arguments, result and `errno` alone, wherever it is made.

use libc::{FUTEX_PRIVATE_FLAG, FUTEX_WAIT, FUTEX_WAKE, SYS_futex, c_long, syscall};
use std::ptr::null;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

const UNTOUCHED: i32 = 1234;

static RAN_EARLY: AtomicBool = AtomicBool::new(false);

/// It runs before the wrapper's own constructor.
#[used]
#[unsafe(link_section = ".init_array.00050")]
static EARLY: extern "C" fn() = early;

extern "C" fn early() {
    each_call();
    RAN_EARLY.store(true, SeqCst);
}

fn with_errno(call: impl FnOnce() -> c_long) -> (c_long, i32) {
    // SAFETY: libc's `errno` is valid for the thread's life.
    unsafe {
        *libc::__errno_location() = UNTOUCHED;
        (call(), *libc::__errno_location())
    }
}

/// Returns how many it woke.
pub fn wake(word: &AtomicU32) -> c_long {
    // SAFETY: the word is valid.
    let call = || unsafe { syscall(SYS_futex, word.as_ptr(), FUTEX_WAKE | FUTEX_PRIVATE_FLAG, 1) };
    let (woken, errno) = with_errno(call);
    assert!(errno == UNTOUCHED && (0..=1).contains(&woken));
    woken
}

/// Sleeps while the word is 0.
pub fn wait(word: &AtomicU32) {
    // SAFETY: the word is valid, and there is no timeout.
    let call =
        || unsafe { syscall(SYS_futex, word.as_ptr(), FUTEX_WAIT | FUTEX_PRIVATE_FLAG, 0, 0usize) };
    assert!(matches!(with_errno(call), (0, UNTOUCHED) | (-1, libc::EAGAIN)));
}

fn each_call() {
    let (word, brief) = (AtomicU32::new(1), libc::timespec { tv_sec: 0, tv_nsec: 1000 });
    let futex = |address: *mut u32,
                 operation: i32,
                 value: u32,
                 timeout: *const libc::timespec,
                 last: u32| {
        // SAFETY: the kernel checks each address, and these operations write to none.
        with_errno(|| unsafe {
            syscall(SYS_futex, address, operation, value, timeout, word.as_ptr(), last)
        })
    };
    assert_eq!(futex(word.as_ptr(), FUTEX_WAIT, 0, null(), 0), (-1, libc::EAGAIN));
    assert_eq!(futex(word.as_ptr(), FUTEX_WAIT, 1, &brief, 0), (-1, libc::ETIMEDOUT));
    assert_eq!(futex(std::ptr::dangling_mut(), FUTEX_WAIT, 1, null(), 0), (-1, libc::EFAULT));
    // Only the sixth argument differs.
    assert_eq!(futex(word.as_ptr(), libc::FUTEX_CMP_REQUEUE, 0, null(), 1), (0, UNTOUCHED));
    assert_eq!(futex(word.as_ptr(), libc::FUTEX_CMP_REQUEUE, 0, null(), 2), (-1, libc::EAGAIN));
    assert_eq!(wake(&word), 0);

    let (from, mut to) = (0x0123_4567_89AB_CDEF_u64, 0u64);
    let ends = [&raw mut to, (&raw const from).cast_mut()];
    let [local, remote] = ends.map(|at| libc::iovec { iov_base: at.cast(), iov_len: 8 });
    // SAFETY: the calls write only `to`.
    unsafe {
        let pid = c_long::from(libc::getpid());
        let copy = |flags: usize| {
            syscall(libc::SYS_process_vm_readv, pid, &local, 1usize, &remote, 1usize, flags)
        };
        assert_eq!(with_errno(|| syscall(libc::SYS_getpid)), (pid, UNTOUCHED));
        assert_eq!(with_errno(|| syscall(libc::SYS_close, -1)), (-1, libc::EBADF));
        assert_eq!(with_errno(|| copy(1)), (-1, libc::EINVAL));
        assert_eq!(with_errno(|| copy(0)), (8, UNTOUCHED));
    }
    assert_eq!(to, from);
}

/// Runs `body` in a signal handler, on the small alternate stack that Rust gives each thread.
pub fn in_handler(body: fn()) {
    extern "C" fn handler(_: i32) {
        BODY.get()();
    }
    thread_local!(static BODY: std::cell::Cell<fn()> = const { std::cell::Cell::new(|| {}) });
    BODY.set(body);
    // SAFETY: all zeros is a valid action, and the bodies make only system calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as *const () as usize, libc::SA_ONSTACK);
        assert_eq!(libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut()), 0);
        libc::raise(libc::SIGUSR1);
    }
}

/// Runs `body` in a forked child, which has its parent's marks and none of its threads.
pub fn in_child(body: fn()) {
    let mut status = 0;
    // SAFETY: the child makes only system calls.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            body();
            libc::_exit(0);
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

pub fn check() {
    assert!(RAN_EARLY.load(SeqCst));
    each_call();
    in_handler(each_call);
    in_child(each_call);
}
