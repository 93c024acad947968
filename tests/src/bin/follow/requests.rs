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

/// Nothing enters these requests, so no sample can find them.
pub fn counted_requests() {
    let profiler = start(config(100));
    let serve = |_| {
        std::thread::spawn(|| {
            for n in 0..5000 {
                let request = Request::new("brief");
                if n % 100 == 0 {
                    request.handle().fail();
                }
            }
        })
    };
    [0; 4].map(serve).into_iter().for_each(|thread| thread.join().unwrap());

    // Each is timed from within and from without.
    let timed = (0..200).map(|n| {
        let before = Instant::now();
        let (request, after) = (Request::new("timed"), Instant::now());
        sleep(if n == 77 { ms(300) } else { Duration::from_micros(20 * n) });
        let (handle, least) = (request.handle(), after.elapsed());
        drop(request);
        (least, before.elapsed(), handle.id())
    });
    let mut timed = Vec::from_iter(timed);
    for (bound, end) in [("least", 0), ("most", 1)] {
        timed.sort_by_key(|it| [it.0, it.1][end]);
        for percent in [50, 90, 99] {
            let (least, most, _) = timed[2 * percent - 1];
            fact(&format!("{bound} p{percent}"), [least, most][end].as_nanos());
        }
    }
    fact("slowest", &timed[199].2);

    profiler.pause().unwrap();
    drop(Request::new("brief"));
    profiler.resume().unwrap();
    let panics = std::panic::catch_unwind(|| {
        let _request = Request::new("brief");
        std::panic::resume_unwind(Box::new(()))
    });
    assert!(panics.is_err());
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

/// More requests allocate than can keep their ids.
pub fn allocating_requests() {
    use std::alloc::{GlobalAlloc, Layout};
    let allocator = sprofile::Allocator::system();
    // SAFETY: the size is not zero. This shows that the allocator is in use.
    std::hint::black_box(unsafe { allocator.alloc(Layout::new::<u64>()) });
    let profiler = start(config(10).allocation_interval(4096));
    let serve = |name, bytes| {
        let request = Request::new(name);
        let _entered = request.enter();
        // SAFETY: the size is not zero.
        std::hint::black_box(unsafe { allocator.alloc(Layout::array::<u8>(bytes).unwrap()) });
        request.id()
    };
    for n in 1..=2000 {
        serve("small", 40_000);
        (n % 100 == 0).then(|| profiler.flush().unwrap());
    }
    fact("id", serve("large", 1 << 24));
    profiler.stop().unwrap();
}
