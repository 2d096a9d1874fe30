//! What one change means on one field, given the changes before it.
//!
//! A [`History`] is all that is remembered of one object. It has a track for each of a few
//! fields, and a track has that field's last few moves.

mod contents;
mod few;
mod meaning;
mod moves;
mod object;
mod recreate;
mod track;

pub use meaning::{Holder, Meaning, Pattern, Reading, Sequence, Variety};
pub use object::{History, Readings, may_be_news};
pub use recreate::Rounds;
pub use track::{Track, Undos, Vantage};
