//! Locks that are not sprofile's, in a program with no wrapper.

use sprofile::ctx;
use sprofile_tests::work::{config, hang, ms, spawn, start};
use std::sync::{Arc, Barrier, Condvar, Mutex, RwLock, mpsc};
use std::thread::sleep;

fn pthread_mutex() -> usize {
    Box::into_raw(Box::new(libc::PTHREAD_MUTEX_INITIALIZER)) as usize
}

#[inline(never)]
fn holding(mutex: usize, body: impl FnOnce()) {
    // SAFETY: it is a mutex that is never freed, and this thread unlocks what it has locked.
    unsafe {
        assert_eq!(libc::pthread_mutex_lock(mutex as _), 0);
        body();
        assert_eq!(libc::pthread_mutex_unlock(mutex as _), 0);
    }
}

/// One long holder before several brief ones, and then a deadlock.
pub fn pthread_owner() {
    static ALL: Barrier = Barrier::new(5);
    static BOTH: Barrier = Barrier::new(2);
    let (profiler, [first, second]) = (start(config(10)), [pthread_mutex(), pthread_mutex()]);
    let brief = [(); 4].map(|()| spawn("brief", move || (ALL.wait(), holding(first, || {}))));
    holding(first, || {
        let _c = ctx!("rebuild");
        ALL.wait();
        sleep(ms(500));
        let _ = profiler.flush();
    });
    brief.into_iter().for_each(|thread| drop(thread.join()));
    for (name, outer, inner) in [("left", first, second), ("right", second, first)] {
        spawn(name, move || holding(outer, || (BOTH.wait(), holding(inner, || {})).1));
    }
    sleep(ms(1000));
    profiler.stop().unwrap();
}

/// Each thread is named for how it waits.
pub fn primitives() {
    static TURNS: Mutex<()> = Mutex::new(());
    static STD: [RwLock<()>; 2] = [const { RwLock::new(()) }; 2];
    static PARKING: (parking_lot::Mutex<()>, parking_lot::RwLock<()>) =
        (parking_lot::Mutex::new(()), parking_lot::RwLock::new(()));
    let profiler = start(config(5));
    let _held = (STD[0].write(), STD[1].read(), PARKING.0.lock(), PARKING.1.write());
    spawn("lock read", || drop(STD[0].read()));
    spawn("lock write", || drop(STD[1].write()));
    spawn("lock pl", || drop(PARKING.0.lock()));
    spawn("lock pl read", || drop(PARKING.1.read()));
    spawn("condition pl", || {
        parking_lot::Condvar::new().wait(&mut parking_lot::Mutex::new(()).lock())
    });
    spawn("join", || drop(spawn("unknown park", || hang()).join()));
    spawn("unknown timed", || _ = mpsc::channel::<()>().1.recv_timeout(ms(100_000)));
    // After two notifications, its threads wait just as they would for a mutex.
    let pool = Arc::new((Mutex::new(()), Condvar::new()));
    (0..2).for_each(|_| pool.1.notify_one());
    for pool in [pool.clone(), pool] {
        spawn("unknown pool", move || drop(pool.1.wait(pool.0.lock().unwrap())));
    }
    let take_turns = || {
        for _ in 0..12 {
            let held = TURNS.lock();
            sleep(ms(25));
            drop(held);
            sleep(ms(15));
        }
    };
    [(); 3].map(|()| spawn("turns", take_turns)).into_iter().for_each(|it| it.join().unwrap());
    profiler.stop().unwrap();
}
