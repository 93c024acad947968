//! Thin, safe wrappers over the operating system and the processor.

pub(crate) mod arch;
pub(crate) mod cgroup;
pub(crate) mod loader;
pub(crate) mod locked;
pub(crate) mod memory;
pub(crate) mod perf;
pub(crate) mod proc;
pub(crate) mod signals;
pub(crate) mod signature;
pub(crate) mod socket;
pub(crate) mod syscalls;
pub(crate) mod time;

use std::ffi::CStr;
use std::io;
use std::sync::atomic::AtomicU32;

pub(crate) type Tid = u32;

/// Turns a negative return value into `errno`.
fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub(crate) fn tid() -> Tid {
    // SAFETY: takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as Tid }
}

/// The user who owns the files that this process makes.
pub(crate) fn user() -> u32 {
    // SAFETY: takes no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

/// This thread's name, padded with zeros. It does not allocate.
pub(crate) fn thread_name() -> [u64; 2] {
    let mut name = [0; 2];
    // SAFETY: writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

/// The same as text. Unlike `std::thread::current`, this works in a thread's last moments.
pub(crate) fn thread_name_text() -> String {
    let name = thread_name().map(u64::to_ne_bytes);
    crate::context::text::escaped(
        name.as_flattened().split(|&byte| byte == 0).next().unwrap_or(&[]),
    )
}

/// The process's minor and major page faults so far.
pub(crate) fn page_faults() -> [u64; 2] {
    // SAFETY: all zeros is a valid `rusage`, and the call writes only that.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    [usage.ru_minflt as u64, usage.ru_majflt as u64]
}

pub(crate) fn host_name() -> Vec<u8> {
    let mut name = [0u8; 256];
    // SAFETY: writes at most the length given.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).map_or(Vec::new(), |name| name.to_bytes().into())
}

/// The cores that this thread may run on.
pub(crate) fn cores() -> usize {
    let mut mask = [0u64; 64];
    // SAFETY: writes at most the size given.
    unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) };
    mask.iter().map(|word| word.count_ones() as usize).sum::<usize>().max(1)
}

/// A number that differs between processes, even between a parent and its forked child.
pub(crate) fn random() -> u64 {
    let mut value = 0u64;
    // SAFETY: writes at most the 8 bytes given. If it is denied, the rest still varies.
    unsafe { libc::syscall(libc::SYS_getrandom, &raw mut value, 8usize, libc::GRND_NONBLOCK) };
    let other = time::wall() ^ u64::from(tid()) << 40 ^ (&raw const value) as u64;
    value ^ fastrand::Rng::with_seed(other).u64(..)
}

#[derive(Clone, Copy)]
pub(crate) enum Limit {
    Descriptors,
    FileSize,
    PendingSignals,
}

pub(crate) fn limit(which: Limit) -> u64 {
    let resource = match which {
        Limit::Descriptors => libc::RLIMIT_NOFILE,
        Limit::FileSize => libc::RLIMIT_FSIZE,
        Limit::PendingSignals => libc::RLIMIT_SIGPENDING,
    };
    let mut limit = libc::rlimit { rlim_cur: u64::MAX, rlim_max: u64::MAX };
    // SAFETY: writes one `rlimit`.
    unsafe { libc::getrlimit(resource, &mut limit) };
    limit.rlim_cur
}

/// Gives this thread an empty descriptor table of its own, unless that is denied.
///
/// Then the host cannot close or reuse our descriptors, we use none of its allowance, and its
/// children inherit neither our files nor their locks.
///
/// # Safety
///
/// The thread must own no descriptor, and must never use one of another thread's or give it one.
pub(crate) unsafe fn use_private_descriptors() -> bool {
    // SAFETY: only this thread's view changes, and the caller vouches for this thread.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) != 0 {
            // Before Linux 5.9, the table is copied and then emptied.
            if !proc::is_ours() || libc::unshare(libc::CLONE_FILES) != 0 {
                return false;
            }
            proc::own_descriptors().into_iter().for_each(|descriptor| _ = libc::close(descriptor));
        }
        // Stand-ins for the standard streams, so that a stray print cannot land in a log.
        for _ in 0..3 {
            libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC);
        }
    }
    true
}

type Hook = Option<unsafe extern "C" fn()>;

pub(crate) fn at_fork(before: Hook, in_parent: Hook, in_child: Hook) {
    // SAFETY: the hooks are ours and take no arguments; libc forgets them if we are unloaded.
    unsafe { libc::pthread_atfork(before, in_parent, in_child) };
}

pub(crate) fn at_exit(hook: extern "C" fn()) {
    // SAFETY: as for `at_fork`.
    unsafe { libc::atexit(hook) };
}

/// Sleeps while `word` holds `value`, for at most `timeout_ns`. Safe in a signal handler.
pub(crate) fn futex_wait(word: &AtomicU32, value: u32, timeout_ns: u64) {
    let (operation, timeout) =
        (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, time::spec(timeout_ns));
    // SAFETY: both pointers are valid for the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, &raw const timeout) };
}

/// Wakes all who wait on `word`. Safe in a signal handler.
pub(crate) fn futex_wake(word: &AtomicU32) {
    let operation = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, i32::MAX) };
}

/// Runs `body` and puts `errno` back, as a signal handler must.
#[inline(always)]
pub(crate) fn keeping_errno(body: impl FnOnce()) {
    // SAFETY: libc's `errno` is in static TLS, valid for the thread's life.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        body();
        *errno = saved;
    }
}
