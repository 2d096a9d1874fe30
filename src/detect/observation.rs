//! What the detector makes of one write, before anything is decided or recorded.

use smallvec::SmallVec;

use super::{
    census::LoopId,
    history::{Meaning, Pattern, Reading, Readings},
    loops::{Cast, LoopKey},
    shapes::Shape,
};
use crate::write::Write;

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
}

impl Observation {
    pub fn undoes(&self) -> bool {
        self.readings.iter().any(Reading::is_undo)
    }

    /// The readings that are evidence of a known loop.
    pub fn in_loops(&self) -> impl Iterator<Item = (&Reading, LoopId)> + Clone {
        self.readings.iter().zip(&self.loops).filter_map(|(reading, id)| Some((reading, (*id)?)))
    }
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
