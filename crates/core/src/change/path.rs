//! The name of a field: one part of an object that writers can disagree on.
//!
//! A path into any JSON is spelt like
//! `spec.containers[name=app].resources.limits["nvidia.com/gpu"]`. Whatever could be taken for
//! punctuation is a JSON string, so a path has one reading.

use std::{borrow::Cow, fmt};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kinds::Content;
use crate::json::{JsonText, string_length};

/// The place in an object where a path starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Section {
    Data,
    BinaryData,
    Labels,
    Annotations,
    Finalizers,
    OwnerReferences,
    /// Anywhere else. The key is then the whole path, such as `spec.replicas`.
    Root,
}

impl Section {
    /// The sections with a name of their own, in the order of their fields.
    pub const NAMED: [Self; 6] = [
        Self::Data,
        Self::BinaryData,
        Self::Labels,
        Self::Annotations,
        Self::Finalizers,
        Self::OwnerReferences,
    ];

    pub fn path(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::BinaryData => "binaryData",
            Self::Labels => "metadata.labels",
            Self::Annotations => "metadata.annotations",
            Self::Finalizers => "metadata.finalizers",
            Self::OwnerReferences => "metadata.ownerReferences",
            Self::Root => "",
        }
    }

    pub fn is_base64(self, resource: &str) -> bool {
        self == Self::BinaryData || (self == Self::Data && Content::of(resource) == Content::Bytes)
    }

    /// A list is one field, order included. A map has a field for each key.
    pub fn is_list(self) -> bool {
        matches!(self, Self::Finalizers | Self::OwnerReferences)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Path<'a> {
    pub section: Section,
    /// Empty for a list.
    pub key: &'a str,
}

impl<'a> Path<'a> {
    /// Reads what `Display` writes. The `metadata.` may be left out.
    pub fn parse(name: &'a str) -> Self {
        let within = |section: Section| {
            let short = section.path().strip_prefix("metadata.").unwrap_or(section.path());
            let rest = name.strip_prefix(section.path()).or_else(|| name.strip_prefix(short))?;
            let key = if section.is_list() {
                rest.is_empty().then_some("")
            } else {
                rest.strip_prefix('.')
            };
            Some(Self { section, key: key? })
        };
        let named = Section::NAMED.into_iter().find_map(within);
        named.unwrap_or(Self { section: Section::Root, key: name })
    }

    /// The path as it is compared between resources. Bytes go under `data` in a Secret and under
    /// `binaryData` in a ConfigMap, and a loop over both is still about one field.
    pub fn across_resources(self) -> Self {
        match self.section {
            Section::BinaryData => Self { section: Section::Data, ..self },
            _ => self,
        }
    }

    /// Whether it is `status`, or leads into it.
    pub fn is_status(self) -> bool {
        self.section == Section::Root && self.steps().next() == Some(Step::Member("status".into()))
    }

    /// Whether it is `spec.template`, or leads into it.
    pub fn is_in_template(self) -> bool {
        let rest = self.key.strip_prefix("spec.template");
        self.section == Section::Root
            && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    /// The steps from the object's root.
    pub fn steps(self) -> impl Iterator<Item = Step<'a>> {
        let (spelt, key) = match self.section {
            Section::Root => (self.key, None),
            section => (section.path(), Some(self.key).filter(|_| !section.is_list())),
        };
        Step::all(spelt).chain(key.map(|key| Step::Member(key.into())))
    }

    /// The last member that it names.
    pub fn last_key(self) -> Cow<'a, str> {
        self.steps().filter_map(Step::into_member).last().unwrap_or_default()
    }

    /// Whether it leads through an item of a list.
    pub fn has_items(self) -> bool {
        self.steps().any(|step| matches!(step, Step::Item(_)))
    }

    /// The path as RFC 6901 writes it. That knows an item only by its place, for which `N` stands.
    pub fn pointer(self) -> String {
        let token = |step: Step<'_>| step.into_member().map_or("N".into(), Cow::into_owned);
        json_patch::jsonptr::PointerBuf::from_tokens(self.steps().map(token)).to_string()
    }

    /// The path as a jq expression.
    pub fn jq(self) -> String {
        self.steps().map(|step| step.jq()).collect::<String>().trim_end_matches(" | ").into()
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.section == Section::Root || self.section.is_list() { "" } else { "." };
        write!(f, "{}{dot}{}", self.section.path(), self.key)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step<'a> {
    /// A member of a map.
    Member(Cow<'a, str>),
    /// The item of a list whose members have these values.
    Item(Vec<(Cow<'a, str>, Cow<'a, str>)>),
}

impl<'a> Step<'a> {
    /// The steps of `path`, as far as it is well formed.
    pub fn all(mut path: &'a str) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::take(&mut path))
    }

    /// Whether all of `path` is well formed, and has no step such as `[0]`, which no finding
    /// spells.
    pub fn is_path(mut path: &'a str) -> bool {
        loop {
            let is_bare = path.starts_with('[') && !path.starts_with("[\"");
            match Self::take(&mut path) {
                None => return false,
                Some(Self::Member(_)) if is_bare => return false,
                Some(_) if path.is_empty() => return true,
                Some(_) => {}
            }
        }
    }

    fn take(path: &mut &'a str) -> Option<Self> {
        let Some(mut rest) = path.strip_prefix('[') else {
            *path = path.strip_prefix('.').unwrap_or(path);
            return take_word(path, &['.', '[']).map(Self::Member);
        };
        let mut pairs = Vec::new();
        loop {
            let key = take_word(&mut rest, &['=', ']'])?;
            if let Some(after) = rest.strip_prefix(']') {
                *path = after;
                return Some(Self::Member(key));
            }
            rest = rest.strip_prefix('=')?;
            pairs.push((key, take_word(&mut rest, &[',', ']'])?));
            if let Some(after) = rest.strip_prefix(']') {
                *path = after;
                return Some(Self::Item(pairs));
            }
            rest = rest.strip_prefix(',')?;
        }
    }

    /// The value that `steps` lead to from `root`.
    pub fn find(mut steps: impl Iterator<Item = Self>, root: &Value) -> Option<&Value> {
        // A path does not tell the number 80 from the string.
        let is_spelt = |value: &Value, text: &str| match value {
            Value::String(string) => string == text,
            other => !other.is_null() && text.parse::<Value>().is_ok_and(|it| it == *other),
        };
        steps.try_fold(root, |node, step| match step {
            Self::Member(key) => node.get(&*key),
            Self::Item(pairs) => node
                .as_array()?
                .iter()
                .find(|item| pairs.iter().all(|(key, text)| is_spelt(&item[&**key], text))),
        })
    }

    pub fn into_member(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Member(key) => Some(key),
            Self::Item(_) => None,
        }
    }

    /// The step as jq writes it.
    pub fn jq(&self) -> String {
        match self {
            Self::Member(key) if is_identifier(key) => format!(".{key}"),
            Self::Member(key) => format!(".{}", quoted(key)),
            Self::Item(pairs) => {
                let test = |(key, value): &(Cow<'_, str>, Cow<'_, str>)| {
                    let key = Step::Member(key.as_ref().into()).jq();
                    // A path does not tell the number 80 from the string.
                    let is_text = serde_json::from_str::<serde::de::IgnoredAny>(value).is_err();
                    let left = if is_text { key } else { format!("({key} | tostring)") };
                    format!("{left} == {}", quoted(value))
                };

                format!("[]? | select({}) | ", pairs.iter().map(test).join(" and "))
            }
        }
    }
}

/// Takes a JSON string off the start of `text`, or else all before one of `ends`.
fn take_word<'a>(text: &mut &'a str, ends: &[char]) -> Option<Cow<'a, str>> {
    let quoted = text.strip_prefix('"');
    let length = match quoted {
        Some(rest) => 1 + string_length(rest.as_bytes())?,
        None => text.find(ends).unwrap_or(text.len()),
    };
    let (word, rest) = text.split_at(length);
    *text = rest;
    match quoted {
        Some(_) => serde_json::from_str::<JsonText<'a>>(word).ok().map(|text| text.0),
        None => (!word.is_empty()).then(|| word.into()),
    }
}

/// The step as it follows another.
impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Member(key) if is_plain(key, "_-") => write!(f, ".{key}"),
            Self::Member(key) => write!(f, "[{}]", quoted(key)),
            Self::Item(pairs) => {
                let pairs =
                    pairs.iter().map(|(key, value)| format!("{}={}", word(key), word(value)));
                write!(f, "[{}]", pairs.format(","))
            }
        }
    }
}

fn word(text: &str) -> Cow<'_, str> {
    if is_plain(text, "_-./:") { text.into() } else { quoted(text).into() }
}

fn is_plain(text: &str, marks: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

fn is_identifier(text: &str) -> bool {
    is_plain(text, "_") && !text.starts_with(|c: char| c.is_ascii_digit())
}

pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[test]
fn any_key_survives_its_spelling() {
    for text in ["a", "a.b", "", "a]", "\"", "a=b,c", "[", "é\n", "\\", "0"] {
        let steps = [
            Step::Member(text.into()),
            Step::Item(vec![("name".into(), text.into()), (text.into(), "80".into())]),
            Step::Member(text.into()),
        ];
        let path: String = steps.iter().map(ToString::to_string).collect();
        assert_eq!(Step::all(&path).collect::<Vec<_>>(), steps, "{path}");
    }
}
