//! The command alone answers what the examples are there to ask.

use crate::{HOST, host};
use sprofile_tests::{Host, Outcome, merge_beside, sibling};
use std::path::Path;

/// The command's output, in which no sentence is wrapped.
fn ask(view: &[&str], hosts: &[&Path]) -> String {
    let mut command = merge_beside(HOST);
    command.args(view).args(hosts.iter().map(|dir| dir.join("logs"))).env_remove("COLUMNS");
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn diff(before: &Outcome, after: &Outcome) -> String {
    ask(&["diff", "--no-symbols"], &[before.dir.path(), after.dir.path()])
}

#[test]
fn hang_diagnoses_a_deadlock_while_it_lasts_and_after_a_kill() {
    let mut running = Host::new(sibling(HOST, "deadlock"), &[]).spawn();
    running.until_logged(|log| !log.rows.is_empty());
    running.until(|host| {
        ask(&["hang", "--no-symbols"], &[host.dir()]).contains("deadlock: 3 threads")
    });
    let live = ask(&["hang"], &[running.dir()]);
    running.signal(libc::SIGKILL);
    let killed = ask(&["hang"], &[running.wait().dir.path()]);

    for (text, when) in [(live, "still running"), (killed, "ends abruptly")] {
        for part in [
            when,
            "on 2 different locks, in deadlock::audit, deadlock::transfer",
            "is awaited by teller-1\n",
            "in savings to current",
            "in current to savings",
        ] {
            assert!(text.contains(part), "{part:?} is not in:\n{text}");
        }
        let shared = |line: &str| line.contains("awaited by") && line.contains("auditor");
        assert!(text.lines().any(|line| shared(line) && line.contains("teller-2")), "{text}");
    }
}

#[test]
fn diff_names_a_planted_regression() {
    let run = |version| Host::new(sibling(HOST, "regression"), &[version]).spawn();
    // Side by side, so that whatever else the machine is doing slows both alike.
    let [old, new] = ["1.3", "1.4"].map(run).map(|running| running.wait());
    let text = diff(&old, &new);
    // One core can still be slower than the other, so a larger stage may have changed a little too.
    let verdict = text.lines().find(|line| line.starts_with("Changed: ")).expect(&text);
    let (_, change) = verdict.split_once("regression::validate +").expect(&text);
    let percent: f64 = change.split('%').next().unwrap().parse().unwrap();
    assert!(percent > 300.0, "it does 16 times the work:\n{text}");
}

/// These runs are paced by their CPU clock, so their totals are equal however busy the machine is.
/// A verdict on functions may be wrong one time in twenty by design; `sprofile-merge`'s own tests
/// measure that rate on seeded data.
#[test]
fn diff_finds_no_change_between_two_runs_of_one_program() {
    let [one, two] = [(); 2].map(|()| host("cpu_split").spawn()).map(|running| running.wait());
    let compare = |how: &[&str]| {
        ask(&[&["diff", "--no-symbols"], how].concat(), &[one.dir.path(), two.dir.path()])
    };
    let text = compare(&["--by", "service"]);
    assert!(text.contains("No significant change in cpu time"), "{text}");

    let text = compare(&["--json", "--sort", "inclusive", "--top", "0"]);
    let report: serde_json::Value = serde_json::from_str(&text).unwrap();
    for name in ["half", "three_tenths", "one_fifth"] {
        let mut rows = report["rows"].as_array().unwrap().iter();
        let row = rows.find(|row| row["name"] == format!("host::accuracy::{name}")).expect(&text);
        let [before, after, noise] =
            ["before", "after", "noise"].map(|field| row["total"][field].as_f64().unwrap());
        // The noise is at least 2.39 deviations for three rows, and chance passes twice that less
        // than twice in a million. A margin as large as the value would hide anything.
        assert!((after - before).abs() <= 2.0 * noise && noise < before, "{row:#}");
    }
}
