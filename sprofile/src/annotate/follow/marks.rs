//! A fixed set of keys, each with a small count.
//!
//! - Any thread, or a signal handler, may mark a key or take it. Nothing waits or allocates.
//! - A key has eight possible cells, in one cache line. A byte says how many of those are in use,
//!   so finding that a key is absent seldom leaves the cache.
//! - When those are full, the key marked longest ago gives way. What is still going on is marked
//!   again at each tick, so that is one whose owner ended before it was marked, or never will.
//! - A race can lose a mark or a count. That loses one report, and nothing else.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

const WAYS: usize = 8;
const COUNT: u32 = 0xFF;

/// The number of the tick, above a count's bits.
static NOW: AtomicU32 = AtomicU32::new(0);

/// Ages every mark by a tick.
pub(crate) fn advance() {
    NOW.fetch_add(COUNT + 1, Relaxed);
}

#[repr(C, align(64))]
pub(crate) struct Marks<const SETS: usize> {
    /// 0 in a free cell.
    keys: [[AtomicU64; WAYS]; SETS],
    /// When each was marked, and its count.
    values: [[AtomicU32; WAYS]; SETS],
    used: [AtomicU8; SETS],
}

impl<const SETS: usize> Marks<SETS> {
    pub const fn new() -> Self {
        Self {
            keys: [const { [const { AtomicU64::new(0) }; WAYS] }; SETS],
            values: [const { [const { AtomicU32::new(0) }; WAYS] }; SETS],
            used: [const { AtomicU8::new(0) }; SETS],
        }
    }

    #[inline]
    fn set(&self, key: u64) -> (&[AtomicU64; WAYS], &[AtomicU32; WAYS], &AtomicU8) {
        let set = (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize % SETS;
        (&self.keys[set], &self.values[set], &self.used[set])
    }

    /// Adds `key` if need be, and changes its count. Returns whether it is new.
    pub fn mark(&self, key: u64, count: impl Fn(u8) -> u8) -> bool {
        let ((keys, values, used), now) = (self.set(key), NOW.load(Relaxed));
        if let Some(way) = keys.iter().position(|cell| cell.load(Relaxed) == key) {
            values[way].store(now | u32::from(count(values[way].load(Relaxed) as u8)), Relaxed);
            return false;
        }
        let is_won = |cell: &AtomicU64| cell.compare_exchange(0, key, Relaxed, Relaxed).is_ok();
        let free = keys.iter().position(is_won).inspect(|_| _ = used.fetch_add(1, Relaxed));
        let way = free.unwrap_or_else(|| {
            let age = |&way: &usize| now.wrapping_sub(values[way].load(Relaxed) & !COUNT);
            let oldest = (0..WAYS).max_by_key(age).unwrap_or(0);
            // It may have been taken since we looked.
            used.fetch_add((keys[oldest].swap(key, Relaxed) == 0).into(), Relaxed);
            oldest
        });
        values[way].store(now | u32::from(count(0)), Relaxed);
        true
    }

    /// `key`'s count, if it is there.
    #[inline]
    pub fn count(&self, key: u64) -> Option<u8> {
        let (keys, values, used) = self.set(key);
        if used.load(Relaxed) == 0 {
            return None;
        }
        let way = keys.iter().position(|cell| cell.load(Relaxed) == key)?;
        Some(values[way].load(Relaxed) as u8)
    }

    /// Removes `key`, and gives its count if it was there.
    #[inline]
    pub fn take(&self, key: u64) -> Option<u8> {
        let (keys, values, used) = self.set(key);
        if used.load(Relaxed) == 0 {
            return None;
        }
        let way = keys.iter().position(|cell| cell.load(Relaxed) == key)?;
        let count = values[way].load(Relaxed) as u8;
        keys[way].compare_exchange(key, 0, Relaxed, Relaxed).ok()?;
        used.fetch_sub(1, Relaxed);
        Some(count)
    }

    /// Takes one from `key`'s count, if there is one.
    pub fn take_one(&self, key: u64) -> bool {
        let (keys, values, _) = self.set(key);
        let less = |value: u32| (value & COUNT > 0).then(|| value - 1);
        let way = keys.iter().position(|cell| cell.load(Relaxed) == key);
        way.is_some_and(|way| values[way].fetch_update(Relaxed, Relaxed, less).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_marks_give_way_to_those_that_are_renewed() {
        let marks = Marks::<1>::new();
        assert!(marks.mark(1, |_| 2));
        for stale in 2..100 {
            advance();
            assert!(!marks.mark(1, |count| count));
            marks.mark(stale, |_| 0);
        }
        assert!(marks.take_one(1) && !marks.take_one(99));
        assert_eq!([1, 1, 2, 99].map(|key| marks.take(key)), [Some(1), None, None, Some(0)]);
    }
}
