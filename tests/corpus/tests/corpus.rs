//! Records the corpus, and compares each summary's findings with the truth.
#![cfg(target_os = "linux")]

use End::{Busy, BusyUntilTerminated, Exits, Serves, Stuck, Terminated};
use serde_json::Value;
use sprofile_tests::{Host, Outcome, merge_beside};
use std::path::{Path, PathBuf};
use std::process::Command;

const CORPUS: &str = env!("CARGO_BIN_EXE_corpus");

/// How a program ends. Those that need a core run alone, and the rest side by side.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Exits,
    Terminated,
    /// Terminated, after twice as long, since a task must be stuck for a while.
    Serves,
    /// Terminated, once it has used no CPU time for a while.
    Stuck,
    Busy,
    BusyUntilTerminated,
}

/// A name, an end, the kinds of finding that would be right, and all that one must name.
type Program = (&'static str, End, &'static str, &'static str);

/// In place of kinds: it has the problem of each other program that `Serves`, and no more.
const ALL_SIX: &str = "all";

const PROGRAMS: &[Program] = &[
    ("asks_actor", Exits, "long_wait", "exchange_rate"),
    ("slow_database", Exits, "long_wait", "customer_by_id"),
    ("polls_server", Exits, "long_wait", "geocode"),
    ("downloads", Exits, "long_wait", "get_tile"),
    ("retries", Exits, "long_wait", "save_batch"),
    ("slow_child", Exits, "long_wait", "make_thumbnail"),
    ("slow_feed", Exits, "long_wait", "import"),
    ("slow_reader", Exits, "long_wait", "write_report"),
    ("file_lock", Exits, "long_wait", "open_index"),
    ("one_big_input", Busy, "costly_context", "merge_duplicates"),
    ("spins", Busy, "spin", "until_loaded"),
    ("crowded", Busy, "starvation", ""),
    ("slow_backend", Terminated, "long_wait", "stock_level"),
    ("sleepy_handler", Terminated, "long_wait", "check_password"),
    ("small_connection_pool", Terminated, "long_wait", "::connection"),
    ("lock_convoy", BusyUntilTerminated, "long_wait", "add_to_totals"),
    ("lock_over_io", Terminated, "long_wait", "write_audit_entry"),
    ("long_writer", Terminated, "long_wait", "price_of"),
    ("leaks", Terminated, "leak", "remember_session"),
    ("leaks_in_c", Terminated, "memory_growth", ""),
    ("worker_panics", Terminated, "panic", ""),
    ("lock_order", Stuck, "deadlock hang", "transfer"),
    ("locks_twice", Stuck, "deadlock hang", "count_names"),
    ("forgotten_sender", Stuck, "deadlock hang", "add_up"),
    ("full_channels", Stuck, "deadlock hang", "submit_all"),
    ("fork_join", Busy, "", ""),
    ("collector", Busy, "", ""),
    ("pipeline", Busy, "", ""),
    ("rounds", Busy, "", ""),
    ("stages", Busy, "", ""),
    ("even_inputs", Busy, "", ""),
    ("frame_loop", Exits, "", ""),
    ("supervisor", Exits, "", ""),
    ("orderly_shutdown", Exits, "", ""),
    ("shared_receiver", Terminated, "", ""),
    ("two_pools", Terminated, "", ""),
    ("condvar_pool", Terminated, "", ""),
    ("labelled_workers", Terminated, "", ""),
    ("event_loop", Terminated, "", ""),
    ("dispatcher", Terminated, "", ""),
    ("thread_per_connection", Terminated, "", ""),
    ("subscriber", Terminated, "", ""),
    ("tickers", Terminated, "", ""),
    ("parked_main", Terminated, "", ""),
    ("signal_daemon", Terminated, "", ""),
    ("warm_cache", Terminated, "", ""),
    ("routes", Terminated, "", ""),
    ("brief_locks", Terminated, "", ""),
    ("slow_call", Serves, "slow_await", "GET /checkout|quote_shipping"),
    ("blocking_call", Serves, "blocked_worker", "GET /invoice|render_invoice"),
    ("exhausted_pool", Serves, "exhausted_pool", "GET /search|connection"),
    ("actor_asks_itself", Serves, "stuck_task", "GET /stock|restock"),
    ("unbounded_cache", Serves, "leak", "GET /thumbnail|cache_thumbnail"),
    ("held_mutex", Serves, "blocked_worker long_wait", "GET /prices|look_up_price|lock"),
    ("six_problems", Serves, ALL_SIX, ""),
    ("six_problems_on_one_thread", Serves, ALL_SIX, ""),
    ("quick_calls", Serves, "", ""),
    ("call_on_pool", Serves, "", ""),
    ("ample_pool", Serves, "", ""),
    ("sound_actor", Serves, "", ""),
    ("bounded_cache", Serves, "", ""),
    ("brief_mutex", Serves, "", ""),
    ("six_cures", Serves, "", ""),
    ("six_cures_on_one_thread", Serves, "", ""),
];

fn record(binary: &Path, &(name, end, ..): &Program) -> Outcome {
    let mut host = Host::new(binary, &[name]);
    host.command
        .env_remove("RUST_BACKTRACE")
        .envs(std::env::var("CORPUS_INTERVAL").map(|time| ("SPROFILE_INTERVAL", time)));
    let seconds = std::env::var("CORPUS_SECONDS").map_or(3, |text| text.parse().unwrap());
    let recorded_ns = seconds * 1_000_000_000;
    let mut running = host.spawn();
    if end == Serves {
        running.until(|host| host.dir().join("logs").exists());
        std::thread::sleep(std::time::Duration::from_nanos(2 * recorded_ns));
        running.signal(libc::SIGTERM);
    } else if !matches!(end, Exits | Busy) {
        running.until_logged(|log| {
            std::thread::sleep(std::time::Duration::from_millis(400));
            let mut ticks = log.ticks.iter();
            let worked =
                ticks.rfind(|tick| end == Stuck && tick.cpu_ns > tick.profiler_ns + 1_000_000);
            let times = worked.or(log.ticks.first()).zip(log.ticks.last());
            times.is_some_and(|(first, last)| last.time_ns - first.time_ns >= recorded_ns)
        });
        running.signal(libc::SIGTERM);
    }
    let outcome = running.wait_unread();
    assert_eq!(outcome.status.success(), matches!(end, Exits | Busy), "{name}: {}", outcome.stderr);
    outcome
}

fn findings(outcome: &Outcome) -> Vec<Value> {
    let mut command = merge_beside(CORPUS);
    let output =
        command.args(["--json", "--no-symbols", "logs"]).current_dir(&outcome.dir).output();
    let summary: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    summary["findings"].as_array().unwrap().clone()
}

/// Without names, a finding need only be of the right kind.
fn is_right(&(_, _, kinds, places): &Program, finding: &Value, named: bool) -> bool {
    let text = finding["text"].as_str().unwrap();
    kinds.split(' ').any(|kind| finding["kind"] == kind)
        && (!named || places.split('|').all(|place| text.contains(place)))
}

/// What is wrong with a summary.
fn mistake(
    program @ &(name, _, kinds, _): &Program,
    findings: &[Value],
    named: bool,
) -> Option<String> {
    // Other processes do starve these, and the kernel says so. That is no fault of the program's.
    let own = || findings.iter().filter(|finding| finding["cause"] != "other_processes");
    let passes = match kinds {
        "" => own().count() == 0,
        ALL_SIX => {
            let mut six =
                PROGRAMS.iter().filter(|it| it.1 == Serves && !matches!(it.2, "" | ALL_SIX));
            own().count() == 6 && six.all(|one| own().any(|finding| is_right(one, finding, named)))
        }
        _ => findings.iter().take(3).any(|finding| is_right(program, finding, named)),
    };
    let texts = Vec::from_iter(findings.iter().map(|finding| finding["text"].as_str().unwrap()));
    let verdict = if kinds.is_empty() { "false alarm" } else { "missed" };
    (!passes).then(|| format!("{verdict}: {name}: {texts:?}"))
}

fn mistakes(binary: &Path, programs: &[&Program], named: bool) -> Vec<String> {
    let check = |program: &Program| {
        let mut tries = 0;
        let (outcome, mistake) = loop {
            let outcome = record(binary, program);
            let findings = findings(&outcome);
            let mistake = mistake(program, &findings, named);
            // A program that other processes starve really does behave differently.
            let was_starved = findings.iter().any(|it| it["cause"] == "other_processes");
            tries += 1;
            if !(mistake.is_some() && was_starved && tries < 3) {
                break (outcome, mistake);
            }
        };
        if let Some(kept) = std::env::var_os("CORPUS_KEEP") {
            let dir = Path::new(&kept).join(binary.file_name().unwrap()).join(program.0);
            std::fs::create_dir_all(&dir).unwrap();
            for log in outcome.dir.path().join("logs").read_dir().unwrap().flatten() {
                std::fs::copy(log.path(), dir.join(log.file_name())).unwrap();
            }
        }
        mistake
    };
    let (busy, quiet): (Vec<_>, Vec<_>) = programs
        .iter()
        .copied()
        .partition(|program| matches!(program.1, Busy | BusyUntilTerminated));
    let side_by_side = |programs: &[&Program]| {
        std::thread::scope(|threads| {
            let checks = Vec::from_iter(programs.iter().map(|it| threads.spawn(|| check(it))));
            Vec::from_iter(checks.into_iter().filter_map(|check| check.join().unwrap()))
        })
    };
    quiet.chunks(10).chain(busy.chunks(1)).flat_map(side_by_side).collect()
}

fn stripped(binary: &Path, dir: &Path) -> PathBuf {
    let copy = dir.join("stripped");
    assert!(Command::new("strip").arg(binary).arg("-o").arg(&copy).status().unwrap().success());
    copy
}

fn check_some(binary: &Path, names: &str, named: bool) {
    let find = |name| PROGRAMS.iter().find(|program| program.0 == name).unwrap();
    let mistakes = mistakes(binary, &Vec::from_iter(names.split_whitespace().map(find)), named);
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
}

#[test]
fn every_program_has_a_diagnosis() {
    let names = Host::new(CORPUS, &[]).run().stdout;
    assert!(names.lines().eq(PROGRAMS.iter().map(|program| program.0)));
}

#[test]
fn a_few_problems_are_named_and_no_alarm_is_false() {
    let names = "asks_actor slow_backend lock_over_io leaks lock_order forgotten_sender \
                 two_pools labelled_workers event_loop thread_per_connection";
    check_some(CORPUS.as_ref(), names, true);
}

#[test]
fn an_async_service_s_six_problems_are_named_and_their_cures_are_not() {
    let names = "six_problems six_problems_on_one_thread six_cures six_cures_on_one_thread";
    check_some(CORPUS.as_ref(), names, true);
}

#[test]
fn so_it_is_without_names() {
    let dir = tempfile::tempdir().unwrap();
    let names = "slow_database lock_order two_pools parked_main orderly_shutdown";
    check_some(&stripped(CORPUS.as_ref(), dir.path()), names, false);
}

/// The benchmark. `CORPUS_INTERVAL` sets the interval, `CORPUS_SECONDS` how long a program that never
/// ends is recorded, and `CORPUS_KEEP` a folder for the logs.
#[test]
#[ignore = "builds twice in release, and records for four minutes"]
fn whole() {
    let dir = tempfile::tempdir().unwrap();
    let build = |name: &str, lto: &str| {
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("corpus");
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--release", "-p", "sprofile-corpus", "--target-dir"]);
        assert!(
            cargo.arg(&target).env("CARGO_PROFILE_RELEASE_LTO", lto).status().unwrap().success()
        );
        std::fs::copy(target.join("release/corpus"), dir.path().join(name)).unwrap();
        dir.path().join(name)
    };
    let (release, lto) = (build("release", "false"), build("lto", "fat"));
    let builds = [(stripped(&release, dir.path()), false), (release, true), (lto, true)];
    let mut all = 0;
    for ((binary, named), is_async) in
        [false, true].iter().flat_map(|it| builds.iter().zip([*it; 3]))
    {
        let programs = Vec::from_iter(PROGRAMS.iter().filter(|it| (it.1 == Serves) == is_async));
        let healthy = programs.iter().filter(|program| program.2.is_empty()).count();
        let (planted, mistakes) = (programs.len() - healthy, mistakes(binary, &programs, *named));
        let missed = mistakes.iter().filter(|mistake| mistake.starts_with("missed")).count();
        let (build, alarms) = (binary.file_name().unwrap().display(), mistakes.len() - missed);
        let build = if is_async { format!("{build}, async") } else { build.to_string() };
        println!("| {build} | {} of {planted} | {alarms} of {healthy} |", planted - missed);
        mistakes.iter().for_each(|mistake| println!("  {mistake}"));
        all += mistakes.len();
    }
    println!("The target is no mistake: {}", if all == 0 { "met" } else { "MISSED" });
}
