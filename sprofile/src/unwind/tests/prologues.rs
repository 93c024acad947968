//! `rbp` worked out from code: the shapes that compilers write, and real functions.

use super::{Oracle, live};
use crate::os::arch;
use crate::os::loader;
use crate::unwind::cfi::{self, Cfa};
use crate::unwind::cursor::Cursor;
use crate::unwind::x86_64::prologue::{ends_in_call, frame_size, in_memory};
use crate::unwind::{FP, SP};
use crate::unwind::{Memory, Modules, Unwinder};
use std::collections::{BTreeMap, HashSet};
use std::fmt;

pub(super) fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect()
}

/// The code starts after `mov rbp, rsp`. `|` is a call, and the frame is measured during it.
#[track_caller]
fn check(what: &str, code: &str, expected: Option<u32>) {
    let (before, after) = code.split_once('|').unwrap();
    let whole = hex(&format!("{before} e800000000 {after}"));
    assert_eq!(frame_size(&whole, &hex(after)), expected, "{what}");
}

#[test]
fn llvm_frames() {
    check("empty", "| 5d c3", Some(0));
    check("pushes only", "4156 53 4889fb | 5b 415e 5d c3", Some(16));
    check("push rax", "53 50 | 4883c408 5b 5d c3", Some(16));
    check(
        "small",
        "4157 4156 4155 4154 53 4883ec28 | 4883c428 5b 415c 415d 415e 415f 5d c3",
        Some(80),
    );
    check("large", "4881ec20010000 | 4881c420010000 5d c3", Some(288));
    check("a branch after the call", "4883ec10 | 85c0 7405 4883c410 5d c3", Some(16));
}

#[test]
fn gcc_mixes_other_work_into_its_prologue() {
    check(
        "moves",
        "4157 4989ff 4156 4531f6 53 488b1e 4883ec18 | 4883c418 89d8 5b 415e 415f 5d c3",
        Some(48),
    );
    check("stack protector", "53 64488b042528000000 4883ec38 | 89c3", Some(64));
    check(
        "constants",
        "48b80102030405060708 4154 41bc01000000 53 660fefc0 | 5b 415c 5d c3",
        Some(16),
    );
    check("leave", "4883ec20 | c9 c3", Some(32));
}

#[test]
fn stack_probes() {
    let (llvm, gcc) = ("4881ec00100000 48c7042400000000", "4881ec00100000 48830c2400");
    check("LLVM, unrolled", &format!("53 {llvm} {llvm} 4883ec18 | 90"), Some(8 + 8192 + 24));
    check("GCC, unrolled", &format!("{gcc} 4883ec10 | 90"), Some(4096 + 16));
    check("whole pages", &format!("{llvm} | 90"), Some(4096));
    let looped = format!("53 4989e3 4981eb00800100 {llvm} 4c39dc 75ec 4881ecb8060000 | 90");
    check("LLVM, looped", &looped, Some(8 + 0x18000 + 0x6B8));
    let looped = format!("4c8d9c240080feff {gcc} 4c39dc 75ef 4883ec10 | 90");
    check("GCC, looped", &looped, Some(0x18000 + 16));
    check("a word after the pages", &format!("53 {llvm} 50 | 90"), Some(8 + 4096 + 8));
    check("a call to a probe function", "b800200000 e800000000 4829c4 | 90", None);
}

#[test]
fn frames_of_no_fixed_size_are_refused() {
    check("GCC's alloca", "53 4883ec18 4829c4 | c9 c3", None);
    check("LLVM's alloca", "53 50 4889e3 4829c3 4889dc | 90", None);
    check("alloca from r8 up", "4883ec10 4c29e4 | 90", None);
    check("alloca later in the function", "4883ec10 | 4829c4 ebf0", None);
    check("realigned to 32", "53 4883e4e0 4883ec40 | 90", None);
    check("realigned to 256", "4881e400ffffff 4881ec00020000 | 90", None);
    check("an unknown instruction", "c5f877 4883ec10 | 90", None);
    check("another write to rsp", "488d6424f0 | 90", None);
}

#[test]
fn pushed_arguments() {
    check("dropped at once", "53 4883ec18 6a01 6a02 | 4883c410 85c0 7405", Some(48));
    check("dropped after a move", "4883ec10 50 51 | 4889c3 4883c410 eb00", Some(32));
    check("dropped with the frame", "53 4883ec18 6a01 6a02 | 4883c428 5b 5d c3", Some(48));
    check("popped", "53 4883ec18 6a01 6a02 | 89c3 58 5a 83fb01 7e05", Some(48));
    check("before a tail call", "53 50 6a01 6a02 | 4883c418 5b 5d e900000000", Some(32));
    check("padded with the frame", "53 4883ec30 6a08 | 5a 59 85c0 7416", None);
    check("less dropped than the frame", "53 4883ec18 | 4883c408 5b 5d c3", None);
    check("arguments or the frame", "4883ec10 | 4883c410 c5f877 5d c3", None);
}

#[test]
fn calls_of_every_length() {
    let ends = |code: &str| ends_in_call(*hex(&format!("{:0>16}", code)).first_chunk().unwrap());
    for call in ["e811223344", "ffd0", "41ffd4", "ff5018", "ff542408", "ff1511223344"] {
        assert!(ends(call), "{call}");
    }
    assert!(ends("ff942411223344"));
    for other in ["e911223344", "ffe0", "ff2511223344", "0f05", "ffd090", "4889e5"] {
        assert!(!ends(other), "{other}");
    }
}

/// Formats itself by walking the stack, with the real `rbp` to check each frame that uses it.
#[derive(Default)]
struct Witness(std::cell::RefCell<BTreeMap<u64, (Option<u32>, u64)>>);

impl Witness {
    fn look(&self) {
        let modules = loader::modules().unwrap().1.into_iter().map(Into::into).collect();
        let (unwinder, mut memory) = (Unwinder::new(Modules::new(modules)), live());
        let mut now = arch::here();
        loop {
            let module = unwinder.modules.find(now.pc).unwrap();
            let row = cfi::row(&mut memory, module.unwind_index, now.pc - 1).unwrap();
            let Cfa::Offset { register, offset } = row.rules.cfa else { panic!("{row:?}") };
            let base = if register == FP { now.fp.unwrap() } else { now.sp };
            if register == FP {
                let computed = in_memory(&mut memory, &row, now.pc, true);
                self.0.borrow_mut().insert(now.pc - module.bias, (computed, base - now.sp));
            }
            let cfa = base.wrapping_add_signed(offset);
            let mut saved = |rule| match rule {
                cfi::Saved::At(offset) => memory.word(cfa.wrapping_add_signed(offset)),
                _ => None,
            };
            let Some(pc) = saved(row.rules.ra) else { return };
            (now.pc, now.sp, now.fp) = (pc, cfa, saved(row.rules.fp).or(now.fp));
        }
    }
}

impl fmt::Write for &Witness {
    fn write_str(&mut self, _: &str) -> fmt::Result {
        self.look();
        Ok(())
    }
}

/// The standard library is built with frame pointers, and its formatting calls back from many.
#[test]
fn live_frames_of_the_standard_library() {
    let witness = Witness::default();
    let address: std::net::SocketAddr = "[::1]:80".parse().unwrap();
    let (error, time) = (std::io::Error::from_raw_os_error(2), std::time::Duration::new(1, 5));
    let nested = (Some("é\n"), [1.5e300, -0.0], std::path::Path::new("a"), u128::MAX, 'x');
    let text = format_args!("{address:>20} {error:#?} {error} {time:9.3?} {nested:#?} {:+08x}", 7);
    fmt::write(&mut &witness, text).unwrap();
    let frames = witness.0.into_inner();
    let known: Vec<_> = frames.iter().filter(|(_, (computed, _))| computed.is_some()).collect();
    println!("{} of {} call sites were understood", known.len(), frames.len());
    for (address, (computed, truth)) in &known {
        assert_eq!(computed.map(u64::from), Some(*truth), "at {address:#x}");
    }
    assert!(known.len() >= 30 && known.len() * 10 >= frames.len() * 9, "{frames:x?}");
}

/// Where a function has no frame pointer its tables give the frame's size at each call, and the
/// code is of the same shape. That makes a known truth of libc, with its pushed arguments.
#[test]
fn calls_in_functions_whose_tables_give_the_answer() {
    let (mut memory, mut right, mut refused) = (live(), 0, 0);
    let (mut small, mut large) = (0, Vec::new());
    for oracle in Oracle::all() {
        let starts: HashSet<_> = oracle.functions.iter().map(|f| f.initial_address()).collect();
        for function in &oracle.functions {
            let start = function.initial_address();
            let mut cursor = Cursor::new(start, function.len());
            let mut rows = Vec::new();
            oracle.rows(function, |row| {
                if let gimli::CfaRule::RegisterAndOffset { register, offset } = *row.cfa() {
                    let is_saved =
                        row.register(gimli::X86_64::RBP) != gimli::RegisterRule::Undefined;
                    rows.push((row.start_address() - start, register.0.into(), offset, is_saved));
                }
            });
            // Its `push rbp` is cut out, as if it had come first and been followed by the `mov`.
            let Some(&(pushed, ..)) = rows.iter().find(|row| row.3).filter(|row| row.0 > 0) else {
                continue;
            };
            let mut code: Vec<_> = std::iter::from_fn(|| cursor.byte(&mut memory)).collect();
            let makes_frame_first = rows.get(1).is_some_and(|row| row.0 <= 2);
            if !makes_frame_first || code[pushed as usize - 1] != 0x55 {
                continue;
            }
            code[pushed as usize - 1] = 0x90;
            for (at, call) in code.windows(5).enumerate().filter(|(_, call)| call[0] == 0xE8) {
                let offset = i32::from_le_bytes(call[1..].try_into().unwrap());
                let target = (start + at as u64 + 5).wrapping_add_signed(offset.into());
                let row = rows.iter().rfind(|row| row.0 <= at as u64).unwrap();
                if let (true, (_, SP, size, true)) = (starts.contains(&target), *row) {
                    match frame_size(&code, &code[at + 5..]) {
                        Some(computed) if i64::from(computed) == size - 16 => right += 1,
                        Some(computed) if i64::from(computed) < size - 16 => small += 1,
                        Some(_) => large.push(start + at as u64 - oracle.module.bias),
                        None => refused += 1,
                    }
                }
            }
        }
    }
    println!("{right} right, {refused} refused, {small} too small, too large: {large:x?}");
    assert!(right > 1000 && refused * 10 < right);
    // Too small a size finds a saved register where the return address should be, and the walk is
    // cut. Too large a one could find an outer frame's, and leave out a caller.
    assert!(small * 100 < right && large.is_empty());
}
