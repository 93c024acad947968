//! Work that moves between tasks, threads, processes and locks.

use serde_json::{Value, json};
use sprofile_format::SnapshotReason;
use sprofile_tests::{Host, Outcome, Row, assert_near, merge_beside, sibling};
use std::collections::BTreeSet;
use std::process::Command;

const FOLLOW: &str = env!("CARGO_BIN_EXE_follow");

pub fn run(arguments: &[&str]) -> Outcome {
    Host::new(FOLLOW, arguments).run()
}

pub fn view_text(outcome: &Outcome, arguments: &[&str]) -> String {
    let mut command = merge_beside(FOLLOW);
    command.args(arguments).args(["--no-symbols", "logs"]).current_dir(&outcome.dir);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn view(outcome: &Outcome, arguments: &[&str]) -> Value {
    serde_json::from_str(&view_text(outcome, &[arguments, &["--json"]].concat())).unwrap()
}

#[track_caller]
pub fn find<'a>(rows: &'a Value, key: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    let found = rows.as_array().and_then(|rows| rows.iter().find(|row| row[key] == value));
    found.unwrap_or_else(|| panic!("no {key} is {value} in {rows:#}"))
}

fn seconds(value: &Value) -> f64 {
    value.as_f64().unwrap() / 1e9
}

fn steps(outcome: &Outcome) -> Vec<String> {
    let asked = outcome.log.snapshots.iter().filter(|taken| taken.0 == SnapshotReason::Request);
    let is_step = |row: &&Row| row.contexts.last().is_some_and(|last| last.starts_with("step="));
    asked.map(|taken| taken.2.iter().find(is_step).unwrap().contexts.join(" > ")).collect()
}

#[test]
fn a_thousand_tasks_keep_their_own_contexts() {
    for runtime in ["current", "multi"] {
        let outcome = run(&["interleaved", runtime]);
        let (mut tasks, mut samples) = (BTreeSet::new(), 0);
        for row in outcome.log.cpu_samples() {
            let digits = row.functions.iter().rev().filter_map(|name| name.split_once("::digit"));
            let digits: String = digits.map(|(_, digit)| digit).collect();
            if digits.len() == 3 {
                assert_eq!(row.contexts, [format!("task={}", digits.parse::<u32>().unwrap())]);
                tasks.insert(digits);
                samples += 1;
            } else if !row.calls("sprofile::annotate::work::") && row.is_whole() {
                assert!(row.contexts.is_empty(), "{row:?}");
            }
        }
        assert!(samples >= 100 && tasks.len() >= 80, "{runtime}: only {samples} samples");
        // Unoptimised, taking the stacks of awaits and wakers costs a tenth as much as the work.
        let is_capture = |row: &Row| row.calls("clone_here") || row.calls("record_waker");
        let (in_tasks, truth) = (
            outcome.log.cpu(|row| !row.contexts.is_empty() && !is_capture(row)),
            outcome.number("cpu"),
        );
        let unplaced = outcome.log.cpu(|row| row.calls("[unsampled]"));
        assert_near(runtime, in_tasks, truth, 0.1 * truth + unplaced);
    }
}

#[test]
fn contexts_are_inherited_and_never_leak() {
    let expected = [
        "job > step=thread",
        "job > step=rayon",
        "thief > step=after rayon",
        "job > a 1 > b > step=nested",
        "job > a 1 > step=spawn",
        "fresh > step=not inherited",
        "job > a 1 > step=blocking",
        "step=between",
        "other > step=other task",
        "holder > held > step=resumed",
        "holder > step=released",
        "own > step=unwound",
    ];
    assert_eq!(steps(&run(&["inheritance"])), expected);
}

#[test]
fn spans_become_contexts() {
    let expected = [
        "handle > tenant=acme > look > step=entered",
        "handle > tenant=acme > query > tenant=7 > look > step=twice",
        "handle > tenant=acme > query > tenant=7 > look > step=spawned",
        "look > step=left",
    ];
    assert_eq!(steps(&run(&["spans"])), expected);
}

#[test]
fn the_tracing_layer_changes_nothing_for_other_layers() {
    run(&["beside_other_layers"]);
}

#[test]
fn a_detached_task_is_dropped_with_its_last_waker() {
    run(&["detached"]);
}

#[test]
fn http_names_hold_no_user_s_data() {
    run(&["http_names"]);
}

#[test]
fn w3c_headers_are_read_and_never_written() {
    run(&["http_headers"]);
}

#[test]
fn a_request_ends_with_its_body() {
    let outcome = run(&["streamed_body"]);
    let report = view(&outcome, &["requests", "--request", outcome.text("id")]);
    for name in ["call GET", "GET /report"] {
        let duration =
            seconds(&find(&report["trees"][0]["steps"], "request_name", name)["duration_ns"]);
        assert!((0.4..=outcome.number("most")).contains(&duration), "{name}: {duration}");
    }
    assert!(outcome.log.cpu(|row| row.request == "GET /report") > 0.1);
}

/// Each edge can be out by one step between ticks, however long a busy machine made that.
#[test]
fn pending_time_is_split_and_in_no_thread_total() {
    let outcome = run(&["pending"]);
    let gaps = outcome.log.ticks.windows(2).map(|pair| pair[1].time_ns - pair[0].time_ns);
    let tolerance = 0.02 + 2.0 * gaps.max().unwrap() as f64 / 1e9;
    let rows = &view(&outcome, &["contexts"])["pending"]["rows"];
    let victim = find(rows, "contexts", json!(["outer", "victim"]));
    for kind in ["awaiting", "queued"] {
        assert_near(kind, seconds(&victim[format!("{kind}_ns")]), outcome.number(kind), tolerance);
    }
    let for_ever = seconds(&find(rows, "contexts", json!(["for ever"]))["awaiting_ns"]);
    assert_near("for ever", for_ever, outcome.number("life"), tolerance);
    assert_eq!(rows.as_array().unwrap().len(), 2, "{rows:#}");
    assert!(outcome.log.wall(|row| !row.contexts.is_empty()) < tolerance);
}

#[test]
fn requests_are_written_if_sampled_and_counted_by_weight() {
    let outcome = run(&["sampled_requests"]);
    assert!(outcome.log.cpu(|row| row.request == "step") > 0.1);
    let names = &view(&outcome, &["requests"])["names"];
    let sampled = names.as_array().unwrap().iter().map(|row| row["sampled"].as_u64().unwrap());
    assert!(sampled.sum::<u64>() <= 2 * outcome.log.rows.len() as u64);
    // A sampler that is starved of a core misses requests, in proportion to the ticks that it lost.
    let ticks = &outcome.log.ticks;
    let kept =
        ticks.len() as f64 * 1e7 / (ticks[ticks.len() - 1].time_ns - ticks[0].time_ns) as f64;
    for (name, truth) in [("short", 600.0), ("long", 30.0)] {
        let count = find(names, "request_name", name)["estimated_count"].as_f64().unwrap();
        assert_near(name, count, truth, truth * (0.25 + (1.0 - kept).max(0.0)));
    }

    let report = view(&outcome, &["requests", "--request", outcome.text("id")]);
    let steps = &report["trees"][0]["steps"];
    let duration = find(steps, "request_name", "timed")["duration_ns"].as_f64().unwrap();
    assert!((outcome.number("least")..=outcome.number("most")).contains(&duration));
    assert_eq!(find(steps, "request_name", "step")["depth"], 1);
}

#[test]
fn every_request_is_counted_and_the_slowest_kept() {
    let outcome = run(&["counted_requests"]);
    let report = view(&outcome, &["requests"]);
    let [brief, timed] =
        ["brief", "timed"].map(|name| find(&report["names"], "request_name", name));
    assert_eq!([&brief["count"], &brief["errors"]], [20_001, 201]);
    assert_eq!([&timed["count"], &timed["errors"]], [200, 0]);
    for name in ["p50", "p90", "p99"] {
        let [least, most] = ["least", "most"].map(|end| outcome.number(&format!("{end} {name}")));
        let found = timed[format!("{name}_ns")].as_f64().unwrap();
        assert!((0.98 * least..=1.02 * most).contains(&found), "{name}: {found}, not {least}");
    }
    find(&report["slowest"], "request_id", outcome.text("slowest"));
}

#[test]
fn allocations_keep_their_request_s_name_when_its_ids_are_left_out() {
    let outcome = run(&["allocating_requests"]);
    let bytes = |request| {
        let dump = view_text(&outcome, &["dump", "--request", request]);
        let rows = dump.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let rows = Vec::from_iter(rows.filter(|row| row["alloc_bytes"].as_u64() > Some(0)));
        let with_ids = rows.iter().filter(|row| row["request_id"].is_string()).count();
        (rows.iter().map(|row| row["alloc_bytes"].as_f64().unwrap()).sum::<f64>(), with_ids)
    };
    let (small, with_ids) = bytes("small");
    assert_near("small", small, 8e7, 8e5);
    assert!((500..530).contains(&with_ids), "{with_ids}");
    assert_eq!(bytes(outcome.text("id")), (f64::from(1 << 24), 1));
}

#[test]
fn the_server_s_faults_count_as_errors() {
    let report = view(&run(&["http_errors"]), &["requests"]);
    let names = report["names"].as_array().unwrap();
    assert_eq!(names.len(), 6);
    for row in names {
        let is_bad = row["request_name"].as_str().unwrap().contains("bad");
        assert_eq!([&row["count"], &row["errors"]], [1, u64::from(is_bad)], "{row}");
    }
}

#[test]
fn a_forked_child_makes_ids_of_its_own() {
    assert_eq!(BTreeSet::from_iter(run(&["forked_requests"]).facts("id")).len(), 2);
}

#[test]
fn each_kind_of_wait_names_its_releaser() {
    let outcome = run(&["releasers"]);
    assert!(outcome.log.notes_of(sprofile_format::NoteKind::Loss).is_empty());
    let rows = &view(&outcome, &["waits"])["locks"]["rows"];
    for kind in ["mutex", "read", "write", "condvar"] {
        let row = find(rows, "lock_kind", kind);
        assert_eq!(row["holder"]["thread"], "culprit", "{row:#}");
        assert_eq!(row["holder"]["contexts"], json!([kind]));
        assert!(row["holder"]["stack"].to_string().contains("dawdle"), "{row:#}");
        assert!(row["waiter"]["stack"].to_string().contains("suffer"), "{row:#}");
        // The host's stopwatch is around ours.
        let (wait, truth) = (seconds(&row["longest_ns"]), outcome.number(kind) / 1e9);
        assert!(wait <= truth && wait > truth - 0.2, "{kind}: {wait} of {truth}");
    }
}

#[test]
fn a_lock_can_be_released_in_a_threads_last_moments() {
    let rows = &view(&run(&["released_at_exit"]), &["waits"])["locks"]["rows"];
    assert_eq!(find(rows, "lock_kind", "mutex")["holder"]["thread"], "culprit");
}

#[test]
fn a_deadlock_is_named() {
    let outcome = run(&["deadlock"]);
    let scene = &view(&outcome, &["hang"])["processes"][0];
    let holder = |waiter| &find(&scene["held_locks"], "waiter_thread", waiter)["holder"];
    assert_eq!(holder("left")["thread"], "right");
    assert_eq!(holder("right")["thread"], "left");
    assert_eq!(holder("bystander")["contexts"], json!(["account 1"]));
    assert_eq!(scene["deadlocks"].as_array().unwrap().len(), 1);
    assert_eq!(scene["deadlocks"][0].as_array().unwrap().len(), 2);
    assert!(view_text(&outcome, &["hang"]).contains("Deadlock: left"));
}

#[test]
fn the_locks_exclude() {
    run(&["exclusion"]);
}

#[test]
fn the_shop_s_slow_endpoints_are_explained() {
    let outcome = Host::new(sibling(FOLLOW, "shop"), &["--no-merge"]).run();
    let findings = &view(&outcome, &[])["findings"];
    for (route, kind, place) in [
        ("GET /checkout/{id}", "slow_await", "a socket in shop::store::quote_shipping"),
        ("GET /rates/{id}", "slow_await", "a timer in shop::carrier::ask_depots"),
        ("GET /search", "exhausted_pool", "shop::store::connection"),
        ("GET /invoices/{id}", "blocked_worker", "shop::store::render_pdf"),
    ] {
        let found = find(findings, "request_name", route);
        assert!(found["kind"] == kind && found["text"].to_string().contains(place), "{found}");
    }
    let report = view(&outcome, &["requests", "--request", "GET /checkout/{id}"]);
    let steps = |tree: &Value| {
        let line = |step: &Value| json!([step["depth"], step["service"], step["request_name"]]);
        Value::from_iter(tree["steps"].as_array().unwrap().iter().map(line))
    };
    let expected = json!([
        [0, "store", "GET /checkout/{id}"],
        [1, "store", "call GET /rates/{id}"],
        [2, "carrier", "GET /rates/{id}"],
    ]);
    let mut trees = report["trees"].as_array().unwrap().iter();
    assert!(trees.any(|tree| steps(tree) == expected), "{report:#}");
}

#[test]
fn default_features_need_neither_tokio_nor_tracing() {
    let arguments = ["tree", "--offline", "-p", "sprofile", "-e", "normal", "--prefix", "none"];
    let tree = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    let tree = String::from_utf8(tree.stdout).unwrap();
    assert!(tree.contains("parking_lot"), "{tree}");
    let is_heavy =
        |line: &str| ["tokio", "tracing", "tower", "http"].iter().any(|n| line.starts_with(n));
    assert!(!tree.lines().any(is_heavy), "{tree}");
}
