//! Plays writes that have happened to the same guard that `serve` runs, on their own clock.
//!
//! Neither a log nor a watch sends the old object, so its last state stands in. Where a write may
//! have come in between, nothing is compared: the history starts again from the object as it is
//! now.

use std::time::Duration;

use foldhash::HashMap;
use itertools::Itertools;
use loopguard_core::{
    change::{
        Content, Keys, ObjectRef, Operation, Orders, Outline, Request, Snapshot, Subresource, Write,
    },
    finding::{Action, Loop, TransitionKind},
    guard::Guard,
    policy::{Mode, Policy},
    time::{MINUTE, SECOND, Time},
};
use lru::LruCache;

use super::tables::make_room;

/// Loops that have ended and are kept. Past it, the smaller half go.
const MAX_LOOPS: usize = 2000;

/// The objects that are listed of one fight, for a printed block to name.
const MAX_OBJECTS: usize = 500;

/// The most time between two ticks. A late tick only closes a loop later: none is lost.
const LONGEST_TICK: Duration = MINUTE.saturating_mul(5);

/// What the table of states takes for each, beside its snapshot.
const STATE_OVERHEAD: usize = 100;

/// A write that was stored.
#[derive(Clone, Copy)]
pub struct StoredWrite<'a> {
    pub request: Request<'a>,
    /// The object as it left it, or as it found it if it is a delete.
    pub snapshot: Option<&'a [u8]>,
    pub bytes: u64,
    pub time: Time,
    /// The version of the object that its writer had read.
    pub built_on: Option<u64>,
    /// It changes whenever the source may have missed writes.
    pub stretch: u32,
}

/// An object as its last write left it.
struct LastState {
    written: Time,
    stretch: u32,
    /// Empty if the source did not show it.
    snapshot: Box<[u8]>,
}

pub struct Replay {
    guard: Guard,
    orders: Orders,
    states: LruCache<u64, LastState>,
    /// The bytes that those take, and that they may. A forgotten one costs one write of evidence.
    size: usize,
    memory: usize,
    ticked: Time,
    /// Writes to go before a tick has been paid for.
    writes_owed: usize,
    ended: HashMap<String, Loop>,
    /// Updates that built on a write that the source has not shown.
    pub breaks: u64,
    /// Objects that found no room while a loop over them could still have gone on.
    pub forgotten: u64,
    gap: Duration,
}

impl Replay {
    pub fn new(policy: Policy, keys: Keys, orders: Orders, memory: usize) -> Self {
        Self {
            gap: policy.thresholds.gap,
            // Every write did happen, so the guard may only say what it would have rejected.
            guard: Guard::with_keys(policy, Mode::Audit, keys).listing_objects(MAX_OBJECTS),
            orders,
            states: LruCache::unbounded(),
            size: 0,
            memory,
            ticked: Time::default(),
            writes_owed: 0,
            ended: HashMap::default(),
            breaks: 0,
            forgotten: 0,
        }
    }

    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    /// When an object that still exists was last written.
    pub fn written(&self, object: ObjectRef<'_>) -> Option<Time> {
        Some(self.states.peek(&object.name_key(self.guard.keys()))?.written)
    }

    /// Whether an object is already known at `version`, or at a later one.
    pub fn has_reached(&self, object: ObjectRef<'_>, version: Option<&str>) -> bool {
        let state = self.states.peek(&object.name_key(self.guard.keys()));
        let known = state.and_then(|state| number(Snapshot::read(&state.snapshot)?.version()));
        known.zip(number(version)).is_some_and(|(known, version)| known >= version)
    }

    /// Gives `observe` the write and the guard to show it to, unless there is nothing to compare
    /// with.
    pub fn play(&mut self, stored: StoredWrite<'_>, observe: impl FnOnce(Write<'_>, &Guard)) {
        let StoredWrite { request, snapshot, bytes, time, built_on, stretch } = stored;
        self.advance(time);
        let key = request.object.name_key(self.guard.keys());
        let before = self.take(key).filter(|state| state.stretch == stretch);
        let old = before.as_ref().and_then(|state| Snapshot::read(&state.snapshot));
        // A Scale tells of its object only together with the state before.
        let snapshot: Box<[u8]> = match (request.subresource, &old, snapshot.map(Snapshot::read)) {
            (Subresource::Scale, Some(old), Some(Some(scale))) => old.scaled(&scale).into(),
            (Subresource::Scale, ..) => Box::default(),
            _ => snapshot.unwrap_or_default().into(),
        };
        let new = Snapshot::read(&snapshot);
        let [was, is] = [&old, &new].map(|object| number(object.as_ref()?.version()));
        let play = |objects| {
            let mut write = Write::of_snapshots(request, objects, self.guard.keys(), time);
            self.orders.correct(&mut write.changes);
            observe(Write { bytes, ..write }, &self.guard);
        };
        // A name that comes and goes shows without bodies too. Its uid is then made up.
        let uid;
        match (request.operation, old.as_ref().zip(new.as_ref())) {
            (Operation::Create, _) => play([None, new.as_ref()]),
            (Operation::Delete, _) => {
                if let Some(last) = new.as_ref().or(old.as_ref()) {
                    play([Some(last), None]);
                } else if let Some(before) = &before {
                    uid = format!("{key}-{}", before.written.millis());
                    play([Some(&Snapshot::unknown(&uid)), None]);
                }
                return;
            }
            // A patch that was retried inside the API server can be stored after a later one.
            (Operation::Update, Some(_)) if is.is_some() && is < was => {
                if let Some(state) = before {
                    self.put(key, state);
                }
                return;
            }
            // On other kinds a status moves the version, and is seldom logged.
            (Operation::Update, Some(_))
                if Content::of(request.object.resource) != Content::Json
                    && was.is_some()
                    && was < built_on
                    && built_on < is =>
            {
                self.breaks += 1;
            }
            (Operation::Update, Some((old, new))) if old.uid() == new.uid() => {
                play([Some(old), Some(new)]);
            }
            (Operation::Update, _) => {}
        }
        self.put(key, LastState { written: time, stretch, snapshot });
    }

    fn take(&mut self, key: u64) -> Option<LastState> {
        self.states.pop(&key).inspect(|state| self.size -= state.snapshot.len() + STATE_OVERHEAD)
    }

    fn put(&mut self, key: u64, state: LastState) {
        self.size += state.snapshot.len() + STATE_OVERHEAD;
        let now = state.written;
        self.states.put(key, state);
        while self.size > self.memory
            && let Some((&oldest, state)) = self.states.peek_lru()
        {
            if now.since(state.written) < self.gap && !state.snapshot.is_empty() {
                self.forgotten += 1;
            }
            self.take(oldest);
        }
    }

    /// Ticks once a second, or less often where that would cost more than the writes in between: a
    /// tick takes time for each open loop.
    fn advance(&mut self, now: Time) {
        self.writes_owed = self.writes_owed.saturating_sub(1);
        if now.since(self.ticked) >= if self.writes_owed == 0 { SECOND } else { LONGEST_TICK } {
            let ended = self
                .guard
                .tick(now)
                .into_iter()
                .filter(|change| change.kind == TransitionKind::Ended);
            ended.for_each(|change| collect(&mut self.ended, change.found));
            self.ticked = now;
            self.writes_owed = self.guard.open_loops();
        }
    }

    /// The loops that have ended and those that go on, by name.
    pub fn loops(&self, now: Time) -> Vec<Loop> {
        let mut all = self.ended.clone();
        self.guard.loops(now).loops.into_iter().for_each(|found| collect(&mut all, found));
        all.into_values().sorted_by(|one, other| one.name.cmp(&other.name)).collect()
    }
}

fn number(version: Option<&str>) -> Option<u64> {
    version?.parse().ok()
}

/// A loop that stops and starts again is listed once.
fn collect(all: &mut HashMap<String, Loop>, mut found: Loop) {
    found.average_rates();
    if let Some(earlier) = all.remove(&found.name) {
        found.absorb(earlier);
        found.settle();
    }
    // How the loop stood as it ended says nothing of its height.
    if found.totals.would_refuse > 0 && found.has_sides() {
        found.action = Action::WouldRefuse;
        found.reason = None;
    }
    make_room(all, MAX_LOOPS, |found| (found.totals.writes, found.last_seen));
    all.insert(found.name.clone(), found);
}
