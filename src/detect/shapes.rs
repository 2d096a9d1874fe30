//! The thresholds: when a pattern is a loop, and when a loop's load is enough to refuse it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{census::Level, history::Undos};
use crate::policy::Thresholds;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    #[default]
    Fight,
    SelfFight,
    Churn,
    Recreate,
    NoOp,
}

impl Shape {
    pub const ALL: [Self; 5] =
        [Self::Fight, Self::SelfFight, Self::Churn, Self::Recreate, Self::NoOp];

    /// Whether it is made of undos, and so has sides of which one can be refused.
    pub fn has_sides(self) -> bool {
        matches!(self, Self::Fight | Self::SelfFight)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A loop over all of its objects, as the thresholds count it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    /// Objects that show some of the pattern or more, and those that show all of it.
    pub some: u32,
    pub full: u32,
    /// Writes a second, refused ones included.
    pub per_second: f64,
}

/// Whether a loop is enough to refuse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// It is on this object.
    pub is_fast: bool,
    /// It is over all of its objects together.
    pub is_wide: bool,
}

/// How much of a fight or self-fight one object shows.
pub fn level(undos: Undos, thresholds: &Thresholds) -> Level {
    match undos.count {
        count if count >= thresholds.report_undos => Level::Full,
        count if count >= thresholds.spread_undos => Level::Some,
        _ => Level::Touched,
    }
}

pub fn is_fight(undos: Undos, spread: Spread, thresholds: &Thresholds) -> bool {
    // Seen with gaps, a handshake can pass for a few undos. Where they come fast, waiting for
    // twice as many costs little.
    let is_doubtful = undos.has_gaps && undos.in_a_minute >= thresholds.report_undos;
    undos.count >= thresholds.report_undos * if is_doubtful { 2 } else { 1 }
        || spread.some >= thresholds.spread_objects
}

pub fn is_self_fight(undos: Undos, spread: Spread, thresholds: &Thresholds) -> bool {
    undos.in_a_minute >= thresholds.report_undos || spread.full >= thresholds.spread_objects
}

/// Churn over many objects. On one object, its own rate decides.
pub fn is_churn(spread: Spread, thresholds: &Thresholds) -> bool {
    spread.full >= thresholds.spread_objects
        && spread.per_second >= thresholds.churn_writes_per_second
}

pub fn load(shape: Shape, undos: Undos, spread: Spread, thresholds: &Thresholds) -> Load {
    match shape {
        Shape::Fight => Load {
            is_fast: undos.in_a_minute >= thresholds.fight_undos_per_minute,
            is_wide: spread.full >= thresholds.wide_objects
                && spread.per_second >= thresholds.wide_undos_per_second,
        },
        _ => Load {
            is_fast: undos.in_ten_seconds >= thresholds.self_fight_undos_per_ten_seconds,
            is_wide: false,
        },
    }
}
