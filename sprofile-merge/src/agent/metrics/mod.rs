//! What `/metrics` reports. Counters hold what was recorded since the agent started.

mod page;
mod tally;

pub(super) use tally::Tally;

use super::folder::Folder;
use super::{labels, now_ns};
use crate::Process;
use sprofile_format::RequestCount;
use std::collections::{BTreeMap, BTreeSet};

/// Names beyond these limits share the label `[other]`.
const MAX_SERVICES: usize = 100;
const MAX_REQUEST_NAMES: usize = 500;
const MAX_REQUEST_NAMES_EACH: usize = 100;
const MAX_NAME_BYTES: usize = 128;

#[derive(Default)]
pub(super) struct Metrics {
    services: BTreeMap<String, Service>,
    request_names: usize,
    damaged: u64,
    /// When the folder was last read.
    read_ns: u64,
    pub uploads: Option<Uploads>,
}

#[derive(Default)]
struct Service {
    total: Tally,
    now: Gauges,
}

/// Over a service's running processes.
#[derive(Default)]
struct Gauges {
    processes: u64,
    degraded: u64,
    resident: u64,
    heap: Option<u64>,
    /// Of the control group that is nearest to its limit.
    limit_share: Option<f64>,
    /// Over all its processes.
    recorded_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Uploads {
    pub sent_bytes: u64,
    pub unsent_bytes: u64,
    pub failures: u64,
    pub lost: u64,
    /// When the store last had everything.
    pub complete_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Pushes {
    pub taken: u64,
    pub retried: u64,
    pub refused: u64,
    pub dropped: u64,
    pub queued_bytes: u64,
}

/// How many findings of each kind a service has.
pub(super) type Findings = BTreeMap<(String, &'static str), u64>;

impl Metrics {
    /// The value of the label `service`.
    pub fn label<'a>(&self, service: &'a str) -> &'a str {
        let name = labels::cut(service, MAX_NAME_BYTES);
        let has_room = self.services.len() < MAX_SERVICES || self.services.contains_key(name);
        if has_room { name } else { RequestCount::OTHER }
    }

    fn service(&mut self, process: &Process) -> &mut Service {
        self.services.entry(self.label(&process.service).into()).or_default()
    }

    pub fn add(&mut self, process: Option<&Process>, mut tally: Tally, is_damaged: bool) {
        self.damaged += u64::from(is_damaged);
        let Some(process) = process else { return };
        let mut names = self.request_names;
        let total = &mut self.service(process).total;
        for (name, requests) in std::mem::take(&mut tally.requests) {
            let (name, known) = (labels::cut(&name, MAX_NAME_BYTES), total.requests.len());
            let has_room = names < MAX_REQUEST_NAMES && known < MAX_REQUEST_NAMES_EACH
                || total.requests.contains_key(name);
            let name = if has_room { name } else { RequestCount::OTHER };
            total.requests.entry(name.into()).or_default().absorb(&requests);
            names += total.requests.len() - known;
        }
        total.absorb(&tally);
        self.request_names = names;
    }

    pub fn observe(&mut self, folder: &Folder) {
        // A service whose logs are all gone makes room for another.
        let processes = folder.epochs.values().filter_map(|epoch| epoch.process.as_ref());
        let present = BTreeSet::from_iter(processes.map(|it| self.label(&it.service)));
        self.services.retain(|name, _| present.contains(&**name) || name == RequestCount::OTHER);
        self.request_names = self.services.values().map(|it| it.total.requests.len()).sum();
        self.services.values_mut().for_each(|service| service.now = Gauges::default());
        for epoch in folder.epochs.values() {
            let Some(process) = &epoch.process else { continue };
            let now = &mut self.service(process).now;
            now.recorded_ns = now.recorded_ns.max(epoch.span.to_ns);
            if !epoch.is_live() {
                continue;
            }
            let tick = epoch.last_tick.unwrap_or_default();
            let memory = tick.memory.unwrap_or_default();
            now.processes += 1;
            now.degraded += u64::from(epoch.is_degraded);
            now.resident = now.resident.saturating_add(memory.resident);
            if epoch.samples_heap {
                now.heap = Some(now.heap.unwrap_or(0).saturating_add(memory.heap));
            }
            if let Some(group) = tick.cgroup.filter(|group| group.limit > 0) {
                let share = group.used as f64 / group.limit as f64;
                now.limit_share = Some(now.limit_share.unwrap_or(0.0).max(share));
            }
        }
        self.read_ns = now_ns();
    }
}
