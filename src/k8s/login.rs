//! Reaching the API server, and saying why not.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use kube::{
    Client, Config,
    client::{ConfigExt, middleware::AuthLayer},
    config::{KubeConfigOptions, Kubeconfig},
};
use rustls::{
    SignatureAlgorithm, SignatureScheme,
    crypto::{CryptoProvider, KeyProvider, ring},
    pki_types::PrivateKeyDer,
    sign::{Signer, SigningKey},
};
use tower::{BoxError, Layer, service_fn};

use super::plugin::Plugin;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// For `serve`, which never picks up a developer's own kubeconfig by accident.
pub async fn for_server(kubeconfig: Option<&Path>) -> Result<Option<Client>> {
    let config = match kubeconfig {
        Some(_) => load(kubeconfig, None).await?,
        None if std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() => return Ok(None),
        None => match Config::incluster() {
            Ok(config) => config,
            Err(error) => {
                tracing::warn!(%error, "no service account token; judging without reporting");
                return Ok(None);
            }
        },
    };
    Login::new(config).await?.client().await.map(Some)
}

/// A cluster and credentials for it. Its clients share those, and no connection.
pub struct Login {
    config: Config,
    renewal: Renewal,
}

/// What keeps credentials fresh. There is one for all clients: a refresh token may work only once.
enum Renewal {
    None,
    Plugin(Arc<Plugin>),
    Provider(Box<AuthLayer>),
}

impl Login {
    pub async fn find(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let config = match load(kubeconfig, context).await {
            Err(error) if kubeconfig.is_none() && context.is_none() => {
                Config::incluster().map_err(|_| error)?
            }
            config => config?,
        };
        Self::new(config).await
    }

    async fn new(mut config: Config) -> Result<Self> {
        allow_any_version();
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // Retries inside a call would get round the limit of one write a second.
        config.default_retry = false;
        let exec = config.auth_info.exec.take();
        let user = &config.auth_info;
        let has_own = user.token.is_some() || user.token_file.is_some() || user.password.is_some();
        let renewal = if user.auth_provider.is_some()
            && let Some(layer) = config.auth_layer().context("cannot use the auth-provider")?
        {
            config.auth_info.auth_provider = None;
            Renewal::Provider(layer.into())
        } else if let Some(exec) = exec
            && !has_own
        {
            Renewal::Plugin(Plugin::start(exec, &config).await?)
        } else {
            Renewal::None
        };
        Ok(Self { config, renewal })
    }

    pub async fn client(&self) -> Result<Client> {
        let plain = || Client::try_from(self.config.clone());
        let client = match &self.renewal {
            Renewal::None => plain(),
            Renewal::Plugin(plugin) => Arc::clone(plugin).client().await,
            Renewal::Provider(layer) => plain().map(|inner| {
                let send = service_fn(move |request| {
                    let inner = inner.clone();
                    async move { inner.send(request).await.map_err(BoxError::from) }
                });
                Client::new(layer.layer(send), &self.config.default_namespace)
            }),
        };
        client.context("cannot set up a client for the cluster")
    }
}

/// Reads the kubeconfig at `path`, or else those that kubectl would read.
pub fn read_kubeconfig(path: Option<&Path>) -> Result<Kubeconfig> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    // kubectl skips the files of the list that do not exist.
    let existing: Vec<_> = std::env::split_paths(&listed).filter(|file| file.exists()).collect();
    let merged = match path {
        Some(path) => Kubeconfig::read_from(path),
        None if existing.is_empty() => Kubeconfig::read(),
        None => existing.iter().try_fold(Kubeconfig::default(), |merged, file| {
            merged.merge(Kubeconfig::read_from(file)?)
        }),
    };
    // The parser's own text can quote a token from the file.
    merged.map_err(|error| match error {
        kube::config::KubeconfigError::ReadConfig(cause, path) => {
            anyhow::anyhow!("cannot read the kubeconfig {}: {cause}", path.display())
        }
        _ => anyhow::anyhow!("found no valid kubeconfig: pass --kubeconfig, or set KUBECONFIG"),
    })
}

async fn load(path: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let file = read_kubeconfig(path)?;
    let options =
        KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(file, &options).await.context("cannot use the kubeconfig")
}

/// Lets a client present an X.509 v1 certificate, which is what `openssl x509 -req` makes. rustls
/// rejects those when it compares a certificate with its key, and skips that step for a key that
/// gives no public half.
///
/// kube takes the process's default provider. Our own ports name theirs, and still compare.
#[expect(deprecated, reason = "kube is built with ring, and a process can have only one default")]
fn allow_any_version() {
    CryptoProvider { key_provider: &PrivateHalves, ..ring::default_provider() }
        .install_default()
        .ok();
}

#[derive(Debug)]
struct PrivateHalves;

impl KeyProvider for PrivateHalves {
    fn load_private_key(
        &self,
        der: PrivateKeyDer<'static>,
    ) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Ok(Arc::new(PrivateHalf(ring::sign::any_supported_type(&der)?)))
    }
}

#[derive(Debug)]
struct PrivateHalf(Arc<dyn SigningKey>);

impl SigningKey for PrivateHalf {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
