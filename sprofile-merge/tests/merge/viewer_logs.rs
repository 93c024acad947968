//! Logs with known contents, for the tests in tests/viewer to open in a browser.

use crate::support::{Folder, Log, MS, PIPE, RUNNING, SLEEP, futex};
use sprofile_format::{
    Band, Event, HeapChange, LockWait, Note, NoteKind, Party, Request, RequestCount, RequestEnd,
    RequestId, SpanId, TaskSample, TraceId,
};
use std::fs;
use std::path::Path;

const MAIN: &str = "_start;main;std::rt::lang_start_internal;job::main";
const RECV: &str = "start_thread;job::pool;std::sync::mpsc::Receiver<T>::recv;syscall";
const LOCK: &str = "job::store;std::sync::Mutex<T>::lock;syscall";
const FOLDER: &str = "/srv/data/imports/nightly/2026/12/24/region-eu-west/partner-feeds/incoming";

fn party(log: &mut Log, stack: &str) -> Party {
    let (at, mut party) = (log.sample(stack, RUNNING), Party::default());
    (party.thread, party.stack, party.context) = (at.thread, at.stack, at.context);
    party
}

/// A job with nested contexts, an idle pool of 84, a healthy poller and a lock that a helper holds.
fn job(pid: u32, day: u64) -> Log {
    let mut log = Log::with("job", pid, |process| {
        process.started_ns += day * 86_400_000 * MS;
        process.tags = vec![("night".into(), day.to_string())];
    });
    for serial in 4..88 {
        log.thread(serial, &format!("pool-{serial}")).block(RECV, futex(0x100));
    }
    for (file, samples) in [("a.csv", 40), ("b.csv", 7), (&format!("{FOLDER}/north.csv"), 5)] {
        log.thread(1, "main").context(&format!("file={file};stage=parse"));
        log.starved(&format!("{MAIN};job::load;job::parse;core::str::from_utf8"), samples, 2);
        log.context(&format!("file={file};stage=load"));
        log.wait(&format!("{MAIN};job::load::{{{{closure}}}};read"), PIPE, 300);
        log.wait(&format!("{MAIN};job::load;job::fetch;csv::Reader::read;read"), PIPE, 700);
        log.thread(2, "poller").context("");
        for _ in 0..8 {
            log.wait("start_thread;job::poll;nanosleep", SLEEP, 50)
                .cpu("start_thread;job::poll", 1);
        }
    }
    let mut wait = LockWait::default();
    (wait.serial, wait.lock, wait.start_ns) = (1, 0x900, log.now_ms * MS);
    (wait.wait_ns, wait.weight_ns) = (400 * MS, 400 * MS);
    wait.holder = party(log.thread(3, "compactor"), "start_thread;job::compact;job::rewrite");
    log.cpu("start_thread;job::compact;job::rewrite", 3);
    log.thread(1, "main").context(&format!("file={FOLDER}/south.csv"));
    wait.waiter = party(&mut log, &format!("{MAIN};{LOCK}"));
    log.wait(&format!("{MAIN};{LOCK}"), futex(0x900), 400);
    log.writer.event(&Event::Lock(wait)).unwrap();
    log.thread(2, "poller").context("").block("start_thread;job::poll;nanosleep", SLEEP);
    log.thread(1, "main").context("retry;file=b.csv");
    log.block(&format!("{MAIN};job::load;job::fetch;csv::Reader::read;read"), PIPE).pass(600);
    log
}

/// The second version takes 13% more CPU time, and so much longer that it takes less per second.
fn version(pid: u32, name: &str, [validate, wait_ms]: [u64; 2]) -> Vec<u8> {
    let mut log = Log::with("job", pid, |it| it.tags = vec![("version".into(), name.into())]);
    log.cpu("job::main;job::decode", 500 + u64::from(pid)).cpu("job::main;job::score", 490);
    log.cpu("job::main;job::validate", validate)
        .wait("job::main;job::save;write", PIPE, wait_ms)
        .exit()
}

fn leak() -> Vec<u8> {
    let (mut log, mut note) = (Log::new("leak", 1), Note::default());
    (note.kind, note.value, note.time_ns) = (NoteKind::HeapInterval, 512 << 10, log.now_ms * MS);
    log.writer.event(&Event::Note(note)).unwrap();
    let leaks = std::iter::repeat_n(("app::main;app::remember", 1 << 20), 60);
    for (stack, bytes) in [("app::main;app::prices", 8 << 20)].into_iter().chain(leaks) {
        let at = log.cpu("app::main;app::work", 2).pass(80).sample(stack, RUNNING);
        let mut change = HeapChange::default();
        (change.time_ns, change.stack, change.thread) = (at.end_ns, at.stack, at.thread);
        (change.allocated, change.live) = (bytes, bytes as i64);
        (change.samples, change.live_samples) = (1, 1);
        log.writer.event(&Event::Heap(change)).unwrap();
    }
    log.pass(100).exit()
}

const TIMER: &str = "tokio::time::sleep::Sleep::poll";
const SOCKET: &str = "tokio::net::tcp::stream::TcpStream::poll_read";
const PERMIT: &str = "tokio::sync::semaphore::Semaphore::acquire";

/// The last `ms` of the requests of one name, or of one of them.
fn pending(log: &mut Log, (name, request): (&str, RequestId), stack: &str, ms: u64) {
    let (at, mut task) = (log.sample(stack, RUNNING), TaskSample::default());
    (task.start_ns, task.end_ns) = (at.end_ns - ms * MS, at.end_ns);
    (task.awaiting_ns, task.queued_ns, task.count) = ((ms - 2) * MS, 2 * MS, (ms / 10) as u32);
    (task.stack, task.context, task.request) = (at.stack, at.context, request);
    task.name = log.writer.string(name).unwrap();
    task.route = task.name;
    log.writer.event(&Event::Task(task)).unwrap();
}

/// One step of the slow request, which ends now, and was pending all along.
fn step(log: &mut Log, name: &str, span: u64, stack: &str) {
    let (mut request, mut end) = (Request::default(), RequestEnd::default());
    request.trace = TraceId(0x4bf9_2f35_77b3_4da6_a3ce_929d_0e0e_4736);
    (request.span, request.parent) = (SpanId(0xa0 + span), SpanId((0x9f + span) * span.min(1)));
    (request.name, request.start_ns) = (log.writer.string(name).unwrap(), (log.now_ms - 839) * MS);
    (end.request, end.duration_ns) = (log.writer.request(request).unwrap(), 839 * MS);
    pending(log, (name, end.request), stack, 839);
    log.writer.event(&Event::RequestEnd(end)).unwrap();
}

/// Twelve seconds of two routes, of which one is slow in the seventh, for want of a permit.
fn service(name: &str, pid: u32) -> Vec<u8> {
    let mut log = Log::new(name, pid);
    log.thread(2, "tokio-runtime-worker");
    for second in 0..12 {
        log.cpu(&format!("start_thread;{name}::route;{name}::render"), 5).pass(900);
        for (route, count, ms) in [("GET /cart", 40, 5), ("GET /health", 2, 1)] {
            let (mut row, is_slow) = (RequestCount::default(), second == 6 && count > 2);
            (row.time_ns, row.name) = (log.now_ms * MS, log.writer.string(route).unwrap());
            (row.band, row.count) = (Band::of(if is_slow { 839 } else { ms } * MS), count);
            row.errors = u64::from(is_slow);
            log.writer.event(&Event::RequestCount(row)).unwrap();
            let (place, ms) = if is_slow { ("checkout", 900) } else { ("price", 10 * count) };
            let stack =
                format!("{name}::cart;{name}::{place};{}", if is_slow { PERMIT } else { SOCKET });
            pending(&mut log, (route, RequestId::NONE), &stack, ms);
        }
        if second == 6 && name == "front" {
            step(&mut log, "GET /cart", 0, &format!("front::cart;front::call;{SOCKET}"));
            step(&mut log, "GET", 1, &format!("front::call;{SOCKET}"));
        } else if second == 6 {
            step(&mut log, "GET /stock", 2, &format!("stock::count;{TIMER}"));
        }
        log.pass(50);
    }
    log.exit()
}

#[test]
fn the_logs_for_the_browser_are_written_and_sound() {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("viewer-logs");
    let files = [
        ("jobs/monday.sprof", job(100, 0).flushed()),
        ("jobs/thursday.sprof", job(200, 3).exit()),
        ("versions/old.sprof", version(1, "1.9", [10, 100])),
        ("versions/new.sprof", version(2, "1.10", [140, 4000])),
        ("leak/leak.sprof", leak()),
        ("service/front.sprof", service("front", 10)),
        ("service/stock.sprof", service("stock", 20)),
    ];
    for (name, bytes) in &files {
        Folder::with(&[("log", bytes)]).out("info log --strict");
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), bytes).unwrap();
    }
}
