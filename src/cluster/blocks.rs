//! Looks up the blocks that are in place, and what a printed block needs to know.

use std::time::Duration;

use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use loopguard_core::finding::{Loop, Side};

use super::Cluster;
use crate::{
    block::{ClusterContext, InstalledBlock, ScalableWorkload, is_a_fight},
    clock,
    k8s::{self, Fault},
};

/// The look-ups only add detail, so they get little of the API server and of the reader's time.
const MAX_SIDES: usize = 8;
const MAX_PODS: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(5);

impl Cluster {
    /// Its blocks, and the workloads behind the fights among `loops`.
    pub async fn context<'a>(&self, loops: impl IntoIterator<Item = &'a Loop>) -> ClusterContext {
        let sides =
            loops.into_iter().filter(|found| is_a_fight(found)).flat_map(|found| &found.sides);
        let found = futures::stream::iter(sides.take(MAX_SIDES))
            .filter_map(async |side| Some((side.user.clone(), self.scalable(side).await?)))
            .take_until(tokio::time::sleep(TIMEOUT));
        let api = k8s::Api::new(self.0.clone());
        let (workloads, blocks) = futures::join!(found.collect(), InstalledBlock::all(&api));
        let blocks_unknown = blocks.as_ref().err().map(|fault| match fault {
            Fault::Forbidden => {
                "you may not list ValidatingAdmissionPolicies and their bindings".into()
            }
            other => other.to_string(),
        });
        ClusterContext {
            flags: self.1.clone(),
            workloads,
            blocks: blocks.unwrap_or_default(),
            blocks_unknown,
        }
    }

    /// Blocks need no guard, so an `error` about the guard must not hide them.
    pub async fn with_blocks(&self, error: anyhow::Error) -> anyhow::Error {
        let blocks = self.context([]).await.blocks;
        if blocks.is_empty() {
            return error;
        }
        let blocks = Vec::from_iter(blocks.iter().map(|block| block.describe(clock::now())));
        anyhow::anyhow!("{error}. Blocks in place: {}", blocks.join("; "))
    }

    /// What runs all pods of a side's account, if that is one Deployment or StatefulSet.
    async fn scalable(&self, side: &Side) -> Option<ScalableWorkload> {
        let (namespace, pods) = self.pods_of(&side.user, MAX_PODS + 1).await?;
        let mut owners = Vec::new();
        for pod in pods.iter().take(MAX_PODS) {
            owners.push(self.workload(&(namespace.into(), pod.name_any())).await?);
        }
        owners.dedup_by(|a, b| a.uid == b.uid);
        let [owner] = &owners[..] else { return None };
        if pods.len() > MAX_PODS || owner.api_version != "apps/v1" {
            return None;
        }
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", &owner.kind));
        let api = Api::<DynamicObject>::namespaced_with(self.0.clone(), namespace, &kind);
        let replicas = api.get_scale(&owner.name).await.ok()?.spec?.replicas?;
        Some(ScalableWorkload {
            kind: kind.kind,
            namespace: namespace.into(),
            name: owner.name.clone(),
            replicas,
        })
    }
}
