//! Rules on one write, and keeps the state that the next ruling needs.

use std::{collections::HashMap, time::Duration};

use super::{
    hold::Holds,
    limit::Limits,
    mark::{Mark, Marks},
    ruling::{Ground, Ruling, Stance, Why, spares_loop, spares_side},
    warnings::Warnings,
};
use crate::{
    detect::{
        Detector, Direction, Loop, LoopId, Noted, Observation, Outcome, Peers, Progress, Reading,
        Shield, Side, Variety, Wrote,
    },
    policy::{Mode, Settings},
    time::{SECOND, Time},
    write::{Keys, Write},
};

/// How long a replica waits for the row's keeper: a few turns at one API write a second.
const TIME_TO_AGREE: Duration = SECOND.saturating_mul(8);

const UNDOS_TO_JOIN: u32 = 2;

#[derive(Clone, Copy)]
pub struct Decision {
    pub ruling: Ruling,
    pub outcome: Outcome,
    /// It is time to tell this writer about its loop or its limit again.
    pub warn: bool,
}

pub struct Enforcer {
    loops: HashMap<LoopId, Restraint>,
    limits: Limits,
    marks: Marks,
    warnings: Warnings,
}

/// What is being done about one loop.
#[derive(Default)]
struct Restraint {
    holds: Holds,
    /// The furthest mode of its writes, and whether the policy has changed since.
    mode: Option<(Mode, bool)>,
}

impl Enforcer {
    pub fn new(keys: Keys) -> Self {
        Self {
            loops: HashMap::new(),
            limits: Limits::new(keys),
            marks: Marks::new(),
            warnings: Warnings::new(),
        }
    }

    /// Decides a write, and changes nothing.
    pub fn decide(
        &self,
        write: &Write<'_>,
        settings: &Settings<'_>,
        seen: &Observation,
        detector: &Detector,
    ) -> Decision {
        let found = seen.subject.and_then(|id| detector.loops().get(id));
        let mut ruling =
            self.rule(write, settings, seen, detector).unwrap_or(Ruling::Allow(Why::NoFight));
        let is_spared = ruling == Ruling::Allow(Why::Keeper) || found.is_some_and(Loop::is_allowed);
        if matches!(ruling, Ruling::Allow(_))
            && !is_spared
            && is_limited(write, settings, seen)
            && let Some(limit) = self.limits.exceeded(write, settings.limit)
        {
            ruling = Ruling::Refuse(Ground::Limit(limit));
        }
        let outcome = ruling.outcome(settings.mode);
        let has_cause =
            matches!(ruling, Ruling::Refuse(_)) || found.is_some_and(Loop::is_actionable);
        let warn = has_cause
            && outcome != Outcome::Refused
            && self.warnings.is_due(write, seen.subject, outcome);
        Decision { ruling, outcome, warn }
    }

    fn rule(
        &self,
        write: &Write<'_>,
        settings: &Settings<'_>,
        seen: &Observation,
        detector: &Detector,
    ) -> Option<Ruling> {
        let (lead, id) = seen.in_loops().next()?;
        let found = detector.loops().get(id)?;
        let side = found.sides().of(write.writer, Direction::of(&write.changes[lead.change]))?;
        let keeper = found.keeper_for(write, settings)?;
        let shield = Shield::of(write, settings, Some(lead));
        if let Some(why) = spares_side(found, keeper, side, shield).or(spares_loop(found)) {
            return Some(Ruling::Allow(why));
        }
        if seen.in_loops().any(|(_, other)| other != id) {
            return Some(Ruling::Allow(Why::AlsoInAnotherLoop));
        }
        if awaits_agreement(found, write.time) {
            return Some(Ruling::Allow(Why::AwaitsAgreement));
        }
        if !is_habitual(found, detector, write, seen, lead, side) {
            return Some(Ruling::Allow(Why::OtherWork));
        }
        Some(match self.loops.get(&id)?.holds.probe_is_due(write.object_id, write.time) {
            None => Ruling::Allow(Why::NotHeld),
            Some(true) => Ruling::Probe,
            Some(false) => Ruling::Refuse(Ground::Hold),
        })
    }

    /// Says what to do with our annotation, and changes nothing.
    pub fn mark(&self, write: &Write<'_>, settings: &Settings<'_>, detector: &Detector) -> Mark {
        if settings.mode == Mode::Audit || write.is_exempt || !write.is_live_update() {
            return Mark::Leave;
        }
        self.marks.decide(write, detector, || detector.read(write, settings))
    }

    /// Has the detector record a write, and brings holds and limits up to date with it.
    pub fn record(
        &mut self,
        write: &Write<'_>,
        settings: &Settings<'_>,
        seen: &Observation,
        decision: Decision,
        detector: &mut Detector,
    ) {
        let Decision { ruling, outcome, warn } = decision;
        let notes = detector.record(write, settings, seen, outcome);
        if seen.progress == Progress::Overtaken {
            return;
        }
        if warn {
            self.warnings.on_warned(write, seen.subject, outcome);
        }
        if !matches!(ruling, Ruling::Refuse(_)) && is_limited(write, settings, seen) {
            self.limits.spend(write, settings.limit);
        }
        self.marks.on_write(write, seen, detector);
        let (thresholds, now) = (&settings.thresholds, write.time);
        for noted in notes {
            let (Noted::Turn { id, .. } | Noted::Left(id)) = noted;
            let Some(found) = detector.loops().get(id) else { continue };
            let Restraint { holds, mode } = self.loops.entry(id).or_default();
            let Noted::Turn { undos, load, .. } = noted else {
                holds.release(write.object_id);
                detector.on_hold(id, holds.held());
                continue;
            };
            if mode.is_none_or(|(mode, is_stale)| is_stale || settings.mode > mode) {
                *mode = Some((settings.mode, false));
            }
            let elsewhere = found.live_peers().and_then(|peers| peers.held);
            let joins = elsewhere.filter(|_| undos.in_a_minute >= UNDOS_TO_JOIN);
            holds.note(write.object_id, outcome, load.is_fast || joins.is_some(), thresholds, now);
            if load.is_wide || elsewhere.is_some_and(|held| held.is_wide) {
                holds.hold_all(found.keeper_acted(), thresholds, now);
            } else if load.is_fast || joins.is_some() {
                let backed_off = joins.map_or(Duration::ZERO, |held| now.since(held.since));
                let wait = backed_off.min(thresholds.longest_probe).max(thresholds.first_probe);
                holds.hold(write.object_id, wait, now);
            }
            detector.on_hold(id, holds.held());
        }
    }

    pub fn on_policy(&mut self) {
        self.loops.values_mut().filter_map(|r| r.mode.as_mut()).for_each(|mode| mode.1 = true);
    }

    pub fn on_rows(&mut self, rows: &[Peers]) {
        self.marks.on_rows(rows);
    }

    /// Releases the holds that have run out, and forgets the loops that have closed.
    pub fn tick(&mut self, detector: &mut Detector, now: Time) {
        self.marks.tick(detector);
        self.loops.retain(|id, Restraint { holds, .. }| {
            let Some(found) = detector.loops().get(*id) else { return false };
            if holds.held().is_some() {
                holds.review(found.keeper_acted(), found.patience(), found.gap(), now);
                detector.on_hold(*id, holds.held());
            }
            true
        });
    }

    /// What is being done about a loop.
    pub fn stance(&self, id: LoopId, found: &Loop) -> Stance {
        let mode = self.loops.get(&id).and_then(|r| r.mode).map_or(Mode::Audit, |mode| mode.0);
        if let Some(why) = spares_loop(found) {
            return Stance::Allowing(Mode::Audit, why, None);
        }
        let Some(keeper) = found.keeper() else {
            return Stance::Allowing(mode, Why::OneSide, None);
        };
        let others = found.sides().iter().filter(|side| !keeper.covers(side, found.sides()));
        let reasons: Option<Vec<_>> = others
            .map(|side| Some((spares_side(found, keeper, side, side.conduct().shield)?, side.id())))
            .collect();
        match reasons.as_deref() {
            Some([]) => Stance::Allowing(mode, Why::Keeper, None),
            Some([(why, side), ..]) => Stance::Allowing(mode, *why, Some(*side)),
            None if found.held().is_none() => Stance::Allowing(mode, Why::NotHeld, None),
            None => Stance::Refusing(mode),
        }
    }
}

/// Whether write limits apply. Of the writes on one version, only the first is charged.
fn is_limited(write: &Write<'_>, settings: &Settings<'_>, seen: &Observation) -> bool {
    write.is_live_update()
        && seen.progress == Progress::New
        && write.guarded().next().is_some()
        && Shield::of(write, settings, None).is_none()
}

/// A replica that misses writes has peers, who may have chosen another keeper. It gives the row
/// time to settle that, and goes by its own choice if the row stays silent.
fn awaits_agreement(found: &Loop, now: Time) -> bool {
    found.misses_writes()
        && found.live_peers().is_none_or(|peers| peers.held.is_none())
        && found.held().is_some_and(|held| now.since(held.since) < TIME_TO_AGREE)
}

/// Whether a write is this side's usual undo and nothing more. Anything else may be real work.
fn is_habitual(
    found: &Loop,
    detector: &Detector,
    write: &Write<'_>,
    seen: &Observation,
    lead: &Reading,
    side: &Side,
) -> bool {
    let is_usual = |r: &&Reading| {
        r.is_undo()
            && (r.variety == Variety::Repeated
                || (r.variety == Variety::EverNew && side.conduct().wrote == Wrote::New))
    };
    let is_novel =
        |r: &Reading| r.variety == Variety::Other && found.has_field(write.changes[r.change].field);
    let usual = seen.readings.iter().filter(is_usual).count();
    usual > 0
        && !seen.readings.iter().any(is_novel)
        && (usual == write.changes.len()
            || detector.objects().get(write.object_id).is_some_and(|h| h.fits_habit(write, lead)))
}
