//! A ConfigMap or Secret, read by borrowing from the JSON that it came in.
//!
//! Nothing here implements `Debug`, so no value can slip into a log.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    change::Value,
    managed::Owner,
    outline::Outline,
    path::{Path, Section},
    pieces,
    value::{self, Fingerprint, Keys},
};
use crate::json::Text;

/// Marks an object that is in a loop. Its value is the loop's name.
pub const ANNOTATION: &str = "loopguard.dev/loop";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(borrow)]
    data: Option<Entries<'a>>,
    #[serde(borrow)]
    binary_data: Option<Entries<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Metadata<'a> {
    name: Option<Text<'a>>,
    uid: Option<Text<'a>>,
    resource_version: Option<Text<'a>>,
    deletion_timestamp: Option<&'a RawValue>,
    labels: Option<Entries<'a>>,
    annotations: Option<Entries<'a>>,
    finalizers: Option<&'a RawValue>,
    owner_references: Option<&'a RawValue>,
    managed_fields: Option<&'a RawValue>,
}

impl<'a> Object<'a> {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    fn entries(&self, section: Section) -> &[(Text<'a>, Text<'a>)] {
        let entries = match section {
            Section::Data => &self.data,
            Section::BinaryData => &self.binary_data,
            Section::Labels => &self.metadata.labels,
            Section::Annotations => &self.metadata.annotations,
            Section::Finalizers | Section::OwnerReferences | Section::Root => &None,
        };
        entries.as_ref().map_or(&[], |entries| &entries.0)
    }

    /// The fields of one section in order, each with its value. A list's value is its JSON.
    fn section(&self, section: Section) -> impl Iterator<Item = (Path<'_>, &str)> {
        let list = match section {
            Section::Finalizers => self.metadata.finalizers,
            Section::OwnerReferences => self.metadata.owner_references,
            _ => None,
        };
        let list = list.map(|list| ("", list.get())).filter(|(_, list)| *list != "[]");
        let entries = self.entries(section).iter().map(|(key, value)| (&**key, &**value));
        entries
            .filter(move |(key, _)| section != Section::Annotations || *key != ANNOTATION)
            .chain(list)
            .map(move |(key, value)| (Path { section, key }, value))
    }

    fn fields(&self) -> impl Iterator<Item = (Path<'_>, &str)> {
        Section::NAMED.into_iter().flat_map(|section| self.section(section))
    }

    /// Every field in order, each with its value.
    pub(super) fn values<'s, 'k>(
        &'s self,
        resource: &str,
        keys: &'k Keys,
    ) -> impl Iterator<Item = (Path<'s>, Literal<'s, 'k>)> {
        self.fields().map(move |(path, text)| {
            (
                path,
                Literal {
                    text,
                    is_base64: path.section.is_base64(resource),
                    is_list: path.section.is_list(),
                    keys,
                },
            )
        })
    }

    /// The bytes of all keys and values.
    pub fn size(&self) -> u64 {
        self.fields().map(|(path, value)| (path.key.len() + value.len()) as u64).sum()
    }

    fn text(&self, section: Section, key: &str) -> Option<&str> {
        let entries = self.entries(section);
        let at = entries.binary_search_by(|(other, _)| (**other).cmp(key)).ok()?;
        Some(&entries[at].1)
    }

    pub fn has_annotations(&self) -> bool {
        self.metadata.annotations.is_some()
    }

    /// The size of all annotations, as the API server counts it against its limit.
    pub fn annotation_bytes(&self) -> usize {
        self.entries(Section::Annotations).iter().map(|(key, value)| key.len() + value.len()).sum()
    }
}

impl Outline for Object<'_> {
    fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    fn version(&self) -> Option<&str> {
        self.metadata.resource_version.as_deref().filter(|version| !version.is_empty())
    }

    fn is_being_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.text(Section::Labels, key)
    }

    fn has_field(&self, section: Section, wanted: &dyn Fn(Path<'_>) -> bool) -> bool {
        self.section(section).any(|(path, _)| wanted(path))
    }

    fn mark(&self) -> Option<&str> {
        self.text(Section::Annotations, ANNOTATION)
    }

    fn owner(&self, path: Path<'_>) -> Option<Owner<'_>> {
        Owner::find(self.metadata.managed_fields?, path)
    }
}

/// A value as its object holds it.
#[derive(Clone, Copy)]
pub(super) struct Literal<'a, 'k> {
    pub text: &'a str,
    is_base64: bool,
    is_list: bool,
    keys: &'k Keys,
}

impl Value for Literal<'_, '_> {
    fn order(self) -> impl Ord {
        self.text
    }

    fn fingerprint(self) -> Fingerprint {
        self.keys.fingerprint(self.text)
    }

    fn ordinal(self) -> Option<i128> {
        value::ordinal(self.text, self.is_base64)
    }

    fn items(self) -> usize {
        if self.is_list { pieces::count(self.text) } else { 0 }
    }

    fn is_reordering_of(self, other: Self) -> bool {
        pieces::are_reordered([self.text, other.text], self.is_base64, self.keys)
    }
}

impl Literal<'_, '_> {
    /// A hash that is the same in any order of its lines or items.
    pub fn unordered_hash(self) -> u32 {
        pieces::hash(self.text, self.is_base64, self.keys)
    }
}

/// A map of strings, sorted by key. A `RawValue` would spare the copy of a string with escapes, but
/// serde_json reads each of those twice.
#[derive(Default)]
struct Entries<'a>(Vec<(Text<'a>, Text<'a>)>);

impl<'de: 'a, 'a> Deserialize<'de> for Entries<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(EntriesVisitor)
    }
}

/// Above what fits in an object's 1.5 MiB. It bounds the memory that a forged review can take.
const MAX_ENTRIES: usize = 500_000;

struct EntriesVisitor;

impl<'de> Visitor<'de> for EntriesVisitor {
    type Value = Entries<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries: Vec<(Text<'de>, Text<'de>)> = Vec::new();
        while let Some((key, value)) = map.next_entry::<_, Option<Text<'de>>>()? {
            if entries.len() == MAX_ENTRIES {
                return Err(serde::de::Error::custom("too many keys"));
            }
            // Go writes nil bytes as null, and stores them as empty ones.
            entries.push((key, value.unwrap_or_default()));
        }
        // Go writes keys in order, which this sort sees in one pass.
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        Ok(Entries(entries))
    }
}
