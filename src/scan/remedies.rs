//! What to do about a list storm, and how to get a log that shows more.

use super::readers::Reader;
use crate::{
    finding::Fix,
    text::{quoted, shell},
    write::service_account,
};

/// Everything that `scan` can use, and no Secret's value.
pub const AUDIT_POLICY: &str = r#"apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata  # Never more for Secrets: a body would put their values in the log.
    resources:
      - {group: "", resources: [secrets]}
      - {group: coordination.k8s.io, resources: [leases]}
  - level: RequestResponse
    verbs: [create, update, patch]
    resources: [{group: "", resources: [configmaps]}]
  - level: Metadata
    resources: [{group: "", resources: [configmaps]}]"#;

impl Reader {
    pub fn remedies(&self) -> Vec<Fix> {
        let account = service_account(&self.user);
        let stop = account.map(|(namespace, name)| {
            let find = format!(
                "kubectl -n {} get pods --field-selector {}",
                shell(namespace),
                shell(&format!("spec.serviceAccountName={name}"))
            );
            Fix::new("Stop the operator: find its pods, and scale their owner to zero", find)
        });
        let subject = match account {
            Some((namespace, name)) => format!(
                "{{kind: ServiceAccount, serviceAccount: {{namespace: {}, name: {}}}}}",
                quoted(namespace),
                quoted(name)
            ),
            None => format!("{{kind: User, user: {{name: {}}}}}", quoted(&self.user)),
        };
        let name = format!("slow-lists-{:08x}", crate::finding::fnv(&self.user));
        let flow = format!(
            "apiVersion: flowcontrol.apiserver.k8s.io/v1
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
      resourceRules:
        - {{verbs: [list], apiGroups: [\"\"], resources: [configmaps, secrets], clusterScope: true}}"
        );
        let for_authors = Fix::new(
            "For its authors",
            "Read from an informer's cache rather than from the API server, and give that informer\n\
             a label or field selector, or have it watch metadata only.",
        );
        stop.into_iter()
            .chain([
                Fix::new("Or hold its lists to a few at a time (Kubernetes 1.29 or later)", flow),
                for_authors,
            ])
            .collect()
    }
}
