//! The latest writes to ConfigMaps and Secrets, in the namespaces where a workload is rolling.

use std::collections::VecDeque;

use crate::{
    change::{
        AccountId, Change, Content, Fingerprint, Keys, ObjectRef, Operation, Path, Write, Writer,
    },
    finding::{
        difference::Difference,
        model::ChainStep,
        side::{Origin, Party},
    },
    table::Lru,
    time::Time,
};

const MAX_NAMESPACES: usize = 1024;
const MAX_SOURCES: usize = 2048;

/// The objects of a namespace that are looked at although no template names them.
const LATEST: usize = 8;

#[derive(Default)]
pub struct Source {
    pub step: ChainStep,
    pub writes: u64,
    /// Its last write that may have changed something.
    changed: Time,
    /// Its last write of any sort.
    written: (Time, AccountId),
    /// Before its last change, and after it where that is known.
    versions: [Option<Fingerprint>; 2],
}

impl Source {
    /// Its last write that `account` may have acted on. An update that changes nothing wakes
    /// nobody.
    pub fn last_for(&self, account: AccountId) -> Time {
        if self.written.1 == account { self.written.0 } else { self.changed }
    }

    pub fn has_had_version(&self, value: Fingerprint) -> bool {
        self.versions.contains(&Some(value))
    }
}

#[derive(Default)]
struct NamespaceWrites {
    /// The last one first.
    latest: VecDeque<u64>,
    until: Time,
}

#[derive(Default)]
pub struct Sources {
    keys: Keys,
    namespaces: Lru<u64, NamespaceWrites, MAX_NAMESPACES>,
    all: Lru<u64, Source, MAX_SOURCES>,
}

impl Sources {
    pub fn new(keys: Keys) -> Self {
        Self { keys, ..Self::default() }
    }

    pub fn follow(&mut self, namespace: &str, until: Time) {
        let followed =
            self.namespaces.get_or_insert_mut(self.keys.long(namespace), Default::default);
        followed.until = followed.until.max(until);
    }

    pub fn get(&self, key: u64) -> Option<&Source> {
        self.all.peek(&key)
    }

    pub fn latest(&self, namespace: &str) -> impl Iterator<Item = u64> {
        let followed = self.namespaces.peek(&self.keys.long(namespace));
        followed.into_iter().flat_map(|followed| &followed.latest).copied()
    }

    pub fn on_write(&mut self, write: &Write<'_>, class: WriteClass) {
        if self.namespaces.is_empty()
            || write.is_exempt
            || write.operation == Operation::Delete
            || Content::of(write.object.resource) == Content::Json
        {
            return;
        }
        let namespace = self.keys.long(write.object.namespace);
        let Some(NamespaceWrites { latest, .. }) = self.namespaces.peek_mut(&namespace) else {
            return;
        };
        let key = write.object.name_key(&self.keys);
        latest.retain(|other| *other != key);
        latest.truncate(LATEST - 1);
        latest.push_front(key);

        let source = self.all.get_or_insert_mut(key, || Source {
            step: ChainStep::blank(write.object),
            ..Source::default()
        });
        source.writes += 1;
        source.written = (write.time, write.writer_id.account);
        let is_no_op = write.operation == Operation::Update
            && write.changes.is_empty()
            && class != WriteClass::Hidden;
        // An update that changes nothing says less than an earlier one that did.
        if !is_no_op || source.versions == [None; 2] {
            source.step.on_write(write, write.guarded().map(|(_, change)| change), class);
        }
        if !is_no_op {
            source.changed = write.time;
            source.versions = [write.old, write.new]
                .map(|object| Some(self.keys.fingerprint(object?.version()?)));
            // Reading origins is slow, so that is done ever more seldom.
            if source.writes.is_power_of_two() {
                source.step.read_rivals(write);
            }
        }
    }

    pub fn tick(&mut self, now: Time) {
        while self.namespaces.peek_lru().is_some_and(|(_, oldest)| oldest.until < now) {
            self.namespaces.pop_lru();
        }
        if self.namespaces.is_empty() {
            self.all.clear();
        }
    }
}

/// How many of each a step lists. They bound the size of a WriteLoop.
const MAX_WRITERS: usize = 3;
const MAX_FIELDS: usize = 4;

/// Whether a write is an undo, as far as its source shows that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteClass {
    /// Its source does not show what it changes.
    Hidden,
    /// It undoes another writer, in a fight.
    UndoesRival,
    /// It undoes its own writer.
    UndoesItself,
    Plain,
}

impl ChainStep {
    pub(super) fn blank(object: ObjectRef<'_>) -> Self {
        Self { object: object.into(), ..Self::default() }
    }

    /// Takes in a write, of which these `changes` matter. A write like the last allocates nothing.
    pub(super) fn on_write<'c>(
        &mut self,
        write: &Write<'_>,
        changes: impl Iterator<Item = &'c Change<'c>> + Clone,
        class: WriteClass,
    ) {
        let writer = write.writer;
        let is_known = |known: &Party| match writer {
            Writer::Manager(name) => known.manager.as_deref() == Some(name),
            _ => known.user == writer.user() && known.manager.is_none(),
        };
        if !self.writers.iter().any(is_known) {
            self.writers.drain(..self.writers.len().saturating_sub(MAX_WRITERS - 1));
            self.writers.push(writer.into());
        }
        let paths = changes.clone().take(MAX_FIELDS).map(Change::path);
        let is_as_before = paths.clone().count() == self.fields.len()
            && paths.clone().zip(&self.fields).all(|(path, field)| path == Path::parse(field));
        if !is_as_before {
            self.fields = paths.map(|path| path.to_string()).collect();
        }
        let goes_back = matches!(class, WriteClass::UndoesRival | WriteClass::UndoesItself);
        let differences = changes.map(|change| Difference::of_change(change, goes_back));
        let difference = match class {
            _ if write.operation == Operation::Create => Some(Difference::Recreated),
            WriteClass::Hidden => None,
            _ => differences.min().or(Some(Difference::Unchanged)),
        };
        if self.difference() != difference {
            self.difference = difference.map(|difference| difference.to_string());
        }
    }

    /// Notes the origins that `write` swaps for others of their kind.
    pub(super) fn read_rivals(&mut self, write: &Write<'_>) {
        let Some((old, new)) = write.old.zip(write.new) else { return };
        let [old, new] = [old, new]
            .map(|object| object.origins().into_iter().map(Into::into).collect::<Vec<Origin>>());
        let gone = old.iter().find(|origin| !new.contains(origin));
        let come = new.iter().find(|origin| !old.contains(origin));
        self.rivals = gone.zip(come).map(|(a, b)| vec![a.clone(), b.clone()]).unwrap_or_default();
        self.rivals.sort_by_key(ToString::to_string);
    }
}
