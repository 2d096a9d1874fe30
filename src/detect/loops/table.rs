//! The table of loops: finding a write's loop, and closing those that are over.

use std::{collections::BTreeMap, time::Duration};

use super::{key::MAX_FIELDS, one::Loop, sighting::Sighting};
use crate::{
    detect::{
        census::{Level, Link, LoopId},
        history::{Reading, Undos},
        peers::{Currency, Peers},
        shapes::Shape,
    },
    time::Time,
    write::{Path, Write},
};

/// Room for a full set of rows, and for as many candidates again.
const CAPACITY: usize = 512;

#[derive(Default)]
pub struct Loops {
    open: BTreeMap<LoopId, Loop>,
    last_id: LoopId,
    /// Patterns that were not followed because every place held a reported loop.
    overflow: u64,
}

impl Loops {
    pub fn get(&self, id: LoopId) -> Option<&Loop> {
        self.open.get(&id)
    }

    pub fn get_mut(&mut self, id: LoopId) -> Option<&mut Loop> {
        self.open.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (LoopId, &Loop)> {
        self.open.iter().map(|(id, found)| (*id, found))
    }

    pub fn overflow(&self) -> u64 {
        self.overflow
    }

    pub fn named(&self, name: &str) -> Option<(LoopId, &Loop)> {
        self.iter().find(|(_, found)| found.name() == Some(name))
    }

    /// The loops that an object with these links is in, the latest first.
    pub fn linked<'a>(&'a self, links: &'a [Link]) -> impl Iterator<Item = (LoopId, &'a Loop)> {
        links.iter().rev().filter_map(|link| Some((link.loop_id(), self.get(link.loop_id())?)))
    }

    /// The loop that an undo belongs to: the one with this field, this writer and this rival.
    pub fn of_undo(
        &self,
        shape: Shape,
        write: &Write<'_>,
        reading: &Reading,
        links: &[Link],
    ) -> Option<LoopId> {
        let field = write.changes[reading.change].field;
        let matches =
            self.iter().filter(|(_, found)| found.shape() == shape && found.has_field(field));
        let scored = matches.filter_map(|(id, found)| {
            let is_linked = links.iter().any(|link| link.loop_id() == id);
            let is_member = found.has_writer(write);
            let meets_rival = reading.rivals.iter().any(|r| found.key().accounts().contains(r));
            let fits = match (is_member, meets_rival) {
                (true, true) => true,
                (true, false) => reading.rivals.is_empty() || (is_linked && found.is_suspected()),
                (false, true) => is_linked,
                (false, false) => false,
            };
            fits.then_some(((!found.is_suspected(), is_member && meets_rival, is_linked), id))
        });
        scored.max().map(|(_, id)| id)
    }

    /// The loop of this shape in which both the object and the writer already are.
    pub fn of_member(&self, shape: Shape, write: &Write<'_>, links: &[Link]) -> Option<LoopId> {
        let mut linked = self.linked(links);
        linked
            .find(|(_, found)| found.shape() == shape && found.has_writer(write))
            .map(|(id, _)| id)
    }

    /// The loop of a shape without sides: the object's own, this writer's on other objects, or a
    /// new one.
    pub fn of_writer(
        &mut self,
        shape: Shape,
        sighting: &Sighting<'_>,
        links: &[Link],
    ) -> Option<LoopId> {
        let write = sighting.write;
        let same_work = |found: &Loop| {
            found.has_writer(write)
                && (shape != Shape::Churn || write.guarded().any(|(_, c)| found.has_field(c.field)))
        };
        let mut all = self.linked(links).chain(self.iter().filter(|(_, found)| same_work(found)));
        let known = all.find(|(_, found)| found.shape() == shape).map(|(id, _)| id);
        drop(all);
        known.or_else(|| self.open(shape, sighting.settings.thresholds.gap))
    }

    pub fn open(&mut self, shape: Shape, gap: Duration) -> Option<LoopId> {
        if self.open.len() >= CAPACITY {
            let candidates = self.iter().filter(|(_, found)| found.name().is_none());
            let Some((stalest, _)) = candidates.min_by_key(|(_, found)| found.alive()) else {
                self.overflow += 1;
                return None;
            };
            self.open.remove(&stalest);
        }
        self.last_id = self.last_id.next();
        self.open.insert(self.last_id, Loop::new(shape, gap));
        Some(self.last_id)
    }

    pub fn add_field(&mut self, id: LoopId, path: Path<'_>) {
        self.get_mut(id).into_iter().for_each(|found| found.add_field(path));
    }

    pub fn on_undo(&mut self, id: LoopId, sighting: &Sighting<'_>, undos: Undos, link: &mut Link) {
        self.get_mut(id).into_iter().for_each(|found| found.on_undo(sighting, undos, link));
    }

    /// Notes a write in a loop without sides, and reports that if it `is_loop`.
    pub fn on_write(
        &mut self,
        id: LoopId,
        sighting: &Sighting<'_>,
        link: &mut Link,
        is_loop: impl Fn(&Loop) -> bool,
    ) {
        let Some(found) = self.get_mut(id) else { return };
        let now = sighting.write.time;
        sighting
            .write
            .guarded()
            .take(MAX_FIELDS)
            .for_each(|(_, change)| found.add_field(change.path));
        found.on_write(sighting, Level::Full, link);
        if is_loop(found) {
            found.on_evident(now);
        } else if found.name().is_some() {
            return;
        }
        found.on_alive(now);
    }

    pub fn report(&mut self, id: LoopId, now: Time) {
        self.get_mut(id).into_iter().for_each(|found| found.on_evident(now));
    }

    pub fn forget_peers(&mut self) {
        self.open.values_mut().for_each(Loop::forget_peers);
    }

    /// Clears what is left of rows that are gone.
    pub fn settle_peers(&mut self) {
        self.open
            .values_mut()
            .filter(|found| found.peers().is_none())
            .for_each(|found| found.on_peers(None));
    }

    /// Gives a row to its loop. `links` are those of the row's samples.
    pub fn adopt(&mut self, peers: Peers, links: &[Link], gap: Duration) -> Option<LoopId> {
        let is_named = |found: &Loop| {
            found
                .name()
                .is_some_and(|name| name == peers.name || peers.aliases.iter().any(|a| a == name))
        };
        let is_candidate = |id: LoopId, found: &Loop| {
            let (ours, fields) = (found.key().accounts(), peers.key.fields());
            let common =
                ours.iter().filter(|account| peers.key.accounts().contains(account)).count();
            let on_a_sample =
                peers.currency != Currency::Ended && links.iter().any(|link| link.loop_id() == id);
            peers.matters()
                && found.name().is_none()
                && found.shape() == peers.key.shape()
                && (fields.is_empty() || fields.iter().any(|field| found.has_field(*field)))
                && (common == ours.len()
                    || (on_a_sample && (found.is_suspected() || peers.is_suspected || common > 0)))
        };
        let free = self.iter().filter(|(_, found)| found.peers().is_none());
        let mut same: Vec<_> =
            free.filter(|(id, found)| is_named(found) || is_candidate(*id, found)).collect();
        same.sort_by_key(|(_, found)| {
            let seen = found.sides().iter().filter(|side| side.own_conduct().is_some());
            (seen.count(), found.evidence().counts().writes)
        });
        let mut ids: Vec<_> = same.into_iter().map(|(id, _)| id).collect();
        let id =
            ids.pop().or_else(|| peers.matters().then(|| self.open(peers.key.shape(), gap))?)?;
        ids.iter().for_each(|duplicate| drop(self.open.remove(duplicate)));
        self.get_mut(id)?.on_peers(Some(peers));
        Some(id)
    }

    /// Closes the loops that are over, and gives those of which this replica has something to say.
    pub fn tick(&mut self, now: Time) -> Vec<(LoopId, Loop)> {
        self.drop_halves();
        let over = self.open.extract_if(.., |_, found| {
            found.drop_absentees();
            found.is_quiet(now)
                && found.live_peers().is_none()
                && (found.is_witnessed() || !found.peers().is_some_and(Peers::is_steered))
        });
        over.filter(|(_, found)| found.is_witnessed()).collect()
    }

    /// Drops each one-sided loop whose writer and field have turned up in a whole fight.
    fn drop_halves(&mut self) {
        let is_part_of = |half: &Loop, whole: &Loop| {
            whole.shape().has_sides()
                && !whole.is_suspected()
                && (whole.name().is_some() || half.name().is_none())
                && half.key().accounts().iter().all(|a| whole.key().accounts().contains(a))
                && half.key().fields().iter().any(|field| whole.has_field(*field))
        };
        let halves =
            self.iter().filter(|(_, found)| found.is_suspected() && found.peers().is_none());
        let halves =
            halves.filter(|(_, half)| self.iter().any(|(_, whole)| is_part_of(half, whole)));
        for id in halves.map(|(id, _)| id).collect::<Vec<_>>() {
            self.open.remove(&id);
        }
    }
}
