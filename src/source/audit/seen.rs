//! What the first pass learns of a log as a whole, what it could not use, and why a scan may fail.

use std::{collections::BTreeMap, fmt};

use loopguard_core::{
    change::ResourcePattern,
    meter::Period,
    text::{counted, listed},
    time::Time,
};
use serde::{Deserialize, Serialize};

use crate::source::Verb;

/// The cluster that an export says an event is from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClusterId(pub u64);

impl ClusterId {
    /// The default stands for no cluster, so no name's hash may give it.
    pub fn of(hash: u64) -> Self {
        Self(hash.max(1))
    }
}

/// What the log has any of. Where it has none, nothing can be said.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Visible {
    pub lists: bool,
    pub watches: bool,
    pub selectors: bool,
    pub leases: bool,
}

#[derive(Default)]
pub struct LogFacts {
    pub events: u64,
    pub skipped: Skipped,
    pub visible: Visible,
    /// The time of the events that were kept.
    pub span: Period,
    pub clusters: BTreeMap<ClusterId, String>,
}

impl LogFacts {
    pub fn add(&mut self, other: Self) {
        self.events += other.events;
        other.skipped.0.into_iter().for_each(|(cause, count)| self.skipped.add(cause, count));
        self.visible.lists |= other.visible.lists;
        self.visible.watches |= other.visible.watches;
        self.visible.selectors |= other.visible.selectors;
        self.visible.leases |= other.visible.leases;
        self.span = self.span.join(other.span);
        self.clusters.extend(other.clusters);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Skip {
    /// JSON or YAML that stops short, or is corrupt.
    Cut,
    /// A line or an item that holds no audit event.
    Foreign,
    /// An event without a user, with a member of the wrong type, or with a name that no API server
    /// accepts.
    Malformed,
    NoTime,
    TooLarge,
    /// A whole file that is no text.
    Binary,
    /// A write that the log shows arriving, and not ending.
    Unanswered,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped(BTreeMap<Skip, u64>);

impl Skipped {
    pub fn add(&mut self, cause: Skip, count: u64) {
        if count > 0 {
            *self.0.entry(cause).or_default() += count;
        }
    }

    pub fn count(&self, cause: Skip) -> u64 {
        self.0.get(&cause).copied().unwrap_or(0)
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }
}

/// Such as "3 records cut short and 1 event without a readable time".
impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let causes = self.0.iter().map(|(cause, count)| {
            let (noun, fault) = match cause {
                Skip::Cut => ("record", "cut short"),
                Skip::Foreign => ("record", "with no audit event"),
                Skip::Malformed => ("event", "with a missing or misshapen member"),
                Skip::NoTime => ("event", "without a readable time"),
                Skip::TooLarge => ("event", "too large to read"),
                Skip::Binary => ("file", "in a binary form"),
                Skip::Unanswered => ("write", "with no logged answer"),
            };
            format!("{} {fault}", counted(*count, noun))
        });
        f.write_str(&listed(causes))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {name}: {cause}")]
    Read { name: String, cause: std::io::Error },
    #[error(
        "{name} holds no Kubernetes audit event: expected the API server's events, each one whole, \
         as JSON, CSV or YAML, bare or as a platform or a log shipper wraps them, plain or gzipped. \
         {}",
        if skipped.total() > 0 { format!("It has {skipped}") } else { "It is empty".into() }
    )]
    NoEvents { name: String, skipped: Skipped },
    #[error("cannot sort the log in the temporary directory (set TMPDIR to another): {0}")]
    Spill(#[from] std::io::Error),
    #[error("the log is past the limit of {0}: narrow it with --since, --until, --resource or -n")]
    TooLarge(String),
}

/// By default, all of it.
#[derive(Clone, Debug, Default)]
pub struct ScanScope {
    pub resources: Vec<ResourcePattern>,
    pub namespace: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
}

impl ScanScope {
    pub fn is_narrowed(&self) -> bool {
        self.describe().is_some()
    }

    /// Such as "secrets in the namespace shop". `None` for all of the log.
    pub fn describe(&self) -> Option<String> {
        let resources = listed(self.resources.iter().map(ResourcePattern::as_str));
        let mut words = match &self.namespace {
            None => resources,
            Some(name) if resources.is_empty() => format!("the namespace {name}"),
            Some(name) => format!("{resources} in the namespace {name}"),
        };
        if words.is_empty() {
            self.since.or(self.until)?;
            words += "the requests";
        }
        words.extend(self.since.map(|time| format!(" from {time}")));
        words.extend(self.until.map(|time| format!(" until {time}")));
        Some(words)
    }

    pub fn covers_time(&self, time: Time) -> bool {
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time < until)
    }

    /// A list or a watch of all namespaces reads the chosen one too.
    pub(super) fn covers(&self, verb: Verb, resource: &str, namespace: &str) -> bool {
        let reads_all = namespace.is_empty() && matches!(verb, Verb::List | Verb::Watch);
        (self.resources.is_empty() || self.resources.iter().any(|typed| typed.matches(resource)))
            && self.namespace.as_ref().is_none_or(|chosen| chosen == namespace || reads_all)
    }
}
