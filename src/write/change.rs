//! One field's step from one value to another.

use std::{borrow::Cow, cmp::Ordering};

use serde::{Deserialize, Serialize};

use super::{
    path::{Path, Section},
    request::FieldId,
    value::Fingerprint,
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
    fn of<V: Value>(from: Option<V>, to: Option<V>) -> Self {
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
pub trait Value: Copy {
    /// What values are compared and sorted by.
    fn order(self) -> impl Ord;

    fn fingerprint(self) -> Fingerprint;

    /// The number or the time that the value holds, on a scale that is only good for comparing.
    fn ordinal(self) -> Option<i128>;

    /// The items of a list. It is zero for any other value.
    fn items(self) -> usize;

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
    pub(super) fn new<V: Value>(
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
    pub(super) fn between<V: Value>(
        old: impl Iterator<Item = (Path<'a>, V)>,
        new: impl Iterator<Item = (Path<'a>, V)>,
    ) -> Vec<Self> {
        let (mut old, mut new, mut changes) = (old.peekable(), new.peekable(), Vec::new());
        loop {
            let (path, order) = match (old.peek(), new.peek()) {
                (Some((a, _)), Some((b, _))) => (*a.min(b), a.cmp(b)),
                (Some((a, _)), None) => (*a, Ordering::Less),
                (None, Some((b, _))) => (*b, Ordering::Greater),
                (None, None) => return changes,
            };
            let from = old.next_if(|_| order.is_le()).map(|(_, value)| value);
            let to = new.next_if(|_| order.is_ge()).map(|(_, value)| value);
            if from.map(V::order) != to.map(V::order) {
                changes.push(Self::new(path.section, path.key.into(), from, to));
            }
        }
    }
}
