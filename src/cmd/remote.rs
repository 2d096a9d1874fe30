//! What the commands that talk to a cluster share.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, anyhow, ensure};

use crate::{block::flag, cluster::Cluster, k8s::login::Login};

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
    pub fn run<T>(&self, command: impl AsyncFnOnce(&Cluster) -> Result<T>) -> Result<T> {
        block_on(async { command(&self.cluster().await?).await })
    }

    pub async fn cluster(&self) -> Result<Cluster> {
        self.connect(&self.login().await?).await
    }

    pub async fn login(&self) -> Result<Login> {
        ensure!(self.context.len() <= 1, "only `report` takes more than one --context");
        Login::find(self.kubeconfig.as_deref(), self.context.first().map(String::as_str)).await
    }

    pub async fn connect(&self, login: &Login) -> Result<Cluster> {
        let file = self.kubeconfig.iter().map(|path| flag("--kubeconfig", &path.to_string_lossy()));
        let context = self.context.iter().map(|name| flag("--context", name));
        Ok(Cluster { client: login.client().await?, flags: file.chain(context).collect() })
    }
}

pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Does a command's work, which must end within `TIMEOUT`.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    runtime()?.block_on(in_time(work))
}

pub async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let timed = tokio::time::timeout(TIMEOUT, work).await;
    timed.map_err(|_| anyhow!("no answer within {} s", TIMEOUT.as_secs()))?
}
