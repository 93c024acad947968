//! Paths of names, such as stacks and contexts, as a tree of bounded size.

use super::states::State;
use foldhash::HashMap;
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

/// Takes the place of all that was cut from below a node.
pub(super) const THINNED: &str = "[thinned]";

/// Node 0 is the empty path. Parents come before children, and siblings go by name.
pub(super) struct Tree<K> {
    pub names: Vec<String>,
    pub parents: Vec<u32>,
    /// Each node's index in `names`.
    pub labels: Vec<u32>,
    pub nodes: HashMap<K, u32>,
    pub thinned: bool,
}

#[derive(Default)]
struct Draft<'a> {
    parent: usize,
    children: BTreeMap<Cow<'a, str>, usize>,
    /// Its share of each measure, all added up, callees included.
    weight: u64,
}

fn child<'a>(drafts: &mut Vec<Draft<'a>>, parent: usize, name: Cow<'a, str>) -> usize {
    let next = drafts.len();
    let found = *drafts[parent].children.entry(name).or_insert(next);
    if found == next {
        drafts.push(Draft { parent, ..Draft::default() });
    }
    found
}

impl<K: Copy + Eq + Hash> Tree<K> {
    /// Keeps the `limit` nodes that weigh most. `path` gives a key's names, outermost first.
    pub fn new<'a>(
        sums: &HashMap<(K, State), u64>,
        path: impl Fn(K) -> Vec<Cow<'a, str>>,
        limit: usize,
    ) -> Self {
        let mut wholes = HashMap::<_, u128>::default();
        for (&(_, state), &value) in sums {
            *wholes.entry(state.measure).or_default() += u128::from(value);
        }
        let (mut drafts, mut leaves) = (vec![Draft::default()], HashMap::default());
        for (&(key, state), &value) in sums {
            let descend = |at, name| child(&mut drafts, at, name);
            let leaf = *leaves.entry(key).or_insert_with(|| path(key).into_iter().fold(0, descend));
            let share = (u128::from(value) << 48) / wholes[&state.measure].max(1);
            drafts[leaf].weight += share as u64 + 1;
        }
        for at in (1..drafts.len()).rev() {
            let Draft { parent, weight, .. } = drafts[at];
            drafts[parent].weight += weight;
        }

        let thinned = drafts.len() > limit;
        let mut floor = 0;
        if thinned {
            let mut weights: Vec<_> = drafts.iter().map(|draft| draft.weight).collect();
            floor = *weights.select_nth_unstable_by(limit, |a, b| b.cmp(a)).1;
            for leaf in leaves.values_mut() {
                let mut kept = *leaf;
                while kept != 0 && drafts[kept].weight <= floor {
                    kept = drafts[kept].parent;
                }
                if kept != *leaf {
                    *leaf = child(&mut drafts, kept, THINNED.into());
                    drafts[*leaf].weight = u64::MAX;
                }
            }
        }

        let (mut order, mut numbers) = (Vec::new(), vec![0; drafts.len()]);
        let mut pending = vec![("", 0)];
        while let Some((name, at)) = pending.pop() {
            numbers[at] = order.len() as u32;
            order.push((name, numbers[drafts[at].parent]));
            let children = drafts[at].children.iter().rev().map(|(name, &at)| (&**name, at));
            pending.extend(children.filter(|&(_, at)| drafts[at].weight > floor));
        }
        let names = Vec::from_iter(order.iter().map(|node| node.0).collect::<BTreeSet<_>>());
        let nodes: HashMap<_, _> = leaves.into_iter().map(|(key, at)| (key, numbers[at])).collect();
        let label = |node: &(&str, u32)| names.partition_point(|&name| name < node.0) as u32;
        let labels = order.iter().map(label).collect();
        let parents = order.iter().map(|node| node.1).collect();
        let names = names.into_iter().map(String::from).collect();
        Self { labels, parents, names, nodes, thinned }
    }
}
