//! Read-only access to an API server, for the commands that need nothing installed: a GET, and
//! discovery of the resources that the cluster serves.

use std::{io::Read, sync::Arc, time::Duration};

use axum::http::{Request, header};
use flate2::read::GzDecoder;
use futures::{AsyncBufRead, StreamExt, stream};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResource, APIResourceList};
use kube::{Client, client::Body};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    cluster::client::explain,
    text::listed,
    time::SECOND,
    write::{Kind, ResourcePattern, join, split},
};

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
    /// There is no fallback after a comma, so a server that cannot leave the data out sends nothing.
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

/// The groups that are asked for their resources at a time.
const AT_ONCE: usize = 4;

/// A resource that can be watched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    /// As kubectl writes it.
    pub name: Arc<str>,
    api_version: String,
    pub is_namespaced: bool,
    /// Discovery has listed a `/scale` subresource for it.
    pub has_scale: bool,
}

impl Resource {
    pub fn new(name: &str, api_version: &str, is_namespaced: bool) -> Self {
        Self { name: name.into(), api_version: api_version.into(), is_namespaced, has_scale: false }
    }

    /// `v1` of `apps/v1`.
    pub fn version(&self) -> &str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }

    /// A namespaced resource that every cluster has in `v1` of its group.
    pub fn core(name: &str) -> Self {
        let api_version = Kind::of(name).map_or("v1".into(), Kind::api_version);
        Self::new(name, &api_version, true)
    }

    /// The resource with this name in this version of its group, if it can be watched there.
    pub async fn at(api: &Api, name: &str, version: &str) -> Result<Self, Fault> {
        let api_version = match split(name).1 {
            "" => version.to_owned(),
            group => format!("{group}/{version}"),
        };
        let mut all = served(api, &api_version).await?.into_iter().map(|(resource, _)| resource);
        all.find(|resource| *resource.name == *name).ok_or(Fault::Absent)
    }

    /// The path of its collection, in one namespace or in all.
    pub fn path(&self, namespace: Option<&str>) -> String {
        let within = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        format!("{}{within}/{}", root(&self.api_version), split(&self.name).0)
    }
}

fn root(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

/// `apps` of `apps/v1`.
pub fn group_of(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group)
}

/// The resources of one version of a group that can be watched, each with its short names.
async fn served(api: &Api, api_version: &str) -> Result<Vec<(Resource, Vec<String>)>, Fault> {
    let all: APIResourceList = api.json(&root(api_version), Form::Whole).await?;
    let group = group_of(api_version);
    let watchable = all.resources.iter().filter(|one| one.verbs.iter().any(|v| v == "watch"));
    let entry = |one: &APIResource| {
        let scale = format!("{}/scale", one.name);
        let mut resource = Resource::new(&join(&one.name, group), api_version, one.namespaced);
        resource.has_scale = all.resources.iter().any(|other| other.name == scale);
        (resource, one.short_names.clone().unwrap_or_default())
    };
    Ok(watchable.map(entry).collect())
}

/// What a cluster has of the resources that someone has typed.
#[derive(Default)]
pub struct Lookup {
    /// Each comes once for each of its versions, the preferred one first.
    pub found: Vec<Resource>,
    pub absent: Vec<String>,
    /// Why a group did not say what it has. One broken extension must not hide the rest.
    pub fault: Option<Fault>,
}

impl Lookup {
    /// Only asks the cluster about what is not among the `known` resources.
    pub async fn of(api: &Api, wanted: &[ResourcePattern], known: &[Resource]) -> Self {
        let mut all: Vec<_> = known.iter().map(|resource| (resource.clone(), Vec::new())).collect();
        let is_known = |one: &&ResourcePattern| {
            !one.as_str().contains(['*', '?']) && known.iter().any(|it| one.matches(&it.name))
        };
        let unknown: Vec<_> = wanted.iter().filter(|one| !is_known(one)).collect();
        let mut lookup = Self::default();
        if !unknown.is_empty() {
            all.extend(lookup.ask(api, &unknown).await);
        }
        for pattern in wanted {
            let text = pattern.as_str().to_owned();
            let is_meant = |(resource, short_names): &&(Resource, Vec<String>)| {
                pattern.matches(&resource.name) || short_names.contains(&text)
            };
            let before = lookup.found.len();
            lookup.found.extend(all.iter().filter(is_meant).map(|(resource, _)| resource.clone()));
            if lookup.found.len() == before {
                lookup.absent.push(text);
            }
        }
        lookup
    }

    /// The resources of each group that may have one of `wanted`.
    async fn ask(
        &mut self,
        api: &Api,
        wanted: &[&ResourcePattern],
    ) -> Vec<(Resource, Vec<String>)> {
        let groups = api.json::<APIGroupList>("/apis", Form::Whole).await;
        let groups = groups.map_err(|fault| self.fault = Some(fault)).unwrap_or_default().groups;
        // A group lists its preferred version first.
        let versions = groups.into_iter().flat_map(|group| group.versions).map(|v| v.group_version);
        let versions = std::iter::once("v1".to_owned())
            .chain(versions)
            .filter(|api_version| wanted.iter().any(|one| one.may_be_in(group_of(api_version))));
        let lists = stream::iter(versions).map(async |version| served(api, &version).await);
        let lists: Vec<_> = lists.buffered(AT_ONCE).collect().await;
        let lists = lists.into_iter().map(|list| list.map_err(|fault| self.fault = Some(fault)));
        lists.flatten().flatten().collect()
    }

    /// What to say of the absent resources, if there are any.
    pub fn complaint(&self) -> Option<String> {
        let absent = Some(listed(&self.absent)).filter(|names| !names.is_empty())?;
        Some(match &self.fault {
            None => format!("the cluster has no {absent} that can be watched"),
            Some(fault) => format!("found no {absent}, but not every group answered: {fault}"),
        })
    }
}
