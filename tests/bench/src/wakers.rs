//! What the wrappers cost a program that `record` has put them in. The feature `wakers` has the same code.

use crate::hot_paths::quickest;
use crate::{child, row};
use sprofile_tests::work::fact;
use std::ffi::{CStr, c_int, c_long, c_void};
use std::hint::black_box;

/// A function as the program finds it, and libc's own.
fn both(name: &CStr) -> [*mut c_void; 2] {
    // SAFETY: the names are C strings, and libc is loaded already.
    let found = unsafe {
        let libc = libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_NOW);
        [libc::RTLD_DEFAULT, libc].map(|place| libc::dlsym(place, name.as_ptr()))
    };
    assert_ne!(found[0], found[1], "{name:?} is not wrapped");
    found
}

/// They take turns, so that a change in the machine's speed affects them alike.
fn compare(name: &CStr, call: impl Fn(*mut c_void)) {
    let (functions, mut least) = (both(name), [f64::MAX; 2]);
    for (_, at) in (0..300).flat_map(|round| [(round, 0), (round, 1)]) {
        least[at] = least[at].min(quickest(2, 10_000, || {}, || call(black_box(functions[at]))));
    }
    least.iter().for_each(|ns| fact(name.to_str().unwrap(), ns));
}

pub fn child_wakes() {
    type Syscall = unsafe extern "C" fn(c_long, ...) -> c_long;
    type Pthread = unsafe extern "C" fn(*mut c_void) -> c_int;
    let (word, operation) = (0u32, libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG);
    let (mut mutex, mut condition) =
        (libc::PTHREAD_MUTEX_INITIALIZER, libc::PTHREAD_COND_INITIALIZER);
    let (mutex, condition) = (&raw mut mutex, &raw mut condition);
    // SAFETY: each function has that signature, and gets what it expects.
    unsafe {
        let pthread = std::mem::transmute::<*mut c_void, Pthread>;
        compare(c"syscall", |syscall| {
            std::mem::transmute::<*mut c_void, Syscall>(syscall)(
                libc::SYS_futex,
                &word,
                operation,
                1,
            );
        });
        compare(c"pthread_mutex_unlock", |unlock| {
            libc::pthread_mutex_lock(mutex);
            pthread(unlock)(mutex.cast());
        });
        compare(c"pthread_cond_signal", |signal| _ = pthread(signal)(condition.cast()));
    }
    // Rust's own lock makes no call unless it is contended, so no wrapper can be on its path.
    let lock = std::sync::Mutex::new(0u64);
    fact("mutex", quickest(100, 100_000, || {}, || *black_box(&lock).lock().unwrap() += 1));
}

pub fn wakers() {
    let library = std::env::current_exe().unwrap().with_file_name("deps/libsprofile_preload.so");
    let outcome = child("child_wakes", &[]).env("LD_PRELOAD", library).run();
    for (name, what, most) in [
        ("syscall", "A futex wake that nobody sampled", 10.0),
        ("pthread_cond_signal", "`pthread_cond_signal`, no waiter", 10.0),
        ("pthread_mutex_unlock", "Uncontended pthread lock and unlock", 2.0),
    ] {
        let times = Vec::from_iter(outcome.facts(name).map(|ns| ns.parse::<f64>().unwrap()));
        let result = format!("{:.1} ns; unwrapped {:.1} ns", times[0], times[1]);
        row(what, result, &format!("within {most} ns"), times[0] <= times[1] + most);
    }
    let lock = std::sync::Mutex::new(0u64);
    let (wrapped, bare) = (
        outcome.number("mutex"),
        quickest(100, 100_000, || {}, || *black_box(&lock).lock().unwrap() += 1),
    );
    row(
        "Uncontended `std` mutex",
        format!("{wrapped:.1} ns; unwrapped {bare:.1} ns"),
        "the same",
        wrapped <= bare + 0.5,
    );
}
