//! A profiler's life: starting its threads, passing them commands, and ending them.
//!
//! There are three. The sampler and the writer do the work, each with descriptors of its own. The
//! keeper only outlives them: if the host's threads all exit, the last thread runs the exit
//! handlers, and that must be one that shares the host's descriptors. A process that allows
//! `attach` has a fourth.

mod attach;
pub(crate) mod bell;
mod hooks;
pub mod preload;
#[cfg(feature = "signals")]
mod signals;

use crate::allocator::{capture, countdown};
use crate::context::text::escaped;
use crate::signal::{self, Lanes};
use crate::sys::time::{self, nanos};
use crate::sys::{self, Tid};
use crate::unwind::Registers;
use crate::writer::{self, Files};
use crate::{Config, Error, Mode, Stats, sampler};

use hooks::ThisProcess;
use parking_lot::{Mutex, MutexGuard};
use sprofile_format::{Ending, NoteKind, Process, RunId};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

/// The longest that the host waits for the profiler.
const PATIENCE: Duration = Duration::from_secs(2);
/// Batches that may wait for a slow disk.
const QUEUE: usize = 8;
const MOST_DEGRADATIONS: usize = 16;
const THREAD_PREFIX: &str = "sprofile:";

pub(crate) enum Command {
    Flush,
    Pause,
    Resume,
    Snapshot,
    Interval(Duration),
    /// Records in detail at this interval, or with `None` goes back to how things were.
    Attach(Option<u64>),
    Panic(String, Registers),
    Stop(Ending),
}

pub(crate) struct Request {
    pub command: Command,
    /// The host thread that waits for the reply.
    pub caller: Option<Tid>,
    pub reply: Option<Reply>,
}

/// Whom to tell once a command's batch is written.
pub(crate) enum Reply {
    Caller(SyncSender<Result<(), Error>>),
    /// A signal handler.
    Waiter,
}

impl Reply {
    pub fn send(&self, result: Result<(), Error>) {
        match self {
            Self::Caller(caller) => drop(caller.try_send(result)),
            Self::Waiter => bell::release_waiter(),
        }
    }
}

/// What the threads report.
pub(crate) struct Shared {
    stats: Mutex<Stats>,
    degraded: Mutex<Vec<(NoteKind, String)>>,
}

impl Shared {
    pub fn stats(&self) -> MutexGuard<'_, Stats> {
        self.stats.lock()
    }

    pub fn degrade(&self, kind: NoteKind, text: String) {
        let mut degraded = self.degraded.lock();
        if degraded.len() < MOST_DEGRADATIONS && degraded.iter().all(|(_, other)| *other != text) {
            degraded.push((kind, text));
        }
    }

    pub fn degraded_from(&self, first: usize) -> Vec<(NoteKind, String)> {
        self.degraded.lock().iter().skip(first).cloned().collect()
    }
}

pub(crate) struct Session {
    process: &'static ThisProcess,
    shared: Arc<Shared>,
    requests: Sender<Request>,
    /// Disconnects when the threads have finished.
    finished: Mutex<Receiver<()>>,
    log_panics: bool,
}

impl Session {
    pub fn start(config: Config) -> Result<Arc<Self>, Error> {
        if config.launch == preload::Launch::Embedded {
            preload::take_over();
        }
        let process = ThisProcess::get_or_create();
        let mut current = process.current.lock();
        if current.as_ref().is_some_and(|session| session.shared.stats().running) {
            return Err(Error::AlreadyRunning);
        }
        let signal =
            (config.mode != Mode::Passive).then(|| config.signal.unwrap_or(signal::DEFAULT));
        signal.map(signal::check).transpose()?;
        let files = Files::new(&config, describe(&config), RunId(sys::random()))?;
        let path = files.path.clone();
        let session = capture::starting(|| Self::launch(process, config, signal, files))
            .inspect_err(|_| drop(std::fs::remove_file(path)))?;
        Ok(current.insert(Arc::new(session)).clone())
    }

    fn launch(
        process: &'static ThisProcess,
        config: Config,
        signal: Option<i32>,
        files: Files,
    ) -> Result<Self, Error> {
        let lanes = Lanes::get_or_create().map_err(Error::system)?;
        bell::reset();
        #[cfg(feature = "signals")]
        let registered = signals::register(config.signals, signal)?;
        hooks::install(config.log_panics);
        signal.map(signal::install).transpose()?;

        let (paused, interval, path) = (config.paused, config.interval, Some(files.path.clone()));
        let stats = Stats { running: true, paused, interval, path, ..Stats::default() };
        let shared = Arc::new(Shared { stats: Mutex::new(stats), degraded: Mutex::default() });
        let ((requests, inbox), (finishing, finished)) = (channel(), channel());
        let door = (config.attachable)
            .then(|| attach::Door::new(files.run, shared.clone(), requests.clone()));
        let session = Self {
            process,
            shared: shared.clone(),
            requests,
            finished: Mutex::new(finished),
            log_panics: config.log_panics,
        };
        let starter = sys::tid();
        let keep = move || {
            let launch = config.launch;
            if !launch.await_turn() {
                shared.stats().running = false;
                return launch.ended();
            }
            let (batches, outbox) = sync_channel(QUEUE);
            let (writer_tid, told) = channel();
            let doorman = door.clone().map(|door| {
                let tid = writer_tid.clone();
                spawn_worker("attach", move |private| {
                    let _ = tid.send(sys::tid());
                    drop(tid);
                    door.serve(private);
                })
            });
            let to_close = door.clone();
            let (keeper, symbols, for_writer, for_sampler) =
                (sys::tid(), config.symbols, shared.clone(), shared.clone());
            let writer = spawn_worker("write", move |private| {
                let _ = writer_tid.send(sys::tid());
                drop(writer_tid);
                writer::run(outbox, for_writer, files, symbols, private);
            });
            let sampler = spawn_worker("sample", move |has_private_descriptors| {
                let (shared, others) = (for_sampler, told.iter().collect());
                let setup = sampler::Setup {
                    config,
                    shared,
                    writer: batches,
                    lanes,
                    starter,
                    keeper,
                    others,
                    has_private_descriptors,
                };
                sampler::run(setup, inbox);
                to_close.inspect(|door| door.close(has_private_descriptors));
            });
            watch(sampler, &shared);
            door.inspect(|door| door.close(false));
            #[cfg(feature = "signals")]
            drop(registered);
            // A writer that is stuck on a dead disk does not stop another profiler from starting.
            shared.stats.lock().running = false;
            watch(writer, &shared);
            doorman.into_iter().for_each(|doorman| watch(doorman, &shared));
            launch.ended();
            drop::<Sender<()>>(finishing);
        };
        sys::signals::blocking_all(|| spawn("keep", keep)).map_err(Error::system)?;
        Ok(session)
    }

    /// In a forked child the threads are gone, and their locks may be held.
    fn is_here(&self) -> bool {
        ThisProcess::get().is_some_and(|process| std::ptr::eq(process, self.process))
    }

    fn post(&self, command: Command, reply: Option<Reply>) -> Result<(), Error> {
        if !self.is_here() {
            return Err(Error::NotRunning);
        }
        let request = Request { command, caller: Some(sys::tid()), reply };
        countdown::unsampled(|| self.requests.send(request))
            .map(|()| bell::ring())
            .or(Err(Error::NotRunning))
    }

    pub fn send(&self, command: Command) -> Result<(), Error> {
        let (reply, answer) = countdown::unsampled(|| sync_channel(1));
        self.post(command, Some(Reply::Caller(reply)))?;
        await_reply(&answer)
    }

    pub fn stop(&self) -> Result<(), Error> {
        self.end(Ending::Stopped)
    }

    fn end(&self, ending: Ending) -> Result<(), Error> {
        if self.post(Command::Stop(ending), None).is_err() && !self.is_here() {
            return Err(Error::NotRunning);
        }
        let deadline = Instant::now() + PATIENCE;
        let finished = self.finished.try_lock_until(deadline).ok_or(Error::TimedOut)?;
        match finished.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Err(RecvTimeoutError::Timeout) => Err(Error::TimedOut),
            _ => self.shared.stats().error.clone().map_or(Ok(()), Err),
        }
    }

    pub fn stats(&self) -> Stats {
        if !self.is_here() {
            return Stats { error: Some(Error::NotRunning), ..Stats::default() };
        }
        let degraded = self.shared.degraded_from(0).into_iter().map(|(_, text)| text).collect();
        let stats = self.shared.stats().clone();
        Stats { degraded, paused: stats.paused && stats.running, ..stats }
    }
}

fn await_reply(answer: &Receiver<Result<(), Error>>) -> Result<(), Error> {
    answer.recv_timeout(PATIENCE).unwrap_or_else(|error| match error {
        RecvTimeoutError::Timeout => Err(Error::TimedOut),
        RecvTimeoutError::Disconnected => Err(Error::NotRunning),
    })
}

fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    Builder::new()
        .name(format!("{THREAD_PREFIX}{name}"))
        .stack_size(1 << 20)
        .spawn(|| countdown::unsampled(body))
}

/// `body` is told whether it has a descriptor table of its own.
fn spawn_worker(
    name: &str,
    body: impl FnOnce(bool) + Send + 'static,
) -> std::io::Result<JoinHandle<()>> {
    // SAFETY: the thread is new, and the workers send each other no descriptors.
    spawn(name, || body(unsafe { sys::use_private_descriptors() }))
}

/// Waits for a worker. If it panics, the other ends too as their channel closes, and the host goes on.
fn watch(worker: std::io::Result<JoinHandle<()>>, shared: &Shared) {
    let panicked = |_| {
        std::io::Error::other("a thread of the profiler's panicked, which is a bug in sprofile")
    };
    if let Err(cause) = worker.and_then(|worker| worker.join().map_err(panicked)) {
        let error = Error::system(cause);
        crate::error::warn(&format!("not recording: {error}"));
        shared.stats().error = Some(error);
    }
}

fn describe(config: &Config) -> Process {
    let program = || {
        let path =
            std::env::current_exe().ok().or_else(|| std::env::args_os().next().map(Into::into))?;
        let name = escaped(path.file_name()?.as_encoded_bytes());
        Some(name.strip_suffix(" (deleted)").unwrap_or(&name).to_owned())
    };
    let mut process = Process::default();
    process.service = config.service.clone().or_else(program).unwrap_or_else(|| "unknown".into());
    process.host = escaped(&sys::host_name());
    process.pid = std::process::id();
    process.tags = config.tags.clone();
    process.started_ns = time::wall();
    process.interval_ns = nanos(config.interval);
    process.mode = config.mode.name().into();
    process.arch = std::env::consts::ARCH.into();
    process.cores = sys::cores() as u32;
    process.recorder = concat!("sprofile ", env!("CARGO_PKG_VERSION")).into();
    process
}
