//! Findings that are shown as one: those on each object of a loop, two of the same loop, two
//! accounts that answer each other, and a rollout with the loops that are only its steps or effects.

use foldhash::HashSet;
use itertools::Itertools;

use super::{
    difference::Difference,
    model::{
        Action, ChainStep, KindName, Loop, MAX_OTHER_FIELDS, MAX_SAMPLES, MAX_TURNS, Totals, Turn,
        keep_smallest,
    },
    sample::{Namespace, Sample},
    side::Side,
};
use crate::{
    change::{Path, REVISIONS, stable_hash},
    detect::{MAX_FIELDS, Shape},
    meter::Period,
    text::sorted_set,
};

/// The objects of one loop that are told apart. Past it, one may count twice.
const MAX_COUNTED: usize = 50_000;

/// A loop that is put together from findings on single objects.
#[derive(Clone, Default)]
pub struct Evidence {
    found: Option<Loop>,
    /// A hash of the name of each object, and of each namespace.
    objects: HashSet<u64>,
    namespaces: HashSet<u64>,
}

impl Evidence {
    /// Adds a finding that [`Loop::of_object`] has made. It is the latest, so what it says of the
    /// present holds.
    pub fn add(&mut self, part: Loop) {
        let objects = part.sample_objects.iter().map(|it| it.object().place());
        let namespaces = part.namespaces().iter().map(|it| &it.name);
        self.merge(Self {
            objects: objects.map(stable_hash).collect(),
            namespaces: namespaces.map(stable_hash).collect(),
            found: Some(part),
        });
    }

    pub fn merge(&mut self, later: Self) {
        let Some(mut found) = later.found else { return };
        let mut uncounted = 0;
        if self.objects.len() < MAX_COUNTED {
            self.objects.extend(later.objects);
            self.namespaces.extend(later.namespaces);
        } else {
            uncounted = later.objects.difference(&self.objects).count() as u64;
        }
        if let Some(earlier) = self.found.take() {
            found.absorb(earlier);
        }
        found.object_count = (found.object_count + uncounted).max(self.objects.len() as u64);
        found.add_namespaces([], self.namespaces.len() as u64);
        self.found = Some(found);
    }

    /// `None` until something has been added.
    pub fn finding(&self) -> Option<&Loop> {
        self.found.as_ref()
    }
}

impl Loop {
    /// The finding of some `writes` to one object.
    pub fn of_object(shape: Shape, object: Sample, writes: Period, sides: Vec<Side>) -> Self {
        let mut found = Self {
            shape,
            resource: object.resource.clone(),
            totals: Totals { writes: writes.count, ..Totals::default() },
            object_count: 1,
            sample_objects: vec![object.clone()],
            first_seen: writes.first,
            last_seen: writes.last,
            sides,
            ..Self::default()
        };
        if !object.namespace.is_empty() {
            found.add_namespaces(
                [Namespace { writes: writes.count, ..Namespace::of(object, writes.last) }],
                1,
            );
        }
        found
    }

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

    pub(crate) fn add_resource(&mut self, resource: &str) {
        if self.resources().count() < MAX_SAMPLES && self.resources().all(|known| known != resource)
        {
            self.resource = sorted_set(self.resources().chain([resource])).join(",");
        }
    }

    pub(crate) fn add_kind(&mut self, kind: KindName) {
        let known = self.kinds.get_or_insert_default();
        if known.len() < MAX_SAMPLES && known.iter().all(|it| it.resource != kind.resource) {
            known.push(kind);
        }
    }

    fn absorb_objects(&mut self, other: &mut Self) {
        other.resources().for_each(|resource| self.add_resource(resource));
        other.kinds.take().into_iter().flatten().for_each(|kind| self.add_kind(kind));
        for sample in other.sample_objects.drain(..) {
            if !self.samples(&sample) {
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

/// The latest writes of both that must alternate.
const TURNS: usize = 8;

/// Their counts of writes may differ by one part in this many.
const LEEWAY: u64 = 20;

impl Loop {
    /// Whether both are of one account each, in one namespace, write for write.
    fn takes_turns_with(&self, other: &Self) -> bool {
        let is_lone = |it: &Self| {
            matches!(it.shape, Shape::Churn | Shape::SelfFight)
                && it.sides.chunk_by(|a, b| a.account() == b.account()).count() == 1
        };
        let [own, others] = [self, other].map(|it| it.totals.writes);
        let are_alike = is_lone(self)
            && is_lone(other)
            && self.sides[0].account() != other.sides[0].account()
            && own.abs_diff(others) <= 1 + own / LEEWAY
            && self
                .namespaces()
                .iter()
                .map(|it| &it.name)
                .eq(other.namespaces().iter().map(|it| &it.name));
        if !are_alike {
            return false;
        }
        let marked =
            |it: &'_ Self, side| Vec::from_iter(it.timeline.iter().map(|turn| (turn.time, side)));
        let mut turns = [marked(self, 0), marked(other, 1)].concat();
        turns.sort_unstable();
        let latest = turns.last_chunk::<TURNS>();
        latest.is_some_and(|turns| turns.array_windows().all(|[a, b]| a.1 != b.1 && a.0 < b.0))
    }
}

/// Joins each two of `all` that take turns with each other and with no third. More are on one
/// timer.
pub fn join_pairs(all: &mut Vec<Loop>) {
    let partners_of = |one| all.iter().positions(move |other| Loop::takes_turns_with(one, other));
    let partners = all.iter().map(|found| partners_of(found).exactly_one().ok()).collect_vec();
    // From the end, so that removing a loop moves none that is still to be joined.
    for at in (0..all.len()).rev() {
        if let Some(earlier) = partners[at]
            && earlier < at
            && partners[earlier] == Some(at)
        {
            let later = all.remove(at);
            all[earlier] = join(std::mem::take(&mut all[earlier]), later);
        }
    }
}

/// It is churn whatever each does to its own object, since no keeper of one field settles it.
fn join(mut found: Loop, other: Loop) -> Loop {
    let object_count = found.object_count + other.object_count;
    found.shape = Shape::Churn;
    found.action = Action::Reported;
    found.detail = Some(Difference::InTurns.to_string());
    found.difference = None;
    found.keeper = None;
    found.reason = None;
    found.held_since = None;
    found.absorb(other);
    for turn in &mut found.timeline {
        turn.writer.value = None;
        turn.value = Turn::UNKNOWN.into();
    }
    found.sides.iter_mut().for_each(|side| side.reaction_ms = None);
    found.average_rates();
    Loop { name: found.natural_name(), object_count, ..found }
}

/// What the Deployment controller notes on a Deployment at each rollout.
const BOOKKEEPING: &str = "deployment.kubernetes.io/";

impl Loop {
    /// Whether `rollout` tells all that there is to tell of this loop. A fight needs a keeper, and
    /// whatever is rejected or steered needs a WriteLoop, so those stand alone.
    pub fn is_told_by(&self, rollout: &Self) -> bool {
        let stands_alone = matches!(self.shape, Shape::Fight | Shape::Rollout)
            || self.held_since.is_some()
            || self.totals.refused + self.totals.would_refuse > 0
            || self.keeper.is_some();
        let overlaps = self.first_seen <= rollout.last_seen && rollout.first_seen <= self.last_seen;
        if stands_alone || !overlaps || rollout.shape != Shape::Rollout {
            return false;
        }
        let all = |test: fn(&Self, &Sample, &Self) -> bool| {
            self.sample_objects.iter().all(|object| test(self, object, rollout))
        };
        let is_no_wider =
            self.object_count <= rollout.object_count.max(self.sample_objects.len() as u64);
        !self.sample_objects.is_empty()
            && (all(Self::is_effect) || is_no_wider && all(Self::is_step))
    }

    fn is_step(&self, object: &Sample, rollout: &Self) -> bool {
        let is_by = |step: &ChainStep| {
            self.sides.iter().all(|side| step.writers.iter().any(|writer| writer.is(side)))
        };
        let is_of_rollouts =
            |path: Path<'_>| path.is_in_template() || path.key.starts_with(BOOKKEEPING);
        if rollout.samples(object) {
            return self.parsed_fields().any(is_of_rollouts)
                || self.suspected && self.users() == rollout.users();
        }
        let mut causes = rollout.chain.iter().flat_map(|chain| &chain.causes);
        causes.any(|link| link.step.object.is_named_as(object) && is_by(&link.step))
    }

    /// Whether `object` is a revision of one of the workloads, or a pod that comes and goes.
    fn is_effect(&self, object: &Sample, rollout: &Self) -> bool {
        let is_its = |workload: &Sample| {
            let rest = object.name.strip_prefix(&workload.name);
            workload.namespace == object.namespace && rest.is_some_and(|it| it.starts_with('-'))
        };
        let comes_and_goes = self.shape == Shape::Recreate || self.has_new_names();
        (REVISIONS.contains(&&*object.resource) || object.resource == "pods" && comes_and_goes)
            && rollout.sample_objects.iter().any(is_its)
    }
}

/// Leaves out each of `all` that a rollout among them tells of.
pub fn fold_effects(all: &mut Vec<Loop>) {
    let rollouts: Vec<_> = all.iter().filter(|one| one.shape == Shape::Rollout).cloned().collect();
    all.retain(|one| !rollouts.iter().any(|rollout| one.is_told_by(rollout)));
}
