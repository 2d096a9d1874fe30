//! The answer of a check, as its JSON has it.

use serde::Serialize;

use crate::{finding::Difference, time::Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Quiet,
    NotQuiet,
    /// No late write was seen, but one could have been missed.
    Incomplete,
}

impl Verdict {
    pub(super) fn of(unsettled: &[Unsettled], unstored: &[Unstored], gaps: &[String]) -> Self {
        if !unsettled.is_empty() || unstored.iter().any(|writes| writes.fails) {
            Self::NotQuiet
        } else if gaps.is_empty() {
            Self::Quiet
        } else {
            Self::Incomplete
        }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub verdict: Verdict,
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    pub resources: Vec<String>,
    /// A cluster-scoped kind is among those.
    pub cluster_scoped: bool,
    pub seconds: f64,
    pub settle_seconds: f64,
    /// The time since the last write.
    pub silent_seconds: f64,
    /// Those that count, the ones while it settled among them.
    pub writes: u64,
    #[serde(rename = "objects")]
    pub unsettled: Vec<Unsettled>,
    #[serde(rename = "noOps")]
    pub unstored: Vec<Unstored>,
    /// Why those could not be counted.
    #[serde(rename = "noOpsUnknown")]
    pub unstored_unknown: Option<String>,
    pub gaps: Vec<String>,
}

/// An object that was written after the time to settle, or the new objects of one writer.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unsettled {
    pub resource: String,
    pub namespace: String,
    pub names: Vec<String>,
    /// Those of its latest writes, the most frequent first.
    pub fields: Vec<String>,
    pub managers: Vec<String>,
    /// The object's other field managers, if a write left no name, as a removal or a delete does.
    pub suspects: Option<Vec<String>>,
    pub difference: Difference,
    pub writes: u64,
    pub seconds_apart: Option<f64>,
    pub last_write: Time,
    #[serde(rename = "deleted")]
    pub is_deleted: bool,
}

/// Writes to a resource, in any namespace, that stored nothing.
#[derive(Debug, Serialize)]
pub struct Unstored {
    pub resource: String,
    #[serde(rename = "updates")]
    pub unchanged: u64,
    pub failed: u64,
    /// Updates that got 429 or 403. They are not among the failed writes.
    pub rejected: u64,
    /// They fail the check.
    pub fails: bool,
    pub seconds: f64,
}
