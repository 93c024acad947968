//! Labels as Pyroscope and Prometheus take them. This is all of a sample that leaves the agent,
//! besides its stack.

use crate::{Catalog, Process, Row};
use std::collections::BTreeMap;

/// Pyroscope's default limits.
const MAX_LABELS: usize = 30;
const MAX_NAME_CHARS: usize = 1000;
const MAX_VALUE_BYTES: usize = 2048;

fn name(text: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    text.chars().take(MAX_NAME_CHARS).map(safe).collect()
}

/// Its start, if it is longer than `bytes`.
pub(super) fn cut(text: &str, bytes: usize) -> &str {
    let end = (0..=bytes.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

/// A row's request, and its contexts with one of `keys`.
pub(super) fn of_sample(row: &Row, catalog: &Catalog, keys: &[String]) -> Vec<(String, String)> {
    let mut labels = BTreeMap::new();
    for (key, value) in catalog.values(row.context) {
        if keys.iter().any(|named| named == key) {
            labels.insert(
                format!("context_{}", name(key)),
                cut(&crate::human::escape(value), MAX_VALUE_BYTES).to_owned(),
            );
        }
    }
    if row.request != Default::default() {
        let request = catalog.request(row.request);
        labels.insert("span_id".into(), format!("{:016x}", request.span.0));
        labels.insert("span_name".into(), request.name.to_string());
    }
    labels.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// Those of a series of profiles called `kind`. Tags that there is no room for are left out.
pub(super) fn of_series(kind: &str, process: &Process, keys: &[String]) -> Vec<(String, String)> {
    let service =
        if process.service.trim().is_empty() { "unknown_service" } else { &process.service };
    let own = [
        ("__name__", kind),
        // Otherwise it would take each profile of allocations from the next, as Go's need.
        ("__delta__", "false"),
        ("service_name", service),
        ("host", &process.host),
        ("pid", &process.pid.to_string()),
    ];
    let mut labels = BTreeMap::from(own.map(|(key, value)| (key.to_owned(), value)));
    // The server adds a sample's labels to its series.
    let room = MAX_LABELS.saturating_sub(keys.len() + 1);
    for (key, value) in process.tags.iter().rev() {
        let key = name(key);
        let is_free = key.starts_with(char::is_alphabetic) && own.iter().all(|own| own.0 != key);
        if labels.len() < room {
            labels.entry(if is_free { key } else { format!("tag_{key}") }).or_insert(value);
        }
    }
    labels.retain(|_, value| !value.is_empty());
    labels.into_iter().map(|(key, value)| (key, cut(value, MAX_VALUE_BYTES).into())).collect()
}
