//! Chooses which requests reach the log as themselves, and passes on the counts of all.
//!
//! A request's ids are random bytes, which do not compress. So beyond those that a thread was sampled
//! in, and each name's slowest of the minute, they share an allowance that each tick adds to.

use crate::account::Outbox;
use crate::model::request::RequestHandle;
use crate::model::time::SECOND;
use crate::model::work::{Counted, Ended, Work};
use foldhash::{HashMap, HashSet};

const MINUTE: u64 = 60 * SECOND;
/// In bytes of the log, roughly.
const ALLOWANCE: i64 = 32;
const SAVED: i64 = 16 << 10;
const ROW: i64 = 20;
const REQUEST: i64 = 45;
const MOST_NAMES: usize = 1024;

/// The order in which pending time gets rows of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Slowest,
    Followed,
    Waiting {
        since: u64,
    },
    /// By trace id, so that the steps of a call tree go together, also in different processes.
    Random(u64),
    Never,
}

/// A request that is in the log, and whose end is not.
struct Followed {
    trace: u64,
    /// The pending time that it has been given.
    given: u64,
    last_seen: u64,
}

#[derive(Default)]
pub(super) struct Requests {
    /// Less than [`SAVED`], by this much.
    spent: i64,
    /// By span, as are the next two.
    followed: HashMap<u64, Followed>,
    /// Those that have ended since the last report.
    ended: HashMap<u64, Ended>,
    /// For how many requests the sighting of each stood.
    rarities: HashMap<u64, f64>,
    traces: HashMap<u64, Rank>,
    /// The trace that the allowance was last spent on, which may overdraw it.
    last_trace: Option<u64>,
    /// By name, the weight of the ends that were left out.
    skipped: HashMap<Box<[u8]>, f64>,
    /// By name, the longest that has been written since this time.
    longest: (u64, HashMap<&'static [u8], u64>),
}

impl Requests {
    pub fn tick(&mut self) {
        self.spent = (self.spent - ALLOWANCE).max(0);
    }

    pub fn ended(&mut self, ended: Ended) {
        if ended.on_thread {
            self.traces.entry(ended.request.trace_low()).or_insert(Rank::Followed);
        }
        let known = self.ended.entry(ended.request.span()).or_insert(ended);
        known.at_tick |= ended.at_tick;
        known.on_thread |= ended.on_thread;
    }

    /// Each slowest is written at once rather than at the minute's end, so that a kill cannot lose it.
    pub fn count(&mut self, all: Vec<Counted>, out: &mut Outbox) {
        if out.now >= self.longest.0 + MINUTE {
            self.longest = (out.now, HashMap::default());
        }
        for counted in all {
            let longest = self.longest.1.entry(counted.name).or_default();
            if let Some((request, time)) = counted.slowest
                && time.saturating_sub(request.start()) > *longest
            {
                *longest = time - request.start();
                let unseen = Ended { request, time, at_tick: false, on_thread: false };
                self.ended.entry(request.span()).or_insert(unseen);
                self.traces.insert(request.trace_low(), Rank::Slowest);
            }
            out.work(Work::Counts { time: out.now, counted });
        }
    }

    pub fn is_followed(&self, trace: u64) -> bool {
        self.traces.contains_key(&trace)
    }

    pub fn has_ended(&self, request: &RequestHandle) -> bool {
        self.ended.contains_key(&request.span())
    }

    pub fn rank(&self, trace: u64) -> Rank {
        self.traces.get(&trace).copied().unwrap_or(Rank::Random(trace))
    }

    pub fn sighted(&mut self, requests: &[RequestHandle], rarity: f64) {
        self.rarities.extend(requests.iter().map(|request| (request.span(), rarity)));
    }

    /// Whether a task in these requests may have a row of its own. If so, they are now in the log.
    pub fn follow(
        &mut self,
        requests: &[RequestHandle],
        rank: Rank,
        is_free: bool,
        now: u64,
    ) -> bool {
        let trace = requests.last().map(RequestHandle::trace_low);
        let is_begun =
            trace.is_some() && trace == self.last_trace && self.spent < SAVED + 5 * REQUEST;
        if !(is_free
            || rank == Rank::Slowest
            || rank != Rank::Never && (self.spent < SAVED || is_begun))
        {
            return false;
        }
        let new = requests.iter().filter(|request| !self.followed.contains_key(&request.span()));
        self.spent += ROW + REQUEST * new.count() as i64;
        // What is free must not leave a debt that lasts.
        (self.spent, self.last_trace) = (self.spent.min(2 * SAVED), trace);
        self.keep(requests, now);
        true
    }

    /// Says that these are in the log, and go on.
    pub fn keep(&mut self, requests: &[RequestHandle], now: u64) {
        for request in requests {
            let new = Followed { trace: request.trace_low(), given: 0, last_seen: now };
            self.followed.entry(request.span()).or_insert(new).last_seen = now;
        }
    }

    /// As much of `time` as fits in what a followed request has lasted.
    pub fn give(&mut self, request: &RequestHandle, time: u64, now: u64) -> u64 {
        let end = self.ended.get(&request.span()).map_or(now, |ended| ended.time);
        let Some(followed) = self.followed.get_mut(&request.span()) else { return 0 };
        let time = time.min(end.saturating_sub(request.start() + followed.given));
        followed.given += time;
        time
    }

    /// Writes the ends of those that are in the log, and drops the others', except in `held` traces.
    pub fn report(&mut self, held: &HashSet<u64>, interval: u64, out: &mut Outbox) {
        let (mut written, mut later) = (Vec::new(), HashMap::default());
        for (span, ended) in std::mem::take(&mut self.ended) {
            let Ended { request, time, at_tick, on_thread } = ended;
            let is_slowest = self.rank(request.trace_low()) == Rank::Slowest;
            let is_wanted = self.followed.remove(&span).is_some() || on_thread || is_slowest;
            let duration = time.saturating_sub(request.start()).max(1);
            let rarity = self.rarities.get(&span).copied().filter(|_| !on_thread).unwrap_or(1.0);
            let length = duration as f64 / (interval as f64 * rarity);
            let weight = if at_tick { 1.0 / chance(length) } else { 0.0 };
            if is_wanted {
                written.push((request, duration, weight, at_tick && !on_thread && !is_slowest));
            } else if held.contains(&request.trace_low()) {
                later.insert(span, ended);
            } else if self.skipped.len() < MOST_NAMES {
                *self.skipped.entry(request.name().into()).or_default() += weight;
            }
        }
        written.sort_unstable_by_key(|(request, ..)| request.start());
        for (request, duration, weight, was_chosen) in written {
            let skipped = was_chosen.then(|| self.skipped.remove(request.name())).flatten();
            let weight_milli = (1000.0 * (weight + skipped.unwrap_or(0.0))).round() as u64;
            out.work(Work::End { request, duration, weight_milli });
        }
        let oldest = out.now.saturating_sub((600 * interval).max(10 * SECOND));
        self.followed.retain(|_, followed| followed.last_seen >= oldest);
        self.traces = self.followed.values().map(|it| (it.trace, Rank::Followed)).collect();
        (self.ended, self.rarities, self.last_trace) = (later, HashMap::default(), None);
    }
}

/// That a tick falls within a span of this many intervals, when steps are even from 3/4 to 5/4.
fn chance(length: f64) -> f64 {
    let length = length.min(1.25);
    length - (length - 0.75).max(0.0).powi(2)
}

#[cfg(test)]
mod tests {
    use super::chance;
    use crate::account::Pace;

    #[test]
    fn the_chance_is_that_of_the_real_ticks() {
        let mut pace = Pace::new(1000, None, 0, 1);
        let steps: Vec<_> = (0..20_000).map(|_| (pace.schedule(0), pace.next_tick).1).collect();
        for length in [10, 700, 1000, 1200, 5000] {
            let caught: u64 = steps.iter().map(|&step| step.min(length)).sum();
            let truth = caught as f64 / steps.iter().sum::<u64>() as f64;
            assert!((chance(length as f64 / 1000.0) / truth - 1.0).abs() < 0.01, "{length}");
        }
    }
}
