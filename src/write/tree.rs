//! The changes between two trees of any shape. Only what differs is looked into.

use std::collections::BTreeMap;

use super::{
    change::{Change, Value},
    path::Section,
};

// Past each of these limits, the subtree is one field.

/// Each level compares its bytes once more, so this keeps the time linear. A probe's header in a
/// CronJob, about the deepest built-in field, is at 12.
pub(super) const MAX_DEPTH: usize = 24;

/// Bounds what a loop keeps of a field, and so the size of a WriteLoop.
const MAX_PATH: usize = 400;

/// So many changes under one node are one rewrite of it.
const MAX_CHANGES: usize = 256;

/// A value with whatever it holds, as JSON or as fingerprints.
pub(super) trait Node: Copy {
    fn value(self) -> impl Value;

    fn is_same_as(self, other: Self) -> bool;

    /// `None` for a leaf: a scalar, or a list whose items have no key.
    fn parts(self, path: &str) -> Option<Parts<Self>>;
}

/// The members of a map or the items of a list, each under its step as a path spells it.
pub(super) struct Parts<N> {
    pub is_list: bool,
    pub steps: Vec<(String, N)>,
}

impl<N> Parts<N> {
    /// Whether the parts of the node at `path` and `depth` can be fields of their own.
    pub fn fit(&self, path: &str, depth: usize) -> bool {
        depth < MAX_DEPTH && self.steps.iter().all(|(step, _)| path.len() + step.len() <= MAX_PATH)
    }

    /// Whether the items that both lists have come in another order.
    fn are_reordered(&self, other: &Self) -> bool {
        let places: BTreeMap<_, _> = self.steps.iter().map(|(step, _)| step).zip(0..).collect();
        !other.steps.iter().filter_map(|(step, _)| places.get(step)).is_sorted()
    }
}

/// The changes between the members of two objects, in the order of their paths.
pub(super) fn changes<'a, N: Node>(old: &Parts<N>, new: &Parts<N>) -> Vec<Change<'a>> {
    let mut walk = Walk { path: String::new(), changes: Vec::new() };
    for (step, nodes) in paired(old, new) {
        walk.step(step, nodes, 1);
    }
    walk.changes
}

/// The steps at which two nodes differ, with what each has there.
fn paired<'p, N: Node>(
    old: &'p Parts<N>,
    new: &'p Parts<N>,
) -> impl Iterator<Item = (&'p str, [Option<N>; 2])> {
    let mut pairs = BTreeMap::<&str, [Option<N>; 2]>::new();
    for (side, parts) in [old, new].into_iter().enumerate() {
        for (step, node) in &parts.steps {
            pairs.entry(step).or_default()[side] = Some(*node);
        }
    }
    pairs.into_iter().filter(|(_, [old, new])| !old.zip(*new).is_some_and(|(a, b)| a.is_same_as(b)))
}

struct Walk<'a> {
    path: String,
    changes: Vec<Change<'a>>,
}

impl Walk<'_> {
    fn step<N: Node>(&mut self, step: &str, [old, new]: [Option<N>; 2], depth: usize) {
        let parent = self.path.len();
        self.path += step;
        if old.zip(new).and_then(|nodes| self.descend(nodes, depth)).is_none() {
            let path = self.path[..self.path.floor_char_boundary(MAX_PATH)].to_owned();
            let [from, to] = [old, new].map(|node| node.map(N::value));
            self.changes.push(Change::new(Section::Root, path.into(), from, to));
        }
        self.path.truncate(parent);
    }

    /// Adds the changes within two nodes. `None` if the node itself is a field that changes.
    fn descend<N: Node>(&mut self, (old, new): (N, N), depth: usize) -> Option<()> {
        let parts = |node: N| node.parts(&self.path).filter(|parts| parts.fit(&self.path, depth));
        let (old, new) = (parts(old)?, parts(new)?);
        if old.is_list != new.is_list {
            return None;
        }
        let before = self.changes.len();
        for (step, nodes) in paired(&old, &new) {
            self.step(step, nodes, depth + 1);
            if self.changes.len() - before > MAX_CHANGES {
                self.changes.truncate(before);
                return None;
            }
        }
        (!old.is_list || !old.are_reordered(&new)).then_some(())
    }
}

#[cfg(test)]
pub mod tests;
