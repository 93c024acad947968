//! The report's summary, and the server's guards. tests/viewer drives the page in a browser.

use crate::support::{Folder, Log, MS, PIPE, RUNNING, assert_has, batch_job};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use sprofile_format::{Event, Request, RequestEnd, SpanId, TraceId};
use std::collections::BTreeMap;
use std::io::Read;

/// A summary, read as the page reads it.
struct Summary {
    head: Value,
    columns: BTreeMap<String, Vec<u64>>,
}

impl Summary {
    fn in_report(html: &str) -> Self {
        let text = html.split("type=\"text/plain\">").nth(1).unwrap().split('<').next().unwrap();
        Self::read(&BASE64_STANDARD.decode(text).unwrap())
    }

    fn read(compressed: &[u8]) -> Self {
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(compressed).read_to_end(&mut bytes).unwrap();
        let (json, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').unwrap());
        let (head, layout): (Value, Vec<(String, String, usize)>) =
            serde_json::from_slice(json).unwrap();
        let varint = |bytes: &[u8]| bytes.iter().rfold(0, |n, byte| n << 7 | u64::from(byte & 127));
        let mut numbers = rest[1..].split_inclusive(|byte| *byte < 128).map(varint);
        let columns = layout.into_iter().map(|(name, coding, count)| {
            let raw = Vec::from_iter(numbers.by_ref().take(count));
            let step = |last: &mut i64, n: &u64| {
                *last += (n >> 1) as i64 ^ -((n & 1) as i64);
                Some(*last as u64)
            };
            let column = match coding.as_str() {
                "decimal" => raw.chunks(2).map(|n| 10_u64.pow(n[0] as u32) * n[1]).collect(),
                "delta" => raw.iter().scan(0, step).collect(),
                _ => raw,
            };
            (name, column)
        });
        Self { head, columns: columns.collect() }
    }

    /// The nanoseconds of a table's rows of a measure, by its `nodes` column's stack, as folded lines.
    fn stacks(&self, table: &str, nodes: &str, measure: &str) -> BTreeMap<String, u64> {
        let column = |name| &self.columns[&format!("{table}.{name}")];
        let mut sums = BTreeMap::new();
        for (at, &value) in column("value").iter().enumerate() {
            let its = &self.head["states"][column("state")[at] as usize];
            if its["measure"] != measure {
                continue;
            }
            let stack = column(nodes)[at] as usize;
            let (mut node, mut names) = (self.columns["stacks.node"][stack] as usize, Vec::new());
            while node != 0 {
                let label = self.columns["frames.label"][node] as usize;
                names.insert(0, self.head["functions"]["names"][label].as_str().unwrap());
                node = self.columns["frames.parent"][node] as usize;
            }
            *sums.entry(names.join(";")).or_default() += value;
        }
        sums
    }
}

fn in_ms(sums: BTreeMap<String, u64>) -> BTreeMap<String, u64> {
    sums.into_iter().map(|(stack, ns)| (stack, ns / MS)).collect()
}

#[test]
fn a_small_report_has_every_stack_exactly() {
    let folder = batch_job();
    let summary = Summary::in_report(&folder.out(". --format html --boilerplate show"));
    assert_eq!(summary.head["thinning"], Value::Null);
    assert_eq!(in_ms(summary.stacks("cells", "stack", "cpu")), folder.folded("."));
    assert_eq!(in_ms(summary.stacks("byStack", "id", "cpu")), folder.folded("."));
}

/// Far more cells than a 1 MB report holds: 3 processes of 200 threads, in 400 stacks.
fn fleet() -> Folder {
    let process = |pid: u32| {
        let (mut log, mut rng) = (Log::new("api", pid), fastrand::Rng::with_seed(pid.into()));
        let mut bytes = Vec::new();
        for step in 0..20_000 {
            let worker = rng.u32(1..=200);
            log.thread(worker, &format!("worker-{worker}"));
            match rng.u32(0..8) {
                0 => log.wait("main;fetch", PIPE, 20),
                1..3 => log.cpu("main;hot", 1),
                _ => log.cpu(&format!("main;cold;f{}", rng.u32(0..400)), 1),
            };
            if step % 5000 == 4999 {
                bytes.extend(log.rotate());
            }
        }
        [bytes, log.exit()].concat()
    };
    Folder::with(&[("a.sprof", &process(1)), ("b.sprof", &process(2)), ("c.sprof", &process(3))])
}

#[test]
fn a_thinned_report_keeps_its_totals_and_says_so() {
    let folder = fleet();
    let ran = folder.run(". --format html --max-size 1MB -j 1");
    assert!(ran.out.len() < 1_000_000, "{}", ran.out.len());
    assert_has(&ran.err, &["Detail is thinned", "share a lane", "weighted sample", "serve"]);
    assert!(ran.out == folder.out(". --format html --max-size 1MB -j 3"), "it depends on threads");

    let (summary, truth) = (Summary::in_report(&ran.out), folder.folded("."));
    assert_eq!(in_ms(summary.stacks("byStack", "id", "cpu")), truth);
    let cells = summary.stacks("cells", "stack", "cpu");
    assert_eq!(cells.values().sum::<u64>(), truth.values().sum::<u64>() * MS);
    let waited = folder.folded(". --measure wait")["main;fetch"] * MS;
    assert_eq!(summary.stacks("cells", "stack", "wait")["main;fetch"], waited);
    let error = cells["main;hot"] as f64 / (truth["main;hot"] * MS) as f64 - 1.0;
    assert!(error != 0.0 && error.abs() < 0.03, "{error}");
}

/// A request of `ms` that has 1 ms of CPU time in each of so many stacks, in each of 20 pools.
fn serve_request(log: &mut Log, trace: u128, ms: u64, stacks: u32) {
    let mut request = Request::default();
    (request.trace, request.span) = (TraceId(trace << 104), SpanId(1));
    (request.name, request.start_ns) = (log.writer.string("get").unwrap(), log.now_ms * MS);
    let mut end = RequestEnd::default();
    (end.request, end.duration_ns) = (log.writer.request(request).unwrap(), ms * MS);
    for (worker, stack) in (1..=20_u8).flat_map(|w| (0..stacks).map(move |stack| (w, stack))) {
        log.thread(worker.into(), &"x".repeat(worker.into()));
        let mut sample = log.sample(&format!("main;cold;f{stack}"), RUNNING);
        (sample.request, sample.cpu_ns) = (end.request, MS);
        log.writer.sample(&sample).unwrap();
    }
    log.writer.event(&Event::RequestEnd(end)).unwrap();
}

#[test]
fn a_thinned_report_has_all_of_a_requests_samples_or_none() {
    let (folder, mut log) = (fleet(), Log::new("front", 4));
    serve_request(&mut log, 0xaaaaaa, 900, 700);
    serve_request(log.pass(900), 0xbbbbbb, 200, 3);
    std::fs::write(folder.path("d.sprof"), log.pass(200).exit()).unwrap();
    let summary = Summary::in_report(&folder.out(". --format html --max-size 1MB"));
    assert_eq!(summary.head["sampled"], true);
    let [huge, small] = [0, 1].map(|at| &summary.head["requests"]["slowest"][at]);
    assert_eq!((&huge["duration"], &huge["cells"]), (&(900 * MS).into(), &Value::Null));
    assert_eq!(small["cells"], serde_json::json!([0, summary.columns["traced.value"].len()]));
    let stacks = in_ms(summary.stacks("traced", "stack", "cpu"));
    assert_eq!(stacks, folder.folded(". --request bbbbbb"));
    assert_eq!(stacks["main;cold;f2"], 20);
}

#[test]
fn rare_stacks_fold_into_a_named_frame_under_their_callers() {
    let mut text = String::from("main;hot 900000\n");
    (0..20_000).for_each(|n| text += &format!("main;cold;f{n} {}\n", 1 + n % 2));
    let folder = Folder::with(&[("many.folded", text.as_bytes())]);
    let summary = Summary::in_report(&folder.out("many.folded --format html --max-size 1MB"));
    let stacks = summary.stacks("byStack", "id", "cpu");
    assert_eq!((stacks["main;hot"], stacks["main;cold;[thinned]"]), (900 * MS, 10 * MS));
    assert_eq!(stacks.values().sum::<u64>(), 930 * MS);
}

#[test]
fn folded_stacks_open_in_any_measure() {
    let text = "\u{feff}main;a b 1500\r\n\r\nmain;c\t2\rmain;a b 500";
    let folder = Folder::with(&[("x.folded", text.as_bytes()), ("bad.folded", b"a 1\nb 1,5\n")]);
    for (measure, unit) in [("cpu", 1000), ("live", 1)] {
        let html = folder.out(&format!("x.folded x.folded --format html -m {measure}"));
        let stacks = Summary::in_report(&html).stacks("cells", "stack", measure);
        assert_eq!(stacks, [("main;a b".into(), 2000 * unit), ("main;c".into(), 2 * unit)].into());
    }
    std::fs::write(folder.path("none.FOLDED"), "\n").unwrap();
    assert_has(&folder.run("none.FOLDED -o bad.html").err, &["has no stacks"]);
    let ran = folder.run("bad.folded -o bad.html");
    assert_has(&ran.err, &["bad.folded", "line 2", "plain number"]);
    assert!(ran.status == 1 && !folder.path("bad.html").exists());
}

#[test]
fn gaps_and_abrupt_ends_reach_the_page() {
    let mut log = Log::new("api", 7);
    log.cpu("main", 5).pass(5000).cpu("main", 5);
    let folder = Folder::with(&[("a.sprof", &log.flushed())]);
    let process = &Summary::in_report(&folder.out(". --format html")).head["processes"][0];
    let gap = |end: usize| process["gaps"][0][end].as_u64().unwrap();
    assert_eq!((gap(1) - gap(0), process["ending"].as_str()), (4990, Some("abrupt")));
}

#[test]
fn a_report_says_only_what_its_own_filters_turn_up() {
    let ran = batch_job().run(". -o r.html");
    assert_eq!((ran.status, &*ran.err), (0, ""));
    assert_has(&batch_job().run(". -o r.html --context none").err, &["no context matches none"]);
    assert_has(&batch_job().run(". -o r.html --by host,request").err, &["--by request-name"]);
}

#[cfg(feature = "serve")]
mod serve {
    use super::*;
    use crate::support::START_MS;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpStream;
    use std::process::{Child, Stdio};

    struct Server {
        child: Child,
        address: String,
        token: String,
    }

    impl Server {
        fn start(folder: &Folder) -> Self {
            Self::of(&mut folder.command("serve . --no-open"))
        }

        fn of(command: &mut std::process::Command) -> Self {
            let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
            let url = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
            let parts = Vec::from_iter(url.split('/'));
            Self { child, address: parts[2].into(), token: parts[3].into() }
        }

        /// The status and the body.
        fn send(&self, head: &str) -> (u16, Vec<u8>) {
            let (mut stream, mut reply) = (TcpStream::connect(&self.address).unwrap(), Vec::new());
            stream
                .write_all(format!("{head}\r\n\r\n").replace("TOKEN", &self.token).as_bytes())
                .unwrap();
            stream.read_to_end(&mut reply).unwrap();
            let body = reply.windows(4).position(|four| four == b"\r\n\r\n").unwrap() + 4;
            (String::from_utf8_lossy(&reply[9..12]).parse().unwrap(), reply[body..].to_vec())
        }

        fn get(&self, path: &str) -> (u16, Vec<u8>) {
            self.send(&format!("GET {path} HTTP/1.1\r\nHost: {}", self.address))
        }

        fn cpu(&self, parameters: &str) -> BTreeMap<String, u64> {
            let summary = Summary::read(&self.get(&format!("/TOKEN/summary?{parameters}")).1);
            in_ms(summary.stacks("cells", "stack", "cpu"))
        }
    }

    impl Drop for Server {
        fn drop(&mut self) {
            let _ = (self.child.kill(), self.child.wait());
        }
    }

    #[test]
    fn it_answers_only_its_own_page() {
        let folder = Folder::with(&[("a.sprof", &Log::new("api", 1).cpu("main", 1).exit())]);
        let (server, other) = (Server::start(&folder), Server::start(&folder));
        assert!(server.address.starts_with("127.0.0.1:"));
        assert!(server.token.len() == 32 && server.token != other.token);
        for (path, status) in [
            ("/TOKEN/", 200),
            ("/", 403),
            ("/summary", 403),
            (&format!("/{}/summary", other.token), 403),
            ("/TOKEN/a.sprof", 404),
            ("/TOKEN/../a.sprof", 404),
            ("/TOKEN/summary?from=soon", 400),
            ("/TOKEN/summary?from=9s&to=1s", 400),
            ("/TOKEN/summary?from=1000000000&to=1000000000", 400),
            ("/TOKEN/summary?to=18446744073709551615", 400),
            ("/TOKEN/summary?process=none", 400),
        ] {
            assert_eq!(server.get(path).0, status, "{path}");
        }
        for (head, status) in [
            ("GET /TOKEN/ HTTP/1.1\r\nHost: localhost:9", 200),
            ("GET /TOKEN/ HTTP/1.1\r\nHost: localhost.invalid", 403),
            ("GET /TOKEN/ HTTP/1.1\r\nHost: localhost\r\nHost: other.invalid", 403),
            ("GET /TOKEN/ HTTP/1.0", 403),
            ("POST /TOKEN/ HTTP/1.1\r\nHost: localhost", 405),
            ("\u{1}", 400),
        ] {
            assert_eq!(server.send(head).0, status, "{head}");
        }
        let port = server.address.rsplit(':').next().unwrap();
        assert_has(
            &folder.run(&format!("serve . --no-open --port {port}")).err,
            &["another --port"],
        );
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn the_browser_gets_the_token_from_a_private_file() {
        use std::os::unix::fs::{MetadataExt, symlink};
        let folder = Folder::with(&[("a.sprof", &Log::new("api", 1).cpu("main", 1).exit())]);
        // This browser links the file that it is given into the folder.
        symlink("/bin/ln", folder.path("xdg-open")).unwrap();
        std::fs::create_dir(folder.path("tmp")).unwrap();
        let mut command = folder.command("serve a.sprof");
        let server =
            Server::of(command.env("PATH", folder.path("")).env("TMPDIR", folder.path("tmp")));
        let given = (0..2000).find_map(|_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            let mut files = folder.path("").read_dir().unwrap().map(|entry| entry.unwrap().path());
            files.find(|path| path.extension().is_some_and(|end| end == "html"))
        });
        let given = given.expect("the browser was given a file");
        assert!(!given.to_str().unwrap().contains(&server.token));
        assert_eq!(given.metadata().unwrap().mode() & 0o077, 0);
        let url = format!("url=http://{}/{}/", server.address, server.token);
        assert_has(&std::fs::read_to_string(given).unwrap(), &[&url]);
        let left = || folder.path("tmp").read_dir().unwrap().count();
        assert_eq!((server.get("/").0, left()), (403, 1));
        assert_eq!((server.get("/TOKEN/").0, left()), (200, 0));
    }

    #[test]
    fn it_cuts_ranges_as_the_command_does_and_follows_growth() {
        let mut log = Log::new("api", 1);
        let folder = Folder::with(&[("a.sprof", &log.cpu("early", 10).cpu("late", 10).rotate())]);
        let server = Server::start(&folder);
        let range = format!("from={}&to={}", START_MS + 55, START_MS + 125);
        assert_eq!(server.cpu(&range), folder.folded(". --from 55ms --to 125ms"));
        assert_eq!(server.cpu("").len(), 2);

        let version = server.get("/TOKEN/version");
        assert_eq!(server.get("/TOKEN/version"), version);
        std::fs::write(folder.path("b.sprof"), log.cpu("latest", 3).exit()).unwrap();
        assert_ne!(server.get("/TOKEN/version"), version);
        assert_eq!(server.cpu("")["latest"], 30);
    }

    #[test]
    fn an_answer_is_the_commands_json_within_what_is_served() {
        let folder = batch_job();
        let server =
            Server::of(&mut folder.command("serve . --no-open --exclude parse --from 50ms"));
        let answer = |question: &str| -> Value {
            serde_json::from_slice(&server.get(&format!("/TOKEN/answer?{question}")).1).unwrap()
        };
        let told =
            folder.json("waits . -n 0 --exclude parse --from 50ms --process 200 --hide load");
        assert_eq!(told["rows"][0]["function"], "job::main");
        assert_eq!(answer("view=waits&process=200&hide=load")["rows"], told["rows"]);
        for (question, error) in [
            ("view=dump", "the views are"),
            ("view=hang&include=%28", "regular expression"),
            ("view=diff&before=x", "give a range"),
            ("view=diff&before=..1s&after=1s..&measure=size", "the measures are"),
            ("view=waits&to=1000000000", "outside those shown"),
        ] {
            assert_has(answer(question)["error"].as_str().unwrap(), &[error]);
        }
    }
}

#[test]
fn a_folded_line_with_two_numbers_is_refused() {
    // Digits in groups, and the two columns of a differential file.
    for text in ["main;a 7\nmain;b 1 500\n", "main;a 7\nmain;b\t100\t200\n"] {
        let ran = Folder::with(&[("x.folded", text.as_bytes())]).run("x.folded --format html");
        assert!(ran.status == 1 && ran.err.contains("line 2 ends in two numbers"), "{ran:?}");
    }
}
