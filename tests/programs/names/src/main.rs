//! Code that is awkward to name. Each thread makes one kind of it busy.

use std::hint::black_box;
use std::thread;

struct Grid<T>(Vec<T>);

impl<T: Copy + Into<u64>> Grid<T> {
    #[inline(never)]
    fn checksum(&self) -> u64 {
        self.0.iter().fold(0, |sum, &cell| black_box(sum + cell.into()))
    }
}

#[inline(never)]
fn waves() -> f64 {
    (0..5_000).map(|n| black_box(n as f64).sin()).sum()
}

/// Calls `job` for 150 ms of CPU time.
#[inline(always)]
fn repeat<T>(job: impl Fn() -> T) {
    unsafe extern "C" {
        safe fn clock_gettime(clock: i32, time: &mut [i64; 2]) -> i32;
    }
    const THREAD_CPU: i32 = 3;
    let used_ms = || {
        let mut time = [0; 2];
        assert_eq!(clock_gettime(THREAD_CPU, &mut time), 0);
        time[0] * 1000 + time[1] / 1_000_000
    };
    let end = used_ms() + 150;
    while used_ms() < end {
        for _ in 0..10 {
            black_box(job());
        }
    }
}

fn main() {
    let (small, large) = (Grid(vec![1u8; 10_000]), Grid(vec![1u32; 30_000]));
    let both_grids = move || {
        repeat(|| small.checksum());
        repeat(|| large.checksum());
    };
    let jobs: [(&str, Box<dyn FnOnce() + Send>); 5] = [
        ("grid", Box::new(both_grids)),
        ("waves", Box::new(|| repeat(waves))),
        ("engine", Box::new(|| repeat(|| engine::stir(black_box(&[1; 10]))))),
        ("merged", Box::new(|| repeat(|| engine::count_cats() + engine::count_dogs()))),
        ("boxed", Box::new(|| repeat(|| (0..40_000).for_each(|n| _ = black_box(n))))),
    ];
    for (name, job) in jobs {
        let builder = thread::Builder::new().name(name.into());
        builder.spawn(move || black_box(job)()).unwrap().join().unwrap();
    }
}
