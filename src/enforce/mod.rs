//! Whether to refuse or annotate a write: holds, probes and write limits.
//!
//! Everything here is ruled as if the mode were `enforce`. The mode is applied last, so `audit`
//! says exactly what `enforce` would do.

mod enforcer;
mod hold;
mod holds;
mod limit;
mod mark;
mod probes;
mod record;
mod ruling;
#[cfg(test)]
mod tests;
mod undo;
mod warnings;
mod wide;

pub use enforcer::{Decision, Enforcer, Review};
pub use mark::Mark;
pub use ruling::{Ground, Limit, Ruling, Stance, Why};
