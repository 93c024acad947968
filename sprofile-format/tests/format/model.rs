//! Seeded logs of many chunks, with what they must read as.

use crate::view::Seen;
use fastrand::Rng;
use sprofile_format::*;

pub const MS: u64 = 1_000_000;
pub const START: u64 = 1_800_000_000_000 * MS;

/// The format's structs are `non_exhaustive`, so they have no literals here.
macro_rules! new {
    ($type:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut value = <$type>::default();
        $(value.$field = $value;)*
        value
    }};
}
pub(crate) use new;

#[derive(Default)]
pub struct Model {
    pub log: Vec<u8>,
    /// Each chunk's end in the log, and its samples.
    pub chunks: Vec<(usize, Vec<Seen>)>,
    /// The length of all the idle waits.
    pub idle_ns: u64,
}

pub fn process(seed: u64) -> Process {
    new!(Process {
        service: "api".into(),
        host: format!("host-{seed}"),
        pid: 4242,
        tags: vec![("version".into(), "1.4".into()), ("région".into(), String::new())],
        started_ns: START + 17,
        interval_ns: 100 * MS,
        mode: "full".into(),
        arch: "x86_64".into(),
        cores: 8,
        recorder: "test 1".into(),
    })
}

pub fn open() -> Writer<Vec<u8>> {
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer.start_epoch(EpochId::new(RunId(7), 0), &process(7), None, START).unwrap();
    writer
}

pub fn stack(writer: &mut Writer<Vec<u8>>, names: &[&str]) -> StackId {
    names.iter().fold(StackId::NONE, |parent, name| {
        let function = writer.string(name).unwrap();
        let frame = writer.frame(new!(Frame { function: function })).unwrap();
        writer.stack(parent, frame).unwrap()
    })
}

/// A wait of thread `serial` in `park`.
pub fn wait(writer: &mut Writer<Vec<u8>>, serial: u32, start_ns: u64) -> Sample {
    new!(Sample {
        thread: writer.thread(new!(Thread { serial: serial })).unwrap(),
        activity: writer.activity(new!(Activity { state: State::Sleeping })).unwrap(),
        stack: stack(writer, &["park"]),
        start_ns: start_ns,
    })
}

impl Model {
    /// Two epochs, the second derived, of `chunks` chunks each.
    pub fn new(seed: u64, chunks: u64) -> Self {
        let (mut model, rng, mut now) = (Self::default(), &mut Rng::with_seed(seed), START);
        let mut writer = Writer::new(Vec::new()).unwrap();
        let derivation =
            new!(Derivation { sources: vec!["a.sprof".into()], steps: vec!["merge".into()] });
        for (number, derivation, ending) in
            [(0, None, Ending::Continued), (1, Some(&derivation), Ending::Exited)]
        {
            writer
                .start_epoch(EpochId::new(RunId(seed), number), &process(seed), derivation, now)
                .unwrap();
            let mut idle = [false; 2];
            for chunk in 1..=chunks {
                for (serial, idle) in (100..).zip(&mut idle) {
                    let wait = wait(&mut writer, serial, now);
                    match (*idle, rng.bool()) {
                        (false, true) => writer.idle(&wait).unwrap(),
                        (true, true) => writer.wake(wait.thread, now).unwrap(),
                        _ => {
                            model.idle_ns += u64::from(*idle) * 1000 * MS;
                            continue;
                        }
                    }
                    *idle = !*idle;
                    model.idle_ns += u64::from(*idle) * 1000 * MS;
                }
                now += 1000 * MS;
                let (samples, seen): (Vec<_>, _) =
                    (0..rng.usize(1..4)).map(|_| sample(&mut writer, rng, now)).unzip();
                samples.iter().for_each(|sample| writer.sample(sample).unwrap());
                others(&mut writer, rng, now, chunk, samples[0]);
                if chunk == chunks {
                    writer.end_epoch(now, ending)
                } else {
                    writer.finish_chunk(now)
                }
                .unwrap();
                model.chunks.push((writer.get_mut().len(), seen));
            }
        }
        Self { log: writer.into_inner(), ..model }
    }

    /// The samples of the chunks that end within the first `bytes`.
    pub fn within(&self, bytes: usize) -> Vec<Seen> {
        self.chunks
            .iter()
            .filter(|(end, _)| *end <= bytes)
            .flat_map(|(_, seen)| seen.clone())
            .collect()
    }

    /// Chunk `index`, with the marker if one precedes it.
    pub fn chunk(&self, index: usize) -> &[u8] {
        &self.log
            [index.checked_sub(1).map_or(0, |before| self.chunks[before].0)..self.chunks[index].0]
    }
}

fn sample(writer: &mut Writer<Vec<u8>>, rng: &mut Rng, now: u64) -> (Sample, Seen) {
    let unit = [1, 1000, MS][rng.usize(..3)];
    let weights = [(); 3].map(|()| rng.u64(..3) * rng.u64(..500) * unit);
    let end_ns = now - rng.u64(..900) * MS;
    let start_ns = end_ns - if rng.bool() { weights.iter().sum() } else { rng.u64(..1 << 34) };
    let (count, stuck_ns) = (rng.u32(1..3), rng.u64(..2) * rng.u64(..1 << 20) * MS);
    let mut seen = Seen { start_ns, end_ns, weights, count, stuck_ns, ..Seen::default() };
    let mut sample =
        new!(Sample { start_ns: start_ns, end_ns: end_ns, count: count, stuck_ns: stuck_ns });
    [sample.cpu_ns, sample.ready_ns, sample.wait_ns] = weights;

    let module = new!(Module {
        path: b"/bin/\xFF"[..].into(),
        build_id: [0xAB, 0].into(),
        bias: 1 << 46,
        start: 1 << 46,
        end: 1 << 47,
        loaded_ns: START,
        stripped: true,
    });
    let module = writer.module(&module).unwrap();
    for _ in 0..rng.usize(1..5) {
        let n = rng.u32(1..7);
        let (name, kind) =
            (format!("f{n}::<[u8; é]>"), [FrameKind::Native, FrameKind::Inlined][n as usize % 2]);
        let (address, line) = (u64::from(n) << (n * 7), n * 100);
        let frame = new!(Frame {
            function: writer.string(&name).unwrap(),
            file: writer.string("a.rs").unwrap(),
            module: module,
            address: address,
            kind: kind,
            line: line,
        });
        let frame = writer.frame(frame).unwrap();
        sample.stack = writer.stack(sample.stack, frame).unwrap();
        seen.frames.insert(0, format!("{name}@/bin/\\xff+{address}:{}:a.rs:{line}", n % 2));
    }
    for key in &["", "file"][..rng.usize(..3)] {
        let value = format!("v{}", rng.u8(..9));
        let ids = (writer.string(key).unwrap(), writer.string(&value).unwrap());
        sample.context = writer.context(sample.context, ids.0, ids.1).unwrap();
        seen.context.insert(0, format!("{key}={value}"));
    }
    let serial = rng.u32(1..4);
    let name = writer.string("worker").unwrap();
    sample.thread =
        writer.thread(new!(Thread { tid: 70_000 + serial, name: name, serial: serial })).unwrap();
    seen.thread = format!("worker/{}/{serial}", 70_000 + serial);
    let (syscall, address) = (writer.string("futex").unwrap(), rng.u64(..3) << 40);
    let activity = new!(Activity {
        state: State::DiskWait,
        syscall: syscall,
        target: Target::Futex,
        address: address
    });
    sample.activity = writer.activity(activity).unwrap();
    seen.activity = format!("4/futex/1/{address}");
    (sample, seen)
}

fn others(writer: &mut Writer<Vec<u8>>, rng: &mut Rng, now: u64, chunk: u64, seen: Sample) {
    let memory =
        new!(Memory { resident: (chunk / 2) << 20, virtual_size: 1 << 30, peak_resident: 1 << 24 });
    writer
        .tick(&new!(Tick {
            time_ns: now,
            cpu_ns: rng.u64(..9999) * 1000,
            profiler_ns: 40_000,
            memory: Some(memory)
        }))
        .unwrap();
    writer.pending(rng.u64(..3) * MS, MS, 0).unwrap();
    let event = match chunk % 3 {
        0 => Event::Note(new!(Note {
            time_ns: now + 1,
            kind: NoteKind::Loss,
            value: 3,
            text: "ring full".into()
        })),
        1 => Event::Thread(new!(ThreadUpdate {
            time_ns: now,
            thread: seen.thread,
            voluntary_switches: 300,
            involuntary_switches: 2,
            exited: true,
        })),
        _ => {
            let thread = new!(Sample {
                end_ns: now,
                thread: seen.thread,
                stack: seen.stack,
                stuck_ns: 5 * MS
            });
            Event::Snapshot(new!(Snapshot {
                time_ns: now + 2,
                reason: SnapshotReason::Panic,
                message: "oh no".into(),
                threads: vec![thread],
            }))
        }
    };
    writer.event(&event).unwrap();
}
