//! One field's step from one value to another.

#[cfg(test)]
mod tests;

use std::{borrow::Cow, cmp::Ordering, collections::BTreeMap};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    path::{Path, Section},
    request::{FieldId, Fingerprint},
};

#[derive(Clone, Debug)]
pub struct Change<'a> {
    section: Section,
    key: Cow<'a, str>,
    pub field: FieldId,
    pub from: Fingerprint,
    pub to: Fingerprint,
    /// The new value sorts after the old one. Unlike a fingerprint, that outlasts a restart.
    pub ascends: bool,
    pub effect: Effect,
    /// How the new value's length compares with the old one's.
    pub length: Ordering,
    /// The two values are the same but for the times in them.
    pub is_only_time: bool,
    /// The new value is the resourceVersion that the object had before the write.
    pub stores_old_version: bool,
    /// The policy exempts the field.
    pub is_exempt: bool,
}

/// What a change does to its value, where that tells something about its writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// A number or a time goes up.
    Rises,
    /// The same lines or items come in another order.
    Reorders,
    /// Only the white space around its lines changes.
    Respaces,
    /// A list gets longer, or shorter.
    AddsItems,
    RemovesItems,
    Other,
}

impl Effect {
    fn of<V: FieldValue>(from: Option<V>, to: Option<V>) -> Self {
        let [before, after] = [from, to].map(|value| value.map_or(0, V::items));
        match from.zip(to) {
            _ if after > before => Self::AddsItems,
            _ if after < before => Self::RemovesItems,
            None => Self::Other,
            // A number and a string may have the same text.
            Some((from, to)) if from.order() == to.order() => Self::Other,
            Some((from, to)) if from.is_same_but_for(to, Ignored::WhiteSpace) => Self::Respaces,
            Some((from, to)) if from.is_same_but_for(to, Ignored::Order) => Self::Reorders,
            // Two values may hold the same second, and then the later one has not gone back.
            Some((from, to)) if from.ordinal().is_some_and(|from| to.ordinal() >= Some(from)) => {
                Self::Rises
            }
            Some(_) => Self::Other,
        }
    }
}

/// What a hash of a value leaves out.
#[derive(Clone, Copy)]
pub enum Ignored {
    Order,
    WhiteSpace,
    Times,
}

/// A value's hashes. One is zero if the value has nothing of its kind to compare.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Hashes {
    #[serde(with = "postcard::fixint::le")]
    pub without_order: u32,
    #[serde(with = "postcard::fixint::le")]
    pub without_white_space: u32,
    pub without_times: u32,
}

impl Hashes {
    pub fn without(self, ignored: Ignored) -> u32 {
        match ignored {
            Ignored::Order => self.without_order,
            Ignored::WhiteSpace => self.without_white_space,
            Ignored::Times => self.without_times,
        }
    }
}

/// A field's value. A review works each answer out of the text when it is asked, and a snapshot has
/// stored those same answers, so the two cannot disagree.
pub trait FieldValue: Copy {
    /// What values are compared and sorted by.
    fn order(self) -> impl Ord;

    fn fingerprint(self) -> Fingerprint;

    /// The number or the time that the value holds, on a scale that is only good for comparing.
    fn ordinal(self) -> Option<i128>;

    /// The items of a list. It is zero for any other value.
    fn items(self) -> usize;
    fn length(self) -> usize;

    fn hashes(self) -> Hashes;

    fn hash_without(self, ignored: Ignored) -> u32 {
        self.hashes().without(ignored)
    }

    /// A shortcut that saves the hashing. It is false only where the two hashes would differ.
    fn may_match(self, _other: Self, _ignored: Ignored) -> bool {
        true
    }

    fn is_same_but_for(self, other: Self, ignored: Ignored) -> bool {
        if !self.may_match(other, ignored) {
            return false;
        }
        let own = self.hash_without(ignored);
        own != 0 && own == other.hash_without(ignored)
    }
}

impl<'a> Change<'a> {
    pub(super) fn new<V: FieldValue>(
        section: Section,
        key: Cow<'a, str>,
        from: Option<V>,
        to: Option<V>,
    ) -> Self {
        let fingerprint = |value: Option<V>| value.map_or(Fingerprint::ABSENT, V::fingerprint);
        Self {
            field: FieldId::of(Path { section, key: &key }),
            section,
            key,
            from: fingerprint(from),
            to: fingerprint(to),
            ascends: to.map(V::order) > from.map(V::order),
            effect: Effect::of(from, to),
            length: to.map(V::length).cmp(&from.map(V::length)),
            is_only_time: from
                .zip(to)
                .is_some_and(|(from, to)| from.is_same_but_for(to, Ignored::Times)),
            stores_old_version: false,
            is_exempt: false,
        }
    }

    pub fn path(&self) -> Path<'_> {
        Path { section: self.section, key: &self.key }
    }

    /// The changes between two objects, whose fields come in order. Equal values are not hashed.
    pub(super) fn between<V: FieldValue>(
        old: impl Iterator<Item = (Path<'a>, V)>,
        new: impl Iterator<Item = (Path<'a>, V)>,
    ) -> Vec<Self> {
        let mut changes = Vec::new();
        for field in old.merge_join_by(new, |(one, _), (other, _)| one.cmp(other)) {
            let path = field.as_ref().reduce(|old, _| old).0;
            let (from, to) = field.map_any(|(_, old)| old, |(_, new)| new).left_and_right();
            if from.map(V::order) != to.map(V::order) {
                changes.push(Self::new(path.section, path.key.into(), from, to));
            }
        }
        changes
    }
}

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
    fn value(self) -> impl FieldValue;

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
    let mut walk = TreeDiff { path: String::new(), changes: Vec::new() };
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

struct TreeDiff<'a> {
    path: String,
    changes: Vec<Change<'a>>,
}

impl TreeDiff<'_> {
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
        let old = parts(old)?;
        let new = parts(new)?;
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
