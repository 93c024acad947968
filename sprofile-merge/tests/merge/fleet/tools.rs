//! The real tools on the other end. `.ci/steps/fleet.sh` runs these.

use super::listening::profiled;
use super::pushing::Receiver;
use super::{LiveFile, Running, free_port, gunzip, recent, request, serve_requests, until};
use crate::consumers::shell;
use crate::support::{Folder, PIPE, Ran, assert_has};
use serde_json::{Value, json};
use std::fs;
use std::process::Command;

const TOKEN: (&str, &str) = ("SPROFILE_AGENT_TOKEN", "0123456789abcdef");

#[test]
#[ignore = "needs go"]
fn go_tool_pprof_scrapes() {
    let (folder, _file, _) = profiled();
    let agent = Running::agent(&folder, "--listen 0", &[TOKEN]);
    let url = agent.url().replace("//", &format!("//me:{}@", TOKEN.1));
    for (path, parts) in [
        ("profile?from=-5m", ["Type: cpu", "of 500ms total", "300ms 60.00%  early"]),
        ("profile?seconds=1", ["Type: cpu", "Duration: 1s", "of 0 total"]),
        ("block", ["Type: delay", "of 700ms total", "read"]),
        ("heap", ["Type: inuse_space", "of 100B total", "keep"]),
        ("allocs", ["Type: alloc_space", "of 900B total", "keep"]),
        ("profile?from=soon", ["400", "not a time", "failed"]),
    ] {
        let script =
            format!("PPROF_TMPDIR=. go tool pprof -top '{url}debug/pprof/{path}' 2>&1 || true");
        assert_has(&shell(&folder, &script), &parts);
    }
}

#[test]
#[ignore = "needs prometheus"]
fn prometheus_scrapes() {
    let (folder, port) = (Folder::with(&[]), free_port());
    let args = format!("--every 100ms --listen 0 --upload {}", super::store(&folder));
    let agent = Running::agent(&folder, &args, &[TOKEN]);
    let mut log = recent(1, 0);
    serve_requests(&mut log, "GET \"/\\\n");
    LiveFile::new(&folder, "a").add(&log.cpu("main", 24).exit());
    let config = json!({"scrape_configs": [{
        "job_name": "sprofile",
        "scrape_interval": "200ms",
        "authorization": {"credentials": TOKEN.1},
        "static_configs": [{"targets": [agent.url().split('/').nth(2)]}],
    }]});
    fs::write(folder.path("prometheus.yml"), config.to_string()).unwrap();
    let mut server = Command::new("prometheus");
    server.arg(format!("--web.listen-address=127.0.0.1:{port}")).current_dir(folder.path(""));
    let _server = Running::start(&mut server);
    for (query, expected) in [
        ("sum(sprofile_thread_seconds_total)", "0.25"),
        ("histogram_quantile(0.9,sprofile_request_duration_seconds_bucket)", "0.375"),
        ("sprofile_request_errors_total", "2"),
        ("sprofile_agent_unsent_bytes", "0"),
    ] {
        until(query, || {
            let url = format!("GET http://127.0.0.1:{port}/api/v1/query?query={query}");
            let reply: Value =
                serde_json::from_slice(&request(&url, "Host: localhost").1).unwrap_or_default();
            reply["data"]["result"][0]["value"][1] == expected
        });
    }
}

#[test]
#[ignore = "needs opentelemetry-proto"]
fn otlp_decodes_with_its_makers_definitions() {
    let mut log = recent(1, 60_000);
    serve_requests(log.context("tenant=acme;user=ada"), "get");
    crate::memory::change(
        log.cpu("main;work", 3).wait("main;read", PIPE, 70),
        ("", "main;keep"),
        900,
        100,
    );
    let (folder, receiver) =
        (Folder::with(&[("logs/a.sprof", &log.exit())]), Receiver::start(vec![]));
    folder.out("logs -o file.otlp");
    folder.out(&format!("agent logs --once --otlp {} --context-key tenant", receiver.url));
    let [(head, body)] = &receiver.got()[..] else { panic!("not one request") };
    assert_has(
        head,
        &["POST /v1development/profiles ", "application/x-protobuf", "content-encoding: gzip"],
    );
    fs::write(folder.path("pushed.otlp"), gunzip(body)).unwrap();

    let [file, pushed] =
        ["file", "pushed"].map(|it| shell(&folder, &format!("python $HERE/otlp.py {it}.otlp")));
    for text in [&file, &pushed] {
        assert_has(
            text,
            &[
                "app.version=1.4 host.name=web1 pid=x process.pid=1 service.instance.id=",
                "service.name=api\n",
                "cpu 30000000 nanoseconds main;work context.tenant=acme",
                "off_cpu 70000000 nanoseconds main;read",
                "allocated_space 900 bytes main;keep",
                "000000000000000000000000000000cd-00000000000000ab\n",
            ],
        );
    }
    assert_has(&file, &["context.user=ada", "inuse_space 100 bytes main;keep", "thread.id=1"]);
    assert!(!pushed.contains("context.user"));
}

fn stripped() -> (Folder, String) {
    let build = "build -g -O1 -fno-optimize-sibling-calls -o syms/app; strip -o app syms/app";
    crate::symbols::recorded(build, "", &[0xab, 0xcd, 1, 2, 3, 4, 5, 6])
}

#[test]
#[ignore = "needs debuginfod, and root"]
fn debuginfod_names_a_stripped_program() {
    let ((folder, _), merge) = (stripped(), env!("CARGO_BIN_EXE_sprofile-merge"));
    // The server can listen only on all addresses, so it gets a network that has only loopback.
    let script = format!(
        "set -e; ip link set lo up; unset DEBUGINFOD_URLS
        debuginfod -d :memory: -p 8002 -F syms >server.log 2>&1 &
        trap 'kill $!' EXIT
        export DEBUGINFOD_URLS=http://127.0.0.1:8002/ DEBUGINFOD_CACHE_PATH=$PWD/cache
        curl -sf -o found --retry 60 --retry-delay 1 --retry-all-errors \
            ${{DEBUGINFOD_URLS}}buildid/abcd010203040506/debuginfo
        {merge} a.sprof --format folded
        DEBUGINFOD_URLS= {merge} a.sprof --format folded"
    );
    fs::write(folder.path("run.sh"), script).unwrap();
    assert_eq!(shell(&folder, "unshare --net sh run.sh"), "outer;inner 10000\n".repeat(2));
}

#[test]
fn what_a_debuginfod_lacks_or_gets_wrong_is_not_used() {
    let (folder, unnamed) = stripped();
    let run = |receiver: &Receiver, cache: &str| {
        let mut command = folder.command("a.sprof --format folded");
        command.env("DEBUGINFOD_URLS", receiver.url.replace("//", "//me:hunter2@"));
        let ran =
            Ran::from(command.env("DEBUGINFOD_CACHE_PATH", folder.path(cache)).output().unwrap());
        assert!(ran.out.starts_with(&unnamed) && !ran.err.contains("hunter2"), "{ran:?}");
        ran.err
    };
    assert_has(
        &run(&Receiver::start(vec![("200 OK", b"a page")]), "one"),
        &["it sent another file"],
    );
    assert!(super::files_below(&folder.path("one")).is_empty());

    let lacking = Receiver::start(vec![("404 Not Found", b""); 2]);
    assert!(![(); 2].map(|()| run(&lacking, "two")).concat().contains("debuginfod"));
    assert_eq!(lacking.got().len(), 2, "it asks once for each kind of file");
}
