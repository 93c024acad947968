//! `agent`: follows a folder of logs, and uploads, pushes and serves what is in it.
//!
//! One thread goes round: it looks at the folder, reads what is new for the metrics and the pushes,
//! and sends. The listener's threads only read logs. Nothing is stored, and nothing is written in
//! the folder, so the agent can be killed at any time.

mod args;
mod findings;
mod folder;
mod labels;
mod metrics;
mod pull;
mod push;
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
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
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
    /// The contexts that may be pushed and served.
    context_keys: Vec<String>,
    symbol_args: SymbolArgs,
    symbols: Mutex<(Instant, Option<Arc<Symbols>>)>,
}

impl Shared {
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

struct Rounds {
    shared: Arc<Shared>,
    uploader: Option<Uploader>,
    receivers: Vec<Receiver>,
    /// What has been said of symbols.
    told: Vec<String>,
}

impl Rounds {
    /// What is not `counted` is left out of the counters and the pushes.
    fn read(&mut self, counted: bool, is_last: bool) {
        let Self { shared, receivers, uploader, told } = self;
        let (mut folder, query) = (lock(&shared.folder), shared.query());
        folder.refresh();
        for epoch in folder.epochs.values_mut() {
            let Some(may_grow) = epoch.needs_reading(is_last) else { continue };
            let mut tally = metrics::Tally::default();
            let mut read = |also: &mut dyn FnMut(&sprofile_format::Batch, bool)| {
                epoch.read(may_grow, |batch, is_new| {
                    if is_new && counted {
                        tally.add(batch);
                    }
                    also(batch, is_new);
                })
            };
            let damaged = if counted && !receivers.is_empty() {
                let (profile, gain) = query.profile_growth(push::keep(shared), read);
                push::queue(receivers, shared, epoch, (&profile, gain.span));
                gain.is_damaged
            } else {
                read(&mut |_, _| {}).is_damaged
            };
            lock(&shared.metrics).add(epoch.process.as_ref(), tally, damaged);
        }
        let gone = std::mem::take(&mut folder.gone);
        if let Some(uploader) = uploader {
            uploader.forget(gone, &folder);
        }
        lock(&shared.metrics).observe(&folder);
        let notes = query.symbols.iter().flat_map(|symbols| symbols.notices()).collect();
        let earlier = std::mem::replace(told, notes);
        told.iter().filter(|note| !earlier.contains(note)).for_each(|note| say("note", note));
    }

    /// Says whether all has been sent.
    fn send(&mut self, is_late: &dyn Fn() -> bool) -> bool {
        let uploaded = self.uploader.as_mut().is_none_or(|it| it.send(&self.shared, is_late));
        self.push(is_late) && uploaded
    }

    /// Each receiver gets one try, even when it is late.
    fn push(&mut self, is_late: &dyn Fn() -> bool) -> bool {
        let push = |all, receiver: &mut Receiver| receiver.send(&self.shared, is_late) && all;
        self.receivers.iter_mut().fold(true, push)
    }

    /// An upload that fails can simply be run again. A push cannot, so it is waited for.
    fn once(&mut self) -> bool {
        self.read(true, true);
        let uploaded = self.uploader.as_mut().is_none_or(|it| it.send(&self.shared, &|| false));
        let deadline = Instant::now() + LAST_TRIES;
        while !self.push(&|| false) {
            if Instant::now() > deadline {
                return false;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        let has_dropped = self.receivers.iter().any(Receiver::has_dropped);
        uploaded && !has_dropped && !lock(&self.shared.folder).trouble.is_ongoing()
    }
}

fn outcome(is_all_sent: bool) -> Result<(), Error> {
    is_all_sent.then_some(()).ok_or_else(|| Error::Refused("stopped with data unsent".into()))
}

impl Agent {
    pub fn run(&self) -> Result<(), Error> {
        let (listener, uploader, receivers) = self.destinations()?;
        let shared = Arc::new(Shared {
            folder: Folder::new(&self.dir).into(),
            metrics: Mutex::default(),
            context_keys: self.context_key.clone(),
            symbol_args: self.symbols.clone(),
            symbols: (Instant::now(), self.symbols.open_if_asked()).into(),
        });
        let mut rounds = Rounds { shared: shared.clone(), uploader, receivers, told: Vec::new() };
        if self.once {
            return outcome(rounds.once());
        }

        let stop = Stop::on_signals()?;
        // An agent before this one may have counted and pushed what is there already.
        rounds.read(false, false);
        if let Some(listener) = listener {
            listener.serve(shared, self.every)?;
        }
        say("note", &format!("following {}", self.dir.display()));
        loop {
            let next = Instant::now() + self.every;
            rounds.send(&|| Instant::now() > next || stop.count() > 0);
            if stop.wait(1, next) {
                break;
            }
            rounds.read(true, false);
        }
        let deadline = Instant::now() + LAST_TRIES;
        let is_late = || Instant::now() > deadline || stop.count() > 1;
        loop {
            rounds.read(true, true);
            let is_all_sent = rounds.send(&is_late);
            if is_all_sent || is_late() || stop.wait(2, Instant::now() + Duration::from_secs(1)) {
                return outcome(is_all_sent);
            }
        }
    }
}
