//! How the values in a loop differ. The guard, `scan`, `watch` and the quiet check all name it
//! here.

use derive_more::Display;
use serde::{
    Deserialize, Serialize,
    de::value::{Error, StrDeserializer},
};

use crate::{
    change::{Change, Effect, Operation, Write},
    detect::LeadingChange,
};

/// Where a write has several, the first explains the others: a hash follows a shuffled list, and a
/// time follows anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Difference {
    Recreated,
    NewNames,
    /// A value is the resourceVersion that the object had before the write.
    OwnVersion,
    Reordered,
    WhiteSpace,
    AddedAndRemoved,
    Grows,
    FilledAndEmptied,
    FixedValues,
    NewEveryTime,
    Counts,
    OnlyATime,
    /// It is in a Secret's data, which was not read.
    Hidden,
    /// Only the API server's own metadata differs.
    Bookkeeping,
    Unchanged,
    /// Two writers answer each other, each on an object of its own.
    InTurns,
    /// Too few writes were seen to tell.
    Late,
}

impl Difference {
    /// `goes_back` says that the change undoes an earlier one.
    pub fn of_change(change: &Change<'_>, goes_back: bool) -> Self {
        let adds = change.from.is_absent() || change.effect == Effect::AddsItems;
        let removes = change.to.is_absent() || change.effect == Effect::RemovesItems;
        match change.effect {
            _ if change.stores_old_version => Self::OwnVersion,
            Effect::Reorders => Self::Reordered,
            Effect::Respaces => Self::WhiteSpace,
            _ if adds && !goes_back => Self::Grows,
            _ if adds || removes => Self::AddedAndRemoved,
            _ if change.from.is_blank() || change.to.is_blank() => Self::FilledAndEmptied,
            _ if change.is_only_time => Self::OnlyATime,
            _ if goes_back => Self::FixedValues,
            Effect::Rises => Self::Counts,
            _ => Self::NewEveryTime,
        }
    }

    /// That of a write in a loop, whose `lead` is the change that undoes another.
    pub(crate) fn of_write(write: &Write<'_>, lead: Option<&LeadingChange>) -> Option<Self> {
        match lead {
            _ if write.operation == Operation::Create => Some(Self::NewNames),
            Some(lead) => Some(Self::of_change(&write.changes[lead.change], true)),
            None => write.guarded().map(|(_, change)| Self::of_change(change, false)).min(),
        }
    }

    /// A finding keeps the name as text, since a later release may store one that we do not know.
    pub fn named(name: Option<&str>) -> Option<Self> {
        Self::deserialize(StrDeserializer::<Error>::new(name?)).ok()
    }
}
