//! What to paste in order to settle a loop.

use super::model::{Loop, Sample};
use crate::{
    detect::Shape,
    text::{quoted, shell},
    write::{Content, Path, service_account, split},
};

pub struct Fix {
    pub title: String,
    /// YAML or a shell command, in which every name is quoted.
    pub text: String,
}

impl Fix {
    pub fn new(title: impl Into<String>, text: impl Into<String>) -> Self {
        Self { title: title.into(), text: text.into() }
    }
}

impl Loop {
    pub fn fixes(&self) -> Vec<Fix> {
        let mut fixes = Vec::new();
        let users = self.users();
        if let Some(sample) = self.sample_objects.first().filter(|_| self.shape == Shape::Fight) {
            if users.iter().any(|user| is_argo(user)) && !self.fields.is_empty() {
                fixes.push(self.argo_fix(sample));
            }
            if users.iter().any(|user| is_flux(user)) {
                fixes.extend(self.flux_fixes(sample));
            }
        }
        if let Some(keeper) = self.suggested_keeper() {
            let rule = self.rule(&format!("keeper: {}", quoted(&keeper)));
            fixes.push(Fix::new("Name the keeper, in the policy", rule));
        }
        if self.shape == Shape::Churn && self.resource.split(',').any(can_be_limited) {
            let scope = if self.object_count > 1 { "perAccount" } else { "perObject" };
            let rule = self.rule(&format!("writeLimit: {{{scope}: 1}}"));
            fixes.push(Fix::new("Pace it to one write a second, in the policy", rule));
        }
        fixes.push(Fix::new(
            "If it is meant to be, exempt it in the policy",
            self.rule("exempt: true"),
        ));
        fixes
    }

    /// The commands that steer its WriteLoop.
    pub fn commands(&self) -> Option<Fix> {
        let (name, keeper) = (shell(&self.name), self.suggested_keeper()?);
        let text = format!("loopguard keep {name} {}\nloopguard allow {name}", shell(&keeper));
        Some(Fix::new("Or decide now, on every replica", text))
    }

    fn suggested_keeper(&self) -> Option<String> {
        let grouping = self.grouping();
        let party = match &self.keeper {
            Some(keeper) => keeper.party.clone(),
            None => self.sides.first().filter(|_| self.has_sides())?.party(grouping),
        };
        Some(party.value.or(party.pod).unwrap_or(party.user))
    }

    /// A policy rule that matches this loop and no more than it must.
    fn rule(&self, setting: &str) -> String {
        let mut lines = vec!["rules:".to_owned(), "  - match:".into()];
        lines.extend(self.only_object().into_iter().map(|line| format!("      {line}")));
        lines.push(format!("      writer: {}", list(self.users())));
        if self.shape.has_sides() && !self.fields.is_empty() {
            lines.push(format!("      field: {}", list(&self.fields)));
        }
        lines.push(format!("    {setting}"));
        lines.join("\n")
    }

    /// The lines that name the loop's object, if it has only one.
    fn only_object(&self) -> Vec<String> {
        match (&self.sample_objects[..], self.object_count) {
            ([only], ..=1) => pairs([("namespace", &only.namespace), ("name", &only.name)]),
            _ => Vec::new(),
        }
    }

    /// The lines that name the kind of `sample`, which is `unknown` if no object has shown it.
    fn group_and_kind(&self, sample: &Sample, unknown: &str) -> Vec<String> {
        let kind = self.kind_of(sample).map_or(unknown.into(), |name| name.kind);
        let is_plain = !kind.is_empty() && kind.chars().all(|c| c.is_ascii_alphanumeric());
        let mut lines = pairs([("group", split(&sample.resource).1)]);
        lines.extend(if is_plain {
            vec![format!("kind: {kind}")]
        } else {
            pairs([("kind", &kind)])
        });
        lines
    }

    fn argo_fix(&self, sample: &Sample) -> Fix {
        let mut lines = [self.group_and_kind(sample, "*"), self.only_object()].concat();
        let (keyed, plain): (Vec<_>, Vec<_>) = self.parsed_fields().partition(|f| f.has_items());
        if !plain.is_empty() {
            lines.push(format!("jsonPointers: {}", list(plain.into_iter().map(Path::pointer))));
        }
        if !keyed.is_empty() {
            lines.push(format!("jqPathExpressions: {}", list(keyed.into_iter().map(Path::jq))));
        }
        let text = format!(
            "spec:\n  ignoreDifferences:\n    - {}\n  \
             syncPolicy:\n    syncOptions: [RespectIgnoreDifferences=true]",
            lines.join("\n      ")
        );
        Fix::new("Have Argo CD leave the field alone, in the Application", text)
    }

    fn flux_fixes(&self, sample: &Sample) -> Vec<Fix> {
        let (paths, target) =
            (self.parsed_fields().map(Path::pointer), self.group_and_kind(sample, ""));
        let rule = format!("[{{paths: {}, target: {{{}}}}}]", list(paths), target.join(", "));
        // Flux takes only JSON pointers, which cannot name an item by its key.
        let what = if self.parsed_fields().any(Path::has_items) { "whole list" } else { "field" };
        let is_helm = self.users().iter().any(|user| user.ends_with(":helm-controller"));
        let by_field = if is_helm {
            let text = format!("spec:\n  driftDetection:\n    mode: enabled\n    ignore: {rule}");
            Fix::new(format!("Have Flux leave the {what} alone, in the HelmRelease"), text)
        } else {
            Fix::new(
                format!("Have Flux 2.9 or later leave the {what} alone, in the Kustomization"),
                format!("spec:\n  ignore: {rule}"),
            )
        };
        let whole = Fix::new(
            "Have any Flux create the object and then leave all of it alone, in its manifest",
            "metadata:\n  annotations:\n    kustomize.toolkit.fluxcd.io/ssa: IfNotPresent",
        );
        [(!self.fields.is_empty()).then_some(by_field), (!is_helm).then_some(whole)]
            .into_iter()
            .flatten()
            .collect()
    }
}

/// A YAML list of the distinct items.
fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| quoted(item.as_ref())).collect();
    items.dedup();
    format!("[{}]", items.join(", "))
}

/// A line of YAML for each value that is not empty.
fn pairs<const N: usize>(pairs: [(&str, &str); N]) -> Vec<String> {
    let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(key, value)| format!("{key}: {}", quoted(value))).collect()
}

fn can_be_limited(resource: &str) -> bool {
    Content::of(resource) != Content::Json
}

fn is_argo(user: &str) -> bool {
    service_account(user)
        .is_some_and(|(_, name)| name.contains("argocd") || name.contains("argo-cd"))
}

fn is_flux(user: &str) -> bool {
    service_account(user).is_some_and(|(namespace, name)| {
        namespace == "flux-system"
            || ["kustomize-controller", "helm-controller", "flux-applier"].contains(&name)
    })
}
