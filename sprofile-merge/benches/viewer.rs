//! Writes a day of logs from a made-up fleet, and has `tests/viewer/benchmark.js` time the viewer
//! on them: `cargo bench -p sprofile-merge --bench viewer`.

use fastrand::Rng;
use sprofile_format::{
    Activity, ContextId, Ending, EpochId, Error, Event, Frame, Memory, Note, NoteKind, Process,
    RunId, Sample, StackId, State, Target, Thread, Tick, Writer,
};
use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;
use std::process::{Command, ExitCode};

const PROCESSES: u64 = 100;
const THREADS: usize = 16;
const SECONDS: u64 = 86_400;
const EPOCH_SECONDS: u64 = 900;
const SECOND: u64 = 1_000_000_000;
/// 2026-12-24 00:00:00 UTC.
const START: u64 = 1_798_070_400 * SECOND;
const SERVICES: [&str; 4] = ["api", "billing", "indexer", "search"];
/// For each service.
const STACKS: usize = 2000;
const TENANTS: usize = 300;

type Log = Writer<BufWriter<File>>;
/// The innermost frame, the system call and its target.
type Wait = (&'static str, &'static str, Target);

const WAITS: [Wait; 6] = [
    ("crossbeam_channel::Receiver::recv", "futex", Target::Futex),
    ("std::thread::JoinHandle::join", "futex", Target::Futex),
    ("mio::Poll::poll", "epoll_wait", Target::Futex),
    ("std::net::TcpStream::read", "recvfrom", Target::Socket),
    ("std::sync::Mutex::lock", "futex", Target::Futex),
    ("std::fs::File::sync_all", "fsync", Target::File),
];

/// Favours low numbers, as real profiles do.
fn skewed(rng: &mut Rng, limit: usize) -> usize {
    (rng.f64().powi(3) * limit as f64) as usize
}

fn stacks_of(service: &str, rng: &mut Rng) -> Vec<Vec<String>> {
    let modules = ["http", "auth", "query", "plan", "cache", "store", "codec", "index", "rank"];
    let verbs = ["handle", "parse", "resolve", "lookup", "merge", "encode", "scan", "check"];
    let leaves = ["alloc::vec::Vec<T>::push", "core::str::from_utf8", "serde_json::de::from_slice"];
    let mut stack = || {
        let (mut frames, mut seed) = (vec![format!("{service}::worker::run")], service.len());
        for depth in 0..rng.usize(4..18) {
            seed = seed.wrapping_mul(31).wrapping_add(skewed(rng, 3)) % 9973;
            let (module, verb) = (modules[(depth + seed % 2) % 9], verbs[seed / 2 % 8]);
            frames.push(format!("{service}::{module}::{verb}_{}", seed % 7));
        }
        frames.extend(leaves.get(rng.usize(0..6)).map(|&leaf| leaf.to_owned()));
        frames
    };
    (0..STACKS).map(|_| stack()).collect()
}

fn define(log: &mut Log, frames: &[impl AsRef<str>]) -> Result<StackId, Error> {
    frames.iter().try_fold(StackId::NONE, |caller, name| {
        let mut frame = Frame::default();
        frame.function = log.string(name.as_ref())?;
        let frame = log.frame(frame)?;
        log.stack(caller, frame)
    })
}

fn activity(log: &mut Log, state: State, call: &str, target: Target) -> Result<Sample, Error> {
    let (mut activity, mut sample) = (Activity::default(), Sample::default());
    (activity.state, activity.syscall) = (state, log.string(call)?);
    activity.target = if call == "epoll_wait" { Target::default() } else { target };
    sample.activity = log.activity(activity)?;
    Ok(sample)
}

/// One epoch of a process with a main thread, two for I/O and 13 workers. Returns its samples.
fn epoch(log: &mut Log, number: u64, from: u64, stacks: &[Vec<String>]) -> Result<u64, Error> {
    let (mut rng, service) = (Rng::with_seed(number << 32 | from), SERVICES[number as usize % 4]);
    let mut threads = Vec::new();
    for (serial, name) in (1..).zip(
        ["main", "io-0", "io-1"]
            .map(String::from)
            .into_iter()
            .chain((0..13).map(|n| format!("worker-{n}"))),
    ) {
        let mut thread = Thread::default();
        (thread.serial, thread.tid, thread.name) = (serial, 4000 + serial, log.string(&name)?);
        threads.push(log.thread(thread)?);
    }
    let (mut waits, mut contexts) = (Vec::new(), Vec::new());
    for (site, (leaf, call, target)) in
        ["next_job", "serve", "reactor", "fetch", "cache_get", "commit"].into_iter().zip(WAITS)
    {
        let mut wait = activity(log, State::Sleeping, call, target)?;
        let frames = [format!("{service}::worker::run"), format!("{service}::{site}"), leaf.into()];
        wait.stack = define(log, &frames)?;
        waits.push(wait);
    }
    for tenant in 0..TENANTS {
        let (key, value) = (log.string("tenant")?, log.string(&format!("t{tenant:03}"))?);
        contexts.push(log.context(ContextId::NONE, key, value)?);
    }
    let running = activity(log, State::Running, "", Target::default())?;
    let (mut defined, mut idle, mut samples) = (vec![None; STACKS], [false; THREADS], 0);

    for second in from..from + EPOCH_SECONDS {
        let (now, day) = (START + (second + 1) * SECOND, second as f64 / SECONDS as f64);
        let incident = service == "billing" && (0.58..0.62).contains(&day);
        let load = 0.22 - 0.16 * (day * std::f64::consts::TAU - 0.5).cos();
        let mut tick = Tick::default();
        for (at, &thread) in threads.iter().enumerate() {
            let chance = match at {
                0 => 0.0,
                1 | 2 => load / 3.0,
                _ if incident => 0.9,
                _ => load,
            };
            if rng.f64() >= chance {
                if !std::mem::replace(&mut idle[at], true) {
                    let mut wait = waits[[1, 2, 2].get(at).copied().unwrap_or(0)];
                    (wait.thread, wait.start_ns) = (thread, now - SECOND);
                    log.idle(&wait)?;
                    samples += 1;
                }
                continue;
            }
            if std::mem::take(&mut idle[at]) {
                log.wake(thread, now - SECOND)?;
            }
            let mut sample = match rng.u8(0..20) {
                0..16 if incident => waits[4],
                0..4 => waits[3],
                4 => waits[rng.usize(4..6)],
                _ => running,
            };
            (sample.thread, sample.end_ns) = (thread, now);
            sample.context = contexts[skewed(&mut rng, TENANTS)];
            if sample.activity == running.activity {
                // Version 1.5 spends more of its time in one stack.
                let regressed = number >= PROCESSES / 2 && rng.u8(0..8) == 0;
                let stack = if regressed { 77 } else { skewed(&mut rng, STACKS) };
                sample.stack = match defined[stack] {
                    Some(known) => known,
                    None => *defined[stack].insert(define(log, &stacks[stack])?),
                };
                sample.ready_ns = rng.u64(0..(load * 300.0) as u64) * 1_000_000;
                sample.cpu_ns = SECOND - sample.ready_ns;
                tick.cpu_ns += sample.cpu_ns;
            } else {
                sample.wait_ns = SECOND;
            }
            log.sample(&sample)?;
            samples += 1;
        }
        let mut memory = Memory::default();
        let leaked = if service == "indexer" { second % 30_000 / 25 } else { 0 };
        memory.resident = (300 + (load * 600.0) as u64 + leaked) << 20;
        (tick.time_ns, tick.memory) = (now, Some(memory));
        log.tick(&tick)?;
        if incident && number == 1 && second % 1000 == 0 {
            let mut note = Note::default();
            (note.time_ns, note.kind, note.value) = (now, NoteKind::Loss, 12);
            log.event(&Event::Note(note))?;
        }
    }
    Ok(samples)
}

fn generate(folder: &Path) -> Result<u64, Error> {
    let stacks = SERVICES.map(|name| stacks_of(name, &mut Rng::with_seed(name.len() as u64)));
    let mut samples = 0;
    for number in 0..PROCESSES {
        let mut process = Process::default();
        process.service = SERVICES[number as usize % 4].into();
        (process.host, process.pid) = (format!("node-{:02}", number / 4), 4001 + number as u32);
        (process.started_ns, process.interval_ns, process.cores) = (START, SECOND, 16);
        process.tags = vec![("version".into(), format!("1.{}", 4 + 2 * number / PROCESSES))];
        let file = File::create(folder.join(format!("{number}.sprof")))?;
        let mut log = Writer::new(BufWriter::new(file))?;
        for from in (0..SECONDS).step_by(EPOCH_SECONDS as usize) {
            let run = RunId((number + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
            let id = EpochId::new(run, (from / EPOCH_SECONDS) as u32);
            log.start_epoch(id, &process, None, START + from * SECOND)?;
            samples += epoch(&mut log, number, from, &stacks[number as usize % 4])?;
            let to = from + EPOCH_SECONDS;
            let ending = if to == SECONDS { Ending::Stopped } else { Ending::Continued };
            log.end_epoch(START + to * SECOND, ending)?;
        }
    }
    Ok(samples)
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(ExitCode::SUCCESS);
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("viewer-day");
    fs::create_dir_all(&folder)?;
    println!("{} samples in {}", generate(&folder)?, folder.display());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/viewer/benchmark.js");
    let mut node = Command::new("node");
    node.arg(script).arg(&folder).env("SPROFILE_MERGE", env!("CARGO_BIN_EXE_sprofile-merge"));
    Ok(if node.status()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
