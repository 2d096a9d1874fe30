//! What the guard says of a loop: the JSON of `/loops`, `status` and `scan`, the status of a
//! WriteLoop, and the wording of messages.
//!
//! The `recorder` keeps what is only shown, and makes findings of it.

pub mod cause;
mod chain;
mod choice;
mod difference;
mod effects;
mod fixes;
mod keeper;
mod merge;
mod message;
mod model;
mod namespace;
mod namespaces;
mod notice;
mod origin;
mod pairs;
mod places;
mod recorder;
mod rivalry;
mod row;
mod sample;
mod side;
mod story;
#[cfg(test)]
pub mod tests;
mod top;
mod webhook;
mod workloads;

pub use chain::Chain;
pub use choice::Choice;
pub use difference::Difference;
pub use effects::fold_effects;
pub use fixes::{Fix, GitOps};
pub use keeper::Keeper;
pub use message::keep_command;
pub use model::{Action, Loop, Loops, MAX_SAMPLES, State, Totals, Turn, keep_smallest};
pub use namespace::{MAX_NAMESPACES, Namespace};
pub use notice::{Cause, Verdict};
pub use pairs::join_pairs;
pub use recorder::{Kind, Moment, Recorder, Transition};
pub use row::Row;
pub use sample::Sample;
pub use side::{Grouping, MAX_SIDES, Party, Side, Wrote};
pub use story::Scene;
pub use top::{Stats, Top};
pub use webhook::Webhook;
pub use workloads::{PodName, Workloads};

pub use crate::detect::{MAX_FIELDS, Outcome, Shape, fnv};
