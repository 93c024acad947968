//! Rotation, and the budget for a folder.

use crate::host;
use sprofile_format::{Ending, NoteKind};
use sprofile_tests::{Host, Recording, assert_near};
use std::fs;
use std::os::unix::fs::PermissionsExt;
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

fn check_loss_of_the_folder(way: &str) {
    let run = |rounds: &str| {
        let host = host("loses_the_folder").env("WAY", way).env("ROUNDS", rounds);
        let outcome = host.env("SPROFILE_MAX_SIZE", "200000").run();
        let logs = outcome.dir.path().join("logs");
        fs::set_permissions(&logs, PermissionsExt::from_mode(0o700)).unwrap();
        assert!(bytes(&logs) <= 200_000 && bytes(&outcome.dir.path().join("jail")) == 0);
        assert!(outcome.log.cpu(|row| row.calls("work_then_wait")) > 0.1);
        assert_eq!((outcome.log.files.len(), outcome.log.ending()), (1, Ending::Stopped));
        outcome
    };
    let brief = run("0");
    assert_near("cpu", brief.log.cpu(|_| true), brief.number("cpu"), 0.03);

    let long = run("600");
    assert!(long.number("written") > 400_000.0 && long.text("degraded").contains("no new log"));
    // What is left is the latest, without a gap.
    let contexts = long.log.snapshots.iter().flat_map(|taken| taken.2.first()?.contexts.first());
    let rounds = Vec::from_iter(contexts.cloned());
    let latest = (600 - rounds.len()..600).map(|round| format!("round={round}"));
    assert!(rounds.len() >= 10 && rounds == Vec::from_iter(latest), "{rounds:?}");
}

#[test]
fn a_host_that_loses_its_right_to_the_folder_is_recorded_within_the_budget() {
    check_loss_of_the_folder("setuid");
}

#[test]
#[ignore = "needs root"]
fn as_root_so_is_one_that_changes_its_root() {
    check_loss_of_the_folder("chroot");
}

#[test]
fn a_log_that_is_rotated_from_outside_counts_all_time_once() {
    for way in ["copytruncate", "rename"] {
        let outcome = host("is_rotated").env("WAY", way).run();
        assert_eq!(outcome.log.files.len(), 4, "{way}");
        assert_near(way, outcome.log.cpu(|_| true), outcome.number("cpu"), 0.02);
        let wall = outcome.log.wall(|_| true);
        assert!(wall >= 0.69 && wall <= outcome.number("wall") + 0.02, "{way}: {wall}");
    }
}

#[test]
fn jobs_too_brief_to_scan_the_folder_still_keep_its_budget() {
    const FILES: u64 = 1000;
    let dir = tempfile::tempdir().unwrap();
    let job = |files: u64| {
        let budget = (files * 4096).to_string();
        host("brief_job").env("SPROFILE_DIR", dir.path()).env("SPROFILE_MAX_SIZE", budget).run();
    };
    job(FILES);
    let first = Recording::read(dir.path()).files.remove(0);
    let stem = first.to_str().unwrap().strip_suffix("0.sprof").unwrap();
    (1..FILES).for_each(|number| _ = fs::copy(&first, format!("{stem}{number}.sprof")).unwrap());
    // One job in seven deletes for the rest.
    (0..120).for_each(|_| job(FILES));
    let left = fs::read_dir(dir.path()).unwrap().count() as u64;
    assert!((FILES / 2..=FILES).contains(&left), "{left}");
}
