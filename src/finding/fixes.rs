//! What to paste in order to settle a loop.

use super::model::{Loop, Sample};
use crate::{
    detect::Shape,
    text::{quoted, shell},
    write::{Kind, service_account},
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
        if self.shape == Shape::Churn {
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
        let list =
            |items: &[&str]| items.iter().map(|item| quoted(item)).collect::<Vec<_>>().join(", ");
        let mut lines = vec!["rules:".to_owned(), "  - match:".into()];
        if let ([only], ..=1) = (&self.sample_objects[..], self.object_count) {
            lines.push(format!("      namespace: {}", quoted(&only.namespace)));
            lines.push(format!("      name: {}", quoted(&only.name)));
        }
        lines.push(format!("      writer: [{}]", list(&self.users())));
        if self.shape.has_sides() && !self.fields.is_empty() {
            let fields: Vec<_> = self.fields.iter().map(String::as_str).collect();
            lines.push(format!("      field: [{}]", list(&fields)));
        }
        lines.push(format!("    {setting}"));
        lines.join("\n")
    }

    fn pointers(&self) -> String {
        self.parsed_fields().map(|field| quoted(&field.pointer())).collect::<Vec<_>>().join(", ")
    }

    fn argo_fix(&self, sample: &Sample) -> Fix {
        let which = match self.object_count {
            ..=1 => format!(
                "      namespace: {}\n      name: {}\n",
                quoted(&sample.namespace),
                quoted(&sample.name)
            ),
            _ => String::new(),
        };
        let text = format!(
            "spec:\n  ignoreDifferences:\n    - kind: {}\n{which}      jsonPointers: [{}]\n  \
             syncPolicy:\n    syncOptions: [RespectIgnoreDifferences=true]",
            sample.kind(),
            self.pointers()
        );
        Fix::new("Have Argo CD leave the field alone, in the Application", text)
    }

    fn flux_fixes(&self, sample: &Sample) -> Vec<Fix> {
        let rule =
            format!("[{{paths: [{}], target: {{kind: {}}}}}]", self.pointers(), sample.kind());
        let is_helm = self.users().iter().any(|user| user.ends_with(":helm-controller"));
        let by_field = if is_helm {
            let text = format!("spec:\n  driftDetection:\n    mode: enabled\n    ignore: {rule}");
            Fix::new("Have Flux leave the field alone, in the HelmRelease", text)
        } else {
            Fix::new(
                "Have Flux 2.9 or later leave the field alone, in the Kustomization",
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

impl Sample {
    pub fn kind(&self) -> &'static str {
        Kind::of(&self.resource).map_or("", |kind| kind.kind)
    }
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
