//! What is particular to aarch64.

pub(super) mod decode;
pub(super) mod leaf;
pub(super) mod prologue;

use super::cursor::Cursor;
use super::effect::Register::{Link, Stack};
use super::effect::{Change, Effect, Flow};
use crate::model::{Memory, Registers};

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

/// What a signal interrupted, if its handler returns to `address` with this stack pointer. The
/// kernel's code there has no tables.
pub(super) fn before_signal(memory: &mut impl Memory, address: u64, sp: u64) -> Option<Registers> {
    /// Where `struct rt_sigframe` has `x0` to `x30`, `sp` and `pc`.
    const REGISTERS: u64 = 312;
    // `mov x8, #139`, `svc #0`
    let code = [0, 4].map(|after| instruction(memory, address.wrapping_add(after)));
    (code == [Some(0xD280_1168), Some(0xD400_0001)]).then_some(())?;
    let [fp, lr, sp, pc] =
        [29, 30, 31, 32].map(|n| memory.word(sp.wrapping_add(REGISTERS + 8 * n)));
    Some(Registers { pc: pc?, sp: sp?, fp, lr })
}

/// Whether `address` is where the call in musl's `clone` returns, to end the thread.
pub(super) fn is_root(memory: &mut impl Memory, address: u64) -> bool {
    // `mov x8, #93`, `svc #0`
    let code = [0, 4].map(|after| instruction(memory, address.wrapping_add(after)));
    code == [Some(0xD280_0BA8), Some(0xD400_0001)]
}

/// Whether `address`, in code that never returns, is where musl's call of `main` comes back. It calls
/// through a register and then calls `exit`, and `_start` has jumped to it with no link register.
pub(super) fn called_main(memory: &mut impl Memory, address: u64, sp: u64) -> bool {
    let [before, after] = [address.wrapping_sub(4), address].map(|at| instruction(memory, at));
    before.is_some_and(|code| code & 0xFFFF_FC1F == 0xD63F_0000)
        && after.is_some_and(is_call)
        && saved_link(memory, address, sp) == Some(0)
}

/// The link register, as the straight line of code that leads to `address` saved it.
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
