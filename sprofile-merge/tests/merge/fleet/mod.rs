//! The agent, and object storage. Everything here listens and connects only on loopback, and any
//! cloud client is given its credentials, so that it looks for none.

mod listening;
mod pushing;
mod reading;
mod s3;
mod tools;
mod uploading;

use crate::support::{Folder, Log, MS, RUNNING};
use prost::Message;
use sprofile_format::{Band, Event, Request, RequestCount, SpanId, TraceId};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

#[track_caller]
fn until(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !is_done() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A different one each time, below those that the kernel hands out, so that it stays free.
fn free_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next =
        || (20_000 + (std::process::id() * 64 + TRIED.fetch_add(1, Relaxed)) % 12_000) as u16;
    std::iter::repeat_with(next)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

/// A child whose output goes to a file, and that is killed when this is dropped.
struct Running {
    child: Child,
    output: tempfile::NamedTempFile,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let output = tempfile::NamedTempFile::new().unwrap();
        let file = || File::options().append(true).open(output.path()).unwrap();
        Self { child: command.stdout(file()).stderr(file()).spawn().unwrap(), output }
    }

    /// An agent for `logs` that has read what is there.
    fn agent(folder: &Folder, args: &str, variables: &[(&str, &str)]) -> Self {
        fs::create_dir_all(folder.path("logs")).unwrap();
        let mut command = folder.command(&format!("agent logs {args}"));
        let agent = Self::start(command.env_clear().envs(variables.iter().copied()));
        agent.wait_for("following logs");
        agent
    }

    fn said(&self) -> String {
        fs::read_to_string(self.output.path()).unwrap()
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        until(text, || {
            assert!(!self.said().starts_with("error:"), "{}", self.said());
            self.said().contains(text)
        });
    }

    /// The address that it printed.
    fn url(&self) -> String {
        self.wait_for("http://127.0.0.1");
        self.said().lines().find(|line| line.starts_with("http://")).unwrap().into()
    }

    fn get(&self, path: &str) -> (u16, Vec<u8>) {
        request(&format!("GET {}{path}", self.url()), "Host: localhost")
    }

    fn signal(&self) {
        let pid = rustix::process::Pid::from_child(&self.child);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    }

    /// Sends `SIGTERM`, and gives the exit status.
    fn stop(&mut self) -> Option<i32> {
        self.signal();
        self.child.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!("{}", self.said());
        }
    }
}

/// The status and body for a line like `GET http://127.0.0.1:80/path`; 0 if nothing listens.
fn request(line: &str, headers: &str) -> (u16, Vec<u8>) {
    let (method, rest) = line.split_once(" http://").unwrap();
    let (address, path) = rest.split_once('/').unwrap();
    let Ok(mut stream) = TcpStream::connect(address) else { return Default::default() };
    let mut reply = Vec::new();
    write!(stream, "{method} /{path} HTTP/1.0\r\n{headers}\r\n\r\n").unwrap();
    stream.read_to_end(&mut reply).unwrap();
    let body = reply.windows(4).position(|four| four == b"\r\n\r\n").unwrap() + 4;
    (String::from_utf8_lossy(&reply[9..12]).parse().unwrap(), reply[body..].to_vec())
}

/// A log that is locked and appended to, as by a recorder.
struct LiveFile(File);

impl LiveFile {
    fn new(folder: &Folder, name: &str) -> Self {
        fs::create_dir_all(folder.path("logs")).unwrap();
        let file = File::create(folder.path(&format!("logs/{name}.sprof"))).unwrap();
        file.lock().unwrap();
        Self(file)
    }

    fn add(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.write_all(bytes).unwrap();
        self
    }
}

impl Drop for LiveFile {
    /// Another test's child may have a copy of the descriptor for an instant.
    fn drop(&mut self) {
        self.0.unlock().unwrap();
    }
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else {
        return Vec::from_iter(path.exists().then(|| path.into()));
    };
    entries.flatten().flat_map(|entry| files_below(&entry.path())).collect()
}

/// The address of a store in the folder.
fn store(folder: &Folder) -> String {
    format!("file://{}", folder.path("store").display())
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// A run of `api` that began so long ago.
fn recent(pid: u32, ago_ms: u64) -> Log {
    Log::with("api", pid, |process| {
        process.started_ns = (now_ms() - ago_ms) * MS;
        process.tags = vec![("app.version".into(), "1.4".into()), ("pid".into(), "x".into())];
    })
}

/// 10 ms in `main;serve` for the span `ab`, and 10 requests of which 2 are slow and fail.
fn serve_requests(log: &mut Log, name: &str) {
    let (mut request, name) = (Request::default(), log.writer.string(name).unwrap());
    (request.trace, request.span, request.name) = (TraceId(0xcd), SpanId(0xab), name);
    let mut sample = log.sample("main;serve", RUNNING);
    (sample.request, sample.cpu_ns) = (log.writer.request(request).unwrap(), 10 * MS);
    log.writer.sample(&sample).unwrap();
    for (ms, count, errors) in [(2, 8, 0), (300, 2, 2)] {
        let mut row = RequestCount::default();
        (row.time_ns, row.band) = (log.now_ms * MS, Band::of(ms * MS));
        (row.name, row.count, row.errors) = (name, count, errors);
        log.writer.event(&Event::RequestCount(row)).unwrap();
    }
}

fn gunzip(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(bytes).read_to_end(&mut plain).unwrap();
    plain
}

/// As much of pprof's format as the tests look at.
#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = "1")]
    types: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<PprofSample>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
}

#[derive(Message)]
struct PprofSample {
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Pair>,
}

#[derive(Message)]
struct Pair {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(uint64, tag = "2")]
    second: u64,
}

impl Pprof {
    fn read(gzipped: &[u8]) -> Self {
        Self::decode(&gunzip(gzipped)[..]).unwrap()
    }

    /// Adds to the sums under `TYPE` and `TYPE LABEL=VALUE`.
    fn add_to(&self, sums: &mut BTreeMap<String, u64>) {
        let text = |id: u64| &self.strings[id as usize];
        for sample in &self.samples {
            let labels =
                sample.labels.iter().map(|it| format!(" {}={}", text(it.first), text(it.second)));
            for label in labels.chain([String::new()]) {
                for (kind, &value) in self.types.iter().zip(&sample.values) {
                    *sums.entry(format!("{}{label}", text(kind.first))).or_default() +=
                        value as u64;
                }
            }
        }
    }
}
