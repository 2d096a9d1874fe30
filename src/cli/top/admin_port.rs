//! Reading a page from a replica's admin port.
//!
//! The pages that name Secrets answer on loopback only. So a replica in a cluster is reached by a
//! port-forward, which the API server allows or forbids by the user's own permissions.

use anyhow::{Context, anyhow, bail};
use axum::{
    body::{Body, Bytes},
    http::{Request, Uri, header},
};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use crate::{
    cli::{
        health::{self, SELECTOR, home, registered},
        remote::{Cluster, failed},
    },
    text::clipped,
    time::TEN_SECONDS,
};

const MAX_PAGE: usize = 8 << 20;

/// What both installs call the admin port.
const PORT_NAME: &str = "admin";

/// One replica's admin port.
pub enum AdminPort {
    /// An address that the user has given.
    Url(String),
    Forwarded {
        pods: Box<Api<Pod>>,
        pod: String,
        port: u16,
    },
}

impl AdminPort {
    /// Those of the running pods behind the webhook. `None` if there is no sign of a guard.
    pub async fn find(cluster: &Cluster) -> anyhow::Result<Option<Vec<Self>>> {
        // Whoever may not read the webhooks tries the usual namespace.
        let registered = registered(cluster).await.unwrap_or_default();
        let namespace = home(&registered);
        let pods = Api::<Pod>::namespaced(cluster.0.clone(), namespace);
        let found = health::pods(cluster, namespace).await;
        if registered.is_empty() && !found.as_ref().is_ok_and(|pods| !pods.is_empty()) {
            return Ok(None);
        }
        let found = found?;
        let ports = found.iter().filter_map(|pod| {
            let pods = pods.clone().into();
            Some(Self::Forwarded { pods, pod: pod.name_any(), port: admin_port(pod)? })
        });
        let ports: Vec<_> = ports.collect();
        if ports.is_empty() {
            bail!(
                "no pod labelled {SELECTOR} runs in the namespace {namespace}: run `loopguard \
                 doctor`, or give the URL of a replica's admin port"
            );
        }
        Ok(Some(ports))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Url(name) | Self::Forwarded { pod: name, .. } => name,
        }
    }

    pub async fn page(&self, path: &str) -> anyhow::Result<Bytes> {
        let answer = tokio::time::timeout(TEN_SECONDS * 2, self.fetch(path)).await;
        answer.map_err(|_| anyhow!("it did not answer in time"))?
    }

    async fn fetch(&self, path: &str) -> anyhow::Result<Bytes> {
        match self {
            Self::Url(url) if url.starts_with("https://") => {
                bail!("the admin port speaks plain HTTP")
            }
            Self::Url(url) => {
                let base = url.trim_start_matches("http://").trim_end_matches('/');
                let uri: Uri = format!("http://{}{path}", base.trim_end_matches(path)).parse()?;
                let host = uri.host().unwrap_or_default();
                let address = format!("{host}:{}", uri.port_u16().unwrap_or(80));
                get(TcpStream::connect(&address).await?, &address, uri.path()).await
            }
            Self::Forwarded { pods, pod, port } => {
                let forward = pods.portforward(pod, &[*port]).await;
                let mut forward = forward.map_err(|error| failed(&error))?;
                let stream = forward.take_stream(*port).context("the port was not forwarded")?;
                let page = get(stream, "localhost", path).await;
                forward.abort();
                page
            }
        }
    }
}

fn admin_port(pod: &Pod) -> Option<u16> {
    let mut ports = pod.spec.as_ref()?.containers.iter().flat_map(|c| c.ports.iter().flatten());
    ports.find(|port| port.name.as_deref() == Some(PORT_NAME))?.container_port.try_into().ok()
}

async fn get(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    host: &str,
    path: &str,
) -> anyhow::Result<Bytes> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::get(path).header(header::HOST, host).body(Body::empty())?;
    let response = sender.send_request(request).await?;
    let status = response.status();
    let body = axum::body::to_bytes(Body::new(response.into_body()), MAX_PAGE).await?;
    if !status.is_success() {
        bail!("{status}: {}", clipped(String::from_utf8_lossy(&body).trim(), 200));
    }
    Ok(body)
}
