//! The sampler's end of the allocator's lanes.

use super::allocator::{records, table};
use super::modules::ModuleWatch;
use crate::annotate::stacks::Collector;
use crate::annotate::stacks::Place;
use crate::model::Tid;
use crate::model::batch::{Doing, Site};
use crate::model::heap::{Block, HeapSource, Record};
use crate::model::work::forget_ids;
use std::io;
use std::ops::Range;
use std::sync::Arc;

pub(crate) struct Allocations {
    pub collector: Collector,
    /// The records of one drain, end to end, and each one's time and place there.
    words: Vec<u64>,
    records: Vec<(u64, Range<usize>)>,
    losses: (u64, u64),
}

impl Allocations {
    pub fn new(max_frames: usize) -> io::Result<Self> {
        let (words, records, losses) = Default::default();
        Ok(Self { collector: Collector::new(records::open()?, max_frames), words, records, losses })
    }

    /// Empties the lanes. The modules must be checked after this, and before [`drained`](Self::drained).
    pub fn drain(&mut self) {
        self.losses = records::take_losses();
        self.words.clear();
        self.records.clear();
        self.collector.drain(|record| {
            let start = self.words.len();
            self.words.extend(record);
            self.records.push((record.last().copied().unwrap_or(0), start..self.words.len()));
        });
        self.records.sort_by_key(|record| record.0);
    }

    pub fn drained<'a>(&'a self, modules: &'a ModuleWatch) -> impl HeapSource {
        Drained(self, modules)
    }
}

impl Drop for Allocations {
    fn drop(&mut self) {
        records::set_mean(0);
        table::clear();
    }
}

struct Drained<'a>(&'a Allocations, &'a ModuleWatch);

impl HeapSource for Drained<'_> {
    fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.0.records.iter().filter_map(|(_, at)| records::parse(&self.0.words[at.clone()]))
    }

    fn losses(&self) -> (u64, u64) {
        self.0.losses
    }

    fn origin(&self, words: &[u64]) -> Option<(Tid, String, Arc<Site>)> {
        let (tid, name, place) = records::parse_origin(words)?;
        Some((tid, name, self.1.site(place, Doing::default())))
    }

    fn without_ids(&self, words: &[u64]) -> Option<Vec<u64>> {
        let Place { frames, context, .. } = records::parse_origin(words)?.2;
        let mut words = words.to_vec();
        forget_ids(&mut words[frames.len()..][..context?.len()]).then_some(words)
    }

    fn holds(&self, block: Block) -> bool {
        table::holds(block)
    }

    fn orphans(&self) -> impl Iterator<Item = Block> {
        table::all().filter(|&block| records::is_orphan(block))
    }
}
