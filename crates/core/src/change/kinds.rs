//! What is known of each kind of object. Nothing outside this table names one.

use std::{borrow::Cow, str::FromStr};

use wildmatch::WildMatch;

/// One built-in resource.
pub struct Kind {
    /// As kubectl writes it: the plural, and the group if there is one.
    pub resource: &'static str,
    pub kind: &'static str,
    version: &'static str,
    /// kubectl's short name, if it has one.
    short: &'static str,
    pub(super) content: Content,
    pub is_namespaced: bool,
}

/// What an object of a kind holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Text under `data`, and bytes under `binaryData`.
    Text,
    /// Bytes under `data`.
    Bytes,
    /// Any JSON.
    Json,
}

const fn json(
    resource: &'static str,
    kind: &'static str,
    version: &'static str,
    short: &'static str,
) -> Kind {
    Kind { resource, kind, version, short, content: Content::Json, is_namespaced: true }
}

const fn cluster_scoped(resource: &'static str, kind: &'static str, short: &'static str) -> Kind {
    Kind { is_namespaced: false, ..json(resource, kind, "v1", short) }
}

/// The kinds that people write by a short name, or whose kind a source may not tell. Any other
/// resource holds JSON.
static KINDS: [Kind; 25] = [
    Kind { content: Content::Text, ..json("configmaps", "ConfigMap", "v1", "cm") },
    Kind { content: Content::Bytes, ..json("secrets", "Secret", "v1", "") },
    json("endpoints", "Endpoints", "v1", "ep"),
    cluster_scoped("namespaces", "Namespace", "ns"),
    cluster_scoped("nodes", "Node", "no"),
    json("persistentvolumeclaims", "PersistentVolumeClaim", "v1", "pvc"),
    cluster_scoped("persistentvolumes", "PersistentVolume", "pv"),
    json("pods", "Pod", "v1", "po"),
    json("replicationcontrollers", "ReplicationController", "v1", "rc"),
    json("serviceaccounts", "ServiceAccount", "v1", "sa"),
    json("services", "Service", "v1", "svc"),
    json("daemonsets.apps", "DaemonSet", "v1", "ds"),
    json("deployments.apps", "Deployment", "v1", "deploy"),
    json("replicasets.apps", "ReplicaSet", "v1", "rs"),
    json("statefulsets.apps", "StatefulSet", "v1", "sts"),
    json("cronjobs.batch", "CronJob", "v1", "cj"),
    json("jobs.batch", "Job", "v1", ""),
    json("horizontalpodautoscalers.autoscaling", "HorizontalPodAutoscaler", "v2", "hpa"),
    json("ingresses.networking.k8s.io", "Ingress", "v1", "ing"),
    cluster_scoped("clusterroles.rbac.authorization.k8s.io", "ClusterRole", ""),
    json("poddisruptionbudgets.policy", "PodDisruptionBudget", "v1", "pdb"),
    cluster_scoped("apiservices.apiregistration.k8s.io", "APIService", ""),
    cluster_scoped(
        "customresourcedefinitions.apiextensions.k8s.io",
        "CustomResourceDefinition",
        "crd",
    ),
    cluster_scoped(
        "mutatingwebhookconfigurations.admissionregistration.k8s.io",
        "MutatingWebhookConfiguration",
        "",
    ),
    cluster_scoped(
        "validatingwebhookconfigurations.admissionregistration.k8s.io",
        "ValidatingWebhookConfiguration",
        "",
    ),
];

/// The kinds that replace their pods when their pod template changes.
pub const WORKLOADS: [&str; 3] = ["deployments.apps", "statefulsets.apps", "daemonsets.apps"];

/// The kinds of which a workload's controller makes one for each template, as `WORKLOAD-HASH`.
pub const REVISIONS: [&str; 2] = ["replicasets.apps", "controllerrevisions.apps"];

pub fn is_workload(resource: &str) -> bool {
    WORKLOADS.contains(&resource)
}

impl Kind {
    pub fn of(resource: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.resource == resource)
    }

    pub fn all() -> &'static [Self] {
        &KINDS
    }

    /// Whether people mean it by `name`, which is in lower case and has no group.
    pub fn is_called(&self, name: &str) -> bool {
        name == split(self.resource).0 || name == self.short || name.eq_ignore_ascii_case(self.kind)
    }

    pub(super) fn meant_by(name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.is_called(name))
    }

    /// Such as `apps/v1`.
    pub fn api_version(&self) -> String {
        match split(self.resource).1 {
            "" => self.version.into(),
            group => format!("{group}/{}", self.version),
        }
    }
}

impl Content {
    pub fn of(resource: &str) -> Self {
        Kind::of(resource).map_or(Self::Json, |kind| kind.content)
    }
}

/// A resource's plural and its group, which is empty for the core group.
pub fn split(resource: &str) -> (&str, &str) {
    resource.split_once('.').unwrap_or((resource, ""))
}

/// `apps` of `apps/v1`.
pub fn group_of(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group)
}

/// The name of a resource as kubectl writes it. [`split`] takes it apart.
pub fn join<'a>(plural: impl Into<Cow<'a, str>>, group: &str) -> Cow<'a, str> {
    if group.is_empty() { plural.into() } else { format!("{}.{group}", plural.into()).into() }
}

#[derive(Clone, Debug)]
pub struct ResourcePattern {
    /// What was typed, in lower case.
    text: String,
    /// The plurals that the name may stand for.
    plurals: Vec<WildMatch>,
    /// Without one, any group will do.
    group: Option<WildMatch>,
}

impl ResourcePattern {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// `resource` is as kubectl writes it.
    pub fn matches(&self, resource: &str) -> bool {
        let (plural, group) = split(resource);
        self.plurals.iter().any(|pattern| pattern.matches(plural)) && self.may_be_in(group)
    }

    pub fn may_be_in(&self, group: &str) -> bool {
        self.group.as_ref().is_none_or(|pattern| pattern.matches(group))
    }
}

/// Two spellings of one resource are equal.
impl PartialEq for ResourcePattern {
    fn eq(&self, other: &Self) -> bool {
        self.plurals == other.plurals && self.group == other.group
    }
}

impl FromStr for ResourcePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let (name, group) = split(&lower);
        if name.is_empty()
            || !lower.chars().all(|c| c.is_ascii_alphanumeric() || "-.*?".contains(c))
        {
            return Err(format!(
                "`{text}` is not a resource: write it as kubectl does, such as secrets or deployments.apps"
            ));
        }
        let group = (!group.is_empty()).then(|| WildMatch::new(without_version(group)));
        // As with kubectl, a built-in kind goes before another group's of the same name.
        let built_in = Kind::meant_by(name).map(|kind| split(kind.resource));
        if let Some((plural, own)) =
            built_in.filter(|(_, own)| group.as_ref().is_none_or(|g| g.matches(own)))
        {
            return Ok(Self {
                text: lower.clone(),
                plurals: vec![WildMatch::new(plural)],
                group: group.or(Some(WildMatch::new(own))),
            });
        }
        let ies = name.strip_suffix('y').map(|stem| format!("{stem}ies"));
        let plurals = ["", "s", "es"].map(|end| format!("{name}{end}")).into_iter().chain(ies);
        let plurals = plurals.map(|plural| WildMatch::new(&plural)).collect();
        Ok(Self { text: lower, plurals, group })
    }
}

/// `apps` of `v1.apps`. An object is the same under every version.
fn without_version(group: &str) -> &str {
    let (first, rest) = split(group);
    let digits =
        first.strip_prefix('v').map(|first| first.replace("alpha", "").replace("beta", ""));
    if digits.is_some_and(|digits| digits.parse::<u32>().is_ok()) { rest } else { group }
}

#[test]
fn what_people_type_matches_what_they_mean() {
    for (typed, resource, matches) in [
        ("secrets", "secrets", true),
        ("Secret", "secrets", true),
        ("secret.v1", "secrets", true),
        ("secrets", "secrets.example.com", false),
        ("secrets.example.com", "secrets.example.com", true),
        ("secrets.example.com", "secrets", false),
        ("cm", "configmaps", true),
        ("config*", "configmaps", true),
        ("Deployment", "deployments.apps", true),
        ("deploy.v1.apps", "deployments.apps", true),
        ("*.apps", "deployments.apps", true),
        ("*.apps", "secrets", false),
        ("*", "deployments.apps", true),
        ("NetworkPolicy", "networkpolicies.networking.k8s.io", true),
        ("storageclass", "storageclasses.storage.k8s.io", true),
        ("Certificate.cert-manager.io", "certificates.cert-manager.io", true),
        ("certificate", "certificaterequests.cert-manager.io", false),
    ] {
        assert_eq!(typed.parse::<ResourcePattern>().unwrap().matches(resource), matches, "{typed}");
    }
    assert!(
        ["", "apps/v1", "pods/status", "a, b"]
            .iter()
            .all(|text| text.parse::<ResourcePattern>().is_err())
    );
}
