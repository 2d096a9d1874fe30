//! `loopguard block`, and what other commands show of the blocks that are in place.

use std::{io::Write, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};

use super::{
    output::{WARN, print},
    page::Page,
    remote::{Cluster, Remote, lifetime, runtime},
};
use crate::{
    block::{
        BlockRequest, Checked, ClusterContext, InstalledBlock, Signature, Workload, is_a_fight,
    },
    clock::Clock,
    finding::{Loop, Side},
    k8s,
    k8s::Fault,
    text::printable,
    write::service_account,
};

const EXAMPLES: &str = "\
Examples:
  loopguard block configmap/ca -n shop --writer ops:sync --field data.ca.crt | kubectl apply -f -
  loopguard block configmaps shop/ca web/ca --writer ops:sync --field data.ca.crt --for 2h
  loopguard block secrets --all -A --writer ops:keystores --field data.keystore.jks

To lift a block, pipe the same command to `kubectl delete -f -`.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    request: BlockRequest,
    /// End it after this long, such as 30m or 7d [default: never]
    #[arg(long = "for", id = "for", value_name = "DURATION", value_parser = lifetime)]
    lifetime: Option<Duration>,
    /// Why, for whoever finds the block or is rejected by it
    #[arg(long, value_name = "TEXT", default_value = "to stop a write loop")]
    reason: String,
    /// Ask no cluster, and so check no name
    #[arg(long)]
    local: bool,
}

impl Args {
    pub fn run(&self, remote: &Remote) -> anyhow::Result<()> {
        let Checked { block, mut warnings, user, now } = runtime()?.block_on(self.check(remote))?;
        warnings.extend(block.warnings());
        if self.lifetime.is_some() && block.affects_scale() {
            warnings.push("a write to /scale carries no time, so lift this block yourself".into());
        }
        for warning in warnings {
            writeln!(anstream::stderr(), "{WARN}warning:{WARN:#} {}", printable(&warning)).ok();
        }
        let now = now.unwrap_or_else(|| Clock::start().now());
        let signature = Signature {
            by: user.or_else(|| std::env::var("USER").ok()).unwrap_or("an unknown user".into()),
            at: now,
            reason: self.reason.clone(),
            expires: self.lifetime.map(|lifetime| now + lifetime),
        };
        Ok(print(&block.manifests(&signature))?)
    }

    async fn check(&self, remote: &Remote) -> anyhow::Result<Checked> {
        if self.local {
            return self.request.unchecked("default", None);
        }
        match remote.cluster().await {
            Ok(cluster) => self.request.checked(&cluster.0).await,
            Err(error) if remote.kubeconfig.is_none() && remote.context.is_empty() => {
                self.request.unchecked("default", Some(&format!("{error:#}")))
            }
            Err(error) => Err(error),
        }
    }
}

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
        let blocks =
            Vec::from_iter(blocks.iter().map(|block| block.describe(Clock::start().now())));
        anyhow::anyhow!("{error}. Blocks in place: {}", blocks.join("; "))
    }

    /// What runs all pods of a side's account, if that is one Deployment or StatefulSet.
    async fn scalable(&self, side: &Side) -> Option<Workload> {
        let (namespace, account) = service_account(&side.user)?;
        let selector = format!(
            "spec.serviceAccountName={account},status.phase!=Succeeded,status.phase!=Failed"
        );
        let pods = Api::<Pod>::namespaced(self.0.clone(), namespace);
        let pods =
            pods.list_metadata(&ListParams::default().fields(&selector).match_any()).await.ok()?;
        let mut owners = Vec::new();
        for pod in pods.iter().take(MAX_PODS) {
            owners.push(self.workload(&(namespace.into(), pod.name_any())).await?);
        }
        owners.dedup_by(|a, b| a.uid == b.uid);
        let [owner] = &owners[..] else { return None };
        if pods.items.len() > MAX_PODS || owner.api_version != "apps/v1" {
            return None;
        }
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", &owner.kind));
        let api = Api::<DynamicObject>::namespaced_with(self.0.clone(), namespace, &kind);
        let replicas = api.get_scale(&owner.name).await.ok()?.spec?.replicas?;
        Some(Workload {
            kind: kind.kind,
            namespace: namespace.into(),
            name: owner.name.clone(),
            replicas,
        })
    }
}

pub fn show_blocks(page: &mut Page, context: &ClusterContext) {
    if let Some(cause) = &context.blocks_unknown {
        page.line(&format!("Blocks are not shown: {cause}."));
    }
    if context.blocks.is_empty() {
        return;
    }
    page.heading("Blocks in place");
    for block in &context.blocks {
        page.line(&format!("  {}. To lift it:", block.describe(Clock::start().now())));
        page.snippet(&context.lift(block));
    }
}
