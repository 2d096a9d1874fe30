//! Which value stays in one object while its writers wait.
//!
//! A value's *lifetime* runs from its write to the first attempt to undo it, so rejecting that
//! attempt does not change it. The waits are shared out in proportion to the lifetimes. Each value
//! then keeps the share of the time that it had without the guard.

use std::time::Duration;

use smallvec::SmallVec;

use super::{Ruling, ruling::SideId};
use crate::{
    detect::{Blanks, LeadingChange},
    meter::{Median, Share},
    time::Time,
};

/// The sides that one object tells apart, such as the pods of a DaemonSet.
const MAX_SIDES: usize = 64;

/// A value is a placeholder if its rival's lasts this many times as long.
const PLACEHOLDER_RATIO: f32 = 10.0;

/// How much earlier waits still count after each new one, so that the shares follow a change.
const FADE: f32 = 0.9;

#[derive(Default)]
pub struct Shares {
    values: SmallVec<[SideValue; 2]>,
    /// When an undo of the value that is in place was first tried.
    challenged: Time,
}

/// What is known of the value that one side writes.
struct SideValue {
    side: SideId,
    lifetimes: Median<3>,
    /// The seconds for which it has stayed in place because its rivals were rejected.
    protected: f32,
    /// Which of the side's undos brought a new value or another change.
    changes: Share,
    writer: Rejectable,
}

/// Whether the writer of a value can be made to wait.
#[derive(Clone, Copy)]
pub enum Rejectable {
    Yes,
    /// It would never wait in return, so its rivals give up no time to it.
    No,
    /// It raises a number or a time, which always passes. Only its value can be left in place.
    Rises,
}

impl Rejectable {
    pub fn of(ruling: Ruling) -> Self {
        use super::AllowReason::*;
        let Ruling::Allow(why) = ruling else { return Self::Yes };
        match why {
            Spared(super::Spared::Rising) => Self::Rises,
            NoFight | Spared(_) | Status | PasserBy => Self::No,
            Allowed | Keeper | AllAreKeepers | KeeperIsGone => Self::Yes,
            Within(_) | DrivenByTimers | OtherChange | Retried => Self::Yes,
        }
    }
}

/// What becomes of an undo during a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waiting {
    /// It passes, because the value in place must not be left there.
    Passes,
    /// The value in place may stay, although the undo's own value is owed more time.
    MayWait,
    /// The value in place is owed its share of the time.
    Waits,
}

impl Shares {
    fn value(&self, side: SideId) -> Option<&SideValue> {
        self.values.iter().find(|value| value.side == side)
    }

    fn value_mut(&mut self, side: SideId) -> &mut SideValue {
        if self.value(side).is_none() {
            if self.values.len() == MAX_SIDES {
                self.values.remove(0);
            }
            self.values.push(SideValue {
                side,
                lifetimes: Median::default(),
                protected: 0.0,
                changes: Share::default(),
                writer: Rejectable::No,
            });
        }
        self.values.iter_mut().find(|value| value.side == side).expect("it has just been added")
    }

    /// Whether most undos of `side` bring a new value or another change.
    pub fn usually_changes(&self, side: SideId) -> bool {
        self.value(side).is_some_and(|value| value.changes.is_at_least_one_in(2))
    }

    pub fn any_side_usually_changes(&self) -> bool {
        self.values.iter().any(|value| self.usually_changes(value.side))
    }

    /// How long the value in place has had its rivals waiting.
    pub fn waited(&self, lead: &LeadingChange, now: Time) -> Duration {
        if lead.stood.is_some() { Duration::ZERO } else { now.since(self.challenged) }
    }

    /// `None` until the lifetimes of both values are known.
    pub fn turn(&self, [writer, holder]: [SideId; 2], lead: &LeadingChange) -> Option<Waiting> {
        let wanted = self.value(writer)?;
        let in_place = self.value(holder)?;
        let wanted_lifetime = seconds(wanted.lifetimes.get()?);
        let in_place_lifetime = seconds(in_place.lifetimes.get().or(lead.stood)?);

        let is_placeholder = in_place_lifetime * PLACEHOLDER_RATIO < wanted_lifetime;
        let wants_placeholder = wanted_lifetime * PLACEHOLDER_RATIO < in_place_lifetime;
        if is_placeholder || (lead.blanks == Blanks::Fills && !wants_placeholder) {
            return Some(Waiting::Passes);
        }
        match in_place.writer {
            Rejectable::Rises => return Some(Waiting::Waits),
            Rejectable::No => return Some(Waiting::Passes),
            Rejectable::Yes => {}
        }
        let is_owed = in_place.protected / in_place_lifetime <= wanted.protected / wanted_lifetime;
        if is_owed || wants_placeholder || lead.blanks == Blanks::Empties {
            return Some(Waiting::Waits);
        }
        Some(Waiting::MayWait)
    }

    /// Takes in the first attempt to undo the value of `holder`, which had been in place for
    /// `lifetime`. An unreliable lifetime is used only if there is no other.
    pub fn on_challenge(
        &mut self,
        holder: SideId,
        lifetime: Duration,
        is_reliable: bool,
        now: Time,
    ) {
        self.challenged = now;
        let lifetimes = &mut self.value_mut(holder).lifetimes;
        if is_reliable || lifetimes.get().is_none() {
            lifetimes.add(lifetime);
        }
    }

    /// Takes in an undo that is stored.
    pub fn on_undo(
        &mut self,
        [writer, holder]: [SideId; 2],
        lead: &LeadingChange,
        rejectable: Rejectable,
        now: Time,
    ) {
        let waited = self.waited(lead, now);
        if !waited.is_zero() {
            self.values.iter_mut().for_each(|value| value.protected *= FADE);
            self.value_mut(holder).protected += waited.as_secs_f32();
        }
        let written = self.value_mut(writer);
        written.changes.add(lead.is_new || lead.changes_more);
        written.writer = rejectable;
    }
}

/// Times are known to the millisecond, so no lifetime is shorter than that.
fn seconds(lifetime: Duration) -> f32 {
    lifetime.as_secs_f32().max(0.001)
}
