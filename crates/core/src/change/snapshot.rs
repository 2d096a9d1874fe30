//! An object as fingerprints, for a source that does not send the old object with each write.
//!
//! `scan` keeps a snapshot until the object's next write, and may spill it to disk.

use std::{hash::Hash, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    document::Json,
    field::{Change, FieldValue, Hashes, Node, Parts},
    kinds::is_workload,
    literal::Literal,
    object::{Object, Outline, TypeName},
    origin::OriginRef,
    path::{Path, Section},
    request::{Fingerprint, Keys},
    stable_hash,
    template::Template,
};
use crate::table::Lru;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Snapshot<'a> {
    uid: &'a str,
    version: Option<&'a str>,
    is_being_deleted: bool,
    #[serde(borrow)]
    labels: Vec<(&'a str, &'a str)>,
    #[serde(borrow)]
    fields: Vec<(Path<'a>, ValueDigest<'a>)>,
    #[serde(borrow)]
    type_name: Option<TypeName<'a>>,
    #[serde(borrow)]
    origins: Vec<OriginRef<'a>>,
    template: Option<Template>,
    /// All that an object of another kind holds.
    #[serde(borrow)]
    members: EncodedNodes<'a>,
}

/// The parts of a node, still encoded, since a write leaves most of them alone.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct EncodedNodes<'a>(#[serde(with = "serde_bytes")] &'a [u8]);

/// The digest of a node of any JSON, and those of its children.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct NodeDigest<'a> {
    step: &'a str,
    /// A hash of its JSON, which unlike its fingerprint tells `{}` from `[]`.
    #[serde(with = "postcard::fixint::le")]
    text: u32,
    digest: ValueDigest<'a>,
    /// Whether it is a list, and its parts.
    parts: Option<(bool, EncodedNodes<'a>)>,
}

/// What is kept of one value: enough to compare it, and nothing that shows it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct ValueDigest<'a> {
    #[serde(with = "postcard::fixint::le")]
    fingerprint: u32,
    /// The number or the time, shifted by a random amount.
    ordinal: Option<i128>,
    #[serde(with = "serde_bytes")]
    rank: &'a [u8],
    items: usize,
    length: usize,
    hashes: Hashes,
}

/// Takes the values out of one object.
struct Digester<'m> {
    object: &'m Object<'m>,
    keys: &'m Keys,
    orders: &'m Orders,
}

impl<'a> Snapshot<'a> {
    /// The snapshot of `object`, in the form that [`Self::read`] takes.
    pub fn take(object: &'a Object<'a>, resource: &str, keys: &Keys, orders: &Orders) -> Vec<u8> {
        let values = || object.values(resource, keys);
        let labels = values().filter(|(path, _)| path.section == Section::Labels);
        let digester = Digester { object, keys, orders };
        let ranked: Vec<_> =
            values().map(|(path, value)| (path, value, digester.rank(value, path, true))).collect();
        let members = digester.encode_nodes(object.document(keys).parts(), "", 0);
        let snapshot = Snapshot {
            type_name: object.type_name(),
            origins: object.origins(),
            template: if is_workload(resource) { object.template(keys) } else { None },
            members: EncodedNodes(&members),
            uid: object.uid(),
            version: object.version(),
            is_being_deleted: object.is_being_deleted(),
            labels: labels.map(|(path, value)| (path.key, value.text)).collect(),
            fields: ranked.iter().map(|(path, value, rank)| (*path, rank.digest(*value))).collect(),
        };
        snapshot.to_bytes()
    }

    /// This snapshot after a write to `/scale`, of which `scale` is the snapshot.
    pub fn scaled(&self, scale: &Self) -> Vec<u8> {
        let members = self.members.merged(scale.members);
        Snapshot { version: scale.version, members: EncodedNodes(&members), ..self.clone() }
            .to_bytes()
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.members.0.len() + 512);
        encode(self, &mut bytes);
        bytes
    }

    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    /// An object of which nothing but a uid is known.
    pub fn unknown(uid: &'a str) -> Self {
        Self { uid, ..Self::default() }
    }

    /// Every field in order, each with what is left of its value.
    pub(super) fn values(&self) -> impl Iterator<Item = (Path<'a>, ValueDigest<'a>)> {
        self.fields.iter().copied()
    }

    /// All else that it holds.
    pub(super) fn parts(&self) -> Parts<NodeDigest<'a>> {
        self.members.parts(false)
    }
}

fn encode(value: &impl Serialize, bytes: &mut Vec<u8>) {
    postcard::to_io(value, bytes).expect("a snapshot is plain data");
}

impl<'a> EncodedNodes<'a> {
    fn iter(mut self) -> impl Iterator<Item = NodeDigest<'a>> {
        std::iter::from_fn(move || {
            let (node_digest, rest) = postcard::take_from_bytes(self.0).ok()?;
            self.0 = rest;
            Some(node_digest)
        })
    }

    fn parts(self, is_list: bool) -> Parts<NodeDigest<'a>> {
        Parts {
            is_list,
            steps: self.iter().map(|node_digest| (node_digest.step.into(), node_digest)).collect(),
        }
    }

    /// These with the leaves of `patch` put in. Each node above them takes the patch's digest, and so
    /// differs from what it was.
    fn merged(self, patch: Self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for old in self.iter() {
            match (old.parts, patch.iter().find(|new| new.step == old.step)) {
                (
                    Some((is_list, parts)),
                    Some(new @ NodeDigest { parts: Some((_, patch)), .. }),
                ) => {
                    let parts = parts.merged(patch);
                    encode(
                        &NodeDigest { parts: Some((is_list, EncodedNodes(&parts))), ..new },
                        &mut bytes,
                    );
                }
                (_, new) => encode(&new.unwrap_or(old), &mut bytes),
            }
        }
        for new in patch.iter().filter(|new| self.iter().all(|old| old.step != new.step)) {
            encode(&new, &mut bytes);
        }
        bytes
    }
}

impl Digester<'_> {
    /// What is left of the parts of the node at `parent` and `depth`.
    fn encode_nodes(&self, parts: Parts<Json<'_>>, parent: &str, depth: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(128 * parts.steps.len());
        for (step, node) in parts.steps {
            let path = [parent, &step].concat();
            let parts = node.parts(&path).filter(|parts| parts.fit(&path, depth + 1));
            let parts =
                parts.map(|parts| (parts.is_list, self.encode_nodes(parts, &path, depth + 1)));
            let rank = self.rank(node.literal(), &path, parts.is_none());
            let node_digest = NodeDigest {
                step: &step,
                text: self.keys.short(node.text),
                digest: rank.digest(node.literal()),
                parts: parts.as_ref().map(|(is_list, parts)| (*is_list, EncodedNodes(parts))),
            };
            encode(&node_digest, &mut bytes);
        }
        bytes
    }

    fn rank(&self, value: Literal<'_, '_>, place: impl Hash, is_leaf: bool) -> SortKey {
        let Self { object, keys, orders } = self;
        let salt = keys.long((object.name(), place));
        if is_leaf {
            orders.note(value, keys.long((object.namespace(), salt)), keys);
        }
        SortKey { salt, bytes: rank(value.text.as_bytes(), salt, keys) }
    }
}

/// Where a value sorts among those of its field.
struct SortKey {
    /// Random for each field, so that nothing compares between two of them.
    salt: u64,
    bytes: Vec<u8>,
}

impl SortKey {
    fn digest(&self, value: Literal<'_, '_>) -> ValueDigest<'_> {
        ValueDigest {
            fingerprint: value.fingerprint().0,
            ordinal: value.ordinal().map(|number| number.wrapping_add(self.salt.into())),
            rank: &self.bytes,
            items: value.items(),
            length: value.length(),
            hashes: value.hashes(),
        }
    }
}

impl Node for NodeDigest<'_> {
    fn value(self) -> impl FieldValue {
        self.digest
    }

    fn is_same_as(self, other: Self) -> bool {
        self.text == other.text
    }

    fn parts(self, _: &str) -> Option<Parts<Self>> {
        self.parts.map(|(is_list, encode_nodes)| encode_nodes.parts(is_list))
    }
}

impl FieldValue for ValueDigest<'_> {
    fn order(self) -> impl Ord {
        self.rank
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

    fn length(self) -> usize {
        self.length
    }

    fn hashes(self) -> Hashes {
        self.hashes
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

    fn type_name(&self) -> Option<TypeName<'_>> {
        self.type_name
    }

    fn origins(&self) -> Vec<OriginRef<'_>> {
        self.origins.clone()
    }

    fn template(&self, _: &Keys) -> Option<Template> {
        self.template.clone()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find_map(|(other, value)| (*other == key).then_some(*value))
    }

    fn has_field(&self, section: Section, wanted: &dyn Fn(Path<'_>) -> bool) -> bool {
        self.fields.iter().any(|(path, _)| path.section == section && wanted(*path))
    }
}

/// The bytes of each value that a snapshot ranks. Each takes two, so the rest is only hashed.
const RANKED_BYTES: usize = 32;

/// The fields with longer values that are followed, and the pairs of values whose order is kept.
const MAX_FIELDS: usize = 20_000;

/// The values that are ranked in full and wait for their rival. Each may take 2 MiB.
const MAX_WAITING: usize = 16;

/// Bytes that sort as the starts of values do, and that differ for values which differ later.
pub(super) fn rank(value: &[u8], salt: u64, keys: &Keys) -> Vec<u8> {
    let (start, rest) = value.split_at(value.len().min(RANKED_BYTES));
    let mut ranked = SmallVec::<[u8; RANKED_BYTES + 4]>::from_slice(start);
    if !rest.is_empty() {
        ranked.extend((stable_hash(rest) as u32).to_be_bytes());
    }
    shifted(&ranked, salt, keys)
}

/// Each byte is added to a random number that depends on the bytes before it. So two results agree
/// as far as their bytes do, and the first difference decides.
fn shifted(bytes: &[u8], mut random: u64, keys: &Keys) -> Vec<u8> {
    let numbers = bytes.iter().map(|&byte| {
        let number = (random % u64::from(u16::MAX - 255)) as u16 + u16::from(byte);
        random = keys.long((random, byte));
        number.to_be_bytes()
    });
    numbers.collect::<Vec<_>>().into_flattened()
}

/// The order of long values that take turns in a field. It names the sides of a self-fight, so it
/// must come out as in a review. Two certificates start alike, so such a pair is ranked in full.
#[derive(Clone, Default)]
pub struct Orders(Arc<Mutex<Tables>>);

#[derive(Default)]
struct Tables {
    /// Each field's value, and the one before.
    fields: Lru<u64, [Fingerprint; 2], MAX_FIELDS>,
    waiting: Lru<(u64, Fingerprint), Vec<u8>, MAX_WAITING>,
    /// Whether the second of a pair sorts after the first.
    ascents: Lru<[Fingerprint; 2], bool, MAX_FIELDS>,
}

impl Orders {
    /// Takes a value of the field that `salt` stands for.
    pub(super) fn note(&self, value: Literal<'_, '_>, salt: u64, keys: &Keys) {
        if value.text.len() <= RANKED_BYTES {
            return;
        }
        let own = value.fingerprint();
        let Tables { fields, waiting, ascents } = &mut *self.0.lock();
        let latest = fields.get_or_insert_mut(salt, || [own, Fingerprint::ABSENT]);
        let [last, before] = *latest;
        if own == last {
            return;
        }
        *latest = [own, last];
        if own != before || ascents.get(&[last, own]).is_some() {
            return;
        }
        let rank = shifted(value.text.as_bytes(), salt, keys);
        if let Some(rival) = waiting.pop(&(salt, last)) {
            ascents.put([last, own], rank > rival);
            ascents.put([own, last], rival > rank);
        } else {
            waiting.put((salt, own), rank);
        }
    }

    /// Sets the direction of each change between snapshots whose values were ranked in full.
    pub fn correct(&self, changes: &mut [Change<'_>]) {
        let tables = self.0.lock();
        for change in changes {
            if let Some(ascends) = tables.ascents.peek(&[change.from, change.to]) {
                change.ascends = *ascends;
            }
        }
    }
}
