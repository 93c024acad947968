//! Who kept whom waiting.

use super::chain::Link;
use super::figures::{self, Tally, blame};
use crate::{Catalog, LockWait, Party, RunId, Span, SpanId};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A waiter, or who held it up.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Side {
    pub thread: String,
    pub tid: u32,
    pub function: String,
    #[serde(rename = "contexts")]
    pub context: Vec<String>,
    /// The id of its request.
    #[serde(rename = "request_id")]
    pub request: Option<String>,
    pub request_name: Option<String>,
    #[serde(skip)]
    pub span: SpanId,
    /// Innermost first.
    #[serde(serialize_with = "figures::outermost_first")]
    pub stack: Vec<String>,
}

impl Side {
    /// `None` if the party is unknown.
    pub fn new(party: &Party, catalog: &Catalog) -> Option<Self> {
        let (thread, request) = (catalog.thread(party.thread), catalog.request(party.request));
        (*party != Party::default()).then(|| Self {
            thread: thread.name.to_string(),
            tid: thread.tid,
            function: blame(catalog, party.stack).into(),
            context: catalog.context_names(party.context),
            request: (request.span.0 != 0).then(|| request.trace.to_string()),
            request_name: (!request.name.is_empty()).then(|| request.name.to_string()),
            span: request.span,
            stack: catalog.frames(party.stack).map(|frame| frame.function.to_string()).collect(),
        })
    }
}

/// The waits of one function that one other function ended.
#[derive(Debug, Serialize)]
pub(crate) struct LockRow {
    #[serde(rename = "lock_kind")]
    pub kind: &'static str,
    /// Whether the waiter was a task, whose time is no thread's.
    pub task: bool,
    /// An estimate of all such waiting, sampled or not.
    pub wait_ns: u64,
    /// The two sides and the chain are this wait's.
    pub longest_ns: u64,
    /// Otherwise only ticks saw that wait, and it was longer.
    pub exact: bool,
    #[serde(skip)]
    pub longest: (RunId, Span),
    #[serde(skip)]
    pub verb: &'static str,
    pub seen: u64,
    /// Whether the logs end first; the holder's stack is then where it was, not a release.
    pub ongoing: bool,
    pub waiter: Option<Side>,
    pub holder: Option<Side>,
    /// Where it was asked for: the holder, and then whom each waited for.
    pub chain: Vec<Link>,
}

/// What ends such a wait.
fn verb(wait: &LockWait) -> &'static str {
    if wait.kind.is_lock() { "released" } else { "woken" }
}

/// The function that ended most of these waits, and how, if that is over half of `whole_ns` too.
pub(super) fn main_waker<'a>(
    waits: &[&LockWait],
    whole_ns: u64,
    catalog: &'a Catalog,
) -> Option<(&'a str, &'static str)> {
    let mut wakers = Tally::default();
    for wait in waits.iter().filter(|wait| wait.holder.stack != Default::default() && !wait.ongoing)
    {
        wakers.add((blame(catalog, wait.holder.stack), verb(wait)), wait.weight_ns);
    }
    let all_ns = waits.iter().map(|wait| wait.weight_ns).fold(0, u64::saturating_add);
    let (&(function, verb), ns) = wakers.greatest()?;
    (ns > all_ns.max(whole_ns) / 2 && !function.starts_with('[')).then_some((function, verb))
}

/// Greatest first, with locks before the rest, many of whose waiters are idle.
pub(crate) fn rank(waits: &[LockWait], catalog: &Catalog) -> Vec<LockRow> {
    let mut groups = BTreeMap::<_, Vec<&LockWait>>::new();
    for wait in waits {
        let holder = (wait.holder != Party::default()).then(|| blame(catalog, wait.holder.stack));
        let key = (wait.kind, wait.ongoing, blame(catalog, wait.waiter.stack), holder);
        groups.entry(key).or_default().push(wait);
    }
    let mut rows = Vec::new();
    for ((kind, ongoing, ..), waits) in groups {
        let Some(longest) = waits.iter().max_by_key(|wait| wait.rank()) else { continue };
        let row = LockRow {
            kind: kind.name(),
            task: kind.is_await(),
            wait_ns: waits.iter().map(|wait| wait.weight_ns).fold(0, u64::saturating_add),
            longest_ns: longest.wait_ns,
            exact: longest.is_exact,
            longest: (longest.run, longest.span()),
            verb: verb(longest),
            seen: waits.iter().map(|wait| wait.seen).sum(),
            ongoing,
            waiter: Side::new(&longest.waiter, catalog),
            holder: Side::new(&longest.holder, catalog),
            chain: Vec::new(),
        };
        rows.push((!kind.is_lock(), row));
    }
    rows.sort_by_key(|(may_be_idle, row)| (*may_be_idle, Reverse(row.wait_ns)));
    rows.into_iter().map(|(_, row)| row).collect()
}

/// A section of the view of waits.
#[derive(Debug, Serialize)]
pub(crate) struct LockWaits {
    pub rows: Vec<LockRow>,
    pub omitted: usize,
}

impl LockWaits {
    pub fn new(waits: &[LockWait], catalog: &Catalog, top: usize) -> Self {
        let mut rows = rank(waits, catalog);
        Self { omitted: figures::keep_top(&mut rows, top), rows }
    }
}
