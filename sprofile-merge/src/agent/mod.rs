//! `agent`: follows a folder of logs, and uploads, pushes and serves what is in it.
//!
//! One thread uploads, and shares nothing but its counts, so that nothing else can hold it up.
//! Another reads what is new for the metrics and the pushes, which each receiver's own thread sends.
//! The listener's threads only read logs. Nothing is stored, and nothing is written in the folder, so
//! the agent can be killed at any time.

mod args;
mod epoch;
mod findings;
mod folder;
mod labels;
mod metrics;
mod pull;
mod push;
mod rounds;
mod routes;
mod stop;
mod upload;

pub(crate) use args::Agent;

use crate::symbols::SymbolArgs;
use crate::text::console::say;
use crate::{Error, Query, Symbols};
use folder::Folder;
use metrics::Metrics;
use push::Receiver;
use rounds::{Counter, Round};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};
use stop::Stop;
use upload::Uploader;

/// How long it goes on trying to send once told to stop. Kubernetes allows a pod 30 s.
const LAST_TRIES: Duration = Duration::from_secs(20);
/// Symbols are then read afresh, so that those of old releases do not pile up.
const SYMBOLS_LIFE: Duration = Duration::from_secs(3600);

/// What the round and the listener share. Take `folder` before `metrics`.
struct Shared {
    folder: Mutex<Folder>,
    metrics: Mutex<Metrics>,
    receivers: Vec<Receiver>,
    /// The contexts that may be pushed and served.
    context_keys: Vec<String>,
    symbol_args: SymbolArgs,
    symbols: Mutex<(Instant, Option<Arc<Symbols>>)>,
}

impl Shared {
    fn is_all_pushed(&self) -> bool {
        self.receivers.iter().all(|receiver| receiver.counts().1.queued_bytes == 0)
    }

    fn query(&self) -> Query {
        let mut symbols = lock(&self.symbols);
        if symbols.0.elapsed() > SYMBOLS_LIFE {
            *symbols = (Instant::now(), self.symbol_args.open_if_asked());
        }
        Query { symbols: symbols.1.clone(), ..Query::default() }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn now_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

/// Says when something begins to fail, now and then while it does, and when it works again.
#[derive(Default)]
struct Trouble(Option<Instant>);

impl Trouble {
    fn failed(&mut self, text: &str) {
        if self.0.is_none_or(|told| told.elapsed() > Duration::from_secs(600)) {
            say("warning", text);
            self.0 = Some(Instant::now());
        }
    }

    fn is_ongoing(&self) -> bool {
        self.0.is_some()
    }

    fn worked(&mut self, text: &str) {
        if self.0.take().is_some() {
            say("note", text);
        }
    }
}

/// Gives up at the deadline, whatever a server is doing.
fn finish(is_done: impl Fn() -> bool, is_cancelled: impl Fn() -> bool) -> Result<(), Error> {
    let deadline = Instant::now() + LAST_TRIES;
    while !is_done() {
        if is_cancelled() || Instant::now() > deadline {
            return Err(unsent());
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn unsent() -> Error {
    Error::Refused("stopped with data unsent".into())
}

fn once(
    shared: &Shared,
    counter: Option<Counter>,
    uploader: Option<Uploader>,
) -> Result<(), Error> {
    let is_uploaded = uploader.is_none_or(|mut it| it.round(true, &|| false) && it.has_read_all());
    if let Some(mut counter) = counter {
        counter.round(true, &|| false);
    }
    finish(|| shared.is_all_pushed(), || false)?;
    let lost = shared.receivers.iter().map(|it| it.counts().1).map(|it| it.refused + it.dropped);
    let is_pushed = lost.sum::<u64>() == 0 && !lock(&shared.folder).trouble.is_ongoing();
    (is_uploaded && is_pushed).then_some(()).ok_or_else(unsent)
}

impl Agent {
    pub fn run(&self) -> Result<(), Error> {
        let (listener, store, receivers) = self.destinations()?;
        let shared = Arc::new(Shared {
            // What is wrong with the folder is said once.
            folder: Folder::new(&self.dir, store.is_some()).into(),
            metrics: Mutex::default(),
            receivers,
            context_keys: self.context_key.clone(),
            symbol_args: self.symbols.clone(),
            symbols: (Instant::now(), self.symbols.open_if_asked()).into(),
        });
        let is_counted = listener.is_some() || !shared.receivers.is_empty();
        let counter = is_counted.then(|| Counter::new(shared.clone()));
        let uploader = store.map(|store| Uploader::new(store, &self.dir, shared.clone()));
        if self.once {
            return once(&shared, counter, uploader);
        }

        let (stop, every, mut threads) = (Stop::on_signals()?, self.every, Vec::new());
        let mut repeat = |mut work: Box<dyn Round + Send>| {
            let stop = stop.clone();
            thread::Builder::new()
                .spawn(move || work.repeat(every, &stop))
                .map(|it| threads.push(it))
        };
        uploader.map(|uploader| repeat(Box::new(uploader))).transpose()?;
        if let Some(mut counter) = counter {
            counter.start_now();
            repeat(Box::new(counter))?;
        }
        listener.map(|listener| listener.serve(shared.clone(), every)).transpose()?;
        say("note", &format!("following {}", self.dir.display()));

        while !stop.wait(1, Instant::now() + Duration::from_secs(5)) {
            // Only a panic ends one early. Exiting gets the agent restarted.
            if threads.iter().any(JoinHandle::is_finished) && stop.count() == 0 {
                return Err(unsent());
            }
        }
        let is_done = || threads.iter().all(JoinHandle::is_finished) && shared.is_all_pushed();
        finish(is_done, || stop.count() > 1)?;
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| unsent()))
    }
}
