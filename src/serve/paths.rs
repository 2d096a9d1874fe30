//! The paths at which reviews are accepted.
//!
//! Any pod can reach the webhook's port, and a managed API server sends no client certificate. So
//! an install names no path in its webhooks, and a replica fills in a random one, much as
//! cert-manager fills in `caBundle`. The path is stored nowhere else, and no manifest changes.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use futures::{StreamExt, TryStreamExt};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
    runtime::watcher::watch_object,
};
use loopguard_core::admission::Hook;
use parking_lot::RwLock;
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::error;

use super::{log::LogThrottle, tls};
use crate::k8s::{canary::webhook_configurations, errors::cause};

/// The wait after an error, and between two patches in case something keeps removing the path.
const RETRY: Duration = Duration::from_secs(1);

/// The paths of each hook, or `None` until its configuration has been read. They are looked up by
/// a keyed hash, so the time of an answer does not say how much of a guess was right.
#[derive(Default)]
pub struct HookPaths([RwLock<Option<HashSet<String>>>; Hook::ALL.len()]);

impl HookPaths {
    /// `/validate` and `/mutate`.
    pub fn fixed() -> Arc<Self> {
        let paths = Hook::ALL.map(|hook| HashSet::from([hook.path().to_owned()]));
        Arc::new(Self(paths.map(|paths| RwLock::new(Some(paths)))))
    }

    /// The paths that the webhook configurations called `name` have at any time.
    pub fn registered(client: &Client, name: &str) -> Arc<Self> {
        let paths = Arc::<Self>::default();
        for hook in Hook::ALL {
            let api = webhook_configurations(client, hook);
            tokio::spawn(Arc::clone(&paths).keep_following(hook, api, name.to_owned()));
        }
        paths
    }

    pub fn are_known(&self) -> bool {
        self.0.iter().all(|paths| paths.read().is_some())
    }

    pub fn hook_at(&self, path: &str) -> Option<Hook> {
        Hook::ALL.into_iter().find(|&hook| {
            self.0[hook as usize].read().as_ref().is_some_and(|paths| paths.contains(path))
        })
    }

    async fn keep_following(self: Arc<Self>, hook: Hook, api: Api<DynamicObject>, name: String) {
        let errors = LogThrottle::default();
        loop {
            if let Err(error) = self.follow(hook, &api, &name).await
                && errors.allows()
            {
                error!(hook = hook.name(), %error, "cannot read or set the webhook's path");
            }
            sleep(RETRY).await;
        }
    }

    /// Watches one configuration until an error. The last known paths stay in force after that.
    async fn follow(&self, hook: Hook, api: &Api<DynamicObject>, name: &str) -> Result<()> {
        let mut versions = watch_object(api.clone(), name).boxed();
        let mut next_patch = sleep(Duration::ZERO);
        while let Some(configuration) = versions.try_next().await? {
            let paths = configuration.iter().flat_map(webhooks).filter_map(path);
            *self.0[hook as usize].write() = Some(paths.map(String::from).collect());

            if let Some(configuration) = configuration
                && webhooks(&configuration).any(|webhook| path(webhook).is_none())
            {
                next_patch.await;
                next_patch = sleep(RETRY);
                fill_in_paths(hook, api, &configuration).await?;
            }
        }
        Ok(())
    }
}

/// The webhooks that call a Service.
fn webhooks(configuration: &DynamicObject) -> impl Iterator<Item = &Value> {
    let all = configuration.data["webhooks"].as_array().into_iter().flatten();
    all.filter(|webhook| webhook["clientConfig"]["service"].is_object())
}

fn path(webhook: &Value) -> Option<&str> {
    webhook["clientConfig"]["service"]["path"].as_str()
}

/// Leaves alone any path that someone has set, so that it never fights a GitOps tool.
async fn fill_in_paths(
    hook: Hook,
    api: &Api<DynamicObject>,
    configuration: &DynamicObject,
) -> Result<()> {
    let secret_path = format!("{}/{:032x}", hook.path(), tls::random_number());
    let entries = webhooks(configuration).map(|webhook| {
        let path = path(webhook).unwrap_or(&secret_path);
        json!({"name": webhook["name"], "clientConfig": {"service": {"path": path}}})
    });
    let patch = Patch::Strategic(json!({
        "metadata": {"resourceVersion": configuration.resource_version()},
        "webhooks": Value::from_iter(entries),
    }));
    let params = PatchParams { field_manager: Some("loopguard".into()), ..PatchParams::default() };
    match api.patch(&configuration.name_any(), &params, &patch).await {
        // Another replica was first, and the watch will bring its path.
        Err(kube::Error::Api(status)) if status.is_conflict() => Ok(()),
        Err(error) => Err(anyhow!(cause(&error))),
        Ok(_) => Ok(()),
    }
}
