//! Remembers the usual kind of unwind rule, so that a frame seen before costs a few loads.
//!
//! An entry is one atomic word that holds its own key, so any number of threads and signal
//! handlers can read and write at once.

use super::cfi::{Cfa, Row, Saved};
use super::{FP, IS_X86, SP};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const INDEX_BITS: u32 = 13;
const MARK_BITS: u32 = 2;
/// A user address and its marks.
const KEY_BITS: u32 = MARK_BITS + if IS_X86 { 47 } else { 48 };
/// What an entry has left after the rest of its key.
const RULE_BITS: u32 = 64 - (KEY_BITS - INDEX_BITS);

/// How a rule came to be known. These stay apart from its address, which may be junk from a stack.
pub(super) type Marks = u64;
/// At a return address that follows a call, so finding the rule again vouches for that.
pub(super) const RETURNING: Marks = 0;
/// At an instruction that was about to run.
pub(super) const INTERRUPTED: Marks = 1;
/// With either of those: worked out from the function's code.
pub(super) const FROM_CODE: Marks = 2;

/// From the lowest bit: the kind (2), then in words the return address's distance below the frame
/// address (7), the frame pointer's (7), and the frame address's offset (12, or 11 on aarch64). A distance of 0 means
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
    /// A key's entry, and the part of the key that its place does not give. Marks choose the place
    /// too, or the rules of one address would push each other out.
    #[inline(always)]
    fn entry(&self, address: u64, marks: Marks) -> Option<(&AtomicU64, u64)> {
        let index = address ^ address >> INDEX_BITS ^ marks << (INDEX_BITS - MARK_BITS);
        let entry = self.0.get(index as usize & ((1 << INDEX_BITS) - 1))?;
        Some((entry, address >> INDEX_BITS << MARK_BITS | marks))
    }

    #[inline(always)]
    pub fn get(&self, address: u64, marks: Marks) -> Option<Rule> {
        let (entry, tag) = self.entry(address, marks)?;
        let entry = entry.load(Relaxed);
        (entry != 0 && entry >> RULE_BITS == tag).then_some(Rule(entry & ((1 << RULE_BITS) - 1)))
    }

    pub fn put(&self, address: u64, marks: Marks, rule: Rule) {
        if let Some((entry, tag)) = self.entry(address, marks)
            && address >> (KEY_BITS - MARK_BITS) == 0
        {
            entry.store(tag << RULE_BITS | rule.0, Relaxed);
        }
    }
}
