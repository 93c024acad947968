//! Puts like pending tasks together.

use super::groups::{Call, calls, stack_and_frames};
use crate::analysis::tasks::Site;
use crate::analysis::tasks::last::Waiting;
use crate::analysis::tasks::stuck::Stuck;
use crate::{AwaitKind, Catalog};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Stuck,
    Pending,
    Idle,
}

/// A group's tasks that have the same route and contexts.
#[derive(Debug, Serialize)]
pub(crate) struct TaskRow {
    pub request_name: Option<String>,
    /// The oldest's, if it was followed.
    pub request_id: Option<String>,
    pub contexts: Vec<String>,
    pub count: u64,
    /// How long ago the oldest was last polled.
    pub age_ns: u64,
}

/// Tasks with the same chain of awaits.
#[derive(Debug, Serialize)]
pub(crate) struct TaskGroup {
    pub state: State,
    pub await_kind: AwaitKind,
    #[serde(flatten)]
    pub site: Site,
    /// Innermost first.
    #[serde(flatten, serialize_with = "stack_and_frames")]
    pub stack: Vec<Call>,
    /// An estimate, where there were too many to follow each.
    pub count: u64,
    /// Oldest first.
    pub tasks: Vec<TaskRow>,
}

/// `waiting` are oldest first.
pub(super) fn group(
    catalog: &Catalog,
    waiting: &[&Waiting],
    stuck: &[Stuck<'_>],
) -> Vec<TaskGroup> {
    let mut groups = BTreeMap::<_, BTreeMap<_, TaskRow>>::new();
    for &task in waiting {
        let state = if stuck.iter().flat_map(Stuck::all).any(|it| std::ptr::eq(it, task)) {
            State::Stuck
        } else if task.is_idle() {
            State::Idle
        } else {
            State::Pending
        };
        let (chain, contexts) = (task.awaited.chain, catalog.context_names(task.context));
        let key = (state, task.awaited.kind, Site::of(catalog, chain), calls(catalog, chain));
        let row = groups.entry(key).or_default().entry((&task.route, contexts.clone()));
        let row = row.or_insert_with(|| TaskRow {
            request_name: Some(task.route.clone()).filter(|route| !route.is_empty()),
            request_id: (task.request != Default::default())
                .then(|| catalog.request(task.request).trace.to_string()),
            contexts,
            count: 0,
            age_ns: task.span.duration_ns(),
        });
        row.count = row.count.saturating_add(task.tasks);
    }
    let group = |((state, await_kind, site, stack), rows): (_, BTreeMap<_, TaskRow>)| {
        let mut tasks = Vec::from_iter(rows.into_values());
        tasks.sort_by_key(|row| Reverse(row.age_ns));
        let count = tasks.iter().map(|row| row.count).fold(0, u64::saturating_add);
        TaskGroup { state, await_kind, site, stack, count, tasks }
    };
    let mut groups = Vec::from_iter(groups.into_iter().map(group));
    groups.sort_by_key(|group| (group.state, Reverse(group.tasks[0].age_ns)));
    groups
}
