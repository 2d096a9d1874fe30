//! Reads the blocks that a cluster has, and the objects that a block is for. A Secret is only ever
//! asked for as metadata.

use std::{
    io::{BufRead, BufReader},
    time::Duration,
};

use futures::{AsyncBufReadExt, StreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    api::{DynamicObject, ListParams, ObjectList, WatchParams},
    core::Request,
};
use loopguard_core::{
    change::Content,
    text::{clipped, counted, span},
    time::Time,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use serde_with::skip_serializing_none;

use super::model::{EXPIRES_AT, Field, LABEL, MADE_BY, REASON, REFUSES};
use crate::{
    clock,
    k8s::{Api, Fault, Form, discovery::Resource, within},
};

const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

/// The list only adds to what a command is for, so it gets little of the reader's time.
const TIMEOUT: Duration = Duration::from_secs(5);

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstalledBlock {
    pub name: String,
    pub refuses: String,
    pub made_by: String,
    pub reason: String,
    /// When its policy was created.
    pub since: Time,
    pub expires: Option<Time>,
    /// As one API server has counted them since it started, if its metrics can be read.
    pub rejections: Option<u64>,
}

impl InstalledBlock {
    /// The oldest first.
    pub async fn all(api: &Api) -> Result<Vec<Self>, Fault> {
        let ours = ListParams::default().labels(LABEL);
        let lists =
            futures::future::try_join(list(api, POLICIES, &ours), list(api, BINDINGS, &ours));
        let (mut policies, bindings) = match within(TIMEOUT, lists).await {
            // The cluster is too old to have any.
            Err(Fault::Absent) => return Ok(Vec::new()),
            result => result?,
        };
        policies.retain(|policy| bindings.iter().any(|binding| binding.name == policy.name));
        let mut blocks = Vec::from_iter(policies.into_iter().map(Self::of_policy));
        blocks.sort_by_key(|block| block.since);
        if !blocks.is_empty()
            && let Ok(page) = within(TIMEOUT, api.text("/metrics")).await
        {
            let lines = BufReader::new(page).lines().map_while(Result::ok);
            let checks = lines.filter(|line| line.contains("admission_policy_check_total{"));
            let checks = Vec::from_iter(checks);
            for block in &mut blocks {
                block.rejections = Some(rejections(&checks, &block.name));
            }
        }
        Ok(blocks)
    }

    pub(super) async fn exists(api: &Api, name: &str) -> bool {
        api.json::<serde_json::Value>(&format!("{POLICIES}/{name}"), Form::Metadata).await.is_ok()
    }

    fn of_policy(policy: ObjectMeta) -> Self {
        let since = clock::created(&policy).unwrap_or_default();
        let mut annotations = policy.annotations.unwrap_or_default();

        Self {
            name: policy.name.unwrap_or_default(),
            refuses: annotations.remove(REFUSES).unwrap_or_default(),
            made_by: annotations.remove(MADE_BY).unwrap_or_default(),
            reason: annotations.remove(REASON).unwrap_or_default(),
            since,
            expires: annotations.get(EXPIRES_AT).and_then(|text| Time::parse(text)),
            rejections: None,
        }
    }

    pub fn describe(&self, now: Time) -> String {
        let Self { name, made_by, reason, .. } = self;
        let age = span(now.since(self.since));
        let refuses = clipped(&self.refuses, 400);
        let mut text = format!("{name}, {age} old: {refuses}. Made by {made_by}: {reason}. ");
        if let Some(count) = self.rejections {
            text += &format!("This API server has rejected {} under it. ", counted(count, "write"));
        }
        text + &match self.expires {
            None => "It does not expire".into(),
            Some(time) if time > now => format!("It expires in {}", span(time.since(now))),
            Some(time) => format!("It expired at {time}, but can still reject removals and /scale"),
        }
    }
}

/// Adds up lines such as `…_check_total{enforcement_action="deny",policy="NAME"} 7`.
fn rejections(checks: &[String], policy: &str) -> u64 {
    let label = format!("policy=\"{policy}\"");
    let denials = checks
        .iter()
        .filter(|line| line.contains(&label) && line.contains(r#"enforcement_action="deny""#));
    denials.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum::<f64>() as u64
}

/// How many objects are read of a whole resource, or of those that share a name.
pub const SAMPLE_SIZE: usize = 20;

/// How long a missing field has to come back. A fight may be adding and removing it.
const FIELD_TIMEOUT: Duration = Duration::from_secs(3);

/// The metadata of the objects at `path`.
pub async fn list(api: &Api, path: &str, params: &ListParams) -> Result<Vec<ObjectMeta>, Fault> {
    let request = Request::new(path).list(params).map_err(|_| Fault::Absent)?;
    let list: ObjectList<DynamicObject> =
        api.json(&request.uri().to_string(), Form::MetadataList).await?;
    Ok(list.into_iter().map(|object| object.metadata).collect())
}

/// Asks the API server's cache, which spares etcd a scan of every object.
pub fn from_cache() -> ListParams {
    ListParams::default().match_any()
}

/// Some of the objects with this name, or with any. It is empty if there is none.
pub async fn sample(
    api: &Api,
    resource: &Resource,
    namespace: Option<&str>,
    name: Option<&str>,
) -> Result<Vec<Value>, Fault> {
    let collection = resource.path(namespace);
    let found = match name {
        Some(name) if namespace.is_some() || !resource.is_namespaced => vec![ObjectMeta {
            namespace: namespace.map(Into::into),
            name: Some(name.into()),
            ..ObjectMeta::default()
        }],
        Some(name) => list(api, &collection, &from_cache().fields(&selector(name))).await?,
        None => list(api, &collection, &ListParams::default().limit(SAMPLE_SIZE as u32)).await?,
    };
    let mut objects = Vec::new();
    for ObjectMeta { namespace, name, .. } in found.into_iter().take(SAMPLE_SIZE) {
        let path = format!("{}/{}", resource.path(namespace.as_deref()), name.unwrap_or_default());
        match api.json(&path, form(resource)).await {
            Ok(object) => objects.push(with_keys(resource, object)),
            Err(Fault::Absent) => {}
            Err(fault) => return Err(fault),
        }
    }
    Ok(objects)
}

/// Takes out of `missing` each field that `object` comes to have within a moment.
pub async fn await_fields(
    api: &Api,
    resource: &Resource,
    object: &Value,
    missing: &mut Vec<Field>,
) -> Result<(), Fault> {
    let collection = resource.path(object["metadata"]["namespace"].as_str());
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let params = WatchParams::default().fields(&selector(name));
    let watch = Request::new(collection).watch(&params, "0").map_err(|_| Fault::Absent)?;
    let events = api.stream(&watch.uri().to_string(), form(resource)).await?.lines();
    let mut events = std::pin::pin!(events.take_until(tokio::time::sleep(FIELD_TIMEOUT)));
    while !missing.is_empty()
        && let Some(Ok(line)) = events.next().await
    {
        let mut event: Value = serde_json::from_str(&line).map_err(|_| Fault::unreadable())?;
        let state = with_keys(resource, event["object"].take());
        missing.retain(|field| field.find(&state).is_none());
    }
    Ok(())
}

fn selector(name: &str) -> String {
    format!("metadata.name={}", name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\="))
}

fn form(resource: &Resource) -> Form {
    if Content::of(&resource.name) == Content::Bytes { Form::Metadata } else { Form::Whole }
}

/// Gives a Secret's metadata empty values, under the keys that its `managedFields` list.
fn with_keys(resource: &Resource, object: Value) -> Value {
    if form(resource) == Form::Whole {
        return object;
    }
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    let lists = entries.filter_map(|entry| entry["fieldsV1"]["f:data"].as_object());
    let keys = lists.flat_map(Map::keys).filter_map(|key| key.strip_prefix("f:"));
    let data = Value::from_iter(keys.map(|key| (key, "")));
    json!({"metadata": object["metadata"], "type": "", "data": data})
}
