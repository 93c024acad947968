//! What is particular to aarch64.

pub(super) mod decode;
pub(super) mod leaf;
pub(super) mod prologue;

use super::cursor::Cursor;
use super::effect::Register::{Link, Stack};
use super::effect::{Change, Effect, Flow};
use crate::model::Memory;

/// DWARF's numbers for the stack pointer, frame pointer and return address.
pub(super) const SP: u64 = 31;
pub(super) const FP: u64 = 29;
pub(super) const RA: u64 = 30;

fn instruction(memory: &mut impl Memory, address: u64) -> Option<u32> {
    Cursor::new(address, 4).unsigned(memory, 4).filter(|_| address & 3 == 0).map(|code| code as u32)
}

pub(super) fn decode(memory: &mut impl Memory, address: u64) -> Option<Effect> {
    decode::decode(instruction(memory, address)?)
}

/// BL, or BLR or one of its authenticating forms.
fn is_call(code: u32) -> bool {
    code >> 26 == 0b10_0101 || code & 0xFEFF_F000 == 0xD63F_0000
}

/// Whether the instruction before `address` is a call.
pub(super) fn follows_call(memory: &mut impl Memory, address: u64) -> bool {
    instruction(memory, address.wrapping_sub(4)).is_some_and(is_call)
}

/// Whether `address`, with this stack pointer, is in the first function of one of musl's threads.
pub(super) fn is_root(memory: &mut impl Memory, address: u64, sp: u64) -> bool {
    // In `clone`: `mov x8, #93`, `svc #0`, which ends the thread.
    let ends = [0, 4].map(|after| instruction(memory, address.wrapping_add(after)));
    ends == [Some(0xD280_0BA8), Some(0xD400_0001)] || saved_link(memory, address, sp) == Some(0)
}

/// The link register, as the straight line of code that leads to `address` saved it. `_start` clears
/// it, and jumps to the function that calls `main`.
fn saved_link(memory: &mut impl Memory, address: u64, mut sp: u64) -> Option<u64> {
    const MOST_INSTRUCTIONS: u64 = 32;
    for back in 1..=MOST_INSTRUCTIONS {
        let effect = decode(memory, address.wrapping_sub(4 * back))?;
        matches!(effect.flow, Flow::Next | Flow::Call).then_some(())?;
        for change in effect.changes.into_iter().rev().flatten() {
            match change {
                Change::Store(Link, (Stack, at)) => {
                    return memory.word(sp.wrapping_add_signed(at.into()));
                }
                Change::Set(Stack, (Stack, by)) => sp = sp.wrapping_add_signed(-i64::from(by)),
                Change::Set(Stack, _) | Change::Load(Stack, _) | Change::Lose(Stack) => {
                    return None;
                }
                _ => {}
            }
        }
    }
    None
}
