//! Who ended a wait, with `syscall` wrapped as the feature `wakers` does it.
#![cfg(target_os = "linux")]

use serde_json::{Value, json};
use sprofile_tests::{Host, Outcome, sibling};
use std::process::Command;

const WAKERS: &str = env!("CARGO_BIN_EXE_wakers");

fn merge(outcome: &Outcome, arguments: &[&str]) -> String {
    let mut command = Command::new(sibling(WAKERS, "sprofile-merge"));
    command.args(arguments).args(["--no-symbols", "logs"]).current_dir(&outcome.dir);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn view(outcome: &Outcome, arguments: &[&str]) -> Value {
    serde_json::from_str(&merge(outcome, &[arguments, &["--json"]].concat())).unwrap()
}

#[test]
fn each_kind_of_wait_names_its_waker() {
    Host::new(WAKERS, &[]).run();
}

/// Checks that the wait for the mutex leads through the channel to the pipe.
#[track_caller]
fn assert_chain(wait: &Value) {
    let link = |link: &Value| {
        let (waker, doing) = (&link["waker"], &link["meanwhile"][0]);
        json!([link["lock_kind"], waker["thread"], waker["function"], doing["state"]])
    };
    let expected = [
        json!(["mutex", "stats", "wakers::chain::rebuild_stats", "channel"]),
        json!(["channel", "loader", "wakers::chain::load_rows", "pipe"]),
    ];
    assert_eq!(Vec::from_iter(wait["chain"].as_array().unwrap().iter().map(link)), expected);
}

#[test]
fn a_slow_request_is_followed_to_its_root() {
    let outcome = Host::new(WAKERS, &["chain"]).run();
    let request = view(&outcome, &["requests", "--request", "GET /orders"]);
    assert_chain(&request["trees"][0]["steps"][0]["locks"][0]);
    let finding = view(&outcome, &[])["findings"][0]["text"].to_string();
    let parts = ["GET /orders spent", "find_order, until released by wakers::chain::rebuild_stats"];
    assert!(parts.iter().all(|part| finding.contains(part)), "{finding}");
}

/// The program's wrapper passes each call to the one that `record` preloads, and that to a third.
#[test]
fn other_wrappers_still_get_every_call() {
    let dir = tempfile::tempdir().unwrap();
    let (library, mut cc) = (dir.path().join("counts.so"), Command::new("cc"));
    cc.args(["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "../c/counts_calls.c", "-o"]);
    assert!(cc.arg(&library).status().unwrap().success());

    let alone = Host::new(WAKERS, &["calls"]).env("LD_PRELOAD", &library).run();
    // The program makes 6 and 4 of them in `main`, and as many in a signal handler.
    assert!(alone.number("futexes") >= 12.0 && alone.number("others") >= 8.0, "{}", alone.stdout);

    let arguments = ["record", "--no-symbols", "--", WAKERS, "chain", "unprofiled"];
    let record =
        Host::new(sibling(WAKERS, "sprofile-merge"), &arguments).env("LD_PRELOAD", &library);
    let outcome = record.spawn().wait();
    assert!(outcome.status.success() && outcome.text("futexes") != "0", "{}", outcome.stderr);
    assert_chain(&view(&outcome, &["waits", "--chain", "--thread", "handler"])["locks"]["rows"][0]);
}
