//! What has been seen of a loop as a whole. It only counts, and draws no conclusion.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use super::{
    namespaces::Namespaces,
    paths::ChangedPaths,
    sides::{Seen, Side},
};
use crate::{
    detect::{self, Direction, Lead, Outcome, Shape},
    finding::{
        difference::Difference,
        model::{
            KindName, Loop, MAX_OTHER_FIELDS, MAX_SAMPLES, MAX_TURNS, Rates, Totals, Turn,
            add_resource,
        },
        sample::Sample,
        side::{Grouping, Party, Wrote},
    },
    meter::Meter,
    time::Time,
    write::{Kind, ObjectRef, Outline, Path, TypeName, Write},
};

#[derive(Default)]
pub struct Evidence {
    totals: Totals,
    /// Every write; those that were let through; those that were refused, or would have been.
    pub attempts: Meter,
    writes: Meter,
    refusals: Meter,
    /// The difference that most writes have had, by a majority vote, and its lead in that vote.
    difference: Option<Difference>,
    lead: u64,
    resources: String,
    kinds: Vec<KindName>,
    samples: Vec<Sample>,
    all_objects: BTreeSet<Sample>,
    changed_paths: ChangedPaths,
    pub namespaces: Namespaces,
    timeline: VecDeque<Entry>,
    seen: Option<[Time; 2]>,
}

/// One of a loop's latest writes. Each write makes one, so it shares what names it can.
struct Entry {
    time: Time,
    user: Arc<str>,
    /// Only where there is no user.
    manager: Option<Box<str>>,
    pod: Option<Arc<str>>,
    direction: Direction,
    object: String,
    wrote: Wrote,
    outcome: Outcome,
}

impl Evidence {
    pub fn difference(&self) -> Option<Difference> {
        self.difference
    }

    /// A write that stores its object's own version explains the others, however many they are.
    fn vote(&mut self, vote: Option<Difference>) {
        if self.difference == Some(Difference::OwnVersion) {
            return;
        }
        if self.lead == 0 || vote == Some(Difference::OwnVersion) {
            self.difference = vote;
        }
        self.lead = if vote == self.difference { self.lead + 1 } else { self.lead - 1 };
    }

    /// Starts the rates of stored and refused writes anew.
    pub fn restart_rates(&mut self, now: Time) {
        self.writes = Meter::throttled(now);
        self.refusals = Meter::throttled(now);
    }

    /// Lists an object if its name is among the first. Gives its place, and whether it is new there.
    pub fn sample(&mut self, Seen { write, found, .. }: Seen<'_>) -> (usize, bool) {
        fn name(object: ObjectRef<'_>) -> [&str; 3] {
            [object.resource, object.namespace, object.name]
        }
        let place =
            self.samples.binary_search_by_key(&name(write.object), |known| name(known.object()));
        if let Err(at @ ..MAX_SAMPLES) = place {
            // A name that comes and goes has a new uid each time.
            let uid = if found.shape() == Shape::Recreate { "" } else { write.object.uid };
            self.samples.insert(at, ObjectRef { uid, ..write.object }.into());
            self.samples.truncate(MAX_SAMPLES);
        }
        (place.unwrap_or_else(|at| at), place.is_err())
    }

    pub fn on_write(&mut self, seen: Seen<'_>, side: &Side) {
        let (Seen { write, turn, outcome, .. }, shape) = (seen, seen.found.shape());
        self.seen.get_or_insert([write.time; 2])[1] = write.time;
        self.count(seen);
        if shape != Shape::Recreate {
            self.vote(Difference::of_write(write, turn.lead.as_ref()));
        }
        if shape.has_sides() {
            self.changed_paths.on_write(write);
            if self.all_objects.len() < seen.max_objects {
                self.all_objects.insert(ObjectRef { uid: "", ..write.object }.into());
            }
        }
        let resource = write.object.resource;
        if self.resources.split(',').count() < MAX_SAMPLES {
            add_resource(&mut self.resources, resource);
        }
        if Kind::of(resource).is_none()
            && self.kinds.len() < MAX_SAMPLES
            && self.kinds.iter().all(|known| known.resource != resource)
            && let Some(TypeName { api_version, kind }) =
                write.outlines().find_map(Outline::type_name)
        {
            let [resource, api_version, kind] = [resource, api_version, kind].map(Into::into);
            self.kinds.push(KindName { resource, api_version, kind });
        }
        if self.timeline.len() == MAX_TURNS {
            self.timeline.pop_front();
        }
        self.timeline.push_back(Entry {
            time: write.time,
            user: Arc::clone(&side.user),
            manager: if side.user.is_empty() {
                write.writer.manager().map(Into::into)
            } else {
                None
            },
            pod: write.writer.pod().and_then(|_| side.latest_pod()),
            direction: seen.direction(),
            object: write.object.qualified_name(),
            wrote: seen.wrote(),
            outcome,
        });
    }

    fn count(&mut self, Seen { write, found, turn, outcome, .. }: Seen<'_>) {
        let [refused, would_refuse, probes] =
            [Outcome::Refused, Outcome::WouldRefuse, Outcome::Probe]
                .map(|one| u64::from(outcome == one));
        self.attempts.add(write.time);
        if refused == 0 {
            (0..=turn.earlier).for_each(|_| self.writes.add(write.time));
        }
        if refused + would_refuse > 0 {
            self.refusals.add(write.time);
        }
        let writes = 1 - refused + u64::from(turn.earlier);
        let bytes = if found.shape() == Shape::NoOp { 0 } else { writes * write.bytes };
        self.totals += Totals { writes, bytes, refused, would_refuse, probes };
        if let Some(here) = self.namespaces.entry(write.object, refused + would_refuse > 0) {
            here.writes += writes;
            here.refused += refused;
            here.would_refuse += would_refuse;
            here.enforced = refused > 0 || (here.enforced && would_refuse == 0);
            here.last_seen = write.time;
            let field = field_in_loop(write, turn.lead.as_ref(), found);
            here.own.add(write.writer.user(), write.writer.pod(), field);
        }
    }

    /// A finding with the facts alone.
    pub fn finding(&self, found: &detect::Loop, now: Time) -> Loop {
        let (totals, writes_per_minute) = (self.totals, self.writes.per_minute(now));
        let [first_seen, last_seen] = self.seen.unwrap_or_default();
        let detail =
            self.difference.filter(|it| matches!(it, Difference::Reordered | Difference::NewNames));
        let mut facts = Loop {
            name: found.name().unwrap_or_default().into(),
            shape: found.shape(),
            resource: self.resources.clone(),
            kinds: Some(self.kinds.clone()).filter(|kinds| !kinds.is_empty()),
            fields: found.paths().into(),
            other_fields: found.shape().has_sides().then(|| self.other_fields(found)),
            detail: detail.map(|detail| detail.to_string()),
            rates: Rates {
                writes_per_minute,
                bytes_per_minute: (writes_per_minute * (totals.bytes / totals.writes.max(1)) as f64)
                    as u64,
                refusals_per_minute: self.refusals.per_minute(now),
            },
            totals,
            object_count: found.object_count(),
            sample_objects: self.samples.clone(),
            all_objects: self.all_objects.clone(),
            origins_of: self.samples.first().cloned(),
            first_seen,
            last_seen,
            timeline: self.timeline.iter().map(|entry| entry.turn(found.shape())).collect(),
            ..Loop::default()
        };
        facts.add_namespaces(self.namespaces.listed.iter().cloned(), self.namespaces.count());
        facts
    }

    fn other_fields(&self, found: &detect::Loop) -> Vec<String> {
        let all = self.changed_paths.repeated().map(|path| path.to_string());
        let mut others: Vec<_> = all.filter(|path| !found.paths().contains(path)).collect();
        others.sort();
        others.truncate(MAX_OTHER_FIELDS);
        others
    }
}

/// The field by which `write` takes part in a loop.
pub fn field_in_loop<'w>(
    write: &'w Write<'_>,
    lead: Option<&Lead>,
    found: &detect::Loop,
) -> Option<Path<'w>> {
    let lead = lead.map(|lead| &write.changes[lead.change]);
    let change = lead.or_else(|| write.changes.iter().find(|change| found.has_field(change.field)));
    change.map(|change| change.path())
}

impl Entry {
    fn turn(&self, shape: Shape) -> Turn {
        let value = match self.wrote {
            Wrote::Absent => "absent",
            Wrote::New => "new",
            // `settle` gives each side's usual value a letter of its own.
            Wrote::Same => "A",
        };
        let by_value = Party::new(
            (&self.user, self.manager.as_deref()),
            None,
            self.direction,
            Grouping::of(shape, false),
        );
        let writer = Party { pod: self.pod.as_deref().map(Into::into), ..by_value };
        Turn {
            time: self.time,
            writer,
            object: self.object.clone(),
            value: value.into(),
            outcome: self.outcome,
        }
    }
}
