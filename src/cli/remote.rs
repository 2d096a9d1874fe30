//! What the commands that talk to a cluster share.

use std::{path::PathBuf, time::Duration};

use anyhow::{anyhow, bail, ensure};
use futures::StreamExt;
use k8s_openapi::{
    api::{apps::v1::ReplicaSet, batch::v1::Job, core::v1::Pod},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
    core::DeserializeGuard,
};

use crate::{
    block::flag,
    clock::Clock,
    cluster::{PAUSED, WriteLoop, client, client::Login, resource::Decision},
    detect::is_short_for,
    finding::{PodName, Workloads},
    text::listed,
    time::{MINUTE, SECOND},
};

/// Longer than a canary can wait on two frozen hooks.
const TIMEOUT: Duration = Duration::from_secs(75);

/// The flags that choose a cluster. As in kubectl, they go before or after the command's name.
#[derive(Debug, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Cluster")]
pub struct Remote {
    /// The kubeconfig to use [default: as kubectl, or for `serve` the pod's own cluster]
    #[arg(long, global = true, env = "LOOPGUARD_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use. `report` takes several
    #[arg(long, global = true, env = "LOOPGUARD_CONTEXT", value_name = "NAME")]
    pub context: Vec<String>,
}

impl Remote {
    pub fn run<T>(
        &self,
        command: impl AsyncFnOnce(&Cluster) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        block_on(async { command(&self.cluster().await?).await })
    }

    pub async fn cluster(&self) -> anyhow::Result<Cluster> {
        self.connect(&self.login().await?).await
    }

    pub async fn login(&self) -> anyhow::Result<Login> {
        ensure!(self.context.len() <= 1, "only `report` takes more than one --context");
        Login::find(self.kubeconfig.as_deref(), self.context.first().map(String::as_str)).await
    }

    pub async fn connect(&self, login: &Login) -> anyhow::Result<Cluster> {
        let file = self.kubeconfig.iter().map(|path| flag("--kubeconfig", &path.to_string_lossy()));
        let context = self.context.iter().map(|name| flag("--context", name));
        Ok(Cluster(login.client().await?, file.chain(context).collect()))
    }
}

/// Reads the `--for` of a decision or a block.
pub fn lifetime(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(span) if (SECOND..=MINUTE * 60 * 24 * 366).contains(&span) => Ok(span),
        Ok(_) => Err("give a time from a second to a year".into()),
        Err(error) => Err(error.to_string()),
    }
}

pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Does a command's work, which must end within `TIMEOUT`.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    runtime()?.block_on(in_time(work))
}

pub async fn in_time<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let timed = tokio::time::timeout(TIMEOUT, work).await;
    timed.map_err(|_| anyhow!("no answer within {} s", TIMEOUT.as_secs()))?
}

/// A client, and the flags with which loopguard and kubectl reach the same cluster.
pub struct Cluster(pub Client, pub Vec<String>);

impl Cluster {
    pub fn api(&self) -> Api<WriteLoop> {
        Api::all(self.0.clone())
    }

    /// The loops' rows, and the pause if one is in force.
    pub async fn rows(&self) -> anyhow::Result<(Vec<WriteLoop>, Option<Decision>)> {
        let list = Api::<DeserializeGuard<WriteLoop>>::all(self.0.clone())
            .list(&ListParams::default())
            .await;
        let rows = list.map_err(|error| failed(&error))?.into_iter().map(WriteLoop::from);
        let (pause, loops): (Vec<_>, _) = rows.partition(|row| row.name_any() == PAUSED);
        let now = Clock::start().now();
        Ok((loops, pause.iter().find_map(|row| row.decisions(now).next())))
    }

    /// The row with this name, or the only one whose name starts so.
    pub async fn row(&self, name: &str) -> anyhow::Result<WriteLoop> {
        let name = name.rsplit('/').next().unwrap_or(name);
        let mut rows = self.rows().await?.0;
        let exact = rows.iter().any(|row| row.name_any() == name);
        rows.retain(|row| {
            !name.is_empty()
                && if exact {
                    row.name_any() == name
                } else {
                    row.name_any().starts_with(name) || is_short_for(name, &row.name_any())
                }
        });
        match rows.len() {
            1 => Ok(rows.remove(0)),
            0 => bail!("no loop is named `{name}`: `loopguard status` lists them"),
            _ => {
                bail!("`{name}` is the start of {}", listed(rows.iter().map(ResourceExt::name_any)))
            }
        }
    }
}

/// Says what of `row` this release cannot read, if anything.
pub fn unreadable(row: &WriteLoop) -> Option<String> {
    let (name, path) = (row.name_any(), row.fault()?);
    Some(format!(
        "{name} has a value in {path} that this release cannot read: \
         see `kubectl get writeloop {name} -o yaml`"
    ))
}

pub fn failed(error: &kube::Error) -> anyhow::Error {
    anyhow!(client::explain(error))
}

/// The look-ups only add detail, so they get little of the API server and of the reader's time.
const MAX_PODS: usize = 100;
const AT_ONCE: usize = 4;
const PATIENCE: Duration = Duration::from_secs(10);

impl Cluster {
    /// A pod that is gone, has no owner or may not be read is left out.
    pub async fn workloads(&self, pods: impl IntoIterator<Item = PodName>) -> Workloads {
        let mut wanted = Vec::new();
        for pod in pods {
            if wanted.len() < MAX_PODS && !wanted.contains(&pod) {
                wanted.push(pod);
            }
        }
        let found = futures::stream::iter(wanted).map(async |pod| {
            let workload = self.workload(&pod).await?;
            Some((pod, format!("{} {}", workload.kind, workload.name)))
        });
        let found = found.buffer_unordered(AT_ONCE).take_until(tokio::time::sleep(PATIENCE));
        found.collect::<Vec<_>>().await.into_iter().flatten().collect()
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
        let is_name = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        (is_name(namespace) && is_name(name)).then_some(())?;
        let api = Api::<DynamicObject>::namespaced_with(self.0.clone(), namespace, kind);
        Some(api.get_metadata(name).await.ok()?.metadata)
    }
}
