//! How a path into any JSON is spelt: `spec.containers[name=app].resources.limits["nvidia.com/gpu"]`.
//!
//! Whatever could be taken for punctuation is written as a JSON string, so a path has one reading.

use std::{borrow::Cow, fmt};

use serde_json::Value;

use crate::json::{Text, string_length};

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

    /// Whether all of `path` is well formed, and has no step such as `[0]`, which no finding spells.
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
                let tests: Vec<_> = pairs.iter().map(test).collect();
                format!("[]? | select({}) | ", tests.join(" and "))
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
        Some(_) => serde_json::from_str::<Text<'a>>(word).ok().map(|text| text.0),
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
                for (index, (key, value)) in pairs.iter().enumerate() {
                    write!(
                        f,
                        "{}{}={}",
                        if index == 0 { '[' } else { ',' },
                        word(key),
                        word(value)
                    )?;
                }
                f.write_str("]")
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
