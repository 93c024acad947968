//! The README's demo, and the sample logs that it left.

use crate::HOST;
use sprofile_tests::{Host, sibling};
use std::path::Path;

fn check_summary(logs: &Path) {
    let outcome =
        Host::new(sibling(HOST, "sprofile-merge"), &[logs.to_str().unwrap()]).spawn().wait();
    assert!(outcome.status.success(), "{}", outcome.stderr);
    let text = outcome.stdout.replace("\n  ", " ");
    let says = |parts: [&str; 2]| {
        text.lines()
            .any(|line| line.starts_with('!') && parts.iter().all(|part| line.contains(part)))
    };
    for finding in [
        ["promotions.csv", "distinct_tags"],
        ["partner-feed.csv", "pipe"],
        ["killed", "returns.csv"],
    ] {
        assert!(says(finding), "{finding:?} is not in:\n{}", outcome.stdout);
    }
}

#[test]
fn the_summary_makes_all_three_faults_plain() {
    let outcome = Host::new(sibling(HOST, "demo"), &["--no-merge"]).spawn().wait();
    assert!(outcome.status.success(), "{}", outcome.stderr);
    check_summary(&outcome.dir.path().join("logs/demo"));
}

#[test]
fn so_does_that_of_the_sample_logs() {
    check_summary(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/logs"));
}
