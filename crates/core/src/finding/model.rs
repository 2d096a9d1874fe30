//! One loop across its objects, as JSON.

use std::{cmp::Reverse, collections::BTreeSet};

use derive_more::{AddAssign, Display};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    difference::Difference,
    sample::{Namespace, Sample},
    side::{Grouping, Keeper, MAX_SIDES, Origin, Party, Side, Webhook},
};
use crate::{
    change::{FieldId, Kind, Path},
    detect::{self, LoopKey, Outcome, Place, Shape},
    text::sorted_set,
    time::{MINUTE, Time},
};

/// How many of each a finding lists. They bound the size of a WriteLoop.
pub const MAX_SAMPLES: usize = 5;
pub const MAX_TURNS: usize = 10;
pub const MAX_OTHER_FIELDS: usize = 24;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Loops {
    pub loops: Vec<Loop>,
}

impl Loops {
    pub fn worst_first(mut loops: Vec<Loop>) -> Self {
        loops.sort_by_cached_key(|found| (Reverse(found.severity()), found.name.clone()));
        Self { loops }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(!default)]
pub struct Loop {
    pub name: String,
    pub shape: Shape,
    pub state: State,
    /// Its source could not show enough to prove it, such as an audit log without bodies.
    pub suspected: bool,
    /// As kubectl writes it, such as secrets or deployments.apps. Several have commas between.
    pub resource: String,
    /// The kinds of those resources that are not built in.
    pub kinds: Option<Vec<KindName>>,
    pub fields: Vec<String>,
    /// Up to 24 paths that the writes of a fight or self-fight keep changing beside its fields.
    pub other_fields: Option<Vec<String>>,
    /// What most of its writes do: "reordered" for the same content in another order, or
    /// "new-names" for creates. A later release may add others.
    pub detail: Option<String>,
    /// What its values differ in, such as "added-and-removed", "reordered", "only-a-time" or
    /// "fixed-values". A later release may add others.
    pub difference: Option<String>,
    /// The origins on which all sides agree. Each side lists its own in full.
    pub origins: Option<Vec<Origin>>,
    /// The one object whose origins are given.
    pub origins_of: Option<Sample>,
    /// The rollouts that it causes, and the writes that lead to them.
    pub chain: Option<Chain>,
    /// The webhook that changes each of its requests. Only an audit log shows that.
    #[schemars(skip)]
    pub webhook: Option<Webhook>,
    /// The fields that the API server fills in, in each of its requests. Only an audit log shows
    /// that.
    #[schemars(skip)]
    pub defaulted_fields: Option<Vec<String>>,
    pub writers: Vec<LoopWriter>,
    /// Recent while the loop is active, and over its whole life once it has ended.
    pub rates: Rates,
    pub totals: Totals,
    pub object_count: u64,
    /// Up to 5, by name. A Secret's uid is left empty.
    pub sample_objects: Vec<Sample>,
    /// Many more of a fight's objects, for a block to name. Only `scan` and `watch` list them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(skip)]
    pub all_objects: BTreeSet<Sample>,
    /// Up to 20, by name. Those with rejections are the last to be left out.
    pub namespaces: Option<Vec<Namespace>>,
    /// Listed or not.
    pub namespace_count: Option<u64>,
    pub action: Action,
    /// The furthest mode that the policy gives any of its writes, and what sets that.
    pub mode: Option<String>,
    pub mode_set_by: Option<String>,
    /// Why nothing is rejected.
    pub reason: Option<String>,
    /// The write limit under which its writes are rejected, where nothing else is the cause.
    pub limit: Option<String>,
    /// The side that a person has named to win.
    pub keeper: Option<Keeper>,
    /// The keeper that the policy names, if that is none of the sides.
    pub stray_keeper: Option<String>,
    /// The rate limit is slowing some of its objects, or in audit mode would.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(with = "Option<bool>")]
    pub rate_limited: bool,
    /// One rate limit covers all of its objects.
    pub wide: bool,
    /// Since when its undos have been rejected, or in audit mode would have been.
    pub held_since: Option<Time>,
    pub first_seen: Time,
    pub last_seen: Time,
    /// The evidence about each writer, for whoever names a keeper.
    pub sides: Vec<Side>,
    pub timeline: Vec<Turn>,
}

impl Loop {
    pub fn is_active(&self) -> bool {
        self.state == State::Active
    }

    /// Writes a minute. A rejected one counts: it is what would be stored.
    pub fn pressure(&self) -> f64 {
        let refused =
            if self.action == Action::Refusing { self.rates.refusals_per_minute } else { 0.0 };
        self.rates.writes_per_minute + refused
    }

    /// Orders loops from harmless to worst.
    pub fn severity(&self) -> impl Ord + use<> {
        let at_stake = self.is_active() && self.held_since.is_some();
        let changes_nothing = self.shape == Shape::NoOp || self.has_detail(Difference::Reordered);
        // Less than one of those a second costs less than any fight.
        let is_slight = changes_nothing && self.shape != Shape::Fight && self.pressure() < 60.0;
        (!is_slight, self.is_active(), at_stake, (self.pressure() * 10.0) as u64, self.object_count)
    }

    /// Whether two findings are of one loop.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let is_here = self.is_active()
            && other.is_active()
            && self.sample_objects.iter().any(|sample| other.sample_objects.contains(sample));
        let place = if is_here { Place::SameObject } else { Place::Elsewhere };
        self.key().matches(&other.key(), place)
    }

    /// `None` for a custom resource of which no object has been seen.
    pub fn kind_of(&self, sample: &Sample) -> Option<KindName> {
        let resource = sample.resource.clone();
        match Kind::of(&resource) {
            Some(kind) => {
                Some(KindName { resource, api_version: kind.api_version(), kind: kind.kind.into() })
            }
            None => self.kinds.iter().flatten().find(|kind| kind.resource == resource).cloned(),
        }
    }

    pub fn parsed_fields(&self) -> impl Iterator<Item = Path<'_>> {
        self.fields.iter().map(|name| Path::parse(name))
    }

    pub fn key(&self) -> LoopKey {
        let accounts = self.sides.iter().map(|side| side.writer().account());
        LoopKey::new(self.shape, self.parsed_fields().map(FieldId::of), accounts)
    }

    /// The name that follows from its shape, its fields and its writers.
    pub fn natural_name(&self) -> String {
        detect::loop_name(self.shape, &self.fields, self.sides.iter().map(Side::account))
    }

    /// Whether naming a keeper can stop it. Churn needs a second writer for that.
    pub fn has_sides(&self) -> bool {
        self.shape.has_sides() || (self.shape.can_have_a_keeper() && self.sides.len() > 1)
    }

    pub fn grouping(&self) -> Grouping {
        match self.only_manager() {
            Some(_) if self.shape.has_sides() => Grouping::Value,
            _ => Side::grouping(self.shape, &self.sides),
        }
    }

    /// Sorted, and each once.
    pub fn users(&self) -> Vec<&str> {
        sorted_set(self.sides.iter().map(|side| side.user.as_str()))
    }

    /// Puts the keeper and the sides that acted last in their order, and fills in what follows from
    /// them.
    pub fn settle(&mut self) {
        let is_keeper =
            |side: &Side| self.keeper.as_ref().is_some_and(|keeper| keeper.party.is(side));
        self.sides.sort_by_key(|side| Reverse((is_keeper(side), side.last_seen)));
        self.sides.truncate(MAX_SIDES);
        let grouping = self.grouping();
        self.sides.sort_by_cached_key(|side| side.party(grouping));
        self.origins = self.shared_origins();
        if self.sides.iter().all(|side| side.origins.is_none()) {
            self.origins_of = None;
        }
        self.writers.clear();
        for (at, side) in self.sides.iter().enumerate() {
            match self.writers.last_mut() {
                Some(last)
                    if self.sides[at - 1].account() == side.account()
                        && grouping != Grouping::Pod =>
                {
                    last.writes_per_minute += side.writes_per_minute;
                }
                _ => self.writers.push(LoopWriter {
                    user: side.user.clone(),
                    manager: side.manager.clone(),
                    pods: side.pods.clone(),
                    writes_per_minute: side.writes_per_minute,
                }),
            }
        }
        for turn in self
            .timeline
            .iter_mut()
            .filter(|t| !["new", "absent", Turn::UNKNOWN].contains(&&*t.value))
        {
            let index = self.sides.iter().position(|side| turn.writer.is(side));
            let by_place = index.map(|index| char::from(b'A' + index as u8).to_string());
            turn.value = turn.writer.value.clone().or(by_place).unwrap_or_else(|| "new".into());
        }
    }

    /// Sets its state and its rates, where a source has no more writes to show after `end`.
    pub fn conclude(&mut self, end: Time) {
        self.state = if end.since(self.last_seen) < MINUTE { State::Active } else { State::Ended };
        self.average_rates();
    }

    /// Marks it ended, with rates over its whole life. Nothing is being done about it any more.
    pub fn end(&mut self) {
        self.state = State::Ended;
        self.reason = None;
        self.limit = None;
        self.held_since = None;
        self.rate_limited = false;
        if matches!(self.action, Action::Refusing | Action::Annotated | Action::Paused) {
            self.action = Action::Reported;
        }
        self.average_rates();
    }

    pub fn average_rates(&mut self) {
        let minutes = self.last_seen.since(self.first_seen).as_secs_f64().max(1.0) / 60.0;
        let per_minute = |count: u64| crate::text::rounded(count as f64 / minutes);
        self.rates = Rates {
            writes_per_minute: per_minute(self.totals.writes),
            bytes_per_minute: per_minute(self.totals.bytes) as u64,
            refusals_per_minute: per_minute(self.totals.refused + self.totals.would_refuse),
        };
        for side in &mut self.sides {
            side.writes_per_minute = per_minute(side.writes);
        }
        self.settle();
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display,
)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum State {
    #[default]
    Active,
    Ended,
}

/// What the guard does about a loop.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Action {
    #[default]
    Reported,
    Annotated,
    WouldRefuse,
    Refusing,
    Paused,
    Allowed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoopWriter {
    /// Empty where no one has authenticated the writer.
    pub user: String,
    /// The field manager of its latest writes. A client chooses that name itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manager: Option<String>,
    pub pods: Vec<String>,
    pub writes_per_minute: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rates {
    /// Writes that were let through, and so stored unless something else failed them.
    pub writes_per_minute: f64,
    pub bytes_per_minute: u64,
    /// Writes that were rejected, or that enforce would have rejected.
    pub refusals_per_minute: f64,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, AddAssign,
)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub writes: u64,
    pub bytes: u64,
    pub refused: u64,
    pub would_refuse: u64,
    pub probes: u64,
}

/// What a manifest calls a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KindName {
    pub resource: String,
    pub api_version: String,
    pub kind: String,
}

/// One write of a loop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Turn {
    pub time: Time,
    pub writer: Party,
    /// NAMESPACE/NAME, or the name of a cluster-scoped object.
    pub object: String,
    /// A letter for a side's usual value, or "new", "absent" or "unknown".
    pub value: String,
    pub outcome: Outcome,
}

impl Turn {
    /// The value of a write whose body is not in the audit log.
    pub const UNKNOWN: &str = "unknown";

    /// A write that was stored, and whose value is not known.
    pub fn stored(time: Time, writer: Party, object: &Sample) -> Self {
        let object = object.object().qualified_name();
        Self { time, writer, object, value: Self::UNKNOWN.into(), outcome: Outcome::Allowed }
    }
}

/// Adds `item` to a sorted set that keeps only its `max` smallest.
pub fn keep_smallest<T: Ord>(set: &mut Vec<T>, item: T, max: usize) {
    if let Err(at) = set.binary_search(&item) {
        set.insert(at, item);
        set.truncate(max);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Chain {
    /// The changes of a pod template that brought no new image.
    pub rollouts: u64,
    /// Up to 3 ConfigMaps and Secrets whose writes come before those, in the order of their writes.
    pub causes: Vec<Link>,
    /// The change of the pod template, in one of the loop's workloads.
    pub stamp: ChainStep,
}

/// The writes to one object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChainStep {
    pub object: Sample,
    /// The latest 3.
    pub writers: Vec<Party>,
    /// Up to 4 that the latest write changed.
    pub fields: Vec<String>,
    /// As a loop's, or "unchanged" or "recreated". It is left out where the source does not show
    /// it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub difference: Option<String>,
    /// The origins that the object goes back and forth between.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rivals: Vec<Origin>,
}

/// A step, and the evidence that ties it to the rollouts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    #[serde(flatten)]
    pub step: ChainStep,
    pub evidence: LinkEvidence,
    /// The rollouts that came after a write of it.
    pub rollouts: u64,
}

/// From the weakest to the strongest.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum LinkEvidence {
    Timing,
    Name,
    Version,
}

impl ChainStep {
    pub(crate) fn difference(&self) -> Option<Difference> {
        Difference::named(self.difference.as_deref())
    }
}

impl Chain {
    /// From cause to effect.
    pub fn steps(&self) -> impl Iterator<Item = &ChainStep> {
        self.causes.iter().map(|link| &link.step).chain([&self.stamp])
    }

    /// That of its first step that changes a value.
    pub fn difference(&self) -> Option<&str> {
        let changes_a_value = |step: &&ChainStep| {
            !matches!(step.difference(), None | Some(Difference::Unchanged | Difference::Recreated))
        };
        self.steps().find(changes_a_value)?.difference.as_deref()
    }

    pub fn steps_mut(&mut self) -> impl Iterator<Item = &mut ChainStep> {
        self.causes.iter_mut().map(|link| &mut link.step).chain([&mut self.stamp])
    }

    /// Adds earlier rollouts. The steps are those of the first workload that has a cause.
    pub(crate) fn absorb(&mut self, earlier: Self) {
        let rollouts = self.rollouts.saturating_add(earlier.rollouts);
        let [own, other] = [&*self, &earlier].map(|it| (it.causes.is_empty(), &it.stamp.object));
        if own.1 != other.1 && other < own {
            *self = earlier;
        }
        self.rollouts = rollouts;
    }
}
