//! What a report says only if it comes from a live cluster. This is JSON, so it only gains fields.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU64,
};

use loopguard_core::finding::{Fix, Party, Sample};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Live {
    pub kubernetes_version: Option<String>,
    /// What runs the accounts that the findings name, where their pods can be read.
    pub programs: Vec<Program>,
    /// The one object that was watched, and its changes.
    pub object: Option<Sample>,
    pub changes: Vec<FieldChanges>,
    /// The samples of the requests in flight.
    pub samples: u64,
    /// The API servers that were asked for their counters and samples.
    pub servers: usize,
    /// The time over which the API server's counters were compared.
    pub counted_seconds: f64,
    /// Those that were watched, and the busiest others.
    pub resources: Vec<LiveResource>,
    /// So many objects keep being written, and the watch could not tell whether in a loop.
    pub undecided_objects: Option<NonZeroU64>,
    /// What was not seen that could have been, a sentence each.
    pub gaps: Vec<String>,
    /// The RBAC rules that would close some of those gaps, as YAML.
    pub missing_rules: Vec<String>,
}

#[skip_serializing_none]
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LiveResource {
    pub resource: String,
    pub watched: Option<Watched>,
    /// By the API server, in all namespaces.
    pub counted: Option<CountedRequests>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Watched {
    pub metadata_only: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub events: u64,
    /// The time since this watch started.
    pub seconds: f64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CountedRequests {
    /// Those that succeeded, whether or not they changed anything.
    pub writes: u64,
    pub failed_writes: u64,
    /// Writes that succeeded and that the watch was not sent, since they changed nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_ops: Option<u64>,
    /// The users whose writes a sample caught and that stored nothing, with how many.
    pub idle_writers: BTreeMap<String, u64>,
    /// Pages of lists of all namespaces.
    pub lists: u64,
    pub list_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Program {
    pub user: String,
    /// Such as "Deployment ops/operator".
    pub workload: String,
    pub images: Vec<String>,
}

/// How often one writer has changed one field.
#[derive(Debug, Serialize, Deserialize)]
pub struct FieldChanges {
    pub field: String,
    pub writer: Party,
    pub changes: u64,
}

/// How a reader's lists were worked out.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    /// The lists that a sample caught. There were at least so many.
    pub sightings: u64,
    /// The rest are its share of those that the API server counted.
    pub is_from_counters: bool,
    /// Its share of the bytes that those sent.
    pub bytes: u64,
}

impl Live {
    pub fn watched(&self) -> impl Iterator<Item = (&str, &Watched)> {
        self.resources.iter().filter_map(|one| Some((&*one.resource, one.watched.as_ref()?)))
    }

    /// The watched resources in order, each with its namespace if only one was watched.
    pub fn watched_names(&self) -> Vec<String> {
        if let Some(object) = &self.object {
            return Vec::from_iter(self.watched().map(|_| object.to_string()));
        }
        let names = self.watched().map(|(name, watched)| match &watched.namespace {
            Some(namespace) => format!("{name} in {namespace}"),
            None => name.into(),
        });
        Vec::from_iter(BTreeSet::from_iter(names))
    }

    /// The role that has the permissions that were missing.
    pub fn grant(&self) -> Option<Fix> {
        let rules: String = self.missing_rules.iter().map(|rule| format!("\n  - {rule}")).collect();
        let role = format!(
            "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\n\
             metadata: {{name: loopguard-watch}}\nrules:{rules}"
        );
        if rules.is_empty() {
            return None;
        }
        Some(Fix::new("To see the rest, have this role bound to you", role))
    }
}
