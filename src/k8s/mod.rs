//! The client, and what is read through it: discovery, canary replies and plain GETs.

pub mod canary;
pub mod discovery;
pub mod errors;
pub mod login;
pub mod plugin;

use std::{io::Read, time::Duration};

use axum::http::{Request, header};
use flate2::read::GzDecoder;
use futures::AsyncBufRead;
use http_body_util::{BodyExt, Limited};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Client, client::Body};
use loopguard_core::time::{SECOND, Time};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use self::errors::explain;
use crate::clock;

/// The wait for an answer. An API server in trouble is slow, and is the one that we are here for.
pub const PATIENCE: Duration = SECOND.saturating_mul(20);

/// The largest answer as it is sent. The largest is `/metrics`, at about 100 KB gzipped.
const MAX_ANSWER: usize = 16 << 20;

/// The form in which objects are asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Whole,
    Metadata,
    MetadataList,
}

impl Form {
    /// There is no fallback after a comma, so a server that cannot leave the data out sends
    /// nothing.
    fn media_type(self) -> &'static str {
        match self {
            Self::Whole => "application/json",
            Self::Metadata => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
            Self::MetadataList => {
                "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
            }
        }
    }
}

/// Why a request gave nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the API server rejects the kubeconfig's credentials")]
    Unauthenticated,
    #[error("you lack permission")]
    Forbidden,
    /// The server has no such path, or does not serve it in this way.
    #[error("the API server does not serve that")]
    Absent,
    /// The server no longer has the version from which a watch was to go on.
    #[error("the watch has expired")]
    Expired,
    /// The server has answered that it cannot serve the request now.
    #[error("the API server answered with status {0}")]
    Busy(u16),
    /// The server has so many requests in flight that we did not ask for them.
    #[error("the API server was too busy to name accounts")]
    Crowded,
    /// No answer came, or none that makes sense.
    #[error("{0}")]
    Unanswered(String),
}

impl Fault {
    /// A status's own message is left out, since it may quote an object.
    pub fn of_code(code: u16) -> Self {
        match code {
            401 => Self::Unauthenticated,
            403 => Self::Forbidden,
            404..=406 => Self::Absent,
            410 => Self::Expired,
            _ => Self::Busy(code),
        }
    }

    /// Whether asking again is likely to give the same. An API server that has just started gives
    /// these too, so it is asked all the same.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Forbidden | Self::Absent)
    }

    pub fn unreadable() -> Self {
        Self::Unanswered("the API server's answer cannot be read".into())
    }

    pub fn broken() -> Self {
        Self::Unanswered("the connection to the API server broke".into())
    }
}

impl From<kube::Error> for Fault {
    fn from(error: kube::Error) -> Self {
        match &error {
            kube::Error::Api(status) => Self::of_code(status.code),
            _ => Self::Unanswered(explain(&error)),
        }
    }
}

/// Reads from an API server. It has no way to write.
#[derive(Clone)]
pub struct Api(Client);

impl Api {
    pub fn new(client: Client) -> Self {
        Self(client)
    }

    /// The namespace of the kubeconfig's context.
    pub fn own_namespace(&self) -> &str {
        self.0.default_namespace()
    }

    /// The address that the API server gives as its own. All of a cluster's may give the same.
    pub async fn address(&self) -> Result<String, Fault> {
        let page: Value = self.json("/api", Form::Whole).await?;
        Ok(page["serverAddressByClientCIDRs"].to_string())
    }

    pub async fn json<T: DeserializeOwned>(&self, path: &str, form: Form) -> Result<T, Fault> {
        serde_json::from_reader(self.page(path, form.media_type()).await?)
            .map_err(|_| Fault::unreadable())
    }

    /// A page of text, which is unpacked as it is read.
    pub async fn text(&self, path: &str) -> Result<impl Read + Send + use<>, Fault> {
        self.page(path, "text/plain").await
    }

    async fn page(&self, path: &str, accept: &str) -> Result<Box<dyn Read + Send>, Fault> {
        let request = Request::get(path).header(header::ACCEPT, accept);
        let request = request.header(header::ACCEPT_ENCODING, "gzip").body(Body::empty());
        let request = request.map_err(|_| Fault::Absent)?;
        within(PATIENCE, async {
            let (head, body) = self.0.send(request).await?.into_parts();
            let body = Limited::new(body, MAX_ANSWER).collect().await;
            if !head.status.is_success() {
                return Err(Fault::of_code(head.status.as_u16()));
            }
            let body = std::io::Cursor::new(body.map_err(|_| Fault::unreadable())?.to_bytes());
            Ok(match head.headers.contains_key(header::CONTENT_ENCODING) {
                true => Box::new(GzDecoder::new(body)) as Box<dyn Read + Send>,
                false => Box::new(body),
            })
        })
        .await
    }

    /// An answer that goes on for as long as the server has something to send.
    pub async fn stream(&self, path: &str, form: Form) -> Result<impl AsyncBufRead + use<>, Fault> {
        let request = Request::get(path).header(header::ACCEPT, form.media_type());
        let request = request.body(Vec::new()).map_err(|_| Fault::Absent)?;
        within(PATIENCE, async { Ok(self.0.request_stream(request).await?) }).await
    }
}

pub async fn within<T>(
    patience: Duration,
    request: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    timeout(patience, request).await.map_err(|_| {
        Fault::Unanswered(format!("the API server did not answer within {} s", patience.as_secs()))
    })?
}

/// The client's user and the API server's time, as `kubectl auth whoami` gets them. Nothing is
/// stored. Before Kubernetes 1.28 neither is known.
pub async fn who_am_i(client: &Client) -> (Option<String>, Option<Time>) {
    let reviews = kube::Api::<SelfSubjectReview>::all(client.clone());
    let review = reviews.create(&Default::default(), &Default::default()).await.unwrap_or_default();
    (review.status.and_then(|status| status.user_info?.username), clock::created(&review.metadata))
}
