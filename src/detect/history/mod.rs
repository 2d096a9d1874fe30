//! What one change means on one field, given the changes before it.
//!
//! A [`History`] is all that is remembered of one object. It has a track for each of a few
//! fields, and a track has that field's last few moves.

mod moves;
mod object;
#[cfg(test)]
mod tests;
mod track;

pub use self::{
    moves::{Attempt, Crowd},
    object::{History, Progress, Readings},
    track::{Meaning, Reading, Track},
};
