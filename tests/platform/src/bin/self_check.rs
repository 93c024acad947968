//! Records a known workload in `logs/`, reads the log back, and prints what worked.
//!
//! The arguments name what must have worked; see `.ci/steps/platforms.sh`.

use sprofile_format::{Item, Reader, Sample, Tables};
use std::fs::File;
use std::hint::black_box;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

const ENOUGH: usize = 100;
static DONE: AtomicBool = AtomicBool::new(false);

#[inline(never)]
fn inner_work() {
    let mut value = 1u64;
    while !DONE.load(Relaxed) {
        value = black_box(value.wrapping_mul(31));
    }
}

#[inline(never)]
fn inner_wait() {
    while !DONE.load(Relaxed) {
        std::thread::park_timeout(Duration::from_millis(20));
    }
}

#[inline(never)]
fn outer_call(job: &str, body: fn()) {
    let _c = sprofile::ctx!(job = job);
    black_box(body)();
}

/// Counts of one thread's samples.
#[derive(Debug, Default)]
struct Tally {
    in_context: usize,
    /// Those that name the inner function and then its caller.
    with_callers: usize,
    /// Those that also reach the thread's first function.
    whole: usize,
}

impl Tally {
    fn add(&mut self, sample: &Sample, tables: &Tables, inner: &str) {
        let names: Vec<_> =
            tables.frames(sample.stack).map(|f| tables.string(f.function)).collect();
        let is_pair = |pair: &[&str]| pair[0].contains(inner) && pair[1].contains("outer_call");
        let has_callers = names.windows(2).any(is_pair);
        self.in_context += 1;
        self.with_callers += usize::from(has_callers);
        self.whole += usize::from(has_callers && names.last() != Some(&"[cut]"));
    }

    /// A few samples land in code that has no unwind tables, or as a thread wakes.
    fn mostly(&self, count: usize) -> bool {
        self.in_context >= ENOUGH && count * 10 >= self.in_context * 9
    }
}

#[derive(Debug, Default)]
struct Found {
    running: Tally,
    blocked: Tally,
    sampled_ns: u64,
    kernel_ns: u64,
    damage: usize,
}

fn read(profiler: &sprofile::Profiler) -> Found {
    let mut found = Found::default();
    let mut reader = Reader::new(File::open(profiler.stats().path.unwrap()).unwrap());
    while let Some(item) = reader.read().unwrap() {
        found.damage += usize::from(matches!(item, Item::Damage(_)));
        let Item::Batch(batch) = item else { continue };
        found.kernel_ns += batch.ticks.iter().map(|tick| tick.cpu_ns).sum::<u64>();
        for sample in batch.samples.iter() {
            found.sampled_ns += sample.cpu_ns;
            match batch.tables.values(sample.context).next().filter(|_| sample.count > 0) {
                Some(("job", "work")) if sample.cpu_ns > 0 => {
                    found.running.add(sample, &batch.tables, "inner_work");
                }
                Some(("job", "wait")) if sample.wait_ns > 0 => {
                    found.blocked.add(sample, &batch.tables, "inner_wait");
                }
                _ => {}
            }
        }
    }
    found
}

fn main() -> ExitCode {
    let config = sprofile::Config::new().interval(Duration::from_millis(5));
    let profiler = config.cpu_budget(f64::INFINITY).try_start().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| outer_call("work", inner_work));
        scope.spawn(|| outer_call("wait", inner_wait));
        let deadline = Instant::now() + Duration::from_secs(60);
        while !DONE.load(Relaxed) {
            std::thread::sleep(Duration::from_millis(500));
            let Found { running, blocked, .. } = read(&profiler);
            let has_enough = running.in_context.min(blocked.in_context) >= ENOUGH;
            DONE.store(has_enough || Instant::now() > deadline, Relaxed);
        }
    });
    profiler.stop().unwrap();

    let found = read(&profiler);
    let Found { running, blocked, .. } = &found;
    let checks = [
        ("totals", found.sampled_ns.abs_diff(found.kernel_ns) * 50 < found.kernel_ns),
        ("contexts", running.in_context.min(blocked.in_context) >= ENOUGH),
        ("cpu-callers", running.mostly(running.with_callers)),
        ("cpu-root", running.mostly(running.whole)),
        ("wait-callers", blocked.mostly(blocked.with_callers)),
        ("wait-root", blocked.mostly(blocked.whole)),
    ];
    let worked: Vec<_> = checks.iter().filter(|check| check.1).map(|check| check.0).collect();
    println!("{}", worked.join(" "));
    if found.damage == 0 && std::env::args().skip(1).all(|wanted| worked.contains(&&*wanted)) {
        return ExitCode::SUCCESS;
    }
    eprintln!("{found:?}\n{:?}", profiler.stats());
    ExitCode::FAILURE
}
