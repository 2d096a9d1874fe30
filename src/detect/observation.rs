//! What the detector makes of one write, before anything is decided or recorded.

use smallvec::SmallVec;

use super::{
    census::LoopId,
    history::{Meaning, Pattern, Reading, Readings},
    shapes::Shape,
};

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

impl Shape {
    /// The shape that a change is evidence of.
    pub(super) fn of(reading: &Reading) -> Option<Self> {
        match (reading.meaning, reading.pattern) {
            (Meaning::Undo(_) | Meaning::Rise, Pattern::Fight) => Some(Self::Fight),
            (Meaning::Undo(_) | Meaning::Rise, Pattern::SelfFight) => Some(Self::SelfFight),
            _ => None,
        }
    }
}
