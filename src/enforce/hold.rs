//! The hold on one object: which of the writes against its keeper pass.

use std::time::Duration;

use smallvec::SmallVec;

use super::{
    probes::Probes,
    ruling::{Ground, Ruling, Why},
    undo::Undo,
};
use crate::{
    detect::{Load, Outcome, SideId, Speed},
    policy::Thresholds,
    time::{MINUTE, SECOND, TEN_SECONDS, Time},
};

/// How often each writer's news passes. This bounds what a wrong hold can cost, so it is no setting.
const NEWS_INTERVAL: Duration = TEN_SECONDS;

/// Undos at the slowest rate that is refused, whose time a hold outlasts a write that passed. The
/// writer has then got its way, or the loop has become too slow to refuse.
const UNDOS_OF_PATIENCE: u32 = 10;

/// The least such time. The keeper may be restarting.
pub const LEAST_PATIENCE: Duration = SECOND.saturating_mul(30);

/// How long after the last refusal a slow rate may still be our own doing.
const AFTERMATH: Duration = MINUTE;

pub struct Hold {
    /// The object's uid, by which other replicas know it.
    uid: Box<str>,
    origin: Origin,
    /// The highest speed at which the object has been seen, and whether it carries news of late.
    load: Load,
    probes: Probes,
    /// When each side's news last passed.
    news: SmallVec<[(SideId, Time); 2]>,
    /// The last write against the keeper, or else the start of the hold.
    last: Time,
    state: State,
    /// It is held however slow its loop is.
    at_any_rate: bool,
    /// When a write was last kept back, or let through after that.
    interfered: Option<Time>,
    /// When the keeper last moved on from its own value.
    keeper_moved_on: Option<Time>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// This replica has seen the load for itself.
    Earned,
    /// Another replica holds the object.
    Joined,
}

/// What became of the last write against the keeper.
#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It was let through with this content, or there has been none.
    Passed(Option<u32>),
    /// Its writer may take 1,000 s to come back.
    Refused,
}

impl Hold {
    pub fn new(uid: &str, origin: Origin, load: Load, first_wait: Duration, now: Time) -> Self {
        Self {
            uid: uid.into(),
            origin,
            load,
            probes: Probes::new(first_wait),
            news: SmallVec::new(),
            last: now,
            state: State::Passed(None),
            at_any_rate: false,
            interfered: None,
            keeper_moved_on: None,
        }
    }

    pub fn rule(&self, undo: &Undo<'_>) -> Ruling {
        if let Some(why) = too_slow(self.load, undo) {
            Ruling::Allow(why)
        } else if undo.is_retry && self.state == State::Passed(Some(undo.content)) {
            Ruling::Allow(Why::Retried)
        } else if undo.has_news && self.news_is_due(undo) {
            Ruling::Allow(Why::News)
        } else if self.probes.is_due(longest_wait(self.load, undo), undo.time) {
            Ruling::Probe
        } else {
            Ruling::Refuse(Ground::Hold)
        }
    }

    fn news_is_due(&self, undo: &Undo<'_>) -> bool {
        let last = self.news.iter().find(|(side, _)| *side == undo.side);
        last.is_none_or(|(_, time)| undo.time.since(*time) >= NEWS_INTERVAL)
    }

    /// Takes in the object's load after any side's turn.
    pub fn on_load(&mut self, load: Load, origin: Origin, undo: Option<&Undo<'_>>) {
        self.at_any_rate = undo.map_or(self.at_any_rate, |undo| undo.at_any_rate);
        self.load = Load { speed: self.load.speed.max(load.speed), ..load };
        if origin == Origin::Earned {
            self.origin = origin;
        }
    }

    /// Takes in what was ruled about a write against the keeper, and what became of it.
    pub fn on_undo(&mut self, undo: &Undo<'_>, ruling: Ruling, outcome: Outcome) {
        let now = undo.time;
        match ruling {
            Ruling::Refuse(_) => self.probes.on_refused(now),
            Ruling::Probe => self.probes.on_probe(longest_wait(self.load, undo)),
            Ruling::Allow(_) => self.probes.on_passed(),
        }
        if ruling == Ruling::Allow(Why::News) {
            self.news.retain(|(_, time)| now.since(*time) < NEWS_INTERVAL);
            self.news.push((undo.side, now));
        }
        if outcome == Outcome::Refused || self.awaits_a_writer() {
            self.interfered = Some(now);
        }
        self.last = now;
        self.state = match outcome {
            Outcome::Refused => State::Refused,
            _ => State::Passed(Some(undo.content)),
        };
    }

    /// Takes in that the keeper has moved on from its own value, and says whether it goes on doing
    /// that. Once may be a rotation.
    pub fn on_keeper_moved_on(&mut self, now: Time) -> bool {
        self.keeper_moved_on.replace(now).is_some_and(|last| now.since(last) < LEAST_PATIENCE)
    }

    pub fn awaits_a_writer(&self) -> bool {
        self.state == State::Refused
    }

    /// Whether refusals explain that the object is slow now.
    pub fn explains_calm(&self, now: Time) -> bool {
        self.interfered.is_some_and(|time| now.since(time) < AFTERMATH)
    }

    pub fn has_lapsed(&self, thresholds: &Thresholds, now: Time) -> bool {
        let patience = if self.awaits_a_writer() || self.at_any_rate {
            thresholds.gap
        } else {
            (MINUTE * UNDOS_OF_PATIENCE / thresholds.fight_undos_per_minute).max(LEAST_PATIENCE)
        };
        now.since(self.last) >= patience
    }

    /// The object's uid, if other replicas should hold it too. One that is only held on their word
    /// is left out, or each would keep the other's hold alive.
    pub fn shared(&self, thresholds: &Thresholds, now: Time) -> Option<&str> {
        let is_own = self.origin == Origin::Earned || self.interfered.is_some();
        (is_own && now.since(self.last) < thresholds.longest_probe.max(LEAST_PATIENCE))
            .then_some(&self.uid)
    }
}

/// Whether a loop is paced rather than held: it is refused only when it is fast, and never for long.
fn is_paced(load: Load, undo: &Undo<'_>) -> bool {
    !undo.is_named && (undo.is_doubtful || load.carries_news)
}

/// Why an object with this load is not refused.
pub fn too_slow(load: Load, undo: &Undo<'_>) -> Option<Why> {
    match load.speed {
        _ if undo.at_any_rate => None,
        Speed::Slow => Some(Why::TooSlow),
        Speed::Steady if is_paced(load, undo) => Some(Why::TooSlowToPace),
        Speed::Steady | Speed::Fast => None,
    }
}

fn longest_wait(load: Load, undo: &Undo<'_>) -> Duration {
    let Thresholds { longest_probe, paced_probe, .. } = *undo.thresholds;
    if is_paced(load, undo) { paced_probe.min(longest_probe) } else { longest_probe }
}
