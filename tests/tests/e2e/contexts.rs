use crate::host;
use sprofile_format::{Ending, SnapshotReason};
use sprofile_tests::Recording;

fn snapshot_contexts(log: &Recording) -> Vec<&[String]> {
    let asked = log.snapshots.iter().filter(|(reason, ..)| *reason == SnapshotReason::Request);
    asked.map(|(.., threads)| &threads[0].contexts[..]).collect()
}

#[test]
fn every_form() {
    let log = host("every_form").run().log;
    let (whole, shortened) =
        ("y".repeat(256), format!("start{}[…]{}end", "é".repeat(63), "é".repeat(64)));
    let expected = [
        "before start",
        "shard 3 of 8",
        "/data/a.csv",
        "file=/data/a.csv",
        "row=-3",
        "type=x",
        "18446744073709551615",
        "caf\\xe9",
        "",
        &whole,
        &shortened,
        &shortened,
    ];
    assert_eq!(snapshot_contexts(&log), [expected]);
    assert!(log.cpu_samples().any(|row| row.contexts == expected));
}

#[test]
fn unsampled_contexts() {
    let outcome = host("unsampled_contexts").run();
    let log = &outcome.log;
    assert!(log.rows.iter().all(|row| row.contexts.is_empty()));
    assert!(log.cpu(|_| true) > 0.0);
    assert!(std::fs::metadata(&log.files[0]).unwrap().len() < 8192);
}

#[test]
fn hung_call() {
    let mut running = host("hung_call").spawn();
    running.until_logged(|log| log.wait(|row| row.within("file=hung.csv")) > 1.0);
    running.signal(libc::SIGKILL);
    let log = running.wait().log;
    assert!(
        log.wait(|row| row.within("file=hung.csv")
            && row.calls("stuck_call")
            && row.syscall == "futex")
            > 1.0
    );
    assert_eq!(log.ending(), Ending::Abrupt);
}

#[test]
fn misused_guards() {
    let log = host("misused_guards").run().log;
    let [out_of_order, reassigned, unwound, overflowed, forgotten] = snapshot_contexts(&log)[..]
    else {
        panic!("{log:?}")
    };
    assert_eq!(out_of_order, ["a", "c"]);
    assert_eq!(reassigned, ["row=10000"]);
    assert_eq!(unwound, ["nosy"]);
    assert_eq!(
        (&*overflowed[0], &*overflowed[150], &**overflowed.last().unwrap()),
        ("n=0", "n=150", "[dropped]")
    );
    assert_eq!(forgotten, ["forgotten"]);
}
