//! Records a known workload in `logs/`, reads the log back, and prints how many stacks were whole.
//!
//! It fails if too few were, or if any was wrong. `SAMPLES` is how many to take of each busy thread.
//! The arguments name the checks that this platform cannot pass; see `.ci/steps/platforms.sh`.

mod jobs;

use jobs::{BUSY, WAITS, outer_call};
use sprofile_format::{Event, Item, Reader};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// One job's samples, or for a wait its time.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    all: u64,
    whole: u64,
}

impl Tally {
    fn share(self) -> f64 {
        100.0 * self.whole as f64 / self.all.max(1) as f64
    }
}

#[derive(Debug, Default)]
struct Found {
    jobs: BTreeMap<String, Tally>,
    cut: BTreeMap<String, u64>,
    wrong: Vec<String>,
    notes: BTreeSet<String>,
    damage: usize,
    sampled_ns: u64,
    kernel_ns: u64,
}

/// Whether `names`, innermost first, can be all the frames from a job's leaf to its `outer_call`.
fn is_true(job: &str, names: &[&str]) -> bool {
    let is_rust = |name: &&str| name.starts_with("_ZN") || name.starts_with("_R");
    match (job, names) {
        // Between two turns of the job.
        (_, []) => true,
        (_, [.., last]) if last.contains("black_box") || last.contains("is_done") => true,
        ("assembly", [inner @ .., last]) if last.contains("busy_in_assembly") => {
            inner.iter().all(is_rust)
                || matches!(inner, ["stir_block"] | ["stir_word", "stir_block"])
        }
        ("rust" | "assembly" | "libc" | "handler", [.., last]) => {
            last.contains(&format!("busy_in_{job}"))
        }
        _ => true,
    }
}

impl Found {
    fn add(&mut self, job: &str, names: &[&str], weight: u64) {
        let (is_whole, stack) = (names.last() != Some(&"[cut]"), || format!("{job}: {names:?}"));
        let inner =
            names.iter().position(|name| name.contains("outer_call")).map(|at| &names[..at]);
        if inner.map_or(is_whole, |inner| !is_true(job, inner)) {
            self.wrong.push(stack());
        }
        let wanted = WAITS.iter().find(|wait| wait.0 == job).map_or("", |wait| wait.1);
        let tally = self.jobs.entry(job.into()).or_default();
        tally.all += weight;
        if is_whole && names.iter().any(|name| name.contains(wanted)) {
            tally.whole += weight;
        } else {
            *self.cut.entry(stack()).or_default() += weight;
        }
    }

    fn of(&self, job: &str) -> Tally {
        self.jobs.get(job).copied().unwrap_or_default()
    }
}

fn read(profiler: &sprofile::Profiler) -> Found {
    let mut found = Found::default();
    let mut reader = Reader::new(File::open(profiler.stats().path.unwrap()).unwrap());
    while let Some(item) = reader.read().unwrap() {
        found.damage += usize::from(matches!(item, Item::Damage(_)));
        let Item::Batch(batch) = item else { continue };
        found.kernel_ns += batch.ticks.iter().map(|tick| tick.cpu_ns).sum::<u64>();
        for event in &batch.events {
            if let Event::Note(note) = event {
                found.notes.insert(note.text.clone());
            }
        }
        for sample in batch.samples.iter() {
            found.sampled_ns += sample.cpu_ns;
            let Some(("job", job)) = batch.tables.values(sample.context).next() else { continue };
            let frames = batch.tables.frames(sample.stack);
            let names = Vec::from_iter(frames.map(|frame| batch.tables.string(frame.function)));
            let weight = match BUSY.iter().any(|busy| busy.0 == job) {
                true if sample.cpu_ns > 0 => sample.count.into(),
                true => 0,
                false => sample.wait_ns,
            };
            if weight > 0 && !matches!(names[..], [only] if only.starts_with('[')) {
                found.add(job, &names, weight);
            }
        }
    }
    found
}

/// Under an emulator, reading the symbols or a backlog can outlast the recorder's deadline.
fn await_writer(profiler: &sprofile::Profiler) {
    while matches!(profiler.flush(), Err(sprofile::Error::TimedOut)) {}
}

fn main() {
    // aarch64 is emulated, and many times slower.
    let interval = Duration::from_millis(if cfg!(target_arch = "aarch64") { 20 } else { 4 });
    let config = sprofile::Config::new().interval(interval);
    let profiler = config.cpu_budget(f64::INFINITY).try_start().unwrap();
    await_writer(&profiler);
    // The main thread has a first function of its own, so it takes a job too.
    let [first, others @ ..] = WAITS.map(|(job, _, body)| (job, body));
    let spawn = |(job, body)| std::thread::spawn(move || outer_call(job, body));
    let (_waiting, busy) = (others.map(spawn), BUSY.map(spawn));
    std::thread::spawn(move || {
        let passed = catch_unwind(AssertUnwindSafe(|| check(&profiler, busy))).unwrap_or(false);
        std::process::exit((!passed).into())
    });
    outer_call(first.0, first.1);
}

fn check(profiler: &sprofile::Profiler, busy: [JoinHandle<()>; BUSY.len()]) -> bool {
    let enough = std::env::var("SAMPLES").map_or(100, |text| text.parse().unwrap());
    let deadline = Instant::now() + Duration::from_millis(60_000 + 200 * enough);
    let has_enough = |found: &Found| BUSY.iter().all(|busy| found.of(busy.0).all >= enough);
    while !has_enough(&read(profiler)) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(500 + enough));
    }
    jobs::DONE.store(true, Relaxed);
    busy.into_iter().for_each(|thread| thread.join().unwrap());
    await_writer(profiler);
    profiler.stop().unwrap();

    let found = read(profiler);
    let waits = WAITS.iter().filter(|wait| found.of(wait.0).share() >= 95.0).count();
    let shares = BUSY.map(|(job, _)| format!("{job} {:.1}%", found.of(job).share()));
    println!("{}, waits {waits} of {}", shares.join(", "), WAITS.len());
    found.notes.iter().for_each(|note| println!("    {note}"));
    let checks = [
        ("totals", found.sampled_ns.abs_diff(found.kernel_ns) * 50 < found.kernel_ns),
        ("busy", has_enough(&found) && BUSY.iter().all(|busy| found.of(busy.0).share() >= 95.0)),
        ("waits", waits == WAITS.len()),
    ];
    let is_excused = |name| std::env::args().any(|excused| excused == name);
    let failed = Vec::from_iter(checks.iter().filter(|check| !check.1 && !is_excused(check.0)));
    if failed.is_empty() && found.wrong.is_empty() && found.damage == 0 {
        return true;
    }
    found.cut.iter().for_each(|(stack, weight)| eprintln!("cut, {weight}: {stack}"));
    found.wrong.iter().for_each(|stack| eprintln!("wrong: {stack}"));
    let Found { jobs, damage, sampled_ns, kernel_ns, .. } = &found;
    eprintln!("{failed:?}, {jobs:?}, {damage} damaged, {sampled_ns} of {kernel_ns} ns");
    false
}
