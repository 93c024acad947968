//! Rotation, and the budget for a folder.

use crate::host;
use sprofile_format::{Ending, NoteKind};
use sprofile_tests::{Host, Recording, assert_near};
use std::fs;
use std::path::Path;

fn writer(dir: &Path, service: &str, budget: u64, bytes: u32) -> Host {
    let host = host("writes_a_lot").env("SPROFILE_DIR", dir).env("SPROFILE_SERVICE", service);
    host.env("SPROFILE_MAX_SIZE", budget.to_string()).env("BYTES", bytes.to_string())
}

fn bytes(dir: &Path) -> u64 {
    fs::read_dir(dir)
        .unwrap()
        .filter_map(|entry| entry.ok()?.metadata().ok())
        .map(|file| file.len())
        .sum()
}

#[test]
fn rotates() {
    let log = host("rotates").run().log;
    let (last, earlier) = log.epochs.split_last().unwrap();
    assert!(
        log.files.len() >= 4
            && last.1 == Ending::Stopped
            && earlier.iter().all(|(_, ending, _)| *ending == Ending::Continued)
    );
    let span = (log.ticks.last().unwrap().time_ns - log.ticks[0].time_ns) as f64 / 1e9;
    for thread in ["idle", "host"] {
        assert_near(thread, log.wall(|row| row.thread == thread), span, 0.02 * span);
    }
    // The idle thread's samples join end to start, and know how long it has been stuck.
    let idle: Vec<_> = log
        .rows
        .iter()
        .filter(|row| row.thread == "idle" && row.sample.stuck_ns > 0)
        .map(|row| row.sample)
        .collect();
    assert!(
        idle.len() >= 3
            && idle.windows(2).all(|pair| pair[0].end_ns.abs_diff(pair[1].start_ns) <= 1_000_000
                && pair[0].stuck_ns < pair[1].stuck_ns)
    );
}

#[test]
fn a_crash_loop_keeps_the_budget_and_spares_what_is_not_its_own() {
    let dir = tempfile::tempdir().unwrap();
    writer(dir.path(), "api-gateway", 1 << 30, 1).run();
    let mut live = writer(dir.path(), "api", 1 << 30, 1).env("STAY", "1").spawn();
    live.until_printed("written");
    let mut spared = Recording::read(dir.path()).files;
    spared.extend(
        ["api-notes.sprof", "api-h-1-20260101T000000Z-0123456789abcdef-0.sprof"]
            .map(|name| dir.path().join(name)),
    );
    spared[2..].iter().for_each(|path| fs::write(path, "a user's file").unwrap());

    let mut written = 0.0;
    for _ in 0..25 {
        let mut crashing = writer(dir.path(), "api", 100_000, 12_000).env("STAY", "1").spawn();
        crashing.until_printed("written");
        crashing.signal(libc::SIGKILL);
        written += crashing.wait().number("written");
        assert!(bytes(dir.path()) <= 100_000);
    }
    assert!(written > 250_000.0 && spared.iter().all(|path| path.exists()));
    spared[2..].iter().for_each(|path| fs::remove_file(path).unwrap());
    assert!(
        bytes(dir.path()) > 40_000
            && !Recording::read(dir.path()).notes_of(NoteKind::Deleted).is_empty()
    );
}

#[test]
#[ignore = "overloads the machine"]
fn alone_two_hundred_writers_share_one_budget() {
    const BUDGET: u64 = 4 << 20;
    let dir = tempfile::tempdir().unwrap();
    let mut writers: Vec<_> = (0..200)
        .map(|_| writer(dir.path(), "api", BUDGET, 40_000).env("STAY", "1").spawn())
        .collect();
    writers.iter_mut().for_each(|writer| writer.until_printed("written"));
    let kept = bytes(dir.path());
    let log = Recording::read(dir.path());
    writers.iter().for_each(|writer| writer.signal(libc::SIGKILL));
    let pids: Vec<u32> = writers.iter().map(|writer| writer.pid()).collect();
    let written: f64 = writers.into_iter().map(|writer| writer.wait().number("written")).sum();
    assert!(
        written > 1.2 * BUDGET as f64 && (BUDGET / 4..=BUDGET).contains(&kept),
        "{kept} of {written}"
    );
    // Nobody lost the file that it was writing.
    assert_eq!(log.notes_of(NoteKind::Other), [""; 0]);
    assert!(pids.iter().all(|pid| log.epochs.iter().any(|(process, ..)| process.pid == *pid)));
}

#[test]
fn a_short_maximum_age_keeps_only_the_recent_past() {
    let mut running = host("works_forever").env("SPROFILE_MAX_AGE", "1s").spawn();
    running.until_logged(|log| {
        let has_dropped_the_start = log
            .ticks
            .first()
            .is_some_and(|tick| tick.time_ns > log.epochs[0].0.started_ns + 1_000_000_000);
        has_dropped_the_start && !log.notes_of(NoteKind::Deleted).is_empty()
    });
}
