//! Reads a column of values.
//!
//! A number's place depends on the length of the one before, so one at a time they take a trip to
//! memory each. Short ones, which are nearly all that a log holds, are read in blocks instead.

use crate::wire::{Malformed, WIDE, Wire, take_len};
use std::hint::select_unpredictable;

const BLOCK: usize = 16;

/// Reads a column after the first, which may be empty or left out.
#[inline]
pub(crate) fn take_optional_column<R, T: Wire>(
    input: &mut &[u8],
    rows: &mut [R],
    set: impl Fn(&mut R, T),
) -> Result<(), Malformed> {
    match if input.is_empty() { 0 } else { take_len(input, rows.len())? } {
        0 => Ok(()),
        len if len == rows.len() => take_column(input, rows, set),
        _ => Err(Malformed),
    }
}

/// Sets one field of each row, perhaps more than once.
#[inline]
pub(crate) fn take_column<R, T: Wire>(
    input: &mut &[u8],
    rows: &mut [R],
    set: impl Fn(&mut R, T),
) -> Result<(), Malformed> {
    // A local copy can stay in registers.
    let mut rest = *input;
    for rows in rows.chunks_mut(BLOCK) {
        if let (Some(from_short), Ok(block)) = (T::FROM_SHORT, rows.try_into())
            && let Some(used) = take_shorts(rest, block, |row, short| set(row, from_short(short)))
        {
            rest = &rest[used..];
            continue;
        }
        for row in rows {
            set(row, T::take(&mut rest)?);
        }
    }
    *input = rest;
    Ok(())
}

/// The bytes that a block took, if all its numbers are short. If not, the rows may hold anything.
#[inline(always)]
fn take_shorts<R>(input: &[u8], rows: &mut [R; BLOCK], set: impl Fn(&mut R, u16)) -> Option<usize> {
    let bytes = input.first_chunk::<BLOCK>()?;
    if bytes.iter().fold(true, |narrow, &byte| narrow & (byte < WIDE)) {
        rows.iter_mut().zip(bytes).for_each(|(row, &byte)| set(row, byte.into()));
        return Some(BLOCK);
    }
    // A block ends within `REACH`, so the remainder changes nothing but spares a bounds check.
    const REACH: usize = 4 * BLOCK;
    let bytes = input.first_chunk::<{ REACH + 3 }>()?;
    let (mut at, mut first, mut greatest) = (0, u32::from(bytes[0]), 0);
    for row in rows {
        let (next, is_wide) = (&bytes[at % REACH..][1..4], first == WIDE.into());
        set(
            row,
            select_unpredictable(is_wide, u16::from_le_bytes([next[0], next[1]]), first as u16),
        );
        greatest = greatest.max(first);
        // Both bytes that may start the next number are loaded before it is known which does.
        first = select_unpredictable(is_wide, u32::from(next[2]), u32::from(next[0]));
        at = select_unpredictable(is_wide, at + 3, at + 1);
    }
    (greatest <= WIDE.into()).then_some(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_mix_of_lengths_reads_back_and_a_cut_column_is_refused() {
        // Around each change of length, and with bytes inside that look like a length's mark.
        let numbers: [u64; 10] = [0, 7, 250, 251, 252, 0xFB00, 0xFBFB, 0xFFFF, 0x1_0000, u64::MAX];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let kinds = &numbers[..random.usize(1..=numbers.len())];
            let len = random.usize(1..5 * BLOCK);
            let column = Vec::from_iter((0..len).map(|_| kinds[random.usize(..kinds.len())]));
            let (mut bytes, mut read) = (Vec::new(), vec![0u64; len]);
            column.iter().for_each(|number| number.put(&mut bytes));
            let set = |row: &mut u64, number| *row = number;
            assert!(take_column(&mut &bytes[..bytes.len() - 1], &mut read, set).is_err());

            let after = vec![WIDE; random.usize(..4 * BLOCK)];
            bytes.extend(&after);
            let mut input = &bytes[..];
            take_column(&mut input, &mut read, set).unwrap();
            assert_eq!((read, input), (column, &after[..]));
        }
    }
}
