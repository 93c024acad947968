//! How the command behaves towards terminals, pipes and growing logs.

use crate::support::{Folder, Log, PIPE, Ran, assert_has, batch_job};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use unicode_width::UnicodeWidthStr;

const VIEWS: [&str; 13] = [
    "",
    "top",
    "tree",
    "memory",
    "contexts",
    "threads",
    "waits",
    "requests",
    "waits --stacks",
    "hang",
    "timeline",
    "info",
    "diff a --vs",
];

fn awkward() -> Folder {
    const BAD: &str = "x\x1b[2J\n\u{9b}\u{202e}";
    let mut log = Log::with(BAD, 1, |process| process.tags = vec![(BAD.into(), BAD.into())]);
    let long = format!("app::Map<{}>::{}{BAD}", "Key, ".repeat(40), "日本".repeat(60));
    log.thread(1, BAD).context(&format!("{}{BAD}", "/dir".repeat(60)));
    Folder::with(&[(
        "a",
        &log.cpu(&format!("m;{long}"), 30).block(&long, PIPE).pass(900).flushed(),
    )])
}

#[test]
fn recorded_text_stays_text_and_fits_the_terminal() {
    let folder = awkward();
    let harmless =
        |text: &str| !text.contains(['\x1b', '\u{9b}', '\u{202e}']) && !text.contains("J\n");
    for view in VIEWS {
        for width in [60, 80] {
            let mut command = folder.command(&format!("{view} a"));
            let ran = Ran::from(command.env("COLUMNS", width.to_string()).output().unwrap());
            assert!(ran.status == 0 && harmless(&ran.out), "{view}: {ran:?}");
            assert!(ran.out.lines().all(|line| line.width() <= width), "{}", ran.out);
        }
        assert!(harmless(&folder.out(&format!("{view} a --json"))), "{view}");
        assert!(folder.json(&format!("{view} a")).is_object());
    }
    assert!(harmless(&folder.out("dump a")) && harmless(&folder.run("a --service y").err));
    assert_eq!(folder.folded("a --by service,thread,context").len(), 1);
}

#[test]
fn every_view_takes_an_empty_range_and_a_log_without_samples() {
    let folder = Folder::with(&[("a", &Log::new("job", 1).exit())]);
    for view in VIEWS {
        folder.out(&format!("{view} a"));
        let ran = folder.run(&format!("{view} a --from 5h"));
        assert_eq!(ran.status, i32::from(view.starts_with("diff")), "{view}: {ran:?}");
        assert_has(&ran.err, &["no sample matches"]);
    }
}

#[test]
fn no_view_depends_on_the_order_of_inputs_or_the_number_of_threads() {
    let folder = batch_job();
    for view in &VIEWS[..12] {
        let expected = folder.json(&format!("{view} d -j 1"));
        assert_eq!(folder.json(&format!("{view} d/3 d/1 d/2 -j 3")), expected, "{view}");
    }
}

#[test]
fn colour_honours_no_color() {
    let folder = batch_job();
    let coloured = |variables: &[(&str, &str)]| {
        let output = folder.command("d").envs(variables.iter().copied()).output().unwrap();
        output.stdout.contains(&0x1b)
    };
    assert!(!coloured(&[]) && coloured(&[("CLICOLOR_FORCE", "1")]));
    assert!(!coloured(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = batch_job();
    for args in ["d", "dump d", "dump d -f", "--format sprof d", "completions zsh", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = Ran::from(folder.command(args).stdout(writer).output().unwrap());
        assert_eq!((ran.status, &*ran.err), (0, ""), "{args}");
    }
}

#[test]
fn help_has_examples_and_completions_know_the_views() {
    let folder = Folder::with(&[]);
    for view in VIEWS.map(|view| view.split(' ').next().unwrap()) {
        assert_has(&folder.out(&format!("{view} --help")), &["Examples:", "--context"]);
    }
    assert_has(&folder.out("completions bash"), &["timeline", "--callers"]);
    assert_has(&folder.run("--json top logs").err, &["put `top` first"]);
}

#[test]
fn dump_follows_a_live_log_across_a_rotation() {
    let mut log = Log::new("job", 1);
    let folder = Folder::with(&[]);
    let mut file = File::create(folder.path("job-0.sprof")).unwrap();
    file.lock().unwrap();
    file.write_all(&log.context("k=v").cpu("m;first", 1).flushed()).unwrap();
    assert_eq!(folder.json("info job-0.sprof")["runs"][0]["ending"], "running");

    let mut child = folder.command("dump -f job-0.sprof").stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let records = lines.map(|line| line.unwrap().parse::<serde_json::Value>().unwrap());
    let mut samples = records.filter(|record| record["type"] == "sample");
    let first = samples.next().unwrap();
    assert_eq!(first["stack"], serde_json::json!(["m", "first"]));
    assert_eq!(first["contexts"], serde_json::json!([{"key": "k", "value": "v"}]));

    file.write_all(&log.cpu("second", 1).rotate()).unwrap();
    drop(file);
    assert_eq!(samples.next().unwrap()["leaf"], "second");
    std::fs::write(folder.path("job-1.sprof"), log.cpu("third", 1).exit()).unwrap();
    assert_eq!(samples.map(|sample| sample["leaf"].clone()).collect::<Vec<_>>(), ["third"]);
    assert!(child.wait().unwrap().success());
}
