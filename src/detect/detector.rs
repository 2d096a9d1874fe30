//! Takes one write through the histories and the loops.

use std::time::Duration;

use lru::LruCache;
use smallvec::SmallVec;

use super::{
    accounts::Accounts,
    busiest::{Busiest, Usage},
    census::{Level, Link, Linked, LoopId},
    history::{History, Meaning, Pattern, Reading, Rounds, Sequence, Track, Undos},
    loops::{Loop, LoopKey, Loops, MAX_FIELDS, Outcome, Reaction, Sighting},
    objects::Objects,
    observation::{Observation, Progress},
    peers::{Held, Peers},
    shapes::{self, Load, Shape},
};
use crate::{
    policy::{Policy, Settings},
    table::table,
    time::Time,
    write::{Keys, ObjectId, ObjectRef, Operation, Write},
};

/// Undos on one object at which its loop is followed. One undo is an everyday rollback.
const UNDOS_TO_OPEN: u32 = 2;

/// Names that were deleted lately. One that loops stays near the front.
const DELETED_NAMES: usize = 20_000;

pub struct Detector {
    keys: Keys,
    objects: Objects,
    deleted: LruCache<ObjectId, Rounds>,
    accounts: Accounts,
    busiest: Busiest,
    loops: Loops,
}

/// A write's part in one loop, once it is recorded.
#[derive(Clone, Copy)]
pub enum Noted {
    /// It took a turn in the loop.
    Turn { id: LoopId, undos: Undos, load: Load },
    /// It took its object out of the loop, by deleting it or by an exempt change.
    Left(LoopId),
}

type Notes = SmallVec<[Noted; 2]>;

impl Detector {
    pub fn new(keys: Keys, policy: &Policy) -> Self {
        Self {
            keys,
            objects: Objects::new(policy),
            deleted: table(DELETED_NAMES),
            accounts: Accounts::new(),
            busiest: Busiest::default(),
            loops: Loops::new(),
        }
    }

    pub fn on_policy(&mut self, policy: &Policy) {
        self.objects.on_policy(policy);
    }

    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    pub fn accounts(&self) -> &Accounts {
        &self.accounts
    }

    pub fn loops(&self) -> &Loops {
        &self.loops
    }

    /// Takes in whether `enforce` has a hold on a loop.
    pub fn on_hold(&mut self, id: LoopId, held: Option<Held>) {
        self.loops.update(id, |found| found.on_hold(held));
    }

    /// Each account's recent updates of the objects that are written most.
    pub fn usage(&self, now: Time) -> impl Iterator<Item = Usage<'_>> {
        self.busiest.usage(&self.objects, now)
    }

    /// The places of the changes that are worth a look at `managedFields`.
    pub fn changes_needing_hints(&self, write: &Write<'_>) -> Vec<usize> {
        let Some(history) = self.objects.get(write.object_id) else { return Vec::new() };
        let needy = write.guarded().filter(|(_, change)| {
            history.track(change.field).is_some_and(|track| track.needs_hints(change))
        });
        needy.map(|(index, _)| index).collect()
    }

    /// Reads a write against what is known. Nothing changes, so a dry run and `/mutate` can too.
    pub fn read(&self, write: &Write<'_>, settings: &Settings<'_>) -> Observation {
        let mut seen = Observation::default();
        if write.operation != Operation::Update {
            let rounds = self.deleted.peek(&self.name_of(write)).filter(|_| !write.is_exempt);
            seen.subject =
                rounds.and_then(|rounds| self.joined(Shape::Recreate, write, rounds.links()));
            return seen;
        }
        let Some(history) = self.objects.get(write.object_id) else { return seen };
        if history.has_overtaken(write) {
            seen.progress = Progress::Overtaken;
        } else if history.has_counted(write) {
            seen.progress = Progress::Rival;
        }
        if write.is_exempt || !write.is_live_update() || seen.progress == Progress::Overtaken {
            return seen;
        }
        let links = history.links();
        seen.readings = history.read(write, &settings.thresholds);
        let loop_of = |reading| self.loops.find(&LoopKey::of_change(write, reading)?, links);
        seen.loops = seen.readings.iter().map(loop_of).collect();
        let sideless = if write.changes.is_empty() { Shape::NoOp } else { Shape::Churn };
        let fight = seen.loops.iter().flatten().next().copied();
        seen.subject = fight.or_else(|| self.joined(sideless, write, links));
        seen
    }

    /// The loop of this shape that both the object and the writer have already joined.
    fn joined(&self, shape: Shape, write: &Write<'_>, links: &[Link]) -> Option<LoopId> {
        let mut linked = self.loops.linked(links);
        linked
            .find(|(_, found)| found.shape() == shape && found.has_writer(write))
            .map(|(id, _)| id)
    }

    /// Remembers a write and what became of it, and reports the loops that it completes.
    pub fn record(
        &mut self,
        write: &Write<'_>,
        settings: &Settings<'_>,
        seen: &Observation,
        outcome: Outcome,
    ) -> Notes {
        if seen.progress == Progress::New && outcome != Outcome::Refused {
            self.accounts.on_write(write, seen.undoes());
        }
        let sighting = Sighting { write, settings, outcome, lead: None, stood: None };
        if seen.progress == Progress::Overtaken {
            return Notes::new();
        }
        if write.is_live_update() {
            return self.record_update(sighting, seen);
        }
        if write.operation != Operation::Update && !write.is_exempt {
            self.record_round(sighting);
        }
        let is_going = write.operation != Operation::Create;
        let history = is_going.then(|| self.objects.forget(write.object_id)).flatten();
        history.as_ref().map(left).unwrap_or_default()
    }

    fn record_update(&mut self, sighting: Sighting<'_>, seen: &Observation) -> Notes {
        let Sighting { write, settings, outcome, .. } = sighting;
        let history = self.objects.on_update(write.object_id, write.time);
        let is_counted = seen.progress == Progress::New && outcome != Outcome::Refused;
        let usage = is_counted.then(|| history.count_update(write));
        usage.inspect(|&usage| self.busiest.on_update(write, usage));
        let mut notes =
            if history.drop_exempt_fields(write) { left(history) } else { Notes::new() };

        if write.changes.is_empty() {
            let rate = settings.thresholds.no_op_writes_per_second;
            if !write.is_exempt && history.count_no_op(rate, write.time) {
                record_sideless(&mut self.loops, history, Shape::NoOp, sighting, |_| true);
            }
            return notes;
        }
        notes.extend(self.record_changes(sighting, seen));
        if !write.is_exempt && !seen.undoes() {
            self.record_rewrite(sighting, seen, usage.map(|[_, ten_minutes]| ten_minutes));
        }
        notes
    }

    /// Moves the tracks on, and notes each undo in its loop.
    fn record_changes(&mut self, sighting: Sighting<'_>, seen: &Observation) -> Notes {
        let Sighting { write, settings, outcome, .. } = sighting;
        let field = |reading: &Reading| write.changes[reading.change].field;
        let history = self.objects.on_update(write.object_id, write.time);
        let stood = |(reading, id): (&Reading, &Option<LoopId>)| {
            let vantage = id.and_then(|id| self.loops.get(id)).map(Loop::vantage);
            history.track(field(reading))?.stood(write, reading, vantage.unwrap_or_default())
        };
        let stood: SmallVec<[Option<Duration>; 4]> =
            seen.readings.iter().zip(&seen.loops).map(stood).collect();
        if outcome == Outcome::Refused {
            history.on_refused(write, &seen.readings, &settings.thresholds);
        } else {
            history.on_let_through(write, &seen.readings, &settings.thresholds);
            let counted = |r: &&Reading| r.is_undo() && r.sequence != Sequence::Retry;
            seen.readings.iter().find(counted).inspect(|lead| history.note_habit(write, lead));
        }

        let mut turns = SmallVec::<[(LoopId, &Reading, Undos); 2]>::new();
        for (index, reading) in seen.readings.iter().enumerate() {
            let is_retry = reading.sequence == Sequence::Retry;
            if (reading.pattern, reading.meaning, is_retry)
                == (Pattern::Handshake, Meaning::MovesOn, false)
            {
                self.accounts.on_handshake(write.writer_id.account, field(reading), write.time);
            }
            let key = LoopKey::of_change(write, reading)
                .filter(|_| !is_retry || outcome == Outcome::Refused);
            let (Some(key), Some(track)) = (key, history.track(field(reading))) else { continue };
            let undos = track.undos(write.time.stamp());
            // Fields that the same rivals undo in one write are one loop.
            let mut others = turns.iter().map(|&(id, other, _)| (other, id)).chain(seen.in_loops());
            let alongside = others.find(|(other, _)| other.goes_with(reading)).map(|(_, id)| id);
            let is_evident = reading.is_undo() && undos.count >= UNDOS_TO_OPEN;
            let new = || is_evident.then(|| self.loops.open(key.shape(), settings.thresholds.gap));
            let Some(id) = seen.loops[index].or(alongside).or_else(new) else { continue };
            let is_lead = turns.iter().all(|(other, ..)| *other != id);
            turns.extend(is_lead.then_some((id, reading, undos)));
            self.loops.update(id, |found| {
                if is_evident {
                    found.add_field(write.changes[reading.change].path);
                }
                if is_lead {
                    let stood = stood[index].map(|stood| Reaction::new(stood, undos.has_gaps));
                    let sighting = Sighting { lead: Some(reading), stood, ..sighting };
                    found.on_undo(&key, &sighting, undos, history.link(id));
                }
            });
        }
        let conclude = |(id, _, undos)| self.conclude(id, undos, sighting);
        turns.into_iter().filter_map(conclude).collect()
    }

    /// Reports a fight or self-fight if the evidence now goes that far, and weighs its load.
    fn conclude(&mut self, id: LoopId, undos: Undos, sighting: Sighting<'_>) -> Option<Noted> {
        let (thresholds, now) = (&sighting.settings.thresholds, sighting.write.time);
        self.check_for_handshake(id, now);
        let found = self.loops.get(id)?;
        let spread = found.spread(now);
        let load = shapes::load(found.shape(), undos, spread, thresholds);
        let is_loop = match found.shape() {
            Shape::Fight => shapes::is_fight(undos, spread, thresholds),
            _ => shapes::is_self_fight(undos, spread, thresholds),
        };
        if is_loop || load.is_fast || found.name().is_some() {
            self.loops.report(id, now);
        }
        Some(Noted::Turn { id, undos, load })
    }

    /// Counts an update that undoes nothing toward churn. `rewrites` is its account's count on the
    /// object for ten minutes, if this write is in that count.
    fn record_rewrite(
        &mut self,
        sighting: Sighting<'_>,
        seen: &Observation,
        rewrites: Option<u32>,
    ) {
        let Sighting { write, settings, outcome, .. } = sighting;
        let thresholds = &settings.thresholds;
        let history = self.objects.on_update(write.object_id, write.time);
        let is_its_fight = |(_, found): (LoopId, &Loop)| {
            found.shape().has_sides() && found.is_actionable() && found.has_writer(write)
        };
        if self.loops.linked(history.links()).any(is_its_fight) {
            return;
        }
        let Some(rewrites) = rewrites else {
            // A refused write keeps its churn going, as a refused undo does its fight.
            if outcome == Outcome::Refused && seen.subject.is_some() {
                let is_reported = |found: &Loop| found.name().is_some();
                record_sideless(&mut self.loops, history, Shape::Churn, sighting, is_reported);
            }
            return;
        };
        let is_fast = history.count_rewrite(thresholds.churn_writes_per_second, write.time);
        if is_fast || rewrites >= thresholds.churn_rewrites {
            record_sideless(&mut self.loops, history, Shape::Churn, sighting, |found| {
                is_fast || shapes::is_churn(found.spread(write.time), thresholds)
            });
        }
    }

    fn record_round(&mut self, sighting: Sighting<'_>) {
        let Sighting { write, settings, .. } = sighting;
        let (name, thresholds) = (self.name_of(write), &settings.thresholds);
        let is_running = |rounds: &Rounds| write.time.since(rounds.last()) < thresholds.gap;
        let first = || (write.operation == Operation::Delete).then(|| Rounds::new(write.time));
        let Some(mut rounds) = self.deleted.pop(&name).filter(is_running).or_else(first) else {
            return;
        };
        // The loop opens a round early, so that it knows both writers when it is reported.
        if rounds.on_write(write) && rounds.count() + 1 >= thresholds.recreate_rounds {
            let is_loop = rounds.count() >= thresholds.recreate_rounds;
            record_sideless(&mut self.loops, &mut rounds, Shape::Recreate, sighting, |_| is_loop);
        }
        self.deleted.put(name, rounds);
    }

    /// The id of whichever object has the name that `write` goes to.
    fn name_of(&self, write: &Write<'_>) -> ObjectId {
        ObjectId::of(ObjectRef { uid: "", ..write.object }, &self.keys)
    }

    /// Takes in what the WriteLoops say. Each row that matters gets one loop, made from the row
    /// alone if need be. Such a loop knows both sides and the keeper, and has no object yet.
    pub fn adopt(&mut self, rows: Vec<Peers>, now: Time) {
        let links = |peers: &Peers| {
            let histories = peers.samples.iter().filter_map(|&sample| self.objects.get(sample));
            histories.flat_map(History::links).copied().collect()
        };
        for id in self.loops.adopt(rows, links, self.objects.gap()) {
            self.check_for_handshake(id, now);
        }
    }

    /// Dismisses a loop whose writers shake hands in its field. A replica that misses writes can
    /// take a handshake for a fight on one object, while it sees the truth on the next.
    fn check_for_handshake(&mut self, id: LoopId, now: Time) {
        let is_handshake = |found: &Loop| {
            // The side that a suspected row lacks may be one that this replica sees.
            let samples = found.peers().filter(|p| p.is_suspected).map_or(&[][..], |p| &p.samples);
            found.key().fields().iter().any(|&field| {
                let tracks = samples.iter().filter_map(|&id| self.objects.get(id)?.track(field));
                let mut accounts =
                    found.key().accounts().iter().copied().chain(tracks.flat_map(Track::accounts));
                accounts.any(|account| self.accounts.shakes_hands(account, field, found.gap(), now))
            })
        };
        self.loops.update(id, |found| found.on_checked(is_handshake));
    }

    /// Forgets what is old, and gives up the loops that are over.
    pub fn tick(&mut self, now: Time) -> Vec<(LoopId, Loop)> {
        self.objects.tick(now);
        self.busiest.tick(&self.objects, now);
        self.loops.tick(now)
    }
}

fn left(history: &History) -> Notes {
    history.links().iter().map(|link| Noted::Left(link.loop_id())).collect()
}

/// Notes a write in its loop of a shape without sides, and reports that if it `is_loop`.
fn record_sideless(
    loops: &mut Loops,
    object: &mut impl Linked,
    shape: Shape,
    sighting: Sighting<'_>,
    is_loop: impl Fn(&Loop) -> bool,
) {
    let (write, key) = (sighting.write, LoopKey::of_write(shape, sighting.write));
    let known = loops.find(&key, object.links());
    let id = known.unwrap_or_else(|| loops.open(shape, sighting.settings.thresholds.gap));
    let is_loop = loops.update(id, |found| {
        write.guarded().take(MAX_FIELDS).for_each(|(_, change)| found.add_field(change.path));
        found.on_write(&key, &sighting, Level::Full, object.link(id));
        let is_loop = is_loop(found);
        // A reported loop ends once it falls below its threshold, although the writes go on.
        if is_loop || found.name().is_none() {
            found.on_alive(write.time);
        }
        is_loop
    });
    if is_loop == Some(true) {
        loops.report(id, write.time);
    }
}
