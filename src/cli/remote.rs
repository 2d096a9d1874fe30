//! What the commands that talk to a cluster share.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{anyhow, bail};
use kube::{Api, Client, ResourceExt, api::ListParams, core::DeserializeGuard};

use crate::{
    block::flag,
    clock::Clock,
    cluster::{PAUSED, WriteLoop, client, decision::Decision},
    detect::is_short_for,
    text::listed,
};

/// Longer than a canary can wait on two frozen hooks.
const TIMEOUT: Duration = Duration::from_secs(75);

#[derive(Debug, clap::Args)]
pub struct Remote {
    /// The kubeconfig to use [default: as kubectl]
    #[arg(long, env = "LOOPGUARD_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, env = "LOOPGUARD_CONTEXT", value_name = "NAME")]
    context: Option<String>,
}

/// The same flags before the command's name, where kubectl also takes them.
#[derive(Debug, clap::Args)]
pub struct Leading {
    #[arg(long, hide = true)]
    pub kubeconfig: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub context: Option<String>,
}

impl Remote {
    pub fn run<T>(
        &self,
        leading: &Leading,
        command: impl AsyncFnOnce(&Cluster) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        block_on(async { command(&self.connect(leading).await?).await })
    }

    /// The kubeconfig and the context that were asked for.
    pub fn choice<'a>(&'a self, leading: &'a Leading) -> (Option<&'a Path>, Option<&'a str>) {
        let kubeconfig = leading.kubeconfig.as_deref().or(self.kubeconfig.as_deref());
        (kubeconfig, leading.context.as_deref().or(self.context.as_deref()))
    }

    /// The same, as the flags that loopguard and kubectl share.
    pub fn flags(&self, leading: &Leading) -> Vec<String> {
        let (kubeconfig, context) = self.choice(leading);
        let file = kubeconfig.map(|path| flag("--kubeconfig", &path.to_string_lossy()));
        file.into_iter().chain(context.map(|name| flag("--context", name))).collect()
    }

    pub async fn connect(&self, leading: &Leading) -> anyhow::Result<Cluster> {
        let (kubeconfig, context) = self.choice(leading);
        Ok(Cluster(client::for_command(kubeconfig, context).await?, self.flags(leading)))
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
