//! The hold on a wide fight: one verdict and one budget of probes for all of its objects.
//!
//! Such a hold can keep thousands of objects as they are, so it has to keep proving itself. A probe
//! is *proved* when its writer has to undo the same object again: that review shows that the keeper
//! answered, and that the answer was stored.

use std::{collections::VecDeque, time::Duration};

use super::{
    probes::Probes,
    ruling::{Ground, Ruling, Why},
    undo::Undo,
};
use crate::{
    detect::Outcome,
    policy::Thresholds,
    time::{MINUTE, SECOND, Time},
    write::{ObjectId, Version, Write},
};

/// How far the wait between probes grows, so that they stay under 1% of 20 writes a second.
const BACK_OFF: u32 = 4;

/// Answers of the keeper's that must be seen to fail. One may be lost to a conflict.
const FAILED_ANSWERS: u32 = 2;

/// How long probes must stand: longer than another replica takes to tell of the keeper, and short
/// enough for a release within ten minutes.
const PATIENCE: [Duration; 2] = [MINUTE.saturating_mul(2), MINUTE.saturating_mul(6)];

/// Probes, and answers, that are remembered. At the slowest pace they span more than half an hour.
const PROBES_KEPT: usize = 128;

/// The API server retries admission within moments. A keeper that writes on one version again
/// after this long has had its first write fail.
const RETRY_SPAN: Duration = SECOND.saturating_mul(2);

/// Times that the keeper may move on from its own value between two proofs. One of thousands of
/// objects may be due for a rotation.
const ROTATIONS: u32 = 2;

pub struct Wide {
    state: State,
    probes: Probes,
    /// The latest probes that are not proved.
    open: VecDeque<(ObjectId, Time)>,
    /// The keeper's latest writes, each with the version that it built on.
    answers: VecDeque<(ObjectId, Option<Version>, Time)>,
    /// The first probe since the keeper last wrote.
    unanswered: Option<Time>,
    doubts: Doubts,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// With whether it has really refused a write, which it has not in audit mode.
    Holding { has_refused: bool },
    /// Nothing is refused, but probes are still picked, so that a proof can start the hold again.
    /// The undos alone cannot: after a release, the other side rewrites every object.
    Released,
}

/// What has spoken against the hold since the last proof.
#[derive(Default)]
struct Doubts {
    /// The first probe since then.
    unproved: Option<Time>,
    /// The first of the keeper's writes that were seen to fail, and their number.
    failed: Option<(Time, u32)>,
    rotations: u32,
}

/// What the loop knows of its sides' timing.
#[derive(Clone, Copy)]
pub struct Timing {
    /// When any replica last saw the keeper write.
    pub keeper_acted: Time,
    /// The silence after which the loop would be over.
    pub patience: Duration,
    /// How long the refused side may take to come back to an object: a whole round, since a hold
    /// moves the keeper's backlog into its queue.
    pub return_time: Duration,
}

impl Wide {
    pub fn new(thresholds: &Thresholds) -> Self {
        Self {
            state: State::Holding { has_refused: false },
            probes: Probes::new(thresholds.wide_probe),
            open: VecDeque::new(),
            answers: VecDeque::new(),
            unanswered: None,
            doubts: Doubts::default(),
        }
    }

    pub fn is_holding(&self) -> bool {
        self.state != State::Released
    }

    /// Whether refusals explain that the loop is slow now, or it is waiting for a proof.
    pub fn explains_calm(&self) -> bool {
        self.state != State::Holding { has_refused: false }
    }

    pub fn rule(&self, undo: &Undo<'_>) -> Ruling {
        if undo.has_news {
            Ruling::Allow(Why::News)
        } else if undo.is_retry && self.open.iter().any(|(object, _)| *object == undo.object) {
            Ruling::Allow(Why::Retried)
        } else if self.probes.is_due(longest_wait(undo.thresholds), undo.time) {
            Ruling::Probe
        } else {
            Ruling::Refuse(Ground::Hold)
        }
    }

    /// Takes in a write against the keeper, and what became of it.
    pub fn on_undo(&mut self, undo: &Undo<'_>, outcome: Outcome) {
        let ruling = self.rule(undo);
        let probed = self.open.iter().position(|(object, _)| *object == undo.object);
        if let Some((_, probed)) =
            probed.filter(|_| !undo.is_retry).and_then(|at| self.open.remove(at))
        {
            // A proof can take a quarter of an hour, and says nothing of what has failed meanwhile.
            let failed = self.doubts.failed.filter(|(first, _)| *first > probed);
            self.doubts = Doubts { failed, ..Doubts::default() };
            if self.state == State::Released {
                (self.state, self.unanswered) = (State::Holding { has_refused: false }, None);
            }
        }
        match ruling {
            Ruling::Refuse(_) => self.probes.on_refused(undo.time),
            Ruling::Probe => self.on_probe(undo),
            Ruling::Allow(_) => {}
        }
        if outcome == Outcome::Refused && self.is_holding() {
            self.state = State::Holding { has_refused: true };
        }
    }

    fn on_probe(&mut self, undo: &Undo<'_>) {
        self.probes.on_probe(longest_wait(undo.thresholds));
        self.open.truncate(PROBES_KEPT - 1);
        self.open.push_front((undo.object, undo.time));
        self.unanswered.get_or_insert(undo.time);
        self.doubts.unproved.get_or_insert(undo.time);
    }

    /// Takes in an undo of the keeper's, which has yet to be shown to be stored.
    pub fn on_answer(&mut self, write: &Write<'_>) {
        let (this, now) = ((write.object_id, write.version), write.time);
        match self.answers.iter().find(|(object, version, _)| (*object, *version) == this) {
            Some((.., first)) if now.since(*first) < RETRY_SPAN => {}
            Some(_) => self.doubts.failed.get_or_insert((now, 0)).1 += 1,
            None => {
                self.answers.truncate(PROBES_KEPT - 1);
                self.answers.push_front((this.0, this.1, now));
            }
        }
    }

    /// Takes in that the keeper has moved on from its own value, and says whether it goes on doing
    /// that.
    pub fn on_keeper_moved_on(&mut self) -> bool {
        self.doubts.rotations += 1;
        self.doubts.rotations > ROTATIONS
    }

    /// Releases every object once the probes have stood.
    pub fn tick(&mut self, timing: Timing, now: Time) {
        self.unanswered.take_if(|probe| timing.keeper_acted >= *probe);
        let patience = timing.patience.clamp(PATIENCE[0], PATIENCE[1]);
        let has_passed =
            |time: Option<Time>, span| time.is_some_and(|time| now.since(time) >= span);
        let failing = self.doubts.failed.filter(|(_, count)| *count >= FAILED_ANSWERS);
        let has_lost_its_keeper = has_passed(self.unanswered, patience)
            || has_passed(failing.map(|(first, _)| first), patience)
            // A proof cannot come before the refused side does.
            || has_passed(self.doubts.unproved, patience + timing.return_time);
        if self.is_holding() && has_lost_its_keeper {
            self.state = State::Released;
            self.open.clear();
        }
    }
}

fn longest_wait(thresholds: &Thresholds) -> Duration {
    thresholds.wide_probe * BACK_OFF
}
