//! How the sides of a fight are told apart.

use crate::{
    detect::{Direction, Undo},
    write::{AccountId, Write, WriterId},
};

/// An account. Where its pods fight each other, it is one pod. Where one writer fights itself, it
/// is one of the two values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Side {
    pub account: AccountId,
    pub pod: Option<u16>,
    pub value: Option<Direction>,
}

/// The side that a person has named to win.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Keeper(pub(super) Side);

impl Side {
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
