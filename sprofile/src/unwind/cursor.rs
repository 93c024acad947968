//! Reads DWARF's encodings from memory that may be wrong, or gone.

use super::Memory;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cursor {
    pub at: u64,
    pub end: u64,
}

impl Cursor {
    pub fn new(at: u64, len: u64) -> Self {
        Self { at, end: at.saturating_add(len) }
    }

    pub fn is_empty(&self) -> bool {
        self.at >= self.end
    }

    /// Splits off the next `len` bytes.
    pub fn take(&mut self, len: u64) -> Option<Self> {
        let part =
            Self { at: self.at, end: self.at.checked_add(len).filter(|&end| end <= self.end)? };
        self.at = part.end;
        Some(part)
    }

    /// A little-endian number of 1 to 8 bytes, at any alignment.
    pub fn unsigned(&mut self, memory: &mut impl Memory, len: u64) -> Option<u64> {
        let at = self.take(len)?.at;
        let skipped = at & 7;
        let mut value = memory.word(at - skipped)? >> (8 * skipped);
        if skipped + len > 8 {
            value |= memory.word((at - skipped).wrapping_add(8))? << (64 - 8 * skipped);
        }
        Some(value & u64::MAX >> (64 - 8 * len))
    }

    pub fn signed(&mut self, memory: &mut impl Memory, len: u64) -> Option<i64> {
        let unused = 64 - 8 * len;
        Some(((self.unsigned(memory, len)? << unused) as i64) >> unused)
    }

    pub fn byte(&mut self, memory: &mut impl Memory) -> Option<u8> {
        self.unsigned(memory, 1).map(|byte| byte as u8)
    }

    /// The value and how many bits it has.
    fn leb(&mut self, memory: &mut impl Memory) -> Option<(u64, u32)> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte(memory)?;
            value |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some((value, (shift + 7).min(64)));
            }
        }
        None
    }

    pub fn uleb(&mut self, memory: &mut impl Memory) -> Option<u64> {
        self.leb(memory).map(|(value, _)| value)
    }

    pub fn sleb(&mut self, memory: &mut impl Memory) -> Option<i64> {
        self.leb(memory).map(|(value, bits)| ((value << (64 - bits)) as i64) >> (64 - bits))
    }

    /// Splits off a block that starts with its length.
    pub fn block(&mut self, memory: &mut impl Memory) -> Option<Self> {
        let len = self.uleb(memory)?;
        self.take(len)
    }

    /// A value in a `DW_EH_PE` encoding, absolute or relative to its own address.
    pub fn pointer(&mut self, memory: &mut impl Memory, encoding: u8) -> Option<u64> {
        let base = match encoding & 0x70 {
            0x00 => 0,
            0x10 => self.at,
            _ => return None,
        };
        let value = match encoding & 0x0F {
            0x0 | 0x4 | 0xC => self.unsigned(memory, 8)?,
            0x1 => self.uleb(memory)?,
            0x2 => self.unsigned(memory, 2)?,
            0x3 => self.unsigned(memory, 4)?,
            0x9 => self.sleb(memory)? as u64,
            0xA => self.signed(memory, 2)? as u64,
            0xB => self.signed(memory, 4)? as u64,
            _ => return None,
        };
        Some(base.wrapping_add(value))
    }
}
