//! What the guard says of a loop: the JSON of `/loops`, `status` and `scan`, the status of a
//! WriteLoop, and the wording of messages.
//!
//! The module `evidence` builds these findings from the writes that the guard sees.

pub mod cause;
pub mod difference;
mod fixes;
mod merge;
mod message;
pub mod model;
pub mod notice;
mod places;
pub mod sample;
pub mod side;
pub mod stored;
#[cfg(test)]
pub mod tests;
pub mod top;
pub mod trial;
mod workloads;

pub use self::{
    difference::Difference,
    fixes::{Choice, Fix, GitOps},
    merge::{Evidence, fold_effects, join_pairs},
    message::{StepText, keep_command},
    model::{Action, Chain, Loop, Loops, MAX_SAMPLES, State, Totals, Turn, keep_smallest},
    notice::{Cause, Verdict},
    sample::{MAX_NAMESPACES, Namespace, Sample},
    side::{Grouping, Keeper, MAX_SIDES, Party, Side, Webhook, Wrote},
    stored::StoredLoop,
    top::{Stats, Top},
    workloads::{PodName, Workloads},
};
pub use crate::{
    detect::{MAX_FIELDS, Outcome, Shape, fnv},
    evidence::{CoreView, Recorder, Transition, TransitionKind},
};
