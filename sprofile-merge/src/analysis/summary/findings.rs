//! The few things in a summary that its reader would otherwise have to work out.

use crate::analysis::contexts::{self, Groups};
use crate::analysis::figures::{self, Tally, Time, blame, ratio};
use crate::analysis::hang::{groups::may_be_deadlock, latest::Latest};
use crate::analysis::waits::WaitRow;
use crate::{Measure, Profile, Run, WaitKind, human};
use serde::Serialize;
use sprofile_format::Ending;
use std::collections::BTreeMap;

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub kind: &'static str,
    pub text: String,
}

/// How many processes are named for one kind of finding.
const NAMED: usize = 3;

/// Runs that ended with no closing record, and what each was doing.
pub(super) fn abrupt_ends(profile: &Profile, latest: &Latest) -> Vec<Finding> {
    let (catalog, span) = (&profile.catalog, profile.overview.span());
    let abrupt = |run: &&Run| run.ending == Ending::Abrupt && !run.live;
    let mut runs: Vec<_> = profile.overview.runs.iter().filter(abrupt).collect();
    runs.sort_by_key(|run| std::cmp::Reverse(run.span().to_ns));
    let more = figures::keep_top(&mut runs, NAMED);
    let describe = |run: &Run| {
        let threads = latest.by_run.get(&run.process.run).map_or(&[][..], |last| &last.threads);
        let busiest = threads.iter().max_by_key(|seen| {
            (seen.context != Default::default(), seen.stuck_ns.is_none(), seen.time_ns)
        });
        let doing = busiest.map(|seen| {
            let context = figures::path(&catalog.context_names(seen.context));
            let on = if context.is_empty() { context } else { format!(" on {context}") };
            format!("; last seen in {}{on}", blame(catalog, seen.stack))
        });
        let (name, time) = (&run.name, Time(run.span().to_ns).brief(span));
        if let Some(limit) = figures::near_limit(run) {
            let doing = doing.unwrap_or_default();
            return format!(
                "{name} ended abruptly at {time}, {limit}{doing}; `memory` shows what held it."
            );
        }
        format!(
            "{name} was killed or crashed: its log ends abruptly at {time}{}.",
            doing.unwrap_or_default()
        )
    };
    let rest = (more > 0).then(|| format!("{more} more ended abruptly; `info` lists them."));
    let texts = runs.into_iter().map(describe).chain(rest);
    texts.map(|text| Finding { kind: "abrupt_end", text }).collect()
}

pub(super) fn deadlocks(profile: &Profile, latest: &Latest) -> Vec<Finding> {
    let stuck = profile.overview.runs.iter().filter(|run| {
        latest.by_run.get(&run.process.run).is_some_and(|last| {
            may_be_deadlock(&profile.catalog, &last.threads, run.header.interval_ns)
        })
    });
    let text = |run: &Run| {
        format!("{} may be deadlocked; `hang --process {}` shows where.", run.name, run.process.pid)
    };
    stuck.take(NAMED).map(|run| Finding { kind: "deadlock", text: text(run) }).collect()
}

pub(super) fn panics(profile: &Profile) -> Vec<Finding> {
    let runs = profile.overview.runs.iter();
    let first = runs.filter_map(|run| Some((run, run.panics.first()?))).take(NAMED);
    let finding = |(run, (time_ns, message)): (&Run, &(u64, String))| {
        let time = Time(*time_ns).brief(profile.overview.span());
        let message: String = message.chars().take(300).collect();
        Finding { kind: "panic", text: format!("{} panicked at {time}: {message}", run.name) }
    };
    first.map(finding).collect()
}

/// The context that took far more CPU than its peers: those with the same key and depth.
pub(super) fn costly_context(profile: &Profile, groups: &Groups<'_>) -> Option<Finding> {
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for (names, group) in groups.iter().filter(|(names, _)| !contexts::is_absent(&names[0])) {
        let key = names.last()?.split_once('=').map(|(key, _)| key);
        let peers = families.entry((names.len(), key)).or_default();
        peers.push((group.totals.get(Measure::Cpu), names));
    }
    let total = profile.total.get(Measure::Cpu);
    let outliers = families.into_values().filter_map(|mut peers| {
        peers.sort();
        let (cpu_ns, names) = peers.pop()?;
        let median_ns = peers.get(peers.len() / 2).filter(|_| peers.len() >= 2)?.0;
        let sure = groups[names].totals.samples(Measure::Cpu) >= 10;
        let costly = cpu_ns / 3 >= median_ns && ratio(cpu_ns, total) >= 0.1;
        let factor = cpu_ns / median_ns.max(1);
        (sure && costly).then_some((factor, cpu_ns, names, median_ns, peers.len()))
    });
    let (_, cpu_ns, names, median_ns, peers) = outliers.max()?;

    let mut functions = Tally::default();
    for row in &profile.rows {
        if profile.catalog.context_names(row.context).starts_with(names) {
            functions.add(blame(&profile.catalog, row.stack), row.totals.get(Measure::Cpu));
        }
    }
    let (function, function_ns) = functions.greatest()?;
    let text = format!(
        "{} took {} of cpu, against a median of {} for {peers} like it; {:.0}% of that in {function}.",
        figures::path(names),
        human::duration(cpu_ns),
        human::duration(median_ns),
        ratio(function_ns, cpu_ns) * 100.0,
    );
    Some(Finding { kind: "costly_context", text })
}

/// The greatest wait that held up named work, or any on a lock or a disk, if it was a fair part
/// of a run.
pub(super) fn long_wait(profile: &Profile, waits: &[WaitRow]) -> Option<Finding> {
    let held_up = |row: &WaitRow| match row.kind {
        WaitKind::Join | WaitKind::Other => 0,
        WaitKind::Lock | WaitKind::Disk => row.wait_ns,
        _ => row.context_ns,
    };
    let row = waits.iter().rev().max_by_key(|row| held_up(row))?;
    // The median, so that one straggler does not hide what held up the others.
    let runs = profile.overview.runs.iter();
    let mut lengths: Vec<_> = runs.map(|run| run.span().duration_ns()).collect();
    lengths.sort_unstable();
    if ratio(held_up(row), *lengths.get(lengths.len() / 2)?) < 0.15 {
        return None;
    }
    let who = row.context().filter(|_| row.context_ns == held_up(row));
    let what = match row.kind {
        WaitKind::Sleep => "asleep".into(),
        WaitKind::Stopped => "stopped".into(),
        WaitKind::Network | WaitKind::Disk => format!("waiting on the {}", row.kind.name()),
        WaitKind::Poll | WaitKind::Idle => "waiting for events".into(),
        kind => format!("waiting on a {}", kind.name()),
    };
    let (who, time) = (who.as_deref().unwrap_or("Threads"), human::duration(held_up(row)));
    Some(Finding {
        kind: "long_wait",
        text: format!("{who} spent {time} {what}, in {}.", row.function),
    })
}

pub(super) fn starvation(profile: &Profile) -> Option<Finding> {
    let [cpu, ready] = [Measure::Cpu, Measure::Ready].map(|measure| profile.total.get(measure));
    let share = ratio(ready, cpu.saturating_add(ready));
    let cause = match figures::throttled_ns(&profile.overview) {
        throttled if throttled > ready / 10 => "a CPU quota held them back",
        _ => "the machine was busy",
    };
    let text = format!(
        "Threads that could run spent {:.0}% of that time waiting for a core: {cause}.",
        share * 100.0
    );
    let notable = cpu > 0 && share >= 0.25 && profile.total.samples(Measure::Ready) >= 10;
    notable.then_some(Finding { kind: "starvation", text })
}
