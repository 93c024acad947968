//! The processes and lanes that the page lists.

use super::cells::Fold;
use super::columns::Columns;
use super::series::{History, Point};
use crate::filter::matching;
use crate::{Catalog, Overview, Run, Span, Thread, ThreadRef};
use foldhash::HashMap;
use serde::Serialize;
use sprofile_format::RunId;
use std::collections::{BTreeMap, BTreeSet};

/// JavaScript's unit of time, and the finest that logs keep.
pub(super) fn ms(ns: u64) -> u64 {
    ns / 1_000_000
}

#[derive(Serialize)]
pub(super) struct ProcessInfo<'a> {
    id: String,
    name: &'a str,
    service: &'a str,
    host: &'a str,
    tags: &'a [(String, String)],
    interval: f64,
    from: u64,
    to: u64,
    ending: &'static str,
    gaps: Vec<[u64; 2]>,
    losses: Vec<(u64, u64)>,
    panics: Vec<(u64, &'a str)>,
    /// Its points are for this many buckets, from `first`.
    points: u32,
    first: u32,
}

fn gaps(run: &Run, history: &History) -> Vec<[u64; 2]> {
    let epochs = Vec::from_iter(&run.epochs);
    let missing = epochs.windows(2).filter(|pair| pair[1].0 - pair[0].0 > 1);
    let missing = missing.map(|pair| Span::new(pair[0].1.to_ns, pair[1].1.from_ns));
    let gaps = Span::join(missing.chain(history.gaps.iter().copied()), 0);
    gaps.iter().map(|gap| [ms(gap.from_ns), ms(gap.to_ns)]).collect()
}

/// Describes each run, and adds its points to `columns`.
pub(super) fn processes<'a>(
    overview: &'a Overview,
    histories: &HashMap<RunId, History>,
    shift: u32,
    columns: &mut Columns,
) -> Vec<ProcessInfo<'a>> {
    let (mut all, nothing) = (Vec::<Point>::new(), History::default());
    let describe = |run: &'a Run| {
        let history = histories.get(&run.process.run).unwrap_or(&nothing);
        let first = history.points.keys().next().map_or(0, |bucket| bucket >> shift);
        let base = all.len();
        for (bucket, &point) in &history.points {
            let at = base + ((bucket >> shift) - first) as usize;
            all.resize(at + 1, Point::default());
            all[at].merge(point);
        }
        ProcessInfo {
            id: run.process.run.to_string(),
            name: &run.name,
            service: &run.process.service,
            host: &run.process.host,
            tags: &run.process.tags,
            interval: run.header.interval_ns as f64 / 1e6,
            from: ms(run.span().from_ns),
            to: ms(run.span().to_ns),
            ending: crate::analysis::figures::ending(run),
            gaps: gaps(run, history),
            losses: history.losses.iter().map(|&(at, lost)| (ms(at), lost)).collect(),
            panics: run.panics.iter().map(|(at, message)| (ms(*at), message.as_str())).collect(),
            points: (all.len() - base) as u32,
            first,
        }
    };
    let processes = overview.runs.iter().map(describe).collect();
    columns.amounts("points.cpu", all.iter().map(|point| point.cpu_ns));
    columns.amounts("points.resident", all.iter().map(|point| point.resident));
    processes
}

/// The names, such as `worker-*`, that the page offers for like threads.
pub(in crate::viewer) struct Pools(BTreeSet<String>);

impl Pools {
    pub fn new(catalog: &Catalog) -> Self {
        Self(catalog.all_threads().map(Thread::pool).filter(|pool| pool.contains('*')).collect())
    }

    /// Those that `--thread` would take a thread by, which can be more than its own.
    pub fn matching(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|pool| matching::whole(pool, name)).cloned().collect()
    }
}

/// A thread, or threads that were folded together.
#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lane<'a> {
    process: usize,
    pool: String,
    /// 0 if it is not one thread.
    tid: u32,
    name: &'a str,
    #[serde(skip)]
    serial: u32,
    threads: usize,
    /// The pools that match it.
    within: Vec<String>,
}

/// The lanes by process and pool, and the number of each.
pub(super) fn lanes<'a>(
    members: &HashMap<ThreadRef, Vec<ThreadRef>>,
    fold: Fold,
    catalog: &'a Catalog,
    overview: &Overview,
) -> (Vec<Lane<'a>>, HashMap<ThreadRef, u32>) {
    let places: HashMap<_, _> = overview.runs.iter().map(|run| run.process.run).zip(0..).collect();
    let pools = Pools::new(catalog);
    let describe = |(&id, threads): (&ThreadRef, &Vec<ThreadRef>)| {
        let alone = threads.len() == 1 && fold != Fold::Process;
        let thread = catalog.thread(if alone { threads[0] } else { id });
        let process = *places.get(&catalog.process(thread.process).run)?;
        let (pool, tid, name, serial) = (thread.pool(), thread.tid, &*thread.name, thread.serial);
        let within = pools.matching(name);
        Some((Lane { process, pool, tid, name, serial, threads: threads.len(), within }, id))
    };
    let (mut lanes, mut numbers) = (BTreeMap::<_, Vec<_>>::new(), HashMap::default());
    for (lane, id) in members.iter().filter_map(describe) {
        // An epoch that lost its header has a process of its own in the catalog, but the same run.
        lanes.entry(lane).or_default().push(id);
    }
    for (ids, number) in lanes.values().zip(0..) {
        numbers.extend(ids.iter().map(|&id| (id, number)));
    }
    (lanes.into_keys().collect(), numbers)
}
