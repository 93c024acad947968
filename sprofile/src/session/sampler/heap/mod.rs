//! Turns the allocator's records into changes in the heap, by where the blocks were allocated.

mod budget;
mod changes;

use super::modules::ModuleWatch;
use super::outbox::{Outbox, whole_ms};
use super::threads::Threads;
use crate::annotate::stacks::Collector;
use crate::capture::allocator::records::{self, Record, parse_origin};
use crate::capture::allocator::table::{self, Block};
use crate::model::Tid;
use crate::model::batch::{Doing, Entry, Identity, Site};
use crate::model::heap::{Change, Row};
use crate::model::time::MS;
use budget::Budget;
use changes::{Changes, Rows};
use foldhash::HashMap;
use sprofile_format::NoteKind;
use std::sync::Arc;

/// At shorter intervals, changes are added up over several ticks.
const LOG_EVERY: u64 = 100 * MS;
/// This many sums call for a tick, however long the interval.
const MOST_CHANGES: usize = 4096;

/// A thread, stack and context that allocated.
struct Origin {
    /// The allocator's words for it; empty for blocks whose record was lost.
    place: Arc<[u64]>,
    /// `None` until the thread has been looked for.
    thread: Option<Arc<Identity>>,
    site: Arc<Site>,
    /// What the log says that it holds.
    held: Change,
}

pub(super) struct Heap {
    collector: Collector,
    /// The records of one drain, end to end, and each one's time and place there.
    words: Vec<u64>,
    records: Vec<(u64, std::ops::Range<usize>)>,
    losses: (u64, u64),
    ids: HashMap<Arc<[u64]>, u64>,
    origins: HashMap<u64, Origin>,
    next_id: u64,
    /// By serial, with their origins.
    blocks: HashMap<u64, (Block, u64)>,
    changes: Changes,
    logged_at: u64,
    budget: Budget,
    paused: bool,
    /// The mean that the log last stated.
    stated: u64,
}

impl Heap {
    /// `None` if the program does not use the allocator.
    pub fn new(config: &crate::Config, cpu_share: f64, out: &Outbox) -> Option<Self> {
        let lanes =
            (records::is_installed() && config.allocation_interval > 0).then(records::open)?;
        let explain = |cause: &_| {
            out.degrade(NoteKind::Degraded, format!("allocations are not sampled: {cause}"))
        };
        let (words, records, losses, ids, origins, blocks, changes) = Default::default();
        Some(Self {
            collector: Collector::new(lanes.inspect_err(explain).ok()?, config.max_frames),
            words,
            records,
            losses,
            ids,
            origins,
            next_id: 0,
            blocks,
            changes,
            logged_at: out.now,
            budget: Budget::new(config.allocation_interval, cpu_share, out.now),
            paused: true,
            stated: 0,
        })
    }

    /// While paused, blocks that were sampled before are still followed.
    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        records::set_mean(if paused { 0 } else { self.budget.mean });
    }

    /// The live bytes as the log has them.
    pub fn live(&self) -> u64 {
        self.changes.logged.max(0) as u64
    }

    /// The most live bytes since the last call.
    pub fn take_peak(&mut self) -> u64 {
        std::mem::take(&mut self.changes.highest).max(0) as u64
    }

    pub fn is_full(&self) -> bool {
        self.changes.len() >= MOST_CHANGES
    }

    /// Empties the lanes. The modules must be checked after this, and before [`sort`](Self::sort).
    pub fn drain(&mut self) {
        self.losses = records::take_losses();
        self.collector.drain(|record| {
            let start = self.words.len();
            self.words.extend(record);
            self.records.push((record.last().copied().unwrap_or(0), start..self.words.len()));
        });
    }

    pub fn modules_changed(&mut self, modules: &ModuleWatch) {
        self.collector.publish(Some(modules.unwinder.clone()));
        // The same addresses may now be other code.
        self.ids.clear();
    }

    /// Applies what was drained.
    pub fn sort(&mut self, now: u64, modules: &ModuleWatch, threads: &Threads, out: &mut Outbox) {
        let (mut words, mut records) =
            (std::mem::take(&mut self.words), std::mem::take(&mut self.records));
        records.sort_by_key(|record| record.0);
        let (mut new, mut unfollowed) = (Vec::new(), 0);
        for record in records.drain(..).filter_map(|(_, at)| Record::parse(&words[at])) {
            let Record { time, block, place } = record;
            if place.is_empty() {
                self.free(time, block.serial);
                continue;
            }
            let origin = self.origin(place, modules, threads);
            self.changes.add(
                time,
                origin,
                Change { allocated: block.weight, samples: 1, ..Change::default() },
            );
            if block.address == 0 {
                unfollowed += 1;
            } else {
                self.hold(time, block, origin);
            }
            new.push(block);
        }
        words.clear();
        (self.words, self.records) = (words, records);
        self.spend(now, new.len(), [0, 0]);

        let (lost, lost_bytes) = std::mem::take(&mut self.losses);
        if lost > 0 {
            let origin = self.origin(&[], modules, threads);
            self.changes.add(now, origin, Change { allocated: lost_bytes, ..Change::default() });
            for block in table::all().filter(|&block| records::is_orphan(block)) {
                self.hold(now, block, origin);
            }
            new = self.blocks.values().map(|held| held.0).collect();
            out.note(
                NoteKind::Loss,
                lost,
                "allocations came faster than they were collected".into(),
            );
        }
        if unfollowed > 0 {
            out.note(
                NoteKind::Loss,
                unfollowed,
                "the live heap lacks blocks for which its table had no room".into(),
            );
        }
        // A free may have been lost, or have come through an earlier lane than its allocation.
        for block in new {
            if self.blocks.contains_key(&block.serial) && !table::holds(block) {
                self.free(now, block.serial);
            }
        }
    }

    fn hold(&mut self, time: u64, block: Block, origin: u64) {
        if self.blocks.insert(block.serial, (block, origin)).is_none() {
            self.changes.add(time, origin, Change::of_block(block.weight, 1));
        }
    }

    fn free(&mut self, time: u64, serial: u64) {
        if let Some((block, origin)) = self.blocks.remove(&serial) {
            self.changes.add(time, origin, Change::of_block(block.weight, -1));
        }
    }

    fn origin(&mut self, words: &[u64], modules: &ModuleWatch, threads: &Threads) -> u64 {
        if let Some(&id) = self.ids.get(words) {
            return id;
        }
        let (thread, site) = match parse_origin(words) {
            None => (None, Site::marker("[lost]", Doing::default())),
            Some((tid, _, crate::annotate::stacks::Place { frames, reached_root, context })) => {
                let stack = modules.stack(frames.into(), reached_root);
                let site = Site { stack, context: context.map(Box::from), doing: Doing::default() };
                (known(threads, tid), Arc::new(site))
            }
        };
        let place: Arc<[u64]> = words.into();
        self.next_id += 1;
        self.ids.insert(place.clone(), self.next_id);
        self.origins.insert(self.next_id, Origin { place, thread, site, held: Change::default() });
        self.next_id
    }

    fn spend(&mut self, now: u64, samples: usize, rows: [usize; 2]) {
        if self.budget.spend(now, samples, rows) {
            self.set_paused(self.paused);
        }
    }

    /// Logs the changes since the last time. `must` says that a batch is about to be sent.
    pub fn log(
        &mut self,
        must: bool,
        threads: &mut Threads,
        rng: &mut fastrand::Rng,
        out: &mut Outbox,
    ) {
        if !must && out.now < self.logged_at + LOG_EVERY {
            return;
        }
        if std::mem::replace(&mut self.stated, self.budget.mean) != self.stated {
            out.note(NoteKind::HeapInterval, self.stated, String::new());
        }
        let since = std::mem::replace(&mut self.logged_at, out.now).max(out.flushed);
        let (peak, rest) = self.changes.take();
        // A peak needs a millisecond of its own.
        let between = |time| whole_ms(time).max(since + MS).min(out.now - MS).max(since);
        let peak = peak.map(|(time, rows)| (between(time), rows));
        let groups: Vec<_> = peak.into_iter().chain([(out.now, rest)]).collect();
        let touched: Vec<u64> = groups.iter().flat_map(|(_, rows)| rows.keys()).copied().collect();
        let mut passers_by = HashMap::default();
        for (time, mut rows) in groups {
            changes::thin(&mut rows, self.budget.spare_rows(), rng);
            let lasting = rows.values().filter(|change| change.is_lasting()).count();
            self.spend(out.now, 0, [lasting, rows.len() - lasting]);
            self.put(time, rows, &mut passers_by, threads, out);
        }
        for id in touched {
            let is_spent = self.origins.get(&id).is_some_and(|origin| !origin.held.is_lasting());
            if let Some(origin) = is_spent.then(|| self.origins.remove(&id)).flatten()
                && self.ids.get(&origin.place) == Some(&id)
            {
                self.ids.remove(&origin.place);
            }
        }
    }

    /// `passers_by` are the threads that came and went between two ticks.
    fn put(
        &mut self,
        time: u64,
        rows: Rows,
        passers_by: &mut HashMap<Tid, Arc<Identity>>,
        threads: &mut Threads,
        out: &mut Outbox,
    ) {
        for (id, change) in rows {
            let Some(origin) = self.origins.get_mut(&id) else { continue };
            if origin.thread.is_none()
                && let Some((tid, name, _)) = parse_origin(&origin.place)
            {
                origin.thread = known(threads, tid).or_else(|| {
                    let new = || Arc::new(Identity { tid, serial: threads.new_serial(), name });
                    Some(passers_by.entry(tid).or_insert_with(new).clone())
                });
            }
            origin.held += Change { allocated: 0, samples: 0, ..change };
            if change != Change::default() {
                out.heap(time, origin.row(id, change));
            }
        }
    }

    /// Says again all that is held, after a batch was dropped.
    pub fn restate(&mut self, out: &mut Outbox) {
        self.stated = 0;
        for (&id, origin) in self.origins.iter().filter(|(_, origin)| origin.held.is_lasting()) {
            out.push(Entry::Heap(out.now, origin.row(id, origin.held)));
        }
    }
}

impl Origin {
    fn row(&self, origin: u64, change: Change) -> Box<Row> {
        Box::new(Row { origin, thread: self.thread.clone(), site: self.site.clone(), change })
    }
}

fn known(threads: &Threads, tid: Tid) -> Option<Arc<Identity>> {
    threads.all.get(&tid).map(|thread| thread.identity.clone())
}

impl Drop for Heap {
    fn drop(&mut self) {
        records::set_mean(0);
        table::clear();
    }
}
