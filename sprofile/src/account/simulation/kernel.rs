//! A scheduler whose every decision is written down beforehand, with Linux's counters and timers.

use crate::model::Tid;
use crate::model::batch::{Doing, Site, Stack};
use crate::model::observation::*;
use crate::model::time::MS;
use sprofile_format::State;
use std::collections::BTreeMap;
use std::sync::Arc;

pub const TICK: u64 = 4 * MS;

/// Jobs are named by a letter, which is their context.
#[derive(Clone, Copy, PartialEq)]
pub enum Does {
    Compute(char),
    /// In the kernel, where the perf clock cannot see.
    Call(char),
    Starve,
    Wait(char),
}

struct Span {
    does: Does,
    /// The counters at its start.
    from: Reading,
}

/// One thread's whole life.
pub struct Script {
    spans: Vec<Span>,
    end: Reading,
    pub masks_signal: bool,
}

impl Script {
    pub fn born_at(wall: u64) -> Self {
        let end =
            Reading { wall, ready: Some(0), voluntary_switches: Some(0), ..Reading::default() };
        Self { spans: Vec::new(), end, masks_signal: false }
    }

    pub fn then(&mut self, does: Does, time: u64) -> &mut Self {
        let from = &mut self.end;
        from.runnable = !matches!(does, Does::Wait(_));
        from.voluntary_switches =
            from.voluntary_switches.map(|count| count + u64::from(!from.runnable));
        from.involuntary_switches += u64::from(does == Does::Starve);
        self.spans.push(Span { does, from: *from });
        from.wall += time;
        match does {
            Does::Compute(_) | Does::Call(_) => from.cpu += time,
            Does::Starve => from.ready = from.ready.map(|ready| ready + time),
            // Waking takes a little CPU time, as in any real thread.
            Does::Wait(_) => (from.wall, from.cpu) = (from.wall + 1, from.cpu + 1),
        }
        self
    }

    pub fn end(&self) -> u64 {
        self.end.wall
    }

    pub fn birth(&self) -> u64 {
        self.spans[0].from.wall
    }

    /// What it does between two times, and for how long.
    pub fn truth(&self, from: u64, to: u64) -> impl Iterator<Item = (Does, u64)> {
        let ends = self.spans.iter().skip(1).map(|span| span.from.wall).chain([self.end()]);
        let within = move |(span, end): (&Span, u64)| {
            (span.does, end.min(to).saturating_sub(span.from.wall.max(from)))
        };
        self.spans.iter().zip(ends).map(within)
    }

    /// As in Linux, a wait for a core is counted only once it is over.
    fn at(&self, wall: u64) -> (Does, Reading) {
        let Span { does, from } =
            self.spans[self.spans.partition_point(|span| span.from.wall <= wall) - 1];
        let ran =
            if matches!(does, Does::Compute(_) | Does::Call(_)) { wall - from.wall } else { 0 };
        (does, Reading { wall, cpu: from.cpu + ran, ..from })
    }

    /// What it is doing when its clock reaches `cpu`.
    fn at_clock(&self, cpu: u64) -> Does {
        self.spans[self.spans.partition_point(|span| span.from.cpu < cpu) - 1].does
    }
}

#[derive(Default)]
struct Live {
    ticked: Ticked,
    /// Each is when it next expires, by ticks or by the exact clock, and its period.
    timer: Option<(u64, u64)>,
    perf: Option<(u64, u64)>,
    /// What the handler sets the timer to.
    then: Option<(u64, u64)>,
}

#[derive(Default)]
pub struct Kernel {
    /// In order of birth. A thread's id is its place here.
    pub scripts: Vec<Script>,
    pub sources: Vec<Source>,
    /// Scripts leave these out: their times are of a clock that stands still meanwhile.
    pub stops: Stops,
    pub samples: Vec<CpuSample>,
    /// By the scripts' clock.
    now: u64,
    born: usize,
    live: BTreeMap<Tid, Live>,
    cpu_of_exited: u64,
}

fn site(does: Does) -> Arc<Site> {
    let (job, state) = match does {
        Does::Compute(job) | Does::Call(job) => (job, State::Running),
        Does::Wait(job) => (job, State::Sleeping),
        Does::Starve => unreachable!("a starved thread takes no sample"),
    };
    let (stack, context) = (Stack::Marker("job"), Some([job.into()].into()));
    Arc::new(Site { stack, context, doing: Doing::state(state) })
}

impl Kernel {
    pub fn wall(&self) -> u64 {
        self.now + self.stops.between(0, u64::MAX)
    }

    pub fn time(&self) -> u64 {
        self.now
    }

    pub fn stop_for(&mut self, time: u64) {
        self.stops.0.push_back(self.wall()..self.wall() + time);
    }

    pub fn run_for(&mut self, time: u64) {
        let until = self.now + time;
        while self.now < until {
            self.now = (self.now + 1).next_multiple_of(TICK).min(until);
            while self.scripts.get(self.born).is_some_and(|script| script.birth() <= self.now) {
                self.live.insert(self.born as Tid, Live::default());
                self.born += 1;
            }
            let Self { live, scripts, samples, now, cpu_of_exited, .. } = self;
            live.retain(|&tid, live| {
                let script = &scripts[tid as usize];
                let is_alive = *now < script.end();
                let (does, reading) =
                    if is_alive { script.at(*now) } else { (Does::Starve, script.end) };
                let mut sample =
                    |does, clock| samples.push(CpuSample { tid, clock, cost: 0, site: site(does) });
                while let Some((clock, period)) =
                    live.perf.filter(|&(clock, _)| clock <= reading.cpu)
                {
                    live.perf = Some((clock + period, period));
                    if let does @ Does::Compute(_) = script.at_clock(clock) {
                        sample(does, clock);
                    }
                }
                if now.is_multiple_of(TICK) && matches!(does, Does::Compute(_) | Does::Call(_)) {
                    live.ticked.all += TICK;
                    live.ticked.in_kernel += if matches!(does, Does::Call(_)) { TICK } else { 0 };
                    let counted = live.ticked.all;
                    if let Some((due, period)) = live.timer.take_if(|(due, _)| *due <= counted) {
                        sample(does, reading.cpu);
                        let next = (period > 0)
                            .then(|| (due + (counted - due + 1).next_multiple_of(period), period));
                        live.timer = live
                            .then
                            .take()
                            .map(|(phase, period)| (counted + phase, period))
                            .or(next);
                    }
                }
                *cpu_of_exited += if is_alive { 0 } else { script.end.cpu };
                is_alive
            });
        }
    }

    fn read(&self, tid: Tid) -> Option<(Does, Reading)> {
        let (does, reading) =
            self.live.contains_key(&tid).then(|| self.scripts[tid as usize].at(self.now))?;
        // A stop wakes a blocked thread, which moves its clock.
        Some((
            does,
            Reading { wall: self.wall(), cpu: reading.cpu + self.stops.0.len() as u64, ..reading },
        ))
    }

    fn look(&self, tid: Tid, look: Look) -> Observation {
        let Some((does, reading)) = self.read(tid) else { return Observation::Exited };
        match look {
            Look::IfWoken | Look::IfWokenUnderLoad if !reading.runnable => {
                return Observation::StillBlocked;
            }
            Look::IfBlockedSince { last, advanced, slack }
                if reading.ready_and_gap(&last, advanced).1.unsigned_abs() <= slack =>
            {
                let Reading { wall, cpu, ready, .. } = reading;
                return Observation::StillRunning(Reading { wall, cpu, ready, ..last });
            }
            _ => {}
        }
        let script = &self.scripts[tid as usize];
        Observation::Seen(Sighting {
            reading,
            age: self.now.saturating_sub(script.birth() / (10 * MS) * (10 * MS) + 5 * MS),
            wait: (!reading.runnable).then(|| site(does)),
            steady: !reading.runnable,
            masks: Some(script.masks_signal),
            ..Sighting::default()
        })
    }
}

impl Process for Kernel {
    fn thread_cpu(&self, tid: Tid) -> Option<u64> {
        Some(self.read(tid)?.1.cpu)
    }

    fn scheduler_tick(&self) -> u64 {
        TICK
    }

    fn ticked(&self, tid: Tid) -> Option<Ticked> {
        Some(self.live.get(&tid)?.ticked)
    }

    fn process_cpu(&self) -> u64 {
        self.cpu_of_exited + self.live.keys().filter_map(|&tid| self.thread_cpu(tid)).sum::<u64>()
    }

    fn own_cpu(&self) -> u64 {
        0
    }

    fn threads(&mut self, known: Option<usize>) -> Option<Vec<Tid>> {
        Some(self.live.keys().copied().filter(|_| known != Some(self.live.len())).collect())
    }

    fn observe(&mut self, threads: &[(Tid, Look)]) -> Vec<Observation> {
        threads.iter().map(|&(tid, look)| self.look(tid, look)).collect()
    }

    fn context(&self, _: Tid) -> Option<Box<[u64]>> {
        None
    }

    fn forget(&mut self, tid: Tid, _: bool) {
        self.delete(tid);
    }

    fn stops(&self) -> &Stops {
        &self.stops
    }

    fn timers(&mut self) -> Option<&mut dyn Timers> {
        Some(self)
    }
}

impl Timers for Kernel {
    fn sources(&self) -> &[Source] {
        &self.sources
    }

    fn are_plenty(&self) -> bool {
        true
    }

    fn create(&mut self, tid: Tid) -> bool {
        assert!(!self.scripts[tid as usize].masks_signal, "a masked signal would be left pending");
        true
    }

    fn stop(&mut self, tid: Tid) {
        self.delete(tid);
    }

    fn delete(&mut self, tid: Tid) {
        self.live.entry(tid).and_modify(|live| (live.timer, live.perf) = (None, None));
    }

    fn set(
        &mut self,
        tid: Tid,
        by: Source,
        first: Option<u64>,
        period: u64,
    ) -> Result<(), TimerError> {
        let (clock, live) =
            self.thread_cpu(tid).zip(self.live.get_mut(&tid)).ok_or(TimerError::Replaced)?;
        live.perf = (by == Source::Perf).then_some((clock + period, period));
        live.timer = first
            .map(|first| (live.ticked.all + first, if live.perf.is_some() { 0 } else { period }));
        live.then = None;
        Ok(())
    }

    fn fire(&mut self, tid: Tid, phase: u64, period: u64) -> bool {
        let Some(live) = self.live.get_mut(&tid) else { return false };
        let period = if live.perf.is_some() { 0 } else { period };
        (live.timer, live.then) = (Some((live.ticked.all + 1, period)), Some((phase, period)));
        true
    }

    fn is_unwelcome(&self, _: Tid) -> bool {
        false
    }

    fn has_backed_off(&self, _: Tid) -> bool {
        false
    }
}
