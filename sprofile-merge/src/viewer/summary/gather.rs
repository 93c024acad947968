//! Adds samples up by time, thread, state, context and stack.

use super::cells::{Cell, Cells};
use super::grid::Grid;
use super::states::State;
use super::traced::Traced;
use crate::{ContextRef, Epoch, HeapSample, Merge, Sink, Span, StackRef};
use foldhash::HashMap;
use sprofile_format::{ActivityId, ContextId, Ending, RequestId, Sample};
use sprofile_format::{StackId, ThreadId, TraceId};

type Key = (u32, ThreadId, StackId, ContextId, ActivityId);
/// Sums for every request together, under `NONE`; and again for each listed one by itself.
type Open<const N: usize> = HashMap<(Key, RequestId), [u64; N]>;

pub(super) struct Gather {
    grid: Grid,
    /// The open epoch's CPU, ready and wait time.
    open: Open<3>,
    /// Its allocated and live bytes.
    open_heap: Open<2>,
    pub cells: Cells,
    pub traced: Traced,
    /// Over the whole range. These two stay exact however much the cells are thinned.
    pub stacks: HashMap<(StackRef, State), u64>,
    pub contexts: HashMap<(ContextRef, State), u64>,
}

#[inline]
fn add_up<const N: usize>(
    open: &mut Open<N>,
    bucket: u32,
    sample: &Sample,
    is_listed: bool,
    amounts: [u64; N],
) {
    let key = (bucket, sample.thread, sample.stack, sample.context, sample.activity);
    let mut under = |request| {
        let sums = open.entry((key, request)).or_insert([0; N]);
        sums.iter_mut().zip(amounts).for_each(|(sum, more)| sum.merge(more));
    };
    under(RequestId::NONE);
    if is_listed {
        under(sample.request);
    }
}

fn trace(request: RequestId, epoch: &Epoch<'_>) -> Option<TraceId> {
    (request != RequestId::NONE).then(|| epoch.batch().tables.request(request).trace)
}

impl Gather {
    pub fn new(grid: Grid, limit: usize, traced: Traced) -> Self {
        let (open, open_heap, stacks, contexts) = Default::default();
        let cells = Cells::new(grid.buckets, limit);
        Self { grid, open, open_heap, cells, traced, stacks, contexts }
    }

    fn is_listed(&self, sample: &Sample, epoch: &Epoch<'_>) -> bool {
        trace(sample.request, epoch).is_some_and(|trace| self.traced.lists(trace))
    }

    /// A key's cell, whose state is yet to be set, and its seed.
    fn resolve(&mut self, key: Key, epoch: &mut Epoch<'_>) -> (Cell, u64) {
        let ((bucket, thread, stack, context, activity), id) = (key, epoch.batch().epoch);
        let ids = [thread.index(), stack.index(), context.index(), activity.index()];
        let seed = mix(mix(mix(0, id.run.0), id.number.into()), bucket.into());
        let seed = ids.iter().fold(seed, |seed, &id| mix(seed, id as u64));
        let (thread, stack, context) =
            (epoch.thread(thread), epoch.stack(stack), epoch.context(context));
        self.cells.meet(thread, epoch.catalog());
        (Cell { thread, bucket, state: State::default(), context, stack }, seed)
    }

    fn record(&mut self, trace: Option<TraceId>, cell: Cell, value: u64, seed: u64) {
        if value == 0 {
            return;
        }
        if let Some(trace) = trace {
            return self.traced.add(trace, [(cell, value)]);
        }
        self.stacks.entry((cell.stack, cell.state)).or_default().merge(value);
        self.contexts.entry((cell.context, cell.state)).or_default().merge(value);
        self.cells.add(cell, value, mix(seed, cell.state.0.into()));
    }
}

/// SplitMix64's step. Chance comes from the log's own ids, so the same logs give the same page.
fn mix(seed: u64, more: u64) -> u64 {
    let x = (seed ^ more).wrapping_add(0x9E37_79B9_7F4A_7C15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    x ^ (x >> 31)
}

impl Sink for Gather {
    fn sample(&mut self, sample: &Sample, epoch: &mut Epoch<'_>) {
        let weights = [sample.cpu_ns, sample.ready_ns, sample.wait_ns];
        let is_listed = self.is_listed(sample, epoch);
        let mut put = |bucket, weights| add_up(&mut self.open, bucket, sample, is_listed, weights);
        // The filter's own rule, so that a range on the page equals `--from` and `--to`.
        if crate::filter::window::is_long(sample, epoch.batch().process.interval_ns) {
            self.grid.spread(Span::new(sample.start_ns, sample.end_ns), weights, put);
        } else {
            put(self.grid.bucket(sample.end_ns), weights);
        }
    }

    fn heap(&mut self, heap: &HeapSample, epoch: &mut Epoch<'_>) {
        let (sample, bytes) = (&heap.sample, [heap.alloc_bytes, heap.live_bytes]);
        let is_listed = self.is_listed(sample, epoch);
        add_up(&mut self.open_heap, self.grid.bucket(sample.end_ns), sample, is_listed, bytes);
    }

    fn end(&mut self, _: Ending, epoch: &mut Epoch<'_>) {
        let mut open = std::mem::take(&mut self.open);
        for ((key @ (.., activity), request), [cpu, ready, wait]) in open.drain() {
            let ((cell, seed), trace) = (self.resolve(key, epoch), trace(request, epoch));
            self.record(trace, Cell { state: State::RUNNING, ..cell }, cpu, seed);
            self.record(trace, Cell { state: State::READY, ..cell }, ready, seed);
            if wait > 0 {
                let kind = epoch.catalog().wait_kind(cell.stack, epoch.activity(activity));
                self.record(trace, Cell { state: State::waiting(kind), ..cell }, wait, seed);
            }
        }
        self.open = open;
        for ((key, request), [alloc, live]) in std::mem::take(&mut self.open_heap) {
            let ((cell, seed), trace) = (self.resolve(key, epoch), trace(request, epoch));
            let stack = epoch.heap_stack(key.2);
            self.record(trace, Cell { state: State::ALLOC, stack, ..cell }, alloc, seed);
            self.record(trace, Cell { state: State::LIVE, stack, ..cell }, live, seed);
        }
    }
}

impl Merge for Gather {
    fn merge(&mut self, other: Self) {
        self.cells.merge(other.cells);
        self.traced.merge(other.traced);
        self.stacks.merge(other.stacks);
        self.contexts.merge(other.contexts);
    }
}
