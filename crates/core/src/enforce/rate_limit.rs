//! The rate limit on a fight: one throttle for each object, and one for all of a loop's objects.
//!
//! Over many objects, honest writers on timers look just like a fight, so the limit is a *trial*.
//! While a real fight waits its queues drain, and an object that is let through is undone again at
//! once. If no object *bounces* like that, the limit is lifted.

use std::time::Duration;

use foldhash::HashMap;

use super::{
    ruling::{AllowReason, Extent, Fight, RejectReason, Ruling, SideId},
    shares::{Rejectable, Shares, Waiting},
    throttle::{Throttle, UndoLimit},
};
use crate::{
    change::ObjectId,
    detect::{Attempt, Detector, LoopId, Outcome, Shape},
    policy::Mode,
    table::Lru,
    time::{MINUTE, SECOND, Time},
};

/// The objects in fights that are followed. An object that has been forgotten is not limited.
const OBJECTS: usize = 25_000;

/// How long a trial goes on without a bounce. It lasts five of the loop's rounds at first, if that
/// is longer, because the queues take that long to drain.
const TRIAL: Duration = MINUTE.saturating_mul(20);
const ROUNDS_OF_A_TRIAL: u32 = 5;

/// An object has bounced if it takes this many undos of one batch.
const UNDOS_OF_A_BOUNCE: usize = 6;

/// No object waits longer than this, or than so much for each object of its loop.
const LONGEST_WAIT: Duration = MINUTE.saturating_mul(5);
const WAIT_PER_OBJECT: Duration = SECOND.saturating_mul(4);

#[derive(Default)]
pub struct RateLimits {
    objects: Lru<(ObjectId, LoopId), ObjectLimit, OBJECTS>,
    /// Writes that are only audited have a limit of their own, so that they use up no batch.
    loops: HashMap<LimitedLoop, LoopLimit>,
    /// The loops that an earlier leader was limiting, by name, with the time at which we heard so.
    inherited: HashMap<String, (Extent, Time)>,
}

#[derive(Default)]
struct ObjectLimit {
    throttle: Throttle,
    shares: Shares,
}

#[derive(Default)]
struct LoopLimit {
    throttle: Throttle,
    /// The object of each undo in the current batch.
    batch: Vec<ObjectId>,
    /// `None` while the throttle is not limiting.
    trial_ends: Option<Time>,
}

impl RateLimits {
    /// Whether the undo must wait. Nothing changes.
    pub fn rule(&self, fight: Fight<'_>) -> Ruling {
        let Fight { write, undo, found, .. } = fight;
        let now = write.time;
        let unknown = ObjectLimit::default();
        let object = self.object(fight).unwrap_or(&unknown);
        let whole = self.loops.get(&LimitedLoop::of(fight));
        let turn = || object.shares.turn(SideId::both(write, undo), &undo.lead);

        let object_count = found.object_count().try_into().unwrap_or(u32::MAX);
        let longest_wait = LONGEST_WAIT.max(WAIT_PER_OBJECT * object_count);
        if whole.is_some_and(|whole| whole.is_on_trial(fight) && whole.throttle.is_waiting(now))
            && object.shares.waited(&undo.lead, now) <= longest_wait
            && matches!(turn(), Some(Waiting::Waits | Waiting::MayWait))
        {
            return Ruling::Reject(RejectReason::RateLimit(Extent::WholeLoop));
        }
        if object.throttle.is_waiting(now) && turn() == Some(Waiting::Waits) {
            return Ruling::Reject(RejectReason::RateLimit(Extent::EachObject));
        }
        if whole.is_some_and(|whole| whole.trial_ends.is_some() && !whole.is_on_trial(fight)) {
            return Ruling::Allow(AllowReason::DrivenByTimers);
        }
        Ruling::Allow(AllowReason::Within(object.limit(fight)))
    }

    /// Whether the undo brings a new value from a writer that usually repeats itself.
    pub fn is_unusual(&self, fight: Fight<'_>) -> bool {
        let [writer, _] = SideId::both(fight.write, fight.undo);
        fight.undo.lead.is_new
            && self.object(fight).is_none_or(|object| !object.shares.usually_changes(writer))
    }

    fn object(&self, fight: Fight<'_>) -> Option<&ObjectLimit> {
        self.objects.peek(&(fight.write.object_id, fight.undo.loop_id))
    }

    /// Takes in an undo and what became of it.
    pub fn record(&mut self, fight: Fight<'_>, outcome: Outcome, rejectable: Rejectable) {
        let Fight { write, settings, undo, found } = fight;
        if undo.attempt != Attempt::First {
            return;
        }
        let now = write.time;
        let inherited = &self.inherited;
        let new_throttle = |extent| match found.name().and_then(|name| inherited.get(name)) {
            Some((limited, _)) if *limited >= extent => Throttle::resumed(now),
            _ => Throttle::default(),
        };
        let object = self.objects.get_or_insert_mut((write.object_id, undo.loop_id), || {
            ObjectLimit { throttle: new_throttle(Extent::EachObject), shares: Shares::default() }
        });
        let whole = self.loops.entry(LimitedLoop::of(fight)).or_insert_with(|| LoopLimit {
            throttle: new_throttle(Extent::WholeLoop),
            ..LoopLimit::default()
        });

        let sides @ [_, holder] = SideId::both(write, undo);
        if let Some(lifetime) = undo.lead.stood {
            // A trial drains the writers' queues, which makes both of them quicker than they were.
            object.shares.on_challenge(holder, lifetime, !whole.is_on_trial(fight), now);
        }
        if outcome == Outcome::Refused {
            return;
        }
        object.shares.on_undo(sides, &undo.lead, rejectable, now);
        if outcome == Outcome::WouldRefuse {
            return;
        }
        if !object.throttle.is_waiting(now) {
            object.throttle.count(object.limit(fight), settings.thresholds.gap, now);
        }
        let is_wide = found.shape() == Shape::Fight && found.object_count() > 1;
        if is_wide && undo.has_fought && !whole.throttle.is_waiting(now) {
            whole.count(fight);
        }
    }

    /// Limits a loop from its first fast batch, because an earlier leader was limiting it.
    pub fn inherit(&mut self, name: &str, extent: Extent, now: Time) {
        self.inherited.entry(name.into()).or_insert((extent, now));
    }

    /// Forgets the loops that have ended.
    pub fn tick(&mut self, detector: &Detector, now: Time) {
        self.loops.retain(|key, _| detector.loops().get(key.id).is_some());
        self.inherited.retain(|_, (_, since)| now.since(*since) < detector.objects().gap());
    }
}

#[derive(PartialEq, Eq, Hash)]
struct LimitedLoop {
    id: LoopId,
    is_enforced: bool,
}

impl LimitedLoop {
    fn of(fight: Fight<'_>) -> Self {
        Self { id: fight.undo.loop_id, is_enforced: fight.settings.mode == Mode::Enforce }
    }
}

impl ObjectLimit {
    fn limit(&self, fight: Fight<'_>) -> UndoLimit {
        let thresholds = &fight.settings.thresholds;
        let lead = &fight.undo.lead;
        if lead.rival.is_none() {
            UndoLimit::self_fight(thresholds)
        } else if self.shares.any_side_usually_changes() {
            UndoLimit::new_values(thresholds)
        } else {
            UndoLimit::repeated_values(thresholds)
        }
    }
}

impl LoopLimit {
    /// Nothing waits in audit mode, so no object can bounce, and the trial has no result.
    fn is_on_trial(&self, fight: Fight<'_>) -> bool {
        let is_audited = fight.settings.mode != Mode::Enforce;
        self.trial_ends.is_some_and(|end| is_audited || fight.write.time < end)
    }

    fn count(&mut self, Fight { write, settings, found, .. }: Fight<'_>) {
        let thresholds = &settings.thresholds;
        let now = write.time;
        if self.throttle.starts_a_batch() {
            self.batch.clear();
        }
        self.batch.push(write.object_id);
        self.throttle.count(UndoLimit::many_objects(thresholds), thresholds.gap, now);

        let undos_of_object = self.batch.iter().filter(|id| **id == write.object_id).count();
        if !self.throttle.is_limiting(thresholds.gap, now) {
            self.trial_ends = None;
        } else if undos_of_object >= UNDOS_OF_A_BOUNCE {
            self.trial_ends = Some(now + TRIAL);
        } else {
            self.trial_ends.get_or_insert(now + TRIAL.max(found.pause() * ROUNDS_OF_A_TRIAL));
        }
    }
}
