//! What the guard says of a loop: the JSON of `/loops`, `status` and `scan`, the status of a
//! WriteLoop, and the wording of messages.
//!
//! The `recorder` keeps what is only shown, and makes findings of it.

pub mod cause;
mod difference;
mod fixes;
mod merge;
mod message;
mod model;
mod notice;
mod places;
mod recorder;
mod row;
mod sample;
mod side;
#[cfg(test)]
pub mod tests;
mod top;
mod workloads;

pub use self::{
    difference::Difference,
    fixes::{Choice, Fix, GitOps},
    merge::{fold_effects, join_pairs},
    message::{Scene, keep_command},
    model::{Action, Chain, Loop, Loops, MAX_SAMPLES, State, Totals, Turn, keep_smallest},
    notice::{Cause, Verdict},
    recorder::{Kind, Moment, Recorder, Transition},
    row::Row,
    sample::{MAX_NAMESPACES, Namespace, Sample},
    side::{Grouping, Keeper, MAX_SIDES, Party, Side, Webhook, Wrote},
    top::{Stats, Top},
    workloads::{PodName, Workloads},
};
pub use crate::detect::{MAX_FIELDS, Outcome, Shape, fnv};
