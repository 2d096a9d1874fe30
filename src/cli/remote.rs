//! What the commands that talk to a cluster share.

use std::{path::PathBuf, time::Duration};

use anyhow::{anyhow, bail, ensure};
use kube::{Api, Client, ResourceExt, api::ListParams, core::DeserializeGuard};

use crate::{
    block::flag,
    clock::Clock,
    cluster::{
        PAUSED, WriteLoop,
        client::{self, Login},
        decision::Decision,
    },
    detect::is_short_for,
    text::listed,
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
