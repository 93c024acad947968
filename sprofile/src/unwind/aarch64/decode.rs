//! Decodes as much of an aarch64 instruction as a walk needs: where it goes next, and what it does
//! to `sp`, `x29` and `x30`. The classes are those of the Arm manual's "A64 instruction set encoding".

use crate::unwind::effect::Change::{Load, Lose, Set, Store};
use crate::unwind::effect::Register::{Frame, Link, Stack};
use crate::unwind::effect::{Change, Effect, Flow, Register};

/// The signed number in `bits` bits from bit `low`.
pub(super) fn signed(code: u32, low: u32, bits: u32) -> i32 {
    (code << (32 - low - bits)) as i32 >> (32 - bits)
}

/// The register that is named from bit `low`, where 31 means `sp`.
fn base(code: u32, low: u32) -> Option<Register> {
    match code >> low & 31 {
        29 => Some(Frame),
        30 => Some(Link),
        31 => Some(Stack),
        _ => None,
    }
}

/// The same, where 31 means zero.
fn general(code: u32, low: u32) -> Option<Register> {
    base(code, low).filter(|&register| register != Stack)
}

/// `None` for what is unknown, traps, or jumps to an address that it computes.
pub(in crate::unwind) fn decode(code: u32) -> Option<Effect> {
    let only = |change| [change, None, None];
    let changes = match code >> 25 & 15 {
        0b1010 | 0b1011 => {
            return Some(Effect { len: 4, changes: [None; 3], flow: flow(code)? }).map(|effect| {
                match code & 0xFFE0_0000 == 0xD520_0000 {
                    // `mrs`
                    true => Effect { changes: only(general(code, 0).map(Lose)), ..effect },
                    false => effect,
                }
            });
        }
        0b0100 | 0b0110 | 0b1100 | 0b1110 => transfer(code),
        // `add` or `sub` of a constant.
        _ if code & 0xBF80_0000 == 0x9100_0000 => {
            let amount = ((code >> 10 & 0xFFF) << (12 * (code >> 22 & 1))) as i32;
            let amount = if code >> 30 & 1 == 0 { amount } else { -amount };
            only(
                base(code, 0)
                    .map(|to| base(code, 5).map_or(Lose(to), |from| Set(to, (from, amount)))),
            )
        }
        // The others that can write `sp`: logic with a constant, extended `add` and `sub`, `addvl`.
        _ if code & 0x1F80_0000 == 0x1200_0000 && code >> 29 & 3 != 3
            || code & 0x3FE0_0000 == 0x0B20_0000
            || code & 0xFFA0_F800 == 0x0420_5000 =>
        {
            only(base(code, 0).map(Lose))
        }
        0b1000 | 0b1001 | 0b0101 | 0b1101 => only(general(code, 0).map(Lose)),
        // Of the vector instructions, only conversions, `smov` and `umov` write a general register.
        0b0111 | 0b1111 => {
            let converts =
                code & 0x5F00_0000 == 0x1E00_0000 && (code >> 21 & 1 == 0 || code & 0xFC00 == 0);
            let moves = code & 0xBFE0_EC00 == 0x0E00_2C00;
            only(general(code, 0).filter(|_| converts || moves).map(Lose))
        }
        0b0010 => [None; 3],
        _ => return None,
    };
    Some(Effect { len: 4, changes, flow: Flow::Next })
}

fn flow(code: u32) -> Option<Flow> {
    let distance = |low, bits| 4 * (signed(code, low, bits) - 1);
    Some(match code {
        _ if super::is_call(code) => Flow::Call,
        _ if code >> 26 == 0b00_0101 => Flow::Jump(distance(0, 26)),
        _ if code >> 24 == 0x54 || code >> 25 & 0x3F == 0b01_1010 => Flow::Branch(distance(5, 19)),
        _ if code >> 25 & 0x3F == 0b01_1011 => Flow::Branch(distance(5, 14)),
        // `ret`, its authenticating forms, and the PLT's `br x17`.
        0xD65F_03C0 | 0xD65F_0BFF | 0xD65F_0FFF | 0xD61F_0220 => Flow::Return,
        // `svc`, hints, barriers and system registers.
        _ if code == 0xD400_0001 || code >> 22 == 0b11_0101_0100 => Flow::Next,
        _ => return None,
    })
}

/// Loads and stores.
fn transfer(code: u32) -> [Option<Change>; 3] {
    let (is_vector, size, from) = (code >> 26 & 1 == 1, code >> 30, base(code, 5));
    let is_pair = code >> 27 & 7 == 0b101;
    let (offset, indexing) = match code >> 24 & 0x3B {
        _ if is_pair => {
            let scale = 2 + if is_vector { size } else { size >> 1 };
            (signed(code, 15, 7) << scale, code >> 23 & 3)
        }
        0x39 => (((code >> 10 & 0xFFF) << size) as i32, 0),
        0x38 if code >> 21 & 1 == 0 => (signed(code, 12, 9), code >> 10 & 3),
        // Vector structures, which may move their base.
        0x08 | 0x09 if is_vector => {
            return [from.filter(|_| code >> 23 & 1 == 1).map(Lose), None, None];
        }
        // Exclusives, atomics, literals and register offsets.
        _ => {
            return [0, 10, 16].map(|low| {
                let is_written = !is_vector && (low == 0 || code >> 24 & 0x3F == 0x08);
                general(code, low).filter(|_| is_written).map(Lose)
            });
        }
    };
    let (is_load, is_word) = match is_pair {
        true => (code >> 22 & 1 == 1, size == 2),
        false => (code >> 22 & 3 != 0, size == 3),
    };
    let one = |low, after: i32| {
        let register = general(code, low).filter(|_| !is_vector && (low == 0 || is_pair))?;
        let at = from
            .filter(|_| is_word)
            .map(|from| (from, after + if indexing == 1 { 0 } else { offset }));
        match is_load {
            true => Some(at.map_or(Lose(register), |at| Load(register, at))),
            false => at.map(|at| Store(register, at)),
        }
    };
    let moved = from.filter(|_| indexing & 1 == 1).map(|from| Set(from, (from, offset)));
    // The second first, in case the first is the base.
    [one(10, 8), one(0, 0), moved]
}
