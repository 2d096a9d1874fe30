//! What makes a loop the loop that it is, the name that follows from that, and an index of such
//! keys. This one rule matches a write to its loop, a loop to its WriteLoop, and two findings to
//! each other.

use foldhash::HashMap;
use itertools::Itertools;
use smallvec::SmallVec;

use crate::{
    change::{AccountId, FieldId, Path},
    detect::shapes::{LoopId, Shape},
    text::{slug, sorted_set},
};

/// How many fields a loop has at most. It bounds the size of a WriteLoop. So many fights that
/// differ only in their key, or only in one side, are one fight.
pub const MAX_FIELDS: usize = 8;

/// How many of a loop's accounts it is known by.
const MAX_ACCOUNTS: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct LoopKey {
    shape: Shape,
    fields: SmallVec<[FieldId; 4]>,
    accounts: SmallVec<[AccountId; 4]>,
}

/// Whether two keys are known from the same object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    SameObject,
    Elsewhere,
}

impl LoopKey {
    pub fn new(
        shape: Shape,
        fields: impl IntoIterator<Item = FieldId>,
        accounts: impl IntoIterator<Item = AccountId>,
    ) -> Self {
        let mut key = Self { shape, ..Self::default() };
        fields.into_iter().take(MAX_FIELDS).for_each(|field| _ = key.add_field(field));
        accounts.into_iter().for_each(|account| _ = key.add_account(account));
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

    /// Whether `other` is of the same loop.
    pub fn matches(&self, other: &Self, place: Place) -> bool {
        let common = self.common_accounts(other);
        let is_here = place == Place::SameObject;
        let has_any = |size: fn(&Self) -> usize| size(self).max(size(other)) >= MAX_FIELDS;
        match self.shape {
            _ if self.shape != other.shape => false,
            Shape::Fight if is_here => common > 0 && self.is_among_pods() == other.is_among_pods(),
            Shape::Fight if self.has_the_rivals_of(other) => {
                self.shares_a_field(other) || has_any(|key| key.fields.len())
            }
            Shape::Fight => {
                self.has_a_side_and_field_of(other) && has_any(|key| key.accounts.len())
            }
            Shape::SelfFight => common > 0 && (is_here || self.shares_a_field(other)),
            // Writers that wake each other may each rewrite a field of their own.
            _ => is_here || (common > 0 && self.shares_a_field(other)),
        }
    }

    /// Whether both are fights of the same two accounts, or among the pods of the same one.
    pub(super) fn has_the_rivals_of(&self, other: &Self) -> bool {
        let needed = if self.is_among_pods() { 1 } else { 2 };
        self.shape == Shape::Fight
            && self.is_among_pods() == other.is_among_pods()
            && self.common_accounts(other) >= needed
    }

    /// Whether both are fights of one account against others, over the same field.
    pub(super) fn has_a_side_and_field_of(&self, other: &Self) -> bool {
        self.shape == Shape::Fight
            && !(self.is_among_pods() || other.is_among_pods())
            && self.common_accounts(other) > 0
            && self.shares_a_field(other)
    }

    fn is_among_pods(&self) -> bool {
        self.accounts.len() == 1
    }

    fn common_accounts(&self, other: &Self) -> usize {
        self.accounts.iter().filter(|account| other.accounts.contains(account)).count()
    }

    fn shares_a_field(&self, other: &Self) -> bool {
        (self.fields.is_empty() && other.fields.is_empty())
            || self.fields.iter().any(|field| other.fields.contains(field))
    }

    /// Says whether the field is new to the key.
    pub(super) fn add_field(&mut self, field: FieldId) -> bool {
        add(&mut self.fields, field, MAX_FIELDS)
    }

    /// Says whether the account is new to the key.
    pub(super) fn add_account(&mut self, account: AccountId) -> bool {
        add(&mut self.accounts, account, MAX_ACCOUNTS)
    }
}

fn add<T: PartialEq>(set: &mut SmallVec<[T; 4]>, item: T, max: usize) -> bool {
    let is_new = set.len() < max && !set.contains(&item);
    if is_new {
        set.push(item);
    }
    is_new
}

/// The length of the readable part, so that a name fits a narrow column.
const MAX_HINT: usize = 16;

/// Such as `fight-ca-crt-3fa2b1`. It is a valid object name, and the same writers and
/// field always give the same one.
pub fn loop_name<'a>(
    shape: Shape,
    paths: &[String],
    users: impl IntoIterator<Item = &'a str>,
) -> String {
    let field = paths.iter().map(|path| Path::parse(path).across_resources()).min();
    let users = sorted_set(users);
    let hint = match field {
        Some(field) => hint(&field.last_key(), '/'),
        None => users.first().map(|user| hint(user, ':')).unwrap_or_default(),
    };
    let identity =
        format!("{}\n{}", field.map(|f| f.to_string()).unwrap_or_default(), users.join("\n"));
    let digest = format!("{:06x}", fnv(&identity) >> 8);
    let parts = [shape.to_string(), hint, digest];
    parts.into_iter().filter(|part| !part.is_empty()).join("-")
}

/// The readable part of a name, from what follows the last `separator` of a key or a user.
fn hint(source: &str, separator: char) -> String {
    slug(source.rsplit(separator).next().unwrap_or_default(), MAX_HINT)
}

/// The name to tell a tenant who knows only these fields and users. If its readable part comes from
/// none of them it may be another tenant's, and is left out: `fight-3fa2b1`.
pub fn name_for_tenant<'a>(
    name: &str,
    shape: Shape,
    fields: impl IntoIterator<Item = Path<'a>>,
    users: impl IntoIterator<Item = &'a str>,
) -> String {
    let rest = name.strip_prefix(&format!("{shape}-"));
    let Some((readable, digest)) = rest.and_then(|rest| rest.rsplit_once('-')) else {
        return name.into();
    };
    let is_own = fields.into_iter().any(|field| hint(&field.last_key(), '/') == readable)
        || users.into_iter().any(|user| hint(user, ':') == readable);
    if is_own { name.into() } else { format!("{shape}-{digest}") }
}

/// Whether `short` is `name` without its readable part.
pub fn is_short_for(short: &str, name: &str) -> bool {
    let Some((shape, digest)) = short.rsplit_once('-') else { return false };
    name.rsplit_once('-').is_some_and(|(start, end)| end == digest && start.starts_with(shape))
}

/// FNV-1a, because names are stored: no release or platform may hash them differently.
pub fn fnv(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// Keys that match on different objects have a shape and an account in common.
#[derive(Default)]
pub struct Index(HashMap<(Shape, AccountId), SmallVec<[LoopId; 2]>>);

impl Index {
    /// One loop may come up more than once.
    pub fn near<'a>(&'a self, key: &'a LoopKey) -> impl Iterator<Item = LoopId> {
        terms(key).filter_map(|term| self.0.get(&term)).flatten().copied()
    }

    pub fn add(&mut self, id: LoopId, key: &LoopKey) {
        for term in terms(key) {
            let ids = self.0.entry(term).or_default();
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
    }

    pub fn remove(&mut self, id: LoopId, key: &LoopKey) {
        for term in terms(key) {
            let Some(ids) = self.0.get_mut(&term) else { continue };
            ids.retain(|other| *other != id);
            if ids.is_empty() {
                self.0.remove(&term);
            }
        }
    }
}

fn terms(key: &LoopKey) -> impl Iterator<Item = (Shape, AccountId)> {
    key.accounts().iter().map(|&account| (key.shape(), account))
}

#[cfg(test)]
mod tests {
    use super::{Shape::*, *};
    use crate::change::Path;

    /// `k a b` is a loop over `k` between `a` and `b`.
    fn key(shape: Shape, text: &str) -> LoopKey {
        let mut words = text.split(' ');
        let fields = words.next().unwrap().split_terminator('+').map(Path::parse).map(FieldId::of);
        LoopKey::new(shape, fields, words.map(|user| AccountId::named(user, None)))
    }

    #[test]
    fn two_keys_are_of_one_loop() {
        for (shape, one, other, elsewhere, on_the_same_object) in [
            (Fight, "k a b", "j+k b a c", true, true),
            (Fight, "data.k a b", "binaryData.k a b", true, true),
            (Fight, "k a b", "j a b", false, true),
            (Fight, "k a b", "k a c", false, true),
            (Fight, "k a b", "k c d", false, false),
            // A fight that has many keys already, or many rivals.
            (Fight, "k a b", "l+m+n+o+p+q+r+s a b", true, true),
            (Fight, "k a b", "k a c d e f g h i", true, true),
            (Fight, "j a b", "k a c d e f g h i", false, true),
            // Pods of one account, which has also fought another.
            (Fight, "k a", "k a", true, true),
            (Fight, "k a", "k a b", false, false),
            (Fight, "k a", "k b", false, false),
            (SelfFight, "k a", "k a", true, true),
            (SelfFight, "k a", "j a", false, true),
            (Churn, "k a", "j b", false, true),
            (Churn, "k a", "j a", false, true),
            (NoOp, " a", " a", true, true),
        ] {
            let a = key(shape, one);
            let b = key(shape, other);
            for (a, b) in [(&a, &b), (&b, &a)] {
                let found = [Place::Elsewhere, Place::SameObject].map(|place| a.matches(b, place));
                assert_eq!(found, [elsewhere, on_the_same_object], "{one} and {other}");
            }
            assert!(!a.matches(&key(Recreate, one), Place::SameObject));
        }
    }
}
