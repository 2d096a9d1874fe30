//! The table of loops: finding a key's loop, making room, and closing the loops that are over.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use lru::LruCache;

use super::{
    key::{Index, LoopKey, MAX_FIELDS, Place, is_short_for},
    one::{Loop, Stored},
};
use crate::{
    detect::link::{Link, LoopId},
    table::table,
    time::Time,
};

/// Reported loops: room for a full set of rows, and for as many again that have none.
const REPORTED: usize = 512;

/// Candidates have places of their own, so that a new loop can always show how bad it is.
const CANDIDATES: usize = 512;

/// The writes a minute that a candidate needs, beyond twice those of a reported loop, to take its
/// place. Two alike would take turns for ever.
const LEAD_TO_TAKE_A_PLACE: u32 = 5;

pub struct Loops {
    open: BTreeMap<LoopId, Loop>,
    last_id: LoopId,
    index: Index,
    names: HashMap<String, LoopId>,
    /// Each with whether it has been turned away for lack of room.
    candidates: LruCache<LoopId, bool>,
    /// While the table is full, the loops that may give up their place, the slowest last.
    spare: Vec<(u32, LoopId)>,
    /// Reported loops that have closed since the last tick.
    closed: Vec<(LoopId, Loop)>,
    /// Loops that went unreported because worse ones had every place.
    overflow: u64,
}

impl Loops {
    pub fn new() -> Self {
        let (open, index, names, spare, closed, overflow) = Default::default();
        let (last_id, candidates) = (LoopId::FIRST, table(CANDIDATES));
        Self { open, last_id, index, names, candidates, spare, closed, overflow }
    }

    pub fn get(&self, id: LoopId) -> Option<&Loop> {
        self.open.get(&id)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (LoopId, &Loop)> {
        self.open.iter().map(|(id, found)| (*id, found))
    }

    pub fn overflow(&self) -> u64 {
        self.overflow
    }

    pub fn named(&self, name: &str) -> Option<(LoopId, &Loop)> {
        let id = *self.names.get(name)?;
        self.get(id).filter(|found| found.name() == Some(name)).map(|found| (id, found))
    }

    /// The loop that an annotation names, perhaps in short.
    pub fn annotated_as(&self, name: &str) -> Option<(LoopId, &Loop)> {
        self.named(name)
            .or_else(|| self.named(self.names.keys().find(|full| is_short_for(name, full))?))
    }

    /// The loops that an object with these links is in, the latest first.
    pub fn linked<'a>(&'a self, links: &'a [Link]) -> impl Iterator<Item = (LoopId, &'a Loop)> {
        links.iter().rev().filter_map(|link| Some((link.loop_id, self.get(link.loop_id)?)))
    }

    /// The loops elsewhere that match `key`.
    fn matching<'a>(&'a self, key: &'a LoopKey) -> impl Iterator<Item = (LoopId, &'a Loop)> {
        let near = self.index.near(key).filter_map(|id| Some((id, self.get(id)?)));
        near.filter(|(_, found)| key.matches(found.key(), Place::Elsewhere))
    }

    /// The loop of a write that has `key`, to an object with these links.
    pub fn find(&self, key: &LoopKey, links: &[Link]) -> Option<LoopId> {
        let here =
            self.linked(links).find(|(_, found)| key.matches(found.key(), Place::SameObject));
        here.or_else(|| self.matching(key).next()).map(|(id, _)| id)
    }

    /// Opens a candidate, if need be in place of the one that has been silent longest.
    pub fn open(&mut self, like: &LoopKey, gap: Duration) -> LoopId {
        self.last_id = self.last_id.next();
        if let Some((stalest, _)) = self.candidates.push(self.last_id, false) {
            self.close(stalest);
        }
        self.open.insert(self.last_id, Loop::new(like.shape(), gap));
        self.last_id
    }

    /// Opens the loop of a fight. If that has many others like it, they all go into this one, and
    /// their writes so far are given beside it.
    pub fn open_fight(&mut self, key: &LoopKey, gap: Duration) -> (LoopId, u32) {
        let like = |is_alike: fn(&LoopKey, &LoopKey) -> bool| {
            let is_part = |id: &LoopId| {
                self.get(*id)
                    .is_some_and(|found| is_alike(key, found.key()) && !found.has_a_decision())
            };
            Some(self.index.near(key).filter(is_part).collect::<BTreeSet<_>>())
                .filter(|all| all.len() + 1 >= MAX_FIELDS)
        };
        let parts =
            like(LoopKey::has_the_rivals_of).or_else(|| like(LoopKey::has_a_side_and_field_of));
        let (id, mut whole, mut writes) = (self.open(key, gap), Loop::new(key.shape(), gap), 0);
        for part in parts.into_iter().flatten() {
            if let Some(found) = self.get(part) {
                whole.absorb(found);
                writes += found.untold_writes();
            }
            self.close(part);
        }
        self.update(id, |found| *found = whole);
        (id, writes)
    }

    fn close(&mut self, id: LoopId) {
        self.candidates.pop(&id);
        let Some(found) = self.open.remove(&id) else { return };
        self.index.remove(id, found.key());
        if found.is_seen() {
            self.closed.push((id, found));
        }
    }

    /// Changes a loop, and keeps it findable by whatever key and name it has afterwards.
    pub fn update<T>(&mut self, id: LoopId, change: impl FnOnce(&mut Loop) -> T) -> Option<T> {
        let found = self.open.get_mut(&id)?;
        let accounts = found.key().accounts().len();
        let result = change(found);
        if found.key().accounts().len() != accounts {
            self.index.add(id, found.key());
        }
        match found.name() {
            None => _ = self.candidates.promote(&id),
            Some(name) if self.names.get(name) == Some(&id) => {}
            Some(name) => {
                self.names.insert(name.into(), id);
                self.candidates.pop(&id);
            }
        }
        Some(result)
    }

    fn reported(&self) -> usize {
        self.open.len() - self.candidates.len()
    }

    /// Reports a candidate, if there is room or it is far worse than the slowest loop that has a place.
    pub fn report(&mut self, id: LoopId, now: Time) {
        if !self.candidates.contains(&id) {
            return;
        }
        if self.reported() < REPORTED || self.make_room(id, now) {
            self.update(id, Loop::report);
        } else if self.candidates.put(id, true) == Some(false) {
            self.overflow += 1;
        }
    }

    fn make_room(&mut self, id: LoopId, now: Time) -> bool {
        let rate = self.open[&id].in_the_last_minute(now);
        let is_slower = |(other, _): &mut (u32, LoopId)| rate >= *other * 2 + LEAD_TO_TAKE_A_PLACE;
        let Some((_, slowest)) = self.spare.pop_if(is_slower) else { return false };
        self.close(slowest);
        self.overflow += 1;
        true
    }

    /// Replaces what the rows say. Each row that matters gets a loop, made from the row if need be.
    pub fn adopt(&mut self, rows: Vec<Stored>, gap: Duration) {
        let mut taken = HashSet::default();
        for stored in rows {
            let id = match self.loop_of(&stored, &taken) {
                Some(id) => id,
                None if stored.matters() && self.reported() < 2 * REPORTED => {
                    self.open(&stored.key, gap)
                }
                None => continue,
            };
            self.update(id, |found| found.on_stored(Some(stored)));
            taken.insert(id);
        }
        let orphans = self.open.iter_mut().filter(|(id, _)| !taken.contains(id));
        orphans.for_each(|(_, found)| found.on_stored(None));
    }

    /// The loop that a row speaks of: one with its name or an alias, or a candidate with its key.
    fn loop_of(&self, stored: &Stored, taken: &HashSet<LoopId>) -> Option<LoopId> {
        let names = stored.aliases.iter().chain([&stored.name]);
        let candidates = self
            .matching(&stored.key)
            .filter(|(_, found)| found.name().is_none() && stored.matters());
        let all = names.filter_map(|name| self.named(name)).chain(candidates);
        let free = all.filter(|(id, _)| !taken.contains(id));
        free.max_by_key(|(_, found)| (found.is_seen(), found.object_count())).map(|(id, _)| id)
    }

    /// Closes the loops that are over, and gives those that had been reported.
    pub fn tick(&mut self, now: Time) -> Vec<(LoopId, Loop)> {
        let over = self.iter().filter(|(_, found)| found.is_over(now)).map(|(id, _)| id);
        over.collect::<Vec<_>>().into_iter().for_each(|id| self.close(id));
        self.names.retain(|name, id| self.open.get(id).and_then(Loop::name) == Some(name));

        self.spare.clear();
        if self.reported() >= REPORTED {
            let spare = self.open.iter().filter(|(_, found)| found.may_make_room());
            self.spare.extend(spare.map(|(id, found)| (found.in_the_last_minute(now), *id)));
            self.spare.sort_by(|a, b| b.cmp(a));
        }
        std::mem::take(&mut self.closed)
    }
}
