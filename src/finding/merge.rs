//! Two findings of one loop, as one.

use std::ops::AddAssign;

use super::{
    model::{Loop, MAX_OTHER_FIELDS, MAX_SAMPLES, MAX_TURNS, Totals, add_resource, keep_smallest},
    side::Side,
};
use crate::detect::MAX_FIELDS;

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.writes = self.writes.saturating_add(other.writes);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.refused = self.refused.saturating_add(other.refused);
        self.would_refuse = self.would_refuse.saturating_add(other.would_refuse);
        self.probes = self.probes.saturating_add(other.probes);
    }
}

impl Loop {
    /// Adds the evidence of `other`, which has counted other writes of the same loop. What is said
    /// of the present stays: the state, the rates, the action and the keeper.
    ///
    /// The two may have objects and namespaces in common, so each such count becomes the larger.
    /// Call [`Self::settle`] after the last one.
    pub fn absorb(&mut self, mut other: Self) {
        self.totals += other.totals;
        self.first_seen = self.first_seen.min(other.first_seen);
        self.last_seen = self.last_seen.max(other.last_seen);
        self.absorb_fields(&mut other);
        self.absorb_objects(&mut other);
        match (&mut self.chain, other.chain) {
            (Some(chain), Some(earlier)) => chain.absorb(earlier),
            (None, earlier) => self.chain = earlier,
            (Some(_), None) => {}
        }

        for side in &mut other.sides {
            side.writes_per_minute = 0.0;
            // Origins compare only on one object.
            if other.origins_of != self.origins_of {
                side.origins = None;
            }
        }
        other.sides.splice(..0, std::mem::take(&mut self.sides));
        self.sides = Side::combine(self.shape, other.sides);

        self.timeline.append(&mut other.timeline);
        self.timeline.sort_by_key(|turn| turn.time);
        self.timeline.drain(..self.timeline.len().saturating_sub(MAX_TURNS));
    }

    fn absorb_fields(&mut self, other: &mut Self) {
        for field in other.fields.drain(..) {
            if self.fields.len() < MAX_FIELDS && !self.fields.contains(&field) {
                self.fields.push(field);
            }
        }
        for field in other.other_fields.take().into_iter().flatten() {
            keep_smallest(self.other_fields.get_or_insert_default(), field, MAX_OTHER_FIELDS);
        }
        if let Some(others) = &mut self.other_fields {
            others.retain(|field| !self.fields.contains(field));
        }
    }

    fn absorb_objects(&mut self, other: &mut Self) {
        other.resource.split(',').for_each(|resource| add_resource(&mut self.resource, resource));
        for kind in other.kinds.take().into_iter().flatten() {
            let known = self.kinds.get_or_insert_default();
            if known.len() < MAX_SAMPLES && known.iter().all(|k| k.resource != kind.resource) {
                known.push(kind);
            }
        }
        for sample in other.sample_objects.drain(..) {
            if !self.sample_objects.iter().any(|known| known.is_named_as(&sample)) {
                keep_smallest(&mut self.sample_objects, sample, MAX_SAMPLES);
            }
        }
        self.all_objects.append(&mut other.all_objects);
        let sampled = self.sample_objects.len().max(self.all_objects.len()) as u64;
        self.object_count = self.object_count.max(other.object_count).max(sampled);
        let count = other.namespace_count.unwrap_or(0);
        self.add_namespaces(other.namespaces.take().into_iter().flatten(), count);
    }
}
