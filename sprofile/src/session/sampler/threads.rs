//! All the host's threads: finding new ones, and visiting the rest no more often than needed.

use super::Pass;
use super::outbox::Outbox;
use super::probe::Probe;
use super::thread::{CpuSample, RECENT, Thread};
use crate::annotate::context::registry;
use crate::model::Tid;
use crate::model::batch::Times;
use crate::os::files::File;
use crate::os::proc::{self, Leaf, TaskFiles};
use crate::os::{memory, time};
use std::collections::{BTreeMap, BTreeSet};

/// Up to this many threads, every one is visited at every tick.
const FEW: usize = 64;

pub(super) struct Threads {
    pub all: BTreeMap<Tid, Thread>,
    /// All but those that have been idle so long that a late sight of their waking matters little.
    lively: BTreeSet<Tid>,
    /// `/proc/self/task`, if it may be kept open.
    folder: Option<File>,
    /// The profiler's.
    own: Vec<Tid>,
    /// The thread that called `start`.
    starter: Tid,
    main_has_exited: bool,
    /// When the table was last known to be complete; `None` before the first tick or after a pause.
    complete_at: Option<u64>,
    /// Of the threads that a pause cut off.
    paused_serials: BTreeMap<Tid, u32>,
    serial: u32,
    /// How many more threads may keep their files open.
    spare_files: usize,
    /// Remainders from threads that have gone.
    pub loose: Times,
}

impl Threads {
    pub fn new(own: Vec<Tid>, starter: Tid, spare_files: usize) -> Self {
        let (all, paused_serials, loose) = Default::default();
        Self {
            all,
            lively: BTreeSet::new(),
            folder: (spare_files > 0).then(proc::open_tasks).flatten(),
            own,
            starter,
            main_has_exited: false,
            complete_at: None,
            paused_serials,
            serial: 0,
            spare_files,
            loose,
        }
    }

    pub fn are_few(&self) -> bool {
        self.all.len() <= FEW
    }

    /// How many a tick leaves out, unless it is a sweep.
    pub fn dormant(&self) -> usize {
        if self.are_few() { 0 } else { self.all.len() - self.lively.len() }
    }

    pub fn add_sample(&mut self, tid: Tid, sample: CpuSample) {
        if let Some(thread) = self.all.get_mut(&tid) {
            thread.samples.push(sample);
            self.lively.insert(tid);
        }
    }

    /// Every thread if they are few, and else all but the long idle.
    pub fn lively(&self) -> impl Iterator<Item = &Thread> {
        let (all, some) = if self.are_few() { (usize::MAX, 0) } else { (0, usize::MAX) };
        self.all.values().take(all).chain(self.lively.iter().take(some).map(|tid| &self.all[tid]))
    }

    /// The process's clock lags a thread that is on a core until that thread's own is read.
    pub fn update_clocks(&self) {
        for &tid in self.lively.iter().filter(|tid| self.all[tid].is_runnable()) {
            time::thread_cpu(tid);
        }
    }

    /// Visits the lively threads, or with `sweep` all those not yet visited in this tick. Returns
    /// whether none was left out.
    pub fn visit(&mut self, sweep: bool, pass: &mut Pass<'_>) -> bool {
        let whole = sweep || self.dormant() == 0;
        let due: Vec<Tid> = if whole {
            self.all.keys().copied().collect()
        } else {
            self.lively.iter().copied().collect()
        };
        let (dormant_after, are_few) = (RECENT.max(8 * pass.scale.interval), self.are_few());
        for tid in due {
            let Some(thread) = self.all.get_mut(&tid) else { continue };
            if std::mem::replace(&mut thread.visited_in, pass.number) == pass.number {
                continue;
            }
            if !thread.visit(pass) {
                self.main_has_exited |= tid == std::process::id();
                self.finish(tid, true, pass);
                continue;
            }
            let idle = thread.idle_for().unwrap_or(0);
            if idle < dormant_after {
                self.lively.insert(tid);
            } else {
                self.lively.remove(&tid);
            }
            if thread.files.keep && idle > RECENT && !are_few {
                thread.files = TaskFiles::default();
                self.spare_files += 1;
            } else if !thread.files.keep && (idle == 0 || are_few) && self.spare_files > 0 {
                thread.files.keep = true;
                self.spare_files -= 1;
            }
        }
        whole
    }

    /// For a thread that was gone before it could be found.
    pub fn new_serial(&mut self) -> u32 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    fn finish(&mut self, tid: Tid, exited: bool, pass: &mut Pass<'_>) {
        self.lively.remove(&tid);
        if let Some(thread) = self.all.remove(&tid) {
            self.spare_files += usize::from(thread.files.keep);
            self.loose += thread.finish(exited, pass);
        }
    }

    /// The host's threads, as far as they can be known.
    fn list(&self, has_proc: bool) -> Option<Vec<Tid>> {
        let main = std::process::id();
        let mut tids = match has_proc {
            true => proc::tasks().ok()?,
            false => registry::owners().chain([self.starter, main]).collect(),
        };
        // The main thread stays listed until the process ends.
        tids.retain(|&tid| !(self.own.contains(&tid) || tid == main && self.main_has_exited));
        Some(tids)
    }

    /// Adds new threads. Listing costs more than all the rest, so it needs a reason.
    pub fn find_new(&mut self, pass: &mut Pass<'_>) {
        let expected = self.all.len() + self.own.len() + usize::from(self.main_has_exited);
        if self.complete_at.is_none()
            || !pass.probe.has_proc
            || proc::task_count(self.folder.as_ref()) != Some(expected)
        {
            let Some(tids) = self.list(pass.probe.has_proc) else { return };
            for tid in tids {
                if self.all.contains_key(&tid) {
                    continue;
                }
                let serial =
                    self.paused_serials.remove(&tid).unwrap_or(self.serial.wrapping_add(1));
                match Thread::find(tid, serial, self.complete_at, pass) {
                    Some(thread) => {
                        self.serial = self.serial.max(serial);
                        self.all.insert(tid, thread);
                        self.lively.insert(tid);
                    }
                    None => self.main_has_exited |= tid == std::process::id(),
                }
            }
            self.paused_serials.clear();
        }
        self.complete_at = Some(pass.out.now);
    }

    /// Whether only the profiler's threads keep the process alive, after `pthread_exit` in `main`.
    pub fn host_has_ended(&mut self, probe: &mut Probe) -> bool {
        let main = std::process::id();
        self.main_has_exited |= match probe.read(main, &mut TaskFiles::default(), Leaf::Status) {
            Ok(status) => proc::parse_status(status).exited,
            Err(_) => memory::read(main, 0, &mut [0])
                .is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH)),
        };
        let is_alive = |tid: &Tid| time::thread_cpu(*tid).is_some();
        self.main_has_exited
            && self.list(probe.has_proc).is_some_and(|tids| !tids.iter().any(is_alive))
    }

    /// Closes every thread's accounts and deletes its timer.
    pub fn finish_all(&mut self, pass: &mut Pass<'_>) {
        self.paused_serials =
            self.all.iter().map(|(&tid, thread)| (tid, thread.identity.serial)).collect();
        while let Some(&tid) = self.all.keys().next() {
            self.finish(tid, false, pass);
        }
        self.complete_at = None;
    }

    /// See [`Thread::before_flush`].
    pub fn before_flush(&self, out: &mut Outbox) -> Times {
        let mut owed = self.loose;
        self.all.values().for_each(|thread| owed += thread.before_flush(out));
        owed
    }
}
