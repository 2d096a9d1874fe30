//! Takes one thread's events, turns their bodies into snapshots, and passes them to the sorter.

use loopguard_core::{
    change::{Keys, Object, Orders, Outline, Snapshot, Write, stable_hash},
    finding::MAX_FIELDS,
    policy::Policy,
};
use parking_lot::Mutex;

use super::{
    event,
    event::{AuditEvent, Mutation, Stage},
    json::Raw,
    seen::{ClusterId, Error, LogFacts, ScanScope, Skip},
    sort::{Batch, Sorter},
};
use crate::source::Verb;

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
pub struct BatchPosition {
    batches: u64,
    events: usize,
    bytes: usize,
}

/// What all threads of the first pass share.
pub struct FirstPass {
    pub keys: Keys,
    pub orders: Orders,
    pub scope: ScanScope,
    pub policy: Policy,
    pub sorter: Mutex<Sorter>,
}

pub struct Collector<'c> {
    reading: &'c FirstPass,
    batch: Batch,
    batches: u64,
    seen: LogFacts,
    failure: Option<Error>,
}

impl<'c> Collector<'c> {
    pub fn new(reading: &'c FirstPass) -> Self {
        Self {
            reading,
            batch: Batch::default(),
            batches: 0,
            seen: LogFacts::default(),
            failure: None,
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn skip(&mut self, cause: Skip, count: u64) {
        self.seen.skipped.add(cause, count);
    }

    pub fn count_event(&mut self) {
        self.seen.events += 1;
    }

    #[inline]
    pub fn mark(&self) -> BatchPosition {
        BatchPosition { batches: self.batches, events: self.batch.len(), bytes: self.batch.size() }
    }

    /// Puts the events since `mark` that have no cluster yet in this one: all of them, or none.
    pub fn place(&mut self, mark: BatchPosition, cluster: String) {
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
    pub fn on_item(&mut self, start: BatchPosition) {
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

    pub fn finish(mut self) -> Result<LogFacts, Error> {
        self.flush();
        self.failure.map_or(Ok(self.seen), Err)
    }

    /// Notes a request of this kind, and says whether the rest of it is of any use.
    pub fn wants(&mut self, verb: Verb, resource: &str, namespace: &str) -> bool {
        let visible = &mut self.seen.visible;
        visible.lists |= verb == Verb::List;
        visible.watches |= verb == Verb::Watch;
        visible.leases |= resource == event::LEASES;
        self.reading.scope.covers(verb, resource, namespace)
    }

    /// `has_uri` says whether the log shows the request's query. `bodies` may be the stored object,
    /// the likelier one first.
    pub fn take(
        &mut self,
        event: AuditEvent<'_>,
        has_uri: bool,
        bodies: [Raw<'_>; 2],
    ) -> Result<(), Skip> {
        let names = [event.resource, event.namespace, event.name, event.user].into_iter();
        if names.chain(event.pod).chain(event.manager).any(|name| name.len() > MAX_NAME) {
            return Err(Skip::Malformed);
        }
        self.seen.visible.selectors |= has_uri;
        if !self.reading.scope.covers_time(event.time()) {
            return Ok(());
        }
        let has_object =
            event.is_stored_write() && matches!(event.verb, Verb::Create | Verb::Update);
        let stored = if has_object { StoredBody::read(bodies, &event, self.reading) } else { None };
        let mut event = event;
        if let Some(stored) = &stored {
            event.key.stage = Stage::CompleteWithBody;
            event.body = Some(&stored.snapshot);
            event.bytes = stored.bytes;
            event.stored_version = stored.version;
            event.mutation = event.mutation.or(stored.defaults.as_deref());
        }
        self.seen.span.add(event.time());
        self.batch.push(&event);
        Ok(())
    }
}

/// What the bodies of a write tell of the object that it stored.
struct StoredBody {
    /// It is empty for a resource that can be in no loop, such as a Lease or an Event.
    snapshot: Vec<u8>,
    bytes: u64,
    version: Option<u64>,
    /// The JSON of a [`Mutation::Defaults`].
    defaults: Option<String>,
}

impl StoredBody {
    fn read(
        [response, request]: [Raw<'_>; 2],
        event: &AuditEvent<'_>,
        reading: &FirstPass,
    ) -> Option<Self> {
        let response = response.unquoted();
        let request = request.unquoted();
        let stored = parse(&response, event).or_else(|| parse(&request, event))?;
        let version = stored.version().and_then(|version| version.parse().ok());
        let bytes = stored.size();
        if reading.policy.exempts_resource(event.resource) {
            return Some(Self { snapshot: Vec::new(), bytes, version, defaults: None });
        }
        // A second body takes as long again to read, so it is read only if nothing may have
        // changed.
        let may_be_unchanged =
            event.verb == Verb::Update && event.version.is_none_or(|sent| Some(sent) == version);
        let sent = if may_be_unchanged { parse(&request, event) } else { None };
        Some(Self {
            snapshot: Snapshot::take(&stored, event.resource, &reading.keys, &reading.orders),
            bytes,
            version,
            defaults: sent.and_then(|sent| defaults([&sent, &stored], event, &reading.keys)),
        })
    }
}

/// `None` unless the body is a whole object or a Scale.
fn parse<'a>(json: &'a [u8], event: &AuditEvent<'_>) -> Option<Object<'a>> {
    let object = Object::parse(str::from_utf8(json).ok()?, event.resource, event.subresource)?;
    (!object.name().is_empty() && !object.is_partial).then_some(object)
}

/// The fields that the API server has added to an object as it was sent.
fn defaults(objects: [&Object<'_>; 2], event: &AuditEvent<'_>, keys: &Keys) -> Option<String> {
    let write = Write::of_objects(event.request()?, objects.map(Some), keys, event.time());
    let added =
        write.changes.iter().filter(|change| change.from.is_absent() && !change.path().is_status());
    let fields: Vec<_> = added.take(MAX_FIELDS).map(|change| change.path().to_string()).collect();
    if fields.is_empty() {
        return None;
    }
    serde_json::to_string(&Mutation::Defaults(fields)).ok()
}
