//! Every thread at one instant, and what may be holding them up.

pub(super) mod groups;
mod holders;
pub(super) mod latest;

use super::figures::{self, Scope, Time};
use super::{Page, Report, Tone, caveats};
use crate::work::gather::Locks;
use crate::{At, Catalog, Error, Logs, Moment, Query, Run, Scan, text};
use crate::{LockWait, WaitKind};
use groups::{Call, Group, Lock, diagnose, group, locks, some};
use holders::Holders;
use latest::{Latest, Scene};
use serde::Serialize;
use sprofile_format::{Ending, SnapshotReason};
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Show the last snapshot that was asked for, or a panic's; with --at, the last by then
    #[arg(long)]
    snapshot: bool,
    /// How many processes, the likeliest to be stuck first; 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 5)]
    top: usize,
}

impl Options {
    /// As for `hang --snapshot`.
    #[cfg(target_os = "linux")]
    pub fn snapshot() -> Self {
        Self { snapshot: true, top: 0 }
    }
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
    #[serde(flatten)]
    holders: Holders,
    locks: Vec<Lock>,
    groups: Vec<Group>,
    #[serde(skip)]
    interval_ns: u64,
}

impl ProcessScene {
    fn new(run: &Run, scene: &Scene, waits: &[Vec<LockWait>], catalog: &Catalog) -> Self {
        let groups = group(catalog, &scene.threads);
        let time_ns = scene.snapshot.as_ref().map_or(run.span().to_ns, |taken| taken.time_ns);
        let holders =
            Holders::new(waits, &scene.threads, (time_ns, run.header.interval_ns), catalog);
        let on_lock = |seen: &&latest::Sighting| {
            seen.stuck_ns.is_some()
                && catalog.wait_kind(seen.stack, seen.activity) == WaitKind::Lock
        };
        let tids = scene.threads.iter().filter(on_lock).map(|seen| catalog.thread(seen.thread).tid);
        let (possible_deadlock, diagnosis) = match holders.diagnosis() {
            Some(cycles) => (true, Some(cycles)),
            // With every holder known and no cycle, there is nothing to guess.
            None if holders.explains(tids) => (false, None),
            None => diagnose(&groups, run.header.interval_ns),
        };
        let snapshot = scene.snapshot.as_ref().map(|snapshot| match snapshot.reason {
            SnapshotReason::Start => "at start".into(),
            SnapshotReason::Stop => "at stop".into(),
            SnapshotReason::Panic => format!("of a panic: {}", snapshot.message),
            _ => "on request".into(),
        });
        Self {
            process: run.name.clone(),
            time: Time(time_ns),
            holders,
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
        self.holders.render(page);
        let is_news = |lock: &&Lock| !self.holders.explains(lock.tids.iter().copied());
        for Lock { address, kind, names, .. } in self.locks.iter().filter(is_news) {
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
        for Call { function, file, line } in group.stack.iter().take(FRAMES) {
            let place = file.as_deref().zip(*line).map(|(file, line)| {
                format!(" ({}:{line})", file.rsplit('/').next().unwrap_or(file))
            });
            let own = figures::owner(function) == group.function;
            let (tone, indent) =
                if own { (Tone::Plain, "    > ") } else { (Tone::Faint, "      ") };
            page.name(tone, indent, &format!("{function}{}", place.unwrap_or_default()));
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
        let at_ns = match (&query.at, &query.filter.to) {
            (At::End, _) => None,
            (At::Time(at), None) => Some(at.resolve(|| query.filter.extent(logs), None)),
            (At::Time(_), _) => return Err(Error::Usage("give --at or --to, not both".into())),
            (At::Peak, _) => {
                return Err(Error::Usage(
                    "hang takes --at TIME; `memory` gives the peak's time".into(),
                ));
            }
        };
        if let Some(at_ns) = at_ns {
            // The range leaves its end out, and the instant itself is wanted.
            query.filter.to = Some(Moment::from_unix_ns(at_ns.saturating_add(1_000_000)));
        }
        let Scan { sink: (sink, locks), catalog, overview, .. } =
            query.scan(logs, || (Latest::new(options.snapshot), Locks::default()))?;
        let mut waits = BTreeMap::<_, Vec<_>>::new();
        locks.histories().for_each(|(run, reports)| waits.entry(run).or_default().push(reports));
        let mut runs: Vec<_> = overview.runs.iter().collect();
        if let Some(at_ns) = at_ns.filter(|_| !options.snapshot) {
            runs.retain(|run| run.live || run.span().to_ns >= at_ns);
        }
        runs.sort_by_key(|run| {
            (!run.live, run.ending != Ending::Abrupt, Reverse(run.span().to_ns))
        });
        let scene = |run: &Run| {
            let waits = waits.get(&run.process.run).map_or(&[][..], Vec::as_slice);
            Some(ProcessScene::new(run, sink.scenes.get(&run.process.run)?, waits, &catalog))
        };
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
