//! What the sampler does when it is asked.

use super::Sampler;
use crate::annotate::follow::counts;
use crate::capture::tasks::OwnTasks;
use crate::capture::work::OwnWork;
use crate::model::batch::{Entry, Seen};
use crate::model::time::{MS, nanos, whole_ms};
use crate::model::{Registers, Tid};
use crate::os::time;
use crate::session::control::Command;
use sprofile_format::{Ending, NoteKind, SnapshotReason};
use std::time::Duration;

/// How long a snapshot waits for running threads to be sampled.
const SNAPSHOT_PATIENCE: u64 = 30 * MS;

impl Sampler {
    /// Carries out a command, leaving every thread just visited. Returns how the run ends, if it does.
    pub(super) fn obey(&mut self, command: Command, caller: Option<Tid>) -> Option<Ending> {
        self.accounts.out.now = whole_ms(time::monotonic());
        match self.defer(command) {
            Command::Attach(Some(interval)) => self.attach(interval),
            Command::Attach(None) => self.detach(),
            Command::Snapshot => self.snapshot(SnapshotReason::Request, caller),
            Command::Pause if !self.paused => {
                self.sweep(caller);
                self.set_paused(true);
                self.accounts.out.note(NoteKind::Paused, 0, String::new());
            }
            Command::Resume if self.paused => {
                self.set_paused(false);
                self.accounts.out.note(NoteKind::Resumed, 0, String::new());
                self.sweep(caller);
            }
            Command::Flush | Command::Pause | Command::Resume => self.sweep(caller),
            Command::Interval(interval) => {
                self.sweep(caller);
                self.set_interval(nanos(interval), "the program changed the interval");
                self.sweep(caller);
            }
            Command::Panic(message, registers) => {
                self.while_sampling(|sampler| sampler.log_panic(message, registers, caller));
            }
            Command::Stop(ending) => {
                self.is_ending = true;
                if !self.paused {
                    self.snapshot(SnapshotReason::Stop, caller);
                    self.set_paused(true);
                }
                return Some(ending);
            }
        }
        None
    }

    pub(super) fn set_interval(&mut self, interval: u64, why: &str) {
        self.accounts.pace.ask(interval, time::monotonic());
        self.accounts.out.note(NoteKind::Interval, interval, why.into());
    }

    pub(super) fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        self.health.stats().paused = self.is_usually_paused();
        self.memory.set_paused(paused);
        counts::set_on(!paused);
        if paused {
            self.awaits.close();
            let modules = &self.process.modules;
            self.follower.settle(
                &mut self.accounts,
                &OwnWork(modules),
                &OwnTasks(modules, &self.awaits),
            );
            self.futex_waits.settle(&mut self.accounts, &self.process.futexes());
            self.accounts.settle(&mut self.process);
        } else {
            self.accounts.pace.resume(time::monotonic());
            self.awaits.open(time::monotonic(), self.accounts.pace.interval);
        }
    }

    /// Lifts a pause for as long as `body` takes.
    fn while_sampling(&mut self, body: impl FnOnce(&mut Self)) {
        let paused = self.paused;
        if paused {
            self.set_paused(false);
        }
        body(self);
        if paused {
            self.set_paused(true);
        }
    }

    pub(super) fn snapshot(&mut self, reason: SnapshotReason, caller: Option<Tid>) {
        self.while_sampling(|sampler| {
            sampler.sweep(caller);
            let asked = time::monotonic();
            let mut awaited = sampler.accounts.ask_for_samples(&mut sampler.process);
            if !awaited.is_empty() {
                while !awaited.is_empty() && time::monotonic() < asked + SNAPSHOT_PATIENCE {
                    std::thread::sleep(Duration::from_millis(2));
                    sampler.collect();
                    awaited.retain(|&tid| !sampler.accounts.threads.has_sample(tid));
                }
                sampler.sweep(caller);
            }
            let threads = sampler.accounts.snapshot(asked, &sampler.process);
            let (out, message) = (&mut sampler.accounts.out, String::new());
            out.push(Entry::Snapshot { time: out.now, reason, message, threads });
        });
    }

    fn log_panic(&mut self, message: String, registers: Registers, caller: Option<Tid>) {
        self.sweep(caller);
        let (time, reason) = (self.accounts.out.now, SnapshotReason::Panic);
        let thread = caller.and_then(|tid| self.accounts.threads.identity(tid)).map(|thread| {
            Seen { site: self.process.site_from(thread.tid, registers), thread, since: time }
        });
        let threads = thread.into_iter().collect();
        self.accounts.out.push(Entry::Snapshot { time, reason, message, threads });
    }
}
