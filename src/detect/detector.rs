//! Takes one write through the histories and the loops.

use std::time::Duration;

use smallvec::SmallVec;

use super::{
    accounts::Accounts,
    busiest::{Busiest, Usage},
    census::{Link, Linked, LoopId},
    history::{History, Meaning, Pattern, Reading, Sequence, Track, Undos},
    loops::{Loop, LoopKey, Loops, Outcome, Reaction, SideId, Sighting},
    objects::Objects,
    observation::{Handling, Noted, Observation, Progress, Taken},
    peers::{Held, Peers},
    shapes::{self, Load, Shape, Speed},
    sideless::{self, Deleted},
};
use crate::{
    policy::{Policy, Settings},
    time::Time,
    write::{Keys, Operation, Write},
};

/// Undos on one object at which it is in a fight. One undo is an everyday rollback.
const UNDOS_OF_A_FIGHT: u32 = 2;

pub struct Detector {
    objects: Objects,
    deleted: Deleted,
    accounts: Accounts,
    busiest: Busiest,
    loops: Loops,
}

type Notes = SmallVec<[Noted; 2]>;

impl Detector {
    pub fn new(keys: Keys, policy: &Policy) -> Self {
        Self {
            objects: Objects::new(policy),
            deleted: Deleted::new(keys),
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

    pub fn on_refusals_start(&mut self, id: LoopId, now: Time) {
        self.loops.update(id, |found| found.on_refusals_start(now));
    }

    /// The loop that tells of this writer's writes over a limit.
    pub fn limited_loop(&self, write: &Write<'_>) -> Option<&Loop> {
        self.loops.get(self.accounts.limited(write.writer_id.account)?)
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
            let links = self.deleted.links(write).filter(|_| !write.is_exempt);
            seen.subject = links.and_then(|links| self.joined(Shape::Recreate, write, links));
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
        let shape = if write.changes.is_empty() { Shape::NoOp } else { Shape::Churn };
        let fight = seen.loops.iter().flatten().next().copied();
        seen.subject = fight.or_else(|| self.joined(shape, write, links));
        seen.brings_news = history.brings_news(write, &seen.readings);
        let link = links.iter().find(|link| Some(link.loop_id()) == fight);
        seen.has_fought = link.is_some_and(|link| {
            link.turns(settings.thresholds.gap, write.time) >= UNDOS_OF_A_FIGHT
        });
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
        handling: Handling,
    ) -> Notes {
        let outcome = handling.outcome;
        if seen.progress == Progress::Overtaken {
            return Notes::new();
        }
        if seen.progress == Progress::New && outcome != Outcome::Refused {
            self.accounts.on_write(write, seen.undoes());
        }
        let sighting =
            Sighting { write, settings, outcome, lead: None, stood: None, brings_news: None };
        if write.is_live_update() {
            return self.record_update(sighting, seen, handling);
        }
        if write.operation == Operation::Create
            && !write.is_exempt
            && self.deleted.links(write).is_none()
        {
            let span = self.accounts.on_create(write, settings.thresholds.creates_per_second);
            sideless::on_new_name(&mut self.loops, sighting, span);
        } else if write.operation != Operation::Update && !write.is_exempt {
            self.deleted.on_write(&mut self.loops, sighting);
        }
        if write.operation == Operation::Create {
            return Notes::new();
        }
        self.objects.forget(write.object_id.status());
        self.objects.forget(write.object_id).as_ref().map(left).unwrap_or_default()
    }

    fn record_update(
        &mut self,
        sighting: Sighting<'_>,
        seen: &Observation,
        handling: Handling,
    ) -> Notes {
        let Sighting { write, outcome, .. } = sighting;
        let history = self.objects.on_update(write.object_id, write.time);
        let is_counted = seen.progress == Progress::New && outcome != Outcome::Refused;
        let updates = is_counted.then(|| history.count_update(write));
        updates.inspect(|&updates| self.busiest.on_update(write, updates));
        let mut notes =
            if history.drop_exempt_fields(write) { left(history) } else { Notes::new() };
        if !write.changes.is_empty() {
            notes.extend(
                self.record_changes(sighting, seen, handling.is_held).into_iter().map(Noted::Turn),
            );
        }

        let (loops, account) = (&mut self.loops, write.writer_id.account);
        let Some(history) = self.objects.get_mut(write.object_id) else { return notes };
        let is_in_a_fight =
            seen.in_loops().any(|(_, id)| loops.get(id).is_some_and(Loop::is_actionable));
        let taken = if handling.is_over_limit && !is_in_a_fight {
            let taken =
                sideless::on_over_limit(loops, history, sighting, self.accounts.limited(account));
            taken.inspect(|taken| self.accounts.on_limited(account, taken.id))
        } else if write.is_exempt || sighting.settings.exempt_alone || seen.undoes() {
            None
        } else if write.changes.is_empty() {
            sideless::on_no_op(loops, history, sighting, updates)
        } else {
            sideless::on_rewrite(loops, history, sighting, updates, seen.subject)
        };
        notes.extend(taken.map(Noted::Turn));
        notes
    }

    /// Moves the tracks on, and notes each undo in its loop.
    fn record_changes(
        &mut self,
        sighting: Sighting<'_>,
        seen: &Observation,
        is_held: bool,
    ) -> SmallVec<[Taken; 2]> {
        let Sighting { write, settings, outcome, .. } = sighting;
        let field = |reading: &Reading| write.changes[reading.change].field;
        let Some(history) = self.objects.get_mut(write.object_id) else { return SmallVec::new() };
        let stood = |(reading, id): (&Reading, &Option<LoopId>)| {
            let found = id.and_then(|id| self.loops.get(id));
            found.is_none_or(|found| found.is_timed_by(write.object.uid, is_held)).then_some(())?;
            let vantage = found.map(Loop::vantage);
            history.track(field(reading))?.stood(write, reading, vantage.unwrap_or_default())
        };
        let stood: SmallVec<[Option<Duration>; 4]> =
            seen.readings.iter().zip(&seen.loops).map(stood).collect();
        if outcome == Outcome::Refused {
            history.on_refused(write, &seen.readings, &settings.thresholds);
        } else {
            history.on_let_through(write, &seen.readings, &settings.thresholds);
        }

        let mut turns = SmallVec::<[(LoopId, &Reading, Undos, SideId); 2]>::new();
        for (index, reading) in seen.readings.iter().enumerate() {
            let is_retry = reading.sequence == Sequence::Retry;
            // What moves on beside an undo is a stamp.
            let is_step = reading.meaning == Meaning::MovesOn && !is_retry && !seen.undoes();
            if is_step && reading.pattern == Pattern::Handshake {
                self.accounts.on_handshake(write.writer_id.account, field(reading), write.time);
            }
            let key = LoopKey::of_change(write, reading)
                .filter(|key| !(settings.exempt_alone && key.shape() == Shape::SelfFight))
                .filter(|_| !is_retry || outcome == Outcome::Refused);
            let (Some(key), Some(track)) = (key, history.track(field(reading))) else { continue };
            let undos = track.undos(write.time.stamp());
            // Fields that the same rivals undo in one write are one loop.
            let mut others =
                turns.iter().map(|&(id, other, ..)| (other, id)).chain(seen.in_loops());
            let alongside = others.find(|(other, _)| other.goes_with(reading)).map(|(_, id)| id);
            let is_evident = reading.is_undo() && undos.count >= UNDOS_OF_A_FIGHT;
            let new = || is_evident.then(|| self.loops.open(key.shape(), settings.thresholds.gap));
            let Some(id) = seen.loops[index].or(alongside).or_else(new) else { continue };
            let is_lead = turns.iter().all(|(other, ..)| *other != id);
            let side = self.loops.update(id, |found| {
                if is_evident {
                    found.add_field(write.changes[reading.change].path());
                }
                let sighting = Sighting {
                    lead: Some(reading),
                    stood: stood[index].map(|stood| Reaction::new(stood, undos.has_gaps)),
                    // In a fight's first rounds on an object, every value is new.
                    brings_news: (undos.count > UNDOS_OF_A_FIGHT).then_some(seen.brings_news),
                    ..sighting
                };
                is_lead.then(|| found.on_undo(&key, &sighting, undos, history.link(id)))
            });
            turns.extend(side.flatten().map(|side| (id, reading, undos, side)));
        }
        let conclude = |(id, _, undos, side)| {
            Some(Taken { id, side, load: self.conclude(id, undos, sighting)? })
        };
        turns.into_iter().filter_map(conclude).collect()
    }

    /// Reports a fight or self-fight if the evidence now goes that far, and weighs its load.
    fn conclude(&mut self, id: LoopId, undos: Undos, sighting: Sighting<'_>) -> Option<Load> {
        let (thresholds, now) = (&sighting.settings.thresholds, sighting.write.time);
        self.check_for_handshake(id, now);
        let found = self.loops.get(id)?;
        let spread = found.spread(now);
        let load = Load {
            speed: shapes::speed(found.shape(), undos, thresholds),
            carries_news: undos.carry_news,
            is_wide: found.shape() == Shape::Fight && shapes::is_wide(spread, thresholds),
        };
        let is_loop = match found.shape() {
            Shape::Fight => shapes::is_fight(undos, spread, thresholds),
            _ => shapes::is_self_fight(undos, spread, thresholds),
        };
        if is_loop || load.speed > Speed::Slow || found.name().is_some() {
            self.loops.report(id, now);
        }
        Some(load)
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
