//! Hosts that have their own ideas about signals, and the signals that control the profiler.

use crate::hostile::in_child;
use sprofile::{Error, Mode, ctx};
use sprofile_tests::work::*;
use std::hint::black_box;
use std::mem::zeroed;
use std::os::unix::process::CommandExt;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

static CAUGHT: AtomicU32 = AtomicU32::new(0);

fn catch(signal: i32) {
    extern "C" fn count(_: i32) {
        CAUGHT.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only counts.
    unsafe { libc::signal(signal, count as *const () as usize) };
}

/// Blocks one signal, or all.
fn mask(signal: Option<i32>) -> libc::sigset_t {
    // SAFETY: zeros are an empty set, and only this thread's mask changes.
    unsafe {
        let mut set = zeroed();
        match signal {
            Some(signal) => libc::sigaddset(&mut set, signal),
            None => libc::sigfillset(&mut set),
        };
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, null_mut());
        set
    }
}

/// Threads that mask every signal, and take them only in `ppoll` or `sigtimedwait`.
pub fn masked_threads() {
    let all = mask(None);
    let barrier = std::sync::Arc::new(std::sync::Barrier::new(3));
    let threads = [true, false].map(|polls| {
        let barrier = barrier.clone();
        spawn("masked", move || {
            let (_c, mut disturbed) = (ctx!("masked"), 0);
            barrier.wait();
            while thread_cpu() < ms(300) {
                burn(Duration::from_micros(300));
                let timeout = libc::timespec { tv_sec: 0, tv_nsec: 200_000 };
                // SAFETY: each pointer is valid or may be null.
                disturbed += u32::from(unsafe {
                    if polls {
                        libc::ppoll(null_mut(), 0, &timeout, &zeroed()) != 0
                    } else {
                        libc::sigtimedwait(&all, null_mut(), &timeout) > 0
                    }
                });
            }
            fact("disturbed", disturbed);
            fact("cpu", thread_cpu().as_secs_f64());
        })
    });
    start(config(1));
    barrier.wait();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

pub fn huge_fork() {
    let memory = black_box(vec![0u8; 2 << 30]).leak();
    // SAFETY: only advises on our own allocation. Small pages make the fork slow.
    unsafe {
        libc::madvise(
            memory.as_mut_ptr().map_addr(|address| address & !4095).cast(),
            memory.len(),
            libc::MADV_NOHUGEPAGE,
        )
    };
    memory.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
    start(config(1));
    (0..3).for_each(|_| in_child(|| {}));
    black_box(memory);
}

pub fn exec_while_sampled() {
    start(config(1).signal(libc::SIGPROF));
    spawn("execs", || {
        burn(ms(50));
        let script = "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done; ls -l /proc/$$/fd";
        panic!("{}", std::process::Command::new("sh").args(["-c", script]).exec());
    });
    burn(ms(60_000));
}

/// Leaves any terminal that the test has, since that would rule out `SIGWINCH`.
fn leave_terminal() {
    // SAFETY: takes no arguments.
    assert!(unsafe { libc::setsid() } > 0);
}

pub fn signal_is_owned() {
    leave_terminal();
    catch(libc::SIGURG);
    let refusal = config(1).signal(libc::SIGURG).try_start().unwrap_err();
    assert!(matches!(refusal, Error::SignalInUse(libc::SIGURG)));
    fact("refusal", refusal);
    assert!(matches!(config(1).signal(libc::SIGSEGV).try_start(), Err(Error::InvalidConfig(_))));
    start(config(1).mode(Mode::Passive)).stop().unwrap();
    for (name, config) in [("chosen", config(1).signal(libc::SIGRTMIN() + 3)), ("free", config(1))]
    {
        let (_c, profiler) = (ctx!(name), start(config));
        burn(ms(200));
        profiler.stop().unwrap();
    }
    assert_eq!(CAUGHT.load(Relaxed), 0);
}

pub fn signal_is_taken_later() {
    leave_terminal();
    let profiler = start(config(1));
    burn_and_tell(ms(50));
    for (name, signal) in [("moved", libc::SIGURG), ("none left", libc::SIGWINCH)] {
        assert_eq!(profiler.stats().degraded, [""; 0]);
        catch(signal);
        profiler.flush().unwrap();
        let (_c, before) = (ctx!(name), CAUGHT.load(Relaxed));
        burn_and_tell(ms(200));
        assert_eq!(CAUGHT.load(Relaxed), before);
    }
    fact("degraded", profiler.stats().degraded.concat());
}

/// The signal is blocked only after `start`, so any thread of the profiler's could take it.
pub fn sigterm_reaches_signalfd() {
    start(config(1));
    let set = mask(Some(libc::SIGTERM));
    // SAFETY: the set and the buffer are valid.
    unsafe {
        let (descriptor, mut info) =
            (libc::signalfd(-1, &set, 0), zeroed::<libc::signalfd_siginfo>());
        libc::kill(libc::getpid(), libc::SIGTERM);
        burn(ms(50));
        libc::read(descriptor, (&raw mut info).cast(), size_of_val(&info));
        assert_eq!(info.ssi_signo, libc::SIGTERM as u32);
    }
}

pub fn stack_overflow() {
    fn endless(depth: u64) -> u64 {
        if black_box(depth).is_multiple_of(64) {
            burn(Duration::from_micros(50));
        }
        if depth == u64::MAX { 0 } else { black_box(endless(depth + 1)) + 1 }
    }
    start(config(1));
    drop(spawn("deep", || endless(0)).join());
}

/// The interval is so long that only a signal gets anything written.
pub fn control_signals() {
    start(
        config(3_600_000)
            .snapshot_on(libc::SIGUSR1)
            .toggle_on(libc::SIGUSR2)
            .flush_on_sigterm(true),
    );
    let _c = ctx!("serving");
    fact("ready", 1);
    hang();
}

pub fn handles_sigterm_itself() {
    catch(libc::SIGTERM);
    start(config(3_600_000).flush_on_sigterm(true));
    burn_and_tell(ms(100));
    // SAFETY: the signal has a handler, and nothing needs to run at exit.
    unsafe {
        libc::raise(libc::SIGTERM);
        libc::_exit(if CAUGHT.load(Relaxed) == 1 { 0 } else { 1 });
    }
}

pub fn sigterm_in_ppoll() {
    start(config(100).flush_on_sigterm(true));
    mask(Some(libc::SIGTERM));
    // SAFETY: there are no descriptors, and zeros are an empty mask.
    unsafe {
        libc::raise(libc::SIGTERM);
        libc::ppoll(null_mut(), 0, null_mut(), &zeroed());
    }
}

/// Prints how many pages above its alternate stack have been read.
pub fn alternate_stack_below_a_heap() {
    const STACK: usize = 1 << 20;
    const HEAP: usize = 64 << 20;
    extern "C" fn work(_: i32) {
        burn(ms(200));
    }
    start(config(1));
    let mut touched = vec![0u8; HEAP / 4096];
    // SAFETY: the new mapping is never freed, and `touched` has a byte for each page of the heap.
    unsafe {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        let memory = libc::mmap(null_mut(), STACK + HEAP, access, flags, -1, 0);
        libc::madvise(memory, STACK + HEAP, libc::MADV_NOHUGEPAGE);
        libc::sigaltstack(
            &libc::stack_t { ss_sp: memory, ss_flags: 0, ss_size: STACK },
            null_mut(),
        );
        let sa_sigaction = work as *const () as usize;
        let action = libc::sigaction { sa_sigaction, sa_flags: libc::SA_ONSTACK, ..zeroed() };
        libc::sigaction(libc::SIGUSR1, &action, null_mut());
        libc::raise(libc::SIGUSR1);
        assert_eq!(libc::mincore(memory.byte_add(STACK), HEAP, touched.as_mut_ptr()), 0);
    }
    fact("touched", touched.iter().filter(|&page| page & 1 == 1).count());
}

/// The alternate stack has room for the kernel's frame, and for next to nothing more.
pub fn small_alternate_stack() {
    // SAFETY: the mapping is never freed, and its first page is made a guard.
    unsafe {
        let size = match libc::getauxval(libc::AT_MINSIGSTKSZ) as usize {
            0 => 8192,
            least => least.max(libc::MINSIGSTKSZ) + 64,
        };
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        let guard = libc::mmap(null_mut(), (64 << 10) + size, access, flags, -1, 0);
        assert_eq!(libc::mprotect(guard, 64 << 10, libc::PROT_NONE), 0);
        let stack = libc::stack_t { ss_sp: guard.byte_add(64 << 10), ss_flags: 0, ss_size: size };
        assert_eq!(libc::sigaltstack(&stack, null_mut()), 0);
    }
    start(config(1));
    burn(ms(200));
}

/// Chains to the profiler's handler with real-time signals unblocked, and is sent a stream of those.
pub fn chains_with_signals_unblocked() {
    type Handler = extern "C" fn(i32, *mut libc::siginfo_t, *mut libc::c_void);
    static NEXT: std::sync::OnceLock<Handler> = std::sync::OnceLock::new();
    extern "C" fn chain(signal: i32, info: *mut libc::siginfo_t, context: *mut libc::c_void) {
        let before = is_blocked(libc::SIGRTMIN());
        NEXT.get().unwrap()(signal, info, context);
        CAUGHT.fetch_add(u32::from(!before && !is_blocked(libc::SIGRTMIN())), Relaxed);
    }
    extern "C" fn scribble(_: i32) {
        black_box([0xFFu8; 4096]);
    }
    fn is_blocked(signal: i32) -> bool {
        // SAFETY: only reads the mask.
        unsafe {
            let mut mask = zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, null_mut(), &mut mask);
            libc::sigismember(&mask, signal) == 1
        }
    }
    let profiler = start(config(1).signal(libc::SIGURG));
    // SAFETY: the stack is leaked, and both handlers are safe anywhere.
    let thread = unsafe {
        let stack = vec![0u8; 256 << 10].leak();
        let stack =
            libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() };
        libc::sigaltstack(&stack, null_mut());
        let sa_flags = libc::SA_ONSTACK | libc::SA_SIGINFO;
        let action =
            libc::sigaction { sa_sigaction: scribble as *const () as usize, sa_flags, ..zeroed() };
        libc::sigaction(libc::SIGRTMIN(), &action, null_mut());
        let (mut action, mut old) =
            (libc::sigaction { sa_sigaction: chain as *const () as usize, ..action }, zeroed());
        (1..32).for_each(|signal| _ = libc::sigaddset(&mut action.sa_mask, signal));
        libc::sigaction(libc::SIGURG, null_mut(), &mut old);
        NEXT.set(std::mem::transmute::<usize, Handler>(old.sa_sigaction)).unwrap();
        libc::sigaction(libc::SIGURG, &action, null_mut());
        libc::pthread_self() as usize
    };
    spawn("sender", move || {
        for signal in [libc::SIGURG, libc::SIGRTMIN()].into_iter().cycle().take(20_000) {
            // SAFETY: the main thread outlives this one.
            unsafe { libc::pthread_kill(thread as _, signal) };
        }
    })
    .join()
    .unwrap();
    profiler.stop().unwrap();
    fact("chained", CAUGHT.load(Relaxed));
}

/// Waits in `io_uring_enter` between bursts of system calls.
pub fn waits_in_io_uring() {
    const WITH_TIMEOUT: usize = 1 | 8;
    let (mut options, timeout) = ([0u32; 30], libc::timespec { tv_sec: 0, tv_nsec: 100_000 });
    // SAFETY: `options` is a zeroed `io_uring_params`.
    let ring = unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, options.as_mut_ptr()) };
    assert!(ring >= 0, "{}", std::io::Error::last_os_error());
    let wait = || {
        let argument = [0, 0, (&raw const timeout) as u64];
        // SAFETY: `argument` is an `io_uring_getevents_arg` with only a timeout.
        unsafe {
            libc::syscall(libc::SYS_io_uring_enter, ring, 0, 1, WITH_TIMEOUT, &argument, 24usize)
        };
        std::io::Error::last_os_error().raw_os_error() == Some(libc::EINTR)
    };
    start(config(1));
    let began = thread_cpu();
    (0..2000).for_each(|_| _ = wait());
    let mut counts = [0, 0];
    while thread_cpu() - began < ms(1500) {
        burn(Duration::from_micros(5));
        counts[usize::from(wait())] += 1;
    }
    fact("calls", counts[0] + counts[1]);
    fact("interrupted", counts[1]);
}

/// Masks every signal only now and then, and lifts the mask in `ppoll`.
pub fn masks_now_and_then() {
    start(config(10));
    let mut interrupted = 0;
    for _ in 0..10 {
        burn(ms(100));
        let all = mask(None);
        burn(ms(20));
        let timeout = libc::timespec { tv_sec: 0, tv_nsec: 100_000 };
        // SAFETY: each pointer is valid or may be null.
        unsafe {
            interrupted += u32::from(libc::ppoll(null_mut(), 0, &timeout, &zeroed()) != 0);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &all, null_mut());
        }
    }
    fact("interrupted", interrupted);
}
