//! What `sprofile::Allocator` adds to the allocator that it wraps, with the profiler running and
//! 1 GiB of sampled blocks held. Fails if that is over 2 ns for an allocation or a free.
//!
//! `cargo run --release -p sprofile-tests --bin bench-allocator`

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::process::ExitCode;
use std::time::Instant;

static WRAPPED: sprofile::Allocator = sprofile::Allocator::system();
const SMALL: Layout = Layout::new::<[u64; 4]>();
/// Short enough that most batches have no sample and no interruption, so the median has neither.
const BATCH: usize = 1000;
const ROUNDS: usize = 5000;
const LIMIT_NS: f64 = 2.0;

// Calls that are not inlined, as a global allocator's are not.
#[inline(never)]
fn alloc(allocator: &impl GlobalAlloc, layout: Layout) -> *mut u8 {
    // SAFETY: no layout here is empty.
    unsafe { allocator.alloc(layout) }
}

/// # Safety
///
/// As for `GlobalAlloc::dealloc`.
#[inline(never)]
unsafe fn free(allocator: &impl GlobalAlloc, block: *mut u8, layout: Layout) {
    // SAFETY: the caller's promise.
    unsafe { allocator.dealloc(block, layout) }
}

/// Frees and replaces the blocks, and gives the nanoseconds for each allocation and each free.
fn replace(allocator: &impl GlobalAlloc, blocks: &mut [*mut u8]) -> [f64; 2] {
    let began = Instant::now();
    // SAFETY: both allocators get their blocks from `System`, with this layout.
    blocks.iter().for_each(|&block| unsafe { free(allocator, block, black_box(SMALL)) });
    let freed = Instant::now();
    blocks.iter_mut().for_each(|block| *block = alloc(allocator, black_box(SMALL)));
    [freed.elapsed(), freed - began].map(|time| time.as_nanos() as f64 / blocks.len() as f64)
}

/// The medians, bare and wrapped, over `batches` sets of blocks. The two take turns at random.
fn measure(batches: usize, shuffled: bool) -> [[f64; 2]; 2] {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut blocks = Vec::from_iter((0..batches * BATCH).map(|_| alloc(&System, SMALL)));
    if shuffled {
        rng.shuffle(&mut blocks);
    }
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..2 * ROUNDS {
        let blocks = &mut blocks[round % batches * BATCH..][..BATCH];
        match rng.bool() {
            true => times[0].push(replace(&System, blocks)),
            false => times[1].push(replace(&WRAPPED, blocks)),
        }
    }
    times.map(|mut times| {
        [0, 1].map(|call| {
            times.sort_by(|a, b| a[call].total_cmp(&b[call]));
            times[times.len() / 2][call]
        })
    })
}

/// The median nanoseconds for an allocation and free of a block so large that it is sampled.
fn sampled() -> f64 {
    /// Costs nothing, so that only the sampling is timed.
    struct Fixed;
    // SAFETY: not so, but its one block is never touched.
    unsafe impl GlobalAlloc for Fixed {
        unsafe fn alloc(&self, _: Layout) -> *mut u8 {
            std::ptr::dangling_mut::<u64>().cast()
        }

        unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
    }
    let (allocator, large) = (sprofile::Allocator::new(Fixed), Layout::new::<[u8; 1 << 30]>());
    let mut times = [(); 500].map(|()| {
        let began = Instant::now();
        // SAFETY: the block is this allocator's.
        unsafe { free(&allocator, alloc(&allocator, large), large) };
        began.elapsed()
    });
    times.sort();
    times[times.len() / 2].as_nanos() as f64
}

fn main() -> ExitCode {
    let held = Layout::new::<[u8; 256 << 10]>();
    // The profiler samples allocations only if it knows by its start that the allocator is in use.
    alloc(&WRAPPED, SMALL);
    let dir = std::env::temp_dir().join(format!("sprofile-bench-{}", std::process::id()));
    let profiler = sprofile::Config::new().dir(&dir).start();
    println!("a sampled allocation and its free: {:.0} ns", sampled());
    for _ in 0..16 {
        (0..256).for_each(|_| _ = black_box(alloc(&WRAPPED, held)));
        let _ = profiler.flush();
    }

    println!("threads     blocks  freed     call        bare  wrapped    added (ns)");
    let mut worst = 0.0f64;
    for (threads, batches, shuffled) in
        [(1, 1, false), (2, 1, false), (1, 1000, false), (2, 1000, false), (1, 1000, true)]
    {
        let order = if shuffled { "shuffled" } else { "in order" };
        let workers = Vec::from_iter(
            (0..threads).map(|_| std::thread::spawn(move || measure(batches, shuffled))),
        );
        let results = Vec::from_iter(workers.into_iter().map(|worker| worker.join().unwrap()));
        for (call, name) in ["alloc", "free"].into_iter().enumerate() {
            let mean = |side: usize| {
                results.iter().map(|times| times[side][call]).sum::<f64>() / f64::from(threads)
            };
            let (bare, wrapped, blocks) = (mean(0), mean(1), batches * BATCH);
            println!(
                "{threads:7} {blocks:10}  {order}  {name:7} {bare:8.2} {wrapped:8.2} {:8.2}",
                wrapped - bare
            );
            worst = worst.max(wrapped - bare);
        }
    }
    let _ = (profiler.stop(), std::fs::remove_dir_all(dir));
    if worst <= LIMIT_NS { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
