//! One thread's stack of context entries, readable from any thread.
//!
//! - Only the owning thread writes. It never waits.
//! - `state` holds the length and a version, and changes with every push and pop. Words below the
//!   length change only after the state has, so a reader that sees one state before and after its
//!   copy has a true picture. That is a sequence lock; every word is atomic, so a race is harmless.
//! - A signal handler on the owning thread sees a true picture too, unless entries are being moved.
//! - When the buffer is full, a push leaves one `Dropped` entry in place of its value.
//! - A *scope* puts saved entries in force after a mark. A `Barrier` mark hides all before it.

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
    Barrier,
    /// The mark of a scope that hides nothing.
    Scope,
    Request,
    Lock,
}

/// The serial of saved entries, which belong to no guard.
const NO_GUARD: u64 = (u32::MAX as u64) << 32;
/// A saved `Dropped` entry.
pub(crate) const DROPPED: u64 = NO_GUARD | (Kind::Dropped as u64) << 24;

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
            4 => Kind::Barrier,
            5 => Kind::Scope,
            6 => Kind::Request,
            7 => Kind::Lock,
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
        if self.is_top(ticket) {
            self.drop_top(ticket);
        } else {
            self.remove(ticket);
        }
    }

    /// Whether the entries of `ticket` are surely the last.
    #[inline(always)]
    pub fn is_top(&self, ticket: Ticket) -> bool {
        self.state.load(Relaxed) & LEN == u64::from(ticket.start + ticket.words)
            && self.moves.load(Relaxed) == ticket.moves
    }

    /// Opens a scope: a `mark`, its `saved` entries, and those of guards that it `held` last time.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn open<'a>(&self, mark: Kind, mut saved: &'a [u64], mut held: &'a [u64]) -> Ticket {
        let state = self.state.load(Relaxed);
        let (len, serial) = ((state & LEN) as usize, (state / VERSION) as u32);
        if len + 1 + saved.len() + held.len() >= WORDS {
            (saved, held) = (&[DROPPED], &[]);
        }
        let Some((header, room)) =
            self.words.get(len..len + 1 + saved.len() + held.len()).and_then(<[_]>::split_first)
        else {
            return Ticket::default();
        };
        header.store(Header::new(serial, mark, 0, 0).0, Relaxed);
        let (for_saved, for_held) = room.split_at(saved.len());
        store_words::<8>(for_saved.iter().zip(saved.iter().copied()));
        store_words::<1>(for_held.iter().zip(held.iter().copied()));
        self.state.store(state.wrapping_add(VERSION + 1 + room.len() as u64), Release);
        let (start, words) = (len as u16, 1 + saved.len() as u16);
        Ticket { moves: self.moves.load(Relaxed), serial, start, words }
    }

    /// Closes a scope. The entries of guards that were made in it and live on go to `held`.
    #[inline]
    pub fn close(&self, scope: Ticket, held: &mut Vec<u64>) {
        if self.is_top(scope) {
            self.drop_top(scope);
        } else if scope.words > 0 {
            self.lift(scope, held);
        }
    }

    #[cold]
    fn lift(&self, scope: Ticket, held: &mut Vec<u64>) {
        let (state, mut at, mut start) = (self.state.load(Relaxed), 0, None);
        for entry in self.each_entry(state) {
            let header = Header(entry[0].load(Relaxed));
            if header.serial() == scope.serial
                && matches!(header.kind(), Kind::Barrier | Kind::Scope)
            {
                start = Some(at);
            }
            at += entry.len();
        }
        let Some(start) = start else { return };
        let above = self.words[..at].iter().skip(start + usize::from(scope.words));
        held.extend(above.map(|word| word.load(Relaxed)));
        if !held.is_empty() {
            self.moves.store(self.moves.load(Relaxed) + 1, Relaxed);
        }
        self.shrink(state, start as u64);
    }

    /// The entries in force, for the owner or a signal handler on its thread.
    pub fn visible(&self) -> impl Iterator<Item = (Kind, &[AtomicU64])> {
        let state = Some(self.state.load(Relaxed)).filter(|state| state & MOVING == 0).unwrap_or(0);
        in_force(&self.words[..(state & LEN) as usize], |word| word.load(Relaxed))
    }

    /// The entries of the newest guard, for the owner.
    pub fn entries_of(&self, ticket: Ticket) -> impl Iterator<Item = &[AtomicU64]> {
        let state = if ticket.words > 0 { self.state.load(Relaxed) } else { 0 };
        let is_named = move |e: &&[AtomicU64]| Header(e[0].load(Relaxed)).serial() == ticket.serial;
        self.each_entry(state).filter(is_named)
    }

    pub fn clear(&self) {
        self.shrink(self.state.load(Relaxed), 0);
    }

    /// One addition, since each push and pop waits for the state that the last one stored.
    #[inline(always)]
    fn drop_top(&self, ticket: Ticket) {
        self.publish_shorter(
            self.state.load(Relaxed).wrapping_add(VERSION - u64::from(ticket.words)),
        );
    }

    #[inline(always)]
    fn shrink(&self, state: u64, len: u64) {
        self.publish_shorter((state & !(LEN | MOVING)).wrapping_add(VERSION + len));
    }

    #[inline(always)]
    fn publish_shorter(&self, state: u64) {
        self.state.store(state, Release);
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
    store_words::<3>(room.iter().zip(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)));
}

/// A loop of fixed length is unrolled, and there are usually no more than `USUAL` words.
#[inline(always)]
fn store_words<'a, const USUAL: usize>(mut words: impl Iterator<Item = (&'a AtomicU64, u64)>) {
    for _ in 0..USUAL {
        let Some((to, word)) = words.next() else { return };
        to.store(word, Relaxed);
    }
    words.for_each(|(to, word)| to.store(word, Relaxed));
}

pub(crate) struct Entry {
    pub kind: Kind,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

/// Whole entries after the last barrier, outermost first, without the marks.
fn in_force<W>(words: &[W], load: impl Fn(&W) -> u64 + Copy) -> impl Iterator<Item = (Kind, &[W])> {
    let mut rest = words;
    let all = std::iter::from_fn(move || {
        let header = Header(load(rest.first()?));
        Some((header.kind(), rest.split_off(..header.words())?))
    });
    let barriers = all.clone().enumerate().filter(|(_, (kind, _))| *kind == Kind::Barrier);
    let hidden = barriers.last().map_or(0, |(at, _)| at + 1);
    all.skip(hidden).filter(|(kind, _)| *kind != Kind::Scope)
}

/// The entries in force in a true copy.
pub(crate) fn visible(words: &[u64]) -> impl Iterator<Item = (Kind, &[u64])> {
    in_force(words, |&word| word)
}

/// An entry's words, for saving.
pub(crate) fn disowned(entry: &[AtomicU64]) -> impl Iterator<Item = u64> {
    entry
        .iter()
        .enumerate()
        .map(|(at, word)| word.load(Relaxed) | if at == 0 { NO_GUARD } else { 0 })
}

/// The contexts in force in a true copy, outermost first.
pub(crate) fn entries(words: &[u64]) -> impl Iterator<Item = Entry> {
    visible(words).filter(|(kind, _)| !matches!(kind, Kind::Request | Kind::Lock)).map(
        |(_, words)| {
            let header = Header(words[0]);
            let (key, value) = header.lens();
            let (key_words, value_words) = words[1..].split_at(key.div_ceil(8));
            let bytes =
                |words: &[u64], len| words.iter().flat_map(|w| w.to_le_bytes()).take(len).collect();
            Entry {
                kind: header.kind(),
                key: bytes(key_words, key),
                value: bytes(value_words, value),
            }
        },
    )
}
