//! The last few values of one field, and who wrote each.
//!
//! A write that is let through may still fail, or lose to another on the same version. So it is
//! only *tried*, until the next write to the field shows which value is there.

use derive_more::{Deref, DerefMut};

use crate::{
    change::{AccountId, Change, Effect, FieldId, Fingerprint, ObjectId, WriterId},
    table::Lru,
};

/// Stored moves that a field keeps.
pub const KEPT: usize = 6;

/// Moves that the [`LastMoves`] keeps: dozens of writers in each of many fields.
const MAX_LAST_MOVES: usize = 8192;

/// One writer's change of a field. It holds the parts of a [`WriterId`], to stay at 16 bytes.
#[derive(Clone, Copy)]
pub struct Move {
    account: AccountId,
    pod: u16,
    pub to: Fingerprint,
    pub adds_field: bool,
    pub adds_items: bool,
    /// A hash of what else its write changed, in fields that are not fought over.
    pub rest: u32,
}

impl Move {
    pub fn new(writer: WriterId, change: &Change<'_>, rest: u32) -> Self {
        let adds_field = change.from.is_absent();
        let adds_items = change.effect == Effect::AddsItems;
        Self {
            account: writer.account,
            pod: writer.pod,
            to: change.to,
            adds_field,
            adds_items,
            rest,
        }
    }

    /// `None` for the value that was there when the history began.
    pub fn writer(&self) -> Option<WriterId> {
        let writer = WriterId { account: self.account, pod: self.pod };
        if writer == WriterId::default() { None } else { Some(writer) }
    }
}

/// How a change relates to those that were let through before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    /// It is the first against the value that stands.
    First,
    /// Another writer's change of that value was let through, and has not been stored.
    Contends,
    /// Its own writer's was.
    Again,
}

#[derive(Clone)]
pub struct Moves {
    /// The latest last.
    stored: [Move; KEPT],
    tried: [Option<Move>; 2],
}

impl Moves {
    pub fn starting_at(to: Fingerprint) -> Self {
        let WriterId { account, pod } = WriterId::default();
        let found = Move { account, pod, to, adds_field: false, adds_items: false, rest: 0 };
        Self { stored: [found; KEPT], tried: [None; 2] }
    }

    /// Takes in that `writer` finds `value` in the field. `None` if a write was not seen.
    pub fn settle(&mut self, writer: WriterId, value: Fingerprint) -> Option<Attempt> {
        let mut tried = self.tried.into_iter().flatten();
        // An empty list is stored as none.
        let is_as_blank =
            |made: &Move| made.to.is_blank() && value.is_blank() && self.standing().to != value;
        if let Some(winner) = tried.clone().find(|made| made.to == value || is_as_blank(made)) {
            self.store(winner);
            Some(Attempt::First)
        } else if self.standing().to != value && !is_as_blank(self.standing()) {
            None
        } else if tried.any(|made| made.writer() == Some(writer)) {
            Some(Attempt::Again)
        } else if self.tried[0].is_some() {
            Some(Attempt::Contends)
        } else {
            Some(Attempt::First)
        }
    }

    /// The place goes to the oldest move whose writer has a later one, so each writer keeps one.
    fn store(&mut self, new: Move) {
        let is_spare = |at: &usize| {
            let writer = self.stored[*at].writer();
            let later = &self.stored[at + 1..];
            writer.is_none() || later.iter().chain([&new]).any(|made| made.writer() == writer)
        };
        let place = (0..KEPT).find(is_spare).unwrap_or(0);
        self.stored[place..].rotate_left(1);
        (self.stored[KEPT - 1], self.tried) = (new, [None; 2]);
    }

    /// Adds a move that was let through. Of those on one version, the first are likeliest to win.
    pub fn add_tried(&mut self, new: Move, is_on_the_same_version: bool) {
        match self.tried {
            [Some(_), None] if is_on_the_same_version => self.tried[1] = Some(new),
            [Some(_), Some(_)] if is_on_the_same_version => {}
            _ => self.tried = [Some(new), None],
        }
    }

    /// The move whose value is in the field.
    pub fn standing(&self) -> &Move {
        &self.stored[KEPT - 1]
    }

    pub fn has_had(&self, value: Fingerprint) -> bool {
        self.stored.iter().any(|made| made.to == value)
    }

    /// Whether one value has been followed by different ones, if `next` follows the one that
    /// stands.
    pub fn wanders(&self, next: Fingerprint) -> bool {
        let values = self.stored.iter().map(|made| made.to).chain([next]);
        let steps = values.clone().zip(values.skip(1)).filter(|(from, to)| from != to);
        steps.clone().any(|(from, to)| steps.clone().any(|other| other.0 == from && other.1 != to))
    }

    pub fn has_added_field(&self) -> bool {
        self.stored.iter().any(|made| made.adds_field)
    }

    pub fn latest_by(&self, is_wanted: impl Fn(WriterId) -> bool) -> Option<Move> {
        self.stored.into_iter().rfind(|made| made.writer().is_some_and(&is_wanted))
    }

    /// The latest first. One may come up more than once.
    pub fn writers(&self) -> impl Iterator<Item = WriterId> + Clone {
        self.stored.iter().rev().filter_map(Move::writer)
    }
}

/// Each writer's last move in fields that several others write too. There may be more of them than
/// a field has room for, such as every pod of a DaemonSet.
#[derive(Default)]
pub struct LastMoves(Lru<(ObjectId, FieldId, WriterId), Move, MAX_LAST_MOVES>);

impl LastMoves {
    pub fn get(&self, object: ObjectId, field: FieldId, writer: WriterId) -> Option<Move> {
        self.0.peek(&(object, field, writer)).copied()
    }

    pub fn put(&mut self, object: ObjectId, field: FieldId, writer: WriterId, made: Move) {
        self.0.put((object, field, writer), made);
    }
}

/// At most `N` items in no more memory than they take, the most recently touched last.
#[derive(Deref, DerefMut)]
#[deref(forward)]
#[deref_mut(forward)]
pub struct SmallLru<T, const N: usize>(Box<[T]>);

impl<T, const N: usize> Default for SmallLru<T, N> {
    fn default() -> Self {
        Self(Box::default())
    }
}

impl<T, const N: usize> SmallLru<T, N> {
    /// Finds an item, or makes it in place of the one that was touched longest ago.
    pub fn touch(&mut self, is_it: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> &mut T {
        match self.0.iter().position(is_it) {
            Some(at) => self.0[at..].rotate_left(1),
            None if self.0.len() == N => {
                self.0[0] = new();
                self.0.rotate_left(1);
            }
            None => {
                let mut items = std::mem::take(&mut self.0).into_vec();
                items.reserve_exact(1);
                items.push(new());
                self.0 = items.into();
            }
        }
        self.0.last_mut().expect("an item was just touched")
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        if !self.0.iter().all(&keep) {
            self.0 = std::mem::take(&mut self.0).into_iter().filter(keep).collect();
        }
    }
}
