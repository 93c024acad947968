//! The sampled blocks that have not been freed, by address. Its size is fixed, and nobody waits.
//!
//! - A slot's address goes from `EMPTY` to `FILLING` to a block's, and back to `EMPTY`. Whoever
//!   makes the first or the last step adjusts the counts.
//! - A block is inserted before the host has it, so the host's own ordering makes it visible to
//!   whichever thread frees it.
//! - `FILTER` sums the marks of the blocks with each hash, so that nearly every free reads only
//!   that. Those blocks share a bucket, so their count cannot overflow.

use crate::model::heap::Block;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU16, AtomicU64};

const EMPTY: u64 = 0;
const FILLING: u64 = 1;
const COUNT: u16 = 31;
const BUCKETS: usize = 1024;
const SLOTS: usize = 24;

#[repr(align(64))]
struct Bucket {
    addresses: [AtomicU64; SLOTS],
    /// Serials and weights.
    details: [[AtomicU64; 2]; SLOTS],
}

static FILTER: [AtomicU16; 1 << 16] = [const { AtomicU16::new(0) }; _];
static TABLE: [Bucket; BUCKETS] = [const {
    Bucket {
        addresses: [const { AtomicU64::new(EMPTY) }; _],
        details: [const { [const { AtomicU64::new(0) }; _] }; _],
    }
}; _];
static BLOCKS: AtomicI64 = AtomicI64::new(0);
static BYTES: AtomicI64 = AtomicI64::new(0);

/// Neighbouring blocks, which are often freed together, share the filter's cache lines.
#[inline(always)]
fn entry(address: u64) -> &'static AtomicU16 {
    &FILTER[usize::from(hash(address))]
}

/// Large blocks come at a regular stride, under which the two parts would cancel in an exclusive or.
#[inline(always)]
fn hash(address: u64) -> u16 {
    ((address >> 4) + 5 * (address >> 20)) as u16
}

fn scramble(value: u64) -> u16 {
    (value.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 48) as u16
}

/// What a block adds to its entry: a count of 1, below a fingerprint.
#[inline(always)]
fn mark(address: u64) -> u16 {
    (address >> 15) as u16 & !COUNT | 1
}

/// False means that the block is not here.
#[inline(always)]
pub(super) fn may_hold(address: u64) -> bool {
    let marks = entry(address).load(Relaxed);
    // Both tests nearly always fail, so the processor predicts them.
    marks & COUNT > 1 || marks == mark(address)
}

impl Bucket {
    fn number(address: u64) -> usize {
        usize::from(scramble(hash(address).into())) * BUCKETS / FILTER.len()
    }

    fn of(address: u64) -> &'static Self {
        &TABLE[Self::number(address)]
    }

    fn block(&self, slot: usize) -> Option<Block> {
        let (address, [serial, weight]) = (self.addresses[slot].load(Acquire), &self.details[slot]);
        let block = Block { address, serial: serial.load(Relaxed), weight: weight.load(Relaxed) };
        (address > FILLING).then_some(block)
    }

    fn find(&self, address: u64) -> Option<(usize, Block)> {
        let slot = self.addresses.iter().position(|held| held.load(Relaxed) == address)?;
        Some((slot, self.block(slot).filter(|block| block.address == address)?))
    }
}

/// Returns false if there is no room.
pub(super) fn insert(block: Block) -> bool {
    let bucket = Bucket::of(block.address);
    let claim = |held: &AtomicU64| {
        held.load(Relaxed) == EMPTY
            && held.compare_exchange(EMPTY, FILLING, Acquire, Relaxed).is_ok()
    };
    let Some(slot) = bucket.addresses.iter().position(claim) else { return false };
    bucket.details[slot][0].store(block.serial, Relaxed);
    bucket.details[slot][1].store(block.weight, Relaxed);
    entry(block.address).fetch_add(mark(block.address), Relaxed);
    BLOCKS.fetch_add(1, Relaxed);
    BYTES.fetch_add(block.weight as i64, Relaxed);
    bucket.addresses[slot].store(block.address, Release);
    true
}

pub(super) fn remove(address: u64) -> Option<Block> {
    let bucket = Bucket::of(address);
    let (slot, block) = bucket.find(address)?;
    bucket.addresses[slot].compare_exchange(address, EMPTY, AcqRel, Relaxed).ok()?;
    entry(address).fetch_sub(mark(address), Relaxed);
    BLOCKS.fetch_sub(1, Relaxed);
    BYTES.fetch_sub(block.weight as i64, Relaxed);
    Some(block)
}

pub(crate) fn holds(block: Block) -> bool {
    let bucket = Bucket::of(block.address);
    (0..SLOTS).any(|slot| bucket.block(slot) == Some(block))
}

pub(crate) fn all() -> impl Iterator<Item = Block> {
    TABLE.iter().flat_map(|bucket| (0..SLOTS).filter_map(|slot| bucket.block(slot)))
}

pub(crate) fn clear() {
    if len() > 0 {
        all().for_each(|block| _ = remove(block.address));
    }
}

pub(super) fn len() -> u64 {
    BLOCKS.load(Relaxed).max(0) as u64
}

/// The estimate of the live heap.
pub(crate) fn bytes() -> u64 {
    BYTES.load(Relaxed).max(0) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_at_a_regular_stride_spread_over_the_buckets() {
        let mut rng = fastrand::Rng::with_seed(1);
        for stride in (4..32).flat_map(|bits| [0, 16, 4096].map(|more| (1u64 << bits) + more)) {
            for _ in 0..10 {
                let (base, mut counts) = (rng.u64(1 << 30..1 << 34) << 12 | 16, [0; BUCKETS]);
                // Up to 128 GiB of them.
                (0..2000.min((1 << 37) / stride))
                    .for_each(|n| counts[Bucket::number(base + n * stride)] += 1);
                assert!(counts.iter().all(|&count| count <= SLOTS), "{base:#x} by {stride:#x}");
            }
        }
    }

    #[test]
    fn threads_that_share_it_lose_nothing_and_a_full_bucket_refuses() {
        let block = |n: u64| Block { address: 16 * n, serial: n, weight: n % 7 };
        std::thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || {
                    let blocks = || (1..1500).map(|n| block(4 * n + thread));
                    for _ in 0..10 {
                        assert!(blocks().all(insert));
                        assert!(
                            blocks().all(|b| may_hold(b.address) && remove(b.address) == Some(b))
                        );
                    }
                });
            }
        });
        assert_eq!((len(), bytes()), (0, 0));

        let mut colliding = (1..).map(block).filter(|b| hash(b.address) == 0);
        assert!(
            colliding.by_ref().take(SLOTS).all(|b| insert(b) && holds(b) && may_hold(b.address))
        );
        assert!(!insert(colliding.next().unwrap()));
        clear();
        assert!(FILTER.iter().all(|count| count.load(Relaxed) == 0));
    }
}
