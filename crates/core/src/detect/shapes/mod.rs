//! How an object belongs to a loop, and when a pattern is enough to report. A loop counts its
//! objects without a list of them.

#[cfg(test)]
mod tests;

use std::{num::NonZeroU32, time::Duration};

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    policy::Thresholds,
    time::{MINUTE, TEN_SECONDS, Time, millis},
};

/// How many times the undos of a quick self-fight a slow one needs. A list that follows scaling
/// can go back and forth a few times in one busy minute.
const SLOW_SELF_FIGHT_FACTOR: u32 = 5;

/// The share of a rate that counts as that rate, so that jitter does not hide a loop that runs at
/// the threshold itself.
const LEEWAY: f64 = 0.9;

/// Rewrites of one object in ten seconds that need not last a minute to be churn.
const FLOOD: u32 = 100;

/// The no-ops on one object from which they count, and how many must then count in all. A resync
/// that touches each object a few times is no loop.
pub const NO_OPS_ON_ONE_OBJECT: u8 = 5;
pub const NO_OPS_OF_A_LOOP: u64 = 30;

/// The no-ops that one real change by the same writer excuses.
pub const NO_OPS_FOR_A_CHANGE: u8 = 2;

/// How long an account must keep creating objects. An upgrade or a restore of a few hundred is
/// over sooner.
const CREATING_SPAN: Duration = MINUTE.saturating_mul(2);

/// So many revisions of one Helm release in a row are a loop, if each comes this soon after the
/// last. A Helm operator reconciles once a minute, and a pipeline that ships takes longer.
pub const REVISIONS_OF_A_LOOP: u32 = 20;
pub const LONGEST_PAUSE_BETWEEN_REVISIONS: Duration = MINUTE.saturating_mul(2);

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Display,
)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Shape {
    #[default]
    Fight,
    SelfFight,
    Churn,
    Recreate,
    NoOp,
    // The recorder finds this one, and the detector never has it.
    Rollout,
}

impl Shape {
    pub const ALL: [Self; 6] =
        [Self::Fight, Self::SelfFight, Self::Churn, Self::Recreate, Self::NoOp, Self::Rollout];

    /// Whether it is made of undos, and so has sides of which one can be rejected.
    pub fn has_sides(self) -> bool {
        matches!(self, Self::Fight | Self::SelfFight)
    }

    /// Whether a keeper can be named. For churn, that is a person's word that it is a fight.
    pub fn can_have_a_keeper(self) -> bool {
        self.has_sides() || self == Self::Churn
    }
}

/// A loop over all of its objects, as the thresholds count it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    /// Objects that show some of the pattern or more, and those that show all of it.
    pub some: u32,
    pub full: u32,
    /// Its writes, rejected ones included: in all, and in the last minute.
    pub writes: u64,
    pub in_a_minute: u32,
    /// The time from its first write to its last.
    pub life: Duration,
}

impl Spread {
    /// Whether it has lasted for `span`, and has run at this rate for its last minute or less.
    fn keeps_up(self, per_second: f64, span: Duration) -> bool {
        let lately = self.life.min(MINUTE).as_secs_f64();
        self.life >= span && f64::from(self.in_a_minute) >= per_second * lately * LEEWAY
    }
}

/// How much of a fight or self-fight one object shows.
pub fn level(undos: u32, thresholds: &Thresholds) -> Level {
    match undos {
        count if count >= thresholds.report_undos => Level::Full,
        count if count >= thresholds.spread_undos => Level::Some,
        _ => Level::Touched,
    }
}

pub fn is_fight(undos: u32, spread: Spread, thresholds: &Thresholds) -> bool {
    undos >= thresholds.report_undos || spread.some >= thresholds.spread_objects
}

pub fn is_self_fight(
    undos: u32,
    in_a_minute: u32,
    spread: Spread,
    thresholds: &Thresholds,
) -> bool {
    let is_lasting = undos >= thresholds.report_undos.saturating_mul(SLOW_SELF_FIGHT_FACTOR)
        && in_a_minute >= thresholds.slow_self_fight_undos_per_minute;
    in_a_minute >= thresholds.report_undos || is_lasting || spread.full >= thresholds.spread_objects
}

/// Churn on one object, whose rewrites have kept up their rate for `lasted`.
pub fn is_fast_churn(lasted: Duration, in_ten_seconds: u32, thresholds: &Thresholds) -> bool {
    let is_quick = f64::from(in_ten_seconds) >= 10.0 * thresholds.churn_writes_per_second;
    (is_quick && is_a_flood(lasted, in_ten_seconds)) || lasted >= thresholds.sustained
}

/// A burst that is over in a few seconds is none, however large.
pub fn is_a_flood(lasted: Duration, in_ten_seconds: u32) -> bool {
    in_ten_seconds >= FLOOD && lasted >= TEN_SECONDS
}

/// Churn over several objects. On one object, its own rate decides.
pub fn is_churn(spread: Spread, thresholds: &Thresholds) -> bool {
    // A handful of heartbeats can add up to the rate of churn, so few objects need more.
    (spread.full >= thresholds.spread_objects
        && spread.keeps_up(thresholds.churn_writes_per_second, thresholds.sustained))
        || (spread.full > 1
            && spread
                .keeps_up(thresholds.few_objects_churn_writes_per_second, thresholds.sustained))
}

/// Churn of creates, by an account that has kept up their rate for `span`.
pub fn is_creating(span: Duration) -> bool {
    span >= CREATING_SPAN
}

/// No-ops are a fault at any rate, once they have kept coming.
pub fn is_no_op(spread: Spread) -> bool {
    spread.writes >= NO_OPS_OF_A_LOOP && spread.life >= TEN_SECONDS
}

/// One loop in this process. It is never used for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LoopId(NonZeroU32);

impl Default for LoopId {
    fn default() -> Self {
        Self(NonZeroU32::MIN)
    }
}

impl LoopId {
    pub fn next(self) -> Self {
        self.0.checked_add(1).map(Self).unwrap_or_default()
    }
}

/// How much of the pattern one object shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Touched,
    /// Enough to report, if many objects show as much.
    Some,
    Full,
}

/// An object's place in one loop.
#[derive(Clone, Copy)]
pub struct Membership {
    pub loop_id: LoopId,
    /// The epoch in which it was last counted, and at which level.
    epoch: u16,
    level: Option<Level>,
}

impl Membership {
    pub fn to(loop_id: LoopId) -> Self {
        Self { loop_id, epoch: 0, level: None }
    }
}

/// What can be in loops: an object, or a name that comes and goes.
pub trait Linked {
    /// The loops that it is in, the latest last.
    fn links(&self) -> &[Membership];

    /// Its place in a loop, which it gets if it has none.
    fn link(&mut self, id: LoopId) -> &mut Membership;
}

/// What is in one loop at most.
impl Linked for Option<Membership> {
    fn links(&self) -> &[Membership] {
        self.as_slice()
    }

    fn link(&mut self, id: LoopId) -> &mut Membership {
        self.take_if(|link| link.loop_id != id);
        self.get_or_insert(Membership::to(id))
    }
}

/// How many objects a loop has now, and has ever had.
#[derive(Default)]
pub struct ObjectCounts {
    epoch_length: Duration,
    epoch: u16,
    /// For this epoch and the one before, by level.
    counts: [[u32; 3]; 2],
    total: u64,
}

impl ObjectCounts {
    pub fn new(epoch_length: Duration) -> Self {
        Self { epoch_length, ..Self::default() }
    }

    pub fn count(&mut self, link: &mut Membership, level: Level, now: Time) {
        let mut epoch = (now.millis() / millis(self.epoch_length).max(1)) as u16;
        match epoch.wrapping_sub(self.epoch) {
            0 => {}
            // A review from just before the turn of the epoch.
            u16::MAX => epoch = self.epoch,
            1 => self.counts = [[0; 3], self.counts[0]],
            _ => self.counts = Default::default(),
        }
        self.epoch = epoch;
        let age = epoch.wrapping_sub(std::mem::replace(&mut link.epoch, epoch));
        match (link.level.replace(level), self.counts.get_mut(usize::from(age))) {
            (None, _) => self.total += 1,
            (Some(was), Some(then)) => then[was as usize] = then[was as usize].saturating_sub(1),
            (Some(_), None) => {}
        }
        self.counts[0][level as usize] += 1;
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn at_least(&self, level: Level) -> u32 {
        self.counts.iter().flat_map(|counts| &counts[level as usize..]).sum()
    }
}

#[test]
fn an_object_counts_once_and_drops_out_when_quiet() {
    let mut all = ObjectCounts::new(crate::time::SECOND);
    let mut links = [Membership::to(LoopId::default()); 2];
    let mut count = |object: usize, level, millis| {
        all.count(&mut links[object], level, Time::from_millis(millis));
        (all.at_least(Level::Some), all.at_least(Level::Full), all.total)
    };
    assert_eq!(count(0, Level::Some, 0), (1, 0, 1));
    assert_eq!(count(1, Level::Some, 0), (2, 0, 2));
    assert_eq!(count(0, Level::Full, 1000), (2, 1, 2));
    assert_eq!(count(0, Level::Full, 2000), (1, 1, 2));
}
