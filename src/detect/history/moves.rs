//! The last few changes of one field: who went from which value to which.

use crate::write::{AccountId, Change, Effect, Fingerprint, Write};

/// Distinct moves that are kept: enough for seven writers with a value each.
const KEPT: usize = 7;

/// Moves up to this many turns old decide the pattern, so one stray edit soon stops mattering.
const RECENT: u8 = 8;

/// Moves are forgotten after this many turns. That is longer than `RECENT`, since a writer takes
/// no turns while it is refused.
const REMEMBERED: u8 = 24;

/// The age of an empty place.
const UNUSED: u8 = u8::MAX;

#[derive(Clone, Copy)]
pub struct Move {
    pub account: AccountId,
    pub from: Fingerprint,
    pub to: Fingerprint,
    pod: u16,
    /// Turns since it was last made.
    age: u8,
    /// Any of the bits below, which keeps a move at 16 bytes.
    flags: u8,
}

/// Its writer had written that value before.
const REPEATED: u8 = 1;
const ADDS_ITEMS: u8 = 2;
const REMOVES_ITEMS: u8 = 4;

/// What makes two moves one writer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    /// Where several accounts write, a new pod carries on for its account.
    Account,
    /// Where one account writes alone, its pods may be fighting each other.
    Pod,
}

impl Move {
    pub fn of(write: &Write<'_>, change: &Change<'_>) -> Self {
        let (writer, from, to) = (write.writer_id, change.from, change.to);
        let flags = match change.effect {
            Effect::AddsItems => ADDS_ITEMS,
            Effect::RemovesItems => REMOVES_ITEMS,
            _ => 0,
        };
        Self { account: writer.account, pod: writer.pod, age: 0, flags, from, to }
    }

    /// Whether its writer had written that value before.
    pub fn is_repeated(&self) -> bool {
        self.flags & REPEATED != 0
    }

    pub fn repeated(self, is_repeated: bool) -> Self {
        Self { flags: self.flags | if is_repeated { REPEATED } else { 0 }, ..self }
    }

    /// Whether `next` carries on from this move: from its value, or by taking out of a list what
    /// this one put in. Others may have changed the rest of the list in between.
    pub fn is_continued_by(&self, next: &Self) -> bool {
        self.leads_to(next) || (self.flags & ADDS_ITEMS != 0 && next.flags & REMOVES_ITEMS != 0)
    }

    pub fn is_by(&self, other: &Self, identity: Identity) -> bool {
        self.account == other.account && (identity == Identity::Account || self.pod == other.pod)
    }

    /// Whether `next` starts from the value that this move left.
    pub fn leads_to(&self, next: &Self) -> bool {
        self.to == next.from
    }

    /// Whether either of the two moves starts from the value that the other left.
    pub fn adjoins(&self, other: &Self) -> bool {
        self.leads_to(other) || other.leads_to(self)
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.is_by(other, Identity::Pod) && (self.from, self.to) == (other.from, other.to)
    }
}

#[derive(Clone)]
pub struct Moves([Move; KEPT]);

impl Default for Moves {
    fn default() -> Self {
        let (account, absent) = (AccountId::default(), Fingerprint::ABSENT);
        let unused = Move { account, pod: 0, age: UNUSED, flags: 0, from: absent, to: absent };
        Self([unused; KEPT])
    }
}

impl Moves {
    fn younger_than(&self, age: u8) -> impl Iterator<Item = &Move> + Clone {
        self.0.iter().filter(move |made| made.age < age)
    }

    /// The last move. There are several where writes competed for one version of the object.
    pub fn last(&self) -> impl Iterator<Item = &Move> + Clone {
        self.younger_than(1)
    }

    pub fn recent(&self) -> impl Iterator<Item = &Move> + Clone {
        self.younger_than(RECENT)
    }

    pub fn all(&self) -> impl Iterator<Item = &Move> + Clone {
        self.younger_than(REMEMBERED)
    }

    /// Whether the field is known to have had `value`: a write has found it there, or its writer
    /// has had to write it again. One write that was let through may not have been stored.
    pub fn has_had(&self, value: Fingerprint) -> bool {
        self.all().any(|made| made.from == value || (made.to == value && made.is_repeated()))
    }

    /// Whether so many accounts write that some have no move left here.
    pub fn is_crowded(&self) -> bool {
        let is_first =
            |(at, made): (usize, &Move)| self.all().take(at).all(|m| m.account != made.account);
        self.all().enumerate().filter(|made| is_first(*made)).count() == KEPT
    }

    /// Makes every move one turn older.
    pub fn next_turn(&mut self) {
        for made in &mut self.0 {
            made.age = if made.age < REMEMBERED { made.age + 1 } else { UNUSED };
        }
    }

    /// Whether this very move is known as one that repeated its value.
    pub fn knows_as_repeated(&self, this: &Move) -> bool {
        self.younger_than(UNUSED).any(|made| made.is_same_as(this) && made.is_repeated())
    }

    /// Adds a move. The writer with the most moves gives up its oldest, so every writer keeps one.
    pub fn add(&mut self, this: Move) {
        let crowding = |made: &Move| {
            let all = self.younger_than(UNUSED).chain([&this]);
            all.filter(|other| other.is_by(made, Identity::Pod)).count()
        };
        let place = (0..KEPT).max_by_key(|&at| {
            let (made, is_unused) = (&self.0[at], self.0[at].age == UNUSED);
            (!is_unused && made.is_same_as(&this), is_unused, crowding(made), made.age)
        });
        self.0[place.expect("there are places")] = this;
    }
}
