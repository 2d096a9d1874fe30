//! What `managedFields` tells: the keys of lists, and which manager wrote a field.
//!
//! Clients choose their manager's name, so it can break a tie between two sides, and no more.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::path::{Path, Section, Step};
use crate::json::{JsonReader, JsonText};

/// One entry of `managedFields`.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Owner<'a> {
    manager: Option<JsonText<'a>>,
    time: Option<JsonText<'a>>,
    #[serde(rename = "fieldsV1")]
    fields: Option<&'a RawValue>,
}

impl<'a> Owner<'a> {
    pub(super) fn all(managed_fields: &'a str) -> Vec<Self> {
        serde_json::from_str(managed_fields).unwrap_or_default()
    }

    pub(super) fn latest(entries: impl IntoIterator<Item = Self>) -> Option<Self> {
        entries.into_iter().max_by(|a, b| a.time.cmp(&b.time))
    }

    /// The latest of the entries that list the field at `path`.
    pub(super) fn find(managed_fields: &'a str, path: Path<'_>) -> Option<Self> {
        Self::latest(Self::all(managed_fields).into_iter().filter(|entry| entry.at(path).is_some()))
    }

    /// The entry that lists the object's owners, or else the one that made its `data`.
    pub(super) fn maker(managed_fields: &'a str) -> Option<Self> {
        let made_data = |entry: &Self| {
            let data = entry.at(Path { section: Section::Root, key: "data" });
            data.is_some_and(|data| {
                matches!(JsonReader::new(data).member(".", JsonReader::json), Ok(Some(_)))
            })
        };
        Self::find(managed_fields, Path { section: Section::OwnerReferences, key: "" })
            .or_else(|| Self::all(managed_fields).into_iter().find(made_data))
    }

    /// What it lists within the field at `path`.
    pub(super) fn at(&self, path: Path<'_>) -> Option<&'a str> {
        path.steps().try_fold(self.fields?.get(), |node, step| child(node, &step))
    }

    /// Whether it lists an atomic list or map that holds the field at `path`, and so nothing
    /// within.
    pub(super) fn has_whole_parent(&self, path: Path<'_>) -> bool {
        let mut nodes = path.steps().scan(self.fields.map(RawValue::get), |node, step| {
            *node = child((*node)?, &step);
            *node
        });
        nodes.any(|node| node == "{}")
    }

    pub(super) fn manager(&self) -> Option<JsonText<'a>> {
        self.manager.clone()
    }
}

/// The member of `node` that stands for a step.
fn child<'a>(node: &'a str, step: &Step<'_>) -> Option<&'a str> {
    let mut found = None;
    let read = JsonReader::new(node).map(|name, value| {
        let json = value.json()?;
        if stands_for(&name, step) {
            found = json;
        }
        Ok(())
    });
    read.ok().and(found)
}

/// A member is `f:NAME`, and an item `k:` with its keys in JSON.
fn stands_for(name: &str, step: &Step<'_>) -> bool {
    match step {
        Step::Member(key) => name.strip_prefix("f:") == Some(key),
        Step::Item(pairs) => item_keys(name).is_some_and(|keys| {
            pairs.iter().all(|(key, wanted)| {
                keys.get(&**key).is_some_and(|has| has.to_string().trim_matches('"') == wanted)
            })
        }),
    }
}

fn item_keys(name: &str) -> Option<Map<String, Value>> {
    serde_json::from_str(name.strip_prefix("k:")?).ok()
}

/// The members that tell a list's items apart, by the name of the list.
#[derive(Default)]
pub(super) struct MergeKeys(HashMap<String, Vec<String>>);

impl MergeKeys {
    pub fn read(managed_fields: Option<&str>) -> Self {
        let mut found = Self::default();
        let json = managed_fields.unwrap_or("[]");
        for entry in serde_json::from_str::<Vec<Value>>(json).unwrap_or_default() {
            found.collect("", &entry["fieldsV1"]);
        }
        found
    }

    fn collect(&mut self, parent: &str, node: &Value) {
        for (name, child) in node.as_object().into_iter().flatten() {
            if let Some(list) = parent.strip_prefix("f:").filter(|list| !self.0.contains_key(*list))
                && let Some(keys) = item_keys(name)
            {
                self.0.insert(list.into(), keys.into_iter().map(|(key, _)| key).collect());
            }
            self.collect(name, child);
        }
    }

    pub fn of(&self, list: &str) -> Option<&[String]> {
        self.0.get(list).map(Vec::as_slice).filter(|keys| !keys.is_empty())
    }
}
