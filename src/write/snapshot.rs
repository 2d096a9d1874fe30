//! An object as fingerprints, for a source that does not send the old object with each write.
//!
//! `scan` keeps a snapshot until the object's next write, and may spill it to disk.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use serde::{Deserialize, Serialize};

use super::{
    change::Value,
    object::{Literal, Object},
    outline::Outline,
    path::{Path, Section},
    value::{Fingerprint, Keys},
};

/// Values that differ within this many bytes sort in a snapshot as they do in a review. Each of
/// them takes up to three bytes in every snapshot, so the rest of a value is only hashed.
const SORTED_BYTES: usize = 32;

#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot<'a> {
    uid: &'a str,
    version: Option<&'a str>,
    is_being_deleted: bool,
    #[serde(borrow)]
    labels: Vec<(&'a str, &'a str)>,
    #[serde(borrow)]
    fields: Vec<(Path<'a>, Mask)>,
}

/// What is left of one value.
#[derive(Serialize, Deserialize)]
pub(super) struct Mask {
    fingerprint: u32,
    /// The number or the time, shifted by a random amount.
    ordinal: Option<i128>,
    rank: Vec<u16>,
    items: usize,
    unordered_hash: u32,
}

impl<'a> Snapshot<'a> {
    /// The snapshot of `object`, in the form that [`Self::read`] takes.
    pub fn take(object: &Object<'_>, resource: &str, keys: &Keys) -> Vec<u8> {
        let values = || object.values(resource, keys);
        let labels = values().filter(|(path, _)| path.section == Section::Labels);
        let mask = |(path, value)| (path, Mask::of(value, keys.long((object.name(), path)), keys));
        let snapshot = Snapshot {
            uid: object.uid(),
            version: object.version(),
            is_being_deleted: object.is_being_deleted(),
            labels: labels.map(|(path, value)| (path.key, value.text)).collect(),
            fields: values().map(mask).collect(),
        };
        postcard::to_stdvec(&snapshot).expect("a snapshot is plain data")
    }

    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    /// An object of which nothing but a uid is known.
    pub fn unknown(uid: &'a str) -> Self {
        Self { uid, ..Self::default() }
    }

    /// Every field in order, each with what is left of its value.
    pub(super) fn values(&self) -> impl Iterator<Item = (Path<'a>, &Mask)> {
        self.fields.iter().map(|(path, mask)| (*path, mask))
    }
}

impl Mask {
    /// `salt` is random for each field, so that nothing compares between two of them.
    fn of(value: Literal<'_, '_>, salt: u64, keys: &Keys) -> Self {
        Self {
            fingerprint: value.fingerprint().0,
            ordinal: value.ordinal().map(|number| number.wrapping_add(salt.into())),
            rank: rank(value.text.as_bytes(), salt, keys),
            items: value.items(),
            unordered_hash: value.unordered_hash(),
        }
    }
}

/// Numbers that sort as the values do, under any key: which of two values sorts later names the
/// sides of a self-fight. Each byte is added to a random number that depends on the bytes before
/// it, so two ranks agree as far as their values do, and the first difference decides.
fn rank(value: &[u8], salt: u64, keys: &Keys) -> Vec<u16> {
    let (start, rest) = value.split_at(value.len().min(SORTED_BYTES));
    let digest = (FixedState::default().hash_one(rest) as u32).to_be_bytes();
    let bytes = start.iter().chain(if rest.is_empty() { &[][..] } else { &digest });
    let shifted = bytes.scan(salt, |random, &byte| {
        let number = (*random % u64::from(u16::MAX - 255)) as u16 + u16::from(byte);
        *random = keys.long((*random, byte));
        Some(number)
    });
    shifted.collect()
}

impl Value for &Mask {
    fn order(self) -> impl Ord {
        &self.rank
    }

    fn fingerprint(self) -> Fingerprint {
        Fingerprint(self.fingerprint)
    }

    fn ordinal(self) -> Option<i128> {
        self.ordinal
    }

    fn items(self) -> usize {
        self.items
    }

    fn is_reordering_of(self, other: Self) -> bool {
        self.unordered_hash == other.unordered_hash
    }
}

impl Outline for Snapshot<'_> {
    fn uid(&self) -> &str {
        self.uid
    }

    fn version(&self) -> Option<&str> {
        self.version
    }

    fn is_being_deleted(&self) -> bool {
        self.is_being_deleted
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find_map(|(other, value)| (*other == key).then_some(*value))
    }

    fn has_field(&self, section: Section, wanted: &dyn Fn(Path<'_>) -> bool) -> bool {
        self.fields.iter().any(|(path, _)| path.section == section && wanted(*path))
    }
}
