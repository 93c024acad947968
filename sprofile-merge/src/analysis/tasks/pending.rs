//! The time that async tasks spent on no thread, by context.

use crate::aggregate::work::gather::Tasks;
use crate::analysis::figures;
use crate::{Catalog, Merge, Pending};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, Serialize)]
pub(crate) struct PendingRow {
    /// Outermost first. A row leaves out the contexts nested in it.
    #[serde(rename = "contexts")]
    pub context: Vec<String>,
    #[serde(flatten)]
    pub pending: Pending,
    pub samples: u64,
}

/// A section of the views of contexts and of waits.
#[derive(Debug, Serialize)]
pub(crate) struct PendingTasks {
    #[serde(flatten)]
    pub total: Pending,
    pub rows: Vec<PendingRow>,
    pub omitted: usize,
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
            sums.entry(names).or_default().merge((pending, samples));
            total.merge(pending);
        }
        let row = |(context, (pending, samples))| PendingRow { context, pending, samples };
        let mut rows: Vec<_> = sums.into_iter().map(row).collect();
        rows.sort_by_key(|row| Reverse(row.pending.total_ns()));
        Self { total, omitted: figures::keep_top(&mut rows, top), rows }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}
