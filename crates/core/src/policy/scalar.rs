//! The small values of a policy file, each read the ways that people write it.

use std::{borrow::Cow, fmt, marker::PhantomData, str::FromStr, time::Duration};

use derive_more::Display;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, Visitor},
};

use crate::change::ResourcePattern;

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

/// Has a visitor take a number or a boolean for the text that spells it.
macro_rules! visit_scalars_as_text {
    () => {
        $crate::policy::scalar::visit_scalars_as_text!(
            visit_u64: u64, visit_i64: i64, visit_f64: f64, visit_bool: bool
        );
    };
    ($($method:ident: $type:ty),+) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Self::Value, E> {
            self.visit_str(&value.to_string())
        }
    )+};
}

pub(super) use visit_scalars_as_text;

struct Parsed<T>(PhantomData<T>);

impl<T: FromStr<Err = String>> Visitor<'_> for Parsed<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    visit_scalars_as_text!();
}

/// How far the guard may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{}", self.name())]
pub enum Mode {
    Audit,
    Annotate,
    Enforce,
}

scalar!(Mode, {
    "type": "string",
    "pattern": r"^\s*([Aa][Uu][Dd][Ii][Tt]|[Aa][Nn][Nn][Oo][Tt][Aa][Tt][Ee]|[Ee][Nn][Ff][Oo][Rr][Cc][Ee])\s*$",
    "examples": ["audit", "annotate", "enforce"],
});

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

/// A whole number from 1 up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Count(pub u32);

scalar!(Count, {
    "type": ["integer", "string"],
    "minimum": 1,
    "maximum": 10_000_000,
    "pattern": r"^\s*\+?0*([1-9][0-9]{0,6}|10000000)\s*$",
});

impl FromStr for Count {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = text.trim().parse().ok().filter(|count| (1..=10_000_000).contains(count));
        count.map(Self).ok_or_else(|| format!("`{text}` is not a whole number from 1 to 10000000"))
    }
}

/// So many times a second. It is written with its unit, as `5/min`, or as a number a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate(pub f64);

scalar!(Rate, {
    "type": ["number", "string"],
    "minimum": 0.001,
    "maximum": 100_000,
    "pattern": r"^\s*\+?([0-9]+\.?[0-9]*|\.[0-9]+)([Ee][-+]?[0-9]+)?\s*(/\s*(s|sec|second|m|min|minute|h|hour)\s*)?$",
    "examples": ["2/s", "5/min", "30/h"],
});

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (count, unit) = text.split_once('/').unwrap_or((text, "s"));
        let seconds = match unit.trim() {
            "s" | "sec" | "second" => 1.0,
            "m" | "min" | "minute" => 60.0,
            "h" | "hour" => 3600.0,
            _ => return Err(format!("`{text}` has no known unit: use /s, /min or /h")),
        };
        let rate = count.trim().parse().ok().map(|count: f64| count / seconds);
        let rate = rate.filter(|rate| (0.001..=100_000.0).contains(rate));
        rate.map(Self)
            .ok_or_else(|| format!("`{text}` is not a rate from 3.6/h to 100000/s, such as 5/min"))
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

/// The HTTP status of a rejection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Code(pub u16);

scalar!(Code, {
    "anyOf": [{"enum": [429, 403]}, {"type": "string", "pattern": r"^\s*\+?0*(429|403)\s*$"}],
});

impl FromStr for Code {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let code = text.trim().parse().ok().filter(|code| [429, 403].contains(code));
        code.map(Self).ok_or_else(|| format!("`{text}` is not a refusal code: use 429 or 403"))
    }
}

/// Stands for `bool` in the schema, since the YAML reader also takes its words in quotes.
pub struct Flag;

impl JsonSchema for Flag {
    fn schema_name() -> Cow<'static, str> {
        "Flag".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let words =
            "[Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]|[Yy]([Ee][Ss])?|[Nn][Oo]?|[Oo][Nn]|[Oo][Ff][Ff]";
        json_schema!({"type": ["boolean", "string"], "pattern": format!(r"^\s*({words})\s*$")})
    }
}

/// Any single value, as text.
#[derive(Clone, Debug, PartialEq)]
pub struct Text(pub String);

scalar!(Text, {"type": ["string", "number", "boolean"]});

impl FromStr for Text {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(text.into()))
    }
}

scalar!(ResourcePattern, {
    "type": ["string", "number", "boolean"],
    "pattern": r"^\s*[-*?A-Za-z0-9][-.*?A-Za-z0-9]*\s*$",
    "examples": ["secrets", "deployments.apps"],
});

#[test]
fn a_rate_has_a_unit_or_is_per_second() {
    for (text, rate) in [("0.5", 0.5), ("2/s", 2.0), ("12/min", 0.2), (" 36 / hour", 0.01)] {
        assert_eq!(text.parse(), Ok(Rate(rate)), "{text}");
    }
    for text in ["0/s", "-1/min", "1/h", "5/", "/s", "5/day", "5/min/s", "NaN/s"] {
        assert!(text.parse::<Rate>().is_err(), "{text}");
    }
}
