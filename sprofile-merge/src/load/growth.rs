//! What an epoch has gained since it was last read. Nothing is kept between two readings but a
//! length, and the gains add up to exactly what one reading of the whole gives.

use super::{Notice, Part};
use sprofile_format::{Batch, Error, Item, Reader};
use std::cell::Cell;
use std::io::{self, Read};

/// Ends at a length that can be raised.
struct Limited<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.0.by_ref().take(self.1.get()).read(buffer)?;
        self.1.set(self.1.get() - bytes as u64);
        Ok(bytes)
    }
}

impl Part {
    /// Gives `visit` every batch, and whether it lies beyond the first `seen` bytes. A wait that
    /// is open there is cut in two. Returns the first damage beyond them.
    pub fn read_growth(
        &self,
        seen: u64,
        may_grow: bool,
        mut visit: impl FnMut(&Batch, bool),
    ) -> Result<Option<Notice>, Error> {
        let (left, mut damage) = (Cell::new(0), None);
        let mut reader = Reader::new(Limited(self.open()?, &left));
        for (is_new, bytes) in [(false, seen), (true, u64::MAX)] {
            left.set(bytes);
            reader.follow(may_grow || !is_new);
            while let Some(item) = reader.read()? {
                match item {
                    Item::Batch(batch) => visit(batch, is_new),
                    Item::Damage(found) if is_new && damage.is_none() => {
                        damage =
                            Some(Notice::damage(&self.source.name, self.segment.offset, found));
                    }
                    _ => {}
                }
            }
        }
        Ok(damage)
    }
}
