//! Finds loops. What to do about one is for `enforce` to say.
//!
//! A write is first read against what is known, which changes nothing, and recorded once it has
//! been ruled on. `history` says what each of its changes means, `loops` says which loop that
//! belongs to, and `shapes` says when a loop is enough to report.

mod assessment;
mod fights;
mod history;
mod loops;
mod objects;
mod shapes;
mod sideless;

use std::time::Duration;

pub use self::{
    assessment::{
        Assessment, Blanks, CountedWrite, Direction, LeadingChange, Outcome, Recorded, Rival,
        RulingFacts, Undo,
    },
    history::{Attempt, Meaning, Progress},
    loops::{
        AdoptedLoop, Decided, LoopKey, MAX_FIELDS, OpenLoop, Place, fnv, is_short_for, loop_name,
        name_for_tenant,
    },
    objects::{Histories, Name},
    shapes::{
        LoopId, NO_OPS_FOR_A_CHANGE, NO_OPS_OF_A_LOOP, NO_OPS_ON_ONE_OBJECT, Shape, is_a_flood,
    },
};
use self::{
    fights::Fights,
    history::Reading,
    loops::OpenLoops,
    shapes::{Linked, Membership},
    sideless::{LoopWrite, Sideless},
};
pub use crate::enforce::ruling::Spared;
use crate::{
    change::{Keys, ObjectId, Operation, Write},
    policy::{Policy, Settings},
    time::Time,
};

pub struct Detector {
    objects: Histories,
    loops: OpenLoops,
    fights: Fights,
    sideless: Sideless,
}

impl Detector {
    pub fn new(keys: &Keys, policy: &Policy) -> Self {
        Self {
            objects: Histories::new(policy),
            loops: OpenLoops::default(),
            fights: Fights::new(keys.clone()),
            sideless: Sideless::new(keys.clone()),
        }
    }

    pub fn objects(&self) -> &Histories {
        &self.objects
    }

    pub fn loops(&self) -> &OpenLoops {
        &self.loops
    }

    pub fn is_in_loop(&self, object: ObjectId, id: LoopId) -> bool {
        let links = self.objects.get(object).map_or(&[][..], Linked::links);
        links.iter().any(|link| link.loop_id == id)
    }

    /// Reads a write against what is known. Nothing changes, so a dry run and `/mutate` can too.
    pub fn read(&self, write: &Write<'_>, settings: &Settings<'_>) -> Assessment {
        let mut assessment = Assessment::default();
        if write.operation != Operation::Update {
            if !write.is_exempt
                && let Some(links) = self.sideless.links(write)
            {
                assessment.subject = self.joined(Shape::Recreate, write, links);
            }
            return assessment;
        }
        let Some(history) = self.objects.get(write.object_id) else { return assessment };
        assessment.progress = history.progress(write);
        if write.is_exempt || !write.is_live_update() || assessment.progress == Progress::Overtaken
        {
            return assessment;
        }
        assessment.readings = history.read(write, &self.fights.last_moves, settings.thresholds.gap);
        for reading in &mut assessment.readings {
            reading.track.fight = self.fights.loop_of(write, reading, history, &self.loops);
        }
        // Where it is in several, an undo of a rival goes before any other change.
        let is_fought = |reading: &&Reading| {
            let found = reading.track.fight.and_then(|id| self.loops.get(id));
            found.is_some_and(|found| reading.is_undo() || found.is_seen())
        };
        let fought = assessment.readings.iter().filter(is_fought);
        let lead = fought.min_by_key(|reading| (!reading.is_undo(), reading.rival.is_none()));
        let shape = if write.changes.is_empty() { Shape::NoOp } else { Shape::Churn };
        let fight = lead.and_then(|reading| reading.track.fight);
        assessment.subject = fight.or_else(|| self.joined(shape, write, history.links()));
        if let Some(id) = assessment.subject
            && let Some(found) = self.loops.get(id)
        {
            self.fights.read_undo(write, &mut assessment, (id, found), history);
        }
        assessment
    }

    /// The reported loop of this shape that both the object and the writer have already joined.
    fn joined(&self, shape: Shape, write: &Write<'_>, links: &[Membership]) -> Option<LoopId> {
        let is_it =
            |found: &OpenLoop| found.shape() == shape && found.is_seen() && found.has_writer(write);
        self.loops.linked(links).find(|(_, found)| is_it(found)).map(|(id, _)| id)
    }

    /// Remembers a write and what became of it, and reports the loops that it completes.
    pub fn record(
        &mut self,
        write: &Write<'_>,
        settings: &Settings<'_>,
        assessment: &Assessment,
        handling: RulingFacts,
    ) -> Recorded {
        if write.is_live_update() {
            return self.record_update(write, settings, assessment, handling);
        }
        let mut recorded = Recorded::default();
        if write.operation != Operation::Update && !write.is_exempt {
            let loops = &mut self.loops;
            let thresholds = &settings.thresholds;
            let id = self.sideless.on_create_or_delete(LoopWrite {
                loops,
                write,
                thresholds,
                pause: Duration::ZERO,
            });
            recorded.turns.extend(id.map(|loop_id| CountedWrite {
                loop_id,
                lead: None,
                earlier: 0,
            }));
        }
        if write.operation == Operation::Create {
            self.fights.on_create(write);
        } else {
            self.objects.forget(write.object_id.status());
            self.objects.forget(write.object_id);
        }
        recorded
    }

    fn record_update(
        &mut self,
        write: &Write<'_>,
        settings: &Settings<'_>,
        assessment: &Assessment,
        handling: RulingFacts,
    ) -> Recorded {
        let Self { objects, loops, fights, sideless } = self;
        let RulingFacts { is_refused, is_over_limit } = handling;
        let history = objects.on_update(write.object_id, write.time);
        let pause = history.on_update(write, !is_refused);
        let is_counted = assessment.progress == Progress::New && !is_refused;
        let updates = is_counted.then(|| history.count_update(write));
        history.drop_exempt_fields(write);
        let mut turns = fights.record((write, settings, assessment), is_refused, history, loops);

        // A side's other changes to the object are part of its fight, and no churn.
        let is_its_fight = |(_, found): (LoopId, &OpenLoop)| {
            found.shape().has_sides() && found.name().is_some() && found.has_writer(write)
        };
        let is_fighting = loops.linked(history.links()).any(is_its_fight);
        let churn = assessment
            .subject
            .filter(|id| loops.get(*id).is_some_and(|found| found.shape() == Shape::Churn));
        let entry = LoopWrite { loops, write, thresholds: &settings.thresholds, pause };
        let id = match (updates, churn) {
            _ if is_over_limit && (!is_fighting || turns.is_empty()) => {
                sideless.on_over_limit(entry, history)
            }
            (_, Some(churn)) if is_refused => entry.refused(history, churn),
            _ if write.is_exempt || settings.exempt_alone || assessment.undoes() => None,
            (Some(_), _) if write.changes.is_empty() => entry.no_op(history),
            (Some([_, updates]), _) if !is_fighting => {
                sideless.on_rewrite(entry, history, updates, churn)
            }
            _ => None,
        };
        if let Some(loop_id) = id {
            let undo = assessment.undo.as_ref().filter(|undo| undo.loop_id == loop_id);
            turns.push(CountedWrite { loop_id, lead: undo.map(|undo| undo.lead), earlier: 0 });
        }
        if let Some(undo) = &assessment.undo {
            loops.update(undo.loop_id, |found| found.on_ruled(is_refused));
        }
        Recorded { turns, updates }
    }

    pub fn on_policy(&mut self, policy: &Policy) {
        self.objects.on_policy(policy);
    }

    /// Takes in what the WriteLoops say.
    pub fn adopt(&mut self, write_loops: Vec<AdoptedLoop>) {
        self.loops.adopt(write_loops, self.objects.gap());
    }

    /// Forgets what is old, and gives up the reported loops that are over.
    pub fn tick(&mut self, now: Time) -> Vec<(LoopId, OpenLoop)> {
        self.objects.tick(now);
        self.sideless.tick(now);
        self.loops.tick(now)
    }
}
