//! Keeps our descriptors out of the host's table, so that the host cannot close or reuse them, we
//! use none of its allowance, and its children inherit neither our files nor their locks.
//!
//! A thread with a table of its own must not run the host's code: an allocator that writes to one
//! of the host's descriptors would miss it, or hit ours. So our working threads share the host's
//! table, and each has a *file thread* with a private one, to which it hands jobs.
//!
//! - One worker posts jobs, one at a time, and sleeps until each is done.
//! - A job must not allocate or free.
//! - On any other thread, and where a private table is denied, a job runs in place.

use super::{Tid, futex_wait, futex_wake};
use std::cell::UnsafeCell;
use std::ffi::{CStr, c_void};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Enough for an unoptimised job. Only the pages in use are resident.
const STACK_BYTES: usize = 512 << 10;
const IDLE: u32 = 0;
const POSTED: u32 = 1;
const CLOSED: u32 = 2;

type Job<'a> = &'a mut (dyn FnMut() + Send);

/// The job belongs to the file thread while the state is `POSTED`, and otherwise to the worker.
#[derive(Default)]
struct Mailbox {
    state: AtomicU32,
    file_thread: AtomicU32,
    job: UnsafeCell<Option<Job<'static>>>,
}

/// Holds the mailbox on a worker and on its file thread; 0 until it is made, and then one more than
/// the key. Not a `thread_local!`, since in a library any use of one can allocate.
static KEY: AtomicU32 = AtomicU32::new(0);

fn with_mailbox<T>(body: impl FnOnce(Option<&Mailbox>) -> T) -> T {
    // SAFETY: the key is ours, and holds null or a mailbox that outlives this thread's use of it.
    let get = |key| unsafe { libc::pthread_getspecific(key).cast::<Mailbox>().as_ref() };
    body(KEY.load(Acquire).checked_sub(1).and_then(get))
}

fn set_mailbox(mailbox: Option<&Mailbox>) -> bool {
    let mut key = 0;
    // SAFETY: each call takes a valid pointer or a key that we made.
    unsafe {
        if KEY.load(Acquire) == 0
            && libc::pthread_key_create(&mut key, None) == 0
            && KEY.compare_exchange(0, key + 1, Release, Acquire).is_err()
        {
            libc::pthread_key_delete(key);
        }
        let mailbox = mailbox.map_or(null(), |mailbox| std::ptr::from_ref(mailbox).cast());
        KEY.load(Acquire)
            .checked_sub(1)
            .is_some_and(|key| libc::pthread_setspecific(key, mailbox) == 0)
    }
}

/// Names the calling thread's table by its file thread. 0 is the host's.
fn table() -> Tid {
    with_mailbox(|mailbox| mailbox.map_or(0, |mailbox| mailbox.file_thread.load(Relaxed)))
}

// SAFETY: the state says which thread may use the job.
unsafe impl Sync for Mailbox {}

impl Mailbox {
    fn set(&self, state: u32) {
        self.state.store(state, Release);
        futex_wake(&self.state);
    }

    fn wait_while(&self, state: u32) -> u32 {
        loop {
            match self.state.load(Acquire) {
                now if now == state => futex_wait(&self.state, state, u64::MAX),
                now => return now,
            }
        }
    }

    fn run<T: Send>(&self, job: impl FnOnce() -> T + Send) -> T {
        let (mut job, mut result) = (Some(job), None);
        let mut once = || result = job.take().map(|job| catch_unwind(AssertUnwindSafe(job)));
        // SAFETY: the state is `IDLE`, so the place is ours, and we outwait the job's use.
        unsafe { *self.job.get() = Some(std::mem::transmute::<Job<'_>, Job<'static>>(&mut once)) };
        self.set(POSTED);
        self.wait_while(POSTED);
        result.expect("a posted job runs").unwrap_or_else(|panic| resume_unwind(panic))
    }
}

extern "C" fn serve(mailbox: *mut c_void) -> *mut c_void {
    // SAFETY: `FileThread` keeps the mailbox until this thread has been joined.
    let mailbox = unsafe { &*mailbox.cast::<Mailbox>() };
    while mailbox.wait_while(IDLE) == POSTED {
        // SAFETY: the state is `POSTED`, so the job is ours.
        unsafe { (*mailbox.job.get()).take() }.into_iter().for_each(|job| job());
        mailbox.set(IDLE);
    }
    null_mut()
}

/// Not one of the standard library's, which free memory as they end.
struct FileThread<'a>(libc::pthread_t, &'a Mailbox);

impl<'a> FileThread<'a> {
    fn spawn(mailbox: &'a Mailbox) -> Option<Self> {
        let argument = std::ptr::from_ref(mailbox).cast_mut().cast();
        // SAFETY: the options are initialised before use, and dropping `Self` joins the thread.
        unsafe {
            let (mut thread, mut options) = std::mem::zeroed();
            libc::pthread_attr_init(&mut options);
            libc::pthread_attr_setstacksize(
                &mut options,
                STACK_BYTES + super::loader::thread_local_bytes(),
            );
            let error = libc::pthread_create(&mut thread, &options, serve, argument);
            libc::pthread_attr_destroy(&mut options);
            (error == 0).then(|| Self(thread, mailbox))
        }
    }
}

impl Drop for FileThread<'_> {
    fn drop(&mut self) {
        set_mailbox(None);
        self.1.set(CLOSED);
        // SAFETY: the thread is ours, and is joined only here.
        unsafe { libc::pthread_join(self.0, null_mut()) };
    }
}

/// Runs `body` as a worker, with a file thread of this name if one can be had.
pub(crate) fn with_file_thread<T>(name: &CStr, body: impl FnOnce() -> T) -> T {
    let mailbox = Mailbox::default();
    let set_up = || {
        mailbox.file_thread.store(super::tid(), Relaxed);
        // SAFETY: the name is a C string. The thread is new, so it owns no descriptor.
        unsafe {
            libc::prctl(libc::PR_SET_NAME, name.as_ptr());
            set_mailbox(Some(&mailbox)) && use_private_table()
        }
    };
    let _thread =
        FileThread::spawn(&mailbox).filter(|_| mailbox.run(set_up) && set_mailbox(Some(&mailbox)));
    body()
}

/// This worker's file thread. Without one, descriptors are the host's too, and should not be kept.
pub(crate) fn file_thread() -> Option<Tid> {
    Some(table()).filter(|&tid| tid != 0)
}

/// Runs a job where this thread's descriptors are. Jobs within it cost no further hand-over.
pub(crate) fn run<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    // While a job is posted the worker sleeps, so this is then the file thread.
    with_mailbox(|mailbox| match mailbox.filter(|mailbox| mailbox.state.load(Relaxed) != POSTED) {
        Some(mailbox) => mailbox.run(job),
        None => job(),
    })
}

/// Something that owns a descriptor, and is opened, used and closed only in its own table.
pub(crate) struct Private<T: Send> {
    /// `None` only while it is dropped.
    value: Option<T>,
    table: Tid,
}

impl<T: Send + Sync> Private<T> {
    /// `open` is a job.
    pub fn new(open: impl FnOnce() -> io::Result<T> + Send) -> io::Result<Self> {
        Ok(Self { value: Some(run(open)?), table: table() })
    }

    pub fn with<R: Send>(&self, job: impl FnOnce(&T) -> io::Result<R> + Send) -> io::Result<R> {
        let value = self.value.as_ref().filter(|_| self.table == table());
        let value = value.ok_or(io::Error::from_raw_os_error(libc::EBADF))?;
        run(|| job(value))
    }

    /// Leaves the descriptor open, for when its number has become someone else's.
    pub fn forget(&mut self) {
        std::mem::forget(self.value.take());
    }
}

impl<T: Send> Drop for Private<T> {
    fn drop(&mut self) {
        match self.value.take() {
            Some(value) if self.table == table() => run(|| drop(value)),
            // In this table, the number is not ours.
            value => std::mem::forget(value),
        }
    }
}

/// Whether a seccomp filter applies to this thread. It may kill for a call that it does not list.
pub(crate) fn is_filtered() -> bool {
    // SAFETY: takes no pointer.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) > 0 }
}

/// Gives this thread an empty descriptor table of its own, unless that is denied.
///
/// # Safety
///
/// The thread must own no descriptor.
unsafe fn use_private_table() -> bool {
    // SAFETY: only this thread's view changes, and the caller vouches for this thread.
    unsafe {
        let at_once =
            || libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) == 0;
        let by_copy = || {
            let is_copied = super::proc::is_ours() && libc::unshare(libc::CLONE_FILES) == 0;
            if is_copied {
                super::proc::each_own_descriptor(|descriptor| _ = libc::close(descriptor));
            }
            is_copied
        };
        // Filters that predate `close_range` can kill for it. Container runtimes refuse `unshare`
        // instead, and with an error.
        let ways: [&dyn Fn() -> bool; 2] =
            if is_filtered() { [&by_copy, &at_once] } else { [&at_once, &by_copy] };
        if !ways.iter().any(|way| way()) {
            return false;
        }
        // Stand-ins for the standard streams, so that a stray print cannot land in a log.
        for _ in 0..3 {
            libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC);
        }
    }
    true
}
