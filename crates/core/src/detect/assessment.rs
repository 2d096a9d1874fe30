//! What the detector makes of one write. These values are all that `enforce` and `evidence` get.

use std::{sync::Arc, time::Duration};

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    history::{Attempt, Meaning, Progress, Reading, Readings},
    objects::Name,
    shapes::LoopId,
};
use crate::change::{Change, FieldSet, Write, WriterId};

/// A write, read against what is known.
#[derive(Default)]
pub struct Assessment {
    pub progress: Progress,
    /// The loop that the write is part of.
    pub subject: Option<LoopId>,
    /// How it goes against another side of that loop, if it does.
    pub undo: Option<Undo>,
    /// One for each change of a field that is being followed.
    pub(super) readings: Readings,
    /// A hash of what it changes in fields that are not fought over. Zero if there is nothing.
    pub(super) rest: u32,
}

impl Assessment {
    /// Whether any of its changes is an undo, in a loop or not.
    pub fn undoes(&self) -> bool {
        self.readings.iter().any(Reading::is_undo)
    }
}

/// A write against another side of a loop.
pub struct Undo {
    pub loop_id: LoopId,
    pub lead: LeadingChange,
    pub name: Arc<Name>,
    /// The other recent writers of the fields that it undoes.
    pub rivals: SmallVec<[Rival; 2]>,
    pub attempt: Attempt,
    /// The fields outside the fight that it changes, but for labels and annotations.
    pub other_fields: FieldSet,
    /// Its object was in the loop before this write.
    pub has_fought: bool,
    /// Its writer has hardly taken part.
    pub is_passing_by: bool,
}

#[derive(Clone)]
pub struct Rival {
    pub id: WriterId,
    pub name: Arc<Name>,
    /// It wrote a value that the undo replaces.
    pub is_undone: bool,
}

/// The first of a write's changes that goes against another side.
#[derive(Clone, Copy)]
pub struct LeadingChange {
    /// Its place among the write's changes.
    pub change: usize,
    pub meaning: Meaning,
    /// The writer whose value it replaces, unless that is its own writer.
    pub rival: Option<WriterId>,
    /// A field that is fought over gets a value that it has not had lately.
    pub is_new: bool,
    /// How long the value that it undoes has been in place.
    pub age: Duration,
    /// The same, if this is the first write against that value.
    pub stood: Option<Duration>,
    pub blanks: Blanks,
    /// The write also changes something outside the fight, and not just as it did the last time.
    pub changes_more: bool,
    /// Whether its writer created the object, if one of the field's writers is known to have.
    pub is_by_creator: Option<bool>,
}

/// Whether an undo is between a value and an empty or missing one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blanks {
    /// It only puts values where there were none.
    Fills,
    /// It only empties or removes values.
    Empties,
    /// It does neither, or some of each.
    Neither,
}

/// What became of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Outcome {
    Allowed,
    Probe,
    WouldRefuse,
    Refused,
}

/// What has been ruled about a write, as far as the detector needs to know.
#[derive(Clone, Copy)]
pub struct RulingFacts {
    pub is_refused: bool,
    pub is_over_limit: bool,
}

/// What follows from a write, once it is remembered.
#[derive(Default)]
pub struct Recorded {
    pub turns: SmallVec<[CountedWrite; 2]>,
    /// Its account's updates of its object in the last minute and the last ten, if it is one.
    pub updates: Option<[u32; 2]>,
}

/// A write that counts in a loop.
#[derive(Clone, Copy)]
pub struct CountedWrite {
    pub loop_id: LoopId,
    pub lead: Option<LeadingChange>,
    /// Earlier writes of its object that count from now on, since the object has joined with it.
    pub earlier: u32,
}

/// Whether a side's values sort after or before those that they replace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    Up,
    Down,
    #[default]
    Both,
}

impl Direction {
    pub fn of(change: &Change<'_>) -> Self {
        if change.ascends { Self::Up } else { Self::Down }
    }

    /// The direction of a side that has gone both this way and `other`.
    pub fn and(self, other: Self) -> Self {
        if self == other { self } else { Self::Both }
    }

    pub fn opposite(self) -> Self {
        match self {
            Self::Up => Self::Down,
            Self::Down => Self::Up,
            Self::Both => Self::Both,
        }
    }

    /// The name of this side of a self-fight.
    pub fn letter(self) -> &'static str {
        if self == Self::Down { "B" } else { "A" }
    }
}

impl Undo {
    pub fn direction(&self, write: &Write<'_>) -> Direction {
        Direction::of(&write.changes[self.lead.change])
    }
}
