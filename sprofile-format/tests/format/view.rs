//! A log as lines of text with every id looked up, so that readings can be compared.

use sprofile_format::*;
use std::io::Read;

#[derive(Debug, Default, PartialEq)]
pub struct View {
    /// Everything but the damage. `tests/python/reader.py` prints the same.
    pub lines: Vec<String>,
    pub samples: Vec<Seen>,
    pub damage: Vec<Damage>,
    pub epochs: Vec<(EpochId, Process, Option<Derivation>, Ending)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seen {
    pub start_ns: u64,
    pub end_ns: u64,
    pub weights: [u64; 3],
    pub count: u32,
    pub stuck_ns: u64,
    pub thread: String,
    pub activity: String,
    /// Innermost first.
    pub frames: Vec<String>,
    pub context: Vec<String>,
    pub request: String,
}

impl Seen {
    fn new(sample: &Sample, tables: &Tables) -> Self {
        let activity = tables.activity(sample.activity);
        let (state, target) = (activity.state as u32, activity.target as u32);
        let futex = match (activity.primitive as u32, u32::from(activity.timed)) {
            (0, 0) => String::new(),
            (primitive, timed) => format!("/{primitive}/{timed}"),
        };
        Self {
            start_ns: sample.start_ns,
            end_ns: sample.end_ns,
            weights: [sample.cpu_ns, sample.ready_ns, sample.wait_ns],
            count: sample.count,
            stuck_ns: sample.stuck_ns,
            thread: thread(sample.thread, tables),
            activity: format!(
                "{state}/{}/{target}/{}{futex}",
                tables.string(activity.syscall),
                activity.address
            ),
            frames: frames(sample.stack, tables),
            context: context(sample.context, tables),
            request: request(sample.request, tables),
        }
    }

    fn line(&self) -> String {
        let Self { start_ns, end_ns, weights, count, stuck_ns, thread, activity, .. } = self;
        let place = [&*self.frames.join("<"), &self.context.join("<"), &self.request].join(" ");
        format!("{start_ns} {end_ns} {weights:?} {count} {stuck_ns} {activity} {thread} {place}")
    }
}

fn thread(id: ThreadId, tables: &Tables) -> String {
    let thread = tables.thread(id);
    format!("{}/{}/{}", tables.string(thread.name), thread.tid, thread.serial)
}

fn frames(stack: StackId, tables: &Tables) -> Vec<String> {
    let frame = |f: &Frame| match (tables.string(f.function), f.address, f.line) {
        (name, 0, 0) => name.to_owned(),
        (name, address, line) => {
            let (path, file) = (tables.module(f.module).path.escape_ascii(), tables.string(f.file));
            let offset = if f.offset == 0 { String::new() } else { format!("-{}", f.offset) };
            format!("{name}@{path}+{address}{offset}:{}:{file}:{line}", f.kind as u32)
        }
    };
    tables.frames(stack).map(frame).collect()
}

fn context(id: ContextId, tables: &Tables) -> Vec<String> {
    tables.values(id).map(|(key, value)| format!("{key}={value}")).collect()
}

fn request(id: RequestId, tables: &Tables) -> String {
    let request = tables.request(id);
    match (tables.string(request.name), request.span) {
        (name, SpanId(0)) => name.to_owned(),
        (name, span) => format!("{name}#{span}"),
    }
}

fn party(party: Party, tables: &Tables) -> String {
    let (frames, context) = (frames(party.stack, tables), context(party.context, tables));
    let (thread, request) = (thread(party.thread, tables), request(party.request, tables));
    [thread, frames.join("<"), context.join("<"), request].join(" ")
}

pub fn view(log: &[u8]) -> View {
    let mut view = View::default();
    view.drain(&mut Reader::new(log));
    view
}

impl View {
    pub fn drain(&mut self, reader: &mut Reader<impl Read>) {
        while let Some(item) = reader.read().unwrap() {
            match item {
                Item::Batch(batch) => self.batch(batch),
                Item::Damage(damage) => self.damage.push(damage),
                _ => unreachable!(),
            }
        }
    }

    pub fn kinds(&self) -> Vec<DamageKind> {
        self.damage.iter().map(|damage| damage.kind).collect()
    }

    /// The samples that were written as such, rather than made from waits and pending time.
    pub fn observed(&self) -> Vec<Seen> {
        self.samples.iter().filter(|sample| sample.count > 0).cloned().collect()
    }

    pub fn total(&self, weight: usize) -> u64 {
        self.samples.iter().map(|sample| sample.weights[weight]).sum()
    }

    fn batch(&mut self, batch: &Batch) {
        for sample in &batch.samples {
            self.samples.push(Seen::new(sample, &batch.tables));
            self.lines.push(format!("sample {}", self.samples.last().unwrap().line()));
        }
        for tick in &batch.ticks {
            let (m, c) = (tick.memory.unwrap_or_default(), tick.cgroup.unwrap_or_default());
            let memory =
                [m.resident, m.virtual_size, m.peak_resident, m.anonymous, m.file_backed, m.heap];
            let cgroup = [c.used, c.limit, c.millicores.into()];
            let times = [tick.cpu_ns, tick.profiler_ns, tick.throttled_ns];
            let faults = [tick.minor_faults, tick.major_faults];
            let time = tick.time_ns;
            self.lines.push(format!("tick {time} {times:?} {faults:?} {memory:?} {cgroup:?}"));
        }
        batch.events.iter().for_each(|event| self.event(event, &batch.tables));
        if let Some(ending) = batch.ending {
            self.end(batch, ending);
        }
    }

    fn event(&mut self, event: &Event, tables: &Tables) {
        match event {
            Event::Note(n) => self
                .lines
                .push(format!("note {} {} {} {}", n.time_ns, n.kind as u32, n.value, n.text)),
            Event::Snapshot(s) => {
                self.lines
                    .push(format!("snapshot {} {} {}", s.time_ns, s.reason as u32, s.message));
                self.lines
                    .extend(s.threads.iter().map(|t| format!("  {}", Seen::new(t, tables).line())));
            }
            Event::Thread(u) => {
                let counts = [u.voluntary_switches, u.involuntary_switches, u.exited.into()];
                self.lines.push(format!(
                    "thread {} {} {counts:?}",
                    u.time_ns,
                    thread(u.thread, tables)
                ));
            }
            Event::Heap(h) => {
                let mut who = Party::default();
                (who.thread, who.stack) = (h.thread, h.stack);
                (who.context, who.request) = (h.context, h.request);
                let HeapChange { time_ns, allocated, samples, live, live_samples, .. } = h;
                let figures = format!("{allocated} {samples} {live} {live_samples}");
                self.lines.push(format!("heap {time_ns} {figures} {}", party(who, tables)));
            }
            Event::RequestEnd(e) => {
                let request = request(e.request, tables);
                self.lines.push(format!("ended {} {} {request}", e.duration_ns, e.weight_milli));
            }
            Event::RequestCount(c) => {
                let figures = [c.time_ns, c.band.middle_ns(), c.count, c.errors];
                self.lines.push(format!("counted {figures:?} {}", tables.string(c.name)));
            }
            Event::Task(t) => {
                let figures = [t.start_ns, t.end_ns, t.awaiting_ns, t.queued_ns, t.count.into()];
                let (context, request) = (context(t.context, tables), request(t.request, tables));
                self.lines.push(format!("task {figures:?} {} {request}", context.join("<")));
                if t.stack != StackId::NONE {
                    let figures = [t.age_ns, t.pending, t.from_span.into()];
                    let [route, name] = [t.route, t.name].map(|name| tables.string(name));
                    let [stack, beside] = [t.stack, t.beside].map(|s| frames(s, tables).join("<"));
                    let waker = party(t.waker, tables);
                    self.lines
                        .push(format!("  {figures:?} {route}|{name}|{stack}|{beside}|{waker}"));
                }
            }
            Event::Lock(w) => {
                let (kind, ongoing) = (w.kind as u64, w.ongoing.into());
                let figures = [w.serial, w.lock, kind, w.start_ns, w.wait_ns, w.weight_ns, ongoing];
                let (waiter, holder) = (party(w.waiter, tables), party(w.holder, tables));
                let source = match w.source as u32 {
                    0 => String::new(),
                    source => format!(" from {source}"),
                };
                self.lines.push(format!("lock {figures:?} {waiter} | {holder}{source}"));
            }
        }
    }

    fn end(&mut self, batch: &Batch, ending: Ending) {
        for (_, m) in batch.tables.modules() {
            let id: String = m.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
            let numbers = [m.bias, m.start, m.end, m.loaded_ns, m.stripped.into()];
            self.lines.push(format!("module {} {id} {numbers:?}", m.path.escape_ascii()));
        }
        for (id, r) in batch.tables.requests() {
            let (name, remote) = (request(id, &batch.tables), u8::from(r.remote));
            let Request { trace, parent, start_ns, .. } = r;
            self.lines.push(format!("request {name} {trace} {parent} {start_ns} {remote}"));
        }
        let p = &batch.process;
        let tags: Vec<_> = p.tags.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let numbers = [p.pid.into(), p.started_ns, p.interval_ns, p.cores.into()];
        let texts = [&*p.service, &p.host, &tags.join(","), &p.mode, &p.arch, &p.recorder];
        self.lines.push(format!("process {} {numbers:?}", texts.join("|")));
        if let Some(d) = &batch.derivation {
            self.lines.push(format!(
                "derived {} {} {}",
                d.sources.join(","),
                d.steps.join(","),
                u8::from(d.partial)
            ));
        }
        self.lines.push(format!(
            "end {} {} {} {}",
            batch.epoch.run, batch.epoch.number, batch.time_ns, ending as u32
        ));
        self.epochs.push((batch.epoch, p.clone(), batch.derivation.clone(), ending));
    }
}
