//! Looks up the workloads behind writers' pods, and the blocks that are in place.

use std::time::Duration;

use futures::{StreamExt, stream};
use itertools::Itertools;
use k8s_openapi::{
    api::{apps::v1::ReplicaSet, batch::v1::Job, core::v1::Pod},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use loopguard_core::{
    change::{is_name, service_account},
    finding::{Loop, PodName, Side, Workloads},
};
use tokio::time::sleep;

use super::Cluster;
use crate::{
    analysis::report::live::Program,
    block::{ClusterContext, InstalledBlock, ScalableWorkload, is_a_fight},
    clock, k8s,
    k8s::Fault,
};

/// The look-ups only add detail, so they get little of the API server and of the reader's time.
const MAX_PODS: usize = 100;
const MAX_SIDES: usize = 8;
const MAX_PODS_OF_A_SIDE: usize = 10;
const AT_ONCE: usize = 4;
const PATIENCE: Duration = Duration::from_secs(10);

impl Cluster {
    /// A pod that is gone, has no owner or may not be read is left out.
    pub async fn workloads(&self, pods: impl IntoIterator<Item = PodName>) -> Workloads {
        let wanted = pods.into_iter().unique().take(MAX_PODS);
        let found = stream::iter(wanted).map(async |pod| {
            let workload = self.workload(&pod).await?;
            Some((pod, format!("{} {}", workload.kind, workload.name)))
        });
        let found = found.buffer_unordered(AT_ONCE).take_until(sleep(PATIENCE));
        found.collect::<Vec<_>>().await.into_iter().flatten().collect()
    }

    /// What runs each of these users that is a service account, as far as its pods can be read.
    pub async fn programs(&self, users: Vec<String>) -> Vec<Program> {
        let found = stream::iter(users).take(MAX_PODS).filter_map(|user| self.program(user));
        found.take_until(sleep(PATIENCE)).collect().await
    }

    async fn program(&self, user: String) -> Option<Program> {
        let (namespace, pods) = self.pods_of(&user, 1).await?;
        let pod = pods.into_iter().next()?;
        let workload = match self.workload(&(namespace.into(), pod.name_any())).await {
            Some(owner) => format!("{} {namespace}/{}", owner.kind, owner.name),
            None => format!("Pod {namespace}/{}", pod.name_any()),
        };
        let images = pod.spec?.containers.into_iter().filter_map(|it| it.image).collect();
        Some(Program { user, workload, images })
    }

    /// The namespace of a service account, and up to `limit` of its pods that have not ended.
    pub async fn pods_of<'a>(&self, user: &'a str, limit: usize) -> Option<(&'a str, Vec<Pod>)> {
        let (namespace, account) = service_account(user)?;
        let selector = format!(
            "spec.serviceAccountName={account},status.phase!=Succeeded,status.phase!=Failed"
        );
        let params = ListParams::default().fields(&selector).limit(limit as u32);
        let pods = Api::namespaced(self.client.clone(), namespace).list(&params).await.ok()?;
        Some((namespace, pods.items))
    }

    pub async fn version(&self) -> Option<String> {
        let info = tokio::time::timeout(PATIENCE, self.client.apiserver_version()).await;
        Some(info.ok()?.ok()?.git_version)
    }

    pub async fn workload(&self, (namespace, pod): &PodName) -> Option<OwnerReference> {
        let owner = self.owner(ApiResource::erase::<Pod>(&()), namespace, pod).await?;
        let go_between = match (&*owner.api_version, &*owner.kind) {
            ("apps/v1", "ReplicaSet") => ApiResource::erase::<ReplicaSet>(&()),
            ("batch/v1", "Job") => ApiResource::erase::<Job>(&()),
            _ => return Some(owner),
        };
        self.owner(go_between, namespace, &owner.name).await.or(Some(owner))
    }

    async fn owner(
        &self,
        kind: ApiResource,
        namespace: &str,
        name: &str,
    ) -> Option<OwnerReference> {
        let owners = self.metadata(&kind, namespace, name).await?.owner_references?;
        owners.into_iter().min_by_key(|owner| owner.controller != Some(true))
    }

    /// An object's metadata, if it exists and the reader may see it. The rest is never fetched.
    pub async fn metadata(
        &self,
        kind: &ApiResource,
        namespace: &str,
        name: &str,
    ) -> Option<ObjectMeta> {
        // The names may come from a finding, and go into a URL.
        (is_name(namespace) && is_name(name)).then_some(())?;
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, kind);
        Some(api.get_metadata(name).await.ok()?.metadata)
    }

    /// Its blocks, and the workloads behind the fights among `loops`.
    pub async fn context<'a>(&self, loops: impl IntoIterator<Item = &'a Loop>) -> ClusterContext {
        let sides =
            loops.into_iter().filter(|found| is_a_fight(found)).flat_map(|found| &found.sides);
        let found = stream::iter(sides.take(MAX_SIDES))
            .filter_map(async |side| Some((side.user.clone(), self.scalable(side).await?)))
            .take_until(sleep(PATIENCE / 2));
        let api = k8s::Api::new(self.client.clone());
        let (workloads, blocks) = futures::join!(found.collect(), InstalledBlock::all(&api));
        let blocks_unknown = blocks.as_ref().err().map(|fault| match fault {
            Fault::Forbidden => {
                "you may not list ValidatingAdmissionPolicies and their bindings".into()
            }
            other => other.to_string(),
        });
        ClusterContext {
            flags: self.flags.clone(),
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
        let (namespace, pods) = self.pods_of(&side.user, MAX_PODS_OF_A_SIDE + 1).await?;
        let mut owners = Vec::new();
        for pod in pods.iter().take(MAX_PODS_OF_A_SIDE) {
            owners.push(self.workload(&(namespace.into(), pod.name_any())).await?);
        }
        owners.dedup_by(|a, b| a.uid == b.uid);
        let [owner] = &owners[..] else { return None };
        if pods.len() > MAX_PODS_OF_A_SIDE || owner.api_version != "apps/v1" {
            return None;
        }
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", &owner.kind));
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, &kind);
        let replicas = api.get_scale(&owner.name).await.ok()?.spec?.replicas?;
        Some(ScalableWorkload {
            kind: kind.kind,
            namespace: namespace.into(),
            name: owner.name.clone(),
            replicas,
        })
    }
}
