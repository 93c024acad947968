//! Sums of what batches hold. They are floating point, as Prometheus's are, so none can overflow.

use crate::ThreadState;
use sprofile_format::{Batch, Event, NoteKind};
use std::collections::BTreeMap;

/// The upper bounds of the buckets of requests, in seconds.
pub(super) const BOUNDS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, f64::INFINITY];

/// The first six are threads', and the rest are tasks'.
pub(super) const STATES: [ThreadState; 8] = {
    use ThreadState::*;
    [Running, Ready, Sleeping, Disk, Stopped, Waiting, Awaiting, Queued]
};

#[derive(Default)]
pub(in crate::agent) struct Tally {
    /// By place in [`STATES`].
    pub(super) state_ns: [f64; STATES.len()],
    pub(super) allocated: f64,
    pub(super) profiler_ns: f64,
    pub(super) lost_samples: f64,
    pub(super) requests: BTreeMap<String, Requests>,
}

#[derive(Default)]
pub(super) struct Requests {
    /// How many were longer than the bound before, and no longer than this one.
    pub buckets: [f64; BOUNDS.len()],
    pub seconds: f64,
    pub errors: f64,
}

impl Requests {
    pub fn absorb(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(sum, more)| *sum += more);
        self.seconds += other.seconds;
        self.errors += other.errors;
    }
}

impl Tally {
    fn spend(&mut self, state: ThreadState, time_ns: u64) {
        if let Some(at) = STATES.iter().position(|&known| known == state) {
            self.state_ns[at] += time_ns as f64;
        }
    }

    pub fn add(&mut self, batch: &Batch) {
        for sample in &batch.samples {
            let blocked = ThreadState::blocked(batch.tables.activity(sample.activity).state);
            self.spend(ThreadState::Running, sample.cpu_ns);
            self.spend(ThreadState::Ready, sample.ready_ns);
            self.spend(blocked, sample.wait_ns);
        }
        self.profiler_ns += batch.ticks.iter().map(|tick| tick.profiler_ns as f64).sum::<f64>();
        for event in &batch.events {
            match event {
                Event::Task(task) => {
                    self.spend(ThreadState::Awaiting, task.awaiting_ns);
                    self.spend(ThreadState::Queued, task.queued_ns);
                }
                Event::Heap(change) => self.allocated += change.allocated as f64,
                Event::Note(note) if note.kind == NoteKind::Loss => {
                    self.lost_samples += note.value as f64;
                }
                Event::RequestCount(ended) => {
                    let (name, seconds) =
                        (batch.tables.string(ended.name), ended.band.middle_ns() as f64 / 1e9);
                    let requests = match self.requests.get_mut(name) {
                        Some(known) => known,
                        None => self.requests.entry(name.into()).or_default(),
                    };
                    requests.buckets[BOUNDS.partition_point(|&bound| bound < seconds)] +=
                        ended.count as f64;
                    requests.seconds += seconds * ended.count as f64;
                    requests.errors += ended.errors as f64;
                }
                _ => {}
            }
        }
    }

    /// All but its requests.
    pub(super) fn absorb(&mut self, other: &Self) {
        self.state_ns.iter_mut().zip(other.state_ns).for_each(|(sum, more)| *sum += more);
        self.allocated += other.allocated;
        self.profiler_ns += other.profiler_ns;
        self.lost_samples += other.lost_samples;
    }
}
