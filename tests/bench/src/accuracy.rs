//! Shares against a known truth. Each host does jobs `a` and `b`, and times them itself.

use crate::{child, merge_command, numbers};
use Work::*;
use sprofile_tests::work::*;
use sprofile_tests::{Host, Outcome};
use std::process::Command;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Cpu,
    Waits,
    Bursts,
    BriefThreads,
    BriefWaits,
    Connections,
    InStep,
    Crowded,
    TickLocked,
    TickLockedWithoutPerf,
}

const ALL: [(Work, &str); 10] = [
    (Cpu, "CPU shares"),
    (Waits, "Wait shares"),
    (Bursts, "Bursts of 0.1 to 1 ms between sleeps"),
    (BriefThreads, "Threads that compute for 12 to 84 ms and exit"),
    (BriefWaits, "Threads that wait for as long and exit"),
    (Connections, "Threads that wait, compute and exit, eight at a time"),
    (InStep, "Work in step with the interval"),
    (Crowded, "Eight busy threads"),
    (TickLocked, "Work locked to the scheduler's tick"),
    (TickLockedWithoutPerf, "The same, without the perf clock"),
];

static TOTALS: Mutex<[Duration; 2]> = Mutex::new([Duration::ZERO; 2]);

fn compute(name: &'static str, time: Duration) {
    let _c = sprofile::ctx!(name);
    let used = burn(time);
    TOTALS.lock().unwrap()[usize::from(name == "b")] += used;
}

fn wait(name: &'static str, time: Duration) {
    let (_c, ready, began) = (sprofile::ctx!(name), thread_ready(), Instant::now());
    sleep(time);
    let waited = began.elapsed().saturating_sub(thread_ready() - ready);
    TOTALS.lock().unwrap()[usize::from(name == "b")] += waited;
}

impl Work {
    fn measure(self) -> &'static str {
        if matches!(self, Waits | BriefWaits) { "wait" } else { "cpu" }
    }

    fn host(self, interval_ms: u64, span_ms: u64) -> Host {
        let host = child("child_shares", &[self as u64, interval_ms, span_ms, fastrand::u64(..)]);
        host.env("SPROFILE_CLOCK", if self == TickLockedWithoutPerf { "timer" } else { "auto" })
    }

    fn run(self, interval: Duration, span: Duration, mut rng: fastrand::Rng) {
        let began = Instant::now();
        let mut about = |micros: u64| Duration::from_micros(rng.u64(micros / 2..micros * 3 / 2));
        while began.elapsed() < span {
            for (name, tenths) in [("a", 3), ("b", 7)] {
                let (time, pause) = (about(8000 * tenths), about(400_000));
                match self {
                    Cpu | Crowded => compute(name, time / 4),
                    Waits => wait(name, time / 4),
                    Bursts => {
                        compute(name, time / 80);
                        sleep(about(300));
                    }
                    BriefThreads => spawn("brief", move || compute(name, time)).join().unwrap(),
                    BriefWaits => spawn("brief", move || wait(name, time)).join().unwrap(),
                    Connections => {
                        let serve = move || (sleep(pause), compute(name, time)).1;
                        spawn("brief", serve).join().unwrap();
                    }
                    InStep => compute(name, interval * tenths as u32 / 10),
                    TickLocked | TickLockedWithoutPerf => compute(name, ms(5) / 2),
                }
            }
            if matches!(self, TickLocked | TickLockedWithoutPerf) {
                let phase = began.elapsed().as_nanos() as u64 % 20_000_000;
                sleep(ms(20) - Duration::from_nanos(phase));
            }
        }
    }
}

pub fn child_shares() {
    let [work, interval, span, seed] = numbers();
    start(config(interval));
    let (work, mut rng) = (ALL[work as usize].0, fastrand::Rng::with_seed(seed));
    std::thread::scope(|scope| {
        for _ in 0..if matches!(work, Crowded | Connections) { 8 } else { 1 } {
            let rng = rng.fork();
            scope.spawn(move || work.run(ms(interval), ms(span), rng));
        }
    });
    let [a, b] = *TOTALS.lock().unwrap();
    fact("a", a.as_secs_f64());
    fact("b", b.as_secs_f64());
}

/// The share of `a` as `top` prints it, against the truth.
struct Reading {
    truth: f64,
    share: f64,
    interval: [f64; 2],
    /// How much of the two jobs' time the log gave to either.
    covered: f64,
}

impl Reading {
    fn new(work: Work, outcome: Outcome) -> Self {
        let mut top = Command::new(merge_command());
        top.args(["top", "--json", "--by", "context", "--context", "a", "--context", "b"]);
        top.args(["--measure", work.measure()]).args(&outcome.log.files);
        let top: serde_json::Value = serde_json::from_slice(&top.output().unwrap().stdout).unwrap();
        let rows = top["rows"].as_array().unwrap();
        let figures = |job: &str| {
            let share = &rows.iter().find(|row| row["group"][0] == job)?["self"]["share"];
            Some(["value", "low", "high"].map(|name| share[name].as_f64().unwrap()))
        };
        // A job with no sample has no row, and then has what the other's row leaves.
        let rest = || figures("b").map(|[value, low, high]| [1.0 - value, 1.0 - high, 1.0 - low]);
        let [share, low, high] = figures("a").or_else(rest).unwrap_or_default();
        let is_job = |row: &sprofile_tests::Row| row.within("a") || row.within("b");
        let (log, all) = (&outcome.log, outcome.number("a") + outcome.number("b"));
        Self {
            truth: outcome.number("a") / all,
            share,
            interval: [low, high],
            covered: if work.measure() == "wait" { log.wait(is_job) } else { log.cpu(is_job) }
                / all,
        }
    }

    fn holds(&self) -> bool {
        (self.interval[0]..=self.interval[1]).contains(&self.truth)
    }

    fn cell(&self) -> String {
        let (error, width) = (self.share - self.truth, self.interval[1] - self.interval[0]);
        let mark = if self.holds() { "" } else { "**" };
        let (error, width, covered) = (100.0 * error, 50.0 * width, 100.0 * self.covered);
        format!("{mark}{error:+.1}{mark} ± {width:.1}, {covered:.0}%")
    }
}

/// `WORK` can name the rows to run, by a word that they have.
fn chosen() -> impl Iterator<Item = (Work, &'static str)> {
    let word = std::env::var("WORK").unwrap_or_default();
    ALL.into_iter().filter(move |(_, name)| name.contains(&word))
}

pub fn shares() {
    println!("| Work | 1 s, for 80 s | 100 ms, for 60 s | 10 ms, for 20 s |");
    println!("| --- | --- | --- | --- |");
    for (work, name) in chosen() {
        // Two hosts at a time, for two cores.
        let slow = work.host(1000, 80_000).spawn();
        let [medium, fast] =
            [(100, 60_000), (10, 20_000)].map(|(i, span)| work.host(i, span).run());
        let cells = [slow.wait(), medium, fast].map(|outcome| Reading::new(work, outcome).cell());
        println!("| {name} | {} |", cells.join(" | "));
    }
}

/// How often the interval that `top` prints holds the truth, and the mean error, which shows a bias
/// too small for one run.
pub fn intervals() {
    println!("| Work | Held, of 100 | Mean error |\n| --- | --- | --- |");
    for (work, name) in chosen().filter(|(work, _)| ![Connections, Crowded].contains(work)) {
        let at_once = if work.measure() == "wait" { 10 } else { 2 };
        let interval = if matches!(work, BriefThreads | BriefWaits) { 50 } else { 10 };
        let batch = |_| {
            let hosts: Vec<_> = (0..at_once).map(|_| work.host(interval, 1000).spawn()).collect();
            hosts.into_iter().map(|host| Reading::new(work, host.wait())).collect::<Vec<_>>()
        };
        let readings: Vec<_> = (0..100 / at_once).flat_map(batch).collect();
        let errors = || readings.iter().map(|reading| 100.0 * (reading.share - reading.truth));
        let mean = errors().sum::<f64>() / 100.0;
        let spread = (errors().map(|error| (error - mean).powi(2)).sum::<f64>() / 99.0).sqrt();
        let held = readings.iter().filter(|reading| reading.holds()).count();
        println!("| {name}, at {interval} ms | {held} | {mean:+.1} ± {:.1} |", 0.196 * spread);
    }
}
