//! The calls that wrote the logs in `tests/frozen`: every record, field and code of version 1.
//!
//! Neighbouring fields differ, so that a reader which swaps two of them reads something else.

use crate::model::{self, MS, START, new};
use sprofile_format::*;

type Log = Writer<Vec<u8>>;
const SECOND: u64 = 1000 * MS;

pub fn log() -> Vec<u8> {
    let log = &mut Writer::new(Vec::new()).unwrap();
    let derived = |partial| {
        Some(new!(Derivation {
            sources: vec!["a.sprof".into(), "b.sprof".into()],
            steps: vec!["merge".into(), "--thread é".into()],
            partial: partial
        }))
    };
    let epochs = [
        (0x0123_4567_89AB_CDEF, 0, None, threads as fn(&mut Log, u64), Some(Ending::Continued)),
        (0x0123_4567_89AB_CDEF, 1, None, work, Some(Ending::Stopped)),
        (2, 300, derived(false), memory, Some(Ending::Exited)),
        (3, 0, derived(true), reports, Some(Ending::Terminated)),
        // A tool that rewrites a killed process's log says so, where the recorder could not.
        (4, 0, None, unfinished, Some(Ending::Abrupt)),
        (5, 0, None, unfinished, None),
    ];
    for (n, (run, number, derivation, fill, ending)) in (0..).zip(epochs) {
        let (id, now) = (EpochId::new(RunId(run), number), START + n * 10 * SECOND);
        log.start_epoch(id, &model::process(run), derivation.as_ref(), now).unwrap();
        stagger_ids(log);
        fill(log, now);
        let end = now + 10 * SECOND;
        match ending {
            Some(ending) => log.end_epoch(end, ending).unwrap(),
            None => log.finish_chunk(end).unwrap(),
        }
    }
    std::mem::take(log.get_mut())
}

/// Counts of requests, whose bands and times step both ways, and a note of work locked to the tick.
pub fn counts_log() -> Vec<u8> {
    let log = &mut Writer::new(Vec::new()).unwrap();
    log.start_epoch(EpochId::new(RunId(7), 0), &model::process(7), None, START).unwrap();
    let rows = [("GET /", 640_000, 300, 2), ("GET /", u64::MAX, 1, 0), ("[other]", 5, 1 << 40, 7)];
    for (time, (name, ns, count, errors)) in [2, 3, 1].into_iter().zip(rows) {
        let count = new!(RequestCount {
            time_ns: START + time * SECOND,
            name: log.string(name).unwrap(),
            band: Band::of(ns),
            count: count,
            errors: errors,
        });
        log.event(&Event::RequestCount(count)).unwrap();
    }
    let note = new!(Note { time_ns: START, kind: NoteKind::TickLocked, value: 9 * MS });
    log.event(&Event::Note(note)).unwrap();
    log.end_epoch(START + 4 * SECOND, Ending::Stopped).unwrap();
    std::mem::take(log.get_mut())
}

/// Pending tasks: a row of time, a wait that is closed, and one that a kill leaves open.
pub fn awaits_log() -> Vec<u8> {
    let log = &mut Writer::new(Vec::new()).unwrap();
    log.start_epoch(EpochId::new(RunId(8), 0), &model::process(8), None, START).unwrap();
    let (own, waker) = (party(log, "task", 1), party(log, "waker", 2));
    let task = new!(TaskSample {
        start_ns: START + 100 * MS,
        end_ns: START + 700 * MS,
        context: own.context,
        request: own.request,
        awaiting_ns: 9 * SECOND,
        queued_ns: 40 * MS,
        count: 5,
        name: log.string("step").unwrap(),
        route: log.string("GET /").unwrap(),
        stack: own.stack,
        beside: model::stack(log, &["timeout", "sleep"]),
        age_ns: 3 * SECOND,
        pending: 14,
        from_span: true,
        waker: waker,
    });
    log.event(&Event::Task(task)).unwrap();
    let open = new!(TaskSample { end_ns: START + MS, stack: own.stack, age_ns: 6 * MS });
    log.open_task(7, &open).unwrap();
    log.open_task(8, &new!(TaskSample { end_ns: START, stack: waker.stack, route: task.route }))
        .unwrap();
    log.finish_chunk(START + SECOND).unwrap();
    log.close_task(7, &new!(TaskSample { end_ns: START + SECOND + 5, waker: waker })).unwrap();
    log.finish_chunk(START + 2 * SECOND).unwrap();
    std::mem::take(log.get_mut())
}

/// What a futex is part of, and waits that were followed from outside the lock.
pub fn wakers_log() -> Vec<u8> {
    let log = &mut Writer::new(Vec::new()).unwrap();
    log.start_epoch(EpochId::new(RunId(10), 0), &model::process(10), None, START).unwrap();
    for (primitive, timed) in [
        (Primitive::Lock, false),
        (Primitive::Condition, true),
        (Primitive::Join, false),
        (Primitive::Unknown, true),
    ] {
        let activity = new!(Activity {
            target: Target::Futex,
            address: 64,
            primitive: primitive,
            timed: timed
        });
        let activity = log.activity(activity).unwrap();
        log.sample(&new!(Sample { end_ns: START + SECOND, activity: activity, wait_ns: MS }))
            .unwrap();
    }
    for (serial, source) in
        [(7, WaitSource::Wrapper), (8, WaitSource::Ticks), (9, WaitSource::Sync)]
    {
        let wait = new!(LockWait { serial: serial, lock: 64, start_ns: START, source: source });
        log.event(&Event::Lock(wait)).unwrap();
    }
    log.end_epoch(START + SECOND, Ending::Exited).unwrap();
    std::mem::take(log.get_mut())
}

/// A stack whose frames' ids need one byte, two and three. It is slow to read, so it stands apart.
pub fn wide_log() -> Vec<u8> {
    let log = &mut Writer::new(Vec::new()).unwrap();
    log.start_epoch(EpochId::new(RunId(6), 0), &model::process(6), None, START).unwrap();
    let mut stack = StackId::NONE;
    for n in 0..70_000 {
        let frame = new!(Frame { address: (n / 250).into(), line: 1 + n % 250 });
        let frame = log.frame(frame).unwrap();
        if [3, 1000, 69_999].contains(&n) {
            stack = log.stack(stack, frame).unwrap();
        }
    }
    log.sample(&new!(Sample { end_ns: START + SECOND, stack: stack, cpu_ns: MS })).unwrap();
    log.end_epoch(START + SECOND, Ending::Exited).unwrap();
    std::mem::take(log.get_mut())
}

/// What version 1 has gained since: a frame's offset, and the note of work that is locked to ticks.
pub fn later_log() -> Vec<u8> {
    let log = &mut Writer::new(Vec::new()).unwrap();
    log.start_epoch(EpochId::new(RunId(7), 0), &model::process(7), None, START).unwrap();
    let frame = log.frame(new!(Frame { address: 0x1F2A, offset: 0x2A })).unwrap();
    let stack = log.stack(StackId::NONE, frame).unwrap();
    log.sample(&new!(Sample { end_ns: START + SECOND, stack: stack, cpu_ns: MS })).unwrap();
    let note = new!(Note { time_ns: START + SECOND, kind: NoteKind::TickLocked, value: MS });
    log.event(&Event::Note(note)).unwrap();
    log.end_epoch(START + SECOND, Ending::Exited).unwrap();
    std::mem::take(log.get_mut())
}

/// Unused definitions, so that the ids in one row differ too.
fn stagger_ids(log: &mut Log) {
    (1..10).for_each(|tid| _ = log.thread(new!(Thread { tid: tid })).unwrap());
    (1..20).for_each(|address| _ = log.activity(new!(Activity { address: address })).unwrap());
    let lost = StringId::LOST;
    (1..30).fold(ContextId::NONE, |parent, _| log.context(parent, lost, lost).unwrap());
    model::stack(log, &["unused"; 40]);
}

/// A thread, stack, context and request that are all `name`'s own.
fn party(log: &mut Log, name: &str, serial: u32) -> Party {
    let (text, key) = (log.string(name).unwrap(), log.string("file").unwrap());
    let outer = log.context(ContextId::NONE, StringId::NONE, text).unwrap();
    let value = log.string(&format!("{name}.csv")).unwrap();
    let request = new!(Request {
        trace: TraceId(0x4BF9_2F35_77B3_4DA6_A3CE_929D_0E0E_4736),
        span: SpanId(0x00F0_67AA_0BA9_0200 + u64::from(serial)),
        parent: SpanId(0x00F0_67AA_0BA9_01FF + u64::from(serial)),
        name: log.string(&format!("GET /{name}")).unwrap(),
        start_ns: START + u64::from(serial),
        remote: serial == 1,
    });
    new!(Party {
        thread: log
            .thread(new!(Thread { tid: 70_000 + serial, name: text, serial: serial }))
            .unwrap(),
        stack: model::stack(log, &["main", name]),
        context: log.context(outer, key, value).unwrap(),
        request: log.request(request).unwrap(),
    })
}

fn sample(log: &mut Log, who: Party, state: State, target: Target, end_ns: u64) -> Sample {
    let activity = new!(Activity {
        state: state,
        syscall: log.string("futex").unwrap(),
        target: target,
        address: 1 << 40
    });
    new!(Sample {
        start_ns: end_ns - 900 * MS - 7,
        end_ns: end_ns,
        thread: who.thread,
        stack: who.stack,
        context: who.context,
        request: who.request,
        activity: log.activity(activity).unwrap(),
        cpu_ns: 300 * MS,
        ready_ns: 20 * MS,
        wait_ns: 5000,
        count: 2,
        stuck_ns: 70_000 * MS,
    })
}

/// A frame of each kind, under `[cut]`.
fn mixed_stack(log: &mut Log) -> StackId {
    let module = new!(Module {
        path: b"/bin/\xFF"[..].into(),
        build_id: [0xAB, 0, 0xCD].into(),
        bias: 1 << 45,
        start: 1 << 46,
        end: 1 << 47,
        loaded_ns: START + 3,
        stripped: true,
    });
    let module = log.module(&module).unwrap();
    let frames = [
        (FrameKind::Marker, "[dropped]", ModuleId::NONE, 0, "", 1),
        (FrameKind::Native, "_ZN3app3run17h0123456789abcdefE", module, 0x1F00, "app.rs", 300),
        (FrameKind::Inlined, "app::f::<[u8; é]>", module, 0x1F00, "f.rs", 70_000),
        (FrameKind::Logical, "draw", ModuleId::NONE, 0, "game.script", 19),
        (FrameKind::Jit, "JS:*fib /app/hot.js:6:21", ModuleId::NONE, 0x7F00_0000_1000, "", 0),
    ];
    frames.into_iter().fold(
        StackId::CUT,
        |parent, (kind, function, module, address, file, line)| {
            let frame = new!(Frame {
                function: log.string(function).unwrap(),
                module: module,
                address: address,
                kind: kind,
                file: log.string(file).unwrap(),
                line: line,
            });
            let frame = log.frame(frame).unwrap();
            log.stack(parent, frame).unwrap()
        },
    )
}

/// Samples in each state, then a wait that spans a chunk, gives way to another, and ends.
fn threads(log: &mut Log, now: u64) {
    let (mut busy, idle) = (party(log, "busy", 1), party(log, "idle", 2));
    let plain = new!(Sample { end_ns: now + 5 * MS, stack: StackId::UNSAMPLED, cpu_ns: 4 * MS });
    log.sample(&plain).unwrap();
    let activities = [
        (State::Unknown, Target::Futex),
        (State::Running, Target::None),
        (State::Ready, Target::Pipe),
        (State::Sleeping, Target::Socket),
        (State::DiskWait, Target::Device),
        (State::Stopped, Target::File),
    ];
    for (n, (state, target)) in (1..).zip(activities) {
        let sample = sample(log, busy, state, target, now + n * SECOND);
        log.sample(&sample).unwrap();
    }
    let wait = sample(log, idle, State::Sleeping, Target::Futex, now + SECOND);
    log.idle(&wait).unwrap();
    log.finish_chunk(now + 6 * SECOND).unwrap();

    busy.stack = mixed_stack(log);
    let deep = sample(log, busy, State::Running, Target::None, now + 7 * SECOND);
    log.sample(&deep).unwrap();
    let wait = sample(log, idle, State::DiskWait, Target::File, now + 8 * SECOND);
    log.idle(&wait).unwrap();
    log.wake(idle.thread, now + 9 * SECOND).unwrap();
    let update = new!(ThreadUpdate {
        time_ns: now + 9 * SECOND,
        thread: idle.thread,
        voluntary_switches: 300,
        involuntary_switches: 2,
        exited: true,
    });
    log.event(&Event::Thread(update)).unwrap();
}

fn work(log: &mut Log, now: u64) {
    let (waiter, holder) = (party(log, "waiter", 1), party(log, "holder", 2));
    // What follows names definitions of another chunk, which damage can take away.
    log.finish_chunk(now + SECOND).unwrap();
    let end = new!(RequestEnd { request: holder.request, duration_ns: 456, weight_milli: 1500 });
    log.event(&Event::RequestEnd(end)).unwrap();
    let task = new!(TaskSample {
        start_ns: now + 1,
        end_ns: now + 2 * SECOND,
        context: waiter.context,
        request: holder.request,
        awaiting_ns: SECOND,
        queued_ns: 40 * MS,
        count: 5,
    });
    log.event(&Event::Task(task)).unwrap();
    let kinds = [LockKind::Mutex, LockKind::Read, LockKind::Write, LockKind::Condvar];
    for (n, kind) in (0..).zip(kinds) {
        let wait = new!(LockWait {
            serial: 10 + n,
            lock: 0x7FFD_0000_1000 + 64 * n,
            kind: kind,
            start_ns: now + n * SECOND + 6,
            wait_ns: 7 * MS + n,
            weight_ns: 100 * MS,
            ongoing: kind == LockKind::Write,
            waiter: waiter,
            holder: holder,
        });
        log.event(&Event::Lock(wait)).unwrap();
    }
}

/// A chunk each in which memory grows, stays as it was, and is unknown.
fn memory(log: &mut Log, now: u64) {
    let who = party(log, "loader", 1);
    let memory = new!(Memory {
        resident: 9 << 20,
        virtual_size: 1 << 40,
        peak_resident: 10 << 20,
        anonymous: 7 << 20,
        file_backed: 2 << 20,
        heap: 3 << 20,
    });
    let cgroup = new!(Cgroup { used: 12 << 20, limit: 64 << 20, millicores: 1500 });
    let steps = [(true, 5 << 20, 3 << 20, 6), (true, 0, -(1 << 19), -1), (false, 7, -3, -2)];
    for (n, (known, allocated, live, live_samples)) in (1..).zip(steps) {
        let time_ns = now + n * SECOND;
        let tick = new!(Tick {
            time_ns: time_ns,
            cpu_ns: n * 5 * MS,
            profiler_ns: 40_000,
            memory: known.then_some(memory),
            minor_faults: 1000 + n,
            major_faults: n,
            cgroup: known.then_some(cgroup),
            throttled_ns: 30 * MS,
        });
        log.tick(&tick).unwrap();
        let change = new!(HeapChange {
            time_ns: time_ns - MS,
            thread: who.thread,
            stack: who.stack,
            context: who.context,
            request: who.request,
            allocated: allocated,
            samples: (allocated >> 19) as u32,
            live: live,
            live_samples: live_samples,
        });
        log.event(&Event::Heap(change)).unwrap();
        log.finish_chunk(time_ns + 20 * MS).unwrap();
    }
}

fn reports(log: &mut Log, now: u64) {
    use NoteKind::*;
    let kinds = [Other, Loss, Degraded, Interval, Deleted, Paused, Resumed, ReadyUnknown, Unloaded];
    for (n, kind) in (1..).zip(kinds.into_iter().chain([Damaged, HeapInterval])) {
        let note = new!(Note { time_ns: now + n, kind: kind, value: 1 << n, text: "é".into() });
        log.event(&Event::Note(note)).unwrap();
    }
    let who = party(log, "stuck", 1);
    let reasons = [
        SnapshotReason::Request,
        SnapshotReason::Start,
        SnapshotReason::Stop,
        SnapshotReason::Panic,
    ];
    for (n, reason) in (1..).zip(reasons) {
        let time_ns = now + n * SECOND;
        let snapshot = new!(Snapshot {
            time_ns: time_ns + 2,
            reason: reason,
            message: format!("message {n}"),
            threads: vec![sample(log, who, State::Sleeping, Target::Futex, time_ns - MS)],
        });
        log.event(&Event::Snapshot(snapshot)).unwrap();
    }
}

/// Time that counts only when the epoch ends: an open wait, and what is pending.
fn unfinished(log: &mut Log, now: u64) {
    let wait = model::wait(log, 100, now + SECOND);
    log.idle(&wait).unwrap();
    log.pending(9 * MS, 9 * MS, 9 * MS).unwrap();
    log.finish_chunk(now + 2 * SECOND).unwrap();
    log.pending(3 * MS, 2 * MS, MS).unwrap();
}
