//! The summary names each planted problem, and nothing else.

use serde_json::Value;
use std::process::Command;

const MERGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/debug/sprofile-merge");

/// A kind, and the words that its text must have.
type Expected<'a> = (&'a str, [&'a str; 2]);

const EVERYWHERE: [Expected<'static>; 3] = [
    ("slow_await", ["Checkout", "a timer in quote_shipping"]),
    ("exhausted_pool", ["Search", "connection"]),
    ("blocked_worker", ["Invoice", "render_invoice"]),
];

fn check(program: &str, mode: &str, expected: &[Expected<'_>]) {
    let dir = tempfile::tempdir().unwrap();
    assert!(Command::new(program).arg(mode).current_dir(&dir).status().unwrap().success());
    let output = Command::new(MERGE).args(["logs", "--json"]).current_dir(&dir).output();
    let summary: Value = serde_json::from_slice(&output.expect("build it first").stdout).unwrap();
    let mut findings = summary["findings"].as_array().unwrap().clone();
    findings.retain(|finding| finding["cause"] != "other_processes");
    let texts = Vec::from_iter(findings.iter().map(|finding| finding["text"].as_str().unwrap()));
    for (kind, words) in expected {
        // Whether a function has a frame, and so a path, is up to the compiler.
        let has_words =
            |text: &str| words.iter().flat_map(|it| it.split(' ')).all(|it| text.contains(it));
        let mut all = findings.iter().zip(&texts);
        assert!(all.any(|(it, text)| it["kind"] == *kind && has_words(text)), "{kind}: {texts:#?}");
    }
    assert_eq!(findings.len(), expected.len(), "{texts:#?}");
}

#[test]
fn on_smol() {
    let stuck = [("stuck_task", ["Stock", "stock_actor"])];
    check(env!("CARGO_BIN_EXE_on_smol"), "faulty", &[&EVERYWHERE[..], &stuck].concat());
    check(env!("CARGO_BIN_EXE_on_smol"), "healthy", &[]);
}

#[test]
fn on_tonic() {
    check(env!("CARGO_BIN_EXE_on_tonic"), "faulty", &EVERYWHERE);
    check(env!("CARGO_BIN_EXE_on_tonic"), "healthy", &[]);
}
