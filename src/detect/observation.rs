//! What the detector makes of one write, before anything is decided or recorded.

use smallvec::SmallVec;

use super::{
    census::LoopId,
    history::{Holder, Meaning, Pattern, Reading, Readings, Sequence, may_be_news},
    loops::{Cast, Loop, LoopKey, Outcome, SideId},
    shapes::{Load, Shape},
};
use crate::write::{Change, Effect, Write};

/// Where a write stands among the others to its object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    New,
    /// Another write on the same version has been counted. At most one of them is stored.
    Rival,
    /// A write has built on a later version, so this one cannot be stored.
    Overtaken,
}

#[derive(Default)]
pub struct Observation {
    pub progress: Progress,
    /// One for each change of a field that is being followed.
    pub readings: Readings,
    /// For each reading, the known loop that it is evidence of.
    pub loops: SmallVec<[Option<LoopId>; 4]>,
    /// The loop that the write is part of. If there are several, that of its first field.
    pub subject: Option<LoopId>,
    /// The object has been seen in that loop before, and not just once.
    pub has_fought: bool,
    pub(super) brings_news: bool,
}

impl Observation {
    pub fn undoes(&self) -> bool {
        self.readings.iter().any(Reading::is_undo)
    }

    /// The changes of `write` that bring news.
    pub fn news<'w>(&self, write: &'w Write<'w>) -> impl Iterator<Item = &'w Change<'w>> {
        let changes = write.changes.iter().enumerate().take_while(|_| self.brings_news);
        changes
            .filter(|(index, _)| may_be_news(write, *index, &self.readings))
            .map(|(_, change)| change)
    }

    /// The first change that goes against another side of the subject, `found`. Churn has no undos,
    /// so there it is one that replaces another writer's value and raises no counter.
    pub fn lead(&self, write: &Write<'_>, found: &Loop) -> Option<&Reading> {
        let overwrites = |reading: &&Reading| {
            let change = &write.changes[reading.change];
            let is_anothers = match reading.replaces {
                Holder::Rival => true,
                Holder::Unknown => {
                    reading.sequence == Sequence::AfterGap && found.vantage().has_peers
                }
                Holder::Itself => false,
            };
            is_anothers && change.effect != Effect::Rises && found.has_field(change.field)
        };
        match found.shape() {
            Shape::Churn => self.readings.iter().find(overwrites),
            _ => self.in_loops().next().map(|(reading, _)| reading),
        }
    }

    /// The readings that are evidence of a known loop.
    pub fn in_loops(&self) -> impl Iterator<Item = (&Reading, LoopId)> + Clone {
        self.readings.iter().zip(&self.loops).filter_map(|(reading, id)| Some((reading, (*id)?)))
    }
}

/// What `enforce` has made of a write.
#[derive(Clone, Copy)]
pub struct Handling {
    pub outcome: Outcome,
    pub is_over_limit: bool,
    /// Its object has a hold of its own.
    pub is_held: bool,
}

/// A write's part in one loop, once it is recorded.
#[derive(Clone, Copy)]
pub enum Noted {
    Turn(Taken),
    /// It took its object out of the loop, by deleting it or by an exempt change.
    Left(LoopId),
}

/// A write's turn in a loop.
#[derive(Clone, Copy)]
pub struct Taken {
    pub id: LoopId,
    pub side: SideId,
    /// The load on the write's object, after the write.
    pub load: Load,
}

impl LoopKey {
    /// The key of the fight or self-fight that a change is evidence of, if any.
    pub(super) fn of_change(write: &Write<'_>, reading: &Reading) -> Option<Self> {
        let (shape, cast) = match reading.pattern {
            _ if !matches!(reading.meaning, Meaning::Undo(_) | Meaning::Rise) => return None,
            Pattern::Handshake => return None,
            Pattern::Fight if reading.rivals.is_empty() => (Shape::Fight, Cast::Partial),
            Pattern::Fight => (Shape::Fight, Cast::Whole),
            Pattern::SelfFight => (Shape::SelfFight, Cast::Whole),
        };
        let accounts = [write.writer_id.account].into_iter().chain(reading.rivals.iter().copied());
        Some(Self::new(shape, [write.changes[reading.change].field], accounts, cast))
    }

    /// The key of the loop without sides that a write would be part of.
    pub(super) fn of_write(shape: Shape, write: &Write<'_>) -> Self {
        let fields = write.guarded().map(|(_, change)| change.field);
        Self::new(shape, fields, [write.writer_id.account], Cast::Partial)
    }
}
