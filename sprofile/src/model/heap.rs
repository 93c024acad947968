//! Changes in the sampled heap.

use super::batch::{Identity, Site};
use std::ops::AddAssign;
use std::sync::Arc;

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
