//! From a finding's command to the page's state that shows the same, so that a new kind of finding
//! needs nothing here or in the page.

use super::Draft;
use super::cells::Cell;
use super::processes::ms;
use crate::analysis::figures::{self, blame};
use crate::analysis::finding::Finding;
use crate::filter::matching;
use crate::viewer::answers::Question;
use crate::{Logs, Measure, Query, Span};
use foldhash::HashSet;
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// Evidence that takes up less than this share of the logs' time is zoomed to.
const ZOOMED_SHARE: f64 = 0.6;

impl Draft {
    /// The fields of `web/state.js`. Patterns become the names that they match.
    pub fn lead(&self, finding: &Finding, logs: &Logs) -> Value {
        let question = Question::of_words(&finding.view);
        let filter = question.narrow(&Query::default(), logs).unwrap_or_default().filter;
        let (catalog, view) = (&self.catalog, question.get("view").unwrap_or_default());
        let has_heap = self.sums.stacks.keys().any(|key| key.1.measure == Measure::Live);
        let (tab, usual_measure, usual_group) = match view {
            "hang" => ("threads", "", ""),
            "waits" | "requests" => (view, "", ""),
            "contexts" => (view, "wall", ""),
            "top" => ("functions", "cpu", ""),
            "threads" => ("flame", "cpu", "thread"),
            "memory" if has_heap => ("flame", "live", "none"),
            "memory" | "info" => ("processes", "", ""),
            _ => ("flame", "cpu", "none"),
        };
        let measure = question.get("measure").unwrap_or(usual_measure);

        let runs = self.overview.runs.iter().map(|run| &run.process);
        let runs = Vec::from_iter(runs.filter(|&process| filter.admits_process(process)));
        let contexts = self.sums.contexts.keys().map(|key| key.0);
        let contexts =
            HashSet::from_iter(contexts.filter(|&id| filter.admits_context(&catalog.values(id))));
        let nests = contexts.iter().filter(|_| !filter.contexts.is_empty()).map(|&id| {
            let (values, names) = (catalog.values(id), catalog.context_names(id));
            let depth = (1..values.len()).find(|&depth| filter.admits_context(&values[..depth]));
            figures::path(&names[..depth.unwrap_or(names.len())])
        });
        let is_included = |name: &str| filter.include.iter().any(|pattern| pattern.is_match(name));
        let names = catalog.all_frames().map(|frame| &*frame.function);
        let included = BTreeSet::from_iter(names.filter(|name| is_included(name)));
        let is_named = |name: &&String| filter.requests.iter().any(|it| matching::whole(it, name));
        let routes = self.routes.0.iter().flat_map(|route| &route.names);
        let routes = BTreeSet::from_iter(routes.filter(is_named));
        let function = finding.evidence["function"].as_str();

        let is_evidence = |cell: &Cell| {
            let mut frames = catalog.frames(cell.stack);
            let route = &self.routes.0[self.routes.1[cell.route as usize] as usize];
            contexts.contains(&cell.context)
                && (routes.is_empty() || route.names.iter().any(|name| routes.contains(name)))
                && runs
                    .iter()
                    .any(|it| it.run == catalog.process(catalog.thread(cell.thread).process).run)
                && (included.is_empty() || frames.any(|frame| included.contains(&*frame.function)))
                && (view != "waits" || function.is_none_or(|it| it == blame(catalog, cell.stack)))
        };
        let range = if question.get("from").or(question.get("to")).is_some() {
            filter.range(logs).ok().map(|range| range.span.within(self.span))
        } else {
            // Any other range would change the answer, or could cut off cells that were left out.
            let is_sum = !["threads", "requests", "processes"].contains(&tab) && measure != "live";
            (is_sum && !self.sampled).then(|| self.extent(is_evidence)).flatten()
        };
        json!({
            "view": tab,
            "measure": measure,
            "group": question.get("by").unwrap_or(usual_group),
            "snapshot": question.get("snapshot").map_or("", |_| "1"),
            "pick": function.unwrap_or_default(),
            "range": range.map_or(String::new(), |it| format!("{}-{}", ms(it.from_ns), ms(it.to_ns))),
            "process": Vec::from_iter(runs.iter().filter(|_| !filter.processes.is_empty()).map(|it| it.run.to_string())),
            "service": filter.services,
            "thread": filter.threads,
            "context": BTreeSet::from_iter(nests),
            "include": included,
            "route": routes,
        })
    }

    /// The time of the cells that are `wanted`, if it is a small part of the whole.
    fn extent(&self, wanted: impl Fn(&Cell) -> bool) -> Option<Span> {
        let edge = |bucket: u32| self.grid.start_ns + u64::from(bucket) * self.grid.step_ns;
        let cells = self.cells.iter().map(|cell| &cell.0).filter(|cell| wanted(cell));
        let span =
            Span::around(cells.map(|cell| Span::new(edge(cell.bucket), edge(cell.bucket + 1))));
        span.filter(|span| {
            figures::ratio(span.duration_ns(), self.span.duration_ns()) < ZOOMED_SHARE
        })
    }
}
