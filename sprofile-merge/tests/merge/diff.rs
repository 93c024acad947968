//! What `diff` calls a change, and what it calls noise.

use crate::support::{Folder, Log, MS, RUNNING, assert_has, columns};

fn run(pid: u32, version: &str, [parse, sum, store]: [u64; 3]) -> Vec<u8> {
    let mut log =
        Log::with("job", pid, |process| process.tags = vec![("v".into(), version.into())]);
    log.cpu("m;parse", parse).cpu("m;sum", sum).cpu("m;store", store).exit()
}

#[test]
fn a_regression_is_named_however_the_sides_are_given() {
    let (old, new) = (run(1, "1", [500, 200, 300]), run(2, "2", [495, 300, 305]));
    let folder = Folder::with(&[("old", &old), ("new", &new)]);
    for sides in ["old new", "old --vs new", "old new --before v=1 --after v=2"] {
        let diff = folder.json(&format!("diff {sides}"));
        let rows = columns(&diff["rows"], "/name /total/significant /stands_out");
        assert_eq!(rows, ["sum true true", "parse false false", "store false false"], "{sides}");
    }
    assert_has(&folder.out("diff old new -o d.svg"), &["Changed: sum +50% (+1.00 s)", "~-1%"]);
    assert_has(&std::fs::read_to_string(folder.path("d.svg")).unwrap(), &["<svg", "sum"]);
}

#[test]
fn a_uniform_slowdown_shows_and_blames_no_function() {
    let (old, new) = (run(1, "1", [500, 200, 300]), run(2, "1", [750, 300, 450]));
    let text = Folder::with(&[("old", &old), ("new", &new)]).out("diff old new");
    assert_has(&text, &["changed by +50%", "No function changed more than the rest"]);
}

#[test]
fn ranges_of_unequal_length_are_compared_per_second() {
    let mut log = Log::new("api", 1);
    for _ in 0..30 {
        log.cpu("m;serve", 50).pass(500);
    }
    let folder = Folder::with(&[("a", &log.exit())]);
    let diff = folder.json("diff a --before ..10s --after 10s..");
    assert_eq!((&diff["basis"], &diff["significant"]), (&"rate".into(), &false.into()));
    assert_eq!(diff["all"]["total"]["significant"], true);
    assert_eq!(folder.run("diff a --before ..10s --after v=9").status, 1);
    assert_eq!(folder.run("diff a").status, 2);
}

/// `diff` is meant to raise a false alarm in at most 5% of comparisons. The data is seeded, so the
/// count is the same in every run.
#[test]
fn chance_alone_is_called_a_change_at_most_one_time_in_twenty() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut sampled = |pid| {
        let mut log = Log::new("job", pid);
        for _ in 0..600 {
            log.cpu(&format!("m;f{}", random.u32(..30)), 1);
        }
        log.exit()
    };
    let alarms = (0..200).filter(|_| {
        let folder = Folder::with(&[("a", &sampled(1)), ("b", &sampled(2))]);
        folder.json("diff a b")["significant"] == true
    });
    let alarms = alarms.count();
    assert!(alarms <= 10, "{alarms} false alarms in 200");
}

#[test]
fn a_little_more_unsampled_time_is_noise() {
    let run = |pid, unsampled_ms| {
        let mut log = Log::new("job", pid);
        let mut rest = log.cpu("m", 400).sample("[unsampled]", RUNNING);
        (rest.cpu_ns, rest.count) = (unsampled_ms * MS, 0);
        log.writer.sample(&rest).unwrap();
        log.exit()
    };
    let folder = Folder::with(&[("a", &run(1, 9)), ("b", &run(2, 50)), ("c", &run(3, 2000))]);
    assert_eq!(folder.json("diff a b")["significant"], false);
    assert_has(&folder.out("diff a c"), &["Changed: [unsampled]"]);
}
