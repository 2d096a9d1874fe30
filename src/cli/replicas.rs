//! Which replica decides and which pass their reviews to it, by the answers to dry-run writes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::ListParams};

use super::{
    remote::{Cluster, failed},
    troubles::Trouble,
};
use crate::{
    cluster::{canary::Echo, standing::Lack},
    text::listed,
};

/// What both installs label the guard's pods with.
pub const SELECTOR: &str = "app.kubernetes.io/name=loopguard";

#[derive(Default)]
pub struct Replicas<'a> {
    pub deciders: BTreeSet<&'a str>,
    /// Each standby that the decider knows, and whether a dry run went through it.
    pub standbys: BTreeMap<&'a str, bool>,
    /// Those that answered for want of a decider.
    stranded: BTreeMap<&'a str, &'a Echo>,
}

impl<'a> Replicas<'a> {
    pub fn of(echoes: &'a [Echo]) -> Self {
        let mut all = Self::default();
        for echo in echoes {
            let replica = echo.get("replica");
            match echo.get("role") {
                "decider" => _ = all.deciders.insert(replica),
                "standby" => _ = all.standbys.entry(replica).or_default(),
                "stranded" => _ = all.stranded.insert(replica, echo),
                _ => {}
            }
            if !echo.get("via").is_empty() {
                all.standbys.insert(echo.get("via"), true);
            }
        }
        all.standbys.retain(|name, _| !all.stranded.contains_key(name));
        all
    }

    pub fn troubles(&self) -> Vec<Trouble> {
        let mut troubles: Vec<_> =
            self.stranded.iter().filter_map(|(name, echo)| stranded(name, echo)).collect();
        if self.deciders.len() > 1 {
            let detail = format!("{} each decide on a share of the writes", listed(&self.deciders));
            let fix = "unless a handover is under way, give them one cluster and one --lease";
            troubles.push(Trouble::new("decider", detail, fix));
        }
        troubles
    }

    /// The names of those `pods` that are none of these replicas.
    pub fn missing<'p>(&self, pods: &'p [Pod]) -> Vec<&'p str> {
        let all = self.deciders.iter().chain(self.standbys.keys()).chain(self.stranded.keys());
        let hosts: Vec<_> = all.filter_map(|name| Some(name.rsplit_once('-')?.0)).collect();
        let serving = pods.iter().filter(|pod| is_serving(pod));
        let mut names: Vec<_> = serving.filter_map(|pod| pod.metadata.name.as_deref()).collect();
        // With `--replica`, a replica need not have its pod's name.
        let is_short = hosts.len() < names.len();
        names.retain(|name| is_short && !hosts.contains(name));
        names
    }
}

fn stranded(name: &str, echo: &Echo) -> Option<Trouble> {
    let lack = Lack::named(echo.get("lack"))?;
    let mut lease = format!("The Lease is {}", echo.get("lease"));
    if !echo.get("holder").is_empty() {
        lease += &format!(", held by {}", echo.get("holder"));
    }
    let (cause, consequence) = (lack.cause(), lack.consequence());
    let detail = format!("{name} has no decider: {cause}. So {consequence}. {lease}");
    Some(Trouble::fatal("decider", detail, lack.fix()))
}

/// The guard's running pods in the namespace `home`.
pub async fn pods(cluster: &Cluster, home: &str) -> anyhow::Result<Vec<Pod>> {
    let running = ListParams::default().labels(SELECTOR).fields("status.phase=Running");
    let found = Api::<Pod>::namespaced(cluster.0.clone(), home).list(&running).await;
    let found = found.map_err(|error| failed(&error));
    Ok(found.with_context(|| format!("cannot find the replicas in {home}"))?.items)
}

/// Whether the Service sends it reviews.
fn is_serving(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
