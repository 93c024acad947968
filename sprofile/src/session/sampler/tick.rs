//! One tick: collects the handler's samples, visits the threads, and squares the total with the
//! process's own CPU clock.

use super::Sampler;
use super::books::Books;
use super::ledger::Scale;
use super::outbox::{Outbox, whole_ms};
use super::probe::Probe;
use super::thread::CpuSample;
use super::threads::Threads;
use super::work::Follower;
use crate::capture::handler::RawSample;
use crate::capture::timers::Timers;
use crate::model::Tid;
use crate::model::batch::{Doing, Site, Times};
use crate::os::proc::{self, Leaf};
use crate::os::time;
use sprofile_format::{NoteKind, State, Tick};
use std::sync::Arc;

/// In nanoseconds. It holds reading the process's clock to about a thousandth of a core.
const PATIENCE_PER_THREAD: u64 = 400_000;

/// What the threads need, and add to, during a tick.
pub(super) struct Pass<'a> {
    pub number: u64,
    pub scale: Scale,
    pub last_tick: u64,
    pub kind: TickKind,
    pub timers: Option<&'a Timers>,
    pub probe: &'a mut Probe,
    pub out: &'a mut Outbox,
    pub rng: &'a mut fastrand::Rng,
    pub books: &'a mut Books,
}

impl Sampler {
    fn pass<T>(
        &mut self,
        kind: TickKind,
        body: impl FnOnce(&mut Threads, &mut Pass<'_>) -> T,
    ) -> T {
        let mut pass = Pass {
            number: self.ticks,
            scale: self.scale(),
            last_tick: self.pace.last_tick,
            kind: TickKind {
                is_contended: kind.is_contended && kind.sweep && self.threads.are_few(),
                ..kind
            },
            timers: self.timers.as_ref(),
            probe: &mut self.probe,
            out: &mut self.out,
            rng: &mut self.pace.rng,
            books: &mut self.books,
        };
        body(&mut self.threads, &mut pass)
    }

    fn follow(&mut self, kind: TickKind, step: fn(&mut Follower, &Threads, &mut Pass<'_>)) {
        let mut follower = std::mem::take(&mut self.follower);
        self.pass(kind, |threads, pass| step(&mut follower, threads, pass));
        self.follower = follower;
    }

    fn scale(&self) -> Scale {
        let (from, to) = (whole_ms(self.pace.last_tick), self.out.now);
        let frozen = self.probe.freezes.between(from, to);
        Scale { frozen, ..Scale::new(self.pace.interval, to.saturating_sub(from)) }
    }

    pub(super) fn tick(&mut self, kind: TickKind) {
        let now = self.probe.begin_tick();
        self.out.now = whole_ms(now);
        self.ticks += 1;
        self.check_signal();
        self.collect();
        self.threads.update_clocks();
        let dormant = if kind.sweep { 0 } else { self.threads.dormant() as u64 };
        self.books.read(&self.own_threads, now, dormant * PATIENCE_PER_THREAD);
        let mut whole = self.pass(kind, |threads, pass| threads.visit(kind.sweep, pass));
        if !whole && self.books.suggests_a_waking() {
            whole = self.pass(kind, |threads, pass| threads.visit(true, pass));
        }
        self.pass(kind, |threads, pass| threads.find_new(pass));
        self.follow(kind, Follower::tick);
        if whole {
            let scale = self.scale();
            self.threads.loose.cpu += self.books.square(scale);
            self.log_loose(scale.unit);
        }
        self.log_tick(now, kind);
        (self.pace.last_tick, self.awake_until) = (now, time::monotonic());
    }

    /// Closes all accounts exactly. The next tick starts afresh.
    pub(super) fn settle(&mut self) {
        self.follow(TickKind::default(), Follower::settle);
        self.pass(TickKind::default(), |threads, pass| threads.finish_all(pass));
        self.threads.loose.cpu += self.books.close();
        self.log_loose(1);
    }

    fn log_loose(&mut self, unit: u64) {
        let Times { cpu, ready, wait } = self.threads.loose;
        let rounded =
            Times { cpu: cpu - cpu % unit, ready: ready - ready % unit, wait: wait - wait % unit };
        self.threads.loose = self.threads.loose - rounded;
        self.out.unsampled(None, rounded);
    }

    fn log_tick(&mut self, now: u64, kind: TickKind) {
        let mut tick = Tick::default();
        (tick.cpu_ns, tick.profiler_ns) = self.books.take_due();
        let status = self.probe.read(self.own_threads[0], &mut self.own_files, Leaf::Status);
        tick.memory = status.ok().and_then(|status| proc::parse_status(status).memory);
        self.log_memory(&mut tick, now, kind);
        self.out.tick(tick);
        if let Some(why) = self.pace.govern(now, tick.profiler_ns) {
            self.out.note(NoteKind::Interval, self.pace.interval, why);
        }
    }

    fn check_signal(&mut self) {
        let Some(signal) = self.timers.as_ref().map(Timers::signal) else { return };
        if !crate::os::handler::is_installed(signal) {
            self.threads.all.values_mut().for_each(|thread| thread.arming.disarm());
            self.timers = None;
            let text = format!(
                "CPU time has no stacks since the program took signal {signal}; choose another with Config::signal"
            );
            self.out.degrade(NoteKind::Degraded, text);
        }
    }

    /// Moves the handler's samples to their threads.
    pub(super) fn collect(&mut self) {
        // Drained first, so that the modules are checked after every one of these was taken.
        let mut drained = Vec::new();
        self.collector.drain(|record| {
            drained.extend(RawSample::parse(record).map(
                |RawSample { tid, clock, cost, place }| {
                    (
                        tid,
                        clock,
                        cost,
                        place.frames.to_vec(),
                        place.reached_root,
                        place.context.map(Box::from),
                    )
                },
            ));
        });
        let lost = self.collector.take_lost() + crate::os::handler::take_missed();
        self.out.ring_was_full(lost);
        self.heap.iter_mut().for_each(|heap| heap.drain());
        if let Some(gone) = self.probe.modules.refresh(self.out.now) {
            self.collector.publish(Some(self.probe.modules.unwinder.clone()));
            self.heap.iter_mut().for_each(|heap| heap.modules_changed(&self.probe.modules));
            for module in gone {
                self.out.note(
                    NoteKind::Unloaded,
                    module.range.start,
                    crate::model::text::escaped(&module.path),
                );
            }
        }
        if let Some(heap) = &mut self.heap {
            heap.sort(time::monotonic(), &self.probe.modules, &self.threads, &mut self.out);
        }
        for (tid, clock, cost, frames, reached_root, context) in drained {
            let stack = self.probe.modules.stack(frames, reached_root);
            let site = Arc::new(Site { stack, context, doing: Doing::state(State::Running) });
            self.threads.add_sample(tid, CpuSample { clock, cost, site });
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct TickKind {
    /// Visit every thread, as must happen before a batch is sent.
    pub sweep: bool,
    /// Threads are waiting for cores, so one that seems idle may be among them.
    pub is_contended: bool,
    /// The host thread that asked for this tick.
    pub caller: Option<Tid>,
}
