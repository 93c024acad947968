//! The library's own path: open, filter, add up, and read the rows.

use crate::support::{Folder, Log, MS, batch_job};
use sprofile_merge::{Dimension, Keep, Logs, Measure, Query, ThreadState};
use std::collections::BTreeMap;

#[test]
fn a_row_says_what_it_stands_for() {
    let folder = batch_job();
    let logs = Logs::open([folder.path("d")]).unwrap();
    let mut query = Query::default();
    query.filter.contexts.push("feed".into());
    query.filter.states.push(ThreadState::Waiting);
    let profile = query.profile(&logs, Keep::ALL).unwrap();

    let ([row], catalog) = (&profile.rows[..], &profile.catalog) else { panic!("{profile:?}") };
    assert_eq!(row.totals.get(Measure::Wait), 1500 * MS);
    assert_eq!(row.totals, profile.total);
    assert_eq!(&*catalog.frames(row.stack).next().unwrap().function, "read");
    assert_eq!(catalog.values(row.context), [("file", "feed")]);
    assert_eq!(catalog.process(row.process).pid, 200);
    assert_eq!(&*catalog.thread(row.thread).name, "main");
    assert_eq!(&*catalog.activity(row.activity).syscall, "read");
}

#[test]
fn rows_are_named_by_dimension() {
    let folder = batch_job();
    let by = [Dimension::Process, "context:file".parse().unwrap()];
    let logs = Logs::open([folder.path("d/1")]).unwrap();
    let mut sums = BTreeMap::<String, u64>::new();
    Query::default().profile(&logs, Dimension::keep(&by)).unwrap().group(
        &by,
        |names, _, totals| {
            *sums.entry(names.join(" ")).or_default() += totals.get(Measure::Cpu) / MS;
        },
    );
    let expected = [("[no file]", 0), ("file=a.csv", 100), ("file=big.csv", 1500)];
    assert_eq!(sums, expected.map(|(file, ms)| (format!("job[100] {file}"), ms)).into());
}

#[test]
fn a_stack_is_one_row_whatever_ids_each_log_gives_it() {
    let stacks = ["m;a;b", "m;b;a", "m;a", "a;m", "m;a;b;b"];
    let log = |pid: u32| {
        let mut log = Log::new("job", pid);
        for at in (0..stacks.len()).map(|at| (at * pid as usize) % stacks.len()) {
            log.cpu(stacks[at], at as u64 + 1).starved(stacks[at], 1, 5).pass(0);
        }
        log.exit()
    };
    let folder = Folder::with(&[("d/1", &log(1)), ("d/2", &log(2)), ("d/4", &log(4))]);
    for threads in [1, 3] {
        let mut logs = Logs::open([folder.path("d")]).unwrap();
        logs.set_threads(threads);
        let profile = Query::default().profile(&logs, Keep::STACK).unwrap();
        assert_eq!(profile.rows.len(), stacks.len());
        for row in &profile.rows {
            let mut names = Vec::from_iter(profile.catalog.frames(row.stack).map(|f| &*f.function));
            names.reverse();
            let at = stacks.iter().position(|stack| *stack == names.join(";")).unwrap();
            let samples = 3 * (at as u64 + 2);
            assert_eq!(row.totals.samples(Measure::Cpu), samples);
            assert_eq!(row.totals.get(Measure::Wall), (10 * samples + 15) * MS);
        }
    }
}
