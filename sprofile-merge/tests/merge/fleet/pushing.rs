//! What a receiver gets, and what its replies make the agent do.

use super::{LiveFile, Pprof, Running, gunzip, recent, serve_requests, until};
use crate::memory::change;
use crate::support::{Folder, MS, PIPE, Ran, assert_has};
use prost::Message;
use sprofile_format::{Event, Note, NoteKind};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

/// A request's head and body.
type Got = (String, Vec<u8>);

/// Gives each of `replies` once, as a status with any headers, and a body. Then it takes anything.
pub struct Receiver {
    pub url: String,
    got: Arc<Mutex<Vec<Got>>>,
}

impl Receiver {
    pub fn start(replies: Vec<(&'static str, &'static [u8])>) -> Self {
        let (listener, got) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let receiver =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), got: got.clone() };
        let replies = replies.into_iter().chain(std::iter::repeat(("200 OK", &b""[..])));
        std::thread::spawn(move || {
            for (stream, (status, reply)) in listener.incoming().zip(replies) {
                let (mut stream, mut head) = (BufReader::new(stream.unwrap()), String::new());
                while stream.read_line(&mut head).unwrap() > 2 {}
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
                let mut body = vec![0; length.map_or(0, |it| it.parse().unwrap())];
                stream.read_exact(&mut body).unwrap();
                got.lock().unwrap().push((head, body));
                let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n");
                stream.get_mut().write_all(&[head.as_bytes(), reply].concat()).unwrap();
            }
        });
        receiver
    }

    pub fn got(&self) -> Vec<Got> {
        self.got.lock().unwrap().clone()
    }

    fn series(&self) -> Vec<Series> {
        self.got().iter().flat_map(|(_, body)| Push::decode(&body[..]).unwrap().series).collect()
    }

    fn sums(&self) -> BTreeMap<String, u64> {
        let mut sums = BTreeMap::new();
        self.series().iter().for_each(|it| Pprof::read(&it.samples[0].profile).add_to(&mut sums));
        sums
    }
}

#[derive(Message)]
struct Push {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Raw>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Raw {
    #[prost(bytes, tag = "1")]
    profile: Vec<u8>,
}

#[test]
fn pyroscope_gets_each_sample_once_and_only_the_named_contexts() {
    let (folder, mut log, receiver) =
        (Folder::with(&[]), recent(1, 60_000), Receiver::start(vec![]));
    let mut file = LiveFile::new(&folder, "a");
    file.add(
        &log.cpu("earlier", 9).thread(2, "io").block("read", PIPE).thread(1, "main").flushed(),
    );
    let args = format!("--every 100ms --pyroscope {}/base --context-key tenant", receiver.url);
    let mut agent =
        Running::agent(&folder, &args, &[("SPROFILE_PYROSCOPE_HEADERS", "X-Scope-OrgID=a%20b")]);
    serve_requests(log.context("tenant=acme;user=ada"), "get");
    file.add(&log.cpu("work", 4).pass(960).flushed());
    until("a push", || receiver.sums().contains_key("delay"));

    let mut note = Note::default();
    (note.kind, note.value) = (NoteKind::HeapInterval, 10);
    log.writer.event(&Event::Note(note)).unwrap();
    change(&mut log, ("user=ada", "main;keep"), 900, 100);
    file.add(&log.cpu("work", 2).pass(480).flushed());
    assert_eq!(agent.stop(), Some(0));
    let sums = receiver.sums();
    let keys = ["cpu", "delay", "cpu span_id=00000000000000ab", "cpu context_tenant=acme"];
    assert_eq!(keys.map(|key| sums[key] / MS), [70, 1500, 10, 50]);
    assert_eq!([sums["alloc_space"], sums["inuse_space"]], [900, 100]);

    let series = receiver.series();
    let has_secret = |it: &Series| gunzip(&it.samples[0].profile).windows(3).any(|it| it == b"ada");
    assert!(!series.iter().any(has_secret));
    let labels = |it: &Series| {
        Vec::from_iter(it.labels.iter().map(|it| format!("{}={}", it.name, it.value))).join(" ")
    };
    let expected = "__delta__=false __name__=process_cpu app_version=1.4 host=web1 pid=1 service_name=api tag_pid=x";
    assert!(series.iter().any(|it| labels(it) == expected), "{}", labels(&series[0]));
    let head =
        ["POST /base/push.v1.PusherService/Push ", "application/proto\r", "x-scope-orgid: a b\r"];
    assert_has(&receiver.got()[0].0, &head);
}

#[test]
fn a_profile_past_the_limits_is_split() {
    let (mut log, receiver) = (recent(1, 60_000), Receiver::start(vec![]));
    (0..16_100).for_each(|n| _ = log.cpu(&format!("f{n}"), 1));
    let folder = Folder::with(&[("logs/a.sprof", &log.exit())]);
    folder.out(&format!("agent logs --once --pyroscope {}", receiver.url));
    let sizes =
        receiver.series().into_iter().map(|it| Pprof::read(&it.samples[0].profile).samples.len());
    assert!(sizes.max() <= Some(16_000));
    assert_eq!(receiver.sums()["cpu"], 161_000 * MS);
}

#[test]
fn what_may_be_tried_again_is_sent_again_unchanged() {
    for (option, status) in [("--otlp", "503 Busy\r\nRetry-After: 0"), ("--pyroscope", "500 Oops")]
    {
        let (folder, receiver) = (Folder::with(&[]), Receiver::start(vec![(status, b"")]));
        let mut agent =
            Running::agent(&folder, &format!("--every 100ms {option} {}", receiver.url), &[]);
        LiveFile::new(&folder, "a").add(&recent(1, 0).cpu("main", 1).exit());
        agent.wait_for("works again");
        assert_eq!(agent.stop(), Some(0));
        assert!(matches!(&receiver.got()[..], [first, second] if first == second));
    }
}

#[test]
fn a_refusal_is_final_and_is_told_without_the_secret() {
    let folder = Folder::with(&[("logs/a.sprof", &recent(1, 1000).cpu("main", 1).exit())]);
    let replies: [(_, _, &[u8]); 4] = [
        ("--otlp", "500 Oops", b"\x12\x0eno: opensesame"),
        ("--otlp", "200 OK", b"\x0a\x12\x08\x01\x12\x0eno: opensesame"),
        ("--otlp", "307 Moved\r\nLocation: /elsewhere", b"\x12\x0eno: opensesame"),
        ("--pyroscope", "400 Bad", br#"{"code":"invalid_argument","message":"no: opensesame"}"#),
    ];
    for (option, status, body) in replies {
        let receiver = Receiver::start(vec![(status, body)]);
        let mut command = folder.command(&format!("agent logs --once {option} {}", receiver.url));
        command.env_clear().env("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20opensesame");
        let ran = Ran::from(command.output().unwrap());
        assert_eq!((ran.status, receiver.got().len()), (1, 1));
        assert_has(&ran.err, &["refused a profile", "no: [secret]"]);
    }
}
