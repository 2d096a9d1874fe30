//! Which loop a write belongs to, and when that loop begins and ends.

mod key;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use foldhash::{HashMap, HashSet};

use self::key::Index;
pub use self::key::{LoopKey, MAX_FIELDS, Place, fnv, is_short_for, loop_name, name_for_tenant};
use super::{
    objects::Name,
    shapes::{Level, LoopId, Membership, ObjectCounts, Shape, Spread},
};
use crate::{
    change::{FieldId, ObjectId, Path, Write},
    meter::{IdleTimer, Window},
    policy::Glob,
    table::Lru,
    time::{MINUTE, Time},
};

/// Reported loops: room for a full set of WriteLoops, and for as many again that have none.
const REPORTED: usize = 512;

/// Candidates have places of their own, so that a new loop can always show how bad it is.
const CANDIDATES: usize = 512;

/// The writes a minute that a candidate needs, beyond twice those of a reported loop, to take its
/// place. Two alike would take turns for ever.
const LEAD_TO_TAKE_A_PLACE: u32 = 5;

#[derive(Default)]
pub struct OpenLoops {
    open: BTreeMap<LoopId, OpenLoop>,
    last_id: LoopId,
    index: Index,
    names: HashMap<String, LoopId>,
    /// Each with whether it has been turned away for lack of room.
    candidates: Lru<LoopId, bool, CANDIDATES>,
    /// While the table is full, the loops that may give up their place, the slowest last.
    spare: Vec<(u32, LoopId)>,
    /// Reported loops that have closed since the last tick.
    closed: Vec<(LoopId, OpenLoop)>,
    /// Loops that went unreported because worse ones had every place.
    overflow: u64,
}

impl OpenLoops {
    pub fn get(&self, id: LoopId) -> Option<&OpenLoop> {
        self.open.get(&id)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (LoopId, &OpenLoop)> {
        self.open.iter().map(|(id, found)| (*id, found))
    }

    pub fn overflow(&self) -> u64 {
        self.overflow
    }

    pub fn named(&self, name: &str) -> Option<(LoopId, &OpenLoop)> {
        let id = *self.names.get(name)?;
        self.get(id).filter(|found| found.name() == Some(name)).map(|found| (id, found))
    }

    /// The loop that an annotation names, perhaps in short.
    pub fn annotated_as(&self, name: &str) -> Option<(LoopId, &OpenLoop)> {
        self.named(name)
            .or_else(|| self.named(self.names.keys().find(|full| is_short_for(name, full))?))
    }

    /// The loops that an object with these links is in, the latest first.
    pub fn linked<'a>(
        &'a self,
        links: &'a [Membership],
    ) -> impl Iterator<Item = (LoopId, &'a OpenLoop)> {
        links.iter().rev().filter_map(|link| Some((link.loop_id, self.get(link.loop_id)?)))
    }

    /// The loops elsewhere that match `key`.
    fn matching<'a>(&'a self, key: &'a LoopKey) -> impl Iterator<Item = (LoopId, &'a OpenLoop)> {
        let near = self.index.near(key).filter_map(|id| Some((id, self.get(id)?)));
        near.filter(|(_, found)| key.matches(found.key(), Place::Elsewhere))
    }

    /// The loop of a write that has `key`, to an object with these links.
    pub fn find(&self, key: &LoopKey, links: &[Membership]) -> Option<LoopId> {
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
        self.open.insert(self.last_id, OpenLoop::new(like.shape(), gap));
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
        let id = self.open(key, gap);
        let mut whole = OpenLoop::new(key.shape(), gap);
        let mut writes = 0;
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
    pub fn update<T>(&mut self, id: LoopId, change: impl FnOnce(&mut OpenLoop) -> T) -> Option<T> {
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

    /// Reports a candidate, if there is room or it is far worse than the slowest loop that has a
    /// place.
    pub fn report(&mut self, id: LoopId, now: Time) {
        if !self.candidates.contains(&id) {
            return;
        }
        if self.reported() < REPORTED || self.make_room(id, now) {
            self.update(id, OpenLoop::report);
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

    /// Replaces what the WriteLoops say. Each WriteLoop that matters gets a loop, made from the
    /// WriteLoop if need be.
    pub fn adopt(&mut self, write_loops: Vec<AdoptedLoop>, gap: Duration) {
        let mut taken = HashSet::default();
        for stored in write_loops {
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

    /// The loop that a WriteLoop speaks of: one with its name or an alias, or a candidate with its
    /// key.
    fn loop_of(&self, stored: &AdoptedLoop, taken: &HashSet<LoopId>) -> Option<LoopId> {
        let names = stored.aliases.iter().chain([&stored.name]);
        let candidates = self
            .matching(&stored.key)
            .filter(|(_, found)| found.name().is_none() && stored.matters());
        let all = names.filter_map(|name| self.named(name)).chain(candidates);
        let free = all.filter(|(id, _)| !taken.contains(id));
        free.max_by_key(|(_, found)| (found.is_seen(), found.object_count())).map(|(id, _)| id)
    }

    /// Closes the loops that are over, and gives those that had been reported.
    pub fn tick(&mut self, now: Time) -> Vec<(LoopId, OpenLoop)> {
        let over = self.iter().filter(|(_, found)| found.is_over(now)).map(|(id, _)| id);
        over.collect::<Vec<_>>().into_iter().for_each(|id| self.close(id));
        self.names.retain(|name, id| self.open.get(id).and_then(OpenLoop::name) == Some(name));

        self.spare.clear();
        if self.reported() >= REPORTED {
            let spare = self.open.iter().filter(|(_, found)| found.may_make_room());
            self.spare.extend(spare.map(|(id, found)| (found.in_the_last_minute(now), *id)));
            self.spare.sort_by(|a, b| b.cmp(a));
        }
        std::mem::take(&mut self.closed)
    }
}

#[derive(Default)]
pub struct OpenLoop {
    key: LoopKey,
    /// The names of the key's fields, and of its accounts as far as they have written.
    paths: Vec<String>,
    accounts: Vec<Box<str>>,
    /// `None` while there is too little of it to speak of.
    name: Option<String>,
    objects: ObjectCounts,
    first_write: Option<Time>,
    writes: u64,
    last_minute: Window,
    /// The writes that keep it going, and the longest `gap` of their policies.
    idle: IdleTimer,
    gap: Duration,
    /// Its last write was rejected, and a rejected client may wait 1,000 s whatever the loop's pace
    /// was.
    awaits_a_writer: bool,
    stored: Option<AdoptedLoop>,
}

impl OpenLoop {
    fn new(shape: Shape, gap: Duration) -> Self {
        let key = LoopKey::new(shape, [], []);
        Self { key, objects: ObjectCounts::new(gap), gap, ..Self::default() }
    }

    pub fn key(&self) -> &LoopKey {
        &self.key
    }

    pub fn shape(&self) -> Shape {
        self.key.shape()
    }

    pub fn paths(&self) -> &[String] {
        &self.paths
    }

    /// `None` until it is reported.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// What its WriteLoop says.
    pub fn stored(&self) -> Option<&AdoptedLoop> {
        self.stored.as_ref()
    }

    pub fn decision(&self) -> Option<&Decided> {
        self.stored()?.decision.as_ref()
    }

    /// All the objects that it has ever had.
    pub fn object_count(&self) -> u64 {
        self.objects.total()
    }

    pub fn has_field(&self, field: FieldId) -> bool {
        self.key.fields().contains(&field)
    }

    pub fn has_writer(&self, write: &Write<'_>) -> bool {
        self.key.accounts().contains(&write.writer.account())
    }

    /// Whether it is reported, and writes of it have been seen and not just a WriteLoop.
    pub fn is_seen(&self) -> bool {
        self.name.is_some() && self.has_writes()
    }

    pub fn has_writes(&self) -> bool {
        self.first_write.is_some()
    }

    pub(super) fn awaits_a_writer(&self) -> bool {
        self.awaits_a_writer
    }

    /// The longest that its objects have lately been left alone.
    pub fn pause(&self) -> Duration {
        self.idle.pause()
    }

    pub fn in_the_last_minute(&self, now: Time) -> u32 {
        self.last_minute.count(MINUTE, now.stamp())
    }

    pub fn spread(&self, now: Time) -> Spread {
        Spread {
            some: self.objects.at_least(Level::Some),
            full: self.objects.at_least(Level::Full),
            writes: self.writes,
            in_a_minute: self.in_the_last_minute(now),
            life: now.since(self.first_write.unwrap_or(now)),
        }
    }

    /// One that is only known from a WriteLoop stays for as long as that matters.
    fn is_over(&self, now: Time) -> bool {
        match (self.first_write, &self.name) {
            (None, _) => !self.stored().is_some_and(AdoptedLoop::matters),
            (Some(_), Some(_)) if !self.awaits_a_writer => self.idle.is_quiet(self.gap, now),
            (Some(_), _) => now.since(self.idle.last()) >= self.gap,
        }
    }

    /// Whether a worse loop may have its place. Our rejections may be what makes it slow.
    fn may_make_room(&self) -> bool {
        self.is_seen() && !self.awaits_a_writer && !self.has_a_decision()
    }

    pub(super) fn add_field(&mut self, path: Path<'_>) {
        if self.key.add_field(FieldId::of(path)) {
            self.paths.push(path.to_string());
        }
    }

    pub(super) fn add_account(&mut self, name: &Name) {
        if self.key.add_account(name.writer().account()) {
            self.accounts.push(name.account().into());
        }
    }

    /// Takes in a write, after which its object shows `level` of the pattern.
    pub(super) fn on_write(&mut self, link: &mut Membership, level: Level, now: Time) {
        self.objects.count(link, level, now);
        self.first_write.get_or_insert(now);
        self.writes += 1;
        self.last_minute.add(MINUTE, now.stamp());
    }

    /// Takes in a write that keeps it going, `pause` after the last on its object.
    pub(super) fn keep_alive(&mut self, pause: Duration, gap: Duration, now: Time) {
        // A pause after a rejection is of our own making.
        self.idle.reset(if self.awaits_a_writer { self.pause() } else { pause }, now);
        self.gap = self.gap.max(gap);
    }

    /// Takes in what became of a write against one of its sides.
    pub(super) fn on_ruled(&mut self, is_refused: bool) {
        self.awaits_a_writer = is_refused;
    }

    /// Takes over the fields and accounts of a fight that has turned out to be part of this one.
    fn absorb(&mut self, part: &Self) {
        part.paths.iter().for_each(|path| self.add_field(Path::parse(path)));
        part.key.accounts().iter().for_each(|account| _ = self.key.add_account(*account));
        self.accounts.extend_from_slice(&part.accounts);
    }

    /// Its writes, if no finding has told of them. Each object's first undo came before the loop.
    fn untold_writes(&self) -> u32 {
        if self.name.is_none() { (self.writes + self.object_count()) as u32 } else { 0 }
    }

    /// Its name as the client of `write` may be told it.
    pub fn name_for(&self, write: &Write<'_>) -> Option<String> {
        let fields = write.changes.iter().map(|change| change.path());
        Some(name_for_tenant(self.name()?, self.shape(), fields, [write.writer.user()]))
    }

    fn has_a_decision(&self) -> bool {
        self.decision().is_some()
    }

    fn report(&mut self) {
        let natural =
            || loop_name(self.key.shape(), &self.paths, self.accounts.iter().map(|name| &**name));
        self.name.get_or_insert_with(natural);
    }

    /// Takes in what its WriteLoop says, or that it has none.
    fn on_stored(&mut self, stored: Option<AdoptedLoop>) {
        if let Some(stored) = &stored {
            self.name = Some(stored.name.clone());
            stored.paths.iter().for_each(|path| self.add_field(Path::parse(path)));
            stored.key.accounts().iter().for_each(|account| _ = self.key.add_account(*account));
        }
        self.stored = stored;
    }
}

pub struct AdoptedLoop {
    /// The loop's name from here on, and the others that it has gone by.
    pub name: String,
    pub aliases: Vec<String>,
    pub key: LoopKey,
    /// The names of the key's fields.
    pub paths: Vec<String>,
    /// The objects that it lists, by name.
    pub objects: Vec<ObjectId>,
    pub is_active: bool,
    /// Its stored and its rejected writes.
    pub per_minute: f64,
    /// The latest decision on it. The policy applies that; this is for showing it.
    pub decision: Option<Decided>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decided {
    Allow,
    Keep(Glob),
}

impl AdoptedLoop {
    /// Whether its loop is needed although no write of it may have been seen.
    pub fn matters(&self) -> bool {
        self.is_active || self.decision.is_some()
    }
}
