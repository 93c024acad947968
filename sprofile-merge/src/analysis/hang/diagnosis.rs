//! The one rule for whether a process is stuck. A log does not show who holds most locks, so it
//! claims no more than the threads' states support.

use super::groups::some;
use super::holders::Holders;
use super::latest::Sighting;
use crate::analysis::figures::blame;
use crate::analysis::idle::place::Place;
use crate::{Catalog, Run, WaitKind, human};
use serde::Serialize;
use sprofile_format::Ending;
use std::collections::BTreeSet;

const SECOND: u64 = 1_000_000_000;
/// With less CPU time than this, a process has yet to be given any work.
const WORKED_NS: u64 = 30_000_000;

/// Gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Trouble {
    /// Each thread waits for a lock that the next is known to hold.
    Cycle,
    /// Threads have long waited for different locks.
    SeveralLocks,
    /// Threads wait for a lock, and no thread is doing anything that would release it.
    NoHolder,
    /// Every thread waits for another, and none for anything outside the process.
    AllWaiting,
    /// Threads have long waited for a lock, whose holder may only be slow.
    LongWait,
    /// An async task is never woken, by [its own rule](crate::analysis::tasks::stuck).
    StuckTask,
}

#[derive(Debug)]
pub(crate) struct Diagnosis {
    pub trouble: Trouble,
    /// The threads that are stuck, and where.
    pub threads: Vec<Sighting>,
    pub functions: BTreeSet<String>,
    /// How long all of them have been.
    pub stuck_ns: u64,
    /// The evidence, with no full stop.
    pub words: String,
}

impl Diagnosis {
    pub fn is_deadlock(&self) -> bool {
        self.trouble <= Trouble::NoHolder
    }

    pub fn text(&self) -> String {
        let words = &self.words;
        match self.trouble {
            Trouble::Cycle => format!("Deadlock: {words}."),
            Trouble::SeveralLocks => format!(
                "Possible deadlock: {words}. Check whether each holds a lock that another wants."
            ),
            Trouble::NoHolder => {
                format!("Possible deadlock: {words}. Check whether a thread takes it twice.")
            }
            Trouble::AllWaiting => format!("Possible hang: {words}."),
            Trouble::StuckTask => words.clone(),
            Trouble::LongWait => format!("{words}. Look for the holder among the other threads."),
        }
    }
}

struct Blocked<'a> {
    seen: &'a Sighting,
    place: Place<'a>,
    stuck_ns: u64,
    is_main: bool,
}

/// `is_whole` says that no filter has left threads out.
pub(crate) fn diagnose(
    (run, is_whole): (&Run, bool),
    threads: &[Sighting],
    holders: &Holders,
    catalog: &Catalog,
) -> Option<Diagnosis> {
    let tid = |seen: &Sighting| catalog.thread(seen.thread).tid;
    let blocked = Vec::from_iter(threads.iter().filter_map(|seen| {
        let place = Place::new(catalog, seen.stack, seen.activity);
        Some(Blocked {
            seen,
            place,
            stuck_ns: seen.stuck_ns?,
            is_main: tid(seen) == run.process.pid,
        })
    }));
    let conclude = |trouble, stuck: &[&Blocked<'_>], words: &dyn Fn(String, String) -> String| {
        let stuck_ns = stuck.iter().map(|it| it.stuck_ns).min()?;
        let functions =
            BTreeSet::from_iter(stuck.iter().map(|it| blame(catalog, it.seen.stack).into()));
        let words = words(human::duration(stuck_ns), some(functions.clone(), 4));
        let threads = stuck.iter().map(|it| *it.seen).collect();
        Some(Diagnosis { trouble, threads, functions, stuck_ns, words })
    };
    if let Some(cycles) = holders.cycles() {
        let in_cycle = |it: &&Blocked<'_>| holders.deadlocks.concat().contains(&tid(it.seen));
        let stuck = Vec::from_iter(blocked.iter().filter(in_cycle));
        return conclude(Trouble::Cycle, &stuck, &|_, _| cycles.clone());
    }

    let long_ns = run.header.interval_ns.saturating_mul(2).max(SECOND / 2);
    let has_ended =
        !run.live && !matches!(run.ending, Ending::Abrupt | Ending::Terminated | Ending::Continued);
    let now_ns = threads.iter().map(|seen| seen.time_ns).max()?;
    let queues = Vec::from_iter(blocked.iter().filter(|it| it.place.may_be_queue()));
    let is_queued =
        |lock: &Blocked<'_>| queues.iter().any(|it| it.place.is_guarded_by(&lock.place));
    let on_lock = |it: &&Blocked<'_>| {
        it.place.kind == WaitKind::Lock
            && it.stuck_ns >= long_ns
            && now_ns - it.seen.time_ns < long_ns
    };
    let stuck = Vec::from_iter(blocked.iter().filter(on_lock).filter(|it| !is_queued(it)));
    let are_all = |wanted: &dyn Fn(&Blocked<'_>) -> bool| {
        is_whole && !run.is_filtered && blocked.len() == threads.len() && blocked.iter().all(wanted)
    };
    if let Some(longest_ns) = stuck.iter().map(|it| it.stuck_ns).max() {
        // With every holder known and no cycle, there is nothing to guess.
        if holders.explains(stuck.iter().map(|it| tid(it.seen))) {
            return None;
        }
        // `parking_lot` parks each thread at an address of its own.
        let lock = |it: &&Blocked<'_>| it.seen.futex.filter(|_| !it.place.calls("parking_lot"));
        let locks = BTreeSet::from_iter(stuck.iter().filter_map(lock)).len();
        // A slow holder blocks just before its waiters do.
        let may_hold = |it: &Blocked<'_>| {
            let is_outside = !it.place.is_futex && !it.place.is_restful() && !it.is_main;
            is_outside && (longest_ns..longest_ns.saturating_add(SECOND)).contains(&it.stuck_ns)
        };
        // A thread that wakes now and then, such as a pool's, has had time to let go.
        let cannot_release = |it: &Blocked<'_>| {
            it.place.is_only_for_work()
                || it.place.is_futex && it.stuck_ns >= long_ns && !is_timed(it)
        };
        let trouble = if locks > 1 && !blocked.iter().any(may_hold) {
            Trouble::SeveralLocks
        } else if !has_ended && stuck.iter().all(|it| it.place.is_futex) && are_all(&cannot_release)
        {
            Trouble::NoHolder
        } else {
            Trouble::LongWait
        };
        let count = human::count(stuck.len() as u64, "thread");
        let on = if locks > 1 { format!("{locks} different locks") } else { "a lock".into() };
        let rest = if trouble == Trouble::NoHolder {
            ", and no thread is at work to release it"
        } else {
            ""
        };
        return conclude(trouble, &stuck, &|time, functions| {
            format!("{count} blocked for {time} or more on {on}, in {functions}{rest}")
        });
    }

    let quiet_ns = blocked.iter().map(|it| it.stuck_ns).min()?;
    let waits_for_peer = |it: &Blocked<'_>| {
        // A main thread that parks is there to keep the process alive.
        let stays_alive =
            it.is_main && it.place.kind == WaitKind::Condition && it.place.calls("::park");
        // One that has woken from as long a wait may well do so again.
        let has_woken = it.seen.earlier_wait_ns > it.stuck_ns / 10 * 9;
        it.place.is_futex && !is_timed(it) && !stays_alive && !has_woken
    };
    if has_ended || run.cpu_ns < WORKED_NS || quiet_ns / 2 < long_ns || !are_all(&waits_for_peer) {
        return None;
    }
    let stuck = Vec::from_iter(blocked.iter().filter(|it| it.place.kind != WaitKind::Join));
    conclude(Trouble::AllWaiting, &stuck, &|time, functions| {
        format!(
            "no thread has run for {time}, and each waits for another, not for input; they are in \
             {functions}"
        )
    })
}

fn is_timed(blocked: &Blocked<'_>) -> bool {
    blocked.place.kind == WaitKind::Profiler
        || blocked.place.is_timed
        || blocked.place.calls("timeout timedwait clockwait deadline wait_for wait_until")
}
