//! The sides of a loop, what has been seen of each, and the one that a person has named to win.

use std::{borrow::Cow, fmt};

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    change::{OriginRef, User, Writer},
    detect::{Direction, Shape},
    enforce::{Naming, Spared},
    meter::Period,
    policy::{Glob, NamedBy},
    text::account,
    time::Time,
};

/// How many of each a finding lists. They bound the size of a WriteLoop.
pub const MAX_SIDES: usize = 8;
pub(crate) const MAX_PODS: usize = 3;

/// What makes two writes the same side's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// A pod that is replaced carries on its account's side.
    Account,
    /// Pods of one account fight each other.
    Pod,
    /// One writer fights itself.
    Value,
}

impl Grouping {
    pub(crate) fn of(shape: Shape, has_one_account: bool) -> Self {
        match shape {
            Shape::SelfFight => Self::Value,
            Shape::Fight | Shape::Churn if has_one_account => Self::Pod,
            _ => Self::Account,
        }
    }
}

/// What a side puts in the field. An empty value counts as absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Wrote {
    #[default]
    Same,
    New,
    Absent,
}

/// What to call a writer, of which a source may know only the field manager, or nothing.
pub(crate) fn writer_name<'a>(user: &'a str, manager: Option<&str>) -> Cow<'a, str> {
    match (user, manager) {
        ("", Some(manager)) => format!("field manager {manager}").into(),
        ("", None) => "an unknown writer".into(),
        (user, _) => user.into(),
    }
}

/// Names a side.
#[skip_serializing_none]
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Party {
    /// Empty where no one has authenticated the writer.
    pub user: String,
    /// The field manager, where that has to stand for the user.
    pub manager: Option<String>,
    pub pod: Option<String>,
    /// In a self-fight: A for the value that sorts later, B for the other.
    pub value: Option<String>,
}

impl Party {
    pub(crate) fn new(writer: Writer<'_>, direction: Direction, grouping: Grouping) -> Self {
        Self {
            user: writer.user().into(),
            manager: writer.manager().filter(|_| writer.user().is_empty()).map(Into::into),
            pod: writer.pod().filter(|_| grouping == Grouping::Pod).map(Into::into),
            value: (grouping == Grouping::Value).then(|| direction.letter().into()),
        }
    }

    pub fn is(&self, side: &Side) -> bool {
        self.user == side.user
            && self.manager.as_ref().is_none_or(|manager| side.manager.as_ref() == Some(manager))
            && self.pod.as_ref().is_none_or(|pod| side.pods.contains(pod))
            && self.value.as_ref().is_none_or(|value| value == side.direction.letter())
    }

    /// As it is displayed, but with a service account in short.
    pub fn short(&self) -> String {
        account(&self.to_string()).into()
    }
}

impl From<Writer<'_>> for Party {
    fn from(writer: Writer<'_>) -> Self {
        Self::new(writer, Direction::Both, Grouping::Account)
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&writer_name(&self.user, self.manager.as_deref()))?;
        match (&self.pod, &self.value) {
            (_, Some(value)) => write!(f, " (value {value})"),
            (Some(pod), None) => write!(f, " (pod {pod})"),
            (None, None) => Ok(()),
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(!default)]
pub struct Side {
    pub user: String,
    /// The field manager of its latest writes. A client chooses that name itself.
    pub manager: Option<String>,
    /// The latest few.
    pub pods: Vec<String>,
    pub direction: Direction,
    pub wrote: Wrote,
    /// Most of its writes bring a value that the object has not had lately, in any field.
    #[serde(rename = "news")]
    pub has_new_values: Option<bool>,
    /// Attempts, rejected ones included.
    pub attempts: u64,
    pub writes: u64,
    /// Those that were rejected, or that enforce would have rejected.
    pub refusals: Option<u64>,
    pub writes_per_minute: f64,
    /// How long the other side's value stands before this side first tries to undo it.
    pub reaction_ms: Option<u64>,
    /// It created the object, or gave it its owners.
    pub owns: Option<bool>,
    /// Why it is not rejected.
    #[serde(rename = "shield")]
    pub spared: Option<Spared>,
    /// The origins of the loop's `originsOf`, as this side last wrote that object.
    pub origins: Option<Vec<Origin>>,
    pub first_seen: Time,
    pub last_seen: Time,
}

impl Side {
    /// A side of which only its stored `writes` are known.
    pub fn of(writer: Writer<'_>, writes: Period) -> Self {
        Self {
            user: writer.user().into(),
            manager: writer.manager().map(Into::into),
            pods: writer.pod().into_iter().map(Into::into).collect(),
            attempts: writes.count,
            writes: writes.count,
            first_seen: writes.first,
            last_seen: writes.last,
            ..Self::default()
        }
    }

    pub(crate) fn grouping(shape: Shape, sides: &[Self]) -> Grouping {
        Grouping::of(shape, sides.iter().all(|side| side.account() == sides[0].account()))
    }

    /// Its user, or where there is none, its field manager.
    pub fn account(&self) -> &str {
        self.manager.as_deref().filter(|_| self.user.is_empty()).unwrap_or(&self.user)
    }

    pub fn writer(&self) -> Writer<'_> {
        let pod = self.pods.last().map(String::as_str);
        Writer::new(User { name: &self.user, uid: None, pod, manager: self.manager.as_deref() })
    }

    pub fn party(&self, grouping: Grouping) -> Party {
        Party::new(self.writer(), self.direction, grouping)
    }

    pub fn is_same_as(&self, other: &Self, grouping: Grouping) -> bool {
        self.account() == other.account()
            && match grouping {
                Grouping::Account => true,
                Grouping::Pod => self.pods.last() == other.pods.last(),
                Grouping::Value => self.direction == other.direction,
            }
    }

    /// Adds more evidence about the same side. Where the two differ, the later one holds.
    pub fn absorb(&mut self, mut other: Self) {
        if other.last_seen >= self.last_seen {
            std::mem::swap(self, &mut other);
        }
        other.pods.retain(|pod| !self.pods.contains(pod));
        other.pods.append(&mut self.pods);
        self.pods = other.pods.split_off(other.pods.len().saturating_sub(MAX_PODS));
        self.direction = self.direction.and(other.direction);
        self.has_new_values = self.has_new_values.max(other.has_new_values);
        self.attempts = self.attempts.saturating_add(other.attempts);
        self.writes = self.writes.saturating_add(other.writes);
        self.refusals = self.refusals.into_iter().chain(other.refusals).reduce(u64::saturating_add);
        self.origins = self.origins.take().or(other.origins);
        self.manager = self.manager.take().or(other.manager);
        self.writes_per_minute += other.writes_per_minute;
        self.reaction_ms = self.reaction_ms.or(other.reaction_ms);
        self.first_seen = self.first_seen.min(other.first_seen);
    }

    /// Folds the evidence about each side into one.
    pub fn combine(shape: Shape, all: Vec<Self>) -> Vec<Self> {
        let grouping = Self::grouping(shape, &all);
        let mut sides: Vec<Self> = Vec::new();
        for side in all {
            match sides.iter_mut().find(|known| known.is_same_as(&side, grouping)) {
                Some(known) => known.absorb(side),
                None => sides.push(side),
            }
        }
        sides
    }
}

/// An owner of an object, or what a tool has made the object from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    /// "Argo CD", "Flux", "Helm", "cert-manager", or "owner" for one of its ownerReferences.
    pub source: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

impl From<OriginRef<'_>> for Origin {
    fn from(OriginRef { source, kind, namespace, name }: OriginRef<'_>) -> Self {
        let namespace = (!namespace.is_empty()).then(|| namespace.into());
        Self { source: source.into(), kind: kind.into(), namespace, name: name.into() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Nobody has to be told whose kind a Certificate is.
        if self.kind != "Certificate" {
            write!(f, "{} ", self.source)?;
        }
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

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
}

/// A mutating webhook as the other side of a loop. Only an audit log shows one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[display("the webhook {name} of {configuration}")]
pub struct Webhook {
    pub name: String,
    /// Its MutatingWebhookConfiguration.
    pub configuration: String,
    /// Up to 4 that it patches, if the log has its patch.
    pub fields: Vec<String>,
}
