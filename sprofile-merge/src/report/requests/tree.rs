//! One request's call tree, with every name looked up.

use crate::report::figures::{Scope, Time, Times, blame};
use crate::report::locks::{self, LockRow};
use crate::report::{Page, Table, Tone};
use crate::{Measure, Pending, Requests, Step, Totals, Trace, text};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Under each step, in text.
const FUNCTIONS: usize = 4;
/// Deeper steps are indented no further.
const DEEPEST: usize = 24;

#[derive(Debug, Serialize)]
struct FunctionRow {
    function: String,
    thread: String,
    #[serde(flatten)]
    times: Times,
}

/// Its times leave out its children's.
#[derive(Debug, Serialize)]
struct StepRow {
    #[serde(rename = "span_id")]
    span: String,
    depth: usize,
    /// False for a step that only its children name. The rest is then empty.
    recorded: bool,
    #[serde(rename = "request_name")]
    name: String,
    service: String,
    process: String,
    /// From the start of the tree.
    offset_ns: u64,
    /// Unless it `ended`, the time until it was last seen.
    duration_ns: u64,
    ended: bool,
    /// What was added to its clock.
    skew_ns: i64,
    #[serde(flatten)]
    times: Times,
    #[serde(flatten)]
    pending: Pending,
    functions: Vec<FunctionRow>,
    locks: Vec<LockRow>,
}

#[derive(Debug, Serialize)]
pub(crate) struct TraceTree {
    #[serde(rename = "request_id")]
    id: String,
    #[serde(rename = "time")]
    start: Time,
    /// Each is followed by its children.
    steps: Vec<StepRow>,
}

/// Such as `≥ 3.00 s` for a request that has no end.
pub(super) fn length(duration_ns: u64, ended: bool) -> String {
    format!("{}{}", if ended { "" } else { "≥ " }, text::duration(duration_ns))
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
                locks: locks::rank(&step.locks, catalog),
            }
        };
        let steps = trace.steps.iter().map(row).collect();
        Self { id: trace.id.to_string(), start: Time(start_ns), steps }
    }

    pub(super) fn render(&self, page: &mut Page) {
        page.heading(&format!("Request {}, at {}", self.id, text::date_time(self.start.0)));
        let mut table = Table::new("START|TOOK|CPU|READY|WAIT|AWAITING|QUEUED|<STEP".split('|'));
        let time = |ns: u64| if ns == 0 { "-".into() } else { text::duration(ns) };
        let cells = |times: &Times| {
            [time(times.cpu_ns), times.ready_ns.map_or("unknown".into(), time), time(times.wait_ns)]
        };
        let blanks = |count| std::iter::repeat_n(String::new(), count);
        let mut notes = Vec::new();
        for step in &self.steps {
            let indent = "  ".repeat(step.depth.min(DEEPEST));
            if !step.recorded {
                let name = format!("{indent}[not sampled, or its log is missing]");
                table.row(Tone::Faint, blanks(7).chain([name]));
                continue;
            }
            let place = [text::duration(step.offset_ns), length(step.duration_ns, step.ended)];
            let name = format!("{indent}{}  {}", step.name, step.process);
            let rest = [time(step.pending.awaiting_ns), time(step.pending.queued_ns), name];
            table.row(Tone::Plain, place.into_iter().chain(cells(&step.times)).chain(rest));
            for FunctionRow { function, thread, times } in step.functions.iter().take(FUNCTIONS) {
                let name = format!("{indent}  · {function} on {thread}");
                table
                    .row(Tone::Faint, blanks(2).chain(cells(times)).chain(blanks(2)).chain([name]));
            }
            if let Some(more @ 1..) = step.functions.len().checked_sub(FUNCTIONS) {
                table.row(Tone::Faint, blanks(7).chain([format!("{indent}  · and {more} more")]));
            }
            for lock in step.locks.iter().take(FUNCTIONS) {
                let (wait, kind) = (text::duration(lock.longest_ns), lock.kind);
                notes.push(format!("{} waited {wait} ({kind}), {}", step.name, lock.cause()));
            }
            if step.skew_ns != 0 {
                let way = if step.skew_ns > 0 { "later" } else { "earlier" };
                let (process, by) = (&step.process, text::duration(step.skew_ns.unsigned_abs()));
                let note =
                    format!("{process} is shown {by} {way} than its clock says, to fit its caller");
                notes.extend((!notes.contains(&note)).then_some(note));
            }
        }
        table.render(page);
        page.gap();
        notes.iter().for_each(|note| page.item(Tone::Plain, "- ", note));
    }
}
