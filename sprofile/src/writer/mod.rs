//! The writer thread: turns each batch into a chunk. Only this thread waits for the disk.
//!
//! What cannot be written is dropped and counted, and the next chunk that can be starts a new
//! epoch and carries the lost time as `[lost]`.

pub(crate) mod elf;
mod files;
mod generated;
mod heap;
mod intern;
mod naming;
mod perf_map;
mod queue;
mod retention;
mod symbols;
mod work;

use crate::model::batch::{Batch, Doing, Entry, Seen, Site, Times, Totals};
use crate::model::code_names::HostNames;
use crate::model::heap::Row;
use crate::model::time::{MS, SECOND};
use crate::model::{Error, Health, Symbols};
use crate::os::time;
pub(crate) use files::Files;
use intern::{Interner, Log};
pub(crate) use queue::{Queue, queue};
use sprofile_format::{
    self as format, Ending, EpochId, Event, Note, NoteKind, Snapshot, ThreadUpdate, Tick,
};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// An epoch's length bounds the reach of damage, and its size the writer's memory.
const EPOCH_AGE: u64 = 15 * 60 * SECOND;
const EPOCH_BYTES: usize = 2 << 20;
const CLOCK_STEP: u64 = 50 * MS;

struct Writer {
    health: Arc<Health>,
    files: Files,
    interner: Interner,
    /// When the open epoch began.
    epoch: Option<u64>,
    next_epoch: u32,
    /// The time of the last chunk, and what it said was pending.
    written: (u64, Times),
    /// How many of the degradations this epoch has stated.
    stated: usize,
    /// By thread serial, to be stated again in each epoch.
    idle: BTreeMap<u32, Seen>,
    held: heap::Held,
    lost: Option<(Totals, String)>,
    /// Files and bytes that retention has deleted since the last note.
    deleted: (u64, u64),
    file_was_taken: bool,
}

pub(crate) fn run(
    batches: queue::Batches,
    health: Arc<Health>,
    files: Files,
    symbols: Symbols,
    names: HostNames,
) {
    let log = match Log::new(Vec::new()) {
        Ok(log) => log,
        Err(error) => {
            return health.stats().error = Some(Error::system(std::io::Error::other(error)));
        }
    };
    let interner = Interner::new(log, symbols, names);
    let (written, idle, deleted) = Default::default();
    let mut writer = Writer {
        health,
        files,
        interner,
        epoch: None,
        next_epoch: 0,
        written,
        stated: 0,
        idle,
        held: heap::Held::default(),
        lost: None,
        deleted,
        file_was_taken: false,
    };
    for batch in batches {
        let result = writer.write(&batch);
        batch.replies.iter().for_each(|reply| reply(result.clone()));
        if batch.ending.is_none() {
            writer.tidy();
        }
    }
}

fn wall_origin() -> u64 {
    // The narrowest of a few tries, in case this thread is preempted between the clocks.
    let tries = [(); 3].map(|()| (time::monotonic(), time::wall(), time::monotonic()));
    let (before, wall, _) =
        tries.into_iter().min_by_key(|(before, _, after)| after - before).unwrap_or_default();
    (wall - wall % MS).wrapping_sub(before - before % MS)
}

impl Writer {
    fn write(&mut self, batch: &Batch) -> Result<(), Error> {
        if let Some(dropped) = batch.dropped {
            self.lose(dropped, "the disk was too slow".into());
        }
        // A run that only ever writes its last chunk, as in a crash loop, must still keep the budget.
        if batch.ending.is_some() {
            self.tidy();
        }
        self.end_epoch_if_due(batch);
        let opens = self.epoch.is_none();
        let result = self
            .encode(batch)
            .map_err(|error| Error::log(&self.files.path, std::io::Error::other(error)));
        let result = result.and_then(|()| self.append());
        self.track_idle(batch);
        self.held.track(batch);
        self.interner.names.after_batch(&batch.modules);
        match &result {
            Ok(()) => {
                self.next_epoch += u32::from(opens);
                (self.written, self.lost, self.deleted, self.file_was_taken) =
                    ((batch.time, batch.pending), None, (0, 0), false);
            }
            Err(error) => {
                self.lose(batch.totals, error.to_string());
                self.abandon_epoch();
            }
        }
        let mut stats = self.health.stats();
        stats.error = result.clone().err();
        stats.interval = Duration::from_nanos(batch.interval);
        stats.cpu_time += Duration::from_nanos(
            batch.totals.own_cpu + batch.dropped.map_or(0, |dropped| dropped.own_cpu),
        );
        stats.lost_samples += batch.ring_losses;
        *if result.is_ok() { &mut stats.samples } else { &mut stats.lost_samples } +=
            batch.totals.samples;
        result
    }

    fn lose(&mut self, totals: Totals, why: String) {
        let mut sum = self.lost.take().map_or(Totals::default(), |(sum, _)| sum);
        sum += totals;
        self.lost = Some((sum, why));
    }

    /// A reader shows what was pending at an abrupt end as unsampled, so that part is not lost.
    fn abandon_epoch(&mut self) {
        self.interner.log.get_mut().clear();
        self.epoch = None;
        if let Some((lost, _)) = &mut self.lost {
            lost.times = lost.times - std::mem::take(&mut self.written.1);
        }
    }

    fn tidy(&mut self) {
        let outcome = self.files.tidy();
        self.deleted = (self.deleted.0 + outcome.deleted, self.deleted.1 + outcome.deleted_bytes);
    }

    fn append(&mut self) -> Result<(), Error> {
        let bytes = std::mem::take(self.interner.log.get_mut());
        self.files.append(&bytes)?;
        if let Some(cause) = self.files.lock_failure.take() {
            let text = format!("old logs are not deleted, since logs cannot be locked: {cause}");
            self.health.degrade(NoteKind::Degraded, text);
        }
        let mut stats = self.health.stats();
        stats.bytes_written += bytes.len() as u64;
        if stats.path.as_ref() != Some(&self.files.path) {
            stats.path = Some(self.files.path.clone());
        }
        Ok(())
    }

    fn end_epoch_if_due(&mut self, batch: &Batch) {
        if self.files.is_gone() {
            self.files.close();
            self.abandon_epoch();
            self.file_was_taken = true;
        }
        let Some(began) = self.epoch else { return };
        let rotates = self.files.is_due_to_rotate();
        let clock_stepped =
            (wall_origin().wrapping_sub(self.interner.origin) as i64).unsigned_abs() > CLOCK_STEP;
        let is_full = batch.time - began >= EPOCH_AGE
            || self.interner.bytes() >= EPOCH_BYTES + self.held.table_bytes;
        if rotates || clock_stepped || is_full || batch.dropped.is_some() {
            self.epoch = None;
            let ended =
                self.interner.log.end_epoch(self.interner.wall(self.written.0), Ending::Continued);
            if ended.is_ok() && self.append().is_ok() {
                self.written.1 = Times::default();
            }
            if rotates && self.files.is_open() {
                self.files.close();
            }
        }
    }

    fn track_idle(&mut self, batch: &Batch) {
        if batch.dropped.is_some() {
            self.idle.clear();
        }
        for entry in &batch.entries {
            match entry {
                Entry::Idle(seen, _) => drop(self.idle.insert(seen.thread.serial, seen.clone())),
                Entry::Wake { serial, .. } => drop(self.idle.remove(serial)),
                _ => {}
            }
        }
    }

    fn start_epoch(&mut self, batch: &Batch) -> Result<(), format::Error> {
        self.interner.forget_epoch();
        self.interner.origin = wall_origin();
        self.interner.exact_origin = work::exact_origin();
        self.files.process.interval_ns = batch.interval;
        let (id, time) =
            (EpochId::new(self.files.run, self.next_epoch), self.interner.wall(batch.from));
        self.interner.log.start_epoch(id, &self.files.process, None, time)?;
        (self.epoch, self.stated) = (Some(batch.from), 0);
        self.held.restate(batch, &mut self.interner)?;
        if batch.dropped.is_none() {
            for seen in self.idle.clone().values() {
                self.idle(seen, batch.from)?;
            }
        }
        Ok(())
    }

    fn encode(&mut self, batch: &Batch) -> Result<(), format::Error> {
        if self.epoch.is_none() {
            self.start_epoch(batch)?;
        }
        self.report(batch)?;
        // A wait is ended under the name that its thread had when it began.
        let mut begun = BTreeMap::new();
        for entry in &batch.entries {
            match entry {
                Entry::Idle(seen, from) => {
                    begun.insert(seen.thread.serial, seen.thread.clone());
                    self.idle(seen, *from)?;
                }
                Entry::Wake { serial, time } => {
                    let known = || self.idle.get(serial).map(|seen| seen.thread.clone());
                    if let Some(thread) = begun.remove(serial).or_else(known) {
                        let (thread, time) =
                            (self.interner.thread(&thread)?, self.interner.wall(*time));
                        self.interner.log.wake(thread, time)?;
                    }
                }
                other => self.entry(other)?,
            }
        }
        if let Some(problem) = self.interner.generated.after_batch() {
            self.health.degrade(NoteKind::Degraded, problem);
            self.state_degradations(batch.time)?;
        }
        self.interner.other_modules(&batch.modules)?;
        let (time, Times { cpu, ready, wait }) = (self.interner.wall(batch.time), batch.pending);
        self.interner.log.pending(cpu, ready, wait)?;
        match batch.ending {
            Some(ending) => self.interner.log.end_epoch(time, ending),
            None => self.interner.log.finish_chunk(time),
        }
    }

    /// Says what has been lost or deleted, and what cannot be recorded.
    fn report(&mut self, batch: &Batch) -> Result<(), format::Error> {
        let time = batch.from;
        let mut notes = Vec::new();
        if let Some((Totals { times, samples, host_cpu, own_cpu, allocated }, why)) =
            self.lost.clone()
        {
            let site = Site::marker("[lost]", Doing::default());
            let mut sample = self.interner.sample(None, &site, time)?;
            (sample.cpu_ns, sample.ready_ns, sample.wait_ns) = (times.cpu, times.ready, times.wait);
            (sample.start_ns, sample.count) =
                (self.interner.wall(self.written.0).max(self.files.process.started_ns), 0);
            self.interner.log.sample(&sample)?;
            let mut tick = Tick::default();
            (tick.cpu_ns, tick.profiler_ns) = (host_cpu, own_cpu);
            self.entry(&Entry::Tick(time, tick))?;
            if allocated > 0 {
                Row::lost(allocated).write(time, &mut self.interner)?;
            }
            notes.push((NoteKind::Loss, samples, why));
        }
        if batch.ring_losses > 0 {
            notes.push((
                NoteKind::Loss,
                batch.ring_losses,
                "samples came faster than they were collected; use a longer interval".into(),
            ));
        }
        if self.file_was_taken {
            notes.push((NoteKind::Other, 0, "the file before this one was deleted, truncated or closed while it was being written".into()));
        }
        if let (files @ 1.., bytes) = self.deleted {
            notes.push((
                NoteKind::Deleted,
                files,
                format!("{bytes} bytes were past the maximum size or age"),
            ));
        }
        notes.into_iter().try_for_each(|(kind, value, text)| {
            self.entry(&Entry::Note { time, kind, value, text })
        })?;
        self.state_degradations(time)
    }

    fn state_degradations(&mut self, time: u64) -> Result<(), format::Error> {
        let degraded = self.health.degraded_from(self.stated);
        self.stated += degraded.len();
        degraded
            .into_iter()
            .try_for_each(|(kind, text)| self.entry(&Entry::Note { time, kind, value: 0, text }))
    }

    fn seen(&mut self, seen: &Seen, time: u64) -> Result<format::Sample, format::Error> {
        let mut sample = self.interner.sample(Some(&seen.thread), &seen.site, time)?;
        (sample.start_ns, sample.stuck_ns) = (sample.end_ns, time.saturating_sub(seen.since));
        Ok(sample)
    }

    fn idle(&mut self, seen: &Seen, from: u64) -> Result<(), format::Error> {
        let wait = self.seen(seen, from)?;
        self.interner.log.idle(&wait)
    }

    fn entry(&mut self, entry: &Entry) -> Result<(), format::Error> {
        let event = match *entry {
            Entry::Sample { ref thread, ref site, time, times, count } => {
                let mut sample = self.interner.sample(thread.as_deref(), site, time)?;
                (sample.cpu_ns, sample.ready_ns, sample.wait_ns, sample.count) =
                    (times.cpu, times.ready, times.wait, count);
                return self.interner.log.sample(&sample);
            }
            Entry::Tick(time, mut tick) => {
                tick.time_ns = self.interner.wall(time);
                return self.interner.log.tick(&tick);
            }
            Entry::Heap(time, ref row) => return row.write(time, &mut self.interner),
            Entry::Idle(..) | Entry::Wake { .. } => return Ok(()),
            Entry::Work(ref work) => self.interner.work(work)?,
            Entry::Update { ref thread, time, switches, exited } => {
                let mut update = ThreadUpdate::default();
                (update.time_ns, update.thread, update.exited) =
                    (self.interner.wall(time), self.interner.thread(thread)?, exited);
                [update.voluntary_switches, update.involuntary_switches] = switches;
                Event::Thread(update)
            }
            Entry::Note { time, kind, value, ref text } => {
                let mut note = Note::default();
                (note.time_ns, note.kind, note.value, note.text) =
                    (self.interner.wall(time), kind, value, text.clone());
                Event::Note(note)
            }
            Entry::Snapshot { time, reason, ref message, ref threads } => {
                let mut snapshot = Snapshot::default();
                (snapshot.time_ns, snapshot.reason, snapshot.message) =
                    (self.interner.wall(time), reason, message.clone());
                snapshot.threads =
                    threads.iter().map(|seen| self.seen(seen, time)).collect::<Result<_, _>>()?;
                Event::Snapshot(snapshot)
            }
        };
        self.interner.log.event(&event)
    }
}
