//! What is ruled about a write, and the reasons that spare a loop or one of its sides.

use crate::{
    detect::{Keeper, Loop, Outcome, Shield, Side, SideId},
    policy::Mode,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ruling {
    Allow(Why),
    /// Let through, to see whether the keeper is still there.
    Probe,
    Refuse(Ground),
}

impl Ruling {
    /// What becomes of the write in `mode`.
    pub fn outcome(self, mode: Mode) -> Outcome {
        match self {
            Self::Allow(_) => Outcome::Allowed,
            Self::Probe => Outcome::Probe,
            Self::Refuse(_) if mode == Mode::Enforce => Outcome::Refused,
            Self::Refuse(_) => Outcome::WouldRefuse,
        }
    }
}

/// Why a write is refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ground {
    Hold,
    Limit(Limit),
}

/// A write limit, in updates a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    PerObject(f64),
    PerAccount(f64),
}

/// Why a write is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    /// It undoes nothing in a reported loop.
    NoFight,
    /// Its loop has turned out to be a handshake.
    Dismissed,
    /// An operator has allowed its loop.
    Allowed,
    /// Only one side of its loop has been seen.
    OneSide,
    Keeper,
    /// The keeper was named in a way that covers every side.
    AllAreKeepers,
    NoServiceAccount,
    /// Its writer raises a counter or a time.
    Rising,
    /// Its writer has hardly taken part.
    PasserBy,
    /// Its writer is refused only once someone has named the keeper.
    NeedsNamedKeeper,
    /// The keeper is a person, and nobody has named them.
    KeeperIsPerson,
    /// It writes a status, and its writer would have no other way to tell of the refusal.
    Status,
    /// It is also part of another loop, in which its writer may be the keeper.
    AlsoInAnotherLoop,
    /// The replicas have yet to agree on the keeper.
    AwaitsAgreement,
    /// Its loop is neither fast nor wide enough, or has not lasted.
    TooSlow,
    /// Its loop may be honest work, and is not fast enough to be paced.
    TooSlowToPace,
    /// Its loop is wide, but its side carries news.
    SideHasNews,
    /// Its loop is wide, but its object has not been seen in it.
    NewToTheFight,
    /// The keeper went on changing the field while this side was held.
    KeeperGoesOn,
    /// It brings news, and it is the turn of its writer's news.
    News,
    /// It is another try at a write that was let through.
    Retried,
    /// Not the reason for a write, but what is shown once a refused writer no longer tries.
    Stopped,
}

impl Why {
    /// Whether it says something of the loop, and not just of one write.
    pub fn lasts(self) -> bool {
        !matches!(
            self,
            Self::NoFight | Self::Keeper | Self::News | Self::Retried | Self::NewToTheFight
        )
    }
}

/// What the guard does about a loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stance {
    /// It refuses writes, or in a lower mode would.
    Refusing(Mode, Ground),
    /// With the reason where there is one, and the side that this is about.
    Allowing { annotates: bool, why: Option<Why>, side: Option<SideId> },
}

/// Why nothing of this loop is refused, whoever writes.
pub fn spares_loop(found: &Loop) -> Option<Why> {
    if found.is_dismissed() {
        Some(Why::Dismissed)
    } else if found.is_allowed() {
        Some(Why::Allowed)
    } else if found.name().is_none() || !(found.shape().has_sides() || found.keeper().is_some()) {
        Some(Why::NoFight)
    } else {
        found.is_suspected().then_some(Why::OneSide)
    }
}

/// Why `side` is not refused on behalf of `keeper`, in a write that has `shield`.
pub fn spares_side(
    found: &Loop,
    keeper: Keeper,
    side: &Side,
    shield: Option<Shield>,
) -> Option<Why> {
    let sides = found.sides();
    let is_person = |side: &Side| side.conduct().shield == Some(Shield::Person);
    match shield {
        _ if keeper.covers(side, sides) => Some(Why::Keeper),
        Some(Shield::Person | Shield::SystemUser) => Some(Why::NoServiceAccount),
        Some(Shield::Rising) => Some(Why::Rising),
        _ if !side.conduct().has_a_part() => Some(Why::PasserBy),
        _ if keeper.basis.is_named() => None,
        Some(Shield::RequiresKeeper) => Some(Why::NeedsNamedKeeper),
        None => sides.get(keeper.side).is_some_and(is_person).then_some(Why::KeeperIsPerson),
    }
}
