//! A field as a finding spells it, and as an object has it.

use std::{fmt, str::FromStr};

use serde_json::Value;

use crate::write::{Path, Section, Step};

/// What every write to `/scale` changes.
const REPLICAS: &str = "spec.replicas";

/// A path that is well formed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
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
        let at = |path: Path<'_>| path.steps().try_fold(object, |node, step| child(node, &step));
        self.spellings().into_iter().filter_map(at).find(|value| !value.is_null())
    }

    pub fn is_in_any(&self, objects: &[Value]) -> bool {
        objects.iter().any(|object| self.find(object).is_some())
    }

    /// Its key, if it is one key of a ConfigMap's or a Secret's data.
    pub fn data_key(&self) -> Option<&str> {
        let path = self.path().across_resources();
        (path.section == Section::Data).then_some(path.key)
    }

    /// The fields that `object` has, with items known by their name or type.
    pub fn all_in(object: &Value) -> Vec<String> {
        let mut all = Vec::new();
        for section in Section::NAMED {
            let node = Step::all(section.path()).try_fold(object, |node, step| child(node, &step));
            match node {
                Some(Value::Object(map)) => {
                    all.extend(map.keys().map(|key| Path { section, key }.to_string()));
                }
                Some(_) => all.push(section.path().into()),
                None => {}
            }
        }
        for (key, node) in object.as_object().into_iter().flatten() {
            if !["apiVersion", "kind", "metadata", "data", "binaryData"].contains(&key.as_str()) {
                let step = Step::Member(key.into()).to_string();
                collect(step.trim_start_matches('.'), node, &mut all);
            }
        }
        all
    }
}

fn child<'v>(node: &'v Value, step: &Step<'_>) -> Option<&'v Value> {
    // A path does not tell the number 80 from the string.
    let has = |item: &Value, key: &str, wanted: &str| match &item[key] {
        Value::String(text) => text == wanted,
        other => serde_json::from_str::<Value>(wanted)
            .is_ok_and(|wanted| !wanted.is_null() && wanted == *other),
    };
    match step {
        Step::Member(key) => node.get(&**key),
        Step::Item(pairs) => node
            .as_array()?
            .iter()
            .find(|item| pairs.iter().all(|(key, wanted)| has(item, key, wanted))),
    }
}

fn collect(path: &str, node: &Value, all: &mut Vec<String>) {
    all.push(path.into());
    for (key, member) in node.as_object().into_iter().flatten() {
        collect(&format!("{path}{}", Step::Member(key.into())), member, all);
    }
    for item in node.as_array().into_iter().flatten() {
        let pair = ["name", "type"]
            .into_iter()
            .find_map(|key| Some((key.into(), item[key].as_str()?.into())));
        if let Some(pair) = pair {
            collect(&format!("{path}{}", Step::Item(vec![pair])), item, all);
        }
    }
}
