//! Hosts on a faulty system. This program replaces libc's `write` and `clock_gettime`, so that it
//! can fill the disk, stall it, and step the wall clock without privileges.

#[cfg(target_os = "linux")]
mod faults {
    use sprofile::Request;
    use sprofile::{Error, ctx};
    use sprofile_tests::work::*;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::task::{Context, Waker};
    use std::thread::sleep;
    use std::time::Instant;

    static FULL: AtomicBool = AtomicBool::new(false);
    static STALLED: AtomicBool = AtomicBool::new(false);
    static STEPPED: AtomicBool = AtomicBool::new(false);

    #[unsafe(no_mangle)]
    unsafe extern "C" fn write(descriptor: i32, bytes: *const u8, len: usize) -> isize {
        while descriptor > 2 && STALLED.load(Relaxed) {
            sleep(ms(10));
        }
        // SAFETY: passes on the caller's arguments, with a length that is no greater.
        unsafe {
            if descriptor > 2 && FULL.load(Relaxed) {
                // The last block takes a few more bytes.
                libc::syscall(libc::SYS_write, descriptor, bytes, len.min(9));
                *libc::__errno_location() = libc::ENOSPC;
                return -1;
            }
            libc::syscall(libc::SYS_write, descriptor, bytes, len) as isize
        }
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> i32 {
        // SAFETY: passes on the caller's arguments, and changes only what the call wrote.
        unsafe {
            let result = libc::syscall(libc::SYS_clock_gettime, clock, time) as i32;
            if result == 0 && clock == libc::CLOCK_REALTIME && STEPPED.load(Relaxed) {
                (*time).tv_sec -= 3600;
            }
            result
        }
    }

    /// Works before, during and after a fault, beside a thread and a task that are idle throughout.
    fn through(fault: &AtomicBool, during: impl FnOnce(&sprofile::Profiler)) {
        spawn("idle", || hang());
        let mut task = std::pin::pin!(sprofile::with_ctx!("idle"; std::future::pending::<()>()));
        assert!(task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        sleep(ms(100));
        let profiler = start(config(2));
        let (began, cpu) = (Instant::now(), thread_cpu());
        let work = |name| {
            let _c = (ctx!(name), Request::new(name));
            burn(ms(150));
        };
        work("before");
        profiler.flush().unwrap();
        fault.store(true, Relaxed);
        work("during");
        during(&profiler);
        fault.store(false, Relaxed);
        while profiler.flush().is_err() {}
        work("after");
        profiler.flush().unwrap();
        fact("wall", 2.0 * began.elapsed().as_secs_f64());
        fact("cpu", (thread_cpu() - cpu).as_secs_f64());
        profiler.stop().unwrap();
        fact("lost", profiler.stats().lost_samples);
    }

    pub fn disk_fills() {
        through(&FULL, |profiler| {
            (0..5).for_each(|_| assert!(matches!(profiler.flush(), Err(Error::Log { .. }))));
            fact("error", profiler.stats().error.unwrap());
        });
    }

    pub fn disk_stalls() {
        through(&STALLED, |profiler| {
            // Enough batches to overflow the queue. Every call gives up.
            std::thread::scope(|scope| {
                (0..12).for_each(|_| {
                    drop(scope.spawn(|| assert!(matches!(profiler.flush(), Err(Error::TimedOut)))))
                });
            });
            drop(Request::new("dropped"));
            burn(ms(100));
            assert!(profiler.flush().is_err());
        });
    }

    pub fn exits_while_stalled() {
        start(config(2));
        STALLED.store(true, Relaxed);
    }

    pub fn clock_steps() {
        through(&STEPPED, |profiler| profiler.flush().unwrap());
    }
}

fn main() {
    #[cfg(target_os = "linux")]
    {
        sprofile_tests::scenarios! {
            faults: disk_fills disk_stalls exits_while_stalled clock_steps;
        }
    }
}
