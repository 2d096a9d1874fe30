//! Patterns for names, writers and fields.

use std::{borrow::Cow, fmt, marker::PhantomData, str::FromStr};

use derive_more::{Deref, Display};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
};
use wildmatch::WildMatch;

use crate::{
    change::{Path, Section},
    text::{account, quoted},
};

const WILDCARDS: [char; 2] = ['*', '?'];

/// A pattern in which `*` stands for any text and `?` for one character.
#[derive(Clone, Debug, PartialEq, Display)]
#[display("{text}")]
pub struct Glob {
    text: String,
    wild: Option<Wildcards>,
}

/// What a glob with a wildcard needs besides its text.
#[derive(Clone, Debug, PartialEq)]
struct Wildcards {
    /// Where its first wildcard starts and its last one ends. The text outside them rules most
    /// names out with two comparisons.
    span: std::ops::Range<usize>,
    pattern: WildMatch,
}

impl Glob {
    pub fn new(text: &str) -> Self {
        let span = text.find(WILDCARDS).zip(text.rfind(WILDCARDS));
        let wild =
            |(first, last)| Wildcards { span: first..last + 1, pattern: WildMatch::new(text) };
        Self { text: text.into(), wild: span.map(wild) }
    }

    /// Matches `text` alone, whatever it holds.
    pub fn exactly(text: &str) -> Self {
        Self { text: text.into(), wild: None }
    }

    /// How a policy file spells the glob that matches `text` alone.
    pub fn spell(text: &str) -> String {
        match text.contains(WILDCARDS) {
            true => format!("{{exactly: {}}}", quoted(text)),
            false => quoted(text),
        }
    }

    pub fn has_wildcards(&self) -> bool {
        self.wild.is_some()
    }

    pub fn matches(&self, text: &str) -> bool {
        let Some(Wildcards { span, pattern }) = &self.wild else { return self.text == text };
        text.starts_with(&self.text[..span.start])
            && text.ends_with(&self.text[span.end..])
            && pattern.matches(text)
    }

    /// Whether it matches a user's name, or a service account as `NAMESPACE:ACCOUNT`.
    ///
    /// Only a glob with that one colon is tried on the short form, so `ci-*` stays a pattern for
    /// users and does not take in the accounts of the namespace `ci-tools`.
    pub fn matches_writer(&self, user: &str) -> bool {
        let is_short = || self.text.bytes().filter(|&byte| byte == b':').count() == 1;
        self.matches(user) || (self.matches(account(user)) && is_short())
    }

    /// Whether it is sure to match all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        // A `?` would match the `*` in the other's text, which stands for more than one character.
        let is_safe = other.wild.is_none() || (self.wild.is_some() && !self.text.contains('?'));
        self == other || (is_safe && self.matches(&other.text))
    }

    /// The same for writers, of which `other` may name one in the short form or the long.
    pub fn includes_writer(&self, other: &Self) -> bool {
        self.includes(other) || (other.wild.is_none() && self.matches_writer(&other.text))
    }
}

impl FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self::new(text))
    }
}

/// A pattern for a field's path. One that names no section also matches a key in any section,
/// unless it starts with `$.`, which stands for the object's root.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldGlob {
    pub section: Option<Section>,
    key: Glob,
}

impl FieldGlob {
    /// Matches this path alone.
    pub fn exactly(path: &str) -> Self {
        let Path { section, key } = Path::parse(path);
        Self { section: Some(section), key: Glob::exactly(key) }
    }

    pub fn matches(&self, path: Path<'_>) -> bool {
        self.section.is_none_or(|section| section == path.section) && self.key.matches(path.key)
    }

    /// Whether it is sure to match all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        (self.section.is_none() || self.section == other.section) && self.key.includes(&other.key)
    }
}

/// What a policy file gives as text with wildcards, or as `{exactly: TEXT}` without them.
trait Pattern {
    /// `glob` is [`Glob::new`] or [`Glob::exactly`].
    fn read(text: &str, glob: fn(&str) -> Glob) -> Self;
}

impl Pattern for Glob {
    fn read(text: &str, glob: fn(&str) -> Glob) -> Self {
        glob(text)
    }
}

impl Pattern for FieldGlob {
    fn read(text: &str, glob: fn(&str) -> Glob) -> Self {
        let (section, key) = match (text.strip_prefix("$."), Path::parse(text)) {
            (Some(path), _) => (Some(Path::parse(path).section), Path::parse(path).key),
            (_, Path { section: Section::Root, key }) => (None, key),
            (_, Path { section, key }) => (Some(section), key),
        };
        Self { section, key: glob(key) }
    }
}

/// Text in which * and ? stand for themselves.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Exactly {
    exactly: super::scalar::Text,
}

struct PatternVisitor<T>(PhantomData<T>);

impl<'de, T: Pattern> Visitor<'de> for PatternVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single pattern")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        Ok(T::read(text, Glob::new))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        let Exactly { exactly } = Exactly::deserialize(MapAccessDeserializer::new(map))?;
        Ok(T::read(&exactly.0, Glob::exactly))
    }

    super::scalar::visit_scalars_as_text!();
}

macro_rules! pattern {
    ($($name:ident),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(PatternVisitor(PhantomData))
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                "Glob".into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                let mut schema = Exactly::json_schema(generator);
                let about = "A pattern with * and ?, or {exactly: TEXT} for text without any.";
                schema.insert("description".into(), about.into());
                let types = ["string", "number", "boolean", "object"];
                schema.insert("type".into(), types.as_slice().into());
                schema
            }
        }
    )*};
}

pattern!(Glob, FieldGlob);

/// One pattern, or a list of them.
#[derive(Clone, Debug, PartialEq, Deref)]
#[deref(forward)]
pub struct Patterns<T>(Vec<T>);

impl<T> Patterns<T> {
    /// Whether none is given, or one of them is `true` of what is to be matched.
    pub fn allow(&self, matches: impl Fn(&T) -> bool) -> bool {
        self.is_empty() || self.iter().any(matches)
    }

    /// Whether they are sure to allow all that `others` do, given when one `includes` another.
    pub fn include(&self, others: &Self, includes: impl Fn(&T, &T) -> bool) -> bool {
        let is_included = |other| self.iter().any(|own| includes(own, other));
        self.is_empty() || (!others.is_empty() && others.iter().all(is_included))
    }
}

impl<T> Default for Patterns<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> FromIterator<T> for Patterns<T> {
    fn from_iter<I: IntoIterator<Item = T>>(patterns: I) -> Self {
        Self(patterns.into_iter().collect())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Patterns<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Patterns::default())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Patterns<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a pattern in quotes, or a list of them")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(vec![T::deserialize(de::value::StrDeserializer::new(text))?]))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        Ok(Self(vec![T::deserialize(MapAccessDeserializer::new(map))?]))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push(item);
        }
        if self.0.is_empty() {
            // It could mean "none" or "any", and the second would widen a rule.
            return Err(de::Error::custom("the list is empty: name something, or remove the key"));
        }
        Ok(self)
    }
}

impl<T: JsonSchema> JsonSchema for Patterns<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}s", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let one = generator.subschema_for::<T>();
        json_schema!({"anyOf": [
            {"type": ["string", "object"], "allOf": [one]},
            {"type": "array", "items": one, "minItems": 1},
        ]})
    }
}

#[test]
fn the_shortcut_matches_what_the_plain_algorithm_does() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = |letters: &str| -> String {
        let letters: Vec<_> = letters.chars().collect();
        (0..random.usize(..6)).map(|_| letters[random.usize(..letters.len())]).collect()
    };
    for _ in 0..20_000 {
        let wide = word("aé*?");
        let narrow = word("aé*?");
        let text = word("aé");
        let matches = WildMatch::new(&narrow).matches(&text);
        assert_eq!(Glob::new(&narrow).matches(&text), matches, "{narrow} {text}");
        if matches && Glob::new(&wide).includes(&Glob::new(&narrow)) {
            assert!(Glob::new(&wide).matches(&text), "{wide} {narrow} {text}");
        }
    }
}
