//! Call trees from logs with gaps and wrong clocks, and the filters that choose requests.

use crate::support::{Folder, Log, RUNNING, assert_has, lines};
use serde_json::Value;
use sprofile_format::{Band, Event, Request, RequestCount, RequestEnd, RequestId, SpanId, TraceId};

const MS: u64 = 1_000_000;
const SLOW: u128 = 0xabcdef << 104 | 1;

/// A request that starts `offset_ms` from now, with 10 ms of CPU time in a function of its name.
fn step(log: &mut Log, name: &str, ids: (u128, u64, u64), offset_ms: i64) -> RequestId {
    let mut request = Request::default();
    (request.trace, request.span, request.parent) = (TraceId(ids.0), SpanId(ids.1), SpanId(ids.2));
    request.name = log.writer.string(name).unwrap();
    request.start_ns = log.now_ms.saturating_add_signed(offset_ms) * MS;
    let mut sample = log.sample(name, RUNNING);
    (sample.request, sample.cpu_ns) = (log.writer.request(request).unwrap(), 10 * MS);
    log.writer.sample(&sample).unwrap();
    sample.request
}

fn end(log: &mut Log, request: RequestId, ms: u64, weight: u64) {
    let mut end = RequestEnd::default();
    (end.request, end.duration_ns, end.weight_milli) = (request, ms * MS, weight * 1000);
    log.writer.event(&Event::RequestEnd(end)).unwrap();
}

/// The back service's clock is a minute behind, and the caller of `orphan` is in no log.
fn services() -> Folder {
    let mut front = Log::new("front", 1);
    let root = step(&mut front, "get", (SLOW, 1, 0), 0);
    end(&mut front, root, 500, 1);
    let quick = step(&mut front, "get", (2, 1, 0), 0);
    end(&mut front, quick, 1, 99);
    let mut back = Log::with("back", 2, |process| process.host = "elsewhere".into());
    let query = step(&mut back, "query", (SLOW, 2, 1), -60_000);
    end(&mut back, query, 100, 1);
    let scan = step(&mut back, "scan", (SLOW, 3, 2), -59_990);
    end(&mut back, scan, 50, 1);
    step(&mut front, "orphan", (SLOW, 5, 4), 300);
    Folder::with(&[("front", &front.pass(600).exit()), ("back", &back.pass(600).exit())])
}

fn tree(folder: &Folder, logs: &str) -> Vec<String> {
    let report = folder.json(&format!("requests {logs} --request ABCDEF"));
    let line = |step: &Value| {
        let ms = step["offset_ns"].as_u64().unwrap() / MS;
        format!("{} {} at {ms}", step["depth"], step["request_name"].as_str().unwrap())
    };
    report["trees"][0]["steps"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_tree_survives_skew_an_unsampled_parent_and_a_missing_log() {
    let folder = services();
    let whole = tree(&folder, "front back");
    let mut sorted = whole.clone();
    sorted.sort();
    assert_eq!(
        sorted,
        ["0 get at 0", "1  at 300", "1 query at 200", "2 orphan at 300", "2 scan at 210"]
    );
    assert_eq!(whole[1..3], ["1 query at 200", "2 scan at 210"]);
    assert_eq!(tree(&folder, "back"), ["0  at 0", "1 query at 0", "2 scan at 10"]);
    assert_has(
        &folder.out("requests front back --request abcdef"),
        &["later than its clock", "not sampled"],
    );
    folder.out("front back --request abcdef -o cut.sprof");
    assert_eq!(tree(&folder, "cut.sprof"), whole);
}

#[test]
fn steps_that_are_each_other_s_parents_still_show() {
    let mut log = Log::new("job", 1);
    for (name, span, parent) in [("a", 1, 2), ("b", 2, 1), ("c", 3, 3)] {
        step(&mut log, name, (SLOW, span, parent), 0);
    }
    assert_eq!(tree(&Folder::with(&[("a", &log.exit())]), "a").len(), 3);
}

#[test]
fn counts_and_percentiles_are_weighted() {
    let report = services().json("requests front");
    let get = &report["names"][0];
    let figures =
        ["sampled", "estimated_count", "p90_ns", "longest_ns"].map(|key| get[key].clone());
    assert_eq!(figures, [2, 100, MS, 500 * MS]);
    assert_eq!([0, 1].map(|at| report["slowest"][at]["steps"].clone()), [2, 1]);
}

/// Each half second for 20 s, 90 requests take 1 ms and 10 fail after 300 ms.
pub fn counting(pid: u32) -> Vec<u8> {
    let mut log = Log::new("front", pid);
    let slowest = step(&mut log, "get", (pid.into(), 1, 0), 0);
    end(&mut log, slowest, 301, 1);
    for half in 0..40 {
        for (ms, count, errors) in [(1, 90, 0), (300, 10, 10)] {
            let mut row = RequestCount::default();
            (row.time_ns, row.band) = ((log.now_ms + 500 * half) * MS, Band::of(ms * MS));
            (row.name, row.count, row.errors) = (log.writer.string("get").unwrap(), count, errors);
            log.writer.event(&Event::RequestCount(row)).unwrap();
        }
    }
    log.pass(20_000).exit()
}

#[test]
fn exact_counts_add_up_and_survive_a_rollup() {
    let folder = Folder::with(&[("a", &counting(1)), ("b", &counting(2))]);
    folder.out("a b --resolution 10s -o rolled.sprof");
    let report = folder.json("requests a b --every 10s");
    let get = &report["names"][0];
    let figures = ["count", "errors", "estimated_count", "longest_ns"].map(|key| get[key].clone());
    assert_eq!(figures, [8000, 800, 2, 301 * MS]);
    for (key, truth) in [("p50_ns", MS), ("p90_ns", MS), ("p99_ns", 300 * MS)] {
        assert!(get[key].as_u64().unwrap().abs_diff(truth) <= truth / 50, "{key}: {get}");
    }
    let periods = report["periods"].as_array().unwrap();
    assert_eq!(Vec::from_iter(periods.iter().map(|row| row["count"].clone())), [4000, 4000]);
    let rolled = folder.json("requests rolled.sprof --every 10s");
    assert_eq!((&rolled["names"], &rolled["periods"]), (&report["names"], &report["periods"]));
    assert_eq!(folder.out("dump rolled.sprof").matches("request_count").count(), 8);
    assert_eq!(folder.json("requests a --to +5s")["names"][0]["count"], 1000);
    assert_has(&folder.out("requests a --every 10s"), &["4,000", "Over time", "Every request"]);
}

#[test]
fn a_count_that_would_be_partial_is_left_out() {
    let mut older = Log::new("front", 2);
    let request = step(&mut older, "get", (2, 1, 0), 0);
    end(&mut older, request, 1, 9);
    let folder = Folder::with(&[("a", &counting(1)), ("older", &older.pass(600).exit())]);
    for arguments in ["a older", "a --include get", "a --slower-than 200ms"] {
        let get = &folder.json(&format!("requests {arguments}"))["names"][0];
        assert!(get["count"].is_null() && get["estimated_count"].is_u64(), "{arguments}: {get}");
    }
    assert_has(&folder.out("requests a older"), &["~10", "estimated"]);
}

#[test]
fn a_slow_request_is_kept_whole_in_any_view() {
    let folder = services();
    let slow = folder.folded("front back --slower-than 200ms --service back --by request-name");
    assert_eq!(slow, lines([("query;query", 10), ("scan;scan", 10)]));
    let quick =
        folder.folded(&format!("front back --request 00-{:032x}-{:016x}-01 --by request", 2, 9));
    assert_eq!(quick, lines([(&format!("get {:032x};get", 2), 10)]));
    assert_has(&folder.run("top front --request 123456").err, &["no sampled request matches"]);
    assert_eq!(folder.run("top front --slower-than 200").status, 2);
}
