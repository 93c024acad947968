//! Which objects a filter needs, judged by their keys alone. The answer must be the one that all of
//! them would give, so whatever is in doubt is needed.

use super::key::{self, Key, LONGEST_NS};
use crate::common::partition;
use crate::filter::{PERIOD_GAP_NS, matching};
use crate::{Filter, Moment, RunId, Span};
use foldhash::HashMap;

/// How far beyond a range the other steps of its requests are looked for.
const REQUEST_REACH_NS: u64 = 900_000_000_000;

#[derive(Clone)]
pub(crate) struct Need {
    filter: Filter,
    /// Whether some time counts from the logs' start or end.
    is_relative: bool,
}

impl Need {
    /// `at` is any other time that the question has.
    pub fn new(filter: &Filter, at: Option<&Moment>) -> Self {
        let mut times = filter.from.iter().chain(&filter.to).chain(at);
        Self { filter: filter.clone(), is_relative: filter.last || !times.all(Moment::is_exact) }
    }

    /// A request is chosen by its steps in any process.
    fn admits(&self, patterns: &[String], name: Option<&str>) -> bool {
        self.filter.chooses_requests() || matches(patterns, name)
    }

    fn range(&self, extent: Span) -> Span {
        let reach = if self.filter.chooses_requests() { REQUEST_REACH_NS } else { 0 };
        // An empty range is refused later, in the usual words.
        let span = self.filter.span(|| extent).unwrap_or(Span::ALWAYS);
        Span::new(span.from_ns.saturating_sub(reach), span.to_ns.saturating_add(reach))
    }

    /// Whether a folder can hold anything that is needed.
    pub(super) fn looks_in(&self, key: &str) -> bool {
        let mut parts = key.rsplit('/');
        let folder = parts.next().unwrap_or_default();
        let is_in_service = parts.next().is_some_and(|parent| parent.starts_with("service="));
        match folder.split_once('=') {
            Some(("service", name)) => {
                self.admits(&self.filter.services, key::decode(name).as_deref())
            }
            Some(("date", _)) if is_in_service && !self.is_relative => {
                let Span { from_ns, to_ns } = self.range(Span::ALWAYS);
                let [first, last] =
                    [from_ns.saturating_sub(LONGEST_NS), to_ns].map(partition::date);
                (&*first..=&*last).contains(&folder)
            }
            _ => true,
        }
    }

    /// Which of `keys`, in order of epoch, are needed. `are_all` says that there is no other input.
    pub(super) fn choose(&self, keys: &[&Key], are_all: bool) -> Vec<bool> {
        let Filter { services, hosts, processes, tags, last, .. } = &self.filter;
        let names = Vec::from_iter(keys.iter().map(|key| key.names()));
        let admitted = names.iter().map(|[service, host]| {
            self.admits(services, service.as_deref()) && self.admits(hosts, host.as_deref())
        });
        let mut needed = Vec::from_iter(admitted);
        let goes_back = |pair: &[&Key]| {
            pair[0].epoch.run == pair[1].epoch.run
                && (pair[1].span.from_ns < pair[0].span.from_ns
                    || pair[1].span.to_ns < pair[0].span.to_ns)
        };
        let knows_extent = are_all
            && !keys.windows(2).any(goes_back)
            && processes.is_empty()
            && tags.is_empty()
            && names.iter().flatten().all(Option::is_some);
        if self.is_relative && !knows_extent {
            return needed;
        }

        let mut runs = HashMap::<RunId, Span>::default();
        for (key, [service, host]) in keys.iter().zip(&names) {
            if matches(services, service.as_deref()) && matches(hosts, host.as_deref()) {
                let run = runs.entry(key.epoch.run).or_insert(key.span);
                *run = Span::around([*run, key.span]).unwrap_or_default();
            }
        }
        let periods = Span::join(runs.values().copied(), PERIOD_GAP_NS);
        let extent = Span::around(periods.iter().copied()).unwrap_or_default();
        let range = match periods.last() {
            // All of it, or its runs would no longer join into one period.
            Some(newest) if *last => Span::new(newest.from_ns, u64::MAX),
            _ => self.range(extent),
        };
        // The times are worked out again from what was fetched, and must come out the same.
        let counts = |key: &&Key| self.is_relative && !last && runs.contains_key(&key.epoch.run);
        let first = keys.iter().copied().filter(counts).min_by_key(|key| key.span.from_ns);
        let latest = keys.iter().copied().filter(counts).max_by_key(|key| key.span.to_ns);
        for (needed, &key) in needed.iter_mut().zip(keys) {
            *needed &= key.span.from_ns < range.to_ns && key.span.to_ns >= range.from_ns
                || [first, latest].contains(&Some(key));
        }
        needed
    }
}

fn matches(patterns: &[String], name: Option<&str>) -> bool {
    patterns.is_empty()
        || name.is_none_or(|name| patterns.iter().any(|typed| matching::whole(typed, name)))
}
