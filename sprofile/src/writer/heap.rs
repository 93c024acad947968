//! Writes changes in the heap, and remembers what is held so that each epoch can restate it.

use super::intern::Interner;
use crate::model::batch::{Batch, Entry, Site};
use crate::model::heap::{Change, Row};
use sprofile_format::{Error, Event, HeapChange, Note, NoteKind};
use std::collections::BTreeMap;

impl Row {
    /// Bytes that were allocated in batches that never reached the log.
    pub(super) fn lost(allocated: u64) -> Self {
        let site = Site::marker("[lost]", Default::default());
        Self { origin: 0, thread: None, site, change: Change { allocated, ..Change::default() } }
    }

    pub(super) fn write(&self, time: u64, interner: &mut Interner) -> Result<(), Error> {
        let place = interner.sample(self.thread.as_deref(), &self.site, time)?;
        let mut change = HeapChange::default();
        (change.time_ns, change.thread) = (place.end_ns, place.thread);
        (change.stack, change.context, change.request) =
            (place.stack, place.context, place.request);
        (change.allocated, change.samples) = (self.change.allocated, self.change.samples);
        (change.live, change.live_samples) = (self.change.live, self.change.blocks);
        interner.log.event(&Event::Heap(change))
    }
}

#[derive(Default)]
pub(super) struct Held {
    rows: BTreeMap<u64, Row>,
    mean: Option<u64>,
    /// What restating took of the interner's memory. It does not count towards ending the epoch,
    /// or a large heap would end each one at once.
    pub table_bytes: usize,
}

impl Held {
    /// Called for each batch, written or not.
    pub fn track(&mut self, batch: &Batch) {
        if batch.dropped.is_some() {
            self.rows.clear();
        }
        for entry in &batch.entries {
            match entry {
                Entry::Heap(_, row) if row.change.is_lasting() => {
                    let empty = || Row { change: Change::default(), ..Row::clone(row) };
                    let held = &mut self.rows.entry(row.origin).or_insert_with(empty).change;
                    *held += Change { allocated: 0, samples: 0, ..row.change };
                    if !held.is_lasting() {
                        self.rows.remove(&row.origin);
                    }
                }
                Entry::Note { kind: NoteKind::HeapInterval, value, .. } => self.mean = Some(*value),
                _ => {}
            }
        }
    }

    /// After a dropped batch, the sampler restates the heap itself.
    pub fn restate(&mut self, batch: &Batch, interner: &mut Interner) -> Result<(), Error> {
        let Some(mean) = self.mean.filter(|_| batch.dropped.is_none()) else { return Ok(()) };
        let mut note = Note::default();
        (note.time_ns, note.kind, note.value) =
            (interner.wall(batch.from), NoteKind::HeapInterval, mean);
        interner.log.event(&Event::Note(note))?;
        self.rows.values().try_for_each(|row| row.write(batch.from, interner))?;
        self.table_bytes = interner.bytes();
        Ok(())
    }
}
