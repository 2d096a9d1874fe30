//! What makes a loop the loop that it is. This one rule matches a write to its loop, a loop to
//! its row, and two rows to each other.

use smallvec::SmallVec;

use crate::{
    detect::shapes::Shape,
    write::{AccountId, FieldId},
};

/// How many fields a loop has at most. It bounds the size of a WriteLoop.
pub const MAX_FIELDS: usize = 8;

/// How many writers a loop tells apart. Further ones are never refused.
pub const MAX_WRITERS: usize = 32;

#[derive(Clone, Debug)]
pub struct LoopKey {
    shape: Shape,
    fields: SmallVec<[FieldId; 4]>,
    accounts: SmallVec<[AccountId; 4]>,
    cast: Cast,
}

/// Whether a key's accounts are known to be against each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cast {
    /// They are not. Their rival has not been seen, or the shape has no sides.
    Partial,
    /// They are. A single account then fights itself, or its pods fight each other.
    Whole,
}

/// Whether two keys are known from the same object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    SameObject,
    Elsewhere,
}

/// How sure it is that two keys are of one loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Likely,
    Certain,
}

impl LoopKey {
    pub fn new(
        shape: Shape,
        fields: impl IntoIterator<Item = FieldId>,
        accounts: impl IntoIterator<Item = AccountId>,
        cast: Cast,
    ) -> Self {
        let mut key = Self { shape, fields: SmallVec::new(), accounts: SmallVec::new(), cast };
        fields.into_iter().take(MAX_FIELDS).for_each(|field| _ = key.add_field(field));
        accounts.into_iter().for_each(|account| key.add_account(account));
        key
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn fields(&self) -> &[FieldId] {
        &self.fields
    }

    pub fn accounts(&self) -> &[AccountId] {
        &self.accounts
    }

    pub fn cast(&self) -> Cast {
        self.cast
    }

    /// Whether `other` is of the same loop, and how surely.
    pub fn matches(&self, other: &Self, place: Place) -> Option<Likeness> {
        let is_here = place == Place::SameObject;
        // Writers that wake each other may each rewrite a field of their own.
        let needs_a_field = self.shape.has_sides() || !is_here;
        if self.shape != other.shape || (needs_a_field && !self.shares_a_field(other)) {
            return None;
        }
        let common =
            self.accounts.iter().filter(|account| other.accounts.contains(account)).count();
        match (self.cast.min(other.cast), self.accounts.len(), other.accounts.len()) {
            (Cast::Partial, ..) => (common > 0 || is_here).then_some(Likeness::Likely),
            (Cast::Whole, 1, 1) => (common == 1).then_some(Likeness::Certain),
            (Cast::Whole, 1, _) | (Cast::Whole, _, 1) => None,
            _ if common >= 2 => Some(Likeness::Certain),
            // A newcomer has joined the fight over this object.
            _ => (common == 1 && is_here).then_some(Likeness::Likely),
        }
    }

    fn shares_a_field(&self, other: &Self) -> bool {
        (self.fields.is_empty() && other.fields.is_empty())
            || self.fields.iter().any(|field| other.fields.contains(field))
    }

    /// This key as that of another shape.
    pub(super) fn as_shape(&self, shape: Shape) -> Self {
        Self { shape, ..self.clone() }
    }

    /// Says whether the field is new to the key.
    pub(super) fn add_field(&mut self, field: FieldId) -> bool {
        let is_new = self.fields.len() < MAX_FIELDS && !self.fields.contains(&field);
        self.fields.extend(is_new.then_some(field));
        is_new
    }

    /// Takes in the writers of a key that matches.
    pub(super) fn add_writers(&mut self, other: &Self) {
        other.accounts.iter().for_each(|account| self.add_account(*account));
        self.cast = self.cast.max(other.cast);
    }

    fn add_account(&mut self, account: AccountId) {
        if self.accounts.len() < MAX_WRITERS && !self.accounts.contains(&account) {
            self.accounts.push(account);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Likeness::*, *};
    use crate::write::Path;

    /// `k a b` is a fight over `k` between `a` and `b`. A `?` makes the key partial.
    fn key(shape: Shape, text: &str) -> LoopKey {
        let mut words = text.trim_end_matches('?').split(' ');
        let fields = words.next().unwrap().split_terminator('+').map(Path::parse).map(FieldId::of);
        let cast = if text.ends_with('?') { Cast::Partial } else { Cast::Whole };
        LoopKey::new(shape, fields, words.map(|user| AccountId::of(user, None)), cast)
    }

    #[test]
    fn two_keys_are_of_one_loop() {
        for (shape, one, other, elsewhere, on_the_same_object) in [
            (Shape::Fight, "k a b", "j+k b a c", Some(Certain), Some(Certain)),
            (Shape::Fight, "data.k a b", "binaryData.k a b", Some(Certain), Some(Certain)),
            (Shape::Fight, "k a b", "j a b", None, None),
            (Shape::Fight, "k a b", "k a c", None, Some(Likely)),
            (Shape::Fight, "k a b", "k c d", None, None),
            // Pods of one account, which has also fought another.
            (Shape::Fight, "k a", "k a", Some(Certain), Some(Certain)),
            (Shape::Fight, "k a", "k a b", None, None),
            (Shape::Fight, "k a", "k b", None, None),
            // One side, as a replica sees it that gets none of the other's writes.
            (Shape::Fight, "k a?", "k a b", Some(Likely), Some(Likely)),
            (Shape::Fight, "k a?", "k b?", None, Some(Likely)),
            (Shape::Fight, "k a?", "j b?", None, None),
            (Shape::Churn, "k a?", "j b?", None, Some(Likely)),
            (Shape::Churn, "k a?", "j a?", None, Some(Likely)),
            (Shape::NoOp, " a?", " a?", Some(Likely), Some(Likely)),
        ] {
            let (a, b) = (key(shape, one), key(shape, other));
            for (a, b) in [(&a, &b), (&b, &a)] {
                let found = [Place::Elsewhere, Place::SameObject].map(|place| a.matches(b, place));
                assert_eq!(found, [elsewhere, on_the_same_object], "{one} and {other}");
            }
            assert_eq!(a.matches(&a.as_shape(Shape::SelfFight), Place::SameObject), None);
        }
    }
}
