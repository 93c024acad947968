use sprofile::Request;
use sprofile_tests::work::{burn, config, fact, ms, start};
use std::thread::sleep;
use std::time::{Duration, Instant};

pub fn sampled_requests() {
    let profiler = start(config(10));
    for _ in 0..100_000 {
        drop(Request::new("brief").enter());
    }
    for (name, count, length) in [("short", 600, ms(2)), ("long", 30, ms(40))] {
        for _ in 0..count {
            let request = Request::new(name);
            let _entered = request.enter();
            sleep(length);
        }
    }

    let before = Instant::now();
    let request = Request::new("timed");
    let after = Instant::now();
    let handle = request.handle();
    let work = move || {
        let step = handle.child("step");
        let _entered = (handle.enter(), step.enter());
        burn(ms(200));
    };
    std::thread::spawn(work).join().unwrap();
    fact("id", request.id());
    let least: Duration = after.elapsed();
    drop(request);
    fact("most", before.elapsed().as_nanos());
    fact("least", least.as_nanos());
    profiler.stop().unwrap();
}

pub fn forked_requests() {
    let _first = Request::new("first");
    // SAFETY: there is one thread, and the child only prints and exits.
    let child = unsafe { libc::fork() };
    fact("id", Request::new("next").id());
    if child != 0 {
        // SAFETY: a null status is allowed.
        assert_eq!(unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) }, child);
    }
}
