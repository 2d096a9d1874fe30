//! The latest rulings on one loop, and why it is not refused, in words. What is shown of a loop comes
//! from here, so it is what was done.

use std::{mem::discriminant, time::Duration};

use humantime::format_duration;

use crate::{
    detect::{Shape, Spared},
    enforce::{Ground, Ruling, UndoLimit, Why},
    finding::model::Loop,
    meter::Pulse,
    policy::{Mode, ModeSource, Settings, Thresholds},
    text::{counted, rate},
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

/// The reason that the latest `ruling` on a write of `user` gives, where the action does not say it all.
pub fn reason(ruling: Ruling, user: &str, found: &Loop, thresholds: &Thresholds) -> Option<String> {
    let why = match ruling {
        Ruling::Allow(why) => why,
        Ruling::Probe => {
            return Some(format!("a write of {user} was let through, and the loop did not go on"));
        }
        Ruling::Reject(_) => return Some(format!("{user} is no longer trying")),
    };
    Some(match why {
        Why::NoFight | Why::Allowed | Why::Keeper | Why::Retried | Why::OtherChange => return None,
        Why::AllAreKeepers => "the named keeper covers every writer".into(),
        Why::Spared(Spared::Person | Spared::SystemUser) => {
            format!("{user} is not a service account")
        }
        Why::Spared(Spared::Rising) => format!("{user} raises a counter or a time"),
        Why::Spared(Spared::RequiresKeeper) => {
            format!("{user} is refused only once someone has named the keeper")
        }
        Why::Spared(Spared::Deletes) => format!("{user} deletes the object when it is refused"),
        Why::PasserBy => format!("{user} has hardly taken part"),
        Why::KeeperIsGone => "the keeper no longer undoes the other writer".into(),
        Why::Status => format!("{user} writes the status, which is never refused"),
        Why::DrivenByTimers => "timers drive it, and not the other side's writes".into(),
        Why::Within(limit) => shortfall(limit, found, thresholds),
    })
}

/// Such as "12 undos a minute; the limit is 60".
fn shortfall(limit: UndoLimit, found: &Loop, thresholds: &Thresholds) -> String {
    let seen = found.rates.writes_per_minute;
    let on_one = limit.per_second * 60.0;
    let many = UndoLimit::many_objects(thresholds);
    let in_all = many.per_second * 60.0;
    let is_wide = found.shape == Shape::Fight && found.object_count > 1;
    let objects = counted(found.object_count, "object");
    if seen >= on_one * found.object_count as f64 {
        return format!("it has not been over its limit for {}", format_duration(limit.lasting));
    }
    if is_wide && seen >= in_all {
        let lasting = format_duration(many.lasting);
        return format!("over {objects}, it has not been over its limit for {lasting}");
    }
    let has_new_values =
        found.shape == Shape::Fight && limit != UndoLimit::repeated_values(thresholds);
    let values = if has_new_values { ", with new values" } else { "" };
    let [seen, on_one, in_all] = [seen, on_one, in_all].map(rate);
    if found.object_count <= 1 {
        return format!("{seen} undos a minute{values}; the limit is {on_one}");
    }
    let total = if is_wide { format!(", or {in_all} in all") } else { String::new() };
    format!("{seen} undos a minute over {objects}{values}; the limit is {on_one} on one{total}")
}
