//! A queue of variable-length records, from signal handlers to the sampler.
//!
//! - There is one producer at a time: whoever holds the [`Draft`], which `begin` hands to one
//!   caller and refuses to the rest. There is one consumer.
//! - Neither side ever waits. When the ring is busy or full, `begin` gives `None`.
//! - The words from `tail` to `head` belong to the consumer, and the rest to the producer.

use crate::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::atomic::{AtomicBool, AtomicU64, AtomicUsize};

pub(crate) struct Ring<'a> {
    busy: AtomicBool,
    head: AtomicUsize,
    tail: AtomicUsize,
    /// Its length is a power of two.
    words: &'a [AtomicU64],
}

/// A record being written. Dropping it publishes nothing.
pub(crate) struct Draft<'a> {
    ring: &'a Ring<'a>,
    /// Where its length goes.
    start: usize,
    len: usize,
    room: usize,
}

impl<'a> Ring<'a> {
    pub fn new(words: &'a [AtomicU64]) -> Self {
        assert!(words.len().is_power_of_two());
        Self {
            busy: AtomicBool::new(false),
            head: AtomicUsize::new(0),
            tail: AtomicUsize::new(0),
            words,
        }
    }

    #[inline(always)]
    fn word(&self, at: usize) -> &AtomicU64 {
        &self.words[at & (self.words.len() - 1)]
    }

    /// Starts a record of at most `room` words.
    #[inline(always)]
    pub fn begin(&self, room: usize) -> Option<Draft<'_>> {
        self.busy.compare_exchange(false, true, SeqCst, Relaxed).ok()?;
        let draft = Draft { ring: self, start: self.head.load(Relaxed), len: 0, room };
        let used = draft.start.wrapping_sub(self.tail.load(Acquire));
        (used + room < self.words.len()).then_some(draft)
    }

    /// Whether someone holds a draft.
    pub fn is_busy(&self) -> bool {
        self.busy.load(SeqCst)
    }

    /// Replaces `record` with the oldest one, if there is any.
    pub fn pop(&self, record: &mut Vec<u64>) -> bool {
        let tail = self.tail.load(Relaxed);
        if tail == self.head.load(Acquire) {
            return false;
        }
        let len = self.word(tail).load(Relaxed) as usize;
        record.clear();
        record.extend((1..=len).map(|n| self.word(tail.wrapping_add(n)).load(Relaxed)));
        self.tail.store(tail.wrapping_add(1 + len), Release);
        true
    }
}

impl Draft<'_> {
    /// Adds a word, unless the record has used its room.
    #[inline(always)]
    pub fn push(&mut self, word: u64) {
        if self.len < self.room {
            self.len += 1;
            self.ring.word(self.start.wrapping_add(self.len)).store(word, Relaxed);
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn words(&self) -> impl Iterator<Item = u64> {
        (1..=self.len).map(|n| self.ring.word(self.start.wrapping_add(n)).load(Relaxed))
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Publishes the record. Nothing more can be pushed.
    pub fn commit(&mut self) {
        self.ring.word(self.start).store(self.len as u64, Relaxed);
        self.start = self.start.wrapping_add(1 + self.len);
        (self.len, self.room) = (0, 0);
        self.ring.head.store(self.start, Release);
    }
}

impl Drop for Draft<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.ring.busy.store(false, Release);
    }
}
