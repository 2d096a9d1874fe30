//! The second pass: one cluster's events, in the order of time, played to each analysis.

use loopguard_core::{
    change::{Keys, Operation, Orders, Request, Writer},
    finding::{Loop, Shape, fold_effects, join_pairs},
    policy::Policy,
    table::Lru,
    time::Time,
};

use crate::{
    analysis::{
        load::Load,
        replay::{Replay, StoredWrite},
        report::{InCluster, Report, found::Found},
        timing::{RevisionMatcher, Sessions},
    },
    source::{
        Verb,
        audit::{event::AuditEvent, seen::Error},
    },
};

/// The bytes of objects' last states.
const MEMORY: usize = 32 << 20;

pub struct Diagnosis {
    load: Load,
    replay: Replay,
    sweeps: Sweeps,
    sessions: Sessions,
    rollouts: RevisionMatcher,
    now: Time,
}

impl Diagnosis {
    pub fn new(policy: &Policy, keys: &Keys, orders: &Orders) -> Self {
        Self {
            load: Load::new(policy.clone()),
            replay: Replay::new(policy.clone(), keys.clone(), orders.clone(), MEMORY),
            sweeps: Sweeps::default(),
            sessions: Sessions::new(policy.thresholds),
            rollouts: RevisionMatcher::default(),
            now: Time::default(),
        }
    }

    pub fn note(&mut self, event: &AuditEvent<'_>, report: &mut Report) -> Result<(), Error> {
        self.now = event.time();
        self.load.on_request(event);
        match event.request() {
            Some(request) if !request.dry_run || event.is_rejection() => {
                report.count_write(event);
                if event.code != 0 {
                    self.on_write(event, request);
                }
            }
            None if event.verb != Verb::Get && self.load.on_read(event) => report.count_list(event),
            _ => {}
        }
        self.load.check_size()
    }

    fn on_write(&mut self, event: &AuditEvent<'_>, request: Request<'_>) {
        let known = self.load.on_write(event, request);
        if !known.is_exempt && !event.name.is_empty() && !event.is_of_a_lock() {
            self.sessions.note(event, known.created);
        }
        if !event.is_stored_write() {
            return;
        }
        if event.verb == Verb::DeleteCollection {
            self.sweeps.note(event);
        } else if !known.is_exempt || event.body.is_some_and(|body| !body.is_empty()) {
            // What is exempt without a body may yet match a rule about labels or fields with one.
            self.play(event, request);
        }
        self.rollouts.note(event, request, self.replay.guard());
    }

    /// Shows a stored write to the guard.
    fn play(&mut self, event: &AuditEvent<'_>, request: Request<'_>) {
        let AuditEvent { body: snapshot, bytes, version: built_on, .. } = *event;
        let stored = StoredWrite { request, snapshot, bytes, time: self.now, built_on, stretch: 0 };
        if event.verb == Verb::Create
            && let Some(written) = self.replay.written(request.object)
            && let Some(name) = self.sweeps.sweeper(event, written)
        {
            let writer = Writer::named(name);
            let request = Request { operation: Operation::Delete, writer, ..request };
            let delete = StoredWrite { request, snapshot: None, bytes: 0, ..stored };
            self.replay.play(delete, |write, guard| guard.observe(write));
        }
        self.replay.play(stored, |write, guard| guard.observe(write));
    }

    /// Adds the findings to `report`.
    pub fn finish(self, cluster: Option<&str>, report: &mut Report) {
        report.log.updates_after_a_gap += self.replay.breaks;
        report.log.forgotten_objects += self.replay.forgotten + self.sessions.forgotten;
        // Without bodies, a pipeline that ships looks like any rollouts that have no known cause.
        let may_ship = |found: &Loop| {
            let has_cause = found.chain.as_ref().is_some_and(|chain| !chain.causes.is_empty());
            found.shape == Shape::Rollout && found.suspected && !has_cause
        };
        let (rollouts, mut found): (Vec<_>, Vec<_>) =
            self.replay.loops(self.now).into_iter().partition(may_ship);
        report.rollouts.extend(InCluster::all(cluster, rollouts.into_iter().map(Found::new)));
        // Where one of several logs has bodies, the others' suspicion adds nothing.
        let mut suspected = self.sessions.finish(self.now);
        suspected.retain(|suspect| !found.iter().any(|known| explains(known, suspect)));
        found.append(&mut suspected);
        fold_effects(&mut found);
        found.iter_mut().for_each(|found| self.load.add_mutation(found));
        let found = join_pairs(&found).into_iter().map(Found::new).collect();
        self.load.finish(found, cluster, report);
        report.rank();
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
const MAX_SWEEPS: usize = 10_000;

/// Deletions of whole collections. The log does not say which objects went.
#[derive(Default)]
struct Sweeps {
    keys: Keys,
    /// When each collection was last deleted, and by whom.
    latest: Lru<u64, (Time, String), MAX_SWEEPS>,
}

impl Sweeps {
    fn key(&self, event: &AuditEvent<'_>) -> u64 {
        self.keys.long((event.resource, event.namespace))
    }

    pub fn note(&mut self, sweep: &AuditEvent<'_>) {
        let key = self.key(sweep);
        self.latest.put(key, (sweep.time(), sweep.user.into()));
    }

    /// Who has swept away the object that is being created again, and that was last `written` then.
    pub fn sweeper(&self, create: &AuditEvent<'_>, written: Time) -> Option<&str> {
        match self.latest.peek(&self.key(create))? {
            (time, user) if *time >= written && !create.name.is_empty() => Some(user),
            _ => None,
        }
    }
}
