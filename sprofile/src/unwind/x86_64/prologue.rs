//! Works out x86_64's `rbp` from a function's code, for blocked threads, where it is not given.
//!
//! After `mov rbp, rsp` a function pushes some registers and lowers `rsp` once, so `rbp` is a fixed
//! distance above `rsp`. Anything that is not understood gives `None`: scanning the stack instead
//! would find stale frames, and give plausible stacks that are wrong.

use crate::model::Memory;
use crate::unwind::cfi::Row;
use crate::unwind::cursor::Cursor;

const LONGEST_FUNCTION: u64 = 1 << 20;
const PAGE: u32 = 4096;

/// How far `rbp` is above `rsp` at `pc`, in the function that `row` describes.
pub(in crate::unwind) fn in_memory(
    memory: &mut impl Memory,
    row: &Row,
    pc: u64,
    returning: bool,
) -> Option<u32> {
    // A function's cold part has a frame from its first byte, and no prologue to read.
    let start = row.frame_pointer_from.filter(|&start| start > row.code.at)?;
    let len = row.code.end.checked_sub(start).filter(|&len| len <= LONGEST_FUNCTION)?;
    let mut code = Vec::new();
    for address in (start & !7..row.code.end).step_by(8) {
        code.extend(memory.word(address)?.to_le_bytes());
    }
    let code = code.get((start & 7) as usize..)?.get(..len as usize)?;
    let (done, resume) = code.split_at_checked(pc.checked_sub(start)? as usize)?;
    // A thread can block in a page fault while the prologue is still making the frame.
    if prologue(done) != prologue(code) {
        return None;
    }
    frame_size(code, if returning { resume } else { &[] })
}

/// Whether `rbp` can be `distance` above `rsp` at the call that returns to `pc`; true if in doubt.
/// Unlike [`in_memory`], this does not allocate.
pub(in crate::unwind) fn may_span(
    memory: &mut impl Memory,
    row: &Row,
    pc: u64,
    distance: u64,
) -> bool {
    const MOST_SEARCHED: u64 = 16 << 10;
    let Some(start) = row.frame_pointer_from.filter(|&start| start > row.code.at) else {
        return true;
    };
    let mut read = |at: u64| {
        let mut cursor = Cursor { at, end: row.code.end };
        [(); 96].map(|()| cursor.byte(memory).unwrap_or(0xCC))
    };
    let Some(size) = frame_size(&read(start), &read(pc)).map(u64::from) else {
        return prologue(&read(start))
            .is_none_or(|(pushed, lowered)| distance >= u64::from(pushed) + u64::from(lowered));
    };
    // Further away, it takes an `alloca` somewhere in the function.
    distance == size
        || distance > size
            && (row.code.end.saturating_sub(start) > MOST_SEARCHED
                || (start..row.code.end)
                    .step_by(94)
                    .any(|at| read(at).windows(3).any(moves_rsp_freely)))
}

/// `code` runs from just after `mov rbp, rsp` to the function's end, and `resume` from where the
/// call in progress returns.
pub(crate) fn frame_size(code: &[u8], resume: &[u8]) -> Option<u32> {
    if code.windows(3).any(moves_rsp_freely) {
        return None;
    }
    let (pushed, lowered) = prologue(code)?;
    let Cleanup { rise, pops_rbp, rest } = cleanup(resume)?;
    if pops_rbp {
        // The epilogue undoes the frame and any arguments that were pushed for the call.
        return rise.checked_sub(8).filter(|&size| size >= pushed.saturating_add(lowered));
    }
    // What is dropped is those arguments, unless an unknown instruction hides an epilogue's end.
    let goes_on = leaves_straight_line(rest) || lowers_rsp(rest);
    if rise >= lowered.max(1) && !goes_on {
        return None;
    }
    // The stack is aligned at a call. If not, GCC has made some arguments' padding with the frame.
    let size = pushed.checked_add(lowered)?.checked_add(rise)?;
    (resume.is_empty() || size.is_multiple_of(16)).then_some(size)
}

/// `alloca` and realignment: `sub rsp, reg`, `mov rsp, reg` and `and rsp, n`. The bytes may also be
/// part of something else, which only cuts a stack needlessly.
fn moves_rsp_freely(bytes: &[u8]) -> bool {
    match *bytes {
        [0x48, 0x89, 0xEC] => false,
        [0x48 | 0x4C, 0x29 | 0x89, operands] => operands & 0xC7 == 0xC4,
        [0x48, 0x81 | 0x83, 0xE4] => true,
        _ => false,
    }
}

/// The bytes that the prologue pushes, and those that it then reserves.
fn prologue(mut code: &[u8]) -> Option<(u32, u32)> {
    let (mut saved, mut lowered) = (0u32, 0u32);
    loop {
        let pushed = 8 * saved.count_ones();
        let push = match *code {
            [0x53, ..] => Some((3, 1)),
            [0x41, low @ 0x54..=0x57, ..] => Some((low - 0x48, 2)),
            // `push rax` reserves one word.
            [0x50, ..] => return Some((pushed, lowered.checked_add(8)?)),
            _ => None,
        };
        if let Some((register, len)) =
            push.filter(|(register, _)| saved >> register & 1 == 0 && lowered == 0)
        {
            saved |= 1 << register;
            code = &code[len..];
        } else if let Some((bytes, rest)) = probe_loop(code).or_else(|| probed_page(code)) {
            (lowered, code) = (lowered.checked_add(bytes)?, rest);
        } else if let Some((change, _)) = rsp_change(code) {
            return Some((pushed, lowered.checked_add(change.checked_neg()?.try_into().ok()?)?));
        } else if leaves_straight_line(code) {
            return Some((pushed, lowered));
        } else {
            code = code.get(plain_len(code)?..)?;
        }
    }
}

/// What the straight line of code after a call takes off the stack.
struct Cleanup<'a> {
    rise: u32,
    pops_rbp: bool,
    /// From the first instruction that was not followed.
    rest: &'a [u8],
}

fn cleanup(mut code: &[u8]) -> Option<Cleanup<'_>> {
    let (mut rise, mut pops_rbp) = (0u32, false);
    loop {
        pops_rbp |= code.starts_with(&[0x5D]);
        let step = match code {
            [0x58..=0x5F, rest @ ..] | [0x41, 0x58..=0x5F, rest @ ..] => Some((8, rest)),
            _ => rsp_change(code).or_else(|| Some((0, code.get(plain_len(code)?..)?))),
        };
        let Some((bytes @ 0.., rest)) = step else {
            return Some(Cleanup { rise, pops_rbp, rest: code });
        };
        (rise, code) = (rise.checked_add(bytes.unsigned_abs())?, rest);
    }
}

/// A push or `sub rsp, n`, as for the next call's arguments.
fn lowers_rsp(code: &[u8]) -> bool {
    matches!(code, [0x50..=0x57 | 0x68 | 0x6A, ..] | [0x41, 0x50..=0x57, ..])
        || rsp_change(code).is_some_and(|(change, _)| change < 0)
}

/// `add rsp, n` or `sub rsp, n`.
pub(in crate::unwind) fn rsp_change(code: &[u8]) -> Option<(i32, &[u8])> {
    let (operation, amount, rest) = match code {
        [0x48, 0x83, operation, amount, rest @ ..] => (operation, (*amount as i8).into(), rest),
        [0x48, 0x81, operation, rest @ ..] => {
            (operation, i32::from_le_bytes(*rest.first_chunk()?), &rest[4..])
        }
        _ => return None,
    };
    match operation {
        0xC4 => Some((amount, rest)),
        0xEC => Some((amount.checked_neg()?, rest)),
        _ => None,
    }
}

/// `sub rsp, 4096` and a touch of the new page, as LLVM and GCC write it.
fn probed_page(code: &[u8]) -> Option<(u32, &[u8])> {
    let rest = code.strip_prefix(b"\x48\x81\xEC\x00\x10\x00\x00")?;
    let touches: [&[u8]; 2] = [b"\x48\xC7\x04\x24\0\0\0\0", b"\x48\x83\x0C\x24\0"];
    Some((PAGE, touches.iter().find_map(|touch| rest.strip_prefix(*touch))?))
}

/// The same in a loop, until `rsp` reaches `r11`.
fn probe_loop(code: &[u8]) -> Option<(u32, &[u8])> {
    let llvm = code.strip_prefix(b"\x49\x89\xE3\x49\x81\xEB");
    let (bytes, rest) =
        llvm.or_else(|| code.strip_prefix(b"\x4C\x8D\x9C\x24"))?.split_first_chunk()?;
    let rest = probed_page(rest)?.1.strip_prefix(b"\x4C\x39\xDC\x75")?.get(1..)?;
    Some((i32::from_le_bytes(*bytes).unsigned_abs(), rest))
}

/// A call, jump, return or system call.
fn leaves_straight_line(code: &[u8]) -> bool {
    match *code {
        [0xE8 | 0xE9 | 0xEB | 0xC3 | 0x70..=0x7F, ..]
        | [0x0F, 0x05 | 0x80..=0x8F, ..]
        | [0x67, 0xE8, ..] => true,
        [0xFF, operands, ..] | [0x41, 0xFF, operands, ..] => matches!(operands >> 3 & 7, 2 | 4),
        _ => false,
    }
}

/// The length of an operand byte and the address bytes after it.
pub(super) fn operands_len(code: &[u8]) -> Option<usize> {
    let (mode, base) = (code.first()? >> 6, code[0] & 7);
    let indexed = mode != 3 && base == 4;
    let base = if indexed { code.get(1)? & 7 } else { base };
    let offset = match (mode, base) {
        (0, 5) | (2, _) => 4,
        (1, _) => 1,
        _ => 0,
    };
    Some(1 + usize::from(indexed) + offset)
}

/// The length of a common instruction that neither branches nor changes `rsp`.
fn plain_len(code: &[u8]) -> Option<usize> {
    let prefixes =
        code.iter().take(3).take_while(|byte| matches!(byte, 0x64 | 0x66 | 0xF2 | 0xF3)).count();
    let rex = code.get(prefixes).copied().filter(|byte| byte & 0xF0 == 0x40);
    let at = prefixes + usize::from(rex.is_some());
    let (rex, word) = (rex.unwrap_or(0), if code[..prefixes].contains(&0x66) { 2 } else { 4 });
    let (opcode_len, immediate) = match *code.get(at..)? {
        [0x90 | 0x98 | 0x99, ..] => return Some(at + 1),
        [0xB8..=0xBB | 0xBD..=0xBF, ..] => {
            return Some(at + 1 + if rex & 8 != 0 { 8 } else { word });
        }
        [0xBC, ..] if rex == 0x41 => return Some(at + 1 + word),
        [0xA8 | 0xB0..=0xB3, ..] => return Some(at + 2),
        [op @ 0x00..=0x3F, ..] if op & 7 == 4 => return Some(at + 2),
        [op @ 0x00..=0x3F, ..] if op & 7 == 5 => return Some(at + 1 + word),
        [op @ 0x00..=0x3F, ..] if op & 7 < 4 => (1, 0),
        [0x63 | 0x84 | 0x85 | 0x88..=0x8B | 0x8D, ..] => (1, 0),
        [0x80 | 0x83 | 0xC1 | 0xC6, ..] => (1, 1),
        [0x81 | 0xC7, ..] => (1, word),
        [0x0F, 0x10 | 0x11 | 0x1F | 0x28 | 0x29 | 0x40..=0x4F | 0x57 | 0x6C | 0x6E | 0x6F, ..]
        | [0x0F, 0x7E | 0x7F | 0x90..=0x9F | 0xB6 | 0xB7 | 0xBE | 0xBF | 0xD6 | 0xEF, ..] => (2, 0),
        _ => return None,
    };
    let operands = code.get(at + opcode_len..)?;
    let len = operands_len(operands)?;
    let to_register =
        matches!(code[at], 0x63 | 0x8B | 0x8D) || code[at] < 0x40 && code[at] & 2 != 0;
    let writes_rsp = if to_register {
        operands[0] & 0x38 == 0x20 && rex & 4 == 0
    } else {
        operands[0] & 0xC7 == 0xC4 && rex & 1 == 0
    };
    (opcode_len == 2 || !writes_rsp).then_some(at + opcode_len + len + immediate)
}

/// Whether these bytes can end in a call instruction.
pub(crate) fn ends_in_call(code: [u8; 8]) -> bool {
    let indirect = |at: usize| {
        code[at] == 0xFF
            && code[at + 1] >> 3 & 7 == 2
            && operands_len(&code[at + 1..]) == Some(7 - at)
    };
    code[3] == 0xE8 || (1..=6).any(indirect)
}
