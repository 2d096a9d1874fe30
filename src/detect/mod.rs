//! Finds loops. What to do about one is for `enforce` to say.
//!
//! A write is first read against what is known, which changes nothing, and then recorded.
//! `history` says what each of its changes means, `loops` says which loop that belongs to, and
//! `shapes` says when a loop is enough to report or to hold.

mod accounts;
mod busiest;
mod census;
mod detector;
mod history;
mod loops;
mod objects;
mod observation;
mod peers;
mod shapes;

pub use census::{Linked, LoopId};
pub use detector::{Detector, Noted};
pub use history::{Reading, Variety};
pub use loops::{
    Basis, Cast, Conduct, Counts, Direction, Grouping, Keeper, Loop, LoopKey, MAX_FIELDS,
    MAX_SAMPLES, MAX_TURNS, Outcome, Place, Profile, Reaction, Shield, Side, SideId, Sides, Turn,
    Wrote, fnv, keep_smallest, name,
};
pub use observation::{Observation, Progress};
pub use peers::{Currency, Held, Peers};
pub use shapes::Shape;
