//! Allocations at the worst moments. The global allocator aborts if the hook re-enters it.

use crate::checked::Block;
use crate::flush;
use sprofile::ctx;
use sprofile_tests::work;
use std::hint::black_box;

fn hold(name: &str) {
    let _c = ctx!(name);
    std::mem::forget(Block::new(64 << 20));
}

static PROFILER: std::sync::OnceLock<sprofile::Profiler> = std::sync::OnceLock::new();

/// Runs before `main`, and starts the profiler there if the test asks.
extern "C" fn before_main() {
    drop(black_box(vec![0u8; 8 << 20]));
    if std::env::var_os("START_BEFORE_MAIN").is_some() {
        PROFILER.get_or_init(|| work::start(work::config(5).allocation_interval(1)));
        hold("before main");
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = before_main;

struct AllocatesLast;

impl Drop for AllocatesLast {
    fn drop(&mut self) {
        std::mem::forget(Block::new(32 << 20));
    }
}

thread_local!(static LAST: AllocatesLast = const { AllocatesLast });

pub fn every_allocation_sampled() {
    std::panic::set_hook(Box::new(|info| drop(black_box(info.to_string()))));
    let small = |n: usize| {
        std::thread::Builder::new().stack_size(libc::PTHREAD_STACK_MIN).spawn(move || {
            // SAFETY: `errno` is this thread's.
            unsafe { *libc::__errno_location() = libc::EDOM };
            drop(Block::new(n << 20));
            assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EDOM));
        })
    };
    let panicking = || {
        LAST.with(|_| ());
        for n in 0..100 {
            let _c = ctx!("panicking");
            assert!(std::panic::catch_unwind(|| panic!("number {n}")).is_err());
            drop(black_box(std::backtrace::Backtrace::force_capture()));
        }
    };
    let mut threads = Vec::from_iter((0..4).map(|_| work::spawn("panicky", panicking)));
    threads.extend((1..20).flat_map(small));
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    flush(PROFILER.get().unwrap());
    work::spawn("last", || LAST.with(|_| ())).join().unwrap();
    flush(PROFILER.get().unwrap());
}

pub fn outside_a_run() {
    hold("before start");
    let profiler = work::config(10).service("first").start();
    hold("at once");
    flush(&profiler);
    let (outlives, freed_in_pause) =
        (Block::new(64 << 20), (ctx!("freed"), Block::new(64 << 20)).1);
    profiler.pause().unwrap();
    hold("paused");
    drop(freed_in_pause);
    profiler.resume().unwrap();
    // SAFETY: the child only allocates, and leaves without running exit handlers.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            (0..10_000).for_each(|_| hold("child"));
            drop(outlives);
            libc::_exit(0);
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    profiler.stop().unwrap();
    hold("after stop");
    let profiler = work::config(10).service("second").start();
    drop(outlives);
    hold("second run");
    flush(&profiler);
}

/// Blocks so large that each is sampled whatever the interval, with contexts that fill the lanes.
pub fn crowded_lanes() {
    let profiler = work::start(work::config(1000));
    let crowd = || {
        let _c = [(); 12].map(|()| ctx!("{}", "x".repeat(250)));
        let mut blocks = Vec::from_iter((0..250).map(|_| Block::new(1 << 46)));
        (0..2000).for_each(|n| blocks[n % 250] = Block::new(1 << 46));
        blocks.into_iter().step_by(2).for_each(std::mem::forget);
    };
    let threads = Vec::from_iter((0..8).map(|_| work::spawn("crowd", crowd)));
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    flush(&profiler);
}

pub fn failed_realloc() {
    let profiler = work::start(work::config(1000));
    let _c = ctx!("stays");
    let block = Block::new(64 << 20);
    flush(&profiler);
    block.fail_to_grow();
    std::mem::forget(block);
    flush(&profiler);
}

/// The allocator writes a byte to a file for each call, as a heap tracer does.
pub fn traces_to_a_file() {
    use crate::checked::{TRACE, TRACED};
    use sprofile_tests::work::{burn, config, ms, spawn, start};
    use std::sync::atomic::Ordering::Relaxed;
    let trace = std::fs::File::create("trace").unwrap();
    TRACE.store(std::os::fd::AsRawFd::as_raw_fd(&trace), Relaxed);
    let profiler = start(config(2).attachable(true).file_age(ms(100)).max_age(ms(1000)));
    for round in 0..20 {
        let work = move || {
            let _c = sprofile::ctx!(round = round);
            for _ in 0..5 {
                burn(ms(2));
                std::thread::sleep(ms(4));
            }
        };
        spawn("worker", work).join().unwrap();
        profiler.flush().unwrap();
    }
    profiler.stop().unwrap();
    TRACE.store(-1, Relaxed);
    assert_eq!(trace.metadata().unwrap().len(), TRACED.load(Relaxed));
}
