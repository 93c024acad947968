//! Names for frames that are in no module: generated code, and the functions of scripts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

const MOST_BYTES: usize = 32 << 20;
/// Roughly what an entry takes besides its name.
const ENTRY_BYTES: usize = 80;
const LONGEST_NAME: usize = 1024;

/// The top byte of a logical frame, which travels in a list of addresses. No code is there.
const LOGICAL: u64 = 0xC5;

#[inline(always)]
pub(crate) fn logical_frame(function: u32, line: u32) -> u64 {
    LOGICAL << 56 | u64::from(function) << 32 | u64::from(line)
}

/// The function's number and the line, if this is a logical frame and not an address.
pub(crate) fn as_logical(frame: u64) -> Option<(u32, u32)> {
    (frame >> 56 == LOGICAL).then_some(((frame >> 32) as u32 & 0xFF_FFFF, frame as u32))
}

/// A script function's name and file.
pub(crate) type ScriptFunction = Arc<(String, String)>;

/// How to look up the names that the program has given, and the functions that have none.
#[derive(Clone, Copy)]
pub(crate) struct HostNames {
    /// By number.
    pub function: fn(u32) -> Option<ScriptFunction>,
    /// By address and time.
    pub code: fn(u64, u64) -> Option<Arc<str>>,
    /// Whether a name for code has been left out for want of room.
    pub has_overflowed: fn() -> bool,
    /// Is given a way to get the symbol at an address, to recognise executors by.
    pub recognise: fn(&mut SymbolAt<'_>),
    /// Where the function at an address starts.
    pub function_start: fn(&super::Module, u64) -> Option<u64>,
}

pub(crate) type SymbolAt<'a> = dyn FnMut(u64) -> Option<String> + 'a;

/// Names by address, where a later range replaces whatever part of earlier ones it covers.
#[derive(Default)]
pub(crate) struct Ranges {
    /// By start: the end and the name. None overlap.
    entries: BTreeMap<u64, (u64, Arc<str>)>,
    bytes: usize,
    /// Whether a name has been left out for want of room.
    pub has_overflowed: bool,
}

impl Ranges {
    pub const fn new() -> Self {
        Self { entries: BTreeMap::new(), bytes: 0, has_overflowed: false }
    }

    pub fn get(&self, address: u64) -> Option<&Arc<str>> {
        let (_, (end, name)) = self.entries.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, &str)> {
        self.entries.iter().map(|(&start, (end, name))| (start..*end, &**name))
    }

    /// Gives `range` a name or none, and tells `replaced` of each name that it had.
    pub fn set(
        &mut self,
        range: Range<u64>,
        name: Option<&str>,
        mut replaced: impl FnMut(Range<u64>, Arc<str>),
    ) {
        if range.is_empty() {
            return;
        }
        while let Some((&start, &(end, _))) = self.entries.range(..range.end).next_back()
            && end > range.start
            && let Some((_, old)) = self.entries.remove(&start)
        {
            self.bytes -= ENTRY_BYTES + old.len();
            self.insert(start..range.start, old.clone());
            self.insert(range.end..end, old.clone());
            replaced(start.max(range.start)..end.min(range.end), old);
        }
        if let Some(name) = name {
            self.insert(range, super::text::at_most(name, LONGEST_NAME).into());
        }
    }

    fn insert(&mut self, range: Range<u64>, name: Arc<str>) {
        let bytes = self.bytes + ENTRY_BYTES + name.len();
        self.has_overflowed |= bytes > MOST_BYTES;
        if !range.is_empty() && bytes <= MOST_BYTES {
            self.entries.insert(range.start, (range.end, name));
            self.bytes = bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_address_has_the_last_name_given_to_it() {
        let mut rng = fastrand::Rng::with_seed(8);
        let (mut ranges, mut model) = (Ranges::new(), vec![None; 64]);
        for round in 0..2000 {
            let (range, name) =
                (rng.u64(..64)..rng.u64(..=64), rng.bool().then(|| round.to_string()));
            ranges.set(range.clone(), name.as_deref(), |gone, old| {
                assert!(gone.into_iter().all(|at| model[at as usize].as_deref() == Some(&*old)));
            });
            range.for_each(|at| model[at as usize] = name.clone());
            for (at, name) in model.iter().enumerate() {
                assert_eq!(ranges.get(at as u64).map(|name| &**name), name.as_deref());
            }
        }
    }

    #[test]
    fn past_the_limit_code_is_unnamed_and_never_misnamed() {
        let (mut ranges, long) = (Ranges::new(), "é".repeat(1000));
        ranges.set(0..1, Some("old"), |_, _| {});
        (1..40_000).for_each(|at| ranges.set(at..at + 1, Some(&long), |_, _| {}));
        ranges.set(0..1, Some(&long), |_, _| {});
        assert!(ranges.has_overflowed && ranges.bytes <= MOST_BYTES);
        assert_eq!((ranges.get(0), ranges.get(1).unwrap().len()), (None, LONGEST_NAME));
    }
}
