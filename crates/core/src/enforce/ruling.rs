//! What is ruled about a write and why, and how the sides of a fight are told apart.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::throttle::UndoLimit;
use crate::{
    change::{AccountId, Write, WriterId},
    detect::{Assessment, Direction, OpenLoop, Outcome, Undo},
    policy::{Mode, Settings},
};

/// A write, with all that is known of it before it is ruled on.
#[derive(Clone, Copy)]
pub struct Review<'a> {
    pub write: &'a Write<'a>,
    pub settings: &'a Settings<'a>,
    pub assessment: &'a Assessment,
    /// The loop that the write is part of.
    pub found: Option<&'a OpenLoop>,
}

/// The review of a write that undoes another side of a loop.
#[derive(Clone, Copy)]
pub(super) struct Fight<'a> {
    pub write: &'a Write<'a>,
    pub settings: &'a Settings<'a>,
    pub undo: &'a Undo,
    pub found: &'a OpenLoop,
}

impl<'a> Review<'a> {
    pub(super) fn fight(self) -> Option<Fight<'a>> {
        let Self { write, settings, assessment, found } = self;
        Some(Fight { write, settings, undo: assessment.undo.as_ref()?, found: found? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ruling {
    Allow(AllowReason),
    /// Let through, to see whether the keeper is still there.
    Probe,
    Reject(RejectReason),
}

impl Ruling {
    /// What becomes of the write in `mode`.
    pub fn outcome(self, mode: Mode) -> Outcome {
        match self {
            Self::Allow(_) => Outcome::Allowed,
            Self::Probe => Outcome::Probe,
            Self::Reject(_) if mode == Mode::Enforce => Outcome::Refused,
            Self::Reject(_) => Outcome::WouldRefuse,
        }
    }
}

/// Why a write is rejected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RejectReason {
    RateLimit(Extent),
    Keeper(KeptSide),
    WriteLimit(Limit),
}

impl RejectReason {
    /// `None` unless it is a rate limit.
    pub fn extent(self) -> Option<Extent> {
        if let Self::RateLimit(extent) = self { Some(extent) } else { None }
    }
}

/// What a rate limit applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    EachObject,
    WholeLoop,
}

/// A write limit, in updates a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    PerObject(f64),
    PerAccount(f64),
}

/// Why a write is allowed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AllowReason {
    /// It undoes nothing in a reported loop.
    NoFight,
    /// An operator has allowed it.
    Allowed,
    Keeper,
    /// The keeper was named in a way that covers every side.
    AllAreKeepers,
    /// The keeper no longer undoes its rivals.
    KeeperIsGone,
    /// Its writer is never rejected, or only once someone has named the keeper.
    Spared(Spared),
    /// Its writer has hardly taken part.
    PasserBy,
    /// It writes a status, and its writer would have no other way to tell of the rejection.
    Status,
    /// This limit does not make it wait.
    Within(UndoLimit),
    /// The limit on its loop has been tried, and no object bounced.
    DrivenByTimers,
    /// It also changes something outside the fight.
    OtherChange,
    /// It is another try at a write that was let through.
    Retried,
}

/// An account. Where its pods fight each other, it is one pod. Where one writer fights itself, it
/// is one of the two values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SideId {
    pub account: AccountId,
    pub pod: Option<u16>,
    pub value: Option<Direction>,
}

/// The side that a person has named to win.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeptSide(pub(super) SideId);

impl SideId {
    pub fn account(writer: WriterId) -> Self {
        Self { account: writer.account, pod: None, value: None }
    }

    /// The side that makes `undo`, and the side whose value it replaces.
    pub fn both(write: &Write<'_>, undo: &Undo) -> [Self; 2] {
        let writer = write.writer_id;
        match undo.lead.rival {
            Some(rival) if rival.account == writer.account => {
                [writer, rival].map(|id| Self { pod: Some(id.pod), ..Self::account(id) })
            }
            Some(rival) => [writer, rival].map(Self::account),
            None => {
                let direction = undo.direction(write);
                [direction, direction.opposite()]
                    .map(|value| Self { value: Some(value), ..Self::account(writer) })
            }
        }
    }

    /// Whether `writer` is on this side, with one value or the other.
    pub fn has(self, writer: WriterId) -> bool {
        self.account == writer.account && self.pod.is_none_or(|pod| pod == writer.pod)
    }
}

/// Why a side is not rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Spared {
    Person,
    SystemUser,
    RequiresKeeper,
    Rising,
    Deletes,
}

impl Spared {
    /// What spares the writer of `write`, whatever it changes.
    pub fn of(write: &Write<'_>, settings: &Settings<'_>) -> Option<Self> {
        match settings.refusable {
            false if write.writer.user().starts_with("system:") => Some(Self::SystemUser),
            false => Some(Self::Person),
            true if settings.require_keeper => Some(Self::RequiresKeeper),
            true => None,
        }
    }
}
