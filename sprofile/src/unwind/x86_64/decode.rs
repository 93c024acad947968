//! Decodes as much of an x86_64 instruction as a walk needs: its length, where it goes next, and
//! what it does to `rsp` and `rbp`. Opcodes are as in volume 2, appendix A, of Intel's manual.

use super::prologue::operands_len;
use crate::unwind::effect::Change::{Load, Lose, Set, Store};
use crate::unwind::effect::Register::{Frame, Link, Stack};
use crate::unwind::effect::{Change, Effect, Flow, Register, Sum};

/// Which operands may be general registers that the instruction writes.
const NONE: u8 = 0;
const REG: u8 = 1;
const RM: u8 = 2;
/// The extra operand of the VEX encoding.
const EXTRA: u8 = 4;
/// They are bytes, so without a REX prefix the numbers of `rsp` and `rbp` mean `ah` and `ch`.
const BYTE: u8 = 8;

const RETURN: [Option<Change>; 3] =
    [Some(Load(Link, (Stack, 0))), Some(Set(Stack, (Stack, 8))), None];

/// An instruction up to its opcode.
struct Head {
    len: usize,
    /// 0 for one-byte opcodes; 1, 2 and 3 after `0F`, `0F 38` and `0F 3A`.
    map: u8,
    opcode: u8,
    rex: u8,
    is_short: bool,
    /// Whether it has the prefix `F3`, or the same in VEX's form.
    repeats: bool,
    extra: Option<u8>,
}

fn head(code: &[u8]) -> Option<Head> {
    let is_prefix =
        |byte: &&u8| matches!(byte, 0x26 | 0x2E | 0x36 | 0x3E | 0x64..=0x67 | 0xF0 | 0xF2 | 0xF3);
    let (prefixes, rest) = code.split_at(code.iter().take_while(is_prefix).count());
    let rex = rest.first().copied().filter(|byte| byte & 0xF0 == 0x40).unwrap_or(0);
    let at = prefixes.len() + usize::from(rex != 0);
    let (len, map, rex, vex) = match *code.get(at..)? {
        [0xC5, last, ..] => (2, 1, 0x40 | !last >> 5 & 4, Some(last)),
        [0xC4, first, last, ..] => (3, first & 31, 0x40 | !first >> 5, Some(last)),
        [0x62, first, last, ..] => (4, first & 15, 0x40 | !first >> 5, Some(last)),
        [0x0F, 0x38, ..] => (2, 2, rex, None),
        [0x0F, 0x3A, ..] => (2, 3, rex, None),
        [0x0F, ..] => (1, 1, rex, None),
        _ => (0, 0, rex, None),
    };
    (vex.is_none() || map != 0).then_some(Head {
        len: at + len + 1,
        map,
        opcode: *code.get(at + len)?,
        rex,
        is_short: prefixes.contains(&0x66) && rex & 8 == 0,
        repeats: vex.map_or(prefixes.contains(&0xF3), |last| last & 3 == 2),
        extra: vex.map(|last| !last >> 3 & 15),
    })
}

fn tracked(number: u8) -> Option<Register> {
    match number {
        4 => Some(Stack),
        5 => Some(Frame),
        _ => None,
    }
}

fn number(code: &[u8], len: usize) -> Option<i32> {
    match len {
        0 => Some(0),
        1 => code.first().map(|&byte| (byte as i8).into()),
        _ => code.first_chunk().copied().map(i32::from_le_bytes),
    }
}

fn push(register: Option<Register>) -> [Option<Change>; 3] {
    [Some(Set(Stack, (Stack, -8))), register.map(|register| Store(register, (Stack, 0))), None]
}

/// `None` for what is unknown, traps, or jumps to an address that it computes.
pub(in crate::unwind) fn decode(code: &[u8]) -> Option<Effect> {
    let head = head(code)?;
    let (rest, word) = (code.get(head.len..)?, if head.is_short { 2 } else { 4 });
    let named = tracked(head.opcode & 7 | head.rex << 3 & 8);
    let plain = |len| (len, [None; 3], Flow::Next);
    let changing = |len, changes| (len, changes, Flow::Next);
    let (len, changes, flow) = match (head.map, head.opcode) {
        (0, 0x50..=0x5F | 0x68 | 0x6A | 0x9C | 0x9D | 0xC9 | 0xE8 | 0xE9) if head.is_short => {
            return None;
        }
        (0, 0x50..=0x57) => changing(0, push(named.filter(|&it| it == Frame))),
        (0, 0x68) => changing(4, push(None)),
        (0, 0x6A) => changing(1, push(None)),
        (0, 0x9C) => changing(0, push(None)),
        (0, 0x58..=0x5F | 0x9D) => {
            let load = named.filter(|_| head.opcode != 0x9D).map(|it| Load(it, (Stack, 0)));
            changing(0, [load, Some(Set(Stack, (Stack, 8))), None])
        }
        (0, 0xC9) => {
            changing(0, [Some(Set(Stack, (Frame, 8))), Some(Load(Frame, (Frame, 0))), None])
        }
        (0, 0xC3) => (0, RETURN, Flow::Return),
        (0, 0xE8) => (4, [None; 3], Flow::Call),
        (0, 0xE9) => (4, [None; 3], Flow::Jump(number(rest, 4)?)),
        (0, 0xEB) => (1, [None; 3], Flow::Jump(number(rest, 1)?)),
        (0, 0x70..=0x7F | 0xE0..=0xE3) => (1, [None; 3], Flow::Branch(number(rest, 1)?)),
        (1, 0x80..=0x8F) => (4, [None; 3], Flow::Branch(number(rest, 4)?)),
        (0, 0x90..=0x97) | (1, 0xC8..=0xCF) => changing(0, [named.map(Lose), None, None]),
        (0, 0xB0..=0xB7) => changing(1, [named.filter(|_| head.rex != 0).map(Lose), None, None]),
        (0, 0xB8..=0xBF) => {
            changing(if head.rex & 8 != 0 { 8 } else { word }, [named.map(Lose), None, None])
        }
        (0, op @ 0x00..=0x3F) if op & 7 == 4 => plain(1),
        (0, op @ 0x00..=0x3F) if op & 7 == 5 => plain(word),
        (0, 0xA8) => plain(1),
        (0, 0xA9) => plain(word),
        (0, 0x98 | 0x99 | 0x9B | 0x9E | 0x9F | 0xA4..=0xA7 | 0xAA..=0xAF | 0xF5 | 0xF8..=0xFD)
        | (1, 0x05 | 0x31 | 0x77 | 0xA2) => plain(0),
        _ => return with_operands(&head, rest),
    };
    Some(Effect { len: head.len + len, changes, flow })
}

/// For an opcode that has an operand byte, what it writes and the length of its constant.
fn shape(head: &Head, operands: u8) -> Option<(u8, usize)> {
    let (group, word) = (operands >> 3 & 7, if head.is_short { 2 } else { 4 });
    let width = if head.opcode & 1 == 0 { BYTE } else { 0 };
    Some(match (head.map, head.opcode) {
        // Zeros are data or padding.
        (0, 0x00) if operands == 0 => return None,
        (0, 0x38..=0x3B | 0x84 | 0x85 | 0xD8..=0xDF) => (NONE, 0),
        (0, op @ 0x00..=0x37) if op & 7 < 4 => (width | if op & 2 == 0 { RM } else { REG }, 0),
        (0, 0x63 | 0x8A | 0x8B | 0x8D) => (width | REG, 0),
        (0, 0x69) => (REG, word),
        (0, 0x6B) => (REG, 1),
        (0, op @ (0x80 | 0x81 | 0x83)) => {
            (if group == 7 { NONE } else { width | RM }, if op == 0x81 { word } else { 1 })
        }
        (0, 0x86 | 0x87) => (width | REG | RM, 0),
        (0, 0x88 | 0x89 | 0xD0..=0xD3) => (width | RM, 0),
        (0, 0xC0 | 0xC1) => (width | RM, 1),
        (0, 0xC6) if group == 0 => (BYTE | RM, 1),
        (0, 0xC7) if group == 0 => (RM, word),
        (0, 0xF6) if group < 2 => (NONE, 1),
        (0, 0xF7) if group < 2 => (NONE, word),
        (0, 0xF6 | 0xF7) => (if group < 4 { width | RM } else { NONE }, 0),
        (0, 0xFE | 0xFF) if group < 2 => (width | RM, 0),
        (0, 0xFF) if matches!(group, 2 | 4 | 6) => (NONE, 0),
        (1, 0x90..=0x93 | 0x98 | 0x99 | 0x41..=0x4B) if head.extra.is_some() => {
            (if head.opcode == 0x93 { REG } else { NONE }, 0)
        }
        (1, 0x2C | 0x2D | 0x40..=0x50 | 0x78 | 0x79 | 0xAF | 0xB6..=0xB8 | 0xBC..=0xBF | 0xD7) => {
            (REG, 0)
        }
        (1, 0x7E) => (if head.repeats { NONE } else { RM }, 0),
        (1, 0x90..=0x9F) => (BYTE | RM, 0),
        (1, 0x1E | 0xAE | 0xC7) => (if head.repeats || head.opcode == 0xC7 { RM } else { NONE }, 0),
        (1, 0xA5 | 0xAB | 0xAD | 0xB0 | 0xB1 | 0xB3 | 0xBB) => (RM, 0),
        (1, 0xA4 | 0xAC | 0xBA) | (3, 0x14..=0x17) => (RM, 1),
        (1, 0xC0 | 0xC1) => (REG | RM, 0),
        (1, 0xC5) | (3, 0xF0) => (REG, 1),
        (1, 0x70..=0x73 | 0xC2 | 0xC4 | 0xC6) | (3, _) => (NONE, 1),
        (2, 0xF3) => (EXTRA, 0),
        (2, 0xF6) => (REG | EXTRA, 0),
        (2, 0xF0..=0xFF) => (REG, 0),
        (1, 0x01 | 0x0D | 0x10..=0x1F | 0x28..=0x2F | 0x51..=0x7F | 0xA3 | 0xC3 | 0xD0..=0xFE)
        | (2, _) => (NONE, 0),
        _ => return None,
    })
}

/// The address in an operand of `len` bytes, if it is `rsp` or `rbp` plus a constant.
fn address(rex: u8, code: &[u8], len: usize) -> Option<Sum> {
    let (base, skip) = match (*code.first()? >> 6, code[0] & 7) {
        (0..=2, 4) if *code.get(1)? == 0x24 && rex & 3 == 0 => (Stack, 2),
        (1 | 2, 5) if rex & 1 == 0 => (Frame, 1),
        _ => return None,
    };
    Some((base, number(code.get(skip..)?, len - skip)?))
}

fn with_operands(head: &Head, code: &[u8]) -> Option<Effect> {
    let (operands, len) = (*code.first()?, operands_len(code)?);
    let ((writes, constant), group) = (shape(head, operands)?, operands >> 3 & 7);
    let effect = |changes, flow| Some(Effect { len: head.len + len + constant, changes, flow });
    let reg = tracked(group | head.rex << 1 & 8);
    let rm = tracked(operands & 7 | head.rex << 3 & 8).filter(|_| operands >> 6 == 3);
    if (head.map, head.opcode) == (0, 0xFF) {
        match group {
            2 => return effect([None; 3], Flow::Call),
            // A jump through the GOT is a tail call. Any other may be a `switch`.
            4 => return effect(RETURN, Flow::Return).filter(|_| operands == 0x25),
            6 => return effect(push(None), Flow::Next).filter(|_| !head.is_short),
            _ => {}
        }
    }
    let exact = || match (head.opcode, reg, rm) {
        (0x89, Some(from), Some(to)) | (0x8B, Some(to), Some(from)) => Some(Set(to, (from, 0))),
        (0x89, Some(Frame), _) => Some(Store(Frame, address(head.rex, code, len)?)),
        (0x8B, Some(to), _) => Some(Load(to, address(head.rex, code, len)?)),
        (0x8D, Some(to), _) => Some(Set(to, address(head.rex, code, len)?)),
        (0x81 | 0x83, _, Some(to)) if matches!(group, 0 | 5) => {
            let amount = number(code.get(len..)?, constant)?;
            Some(Set(to, (to, if group == 0 { amount } else { amount.checked_neg()? })))
        }
        _ => None,
    };
    if let Some(change) = (head.map == 0 && head.rex & 8 != 0).then(exact).flatten() {
        return effect([Some(change), None, None], Flow::Next);
    }
    let writes = if writes & BYTE != 0 && head.rex == 0 { NONE } else { writes };
    let written = [(REG, reg), (RM, rm), (EXTRA, head.extra.and_then(tracked))];
    effect(written.map(|(flag, it)| it.filter(|_| writes & flag != 0).map(Lose)), Flow::Next)
}
