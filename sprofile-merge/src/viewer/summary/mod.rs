//! Boils logs of any size down to what a page can hold.

mod cells;
mod columns;
mod gather;
mod grid;
mod processes;
mod requests;
mod series;
mod states;
mod traced;
mod tree;

use super::Subject;
use crate::analysis::{caveats, noise};
use crate::{Catalog, Error, Measure, Merge, Requests, Scan, Span, human};
use cells::{Cell, Fold};
use columns::Columns;
use gather::Gather;
use grid::Grid;
use processes::ms;
use series::Series;
use std::borrow::Cow;
use std::collections::BTreeMap;
use traced::Traced;
use tree::Tree;

/// The most that a report takes, whatever `--max-size` allows.
const MAX_BYTES: u64 = 10_000_000;
/// About what the page takes by itself.
const PAGE_BYTES: u64 = 150_000;
/// A report of a given size has a cell of each kind, and a node of each tree, for so many bytes.
const BYTES_PER_CELL: u64 = 28;
const BYTES_PER_NODE: u64 = 80;
/// And a step of a request for so many nodes.
const NODES_PER_STEP: usize = 50;

pub(super) struct Summary {
    pub bytes: Vec<u8>,
    /// What was done to make it fit, if anything.
    pub thinning: Option<String>,
}

/// Fine enough for a screen, unless so many runs overlap that their cells could not be kept.
fn grid(subject: &Subject<'_>) -> Result<(Grid, Span), Error> {
    let (filter, logs) = (&subject.query.filter, subject.logs);
    let extent = filter.extent(logs);
    let span = Span::new(extent.from_ns, extent.to_ns + 1).within(filter.range(logs)?.span);
    let runs = logs.outlines().iter().filter(|run| filter.admits_process(&run.process));
    let recorded: f64 = runs.map(|run| run.span.within(span).duration_ns() as f64).sum();
    let at_once = (recorded / span.duration_ns().max(1) as f64).max(1.0);
    Ok((Grid::new(span, (40_000.0 / at_once).clamp(100.0, 2000.0) as u64), span))
}

pub(super) fn build(subject: &Subject<'_>) -> Result<Summary, Error> {
    let max_bytes = subject.max_bytes.min(MAX_BYTES);
    let (grid, span) = grid(subject)?;
    let limit = (max_bytes / BYTES_PER_CELL) as usize;
    let mut nodes = (max_bytes / BYTES_PER_NODE) as usize;
    // These come first, so that only the slowest have their cells kept apart.
    let requests = subject.query.requests(subject.logs, None)?;
    let slowest = requests::slowest(&requests, nodes / NODES_PER_STEP);
    let traced = Traced::new(slowest.map(|trace| trace.id), limit);
    let sinks = || (Gather::new(grid, limit, traced.clone()), Series::new(grid));
    let mut scan = subject.query.scan(subject.logs, sinks)?;
    let (cells, sampled) = scan.sink.0.cells.finish();
    let draft = Draft { subject, scan, requests, cells, sampled, grid, span };

    // Names can be of any length, so only trying tells whether they fit.
    while nodes >= 100 {
        let summary = draft.encode(nodes)?;
        if summary.bytes.len() as u64 * 4 / 3 + PAGE_BYTES < max_bytes {
            return Ok(summary);
        }
        nodes /= 3;
    }
    Err(Error::Refused(format!(
        "even thinned, the report would pass {} MB; narrow it with --from, --to or --service",
        max_bytes as f64 / 1e6
    )))
}

struct Draft<'a> {
    subject: &'a Subject<'a>,
    scan: Scan<(Gather, Series)>,
    requests: Requests,
    cells: Vec<(Cell, u64)>,
    sampled: bool,
    grid: Grid,
    span: Span,
}

/// Values by lane, bucket, state, context and stack, as the page numbers them.
type Table = BTreeMap<[u32; 5], u64>;

/// Writes tables end to end.
fn put_cells(columns: &mut Columns, name: &str, tables: &[Table]) {
    let column = |at: usize| tables.iter().flat_map(Table::keys).map(move |key| key[at]);
    columns.sorted(&format!("{name}.lane"), column(0));
    columns.sorted(&format!("{name}.bucket"), column(1));
    columns.ids(&format!("{name}.state"), column(2));
    columns.ids(&format!("{name}.context"), column(3));
    columns.ids(&format!("{name}.stack"), column(4));
    columns.amounts(&format!("{name}.value"), tables.iter().flat_map(Table::values).copied());
}

fn put_tree<K>(columns: &mut Columns, name: &str, tree: &Tree<K>) {
    columns.sorted(&format!("{name}.parent"), tree.parents.iter().copied());
    columns.ids(&format!("{name}.label"), tree.labels.iter().copied());
    columns.sorted(&format!("{name}.totals.node"), tree.totals.keys().map(|key| key.0));
    columns.ids(&format!("{name}.totals.state"), tree.totals.keys().map(|key| key.1.0.into()));
    columns.amounts(&format!("{name}.totals.value"), tree.totals.values().copied());
}

/// Each function's rank in standing for a stack, and its source file.
fn describe_functions<'a>(names: &[String], catalog: &'a Catalog) -> Vec<(u8, &'a str)> {
    let mut facts = vec![(0, ""); names.len()];
    for (frame, rank) in catalog.ranked_frames() {
        if let Ok(at) = names.binary_search_by(|name| name.as_str().cmp(&frame.function)) {
            facts[at] = (facts[at].0.max(rank), facts[at].1.max(&frame.file));
        }
    }
    facts
}

impl Draft<'_> {
    fn encode(&self, nodes: usize) -> Result<Summary, Error> {
        let Scan { sink: (gather, series), catalog, overview, .. } = &self.scan;
        let stack_path = |stack| {
            let mut path = Vec::from_iter(catalog.frames(stack).map(|f| Cow::from(&*f.function)));
            path.reverse();
            path
        };
        let context_path = |id| catalog.context_names(id).into_iter().map(Cow::from).collect();
        let stacks = Tree::new(&gather.stacks, stack_path, nodes);
        let contexts = Tree::new(&gather.contexts, context_path, nodes / 4);
        let level = gather.cells.level;
        let (lanes, numbers) =
            processes::lanes(&gather.cells.lanes(), level.fold, catalog, overview);

        let table = |cells: &mut dyn Iterator<Item = (Cell, u64)>| {
            let mut table = Table::new();
            for (cell, value) in cells.filter(|cell| cell.1 > 0) {
                let Some(&lane) = numbers.get(&cell.thread) else { continue };
                let (context, stack) = (contexts.nodes[&cell.context], stacks.nodes[&cell.stack]);
                let key = [lane, cell.bucket, cell.state.0.into(), context, stack];
                table.entry(key).or_default().merge(value);
            }
            table
        };
        let (mut traced, mut used) = (Vec::new(), 0);
        let requests = requests::describe(&self.requests, overview, nodes / NODES_PER_STEP, |id| {
            let own = gather.traced.of(id)?.iter();
            let own = table(&mut own.map(|&(cell, value)| (gather.cells.place(cell), value)));
            let range = [used, used + own.len()];
            (range[1] <= nodes).then(|| {
                used = range[1];
                traced.push(own);
                range
            })
        });
        let mut columns = Columns::default();
        put_cells(&mut columns, "cells", &[table(&mut self.cells.iter().copied())]);
        put_cells(&mut columns, "traced", &traced);
        put_tree(&mut columns, "stacks", &stacks);
        put_tree(&mut columns, "contexts", &contexts);

        let grid = self.grid.coarser(level.shift);
        let thinning = self.thinning(level.fold, grid, stacks.thinned || contexts.thinned);
        let notices = self.subject.logs.notices().into_iter().filter(crate::Notice::is_damage);
        let notes = notices.take(20).map(|notice| notice.text).chain(caveats::of_runs(overview));
        let timeless = overview.is_folded();
        let offered = |measure: Measure| {
            let seen = || stacks.totals.keys().any(|key| key.1.measure() == measure);
            measure == self.subject.measure || !timeless && (measure.is_time() || seen())
        };
        let head = serde_json::json!({
            "from": ms(self.span.from_ns),
            "to": ms(self.span.to_ns.next_multiple_of(1_000_000)),
            "grid": { "start": ms(grid.start_ns), "step": ms(grid.step_ns), "buckets": grid.buckets },
            "measure": self.subject.measure.name(),
            "group": self.subject.by.first().map(ToString::to_string).unwrap_or_default(),
            "filters": overview.filters,
            "notes": Vec::from_iter(notes),
            "sampled": self.sampled,
            "thinning": thinning,
            "states": states::states(),
            "measures": states::measures(offered),
            "timeless": timeless,
            "noise": noise::defaults(stacks.names.len()),
            "processes": processes::processes(overview, &series.runs, level.shift, &mut columns),
            "lanes": lanes,
            "requests": requests,
            "functions": stacks.names,
            "origins": describe_functions(&stacks.names, catalog),
            "contexts": contexts.names,
        });
        Ok(Summary { bytes: columns.encode(&head)?, thinning })
    }

    fn thinning(&self, fold: Fold, grid: Grid, trees: bool) -> Option<String> {
        let steps = [
            (fold == Fold::Pool, "Like threads share a lane."),
            (fold == Fold::Process, "Each process's threads share a lane."),
            (self.sampled, "Within a step, stacks and contexts are a weighted sample."),
            (trees, "The rarest stacks or contexts are counted as [thinned]."),
        ];
        let taken: Vec<_> = steps.iter().filter(|step| step.0).map(|step| step.1).collect();
        let step = human::duration(grid.step_ns);
        (!taken.is_empty()).then(|| {
            format!("Detail is thinned to steps of {step}; totals are exact. {}", taken.join(" "))
        })
    }
}
