//! Each kind of wait, in rounds. Two threads take turns to end it, so a stale answer is a wrong one.
//!
//! They keep in step by sleeping and looking, since any other way would be a wait of its own.

use crate::calls;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Barrier, Condvar, LazyLock, Mutex, OnceLock, RwLock, mpsc};
use std::thread::{self, Thread};
use std::time::Duration;

/// aarch64 is emulated, and many times slower.
pub const INTERVAL: Duration =
    Duration::from_millis(if cfg!(target_arch = "aarch64") { 100 } else { 8 });

/// How long each wait lasts, at least.
pub static LENGTH: LazyLock<Duration> = LazyLock::new(|| {
    std::env::var("WAIT_US")
        .map_or(4 * INTERVAL, |text| Duration::from_micros(text.parse().unwrap()))
});

/// Who must be named for a wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Truth {
    /// The thread whose turn it is.
    Turn,
    Thread(u32),
    Nobody,
    /// A waiter that came late took what another was woken for.
    Several,
}

pub struct Job {
    pub name: &'static str,
    pub waiters: usize,
    /// Takes the lock if there is one, calls its argument, and ends the wait.
    pub end: fn(&dyn Fn()),
    pub wait: fn() -> Truth,
}

pub fn tid() -> u32 {
    // SAFETY: takes no arguments.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub fn until(is_done: impl Fn() -> bool) {
    while !is_done() {
        thread::sleep((*LENGTH / 2).min(INTERVAL / 4));
    }
}

fn turn<T>(_: T) -> Truth {
    Truth::Turn
}

/// A lock that `$hold` keeps for the whole round, and that each waiter then has briefly.
macro_rules! lock {
    ($name:literal, $waiters:literal, $type:ty, $hold:ident, $($want:ident)+) => {{
        static LOCK: $type = <$type>::new(());
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let wait = || {
            let wants = [$((|| turn(LOCK.$want())) as fn() -> Truth),+];
            wants[NEXT.fetch_add(1, SeqCst) % wants.len()]()
        };
        Job { name: $name, waiters: $waiters, end: |pause| drop((LOCK.$hold(), pause())), wait }
    }};
}

fn channels() -> [Job; 2] {
    type Ends = (mpsc::Sender<()>, Mutex<mpsc::Receiver<()>>);
    static STD: LazyLock<Ends> = LazyLock::new(|| {
        let (sender, receiver) = mpsc::channel();
        (sender, Mutex::new(receiver))
    });
    static FULL: LazyLock<(crossbeam_channel::Sender<()>, crossbeam_channel::Receiver<()>)> =
        LazyLock::new(|| crossbeam_channel::bounded(0));
    // A thread that waited for another to make these would be in a wait with no truth.
    _ = (&*STD, &*FULL, *LENGTH);
    [
        Job {
            name: "mpsc",
            waiters: 1,
            end: |pause| (pause(), STD.0.send(())).0,
            wait: || turn(STD.1.lock().unwrap().recv()),
        },
        Job {
            name: "crossbeam",
            waiters: 1,
            end: |pause| (pause(), FULL.1.recv()).0,
            wait: || turn(FULL.0.send(())),
        },
    ]
}

/// Each notification at one word comes from a thread of its own, and wakes one of three waiters.
fn shared_condvar() -> Job {
    static FROM: Mutex<Option<u32>> = Mutex::new(None);
    static CONDVAR: Condvar = Condvar::new();
    static TAKEN: AtomicUsize = AtomicUsize::new(0);
    let end = |pause: &dyn Fn()| {
        pause();
        for _ in 0..3 {
            let taken = TAKEN.load(SeqCst);
            let notify = || {
                *FROM.lock().unwrap() = Some(tid());
                CONDVAR.notify_one();
            };
            thread::spawn(notify).join().unwrap();
            until(|| TAKEN.load(SeqCst) > taken);
        }
    };
    let wait = || {
        let mut from = std::iter::repeat_with(|| FROM.try_lock().ok()).flatten().next().unwrap();
        let mut waits = 0;
        while from.is_none() {
            (from, waits) = (CONDVAR.wait(from).unwrap(), waits + 1);
        }
        let notifier = from.take().unwrap();
        drop(from);
        TAKEN.fetch_add(1, SeqCst);
        if waits == 1 { Truth::Thread(notifier) } else { Truth::Several }
    };
    Job { name: "notify_one", waiters: 3, end, wait }
}

fn conditions() -> [Job; 5] {
    static OPEN: parking_lot::Mutex<bool> = parking_lot::Mutex::new(false);
    static OPENED: parking_lot::Condvar = parking_lot::Condvar::new();
    static BARRIER: Barrier = Barrier::new(3);
    static PARKED: (OnceLock<Thread>, AtomicBool) = (OnceLock::new(), AtomicBool::new(false));
    static LATE: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
    static WORD: AtomicU32 = AtomicU32::new(0);
    [
        Job {
            name: "parking_lot notify_all",
            waiters: 3,
            end: |pause| {
                *OPEN.lock() = false;
                pause();
                *OPEN.lock() = true;
                OPENED.notify_all();
            },
            wait: || {
                OPENED.wait_while(&mut OPEN.lock(), |open| !*open);
                Truth::Turn
            },
        },
        Job {
            name: "barrier",
            waiters: 2,
            end: |pause| (pause(), BARRIER.wait()).0,
            wait: || turn(BARRIER.wait()),
        },
        Job {
            name: "park",
            waiters: 1,
            end: |pause| (pause(), PARKED.1.store(true, SeqCst), PARKED.0.wait().unpark()).0,
            wait: || {
                PARKED.0.get_or_init(thread::current);
                while !PARKED.1.swap(false, SeqCst) {
                    thread::park();
                }
                Truth::Turn
            },
        },
        Job {
            name: "timeout",
            waiters: 1,
            // The notification is too late for one round, and too early for the next.
            end: |pause| (LATE.1.notify_one(), pause()).1,
            wait: || {
                drop(LATE.1.wait_timeout(LATE.0.lock().unwrap(), *LENGTH / 2));
                Truth::Nobody
            },
        },
        Job {
            name: "signal handler",
            waiters: 1,
            end: |pause| {
                pause();
                calls::in_child(|| assert_eq!(calls::wake(&WORD), 0));
                calls::in_handler(|| _ = (WORD.store(1, SeqCst), calls::wake(&WORD)));
            },
            wait: || {
                while WORD.swap(0, SeqCst) == 0 {
                    calls::wait(&WORD);
                }
                Truth::Turn
            },
        },
    ]
}

pub fn all() -> Vec<Job> {
    let locks = [
        lock!("mutex", 1, Mutex<()>, lock, lock),
        lock!("read", 1, RwLock<()>, write, read),
        lock!("write", 1, RwLock<()>, read, write),
        lock!("parking_lot read", 1, parking_lot::RwLock<()>, write, read),
        lock!("parking_lot write", 1, parking_lot::RwLock<()>, read, write),
        // All but the first of these waiters are woken by another, which held the lock for a moment.
        lock!("many hands: mutex", 5, Mutex<()>, lock, lock),
        lock!("many hands: RwLock", 4, RwLock<()>, write, read write),
        lock!("many hands: parking_lot", 5, parking_lot::Mutex<()>, lock, lock),
    ];
    locks.into_iter().chain(channels()).chain(conditions()).chain([shared_condvar()]).collect()
}
