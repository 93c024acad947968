//! Every thread at one instant, and what may be holding them up.

pub(super) mod latest;

use super::figures::{self, Scope, Time, blame};
use super::{Page, Report, Tone, caveats};
use crate::{Catalog, Error, Logs, Moment, Query, Run, Scan, ThreadState, WaitKind, text};
use latest::{Latest, Scene, Sighting};
use serde::Serialize;
use sprofile_format::{Ending, SnapshotReason, State};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Show the threads at this time instead of at each log's end
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, conflicts_with = "to")]
    at: Option<Moment>,
    /// Show the last snapshot that was asked for, or a panic's; with --at, the last by then
    #[arg(long)]
    snapshot: bool,
    /// How many processes, the likeliest to be stuck first; 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 5)]
    top: usize,
}

#[derive(Debug, Serialize)]
struct ThreadRow {
    name: String,
    tid: u32,
    context: Vec<String>,
    /// How long it has been blocked without running, at least; absent if it is not blocked.
    stuck_ns: Option<u64>,
    futex: Option<String>,
    last_seen: Time,
}

/// Threads with the same stack and state.
#[derive(Debug, Serialize)]
struct Group {
    state: &'static str,
    kind: Option<WaitKind>,
    syscall: Option<String>,
    function: String,
    /// Innermost first, with files and lines where known.
    stack: Vec<String>,
    threads: Vec<ThreadRow>,
}

/// The threads that wait at one address.
#[derive(Debug, Serialize)]
struct Lock {
    address: String,
    kind: WaitKind,
    tids: Vec<u32>,
    #[serde(skip)]
    names: Vec<String>,
}

#[derive(Debug, Serialize)]
struct ProcessScene {
    process: String,
    time: Time,
    ending: &'static str,
    snapshot: Option<String>,
    /// Whether several threads have long been waiting for different locks.
    possible_deadlock: bool,
    diagnosis: Option<String>,
    locks: Vec<Lock>,
    groups: Vec<Group>,
    #[serde(skip)]
    interval_ns: u64,
}

fn group(catalog: &Catalog, sightings: &[Sighting]) -> Vec<Group> {
    let mut groups = BTreeMap::<_, Vec<ThreadRow>>::new();
    for seen in sightings {
        let (activity, thread) = (catalog.activity(seen.activity), catalog.thread(seen.thread));
        let state = match seen.stuck_ns {
            Some(_) => ThreadState::blocked(activity.state),
            None if activity.state == State::Ready => ThreadState::Ready,
            None => ThreadState::Running,
        };
        let kind = seen.stuck_ns.map(|_| catalog.wait_kind(seen.stack, seen.activity));
        let stack = catalog.frames(seen.stack).map(|frame| match frame.line {
            0 => frame.function.to_string(),
            line => format!("{} at {}:{line}", frame.function, frame.file),
        });
        let function = &blame(catalog, seen.stack).function;
        let key = (kind, state.name(), &activity.syscall, function, stack.collect::<Vec<_>>());
        groups.entry(key).or_default().push(ThreadRow {
            name: thread.name.to_string(),
            tid: thread.tid,
            context: catalog.context_names(seen.context),
            stuck_ns: seen.stuck_ns,
            futex: seen.futex.map(|address| format!("{address:#x}")),
            last_seen: Time(seen.time_ns),
        });
    }
    let mut all = Vec::new();
    for ((kind, state, syscall, function, stack), mut threads) in groups {
        threads.sort_by_key(|thread| (thread.context.is_empty(), Reverse(thread.stuck_ns)));
        let syscall = (!syscall.is_empty()).then(|| syscall.to_string());
        all.push(Group { state, kind, syscall, function: function.to_string(), stack, threads });
    }
    // Locks first, then whatever has work in hand.
    all.sort_by_key(|Group { kind, threads, .. }| {
        let resting = threads[0].context.is_empty() && kind.is_some();
        (*kind != Some(WaitKind::Lock), resting, *kind, Reverse(threads[0].stuck_ns))
    });
    all
}

fn locks(groups: &[Group]) -> Vec<Lock> {
    let mut locks = BTreeMap::new();
    for group in groups {
        for thread in &group.threads {
            let (Some(address), Some(kind)) = (&thread.futex, group.kind) else { continue };
            let new = || Lock { address: address.clone(), kind, tids: vec![], names: vec![] };
            let lock = locks.entry(address).or_insert_with(new);
            lock.tids.push(thread.tid);
            lock.names.push(thread.name.clone());
        }
    }
    let notable = |lock: &Lock| lock.kind == WaitKind::Lock || lock.tids.len() > 1;
    let mut locks: Vec<_> = locks.into_values().filter(notable).collect();
    locks.sort_by_key(|lock| (lock.kind, Reverse(lock.tids.len())));
    locks
}

/// Whether it may be a deadlock, and what to say. A log does not show who holds an ordinary lock.
fn diagnose(groups: &[Group], interval_ns: u64) -> (bool, Option<String>) {
    let long_ns = interval_ns.saturating_mul(2).max(500_000_000);
    let on_locks = groups.iter().filter(|group| group.kind == Some(WaitKind::Lock));
    let stuck: Vec<_> = on_locks
        .flat_map(|group| group.threads.iter().map(move |thread| (group, thread)))
        .filter(|(_, thread)| thread.stuck_ns >= Some(long_ns))
        .collect();
    let Some(least_ns) = stuck.iter().filter_map(|(_, thread)| thread.stuck_ns).min() else {
        return (false, None);
    };
    let locks = BTreeSet::from_iter(stuck.iter().map(|(_, thread)| &thread.futex)).len();
    let functions = BTreeSet::from_iter(stuck.iter().map(|(group, _)| group.function.clone()));
    let (threads, functions) = (text::count(stuck.len() as u64, "thread"), some(functions, 4));
    let waited = format!("{threads} blocked for {} or more", text::duration(least_ns));
    let text = if locks > 1 {
        format!(
            "Possible deadlock: {waited} on {locks} different locks, in {functions}. Check \
             whether each holds a lock that another wants."
        )
    } else {
        format!(
            "{waited} on one lock, in {functions}. Its holder is another thread below, or one \
             that is taking it twice."
        )
    };
    (locks > 1, Some(text))
}

/// The first few names, and how many more there are.
fn some(names: impl IntoIterator<Item = String>, shown: usize) -> String {
    let mut names = Vec::from_iter(names);
    match figures::keep_top(&mut names, shown) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

impl ProcessScene {
    fn new(run: &Run, scene: &Scene, catalog: &Catalog) -> Self {
        let groups = group(catalog, &scene.threads);
        let (possible_deadlock, diagnosis) = diagnose(&groups, run.header.interval_ns);
        let snapshot = scene.snapshot.as_ref().map(|snapshot| match snapshot.reason {
            SnapshotReason::Start => "at start".into(),
            SnapshotReason::Stop => "at stop".into(),
            SnapshotReason::Panic => format!("of a panic: {}", snapshot.message),
            _ => "on request".into(),
        });
        Self {
            process: run.name.clone(),
            time: Time(scene.snapshot.as_ref().map_or(run.span().to_ns, |taken| taken.time_ns)),
            ending: figures::ending(run),
            snapshot,
            possible_deadlock,
            diagnosis,
            locks: locks(&groups),
            groups,
            interval_ns: run.header.interval_ns,
        }
    }

    fn render(&self, page: &mut Page) {
        let when = match (&self.snapshot, self.ending) {
            (Some(reason), _) => format!(", in a snapshot {reason}"),
            (None, "running") => ", still running".into(),
            (None, "abrupt") => ", where its log ends abruptly".into(),
            (None, "continues") => String::new(),
            (None, _) => ", as recording ended".into(),
        };
        let threads = self.groups.iter().map(|group| group.threads.len() as u64).sum();
        let (time, threads) = (text::date_time(self.time.0), text::count(threads, "thread"));
        page.heading(&format!("{} at {time}{when}: {threads}", self.process));
        self.diagnosis.iter().for_each(|diagnosis| page.item(Tone::Alert, "! ", diagnosis));
        for Lock { address, kind, names, .. } in &self.locks {
            let (kind, names) = (kind.name(), some(names.iter().cloned(), 6));
            page.item(Tone::Plain, "  ", &format!("{kind} {address} is awaited by {names}"));
        }
        self.groups.iter().for_each(|group| self.render_group(group, page));
    }

    fn render_group(&self, group: &Group, page: &mut Page) {
        const THREADS: usize = 6;
        const FRAMES: usize = 40;
        let what = match (group.kind, &group.syscall) {
            (None, _) => group.state.into(),
            (Some(kind), None) => format!("blocked ({})", kind.name()),
            (Some(kind), Some(call)) => format!("blocked ({}, {call})", kind.name()),
        };
        let threads = text::count(group.threads.len() as u64, "thread");
        page.heading(&format!("{threads} {what} in {}", group.function));
        for thread in group.threads.iter().take(THREADS) {
            let age_ns = self.time.0.saturating_sub(thread.last_seen.0);
            let stale = age_ns > self.interval_ns.saturating_mul(4);
            let facts = [
                Some(format!("{} (tid {})", thread.name, thread.tid)),
                thread
                    .stuck_ns
                    .filter(|&ns| ns > 0)
                    .map(|ns| format!("for {}", text::duration(ns))),
                thread.futex.as_ref().map(|address| format!("on {address}")),
                (!thread.context.is_empty())
                    .then(|| format!("in {}", figures::path(&thread.context))),
                stale.then(|| format!("(last seen {} earlier)", text::duration(age_ns))),
            ];
            page.item(Tone::Plain, "  ", &Vec::from_iter(facts.into_iter().flatten()).join(" "));
        }
        if group.threads.len() > THREADS {
            page.item(Tone::Faint, "  ", &format!("and {} more", group.threads.len() - THREADS));
        }
        for frame in group.stack.iter().take(FRAMES) {
            let tone = if frame.starts_with(&group.function) { Tone::Plain } else { Tone::Faint };
            page.name(tone, "      ", frame);
        }
        if group.stack.len() > FRAMES {
            let rest = format!("and {} more; --json has them", group.stack.len() - FRAMES);
            page.name(Tone::Faint, "      ", &rest);
        }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Hang {
    scope: Scope,
    processes: Vec<ProcessScene>,
    omitted: usize,
    caveats: Vec<String>,
}

impl Hang {
    pub fn new(logs: &Logs, query: &Query, options: &Options) -> Result<Self, Error> {
        let mut query = query.clone();
        let at_ns = options.at.as_ref().map(|at| at.resolve(|| query.filter.extent(logs), None));
        if let Some(at_ns) = at_ns {
            // The range leaves its end out, and the instant itself is wanted.
            query.filter.to = Some(Moment::from_unix_ns(at_ns.saturating_add(1_000_000)));
        }
        let Scan { sink, catalog, overview, .. } =
            query.scan(logs, || Latest::new(options.snapshot))?;
        let mut runs: Vec<_> = overview.runs.iter().collect();
        if let Some(at_ns) = at_ns.filter(|_| !options.snapshot) {
            runs.retain(|run| run.live || run.span().to_ns >= at_ns);
        }
        runs.sort_by_key(|run| {
            (!run.live, run.ending != Ending::Abrupt, Reverse(run.span().to_ns))
        });
        let scene =
            |run: &Run| Some(ProcessScene::new(run, sink.scenes.get(&run.process.run)?, &catalog));
        let mut processes: Vec<_> = runs.into_iter().filter_map(scene).collect();
        processes.sort_by_key(|scene| (!scene.possible_deadlock, scene.diagnosis.is_none()));
        if processes.is_empty() && !overview.runs.is_empty() {
            let what = if options.snapshot { "snapshot" } else { "thread" };
            let when = at_ns.map(|at| format!(" at {}", text::date_time(at))).unwrap_or_default();
            let covered = text::period(query.filter.extent(logs));
            logs.advise(format!("the logs show no {what}{when}; they cover {covered}"));
        }
        let omitted = figures::keep_top(&mut processes, options.top);
        let (scope, caveats) = (Scope::new(&overview), caveats::of_runs(&overview));
        Ok(Self { scope, processes, omitted, caveats })
    }
}

impl Report for Hang {
    fn render(&self, page: &mut Page) {
        self.scope.render(page);
        self.processes.iter().for_each(|process| process.render(page));
        if self.omitted > 0 {
            page.gap();
        }
        figures::more(page, self.omitted, "process");
        caveats::render(&self.caveats, page);
    }
}
