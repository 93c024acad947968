//! The sampler thread: sleeps until a tick is due or it is asked for something.

mod arming;
mod attach;
mod books;
mod freezes;
mod gauges;
mod growth;
mod heap;
mod ledger;
mod mask;
mod modules;
mod outbox;
mod pace;
mod probe;
mod switches;
mod thread;
mod threads;
mod tick;
mod work;
mod youth;

use super::control::{Command, Inbox, Request};
use crate::annotate::stacks::{Collector, SAMPLE_LANES};
use crate::capture::WAKE_SAMPLER;
use crate::capture::timers::Timers;
use crate::model::Health;
use crate::model::Registers;
use crate::model::Tid;
use crate::model::batch::{Doing, Entry, Seen, Site, Times};
use crate::model::time::{MS, SECOND, nanos};
use crate::os::proc::TaskFiles;
use crate::os::time;
use crate::os::{self, Limit, memory};
use crate::writer::Queue;
use crate::{Clock, Config, Mode};
use books::Books;
use freezes::Freezes;
use outbox::{Outbox, whole_ms};
use pace::Pace;
use probe::Probe;
use sprofile_format::{Ending, NoteKind, SnapshotReason, State};
use std::sync::Arc;
use threads::Threads;
use tick::{Pass, TickKind};

/// How long a snapshot waits for running threads to be sampled.
const SNAPSHOT_PATIENCE: u64 = 30 * MS;
/// So that even while paused, the process ends soon after the host's last thread does.
const LONGEST_SLEEP: u64 = 2 * SECOND;

pub(super) struct Setup {
    pub config: Config,
    pub health: Arc<Health>,
    pub writer: Queue,
    pub signal: Option<i32>,
    pub starter: Tid,
    /// The thread that waits for this one to end.
    pub keeper: Tid,
    /// The profiler's threads.
    pub own: Vec<Tid>,
}

struct Sampler {
    health: Arc<Health>,
    max_frames: usize,
    paused: bool,
    ticks: u64,
    pace: Pace,
    books: Books,
    threads: Threads,
    /// This one first.
    own_threads: Vec<Tid>,
    /// What to go back to, during an attach.
    usual: Option<attach::Usual>,
    own_files: TaskFiles,
    /// This thread's ready time when last read.
    own_ready: u64,
    /// When the last tick finished.
    awake_until: u64,
    probe: Probe,
    timers: Option<Timers>,
    collector: Collector,
    out: Outbox,
    heap: Option<heap::Heap>,
    gauges: gauges::Gauges,
    growth: growth::Growth,
    follower: work::Follower,
}

pub(super) fn run(setup: Setup, requests: Inbox) {
    let config = setup.config.clone();
    let mut sampler = Sampler::new(setup);
    let deadline =
        config.time_left().map_or(u64::MAX, |duration| time::monotonic() + nanos(duration));
    sampler.begin_heap(&config);
    sampler.begin(config.paused);
    let ending = loop {
        let rung = WAKE_SAMPLER.count();
        let request = requests.take(sampler.is_usually_paused());
        let now = time::monotonic();
        if let Some(Request { command, caller, reply }) = request {
            let ending = sampler.obey(command, caller);
            reply.into_iter().for_each(|reply| sampler.out.reply_when_written(reply));
            match ending {
                Some(ending) => break ending,
                None => sampler.flush(None),
            }
        } else if now >= deadline || sampler.out.writer_is_gone {
            sampler.obey(Command::Stop(Ending::Stopped), None);
            break Ending::Stopped;
        } else if sampler.may_miss_the_end() && sampler.threads.host_has_ended(&mut sampler.probe) {
            sampler.obey(Command::Stop(Ending::Exited), None);
            break Ending::Exited;
        } else if !sampler.tick_if_due(now) && !sampler.attend_to_memory(now) {
            let next_tick = if sampler.paused { u64::MAX } else { sampler.pace.next_tick };
            let next_tick = next_tick.min(sampler.next_look());
            sampler.probe.sleep(rung, next_tick.min(deadline).min(now + LONGEST_SLEEP));
        }
    };
    sampler.flush(Some(ending));
}

impl Sampler {
    fn new(setup: Setup) -> Self {
        let Setup { config, health, writer, signal, starter, keeper, own } = setup;
        let keep = os::descriptors::file_thread().is_some();
        let lanes = SAMPLE_LANES.get().expect("`start` made them");
        let (now, own_threads) = (time::monotonic(), own);
        let (cpu_frames, wait_frames) = match config.mode {
            Mode::Lean => (1, 0),
            Mode::Lite => (config.max_frames, 0),
            Mode::Full | Mode::Passive => (config.max_frames, config.max_frames),
        };
        // A descriptor for each thread must not come out of the host's allowance.
        let use_task_clocks = config.clock == Clock::Perf && keep;
        if config.clock == Clock::Perf && !keep {
            let text = "CPU timers stand in for the perf clock, which needs close_range or unshare";
            health.degrade(NoteKind::Degraded, text.into());
        }
        let spare_files =
            if keep { (os::limit(Limit::Descriptors).saturating_sub(16) / 8).min(64) } else { 0 };
        let mut own_files = TaskFiles::default();
        own_files.keep = keep;
        Self {
            max_frames: config.max_frames,
            paused: true,
            ticks: 0,
            pace: Pace::new(nanos(config.interval), config.cpu_budget, now, os::random()),
            books: Books::default(),
            threads: Threads::new(own_threads.clone(), starter, spare_files as usize),
            own_threads,
            usual: None,
            own_files,
            own_ready: 0,
            awake_until: now,
            probe: Probe::new(wait_frames, Freezes::new(keeper)),
            timers: signal.map(|signal| Timers::new(signal, use_task_clocks)),
            collector: Collector::new(lanes, cpu_frames),
            heap: None,
            gauges: gauges::Gauges::new(os::cgroup::Cgroup::find(config.cgroup_dir.clone(), keep)),
            growth: growth::Growth::default(),
            out: Outbox::new(writer, health.clone(), now),
            follower: work::Follower::new(),
            health,
        }
    }

    fn begin(&mut self, paused: bool) {
        if !self.probe.has_proc {
            let text = "memory, states, blocked stacks and threads that use no context are missing; mount /proc for this process";
            self.out.degrade(NoteKind::Degraded, text.into());
        }
        if !self.probe.knows_ready {
            let text = "ready time is unknown: the kernel does not report it in /proc/self/task/TID/schedstat";
            self.out.degrade(NoteKind::ReadyUnknown, text.into());
        }
        if let Err(cause) = memory::read(self.own_threads[0], (&raw const paused) as u64, &mut [0])
        {
            let text = format!(
                "stacks have only their innermost frame; allow process_vm_readv, which failed: {cause}"
            );
            self.out.degrade(NoteKind::Degraded, text);
        }
        if paused {
            self.out.note(NoteKind::Paused, 0, String::new());
        } else {
            self.set_paused(false);
            self.snapshot(SnapshotReason::Start, None);
        }
        self.flush(None);
    }

    /// Whether the host's threads could all have gone without a tick noticing soon.
    fn may_miss_the_end(&self) -> bool {
        self.threads.all.is_empty() || !self.probe.has_proc || self.pace.interval > LONGEST_SLEEP
    }

    fn tick_if_due(&mut self, now: u64) -> bool {
        if self.paused || now < self.pace.next_tick {
            return false;
        }
        let due = self.pace.next_tick;
        self.pace.schedule(now);
        let sweep = self.pace.is_flush_due(self.out.flushed) || self.out.is_full();
        let kind = self.tick_kind(now, due, sweep);
        self.tick(kind);
        if sweep {
            self.flush(None);
        }
        true
    }

    /// Learns whether cores are scarce from how late this thread woke.
    fn tick_kind(&mut self, now: u64, due: u64, is_sweep: bool) -> TickKind {
        let late = now.saturating_sub(due.max(self.awake_until));
        if late < MS && !is_sweep {
            if self.awake_until > due {
                // The overrun may have been a wait for a core.
                self.probe.own_ready(&mut self.own_files);
            }
            return TickKind::default();
        }
        let ready = self.probe.own_ready(&mut self.own_files);
        let starved = ready.saturating_sub(std::mem::replace(&mut self.own_ready, ready));
        TickKind { sweep: is_sweep, is_contended: starved > MS, caller: None }
    }

    /// Carries out a command, leaving every thread just visited. Returns how the run ends, if it does.
    fn obey(&mut self, command: Command, caller: Option<Tid>) -> Option<Ending> {
        self.out.now = whole_ms(time::monotonic());
        match self.defer(command) {
            Command::Attach(Some(interval)) => self.attach(interval),
            Command::Attach(None) => self.detach(),
            Command::Flush => self.sweep(caller),
            Command::Snapshot => self.snapshot(SnapshotReason::Request, caller),
            Command::Pause if !self.paused => {
                self.sweep(caller);
                self.set_paused(true);
                self.out.note(NoteKind::Paused, 0, String::new());
            }
            Command::Resume if self.paused => {
                self.set_paused(false);
                self.out.note(NoteKind::Resumed, 0, String::new());
                self.sweep(caller);
            }
            Command::Pause | Command::Resume => self.sweep(caller),
            Command::Interval(interval) => {
                self.sweep(caller);
                self.pace.ask(nanos(interval), time::monotonic());
                self.out.note(
                    NoteKind::Interval,
                    self.pace.interval,
                    "the program changed the interval".into(),
                );
                self.sweep(caller);
            }
            Command::Panic(message, registers) => {
                self.while_sampling(|sampler| sampler.log_panic(message, registers, caller));
            }
            Command::Stop(ending) => {
                if !self.paused {
                    self.snapshot(SnapshotReason::Stop, caller);
                    self.set_paused(true);
                }
                return Some(ending);
            }
        }
        None
    }

    fn sweep(&mut self, caller: Option<Tid>) {
        if !self.paused {
            let kind = self.tick_kind(time::monotonic(), self.pace.next_tick, true);
            self.tick(TickKind { caller, ..kind });
        }
    }

    fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        self.health.stats().paused = self.is_usually_paused();
        self.pause_memory(paused);
        if paused {
            self.settle();
        } else {
            self.pace.last_tick = time::monotonic();
            self.pace.schedule(self.pace.last_tick);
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

    fn snapshot(&mut self, reason: SnapshotReason, caller: Option<Tid>) {
        self.while_sampling(|sampler| {
            sampler.sweep(caller);
            let asked = time::monotonic();
            let rng = &mut sampler.pace.rng;
            let runnable = (sampler.threads.all.iter())
                .filter(|(_, thread)| thread.is_runnable() && thread.arming.fire(rng));
            let mut awaited: Vec<Tid> = runnable.map(|(&tid, _)| tid).collect();
            if !awaited.is_empty() {
                while !awaited.is_empty() && time::monotonic() < asked + SNAPSHOT_PATIENCE {
                    std::thread::sleep(std::time::Duration::from_millis(2));
                    sampler.collect();
                    awaited.retain(|tid| sampler.threads.all[tid].samples.is_empty());
                }
                sampler.sweep(caller);
            }
            let threads =
                sampler.threads.all.values().map(|thread| thread.snapshot(asked)).collect();
            sampler.out.push(Entry::Snapshot {
                time: sampler.out.now,
                reason,
                message: String::new(),
                threads,
            });
        });
    }

    fn log_panic(&mut self, message: String, registers: Registers, caller: Option<Tid>) {
        self.sweep(caller);
        let thread = caller.and_then(|tid| self.threads.all.get(&tid)).map(|thread| {
            let (stack, context) = (
                self.probe.stack_from(thread.identity.tid, registers, self.max_frames),
                probe::context(thread.identity.tid),
            );
            let site = Arc::new(Site { stack, context, doing: Doing::state(State::Running) });
            Seen { thread: thread.identity.clone(), site, since: self.out.now }
        });
        let (time, reason) = (self.out.now, SnapshotReason::Panic);
        self.out.push(Entry::Snapshot {
            time,
            reason,
            message,
            threads: thread.into_iter().collect(),
        });
    }

    fn flush(&mut self, ending: Option<Ending>) {
        let mut pending = self.threads.before_flush(&mut self.out);
        pending += Times::cpu(self.books.unexplained());
        if !self.out.send(
            pending,
            self.pace.interval,
            self.probe.modules.unwinder.modules.clone(),
            ending,
        ) {
            self.threads.all.values().for_each(|thread| thread.restate(&mut self.out));
            self.heap.iter_mut().for_each(|heap| heap.restate(&mut self.out));
        }
    }
}
