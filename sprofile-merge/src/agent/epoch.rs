//! One epoch in the folder, and how much of it has been read.

use crate::load::{Part, epoch_start};
use crate::text::console::say;
use crate::{Process, Span};
use sprofile_format::{Batch, Ending, Event, NoteKind, Tick};
use std::io;
use std::time::{Duration, SystemTime};

/// Where logs cannot be locked, one that has stood still for this long is taken to be over.
const QUIET: Duration = Duration::from_secs(3);

pub(super) struct Epoch {
    pub part: Part,
    pub modified: SystemTime,
    /// How many bytes have been read, and whether more was expected then.
    read: (u64, bool),
    /// The rest is as of that reading. Without a whole chunk there is no process.
    pub process: Option<Process>,
    pub span: Span,
    pub interval_ns: u64,
    has_end: bool,
    pub last_tick: Option<Tick>,
    pub is_degraded: bool,
    pub samples_heap: bool,
}

/// What a reading added.
pub(super) struct Gain {
    pub span: Span,
    pub is_damaged: bool,
}

impl Epoch {
    pub fn new(part: Part, modified: SystemTime) -> Self {
        let (read, process, span, interval_ns, last_tick) = Default::default();
        let (has_end, is_degraded, samples_heap) = Default::default();
        Self {
            part,
            modified,
            read,
            process,
            span,
            interval_ns,
            has_end,
            last_tick,
            is_degraded,
            samples_heap,
        }
    }

    pub fn is_live(&self) -> bool {
        self.part.was_live && !self.has_end
    }

    /// The part that [`span`](Self::span) describes.
    pub fn part_read(&self) -> Part {
        let mut part = self.part.clone();
        part.segment.bytes = part.segment.bytes.min(self.read.0);
        part
    }

    pub fn is_all_read(&self) -> bool {
        self.part.segment.bytes <= self.read.0
    }

    /// If so, whether it may yet grow.
    pub fn needs_reading(&self, is_last: bool) -> Option<bool> {
        let is_fresh = !is_last && self.modified.elapsed().is_ok_and(|age| age < QUIET);
        let may_grow = self.part.was_live || is_fresh;
        (!self.is_all_read() || self.read.1 && !may_grow && !self.has_end).then_some(may_grow)
    }

    /// Gives `visit` each batch from the start, and whether it is new.
    pub fn read(
        &mut self,
        may_grow: bool,
        is_quiet: bool,
        mut visit: impl FnMut(&Batch, bool),
    ) -> Gain {
        let (part, from_ns) = (self.part.clone(), self.span.to_ns);
        let outcome = part.read_growth(self.read.0, may_grow, |batch, is_new| {
            if is_new {
                self.note(batch);
            }
            visit(batch, is_new);
        });
        let span = Span::new(from_ns.max(self.span.from_ns), self.span.to_ns);
        let damage = match outcome {
            Ok(damage) => damage,
            // The next look finds it under another name, or gone.
            Err(sprofile_format::Error::Io(error)) if error.kind() == io::ErrorKind::NotFound => {
                return Gain { span, is_damaged: false };
            }
            Err(error) => Some(crate::Notice::unreadable(&part.source.name, error)),
        };
        self.read = (part.segment.bytes, may_grow);
        let damage = damage.filter(crate::Notice::is_damage);
        damage.iter().filter(|_| !is_quiet).for_each(|notice| say("warning", &notice.text));
        Gain { span, is_damaged: damage.is_some() }
    }

    fn note(&mut self, batch: &Batch) {
        if self.process.is_none() {
            (self.process, self.span.from_ns) = (Some(Process::of(batch)), epoch_start(batch));
            self.interval_ns = batch.process.interval_ns;
        }
        self.span = Span::new(self.span.from_ns, self.span.to_ns.max(batch.time_ns));
        self.has_end = batch.ending.is_some_and(|ending| ending != Ending::Abrupt);
        self.last_tick = batch.ticks.last().copied().or(self.last_tick);
        for event in &batch.events {
            if let Event::Note(note) = event {
                self.is_degraded |= note.kind == NoteKind::Degraded;
                self.samples_heap |= note.kind == NoteKind::HeapInterval;
            }
        }
    }
}
