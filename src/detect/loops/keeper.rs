//! The keeper: the side of a fight that is never refused.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    side::{Conduct, Side, SideId},
    sides::{Grouping, Sides},
    sighting::{Reaction, Wrote},
};
use crate::{policy::Glob, write::service_account};

/// The jitter of a timed reaction, in milliseconds: when it is exact, and when it is rough.
const JITTER: [u64; 2] = [50, 500];

/// The same for a sitting keeper, with room for a stall and for the whole second that a rough
/// figure can be out.
const STALL: [u64; 2] = [150, 1150];

/// Exact times that are this many times apart show a lead, however short they are. The few
/// milliseconds beside it cover the rounding of the shortest.
const CLEAR_RATIO: u64 = 3;
const ROUNDING: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keeper {
    pub side: SideId,
    /// It was named by its account, and so stands for all of that account's pods or values.
    pub is_whole_account: bool,
    pub basis: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    Operator,
    Policy,
    StandsLongest,
    Present,
    Tie,
}

impl Basis {
    pub fn is_named(self) -> bool {
        matches!(self, Self::Operator | Self::Policy)
    }
}

impl Keeper {
    /// A keeper that the guard has chosen.
    pub fn chosen(side: SideId, basis: Basis) -> Self {
        Self { side, is_whole_account: false, basis }
    }

    /// The side that `name` stands for: a user, `NAMESPACE:ACCOUNT`, a pod, or a value's letter.
    pub fn named(name: &Glob, basis: Basis, sides: &Sides) -> Option<Self> {
        let by_value = sides.grouping() == Grouping::Value;
        sides.iter().find_map(|side| {
            let short = service_account(side.user()).and(side.user().splitn(3, ':').last());
            let is_whole_account =
                name.matches(side.user()) || short.is_some_and(|s| name.matches(s));
            let is_named = is_whole_account
                || side.pods().iter().any(|pod| name.matches(pod))
                || (by_value && name.matches(side.conduct().direction.letter()));
            is_named.then_some(Self { side: side.id(), is_whole_account, basis })
        })
    }

    /// The keeper that the guard chooses, in a loop whose hold `is_wide` or not.
    ///
    /// In a wide hold, reactions are as long as the queues that our own refusals make, so a
    /// `sitting` keeper stays whatever they say. And since news always passes there, a side that
    /// brings it changes places with a keeper that only removes it.
    pub fn choose(sides: &Sides, sitting: Option<Self>, is_wide: bool) -> Option<Self> {
        let sitting = sitting.filter(|keeper| !keeper.basis.is_named());
        if !is_wide {
            return Self::quickest(sides, sitting);
        }
        let sitting = sitting.filter(|keeper| sides.get(keeper.side).is_some());
        let keeper = sitting.or_else(|| Self::quickest(sides, None))?;
        let own = sides.get(keeper.side)?.conduct();
        let brings_news = |side: &&Side| {
            let conduct = side.conduct();
            conduct.has_a_part() && conduct.carries_news && conduct.wrote == Wrote::New
        };
        let only_removes = own.wrote == Wrote::Absent && !own.carries_news;
        let bringer = sides.iter().find(brings_news).filter(|_| only_removes);
        Some(bringer.map_or(keeper, |side| Self::chosen(side.id(), Basis::Present)))
    }

    /// The side that undoes the others soonest, and whose value therefore stands longest.
    ///
    /// A `sitting` keeper is one whose rivals are being refused. It stays unless it is clearly
    /// beaten, since a change of keeper refuses a side that was promised otherwise.
    fn quickest(sides: &Sides, sitting: Option<Self>) -> Option<Self> {
        sides.iter().nth(1)?;
        let mut field: SmallVec<[(&Side, Conduct); 4]> =
            sides.iter().map(|side| (side, side.conduct())).collect();
        if field.iter().any(|(_, conduct)| conduct.has_a_part()) {
            field.retain(|(_, conduct)| conduct.has_a_part());
        }
        let stays = |keeper: &Self| {
            let own = field.iter().find(|(side, _)| side.id() == keeper.side);
            own.is_some_and(|(_, own)| !field.iter().any(|(_, other)| keeper.yields(own, other)))
        };
        if let Some(keeper) = sitting.filter(stays) {
            return Some(keeper);
        }

        let is_unbeaten = |own: &Conduct| !field.iter().any(|(_, other)| beats(other, own));
        let quickest = || field.iter().filter(|(_, conduct)| is_unbeaten(conduct));
        let grouping = sides.grouping();
        let (best, _) = quickest().min_by_key(|(side, conduct)| {
            let pod = side.pod().filter(|_| grouping == Grouping::Pod);
            let name = (side.user(), pod, conduct.direction.letter());
            (conduct.wrote == Wrote::Absent, conduct.shield.is_none(), name)
        })?;
        let present = quickest().filter(|(_, conduct)| conduct.wrote != Wrote::Absent).count();
        let basis = match (quickest().count(), present) {
            (1, _) => Basis::StandsLongest,
            (_, 1) => Basis::Present,
            _ => Basis::Tie,
        };
        Some(Self::chosen(best.id(), basis))
    }

    /// Whether `side` is the keeper's.
    pub fn covers(self, side: &Side, sides: &Sides) -> bool {
        side.id() == self.side
            || (self.is_whole_account
                && sides.get(self.side).is_some_and(|k| k.user() == side.user()))
    }

    /// Whether a sitting keeper, whose conduct is `own`, loses its place to `other`. One that won
    /// by exact times can lose by them too.
    fn yields(self, own: &Conduct, other: &Conduct) -> bool {
        let Some((theirs, ours)) = other.reaction.zip(own.reaction) else { return false };
        let won_by_speed = self.basis == Basis::StandsLongest && !ours.is_rough;
        let slack = STALL[usize::from(ours.is_rough)];
        theirs.millis.saturating_add(theirs.millis / 2 + slack) < ours.millis
            || (won_by_speed && leads_by_a_margin(theirs, ours))
    }
}

/// Whether `a` reacts sooner than `b` by more than jitter explains.
fn beats(a: &Conduct, b: &Conduct) -> bool {
    a.reaction.zip(b.reaction).is_some_and(|(a, b)| {
        let is_exact = !a.is_rough && !b.is_rough;
        leads_by_a_margin(a, b)
            || (is_exact
                && a.millis.saturating_mul(CLEAR_RATIO) < b.millis.saturating_sub(ROUNDING))
    })
}

fn leads_by_a_margin(a: Reaction, b: Reaction) -> bool {
    let slack = JITTER[usize::from(a.is_rough || b.is_rough)];
    a.millis.saturating_add(a.millis / 4 + slack) < b.millis
}

#[cfg(test)]
mod tests;
