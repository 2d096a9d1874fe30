//! The sides of one loop: who each is, and what it has done.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use crate::{
    change::{Operation, Outline, User, Write, Writer},
    detect::{Blanks, CountedWrite, Direction, LeadingChange, OpenLoop, Outcome, Shape},
    enforce::{AllowReason, Naming, Ruling, Spared},
    finding::side::{self, Grouping, MAX_PODS, Origin, Party, Wrote},
    meter::{Median, Meter, Share},
    policy::{Glob, NamedBy, Settings},
    time::{Time, millis},
};

/// The sides that a loop counts apart. A finding lists fewer.
const MAX_COUNTED: usize = 64;

/// Writes without an undo after which a side is worth a closer look.
const WRITES_OF_A_REGULAR: u64 = 64;

/// The undo at which `managedFields` is asked who owns the object. Reading that is slow.
const UNDOS_OF_AN_OWNER: u32 = 3;

/// One write in one loop.
#[derive(Clone, Copy)]
pub struct SeenWrite<'a> {
    pub write: &'a Write<'a>,
    pub settings: &'a Settings<'a>,
    pub found: &'a OpenLoop,
    pub turn: &'a CountedWrite,
    pub outcome: Outcome,
    pub max_objects: usize,
}

impl SeenWrite<'_> {
    pub fn direction(&self) -> Direction {
        self.turn
            .lead
            .map_or(Direction::Both, |lead| Direction::of(&self.write.changes[lead.change]))
    }

    pub fn wrote(&self) -> Wrote {
        match self.turn.lead {
            _ if self.write.operation == Operation::Delete => Wrote::Absent,
            _ if self.found.shape() == Shape::NoOp => Wrote::Same,
            Some(lead) if self.write.changes[lead.change].to.is_blank() => Wrote::Absent,
            Some(lead) if !lead.is_new => Wrote::Same,
            _ => Wrote::New,
        }
    }
}

pub fn grouping(found: &OpenLoop) -> Grouping {
    Grouping::of(found.shape(), found.key().accounts().len() == 1)
}

#[derive(Default)]
pub struct Sides(Vec<SideEvidence>);

#[derive(Default)]
pub struct SideEvidence {
    pub user: Arc<str>,
    /// The field manager that its latest write named, or else that `managedFields` gives its
    /// writes.
    manager: Option<Box<str>>,
    credited_manager: Option<String>,
    /// The latest last.
    pods: Vec<Arc<str>>,
    direction: Direction,
    undos: u32,
    /// How long the other side's values stay until this side first tries to undo them.
    reactions: Median<15>,
    /// Which of its undos wrote a new value, and which did that or changed something else.
    new_values: Share,
    changes: Share,
    /// Its latest undo only emptied or removed values.
    empties: bool,
    owns: bool,
    spared: Option<Spared>,
    attempts: u64,
    writes: u64,
    refusals: u64,
    rate: Meter,
    seen: [Time; 2],
    /// Those of the loop's first object, as this side last wrote that. Across objects, sides would
    /// differ for no reason of their own.
    origins: Option<Vec<Origin>>,
    /// The latest ruling on its writes that says something of the loop.
    pub ruling: Option<Ruling>,
}

impl Sides {
    pub fn iter(&self) -> impl Iterator<Item = &SideEvidence> + Clone {
        self.0.iter()
    }

    /// Adds a write to its side. A new side takes the place of the one that acted longest ago.
    pub fn on_write(&mut self, seen: SeenWrite<'_>) -> &mut SideEvidence {
        let writer = seen.write.writer;
        let direction = seen.direction();
        let grouping = grouping(seen.found);
        let is_its = |side: &SideEvidence| {
            *side.user == *writer.user()
                && (!side.user.is_empty() || side.manager.as_deref() == writer.manager())
                && match grouping {
                    Grouping::Account => true,
                    Grouping::Pod => side.pod() == writer.pod(),
                    Grouping::Value => [side.direction, Direction::Both].contains(&direction),
                }
        };
        let at = self.0.iter().position(is_its).unwrap_or_else(|| {
            if self.0.len() == MAX_COUNTED {
                self.0.sort_by_key(|side| Reverse(side.seen[1]));
                self.0.pop();
            }
            let first = [seen.write.time; 2];
            self.0.push(SideEvidence {
                user: writer.user().into(),
                direction,
                seen: first,
                ..SideEvidence::default()
            });
            self.0.len() - 1
        });
        self.0[at].on_write(seen);
        &mut self.0[at]
    }

    pub fn restart_rates(&mut self, now: Time) {
        self.0.iter_mut().for_each(|side| side.rate = Meter::throttled(now));
    }

    pub fn forget_origins(&mut self) {
        self.0.iter_mut().for_each(|side| side.origins = None);
    }

    /// Forgets the sides that have taken no part for `span`. A keeper stays, since it has nothing
    /// to write while its rivals are rejected.
    pub fn forget_absent(&mut self, keepers: &[(Glob, NamedBy)], span: Duration, now: Time) {
        self.0.retain(|side| {
            now.since(side.seen[1]) < span || keepers.iter().any(|(name, _)| side.has_name(name))
        });
    }
}

impl SideEvidence {
    pub fn pod(&self) -> Option<&str> {
        self.pods.last().map(|pod| &**pod)
    }

    pub fn latest_pod(&self) -> Option<Arc<str>> {
        self.pods.last().cloned()
    }

    /// Whether a keeper's name may stand for its account, for one of its pods or for its value.
    fn has_name(&self, name: &Glob) -> bool {
        let pods = self.pods.iter().map(|pod| &**pod);
        Naming::of(name, &self.user, pods, Some(self.direction), true).is_some()
    }

    pub fn last_seen(&self) -> Time {
        self.seen[1]
    }

    pub fn party(&self, grouping: Grouping) -> Party {
        let user =
            User { name: &self.user, uid: None, pod: self.pod(), manager: self.manager.as_deref() };
        Party::new(Writer::new(user), self.direction, grouping)
    }

    fn on_write(&mut self, seen: SeenWrite<'_>) {
        let SeenWrite { write, settings, turn, outcome, .. } = seen;
        self.on_writer(write.writer);
        self.seen[1] = write.time;
        if self.spared != Some(Spared::Deletes) {
            self.spared = Spared::of(write, settings);
        }
        self.attempts += 1;
        self.refusals += u64::from(matches!(outcome, Outcome::WouldRefuse | Outcome::Refused));
        if outcome != Outcome::Refused {
            self.writes += 1;
            self.rate.add(write.time);
        }
        if let Some(lead) = &turn.lead {
            self.direction = self.direction.and(seen.direction());
            self.on_undo(write, lead);
        }
        // Reading `managedFields` is slow, so that is done ever more seldom.
        let is_due = self.attempts.is_power_of_two()
            && (turn.lead.is_some() || self.attempts >= WRITES_OF_A_REGULAR);
        if is_due && self.manager.is_none() && !self.user.is_empty() {
            self.credited_manager = write.credited_manager().or(self.credited_manager.take());
        }
    }

    fn on_undo(&mut self, write: &Write<'_>, lead: &LeadingChange) {
        self.undos = self.undos.saturating_add(1);
        if let Some(stood) = lead.stood {
            self.reactions.add(stood);
        }
        self.new_values.add(lead.is_new);
        self.changes.add(lead.is_new || lead.changes_more);
        self.empties = lead.blanks == Blanks::Empties;
        match lead.is_by_creator {
            Some(is_by_creator) => self.owns = is_by_creator,
            None if self.undos == UNDOS_OF_AN_OWNER => self.owns = write.is_by_its_maker(),
            None => {}
        }
    }

    /// Takes in the ruling on one of its undos.
    pub fn on_ruling(&mut self, ruling: Ruling) {
        match ruling {
            Ruling::Allow(
                AllowReason::NoFight | AllowReason::Retried | AllowReason::OtherChange,
            ) => return,
            Ruling::Allow(AllowReason::Spared(spared)) => self.spared = Some(spared),
            _ => {}
        }
        self.ruling = (ruling != Ruling::Allow(AllowReason::Keeper)).then_some(ruling);
    }

    fn on_writer(&mut self, writer: Writer<'_>) {
        if self.manager.as_deref() != writer.manager() {
            self.manager = writer.manager().map(Into::into);
        }
        if let Some(pod) = writer.pod().filter(|pod| self.pod() != Some(pod)) {
            self.pods.retain(|known| **known != *pod);
            self.pods.push(pod.into());
            self.pods.drain(..self.pods.len().saturating_sub(MAX_PODS));
        }
    }

    pub fn read_origins(&mut self, write: &Write<'_>) {
        if let Some(origins) = write.new.or(write.old).map(Outline::origins) {
            self.origins = Some(origins.into_iter().map(Into::into).collect());
        }
    }

    pub fn finding(&self, shape: Shape, now: Time) -> side::Side {
        let renews = self.new_values.is_at_least_one_in(2);
        side::Side {
            user: (*self.user).into(),
            manager: self.manager.as_deref().or(self.credited_manager.as_deref()).map(Into::into),
            pods: self.pods.iter().map(|pod| (**pod).into()).collect(),
            direction: self.direction,
            wrote: match shape {
                _ if self.empties => Wrote::Absent,
                Shape::Fight | Shape::SelfFight if !renews => Wrote::Same,
                _ => Wrote::New,
            },
            has_new_values: Some(self.changes.is_at_least_one_in(2)),
            attempts: self.attempts,
            writes: self.writes,
            refusals: Some(self.refusals),
            writes_per_minute: self.rate.per_minute(now),
            reaction_ms: self.reactions.get().map(millis),
            owns: self.owns.then_some(true),
            spared: self.spared,
            origins: self.origins.clone(),
            first_seen: self.seen[0],
            last_seen: self.seen[1],
        }
    }
}
