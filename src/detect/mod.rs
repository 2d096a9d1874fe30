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

pub use self::{
    detector::Detector,
    history::{Attempt, Meaning, Progress},
    link::LoopId,
    loops::{
        Decided, Loop, LoopKey, MAX_FIELDS, Place, Stored, fnv, is_short_for, loop_name,
        name_for_tenant,
    },
    objects::{Name, Objects, Spared},
    shapes::{NO_OPS_FOR_A_CHANGE, NO_OPS_OF_A_HABIT, NO_OPS_OF_A_LOOP, Shape, is_a_flood},
    step::{Blanks, Direction, Handling, Lead, Outcome, Recorded, Rival, Step, Turn, Undo},
};
