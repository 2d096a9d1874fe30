//! Loops that are only a step or an effect of a chain, and so no findings of their own.

use super::{chain::Step, model::Loop, sample::Sample};
use crate::{
    detect::Shape,
    write::{Path, REVISIONS},
};

/// What the Deployment controller notes on a Deployment at each rollout.
const BOOKKEEPING: &str = "deployment.kubernetes.io/";

impl Loop {
    /// Whether `rollout` tells all that there is to tell of this loop. A fight needs a keeper, and
    /// whatever is refused or steered needs a WriteLoop, so those stand alone.
    pub fn is_told_by(&self, rollout: &Self) -> bool {
        let stands_alone = matches!(self.shape, Shape::Fight | Shape::Rollout)
            || self.held_since.is_some()
            || self.totals.refused + self.totals.would_refuse > 0
            || self.keeper.is_some();
        let overlaps = self.first_seen <= rollout.last_seen && rollout.first_seen <= self.last_seen;
        if stands_alone || !overlaps || rollout.shape != Shape::Rollout {
            return false;
        }
        let all = |test: fn(&Self, &Sample, &Self) -> bool| {
            self.sample_objects.iter().all(|object| test(self, object, rollout))
        };
        let is_no_wider =
            self.object_count <= rollout.object_count.max(self.sample_objects.len() as u64);
        !self.sample_objects.is_empty()
            && (all(Self::is_effect) || is_no_wider && all(Self::is_step))
    }

    fn is_step(&self, object: &Sample, rollout: &Self) -> bool {
        let is_by = |step: &Step| {
            self.sides.iter().all(|side| step.writers.iter().any(|writer| writer.is(side)))
        };
        let is_of_rollouts =
            |path: Path<'_>| path.is_in_template() || path.key.starts_with(BOOKKEEPING);
        if rollout.sample_objects.iter().any(|workload| workload.is_named_as(object)) {
            return self.parsed_fields().any(is_of_rollouts)
                || self.suspected && self.users() == rollout.users();
        }
        let mut causes = rollout.chain.iter().flat_map(|chain| &chain.causes);
        causes.any(|link| link.step.object.is_named_as(object) && is_by(&link.step))
    }

    /// Whether `object` is a revision of one of the workloads, or a pod that comes and goes.
    fn is_effect(&self, object: &Sample, rollout: &Self) -> bool {
        let is_its = |workload: &Sample| {
            let rest = object.name.strip_prefix(&workload.name);
            workload.namespace == object.namespace && rest.is_some_and(|it| it.starts_with('-'))
        };
        let comes_and_goes = self.shape == Shape::Recreate || self.has_new_names();
        (REVISIONS.contains(&&*object.resource) || object.resource == "pods" && comes_and_goes)
            && rollout.sample_objects.iter().any(is_its)
    }
}

/// Leaves out each of `all` that a rollout among them tells of.
pub fn fold_effects(all: &mut Vec<Loop>) {
    let rollouts: Vec<_> = all.iter().filter(|one| one.shape == Shape::Rollout).cloned().collect();
    all.retain(|one| !rollouts.iter().any(|rollout| one.is_told_by(rollout)));
}
