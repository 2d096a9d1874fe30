//! Reads the objects that a block is for. A Secret is only ever asked for as metadata.

use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    api::{DynamicObject, ListParams, ObjectList, WatchParams},
    core::Request,
};
use serde_json::{Map, Value, json};

use super::field::Field;
use crate::{
    k8s::{
        api::{Api, Fault, Form},
        discovery::Resource,
    },
    write::Content,
};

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
