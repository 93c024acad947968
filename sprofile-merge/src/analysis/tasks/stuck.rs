//! The one rule for whether a pending task is idle or stuck.
//!
//! Age alone proves nothing: a shutdown signal is awaited for a process's whole life, in the same
//! way as a reply that never comes. It takes requests that have stopped ending, or a task that used
//! to take messages and no longer does.

use super::Site;
use super::last::{History, Tasks, Waiting, long_ns};
use crate::AwaitKind::{Lock, Other, Reply, Room, Socket, Task};
use crate::analysis::figures::{self, Tally, Time};
use crate::{Catalog, Run, human};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// With no other task to blame, it takes this many requests, or one that is this old,
const PILE: u64 = 3;
const ALONE_NS: u64 = 30_000_000_000;
/// and a wait this many times the length of any request of the name that ended.
const LONGER: u64 = 4;
/// A task with nothing seen behind it is stuck after this long.
const UNAIDED_NS: u64 = 10_000_000_000;
/// A count is dated up to this long after its requests ended.
const COUNTED_WITHIN_NS: u64 = 1_500_000_000;

/// Whether a task waits for something to do, as an accept loop or a ticker does.
pub(crate) fn is_idle(awaited: crate::aggregate::Awaited, has_route: bool) -> bool {
    let is_standing = awaited.is_restful() || matches!(awaited.kind, Socket | Task);
    awaited.is_for_events || !has_route && is_standing
}

impl Waiting {
    pub fn is_idle(&self) -> bool {
        is_idle(self.awaited, !self.route.is_empty())
    }

    /// Such as `awaiting a timer in app::save`.
    fn describe(&self, catalog: &Catalog) -> String {
        Site::of(catalog, self.awaited.chain).after(self.awaited.kind.phrase())
    }
}

/// A task that others wait for, or requests that do not end, or both.
pub(crate) struct Stuck<'a> {
    pub task: Option<&'a Waiting>,
    pub requests: Vec<&'a Waiting>,
    pub since_ns: u64,
}

struct Judge<'a> {
    catalog: &'a Catalog,
    waiting: &'a [&'a Waiting],
    long_ns: u64,
    /// How far apart two ages can be for the same moment.
    slack_ns: u64,
}

impl Judge<'_> {
    /// The task outside any request that stopped between a route's last success and `since_ns`.
    fn cause(&self, since_ns: u64, history: &History) -> Option<usize> {
        let worked_ns = history.quick.map_or(since_ns, |quick| quick.to_ns.min(since_ns));
        let earliest = worked_ns.saturating_sub(self.slack_ns.saturating_add(COUNTED_WITHIN_NS));
        let begun_ns = history.quick.map_or(u64::MAX, |quick| quick.from_ns);
        let rank = |(at, task): (usize, &&Waiting)| {
            let (from_ns, is_nested) =
                (task.span.from_ns, self.catalog.values(task.context).len() > 1);
            let could_be = task.route.is_empty()
                && task.span.duration_ns() >= self.long_ns
                && (earliest..=since_ns.saturating_add(self.slack_ns)).contains(&from_ns)
                && !task.awaited.is_restful()
                // It takes more to blame one that waited while the route worked, or as a server does.
                && (is_nested || from_ns > begun_ns && !task.is_idle());
            could_be.then(|| (!is_nested, from_ns.abs_diff(since_ns), at))
        };
        self.waiting.iter().enumerate().filter_map(rank).min().map(|(.., at)| at)
    }

    /// Since when one route's requests have been stuck, and behind which task.
    fn pile(&self, pile: &[&Waiting], history: &History) -> Option<(u64, Option<usize>)> {
        let oldest = pile.iter().max_by_key(|it| it.span.duration_ns())?;
        let age_ns = Some(oldest.span.duration_ns()).filter(|&age_ns| age_ns >= self.long_ns)?;
        // Clients give up, so the trouble can be older than any request that is left.
        let since_ns = history.waited.last().map_or(oldest.span.from_ns, |span| span.from_ns);
        let cause = self.cause(since_ns, history);
        // A queue that grows gets slow by degrees, and its requests are woken in the end.
        let is_dead_end =
            |&[seen_ns, woken_ns]: &[u64; 2]| seen_ns > since_ns && woken_ns <= since_ns;
        let counted_ns = since_ns.saturating_add(self.slack_ns.saturating_add(COUNTED_WITHIN_NS));
        let has_stopped = history.quick.is_some_and(|quick| quick.to_ns <= counted_ns)
            && oldest.span.to_ns.saturating_sub(since_ns) / LONGER > history.longest_quick_ns
            && history.chains.values().any(is_dead_end);
        let is_unheard_of = match (oldest.awaited.kind, history.longest_ns) {
            (Other, _) | (Socket | Task, None) => false,
            (_, longest_ns) => age_ns > longest_ns.unwrap_or(0).saturating_mul(LONGER),
        };
        let is_many = count(pile) >= PILE || age_ns >= ALONE_NS;
        (is_unheard_of && is_many || has_stopped && cause.is_some()).then_some((since_ns, cause))
    }

    fn is_stuck_unaided(&self, task: &Waiting, tasks: &Tasks) -> bool {
        let outermost = self.catalog.context_names(task.context).into_iter().next();
        let was_receiver = outermost.is_some_and(|name| tasks.receivers.contains(&name));
        task.route.is_empty()
            && task.is_alone
            && task.span.duration_ns() >= UNAIDED_NS.max(self.long_ns)
            && (task.awaited.kind == Lock
                || matches!(task.awaited.kind, Reply | Room) && was_receiver)
    }
}

pub(crate) fn count(waiting: &[&Waiting]) -> u64 {
    waiting.iter().map(|it| it.tasks).fold(0, u64::saturating_add)
}

/// The tasks that are pending at a run's end, in an order that depends only on what they are.
pub(crate) fn at_end<'a>(run: &Run, tasks: &'a Tasks, catalog: &Catalog) -> Vec<&'a Waiting> {
    let mut waiting = tasks.at_end(run);
    waiting.sort_by_cached_key(|it| {
        let (process, thread, activity) = Default::default();
        let refs = (it.awaited.chain, it.context, process, thread, activity, it.request);
        (it.span.from_ns, it.route.clone(), catalog.order(refs), it.tasks)
    });
    waiting
}

/// Those with the most behind them first. The filter must have kept all of the run's tasks.
pub(crate) fn find<'a>(run: &Run, tasks: &'a Tasks, catalog: &Catalog) -> Vec<Stuck<'a>> {
    let (waiting, interval_ns) = (at_end(run, tasks, catalog), run.header.interval_ns);
    let (long_ns, slack_ns) =
        (long_ns(interval_ns), interval_ns.saturating_mul(2).max(100_000_000));
    let judge = Judge { catalog, waiting: &waiting, long_ns, slack_ns };

    let mut piles = BTreeMap::<&str, Vec<_>>::new();
    for &task in waiting.iter().filter(|it| !it.route.is_empty() && !it.awaited.is_restful()) {
        piles.entry(&task.route).or_default().push(task);
    }
    // Routes that wait for one task are told together.
    let mut found = BTreeMap::<Result<usize, &str>, Stuck<'_>>::new();
    let behind = |at: usize| {
        let task = waiting[at];
        Stuck { task: Some(task), requests: Vec::new(), since_ns: task.span.from_ns }
    };
    for (route, pile) in piles {
        let judged = judge.pile(&pile, tasks.routes.get(route).unwrap_or(&History::default()));
        let Some((since_ns, cause)) = judged else { continue };
        let new = || cause.map_or(Stuck { task: None, requests: Vec::new(), since_ns }, behind);
        found.entry(cause.ok_or(route)).or_insert_with(new).requests.extend(pile);
    }
    for at in (0..waiting.len()).filter(|&at| judge.is_stuck_unaided(waiting[at], tasks)) {
        found.entry(Ok(at)).or_insert_with(|| behind(at));
    }
    let mut found = Vec::from_iter(found.into_values());
    found.sort_by_key(|stuck| Reverse(count(&stuck.requests)));
    found
}

impl<'a> Stuck<'a> {
    pub fn all(&self) -> impl Iterator<Item = &'a Waiting> {
        self.task.into_iter().chain(self.requests.iter().copied())
    }

    /// The route with the most requests here.
    pub fn route(&self) -> Option<&'a str> {
        let mut routes = Tally::default();
        self.requests.iter().for_each(|it| routes.add(&*it.route, it.tasks));
        routes.greatest().map(|(route, _)| *route)
    }

    /// One or two sentences. `whose` follows the first noun, as ` of api[412]` would.
    pub fn text(&self, run: &Run, whose: &str, catalog: &Catalog) -> String {
        let (time, age_ns) = (Time(self.since_ns), run.span().to_ns.saturating_sub(self.since_ns));
        let since = format!("since {}, for {}", time.brief(run.span()), human::duration(age_ns));
        let (mut routes, mut places) = (Tally::default(), Tally::default());
        for waiting in &self.requests {
            routes.add(&*waiting.route, 1);
            places.add(waiting.describe(catalog), waiting.tasks);
        }
        let pile = places.greatest().zip(self.route()).map(|((place, _), route)| {
            let others = match routes.len() - 1 {
                0 => String::new(),
                more => format!(" and {}", human::count(more, "other route")),
            };
            let most = if places.len() > 1 { "most of them " } else { "" };
            let requests = human::count(count(&self.requests), "request");
            (format!("{requests} to {route}{others}"), format!("{most}{place}"))
        });
        let task = self.task.map(|task| {
            let contexts = catalog.context_names(task.context);
            let place = match task.awaited.kind {
                _ if contexts.is_empty() => format!(", {}", task.describe(catalog)),
                Other => format!(" in {}", figures::path(&contexts)),
                _ => format!(" in {}, {}", figures::path(&contexts), task.describe(catalog)),
            };
            format!("A task{whose} is stuck{place}: it has not run {since}.")
        });
        match (task, pile) {
            (Some(task), Some((requests, place))) => {
                format!("{task} Piled up behind it: {requests}, {place}.")
            }
            (None, Some((requests, place))) => {
                format!("Stuck {since}: {requests}{whose}, {place}.")
            }
            (task, None) => task.unwrap_or_default(),
        }
    }
}
