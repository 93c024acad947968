//! Hosts that do what crashes or hangs profilers. Each repeats its act at a 1 ms interval for
//! `HOST_SECONDS`, or briefly by default, and must simply end well.

use sprofile::{Profiler, ctx};
use sprofile_tests::work::*;
use std::hint::black_box;
use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A short run is measured in CPU time, so that it is sampled even on a busy machine.
pub fn goes_on() -> impl Fn() -> bool + Copy {
    let seconds = std::env::var("HOST_SECONDS")
        .ok()
        .map(|seconds| Duration::from_secs(seconds.parse().unwrap()));
    let (began, used) = (Instant::now(), thread_cpu());
    move || {
        seconds.map_or_else(
            || thread_cpu().saturating_sub(used) < ms(250) && began.elapsed() < ms(5000),
            |seconds| began.elapsed() < seconds,
        )
    }
}

pub fn repeat(mut act: impl FnMut(&Profiler)) {
    let profiler = start(config(1).max_size(8 << 20));
    let goes_on = goes_on();
    while goes_on() {
        act(&profiler);
    }
}

pub fn vdso_loop() {
    repeat(|_| (0..10_000).for_each(|_| _ = black_box(Instant::now())));
}

/// Holds every lock that a careless handler would want.
pub fn busy_runtime() {
    static LOCK: parking_lot::Mutex<u64> = parking_lot::Mutex::new(0);
    std::panic::set_hook(Box::new(|_| {}));
    spawn("contender", || {
        loop {
            let _held = LOCK.lock();
            drop(black_box(std::panic::catch_unwind(|| panic!("{}", "x".repeat(1000)))));
        }
    });
    repeat(|_| {
        *LOCK.lock() += 1;
        black_box(backtrace::Backtrace::new_unresolved());
        // SAFETY: the name is a C string, and the library is closed only if it opened.
        unsafe {
            let library = libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW);
            assert!(library.is_null() || libc::dlclose(library) == 0);
        }
    });
}

pub fn errno_is_kept() {
    repeat(|_| {
        // SAFETY: `errno` is this thread's own.
        unsafe {
            libc::__errno_location().write_volatile(12345);
            (0..100_000).for_each(|_| assert_eq!(libc::__errno_location().read_volatile(), 12345));
        }
    });
}

#[inline(never)]
fn random_path(rng: &mut fastrand::Rng, depth: u32) {
    match (depth, rng.bool()) {
        (0, _) => drop(burn(Duration::from_micros(100))),
        (_, true) => drop(black_box((random_path(rng, depth - 1), 1u8))),
        (_, false) => drop(black_box((random_path(rng, black_box(depth - 1)), 2u64))),
    }
}

/// No stack or context is ever seen twice.
pub fn endless_novelty() {
    let mut rng = fastrand::Rng::with_seed(1);
    repeat(|_| {
        let _c = ctx!("{:0>250}", rng.u64(..));
        random_path(&mut rng, 1000);
    });
}

pub fn forks_and_flushes() {
    let mut flusher = None;
    repeat(|profiler| {
        let flushed = profiler.clone();
        flusher.get_or_insert_with(|| {
            spawn(
                "flusher",
                move || while !matches!(flushed.flush(), Err(sprofile::Error::NotRunning)) {},
            )
        });
        let _c = ctx!("parent");
        in_child(|| {
            let _c = ctx!("child");
            assert!(
                matches!(profiler.flush(), Err(sprofile::Error::NotRunning))
                    && !profiler.stats().running
            );
            // Unwinding takes the loader's lock.
            drop(std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))));
            burn(ms(1));
        });
    });
}

/// Runs `body` in a forked child that exits normally, and waits for it to succeed.
pub fn in_child(body: impl FnOnce()) {
    // SAFETY: the child uses only the allocator, which libc makes safe across a fork, and sprofile.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            body();
            libc::exit(0);
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

struct UsesGuardsAtExit(#[allow(dead_code)] Option<sprofile::ContextGuard>);

impl Drop for UsesGuardsAtExit {
    fn drop(&mut self) {
        let _c = ctx!("destructor");
        burn(Duration::from_micros(500));
    }
}

/// Some destructors run before the thread gives back its context buffer, and some after.
pub fn guards_in_destructors() {
    thread_local! {
        static EARLY: UsesGuardsAtExit = const { UsesGuardsAtExit(None) };
        static LATE: UsesGuardsAtExit = UsesGuardsAtExit(Some(ctx!("held")));
    }
    repeat(|_| {
        spawn("brief", || EARLY.with(|_| LATE.with(|_| burn(ms(1))))).join().unwrap();
        burn(ms(1));
    });
}

/// What the kernel needs for a signal's frame, and a little more.
fn headroom() -> usize {
    // SAFETY: reads a value that the kernel gave at startup.
    (unsafe { libc::getauxval(libc::AT_MINSIGSTKSZ) } as usize).max(4096) + 1024
}

#[inline(never)]
fn spin_at(limit: usize) {
    let here = black_box([0u8; 64]);
    if here.as_ptr() as usize > limit {
        spin_at(limit);
    } else {
        let mut rounds = 0u32;
        while black_box(rounds) < 3_000_000 {
            rounds += 1;
        }
    }
    black_box(&here);
}

/// C threads of the least size, with no alternate stack, working near the end of their own.
pub fn nearly_full_stacks() {
    extern "C" fn body(_: *mut libc::c_void) -> *mut libc::c_void {
        // SAFETY: the attributes are filled in before they are read.
        let low = unsafe {
            let (mut attributes, mut low, mut size) = (zeroed(), null_mut(), 0);
            libc::pthread_getattr_np(libc::pthread_self(), &mut attributes);
            libc::pthread_attr_getstack(&attributes, &mut low, &mut size);
            libc::pthread_attr_destroy(&mut attributes);
            low as usize
        };
        (0..4).for_each(|_| spin_at(low + headroom() + 512));
        null_mut()
    }
    repeat(|_| {
        // SAFETY: the attributes are initialised, and the thread is joined.
        unsafe {
            let (mut attributes, mut thread) = zeroed();
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstacksize(
                &mut attributes,
                libc::PTHREAD_STACK_MIN.max(2 * headroom()),
            );
            assert_eq!(libc::pthread_create(&mut thread, &attributes, body, null_mut()), 0);
            libc::pthread_join(thread, null_mut());
        }
        burn(ms(10));
    });
}

/// Samples land in the host's own handler, on an alternate stack with room for just the two.
pub fn own_handler_on_alternate_stack() {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn own_handler(_: i32) {
        spin_at(usize::MAX);
        CALLS.fetch_add(1, Relaxed);
    }
    let stack = vec![0u8; 2 * headroom() + 1024].leak();
    // SAFETY: the stack is leaked, and the handler only computes.
    unsafe {
        let alternate =
            libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() };
        assert_eq!(libc::sigaltstack(&alternate, null_mut()), 0);
        let action = libc::sigaction {
            sa_sigaction: own_handler as *const () as usize,
            sa_flags: libc::SA_ONSTACK,
            ..zeroed()
        };
        libc::sigaction(libc::SIGUSR1, &action, null_mut());
    }
    // SAFETY: the signal has a handler.
    repeat(|_| assert_eq!(unsafe { libc::raise(libc::SIGUSR1) }, 0));
    assert!(CALLS.load(Relaxed) > 0);
}

/// Closes every descriptor and takes the numbers for files that nobody else may write.
fn reuse_descriptors(profiler: &Profiler) {
    // SAFETY: this program owns no descriptor above the standard three.
    (3..64).for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
    let files: Vec<_> =
        (0..8).map(|n| std::fs::File::create(format!("own-{n}")).unwrap()).collect();
    burn(ms(20));
    // The second flush waits out the tidying that follows the first.
    (0..2).for_each(|_| _ = profiler.flush());
    assert!(files.iter().all(|file| file.metadata().unwrap().len() == 0));
}

pub fn closes_descriptors() {
    repeat(reuse_descriptors);
}

pub fn closes_descriptors_between_ticks() {
    let profiler = start(config(3_600_000).symbols(sprofile::Symbols::Addresses));
    profiler.flush().unwrap();
    reuse_descriptors(&profiler);
}

/// Starts and stops 2,000 times, or for `HOST_SECONDS`, beside a busy thread.
pub fn starts_and_stops() {
    spawn("busy", || {
        loop {
            let _c = ctx!("busy");
            burn(Duration::from_micros(200));
            std::thread::sleep(Duration::from_micros(200));
        }
    });
    let (goes_on, mut cycles) = (goes_on(), 0);
    while cycles < 2000 && std::env::var_os("HOST_SECONDS").is_none() || goes_on() {
        match config(1)
            .symbols(sprofile::Symbols::Addresses)
            .max_size(256 << 10)
            .try_start()
            .and_then(|profiler| profiler.stop())
        {
            // A starved profiler can miss the deadline, and is then still stopping.
            Err(sprofile::Error::TimedOut | sprofile::Error::AlreadyRunning) => {
                std::thread::sleep(ms(10))
            }
            result => cycles += result.map(|()| 1).unwrap(),
        }
    }
    fact("cycles", cycles);
}
