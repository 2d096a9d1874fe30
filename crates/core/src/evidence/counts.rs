//! What has been seen of a loop as a whole. It only counts, and draws no conclusion.

use std::{cmp::Ordering, collections::VecDeque, sync::Arc};

use itertools::Itertools;

use super::sides::{SeenWrite, SideEvidence};
use crate::{
    change::{Kind, ObjectRef, Outline, Path, Section, TypeName, User, Write, Writer},
    detect::{Direction, LeadingChange, MAX_FIELDS, OpenLoop, Outcome, Shape, fnv},
    finding::{
        difference::Difference,
        model::{KindName, Loop, MAX_OTHER_FIELDS, MAX_SAMPLES, MAX_TURNS, Rates, Totals, Turn},
        sample::{MAX_NAMESPACES, Namespace},
        side::{Grouping, Party, Wrote},
    },
    meter::{Meter, Share},
    time::Time,
};

#[derive(Default)]
pub struct LoopCounts {
    /// Its totals, its objects and their kinds, and when it was seen.
    facts: Loop,
    /// Every write; those that were let through; those that were rejected, or would have been.
    pub attempts: Meter,
    writes: Meter,
    refusals: Meter,
    /// The difference that most writes have had, by a majority vote, and its lead in that vote.
    difference: Option<Difference>,
    lead: u64,
    /// Which of the latest writes did not make their values longer.
    not_longer: Share,
    changed_paths: ChangedPaths,
    pub namespaces: NamespaceCounts,
    timeline: VecDeque<RecentWrite>,
}

/// One of a loop's latest writes. Each write makes one, so it shares what names it can.
struct RecentWrite {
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

impl LoopCounts {
    pub fn difference(&self) -> Option<Difference> {
        // One new value may be longer than the last by chance, but not nearly all of them.
        let grows = !self.not_longer.is_at_least_one_in(4);
        match self.difference {
            Some(Difference::NewEveryTime) if grows => Some(Difference::Grows),
            usual => usual,
        }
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

    /// Starts the rates of stored and rejected writes anew.
    pub fn restart_rates(&mut self, now: Time) {
        self.writes = Meter::throttled(now);
        self.refusals = Meter::throttled(now);
    }

    /// Lists an object if its name is among the first. Gives its place, and whether it is new
    /// there.
    pub fn sample(&mut self, SeenWrite { write, found, .. }: SeenWrite<'_>) -> (usize, bool) {
        let samples = &mut self.facts.sample_objects;
        let place =
            samples.binary_search_by_key(&write.object.place(), |known| known.object().place());
        if let Err(at @ ..MAX_SAMPLES) = place {
            // A name that comes and goes has a new uid each time.
            let uid = if found.shape() == Shape::Recreate { "" } else { write.object.uid };
            samples.insert(at, ObjectRef { uid, ..write.object }.into());
            samples.truncate(MAX_SAMPLES);
        }
        (place.unwrap_or_else(|at| at), place.is_err())
    }

    pub fn on_write(&mut self, seen: SeenWrite<'_>, side: &SideEvidence) {
        let SeenWrite { write, turn, outcome, .. } = seen;
        let shape = seen.found.shape();
        if self.timeline.is_empty() {
            self.facts.first_seen = write.time;
        }
        self.facts.last_seen = write.time;
        self.count(seen);
        if shape != Shape::Recreate {
            self.vote(Difference::of_write(write, turn.lead.as_ref()));
            let mut lengths = write.guarded().map(|(_, change)| change.length);
            self.not_longer
                .add(lengths.clone().any(Ordering::is_lt) || lengths.all(Ordering::is_eq));
        }
        if shape.has_sides() {
            self.changed_paths.on_write(write);
            let wanted = seen.max_objects.min(seen.found.object_count() as usize);
            if self.facts.all_objects.len() < wanted {
                self.facts.all_objects.insert(ObjectRef { uid: "", ..write.object }.into());
            }
        }
        let resource = write.object.resource;
        self.facts.add_resource(resource);
        if Kind::of(resource).is_none()
            && self.facts.kinds.iter().flatten().all(|known| known.resource != resource)
            && let Some(TypeName { api_version, kind }) =
                write.outlines().find_map(Outline::type_name)
        {
            let [resource, api_version, kind] = [resource, api_version, kind].map(Into::into);
            self.facts.add_kind(KindName { resource, api_version, kind });
        }
        if self.timeline.len() == MAX_TURNS {
            self.timeline.pop_front();
        }
        self.timeline.push_back(RecentWrite {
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

    fn count(&mut self, SeenWrite { write, found, turn, outcome, .. }: SeenWrite<'_>) {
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
        self.facts.totals += Totals { writes, bytes, refused, would_refuse, probes };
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
    pub fn finding(&self, found: &OpenLoop, now: Time) -> Loop {
        let totals = self.facts.totals;
        let writes_per_minute = self.writes.per_minute(now);
        let detail =
            self.difference.filter(|it| matches!(it, Difference::Reordered | Difference::NewNames));
        let mut facts = Loop {
            name: found.name().unwrap_or_default().into(),
            shape: found.shape(),
            fields: found.paths().into(),
            other_fields: found.shape().has_sides().then(|| self.other_fields(found)),
            detail: detail.map(|detail| detail.to_string()),
            rates: Rates {
                writes_per_minute,
                bytes_per_minute: (writes_per_minute * (totals.bytes / totals.writes.max(1)) as f64)
                    as u64,
                refusals_per_minute: self.refusals.per_minute(now),
            },
            object_count: found.object_count(),
            origins_of: self.facts.sample_objects.first().cloned(),
            timeline: self.timeline.iter().map(|entry| entry.turn(found.shape())).collect(),
            ..self.facts.clone()
        };
        facts.add_namespaces(self.namespaces.listed.iter().cloned(), self.namespaces.count());
        facts
    }

    fn other_fields(&self, found: &OpenLoop) -> Vec<String> {
        let all = self.changed_paths.repeated().map(|path| path.to_string());
        all.filter(|path| !found.paths().contains(path)).k_smallest(MAX_OTHER_FIELDS).collect()
    }
}

/// The field by which `write` takes part in a loop.
pub fn field_in_loop<'w>(
    write: &'w Write<'_>,
    lead: Option<&LeadingChange>,
    found: &OpenLoop,
) -> Option<Path<'w>> {
    let lead = lead.map(|lead| &write.changes[lead.change]);
    let change = lead.or_else(|| write.changes.iter().find(|change| found.has_field(change.field)));
    change.map(|change| change.path())
}

impl RecentWrite {
    fn turn(&self, shape: Shape) -> Turn {
        let value = match self.wrote {
            Wrote::Absent => "absent",
            Wrote::New => "new",
            // `settle` gives each side's usual value a letter of its own.
            Wrote::Same => "A",
        };
        let user = User { name: &self.user, manager: self.manager.as_deref(), ..User::default() };
        let by_value = Party::new(Writer::new(user), self.direction, Grouping::of(shape, false));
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

/// How many a loop counts, at four bytes each.
const MAX_COUNTED: usize = 4096;

#[derive(Default)]
pub struct NamespaceCounts {
    pub listed: Vec<Namespace>,
    /// A hash of each name, in order.
    counted: Vec<u32>,
}

impl NamespaceCounts {
    /// Listed or not.
    pub fn count(&self) -> u64 {
        self.counted.len() as u64
    }

    /// Whether the loop has been in this namespace and in no other.
    pub fn is_only(&self, name: &str) -> bool {
        matches!(&self.listed[..], [only] if only.name == name)
    }

    /// Counts the namespace of `object`, and gives its entry if it is listed.
    pub fn entry(&mut self, object: ObjectRef<'_>, is_refused: bool) -> Option<&mut Namespace> {
        let name = object.namespace;
        if name.is_empty() {
            return None;
        }
        if let Some(at) = self.listed.iter().position(|known| known.name == name) {
            return self.listed.get_mut(at);
        }
        let hash = fnv(name);
        if let (Err(at), ..MAX_COUNTED) = (self.counted.binary_search(&hash), self.counted.len()) {
            self.counted.insert(at, hash);
        }
        if self.listed.len() == MAX_NAMESPACES {
            let (at, last) = self.listed.iter().enumerate().max_by_key(|(_, it)| it.claim())?;
            if (!is_refused, name) >= last.claim() {
                return None;
            }
            self.listed.swap_remove(at);
        }
        self.listed.push(Namespace::of(object.into(), Time::default()));
        self.listed.last_mut()
    }
}

const MAX_PATHS: usize = MAX_OTHER_FIELDS + MAX_FIELDS;

/// A path that changes in fewer than one of this many writes is no part of the loop. It belongs to
/// other work, such as a certificate's renewal.
const RAREST: u64 = 5;

#[derive(Default)]
struct ChangedPaths {
    paths: Vec<Changed>,
    writes: u64,
}

struct Changed {
    section: Section,
    key: Box<str>,
    changes: u64,
}

impl Changed {
    fn path(&self) -> Path<'_> {
        Path { section: self.section, key: &self.key }
    }

    fn is_repeated(&self, writes: u64) -> bool {
        self.changes > 1 && self.changes * RAREST >= writes
    }
}

impl ChangedPaths {
    /// Those that the writes keep changing.
    pub fn repeated(&self) -> impl Iterator<Item = Path<'_>> {
        self.paths.iter().filter(|changed| changed.is_repeated(self.writes)).map(Changed::path)
    }

    pub fn on_write(&mut self, write: &Write<'_>) {
        self.writes += 1;
        for path in write.guarded().take(MAX_PATHS).map(|(_, change)| change.path()) {
            if let Some(known) = self.paths.iter_mut().find(|known| known.path() == path) {
                known.changes += 1;
                continue;
            }
            if self.paths.len() == MAX_PATHS {
                let rare = self.paths.iter().position(|known| !known.is_repeated(self.writes));
                let Some(oldest) = rare else { return };
                self.paths.remove(oldest);
            }
            self.paths.push(Changed { section: path.section, key: path.key.into(), changes: 1 });
        }
    }
}

#[test]
fn a_namespace_with_refusals_is_listed_however_many_sort_before_it() {
    let mut all = NamespaceCounts::default();
    let mut write = |namespace: &str, refused| {
        let object = ObjectRef::named("secrets", namespace, "tls");
        if let Some(entry) = all.entry(object, refused > 0) {
            entry.writes += 1 - refused;
            entry.refused += refused;
        }
    };
    for _ in 0..2 {
        (0..50).rev().for_each(|n| write(&format!("team-{n:02}"), 0));
        write("zoo", 1);
        write("", 0);
    }
    let mut listed: Vec<_> =
        all.listed.iter().map(|one| (one.name.clone(), one.writes, one.refused)).collect();
    listed.sort();
    let first = (0..19).map(|n| (format!("team-{n:02}"), 2, 0));
    assert_eq!(listed, first.chain([("zoo".into(), 0, 2)]).collect::<Vec<_>>());
    assert_eq!(all.count(), 51);
}
