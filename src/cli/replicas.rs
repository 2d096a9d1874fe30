//! Which replica is the leader and which pass their reviews to it, by the answers to dry-run writes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::ListParams};

use super::{
    remote::{Cluster, failed},
    troubles::Trouble,
};
use crate::{
    cluster::{canary::CanaryReply, lease::NoLeader},
    text::listed,
};

/// What both installs label the guard's pods with.
pub const SELECTOR: &str = "app.kubernetes.io/name=loopguard";

#[derive(Default)]
pub struct Replicas<'a> {
    pub leaders: BTreeSet<&'a str>,
    /// Each standby that the leader knows, and whether a dry run went through it.
    pub standbys: BTreeMap<&'a str, bool>,
    /// Those that answered for want of a leader.
    stranded: BTreeMap<&'a str, &'a CanaryReply>,
}

impl<'a> Replicas<'a> {
    pub fn of(replies: &'a [CanaryReply]) -> Self {
        let mut all = Self::default();
        for reply in replies {
            let replica = reply.get("replica");
            match reply.get("role") {
                "decider" => _ = all.leaders.insert(replica),
                "standby" => _ = all.standbys.entry(replica).or_default(),
                "stranded" => _ = all.stranded.insert(replica, reply),
                _ => {}
            }
            if !reply.get("via").is_empty() {
                all.standbys.insert(reply.get("via"), true);
            }
        }
        all.standbys.retain(|name, _| !all.stranded.contains_key(name));
        all
    }

    pub fn troubles(&self) -> Vec<Trouble> {
        let mut troubles: Vec<_> =
            self.stranded.iter().filter_map(|(name, reply)| stranded(name, reply)).collect();
        if self.leaders.len() > 1 {
            let detail = format!("{} each judge a share of the writes", listed(&self.leaders));
            let fix = "unless a handover is under way, give them one cluster and one --lease";
            troubles.push(Trouble::new("decider", detail, fix));
        }
        troubles
    }

    /// The names of those `pods` that are none of these replicas.
    pub fn missing<'p>(&self, pods: &'p [Pod]) -> Vec<&'p str> {
        let all = self.leaders.iter().chain(self.standbys.keys()).chain(self.stranded.keys());
        let hosts: Vec<_> = all.filter_map(|name| Some(name.rsplit_once('-')?.0)).collect();
        let serving = pods.iter().filter(|pod| is_serving(pod));
        let mut names: Vec<_> = serving.filter_map(|pod| pod.metadata.name.as_deref()).collect();
        // With `--replica`, a replica need not have its pod's name.
        let is_short = hosts.len() < names.len();
        names.retain(|name| is_short && !hosts.contains(name));
        names
    }
}

fn stranded(name: &str, reply: &CanaryReply) -> Option<Trouble> {
    let reason = NoLeader::named(reply.get("lack"))?;
    let mut lease = format!("The Lease is {}", reply.get("lease"));
    if !reply.get("holder").is_empty() {
        lease += &format!(", held by {}", reply.get("holder"));
    }
    let (cause, consequence) = (reason.cause(), reason.consequence());
    let detail = format!("{name} has no leader: {cause}. So {consequence}. {lease}");
    Some(Trouble::fatal("decider", detail, reason.fix()))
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
