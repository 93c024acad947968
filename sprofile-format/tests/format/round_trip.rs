//! What is written is what is read.

use crate::model::{self, MS, Model, START, new};
use crate::view::view;
use sprofile_format::*;
use std::io::Cursor;

#[test]
fn random_logs_read_as_written() {
    for seed in 0..50 {
        let model = Model::new(seed, 6);
        let read = view(&model.log);
        assert_eq!(read.observed(), model.within(usize::MAX), "seed {seed}");
        let idle = read.samples.iter().filter(|sample| sample.count == 0);
        assert_eq!(idle.map(|sample| sample.weights[2]).sum::<u64>(), model.idle_ns);
        assert_eq!(read.damage, []);
        let [first, second] = &read.epochs[..] else { panic!("{:?}", read.epochs) };
        assert_eq!(
            *first,
            (EpochId::new(RunId(seed), 0), model::process(seed), None, Ending::Continued)
        );
        assert_eq!((&*second.2.as_ref().unwrap().steps[0], second.3), ("merge", Ending::Exited));
    }
}

#[test]
fn ticks_and_events_read_as_written() {
    let memory =
        [None, Some(new!(Memory { resident: 4096 })), Some(new!(Memory { resident: 4096 })), None];
    let ticks: Vec<_> = (1..)
        .zip(memory)
        .map(|(n, memory)| {
            new!(Tick {
                time_ns: START + n * MS,
                cpu_ns: n * 1000,
                profiler_ns: 7000,
                memory: memory
            })
        })
        .collect();
    let thread = new!(Sample { start_ns: START, end_ns: START, stack: StackId::CUT, stuck_ns: MS });
    let events = [
        Event::Thread(new!(ThreadUpdate {
            time_ns: START,
            voluntary_switches: 5,
            involuntary_switches: 6,
            exited: true
        })),
        Event::Note(new!(Note {
            time_ns: 1,
            kind: NoteKind::Unloaded,
            value: u64::MAX,
            text: "é".into()
        })),
        Event::Snapshot(new!(Snapshot {
            time_ns: START + 1,
            message: "m".into(),
            threads: vec![thread]
        })),
        Event::Snapshot(Snapshot::default()),
    ];
    let mut writer = model::open();
    ticks.iter().for_each(|tick| writer.tick(tick).unwrap());
    events.iter().for_each(|event| writer.event(event).unwrap());
    writer.end_epoch(START, Ending::Stopped).unwrap();
    let mut reader = Reader::new(Cursor::new(writer.into_inner()));
    let Some(Item::Batch(batch)) = reader.read().unwrap() else { panic!() };
    assert_eq!((&batch.ticks, &batch.events[..], batch.first), (&ticks, &events[..], true));
}

#[test]
fn extreme_values_survive() {
    let mut writer = model::open();
    let long = "é".repeat(limits::STRING_BYTES);
    let stack = model::stack(&mut writer, &[&format!("x{long}")]);
    let end_ns = u64::MAX / MS * MS;
    writer
        .sample(&new!(Sample {
            end_ns: end_ns,
            stack: stack,
            cpu_ns: u64::MAX,
            ready_ns: 1,
            count: u32::MAX
        }))
        .unwrap();
    writer.end_epoch(0, Ending::Stopped).unwrap();
    let [sample] = &view(writer.get_mut()).samples[..] else { panic!() };
    assert_eq!((sample.end_ns, sample.weights, sample.count), (end_ns, [u64::MAX, 1, 0], u32::MAX));
    assert_eq!(sample.frames[0].len(), limits::STRING_BYTES - 1, "cut between characters");
}

#[test]
fn a_flood_of_the_widest_rows_is_split_into_chunks_that_read() {
    let mut writer = model::open();
    let wide = new!(Sample {
        start_ns: 1,
        end_ns: START,
        cpu_ns: 1 << 40,
        ready_ns: 1 << 40,
        wait_ns: (1 << 40) + 1,
        count: u32::MAX,
        stuck_ns: u64::MAX
    });
    let rows = limits::CHUNK_ROWS + 1;
    (0..rows).for_each(|_| writer.sample(&wide).unwrap());
    writer.event(&Event::Snapshot(new!(Snapshot { threads: vec![wide; rows] }))).unwrap();
    for n in 0..100 {
        writer.string(&format!("{n}{}", "x".repeat(60_000))).unwrap();
    }
    writer.end_epoch(START, Ending::Stopped).unwrap();
    let read = view(writer.get_mut());
    let in_snapshots = read.lines.iter().filter(|line| line.starts_with("  ")).count();
    assert_eq!((read.samples.len(), in_snapshots, read.damage.len()), (rows, rows, 0));
}

#[test]
fn the_writer_refuses_what_the_reader_would() {
    let mut writer = model::open();
    let mut stack = StackId::NONE;
    for _ in 0..limits::DEPTH {
        stack = writer.stack(stack, FrameId::LOST).unwrap();
    }
    assert!(matches!(writer.stack(stack, FrameId::LOST), Err(Error::Limit("depth"))));
    writer.sample(&new!(Sample { stack: stack })).unwrap();
    let refused = (1..).find(|&serial| {
        let wait = model::wait(&mut writer, serial, START);
        writer.idle(&wait).is_err()
    });
    assert_eq!(refused, Some(limits::OPEN_WAITS as u32 + 1));
    let padding = "x".repeat(limits::STRING_BYTES);
    let refused = (0..).find(|n| writer.string(&format!("{n}{padding}")).is_err());
    assert_eq!(refused, Some(limits::TEXT_BYTES / limits::STRING_BYTES - 1));
    writer.end_epoch(START, Ending::Stopped).unwrap();
    assert!(matches!(writer.sample(&Sample::default()), Err(Error::NoEpoch)));
    let read = view(writer.get_mut());
    assert_eq!((read.samples[0].frames.len(), read.damage.len()), (limits::DEPTH, 0));
}

#[test]
fn pending_time_counts_only_when_the_epoch_is_cut_short() {
    let mut writer = model::open();
    writer.pending(3 * MS, 2 * MS, MS).unwrap();
    writer.finish_chunk(START + MS).unwrap();
    let [sample] = &view(writer.get_mut()).samples[..] else { panic!() };
    assert_eq!((&*sample.frames[0], sample.weights), ("[unsampled]", [3 * MS, 2 * MS, MS]));
    writer.end_epoch(START + MS, Ending::Exited).unwrap();
    assert_eq!(view(writer.get_mut()).samples, []);
}

#[test]
fn segments_cover_the_log_and_read_alone() {
    let log = [Model::new(1, 3).log, Model::new(2, 3).log].concat();
    let found = segments(Cursor::new(&log)).unwrap();
    let ids: Vec<_> = found
        .iter()
        .map(|s| (s.epoch.unwrap().run.0, s.epoch.unwrap().number, s.derived))
        .collect();
    assert_eq!(ids, [(1, 0, false), (1, 1, true), (2, 0, false), (2, 1, true)]);
    let parts: Vec<_> =
        found.iter().map(|s| &log[s.offset as usize..][..s.bytes as usize]).collect();
    assert_eq!(parts.concat(), log);
    assert_eq!(
        parts.iter().flat_map(|part| view(part).lines).collect::<Vec<_>>(),
        view(&log).lines
    );
}

#[test]
fn segments_finds_a_marker_that_straddles_two_reads() {
    let log = Model::new(1, 1).log;
    for junk in (256 << 10) - 36..=256 << 10 {
        let found = segments(Cursor::new([&vec![0; junk], &log[..]].concat())).unwrap();
        assert_eq!((found.len(), found[0].epoch, found[1].offset), (3, None, junk as u64));
    }
}

#[test]
fn the_heap_and_the_control_group_read_as_written() {
    let changes =
        [(3 << 20, 1 << 20), (0, -(1 << 19)), (u64::MAX, i64::MIN)].map(|(more, live)| {
            Event::Heap(new!(HeapChange {
                time_ns: START + MS,
                stack: StackId::CUT,
                allocated: more,
                samples: 3,
                live: live,
                live_samples: live.signum()
            }))
        });
    let cgroup = Some(new!(Cgroup { used: 5 << 20, limit: 8 << 20, millicores: 1500 }));
    let memory = Some(new!(Memory { anonymous: 1024, file_backed: 2048, heap: 4096 }));
    let ticks: Vec<_> = (1..)
        .zip([cgroup, cgroup, None])
        .map(|(n, cgroup)| {
            new!(Tick {
                time_ns: START + n * MS,
                memory: memory,
                cgroup: cgroup,
                minor_faults: n,
                major_faults: 2 * n,
                throttled_ns: 3 * n * MS
            })
        })
        .collect();
    // The first two share a unit, and the third has none.
    for changes in [&changes[..2], &changes[..]] {
        let mut writer = Writer::new(Vec::new()).unwrap();
        writer.start_epoch(EpochId::default(), &Process::default(), None, START).unwrap();
        changes.iter().for_each(|change| writer.event(change).unwrap());
        ticks.iter().for_each(|tick| writer.tick(tick).unwrap());
        writer.end_epoch(START + 9 * MS, Ending::Stopped).unwrap();
        let mut reader = Reader::new(Cursor::new(writer.into_inner()));
        let Some(Item::Batch(batch)) = reader.read().unwrap() else { panic!("no batch") };
        assert_eq!((&batch.events[..], &batch.ticks), (changes, &ticks));
    }
}
