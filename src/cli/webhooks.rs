//! Our webhooks as the cluster has them registered, and a dry-run write that should reach them.

use std::collections::BTreeSet;

use futures::future::join_all;
use k8s_openapi::{
    api::admissionregistration::v1::{RuleWithOperations, ValidatingWebhook, WebhookClientConfig},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{ResourceExt, api::ListParams};
use serde::Deserialize;

use super::remote::{Cluster, failed};
use crate::{
    admission::Hook,
    cluster::canary::{self, CanaryReply},
    time::Time,
    write::{Content, join},
};

/// One of our webhooks, as it is registered.
pub struct Registered {
    pub hook: Hook,
    pub client: WebhookClientConfig,
    pub rules: Vec<RuleWithOperations>,
    pub fails_open: bool,
    /// The namespaces whose writes it gets.
    pub namespaces: Option<LabelSelector>,
    /// When its configuration was created.
    pub created: Option<Time>,
}

pub async fn registered(cluster: &Cluster) -> anyhow::Result<Vec<Registered>> {
    let mut ours = Vec::new();
    for hook in Hook::ALL {
        let api = canary::webhook_configurations(&cluster.0, hook);
        for configuration in api.list(&ListParams::default()).await.map_err(|e| failed(&e))? {
            let is_named = configuration.name_any() == "loopguard";
            let created = configuration.creation_timestamp();
            // A mutating webhook has every field of a validating one.
            let webhooks =
                Option::<Vec<ValidatingWebhook>>::deserialize(&configuration.data["webhooks"])?;
            for webhook in webhooks.into_iter().flatten() {
                let takes_any_object = webhook.object_selector == Some(LabelSelector::default());
                if webhook.name.contains("loopguard") || (is_named && takes_any_object) {
                    ours.push(Registered {
                        hook,
                        client: webhook.client_config,
                        rules: webhook.rules.unwrap_or_default(),
                        fails_open: webhook.failure_policy.as_deref() == Some("Ignore"),
                        namespaces: webhook.namespace_selector,
                        created: created.as_ref().and_then(|time| Time::parse(&time.0.to_string())),
                    });
                }
            }
        }
    }
    Ok(ours)
}

/// The namespace in which the guard runs.
pub fn home(registered: &[Registered]) -> &str {
    let mut services = registered.iter().filter_map(|webhook| webhook.client.service.as_ref());
    services.next().map_or("loopguard", |service| &service.namespace)
}

/// The resources that the validating hook's rules name, as kubectl writes them.
pub fn sent(registered: &[Registered]) -> Vec<String> {
    let validating = registered.iter().filter(|webhook| webhook.hook == Hook::Validate);
    let mut sent = BTreeSet::new();
    for rule in validating.flat_map(|webhook| &webhook.rules) {
        for group in rule.api_groups.iter().flatten() {
            let plurals = rule.resources.iter().flatten().filter(|name| !name.contains('/'));
            sent.extend(plurals.map(|plural| join(plural, group).into_owned()));
        }
    }
    sent.into_iter().filter(|name| !name.contains('*')).collect()
}

/// Whether objects of this resource go to the mutating hook too.
pub fn is_annotated(resource: &str) -> bool {
    Content::of(resource) != Content::Json
}

/// The answers to the first dry-run write that the API server accepts. Where some resources go to
/// both hooks, only those are tried.
pub async fn try_a_write(
    cluster: &Cluster,
    sent: &[String],
    namespace: &str,
) -> Result<Vec<CanaryReply>, String> {
    let both_hooks = sent.iter().any(|resource| is_annotated(resource));
    let candidates = sent.iter().filter(|resource| is_annotated(resource) == both_hooks);
    let mut causes = Vec::new();
    for resource in candidates {
        match canary::send(&cluster.0, resource, namespace).await {
            Ok(replies) => return Ok(replies),
            Err(cause) => causes.push(cause),
        }
    }
    causes.dedup();
    match sent {
        [] => canary::send(&cluster.0, canary::USUAL, namespace).await,
        _ => Err(causes.join("; ")),
    }
}

/// The answers of as many replicas as can be reached. The API server keeps its connection to one,
/// and opens others only for calls that overlap.
pub async fn ask_the_replicas(
    cluster: &Cluster,
    sent: &[String],
    namespace: &str,
) -> Result<Vec<CanaryReply>, String> {
    const AT_ONCE: usize = 8;
    let mut replies = try_a_write(cluster, sent, namespace).await?;
    if !replies.is_empty() {
        let more = join_all((0..AT_ONCE).map(|_| try_a_write(cluster, sent, namespace))).await;
        replies.extend(more.into_iter().flatten().flatten());
    }
    Ok(replies)
}
