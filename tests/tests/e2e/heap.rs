use sprofile_format::{Ending, NoteKind};
use sprofile_tests::{Host, Outcome, Recording, Row, assert_near, merge_beside, sibling};

const HEAP: &str = env!("CARGO_BIN_EXE_heap");
const MIB: f64 = (1 << 20) as f64;

fn host(scenario: &str) -> Host {
    Host::new(HEAP, &[scenario])
}

fn allocated(log: &Recording, keep: impl Fn(&Row) -> bool) -> f64 {
    log.heap
        .iter()
        .filter(|(_, row, _)| keep(row))
        .map(|(.., change)| change.allocated as f64)
        .sum()
}

/// At the end of one epoch.
fn live_in(log: &Recording, epoch: usize, keep: impl Fn(&Row) -> bool) -> f64 {
    let rows = log.heap.iter().filter(|(number, row, _)| *number == epoch && keep(row));
    rows.map(|(.., change)| change.live).sum::<i64>() as f64
}

fn live(log: &Recording, keep: impl Fn(&Row) -> bool) -> f64 {
    live_in(log, log.epochs.len() - 1, keep)
}

fn merge(outcome: &Outcome, arguments: &[&str]) -> String {
    let mut command = merge_beside(HEAP);
    let output =
        command.args(arguments).arg("--no-symbols").args(&outcome.log.files).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn known_patterns() {
    let outcome = host("known_patterns").run();
    let log = &outcome.log;
    for name in ["tiny", "huge", "mixed", "zeroed", "growing", "kept", "handed"] {
        let (truth, context) = (outcome.number(name), format!("pattern={name}"));
        // Five standard deviations. Blocks far above the interval are always sampled.
        let error = if name == "huge" { 0.0 } else { 5.0 * (truth * 16384.0).sqrt() };
        let estimate = allocated(log, |row| row.within(&context));
        assert_near(name, estimate, truth, error);
        assert_eq!(
            live(log, |row| row.within(&context)),
            if name == "kept" { estimate } else { 0.0 }
        );
    }
    let brief = |row: &Row| row.thread == "brief" && row.calls("patterns::buffer");
    assert_eq!(live(log, |row| brief(row) && row.within("pattern=brief")), 5.0 * MIB);
    assert!(log.heap.iter().all(|(_, row, _)| row.is_whole()));
    assert_eq!(allocated(log, |row| row.thread.starts_with("sprofile")), 0.0);
    assert_eq!(log.ticks.last().unwrap().memory.unwrap().heap, live(log, |_| true) as u64 & !1023);
}

#[test]
fn real_workload() {
    let outcome = host("real_workload").run();
    let (truth, estimate) =
        (outcome.number("json"), allocated(&outcome.log, |row| row.within("pattern=json")));
    assert_near("bytes", estimate, truth, 0.03 * truth);
}

#[test]
fn each_rotated_file_has_the_live_heap_by_itself() {
    let mut running = host("rotated_files").spawn();
    running.until_printed("rotated");
    running.signal(libc::SIGKILL);
    let mut outcome = running.wait();
    let log = &outcome.log;
    assert_eq!((live(log, |row| row.within("kept")), log.ending()), (100.0 * MIB, Ending::Abrupt));
    assert_eq!(allocated(log, |row| row.within("kept")), 100.0 * MIB);
    let held = |outcome: &Outcome, at| {
        let folded =
            merge(outcome, &["--format", "folded", "-m", "live", "--by", "context", "--at", at]);
        let named = folded.lines().filter(|line| !line.starts_with("[no context]"));
        let mib = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap() >> 20;
        named.map(mib).filter(|&mib| mib > 0).collect::<Vec<_>>()
    };
    assert_eq!((held(&outcome, "end"), held(&outcome, "peak")), (vec![100], vec![40, 100]));
    outcome.log.files.drain(..outcome.log.files.len() - 1);
    assert_eq!((held(&outcome, "end"), held(&outcome, "peak")), (vec![100], vec![100]));
}

#[test]
fn gigabytes_a_second() {
    let outcome = host("gigabytes_a_second").run();
    let (log, passed) = (&outcome.log, outcome.number("passed"));
    let passing = |row: &Row| !row.within("held");
    let rows = log.heap.iter().filter(|(_, row, _)| passing(row)).count() as f64;
    // What is saved up for a burst, and then a few rows for each flush.
    assert!(rows < 8192.0 + 1000.0 * outcome.number("seconds"), "{rows} rows");
    let samples =
        log.heap.iter().filter(|(_, row, _)| passing(row)).map(|(.., change)| change.samples);
    assert!(f64::from(samples.sum::<u32>()) < 16_000.0 + 2000.0 * outcome.number("seconds"));
    let deviation = |keep: &dyn Fn(&Row) -> bool| {
        let changes = log.heap.iter().filter(|(_, row, change)| keep(row) && change.samples > 0);
        changes
            .map(|(.., c)| (c.allocated as f64).powi(2) / f64::from(c.samples))
            .sum::<f64>()
            .sqrt()
    };
    assert_near("passed", allocated(log, passing), passed, 5.0 * deviation(&passing));
    assert_near("held", live(log, |row| row.within("held")), 6e4 * MIB, 6e3 * MIB);
    assert!(log.notes_of(NoteKind::Loss).iter().all(|text| !text.contains("table")));
}

#[test]
fn an_end_near_the_limit_is_in_the_log_and_the_summary() {
    let mut running = host("near_the_limit").env("SPROFILE_CGROUP_DIR", ".").spawn();
    // The interval is an hour, so only urgent flushes get this far.
    let near = |tick: &sprofile_format::Tick| tick.cgroup.unwrap().used >= 198 << 20;
    running.until_logged(|log| log.ticks.iter().any(near));
    running.signal(libc::SIGKILL);
    let outcome = running.wait();
    let ticks = &outcome.log.ticks;
    assert!(ticks.len() < 100 && ticks.iter().map(|tick| tick.minor_faults).sum::<u64>() > 50);
    let memory = ticks.last().unwrap().memory.unwrap();
    assert!(memory.anonymous > 190 << 20 && memory.file_backed > 0);
    assert_near(
        "parts",
        (memory.anonymous + memory.file_backed) as f64,
        memory.resident as f64,
        MIB,
    );
    let summary = merge(&outcome, &["--hide", "^sprofile_tests::"]);
    for expected in ["at 99% of its", "big.csv", "near_the_limit", "throttled for 2.50 s"] {
        assert!(summary.contains(expected), "{expected}: {summary}");
    }
}

#[test]
fn every_allocation_sampled() {
    let log = host("every_allocation_sampled").env("START_BEFORE_MAIN", "1").run().log;
    assert_eq!(live(&log, |row| row.within("before main")), 64.0 * MIB);
    assert!(live(&log, |row| row.calls("AllocatesLast")) > 0.0);
    let panicking = log.heap.iter().filter(|(_, row, _)| row.within("panicking"));
    assert!(panicking.map(|(.., change)| change.samples).sum::<u32>() > 400);
}

#[test]
fn outside_a_run() {
    let log = host("outside_a_run").run().log;
    let epoch = |service| log.epochs.iter().position(|epoch| epoch.0.service == service).unwrap();
    for context in ["before start", "paused", "child", "after stop"] {
        assert_eq!(allocated(&log, |row| row.within(context)), 0.0, "{context}");
    }
    assert_eq!(live_in(&log, epoch("first"), |row| row.within("at once")), 64.0 * MIB);
    assert_eq!(live_in(&log, epoch("first"), |row| row.within("freed")), 0.0);
    assert_near("first", live_in(&log, epoch("first"), |_| true), 128.0 * MIB, 4.0 * MIB);
    assert_near("second", live_in(&log, epoch("second"), |_| true), 64.0 * MIB, 4.0 * MIB);
}

#[test]
fn full_lanes_lose_stacks_but_no_bytes() {
    let log = host("crowded_lanes").run().log;
    let blocks = |bytes: f64| (bytes / (1u64 << 46) as f64).round();
    assert_eq!(
        (blocks(allocated(&log, |_| true)), blocks(live(&log, |_| true))),
        (18_000.0, 1000.0)
    );
    assert!(
        allocated(&log, |row| row.calls("[lost]")) > 0.0
            && !log.notes_of(NoteKind::Loss).is_empty()
    );
}

#[test]
fn failed_realloc() {
    let log = host("failed_realloc").run().log;
    let stays = |row: &Row| row.within("stays") && row.calls("Block");
    assert_eq!((allocated(&log, stays), live(&log, stays)), (64.0 * MIB, 64.0 * MIB));
}

/// Kills an example once it has printed `cue`, and gives `sprofile-merge memory` as text and JSON.
/// An empty `interval` leaves it its own.
fn diagnose(example: &str, interval: &str, cue: &str) -> (String, serde_json::Value) {
    let mut running =
        Host::new(sibling(HEAP, example), &[]).env("SPROFILE_INTERVAL", interval).spawn();
    running.until_printed(cue);
    running.signal(libc::SIGKILL);
    let outcome = running.wait();
    (
        merge(&outcome, &["memory"]),
        serde_json::from_str(&merge(&outcome, &["memory", "--json"])).unwrap(),
    )
}

#[test]
fn a_slow_leak_is_diagnosed_after_a_kill() {
    // At 1 s, an unoptimised recorder passes its CPU budget, and ticks too seldom for so short a run.
    let (text, report) = diagnose("leak", "25ms", "round 400");
    let suspects = report["suspects"].as_array().unwrap();
    assert_eq!(suspects.len(), 1, "{text}");
    assert_eq!(suspects[0]["function"], "leak::remember_rejected", "{text}");
    assert_eq!(suspects[0]["contexts"][0], "feed=partner.csv", "{text}");
    let named = |line: &str| {
        line.starts_with('!') && line.contains("remember_rejected") && line.contains("partner.csv")
    };
    assert!(text.lines().any(named), "{text}");
}

#[test]
fn a_brief_balloon_is_diagnosed_after_a_kill() {
    for cue in ["poster.img is at its largest", "poster.img is done"] {
        let (text, _) = diagnose("balloon", "", cue);
        let named = |line: &str| {
            line.starts_with('!') && line.contains("balloon::decode") && line.contains("poster.img")
        };
        assert!(text.lines().any(named), "{cue}: {text}");
    }
}

#[test]
fn a_heap_tracer_keeps_its_data_and_we_keep_ours() {
    let log =
        sprofile_tests::Host::new(env!("CARGO_BIN_EXE_heap"), &["traces_to_a_file"]).run().log;
    assert!(log.cpu_samples().count() > 0);
}
