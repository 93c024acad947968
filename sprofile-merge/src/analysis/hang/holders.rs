//! Who holds each lock that a thread is waiting for, where the log says, and any cycles.

use super::latest::Sighting;
use crate::analysis::locks::Side;
use crate::{Catalog, LockWait, WaitKind};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// The recorder restates a wait that goes on more often than this.
const RESTATED_NS: u64 = 11_000_000_000;
/// Sightings' times are rounded, and a tick's reports come just after its time.
const SLACK_NS: u64 = 5_000_000;

#[derive(Debug, Serialize)]
pub(crate) struct HeldLock {
    pub address: String,
    /// What the waiter wants.
    #[serde(rename = "lock_kind")]
    pub kind: &'static str,
    #[serde(rename = "waiter_thread")]
    pub waiter_name: String,
    pub waiter_tid: u32,
    pub wait_ns: u64,
    /// Absent if it is unknown. Of several readers, one.
    pub holder: Option<Side>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Holders {
    pub held_locks: Vec<HeldLock>,
    /// Each is a cycle of thread ids: each waits for a lock that the next holds.
    pub deadlocks: Vec<Vec<u32>>,
}

/// The report that best describes a wait at `time_ns`, if it was going on then.
fn report_at(reports: &[LockWait], time_ns: u64, interval_ns: u64) -> Option<&LockWait> {
    let end = |wait: &LockWait| wait.start_ns.saturating_add(wait.wait_ns);
    let last = reports.last().filter(|wait| wait.kind.wait_kind() == WaitKind::Lock)?;
    let grace =
        if last.ongoing { RESTATED_NS.saturating_add(interval_ns.saturating_mul(2)) } else { 0 };
    let by = time_ns.saturating_add(SLACK_NS);
    let covers = last.start_ns <= by && end(last).saturating_add(grace) >= time_ns;
    reports
        .iter()
        .rfind(|wait| wait.ongoing && end(wait) <= by)
        .or(reports.first())
        .filter(|_| covers)
}

impl Holders {
    /// `histories` are the reports of each of one run's waits.
    pub fn new(
        histories: &[Vec<LockWait>],
        threads: &[Sighting],
        (time_ns, interval_ns): (u64, u64),
        catalog: &Catalog,
    ) -> Self {
        let blocked = threads.iter().filter(|seen| seen.stuck_ns.is_some() && seen.futex.is_some());
        let blocked = BTreeSet::from_iter(blocked.map(|seen| catalog.thread(seen.thread).serial));
        let mut waits: Vec<_> =
            histories.iter().filter_map(|all| report_at(all, time_ns, interval_ns)).collect();
        waits.sort_by_key(|wait| wait.start_ns);
        // A thread's later wait replaces one whose end was lost.
        let by_serial =
            waits.into_iter().map(|wait| (catalog.thread(wait.waiter.thread).serial, wait));
        let waits = BTreeMap::from_iter(by_serial.filter(|(serial, _)| blocked.contains(serial)));

        let (mut deadlocks, mut visited) = (Vec::new(), BTreeSet::new());
        for &first in waits.keys() {
            let (mut path, mut at) = (Vec::new(), first);
            while let Some(wait) = waits.get(&at).filter(|wait| wait.ongoing && visited.insert(at))
            {
                path.push((at, catalog.thread(wait.waiter.thread).tid));
                at = catalog.thread(wait.holder.thread).serial;
            }
            if let Some(start) = path.iter().position(|&(serial, _)| serial == at) {
                deadlocks.push(path[start..].iter().map(|&(_, tid)| tid).collect());
            }
        }
        let describe = |wait: &LockWait| HeldLock {
            address: format!("{:#x}", wait.lock),
            kind: wait.kind.name(),
            waiter_name: catalog.thread(wait.waiter.thread).name.to_string(),
            waiter_tid: catalog.thread(wait.waiter.thread).tid,
            wait_ns: time_ns.saturating_sub(wait.start_ns),
            holder: Side::new(&wait.holder, catalog),
        };
        Self { held_locks: waits.into_values().map(describe).collect(), deadlocks }
    }

    /// Whether every thread of `tids` has a known holder.
    pub fn explains(&self, mut tids: impl Iterator<Item = u32>) -> bool {
        let known = self.held_locks.iter().filter(|lock| lock.holder.is_some());
        let known = BTreeSet::from_iter(known.map(|lock| lock.waiter_tid));
        tids.all(|tid| known.contains(&tid))
    }

    /// The cycles, in words.
    pub fn cycles(&self) -> Option<String> {
        let link = |tid: &u32| {
            let lock = self.held_locks.iter().find(|lock| lock.waiter_tid == *tid)?;
            let (name, holder) = (&lock.waiter_name, &lock.holder.as_ref()?.thread);
            Some(format!("{name} (tid {tid}) waits for {}, which {holder} holds", lock.address))
        };
        let links = Vec::from_iter(self.deadlocks.iter().flatten().filter_map(link));
        (!links.is_empty()).then(|| links.join("; "))
    }
}
