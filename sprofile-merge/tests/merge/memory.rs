//! The measures `alloc` and `live`, on a heap whose history is known.

use crate::support::{Folder, Log, MS, RUNNING, assert_has, columns};
use sprofile_format::{Event, HeapChange};

pub fn change(log: &mut Log, (context, stack): (&str, &str), allocated: u64, live: i64) {
    let (place, mut change) = (log.context(context).sample(stack, RUNNING), HeapChange::default());
    (change.time_ns, change.thread) = (log.now_ms * MS, place.thread);
    (change.stack, change.context) = (place.stack, place.context);
    (change.allocated, change.samples) = (allocated, u32::from(allocated > 0));
    (change.live, change.live_samples) = (live, live.signum());
    log.writer.event(&Event::Heap(change)).unwrap();
}

/// Two files. `keep` holds 100 from 1 s on; `burst` holds 900 from 3 s to 4 s; `late` holds 5 from 6 s.
fn logs() -> Folder {
    let (keep, burst) =
        (("file=a", "main;keep;alloc::raw_vec::finish_grow"), ("file=b", "main;burst"));
    let mut log = Log::new("api", 7);
    change(log.pass(1000), keep, 100, 100);
    change(log.pass(2000), burst, 900, 900);
    change(log.pass(1000), burst, 0, -900);
    let first = log.pass(1000).rotate();
    change(&mut log, keep, 0, 100);
    change(log.pass(1000), ("file=b", "main;late"), 70, 5);
    let second = log.pass(1000).flushed();
    Folder::with(&[("a", &first), ("b", &second)])
}

fn folded(folder: &Folder, args: &str) -> String {
    folder.out(&format!("--format folded {args}")).replace("main;", "").trim().replace('\n', ", ")
}

#[test]
fn live_is_taken_once_at_the_chosen_moment() {
    let folder = logs();
    for (args, expected) in [
        ("a b -m alloc", "burst 900, keep 100, late 70"),
        ("a b -m alloc --from 2s --to 5s", "burst 900"),
        ("a b -m live", "keep 100, late 5"),
        ("a -m live", "keep 100"),
        ("b -m live", "keep 100, late 5"),
        ("a b -m live --to 3500ms", "burst 900, keep 100"),
        ("a b -m live --to 5s", "keep 100"),
        ("a b -m live --to 5001ms", "keep 100"),
        ("a b -m live --from 6500ms", "keep 100, late 5"),
        ("a b -m live --at 3s", "burst 900, keep 100"),
        ("a b -m live --at peak", "burst 900, keep 100"),
        ("a b -m live --at peak --from 3500ms", "burst 900, keep 100"),
        ("a b -m live --at peak --from 4s", "keep 100, late 5"),
        ("a b -m live --at peak --context file=a --by state", "running;keep 100"),
        ("a b -m live --state waiting", ""),
    ] {
        assert_eq!(folded(&folder, args), expected, "{args}");
    }
}

#[test]
fn a_rewritten_log_keeps_the_heap() {
    let folder = logs();
    for (how, live, peak) in [
        ("--from 3500ms", "keep 100, late 5", "burst 900, keep 100"),
        ("--from 2s --to 3500ms", "burst 900, keep 100", "burst 900, keep 100"),
        ("--hide keep|late|burst", "main 105", "main 1000"),
        ("--resolution 1h", "keep 100, late 5", "keep 100, late 5"),
    ] {
        folder.out(&format!("a b -o out.sprof {how}"));
        assert_eq!(folded(&folder, "out.sprof -m live"), live, "{how}");
        assert_eq!(folded(&folder, "out.sprof -m live --at peak"), peak, "{how}");
    }
}

#[test]
fn every_view_and_export_has_the_bytes() {
    let folder = logs();
    for (measure, total) in [("alloc", 1070), ("live", 105)] {
        for view in ["", "top", "tree", "contexts"] {
            assert_eq!(folder.json(&format!("{view} a b -m {measure}"))["total"], total, "{view}");
        }
        let threads = folder.json(&format!("threads a b -m {measure}"));
        assert_eq!(threads["rows"][0][format!("{measure}_bytes")], total);
        assert!(folder.out(&format!("diff a b -m {measure}")).contains("late"));
        assert!(folder.out(&format!("a b -m {measure} --format svg")).contains("late"));

        folder.out(&format!("a b -m {measure} -o out.parquet"));
        use parquet::file::reader::SerializedFileReader;
        let rows = SerializedFileReader::try_from(folder.path("out.parquet").as_path()).unwrap();
        let column = format!("{measure}_bytes");
        let bytes = |row: parquet::record::Row| {
            let mut fields = row.get_column_iter();
            fields.find(|field| *field.0 == column).unwrap().1.to_string().parse::<u64>().unwrap()
        };
        assert_eq!(rows.into_iter().flatten().map(bytes).sum::<u64>(), total);
    }
    let report = folder.json("memory a b");
    assert_eq!(
        (&report["held"]["bytes"], &report["allocated"]["bytes"]),
        (&105.into(), &1070.into())
    );
    assert_eq!(report["held_at_peak"]["functions"][0]["contexts"][0], "file=b");
}

#[test]
fn without_the_allocator_it_shows_what_it_has_and_how_to_get_more() {
    let folder = Folder::with(&[("a", &Log::new("api", 7).cpu("main", 5).exit())]);
    assert!(folder.out("memory a").contains("8.00 MiB"));
    for args in ["memory a", "top a -m live"] {
        assert!(folder.out(args).contains("sprofile::Allocator::system()"), "{args}");
    }
}

#[test]
fn rates_leave_out_the_time_between_runs() {
    let run = |pid, hours: u64| {
        let mut log = Log::with("job", pid, |process| process.started_ns += hours * 3_600_000 * MS);
        change(log.cpu("main", 200), ("", "main"), 200 << 20, 0);
        log.exit()
    };
    let folder = Folder::with(&[("a", &run(1, 0)), ("b", &run(2, 0)), ("c", &run(3, 5))]);
    let text = folder.out("memory a c");
    assert_has(&text, &["Allocated, at 100 MiB/s"]);
    assert_eq!(text.matches("100 MiB/s").count(), 3, "in both rows of the curve too:\n{text}");
    // Processes side by side add up.
    assert_has(&folder.out("memory a b c"), &["Allocated, at 150 MiB/s", "200 MiB/s"]);
    let text = folder.out("timeline a c");
    assert_eq!(text.matches(" 1.00 ").count(), 2, "one thread ran all through each:\n{text}");
}

#[test]
fn the_profilers_share_leaves_out_missing_history() {
    let mut log = Log::new("job", 1);
    let [first, _, third] = [100, 1000, 100].map(|ticks| log.cpu("main", ticks).rotate());
    let summary = Folder::with(&[("a", &first), ("c", &third)]).json("a c");
    // Each tick of 10 ms costs 10 µs.
    assert_eq!(summary["profiler_share"], 0.001);
}

#[test]
fn a_rotation_is_no_gap() {
    let mut log = Log::new("job", 1);
    let [first, second] = [(); 2].map(|()| log.pass(1000).rotate());
    let timeline = Folder::with(&[("a", &first), ("b", &second)]).json("timeline a b --step 1s");
    assert_eq!(columns(&timeline["rows"], "/covered_ns"), ["1000", "1000"]);
}
