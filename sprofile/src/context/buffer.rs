//! One thread's stack of context entries, readable from any thread.
//!
//! - Only the owning thread writes. It never waits.
//! - `state` holds the length and a version, and changes with every push and pop. Words below the
//!   length change only after the state has, so a reader that sees one state before and after its
//!   copy has a true picture. That is a sequence lock; every word is atomic, so a race is harmless.
//! - A signal handler on the owning thread sees a true picture too, unless entries are being moved.
//! - When the buffer is full, a push leaves one `Dropped` entry in place of its value.

use crate::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::atomic::{AtomicU64, fence};

const LEN: u64 = 0x7FFF;
const MOVING: u64 = 0x8000;
const VERSION: u64 = 0x1_0000;
const LONGEST_KEY: usize = 0xFF;

/// What an entry's value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Text,
    Unsigned,
    Signed,
    Dropped,
}

/// An entry is this word, then its key and its value, each padded to whole words.
#[derive(Clone, Copy)]
struct Header(u64);

impl Header {
    #[inline(always)]
    fn new(serial: u32, kind: Kind, key: usize, value: usize) -> Self {
        Self(u64::from(serial) << 32 | (kind as u64) << 24 | (key as u64) << 16 | value as u64)
    }

    #[inline(always)]
    fn serial(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn kind(self) -> Kind {
        match (self.0 >> 24) as u8 {
            0 => Kind::Text,
            1 => Kind::Unsigned,
            2 => Kind::Signed,
            _ => Kind::Dropped,
        }
    }

    #[inline(always)]
    fn lens(self) -> (usize, usize) {
        (usize::from((self.0 >> 16) as u8), usize::from(self.0 as u16))
    }

    #[inline(always)]
    fn words(self) -> usize {
        let (key, value) = self.lens();
        1 + key.div_ceil(8) + value.div_ceil(8)
    }
}

/// Names the entries of one guard.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ticket {
    /// The buffer's count of moves when `start` was true.
    moves: u64,
    serial: u32,
    start: u16,
    words: u16,
}

#[repr(C)]
pub(crate) struct Buffer<const WORDS: usize> {
    state: AtomicU64,
    /// How often entries have been moved. Only the owner reads it.
    moves: AtomicU64,
    words: [AtomicU64; WORDS],
}

impl<const WORDS: usize> Buffer<WORDS> {
    pub fn new() -> Self {
        let zero = || AtomicU64::new(0);
        Self { state: zero(), moves: zero(), words: std::array::from_fn(|_| zero()) }
    }

    /// Adds an entry to those of `ticket`. `value` must be under 64 KiB.
    #[inline(always)]
    pub fn push(&self, ticket: &mut Ticket, kind: Kind, key: &[u8], value: &[u8]) {
        let state = self.state.load(Relaxed);
        let len = (state & LEN) as usize;
        if ticket.words == 0 {
            (ticket.serial, ticket.start) = ((state / VERSION) as u32, len as u16);
            ticket.moves = self.moves.load(Relaxed);
        }
        let key = &key[..key.len().min(LONGEST_KEY)];
        let mut words = 1 + key.len().div_ceil(8) + value.len().div_ceil(8);
        // The last word is kept for the mark.
        if len + words < WORDS {
            let header = Header::new(ticket.serial, kind, key.len(), value.len());
            self.words[len].store(header.0, Relaxed);
            let (key_room, value_room) =
                self.words[len + 1..len + words].split_at(key.len().div_ceil(8));
            store(key_room, key);
            store(value_room, value);
        } else if len < WORDS {
            self.words[len].store(Header::new(ticket.serial, Kind::Dropped, 0, 0).0, Relaxed);
            words = 1;
        } else {
            return;
        }
        ticket.words += words as u16;
        self.state.store(state.wrapping_add(VERSION + words as u64), Release);
    }

    /// Removes the entries of `ticket`, wherever they are.
    #[inline(always)]
    pub fn pop(&self, ticket: Ticket) {
        let state = self.state.load(Relaxed);
        if state & LEN == u64::from(ticket.start + ticket.words)
            && self.moves.load(Relaxed) == ticket.moves
        {
            self.shrink(state, ticket.start.into());
        } else {
            self.remove(ticket);
        }
    }

    pub fn clear(&self) {
        self.shrink(self.state.load(Relaxed), 0);
    }

    #[inline(always)]
    fn shrink(&self, state: u64, len: u64) {
        self.state.store((state & !(LEN | MOVING)).wrapping_add(VERSION + len), Release);
        // The next push overwrites words that a reader may be copying.
        fence(Release);
    }

    /// Guards dropped out of order, as by `guard = ctx!(next)`, must not use up the buffer.
    #[cold]
    fn remove(&self, ticket: Ticket) {
        if ticket.words == 0 {
            return;
        }
        let state = self.state.load(Relaxed);
        self.state.store(state | MOVING, Relaxed);
        fence(Release);
        self.moves.store(self.moves.load(Relaxed) + 1, Relaxed);
        let is_named =
            |entry: &&[AtomicU64]| Header(entry[0].load(Relaxed)).serial() == ticket.serial;
        // Serials repeat, within an hour in a hot loop, so an old guard may have this one too.
        let named: usize = self.each_entry(state).filter(is_named).map(<[_]>::len).sum();
        let (mut older, mut to) = (named.saturating_sub(ticket.words.into()), 0);
        for entry in self.each_entry(state) {
            if is_named(&entry) {
                let Some(rest) = older.checked_sub(entry.len()) else { continue };
                older = rest;
            }
            for word in entry {
                self.words[to].store(word.load(Relaxed), Relaxed);
                to += 1;
            }
        }
        self.shrink(state, to as u64);
    }

    fn each_entry(&self, state: u64) -> impl Iterator<Item = &[AtomicU64]> {
        let mut rest = &self.words[..(state & LEN) as usize];
        std::iter::from_fn(move || rest.split_off(..Header(rest.first()?.load(Relaxed)).words()))
    }

    /// As if `count` pushes and pops had happened.
    #[cfg(test)]
    pub fn age(&self, count: u64) {
        self.state.fetch_add(count * VERSION, Relaxed);
    }

    /// Changes whenever the entries do.
    pub fn version(&self) -> u64 {
        self.state.load(Acquire)
    }

    /// Gives `take` each word in use. They are true only if this returns true, which it does if
    /// nothing has changed since `version`.
    pub fn copy(&self, version: u64, mut take: impl FnMut(u64)) -> bool {
        self.words.iter().take((version & LEN) as usize).for_each(|word| take(word.load(Relaxed)));
        fence(Acquire);
        version & MOVING == 0 && self.state.load(Relaxed) == version
    }
}

#[inline(always)]
fn store(room: &[AtomicU64], bytes: &[u8]) {
    let Some((last, room)) = room.split_last() else { return };
    let Some(&end) = bytes.last_chunk() else {
        return last
            .store(bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)), Relaxed);
    };
    last.store(u64::from_le_bytes(end) >> (8 * (bytes.len().wrapping_neg() % 8)), Relaxed);
    let mut words = room.iter().zip(bytes.as_chunks::<8>().0);
    // A loop of fixed length is unrolled, and most values end within it.
    for _ in 0..3 {
        let Some((word, chunk)) = words.next() else { return };
        word.store(u64::from_le_bytes(*chunk), Relaxed);
    }
    words.for_each(|(word, chunk)| word.store(u64::from_le_bytes(*chunk), Relaxed));
}

pub(crate) struct Entry {
    pub kind: Kind,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

/// The entries in a true copy, outermost first.
pub(crate) fn entries(mut words: &[u64]) -> impl Iterator<Item = Entry> {
    std::iter::from_fn(move || {
        let header = Header(*words.first()?);
        let (key, value) = header.lens();
        let (key_words, value_words) =
            words.split_off(..header.words())?[1..].split_at(key.div_ceil(8));
        let bytes =
            |words: &[u64], len| words.iter().flat_map(|w| w.to_le_bytes()).take(len).collect();
        Some(Entry {
            kind: header.kind(),
            key: bytes(key_words, key),
            value: bytes(value_words, value),
        })
    })
}
