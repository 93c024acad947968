//! Shares against a known truth. Each host does jobs `a` and `b`, and times them itself.

use crate::{child, merge_command, numbers};
use sprofile_tests::work::*;
use sprofile_tests::{Outcome, Row};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

const KINDS: [&str; 7] = [
    "CPU shares",
    "Wait shares",
    "Bursts of 0.1 to 1 ms between sleeps",
    "Threads that live 20 to 80 ms",
    "Work in step with the interval",
    "Eight busy threads",
    "Work locked to the scheduler tick",
];
const WAITS: usize = 1;
const LOCKED: usize = 6;

fn compute(name: &'static str, time: Duration) {
    let _c = sprofile::ctx!(name);
    let used = burn(time);
    TOTALS.lock().unwrap()[usize::from(name == "b")] += used;
}

fn wait(name: &'static str, time: Duration) {
    let (_c, began, ready) = (sprofile::ctx!(name), Instant::now(), thread_ready());
    sleep(time);
    TOTALS.lock().unwrap()[usize::from(name == "b")] +=
        began.elapsed().saturating_sub(thread_ready() - ready);
}

static TOTALS: std::sync::Mutex<[Duration; 2]> = std::sync::Mutex::new([Duration::ZERO; 2]);

fn work(kind: usize, interval: Duration, span: Duration, seed: u64) {
    let (began, mut rng) = (Instant::now(), fastrand::Rng::with_seed(seed));
    let mut about = |micros: u64| Duration::from_micros(rng.u64(micros / 2..micros * 3 / 2));
    while began.elapsed() < span {
        for (name, tenths) in [("a", 3), ("b", 7)] {
            match kind {
                0 | 5 => compute(name, about(2000 * tenths)),
                WAITS => wait(name, about(2000 * tenths)),
                2 => {
                    compute(name, about(100 * tenths));
                    sleep(about(300));
                }
                3 => {
                    let time = about(8000 * tenths);
                    spawn("brief", move || compute(name, time)).join().unwrap();
                }
                4 => compute(name, interval * tenths as u32 / 10),
                _ => compute(name, ms(5) / 2),
            }
        }
        if kind == LOCKED {
            sleep(ms(20) - Duration::from_nanos(began.elapsed().as_nanos() as u64 % 20_000_000));
        }
    }
}

pub fn child_shares() {
    let [kind, interval, span, seed] = numbers();
    start(config(interval));
    let (kind, threads) = (kind as usize, if kind == 5 { 8 } else { 1 });
    std::thread::scope(|scope| {
        (0..threads).for_each(|n| {
            drop(scope.spawn(move || work(kind, ms(interval), ms(span), 8 * seed + n)))
        })
    });
    let [a, b] = *TOTALS.lock().unwrap();
    fact("a", a.as_secs_f64());
    fact("b", b.as_secs_f64());
}

/// The true share of `a`, the log's, and how much of the two jobs' time the log gave to either.
fn describe(kind: usize, outcome: &Outcome) -> String {
    let time = |name| {
        let within = |row: &Row| row.within(name);
        if kind == WAITS { outcome.log.wait(within) } else { outcome.log.cpu(within) }
    };
    let (a, b, all) = (time("a"), time("b"), outcome.number("a") + outcome.number("b"));
    let samples = outcome
        .log
        .rows
        .iter()
        .filter(|row| row.sample.count > 0 && !row.contexts.is_empty())
        .count() as f64;
    let truth = outcome.number("a") / all;
    let error = 196.0 * (truth * (1.0 - truth) / samples).sqrt();
    format!("{:+.1} (± {error:.1}), {:.0}%", 100.0 * (a / (a + b) - truth), 100.0 * (a + b) / all)
}

pub fn shares() {
    println!(
        "| Work | 1 s, for 100 s | 100 ms, for 40 s | 10 ms, for 10 s |\n| --- | --- | --- | --- |"
    );
    let rows = KINDS.iter().enumerate().map(|(kind, name)| (kind, name.to_string(), "timer"));
    let rows: Vec<_> =
        rows.chain([(LOCKED, "The same, with the perf clock".into(), "perf")]).collect();
    // Two kinds at a time, each at its three intervals at once, so the machine is always busy.
    for group in rows.chunks(2) {
        let start = |&(kind, _, clock): &(usize, String, &str)| {
            [(1000, 100_000), (100, 40_000), (10, 10_000)].map(|(interval, span)| {
                child("child_shares", &[kind as u64, interval, span, 1])
                    .env("SPROFILE_CLOCK", clock)
                    .spawn()
            })
        };
        let running: Vec<_> = group.iter().map(start).collect();
        for ((kind, name, _), running) in group.iter().zip(running) {
            println!(
                "| {name} | {} |",
                running.map(|host| describe(*kind, &host.wait())).join(" | ")
            );
        }
    }
}

/// How often the interval that `top` prints holds the truth.
pub fn intervals() {
    for (kind, measure) in [(0, "cpu"), (WAITS, "wait")] {
        let holds = |outcome: Outcome| {
            let mut top = Command::new(merge_command());
            top.args([
                "top",
                "--json",
                "--by",
                "context",
                "--context",
                "a", "--context", "b",
                "--measure",
                measure,
            ])
            .args(&outcome.log.files);
            let top: serde_json::Value =
                serde_json::from_slice(&top.output().unwrap().stdout).unwrap();
            let a = top["rows"].as_array().unwrap().iter().find(|row| row["group"][0] == "a");
            let truth = outcome.number("a") / (outcome.number("a") + outcome.number("b"));
            a.is_some_and(|a| {
                (a["self"]["share"]["low"].as_f64().unwrap()
                    ..=a["self"]["share"]["high"].as_f64().unwrap())
                    .contains(&truth)
            })
        };
        let batch = |first: u64| {
            [0, 1, 2, 3]
                .map(|n| child("child_shares", &[kind as u64, 20, 1500, 4 * first + n]).spawn())
                .map(|host| holds(host.wait()))
        };
        println!(
            "The 95% interval held the true {measure} share in {} of 100 runs",
            (0..25).flat_map(batch).filter(|&held| held).count()
        );
    }
}
