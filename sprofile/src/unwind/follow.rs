//! Makes the unwind rules of code that has no tables, by following it to its return.
//!
//! Every path from an instruction to a return undoes the same frame, so one path is enough. A path
//! is given up at anything that is not understood, and nothing here allocates.
//!
//! The danger is a call that never returns, after which a path runs into another function. On
//! aarch64 the link register is then lost. On x86_64 the stack is then a word out of alignment.

use super::cfi::{Cfa, Rules, Saved};
use super::effect::{Change, Flow, Register, Sum};
use super::{FP, Memory, SP, native};

/// Unrolled hash functions have a few thousand instructions.
const MOST_STEPS: usize = 8192;
const MOST_PENDING: usize = 24;
const SEEN_BITS: u32 = 13;

/// In terms of the registers where the search began.
#[derive(Clone, Copy, PartialEq)]
enum Value {
    Unknown,
    Is(Sum),
    At(Sum),
}

#[derive(Clone, Copy)]
struct Path {
    pc: u64,
    values: [Value; 3],
    /// For each register, where the path has saved it, and the value.
    saved: [Option<(Sum, Value)>; 3],
    /// The stack pointer at the last call.
    call: Option<Sum>,
}

impl Path {
    fn sum(&self, (register, offset): Sum) -> Option<Sum> {
        let Value::Is((base, at)) = self.values[register as usize] else { return None };
        Some((base, at.checked_add(offset)?))
    }

    fn apply(&mut self, change: Change) {
        let (register, value) = match change {
            Change::Lose(register) => (register, None),
            Change::Set(register, sum) => (register, self.sum(sum).map(Value::Is)),
            Change::Load(register, sum) => {
                let (from, saved) = (self.sum(sum), &mut self.saved[register as usize]);
                let kept = saved.take_if(|(at, _)| Some(*at) == from).map(|(_, value)| value);
                (register, kept.or(from.map(Value::At)))
            }
            Change::Store(register, sum) => {
                // The first store saves the caller's value. Later ones spill the function's own.
                let is_live = |&((base, at), _): &(Sum, Value)| {
                    self.sum((Register::Stack, 0)).is_none_or(|sp| sp.0 == base && sp.1 <= at)
                };
                let new = self.sum(sum).map(|at| (at, self.values[register as usize]));
                self.saved[register as usize] =
                    self.saved[register as usize].filter(is_live).or(new);
                return;
            }
        };
        self.values[register as usize] = value.unwrap_or(Value::Unknown);
    }

    /// Whether the stack pointer is aligned as it was at the last call, as far as that is known.
    fn is_aligned(&self) -> bool {
        let both = self.call.zip(self.sum((Register::Stack, 0)));
        both.is_none_or(|(then, now)| then.0 != now.0 || then.1 & 15 == now.1 & 15)
    }

    /// The rules, once the path has returned.
    fn rules(&self) -> Option<Rules> {
        let (base, end) = self.sum((Register::Stack, 0)).filter(|_| self.is_aligned())?;
        let is_in_frame = |at| at < end && (at >= 0 || base != Register::Stack);
        let saved = |register: Register| match self.values[register as usize] {
            Value::Is(sum) if sum == (register, 0) => Some(Saved::Same),
            Value::At((from, at)) if from == base && is_in_frame(at) => {
                Some(Saved::At(i64::from(at) - i64::from(end)))
            }
            _ => None,
        };
        let register = *[SP, FP].get(base as usize).filter(|_| end >= 0)?;
        let cfa = Cfa::Offset { register, offset: end.into() };
        Some(Rules { cfa, fp: saved(Register::Frame)?, ra: saved(Register::Link)? })
    }
}

/// Whether this starts a loop that probes a large frame, which one turn would not measure.
fn lowers_stack(memory: &mut impl Memory, pc: u64) -> bool {
    let lowers = |change| matches!(change, Some(Change::Set(Register::Stack, (_, ..0))));
    native::decode(memory, pc).is_some_and(|effect| effect.changes.into_iter().any(lowers))
}

/// The rules at `pc`, which is a return address if `returning`.
pub(super) fn rules(memory: &mut impl Memory, pc: u64, returning: bool) -> Option<Rules> {
    let values = [Register::Stack, Register::Frame, Register::Link].map(|it| Value::Is((it, 0)));
    let mut path = Path { pc, values, saved: [None; _], call: None };
    if returning {
        path.call = Some((Register::Stack, 0));
        path.apply(Change::Lose(Register::Link));
    }
    let (mut pending, mut count) = ([path; MOST_PENDING], 0);
    // Two jumps may share a bit, which only gives up a path needlessly.
    let mut seen = [0u64; 1 << (SEEN_BITS - 6)];
    let mut is_new = |pc: u64| {
        let bit = (pc.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - SEEN_BITS)) as usize;
        let word = seen[bit / 64];
        seen[bit / 64] |= 1 << (bit % 64);
        word != seen[bit / 64]
    };
    for _ in 0..MOST_STEPS {
        let at = path.pc;
        let goes_on = match native::decode(memory, at) {
            None => false,
            Some(effect) => {
                effect.changes.into_iter().flatten().for_each(|change| path.apply(change));
                path.pc = at.wrapping_add(effect.len as u64);
                let to = |distance: i32| path.pc.wrapping_add_signed(distance.into());
                match effect.flow {
                    Flow::Next => true,
                    Flow::Branch(_) | Flow::Jump(_) if !is_new(at) => false,
                    Flow::Branch(distance @ -32..0) if lowers_stack(memory, to(distance)) => false,
                    Flow::Branch(distance) => {
                        if let Some(room) = pending.get_mut(count) {
                            (*room, count) = (Path { pc: to(distance), ..path }, count + 1);
                        }
                        true
                    }
                    Flow::Jump(distance) => {
                        path.pc = to(distance);
                        true
                    }
                    Flow::Call => {
                        let is_aligned = path.is_aligned();
                        path.call = path.sum((Register::Stack, 0)).or(path.call);
                        path.apply(Change::Lose(Register::Link));
                        is_aligned
                    }
                    Flow::Return => match path.rules() {
                        None => false,
                        found => return found,
                    },
                }
            }
        };
        if !goes_on {
            count = count.checked_sub(1)?;
            path = *pending.get(count)?;
        }
    }
    None
}

/// The rules of a function that never returns, such as those with which musl starts a thread.
///
/// A stack holds one return address into its first function, so that cannot be a stale one. If no
/// other lies between, no frame is left out.
pub(super) fn rules_below_root(
    memory: &mut impl Memory,
    sp: u64,
    is_code: impl Fn(u64) -> bool,
) -> Option<Rules> {
    const MOST_WORDS: u64 = 16;
    for end in (1..=MOST_WORDS).map(|words| 8 * words) {
        let word = memory.word(sp.wrapping_add(end - 8)).map(|word| memory.code_address(word))?;
        if is_code(word) && native::follows_call(memory, word) {
            let cfa = Cfa::Offset { register: SP, offset: end as i64 };
            let rules = Rules { cfa, fp: Saved::Same, ra: Saved::At(-8) };
            return native::is_root(memory, word).then_some(rules);
        }
    }
    None
}
