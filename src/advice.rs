//! What to do about load that is no loop, and how to get a log that shows more.

use std::collections::BTreeMap;

use loopguard_core::{
    change::{service_account, split},
    finding::Fix,
    text::{quoted, shell},
};

use crate::analysis::load::{
    SEATS, Storm, StuckWriter,
    overload::{Overload, OverloadKind},
    requests::UNKNOWN,
};

/// A FlowSchema is worth printing if one list in this many would have had to wait under it.
const CROWDED_ONE_IN: u64 = 4;

/// Everything that `scan` can use, and no Secret's value.
pub const AUDIT_POLICY: &str = r#"# If the cluster has an audit policy, keep it: the first rule that matches decides, so add these
# rules after those that log more. Put no omitStages at the top, where it would hold for all rules.
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
  # A list that never finishes is logged only as it arrives, so no stage is left out.
  - level: Metadata
    verbs: [list, watch]
  # Bodies show the fields. Add the kinds that you suspect, and never Secrets: their values would
  # be in the log.
  - level: RequestResponse
    verbs: [create, update, patch]
    resources: [{group: "", resources: [configmaps]}]
    omitStages: [RequestReceived]
  # Every other request stays audited.
  - level: Metadata
    omitStages: [RequestReceived]
"#;

/// The command that finds an account's pods, if it is a service account.
fn find_pods(user: &str) -> Option<String> {
    let (namespace, name) = service_account(user)?;
    let selector = format!("spec.serviceAccountName={name}");
    Some(format!(
        "kubectl -n {} get pods \\\n  --field-selector {}",
        shell(namespace),
        shell(&selector)
    ))
}

pub enum Remedy {
    Paste(Fix),
    /// A title, and advice in prose.
    Words(&'static str, String),
}

impl Storm {
    /// `user` is `None` where the account is not known. Only `all` have the FlowSchema.
    pub fn remedies(&self, user: Option<&str>, all: bool) -> Vec<Remedy> {
        let Some(user) = user else { return vec![find_the_account()] };
        let stop = find_pods(user).map(|command| {
            Remedy::Paste(Fix::new(
                "Stop the operator: find its pods, and scale their owner to zero",
                command,
            ))
        });
        let for_authors = Remedy::Words(
            "For its authors",
            "Read from an informer's cache rather than from the API server, and give \
             that informer a label or field selector, or have it watch metadata only."
                .into(),
        );
        let mut remedies = Vec::from_iter(stop);
        if all {
            remedies.push(self.flow_control(user));
        }
        remedies.push(for_authors);
        remedies
    }

    /// Priority and fairness limits how many requests run at once, and not how often they come.
    fn flow_control(&self, user: &str) -> Remedy {
        if self.crowded_lists * CROWDED_ONE_IN >= self.lists {
            let title =
                format!("Or hold its lists to about {SEATS} at a time (Kubernetes 1.29 or later)");
            return Remedy::Paste(Fix::new(title, self.flow_schema(user)));
        }
        let why = if self.streaming_lists * 2 > self.lists {
            "Its lists are watches, which a rule for lists does not match. Nothing here \
             shows how long each takes to send every object, and so whether several do \
             that at once."
                .into()
        } else {
            format!(
                "One would let about {SEATS} lists run at once, however often they come, and \
                 it was seldom or never seen with more than that."
            )
        };
        Remedy::Words("No FlowSchema is printed", why)
    }

    fn flow_schema(&self, user: &str) -> String {
        let subject = match service_account(user) {
            Some((namespace, name)) => format!(
                "{{kind: ServiceAccount, serviceAccount: {{namespace: {}, name: {}}}}}",
                quoted(namespace),
                quoted(name)
            ),
            None => format!("{{kind: User, user: {{name: {}}}}}", quoted(user)),
        };
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for resource in &self.resources {
            let (plural, group) = split(resource);
            groups.entry(quoted(group)).or_default().push(quoted(plural));
        }
        let namespaces = if self.namespaced_lists > 0 { r#", namespaces: ["*"]"# } else { "" };
        let rules = groups.iter().map(|(group, plurals)| {
            let plurals = plurals.join(", ");
            format!("\n        - {{verbs: [list], apiGroups: [{group}], resources: [{plurals}], clusterScope: true{namespaces}}}")
        });
        let name = format!("slow-lists-{:08x}", loopguard_core::finding::fnv(user));
        let rules = rules.collect::<String>();
        format!(
            "# This caps the memory that its lists take at once. It does not limit their rate or their
# size, and the lists that do not fit the queue get a 429.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {{name: slow-lists}}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 1
    borrowingLimitPercent: 0
    limitResponse: {{type: Queue, queuing: {{queues: 8, handSize: 1, queueLengthLimit: 10}}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{name: {name}}}
spec:
  priorityLevelConfiguration: {{name: slow-lists}}
  matchingPrecedence: 850
  distinguisherMethod: {{type: ByUser}}
  rules:
    - subjects: [{subject}]
      resourceRules:{rules}"
        )
    }
}

impl StuckWriter {
    pub fn remedies(&self) -> Vec<Remedy> {
        let counts = &self.counts;
        let advice = match counts.code {
            409 if counts.creates * 2 > counts.failures => {
                "It creates a name that exists. Its cache may not show the object: check its \
                 selectors."
            }
            409 => {
                "It builds on an old resourceVersion, or applies a field that another manager \
                 owns. Read the object again before a retry, or settle who owns the field."
            }
            401 | 403 => {
                "It lacks a permission, or a quota or an admission policy denies the write."
            }
            404 => "The object, its namespace or its kind is gone. Stop retrying on a 404.",
            400 | 413 | 422 => "What it sends is invalid, so no retry can succeed.",
            429 => "The API server or a webhook is throttling it. Back off between retries.",
            _ => "The API server or a webhook fails on this write. Back off between retries.",
        };
        for_authors(&self.user, advice)
    }
}

impl Overload {
    pub fn remedies(&self) -> Vec<Remedy> {
        let advice = match self.kind {
            OverloadKind::Gets => {
                "Read from an informer's cache rather than from the API server. If it polls for a \
                 change, watch instead."
            }
            OverloadKind::LargeWrites => {
                "etcd keeps every version until it compacts, and each watcher is sent each one. \
                 Write less often, or move the part that changes to a small object of its own."
            }
            OverloadKind::NewObjects => {
                "Unless this is an install or a restore that will end, reuse one name, or give \
                 each object an owner or a time to live."
            }
        };
        for_authors(&self.client.user, advice)
    }
}

/// How to find a client, and what its authors should change.
fn for_authors(user: &str, advice: &str) -> Vec<Remedy> {
    let find = match find_pods(user) {
        Some(command) => {
            Some(Remedy::Paste(Fix::new("Find its pods, and read their logs", command)))
        }
        None if user == UNKNOWN => Some(find_the_account()),
        None => None,
    };
    find.into_iter().chain([Remedy::Words("For its authors", advice.into())]).collect()
}

fn find_the_account() -> Remedy {
    let advice = "The API server counts the requests of all accounts together, and too few of these \
              were caught in flight. An audit log names each account: `loopguard scan`.";
    Remedy::Words("Find the account", advice.into())
}
