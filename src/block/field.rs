//! A field as a finding spells it, and as an object has it.

use std::{borrow::Cow, str::FromStr};

use derive_more::Display;
use serde_json::Value;

use crate::write::{Path, Section, Step};

/// What every write to `/scale` changes.
const REPLICAS: &str = "spec.replicas";

/// A path that is well formed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub struct Field(String);

impl FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = Path::parse(text);
        let is_whole = match path.section {
            Section::Root => Step::is_path(path.key),
            section => section.is_list() || !path.key.is_empty(),
        };
        if !is_whole {
            return Err("write a field as a finding does, such as data.ca.crt or \
                spec.containers[name=app].image. A list's item goes by its key, not its place"
                .into());
        }
        let is_within = |section: Section| Step::all(section.path()).eq(path.steps().take(2));
        if path.steps().next() == Some(Step::Member("metadata".into()))
            && !Section::NAMED.into_iter().any(is_within)
        {
            return Err(
                "of metadata, only labels, annotations, finalizers and ownerReferences can \
                be blocked"
                    .into(),
            );
        }
        Ok(Self(path.to_string()))
    }
}

impl Field {
    pub fn replicas() -> Self {
        Self(REPLICAS.into())
    }

    pub fn path(&self) -> Path<'_> {
        Path::parse(&self.0)
    }

    /// Where its value may be. A key is one field under `data` and under `binaryData`.
    pub fn spellings(&self) -> Vec<Path<'_>> {
        match self.path() {
            path @ Path { section: Section::Data | Section::BinaryData, .. } => {
                [Section::Data, Section::BinaryData].map(|section| Path { section, ..path }).into()
            }
            path => vec![path],
        }
    }

    /// Whether `other` is this field, or lies within it.
    pub fn holds(&self, other: Path<'_>) -> bool {
        let mut steps = other.steps();
        self.path().steps().all(|step| steps.next() == Some(step))
    }

    /// Its value in `object`. A null is none.
    pub fn find<'v>(&self, object: &'v Value) -> Option<&'v Value> {
        let paths = self.spellings().into_iter();
        paths.filter_map(|path| Step::find(path.steps(), object)).find(|value| !value.is_null())
    }

    pub fn is_in_any(&self, objects: &[Value]) -> bool {
        objects.iter().any(|object| self.find(object).is_some())
    }

    /// Its key, if it is one key of a ConfigMap's or a Secret's data.
    pub fn data_key(&self) -> Option<Cow<'_, str>> {
        let is_data = ["data", "binaryData"].map(|name| Some(Step::Member(name.into())));
        let mut steps = self.path().steps();
        if is_data.contains(&steps.next()) { steps.next()?.into_member() } else { None }
    }

    /// The fields that `object` has, with items known by their name or type.
    pub fn all_in(object: &Value) -> Vec<String> {
        let mut paths = Vec::new();
        collect("", object, &mut paths);
        paths.retain(|path| path.parse::<Self>().is_ok());
        paths
    }
}

fn collect(path: &str, node: &Value, paths: &mut Vec<String>) {
    let path = path.trim_start_matches('.');
    paths.push(path.into());
    let is_a_section = Section::NAMED.iter().any(|section| section.path() == path);
    for (key, member) in node.as_object().into_iter().flatten() {
        if is_a_section {
            paths.push(format!("{path}.{key}"));
        } else {
            collect(&format!("{path}{}", Step::Member(key.into())), member, paths);
        }
    }
    for item in node.as_array().into_iter().flatten() {
        let mut keys = ["name", "type"].into_iter();
        if let Some(pair) = keys.find_map(|key| Some((key.into(), item[key].as_str()?.into()))) {
            collect(&format!("{path}{}", Step::Item(vec![pair])), item, paths);
        }
    }
}
