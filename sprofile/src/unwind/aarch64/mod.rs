//! What is particular to aarch64.

use super::cursor::Cursor;
use crate::model::Memory;

/// DWARF's numbers for the stack pointer, frame pointer and return address.
pub(super) const SP: u64 = 31;
pub(super) const FP: u64 = 29;
pub(super) const RA: u64 = 30;
/// Leaves out the signature that a return address may have.
pub(super) const ADDRESS_BITS: u64 = (1 << 48) - 1;

/// Whether the instruction before `address` is BL, or BLR or one of its authenticating forms.
pub(super) fn follows_call(memory: &mut impl Memory, address: u64) -> bool {
    let before = Cursor::new(address.wrapping_sub(4), 4).unsigned(memory, 4);
    before.is_some_and(|code| code >> 26 == 0b10_0101 || code & 0xFEFF_F000 == 0xD63F_0000)
}
