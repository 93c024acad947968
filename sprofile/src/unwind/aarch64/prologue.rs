//! Works out aarch64's `x29` from a function's code, for blocked threads, where it is not given.
//!
//! A function points `x29` at its frame record and then lowers `sp`, all in one straight line.

use super::decode;
use crate::model::Memory;
use crate::unwind::cfi::Row;
use crate::unwind::effect::Register::{Frame, Stack};
use crate::unwind::effect::{Change, Flow};

pub(super) const LONGEST_FUNCTION: u64 = 1 << 18;

/// How far `x29` is above `sp` at `pc`, in the function that `row` describes.
pub(in crate::unwind) fn in_memory(
    memory: &mut impl Memory,
    row: &Row,
    pc: u64,
    _: bool,
) -> Option<u32> {
    let (mut distance, mut is_prologue) = (None, false);
    (row.code.end.checked_sub(row.code.at)? <= LONGEST_FUNCTION).then_some(())?;
    for at in (row.code.at..row.code.end).step_by(4) {
        let effect = decode(memory, at);
        for change in effect.iter().flat_map(|effect| effect.changes).flatten() {
            match (change, distance) {
                (Change::Set(Frame, (Stack, above)), None) => {
                    (distance, is_prologue) = (Some(above), true)
                }
                // A thread can block in a page fault while the frame is still being made.
                (Change::Set(Stack, (Stack, by @ ..0)), Some(above)) if is_prologue && at < pc => {
                    distance = Some(above.checked_sub(by)?);
                }
                (Change::Set(Stack, (Stack, ..0)) | Change::Set(Frame, (Stack, _)), Some(_))
                | (Change::Lose(Stack) | Change::Load(Stack, _), _) => return None,
                _ => {}
            }
        }
        match effect.map(|effect| effect.flow) {
            Some(Flow::Next) => {}
            // A loop that probes the stack.
            Some(Flow::Branch(..0)) if is_prologue => return None,
            _ => is_prologue = false,
        }
    }
    distance?.try_into().ok()
}
