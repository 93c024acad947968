//! Steps out of generated code, and of other code that has no tables and cannot be followed.
//!
//! Where the code runs straight to a `ret`, or is about to build its frame, it says exactly where
//! the return address is. Otherwise the frame pointer is followed, but only once it is clear that
//! it is not a native caller's, left alone by code that keeps none: that would skip real frames and
//! still reach the root.

use super::cfi::{self, Cfa};
use super::x86_64::{by_code, prologue};
use super::{FP, IS_X86, Memory, Registers, Walker, follows_call};

/// The most stack that is searched for a native owner of the frame pointer.
const LARGEST_FRAME: u64 = 64 << 10;

impl<M: Memory> Walker<'_, M> {
    pub(super) fn by_frame_pointer(&mut self) -> Option<()> {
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
