//! The words of one context entry: a header, then the key, then the value.
//!
//! A text of under 8 bytes is one padded word. A longer one ends in a word of its last 8 bytes,
//! which may repeat some of the word before: that takes no shift, and reads nothing past its end.

use super::text::escaped;

pub(crate) const LONGEST_KEY: usize = 0xFF;
pub(crate) const LONGEST_VALUE: usize = 0x1FF;
const KEY_SHIFT: u32 = 9;
const KIND_SHIFT: u32 = 17;
const SERIAL_SHIFT: u32 = 20;

/// The serial of saved entries, which belong to no guard.
pub(crate) const NO_GUARD: u64 = u64::MAX << SERIAL_SHIFT;
/// A saved `Dropped` entry.
pub(crate) const DROPPED: u64 = NO_GUARD | (Kind::Dropped as u64) << KIND_SHIFT;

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

/// From the top: the lowest bits of its guard's serial, its kind, and the two lengths in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Header(pub u64);

impl Header {
    #[inline(always)]
    pub fn new(serial: u64, kind: Kind, key: usize, value: usize) -> Self {
        let shape = (kind as u64) << KIND_SHIFT | (key as u64) << KEY_SHIFT | value as u64;
        Self(serial << SERIAL_SHIFT | shape)
    }

    pub fn has_serial(self, serial: u64) -> bool {
        self.0 & NO_GUARD == serial << SERIAL_SHIFT
    }

    pub fn kind(self) -> Kind {
        use Kind::*;
        let kinds = [Text, Unsigned, Signed, Dropped, Barrier, Scope, Request, Lock];
        kinds[(self.0 >> KIND_SHIFT) as usize % kinds.len()]
    }

    fn lens(self) -> (usize, usize) {
        ((self.0 >> KEY_SHIFT) as usize & LONGEST_KEY, self.0 as usize & LONGEST_VALUE)
    }

    /// The entry's length, this word included.
    pub fn words(self) -> usize {
        let (key, value) = self.lens();
        1 + key.div_ceil(8) + value.div_ceil(8)
    }
}

fn load(words: &[u64], len: usize) -> Vec<u8> {
    let mut bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    if len > 8 {
        bytes.copy_within(8 * (words.len() - 1).., len - 8);
    }
    bytes.truncate(len);
    bytes
}

pub(crate) struct Entry {
    pub kind: Kind,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

/// Whole entries after the last barrier, outermost first, without the marks.
pub(crate) fn in_force<W>(
    words: &[W],
    load: impl Fn(&W) -> u64 + Copy,
) -> impl Iterator<Item = (Kind, &[W])> {
    let mut rest = words;
    let all = std::iter::from_fn(move || {
        let header = Header(load(rest.first()?));
        Some((header.kind(), rest.split_off(..header.words())?))
    });
    let barriers = all.clone().enumerate().filter(|(_, (kind, _))| *kind == Kind::Barrier);
    let hidden = barriers.last().map_or(0, |(at, _)| at + 1);
    all.skip(hidden).filter(|(kind, _)| *kind != Kind::Scope)
}

/// The entries in force in a true copy of a buffer.
pub(crate) fn visible(words: &[u64]) -> impl Iterator<Item = (Kind, &[u64])> {
    in_force(words, |&word| word)
}

/// The contexts in force in a true copy of a buffer, outermost first.
pub(crate) fn contexts(words: &[u64]) -> impl Iterator<Item = Entry> {
    let contexts = visible(words).filter(|(kind, _)| !matches!(kind, Kind::Request | Kind::Lock));
    contexts.map(|(kind, words)| {
        let (key, value) = Header(words[0]).lens();
        let (key_words, value_words) = words[1..].split_at(key.div_ceil(8));
        Entry { kind, key: load(key_words, key), value: load(value_words, value) }
    })
}

pub(crate) fn value(entry: &Entry) -> String {
    let number = entry.value.first_chunk().copied().unwrap_or_default();
    match entry.kind {
        Kind::Text => escaped(&entry.value),
        Kind::Unsigned => u64::from_le_bytes(number).to_string(),
        Kind::Signed => i64::from_le_bytes(number).to_string(),
        Kind::Dropped | Kind::Barrier | Kind::Scope | Kind::Request | Kind::Lock => {
            "[dropped]".into()
        }
    }
}
