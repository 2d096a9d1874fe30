//! The writes that lead to a workload's rollouts, as JSON.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    difference::Difference,
    sample::Sample,
    side::{Origin, Party},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Chain {
    /// The changes of a pod template that brought no new image.
    pub rollouts: u64,
    /// Up to 3 ConfigMaps and Secrets whose writes come before those, in the order of their writes.
    pub causes: Vec<Link>,
    /// The change of the pod template, in one of the loop's workloads.
    pub stamp: Step,
}

/// The writes to one object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub object: Sample,
    /// The latest 3.
    pub writers: Vec<Party>,
    /// Up to 4 that the latest write changed.
    pub fields: Vec<String>,
    /// As a loop's, or "unchanged" or "recreated". It is left out where the source does not show it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub difference: Option<String>,
    /// The origins that the object goes back and forth between.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rivals: Vec<Origin>,
}

/// A step, and the evidence that ties it to the rollouts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    #[serde(flatten)]
    pub step: Step,
    pub evidence: Tie,
    /// The rollouts that came after a write of it.
    pub rollouts: u64,
}

/// From the weakest to the strongest.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Tie {
    Timing,
    Name,
    Version,
}

impl Step {
    pub(super) fn difference(&self) -> Option<Difference> {
        Difference::named(self.difference.as_deref())
    }
}

impl Chain {
    /// From cause to effect.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.causes.iter().map(|link| &link.step).chain([&self.stamp])
    }

    /// That of its first step that changes a value.
    pub fn difference(&self) -> Option<&str> {
        let changes_a_value = |step: &&Step| {
            !matches!(step.difference(), None | Some(Difference::Unchanged | Difference::Recreated))
        };
        self.steps().find(changes_a_value)?.difference.as_deref()
    }

    pub fn steps_mut(&mut self) -> impl Iterator<Item = &mut Step> {
        self.causes.iter_mut().map(|link| &mut link.step).chain([&mut self.stamp])
    }

    /// Adds earlier rollouts. The steps are those of the first workload that has a cause.
    pub(super) fn absorb(&mut self, earlier: Self) {
        let rollouts = self.rollouts.saturating_add(earlier.rollouts);
        let [own, other] = [&*self, &earlier].map(|it| (it.causes.is_empty(), &it.stamp.object));
        if own.1 != other.1 && other < own {
            *self = earlier;
        }
        self.rollouts = rollouts;
    }
}
