//! The workloads behind writers' pods. The guard may not read pods, so a command looks them up.

use std::collections::BTreeMap;

use serde::Serialize;

use super::model::Loop;
use crate::{change::service_account, text::sorted_set};

/// A pod's namespace and name.
pub type PodName = (String, String);

/// `KIND NAME` for each `NAMESPACE/POD`.
#[derive(Debug, Default, Serialize)]
pub struct Workloads(BTreeMap<String, String>);

impl FromIterator<(PodName, String)> for Workloads {
    fn from_iter<I: IntoIterator<Item = (PodName, String)>>(all: I) -> Self {
        let entry = |((namespace, pod), workload)| (format!("{namespace}/{pod}"), workload);
        Self(all.into_iter().map(entry).collect())
    }
}

impl Workloads {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Such as "pod web-1, of Deployment web", if `user` has any `pods`.
    pub fn describe(&self, user: &str, pods: &[String]) -> Option<String> {
        let workload = |(namespace, pod)| self.0.get(&format!("{namespace}/{pod}"));
        let workloads = sorted_set(pods_of(user, pods).filter_map(workload));
        let of = if workloads.is_empty() { "" } else { ", of " };
        let s = if pods.len() > 1 { "s" } else { "" };
        let names = pods.join(", ");
        let workloads = crate::text::listed(workloads);
        (!pods.is_empty()).then(|| format!("pod{s} {names}{of}{workloads}"))
    }
}

/// A pod is in the namespace of its service account.
fn pods_of(user: &str, pods: &[String]) -> impl Iterator<Item = PodName> {
    let namespace = service_account(user).map(|(namespace, _)| namespace);
    pods.iter().filter_map(move |pod| Some((namespace?.into(), pod.clone())))
}

impl Loop {
    pub fn pods(&self) -> impl Iterator<Item = PodName> {
        self.sides.iter().flat_map(|side| pods_of(&side.user, &side.pods))
    }
}
