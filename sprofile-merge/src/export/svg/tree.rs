//! The call tree behind a flame graph, and where its boxes go.

use super::super::Interner;
use foldhash::HashMap;
use std::cmp::Reverse;

/// What a box stands for.
#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    pub value: u64,
    /// In a comparison, the value on the other side.
    pub before: u64,
    /// In a comparison, the variance that sampling gives the difference.
    pub variance: f64,
}

impl Amount {
    fn add(&mut self, other: Self) {
        self.value = self.value.saturating_add(other.value);
        self.before = self.before.saturating_add(other.before);
        self.variance += other.variance;
    }
}

struct Node {
    name: usize,
    code: bool,
    parent: usize,
    depth: usize,
    /// Without its callees.
    own: Amount,
}

pub(super) struct Tree {
    names: Interner<String>,
    /// Callers come before their callees; the first is the root.
    nodes: Vec<Node>,
    index: HashMap<(usize, usize), usize>,
}

pub(super) struct Placed<'a> {
    pub name: &'a str,
    /// Whether it is a function, rather than a marker or a root such as a thread's name.
    pub code: bool,
    pub depth: usize,
    pub left: u64,
    pub width: u64,
    /// With its callees.
    pub amount: Amount,
}

impl Tree {
    pub fn new() -> Self {
        let mut names = Interner::default();
        let (name, own) = (names.id("all"), Amount::default());
        let root = Node { name, code: false, parent: 0, depth: 0, own };
        Self { names, nodes: vec![root], index: HashMap::default() }
    }

    /// Adds a stack, outermost first, as names and whether each is code.
    pub fn add<'a>(&mut self, stack: impl Iterator<Item = (&'a str, bool)>, amount: Amount) {
        let mut parent = 0;
        for (depth, (name, code)) in (1..).zip(stack) {
            let name = self.names.id(name);
            parent = *self.index.entry((parent, name)).or_insert_with(|| {
                self.nodes.push(Node { name, code, parent, depth, own: Amount::default() });
                self.nodes.len() - 1
            });
        }
        self.nodes[parent].own.add(amount);
    }

    /// Each node's width and amount, callees included. A stack is as wide as its larger side, so
    /// that a comparison shows code that is gone as well as code that is new.
    fn totals(&self) -> Vec<(u64, Amount)> {
        let mut totals: Vec<_> =
            self.nodes.iter().map(|n| (n.own.value.max(n.own.before), n.own)).collect();
        for (id, node) in self.nodes.iter().enumerate().skip(1).rev() {
            let ((width, amount), caller) = (totals[id], &mut totals[node.parent]);
            caller.0 = caller.0.saturating_add(width);
            caller.1.add(amount);
        }
        totals
    }

    /// The root and the widest `limit` boxes, each followed by its callees in order of name, and
    /// how many were left out.
    pub fn place(&self, limit: usize) -> (Vec<Placed<'_>>, usize) {
        let (nodes, totals) = (&self.nodes, self.totals());
        let name = |id: usize| self.names.values[nodes[id].name].as_str();
        let mut kept: Vec<usize> = (1..nodes.len()).collect();
        kept.sort_by_key(|&id| (Reverse(totals[id].0), nodes[id].depth));
        kept.truncate(limit);
        kept.sort_by_key(|&id| (nodes[id].parent, name(id)));

        let (mut placed, mut to_do) = (Vec::new(), vec![(0, 0u64)]);
        while let Some((id, left)) = to_do.pop() {
            let (Node { code, depth, .. }, (width, amount)) = (&nodes[id], totals[id]);
            placed.push(Placed { name: name(id), code: *code, depth: *depth, left, width, amount });
            let first = kept.partition_point(|&other| nodes[other].parent < id);
            let (start, mut next) = (to_do.len(), left);
            for &callee in kept[first..].iter().take_while(|&&other| nodes[other].parent == id) {
                to_do.push((callee, next));
                next = next.saturating_add(totals[callee].0);
            }
            to_do[start..].reverse();
        }
        (placed, nodes.len() - 1 - kept.len())
    }
}
