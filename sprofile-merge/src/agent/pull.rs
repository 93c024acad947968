//! `/debug/pprof`, as Go's `net/http/pprof` answers it, from the logs.

use super::epoch::Epoch;
use super::folder::Folder;
use super::{Shared, labels, lock, now_ns};
use crate::aggregate::Sums;
use crate::export::pprof::{self, go::Layout};
use crate::{Error, Filter, Keep, Moment, Overview, Row, Span};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const SECOND: u64 = 1_000_000_000;
/// As in Go.
const USUAL_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 3600;

/// A request goes on when its client has given up, so more than this many are refused.
const MAX_REQUESTS: usize = 200;
/// One that has waited this long for its turn is not worked on.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// Over a longer range, keeping each request apart would take too much memory.
const MAX_SPAN_IDS_NS: u64 = 600 * SECOND;

/// One profile is added up at a time, so that many requests take no more memory than one. Each
/// request holds a reference, which counts them.
#[derive(Default)]
pub(super) struct Turns(Arc<Mutex<()>>);

fn busy() -> Error {
    Error::Refused("too many profiles are being asked for; ask less often, or for less".into())
}

pub(super) struct Kind {
    layout: Layout,
    /// Whether, with no time given, it is the sum so far.
    is_cumulative: bool,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        let layout = match name {
            "profile" => Layout::CPU,
            "heap" => Layout::HEAP,
            "allocs" => Layout::ALLOCS,
            "block" => Layout::BLOCK,
            _ => return None,
        };
        Some(Self { layout, is_cumulative: name != "profile" })
    }
}

/// The filter, and the seconds to wait for.
fn parse(parameters: &str) -> Result<(Filter, Option<u64>), Error> {
    let (mut filter, mut seconds) = (Filter::default(), None);
    for (name, value) in form_urlencoded::parse(parameters.as_bytes()) {
        match &*name {
            "seconds" => {
                let advice =
                    || Error::Usage(format!("seconds is a whole number up to {MAX_SECONDS}"));
                let number = value.parse().ok().filter(|it| (1..=MAX_SECONDS).contains(it));
                seconds = Some(number.ok_or_else(advice)?);
            }
            "from" => filter.from = Some(value.parse()?),
            "to" => filter.to = Some(value.parse()?),
            "service" => filter.services.push(value.into()),
            "host" => filter.hosts.push(value.into()),
            "process" => filter.processes.push(value.into()),
            // There is no garbage to collect.
            "gc" => {}
            "debug" if value == "0" => {}
            _ => {
                return Err(Error::Usage(
                    "the parameters are seconds, from, to, service, host and process".into(),
                ));
            }
        }
    }
    if seconds.is_some() && filter.from.is_some() && filter.to.is_some() {
        return Err(Error::Usage("give only two of seconds, from and to".into()));
    }
    Ok((filter, seconds))
}

fn admitted<'a>(folder: &'a Folder, filter: &'a Filter) -> impl Iterator<Item = &'a Epoch> {
    folder.epochs.values().filter(|epoch| is_admitted(epoch, filter))
}

/// One that has not been read yet may be anyone's.
fn is_admitted(epoch: &Epoch, filter: &Filter) -> bool {
    epoch.process.as_ref().is_none_or(|process| filter.admits_process(process))
}

/// Waits for `seconds`. What a log lacks at any moment is taken from just before them instead.
fn wait(shared: &Shared, filter: &Filter, seconds: u64) -> Span {
    let folder = lock(&shared.folder);
    let intervals = admitted(&folder, filter).filter(|it| it.is_live()).map(|it| it.interval_ns);
    let interval_ns = intervals.max().unwrap_or(SECOND).min(60 * SECOND);
    drop(folder);
    let from_ns = now_ns().saturating_sub(SECOND + interval_ns + interval_ns / 4);
    std::thread::sleep(Duration::from_secs(seconds));
    Span::new(from_ns, from_ns + seconds * SECOND)
}

/// Here `-10m` counts from now.
fn past(shared: &Shared, filter: &Filter, seconds: Option<u64>) -> Result<Span, Error> {
    let folder = lock(&shared.folder);
    let read = admitted(&folder, filter).filter(|epoch| epoch.process.is_some());
    let (now_ns, start_ns) = (now_ns(), read.map(|epoch| epoch.span.from_ns).min());
    let span = filter.span(|| Span::new(start_ns.unwrap_or(now_ns), now_ns))?;
    Ok(match (seconds.map(|seconds| seconds * SECOND), &filter.from) {
        (Some(ns), Some(_)) => Span::new(span.from_ns, span.from_ns.saturating_add(ns)),
        (Some(ns), None) => Span::new(span.to_ns.saturating_sub(ns), span.to_ns),
        (None, _) => span,
    })
}

/// Compressed, and empty rather than an error if nothing was recorded.
pub(super) fn profile(
    shared: &Shared,
    kind: Kind,
    parameters: &str,
    turns: &Turns,
) -> Result<Vec<u8>, Error> {
    let turn = turns.0.clone();
    if Arc::strong_count(&turn) > MAX_REQUESTS {
        return Err(busy());
    }
    let (mut query, (filter, seconds)) = (shared.query(), parse(parameters)?);
    let range = match seconds {
        _ if filter.from.is_some() || filter.to.is_some() => Some(past(shared, &filter, seconds)?),
        None if kind.is_cumulative => None,
        _ => Some(wait(shared, &filter, seconds.unwrap_or(USUAL_SECONDS))),
    };
    let bound =
        |time_ns| Some(time_ns).filter(|&it| it < i64::MAX as u64).map(Moment::from_unix_ns);
    let (from, to) = range.map_or((None, None), |it| (bound(it.from_ns), bound(it.to_ns)));
    query.filter = Filter { from, to, ..filter };

    let (asked, _turn) = (Instant::now(), lock(&turn));
    if asked.elapsed() > MAX_WAIT {
        return Err(busy());
    }
    let mut folder = lock(&shared.folder);
    folder.refresh();
    let run = |epoch: &Epoch| epoch.part.epoch.map(|id| id.run);
    let running = BTreeSet::from_iter(folder.epochs.values().filter(|it| it.is_live()).map(run));
    let logs = folder.logs(range.unwrap_or(Span::ALWAYS), |epoch| {
        is_admitted(epoch, &query.filter) && (range.is_some() || running.contains(&run(epoch)))
    });
    drop(folder);

    let length = range.map(|range| range.within(Span::new(0, now_ns())).duration_ns());
    let keep = Keep::STACK | Keep::PROCESS;
    let keep =
        if length.is_some_and(|ns| ns <= MAX_SPAN_IDS_NS) { keep | Keep::REQUEST } else { keep };
    let keep = if shared.context_keys.is_empty() { keep } else { keep | Keep::CONTEXT };
    let profile = match logs.map(|logs| query.profile(&logs, keep)) {
        None | Some(Err(Error::NoLogs(_))) => {
            Sums::new(keep).finish(query.catalog(), Overview::default())
        }
        Some(profile) => profile?,
    };
    let labels = |row: &Row| {
        let process = profile.catalog.process(row.process);
        let own = [("service", process.service.clone()), ("pid", process.pid.to_string())];
        let own = own.into_iter().map(|(name, value)| (name.to_owned(), value));
        own.chain(labels::of_sample(row, &profile.catalog, &shared.context_keys)).collect()
    };
    let intervals = profile.overview.runs.iter().map(|run| run.header.interval_ns);
    let span = match range {
        Some(range) if range.from_ns > 0 => range.within(Span::new(0, now_ns())),
        Some(_) => profile.overview.span(),
        // As in Go, a sum so far is of this moment.
        None => Span::new(now_ns(), 0),
    };
    let period = (span, intervals.max().unwrap_or(SECOND));
    Ok(pprof::gzip(&kind.layout.encode((&profile, &kind.layout.rows(&profile)), period, labels)))
}
