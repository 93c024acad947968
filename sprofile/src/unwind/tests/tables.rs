//! Our reading of real unwind tables, against gimli's.

use super::{Oracle, live};
use crate::unwind::Memory;
use crate::unwind::cfi::{self, Cfa, Saved};
use crate::unwind::cursor::Cursor;
use crate::unwind::{FP, RA};
use gimli::{CfaRule, Register, RegisterRule, UnwindExpression};

/// Of a larger module, this many evenly spaced functions are compared.
const MOST_FUNCTIONS: usize = 5000;

impl Oracle {
    fn code(&self, expression: UnwindExpression<usize>) -> Cursor {
        Cursor::new(self.start + expression.offset as u64, expression.length as u64)
    }

    fn cfa(&self, rule: &CfaRule<usize>) -> Cfa {
        match *rule {
            CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::Offset { register: register.0.into(), offset }
            }
            CfaRule::Expression(expression) => Cfa::Expression(self.code(expression)),
        }
    }

    fn agrees(&self, ours: Saved, theirs: RegisterRule<usize>) -> bool {
        ours == match theirs {
            // gimli does not tell a register that is never mentioned from one that is undefined.
            RegisterRule::Undefined if ours == Saved::Undefined => Saved::Undefined,
            RegisterRule::Undefined | RegisterRule::SameValue => Saved::Same,
            RegisterRule::Offset(offset) => Saved::At(offset),
            RegisterRule::ValOffset(offset) => Saved::Is(offset),
            RegisterRule::Register(register) => Saved::Register(register.0.into()),
            RegisterRule::Expression(code) => Saved::AtExpression(self.code(code)),
            RegisterRule::ValExpression(code) => Saved::IsExpression(self.code(code)),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn rows_agree_with_gimli_at_both_their_ends() {
    let (mut memory, mut compared) = (live(), Vec::new());
    for oracle in Oracle::all() {
        let (module, mut count) = (&oracle.module, 0);
        memory.enter(module);
        let stride = oracle.functions.len().div_ceil(MOST_FUNCTIONS);
        // A few of glibc's aarch64 functions return through another register, and are cut.
        let usual = |function: &&gimli::FrameDescriptionEntry<_>| {
            u64::from(function.cie().return_address_register().0) == RA
        };
        for function in oracle.functions.iter().step_by(stride).filter(usual) {
            oracle.rows(function, |theirs| {
                for address in [theirs.start_address(), theirs.end_address() - 1] {
                    let ours = cfi::row(&mut memory, module.unwind_index, address);
                    let saved = |number: u64| theirs.register(Register(number as u16));
                    let agrees = ours.is_some_and(|ours| {
                        ours.rules.cfa == oracle.cfa(theirs.cfa())
                            && oracle.agrees(ours.rules.fp, saved(FP))
                            && oracle.agrees(ours.rules.ra, saved(RA))
                            && ours.is_signal == function.is_signal_trampoline()
                            && ours.code == Cursor::new(function.initial_address(), function.len())
                    });
                    let (path, offset) = (module.path.escape_ascii(), address - module.bias);
                    assert!(agrees, "{path}+{offset:#x}: {ours:?} against {theirs:?}");
                }
                count += 1;
            });
        }
        compared.push((module.path.escape_ascii().to_string(), count));
    }
    println!("rows compared: {compared:?}");
    let has_libc = compared.iter().any(|(path, rows)| path.contains("libc.so") && *rows > 5000);
    assert!(compared[0].1 > 5000 && (has_libc || cfg!(target_feature = "crt-static")));
}

#[test]
fn code_between_functions_has_no_row() {
    let (mut memory, mut gaps) = (live(), 0);
    for oracle in Oracle::all() {
        memory.enter(&oracle.module);
        let mut row = |address| cfi::row(&mut memory, oracle.module.unwind_index, address);
        assert!(row(oracle.functions[0].initial_address() - 1).is_none());
        for pair in oracle.functions.windows(2).take(1000) {
            if pair[0].end_address() < pair[1].initial_address() {
                assert!(row(pair[0].end_address()).is_none());
                gaps += 1;
            }
        }
    }
    assert!(gaps > 100, "{gaps}");
}
