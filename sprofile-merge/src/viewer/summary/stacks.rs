//! Stacks as the page has them: their frames, and what the catalog makes of each.

use super::columns::Columns;
use super::tree::{THINNED, Tree};
use crate::analysis::figures::owner;
use crate::{Catalog, StackRef};
use foldhash::HashMap;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// Writes the stacks of `tree`, and gives each one's number and the description of their names.
///
/// Stacks that show the same frames are told apart by their label, and by the two lists of
/// [`Catalog::blame_order`], so that the page can hide a frame and blame the next.
pub(super) fn put(
    columns: &mut Columns,
    tree: &Tree<StackRef>,
    catalog: &Catalog,
) -> (HashMap<StackRef, u32>, Value) {
    let facts = |(&stack, &node): (&StackRef, &u32)| {
        let is_thinned = tree.names[tree.labels[node as usize] as usize] == THINNED;
        let order = if is_thinned { Default::default() } else { catalog.blame_order(stack) };
        (stack, (node, order, catalog.label(stack).unwrap_or("[no label]")))
    };
    let facts = Vec::from_iter(tree.nodes.iter().map(facts));
    let mut rows = BTreeMap::from_iter(facts.iter().map(|(_, facts)| (facts, 0)));
    rows.values_mut().zip(0..).for_each(|(number, next)| *number = next);
    let numbers = facts.iter().map(|(stack, facts)| (*stack, rows[facts])).collect();

    // A frame that is not shown can still be blamed.
    let mut names = Vec::from_iter(tree.names.iter().map(String::as_str));
    let mut places: HashMap<&str, u32> = names.iter().copied().zip(0..).collect();
    let (mut links, mut known) = (vec![(0, 0)], HashMap::default());
    for (at, column) in ["stacks.own", "stacks.other"].into_iter().enumerate() {
        let mut link = |outer, name| {
            let label = *places.entry(name).or_insert_with(|| {
                names.push(name);
                names.len() as u32 - 1
            });
            *known.entry((outer, label)).or_insert_with(|| {
                links.push((outer, label));
                links.len() as u32 - 1
            })
        };
        columns
            .sorted(column, rows.keys().map(|row| row.1[at].iter().copied().rfold(0, &mut link)));
    }
    columns.sorted("blames.parent", links.iter().map(|link| link.0));
    columns.ids("blames.label", links.iter().map(|link| link.1));
    columns.sorted("stacks.node", rows.keys().map(|row| row.0));
    let labels = Vec::from_iter(BTreeSet::from_iter(rows.keys().map(|row| row.2)));
    let label = |name| labels.partition_point(|&known| known < name) as u32;
    columns.ids("stacks.label", rows.keys().map(|row| label(row.2)));

    let suffix = |name: &&str| name[owner(name).len()..].encode_utf16().count();
    let mut origins = Vec::from_iter(names.iter().map(|name| (0, "", suffix(name))));
    for (frame, is_own) in catalog.judged_frames() {
        if let Some(origin) = places.get(&*frame.function).map(|&at| &mut origins[at as usize]) {
            (origin.0, origin.1) = (origin.0.max(u8::from(is_own)), origin.1.max(&frame.file));
        }
    }
    (numbers, json!({ "names": names, "origins": origins, "labels": labels }))
}
