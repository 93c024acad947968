//! The body of a record of stacks.
//!
//! Every epoch defines its stacks again, which is most of what a short log takes to read. So the
//! frames are stored a byte at a time, where no number's place depends on the one before, and a
//! parent only when it is not the stack just before.

use crate::wire::{Columns, Malformed, put_bytes, take_bytes, take_count};
use crate::{FrameId, limits};

const _: () = assert!(limits::ENTRIES <= 1 << 24, "a frame's id has three bytes");

pub(crate) struct StackRow {
    /// The stack's own id less its parent's: nearly always 1 along a new stack.
    pub up: u32,
    pub frame: FrameId,
}

/// A stack whose `up` is not 1, after `skip` others whose is.
#[derive(Default)]
struct Branch {
    skip: u32,
    up: u32,
}
columns!(Branch: skip, up);

pub(crate) fn put_stacks(rows: &[StackRow], out: &mut Vec<u8>) {
    for place in 0..3 {
        let bytes = Vec::from_iter(rows.iter().map(|row| row.frame.0.to_le_bytes()[place]));
        let is_blank = place > 0 && bytes.iter().all(|&byte| byte == 0);
        put_bytes(if is_blank { &[] } else { &bytes }, out);
    }
    let branches = rows.split_inclusive(|row| row.up != 1).filter_map(|run| {
        let (&StackRow { up, .. }, before) = run.split_last()?;
        (up != 1).then_some(Branch { skip: before.len() as u32, up })
    });
    Branch::put_rows(&Vec::from_iter(branches), out);
}

/// A record's stacks, checked.
pub(crate) struct Stacks<'a> {
    /// The bytes of each one's frame, lowest first.
    frames: [&'a [u8]; 3],
    branches: Vec<Branch>,
}

impl<'a> Stacks<'a> {
    /// Takes their number off `budget`. `first` is the id of the first.
    pub fn take(first: u32, input: &mut &'a [u8], budget: &mut usize) -> Result<Self, Malformed> {
        static BLANK: [u8; limits::CHUNK_ROWS] = [0; _];
        let count = take_count(input, budget)?;
        let mut frames = [input.split_off(..count).ok_or(Malformed)?; 3];
        for bytes in &mut frames[1..] {
            *bytes = match take_bytes(input, count)? {
                [] => &BLANK[..count],
                bytes if bytes.len() == count => bytes,
                _ => return Err(Malformed),
            };
        }
        let stacks = Self { frames, branches: Branch::take_rows(input, &mut { count })? };
        let is_sound = |(at, up): (u64, u32)| {
            at < count as u64 && (1..=u64::from(first) + at).contains(&up.into())
        };
        if stacks.branches().all(is_sound) { Ok(stacks) } else { Err(Malformed) }
    }

    pub fn frames(&self) -> impl ExactSizeIterator<Item = u32> {
        let [low, middle, high] = self.frames;
        let bytes = low.iter().zip(middle).zip(high);
        bytes.map(|((&a, &b), &c)| u32::from(a) | u32::from(b) << 8 | u32::from(c) << 16)
    }

    /// The place in the record, and the `up`, of each that has a row.
    pub fn branches(&self) -> impl Iterator<Item = (u64, u32)> {
        self.branches.iter().scan(0, |next, branch| {
            *next += u64::from(branch.skip) + 1;
            Some((*next - 1, branch.up))
        })
    }
}
