//! Where a loop is: its namespaces, each with its share of the writes.

use super::{
    model::Loop,
    namespace::{MAX_NAMESPACES, Namespace},
};

impl Loop {
    /// The namespaces that it lists, by name. The first release lists none.
    pub fn namespaces(&self) -> &[Namespace] {
        self.namespaces.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.namespaces().iter().find(|namespace| namespace.name == name)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{finding::tests::fight, time::Time};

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
