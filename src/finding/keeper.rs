//! The keeper as a WriteLoop names it. The rules that pick one are the detector's.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::side::{Party, Side};
use crate::{
    detect::{self, Basis, Grouping, Shape, SideId, Sides},
    policy::Glob,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Keeper {
    #[serde(flatten)]
    pub party: Party,
    pub why: Basis,
}

impl Keeper {
    pub(super) fn of(keeper: detect::Keeper, sides: &Sides) -> Option<Self> {
        let grouping = if keeper.is_whole_account { Grouping::Account } else { sides.grouping() };
        Some(Self { party: Party::of(sides.get(keeper.side)?, grouping), why: keeper.basis })
    }

    /// The side that `name` stands for: a user, `NAMESPACE:ACCOUNT`, a pod, or a value's letter.
    pub fn named(name: &Glob, why: Basis, shape: Shape, sides: &[Side]) -> Option<Self> {
        let (sides, _) = told(shape, sides);
        Self::of(detect::Keeper::named(name, why, &sides)?, &sides)
    }

    /// The side whose value stands longest, unless the `sitting` keeper is not clearly beaten.
    pub fn choose(
        shape: Shape,
        sides: &[Side],
        sitting: Option<&Self>,
        is_wide: bool,
    ) -> Option<Self> {
        let (all, ids) = told(shape, sides);
        let sitting = sitting.and_then(|keeper| {
            Some(detect::Keeper::chosen(ids[keeper.place_in(sides)?]?, keeper.why))
        });
        Self::of(detect::Keeper::choose(&all, sitting, is_wide)?, &all)
    }

    pub(super) fn place_in(&self, sides: &[Side]) -> Option<usize> {
        sides.iter().position(|side| self.party.is(side))
    }

    pub fn explain(&self) -> &'static str {
        match self.why {
            Basis::Operator => "an operator named it",
            Basis::Policy => "the policy names it",
            Basis::StandsLongest => {
                "its value stands longest, so it is what readers have been seeing"
            }
            Basis::Present => "the other side only removes or empties the field",
            Basis::Tie => "the values stand about equally long, so a fixed order decides",
        }
    }
}

/// `sides` as the detector would have them from a row, and the id of each.
fn told(shape: Shape, sides: &[Side]) -> (Sides, Vec<Option<SideId>>) {
    let mut all = Sides::new(shape);
    let ids = all.on_told(&sides.iter().map(Side::profile).collect::<Vec<_>>());
    (all, ids)
}
