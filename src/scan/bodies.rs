//! Plays a log's writes to the same guard that `serve` runs, on the log's own clock.

use std::collections::BTreeMap;

use lru::LruCache;

use super::event::{Event, Verb};
use crate::{
    finding::{Kind, Loop},
    guard::Guard,
    time::{SECOND, Time},
    write::{Outline, Snapshot, Write},
};

/// For the last known state of objects. A forgotten one costs one write of evidence.
const MEMORY: usize = 32 << 20;
const ENTRY_OVERHEAD: usize = 96;

const MAX_LOOPS: usize = 1000;

pub struct Replay<'a> {
    guard: &'a Guard,
    /// An event has no old object, so the one before it must stand in. Empty if it had no body.
    states: LruCache<u64, Box<[u8]>>,
    size: usize,
    now: Time,
    ticked: Time,
    found: BTreeMap<String, Loop>,
}

impl<'a> Replay<'a> {
    pub fn new(guard: &'a Guard) -> Self {
        let (size, now, ticked, found) = Default::default();
        Self { guard, states: LruCache::unbounded(), size, now, ticked, found }
    }

    pub fn note(&mut self, event: &Event<'_>) {
        let Some(request) = event.request() else { return };
        self.now = event.time();
        if self.now.since(self.ticked) >= SECOND {
            self.ticked = self.now;
            let ended =
                self.guard.tick(self.now).into_iter().filter(|change| change.kind == Kind::Ended);
            ended.for_each(|change| self.collect(change.found));
        }

        let key = self.guard.keys().long(event.object());
        let before =
            self.states.pop(&key).inspect(|state| self.size -= state.len() + ENTRY_OVERHEAD);
        // A name that comes and goes shows without bodies too. Its uid is then the delete's id.
        let id = (event.verb == Verb::Delete).then(|| event.key.id.to_string());
        let stand_in = || id.as_deref().map(Snapshot::unknown);
        let old = before.as_deref().and_then(|state| Snapshot::read(state).or_else(stand_in));
        let new = event.body.and_then(Snapshot::read);
        let version =
            |object: &Option<Snapshot<'_>>| object.as_ref()?.version()?.parse::<u64>().ok();
        let objects = match event.verb {
            Verb::Create => Some((None, new.as_ref())),
            Verb::Delete => old.as_ref().map(|old| (Some(old), None)),
            // A patch that was retried inside the API server can be stored after a later one.
            _ if version(&new).is_some() && version(&new) < version(&old) => {
                return self.remember(key, before.unwrap_or_default());
            }
            _ => old.as_ref().zip(new.as_ref()).map(|(old, new)| (Some(old), Some(new))),
        };
        if let Some((old, new)) = objects {
            let write = Write::of_snapshots(request, [old, new], self.guard.keys(), self.now);
            self.guard.observe(Write { bytes: event.bytes, ..write });
        }
        if event.verb != Verb::Delete {
            self.remember(key, event.body.unwrap_or_default().into());
        }
    }

    fn remember(&mut self, key: u64, state: Box<[u8]>) {
        self.size += state.len() + ENTRY_OVERHEAD;
        self.states.put(key, state);
        while self.size > MEMORY
            && let Some((_, state)) = self.states.pop_lru()
        {
            self.size -= state.len() + ENTRY_OVERHEAD;
        }
    }

    /// A loop that stops and starts again is listed once.
    fn collect(&mut self, mut found: Loop) {
        if found.suspected || found.handshake {
            return;
        }
        found.average_rates();
        if let Some(earlier) = self.found.remove(&found.name) {
            found.totals += earlier.totals;
            found.first_seen = earlier.first_seen;
            found.object_count = found.object_count.max(earlier.object_count);
        }
        // How the loop stood as it ended says nothing of its height.
        if found.totals.would_refuse > 0 && found.keeper.is_some() {
            (found.action, found.reason) = (crate::finding::Action::WouldRefuse, None);
        }
        self.found.insert(found.name.clone(), found);
        if self.found.len() > MAX_LOOPS {
            let least = self
                .found
                .values()
                .min_by_key(|found| found.totals.writes)
                .map(|found| found.name.clone());
            self.found.remove(&least.unwrap_or_default());
        }
    }

    pub fn finish(mut self) -> Vec<Loop> {
        self.guard.loops(self.now).loops.into_iter().for_each(|found| self.collect(found));
        self.found.into_values().collect()
    }
}
