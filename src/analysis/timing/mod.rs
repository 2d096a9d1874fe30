//! Loops in a log without bodies, which shows only who wrote what when.
//!
//! An object's updates form a write *session* until it rests. Each session is matched to a
//! *pattern* only once it is over, so that two timers which drift past each other do not pass for
//! replies. The sessions of one pattern and one set of accounts are then judged together.

mod session;

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use foldhash::HashMap;
use loopguard_core::{
    change::{
        Content, Keys, ObjectRef, Operation, REVISIONS, Request, Subresource, User, Write, Writer,
        is_workload,
    },
    detect::NO_OPS_OF_A_LOOP,
    finding::{Evidence, Loop, Party, Side, Turn},
    guard::Guard,
    meter::Period,
    policy::Thresholds,
    table::Lru,
    text::sorted_set,
    time::{MINUTE, SECOND, TEN_SECONDS, Time},
};

use self::session::{
    MANY_TURNS, PatternMatch, Session, SessionEnd, SessionSummary, TimingPattern, classify,
};
use super::tables::{Names, make_room};
use crate::source::{Verb, audit::event::AuditEvent};

/// Open sessions. It is five times the ConfigMaps and Secrets of a large cluster.
const MAX_SESSIONS: usize = 100_000;

#[derive(Default)]
pub struct Sessions {
    thresholds: Thresholds,
    keys: Keys,
    sessions: Lru<u64, Session, MAX_SESSIONS>,
    names: Names,
    suspects: SessionGroups,
    /// Sessions that found no room while they could still have gone on.
    pub forgotten: u64,
}

impl Sessions {
    pub fn new(thresholds: Thresholds) -> Self {
        Self { thresholds, ..Self::default() }
    }

    /// Takes a write that is neither exempt nor a lock's, to an object that was `created` then.
    pub fn note(&mut self, event: &AuditEvent<'_>, created: Option<Time>) {
        // An object's status has a history of its own.
        let key = |is_status: bool| self.keys.long((event.object(), is_status));
        let own = key(event.subresource == Subresource::Status);
        match event.verb {
            Verb::Update if event.is_stored_write() => self.on_update(own, event, created),
            Verb::Update if event.code == 409 => {
                if let Some(session) = self.sessions.peek_mut(&own) {
                    session.on_conflict();
                }
            }
            Verb::Create | Verb::Delete if event.is_stored_write() => {
                for key in [own, key(true)] {
                    let session = self.sessions.pop(&key);
                    self.close(session, SessionEnd::Deletion);
                }
            }
            _ => {}
        }
    }

    fn on_update(&mut self, key: u64, event: &AuditEvent<'_>, created: Option<Time>) {
        let is_open = |session: &Session| event.time().since(session.last()) < self.thresholds.gap;
        if let Some(session) = self.sessions.get_mut(&key)
            && is_open(session)
        {
            return session.on_update(event, &mut self.names, &self.thresholds);
        }
        // An update with a body is the guard's to judge. It matters here only among others without.
        if event.body.is_some() {
            return;
        }
        let mut session = Session::new(event, created);
        session.on_update(event, &mut self.names, &self.thresholds);
        // What makes way is the object's last session, or in a full table the stalest one.
        let displaced = self.sessions.push(key, session).map(|(_, session)| session);
        self.forgotten += u64::from(displaced.as_ref().is_some_and(is_open));
        self.close(displaced, SessionEnd::Rest);
    }

    fn close(&mut self, session: Option<Session>, ending: SessionEnd) {
        if let Some(session) = session {
            self.suspects.consider(&session.end(ending, &self.thresholds), &self.thresholds);
        }
    }

    /// `end` is the time of the log's last event.
    pub fn finish(mut self, end: Time) -> Vec<Loop> {
        while let Some((_, session)) = self.sessions.pop_lru() {
            self.close(Some(session), SessionEnd::Rest);
        }
        self.suspects.finish(&self.thresholds, end)
    }
}

/// Groups that are followed at a time. Each holds a whole finding.
const MAX_GROUPS: usize = 5000;

/// Separate stretches of time in one group. Past it, the first two become one.
const MAX_STRETCHES: usize = 64;

/// What the sessions of a group have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct GroupKey {
    pattern: TimingPattern,
    users: Vec<Rc<str>>,
    /// Rewrites count for each pod alone: an account's pods may each keep one heartbeat.
    pod: Option<Rc<str>>,
    /// `None` for ConfigMaps and Secrets, over which one loop may run.
    resource: Option<String>,
}

#[derive(Default)]
struct SessionGroup {
    evidence: Evidence,
    /// One of its sessions is a loop by itself.
    is_evident: bool,
    returns: u64,
    updates: u64,
    /// The lengths of its sessions together.
    busy: Duration,
    /// The times at which any of them was on, in order.
    stretches: Vec<(Time, Time)>,
}

impl SessionGroup {
    fn add_load(&mut self, load: Period) {
        self.updates += load.count;
        self.busy += load.lasted();
        let from = self.stretches.partition_point(|(_, last)| *last < load.first);
        let to = self.stretches.partition_point(|(first, _)| *first <= load.last);
        let joined = self
            .stretches
            .drain(from..to)
            .fold((load.first, load.last), |all, one| (all.0.min(one.0), all.1.max(one.1)));
        self.stretches.insert(from, joined);
        if self.stretches.len() > MAX_STRETCHES {
            self.stretches[0].1 = self.stretches.remove(1).1;
        }
    }

    fn is_loop(&self, pattern: TimingPattern, thresholds: &Thresholds) -> bool {
        let on: Duration = self.stretches.iter().map(|(first, last)| last.since(*first)).sum();
        let per_second = self.updates as f64 / on.max(SECOND).as_secs_f64();
        let is_fast = per_second >= thresholds.churn_writes_per_second;
        // Many objects, and at the same time rather than one after another.
        let objects = self.evidence.finding().map_or(0, |found| found.object_count);
        let is_wide = objects >= thresholds.spread_objects.into()
            && self.busy.div_duration_f64(on.max(SECOND)) * 2.0 >= thresholds.spread_objects.into();
        self.is_evident
            || match pattern {
                TimingPattern::Turns => is_wide || is_fast && self.returns >= MANY_TURNS.into(),
                TimingPattern::Flood | TimingPattern::Rewrites => is_wide && is_fast,
                TimingPattern::Quick => {
                    per_second >= thresholds.few_objects_churn_writes_per_second
                }
                TimingPattern::Unchanged => self.updates >= NO_OPS_OF_A_LOOP && on >= TEN_SECONDS,
            }
    }
}

#[derive(Default)]
struct SessionGroups(HashMap<GroupKey, SessionGroup>);

impl SessionGroups {
    fn consider(&mut self, session: &SessionSummary, thresholds: &Thresholds) {
        let Some(shown) = classify(session, thresholds) else { return };
        let users = sorted_set(shown.frequent.iter().map(|share| Rc::clone(&share.user)));
        let resource = &session.object.resource;
        let key = GroupKey {
            pattern: shown.pattern,
            users,
            pod: if matches!(shown.pattern, TimingPattern::Quick | TimingPattern::Rewrites) {
                shown.frequent[0].pod.clone()
            } else {
                None
            },
            resource: (Content::of(resource) == Content::Json).then(|| resource.clone()),
        };
        make_room(&mut self.0, MAX_GROUPS, |group| {
            (group.is_evident, group.updates, group.stretches.last().copied())
        });
        let group = self.0.entry(key).or_default();
        group.is_evident |= shown.is_evident;
        group.returns += u64::from(shown.returns);
        group.add_load(shown.load);
        group.evidence.add(finding(session, &shown));
    }

    /// Groups of one shape and one set of accounts are one finding, since they have one name.
    fn finish(self, thresholds: &Thresholds, end: Time) -> Vec<Loop> {
        let loops =
            self.0.into_iter().filter(|(key, group)| group.is_loop(key.pattern, thresholds));
        let mut named = BTreeMap::<_, Evidence>::new();
        for SessionGroup { evidence, .. } in BTreeMap::from_iter(loops).into_values() {
            let name = evidence.finding().map(Loop::natural_name).unwrap_or_default();
            named.entry(name).or_default().merge(evidence);
        }
        let finished = named.into_iter().filter_map(|(name, evidence)| {
            let reason = Some("the log has no bodies, so no field is known".into());
            let mut found = Loop { name, suspected: true, reason, ..evidence.finding()?.clone() };
            found.conclude(end);
            Some(found)
        });
        finished.collect()
    }
}

/// One session as a finding of its own.
fn finding(session: &SessionSummary, shown: &PatternMatch) -> Loop {
    let sides = shown.frequent.iter().map(|share| {
        let count = (share.counts.writes + share.counts.no_ops).into();
        Side::of(share.writer(), Period { count, ..session.all })
    });
    let turns = session.latest.iter().rev().flatten().map(|update| {
        let writer = session.shares[usize::from(update.share)].writer();
        let party = Party { pod: writer.pod().map(Into::into), ..writer.into() };
        Turn::stored(update.time, party, &session.object)
    });
    let found = Loop::of_object(
        shown.pattern.shape(),
        session.object.clone(),
        session.all,
        sides.collect(),
    );
    Loop { timeline: turns.collect(), ..found }
}

/// The updates that wait for their revision.
const MAX_UPDATES: usize = 4096;

struct WorkloadUpdate {
    time: Time,
    resource: Rc<str>,
    user: Rc<str>,
    pod: Option<Rc<str>>,
    manager: Option<Rc<str>>,
}

/// Finds rollouts in a log without bodies: an update of a workload, and then its new revision.
#[derive(Default)]
pub struct RevisionMatcher {
    names: Names,
    /// By namespace and name, which is all that a revision's name tells.
    updates: Lru<u64, WorkloadUpdate, MAX_UPDATES>,
    /// A workload has been updated, with a body or without.
    may_have_rolled: bool,
}

impl RevisionMatcher {
    /// Takes a stored write. Shows `guard` the rollout that it reveals, or the write itself if that
    /// has no body and may cause one.
    pub fn note(&mut self, event: &AuditEvent<'_>, request: Request<'_>, guard: &Guard) {
        let Self { names, updates, may_have_rolled } = self;
        let keys = guard.keys();
        if Content::of(event.resource) != Content::Json {
            if *may_have_rolled && event.body.is_none() && !event.is_of_a_lock() {
                guard.observe_hidden(Write::bare(request, keys, event.time()));
            }
        } else if is_workload(event.resource) {
            if event.verb != Verb::Update || event.subresource != Subresource::Object {
                return;
            }
            *may_have_rolled = true;
            if event.body.is_none() {
                let [resource, user] = [event.resource, event.user].map(|name| names.get(name));
                let [pod, manager] = [event.pod, event.manager].map(|name| Some(names.get(name?)));
                let update = WorkloadUpdate { time: event.time(), resource, user, pod, manager };
                updates.put(keys.long((event.namespace, event.name)), update);
            }
        } else if event.verb == Verb::Create
            && REVISIONS.contains(&event.resource)
            && let Some((name, _)) = event.name.rsplit_once('-')
            && let Some(update) = updates.pop(&keys.long((event.namespace, name)))
            && event.time().since(update.time) < MINUTE
        {
            let pod = update.pod.as_deref();
            let manager = update.manager.as_deref();
            let request = Request {
                operation: Operation::Update,
                object: ObjectRef { resource: &update.resource, name, ..request.object },
                writer: Writer::new(User { name: &update.user, uid: None, pod, manager }),
                ..request
            };
            guard.observe_hidden(Write::bare(request, keys, update.time));
        }
    }
}
