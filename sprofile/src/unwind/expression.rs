//! The DWARF expressions found in unwind tables: linkage stubs, signal trampolines, realigned
//! frames and hand-written assembly. There are no branches, so evaluation ends.

use super::Memory;
use super::cursor::Cursor;

struct Stack {
    values: [u64; 8],
    len: usize,
}

impl Stack {
    fn push(&mut self, value: u64) -> Option<()> {
        *self.values.get_mut(self.len)? = value;
        self.len += 1;
        Some(())
    }

    fn pop(&mut self) -> Option<u64> {
        self.len = self.len.checked_sub(1)?;
        self.values.get(self.len).copied()
    }
}

pub(super) fn evaluate(
    memory: &mut impl Memory,
    mut code: Cursor,
    first: Option<u64>,
    register: impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    let mut stack = Stack { values: [first.unwrap_or(0); _], len: first.is_some().into() };
    while !code.is_empty() {
        let value = match code.byte(memory)? {
            0x06 => memory.word(stack.pop()?)?,
            op @ (0x08 | 0x0A | 0x0C | 0x0E) => code.unsigned(memory, 1 << ((op - 0x08) / 2))?,
            op @ (0x09 | 0x0B | 0x0D | 0x0F) => code.signed(memory, 1 << ((op - 0x09) / 2))? as u64,
            0x10 => code.uleb(memory)?,
            0x11 => code.sleb(memory)? as u64,
            0x13 => {
                stack.pop()?;
                continue;
            }
            0x23 => stack.pop()?.wrapping_add(code.uleb(memory)?),
            op @ 0x30..=0x4F => u64::from(op - 0x30),
            op @ 0x70..=0x8F => {
                register(u64::from(op - 0x70))?.wrapping_add_signed(code.sleb(memory)?)
            }
            op => {
                let (right, left) = (stack.pop()?, stack.pop()?);
                match op {
                    0x1A => left & right,
                    0x1C => left.wrapping_sub(right),
                    0x1E => left.wrapping_mul(right),
                    0x21 => left | right,
                    0x22 => left.wrapping_add(right),
                    0x24 => left.checked_shl(right.try_into().ok()?)?,
                    0x2A => (left as i64 >= right as i64).into(),
                    _ => return None,
                }
            }
        };
        stack.push(value)?;
    }
    stack.pop()
}
