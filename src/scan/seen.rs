//! What the first pass learns of a log as a whole.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{skipped::Skipped, sort::ClusterId};

/// What the log has any of. Where it has none, nothing can be said.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Visible {
    pub lists: bool,
    pub watches: bool,
    pub selectors: bool,
    pub leases: bool,
}

#[derive(Default)]
pub struct Seen {
    pub events: u64,
    pub skipped: Skipped,
    pub visible: Visible,
    /// The first and the last time of the events that were kept, in microseconds.
    pub span: Option<(u64, u64)>,
    pub clusters: BTreeMap<ClusterId, String>,
}

impl Seen {
    pub fn note_time(&mut self, micros: u64) {
        let (first, last) = self.span.get_or_insert((micros, micros));
        (*first, *last) = (micros.min(*first), micros.max(*last));
    }

    pub fn add(&mut self, other: Self) {
        self.events += other.events;
        self.skipped.add_all(&other.skipped);
        self.visible.lists |= other.visible.lists;
        self.visible.watches |= other.visible.watches;
        self.visible.selectors |= other.visible.selectors;
        self.visible.leases |= other.visible.leases;
        other.span.into_iter().flat_map(<[u64; 2]>::from).for_each(|micros| self.note_time(micros));
        self.clusters.extend(other.clusters);
    }
}
