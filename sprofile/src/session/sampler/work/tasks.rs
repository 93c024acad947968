//! Samples the futures that are pending. Each that a tick finds is charged the time since the last.

use crate::annotate::follow::{self, tasks::TaskId};
use crate::model::time::SECOND;
use crate::model::work::{Pending, Work};
use crate::session::sampler::{Outbox, Pass};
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
    pub fn tick(&mut self, pass: &mut Pass<'_>) {
        let (now, step) = (pass.out.now, pass.scale.step);
        let all: Vec<_> = follow::tasks::pending().collect();
        // A future that awaits a wrapped one would count the same time again.
        let parents: HashSet<_> = all.iter().map(|task| task.parent).collect();
        for task in all.iter().filter(|task| step > 0 && !parents.contains(&task.id)) {
            let seen = match self.0.entry((task.id, task.version)) {
                std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
                std::collections::hash_map::Entry::Vacant(room) => {
                    let Some(contexts) = task.contexts() else { continue };
                    let pending = Pending { from: now.saturating_sub(step), ..Pending::default() };
                    room.insert(Seen {
                        contexts: contexts.into(),
                        pending,
                        tick: 0,
                        was_reported: false,
                    })
                }
            };
            follow::mark_requests(&seen.contexts);
            *if task.woken { &mut seen.pending.queued } else { &mut seen.pending.awaiting } += step;
            (seen.pending.to, seen.tick) = (now, pass.number);
            seen.pending.count += 1;
        }
        self.0.retain(|_, seen| {
            let is_due = !seen.was_reported || now - seen.pending.from >= REPORT_EVERY;
            if seen.tick != pass.number || pass.kind.sweep && (is_due || pass.kind.caller.is_some())
            {
                seen.report(pass.out);
            }
            seen.tick == pass.number
        });
        if follow::tasks::has_overflowed() {
            let most = follow::tasks::MOST;
            let text = format!("pending time is missing for wrapped futures beyond {most} at once");
            pass.out.degrade(NoteKind::Degraded, text);
        }
    }

    pub fn settle(&mut self, out: &mut Outbox) {
        self.0.drain().for_each(|(_, mut seen)| seen.report(out));
    }
}
