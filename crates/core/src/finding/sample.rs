//! Where a loop is: the names of its objects, and each namespace's share of it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::side::{MAX_SIDES, Party};
use crate::{
    change::{Kind, ObjectRef, Path},
    detect::MAX_FIELDS,
    time::Time,
};

/// Samples sort by name.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Sample {
    pub resource: String,
    pub namespace: String,
    pub name: String,
    /// Empty for a Secret: whoever knows an object's uid can send a review in its name.
    pub uid: String,
}

impl Sample {
    /// Whether it is `other`, or an object that was made again under that name.
    pub fn is_named_as(&self, other: &Self) -> bool {
        self.object().place() == other.object().place()
    }

    pub fn object(&self) -> ObjectRef<'_> {
        let Self { uid, resource, namespace, name } = self;
        ObjectRef { uid, resource, namespace, name }
    }
}

impl From<ObjectRef<'_>> for Sample {
    fn from(object: ObjectRef<'_>) -> Self {
        let ObjectRef { uid, resource, namespace, name } = object;
        let uid = if object.is_secret() { "" } else { uid };
        let [uid, resource, namespace, name] = [uid, resource, namespace, name].map(Into::into);
        Self { resource, namespace, name, uid }
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = Kind::of(&self.resource).map(|kind| kind.kind.to_lowercase());
        write!(f, "{} {}", kind.as_ref().unwrap_or(&self.resource), self.object().qualified_name())
    }
}

/// How many namespaces a loop lists. It bounds the size of a WriteLoop.
pub const MAX_NAMESPACES: usize = 20;

/// A loop's writes in one namespace, since that has been listed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Namespace {
    pub name: String,
    /// Writes that were let through.
    pub writes: u64,
    pub refused: u64,
    pub would_refuse: u64,
    /// Whether the latest write here that was over the limit was really rejected.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub enforced: bool,
    pub last_seen: Time,
    /// One of the loop's objects there.
    pub sample: Sample,
    /// It is only for the namespace's own Events, and is not stored.
    #[serde(skip)]
    pub own: OwnNames,
}

/// The writers and fields of a loop that have been seen in one namespace. A loop may join several
/// tenants' fights, and a tenant is told only these.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnNames {
    pub writers: Vec<Party>,
    pub fields: Vec<String>,
}

impl OwnNames {
    pub(crate) fn add(&mut self, user: &str, pod: Option<&str>, field: Option<Path<'_>>) {
        if !self.writers.iter().any(|known| known.user == user && known.pod.as_deref() == pod) {
            let writer = Party { user: user.into(), pod: pod.map(Into::into), ..Party::default() };
            self.writers.insert(0, writer);
            self.writers.truncate(MAX_SIDES);
        }
        if let Some(field) = field
            && self.fields.len() < MAX_FIELDS
            && !self.fields.iter().any(|known| Path::parse(known) == field)
        {
            self.fields.push(field.to_string());
        }
    }
}

impl Namespace {
    /// The namespace of `sample`, with no writes yet.
    pub fn of(sample: Sample, last_seen: Time) -> Self {
        Self { name: sample.namespace.clone(), last_seen, sample, ..Self::default() }
    }

    /// Orders namespaces by their claim to be listed, the best first: those with rejections, and
    /// then by name.
    pub(crate) fn claim(&self) -> (bool, &str) {
        (self.refusals() == 0, &self.name)
    }

    /// Writes that were rejected, or that enforce would have rejected.
    pub fn refusals(&self) -> u64 {
        self.refused.saturating_add(self.would_refuse)
    }
}
