//! Where a loop is known to be, and which objects a text to paste must name in order to cover it.

use super::{
    model::Loop,
    sample::{MAX_NAMESPACES, Namespace, Sample},
};
use crate::text::sorted_set;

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
