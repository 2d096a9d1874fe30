//! A loop, with what a log or a watch adds to it.

use std::collections::BTreeMap;

use derive_more::Deref;
use loopguard_core::{
    finding::{Loop, Shape},
    text::{account, counted, listed},
};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// A loop, and who found it.
#[skip_serializing_none]
#[derive(Debug, PartialEq, Serialize, Deserialize, Deref)]
pub struct Found {
    #[serde(flatten)]
    #[deref]
    pub found: Loop,
    /// It is there if the log shows an installed guard or a block at work on the loop. The
    /// rejections are then theirs.
    pub logged: Option<Logged>,
    /// It is there if a watch found the loop.
    pub sampled: Option<Sampled>,
}

impl Found {
    pub fn new(found: Loop) -> Self {
        // No mode is in force on writes that have already happened.
        let found = Loop { mode: None, mode_set_by: None, ..found };
        Self { found, logged: None, sampled: None }
    }
}

/// What the log shows at work against a loop.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Logged {
    /// The name that an installed guard gives the loop.
    pub guard: Option<String>,
    /// The name of a block's ValidatingAdmissionPolicy.
    pub block: Option<String>,
}

/// What the samples add to a loop.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sampled {
    /// The users whose writes in it a sample caught, with how many.
    pub users: BTreeMap<String, u64>,
    /// Its objects' other field managers, if a side has left no name.
    pub suspects: Vec<String>,
    /// Its objects were watched without their data.
    pub metadata_only: bool,
}

impl Sampled {
    /// The accounts that samples caught, as a sentence.
    pub fn caught(&self) -> Option<String> {
        if self.users.is_empty() {
            return None;
        }
        let caught = |(user, times): (&String, &u64)| {
            format!("{} {}", account(user), counted(*times, "time"))
        };
        let caught = listed(self.users.iter().map(caught));
        Some(format!("Samples of the requests in flight caught {caught}."))
    }

    /// What is not known of it and its writers, a sentence or two each.
    pub fn doubts(&self, found: &Loop) -> Vec<String> {
        let unnamed = || found.sides.iter().filter(|side| side.user.is_empty());
        let mut notes = Vec::new();
        if found.sides.iter().any(|side| !side.user.is_empty()) {
            notes.push(
                "Accounts are estimated from the requests that were caught in flight.".into(),
            );
        }
        if unnamed().any(|side| side.manager.is_none()) {
            let suspects = match &self.suspects[..] {
                [] => "The object shows no other field manager".into(),
                others => {
                    format!(
                        "The suspects are the object's other field managers: {}",
                        listed(others)
                    )
                }
            };
            notes.push(format!(
                "A write that only removes something leaves no name. {suspects}. A writer may \
                 also remove what it has added itself."
            ));
        }
        if unnamed().any(|side| side.manager.is_some()) {
            notes.push("Several writers can share a field manager's name.".into());
        } else if found.shape == Shape::SelfFight {
            notes.push("This may be two pods of one account.".into());
        }
        if self.metadata_only && found.fields.iter().any(|field| field == "data") {
            notes.push(
                "Metadata does not show what changes, so this may be a loop, or work. \
                 --read-secrets tells which, and names the key."
                    .into(),
            );
        }
        notes
    }
}
