//! The loops that are made of undos: which one a change is in, and how a write goes against it.

use std::{sync::Arc, time::Duration};

use smallvec::SmallVec;

use super::{
    assessment::{Assessment, Blanks, CountedWrite, LeadingChange, Rival, Undo},
    history::{Attempt, History, LastMoves, Meaning, Reading, Track},
    loops::{LoopKey, OpenLoop, OpenLoops},
    objects::{KnownWriters, Name},
    shapes::{self, Linked, LoopId, Shape},
};
use crate::{
    change::{AccountId, Change, Effect, FieldSet, Keys, ObjectId, Section, Write},
    policy::Settings,
    table::Lru,
};

/// Undos in one field at which it is in a fight. One undo is an everyday rollback.
const UNDOS_OF_A_FIGHT: u16 = 2;

/// A writer that has gone against fewer values than this may be a passer-by.
const OVERWRITES_OF_A_SIDE: u8 = 3;

/// Objects whose creator is remembered, as evidence for whoever chooses a keeper.
const CREATORS: usize = 20_000;

#[derive(Default)]
pub struct Fights {
    keys: Keys,
    pub last_moves: LastMoves,
    writers: KnownWriters,
    creators: Lru<ObjectId, AccountId, CREATORS>,
}

impl Fights {
    pub fn new(keys: Keys) -> Self {
        Self { keys, ..Self::default() }
    }

    pub fn on_create(&mut self, write: &Write<'_>) {
        self.creators.put(write.object_id, write.writer_id.account);
    }

    /// The open fight or self-fight that a change is in, or that it joins.
    pub fn loop_of(
        &self,
        write: &Write<'_>,
        reading: &Reading,
        history: &History,
        loops: &OpenLoops,
    ) -> Option<LoopId> {
        let joined = reading.track.fight.filter(|id| loops.get(*id).is_some());
        joined.or_else(|| loops.find(&self.key(write, reading)?, history.links()))
    }

    /// The key of the loop that a change shows, once its field has enough undos for one.
    fn key(&self, write: &Write<'_>, reading: &Reading) -> Option<LoopKey> {
        if !reading.is_undo() || reading.track.undos.count < UNDOS_OF_A_FIGHT - 1 {
            return None;
        }
        let own = write.writer.account();
        let (shape, rival) = match reading.rival {
            Some(rival) => (Shape::Fight, self.writers.get(rival)?.name.writer().account()),
            None => (Shape::SelfFight, own),
        };
        Some(LoopKey::new(shape, [reading.track.field], [own, rival]))
    }

    /// Works out how a write goes against another side of the loop `id`, which is its subject.
    pub fn read_undo(
        &self,
        write: &Write<'_>,
        assessment: &mut Assessment,
        (id, found): (LoopId, &OpenLoop),
        history: &History,
    ) {
        let is_fought = |reading: &&Reading| match found.shape() {
            Shape::Churn => found.has_field(reading.track.field),
            _ => reading.track.fight == Some(id),
        };
        let is_against = |reading: &&Reading| match found.shape() {
            // Churn has no undos. There it is enough to replace another writer's value.
            Shape::Churn => {
                reading.rival.is_some() && write.changes[reading.change].effect != Effect::Rises
            }
            _ => reading.is_undo() || reading.meaning == Meaning::Rise,
        };
        let in_loop = assessment.readings.iter().filter(is_fought);
        // While the fight is over data, a label or an annotation that changes too is only a stamp.
        let is_over_data =
            in_loop.clone().filter(is_against).any(|one| !is_metadata(&write.changes[one.change]));
        let is_stamp = |change: &Change<'_>| is_over_data && is_metadata(change);
        let fought = in_loop.filter(|one| !is_stamp(&write.changes[one.change]));
        let against = fought.clone().filter(is_against);
        let Some(first) = against.clone().next() else { return };

        let fought_changes =
            SmallVec::<[usize; 4]>::from_iter(fought.clone().map(|one| one.change));
        let mut other_fields = FieldSet::default();
        for (index, change) in write.changes.iter().enumerate() {
            if is_stamp(change) || fought_changes.contains(&index) {
                continue;
            }
            assessment.rest =
                assessment.rest.wrapping_add(self.keys.short((change.field, change.to)));
            if !is_metadata(change) && !found.has_field(change.field) {
                other_fields.add(change.field);
            }
        }
        let undone = against.clone().map(|one| &write.changes[one.change]);
        let all = write.changes.iter().filter(|change| !is_stamp(change));
        let lead = LeadingChange {
            is_new: fought.clone().any(|one| one.is_new),
            blanks: blanks(undone, all),
            changes_more: assessment.rest != 0
                && first.own.is_none_or(|own| own.rest != assessment.rest),
            ..self.lead(write, first)
        };
        let known = self.writers.get(write.writer_id);
        let is_a_side = known.is_some_and(|known| known.overwrites >= OVERWRITES_OF_A_SIDE);
        assessment.undo = Some(Undo {
            loop_id: id,
            lead,
            name: known
                .map_or_else(|| Name::of(write.writer).into(), |known| Arc::clone(&known.name)),
            rivals: self.rivals(write, &against),
            attempt: first.attempt,
            other_fields,
            has_fought: history.links().iter().any(|link| link.loop_id == id),
            is_passing_by: first.own.is_none() || !is_a_side,
        });
    }

    /// What one change says, apart from the rest of its write.
    fn lead(&self, write: &Write<'_>, reading: &Reading) -> LeadingChange {
        let Reading { change, meaning, rival, is_new, age, stood, .. } = *reading;
        let is_a_side =
            |creator: &&AccountId| reading.track.writers().any(|id| id.account == **creator);
        let creator = self.creators.peek(&write.object_id).filter(is_a_side);
        let only = std::iter::once(&write.changes[change]);
        LeadingChange {
            change,
            meaning,
            rival,
            is_new,
            age,
            stood,
            blanks: blanks(only.clone(), only),
            changes_more: false,
            is_by_creator: creator.map(|creator| *creator == write.writer_id.account),
        }
    }

    fn rivals<'a>(
        &self,
        write: &Write<'_>,
        readings: &(impl Iterator<Item = &'a Reading> + Clone),
    ) -> SmallVec<[Rival; 2]> {
        let mut rivals = SmallVec::<[Rival; 2]>::new();
        for id in readings.clone().flat_map(|reading| reading.track.writers()) {
            if id != write.writer_id
                && rivals.iter().all(|rival| rival.id != id)
                && let Some(known) = self.writers.get(id)
            {
                let is_undone = readings.clone().any(|reading| reading.rival == Some(id));
                rivals.push(Rival { id, name: Arc::clone(&known.name), is_undone });
            }
        }
        rivals
    }

    /// Moves the tracks on, and counts the write in the loops of the fields that it changes.
    pub fn record(
        &mut self,
        (write, settings, assessment): (&Write<'_>, &Settings<'_>, &Assessment),
        is_refused: bool,
        history: &mut History,
        loops: &mut OpenLoops,
    ) -> SmallVec<[CountedWrite; 2]> {
        // A write that is tried again, or that contends with another, has been counted.
        let counts =
            is_refused || assessment.readings.iter().all(|one| one.attempt == Attempt::First);
        if counts && assessment.readings.iter().any(|one| one.rival.is_some() || one.is_undo()) {
            self.writers.on_overwrite(write);
        }
        let pause = history.since_undo(write.time);
        let mut turns = SmallVec::<[CountedWrite; 2]>::new();
        for reading in &assessment.readings {
            let mut track = match is_refused {
                true => reading.refused(write, &mut self.last_moves),
                false => reading.let_through(write, assessment.rest, &mut self.last_moves),
            };
            track.fight = self.loop_of(write, reading, history, loops);
            let mut earlier = u32::from(reading.track.undos.uncounted);
            if track.fight.is_none()
                && !(settings.exempt_alone && reading.rival.is_none())
                && let Some(key) = self.key(write, reading)
            {
                let (id, writes) = loops.open_fight(&key, settings.thresholds.gap);
                track.fight = Some(id);
                earlier += writes;
            }
            if let Some(id) = track.fight {
                let is_first = counts && turns.iter().all(|turn| turn.loop_id != id);
                self.note(
                    ChangeInLoop { write, settings, reading, track: &track, pause, is_first },
                    history,
                    loops,
                );
                if is_first {
                    let undo = assessment.undo.as_ref().filter(|undo| undo.loop_id == id);
                    let own = reading.is_undo().then(|| self.lead(write, reading));
                    turns.push(CountedWrite {
                        loop_id: id,
                        lead: undo.map(|undo| undo.lead).or(own),
                        earlier,
                    });
                }
                track.undos.uncounted = 0;
            }
            history.replace(track);
        }
        if !is_refused {
            history.follow_new_fields(write, &mut self.last_moves, settings.thresholds.gap);
        }
        turns
    }

    /// Notes one change in its loop, and reports that if the evidence now goes that far.
    fn note(&self, change_in_loop: ChangeInLoop<'_>, history: &mut History, loops: &mut OpenLoops) {
        let ChangeInLoop { write, settings, reading, track, pause, is_first } = change_in_loop;
        let Some(id) = track.fight else { return };
        let thresholds = &settings.thresholds;
        let now = write.time;
        let undos = track.undos.count.into();
        let effect = write.changes[reading.change].effect;
        let is_loop = loops.update(id, |found| {
            // A field that has fought before may open a loop, but one write shows only one side.
            let has_two_sides = found.has_writes();
            if is_first || !has_two_sides {
                found.on_write(history.link(id), shapes::level(undos, thresholds), now);
            }
            if !reading.is_undo() {
                return false;
            }
            found.add_field(write.changes[reading.change].path());
            if reading.own.is_some() || found.key().accounts().is_empty() {
                let sides = [write.writer_id].into_iter().chain(reading.rival);
                sides
                    .filter_map(|id| self.writers.get(id))
                    .for_each(|known| found.add_account(&known.name));
            }
            found.keep_alive(pause, thresholds.gap, now);
            match found.shape() {
                _ if !has_two_sides => false,
                Shape::Fight => shapes::is_fight(undos, found.spread(now), thresholds),
                // The same content in another order is a fault at any rate.
                _ if effect == Effect::Reorders && undos >= thresholds.report_undos => true,
                _ => shapes::is_self_fight(
                    undos,
                    track.undos.in_the_last_minute(),
                    found.spread(now),
                    thresholds,
                ),
            }
        });
        if is_loop == Some(true) {
            loops.report(id, now);
        }
    }
}

fn is_metadata(change: &Change<'_>) -> bool {
    matches!(change.path().section, Section::Labels | Section::Annotations)
}

/// What a write does about empty values, given the changes that are `undone` among `all` of them.
fn blanks<'a>(
    mut undone: impl Iterator<Item = &'a Change<'a>> + Clone,
    mut all: impl Iterator<Item = &'a Change<'a>>,
) -> Blanks {
    let fills = |change: &Change<'_>| change.from.is_blank() && !change.to.is_blank();
    let empties = |change: &Change<'_>| change.to.is_blank() && !change.from.is_blank();
    if undone.clone().all(fills) && !all.any(empties) {
        Blanks::Fills
    } else if undone.all(empties) && !all.any(fills) {
        Blanks::Empties
    } else {
        Blanks::Neither
    }
}

/// One change of a field that is in a loop.
#[derive(Clone, Copy)]
struct ChangeInLoop<'a> {
    write: &'a Write<'a>,
    settings: &'a Settings<'a>,
    reading: &'a Reading,
    /// The field's track after the change.
    track: &'a Track,
    pause: Duration,
    /// It is the one by which its write counts in that loop.
    is_first: bool,
}
