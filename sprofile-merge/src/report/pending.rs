//! The time that async tasks spent on no thread, by context.

use super::{Page, Table, Tone, figures};
use crate::work::gather::Tasks;
use crate::{Catalog, Pending, text};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, Serialize)]
struct PendingRow {
    /// Outermost first. A row leaves out the contexts nested in it.
    #[serde(rename = "contexts")]
    context: Vec<String>,
    #[serde(flatten)]
    pending: Pending,
    samples: u64,
}

/// A section of the views of contexts and of waits.
#[derive(Debug, Serialize)]
pub(super) struct PendingTasks {
    #[serde(flatten)]
    total: Pending,
    rows: Vec<PendingRow>,
    omitted: usize,
}

impl PendingTasks {
    /// With a `key`, the rows are that key's values.
    pub fn new(tasks: Tasks, catalog: &Catalog, key: Option<&str>, top: usize) -> Self {
        let (mut total, mut sums) = (Pending::default(), BTreeMap::<_, (Pending, u64)>::new());
        for (context, (pending, samples)) in tasks.0 {
            let names = match (key, catalog.values(context)) {
                (None, values) if values.is_empty() => vec!["[no context]".into()],
                (None, _) => catalog.context_names(context),
                (Some(key), values) => match values.iter().rfind(|value| value.0 == key) {
                    Some((_, value)) => vec![format!("{key}={value}")],
                    None => vec![format!("[no {key}]")],
                },
            };
            let sum = sums.entry(names).or_default();
            sum.0 += pending;
            sum.1 += samples;
            total += pending;
        }
        let row = |(context, (pending, samples))| PendingRow { context, pending, samples };
        let mut rows: Vec<_> = sums.into_iter().map(row).collect();
        rows.sort_by_key(|row| Reverse(row.pending.total_ns()));
        Self { total, omitted: figures::keep_top(&mut rows, top), rows }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn render(&self, page: &mut Page) {
        if self.is_empty() {
            return;
        }
        page.heading(&format!(
            "Pending tasks, in no total above: {} awaiting a wake-up, {} queued for an executor",
            text::duration(self.total.awaiting_ns),
            text::duration(self.total.queued_ns)
        ));
        let mut table = Table::new("AWAITING|QUEUED|SEEN|<CONTEXT".split('|'));
        for PendingRow { context, pending, samples } in &self.rows {
            let times = [pending.awaiting_ns, pending.queued_ns].map(text::duration);
            let rest = [text::number(*samples), figures::path(context)];
            table.row(Tone::Plain, times.into_iter().chain(rest));
        }
        table.render(page);
        figures::more(page, self.omitted, "context");
    }
}
