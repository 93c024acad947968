//! What is read, what counts once, what is written, and the exit statuses.

use crate::support::{Folder, Log, PIPE, Ran, assert_has, lines};
use std::collections::BTreeMap;
use std::fs;

fn two_epochs() -> (Vec<u8>, Vec<u8>) {
    let mut log = Log::new("job", 100);
    log.context("a.csv").cpu("main;parse", 3).pass(0).cpu("main;sum", 2);
    let first = log.rotate();
    (first, log.context("b.csv").cpu("main;parse", 4).exit())
}

fn random_log(random: &mut fastrand::Rng, pid: u32) -> Vec<u8> {
    let (mut log, mut bytes) = (Log::new(["api", "job"][pid as usize % 2], pid), Vec::new());
    for _ in 0..60 {
        let names = (0..random.usize(1..5)).map(|_| ["a", "b", "c"][random.usize(..3)]);
        let (stack, serial) = (names.collect::<Vec<_>>().join(";"), random.u32(1..4));
        log.thread(serial, &format!("worker-{serial}"));
        log.context(["", "x", "x;row=1", "y"][random.usize(..4)]);
        match random.u8(..10) {
            0 => bytes.extend(log.rotate()),
            1..4 => _ = log.wait(&stack, PIPE, random.u64(10..500)),
            _ => _ = log.starved(&stack, random.u64(1..5), random.u64(..3)),
        }
    }
    [bytes, log.exit()].concat()
}

#[test]
fn the_merge_equals_the_sum_of_its_parts_in_any_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut names = ["0", "1", "2", "3", "4"];
    let logs: Vec<_> = (0..5).map(|pid| random_log(&mut random, 100 + pid)).collect();
    let folder = Folder::with(&Vec::from_iter(names.into_iter().zip(logs.iter().map(|l| &l[..]))));
    let view = "--measure wall --by service,thread,state,context";

    let mut sum = BTreeMap::new();
    for (stack, ms) in names.iter().flat_map(|name| folder.folded(&format!("{view} {name}"))) {
        *sum.entry(stack).or_default() += ms;
    }
    assert!(sum.len() > 100);
    for round in 1..=4 {
        random.shuffle(&mut names);
        let (all, (left, right)) = (names.join(" "), names.split_at(round));
        assert_eq!(folder.folded(&format!("{view} -j {round} {all}")), sum);
        // Copied whole, and rewritten through a filter that passes everything.
        folder.out(&format!("-o left.sprof {}", left.join(" ")));
        folder.out(&format!("-o right.sprof --exclude zzz {}", right.join(" ")));
        folder.out("-o again.sprof right.sprof left.sprof");
        assert_eq!(folder.folded(&format!("{view} again.sprof")), sum);
        folder.out(&format!("-o all{round}.sprof {all}"));
        let read = |name: &str| fs::read(folder.path(name)).unwrap();
        assert_eq!(read(&format!("all{round}.sprof")), read("all1.sprof"));
    }
}

#[test]
fn data_given_twice_counts_once() {
    let (a, b) = two_epochs();
    let (both, torn) = ([&a[..], &b, &a].concat(), &a[..a.len() - 5]);
    let folder = Folder::with(&[("d/a", &a), ("d/e/b", &b), ("cat", &both), ("torn", torn)]);
    folder.out("-o all.sprof d");
    for inputs in ["d", "d d/a ./d/a", "cat", "cat d all.sprof", "torn d", "d torn"] {
        assert_eq!(
            folder.folded(inputs),
            lines([("main;parse", 70), ("main;sum", 20)]),
            "{inputs}"
        );
    }
    assert_has(&folder.run("--format folded d all.sprof").err, &["counts once"]);
}

#[test]
fn an_epoch_whose_marker_was_destroyed_is_read_once() {
    let (a, b) = two_epochs();
    let (mut inner, mut leading) = ([&a[..], &b].concat(), [&b[..], &a].concat());
    inner[a.len() + 10] ^= 1;
    leading[10] ^= 1;
    let folder = Folder::with(&[("inner", &inner), ("leading", &leading), ("b", &b)]);
    folder.out("-o all.sprof inner");
    for inputs in ["inner", "leading", "inner b", "inner leading", "all.sprof"] {
        assert_eq!(
            folder.folded(inputs),
            lines([("main;parse", 70), ("main;sum", 20)]),
            "{inputs}"
        );
    }
}

#[test]
fn a_filtered_log_is_refused_beside_what_it_overlaps() {
    let folder = Folder::with(&[("a", &two_epochs().0)]);
    folder.out("-o parse.sprof --include parse a");
    folder.out("-o sum.sprof --include sum a");
    fs::copy(folder.path("sum.sprof"), folder.path("copy")).unwrap();
    assert_eq!(folder.folded("sum.sprof copy"), lines([("main;sum", 20)]));
    assert_eq!(folder.folded("parse.sprof a"), folder.folded("a"));
    assert_has(&folder.run("--format folded parse.sprof a").err, &["parse.sprof: refused"]);
    let ran = folder.run("--format folded parse.sprof sum.sprof");
    assert_eq!((ran.status, &*ran.out), (1, ""));
    assert_has(&ran.err, &["parse.sprof: refused", "sum.sprof: refused"]);
    fs::write(folder.path("other"), Log::new("api", 7).cpu("main", 1).exit()).unwrap();
    assert_eq!(folder.run("--strict parse.sprof sum.sprof other").status, 3);
}

#[test]
fn exit_statuses_tell_torn_from_damaged_from_unreadable() {
    let (a, _) = two_epochs();
    let mut damaged = a.clone();
    damaged[60] ^= 1;
    let (torn, text) = (&a[..a.len() - 5], b"hello, this is no log");
    let folder = Folder::with(&[("a", &a), ("torn", torn), ("bad", &damaged), ("text", text)]);
    for (args, status, note) in [
        ("--strict torn", 0, "torn: an unfinished chunk"),
        ("--strict a text", 0, "text: not an sprofile log"),
        ("bad", 0, "1 chunk missing"),
        ("--strict bad", 3, "bad: skipped"),
        ("--strict a absent", 3, "absent: cannot be read"),
        ("text absent", 1, "no log could be read"),
        ("a -o absent/x", 1, "cannot write absent/x"),
        ("a --measure joules", 2, "the measures are"),
        ("a --from 20ms --to 10ms", 2, "the range is empty"),
    ] {
        let ran = folder.run(&format!("--format folded {args}"));
        assert_eq!(ran.status, status, "{args}: {ran:?}");
        assert_has(&ran.err, &[note]);
    }
}

#[test]
fn a_rewritten_log_still_tells_of_damage() {
    let (mut damaged, _) = two_epochs();
    damaged[60] ^= 1;
    let folder = Folder::with(&[("bad", &damaged)]);
    assert_eq!(folder.run("bad --resolution 1s -o new.sprof").status, 0);
    assert_has(&folder.run("new.sprof").out, &["lost 1 chunk to damage"]);
}

#[test]
fn standard_input_is_a_log() {
    let (a, b) = two_epochs();
    let folder = Folder::with(&[("a", &a), ("cat", &[&a[..], &b].concat())]);
    let input = fs::File::open(folder.path("cat")).unwrap();
    let ran = Ran::from(folder.command("--format folded - a").stdin(input).output().unwrap());
    assert_eq!(ran.out, "main;parse 70000\nmain;sum 20000\n");
}

#[test]
fn an_output_appears_whole_or_not_at_all_and_never_replaces_an_input() {
    let (a, _) = two_epochs();
    let folder = Folder::with(&[("d/a.sprof", &a), ("d/old.folded", b"old")]);
    for args in ["d -o d/../d/a.sprof", "d/a.sprof --format folded -o d/a.sprof"] {
        let ran = folder.run(args);
        assert_eq!(ran.status, 1);
        assert_has(&ran.err, &["is one of the inputs"]);
    }
    assert_eq!(folder.run("d -o d/old.folded --from 2s --to 1s").status, 2);
    assert_eq!(fs::read(folder.path("d/a.sprof")).unwrap(), a);
    assert_eq!(fs::read(folder.path("d/old.folded")).unwrap(), b"old");
    assert_eq!(fs::read_dir(folder.path("d")).unwrap().count(), 2);

    folder.out("d -o d/old.folded");
    assert_eq!(
        fs::read(folder.path("d/old.folded")).unwrap(),
        b"main;parse 30000\nmain;sum 20000\n"
    );
}
