//! The two things that the agent does again and again, each on a thread of its own.

use super::metrics::Tally;
use super::push;
use super::stop::Stop;
use super::{Shared, lock};
use crate::text::console::say;
use sprofile_format::Batch;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// So many deleted epochs are remembered, so that one that comes back is not counted again.
const REMEMBERED: usize = 4096;

pub(super) trait Round {
    /// Deals with what is new, and says whether nothing is left to do.
    fn round(&mut self, is_last: bool, is_late: &dyn Fn() -> bool) -> bool;

    /// Until it is told to stop, and then until nothing is left.
    fn repeat(&mut self, every: Duration, stop: &Stop) {
        loop {
            let next = Instant::now() + every;
            self.round(false, &|| Instant::now() > next || stop.count() > 0);
            if stop.wait(1, next) {
                break;
            }
        }
        while !self.round(true, &|| false) {
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}

/// Reads what each epoch has gained, for the metrics and the pushes.
pub(super) struct Counter {
    shared: Arc<Shared>,
    /// In an epoch that is found late, what was recorded before this is not counted.
    since_ns: u64,
    /// What has been said of symbols.
    told: Vec<String>,
}

impl Counter {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, since_ns: 0, told: Vec::new() }
    }

    /// Passes over what is there already, since an earlier agent may have counted it.
    pub fn start_now(&mut self) {
        self.since_ns = super::now_ns() / 1_000_000 * 1_000_000;
        let mut folder = lock(&self.shared.folder);
        folder.catch_up(false);
        lock(&self.shared.metrics).observe(&folder);
    }
}

impl Round for Counter {
    fn round(&mut self, is_last: bool, _: &dyn Fn() -> bool) -> bool {
        let Self { shared, since_ns, told } = self;
        let (mut folder, query) = (lock(&shared.folder), shared.query());
        folder.refresh();
        let is_quiet = folder.is_quiet;
        for epoch in folder.epochs.values_mut() {
            let Some(may_grow) = epoch.needs_reading(is_last) else { continue };
            let since_ns = if epoch.process.is_none() { *since_ns } else { 0 };
            let mut tally = Tally::default();
            let mut read = |also: &mut dyn FnMut(&Batch, bool)| {
                epoch.read(may_grow, is_quiet, |batch, is_new| {
                    let counts = is_new && batch.time_ns >= since_ns;
                    if counts {
                        tally.add(batch);
                    }
                    also(batch, counts);
                })
            };
            let gain = if shared.receivers.is_empty() {
                read(&mut |_, _| {})
            } else {
                let (profile, gain) = query.profile_growth(push::keep(shared), read);
                push::queue(shared, epoch, (&profile, gain.span));
                gain
            };
            lock(&shared.metrics).add(epoch.process.as_ref(), tally, gain.is_damaged);
        }
        let forgotten = folder.gone.len().saturating_sub(REMEMBERED);
        folder.gone.drain(..forgotten);
        lock(&shared.metrics).observe(&folder);
        let notes = query.symbols.iter().flat_map(|symbols| symbols.notices()).collect();
        let earlier = std::mem::replace(told, notes);
        told.iter().filter(|note| !earlier.contains(note)).for_each(|note| say("note", note));
        true
    }
}
