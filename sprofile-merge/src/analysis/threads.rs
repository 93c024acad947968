//! Time by thread or pool.

use super::caveats;
use super::figures::{self, Scope, Tally, Times};
use crate::{
    Epoch, Error, FrameRef, HeapSample, Logs, Measure, Merge, Pending, Query, Scan, Sink, TaskTime,
    Thread, ThreadRef, Totals,
};
use foldhash::HashMap;
use serde::Serialize;
use sprofile_format::{Event, Sample};
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Add up the threads of a service whose names differ only in a number
    #[arg(long, alias = "pool")]
    pools: bool,
    /// What to rank by: cpu, ready, wait, wall, alloc, live, awaiting or queued
    #[arg(short, long, default_value = "cpu")]
    measure: Measure,
    /// How many rows; 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 30)]
    top: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Switches {
    pub voluntary: u64,
    pub involuntary: u64,
}

impl Switches {
    fn fields<S: serde::Serializer>(switches: &Option<Self>, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map([
            ("voluntary_switches", switches.map(|counts| counts.voluntary)),
            ("involuntary_switches", switches.map(|counts| counts.involuntary)),
        ])
    }
}

impl Merge for Switches {
    fn merge(&mut self, other: Self) {
        self.voluntary = self.voluntary.saturating_add(other.voluntary);
        self.involuntary = self.involuntary.saturating_add(other.involuntary);
    }
}

#[derive(Default)]
struct Gather {
    /// Whether pending tasks count, as the time of no thread.
    has_tasks: bool,
    /// By thread and start function.
    times: HashMap<(ThreadRef, Option<FrameRef>), Totals>,
    switches: HashMap<ThreadRef, Switches>,
}

impl Sink for Gather {
    fn sample(&mut self, sample: &Sample, epoch: &mut Epoch<'_>) {
        let start = epoch.catalog().entry(epoch.stack(sample.stack));
        self.times.entry((epoch.thread(sample.thread), start)).or_default().record(sample);
    }

    fn heap(&mut self, heap: &HeapSample, epoch: &mut Epoch<'_>) {
        let start = epoch.catalog().entry(epoch.stack(heap.sample.stack));
        self.times.entry((epoch.thread(heap.sample.thread), start)).or_default().record_heap(heap);
    }

    fn event(&mut self, event: &Event, epoch: &mut Epoch<'_>) {
        if let Event::Thread(update) = event {
            let (voluntary, involuntary) = (update.voluntary_switches, update.involuntary_switches);
            let sum = self.switches.entry(epoch.thread(update.thread)).or_default();
            sum.merge(Switches { voluntary, involuntary });
        } else if let (Event::Task(task), true) = (event, self.has_tasks) {
            for part in TaskTime::of(task) {
                let thread = epoch.thread(part.sample.thread);
                self.times.entry((thread, None)).or_default().record_task(&part);
            }
        }
    }
}

impl Merge for Gather {
    fn merge(&mut self, other: Self) {
        self.times.merge(other.times);
        self.switches.merge(other.switches);
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct ThreadRow {
    /// A pool's is its service.
    pub process: String,
    #[serde(rename = "thread")]
    pub name: String,
    /// Absent for a pool.
    pub tid: Option<u32>,
    pub threads: u64,
    /// The outermost of the user's own functions, in which it spent the most time.
    pub start_function: Option<String>,
    #[serde(flatten)]
    pub times: Times,
    /// Only with a measure of pending time, for the row of no thread.
    #[serde(flatten)]
    pub pending: Option<Pending>,
    /// The most time waiting for a core that one sample stood for.
    pub worst_ready_ns: Option<u64>,
    /// Absent if the log has no count.
    #[serde(flatten, serialize_with = "Switches::fields")]
    pub switches: Option<Switches>,
}

#[derive(Default)]
struct Group<'a> {
    totals: Totals,
    starts: Tally<&'a str>,
    switches: Option<Switches>,
    threads: u64,
    tid: u32,
    ready_known: bool,
}

#[derive(Debug, Serialize)]
pub(crate) struct Threads {
    pub scope: Scope,
    pub rows: Vec<ThreadRow>,
    pub omitted: usize,
    pub caveats: Vec<String>,
}

impl Threads {
    pub fn new(logs: &Logs, query: &Query, options: &Options) -> Result<Self, Error> {
        let gather = || Gather { has_tasks: options.measure.is_pending(), ..Gather::default() };
        let Scan { sink, catalog, overview, .. } = query.scan(logs, gather)?;
        // A renamed thread is one thread, under the name that it had last.
        let identity = |thread: &Thread| (catalog.process(thread.process).run, thread.serial);
        let mut latest = HashMap::<_, (u64, &Thread)>::default();
        for (&(thread, _), totals) in &sink.times {
            let thread = catalog.thread(thread);
            let known = latest.entry(identity(thread)).or_insert((totals.last_ns, thread));
            if (totals.last_ns, &thread.name) > (known.0, &known.1.name) {
                *known = (totals.last_ns, thread);
            }
        }
        let key = |thread: &Thread| {
            let (_, thread) = latest.get(&identity(thread))?;
            let process = catalog.process(thread.process);
            Some(match options.pools {
                true => (process.service.as_str(), 0, thread.pool()),
                false => (overview.name(process), thread.serial, thread.name.to_string()),
            })
        };

        let mut groups = BTreeMap::<_, Group<'_>>::new();
        for (_, thread) in latest.values() {
            let group = groups.entry(key(thread)).or_default();
            let run = overview.run(identity(thread).0);
            (group.threads, group.tid) =
                (group.threads + u64::from(thread.serial != 0), thread.tid);
            group.ready_known |= run.is_none_or(|run| run.knows_ready());
        }
        for (&(thread, start), totals) in &sink.times {
            let group = groups.entry(key(catalog.thread(thread))).or_default();
            group.totals += totals;
            if let Some(start) = start {
                group.starts.add(&catalog.frame(start).function, totals.get(Measure::Wall).max(1));
            }
        }
        for (&thread, &switches) in &sink.switches {
            if let Some(group) = groups.get_mut(&key(catalog.thread(thread))) {
                group.switches.get_or_insert_default().merge(switches);
            }
        }

        let mut groups: Vec<_> = groups.into_iter().filter_map(|(k, g)| Some((k?, g))).collect();
        let size = |totals: &Totals| (totals.get(options.measure), totals.get(Measure::Wall));
        groups.sort_by_key(|(_, group)| Reverse(size(&group.totals)));
        let omitted = figures::keep_top(&mut groups, options.top);
        let rows = groups.into_iter().map(|((process, serial, name), group)| ThreadRow {
            process: process.into(),
            name,
            tid: (serial != 0).then_some(group.tid),
            threads: group.threads,
            start_function: group.starts.greatest().map(|(name, _)| name.to_string()),
            times: Times::new(&group.totals, group.ready_known),
            pending: Some(Pending::of(&group.totals)).filter(|it| it.total_ns() > 0),
            worst_ready_ns: Some(group.totals.longest_ready_ns)
                .filter(|_| group.ready_known && group.threads > 0),
            switches: group.switches,
        });
        let (scope, caveats) = (Scope::new(&overview), caveats::of_runs(&overview));
        Ok(Self { scope, rows: rows.collect(), omitted, caveats })
    }
}
