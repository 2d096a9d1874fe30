//! The part of loopguard that finds loops and decides on writes.
//!
//! It has no runtime, client or clock: the caller says what time it is. A write goes through
//! `change`, `policy`, `detect`, `enforce` and `evidence` in that order, and `guard` calls each.

pub mod admission;
pub mod change;
pub mod detect;
pub mod enforce;
pub mod evidence;
pub mod finding;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
pub mod guard;
pub mod json;
pub mod meter;
pub mod policy;
pub mod table;
pub mod text;
pub mod time;
