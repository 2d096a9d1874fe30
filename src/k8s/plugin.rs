//! A kubeconfig's credential plugin, run as kubectl runs it: once, and again when what it gave has
//! expired or is rejected. kube would run it three times for each client, and renew no certificate.

use std::{
    io::{self, ErrorKind, IsTerminal},
    process::{Command, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::http::{Request, Response, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use jiff::Timestamp;
use kube::{
    Client, Config,
    client::Body,
    config::{ExecConfig, ExecInteractiveMode},
};
use loopguard_core::time::TEN_SECONDS;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;
use tower::{BoxError, service_fn};

pub struct Plugin {
    exec: ExecConfig,
    latest: Mutex<PluginRun>,
}

/// The plugin's latest run.
struct PluginRun {
    ended: Timestamp,
    /// With the credentials of the last run that gave any.
    config: Arc<Config>,
    failure: Option<String>,
    next: Timestamp,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Credentials,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credentials {
    expiration_timestamp: Option<Timestamp>,
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

impl Plugin {
    /// `config` is what the plugin's credentials are added to.
    pub async fn start(exec: ExecConfig, config: &Config) -> Result<Arc<Self>> {
        let run = PluginRun::of(&exec, config).await?;
        Ok(Arc::new(Self { exec, latest: run.into() }))
    }

    /// A client that connects anew whenever the plugin has run again.
    pub async fn client(self: Arc<Self>) -> kube::Result<Client> {
        let config = Arc::clone(&self.latest.lock().await.config);
        let namespace = config.default_namespace.clone();
        let current = Arc::new(Mutex::new((Client::try_from(Config::clone(&config))?, config)));
        let send = move |request| Arc::clone(&self).send(request, Arc::clone(&current));
        Ok(Client::new(service_fn(send), namespace))
    }

    async fn send(
        self: Arc<Self>,
        request: Request<Body>,
        current: Arc<Mutex<(Client, Arc<Config>)>>,
    ) -> Result<Response<Body>, BoxError> {
        let config = self.config().await?;
        let client = {
            let mut current = current.lock().await;
            if !Arc::ptr_eq(&current.1, &config) {
                *current = (Client::try_from(Config::clone(&config))?, config);
            }
            current.0.clone()
        };
        let response = client.send(request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let mut run = self.latest.lock().await;
            run.next = run.next.min(run.ended + TEN_SECONDS);
        }
        Ok(response)
    }

    async fn config(&self) -> Result<Arc<Config>, String> {
        let mut run = self.latest.lock().await;
        if Timestamp::now() >= run.next {
            match PluginRun::of(&self.exec, &run.config).await {
                Ok(new) => *run = new,
                Err(error) => {
                    run.ended = Timestamp::now();
                    run.failure = Some(format!("{error:#}"));
                    run.next = run.ended + TEN_SECONDS;
                }
            }
        }
        run.failure.clone().map_or_else(|| Ok(Arc::clone(&run.config)), Err)
    }
}

impl PluginRun {
    async fn of(exec: &ExecConfig, config: &Config) -> Result<Self> {
        let own = exec.clone();
        let name = exec.command.as_deref().unwrap_or_default();
        let given = tokio::task::spawn_blocking(move || ask(&own)).await?;
        let given =
            given.with_context(|| format!("the kubeconfig's credential plugin `{name}`"))?;
        let mut config = config.clone();
        let user = &mut config.auth_info;
        user.token = given.token.map(Into::into);
        if let Some((certificate, key)) = given.client_certificate_data.zip(given.client_key_data) {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key + "\n").into());
        }
        let ended = Timestamp::now();
        let next = match given.expiration_timestamp {
            Some(expiry) if expiry > ended => expiry,
            Some(_) => ended + TEN_SECONDS,
            None => Timestamp::MAX,
        };
        Ok(Self { ended, config: config.into(), failure: None, next })
    }
}

/// No error quotes the plugin's arguments or its output, which may hold a token. What it prints on
/// standard error goes to ours.
fn ask(exec: &ExecConfig) -> Result<Credentials> {
    let mut command = Command::new(exec.command.as_ref().context("it names no command")?);
    let variables = exec.env.iter().flatten();
    command.envs(variables.filter_map(|pair| pair.get("name").zip(pair.get("value"))));
    let interactive =
        exec.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let mut spec = json!({"interactive": interactive});
    if exec.provide_cluster_info {
        spec["cluster"] = json!(exec.cluster);
    }
    let info = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec});
    command.args(exec.args.iter().flatten()).env("KUBERNETES_EXEC_INFO", info.to_string());
    command.stdin(if interactive { Stdio::inherit() } else { Stdio::null() });
    let output = match (command.stderr(Stdio::inherit()).output(), &exec.install_hint) {
        (Err(error), Some(hint)) if error.kind() == ErrorKind::NotFound => {
            bail!("it is not installed. {}", hint.split_whitespace().join(" "))
        }
        (output, _) => output.context("it cannot be started")?,
    };
    ensure!(output.status.success(), "it failed with {}", output.status);
    let ExecCredential { status } = serde_saphyr::from_slice(&output.stdout)
        .map_err(|_| anyhow!("it printed no ExecCredential"))?;
    let has_pair = status.client_certificate_data.is_some() && status.client_key_data.is_some();
    ensure!(has_pair || status.token.is_some(), "it gave no token, and no certificate with a key");
    Ok(status)
}
