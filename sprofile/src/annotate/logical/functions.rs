//! The names and files of logical functions, by number. None is ever forgotten.

use crate::model::code_names::ScriptFunction as Entry;
use crate::model::text::at_most;
use crate::os::locked::Locked;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The number of what did not fit.
pub(super) const DROPPED: u32 = 0;
const MOST_BYTES: usize = 16 << 20;
/// Roughly what an entry takes besides its texts. It also keeps numbers within 24 bits.
const ENTRY_BYTES: usize = 96;
const LONGEST_TEXT: usize = 1024;

struct Functions {
    /// From number 1.
    all: Vec<Entry>,
    numbers: BTreeMap<Entry, u32>,
    bytes: usize,
}

static FUNCTIONS: Locked<Functions> =
    Locked::new(Functions { all: Vec::new(), numbers: BTreeMap::new(), bytes: 0 });

pub(super) fn intern(name: &str, file: &str) -> u32 {
    let entry: Entry =
        Arc::new((at_most(name, LONGEST_TEXT).into(), at_most(file, LONGEST_TEXT).into()));
    FUNCTIONS.with(|functions| add(functions, entry))
}

fn add(functions: &mut Functions, entry: Entry) -> u32 {
    if let Some(&number) = functions.numbers.get(&entry) {
        return number;
    }
    let bytes = functions.bytes + ENTRY_BYTES + entry.0.len() + entry.1.len();
    if bytes > MOST_BYTES {
        return DROPPED;
    }
    functions.all.push(entry.clone());
    let number = functions.all.len() as u32;
    functions.numbers.insert(entry, number);
    functions.bytes = bytes;
    number
}

pub(crate) fn get(number: u32) -> Option<Entry> {
    let index = number.checked_sub(1)? as usize;
    FUNCTIONS.with(|functions| functions.all.get(index).cloned())
}
