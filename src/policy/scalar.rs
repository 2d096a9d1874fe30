//! The small values of a policy file, each read the ways that people write it.

use std::{borrow::Cow, fmt, marker::PhantomData, ops::Deref, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor},
};
use wildmatch::WildMatch;

use crate::write::{Path, ResourcePattern, Section};

/// Reads a type from any YAML scalar through its `FromStr`, and gives it a schema.
macro_rules! scalar {
    ($name:ident, $schema:tt) => {
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Parsed(PhantomData))
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

struct Parsed<T>(PhantomData<T>);

impl<T: FromStr<Err = String>> Visitor<'_> for Parsed<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<T, E> {
        self.visit_str(&value.to_string())
    }
}

/// How far the guard may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Audit,
    Annotate,
    Enforce,
}

scalar!(Mode, {"enum": ["audit", "annotate", "enforce", "Audit", "Annotate", "Enforce"]});

impl Mode {
    pub const ALL: [Self; 3] = [Self::Audit, Self::Annotate, Self::Enforce];

    pub fn name(self) -> &'static str {
        match self {
            Self::Audit => "audit",
            Self::Annotate => "annotate",
            Self::Enforce => "enforce",
        }
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mode = Self::ALL.into_iter().find(|mode| mode.name().eq_ignore_ascii_case(text.trim()));
        mode.ok_or_else(|| format!("`{text}` is not a mode: use audit, annotate or enforce"))
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A whole number from 1 up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Count(pub u32);

scalar!(Count, {"type": ["integer", "string"], "minimum": 1, "pattern": "^[1-9][0-9]*$"});

impl FromStr for Count {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = text.trim().parse().ok().filter(|count| (1..=10_000_000).contains(count));
        count.map(Self).ok_or_else(|| format!("`{text}` is not a whole number from 1 to 10000000"))
    }
}

/// A number of times a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate(pub f64);

scalar!(Rate, {"type": ["number", "string"], "minimum": 0.001, "pattern": "^[0-9.]+$"});

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rate = text.trim().parse().ok().filter(|rate| (0.001..=100_000.0).contains(rate));
        rate.map(Self).ok_or_else(|| format!("`{text}` is not a number from 0.001 to 100000"))
    }
}

/// A length of time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span(pub Duration);

scalar!(Span, {"type": "string", "examples": ["90s", "1m30s", "20m"]});

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let allowed = Duration::from_millis(100)..=Duration::from_secs(6 * 3600);
        let span =
            humantime::parse_duration(text.trim()).ok().filter(|span| allowed.contains(span));
        span.map(Self).ok_or_else(|| {
            format!("`{text}` is not a duration from 100ms to 6h with a unit, such as 90s or 1m30s")
        })
    }
}

/// The HTTP status of a refusal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Code(pub u16);

scalar!(Code, {"enum": [429, 403, "429", "403"]});

impl FromStr for Code {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let code = text.trim().parse().ok().filter(|code| [429, 403].contains(code));
        code.map(Self).ok_or_else(|| format!("`{text}` is not a refusal code: use 429 or 403"))
    }
}

/// A pattern in which `*` stands for any text and `?` for one character.
#[derive(Clone, Debug, PartialEq)]
pub struct Glob(WildMatch);

impl Glob {
    pub fn matches(&self, text: &str) -> bool {
        self.0.matches(text)
    }
}

impl FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(WildMatch::new(text)))
    }
}

/// A pattern for a field's path. One that names no section also matches a key in any section, unless
/// it starts with `$.`, which stands for the object's root.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldGlob {
    pub section: Option<Section>,
    key: Glob,
}

impl FieldGlob {
    pub fn matches(&self, path: Path<'_>) -> bool {
        self.section.is_none_or(|section| section == path.section) && self.key.matches(path.key)
    }
}

impl FromStr for FieldGlob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (section, key) = match (text.strip_prefix("$."), Path::parse(text)) {
            (Some(path), _) => (Some(Path::parse(path).section), Path::parse(path).key),
            (_, Path { section: Section::Root, key }) => (None, key),
            (_, Path { section, key }) => (Some(section), key),
        };
        Ok(Self { section, key: key.parse()? })
    }
}

scalar!(Glob, {"type": "string"});
scalar!(FieldGlob, {"type": "string"});
scalar!(ResourcePattern, {"type": "string", "examples": ["secrets", "deployments.apps"]});

/// One pattern, or a list of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Patterns<T>(Vec<T>);

impl<T> Default for Patterns<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for Patterns<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de> + FromStr<Err = String>> Deserialize<'de> for Patterns<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Patterns::default())
    }
}

impl<'de, T: Deserialize<'de> + FromStr<Err = String>> Visitor<'de> for Patterns<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a pattern in quotes, or a list of them")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(vec![text.parse().map_err(E::custom)?]))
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
        json_schema!({"anyOf": [one, {"type": "array", "items": one, "minItems": 1}]})
    }
}
