//! Takes one thread's events, turns their bodies into snapshots, and passes them to the sorter.

use loopguard_core::change::{Keys, Object, Orders, Snapshot};
use parking_lot::Mutex;

use super::{
    decode::{Decoded, Sink, Target, decode, stable_hash},
    event,
    event::{Event, Stage, Verb},
    json::{Raw, Stream},
    record::{Form, Record},
    seen::{ClusterId, Error, Scope, Seen, Skip},
    sort::{Batch, Sorter},
};
use crate::analysis::load;

/// The longest name that is kept. It is above any that an API server accepts.
const MAX_NAME: usize = 1024;

/// The size at which a batch goes to the sorter, so that its lock is seldom taken.
const BATCH: usize = 64 << 10;

/// The records of one array that wait for their wrapper to end, since it may yet name their
/// cluster.
const LONG_ARRAY: usize = 4 << 20;

/// Clusters in one scan. Each costs a diagnosis of its own.
const MAX_CLUSTERS: usize = 1000;

/// A place among a collector's events.
#[derive(Clone, Copy)]
pub struct Mark {
    batches: u64,
    events: usize,
    bytes: usize,
}

/// What all threads of the first pass share.
pub struct Reading {
    pub keys: Keys,
    pub orders: Orders,
    pub scope: Scope,
    pub sorter: Mutex<Sorter>,
}

pub struct Collector<'c> {
    reading: &'c Reading,
    batch: Batch,
    batches: u64,
    seen: Seen,
    failure: Option<Error>,
}

impl<'c> Collector<'c> {
    pub fn new(reading: &'c Reading) -> Self {
        Self { reading, batch: Batch::default(), batches: 0, seen: Seen::default(), failure: None }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn skip(&mut self, cause: Skip, count: u64) {
        self.seen.skipped.add(cause, count);
    }

    /// Takes an object with an event's keys. Without a `record`, it was too long to hold.
    pub fn collect(&mut self, form: Form, record: Option<&Record<'_>>) {
        match record.map_or(Err(Skip::TooLarge), |record| decode(form, record, self)) {
            Ok(()) => self.seen.events += 1,
            Err(cause) => self.skip(cause, 1),
        }
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { batches: self.batches, events: self.batch.len(), bytes: self.batch.size() }
    }

    /// Puts the events since `mark` that have no cluster yet in this one: all of them, or none.
    pub fn place(&mut self, mark: Mark, cluster: String) {
        if mark.batches != self.batches || mark.events == self.batch.len() {
            return;
        }
        let id = ClusterId::of(stable_hash(&cluster));
        self.batch.place(mark.events, id);
        if cluster.len() <= MAX_NAME && self.seen.clusters.len() < MAX_CLUSTERS {
            self.seen.clusters.insert(id, cluster);
        } else if !self.seen.clusters.contains_key(&id) {
            let limit = format!("{MAX_CLUSTERS} clusters, with names of {MAX_NAME} bytes");
            self.failure = Some(Error::TooLarge(limit));
        }
    }

    /// Called between two values that are inside no other.
    pub fn on_boundary(&mut self) {
        if self.batch.size() >= BATCH {
            self.flush();
        }
    }

    /// Called after each item of the array that began at `start`.
    pub fn on_item(&mut self, start: Mark) {
        let before = if start.batches == self.batches { start.bytes } else { 0 };
        if self.batch.size() - before >= LONG_ARRAY {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if self.failure.is_none() {
            self.batch.tidy();
            self.failure = self.reading.sorter.lock().add(&self.batch).err();
        }
        self.batch.clear();
        self.batches += 1;
    }

    pub fn finish(mut self) -> Result<Seen, Error> {
        self.flush();
        self.failure.map_or(Ok(self.seen), Err)
    }
}

impl Sink for Collector<'_> {
    fn wants(&mut self, verb: Verb, resource: &str, target: &Target<'_>) -> bool {
        let visible = &mut self.seen.visible;
        visible.lists |= verb == Verb::List;
        visible.watches |= verb == Verb::Watch;
        visible.leases |= resource == event::LEASES;
        let is_useful = verb != Verb::Get || event::is_lock(resource, &target.name);
        is_useful && self.reading.scope.covers(verb, resource, &target.namespace)
    }

    fn take(&mut self, Decoded { event, has_uri, bodies }: Decoded<'_>) -> Result<(), Skip> {
        let names = [event.resource, event.namespace, event.name, event.user].into_iter();
        if names.chain(event.pod).chain(event.manager).any(|name| name.len() > MAX_NAME) {
            return Err(Skip::Malformed);
        }
        self.seen.visible.selectors |= has_uri;
        if event.verb == Verb::Get && !load::is_trouble(&event) {
            return Ok(());
        }
        let has_object =
            event.is_stored_write() && matches!(event.verb, Verb::Create | Verb::Update);
        let mut bodies = bodies.into_iter().filter(|body| has_object && !body.is_absent());
        let snapshot = bodies.find_map(|body| snapshot(body, &event, self.reading));
        let mut event = event;
        if let Some((body, bytes)) = &snapshot {
            event.key.stage = Stage::CompleteWithBody;
            event.body = Some(body);
            event.bytes = *bytes;
        }
        self.seen.note_time(event.key.micros);
        self.batch.push(&event);
        Ok(())
    }
}

/// The snapshot of a logged body and the object's size, if that is a whole object or a Scale.
fn snapshot(body: Raw<'_>, event: &Event<'_>, reading: &Reading) -> Option<(Vec<u8>, u64)> {
    let json = body.unquoted();
    let object = Object::parse(str::from_utf8(&json).ok()?, event.resource, event.part)?;
    if object.name().is_empty() || object.is_partial {
        return None;
    }
    Some((Snapshot::take(&object, event.resource, &reading.keys, &reading.orders), object.size()))
}
