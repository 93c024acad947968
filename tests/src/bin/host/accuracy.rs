//! Work whose shares and totals are known.

use sprofile_tests::work::*;
use std::hint::black_box;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

macro_rules! burners {
    ($($name:ident)*) => {$(
        #[inline(never)]
        fn $name(time: Duration) -> Duration {
            // Keeps the compiler from merging the functions into one.
            black_box(stringify!($name));
            burn(time)
        }
    )*};
}
burners!(half three_tenths one_fifth);

pub fn cpu_split() {
    start(config(1));
    let mut rng = fastrand::Rng::with_seed(1);
    while thread_cpu() < ms(4000) {
        let tenth = Duration::from_micros(rng.u64(300..1500));
        half(5 * tenth);
        three_tenths(3 * tenth);
        one_fifth(2 * tenth);
    }
}

/// More busy threads than cores, each also sleeping, and each reading the kernel's counts for itself.
pub fn totals() {
    let (before, profiler) = (process_cpu(), start(config(5)));
    let (done, finished) = std::sync::mpsc::channel();
    for seed in 0..6 {
        let done = done.clone();
        spawn("worker", move || {
            let (mut rng, mut slept) = (fastrand::Rng::with_seed(seed), Duration::ZERO);
            while thread_cpu() < ms(400) {
                burn(ms(rng.u64(1..40)));
                slept += blocked_in(|| sleep(ms(rng.u64(1..60))));
            }
            fact("slept", slept.as_secs_f64());
            let (now, cpu, ready) =
                (SystemTime::UNIX_EPOCH.elapsed().unwrap(), thread_cpu(), thread_ready());
            fact("parked at", now.as_secs_f64());
            fact("cpu", cpu.as_secs_f64());
            fact("ready", ready.as_secs_f64());
            done.send(()).unwrap();
            hang();
        });
    }
    assert_eq!(finished.iter().take(6).count(), 6);
    profiler.stop().unwrap();
    fact("process", (process_cpu() - before).as_secs_f64());
}

/// The time, and this thread's CPU and ready time together, with no preemption between them.
fn clocks() -> (Instant, Duration) {
    loop {
        let (ready, cpu, now) = (thread_ready(), thread_cpu(), Instant::now());
        if thread_ready() == ready {
            return (now, cpu + ready);
        }
    }
}

fn blocked_in(wait: impl FnOnce()) -> Duration {
    let (began, busy_before) = clocks();
    wait();
    let (ended, busy) = clocks();
    (ended - began).saturating_sub(busy - busy_before)
}

/// Waits of 40 µs in `ppoll`, between waits of 300 ms in `nanosleep`.
pub fn short_waits() {
    // On the sampler's own core such a wait is over before it is seen, and its time is `[unsampled]`.
    let cores = cores();
    move_to(cores[0]);
    start(config(2));
    move_to(cores[cores.len() - 1]);
    // SAFETY: changes only this thread's timer slack.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1) };
    let (mut short, mut long) = (Duration::ZERO, Duration::ZERO);
    while short + long < ms(3000) {
        short += blocked_in(|| {
            for _ in 0..4000 {
                let timeout = libc::timespec { tv_sec: 0, tv_nsec: 40_000 };
                // SAFETY: there are no descriptors, and the timeout is valid.
                unsafe { libc::ppoll(std::ptr::null_mut(), 0, &timeout, std::ptr::null()) };
            }
        });
        long += blocked_in(|| sleep(ms(300)));
    }
    fact("short", short.as_secs_f64());
    fact("long", long.as_secs_f64());
}

#[inline(never)]
fn descend(depth: usize) {
    if depth > 1 {
        descend(black_box(depth - 1));
    } else {
        let _c = sprofile::ctx!("bottom");
        burn(ms(100));
        sleep(ms(200));
    }
    black_box(depth);
}

pub fn deep_stacks() {
    start(config(5));
    for depth in [2000, 5000] {
        let _c = sprofile::ctx!(depth = depth);
        descend(depth);
    }
}

/// Threads that alternate work with calls that fail on any signal, while others come and go.
pub fn no_eintr() {
    start(config(1));
    let caller = |kind: usize| {
        spawn("caller", move || {
            let timeout = libc::timespec { tv_sec: 0, tv_nsec: 50_000 };
            let (socket, _peer) = std::os::unix::net::UnixStream::pair().unwrap();
            socket.set_read_timeout(Some(Duration::from_micros(50))).unwrap();
            // SAFETY: takes no pointer.
            let epoll = unsafe { libc::epoll_create1(0) };
            let (mut calls, mut interrupted) = (0, 0);
            while thread_cpu() < ms(300) {
                burn(Duration::from_micros(300));
                let (mut event, none) =
                    (libc::epoll_event { events: 0, u64: 0 }, std::ptr::null_mut());
                // SAFETY: each pointer is valid, or null with a count of zero.
                let result = unsafe {
                    match kind {
                        0 => libc::nanosleep(&timeout, std::ptr::null_mut()),
                        1 => libc::ppoll(none, 0, &timeout, std::ptr::null()),
                        2 => libc::poll(none, 0, 1),
                        3 => libc::epoll_wait(epoll, &mut event, 1, 1),
                        _ => libc::read(
                            std::os::fd::AsRawFd::as_raw_fd(&socket),
                            (&raw mut event).cast(),
                            1,
                        ) as i32,
                    }
                };
                calls += 1;
                interrupted += u32::from(
                    result < 0
                        && std::io::Error::last_os_error().raw_os_error() == Some(libc::EINTR),
                );
            }
            fact("calls", calls);
            fact("interrupted", interrupted);
        })
    };
    let callers: Vec<_> = (0..5).map(caller).collect();
    while !callers.iter().all(|caller| caller.is_finished()) {
        spawn("brief", || burn(ms(1))).join().unwrap();
        sleep(ms(10));
    }
}
