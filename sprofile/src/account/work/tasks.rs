//! Samples the futures that are pending. Each that a tick finds is charged the time since the last.

use crate::account::{Accounts, Outbox};
use crate::model::time::SECOND;
use crate::model::work::{Pending, TaskId, Work, WorkSource};
use foldhash::{HashMap, HashSet};
use sprofile_format::NoteKind;
use std::sync::Arc;

/// A task that stays pending is reported this seldom, so that idle connections cost few bytes.
const REPORT_EVERY: u64 = 10 * SECOND;

struct Seen {
    contexts: Arc<[u64]>,
    /// Since the last report.
    pending: Pending,
    tick: u64,
    was_reported: bool,
}

impl Seen {
    fn report(&mut self, out: &mut Outbox) {
        let next = Pending { from: self.pending.to, to: self.pending.to, ..Pending::default() };
        let pending = std::mem::replace(&mut self.pending, next);
        if pending.count > 0 {
            self.was_reported = true;
            out.work(Work::Task { contexts: self.contexts.clone(), pending });
        }
    }
}

/// By task, and the version of its contexts.
#[derive(Default)]
pub(super) struct Tasks(HashMap<(TaskId, u64), Seen>);

impl Tasks {
    pub fn tick(&mut self, accounts: &mut Accounts, source: &dyn WorkSource) {
        let (out, tick) = (&mut accounts.out, accounts.step);
        let (now, step, (all, limit)) = (out.now, tick.scale.step, source.pending_tasks());
        // A future that awaits a wrapped one would count the same time again.
        let parents: HashSet<_> = all.iter().map(|task| task.parent).collect();
        for task in all.iter().filter(|task| step > 0 && !parents.contains(&task.id)) {
            let seen = match self.0.entry((task.id, task.version)) {
                std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
                std::collections::hash_map::Entry::Vacant(room) => {
                    let Some(contexts) = source.task_contexts(task) else { continue };
                    let pending = Pending { from: now.saturating_sub(step), ..Pending::default() };
                    room.insert(Seen {
                        contexts: contexts.into(),
                        pending,
                        tick: 0,
                        was_reported: false,
                    })
                }
            };
            source.mark_requests(&seen.contexts);
            *if task.woken { &mut seen.pending.queued } else { &mut seen.pending.awaiting } += step;
            (seen.pending.to, seen.tick) = (now, tick.number);
            seen.pending.count += 1;
        }
        self.0.retain(|_, seen| {
            let is_due = !seen.was_reported || now - seen.pending.from >= REPORT_EVERY;
            if seen.tick != tick.number || tick.kind.sweep && (is_due || tick.kind.caller.is_some())
            {
                seen.report(out);
            }
            seen.tick == tick.number
        });
        if let Some(most) = limit {
            let text = format!("pending time is missing for wrapped futures beyond {most} at once");
            out.degrade(NoteKind::Degraded, text);
        }
    }

    pub fn settle(&mut self, out: &mut Outbox) {
        self.0.drain().for_each(|(_, mut seen)| seen.report(out));
    }
}
