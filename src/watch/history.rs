//! What has been written to each object: its latest writes, and counts of all of them.

use std::{collections::VecDeque, rc::Rc, time::Duration};

use lru::LruCache;

use super::writes::Visibility;
use crate::{
    finding::{Difference, MAX_SIDES, Sample},
    scan::Names,
    table::table,
    time::{TEN_SECONDS, Time},
    write::{FieldId, Fingerprint, Object, Operation, Section, Write},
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

/// Some writes, with the times of the first and the last.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub writes: u64,
    pub first: Time,
    pub last: Time,
}

impl Tally {
    fn add(&mut self, time: Time) {
        if self.writes == 0 {
            self.first = time;
        }
        self.writes += 1;
        self.last = time;
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            writes: self.writes + other.writes,
            first: self.first.min(other.first),
            last: self.last.max(other.last),
        }
    }

    pub fn lasted(&self) -> Duration {
        self.last.since(self.first)
    }
}

/// The changes to a Secret's data that was not sent. A burst ends at a pause of ten seconds.
#[derive(Default)]
pub struct HiddenChanges {
    pub manager: Manager,
    pub all: Tally,
    pub largest_burst: Tally,
    latest_burst: Tally,
}

pub struct ObjectHistory {
    pub object: Sample,
    pub all: Tally,
    pub guarded_writes: u64,
    /// The writes that put back an old value, or took a field from the manager of the write before.
    pub overrules: u32,
    pub hidden: Option<Box<HiddenChanges>>,
    /// The write that last created it.
    pub created: Option<Rc<ObservedWrite>>,
    /// The oldest comes first.
    pub latest: VecDeque<Rc<ObservedWrite>>,
    /// Every manager that the object has shown.
    pub managers: Vec<Rc<str>>,
}

pub struct History {
    /// By [`crate::write::ObjectRef::name_key`].
    pub objects: LruCache<u64, Box<ObjectHistory>>,
    /// The writes that are kept of each object.
    depth: usize,
    names: Names,
}

impl History {
    pub fn new(depth: usize) -> Self {
        Self { objects: table(MAX_OBJECTS), depth, names: Names::default() }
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
            Box::new(ObjectHistory {
                object: write.object.into(),
                all: Tally { writes: 0, first: write.time, last: write.time },
                guarded_writes: 0,
                overrules: 0,
                hidden: None,
                created: None,
                latest: VecDeque::with_capacity(self.depth),
                managers: Vec::new(),
            })
        });
        for manager in stored.managers().map(|name| self.names.get(&name)) {
            if history.managers.len() < MAX_SIDES && !history.managers.contains(&manager) {
                history.managers.push(manager);
            }
        }
        let observed = Rc::new(history.observe(write, visibility, &mut self.names));
        history.count(write, &observed);
        if visibility == Visibility::HiddenData && observed.is_guarded {
            history.hidden.get_or_insert_default().add(&observed);
        }
        if history.latest.len() == self.depth {
            history.latest.pop_front();
        }
        history.latest.push_back(Rc::clone(&observed));
        observed
    }
}

impl ObjectHistory {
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
            self.latest_burst = Tally::default();
        }
        self.manager.clone_from(&write.manager);
        self.all.add(write.time);
        self.latest_burst.add(write.time);
        if self.latest_burst.writes > self.largest_burst.writes {
            self.largest_burst = self.latest_burst;
        }
    }
}
