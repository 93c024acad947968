use sprofile::sync::{Condvar, Mutex, RwLock, RwLockUpgradableReadGuard, RwLockWriteGuard};
use sprofile::{Profiler, ctx};
use sprofile_tests::work::{config, fact, ms, spawn, start};
use std::hint::black_box;
use std::sync::{Barrier, OnceLock};
use std::thread::sleep;
use std::time::Instant;

static MUTEX: Mutex<u64> = Mutex::new(0);
static RWLOCK: RwLock<u64> = RwLock::new(0);
static CONDVAR: Condvar = Condvar::new();
static BOTH: Barrier = Barrier::new(2);

#[inline(never)]
fn dawdle(profiler: &Profiler, name: &str, release: impl FnOnce()) {
    let _c = ctx!(name);
    BOTH.wait();
    sleep(ms(400));
    // However starved the sampler is, one tick lands in the wait.
    let _ = profiler.flush();
    sleep(ms(100));
    release();
    black_box(name);
}

#[inline(never)]
fn suffer<T>(kind: &str, wait: impl FnOnce() -> T) {
    BOTH.wait();
    let began = Instant::now();
    let guard = wait();
    fact(kind, began.elapsed().as_nanos());
    drop(guard);
}

pub fn releasers() {
    let profiler = start(config(10));
    let culprit = spawn("culprit", move || {
        let guard = MUTEX.lock();
        dawdle(&profiler, "mutex", || drop(guard));
        let guard = RWLOCK.write();
        dawdle(&profiler, "read", || drop(guard));
        let guard = RWLOCK.read();
        dawdle(&profiler, "write", || drop(guard));
        dawdle(&profiler, "condvar", || {
            *MUTEX.lock() = 1;
            CONDVAR.notify_one();
        });
    });
    suffer("mutex", || MUTEX.lock());
    suffer("read", || RWLOCK.read());
    suffer("write", || RWLOCK.write());
    suffer("condvar", || CONDVAR.wait_while(&mut MUTEX.lock(), |done| *done == 0));
    culprit.join().unwrap();
}

/// The holder unlocks after the standard library has torn down its part of the thread.
pub fn released_at_exit() {
    static PROFILER: OnceLock<Profiler> = OnceLock::new();
    static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();
    fn in_round(round: usize) {
        // SAFETY: the key exists, and the value is only a number.
        unsafe { libc::pthread_setspecific(*KEY.wait(), round as *const _) };
    }
    extern "C" fn destructor(round: *mut libc::c_void) {
        if round.addr() < 3 {
            return in_round(round.addr() + 1);
        }
        let guard = MUTEX.lock();
        dawdle(PROFILER.wait(), "mutex", || drop(guard));
    }
    PROFILER.get_or_init(|| start(config(10)));
    let mut key = 0;
    // SAFETY: writes one key.
    assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(destructor)) }, 0);
    KEY.get_or_init(|| key);
    let culprit = spawn("culprit", || in_round(1));
    suffer("mutex", || MUTEX.lock());
    culprit.join().unwrap();
}

pub fn deadlock() {
    let profiler = start(config(10));
    spawn("left", || {
        let (_c, _held) = (ctx!("account 1"), MUTEX.lock());
        BOTH.wait();
        *RWLOCK.write() += 1;
    });
    spawn("right", || {
        let _held = RWLOCK.read();
        BOTH.wait();
        *MUTEX.lock() += 1;
    });
    while !RWLOCK.is_locked_exclusive() {
        sleep(ms(10));
    }
    spawn("bystander", || *MUTEX.lock() += 1);
    sleep(ms(1000));
    profiler.stop().unwrap();
}

/// Every way of taking the locks, contended and sampled.
pub fn exclusion() {
    start(config(1));
    let add = |value: &mut u64| {
        let before = *value;
        std::thread::yield_now();
        *value = before + 1;
    };
    let work = move || {
        for _ in 0..25 {
            add(&mut MUTEX.lock());
            add(&mut MUTEX.try_lock_for(ms(100_000)).unwrap());
            add(&mut RWLOCK.try_write_for(ms(100_000)).unwrap());
            let mut writing = RwLockUpgradableReadGuard::upgrade(RWLOCK.upgradable_read());
            add(&mut writing);
            let written = *writing;
            let reading = RwLockWriteGuard::downgrade(writing);
            assert_eq!((*reading, *RWLOCK.read_recursive()), (written, written));
        }
    };
    Vec::from_iter((0..4).map(|_| spawn("adder", work)))
        .into_iter()
        .for_each(|t| t.join().unwrap());
    assert_eq!((*MUTEX.lock(), *RWLOCK.read()), (200, 200));
    let mut guard = MUTEX.lock();
    assert!(CONDVAR.wait_while_for(&mut guard, |_| true, ms(5)).timed_out());
    assert!(!CONDVAR.wait_while_for(&mut guard, |_| false, ms(5)).timed_out());
    assert!(MUTEX.try_lock().is_none() && !CONDVAR.notify_one());
}
