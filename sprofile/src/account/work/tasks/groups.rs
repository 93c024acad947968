//! Adds up the pending time of tasks that are alike, in a bounded number of rows.

use super::seen::Seen;
use crate::account::Outbox;
use crate::model::batch::{Site, Stack};
use crate::model::entry::{self, Kind, NO_GUARD};
use crate::model::request::RequestHandle;
use crate::model::tasks::{Change, TaskRow, WokenBy};
use crate::model::time::MS;
use crate::model::work::Work;
use foldhash::HashMap;
use foldhash::quality::FixedState;
use std::hash::{BuildHasher, Hash, Hasher};

/// Of one batch.
pub(super) const MOST_ROWS: usize = 24;

fn frames(site: &Site) -> &[u64] {
    match &site.stack {
        Stack::Frames { addresses, .. } => addresses,
        Stack::Marker(_) => &[],
    }
}

/// The same for waits in one await, of requests with the same names.
pub(super) fn await_key(site: &Site, requests: &[RequestHandle]) -> u64 {
    let names = [requests.first(), requests.last()].map(|request| request.map(RequestHandle::name));
    FixedState::default().hash_one((frames(site), names))
}

fn contexts_key(site: &Site) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    let entries = entry::visible(site.context.as_deref().unwrap_or_default());
    for (_, words) in entries.filter(|(kind, _)| *kind != Kind::Request) {
        (words[0] | NO_GUARD, &words[1..]).hash(&mut hasher);
    }
    hasher.finish()
}

struct Group {
    row: TaskRow,
    time: [f64; 2],
    pending: f64,
}

impl Group {
    fn total(&self) -> f64 {
        self.time[0] + self.time[1]
    }
}

#[derive(Default)]
pub(super) struct Groups(HashMap<u64, Group>);

/// What rounding has left over, for the next row: awaiting, queueing and tasks.
#[derive(Default)]
pub(super) struct Rounding([f64; 3]);

impl Rounding {
    fn round(&mut self, at: usize, value: f64, unit: u64) -> u64 {
        let owed = self.0[at] + value;
        let rounded = if value > 0.0 { (owed / unit as f64).round() as u64 * unit } else { 0 };
        self.0[at] = owed - rounded as f64;
        rounded
    }
}

impl Groups {
    pub fn add(&mut self, seen: &Seen, waker: Option<WokenBy>, now: u64) {
        if seen.time[0] + seen.time[1] < MS as f64 / 2.0 {
            return;
        }
        let new = TaskRow { is_own: false, ..seen.row(waker) };
        let pending = if seen.to == now { seen.tasks } else { 0.0 };
        let place = (await_key(&new.site, &seen.requests), contexts_key(&new.site));
        let waker = new.waker.as_ref().map(|waker| frames(&waker.site));
        let key = FixedState::default().hash_one((place, waker, pending > 0.0, new.from_span));
        let group = self.0.entry(key).or_insert_with(|| Group {
            row: new.clone(),
            time: [0.0; 2],
            pending: 0.0,
        });
        let row = &mut group.row;
        if let (Some(waker), Some(new)) = (&mut row.waker, new.waker) {
            waker.thread =
                waker.thread.take().filter(|it| Some(it.tid) == new.thread.map(|it| it.tid));
            waker.has_contexts &= contexts_key(&waker.site) == contexts_key(&new.site);
        }
        row.beside =
            row.beside.take().filter(|it| Some(frames(it)) == new.beside.as_deref().map(frames));
        let oldest = row.to.saturating_sub(row.began).max(new.to.saturating_sub(new.began));
        (row.from, row.to) = (row.from.min(new.from), row.to.max(new.to));
        (row.began, row.count) = (row.to - oldest, row.count + seen.count);
        group.time = [0, 1].map(|at| group.time[at] + seen.time[at]);
        group.pending += pending;
    }

    /// If there are too many, the small ones are kept by chance, in proportion to their time, and
    /// stand for the rest.
    pub fn report(self, rounding: &mut Rounding, rng: &mut fastrand::Rng, out: &mut Outbox) {
        let mut groups = Vec::from_iter(self.0.into_values());
        groups.sort_unstable_by(|a, b| b.total().total_cmp(&a.total()));
        let mut rest: f64 = groups.iter().map(Group::total).sum();
        let (mut room, mut thinning) = (MOST_ROWS, None);
        for (left, group) in (1..=groups.len()).rev().zip(groups) {
            let total = group.total();
            if thinning.is_none() && left > room && total * (room as f64) < rest {
                thinning = Some((rest / room as f64, rng.f64()));
            }
            let scale = match &mut thinning {
                None => {
                    (room, rest) = (room.saturating_sub(1), rest - total);
                    1.0
                }
                Some((each, position)) => {
                    *position += total / *each;
                    if *position < 1.0 {
                        continue;
                    }
                    *position -= 1.0;
                    *each / total
                }
            };
            let [awaiting, queued] =
                [0, 1].map(|at| rounding.round(at, scale * group.time[at], MS));
            let pending = rounding.round(2, scale * group.pending, 1);
            out.work(Work::Task(Change::Time, TaskRow { awaiting, queued, pending, ..group.row }));
        }
    }
}
