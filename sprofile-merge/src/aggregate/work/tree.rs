//! Orders one trace's steps as a tree, whatever is missing and whatever the clocks say.

use super::Step;
use crate::Catalog;
use sprofile_format::SpanId;
use std::collections::{BTreeMap, BTreeSet};

/// The steps in preorder, with stand-ins for missing parents.
pub(super) fn arrange(mut steps: Vec<Step>, catalog: &Catalog) -> Vec<Step> {
    let none = SpanId::default();
    steps.sort_by_key(|step| (step.start_ns, step.span));
    let mut known: BTreeSet<_> = steps.iter().map(|step| step.span).chain([none]).collect();
    // All of a trace lies below its root, though how far below is not known.
    let root = match steps.iter().filter(|step| step.parent == none).collect::<Vec<_>>()[..] {
        [only] => only.span,
        _ => none,
    };
    let mut children = BTreeMap::<_, Vec<Step>>::new();
    for step in steps {
        if known.insert(step.parent) {
            let missing = Step { span: step.parent, start_ns: step.start_ns, ..Step::default() };
            children.entry(root).or_default().push(missing);
        }
        children.entry(step.parent).or_default().push(step);
    }

    let mut ordered: Vec<Step> = Vec::new();
    // Steps that are their own ancestors are reached from no root, so they start trees too.
    while let Some((_, tops)) = children.pop_first() {
        let mut todo: Vec<(Step, Option<usize>)> =
            tops.into_iter().rev().map(|step| (step, None)).collect();
        while let Some((mut step, above)) = todo.pop() {
            if let Some(caller) = above.map(|at| &ordered[at]) {
                step.skew_ns = if step.recorded { skew(&step, caller, catalog) } else { 0 };
                step.start_ns = step.start_ns.saturating_add_signed(step.skew_ns);
            }
            let above = if step.recorded { Some(ordered.len()) } else { above };
            for child in children.remove(&step.span).into_iter().flatten().rev() {
                todo.push((Step { depth: step.depth + 1, ..child }, above));
            }
            ordered.push(step);
        }
    }
    for at in (1..ordered.len()).rev() {
        if !ordered[at - 1].recorded {
            ordered[at - 1].start_ns = ordered[at].start_ns;
        }
    }
    ordered
}

/// What to add to a step's times. One that cannot be where its clock says is centred in its caller.
fn skew(step: &Step, caller: &Step, catalog: &Catalog) -> i64 {
    if step.process == caller.process {
        return caller.skew_ns;
    }
    let same_host = catalog.process(step.process).host == catalog.process(caller.process).host;
    let assumed = if same_host { caller.skew_ns } else { 0 };
    let offset = i128::from(step.start_ns) + i128::from(assumed) - i128::from(caller.start_ns);
    let slack = i128::from(caller.duration_ns) - i128::from(step.duration_ns);
    let known = step.ended && caller.ended && slack >= 0;
    // On one host, a call that outlasts its caller really did.
    if offset >= 0 && (same_host || !known || offset <= slack) {
        return assumed;
    }
    let skew = i128::from(assumed) - offset + if known { slack / 2 } else { 0 };
    skew.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}
