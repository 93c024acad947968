//! Where filtered records go.

use crate::{Epoch, HeapSample, Totals};
use foldhash::HashMap;
use sprofile_format::{Ending, Event, Sample, Tick};
use std::hash::Hash;

/// Receives what passes a [`Query`](crate::Query)'s filter.
///
/// It gets one whole epoch at a time, from `begin` to `end`. Within an epoch, samples are only
/// roughly in time order: a long wait comes when it ends. A pair of sinks is a sink.
#[allow(unused_variables)]
pub(crate) trait Sink: Send {
    /// An epoch begins. Ids from earlier ones mean nothing now.
    fn begin(&mut self, epoch: &mut Epoch<'_>) {}

    /// A sample, cut to the filter's range and states. One with no weight is a mere sighting.
    fn sample(&mut self, sample: &Sample, epoch: &mut Epoch<'_>) {}

    /// A chunk's samples, for a sink that is faster with many at once.
    fn samples(&mut self, samples: &[Sample], epoch: &mut Epoch<'_>) {
        samples.iter().for_each(|sample| self.sample(sample, epoch));
    }

    /// Bytes allocated in the range; and, as the epoch that has it ends, the live heap.
    fn heap(&mut self, sample: &HeapSample, epoch: &mut Epoch<'_>) {}

    /// A tick. It describes the whole process, so only the range and process filters apply.
    fn tick(&mut self, tick: &Tick, epoch: &mut Epoch<'_>) {}

    /// An event. A snapshot holds only the threads that pass. An epoch's heap changes add up from
    /// zero, also when the range starts within it.
    fn event(&mut self, event: &Event, epoch: &mut Epoch<'_>) {}

    fn end(&mut self, ending: Ending, epoch: &mut Epoch<'_>) {}

    /// Asked after each chunk. A sink whose output has failed says yes, and gets no more.
    fn is_done(&self) -> bool {
        false
    }
}

/// A sink whose work can be shared among threads, or a sum in one.
pub(crate) trait Merge {
    /// Takes in what another thread's sink gathered. Which sink gets which epoch is a matter of
    /// chance, so the result must not depend on it.
    fn merge(&mut self, other: Self);
}

impl Sink for () {}

impl Merge for () {
    fn merge(&mut self, (): Self) {}
}

impl Merge for u64 {
    fn merge(&mut self, other: Self) {
        *self = self.saturating_add(other);
    }
}

impl Merge for Totals {
    fn merge(&mut self, other: Self) {
        *self += &other;
    }
}

impl<K: Hash + Eq, V: Merge + Default> Merge for HashMap<K, V> {
    fn merge(&mut self, other: Self) {
        other.into_iter().for_each(|(key, more)| self.entry(key).or_default().merge(more));
    }
}

impl<A: Sink, B: Sink> Sink for (A, B) {
    fn begin(&mut self, epoch: &mut Epoch<'_>) {
        self.0.begin(epoch);
        self.1.begin(epoch);
    }

    #[inline]
    fn sample(&mut self, sample: &Sample, epoch: &mut Epoch<'_>) {
        self.0.sample(sample, epoch);
        self.1.sample(sample, epoch);
    }

    fn samples(&mut self, samples: &[Sample], epoch: &mut Epoch<'_>) {
        self.0.samples(samples, epoch);
        self.1.samples(samples, epoch);
    }

    fn heap(&mut self, sample: &HeapSample, epoch: &mut Epoch<'_>) {
        self.0.heap(sample, epoch);
        self.1.heap(sample, epoch);
    }

    fn tick(&mut self, tick: &Tick, epoch: &mut Epoch<'_>) {
        self.0.tick(tick, epoch);
        self.1.tick(tick, epoch);
    }

    fn event(&mut self, event: &Event, epoch: &mut Epoch<'_>) {
        self.0.event(event, epoch);
        self.1.event(event, epoch);
    }

    fn end(&mut self, ending: Ending, epoch: &mut Epoch<'_>) {
        self.0.end(ending, epoch);
        self.1.end(ending, epoch);
    }

    fn is_done(&self) -> bool {
        self.0.is_done() || self.1.is_done()
    }
}

impl<A: Merge, B: Merge> Merge for (A, B) {
    fn merge(&mut self, other: Self) {
        self.0.merge(other.0);
        self.1.merge(other.1);
    }
}
