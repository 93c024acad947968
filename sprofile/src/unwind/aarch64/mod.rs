//! What is particular to aarch64.

pub(super) mod decode;
pub(super) mod leaf;
pub(super) mod prologue;

use super::cursor::Cursor;
use super::effect::Effect;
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

/// No first function without tables is known here.
pub(super) fn is_root(_: &mut impl Memory, _: u64) -> bool {
    false
}
