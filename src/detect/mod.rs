//! Finds loops. What to do about one is for `enforce` to say.
//!
//! A write is first read against what is known, which changes nothing, and recorded once it has
//! been ruled on. `history` says what each of its changes means, `loops` says which loop that
//! belongs to, and `shapes` says when a loop is enough to report.

mod detector;
mod fights;
mod history;
mod link;
mod loops;
mod objects;
mod shapes;
mod sideless;
mod step;
mod writers;

pub use detector::Detector;
pub use history::{Attempt, Meaning, Progress};
pub use link::LoopId;
pub use loops::{
    Decided, Loop, LoopKey, MAX_FIELDS, Place, Stored, fnv, is_short_for, name, name_for_tenant,
};
pub use objects::Objects;
pub use shapes::{NO_OPS_FOR_A_CHANGE, NO_OPS_OF_A_HABIT, NO_OPS_OF_A_LOOP, Shape, is_a_flood};
pub use step::{Blanks, Direction, Handling, Lead, Outcome, Recorded, Rival, Step, Turn, Undo};
pub use writers::{Name, Spared};
