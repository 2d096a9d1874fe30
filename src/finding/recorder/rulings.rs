//! The latest rulings on one loop. What is shown of a loop comes from here, so it is what was done.

use std::{mem::discriminant, time::Duration};

use crate::{
    enforce::Ground,
    meter::Pulse,
    policy::{Mode, ModeSource, Settings, Thresholds},
    time::Time,
};

#[derive(Default)]
pub struct Rulings {
    /// The furthest mode of the loop's writes under the policy in force, and under the last one.
    mode: Option<Mode>,
    former_mode: Option<Mode>,
    /// What set the mode of the latest write that had the furthest.
    mode_source: Option<ModeSource>,
    pub is_other_kind: bool,
    /// Those of the latest write.
    pub thresholds: Thresholds,
    /// One loop can span namespaces with different modes and keepers, so there may be several.
    rejections: Vec<Rejections>,
}

/// A run of rejections on one kind of ground.
pub struct Rejections {
    /// They are real, and not just what `enforce` would do.
    pub are_enforced: bool,
    pub ground: Ground,
    pub since: Time,
    pulse: Pulse,
}

impl Rejections {
    /// Whether the rejected writer has had time to come back, and has not.
    fn are_over(&self, gap: Duration, now: Time) -> bool {
        self.pulse.is_quiet(gap, now)
    }
}

impl Rulings {
    pub fn on_policy(&mut self) {
        self.former_mode = self.mode.take().or(self.former_mode);
    }

    pub fn forget_rejections(&mut self) {
        self.rejections.clear();
    }

    pub fn on_write(&mut self, settings: &Settings<'_>) {
        self.is_other_kind = settings.is_other_kind;
        self.thresholds = settings.thresholds;
        self.mode = self.mode.max(Some(settings.mode));
        if self.mode == Some(settings.mode)
            && self.mode_source.as_ref() != Some(settings.mode_source)
        {
            self.mode_source = Some(settings.mode_source.clone());
        }
    }

    /// Takes in a rejection in a loop whose rounds take `round`. Says whether it starts a run.
    pub fn on_rejection(&mut self, mode: Mode, ground: Ground, round: Duration, now: Time) -> bool {
        let are_enforced = mode == Mode::Enforce;
        let gap = self.thresholds.gap;
        self.rejections.retain(|run| !run.are_over(gap, now));
        let same = self.rejections.iter_mut().find(|run| {
            run.are_enforced == are_enforced && discriminant(&run.ground) == discriminant(&ground)
        });
        if let Some(run) = same {
            run.pulse.beat(now.since(run.pulse.last()), now);
            run.ground = match (run.ground, ground) {
                (Ground::RateLimit(known), Ground::RateLimit(new)) => {
                    Ground::RateLimit(known.max(new))
                }
                _ => ground,
            };
            return false;
        }
        // A keeper's rival may be a sync, which comes back only at its next interval.
        let mut pulse = Pulse::default();
        pulse.beat(if matches!(ground, Ground::Keeper(_)) { round } else { Duration::ZERO }, now);
        self.rejections.push(Rejections { are_enforced, ground, since: now, pulse });
        true
    }

    /// `None` from a change of policy until the next write.
    pub fn mode_in_force(&self) -> Option<(Mode, &ModeSource)> {
        self.mode.zip(self.mode_source.as_ref())
    }

    pub fn mode(&self) -> Mode {
        self.mode.or(self.former_mode).unwrap_or(Mode::Audit)
    }

    /// The runs of rejections that go on.
    pub fn rejections(&self, now: Time) -> impl Iterator<Item = &Rejections> {
        self.rejections.iter().filter(move |run| !run.are_over(self.thresholds.gap, now))
    }
}
