//! The side of a fight that a person has named to win it, as a WriteLoop shows it.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::Value;

use super::side::{Grouping, Party, Side};
use crate::{
    detect::Shape,
    enforce::Naming,
    policy::{Glob, NamedBy},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Keeper {
    #[serde(flatten)]
    pub party: Party,
    /// Who has named it: "operator" or "policy".
    // The schema takes any text, since a leader of version 0.1 writes others during an upgrade.
    #[schemars(with = "String")]
    pub why: NamedBy,
}

impl Keeper {
    /// The side that `name` stands for: a user, `NAMESPACE:ACCOUNT`, a pod, or a value's letter.
    pub fn named(name: &Glob, why: NamedBy, shape: Shape, sides: &[Side]) -> Option<Self> {
        let finest = Side::grouping(shape, sides);
        sides.iter().find_map(|side| {
            let value = (shape == Shape::SelfFight).then_some(side.direction);
            let pods = side.pods.iter().map(String::as_str);
            let grouping = match Naming::of(name, &side.user, pods, value, finest == Grouping::Pod)?
            {
                Naming::Account => Grouping::Account,
                Naming::Pod | Naming::Value => finest,
            };
            Some(Self { party: side.party(grouping), why })
        })
    }

    pub fn explain(&self) -> &'static str {
        match self.why {
            NamedBy::Operator => "an operator named it",
            NamedBy::Policy => "the policy names it",
        }
    }

    /// Reads a stored keeper. Version 0.1 also stored one that it had guessed, which is dropped.
    pub(super) fn upgrade<'de, D: Deserializer<'de>>(stored: D) -> Result<Option<Self>, D::Error> {
        let stored = Value::deserialize(stored)?;
        match stored["why"].as_str() {
            Some("never-refused" | "stands-longest" | "present" | "owner" | "tie") => Ok(None),
            _ => serde_json::from_value(stored).map_err(D::Error::custom),
        }
    }
}
