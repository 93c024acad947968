//! Who kept whom waiting, for `sprofile::sync`'s locks.

use super::figures::{self, blame};
use super::{Page, Table, Tone};
use crate::work::kind_name;
use crate::{Catalog, LockWait, Party, text};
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
    request: Option<String>,
    /// Innermost first.
    #[serde(serialize_with = "figures::outermost_first")]
    stack: Vec<String>,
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

    /// Such as `app::save on worker-1 in file=a.csv`.
    pub fn describe(&self) -> String {
        let mut text = format!("{} on {}", self.function, self.thread);
        if !self.context.is_empty() {
            text += &format!(" in {}", figures::path(&self.context));
        }
        text
    }
}

/// The waits of one function that one other function ended.
#[derive(Debug, Serialize)]
pub(crate) struct LockRow {
    #[serde(rename = "lock_kind")]
    pub kind: &'static str,
    /// An estimate of all such waiting, sampled or not.
    wait_ns: u64,
    /// Exact. The two sides are this wait's.
    pub longest_ns: u64,
    seen: u64,
    /// Whether the logs end first; the holder's stack is then where it was, not a release.
    ongoing: bool,
    waiter: Option<Side>,
    holder: Option<Side>,
}

impl LockRow {
    /// Such as `released by app::save on worker-1`.
    pub fn cause(&self) -> String {
        let verb = match (self.ongoing, self.kind) {
            (true, _) => "still held by",
            (false, "condvar") => "notified by",
            (false, _) => "released by",
        };
        match &self.holder {
            Some(holder) => format!("{verb} {}", holder.describe()),
            None if self.ongoing => "still held by an unknown thread".into(),
            None => "no release was seen, as in a timeout".into(),
        }
    }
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
pub(super) struct LockWaits {
    rows: Vec<LockRow>,
    omitted: usize,
}

impl LockWaits {
    pub fn new(waits: &[LockWait], catalog: &Catalog, top: usize) -> Self {
        let mut rows = rank(waits, catalog);
        Self { omitted: figures::keep_top(&mut rows, top), rows }
    }

    pub fn render(&self, page: &mut Page, stacks: bool) {
        if self.rows.is_empty() {
            return;
        }
        page.heading("Who kept them waiting, with the thread and context of each longest wait");
        let mut table = Table::new("WAIT|LONGEST|SEEN|<LOCK|<WAITER|<RELEASER".split('|'));
        for row in &self.rows {
            let lines = |side: &Option<Side>| {
                let Some(side) = side else { return vec!["[not seen]".into()] };
                let mut lines = vec![side.function.clone(), format!("  on {}", side.thread)];
                let context = figures::path(&side.context);
                lines.extend((!context.is_empty()).then(|| format!("  in {context}")));
                let stack = side.stack.iter().filter(|_| stacks);
                lines.extend(stack.map(|name| format!("    {name}")));
                lines
            };
            let (waiter, mut holder) = (lines(&row.waiter), lines(&row.holder));
            if row.ongoing {
                holder[0].insert_str(0, "still held: ");
            }
            let (wait, longest) = (text::duration(row.wait_ns), text::duration(row.longest_ns));
            let mut figures = [wait, longest, text::number(row.seen), row.kind.into()];
            for at in 0..waiter.len().max(holder.len()) {
                let sides =
                    [&waiter, &holder].map(|lines| lines.get(at).cloned().unwrap_or_default());
                let tone = if at == 0 { Tone::Plain } else { Tone::Faint };
                table.row(tone, std::mem::take(&mut figures).into_iter().chain(sides));
            }
        }
        table.render(page);
        figures::more(page, self.omitted, "pair");
    }
}
