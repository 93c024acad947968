//! Steps out of a frame that has no unwind tables, which is usually generated code.
//!
//! Where the code runs straight to a `ret`, or is about to build its frame, it says exactly where
//! the return address is. Otherwise the frame pointer is followed, but only once it is clear that
//! it is not a native caller's, left alone by code that keeps none: that would skip real frames and
//! still reach the root.

use super::cfi::{self, Cfa};
use super::cursor::Cursor;
use super::{Memory, Registers, Walker, follows_call, prologue};
use crate::sys::arch::{FP, IS_X86};

/// The most stack that is searched for a native owner of the frame pointer.
const LARGEST_FRAME: u64 = 64 << 10;
const PUSH_RBP: u8 = 0x55;

impl<M: Memory> Walker<'_, M> {
    pub(super) fn without_tables(&mut self) -> Option<()> {
        // As after any step that tables do not vouch for, the walk must now reach the root.
        self.recovered = true;
        let Registers { pc, sp, fp, lr } = self.registers;
        if IS_X86 && let Some((slot, fp)) = by_code(self.memory, pc, sp, fp, !self.returning) {
            let caller = self.memory.word(slot)?;
            return self.enter_caller(caller, slot.checked_add(8)?, fp, false);
        }
        let fp = fp.filter(|&fp| (fp | sp) & 7 == 0 && fp.wrapping_sub(sp) <= LARGEST_FRAME)?;
        let is_callers = match IS_X86 {
            true => (sp..fp).step_by(8).any(|slot| self.may_own(slot, fp)),
            // Still in the link register, a native return address may not be in a record yet.
            false => lr.is_some_and(|lr| self.unwinder.modules.find(lr).is_some()),
        };
        if is_callers {
            return None;
        }
        let (saved, caller) = (self.memory.word(fp)?, self.memory.word(fp.checked_add(8)?)?);
        self.enter_caller(caller, fp.checked_add(16)?, Some(saved), false)
    }

    /// Whether `slot` holds a return address into a native function whose frame pointer is `fp`.
    /// Most that a frame holds are left over from earlier calls, and lie at the wrong distance.
    fn may_own(&mut self, slot: u64, fp: u64) -> bool {
        let Some(address) = self.memory.word(slot) else { return true };
        let Some(module) = self.unwinder.modules.find(address) else { return false };
        self.memory.enter(module);
        cfi::row(self.memory, module.unwind_index, address.wrapping_sub(1)).is_some_and(|row| {
            matches!(row.rules.cfa, Cfa::Offset { register: FP, .. } | Cfa::Expression(_))
                && follows_call(self.memory, address)
                && prologue::may_span(self.memory, &row, address, fp - slot - 8)
        })
    }
}

/// Follows x86_64 code that does nothing but build and drop a frame around a call, as trampolines,
/// prologues and epilogues do. Gives the return address's place and the caller's frame pointer.
fn by_code(
    memory: &mut impl Memory,
    mut pc: u64,
    mut sp: u64,
    mut fp: Option<u64>,
    mut may_be_entry: bool,
) -> Option<(u64, Option<u64>)> {
    for _ in 0..6 {
        let mut code = [0; 7];
        let mut cursor = Cursor::new(pc, 7);
        // Code can end at the last byte of its mapping.
        code.fill_with(|| cursor.byte(memory).unwrap_or(0));
        let len = match code {
            [0xC3 | 0xC2, ..] => return Some((sp, fp)),
            [PUSH_RBP, 0x48, 0x89, 0xE5, ..] | [PUSH_RBP, 0x48, 0x8B, 0xEC, ..] if may_be_entry => {
                return Some((sp, fp));
            }
            // A stub in the PLT, for which lld writes no tables: a jump, then a push or padding.
            [0xFF, 0x25, .., 0x68 | 0x66] if may_be_entry && matches!(pc % 16, 0 | 4) => {
                return Some((sp, fp));
            }
            // `mov rbp, rsp`, just after the push.
            [0x48, 0x89, 0xE5, ..] | [0x48, 0x8B, 0xEC, ..] if may_be_entry => {
                let before = Cursor::new(pc.wrapping_sub(1), 1).byte(memory)?;
                return (before == PUSH_RBP).then_some((sp.wrapping_add(8), fp));
            }
            // `pop rbp`
            [0x5D, ..] => {
                (fp, sp) = (memory.word(sp), sp.wrapping_add(8));
                1
            }
            // `call reg`, and `endbr64`
            [0xFF, 0xD0..=0xD7, ..] => 2,
            [0xF3, 0x0F, 0x1E, 0xFA, ..] => 4,
            _ => {
                let (change, rest) = prologue::rsp_change(&code)?;
                sp = sp.wrapping_add_signed(change.into());
                code.len() - rest.len()
            }
        };
        may_be_entry &= code[0] == 0xF3;
        pc = pc.wrapping_add(len as u64);
    }
    None
}
