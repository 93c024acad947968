use crate::host;
use sprofile_format::{Ending, NoteKind, SnapshotReason, State};
use sprofile_tests::{Recording, Row, assert_near};
use std::collections::BTreeSet;

#[test]
fn lifecycle() {
    let outcome = host("lifecycle").run();
    let mut runs: Vec<_> = outcome
        .log
        .epochs
        .iter()
        .map(|(process, ending, _)| (process.service.as_str(), process.tags.len(), *ending))
        .collect();
    runs.sort();
    assert_eq!(runs, [("first", 1, Ending::Stopped), ("host", 0, Ending::Exited)]);
    let reasons = [SnapshotReason::Start, SnapshotReason::Stop].repeat(2);
    assert!(outcome.log.snapshots.iter().map(|(reason, ..)| reason).eq(&reasons));
    assert!(outcome.number("samples") >= 20.0);
}

#[test]
fn the_environment_overrides_the_code() {
    let variables =
        [("DIR", "other"), ("SERVICE", "my api"), ("INTERVAL", "3ms"), ("TAGS", "a=1,b=2")];
    let outcome = variables
        .iter()
        .fold(host("default_start"), |host, (name, value)| {
            host.env(&format!("SPROFILE_{name}"), value)
        })
        .run();
    let log = Recording::read(&outcome.dir.path().join("other"));
    let process = &log.epochs[0].0;
    assert_eq!(
        (process.service.as_str(), process.interval_ns, process.tags.len()),
        ("my api", 3_000_000, 2)
    );
    let name = log.files[0].file_name().unwrap().to_str().unwrap();
    assert!(
        name.starts_with("my_api-")
            && name.contains(&format!("-{}-", process.pid))
            && name.ends_with("-0.sprof")
    );
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&log.files[0].metadata().unwrap()) & 0o027, 0);

    assert!(
        !host("default_start").env("SPROFILE_ENABLED", "0").run().dir.path().join("logs").exists()
    );

    let outcome = host("default_start").env("SPROFILE_INTERVAL", "soon").spawn().wait();
    assert!(
        outcome.status.success()
            && outcome.stderr.lines().count() == 1
            && outcome.stderr.contains("SPROFILE_INTERVAL")
    );
    assert_eq!(outcome.log.epochs[0].0.interval_ns, 5_000_000);
}

#[test]
fn modes() {
    let shape = |row: &Row| match &row.functions[..] {
        [marker] => marker.clone(),
        [_, cut] if cut == "[cut]" => "leaf".into(),
        _ => if row.is_whole() { "whole" } else { "cut" }.into(),
    };
    for (mode, cpu, wait) in [
        ("lean", "leaf", "[blocked]"),
        ("lite", "whole", "[blocked]"),
        ("full", "whole", "whole"),
        ("passive", "[running]", "whole"),
    ] {
        let mut host = host("default_start").env("SPROFILE_MODE", mode);
        if mode == "passive" {
            // It would report a failure to make a timer.
            host = host.env("DENY", libc::SYS_timer_create.to_string()).env("ERRNO", "1");
        }
        let log = host.run().log;
        assert!(log.cpu(|row| row.within("job") && shape(row) == cpu) > 0.1, "{mode}");
        assert!(log.wait(|row| row.within("job") && shape(row) == wait) > 0.1, "{mode}");
        assert_eq!(
            (log.epochs[0].0.mode.as_str(), log.notes_of(NoteKind::Degraded)),
            (mode, vec![])
        );
    }
}

#[test]
fn pauses() {
    let outcome = host("pauses").run();
    let log = &outcome.log;
    assert_eq!(log.wall(|row| row.within("paused")), 0.0);
    assert_near("cpu", log.cpu(|_| true), outcome.number("running"), 0.02);
    let kinds: Vec<_> = log.notes.iter().map(|note| note.kind).collect();
    assert_eq!(
        kinds,
        [
            NoteKind::Paused,
            NoteKind::Resumed,
            NoteKind::Paused,
            NoteKind::Resumed,
            NoteKind::Interval
        ]
    );
    assert!(log.snapshots.iter().any(|(reason, _, threads)| *reason == SnapshotReason::Request
        && threads[0].calls("control::pauses")));
}

#[test]
fn fixed_duration() {
    let log = host("fixed_duration").run().log;
    assert!(log.wall(|_| true) > 0.0 && log.wall(|row| row.within("afterwards")) == 0.0);
    assert_eq!(log.ending(), Ending::Stopped);
}

#[test]
fn over_budget() {
    let outcome = host("over_budget").run();
    assert!(outcome.log.notes_of(NoteKind::Interval)[0].contains("budget is 1.00%"));
    let interval = outcome.log.notes.iter().map(|note| note.value).max().unwrap() as f64 / 1e9;
    // The first and last samples can each be off by two intervals.
    assert_near(
        "slowed",
        outcome.log.cpu(|row| row.within("slowed")),
        outcome.number("slowed"),
        (4.0 * interval).min(0.6),
    );
    let own = outcome.log.ticks.iter().map(|tick| tick.profiler_ns).sum::<u64>() as f64 / 1e9;
    assert_near(
        "total",
        outcome.log.cpu(|_| true) + own,
        outcome.number("process"),
        0.03 * outcome.number("process"),
    );
}

#[test]
fn forked_workers() {
    let log = host("forked_workers").run().log;
    assert!(
        log.files.len() == 3 && log.epochs.iter().all(|(_, ending, _)| *ending == Ending::Exited)
    );
    let working =
        log.cpu_samples().filter(|row| row.contexts == ["inherited", "job"] && row.is_whole());
    assert_eq!(working.map(|row| row.pid).collect::<BTreeSet<_>>().len(), 2);
}

#[test]
fn panics() {
    let outcome = host("panics").spawn().wait();
    assert!(outcome.stderr.contains("bad row"));
    let (reason, message, threads) = outcome.log.snapshots.last().unwrap();
    assert!(
        *reason == SnapshotReason::Panic
            && message.contains("bad row")
            && message.contains("control.rs")
    );
    assert!(
        threads[0].within("row=7") && threads[0].calls("parse_row") && threads[0].is_whole(),
        "{threads:#?}"
    );
}

#[test]
fn symbol_settings() {
    let outcome = host("symbol_settings").run();
    let [bare, full] =
        ["addresses", "full"].map(|name| Recording::read(&outcome.dir.path().join(name)));
    assert!(
        bare.cpu(|row| row.functions.len() > 4 && row.functions.iter().all(String::is_empty)) > 0.1
    );
    assert!(full.cpu(|row| row.calls("work_then_wait")) > 0.1);
    // `burn` is always inlined, so only debug info can name it.
    assert!(!cfg!(debug_assertions) || full.cpu(|row| row.calls("burn")) > 0.1);
}

#[test]
#[ignore = "slow"]
fn slow_the_budget_covers_panics_and_threads_that_keep_waking() {
    let running = ["panics_often", "many_threads_keep_waking"].map(|name| host(name).spawn());
    let [panics, threads] = running.map(sprofile_tests::Running::wait);
    // A hundredth of a core, and what could be saved up or owed at either end of eight seconds.
    for outcome in [&panics, &threads] {
        assert!(outcome.number("share") < 0.02, "{}", outcome.stdout);
    }
    assert!(
        panics.log.snapshots.len() > 5 && panics.log.notes_of(NoteKind::Loss)[0].contains("panics")
    );
}

#[test]
fn unshares_after_stop() {
    host("unshares_after_stop").run();
}

#[test]
fn the_wait_for_our_own_end_is_marked_even_without_names() {
    let log = host("plain_work").run().log;
    let (reason, _, threads) = log.snapshots.last().unwrap();
    // On a busy machine, the thread may not have begun to wait yet.
    assert!(*reason == SnapshotReason::Stop && threads[0].activity.state != State::Unknown);
    assert!(threads[0].functions == ["[profiler]"] || threads[0].activity.state != State::Sleeping);
}
