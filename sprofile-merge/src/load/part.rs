//! One epoch's bytes in one input.

use super::{Bytes, Notice, Source};
use sprofile_format::{Batch, EpochId, Error, Item, Reader, Segment};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::sync::Arc;

/// The unit of parallel work.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub source: Arc<Source>,
    pub segment: Segment,
    /// The segment's own epoch, or one that lies in it because its marker was destroyed.
    pub epoch: Option<EpochId>,
    /// Whether a recorder had the file open when its length was taken.
    pub was_live: bool,
}

pub(crate) type PartReader = Reader<io::Take<Box<dyn Bytes>>>;

/// What reading a part turned up, besides its batches.
#[derive(Default)]
pub(crate) struct ReadOutcome {
    pub notices: Vec<Notice>,
    /// The other epochs in its segment.
    pub unmarked: Vec<Part>,
}

impl Part {
    /// The segment's bytes.
    pub fn open(&self) -> io::Result<io::Take<Box<dyn Bytes>>> {
        let mut file = self.source.open()?;
        file.seek(SeekFrom::Start(self.segment.offset))?;
        Ok(file.take(self.segment.bytes))
    }

    /// Gives `visit` each batch of the epoch, until it breaks.
    pub fn read(&self, visit: impl FnMut(&Batch) -> ControlFlow<()>) -> ReadOutcome {
        self.read_with(&mut None, visit)
    }

    /// The same, in the memory of the reader that an earlier call left.
    pub fn read_with(
        &self,
        reader: &mut Option<PartReader>,
        visit: impl FnMut(&Batch) -> ControlFlow<()>,
    ) -> ReadOutcome {
        let mut outcome = ReadOutcome::default();
        match self.try_read(reader, visit, &mut outcome) {
            Ok(()) => {}
            Err(Error::NotALog) => {
                let (name, bytes) = (&self.source.name, self.segment.bytes);
                let text = format!("{name}: skipped {bytes} bytes of damage at its start");
                outcome.notices.push(Notice::new(super::NoticeKind::Damaged, text));
            }
            Err(error) => outcome.notices.push(Notice::unreadable(&self.source.name, error)),
        }
        outcome
    }

    fn try_read(
        &self,
        spare: &mut Option<PartReader>,
        mut visit: impl FnMut(&Batch) -> ControlFlow<()>,
        outcome: &mut ReadOutcome,
    ) -> Result<(), Error> {
        /// Past this many, a segment's damage is no longer listed, so memory stays bounded.
        const MAX_NOTICES: usize = 100;
        let reader = match spare {
            Some(reader) => {
                reader.reset(self.open()?);
                reader
            }
            None => spare.insert(Reader::new(self.open()?)),
        };
        let mut ended = false;
        while let Some(item) = reader.read()? {
            match item {
                Item::Batch(batch) if Some(batch.epoch) == self.epoch && !ended => {
                    ended = batch.ending.is_some();
                    if visit(batch).is_break() {
                        break;
                    }
                }
                Item::Batch(batch) if batch.first && Some(batch.epoch) != self.epoch => {
                    outcome.unmarked.push(Self { epoch: Some(batch.epoch), ..self.clone() });
                }
                Item::Damage(damage) if outcome.notices.len() < MAX_NOTICES => {
                    let notice = Notice::damage(&self.source.name, self.segment.offset, damage);
                    outcome.notices.push(notice);
                }
                _ => {}
            }
        }
        Ok(())
    }
}
