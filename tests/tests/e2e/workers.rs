//! Tasks that block an executor's worker, and their healthy twins.

use serde_json::Value;
use sprofile_tests::{Host, assert_near, merge_beside};

const FOLLOW: &str = env!("CARGO_BIN_EXE_follow");

/// The findings of blocked workers, and the seconds for which the host says that it blocked.
fn blocked(runtime: &str, work: &str) -> (Vec<Value>, f64) {
    let outcome = Host::new(FOLLOW, &["executor", runtime, work]).run();
    let mut command = merge_beside(FOLLOW);
    let output =
        command.args(["--json", "--no-symbols", "logs"]).current_dir(&outcome.dir).output();
    let summary: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let findings = summary["findings"].as_array().unwrap().iter();
    let found = findings.filter(|finding| finding["kind"] == "blocked_worker");
    (found.cloned().collect(), outcome.number("slept"))
}

/// They mostly sleep, so they run side by side.
fn each(cases: &[(&str, &str)], check: fn(&[Value], f64)) {
    std::thread::scope(|threads| {
        for &(runtime, work) in cases {
            let named = std::thread::Builder::new().name(format!("{runtime} {work}"));
            let body = move || {
                let (found, slept) = blocked(runtime, work);
                check(&found, slept);
            };
            named.spawn_scoped(threads, body).unwrap();
        }
    });
}

#[test]
fn a_blocking_call_is_named_with_no_wrapper() {
    each(&[("current", "blocks"), ("multi", "blocks"), ("smol", "blocks")], |found, slept| {
        let [finding] = found else { panic!("{found:#?}") };
        assert_eq!(finding["function"], "follow::workers::read_settings");
        assert!(finding["wait_kind"] == "sleep" && finding["queued_ns"].is_null(), "{finding}");
        assert!(finding["stack"].to_string().contains("nanosleep"), "{finding}");
        assert_near("blocked", finding["blocked_ns"].as_f64().unwrap() / 1e9, slept, 0.3 * slept);
    });
}

#[test]
fn requests_add_the_route_and_the_time_queued() {
    each(&[("current", "in_request")], |found, slept| {
        let [finding] = found else { panic!("{found:#?}") };
        assert_eq!(finding["request_name"], "GET /settings");
        assert_near("queued", finding["queued_ns"].as_f64().unwrap() / 1e9, slept, 0.5 * slept);
    });
}

#[test]
fn a_long_computation_is_named_when_a_future_queues_behind_it() {
    each(&[("current", "computes"), ("multi", "computes"), ("smol", "computes")], |found, _| {
        let [finding] = found else { panic!("{found:#?}") };
        assert_eq!(finding["function"], "follow::workers::hash_password");
        assert!(finding["wait_kind"].is_null(), "{finding}");
    });
}

#[test]
fn work_that_leaves_the_workers_free_is_no_finding() {
    let runtimes = ["current", "multi", "smol"];
    let mut cases = Vec::from(runtimes.map(|runtime| (runtime, "on_pool")));
    cases.extend([("multi", "in_place"), ("current", "short_polls"), ("current", "yields")]);
    each(&cases, |found, _| assert!(found.is_empty(), "{found:#?}"));
}
