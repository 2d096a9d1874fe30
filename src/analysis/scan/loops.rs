//! Finds the loops in one cluster's writes. It has a thread of its own, so that it works while the
//! next requests are decoded and counted.

use std::{
    sync::mpsc::{self, Receiver, SyncSender},
    thread::{self, JoinHandle},
};

use loopguard_core::{
    change::{Keys, Operation, Orders, Request, Writer},
    finding::{Loop, Shape, fold_effects},
    policy::Policy,
    table::Lru,
    time::Time,
};

use crate::{
    analysis::{
        load::KnownObject,
        replay::{Replay, StoredWrite},
        timing::{RevisionMatcher, Sessions},
    },
    source::{Verb, audit::event::AuditEvent},
};

/// The bytes of objects' last states.
const MEMORY: usize = 32 << 20;

/// The bytes of writes that go to the thread at a time, and the batches that may wait for it.
const BATCH: usize = 64 << 10;
const WAITING_BATCHES: usize = 4;

/// Writes in their stored form, and what is known of the object of each.
#[derive(Default)]
struct WriteBatch {
    events: Vec<u8>,
    objects: Vec<KnownObject>,
    /// The last batch has the time of the log's last request.
    end: Option<Time>,
}

pub struct LoopThread {
    batch: WriteBatch,
    sender: SyncSender<WriteBatch>,
    thread: JoinHandle<Option<LoopFindings>>,
}

pub struct LoopFindings {
    pub loops: Vec<Loop>,
    /// Repeated rollouts with no known cause. Without bodies, a pipeline that ships looks the same.
    pub rollouts: Vec<Loop>,
    pub updates_after_a_gap: u64,
    pub forgotten_objects: u64,
}

impl LoopThread {
    pub fn start(policy: Policy, keys: Keys, orders: Orders) -> Self {
        let (sender, batches) = mpsc::sync_channel(WAITING_BATCHES);
        let thread = thread::spawn(|| LoopSearch::new(policy, keys, orders).run(batches));
        Self { batch: WriteBatch::default(), sender, thread }
    }

    pub fn push(&mut self, encoded: &[u8], object: KnownObject) {
        self.batch.events.extend_from_slice(encoded);
        self.batch.objects.push(object);
        if self.batch.events.len() >= BATCH {
            self.send();
        }
    }

    fn send(&mut self) {
        let batch = std::mem::take(&mut self.batch);
        self.sender.send(batch).expect("the search for loops does not end first");
    }

    /// `now` is the time of the log's last request.
    pub fn finish(mut self, now: Time) -> LoopFindings {
        self.batch.end = Some(now);
        self.send();
        self.thread.join().ok().flatten().expect("the search for loops does not panic")
    }
}

struct LoopSearch {
    replay: Replay,
    deletes: CollectionDeletes,
    sessions: Sessions,
    rollouts: RevisionMatcher,
}

impl LoopSearch {
    fn new(policy: Policy, keys: Keys, orders: Orders) -> Self {
        Self {
            sessions: Sessions::new(policy.thresholds),
            replay: Replay::new(policy, keys, orders, MEMORY),
            deletes: CollectionDeletes::default(),
            rollouts: RevisionMatcher::default(),
        }
    }

    /// `None` if the scan has failed before its last batch.
    fn run(mut self, batches: Receiver<WriteBatch>) -> Option<LoopFindings> {
        for batch in batches {
            let mut rest = &batch.events[..];
            for object in batch.objects {
                let (event, after) = postcard::take_from_bytes(rest).expect("an encoded event");
                self.on_write(&event, object);
                rest = after;
            }
            if let Some(end) = batch.end {
                return Some(self.finish(end));
            }
        }
        None
    }

    fn on_write(&mut self, event: &AuditEvent<'_>, known: KnownObject) {
        let Some(request) = event.request() else { return };
        if !known.is_exempt && !event.name.is_empty() && !event.is_of_a_lock() {
            self.sessions.note(event, known.created);
        }
        if !event.is_stored_write() {
            return;
        }
        if event.verb == Verb::DeleteCollection {
            self.deletes.note(event);
        } else if !known.is_exempt || event.body.is_some_and(|body| !body.is_empty()) {
            // What is exempt without a body may yet match a rule about labels or fields with one.
            self.play(event, request);
        }
        self.rollouts.note(event, request, self.replay.guard());
    }

    /// Shows a stored write to the guard.
    fn play(&mut self, event: &AuditEvent<'_>, request: Request<'_>) {
        let AuditEvent { body: snapshot, bytes, version: built_on, .. } = *event;
        let time = event.time();
        let stored = StoredWrite { request, snapshot, bytes, time, built_on, stretch: 0 };
        if event.verb == Verb::Create
            && let Some(written) = self.replay.written(request.object)
            && let Some(name) = self.deletes.deleter(event, written)
        {
            let writer = Writer::named(name);
            let request = Request { operation: Operation::Delete, writer, ..request };
            let delete = StoredWrite { request, snapshot: None, bytes: 0, ..stored };
            self.replay.play(delete, |write, guard| guard.observe(write));
        }
        self.replay.play(stored, |write, guard| guard.observe(write));
    }

    fn finish(self, now: Time) -> LoopFindings {
        let may_ship = |found: &Loop| {
            let has_cause = found.chain.as_ref().is_some_and(|chain| !chain.causes.is_empty());
            found.shape == Shape::Rollout && found.suspected && !has_cause
        };
        let (rollouts, mut loops): (Vec<_>, Vec<_>) =
            self.replay.loops(now).into_iter().partition(may_ship);
        let forgotten_objects = self.replay.forgotten + self.sessions.forgotten;
        // Where one of several logs has bodies, the others' suspicion adds nothing.
        let mut suspected = self.sessions.finish(now);
        suspected.retain(|suspect| !loops.iter().any(|known| explains(known, suspect)));
        loops.append(&mut suspected);
        fold_effects(&mut loops);
        LoopFindings { loops, rollouts, updates_after_a_gap: self.replay.breaks, forgotten_objects }
    }
}

/// Whether `known` is the loop that `other` only suspects. Without bodies, a shape is a guess.
fn explains(known: &Loop, other: &Loop) -> bool {
    let shares_a_resource = known.resources().any(|ours| other.resources().any(|it| it == ours));
    let shares_an_object = other.sample_objects.iter().any(|object| known.samples(object));
    (known.shape == other.shape || shares_an_object)
        && shares_a_resource
        && known.users() == other.users()
}

/// Collections whose last deletion is remembered. It matters until their objects come back.
const MAX_COLLECTIONS: usize = 10_000;

/// Deletions of whole collections. The log does not say which objects went.
#[derive(Default)]
struct CollectionDeletes {
    keys: Keys,
    /// When each collection was last deleted, and by whom.
    latest: Lru<u64, (Time, String), MAX_COLLECTIONS>,
}

impl CollectionDeletes {
    fn key(&self, event: &AuditEvent<'_>) -> u64 {
        self.keys.long((event.resource, event.namespace))
    }

    pub fn note(&mut self, delete: &AuditEvent<'_>) {
        let key = self.key(delete);
        self.latest.put(key, (delete.time(), delete.user.into()));
    }

    /// Who has deleted the collection of an object that is being created again, if that was after
    /// the object was last `written`.
    pub fn deleter(&self, create: &AuditEvent<'_>, written: Time) -> Option<&str> {
        match self.latest.peek(&self.key(create))? {
            (time, user) if *time >= written && !create.name.is_empty() => Some(user),
            _ => None,
        }
    }
}
