//! What to tell Argo CD or Flux, where one of them is a side of a fight.

use super::{Fix, item, list};
use crate::{
    change::{Content, Path, Section, Step, service_account, split},
    finding::{Loop, Sample, Shape},
    text::{counted, quoted, sorted_set},
};

/// Argo CD compares `data`, and sends `stringData` again with each sync. Ignoring a key under
/// `/stringData` can empty the Secret (argoproj/argo-cd#29644).
const USE_DATA: &str = "\
# The Secret's manifest must use data, not stringData: a sync still writes
# stringData, and a pointer to /stringData/KEY can empty the Secret.
";

const RESPECT: &str = "\n  syncPolicy:
    syncOptions:    # Add to these. It holds for every ignoreDifferences.
      - RespectIgnoreDifferences=true";

const DO_NOT_RESPECT: &str = "\
# Leave RespectIgnoreDifferences off: for this item it would freeze the
# whole list. So a sync for any other reason still resets the field, once.
";

const BY_PLACE: &str = "\
# Flux cannot name an item of a list, only its place. For each N, put the
# place that the item has in your manifest, counting from 0.
";

const REMOVED_ONCE: &str = "\
# The next upgrade removes the field once: it must be an optional one, and
# has its default until the other writer sets it again.
# Each path must be as the chart writes it, or that upgrade fails.
";

/// Under `RespectIgnoreDifferences`, Argo CD copies an ignored field from the live object with a
/// patch. That reaches into only these lists of only these groups, and replaces any other whole.
const MERGED_GROUPS: [&str; 4] = ["", "apps", "batch", "admissionregistration.k8s.io"];
const MERGED_LISTS: [&str; 7] =
    ["containers", "initContainers", "env", "ports", "volumeMounts", "volumes", "webhooks"];

/// Names for a count of replicas that do not say so.
const COUNTS: [&str; 4] = ["instances", "parallelism", "size", "count"];

/// Some of a loop's objects, as a rule of a GitOps tool can name them.
#[derive(Clone)]
struct Target<'a> {
    group: &'a str,
    kind: String,
    /// Empty for the objects of this name in any namespace.
    namespace: &'a str,
    name: &'a str,
    /// As they are spelt in these objects.
    fields: Vec<Path<'a>>,
}

struct Targets<'a> {
    all: Vec<Target<'a>>,
    /// The loop's objects that none of them names.
    left: u64,
}

impl Loop {
    /// What has Argo CD or Flux leave the field alone, if one of them is in a fight.
    pub fn gitops_fixes(&self) -> Vec<Fix> {
        if self.shape != Shape::Fight {
            return Vec::new();
        }
        let tools = self.sides.iter().filter_map(|s| GitOps::of(&s.user, s.manager.as_deref()));
        let targets = self.targets();
        let mut fixes = Vec::new();
        for tool in sorted_set(tools) {
            match tool {
                _ if self.fields.is_empty() || targets.all.is_empty() => {}
                GitOps::ArgoCd => fixes.push(targets.for_argo_cd()),
                GitOps::Kustomization => fixes.push(targets.for_a_kustomization()),
                GitOps::HelmRelease => {
                    fixes.push(targets.for_a_helm_release());
                    fixes.extend(targets.for_a_chart());
                }
            }
            if tool == GitOps::Kustomization {
                fixes.push(Fix::new(
                    "Have any Flux create the object and then leave all of it alone, in its manifest",
                    "metadata:\n  annotations:\n    kustomize.toolkit.fluxcd.io/ssa: IfNotPresent",
                ));
            }
        }
        fixes
    }

    fn targets(&self) -> Targets<'_> {
        let objects = self.objects();
        if let Some(sample) = objects.everywhere() {
            return Targets { all: Vec::from_iter(self.target(sample, "")), left: 0 };
        }
        let all = objects.known.iter().filter_map(|sample| self.target(sample, &sample.namespace));
        let all: Vec<_> = all.collect();
        Targets { left: self.object_count.saturating_sub(all.len() as u64), all }
    }

    /// `None` where its kind is not known: a rule without one would take in other objects.
    fn target<'a>(&'a self, sample: &'a Sample, namespace: &'a str) -> Option<Target<'a>> {
        // A Secret keeps under `data` what a ConfigMap keeps under `binaryData`.
        let is_secret = Content::of(&sample.resource) == Content::Bytes;
        let spelt = |path: Path<'a>| if is_secret { path.across_resources() } else { path };
        Some(Target {
            group: split(&sample.resource).1,
            kind: self.kind_of(sample)?.kind,
            namespace,
            name: &sample.name,
            fields: sorted_set(self.all_fields().map(spelt)),
        })
    }
}

impl Target<'_> {
    /// The lines that name it. `spell` writes a name as the tool reads it.
    fn selector(&self, spell: fn(&str) -> String) -> Vec<String> {
        let Self { group, ref kind, namespace, name, .. } = *self;
        let parts = [("group", group), ("kind", kind), ("namespace", namespace), ("name", name)];
        let given = parts.into_iter().filter(|(_, value)| !value.is_empty());
        given.map(|(key, value)| format!("{key}: {}", spell(value))).collect()
    }

    fn for_flux(&self) -> Vec<String> {
        let lines = self.selector(as_regex).into_iter().map(|line| format!("  {line}"));
        ["target:".into()].into_iter().chain(lines).collect()
    }

    fn pointers(&self) -> Vec<String> {
        sorted_set(self.fields.iter().map(|path| quoted(&path.pointer())))
    }

    /// Whether Argo CD can keep its fields as they are, and still sync what is beside them.
    fn can_be_respected(&self) -> bool {
        let is_merged = |pair: &[Step<'_>]| match pair {
            [Step::Member(list), Step::Item(_)] => {
                MERGED_GROUPS.contains(&self.group) && MERGED_LISTS.contains(&&**list)
            }
            _ => true,
        };
        self.fields.iter().all(|path| Vec::from_iter(path.steps()).windows(2).all(is_merged))
    }

    /// A count of replicas that is removed falls back to its default, which scales the workload.
    fn has_replicas(&self) -> bool {
        let is_a_count = |path: &Path<'_>| {
            let key = path.last_key().to_lowercase();
            key.contains("replica") || COUNTS.contains(&key.as_str())
        };
        self.fields.iter().any(|path| path.section == Section::Root && is_a_count(path))
    }

    fn has_secret_data(&self) -> bool {
        self.kind == "Secret" && self.fields.iter().any(|path| path.section == Section::Data)
    }
}

impl Targets<'_> {
    /// The items that `entry` makes of them, with a comment if objects are left over.
    fn entries(&self, indent: usize, entry: impl Fn(&Target<'_>) -> Vec<String>) -> String {
        let mut items: Vec<_> = self.all.iter().map(|one| item(&entry(one), indent)).collect();
        if self.left > 0 {
            let left = counted(self.left, "more object");
            items.push(format!("{:indent$}# Add the same for {left}.", ""));
        }
        items.join("\n")
    }

    fn for_argo_cd(&self) -> Fix {
        let entries = self.entries(4, |target| {
            let (keyed, plain): (Vec<_>, Vec<_>) =
                target.fields.iter().copied().partition(|path| path.has_items());
            let pointers: Vec<_> = plain.iter().map(|path| quoted(&path.pointer())).collect();
            let expressions: Vec<_> = keyed.iter().map(|path| quoted(&path.jq())).collect();
            let paths =
                [list("jsonPointers", &pointers, 6), list("jqPathExpressions", &expressions, 6)];
            [target.selector(quoted), paths.concat()].concat()
        });
        let ignore = format!("spec:\n  ignoreDifferences:\n{entries}");
        if !self.all.iter().all(Target::can_be_respected) {
            let title = "Have Argo CD start no sync because of the field, in the Application";
            return Fix::new(title, format!("{DO_NOT_RESPECT}{ignore}"));
        }
        let note = if self.all.iter().any(Target::has_secret_data) { USE_DATA } else { "" };
        let title = "Have Argo CD leave the field alone, in the Application";
        Fix::new(title, format!("{note}{ignore}{RESPECT}"))
    }

    fn note_on_items(&self) -> &'static str {
        let mut fields = self.all.iter().flat_map(|target| &target.fields);
        if fields.any(|path| path.has_items()) { BY_PLACE } else { "" }
    }

    fn ignore_rules(&self, indent: usize) -> String {
        self.entries(indent, |target| {
            [list("paths", &target.pointers(), indent + 2), target.for_flux()].concat()
        })
    }

    fn for_a_kustomization(&self) -> Fix {
        Fix::new(
            "Have Flux 2.9 or later leave the field alone, in the Kustomization",
            format!("{}spec:\n  ignore:\n{}", self.note_on_items(), self.ignore_rules(4)),
        )
    }

    fn for_a_helm_release(&self) -> Fix {
        let rules = self.ignore_rules(6);
        Fix::new(
            "Have Flux leave the field alone between Helm upgrades, in the HelmRelease",
            format!("{}spec:\n  driftDetection:\n    ignore:\n{rules}", self.note_on_items()),
        )
    }

    /// Helm itself does not read Flux's rules, so each upgrade would set the field again.
    fn for_a_chart(&self) -> Option<Fix> {
        if self.all.iter().any(Target::has_replicas) {
            return None;
        }
        let patches = self.entries(10, |target| {
            // A chart need not write a namespace, and Helm fills that in only after the patch.
            let mut lines = Target { namespace: "", ..target.clone() }.for_flux();
            lines.push("patch: |".into());
            let pointers = target.pointers().into_iter();
            lines.extend(pointers.map(|path| format!("  - {{op: remove, path: {path}}}")));
            lines
        });
        let renderer = "spec:\n  postRenderers:\n    - kustomize:\n        patches:";
        Some(Fix::new(
            "Or take the field out of the chart, so that upgrades leave it alone too",
            format!("{}{REMOVED_ONCE}{renderer}\n{patches}", self.note_on_items()),
        ))
    }
}

/// Flux reads each part of a target as a regular expression, which it anchors itself.
fn as_regex(name: &str) -> String {
    let mut escaped = String::new();
    for c in name.chars() {
        if r"\.+*?()|[]{}^$".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    quoted(&escaped)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GitOps {
    ArgoCd,
    Kustomization,
    HelmRelease,
}

impl GitOps {
    /// Only the parts that apply manifests count, and not an image updater or a dashboard beside
    /// them. The manager goes first, since a tool may impersonate any account.
    pub fn of(user: &str, manager: Option<&str>) -> Option<Self> {
        let account = service_account(user).map(|(_, name)| name);
        manager.into_iter().chain(account).find_map(Self::called)
    }

    fn called(name: &str) -> Option<Self> {
        let is_argo = name.contains("argocd") || name.contains("argo-cd");
        match name {
            "argocd-controller" | "argocd-manager" => Some(Self::ArgoCd),
            _ if is_argo && name.ends_with("-application-controller") => Some(Self::ArgoCd),
            "kustomize-controller" | "flux-applier" => Some(Self::Kustomization),
            "helm-controller" => Some(Self::HelmRelease),
            _ => None,
        }
    }
}
