//! An object of any kind as a tree, whose nodes are slices of the JSON that it came in.

use std::{borrow::Cow, cell::OnceCell, collections::HashSet};

use super::{
    field::{FieldValue, Node, Parts},
    literal::Literal,
    managed::MergeKeys,
    path::{Path, Section, Step, quoted},
    request::Keys,
    slicer::Slicer,
};
use crate::json::{Entries, JsonText};

/// The members of a map, each as JSON.
pub(super) type JsonMap<'a> = Entries<'a, &'a str>;

/// The members that name most lists' items. They go before `managedFields`, which may be stripped.
const USUAL_KEYS: [&str; 2] = ["name", "type"];

/// The members at the top that say what an object is. `metadata` has fields of its own.
const HEADING: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// An API server takes no larger request. A larger subtree is one field, which bounds the memory
/// that a forged review can take.
const MAX_SUBTREE: usize = 3 << 20;

pub(super) struct Document<'a> {
    members: &'a JsonMap<'a>,
    managed_fields: Option<&'a str>,
    /// Read only once a list needs them.
    merge_keys: OnceCell<MergeKeys>,
    slicer: Slicer,
    keys: &'a Keys,
}

impl<'a> Document<'a> {
    pub fn new(members: &'a JsonMap<'a>, managed_fields: Option<&'a str>, keys: &'a Keys) -> Self {
        Self {
            members,
            managed_fields,
            merge_keys: OnceCell::new(),
            slicer: Slicer::default(),
            keys,
        }
    }

    /// The members at the top.
    pub fn parts(&self) -> Parts<Json<'_>> {
        let members = self.members.iter().filter(|(key, _)| !HEADING.contains(&&**key));
        let steps = members.map(|(key, json)| {
            // `data.a` would be read as the key of a ConfigMap.
            let is_taken = [&**key, &format!("{}.a", &**key)]
                .iter()
                .any(|name| Path::parse(name).section != Section::Root);
            let step = Step::Member(Cow::Borrowed(key)).to_string();
            let step = match step.strip_prefix('.') {
                Some(plain) if !is_taken => plain.into(),
                _ => format!("[{}]", quoted(key)),
            };
            (step, self.node(json))
        });
        Parts { is_list: false, steps: steps.collect() }
    }

    fn node<'s>(&'s self, text: &'s str) -> Json<'s> {
        Json { text, document: self }
    }

    /// `None` if `json` is no map.
    fn map<'s>(&self, json: &'s str) -> Option<JsonMap<'s>> {
        let mut children = self.slicer.children(json);
        let mut members = Vec::new();
        json.starts_with('{').then_some(())?;
        while let Some((key, value)) = children.next().zip(children.next()) {
            members.push((serde_json::from_str(key).ok()?, value));
        }
        Some(members.into())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Json<'a> {
    pub text: &'a str,
    document: &'a Document<'a>,
}

impl<'a> Json<'a> {
    pub fn literal(self) -> Literal<'a, 'a> {
        Literal::json(self.text, self.document.keys)
    }

    fn members(self) -> Option<Vec<(String, Self)>> {
        let members = self.document.map(self.text)?;
        let present = members.iter().filter(|(_, json)| *json != "null").map(|(key, json)| {
            (Step::Member(Cow::Borrowed(key)).to_string(), self.document.node(json))
        });
        Some(present.collect())
    }

    fn items(self, path: &str) -> Option<Vec<(String, Self)>> {
        let items: Vec<_> = self.document.slicer.children(self.text).collect();
        let maps: Vec<_> =
            items.iter().map(|item| self.document.map(item)).collect::<Option<_>>()?;
        let steps = USUAL_KEYS.iter().find_map(|key| keyed(&maps, &[key])).or_else(|| {
            let Document { merge_keys, managed_fields, .. } = self.document;
            let all = merge_keys.get_or_init(|| MergeKeys::read(*managed_fields));
            keyed(&maps, all.of(path.rsplit('.').next()?)?)
        })?;
        Some(steps.into_iter().zip(items.into_iter().map(|i| self.document.node(i))).collect())
    }
}

/// Each item's step, if `keys` tell all items apart.
///
/// Items that hold nothing but their key are references, as in `imagePullSecrets`. Their list is
/// one field, or a writer of ever-new names would never change the same field twice.
fn keyed(items: &[JsonMap<'_>], keys: &[impl AsRef<str>]) -> Option<Vec<String>> {
    let step = |item: &JsonMap<'_>| {
        let pairs = keys.iter().map(AsRef::as_ref).map(|key| {
            let json = *item.get(key).filter(|json| **json != "null")?;
            let value =
                serde_json::from_str::<JsonText<'_>>(json).map_or(json.into(), |text| text.0);
            (!json.starts_with(['{', '['])).then_some((key.into(), value))
        });
        Some(Step::Item(pairs.collect::<Option<_>>()?).to_string())
    };
    let steps: Vec<_> = items.iter().map(step).collect::<Option<_>>()?;
    let are_references = !items.is_empty() && items.iter().all(|item| item.len() == keys.len());
    (!are_references && steps.iter().collect::<HashSet<_>>().len() == steps.len()).then_some(steps)
}

impl Node for Json<'_> {
    fn value(self) -> impl FieldValue {
        self.literal()
    }

    fn is_same_as(self, other: Self) -> bool {
        self.text == other.text
    }

    fn parts(self, path: &str) -> Option<Parts<Self>> {
        match self.text.as_bytes().first().filter(|_| self.text.len() <= MAX_SUBTREE)? {
            b'{' => Some(Parts { is_list: false, steps: self.members()? }),
            b'[' => Some(Parts { is_list: true, steps: self.items(path)? }),
            _ => None,
        }
    }
}
