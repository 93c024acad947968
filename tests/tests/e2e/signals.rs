use crate::host;
use sprofile_format::{Ending, NoteKind, SnapshotReason};
use sprofile_tests::assert_near;
use std::os::unix::process::ExitStatusExt;

#[test]
fn masked_threads() {
    let outcome = host("masked_threads").run();
    assert_eq!(outcome.number("disturbed"), 0.0);
    assert_near(
        "cpu",
        outcome.log.cpu(|row| row.thread == "masked" && row.calls("[unsampled]")),
        outcome.number("cpu"),
        0.06,
    );
}

#[test]
#[ignore = "slow, and needs 2 GiB"]
fn slow_huge_fork() {
    assert!(host("huge_fork").run().log.cpu(|_| true) > 0.0);
}

#[test]
fn exec_while_sampled() {
    // The shell, which SIGPROF would kill, lists its descriptors.
    let listed = host("exec_while_sampled").run().stdout;
    assert!(
        listed.contains("stdout") && !listed.contains(".sprof") && !listed.contains("/task/"),
        "{listed}"
    );
}

#[test]
fn signal_is_owned() {
    let outcome = host("signal_is_owned").run();
    assert!(outcome.text("refusal").contains("Config::signal"));
    for name in ["chosen", "free"] {
        assert!(outcome.log.cpu(|row| row.within(name) && row.is_whole()) > 0.1, "{name}");
    }
}

#[test]
fn signal_is_taken_later() {
    let outcome = host("signal_is_taken_later").run();
    assert!(outcome.text("degraded").contains("took signal 28"));
    assert!(outcome.log.cpu(|row| row.within("moved") && row.is_whole()) > 0.1);
    assert!(outcome.log.cpu(|row| row.within("none left")) > 0.1);
    assert_eq!(outcome.log.notes_of(NoteKind::Degraded), [outcome.text("degraded")]);
    assert_near("cpu", outcome.log.cpu(|_| true), outcome.number("cpu"), 0.02);
}

#[test]
fn sigterm_reaches_signalfd() {
    assert_eq!(host("sigterm_reaches_signalfd").run().log.ending(), Ending::Exited);
}

#[test]
fn stack_overflow() {
    let outcome = host("stack_overflow").spawn().wait();
    assert!(outcome.stderr.contains("has overflowed its stack"), "{}", outcome.stderr);
    assert_eq!(outcome.status.signal(), Some(libc::SIGABRT));
}

#[test]
fn control_signals() {
    let mut running = host("control_signals").spawn();
    running.until_printed("ready");
    running.signal(libc::SIGUSR1);
    running.until_logged(|log| {
        log.snapshots.iter().any(|(reason, _, threads)| {
            *reason == SnapshotReason::Request && threads[0].within("serving")
        })
    });
    for kind in [NoteKind::Paused, NoteKind::Resumed] {
        running.signal(libc::SIGUSR2);
        running.until_logged(|log| log.notes_of(kind).len() == 1);
    }
    running.signal(libc::SIGTERM);
    let outcome = running.wait();
    assert_eq!(
        (outcome.status.signal(), outcome.log.ending()),
        (Some(libc::SIGTERM), Ending::Terminated)
    );
}

#[test]
fn handles_sigterm_itself() {
    let outcome = host("handles_sigterm_itself").run();
    assert_near("cpu", outcome.log.cpu(|_| true), outcome.number("cpu"), 0.02);
    assert_eq!(outcome.log.ending(), Ending::Abrupt);
}

#[test]
fn sigterm_in_ppoll() {
    assert_eq!(host("sigterm_in_ppoll").spawn().wait().status.signal(), Some(libc::SIGTERM));
}

#[test]
fn alternate_stack_below_a_heap() {
    let outcome = host("alternate_stack_below_a_heap").run();
    assert!(outcome.log.cpu_samples().any(|row| row.calls("::work") && row.is_whole()));
    assert_eq!(outcome.number("touched"), 0.0);
}

#[test]
fn small_alternate_stack() {
    assert!(host("small_alternate_stack").run().log.cpu(|row| row.is_whole()) > 0.1);
}

#[test]
fn chains_with_signals_unblocked() {
    assert!(host("chains_with_signals_unblocked").run().number("chained") > 0.0);
}

#[test]
#[ignore = "needs io_uring and perf_event_open"]
fn with_perf_a_wait_in_io_uring_is_never_interrupted() {
    let outcome = host("waits_in_io_uring").run();
    assert_eq!(outcome.number("interrupted"), 0.0);
    assert!(outcome.log.cpu_samples().count() > 20);
}

#[test]
fn a_thread_that_masks_now_and_then_is_interrupted_once_at_most() {
    let outcome = host("masks_now_and_then").run();
    assert!(outcome.number("interrupted") <= 1.0, "{}", outcome.stdout);
    assert!(outcome.log.cpu(|_| true) > 1.1);
}
