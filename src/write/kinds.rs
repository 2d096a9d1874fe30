//! What is known of each kind of object. Nothing outside this table names one.

use std::borrow::Cow;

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

/// The name of a resource as kubectl writes it. [`split`] takes it apart.
pub fn join<'a>(plural: impl Into<Cow<'a, str>>, group: &str) -> Cow<'a, str> {
    if group.is_empty() { plural.into() } else { format!("{}.{group}", plural.into()).into() }
}
