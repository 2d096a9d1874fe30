//! Where a loop is: the names of its objects, each namespace's share of it, and which objects a
//! text to paste must name in order to cover it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    model::Loop,
    side::{MAX_SIDES, Party},
};
use crate::{
    change::{Kind, ObjectRef, Path},
    detect::MAX_FIELDS,
    text::sorted_set,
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

impl Loop {
    pub fn objects(&self) -> LoopObjects<'_> {
        let in_namespaces = self.namespaces().iter().map(|namespace| &namespace.sample);
        let mut known: Vec<_> = self.sample_objects.iter().chain(in_namespaces).collect();
        known.sort_by_key(|sample| sample.object().place());
        known.dedup_by(|one, other| one.is_named_as(other));
        LoopObjects { more: self.object_count.saturating_sub(known.len() as u64), known }
    }

    /// The namespaces that it lists and those of its samples, sorted and each once.
    pub fn known_namespaces(&self) -> Vec<&str> {
        let listed = self.namespaces().iter().map(|namespace| &*namespace.name);
        let sampled = self.sample_objects.iter().map(|sample| &*sample.namespace);
        sorted_set(listed.chain(sampled).filter(|name| !name.is_empty()))
    }

    /// Whether it may also be in a namespace that is not known.
    pub fn may_be_elsewhere(&self) -> bool {
        let has_unsampled = self.object_count > self.sample_objects.len() as u64;
        let is_unlisted = self.namespaces.is_none() && !self.known_namespaces().is_empty();
        self.more_namespaces() > 0 || (is_unlisted && has_unsampled)
    }

    /// The namespaces that it lists, by name. The first release lists none.
    pub fn namespaces(&self) -> &[Namespace] {
        self.namespaces.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.namespaces().iter().find(|namespace| namespace.name == name)
    }

    /// Whether one of its sample objects has this name.
    pub fn samples(&self, object: &Sample) -> bool {
        self.sample_objects.iter().any(|sample| sample.is_named_as(object))
    }

    /// Whether it names this object anywhere.
    pub fn lists_object(&self, namespace: &str, name: &str) -> bool {
        let mut samples =
            self.sample_objects.iter().chain(self.namespaces().iter().map(|n| &n.sample));
        samples.any(|sample| sample.namespace == namespace && sample.name == name)
            || self
                .timeline
                .iter()
                .any(|turn| turn.object.split_once('/') == Some((namespace, name)))
    }

    /// How many of its namespaces are not listed.
    pub fn more_namespaces(&self) -> u64 {
        self.namespace_count.unwrap_or(0).saturating_sub(self.namespaces().len() as u64)
    }

    /// Adds the writes of `more`, which are not among its own. It is in `count` namespaces or more.
    pub fn add_namespaces(&mut self, more: impl IntoIterator<Item = Namespace>, count: u64) {
        let mut all = self.namespaces.take().unwrap_or_default();
        for other in more {
            let Some(known) = all.iter_mut().find(|known| known.name == other.name) else {
                all.push(other);
                continue;
            };
            known.writes = known.writes.saturating_add(other.writes);
            known.refused = known.refused.saturating_add(other.refused);
            known.would_refuse = known.would_refuse.saturating_add(other.would_refuse);
            if other.refusals() > 0 && other.last_seen >= known.last_seen {
                known.enforced = other.enforced;
            }
            // A loop that has come back may be on other objects.
            if other.last_seen > known.last_seen {
                known.last_seen = other.last_seen;
                known.sample = other.sample;
                known.own = other.own;
            }
        }
        let count = count.max(all.len() as u64).max(self.namespace_count.unwrap_or(0));
        all.sort_by(|a, b| a.claim().cmp(&b.claim()));
        all.truncate(MAX_NAMESPACES);
        all.sort_by(|a, b| a.name.cmp(&b.name));
        self.namespace_count = (count > 0).then_some(count);
        self.namespaces = (!all.is_empty()).then_some(all);
    }
}

/// A loop's objects, as far as it names them.
pub struct LoopObjects<'a> {
    /// By resource, namespace and name.
    pub known: Vec<&'a Sample>,
    /// How many others it has.
    pub more: u64,
}

impl<'a> LoopObjects<'a> {
    /// One that stands for all, if they are copies: one kind and name in several namespaces.
    pub fn copied(&self) -> Option<&'a Sample> {
        let (first, others) = self.known.split_first()?;
        let is_copy =
            |other: &&Sample| other.name == first.name && other.resource == first.resource;
        if others.is_empty() || !others.iter().all(is_copy) { None } else { Some(first) }
    }

    /// The same, where they are too many to name one by one.
    pub(crate) fn everywhere(&self) -> Option<&'a Sample> {
        if self.more > 0 { self.copied() } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures::fight, time::Time};

    /// A finding with so many writes in each of `names`.
    fn entry(names: impl IntoIterator<Item = String>, writes: u64) -> Loop {
        let mut found = fight(&["x:a", "x:b"]);
        let first = Namespace::of(found.sample_objects[0].clone(), Time::default());
        let share = |name| Namespace { name, writes, would_refuse: 1, ..first.clone() };
        found.add_namespaces(names.into_iter().map(share), 0);
        found
    }

    #[test]
    fn findings_add_up_and_the_list_stays_within_its_limit() {
        let [mut whole, other] =
            [0..15, 10..30].map(|all| entry(all.map(|n| format!("n{n:02}")), 5));
        whole.absorb(other);
        let writes = |name| whole.namespace(name).map(|namespace| namespace.writes);
        assert_eq!(["n09", "n10", "n19", "n20"].map(writes), [Some(5), Some(10), Some(5), None]);
        assert_eq!((whole.namespaces().len(), whole.more_namespaces()), (20, 10));
    }
}
