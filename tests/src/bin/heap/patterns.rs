//! Allocation patterns whose totals are known.

use crate::checked::{Block, count};
use crate::flush;
use sprofile::{Config, Profiler, ctx};
use sprofile_tests::work::{self, fact};
use std::hint::black_box;
use std::time::{Duration, Instant};

/// Repeats `body` until it has allocated `bytes`. Waiting for the sampler now and then keeps the
/// sampling interval as it was set, however busy the machine.
fn repeat(profiler: &Profiler, name: &str, [bytes, round]: [u64; 2], mut body: impl FnMut()) {
    let mut total = 0;
    while total < bytes {
        let (context, pause) = (ctx!(pattern = name), total + round);
        while total < pause {
            total += count(&mut body);
        }
        drop(context);
        flush(profiler);
    }
    fact(name, total);
}

fn buffer(size: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(size))
}

pub fn known_patterns() {
    let profiler = work::start(work::config(100).allocation_interval(16 << 10));
    let run = |name, body: &mut dyn FnMut()| repeat(&profiler, name, [32 << 20, 4 << 20], body);
    run("tiny", &mut || drop(buffer(48)));
    run("huge", &mut || drop(buffer(8 << 20)));
    run("mixed", &mut || {
        [64, 64, 700, 64, 16 << 10, 9000].into_iter().for_each(|size| drop(buffer(size)))
    });
    run("zeroed", &mut || drop(black_box(vec![0u8; 3000])));
    run("growing", &mut || {
        let mut vector = Vec::<u8>::new();
        (4..16).for_each(|bits| black_box(&mut vector).reserve_exact(1 << bits));
    });
    let (mut kept, mut handed) = (Vec::with_capacity(1 << 16), Vec::with_capacity(1 << 16));
    run("kept", &mut || kept.push(buffer(2000)));
    run("handed", &mut || handed.push(buffer(2000)));
    work::spawn("freer", move || drop(handed)).join().unwrap();
    let brief = work::spawn("brief", || {
        let _c = ctx!(pattern = "brief");
        buffer(5 << 20)
    });
    std::mem::forget((kept, brief.join().unwrap()));
    flush(&profiler);
}

pub fn real_workload() {
    let order = |n: u32| serde_json::json!({"id": n, "note": "x".repeat(n as usize % 900), "lines": vec![n; n as usize % 9]});
    let text = serde_json::Value::from_iter((0..200).map(|n| order(n * 37))).to_string();
    let profiler = work::start(work::config(100).allocation_interval(1 << 10));
    repeat(&profiler, "json", [30 << 20, 1], || {
        black_box(serde_json::from_str::<serde_json::Value>(&text).unwrap().to_string());
    });
}

pub fn rotated_files() {
    let profiler = work::start(work::config(50).file_age(Duration::from_secs(1)));
    let hold = |name: &str, mib: usize| (ctx!(name), Block::new(mib << 20)).1;
    let (_kept, freed) = (hold("kept", 100), hold("freed", 40));
    let next_file = || {
        let path = profiler.stats().path;
        while profiler.stats().path == path {
            std::thread::sleep(work::ms(20));
        }
    };
    next_file();
    drop(freed);
    flush(&profiler);
    next_file();
    println!("rotated");
    work::hang();
}

/// With the default options: hundreds of gigabytes pass, each block in a context of its own; and then far
/// more blocks are held than the table has slots.
pub fn gigabytes_a_second() {
    let profiler = work::start(Config::new());
    let (began, mut blocks) = (Instant::now(), 0u64);
    while began.elapsed() < Duration::from_secs(2) || blocks < 1 << 16 {
        let _c = ctx!(block = blocks);
        drop(Block::new(4 << 20));
        blocks += 1;
    }
    fact("passed", blocks << 22);
    fact("seconds", began.elapsed().as_secs_f64());
    flush(&profiler);
    profiler.stop().unwrap();

    let profiler = work::start(work::config(100));
    for _ in 0..30 {
        let context = ctx!("held");
        (0..1000).for_each(|_| std::mem::forget(Block::new(2 << 20)));
        drop(context);
        flush(&profiler);
    }
}

/// Grows to 99.5% of a pretend limit within one interval, and keeps the pretend group up to date.
pub fn near_the_limit() {
    let set = |name: &str, text: String| {
        use std::os::unix::fs::FileExt;
        let file = std::fs::File::options().create(true).write(true).truncate(false).open(name);
        file.unwrap().write_all_at(format!("{text:40}").as_bytes(), 0).unwrap();
    };
    let cache = 30 << 20;
    set("memory.max", (200 << 20).to_string());
    set("memory.current", cache.to_string());
    set("memory.stat", format!("active_file 0\ninactive_file {cache}"));
    set("cpu.max", "50000 100000".into());
    set("cpu.stat", "throttled_usec 1000000".into());
    let _profiler = work::start(work::config(3_600_000));
    set("cpu.stat", "throttled_usec 3500000".into());
    let _c = ctx!(file = "big.csv");
    let grow = move |mib: u64| {
        set("memory.current", (cache + (mib << 20) + (1 << 18)).to_string());
        std::mem::forget(black_box(vec![1u8; 1 << 20]));
    };
    (1..198).for_each(grow);
    // At this interval a running thread has no stack, so the last step waits until this one hangs.
    work::spawn("last", move || {
        std::thread::sleep(work::ms(300));
        grow(199);
    });
    work::hang();
}
