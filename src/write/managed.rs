//! Hints from `managedFields` about a write that this replica did not see.
//!
//! Clients choose their manager's name, and an entry's time is to the second and for all of its
//! fields. So a hint can raise a suspicion or tip the choice of keeper, and no more.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::path::Path;
use crate::{json::Text, time::Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// When the old value's manager last wrote.
    pub written: Option<Time>,
    /// This write takes the field from another manager.
    pub changes_hands: bool,
}

impl Hints {
    pub(super) fn new(before: Option<Owner<'_>>, after: Option<Owner<'_>>) -> Self {
        Self {
            written: before.as_ref().and_then(|owner| Time::parse(owner.time.as_deref()?)),
            changes_hands: before.zip(after).is_some_and(|(a, b)| a.manager != b.manager),
        }
    }
}

/// One entry of `managedFields`.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Owner<'a> {
    manager: Option<Text<'a>>,
    time: Option<Text<'a>>,
    #[serde(rename = "fieldsV1")]
    fields: Option<&'a RawValue>,
}

impl<'a> Owner<'a> {
    /// The latest of the entries that list the field at `path`.
    pub(super) fn find(managed_fields: &'a RawValue, path: Path<'_>) -> Option<Self> {
        let entries: Vec<Self> = serde_json::from_str(managed_fields.get()).ok()?;
        let lists_field = |entry: &Self| {
            entry.fields.and_then(|root| path.steps().try_fold(root, child)).is_some()
        };
        entries.into_iter().filter(lists_field).max_by(|a, b| a.time.cmp(&b.time))
    }
}

fn child<'a>(node: &'a RawValue, name: &str) -> Option<&'a RawValue> {
    serde_json::Deserializer::from_str(node.get()).deserialize_map(Child(name)).ok()?
}

/// Finds the member `f:NAME`, and keeps nothing of the others.
struct Child<'n>(&'n str);

impl<'de> Visitor<'de> for Child<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a set of fields")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((key, value)) = map.next_entry::<Text<'de>, &RawValue>()? {
            if key.strip_prefix("f:") == Some(self.0) {
                found = Some(value);
            }
        }
        Ok(found)
    }
}
