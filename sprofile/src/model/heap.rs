//! Changes in the sampled heap.

use super::Tid;
use super::batch::{Identity, Site};
use std::ops::AddAssign;
use std::sync::Arc;

/// The most bytes that there are ever between samples, on average.
pub(crate) const GREATEST_MEAN: u64 = 1 << 40;

/// A sampled allocation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Block {
    pub address: u64,
    /// Tells it from others that have had its address.
    pub serial: u64,
    /// The bytes that it stands for.
    pub weight: u64,
}

/// A sampled allocation or its free.
pub(crate) struct Record<'a> {
    pub time: u64,
    /// Of a free, only the serial is set. The address is 0 if the block could not be followed.
    pub block: Block,
    /// The same for blocks that were allocated at the same place by the same thread; empty for a free.
    pub origin: &'a [u64],
}

/// What the allocator has recorded since it was last asked.
pub(crate) trait HeapSource {
    /// Oldest first.
    fn records(&self) -> impl Iterator<Item = Record<'_>>;
    /// The records that found no room, and the bytes allocated in them.
    fn losses(&self) -> (u64, u64);
    /// The id and name of a record's thread, and where it was.
    fn origin(&self, words: &[u64]) -> Option<(Tid, String, Arc<Site>)>;
    /// The same words with only the names of their requests; `None` if they have no request.
    fn without_ids(&self, words: &[u64]) -> Option<Vec<u64>>;
    fn holds(&self, block: Block) -> bool;
    /// The live blocks whose records found no room.
    fn orphans(&self) -> impl Iterator<Item = Block>;
}

/// See [`sprofile_format::HeapChange`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Change {
    pub allocated: u64,
    pub samples: u32,
    pub live: i64,
    pub blocks: i64,
}

impl Change {
    /// One block more or less.
    pub fn of_block(weight: u64, blocks: i64) -> Self {
        Self { live: blocks * weight.min(i64::MAX as u64) as i64, blocks, ..Self::default() }
    }

    /// Whether it changes the live heap.
    pub fn is_lasting(&self) -> bool {
        (self.live, self.blocks) != (0, 0)
    }
}

impl AddAssign for Change {
    fn add_assign(&mut self, other: Self) {
        self.allocated = self.allocated.saturating_add(other.allocated);
        self.samples = self.samples.saturating_add(other.samples);
        self.live = self.live.saturating_add(other.live);
        self.blocks += other.blocks;
    }
}

#[derive(Clone)]
pub(crate) struct Row {
    /// Stands for the thread and site, for as long as they hold anything.
    pub origin: u64,
    pub thread: Option<Arc<Identity>>,
    pub site: Arc<Site>,
    pub change: Change,
}
