//! What is particular to x86_64.

pub(super) mod decode;
pub(crate) mod prologue;

use super::cursor::Cursor;
use super::effect::Effect;
use crate::model::{Memory, Registers};

/// DWARF's numbers for the stack pointer, frame pointer and return address.
pub(super) const SP: u64 = 7;
pub(super) const FP: u64 = 6;
pub(super) const RA: u64 = 16;
const PUSH_RBP: u8 = 0x55;

/// Whether the instruction before `address` can be a call.
pub(super) fn follows_call(memory: &mut impl Memory, address: u64) -> bool {
    let before = Cursor::new(address.wrapping_sub(8), 8).unsigned(memory, 8);
    before.is_some_and(|code| prologue::ends_in_call(code.to_le_bytes()))
}

pub(super) fn decode(memory: &mut impl Memory, address: u64) -> Option<Effect> {
    // Code can end at the last byte of its mapping.
    let words = [0, 8, 16].map(|at| memory.word((address & !7).wrapping_add(at)).unwrap_or(0));
    decode::decode(&words.map(u64::to_le_bytes).as_flattened()[(address & 7) as usize..])
}

/// What a signal interrupted, if its handler returns to `address` with this stack pointer. musl's
/// code there has no tables.
pub(super) fn before_signal(memory: &mut impl Memory, address: u64, sp: u64) -> Option<Registers> {
    let mut cursor = Cursor::new(address, 9);
    // `mov rax, 15`, `syscall`
    let code = [(); 9].map(|()| cursor.byte(memory).unwrap_or(0));
    (code == [0x48, 0xC7, 0xC0, 0x0F, 0, 0, 0, 0x0F, 0x05]).then_some(())?;
    // Their places in `struct ucontext`.
    let [fp, sp, pc] = [120, 160, 168].map(|offset| memory.word(sp.wrapping_add(offset)));
    Some(Registers { pc: pc?, sp: sp?, fp, lr: None })
}

/// Whether `address` is where the call in musl's `_start` or `clone` returns. Each clears `rbp`
/// first, which is how the ABI marks a thread's first frame.
pub(super) fn is_root(memory: &mut impl Memory, address: u64) -> bool {
    let mut cursor = Cursor::new(address.wrapping_sub(22), 22);
    matches!(
        [(); 22].map(|()| cursor.byte(memory).unwrap_or(0)),
        // `xor ebp, ebp`, `pop rdi`, `call r9`
        [.., 0x31, 0xED, 0x5F, 0x41, 0xFF, 0xD1]
        // `xor rbp, rbp`, `mov rdi, rsp`, a `lea`, `and rsp, -16`, `call`
        | [0x48, 0x31, 0xED, 0x48, 0x89, 0xE7, .., 0x48, 0x83, 0xE4, 0xF0, 0xE8, _, _, _, _]
    )
}

/// Follows code that does nothing but build and drop a frame around a call, as trampolines,
/// prologues and epilogues do. Gives the return address's place and the caller's frame pointer.
pub(super) fn by_code(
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
