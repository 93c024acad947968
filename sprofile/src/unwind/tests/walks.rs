//! Walks over a small made-up process, first as it should be and then with wrong data.

use super::prologues::hex;
use crate::model::{Memory, Module, Modules, Registers};
use crate::unwind::{Unwinder, Walk};
use std::sync::Arc;

const INDEX: u64 = 0x100;
const TABLES: u64 = 0x200;
const STACK: u64 = 0x800;

const ROOT: u64 = 0x400;
const FRAMED: u64 = 0x420;
const PLAIN: u64 = 0x440;
const LEAF: u64 = 0x460;
const TRAMPOLINE: u64 = 0x480;
const NO_TABLES: u64 = 0x4A0;
/// Where each function's call returns to.
const IN_ROOT: u64 = ROOT + 5;
const IN_FRAMED: u64 = FRAMED + 14;
const IN_PLAIN: u64 = PLAIN + 9;

/// Each function's address, code and unwind instructions.
const FUNCTIONS: [(u64, &str, &str); 5] = [
    (ROOT, "e800000000 f4", "07 10"),
    (FRAMED, "55 4889e5 53 4883ec08 e800000000 4883c408 5b 5d c3", "41 0e10 8602 43 0d06"),
    (PLAIN, "4883ec08 e800000000 4883c408 c3", "44 0e10 49 0e08"),
    (LEAF, "0f05 c3", ""),
    // The interrupted `rsp` and `rip` are the two words atop the stack.
    (TRAMPOLINE, "90 0f05", "0f 03 7700 06  10 10 02 7708"),
];

#[derive(Clone)]
struct Process(Vec<u8>);

impl Memory for Process {
    fn word(&mut self, address: u64) -> Option<u64> {
        let bytes = self.0.get(address as usize..).filter(|_| address.is_multiple_of(8))?;
        bytes.first_chunk().copied().map(u64::from_le_bytes)
    }
}

impl Process {
    fn new(stack: &[u64]) -> Self {
        Self::with_tables(stack, |_, usual| usual)
    }

    fn with_tables(stack: &[u64], choose: impl Fn(u64, &'static str) -> &'static str) -> Self {
        let mut process = Self(vec![0; STACK as usize]);
        process.0.extend(stack.iter().flat_map(|word| word.to_le_bytes()));
        let short = |value: u64| (value as u32).to_le_bytes().to_vec();
        let entry = |body: Vec<u8>| [short(body.len() as u64), body].concat();
        let mut index = [hex("01 03 03 3b"), short(TABLES), short(FUNCTIONS.len() as u64)].concat();
        let mut tables = Vec::new();
        for (start, code, program) in FUNCTIONS {
            let (cie, signal) = (tables.len(), if start == TRAMPOLINE { "53" } else { "" });
            tables
                .extend(entry(hex(&format!("00000000 01 7a52{signal}00 017810 0103 0c0708 9001"))));
            index
                .extend([start, TABLES + tables.len() as u64].map(|at| short(at - INDEX)).concat());
            let head = [(tables.len() + 4 - cie) as u64, start, hex(code).len() as u64].map(short);
            tables.extend(entry([head.concat(), vec![0], hex(choose(start, program))].concat()));
            process.put(start, &hex(code));
        }
        process.put(INDEX, &index);
        process.put(TABLES, &tables);
        process.put(NO_TABLES, &hex("e800000000"));
        process
    }

    fn put(&mut self, address: u64, bytes: &[u8]) {
        self.0[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    /// The trusted frames as `pc`s, and how it ended. Learnt rules must give the same.
    fn walk(&mut self, pc: u64, fp: Option<u64>) -> (Vec<u64>, Walk) {
        let unwinder = unwinder();
        let [first, again] = [(); 2].map(|()| self.walk_by(&unwinder, pc, fp));
        assert_eq!((&first.0, first.1.reached_root), (&again.0, again.1.reached_root));
        first
    }

    fn walk_by(&mut self, unwinder: &Unwinder, pc: u64, fp: Option<u64>) -> (Vec<u64>, Walk) {
        let (registers, mut frames) = (Registers { pc, sp: STACK, fp, lr: None }, Vec::new());
        let walk = unwinder.walk(self, registers, None, 16, |address| frames.push(address));
        assert!(walk.frames <= frames.len() && frames.len() <= 16);
        frames.truncate(walk.frames);
        frames.iter_mut().skip(1).for_each(|address| *address += 1);
        (frames, walk)
    }

    #[track_caller]
    fn check(mut self, fp: Option<u64>, expected: &[u64], reached_root: bool) {
        let (frames, walk) = self.walk(expected[0], fp);
        assert_eq!((&frames[..], walk.reached_root), (expected, reached_root));
    }
}

fn unwinder() -> Unwinder {
    let module = Module { range: INDEX..STACK, unwind_index: INDEX, ..Module::default() };
    Unwinder::new(Modules::new(vec![Arc::new(module)]))
}

/// Root, framed, plain, leaf. Each frame's padding holds a stale return address.
const WHOLE: [u64; 7] = [IN_PLAIN, IN_ROOT, IN_FRAMED, IN_ROOT, IN_ROOT, 0, IN_ROOT];
const TRUE_FP: Option<u64> = Some(STACK + 40);
const FRAMES: [u64; 4] = [LEAF + 2, IN_PLAIN, IN_FRAMED, IN_ROOT];

fn whole_but(index: usize, word: u64) -> Process {
    let mut stack = WHOLE;
    stack[index] = word;
    Process::new(&stack)
}

#[test]
fn a_sound_stack_is_walked_with_or_without_rbp() {
    Process::new(&WHOLE).check(TRUE_FP, &FRAMES, true);
    Process::new(&WHOLE).check(None, &FRAMES, true);
}

#[test]
fn frames_past_code_without_tables_count_only_if_they_reach_the_root() {
    // `rbp` leads to a stale frame, and that to junk.
    let stack = [IN_PLAIN, 0, NO_TABLES + 5, 0, 0, 0, IN_PLAIN, 0, IN_PLAIN, 0, 7];
    Process::new(&stack).check(TRUE_FP, &[LEAF, IN_PLAIN, NO_TABLES + 5], false);
}

#[test]
fn a_stub_in_the_plt_needs_no_tables() {
    for stub in ["ff25 daaa0300 68 02000000 e9 c0ffffff", "f30f1efa ff25 daaa0300 660f1f440000"] {
        let mut process = Process::new(&WHOLE);
        process.put(NO_TABLES, &hex(stub));
        process.check(TRUE_FP, &[NO_TABLES, IN_PLAIN, IN_FRAMED, IN_ROOT], true);
    }
}

#[test]
fn a_wrong_rbp_cuts_the_stack_at_the_frame_that_needs_it() {
    for fp in [0, 1, STACK - 64, STACK + 41, 1 << 40, u64::MAX - 7] {
        Process::new(&WHOLE).check(Some(fp), &FRAMES[..3], false);
    }
}

#[test]
fn a_frame_that_points_at_itself_ends_the_walk() {
    let process = Process::new(&[IN_FRAMED, 0, 0, STACK + 24, IN_FRAMED]);
    process.check(Some(STACK + 24), &[LEAF, IN_FRAMED, IN_FRAMED], false);
}

#[test]
fn what_follows_no_call_is_no_frame() {
    for junk in [0, 7, FRAMED + 4, STACK + 8, u64::MAX] {
        whole_but(2, junk).check(TRUE_FP, &FRAMES[..2], false);
    }
}

#[test]
fn a_rule_learnt_at_an_interruption_vouches_for_no_return_address() {
    for (pc, fp) in [(LEAF, TRUE_FP), (FRAMED + 4, Some(STACK)), (FRAMED + 4, None)] {
        Process::new(&[pc + 1; 8]).check(fp, &[pc], false);
    }
}

#[test]
fn a_known_address_with_a_stray_bit_is_no_frame() {
    for bit in 12..64 {
        for (known, fp) in [(LEAF + 1, TRUE_FP), (IN_PLAIN, TRUE_FP), (IN_FRAMED, None)] {
            let unwinder = unwinder();
            Process::new(&WHOLE).walk_by(&unwinder, LEAF, fp);
            let (frames, _) = whole_but(2, known | 1 << bit).walk_by(&unwinder, LEAF, fp);
            assert_eq!(frames, [LEAF, IN_PLAIN], "bit {bit}");
        }
    }
}

#[test]
fn a_stack_seen_before_needs_neither_tables_nor_code() {
    let (mut process, unwinder) = (Process::new(&WHOLE), unwinder());
    process.walk_by(&unwinder, FRAMES[0], None);
    process.put(0, &[0; STACK as usize]);
    for fp in [None, TRUE_FP] {
        let (frames, walk) = process.walk_by(&unwinder, FRAMES[0], fp);
        assert_eq!((&frames[..], walk.reached_root), (&FRAMES[..], true));
    }
}

#[test]
fn code_without_tables_is_the_last_frame_unless_it_keeps_a_frame_pointer() {
    let frames = [LEAF, IN_PLAIN, NO_TABLES + 5, IN_ROOT];
    whole_but(2, NO_TABLES + 5).check(TRUE_FP, &frames, true);
    whole_but(2, NO_TABLES + 5).check(Some(0), &frames[..3], false);
    whole_but(2, NO_TABLES + 5).check(None, &frames[..3], false);
    // Here `rbp` is a caller's, and following it would skip frames.
    Process::new(&WHOLE).check(TRUE_FP, &[1 << 40], false);
}

#[test]
fn code_without_tables_may_keep_a_pointer_to_bytes_in_rbp() {
    for offset in 1..8 {
        Process::new(&[IN_FRAMED, 0, 0]).check(Some(STACK + offset), &[NO_TABLES], false);
    }
}

#[test]
fn unreadable_memory_cuts_the_stack() {
    Process::new(&WHOLE[..2]).check(TRUE_FP, &FRAMES[..2], false);
}

#[test]
fn frames_past_a_computed_rbp_count_only_if_they_reach_the_root() {
    whole_but(6, IN_PLAIN).check(TRUE_FP, &[LEAF, IN_PLAIN, IN_FRAMED, IN_PLAIN], false);
    whole_but(6, IN_PLAIN).check(None, &FRAMES[..3], false);
}

/// Taking the frame for whole would skip the true caller, and still reach the root.
#[test]
fn rbp_is_not_computed_while_the_prologue_runs() {
    let stack = [0, IN_PLAIN, 0, IN_ROOT];
    Process::new(&stack).check(Some(STACK), &[FRAMED + 4, IN_PLAIN, IN_ROOT], true);
    Process::new(&stack).check(None, &[FRAMED + 4], false);
}

#[test]
fn a_signal_frame_leads_to_another_stack() {
    let mut process = Process::new(&[TRAMPOLINE + 1, STACK - 8, PLAIN]);
    process.put(STACK - 8, &IN_ROOT.to_le_bytes());
    let (frames, walk) = process.walk(LEAF, Some(0));
    // Neither the trampoline nor the interrupted instruction follows a call, so each is given as it is.
    assert_eq!((frames, walk.reached_root), (vec![LEAF, TRAMPOLINE + 2, PLAIN + 1, IN_ROOT], true));
    assert!(walk.longest_step > 1 << 20);
    assert_eq!(Process::new(&WHOLE).walk(LEAF, TRUE_FP).1.longest_step, 32);
}

#[test]
fn signal_frames_in_a_circle_stop_at_the_limit() {
    let (frames, walk) = Process::new(&[STACK, TRAMPOLINE + 1]).walk(TRAMPOLINE + 1, Some(0));
    assert_eq!((frames.len(), walk.reached_root), (16, false));
}

#[track_caller]
fn check_plain_with(programs: &[&'static str], expected: &[u64], reached_root: bool) {
    for &program in programs {
        let choose = |start, usual| if start == PLAIN { program } else { usual };
        let (frames, walk) = Process::with_tables(&WHOLE, choose).walk(FRAMES[0], TRUE_FP);
        assert_eq!((&frames[..], walk.reached_root), (expected, reached_root), "{program}");
    }
}

#[test]
fn wrong_tables_cut_the_stack() {
    let wrong = [
        "0e00",                    // no progress
        "0e ffffffffffffffffff01", // a frame below its callee's
        "0e 8080808008",           // a frame of 2 GiB
        "0c 03 08",                // based on a register that was not followed
        "08 10",                   // the return address is said to be in no place
        "0f 02 0606",              // an expression with nothing to work on
    ];
    check_plain_with(&wrong, &FRAMES[..2], false);
}

/// The function runs straight to its `ret`, which says where its caller is.
#[test]
fn tables_that_cannot_be_read_count_as_none() {
    let unreadable = [
        "0b",           // restores what was never remembered
        "0a0a0a0a0a0a", // remembers too much
        "0f 7f 77",     // an expression longer than its entry
        "3f",           // an unknown instruction
    ];
    check_plain_with(&unreadable, &FRAMES, true);
}

#[test]
fn damage_anywhere_ends_without_a_panic() {
    let (sound, mut rng, mut whole) = (Process::new(&WHOLE), fastrand::Rng::with_seed(1), 0);
    let used = [INDEX..INDEX + 52, TABLES..TABLES + 220, ROOT..LEAF, STACK..STACK + 56];
    for round in 0..1000 {
        let mut process = sound.clone();
        for _ in 0..3 {
            let part = used[rng.usize(..used.len())].clone();
            process.put(rng.u64(part), &[rng.u8(..)]);
        }
        let (frames, walk) = process.walk(FRAMES[0], TRUE_FP.filter(|_| round % 2 == 0));
        assert_eq!(frames[0], FRAMES[0]);
        whole += usize::from(walk.reached_root);
    }
    assert!((100..900).contains(&whole), "{whole}");
}
