//! The promise that a log of any release opens, whole, in every later one.
//!
//! A released file in `tests/frozen` never changes. When the format gains a record, field or code,
//! freeze another log beside it and add that to [`FROZEN`].

use crate::raw::{chunk, compress, marker, number, record, take_number};
use crate::specimen;
use crate::view::view;
use sprofile_format::{Item, Reader, segments};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;

pub const V1: &[u8] = include_bytes!("../frozen/v1.sprof");
const V1_TEXT: &str = include_str!("../frozen/v1.txt");
pub const V1_WIDE: &[u8] = include_bytes!("../frozen/v1-wide.sprof");
const V1_WIDE_TEXT: &str = include_str!("../frozen/v1-wide.txt");
pub const V1_LATER: &[u8] = include_bytes!("../frozen/v1-later.sprof");
const V1_LATER_TEXT: &str = include_str!("../frozen/v1-later.txt");
pub const V1_COUNTS: &[u8] = include_bytes!("../frozen/v1-counts.sprof");
const V1_COUNTS_TEXT: &str = include_str!("../frozen/v1-counts.txt");
pub const V1_AWAITS: &[u8] = include_bytes!("../frozen/v1-awaits.sprof");
const V1_AWAITS_TEXT: &str = include_str!("../frozen/v1-awaits.txt");
pub const V1_WAKERS: &[u8] = include_bytes!("../frozen/v1-wakers.sprof");
const V1_WAKERS_TEXT: &str = include_str!("../frozen/v1-wakers.txt");
const FROZEN: [(&[u8], &str); 6] = [
    (V1, V1_TEXT),
    (V1_WIDE, V1_WIDE_TEXT),
    (V1_LATER, V1_LATER_TEXT),
    (V1_COUNTS, V1_COUNTS_TEXT),
    (V1_AWAITS, V1_AWAITS_TEXT),
    (V1_WAKERS, V1_WAKERS_TEXT),
];

/// Each record's tag, fields and columns, a letter apiece: `n` a number, `f` a table's `first`,
/// `k` a code, `t` text or bytes, `l` a list of texts, `m` one of pairs, `p` a party, and `8` and
/// `x` 8 and 16 bytes.
const LAYOUTS: [(u64, &str, &str); 27] = [
    (1, "8nnnn", ""),
    (2, "ttnmnnttnt", ""),
    (3, "lln", ""),
    (4, "f", "t"),
    (5, "f", "ttnnnnn"),
    (6, "f", "nnnknnn"),
    (7, "fttt", "nn"),
    (8, "f", "nnn"),
    (9, "f", "nnn"),
    (10, "f", "knknkn"),
    (11, "n", "nnnnnnnnnnnn"),
    (12, "", "nnnnnnn"),
    (13, "", "nnnnnnn"),
    (14, "", "nnnnnn"),
    (15, "", "nnnnn"),
    (16, "nknt", ""),
    (17, "nkt", "nnnnnnnnnnnn"),
    (18, "nnn", ""),
    (19, "k", ""),
    (20, "f", "x88nnn"),
    (21, "", "nnn"),
    (22, "", "nnnnnnn"),
    (23, "", "nnknnnnppk"),
    (24, "", "nnnnn"),
    (25, "n", "nnnnnnnnnnnpnknnn"),
    (30, "n", "nnnnnnnnn"),
    (31, "", "nnnn"),
];

/// Starts no value, so a reader that looks at it refuses the chunk.
const POISON: u8 = 0xFF;

fn assert_reads_as(log: &[u8], text: &str) {
    let read = view(log);
    text.lines().zip(&read.lines).for_each(|(frozen, now)| assert_eq!(now, frozen));
    assert_eq!((read.lines.len(), read.damage), (text.lines().count(), vec![]));
}

#[test]
fn frozen_logs_read_as_they_always_have() {
    FROZEN.iter().for_each(|(log, text)| assert_reads_as(log, text));
    let flags = segments(Cursor::new(V1)).unwrap().into_iter().map(|s| (s.derived, s.partial));
    let (recorded, whole, partial) = ((false, false), (true, false), (true, true));
    assert_eq!(Vec::from_iter(flags), [recorded, recorded, whole, partial, recorded, recorded]);
}

/// The text shows codes as numbers, so only writing them by name proves that none has moved.
#[test]
fn what_was_frozen_is_still_written_with_the_same_meaning() {
    assert_reads_as(&specimen::log(), V1_TEXT);
    assert_reads_as(&specimen::wide_log(), V1_WIDE_TEXT);
    assert_reads_as(&specimen::later_log(), V1_LATER_TEXT);
    assert_reads_as(&specimen::counts_log(), V1_COUNTS_TEXT);
    assert_reads_as(&specimen::awaits_log(), V1_AWAITS_TEXT);
    assert_reads_as(&specimen::wakers_log(), V1_WAKERS_TEXT);
}

/// The crate keeps its tags private, so this asks the reader, which knows all that the writer has.
#[test]
fn the_layouts_have_every_record_and_field_that_the_crate_knows() {
    let refused = |tag, body: &[u8]| {
        let chunk = match tag {
            1 => compress(&record(tag, body)),
            _ => chunk(0, &[record(tag, body)]),
        };
        !view(&[marker(1), chunk].concat()).damage.is_empty()
    };
    let known = Vec::from_iter((0..1024).filter(|&tag| refused(tag, &[POISON])));
    assert_eq!(known, LAYOUTS.map(|(tag, ..)| tag));
    for (tag, fields, columns) in LAYOUTS {
        let mut body = Vec::from_iter(fields.chars().flat_map(blank).chain(vec![0; columns.len()]));
        body.push(POISON);
        assert!(!refused(tag, &body), "record {tag} has more fields than its layout");
        body.swap_remove(body.len() - 2);
        assert!(refused(tag, &body), "record {tag} has fewer fields than its layout");
    }
}

#[test]
fn frozen_logs_set_every_field_and_use_every_code() {
    let frozen = frozen_values();
    for (tag, fields, columns) in LAYOUTS {
        for (place, kind) in fields.chars().chain(columns.chars()).enumerate() {
            let values = frozen.get(&(tag, place)).cloned().unwrap_or_default();
            let is_set = values.iter().flatten().any(|&byte| byte != 0);
            assert!(is_set, "no frozen log sets field {place} of record {tag}");
            if kind != 'k' {
                continue;
            }
            // A code that the reader does not know reads as 0.
            let read = |code| first_batch(tag, &one_row(fields, columns, place, code));
            let zero = read(0);
            let known = (0..1024).filter(|&code| code == 0 || read(code) != zero);
            assert_eq!(values, known.map(number).collect(), "field {place} of record {tag}");
        }
    }
}

fn blank(kind: char) -> Vec<u8> {
    match kind {
        'f' => number(4),
        'p' => vec![0; 4],
        '8' => vec![0; 8],
        'x' => vec![0; 16],
        _ => vec![0],
    }
}

/// A body that is blank but for `code` at `place`.
fn one_row(fields: &str, columns: &str, place: usize, code: u64) -> Vec<u8> {
    let mut body = Vec::new();
    for (at, kind) in fields.chars().chain(columns.chars()).enumerate() {
        body.extend((at >= fields.len()).then_some(1));
        body.extend(if at == place { number(code) } else { blank(kind) });
    }
    body
}

fn first_batch(tag: u64, body: &[u8]) -> String {
    let log = [marker(1), chunk(0, &[record(tag, body)])].concat();
    match Reader::new(&log[..]).read().unwrap() {
        Some(Item::Batch(batch)) => format!("{batch:?}"),
        other => panic!("record {tag} gave {other:?}"),
    }
}

/// The bytes of each value that a frozen log stores, by its record's tag and its place there.
fn frozen_values() -> BTreeMap<(u64, usize), BTreeSet<Vec<u8>>> {
    let mut values = BTreeMap::<_, BTreeSet<_>>::new();
    let content = zstd::decode_all(&FROZEN.map(|(log, _)| log).concat()[..]).unwrap();
    let rest = &mut &content[..];
    while !rest.is_empty() {
        let (tag, length) = (take_number(rest), take_number(rest));
        let body = &mut rest.split_off(..length as usize).unwrap();
        let (_, fields, columns) = LAYOUTS.iter().find(|layout| layout.0 == tag).unwrap();
        for (place, kind) in fields.chars().chain(columns.chars()).enumerate() {
            if body.is_empty() {
                break;
            }
            for _ in 0..if place < fields.len() { 1 } else { take_number(body) } {
                let before = *body;
                skip(kind, body);
                let value = before[..before.len() - body.len()].to_vec();
                values.entry((tag, place)).or_default().insert(value);
            }
        }
        assert_eq!(*body, [], "record {tag} is longer than its layout");
    }
    values
}

fn skip(kind: char, input: &mut &[u8]) {
    match kind {
        't' => {
            let length = take_number(input);
            *input = &input[length as usize..];
        }
        'l' => (0..take_number(input)).for_each(|_| skip('t', input)),
        'm' => (0..2 * take_number(input)).for_each(|_| skip('t', input)),
        'p' => (0..4).for_each(|_| skip('n', input)),
        '8' | 'x' => *input = &input[blank(kind).len()..],
        _ => _ = take_number(input),
    }
}
