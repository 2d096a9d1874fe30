//! A finding that is put together from a log's events, where no guard of ours made one.

use std::hash::Hash;

use loopguard_core::{
    change::Keys,
    finding::{
        Loop, MAX_NAMESPACES, Namespace, Outcome, Party, Sample, Shape, State, Totals, Turn,
    },
    table::table,
    time::{MINUTE, Time},
};
use lru::LruCache;

pub fn blank(shape: Shape, first_seen: Time) -> Loop {
    Loop { shape, first_seen, ..Loop::default() }
}

pub fn turn(time: Time, writer: Party, object: &Sample, outcome: Outcome) -> Turn {
    let object = match &*object.namespace {
        "" => object.name.clone(),
        namespace => format!("{namespace}/{}", object.name),
    };
    Turn { time, writer, object, value: Turn::UNKNOWN.into(), outcome }
}

/// The objects and namespaces that findings have counted. Past its limit, one may count twice.
pub struct Counted<'a> {
    keys: &'a Keys,
    known: LruCache<u64, ()>,
}

impl<'a> Counted<'a> {
    pub fn new(keys: &'a Keys, limit: usize) -> Self {
        Self { keys, known: table(limit) }
    }

    /// Completes `part`, which is of one object, for the finding that `whole` stands for.
    pub fn place(&mut self, whole: impl Hash + Copy, mut part: Loop) -> Loop {
        let sample = part.sample_objects[0].clone();
        let mut is_new = |hash| u64::from(self.known.put(hash, ()).is_none());
        part.object_count = is_new(self.keys.long((whole, sample.object())));
        if !sample.namespace.is_empty() {
            let Totals { writes, refused, would_refuse, .. } = part.totals;
            part.namespace_count = Some(is_new(self.keys.long((whole, &sample.namespace))));
            part.namespaces = Some(vec![Namespace {
                writes,
                refused,
                would_refuse,
                ..Namespace::of(sample, part.last_seen)
            }]);
        }
        part
    }
}

/// Adds the evidence of `more`, whose counts of objects and namespaces are of those that `found`
/// lacks.
pub fn absorb(found: &mut Loop, more: Loop) {
    let objects = found.object_count + more.object_count;
    let namespaces = found.namespace_count.unwrap_or(0) + more.namespace_count.unwrap_or(0);
    found.absorb(more);
    found.object_count = objects;
    found.add_namespaces([], namespaces);
}

/// Fills in what follows from the evidence. `end` is the time of the log's last event.
pub fn finish(mut found: Loop, end: Time) -> Loop {
    found.state = if end.since(found.last_seen) < MINUTE { State::Active } else { State::Ended };
    // Parts that were counted apart may share namespaces, and a list with room has them all.
    if found.namespaces().len() < MAX_NAMESPACES {
        found.namespace_count = found.namespaces.as_ref().map(|all| all.len() as u64);
    }
    found.average_rates();
    found
}
