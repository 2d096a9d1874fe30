//! Asks the replicas who they are, with a *canary*: a dry-run write that the API server sends to
//! the hooks. They reply in warnings, with a line of `key=value` pairs for each replica.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, StatusCode, header};
use derive_more::Display;
use k8s_openapi::api::admissionregistration::v1;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, ObjectList, PostParams},
    core::Request,
};
use loopguard_core::{
    admission::{CANARY_LABEL, CANARY_PREFIX, Hook},
    finding::fnv,
    text::quoted,
};
use serde_json::{Value, json};

use super::{discovery::Resource, errors::explain};

/// The resource to ask with when the webhooks' rules name none, or cannot be read.
pub const USUAL: &str = "configmaps";

/// What a hook said of one replica, such as its `role`, `mode`, `version` and `reporting`.
pub struct CanaryReply(BTreeMap<String, String>);

impl CanaryReply {
    fn parse(line: &str) -> Self {
        let pairs = line.split(' ').filter_map(|pair| pair.split_once('='));
        Self(pairs.map(|(key, value)| (key.into(), value.into())).collect())
    }

    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    pub fn is_from(&self, hook: Hook) -> bool {
        self.get("hook") == hook.name()
    }

    pub fn policy_version(&self) -> Option<PolicyVersion> {
        Some(PolicyVersion {
            digest: self.get("policy").into(),
            warnings: self.get("warnings").parse().ok()?,
            load: self.get("reload").parse().unwrap_or_default(),
        })
    }
}

/// The policy that a replica goes by. It is displayed as a canary reply has it.
#[derive(Clone, Default, Display)]
#[display("policy={digest} warnings={warnings} reload={load}")]
pub struct PolicyVersion {
    /// A short hash of the file.
    pub digest: String,
    pub warnings: usize,
    pub load: PolicyLoad,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Display, derive_more::FromStr)]
#[display(rename_all = "lowercase")]
pub enum PolicyLoad {
    #[default]
    Ok,
    /// The file has changed since, and could not be loaded.
    Failed,
    /// The file was missing, empty or cut when the replica started, so it only audits.
    Missing,
}

impl PolicyVersion {
    pub fn of(file: &[u8], warnings: usize) -> Self {
        let digest = format!("{:08x}", fnv(&String::from_utf8_lossy(file)));
        Self { digest, warnings, load: PolicyLoad::Ok }
    }
}

pub fn webhook_configurations(client: &Client, hook: Hook) -> Api<DynamicObject> {
    let resource = match hook {
        Hook::Validate => ApiResource::erase::<v1::ValidatingWebhookConfiguration>(&()),
        Hook::Mutate => ApiResource::erase::<v1::MutatingWebhookConfiguration>(&()),
    };
    Api::all_with(client.clone(), &resource)
}

/// Creates an empty `resource` as a dry run, in `namespace` if it is namespaced. Most kinds are
/// invalid when empty, and never reach a validating hook. For those it tries a copy of an existing
/// object, which the hooks see before the API server finds that its name is taken.
pub async fn send(
    client: &Client,
    resource: &str,
    namespace: &str,
) -> Result<Vec<CanaryReply>, String> {
    let api = super::Api::new(client.clone());
    let served = Resource::find(&api, resource).await.map_err(|fault| fault.to_string())?;
    let served = served.ok_or_else(|| format!("the cluster has no {resource}"))?;
    let collection = Request::new(served.path(served.is_namespaced.then_some(namespace)));
    let bad_name = |_| format!("{} is not a namespace's name", quoted(namespace));
    let create = async |mut object: Value| {
        object["apiVersion"] = served.api_version.as_str().into();
        object["kind"] = served.kind.as_str().into();
        object["metadata"]["labels"][CANARY_LABEL] = "true".into();
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        let request =
            collection.create(&dry_run, object.to_string().into_bytes()).map_err(bad_name)?;
        client.send(request.map(Into::into)).await.map_err(|error| explain(&error))
    };

    let mut response = create(json!({"metadata": {"generateName": "loopguard-canary-"}})).await?;
    if response.status() == StatusCode::UNPROCESSABLE_ENTITY {
        let list = collection.list(&ListParams::default().limit(1)).map_err(bad_name)?;
        let existing = client.request::<ObjectList<DynamicObject>>(list).await;
        let existing = existing.map_err(|error| explain(&error))?.items.pop();
        let existing = existing.ok_or_else(|| format!("found no {resource} to copy"))?;
        let metadata = json!({
            "name": existing.name_any(),
            "labels": existing.labels(),
            "annotations": existing.annotations(),
        });
        let mut copy = existing.data;
        copy["metadata"] = metadata;
        response = create(copy).await?;
    }
    let (parts, body) = response.into_parts();
    if parts.status.is_success() || parts.status == StatusCode::CONFLICT {
        return Ok(replies(&parts.headers));
    }
    let body = body.collect_bytes().await.unwrap_or_default();
    let status = serde_json::from_slice::<kube::core::Status>(&body);
    Err(status.map_or_else(|_| parts.status.to_string(), |status| status.message))
}

fn replies(headers: &HeaderMap) -> Vec<CanaryReply> {
    let warnings = headers.get_all(header::WARNING).iter().filter_map(|value| value.to_str().ok());
    let lines = warnings.filter_map(|warning| warning.split_once(CANARY_PREFIX));
    lines.map(|(_, line)| CanaryReply::parse(line.trim_end_matches('"'))).collect()
}
