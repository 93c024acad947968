//! Remembers the usual kind of unwind rule, so that a frame seen before costs a few loads.
//!
//! An entry is one atomic word that holds its own key, so any number of threads and signal
//! handlers can read and write at once.

use super::cfi::{Cfa, Row, Saved};
use crate::sys::arch::{FP, SP};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const INDEX_BITS: u32 = 13;
/// An address, and [`INTERRUPTED`].
const KEY_BITS: u32 = 49;
/// What an entry has left after the rest of its key.
const RULE_BITS: u32 = 64 - (KEY_BITS - INDEX_BITS);

/// Marks the key of an instruction that was about to run. Any other rule was learnt at a return
/// address that follows a call, so finding it again vouches for that.
pub(super) const INTERRUPTED: u64 = 1 << (KEY_BITS - 1);

/// From the lowest bit: the kind (2), then in words the return address's distance below the frame
/// address (7), the frame pointer's (7), and the frame address's offset (12). A distance of 0 means
/// that the register still holds the value.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Rule(u64);

const FROM_SP: u64 = 1;
const FROM_FP: u64 = 2;

fn in_words(bytes: i64, bits: u32) -> Option<u64> {
    u64::try_from(bytes / 8).ok().filter(|words| bytes % 8 == 0 && words >> bits == 0)
}

impl Rule {
    /// The thread's first function.
    pub const ROOT: Self = Self(3);

    pub fn new(row: &Row) -> Option<Self> {
        if row.rules.ra == Saved::Undefined {
            return Some(Self::ROOT);
        }
        let (kind, offset) = match row.rules.cfa {
            _ if row.is_signal => return None,
            Cfa::Offset { register: SP, offset } => (FROM_SP, offset),
            Cfa::Offset { register: FP, offset } => (FROM_FP, offset),
            _ => return None,
        };
        let distance = |saved| match saved {
            Saved::Same => Some(0),
            Saved::At(offset @ -1024..0) => in_words(-offset, 7),
            _ => None,
        };
        let (ra, fp) = (distance(row.rules.ra)?, distance(row.rules.fp)?);
        Some(Self(kind | ra << 2 | fp << 9 | in_words(offset, RULE_BITS - 16)? << 16))
    }

    #[inline(always)]
    pub fn uses_fp(self) -> bool {
        self.0 & 3 == FROM_FP
    }

    /// In bytes: the frame address's offset, and the return address's and frame pointer's distances.
    #[inline(always)]
    pub fn parts(self) -> (u64, u64, u64) {
        ((self.0 >> 16) * 8, (self.0 >> 2 & 0x7F) * 8, (self.0 >> 9 & 0x7F) * 8)
    }
}

pub(super) struct Cache(Box<[AtomicU64]>);

impl Default for Cache {
    fn default() -> Self {
        Self((0..1 << INDEX_BITS).map(|_| AtomicU64::new(0)).collect())
    }
}

impl Cache {
    #[inline(always)]
    fn entry(&self, key: u64) -> Option<&AtomicU64> {
        self.0.get((key ^ key >> INDEX_BITS) as usize & ((1 << INDEX_BITS) - 1))
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<Rule> {
        let entry = self.entry(key)?.load(Relaxed);
        (entry != 0 && entry >> RULE_BITS == key >> INDEX_BITS)
            .then_some(Rule(entry & ((1 << RULE_BITS) - 1)))
    }

    pub fn put(&self, key: u64, rule: Rule) {
        if let (0, Some(entry)) = (key >> KEY_BITS, self.entry(key)) {
            entry.store(key >> INDEX_BITS << RULE_BITS | rule.0, Relaxed);
        }
    }
}
