//! Rules made by following code, against the tables that the same code really has.

use super::{Oracle, live};
use crate::unwind::cfi::{self, Cfa, Rules, Saved};
use crate::unwind::cursor::Cursor;
use crate::unwind::effect::{Change, Flow, Register};
use crate::unwind::{IS_X86, Memory, follow, native};

#[derive(Debug, Default)]
struct Tally {
    right: usize,
    refused: usize,
    /// One has the frame from the stack pointer and the other from the frame pointer.
    unlike: usize,
    wrong: Vec<String>,
}

impl Tally {
    fn add(&mut self, place: impl Fn() -> String, truth: Rules, made: Option<Rules>) {
        let base = |rules: Rules| match rules.cfa {
            Cfa::Offset { register, .. } => Some(register),
            _ => None,
        };
        // A register that is saved and not yet changed, or restored, is in both places.
        let in_register = |saved| matches!(saved, Saved::Same | Saved::Register(_));
        let agree = |a, b| a == b || in_register(a) || in_register(b);
        match made {
            None => self.refused += 1,
            Some(made) if base(made) != base(truth) => self.unlike += 1,
            Some(made)
                if made.cfa == truth.cfa
                    && agree(made.ra, truth.ra)
                    && agree(made.fp, truth.fp) =>
            {
                self.right += 1;
            }
            Some(made) => self.wrong.push(format!("{}: {made:?}, not {truth:?}", place())),
        }
    }
}

/// Takes one instruction in `stride`, from this program and its libraries.
fn compare(stride: usize) -> Tally {
    let (mut memory, mut tally, mut rng) = (live(), Tally::default(), fastrand::Rng::with_seed(1));
    for oracle in Oracle::all() {
        let module = &oracle.module;
        for function in &oracle.functions {
            let (mut rows, mut is_plt) = (0, false);
            oracle.rows(function, |row| {
                rows += 1;
                is_plt |= matches!(row.cfa(), gimli::CfaRule::Expression(_));
            });
            let (mut code, mut at) = (Vec::new(), function.initial_address());
            while let Some(effect) =
                native::decode(&mut memory, at).filter(|_| at < function.end_address())
            {
                code.push((at, effect));
                at += effect.len as u64;
            }
            // Some of libc's assembly has tables that leave out its pushes.
            let moves_stack =
                |change: &_| matches!(change, Some(Change::Set(Register::Stack, (_, ..0))));
            if is_plt
                || rows == 1
                    && code.iter().any(|(_, effect)| effect.changes.iter().any(moves_stack))
            {
                continue;
            }
            for (at, effect) in code {
                let (next, is_call) = (at + effect.len as u64, effect.flow == Flow::Call);
                if rng.usize(..stride) == 0
                    && !is_padding(&mut memory, at)
                    && let Some(row) = cfi::row(&mut memory, module.unwind_index, at)
                    && row.rules.ra != Saved::Undefined
                {
                    let made = follow::rules(&mut memory, if is_call { next } else { at }, is_call);
                    let place =
                        || format!("{}+{:#x}", module.path.escape_ascii(), at - module.bias);
                    tally.add(place, row.rules, made);
                }
            }
        }
    }
    tally
}

/// Padding may never run, and then has no true rule.
fn is_padding(memory: &mut impl Memory, at: u64) -> bool {
    let code = Cursor::new(at, 4).unsigned(memory, 4).unwrap_or(0) as u32;
    match code.to_le_bytes() {
        [0x90, ..] | [0x0F, 0x1F, ..] | [0x66, 0x90 | 0x66 | 0x2E, ..] | [0x66, 0x0F, 0x1F, _] => {
            IS_X86
        }
        _ => code == 0xD503_201F,
    }
}

fn check(stride: usize) {
    let Tally { right, refused, unlike, wrong } = compare(stride);
    println!("{right} right, {refused} refused, {unlike} not comparable, {} wrong", wrong.len());
    wrong.iter().take(60).for_each(|line| println!("{line}"));
    assert!(right > 2000 && refused * 4 < right);
    assert!(wrong.is_empty());
}

#[test]
fn some_instructions_of_real_code() {
    check(200);
}

#[test]
#[ignore = "slow; the platforms step runs it"]
fn many_instructions_of_real_code() {
    check(5);
}
