//! Drives the sampling with simulated tasks, whose truth is known.

use super::{Hold, MOST_SLOTS, Requests, Tasks};
use crate::account::{Accounts, Pace};
use crate::model::batch::{Doing, Entry, Site, Stack};
use crate::model::entry::{Header, Kind};
use crate::model::request::RequestHandle;
use crate::model::tasks::{Change, Leaf, PendingTask, TaskSource, Wait, WaitId};
use crate::model::time::{MS, SECOND};
use crate::model::work::Work;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Slot `n` serves one request after another, each of which awaits at `place(n)` for `length(n)`.
struct Service {
    slots: u32,
    place: fn(u32) -> u64,
    length: fn(u32) -> u64,
    now: Cell<u64>,
    watched: RefCell<BTreeSet<WaitId>>,
    looks: Cell<u32>,
}

impl TaskSource for Service {
    fn slots(&self, now: u64) -> (u32, bool) {
        self.now.set(now);
        (self.slots, false)
    }

    fn pending(&self, slot: u32) -> Option<PendingTask> {
        self.looks.set(self.looks.get() + 1);
        let (length, shift) = ((self.length)(slot), u64::from(slot) * 7 * MS);
        let id = WaitId { slot, wait: (self.now.get() + shift) / length };
        let start = (id.wait * length).saturating_sub(shift);
        Some(PendingTask {
            id,
            is_woken: false,
            is_watched: self.watched.borrow().contains(&id),
            is_span: false,
            weight: 1,
            since: start - start % SECOND,
            request_start: start,
            trace: fastrand::Rng::with_seed(id.wait << 32 | u64::from(slot)).u64(..),
        })
    }

    fn watch(&self, id: WaitId) -> Option<(Arc<Wait>, Box<[u64]>)> {
        self.watched.borrow_mut().insert(id);
        let PendingTask { trace, request_start, .. } = self.pending(id.slot)?;
        let words = [Header::new(0, Kind::Request, 0, 48).0, 0, trace, trace, 0, request_start, 0];
        let place = [&[(self.place)(id.slot)], &words[..]].concat();
        let first_leaves = vec![Arc::new(Leaf { place, woke_at: 0.into() })];
        Some((Arc::new(Wait { first_leaves, ..Wait::new(id.wait) }), words.into()))
    }

    fn mark(&self, _: &[RequestHandle]) {}

    fn ask(&self, _: &[(WaitId, &Wait)], _: bool) {}

    fn site(&self, place: &[u64]) -> Option<Arc<Site>> {
        let stack =
            Stack::Frames { addresses: place[..1].into(), complete: true, modules: <_>::default() };
        Some(Arc::new(Site { stack, context: Some(place[1..].into()), doing: Doing::default() }))
    }
}

const TICKS: u64 = 300;

/// The mean number of tasks at each place, and the rows and the looks of a tick.
fn run(
    slots: u32,
    place: fn(u32) -> u64,
    length: fn(u32) -> u64,
) -> (BTreeMap<u64, f64>, u64, u32) {
    let (now, watched, looks) = Default::default();
    let service = Service { slots, place, length, now, watched, looks };
    let mut accounts = Accounts::new(Pace::new(SECOND, None, 0, 1), Arc::default());
    let (mut tasks, mut requests) = (Tasks::default(), Requests::default());
    for tick in 1..=TICKS {
        (accounts.out.now, accounts.step.scale.step) = (tick * SECOND, SECOND);
        requests.tick();
        tasks.tick(&mut accounts, &requests, &service);
        tasks.report(&mut accounts, &mut requests, &service, Hold::Unfinished);
    }
    tasks.settle(&mut accounts, &mut requests, &service);
    let (mut found, mut open, mut rows) = (BTreeMap::new(), BTreeMap::new(), 0);
    for entry in accounts.out.take().entries {
        let Entry::Work(work) = entry else { continue };
        let Work::Task(change, row) = *work else { continue };
        let time = match change {
            Change::Time => row.awaiting,
            Change::Open(serial) => open.insert(serial, row.to).map_or(0, |from| row.to - from),
            Change::Close(serial) => row.to - open.remove(&serial).unwrap(),
        };
        let Stack::Frames { addresses, .. } = &row.site.stack else { panic!("no stack") };
        *found.entry(addresses[0]).or_default() += time as f64 / (TICKS * SECOND) as f64;
        rows += 1;
    }
    (found, rows / TICKS, service.looks.get() / TICKS as u32)
}

#[test]
fn totals_and_shares_hold_while_rows_and_work_stop_growing() {
    let length = |slot| [20 * MS, 300 * MS, 2500 * MS, 1000 * SECOND][slot as usize % 7 % 4];
    for slots in [70, 700, 49_000] {
        let (found, rows, looks) = run(slots, |slot| u64::from(slot % 7 % 4), length);
        for (place, sevenths) in [(0, 2.0), (1, 2.0), (2, 2.0), (3, 1.0)] {
            let share = found[&place] / f64::from(slots);
            assert!((share - sevenths / 7.0).abs() < 0.02, "{slots}: {found:?}");
        }
        assert!((found.values().sum::<f64>() / f64::from(slots) - 1.0).abs() < 0.01, "{found:?}");
        assert!(rows <= 12 && looks <= 4 * MOST_SLOTS, "{slots}: {rows} rows, {looks} looks");
    }
}

#[test]
fn many_awaits_share_a_few_rows() {
    let place = |slot| if slot <= 200 { 0 } else { u64::from(slot) };
    let (found, rows, _) = run(1000, place, |_| 100 * MS);
    assert!((found[&0] - 200.0).abs() < 20.0 && rows <= 28, "{} in {rows} rows", found[&0]);
    assert!((found.values().sum::<f64>() - 1000.0).abs() < 10.0);
}
