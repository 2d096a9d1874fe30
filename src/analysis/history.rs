//! The writes that a watch has seen to each object, and what their timing alone says.
//!
//! An event has only the stored object. Its write is found by comparing it with the object's last
//! event, and is signed by the field manager that owns what changed.
//!
//! A Secret whose unread data keeps changing shows no undo. At a fight's pace it is a *suspected*
//! loop. An object that is rewritten too slowly or too briefly for a finding is *undecided*.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::Duration,
};

use itertools::Itertools;
use loopguard_core::{
    change::{
        FieldId, Fingerprint, Keys, Object, ObjectRef, Operation, Orders, Outline, Request,
        Section, Snapshot, Subresource, Write, Writer,
    },
    finding::{Difference, Evidence, Loop, MAX_SIDES, Sample, Shape, Side},
    meter::Period,
    policy::{Mode, Policy, Thresholds},
    table::Lru,
    time::{SECOND, TEN_SECONDS, Time},
};
use smallvec::SmallVec;

use super::{
    load::{BusyObject, ObjectWriter},
    replay::{Replay, StoredWrite},
    tables::Names,
};
use crate::{
    k8s::Form,
    source::live::{Coverages, observation::ObjectEvent},
};

pub const MAX_OBJECTS: usize = 25_000;

/// The changes of one write that are remembered.
const MAX_CHANGES: usize = 8;

/// A field manager's name. A write that only removes something leaves none.
pub type Manager = Option<Rc<str>>;

pub struct ObservedWrite {
    pub time: Time,
    /// The time since the object's write before it.
    pub pause: Duration,
    pub operation: Operation,
    pub manager: Manager,
    /// It is known to have done something that the policy does not exempt.
    pub is_guarded: bool,
    pub changes: Box<[ObservedChange]>,
    /// `None` unless it is an update that could be compared with the write before it.
    pub difference: Option<Difference>,
}

pub struct ObservedChange {
    pub name: Rc<str>,
    pub field: FieldId,
    /// The new value sorts after the old one.
    pub ascends: bool,
    from: Fingerprint,
}

/// The changes to a Secret's data that was not sent. A burst ends at a pause of ten seconds.
#[derive(Default)]
pub struct HiddenChanges {
    pub manager: Manager,
    pub all: Period,
    pub largest_burst: Period,
    latest_burst: Period,
}

#[derive(Default)]
pub struct ObjectHistory {
    pub object: Sample,
    pub all: Period,
    pub guarded_writes: u64,
    /// The writes that put back an old value, or took a field from the manager of the write before.
    pub overrules: u32,
    pub hidden: Option<Box<HiddenChanges>>,
    /// The write that last created it.
    pub created: Option<Rc<ObservedWrite>>,
    /// The oldest comes first.
    pub latest: VecDeque<Rc<ObservedWrite>>,
    /// The policy has exempted one of its writes.
    has_exempt_writes: bool,
    /// Every manager that the object has shown, with its writes.
    managers: SmallVec<[(Manager, u64); 2]>,
}

pub struct ObservedObjects {
    /// By [`loopguard_core::change::ObjectRef::name_key`].
    pub objects: Lru<u64, Box<ObjectHistory>, MAX_OBJECTS>,
    /// The writes that are kept of each object.
    depth: usize,
    names: Names,
}

impl ObservedObjects {
    pub fn new(depth: usize) -> Self {
        Self { objects: Lru::default(), depth, names: Names::default() }
    }

    pub fn last_write(&self, key: u64) -> Option<Rc<ObservedWrite>> {
        self.objects.peek(&key)?.latest.back().cloned()
    }

    /// Takes a write, and the object as that has left it.
    pub fn add(
        &mut self,
        key: u64,
        write: &Write<'_>,
        stored: &Object<'_>,
        visibility: Visibility,
    ) -> Rc<ObservedWrite> {
        let history = self.objects.get_or_insert_mut(key, || {
            let all = Period { count: 0, first: write.time, last: write.time };
            Box::new(ObjectHistory { object: write.object.into(), all, ..ObjectHistory::default() })
        });
        let observed = Rc::new(history.observe(write, visibility, &mut self.names));
        history.count(write, &observed);
        for name in stored.managers() {
            if history.managers.len() < MAX_SIDES && !history.managers().contains(&*name) {
                history.managers.push((Some(self.names.get(&name)), 0));
            }
        }
        if visibility == Visibility::HiddenData && observed.is_guarded {
            history.hidden.get_or_insert_default().add(&observed);
        }
        if history.latest.len() == self.depth {
            history.latest.pop_front();
        }
        history.latest.push_back(Rc::clone(&observed));
        observed
    }

    /// The `count` objects that rank first.
    pub fn busiest(&self, count: usize) -> impl Iterator<Item = BusyObject> {
        let all = self.objects.iter().map(|(_, history)| &**history);
        let ranked = all.k_smallest_by_key(count, |&history| {
            (history.is_exempt(), Reverse(history.all.count), &history.object)
        });
        ranked.map(|history| BusyObject {
            object: history.object.clone(),
            writes: history.all.count,
            failed_writes: 0,
            first_seen: history.all.first,
            last_seen: history.all.last,
            exempt: history.is_exempt(),
            guarded_writes: history.guarded_writes,
            writers: writers([history]),
        })
    }

    pub fn writers(&self) -> Vec<ObjectWriter> {
        writers(self.objects.iter().map(|(_, history)| &**history))
    }
}

/// The managers that have written some objects, the busiest first.
fn writers<'a>(objects: impl IntoIterator<Item = &'a ObjectHistory>) -> Vec<ObjectWriter> {
    let mut writers = BTreeMap::<_, ObjectWriter>::new();
    let managers = objects.into_iter().flat_map(|history| &history.managers);
    for (manager, writes) in managers.filter(|(_, writes)| *writes > 0) {
        let writer = writers.entry(manager).or_insert_with(|| ObjectWriter {
            manager: manager.as_deref().map(Into::into),
            ..ObjectWriter::default()
        });
        writer.writes += writes;
    }
    writers.into_values().sorted_by_key(|writer| Reverse(writer.writes)).collect()
}

impl ObjectHistory {
    pub fn managers(&self) -> impl Iterator<Item = &str> {
        self.managers.iter().filter_map(|(manager, _)| manager.as_deref())
    }

    /// A first update has nothing to be compared with, so it is neither guarded nor exempt.
    fn is_exempt(&self) -> bool {
        self.has_exempt_writes && self.guarded_writes == 0
    }

    fn has_had(&self, field: FieldId, value: Fingerprint) -> bool {
        let mut changes = self.latest.iter().flat_map(|write| &write.changes);
        changes.any(|change| change.field == field && change.from == value)
    }

    fn observe(
        &self,
        write: &Write<'_>,
        visibility: Visibility,
        names: &mut Names,
    ) -> ObservedWrite {
        let is_update = write.operation == Operation::Update;
        let differences = write.guarded().map(|(_, change)| {
            let is_data = matches!(change.path().section, Section::Data | Section::Root);
            let has_two_values = !change.from.is_absent() && !change.to.is_absent();
            if visibility != Visibility::Whole && is_data && has_two_values {
                return Difference::Hidden;
            }
            Difference::of_change(change, self.has_had(change.field, change.to))
        });
        let difference = differences.min().unwrap_or(Difference::Bookkeeping);
        let changes = write.guarded().take(MAX_CHANGES).map(|(_, change)| ObservedChange {
            name: names.get(&change.path().to_string()),
            field: change.field,
            ascends: change.ascends,
            from: change.from,
        });
        ObservedWrite {
            time: write.time,
            pause: write.time.since(self.all.last),
            operation: write.operation,
            changes: changes.collect(),
            manager: write.writer.manager().map(|name| names.get(name)),
            is_guarded: !(write.is_exempt || is_update && write.changes.is_empty()),
            difference: (is_update && visibility != Visibility::Nothing).then_some(difference),
        }
    }

    fn count(&mut self, write: &Write<'_>, observed: &Rc<ObservedWrite>) {
        self.all.add(write.time);
        if observed.is_guarded {
            self.guarded_writes += 1;
        }
        self.has_exempt_writes |= write.is_exempt;
        if let Some((_, writes)) = self.managers.iter_mut().find(|it| it.0 == observed.manager) {
            *writes += 1;
        } else {
            self.managers.sort_by_key(|(_, writes)| Reverse(*writes));
            self.managers.truncate(MAX_SIDES - 1);
            self.managers.push((observed.manager.clone(), 1));
        }
        let rival = self.latest.back().filter(|last| last.manager != observed.manager);
        let overrules = write.guarded().any(|(_, change)| {
            let mut of_rival = rival.into_iter().flat_map(|rival| &rival.changes);
            self.has_had(change.field, change.to) || of_rival.any(|it| it.field == change.field)
        });
        match write.operation {
            Operation::Create => self.created = Some(Rc::clone(observed)),
            Operation::Update if overrules => self.overrules += 1,
            Operation::Update => {}
            Operation::Delete => self.overrules = 0,
        }
    }
}

impl HiddenChanges {
    fn add(&mut self, write: &ObservedWrite) {
        if write.time.since(self.all.last) > TEN_SECONDS {
            self.latest_burst = Period::default();
        }
        self.manager.clone_from(&write.manager);
        self.all.add(write.time);
        self.latest_burst.add(write.time);
        if self.latest_burst.count > self.largest_burst.count {
            self.largest_burst = self.latest_burst;
        }
    }
}

/// A shorter burst of changes may be someone setting up.
const SHORTEST_BURST: Duration = SECOND.saturating_mul(5);

/// An object is undecided only if its writes span one part in this many of its watch. It is then
/// the watch that was short, and not the writing.
const PART_OF_THE_WATCH: u32 = 3;

/// The objects that keep being written, and of which a run could not tell whether in a loop.
#[derive(Default)]
pub struct Undecided {
    /// It was too short for them.
    pub slow: u64,
    /// It was not sent their data.
    pub hidden: u64,
    /// Workloads that it was too short for.
    pub rolling: u64,
}

/// For each manager, its Secrets that changed at a fight's pace. Where many are slow and together
/// at the pace of churn, it is all of those.
pub fn suspected(history: &ObservedObjects, thresholds: &Thresholds, now: Time) -> Vec<Loop> {
    let mut managers = BTreeMap::<_, Vec<_>>::new();
    for (_, secret) in history.objects.iter() {
        if let Some(hidden) = &secret.hidden
            && hidden.all.count >= thresholds.report_undos.into()
        {
            managers.entry(&hidden.manager).or_default().push((&secret.object, hidden));
        }
    }

    let mut loops = Vec::new();
    for (manager, mut secrets) in managers {
        let together = secrets.iter().map(|(_, hidden)| hidden.all).reduce(Period::join);
        if !together.is_some_and(|together| is_churn(together, thresholds)) {
            secrets.retain(|(_, hidden)| is_as_fast_as_a_fight(hidden.largest_burst, thresholds));
        }
        let writer = manager.as_deref().map_or(Writer::Unknown, Writer::Manager);
        let mut evidence = Evidence::default();
        for (object, hidden) in secrets {
            let sides = vec![Side::of(writer, hidden.all)];
            evidence.add(Loop::of_object(Shape::Churn, object.clone(), hidden.all, sides));
        }
        if let Some(mut found) = evidence.finding().cloned() {
            found.conclude(now);
            loops.push(Loop { fields: vec!["data".into()], suspected: true, ..found });
        }
    }
    loops
}

/// A heartbeat is slower than this.
const FIGHT_WRITES_PER_MINUTE: f64 = 20.0;

fn is_churn(writes: Period, thresholds: &Thresholds) -> bool {
    writes.lasted() >= TEN_SECONDS && writes.per_second() >= thresholds.churn_writes_per_second
}

fn is_as_fast_as_a_fight(burst: Period, thresholds: &Thresholds) -> bool {
    burst.count > thresholds.report_undos.into()
        && burst.lasted() >= SHORTEST_BURST
        && burst.per_second() * 60.0 >= FIGHT_WRITES_PER_MINUTE
}

/// One write that overrules another may be a rollback. Two on one object may be a fight, and so may
/// one on each of many.
pub fn undecided(
    history: &ObservedObjects,
    thresholds: &Thresholds,
    watches: &Coverages,
    now: Time,
) -> Undecided {
    let mut undecided = Undecided::default();
    let mut overruled_once = 0;
    for (_, object) in history.objects.iter() {
        let lasted = object.all.lasted();
        let since = watches.get(&*object.object.resource).and_then(|coverage| coverage.since);
        let watched = now.since(since.unwrap_or(object.all.first));
        let is_deleted = object.latest.back().is_some_and(|it| it.operation == Operation::Delete);
        if is_deleted || lasted * PART_OF_THE_WATCH < watched {
            continue;
        }
        let writes = object.guarded_writes;
        let may_be_churn = lasted < thresholds.sustained
            && writes > thresholds.report_undos.into()
            && writes as f64 >= thresholds.churn_writes_per_second * lasted.as_secs_f64();
        if object.hidden.as_ref().is_some_and(|hidden| hidden.all.count > 1) {
            undecided.hidden += 1;
        } else if may_be_churn || (2..=thresholds.report_undos).contains(&object.overrules) {
            undecided.slow += 1;
        } else if object.overrules == 1 {
            overruled_once += 1;
        }
    }
    if undecided.slow + overruled_once >= thresholds.spread_objects.into() {
        undecided.slow += overruled_once;
    }
    undecided
}

/// How much of a write its event shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Visibility {
    Whole,
    /// It is to a Secret whose data was not sent. Each key's manager stands in for its value.
    Metadata,
    /// The same, and the metadata shows no change. So the data has changed.
    HiddenData,
    /// There is no earlier event to compare with.
    Nothing,
}

pub struct EventReader {
    pub policy: Policy,
    pub keys: Keys,
    pub replay: Replay,
    orders: Orders,
}

impl EventReader {
    /// `memory` is the bytes that objects' last states may take.
    pub fn new(policy: Policy, memory: usize) -> Self {
        let keys = Keys::default();
        let orders = Orders::default();
        let replay = Replay::new(policy.clone(), keys.clone(), orders.clone(), memory);
        Self { policy, keys, replay, orders }
    }

    /// Gives `take` the write, with what the policy exempts marked, and the object as it is now.
    pub fn read(
        &mut self,
        event: &ObjectEvent,
        time: Time,
        mut take: impl FnMut(&Write<'_>, &Object<'_>, Visibility),
    ) {
        let Self { policy, keys, replay, orders } = self;
        let resource = &*event.resource;
        let is_whole = event.form == Form::Whole;
        let stored = match is_whole {
            true => Object::parse(event.object.get(), resource, Subresource::Object),
            false => Object::of_metadata(event.object.get()),
        };
        let stored = stored.unwrap_or_default();
        let namespace = stored.namespace();
        let object = ObjectRef { uid: stored.uid(), resource, namespace, name: stored.name() };
        // A watch can lag behind a list of the same objects.
        if event.operation != Operation::Delete && replay.has_reached(object, stored.version()) {
            return;
        }
        let request = Request { operation: event.operation, ..Request::update(object) };
        let snapshot = Snapshot::take(&stored, resource, keys, orders);
        let played = StoredWrite {
            request,
            snapshot: Some(&snapshot),
            bytes: if is_whole { stored.size() } else { 0 },
            time,
            built_on: None,
            stretch: event.generation,
        };
        let mut is_compared = false;
        replay.play(played, |write, guard| {
            is_compared = true;
            let mut write: Write<'_> = write;
            // A watch is sent no no-op, so hidden data has changed, or else only managedFields.
            let shows_no_change = write.operation == Operation::Update && write.changes.is_empty();
            let visibility = if is_whole {
                Visibility::Whole
            } else if shows_no_change {
                write.assume_hidden_change(keys);
                Visibility::HiddenData
            } else {
                Visibility::Metadata
            };
            let author = stored.author_of(&write);
            write.sign(author.as_deref().map_or(Writer::Unknown, Writer::Manager));
            policy.apply(&mut write, Mode::Audit);
            take(&write, &stored, visibility);
            if visibility == Visibility::HiddenData {
                guard.observe_hidden(write);
            } else if !shows_no_change {
                guard.observe(write);
            }
        });
        if !is_compared {
            let mut write = Write::of_objects(request, [None, Some(&stored)], keys, time);
            policy.apply(&mut write, Mode::Audit);
            take(&write, &stored, Visibility::Nothing);
        }
    }

    /// Whether the policy exempts every write to this subresource of a resource's objects.
    pub fn exempts_all(
        &self,
        resource: &str,
        namespace: Option<&str>,
        subresource: Subresource,
    ) -> bool {
        let object = ObjectRef::named(resource, namespace.unwrap_or_default(), "");
        let request = Request { subresource, ..Request::update(object) };
        self.policy.exempts(Write::bare(request, &self.keys, Time::default()))
    }

    /// Whether the policy exempts `writer`'s part in a loop. The guard could not tell: a rule may
    /// name an account, and an event does not.
    pub fn exempts_writer(&self, writer: Writer<'_>, found: &Loop) -> bool {
        found
            .sample_objects
            .iter()
            .all(|sample| self.policy.exempts(found.typical_write(writer, sample)))
    }
}
