//! Writes pending tasks, and remembers the open waits, since each epoch must open them again.

use super::intern::Interner;
use crate::model::batch::{Batch, Entry};
use crate::model::request::RequestHandle;
use crate::model::tasks::{Change, TaskRow, WokenBy};
use crate::model::text::escaped;
use crate::model::work::{Work, requests};
use sprofile_format::{Error, Event, Party, StringId, TaskSample};
use std::collections::BTreeMap;

/// By serial.
#[derive(Default)]
pub(super) struct OpenTasks(BTreeMap<u32, TaskRow>);

impl OpenTasks {
    /// Follows every batch, whether or not it could be written.
    pub fn track(&mut self, batch: &Batch) {
        if batch.dropped.is_some() {
            self.0.clear();
        }
        for entry in &batch.entries {
            let Entry::Work(work) = entry else { continue };
            match &**work {
                Work::Task(Change::Open(serial), row) => drop(self.0.insert(*serial, row.clone())),
                Work::Task(Change::Close(serial), _) => drop(self.0.remove(serial)),
                _ => {}
            }
        }
    }

    /// After a batch was dropped, the sampler does this.
    pub fn restate(&self, batch: &Batch, interner: &mut Interner) -> Result<(), Error> {
        self.0.iter().filter(|_| batch.dropped.is_none()).try_for_each(|(&serial, row)| {
            interner.task(Change::Open(serial), &TaskRow { to: batch.from, ..row.clone() })
        })
    }
}

impl Interner {
    pub(super) fn task(&mut self, change: Change, row: &TaskRow) -> Result<(), Error> {
        let mut task = TaskSample::default();
        (task.start_ns, task.end_ns) = (self.wall(row.from), self.wall(row.to));
        task.pending = row.pending;
        if let Some(waker) = &row.waker {
            task.waker = self.waker(waker, row)?;
        }
        if let Change::Close(serial) = change {
            return self.log.close_task(serial, &task);
        }
        let words = row.site.context.as_deref();
        (task.awaiting_ns, task.queued_ns, task.count) = (row.awaiting, row.queued, row.count);
        (task.age_ns, task.from_span) = (row.to.saturating_sub(row.began), row.from_span);
        (task.stack, task.context) = (self.stack(&row.site.stack, row.to)?, self.context(words)?);
        if let Some(beside) = &row.beside {
            task.beside = self.stack(&beside.stack, row.to)?;
        }
        let entered = || requests(words.unwrap_or_default());
        (task.route, task.name) = (self.name(entered().next())?, self.name(entered().last())?);
        task.request = self.request(words.filter(|_| row.is_own))?;
        match change {
            Change::Open(serial) => self.log.open_task(serial, &task),
            _ => self.log.event(&Event::Task(task)),
        }
    }

    fn name(&mut self, request: Option<RequestHandle>) -> Result<StringId, Error> {
        request.map_or(Ok(StringId::NONE), |request| self.log.string(&escaped(request.name())))
    }

    fn waker(&mut self, waker: &WokenBy, row: &TaskRow) -> Result<Party, Error> {
        let (mut party, words) = (Party::default(), waker.site.context.as_deref());
        party.stack = self.stack(&waker.site.stack, row.to)?;
        if let Some(thread) = &waker.thread {
            party.thread = self.thread(thread)?;
        }
        if waker.has_contexts {
            party.context = self.context(words)?;
        }
        party.request = self.request(words.filter(|_| row.is_own))?;
        Ok(party)
    }
}
