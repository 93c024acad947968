use crate::{HOST, host};
use sprofile_format::{State, Target};
use sprofile_tests::{Host, Recording, Row};
use std::process::Command;

const WAITS: [(&str, &str, Target); 18] = [
    ("sleep", "clock_nanosleep", Target::None),
    ("mutex", "futex", Target::Futex),
    ("rwlock", "futex", Target::Futex),
    ("condvar", "futex", Target::Futex),
    ("barrier", "futex", Target::Futex),
    ("park", "futex", Target::Futex),
    ("receive", "futex", Target::Futex),
    ("send", "futex", Target::Futex),
    ("join", "futex", Target::Futex),
    ("child", "wait4", Target::None),
    ("accept", "accept4", Target::Socket),
    ("tcp", "recvfrom", Target::Socket),
    ("udp", "recvfrom", Target::Socket),
    ("pipe-read", "read", Target::Pipe),
    ("pipe-write", "write", Target::Pipe),
    ("poll", if cfg!(target_arch = "x86_64") { "poll" } else { "ppoll" }, Target::None),
    ("fifo", "read", Target::Pipe),
    ("big-frame", "read", Target::Pipe),
];

/// A thread may briefly wait for other things on its way, such as the lock on stdout.
fn long_wait<'a>(log: &'a Recording, name: &str) -> Option<&'a Row> {
    log.rows.iter().rfind(|row| row.thread == name && row.sample.wait_ns > 500_000_000)
}

/// Returns whether the program's own frames had names.
fn check_every_wait(host: Host) -> bool {
    let mut running = host.spawn();
    WAITS.iter().for_each(|(name, ..)| running.until_printed(&format!("{name}: ")));
    running.until_logged(|log| {
        WAITS
            .iter()
            .all(|(name, call, _)| long_wait(log, name).is_some_and(|row| row.syscall == *call))
    });
    running.signal(libc::SIGKILL);
    let outcome = running.wait();
    for (name, _, target) in WAITS {
        let row = long_wait(&outcome.log, name).unwrap();
        let truth: Vec<u64> =
            outcome.text(name).split(' ').map(|address| address.parse().unwrap()).collect();
        assert!(
            truth.len() >= 4 && row.addresses.ends_with(&truth),
            "{name}: {truth:?} against {row:#?}"
        );
        assert_eq!((row.activity.state, row.activity.target), (State::Sleeping, target), "{name}");
    }
    WAITS.iter().all(|(name, ..)| long_wait(&outcome.log, name).unwrap().calls("waits::enter"))
}

#[test]
fn every_wait() {
    assert!(check_every_wait(host("every_wait")));
}

#[test]
fn every_wait_without_process_vm_readv() {
    let denied = host("every_wait").env("DENY", libc::SYS_process_vm_readv.to_string());
    assert!(check_every_wait(denied.env("ERRNO", "1")));
}

#[test]
fn every_wait_in_a_stripped_binary() {
    let dir = tempfile::tempdir().unwrap();
    let stripped = dir.path().join("host");
    assert!(Command::new("strip").arg(HOST).arg("-o").arg(&stripped).status().unwrap().success());
    assert!(!check_every_wait(Host::new(stripped, &["every_wait"])));
}

#[test]
fn renamed_and_blocked() {
    let log = host("renamed_and_blocked").run().log;
    let (.., threads) = log.snapshots.last().unwrap();
    assert_eq!(threads.iter().filter(|row| row.thread == "late").count(), 1000);
}
