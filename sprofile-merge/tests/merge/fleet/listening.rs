//! `/metrics` and `/debug/pprof`.

use super::{LiveFile, Pprof, Running, recent, request, serve_requests, until};
use crate::memory::change;
use crate::support::{Folder, Log, MS, PIPE, assert_has};
use std::collections::BTreeMap;

fn metrics(agent: &Running) -> String {
    String::from_utf8(agent.get("metrics").1).unwrap()
}

fn pull(agent: &Running, path: &str) -> BTreeMap<String, u64> {
    let ((status, body), mut sums) = (agent.get(&format!("debug/pprof/{path}")), BTreeMap::new());
    assert_eq!(status, 200, "{}", String::from_utf8_lossy(&body));
    Pprof::read(&body).add_to(&mut sums);
    sums
}

#[test]
fn counters_hold_exactly_what_was_recorded_since_the_start() {
    let (folder, mut log) = (Folder::with(&[]), recent(1, 60_000));
    let mut file = LiveFile::new(&folder, "a");
    file.add(&log.cpu("earlier", 9).thread(2, "io").block("read", PIPE).pass(700).flushed());
    let agent = Running::agent(&folder, "--every 100ms --listen 0", &[]);
    let wait_for = |line: &str| until(line, || metrics(&agent).contains(&format!("{line}\n")));
    let state = |state: &str, value| {
        format!("sprofile_thread_seconds_total{{service=\"api\",state=\"{state}\"}} {value}")
    };
    wait_for(&state("running", 0.0));

    serve_requests(log.thread(1, "main"), "GET \"/\"\n");
    // A chunk may be seen before all of it has been written.
    let bytes = log.starved("work", 4, 15).pass(900).flushed();
    file.add(&bytes[..bytes.len() - 5]);
    wait_for(&state("sleeping", 1.0));
    file.add(&bytes[bytes.len() - 5..]).add(&log.pass(1500).flushed());
    wait_for(&state("sleeping", 2.5));
    let request = r#"{service="api",request="GET \"/\"\\n""#;
    assert_has(
        &metrics(&agent),
        &[
            &state("running", 0.05),
            &state("ready", 0.06),
            &format!("_bucket{request},le=\"0.0025\"}} 8\n"),
            &format!("_bucket{request},le=\"0.5\"}} 10\n"),
            &format!("sprofile_request_errors_total{request}}} 2\n"),
            "sprofile_resident_bytes{service=\"api\"} 8388608\n",
            "sprofile_processes{service=\"api\"} 1\n",
        ],
    );
    drop(file);
    wait_for("sprofile_processes{service=\"api\"} 0");
}

#[test]
fn logs_that_turn_up_late_or_again_are_not_counted_as_new() {
    let folder = Folder::with(&[]);
    let agent = Running::agent(&folder, "--every 100ms --listen 0", &[]);
    let running = || {
        metrics(&agent)
            .lines()
            .find_map(|line| Some(line.split_once("\"running\"} ")?.1.to_owned()))
    };
    LiveFile::new(&folder, "old").add(&recent(1, 60_000).cpu("main", 100).exit());
    LiveFile::new(&folder, "new").add(&recent(2, 0).cpu("main", 25).exit());
    until("the new log", || running().as_deref() == Some("0.25"));
    std::fs::rename(folder.path("logs"), folder.path("away")).unwrap();
    until("the service to go", || running().is_none());
    std::fs::rename(folder.path("away"), folder.path("logs")).unwrap();
    until("it to be back", || running().is_some());
    assert_eq!(running().unwrap(), "0");
}

#[test]
fn findings_are_counted_by_kind() {
    let mut log = recent(1, 60_000);
    log.context("file=feed")
        .wait("main;load;read", PIPE, 5000)
        .context("file=a")
        .cpu("main;load", 20);
    let folder = Folder::with(&[("logs/a.sprof", &log.exit())]);
    let kind = &folder.json("logs")["findings"][0]["kind"];
    let page = metrics(&Running::agent(&folder, "--listen 0", &[]));
    assert_has(&page, &[&format!("sprofile_findings{{service=\"api\",kind={kind}}} 1\n")]);
    assert!(!page.contains("feed"));
}

#[test]
fn labels_are_bounded_and_totals_stay_whole() {
    let folder = Folder::with(&[]);
    let agent = Running::agent(&folder, "--every 100ms --listen 0", &[]);
    let logs = (0..120).flat_map(|pid| {
        let mut log =
            Log::with(&format!("s{pid}"), pid + 1, |it| it.started_ns = super::now_ms() * MS);
        (0..10).for_each(|name| serve_requests(&mut log, &format!("r{pid}-{name}")));
        log.pass(10).exit()
    });
    LiveFile::new(&folder, "a").add(&Vec::from_iter(logs));
    let values = |name: &str| {
        let page = metrics(&agent);
        let lines = page.lines().filter(|line| line.starts_with(name));
        Vec::from_iter(lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()))
    };
    until("every request", || {
        values("sprofile_request_duration_seconds_count").iter().sum::<u64>() == 12_000
    });
    assert_eq!(values("sprofile_processes").len(), 101);
    assert!(values("sprofile_request_errors_total").len() <= 601);
}

/// A running process that began a minute ago, and an earlier one.
pub fn profiled() -> (Folder, LiveFile, u64) {
    let mut log = recent(1, 60_000);
    let start_ms = log.now_ms;
    let folder =
        Folder::with(&[("logs/old.sprof", &recent(2, 90_000).wait("old", PIPE, 70).exit())]);
    log.context("tenant=acme;user=ada").cpu("main;early", 30).wait("main;read", PIPE, 700);
    change(&mut log, ("user=ada", "main;keep"), 900, 100);
    let mut file = LiveFile::new(&folder, "a");
    file.add(&log.pass(1000).rotate());
    change(&mut log, ("user=ada", "main;keep"), 0, 100);
    file.add(&log.cpu("main;late", 20).flushed());
    (folder, file, start_ms)
}

#[test]
fn profiles_have_the_sums_that_go_would_give() {
    let (folder, _file, start_ms) = profiled();
    let agent = Running::agent(&folder, "--listen 0 --context-key tenant", &[]);
    let all = pull(&agent, "profile?from=-5m");
    assert_eq!(
        [all["cpu"], all["samples"], all["cpu context_tenant=acme"]],
        [500 * MS, 50, 300 * MS]
    );
    assert!(!format!("{all:?}").contains("ada"));
    assert_eq!(pull(&agent, &format!("profile?from={start_ms}&seconds=1"))["cpu"], 300 * MS);
    assert_eq!(pull(&agent, &format!("profile?from={}", start_ms + 1500))["cpu"], 200 * MS);
    assert_eq!(pull(&agent, "block")["delay"], 700 * MS);
    assert_eq!(pull(&agent, "block?from=-5m&process=2")["delay"], 70 * MS);
    let heap = pull(&agent, "heap?gc=1");
    assert_eq!([heap["alloc_space"], heap["inuse_space"]], [900, 100]);
    assert_eq!(pull(&agent, "allocs"), heap);
    assert!(pull(&agent, "heap?service=none").is_empty());
    for bad in ["seconds=0", "seconds=1.5", "from=soon", "from=-1m&to=-2m", "second=1", "debug=1"] {
        assert_eq!(agent.get(&format!("debug/pprof/profile?{bad}")).0, 400, "{bad}");
    }
}

#[test]
fn seconds_gives_a_stretch_of_that_length_from_about_now() {
    // It is blocked from long before now until long after.
    let bytes = recent(1, 60_000).block("read", PIPE).pass(600_000).flushed();
    let folder = Folder::with(&[("logs/a.sprof", &bytes)]);
    assert_eq!(
        pull(&Running::agent(&folder, "--listen 0", &[]), "block?seconds=1")["delay"],
        1000 * MS
    );
}

#[test]
fn it_answers_only_those_who_may_ask() {
    let folder = Folder::with(&[]);
    let open = Running::agent(&folder, "--listen 0", &[]);
    let guarded =
        Running::agent(&folder, "--listen 0", &[("SPROFILE_AGENT_TOKEN", "0123456789abcdef")]);
    for (agent, headers, status) in [
        (&open, "Host: localhost:9", 200),
        (&open, "Host: other.invalid", 403),
        (&guarded, "Host: localhost", 401),
        (&guarded, "Authorization: Bearer 0123456789abcdeF", 401),
        (&guarded, "Host: pod.invalid\r\nAuthorization: Bearer 0123456789abcdef", 200),
        (&guarded, "Authorization: Basic eDowMTIzNDU2Nzg5YWJjZGVm", 200),
    ] {
        assert_eq!(request(&format!("GET {}metrics", agent.url()), headers).0, status, "{headers}");
    }
    assert_eq!(request(&format!("POST {}metrics", open.url()), "Host: localhost").0, 405);
    assert_eq!(open.get("debug/pprof/goroutine").0, 404);
}
