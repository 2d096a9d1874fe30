//! One loop, or what may become one, and what its WriteLoop says of it.

use std::time::Duration;

use super::key::{LoopKey, loop_name, name_for_tenant};
use crate::{
    detect::{
        link::{Level, Link, ObjectCounts},
        objects::Name,
        shapes::{Shape, Spread},
    },
    meter::{Pulse, Window},
    policy::Glob,
    time::{MINUTE, Time},
    write::{AccountId, FieldId, ObjectId, Path, Write},
};

pub struct Loop {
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
    pulse: Pulse,
    gap: Duration,
    /// Its last write was refused, and a refused client may wait 1,000 s whatever the loop's pace was.
    awaits_a_writer: bool,
    stored: Option<Stored>,
}

impl Loop {
    pub(super) fn new(shape: Shape, gap: Duration) -> Self {
        Self {
            key: LoopKey::new(shape, [], []),
            paths: Vec::new(),
            accounts: Vec::new(),
            name: None,
            objects: ObjectCounts::new(gap),
            first_write: None,
            writes: 0,
            last_minute: Window::default(),
            pulse: Pulse::default(),
            gap,
            awaits_a_writer: false,
            stored: None,
        }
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
    pub fn stored(&self) -> Option<&Stored> {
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
        self.key.accounts().contains(&AccountId::named(write.writer.user(), write.writer.manager()))
    }

    /// Whether it is reported, and writes of it have been seen and not just a row.
    pub fn is_seen(&self) -> bool {
        self.name.is_some() && self.has_writes()
    }

    pub fn has_writes(&self) -> bool {
        self.first_write.is_some()
    }

    pub(in crate::detect) fn awaits_a_writer(&self) -> bool {
        self.awaits_a_writer
    }

    /// The longest that its objects have lately been left alone.
    pub fn pause(&self) -> Duration {
        self.pulse.pause()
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

    /// One that is only known from a row stays for as long as that matters.
    pub(super) fn is_over(&self, now: Time) -> bool {
        match (self.first_write, &self.name) {
            (None, _) => !self.stored().is_some_and(Stored::matters),
            (Some(_), Some(_)) if !self.awaits_a_writer => self.pulse.is_quiet(self.gap, now),
            (Some(_), _) => now.since(self.pulse.last()) >= self.gap,
        }
    }

    /// Whether a worse loop may have its place. Our refusals may be what makes it slow.
    pub(super) fn may_make_room(&self) -> bool {
        self.is_seen() && !self.awaits_a_writer && !self.has_a_decision()
    }

    pub(in crate::detect) fn add_field(&mut self, path: Path<'_>) {
        if self.key.add_field(FieldId::of(path)) {
            self.paths.push(path.to_string());
        }
    }

    pub(in crate::detect) fn add_account(&mut self, name: &Name) {
        if self.key.add_account(name.account_id()) {
            self.accounts.push(name.account().into());
        }
    }

    /// Takes in a write, after which its object shows `level` of the pattern.
    pub(in crate::detect) fn on_write(&mut self, link: &mut Link, level: Level, now: Time) {
        self.objects.count(link, level, now);
        self.first_write.get_or_insert(now);
        self.writes += 1;
        self.last_minute.add(MINUTE, now.stamp());
    }

    /// Takes in a write that keeps it going, `pause` after the last on its object.
    pub(in crate::detect) fn keep_alive(&mut self, pause: Duration, gap: Duration, now: Time) {
        // A pause after a refusal is of our own making.
        self.pulse.beat(if self.awaits_a_writer { self.pause() } else { pause }, now);
        self.gap = self.gap.max(gap);
    }

    /// Takes in what became of a write against one of its sides.
    pub(in crate::detect) fn on_ruled(&mut self, is_refused: bool) {
        self.awaits_a_writer = is_refused;
    }

    /// Takes over the fields and accounts of a fight that has turned out to be part of this one.
    pub(super) fn absorb(&mut self, part: &Self) {
        part.paths.iter().for_each(|path| self.add_field(Path::parse(path)));
        part.key.accounts().iter().for_each(|account| _ = self.key.add_account(*account));
        self.accounts.extend_from_slice(&part.accounts);
    }

    /// Its writes, if no finding has told of them. Each object's first undo came before the loop.
    pub(super) fn untold_writes(&self) -> u32 {
        if self.name.is_none() { (self.writes + self.object_count()) as u32 } else { 0 }
    }

    /// Its name as the client of `write` may be told it.
    pub fn name_for(&self, write: &Write<'_>) -> Option<String> {
        let fields = write.changes.iter().map(|change| change.path());
        Some(name_for_tenant(self.name()?, self.shape(), fields, [write.writer.user()]))
    }

    pub(super) fn has_a_decision(&self) -> bool {
        self.decision().is_some()
    }

    pub(super) fn report(&mut self) {
        let natural =
            || loop_name(self.key.shape(), &self.paths, self.accounts.iter().map(|name| &**name));
        self.name.get_or_insert_with(natural);
    }

    /// Takes in what its row says, or that it has none.
    pub(super) fn on_stored(&mut self, stored: Option<Stored>) {
        if let Some(stored) = &stored {
            self.name = Some(stored.name.clone());
            stored.paths.iter().for_each(|path| self.add_field(Path::parse(path)));
            stored.key.accounts().iter().for_each(|account| _ = self.key.add_account(*account));
        }
        self.stored = stored;
    }
}

pub struct Stored {
    /// The loop's name from here on, and the others that it has gone by.
    pub name: String,
    pub aliases: Vec<String>,
    pub key: LoopKey,
    /// The names of the key's fields.
    pub paths: Vec<String>,
    /// The objects that it lists, by name.
    pub objects: Vec<ObjectId>,
    pub is_active: bool,
    /// Its stored and its refused writes.
    pub per_minute: f64,
    /// The latest decision on it. The policy applies that; this is for showing it.
    pub decision: Option<Decided>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decided {
    Allow,
    Keep(Glob),
}

impl Stored {
    /// Whether its loop is needed although no write of it may have been seen.
    pub fn matters(&self) -> bool {
        self.is_active || self.decision.is_some()
    }
}
