//! A block as a policy and its binding.

use std::collections::BTreeSet;

use itertools::Itertools;
use loopguard_core::{
    change::{Content, Path, split},
    text::{printable, quoted},
    time::Time,
};

use super::model::{
    self, Block, BlockScope, EXPIRES_AT, Field, KINDS, LABEL, MADE_AT, MADE_BY, REASON, REFUSES,
};

/// The webhooks' own condition, generated from the built-in rules for locks.
const NOT_A_LOCK: &str = include_str!("not-a-lock.cel");

/// Who has made a block, when, why and until when.
pub struct Signature {
    pub by: String,
    pub at: Time,
    pub reason: String,
    pub expires: Option<Time>,
}

impl Block {
    pub fn manifests(&self, signature: &Signature) -> String {
        let name = self.name();
        let metadata = self.metadata(signature);
        let message = format!(
            "loopguard block: this writer may not change {} here ({}). \
             To lift the block: kubectl delete {KINDS} {name}",
            self.any_field(),
            signature.reason
        );
        format!(
            "\
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{metadata}
spec:
  failurePolicy: Ignore
  matchConstraints:
{constraints}  matchConditions:
{conditions}  validations:
    - reason: Forbidden
      message: {message}
{validation}---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{metadata}
spec:
  policyName: {name}
  validationActions: [Deny]
",
            constraints = self.constraints(),
            conditions = self.conditions(signature.expires),
            // The API server takes no line break in a message.
            message = quoted(&printable(&message)),
            validation = expression(&self.validation()),
        )
    }

    fn metadata(&self, signature: &Signature) -> String {
        let mut annotations = vec![
            (REFUSES, self.to_string()),
            (MADE_BY, signature.by.clone()),
            (MADE_AT, signature.at.to_string()),
            (REASON, signature.reason.clone()),
        ];
        annotations.extend(signature.expires.map(|time| (EXPIRES_AT, time.to_string())));
        let lines = annotations.iter().map(|(key, text)| format!("\n    {key}: {}", quoted(text)));
        format!(
            "metadata:\n  name: {}\n  labels:\n    {LABEL}: \"true\"\n  annotations:{}",
            self.name(),
            String::from_iter(lines)
        )
    }

    fn constraints(&self) -> String {
        let mut text = String::new();
        if let BlockScope::Namespace(namespace) = &self.scope {
            let label = format!("kubernetes.io/metadata.name: {}", quoted(namespace));
            text += &format!("    namespaceSelector:\n      matchLabels: {{{label}}}\n");
        }
        text += "    resourceRules:\n";
        for (resource, objects) in &self.objects {
            let (plural, group) = split(resource);
            // A field can also be written through a subresource, such as `/status` or `/scale`.
            text += &format!(
                "      - apiGroups: [{}]
        apiVersions: [{}]
        resources: [{}, {}]
        scope: {}
        operations: [UPDATE]\n",
                quoted(group),
                quoted(objects.version.as_deref().unwrap_or("*")),
                quoted(plural),
                quoted(&format!("{plural}/*")),
                quoted(if self.scope == BlockScope::Cluster { "Cluster" } else { "*" }),
            );
            let names = objects.names.iter().filter_map(|name| name.rsplit('/').next());
            let names = Vec::from_iter(BTreeSet::from_iter(names.map(quoted)));
            if !names.is_empty() {
                text += &format!("        resourceNames: [{}]\n", names.join(", "));
            }
        }
        text
    }

    /// The block applies to a write only if all of these hold.
    fn conditions(&self, expires: Option<Time>) -> String {
        let mut conditions = vec![
            ("the-writer", self.writers.iter().map(model::is_by).join(" ||\n")),
            ("not-being-deleted", "!has(oldObject.metadata.deletionTimestamp)".into()),
            ("not-a-lock", NOT_A_LOCK.into()),
        ];
        if self.scope == BlockScope::PerObject {
            let objects = self.objects.iter().flat_map(|(resource, objects)| {
                objects.names.iter().map(|name| format!("{}/{name}", split(resource).0))
            });
            conditions.push(("the-object", model::is_one_of(objects)));
        }
        conditions.extend(expires.map(|time| ("not-expired", model::is_before(time))));
        conditions
            .iter()
            .map(|(name, cel)| format!("    - name: {name}\n{}", expression(cel)))
            .collect()
    }

    /// Holds if the write may pass. There is only one, since the metrics count each that fails.
    fn validation(&self) -> String {
        let mut tests = Vec::from_iter(self.fields.iter().map(model::is_unchanged));
        if self.covers_scale {
            let is_unchanged = model::is_unchanged(&Field::replicas());
            tests.push(format!("(request.kind.kind != 'Scale' ||\n{is_unchanged})"));
        }
        let is_unchanged = tests.join(" &&\n");
        let has_data = self.objects.keys().any(|resource| Content::of(resource) != Content::Json);
        let blocks_every_key = self.fields.iter().any(|field| {
            ["data", "binaryData"].iter().any(|section| field.holds(Path::parse(section)))
        });
        if !has_data || blocks_every_key {
            return is_unchanged;
        }
        // A certificate's renewal must get through, even if it also drops the blocked key.
        let keys = self.fields.iter().filter_map(Field::data_key);
        format!("{is_unchanged} ||\n{}", model::changes_other_data(keys))
    }
}

/// The key `expression` with a block scalar. No name in CEL has a line break of its own.
fn expression(cel: &str) -> String {
    let lines = String::from_iter(cel.lines().map(|line| format!("        {line}\n")));
    format!("      expression: |\n{lines}")
}
