//! The kind of difference between one write and the next.

use serde::Serialize;

use super::writes::Visibility;
use crate::{
    finding::{
        Detail,
        cause::{self, Advice},
    },
    write::{Change, Effect, Section},
};

/// Where a write has several, the first explains the others: a hash follows a shuffled list, and a
/// time follows anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Difference {
    Recreated,
    NewNames,
    Reordered,
    AddedAndRemoved,
    Grows,
    FilledAndEmptied,
    FixedValues,
    NewEveryTime,
    Counts,
    OnlyATime,
    /// It is in a Secret's data, which was not read.
    Hidden,
    Bookkeeping,
    /// Too few writes were seen to tell.
    Late,
}

const GROWS: Advice = Advice {
    difference: "Each write adds something.",
    cause: "The writer appends an item or a key without looking for the one that it added before.",
    fix: "Find the item by its name or type, and replace it only if it differs.",
};

const COUNTS: Advice = Advice {
    difference: "A number goes up.",
    cause: "A writer counts its runs in the object, or copies a version that its own write raises.",
    fix: "Keep the count in a metric, or raise it only when something else has changed.",
};

const HIDDEN: Advice = Advice {
    difference: "The Secret's data changes. Add --read-secrets to see which key, and how.",
    ..cause::NEW_EVERY_TIME
};

const BOOKKEEPING: Advice = Advice {
    difference: "Only the API server's own metadata differs, such as managedFields.",
    cause: "Writers take the same fields from each other, or one keeps changing its manager's name.",
    fix: "Give each field one owner, with a fixed name.",
};

const LATE: Advice = Advice {
    difference: "Too few writes were seen to tell.",
    cause: "It is still settling, or is written on a slow timer.",
    fix: "Allow more time with --settle. If it still fails, the further writes will show why.",
};

impl Difference {
    /// `returns` says that the field has had the new value before.
    pub(super) fn of(change: &Change<'_>, visibility: Visibility, returns: bool) -> Self {
        let is_data = matches!(change.path().section, Section::Data | Section::Root);
        let has_two_values = !change.from.is_absent() && !change.to.is_absent();
        if visibility != Visibility::Whole && is_data && has_two_values {
            return Self::Hidden;
        }
        let adds = change.from.is_absent() || change.effect == Effect::AddsItems;
        match Detail::of_change(change) {
            Some(Detail::Reordered) => Self::Reordered,
            Some(Detail::AddedAndRemoved) if adds && !returns => Self::Grows,
            Some(Detail::AddedAndRemoved) => Self::AddedAndRemoved,
            Some(Detail::FilledAndEmptied) => Self::FilledAndEmptied,
            _ if returns => Self::FixedValues,
            Some(Detail::OnlyTime) => Self::OnlyATime,
            _ if change.effect == Effect::Rises => Self::Counts,
            _ => Self::NewEveryTime,
        }
    }

    pub fn advice(self) -> Advice {
        match self {
            Self::Recreated => cause::RECREATED,
            Self::NewNames => cause::NEW_NAMES,
            Self::Reordered => cause::REORDERED,
            Self::AddedAndRemoved => cause::ADDED_AND_REMOVED,
            Self::Grows => GROWS,
            Self::FilledAndEmptied => cause::FILLED_AND_EMPTIED,
            Self::FixedValues => cause::FIXED,
            Self::NewEveryTime => cause::NEW_EVERY_TIME,
            Self::Counts => COUNTS,
            Self::OnlyATime => cause::ONLY_A_TIME,
            Self::Hidden => HIDDEN,
            Self::Bookkeeping => BOOKKEEPING,
            Self::Late => LATE,
        }
    }
}
