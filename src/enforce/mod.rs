//! Whether to reject or annotate a write. docs/rejecting.md has the rules, with an example of each.
//!
//! The guard cannot know which side of a fight is right. By itself it only slows the fight down,
//! and the sides take turns to wait. Once a person has named a *keeper*, it rejects the others.
//!
//! | Rule | File |
//! |---|---|
//! | The order of the rules, and which writes always pass | `enforcer` |
//! | A fight that stays too fast is limited | `throttle` |
//! | The writers take turns to wait | `shares` |
//! | Over many objects, the limit is a trial | `rate_limit` |
//! | A named keeper ends the fight | `keeper` |
//!
//! Everything here is ruled as if the mode were `enforce`. The mode is applied last, so `audit`
//! says what `enforce` would do.

mod enforcer;
mod keeper;
mod mark;
mod rate_limit;
mod ruling;
mod shares;
#[cfg(test)]
mod tests;
mod throttle;
mod write_limit;

pub use self::{
    enforcer::Enforcer,
    keeper::Naming,
    mark::{Mark, Marks},
    ruling::{Extent, Ground, Keeper, Limit, Review, Ruling, Why},
    throttle::UndoLimit,
};
