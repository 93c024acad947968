//! One request's call tree, with every name looked up.

use crate::aggregate::work::Await;
use crate::analysis::figures::{Scope, Time, Times, blame};
use crate::analysis::locks::{self, LockRow};
use crate::analysis::tasks::Site;
use crate::{AwaitKind, Catalog, Measure, Merge, Pending, Requests, Step, Totals, Trace};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, Serialize)]
pub(crate) struct FunctionRow {
    pub function: String,
    pub thread: String,
    #[serde(flatten)]
    pub times: Times,
}

/// Where a step's tasks were pending.
#[derive(Debug, Serialize)]
pub(crate) struct AwaitRow {
    pub await_kind: AwaitKind,
    #[serde(flatten)]
    pub site: Site,
    /// With the spans that were open.
    pub contexts: Vec<String>,
    #[serde(flatten)]
    pub pending: Pending,
}

impl AwaitRow {
    /// Greatest first.
    fn rank(step: &Step, catalog: &Catalog) -> Vec<Self> {
        let mut sums = BTreeMap::<_, Pending>::new();
        for &Await { chain, context, pending } in &step.awaits {
            let key = (
                catalog.await_kind(chain),
                Site::of(catalog, chain),
                catalog.context_names(context),
            );
            sums.entry(key).or_default().merge(pending);
        }
        let row =
            |((await_kind, site, contexts), pending)| Self { await_kind, site, contexts, pending };
        let mut rows = Vec::from_iter(sums.into_iter().map(row));
        rows.sort_by_key(|row| Reverse(row.pending.total_ns()));
        rows
    }

    /// Whether its innermost context says no more than its site does.
    pub fn is_named_by_context(&self) -> bool {
        let name = self.site.span.as_deref().or(self.site.function.as_deref());
        name.and_then(|name| name.rsplit("::").next())
            .is_some_and(|name| self.contexts.last().is_some_and(|last| last == name))
    }
}

/// Its times leave out its children's.
#[derive(Debug, Serialize)]
pub(crate) struct StepRow {
    #[serde(rename = "span_id")]
    pub span: String,
    pub depth: usize,
    /// False for a step that only its children name. The rest is then empty.
    pub recorded: bool,
    #[serde(rename = "request_name")]
    pub name: String,
    pub service: String,
    pub process: String,
    /// From the start of the tree.
    pub offset_ns: u64,
    /// Unless it `ended`, the time until it was last seen.
    pub duration_ns: u64,
    pub ended: bool,
    /// What was added to its clock.
    pub skew_ns: i64,
    #[serde(flatten)]
    pub times: Times,
    #[serde(flatten)]
    pub pending: Pending,
    pub functions: Vec<FunctionRow>,
    pub awaits: Vec<AwaitRow>,
    pub locks: Vec<LockRow>,
}

#[derive(Debug, Serialize)]
pub(crate) struct TraceTree {
    #[serde(rename = "request_id")]
    pub id: String,
    #[serde(rename = "time")]
    pub start: Time,
    /// Each is followed by its children.
    pub steps: Vec<StepRow>,
}

impl TraceTree {
    pub fn new(trace: &Trace, requests: &Requests) -> Self {
        let Requests { catalog, overview, .. } = requests;
        let ready_known = Scope::new(overview).ready_known;
        let start_ns = trace.steps.iter().map(|step| step.start_ns).min().unwrap_or(0);
        let row = |step: &Step| {
            let mut sums = BTreeMap::<_, Totals>::new();
            for part in &step.activations {
                let key = (blame(catalog, part.stack), &catalog.thread(part.thread).name);
                *sums.entry(key).or_default() += &part.totals;
            }
            let mut sums = Vec::from_iter(sums);
            sums.sort_by_key(|(_, totals)| Reverse(totals.get(Measure::Wall)));
            let functions = sums.into_iter().map(|((function, thread), totals)| FunctionRow {
                function: function.into(),
                thread: thread.to_string(),
                times: Times::new(&totals, ready_known),
            });
            let process = catalog.process(step.process);
            StepRow {
                span: step.span.to_string(),
                depth: step.depth,
                recorded: step.recorded,
                name: step.name.clone(),
                service: process.service.clone(),
                process: if step.recorded { overview.name(process).into() } else { String::new() },
                offset_ns: step.start_ns - start_ns,
                duration_ns: step.duration_ns,
                ended: step.ended,
                skew_ns: step.skew_ns,
                times: Times::new(&step.totals, ready_known),
                pending: step.pending,
                functions: functions.collect(),
                awaits: AwaitRow::rank(step, catalog),
                locks: locks::rank(&step.locks, catalog),
            }
        };
        let steps = trace.steps.iter().map(row).collect();
        Self { id: trace.id.to_string(), start: Time(start_ns), steps }
    }
}
