//! Who kept whom waiting, for `sprofile::sync`'s locks.

use super::figures::{self, blame};
use crate::aggregate::work::kind_name;
use crate::{Catalog, LockWait, Party};
use serde::Serialize;
use sprofile_format::LockKind;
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
            stack: catalog.frames(party.stack).map(|frame| frame.function.to_string()).collect(),
        })
    }
}

/// The waits of one function that one other function ended.
#[derive(Debug, Serialize)]
pub(crate) struct LockRow {
    #[serde(rename = "lock_kind")]
    pub kind: &'static str,
    /// An estimate of all such waiting, sampled or not.
    pub wait_ns: u64,
    /// Exact. The two sides are this wait's.
    pub longest_ns: u64,
    pub seen: u64,
    /// Whether the logs end first; the holder's stack is then where it was, not a release.
    pub ongoing: bool,
    pub waiter: Option<Side>,
    pub holder: Option<Side>,
}

/// Greatest first, with condition variables last, since most of their waiters are idle.
pub(super) fn rank(waits: &[LockWait], catalog: &Catalog) -> Vec<LockRow> {
    let mut groups = BTreeMap::<_, Vec<&LockWait>>::new();
    for wait in waits {
        let holder = (wait.holder != Party::default()).then(|| blame(catalog, wait.holder.stack));
        let key = (wait.kind, wait.ongoing, blame(catalog, wait.waiter.stack), holder);
        groups.entry(key).or_default().push(wait);
    }
    let mut rows = Vec::new();
    for ((kind, ongoing, ..), waits) in groups {
        let Some(longest) = waits.iter().max_by_key(|wait| wait.wait_ns) else { continue };
        let row = LockRow {
            kind: kind_name(kind),
            wait_ns: waits.iter().map(|wait| wait.weight_ns).fold(0, u64::saturating_add),
            longest_ns: longest.wait_ns,
            seen: waits.len() as u64,
            ongoing,
            waiter: Side::new(&longest.waiter, catalog),
            holder: Side::new(&longest.holder, catalog),
        };
        rows.push((kind == LockKind::Condvar, row));
    }
    rows.sort_by_key(|(is_condvar, row)| (*is_condvar, Reverse(row.wait_ns)));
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
