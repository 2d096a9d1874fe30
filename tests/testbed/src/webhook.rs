//! Registering a server on loopback as an admission webhook.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    core::v1::ServiceAccount,
};
use kube::{
    Api,
    api::{DeleteParams, PostParams},
};
use serde_json::{Value, json};

use crate::{Cluster, cluster::put, parse, until};

/// Where the API server sends its reviews. The server's certificate must come from
/// [`Cluster::authority`].
#[derive(Clone)]
pub struct Webhook {
    /// Registering a name again replaces its configurations.
    pub name: String,
    pub mutate: Option<String>,
    pub validate: Option<String>,
    /// Only this namespace's objects.
    pub namespace: Option<String>,
    /// The rules of both hooks, in place of one for ConfigMaps and Secrets.
    pub rules: Option<Value>,
    /// A CEL expression that picks the requests.
    pub condition: Option<String>,
    /// Unlike an install, a test fails closed by default, so that a broken hook cannot pass.
    pub fail_open: bool,
}

impl Webhook {
    /// Both hooks of the server at `base`, for every namespace.
    pub fn at(base: &str) -> Self {
        Self {
            name: "loopguard".into(),
            mutate: Some(format!("{base}/mutate")),
            validate: Some(format!("{base}/validate")),
            namespace: None,
            rules: None,
            condition: None,
            fail_open: false,
        }
    }

    /// For one namespace only, under a name of its own.
    pub fn only_in(mut self, namespace: &str) -> Self {
        self.name = namespace.into();
        self.namespace = Some(namespace.into());
        self
    }
}

impl Cluster {
    /// Registers a webhook, and waits until the API server calls it.
    pub async fn register(&self, webhook: &Webhook) {
        let mutating = Api::<MutatingWebhookConfiguration>::all(self.client());
        let validating = Api::<ValidatingWebhookConfiguration>::all(self.client());
        let delete = DeleteParams::default();
        if let Some(url) = &webhook.mutate {
            let (configuration, sentinel) = self.configuration(webhook, "mutate", url);
            put(&mutating, configuration).await;
            self.meet(&sentinel).await;
        } else {
            let deleted = mutating.delete_opt(&webhook.name, &delete).await;
            deleted.expect("remove the mutating hook");
        }
        if let Some(url) = &webhook.validate {
            let (configuration, sentinel) = self.configuration(webhook, "validate", url);
            put(&validating, configuration).await;
            self.meet(&sentinel).await;
        } else {
            let deleted = validating.delete_opt(&webhook.name, &delete).await;
            deleted.expect("remove the validating hook");
        }
    }

    /// Nothing tells when the API server has loaded a configuration. So each one carries a
    /// sentinel: a second webhook that always fails, for one label that only [`Self::meet`] uses.
    fn configuration(&self, webhook: &Webhook, hook: &str, url: &str) -> (Value, String) {
        let sentinel = format!("sentinel-{:x}", fastrand::u64(..));
        let entry = |name: String, url: &str, resources: &[&str], on_failure: &str| {
            json!({
                "name": name,
                "clientConfig": {
                    "url": url,
                    "caBundle": BASE64_STANDARD.encode(self.authority().pem()),
                },
                "rules": [{
                    "apiGroups": [""],
                    "apiVersions": ["v1"],
                    "resources": resources,
                    "operations": ["CREATE", "UPDATE", "DELETE"],
                }],
                "admissionReviewVersions": ["v1"],
                "sideEffects": "NoneOnDryRun",
                "failurePolicy": on_failure,
                "timeoutSeconds": 30,
            })
        };

        let on_failure = if webhook.fail_open { "Ignore" } else { "Fail" };
        let name = format!("{hook}.loopguard.dev");
        let mut real = entry(name, url, &["configmaps", "secrets"], on_failure);
        if let Some(rules) = &webhook.rules {
            real["rules"] = rules.clone();
        }
        if let Some(namespace) = &webhook.namespace {
            real["namespaceSelector"] =
                json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
        }
        if let Some(expression) = &webhook.condition {
            real["matchConditions"] = json!([{"name": "share", "expression": expression}]);
        }
        let nowhere = format!("{}/no-such-webhook", self.url());
        let name = format!("{sentinel}.testbed.invalid");
        let mut failing = entry(name, &nowhere, &["serviceaccounts"], "Fail");
        failing["objectSelector"] = json!({"matchLabels": {"sentinel": sentinel}});

        let configuration =
            json!({"metadata": {"name": webhook.name}, "webhooks": [real, failing]});
        (configuration, sentinel)
    }

    async fn meet(&self, sentinel: &str) {
        let accounts = self.admin().api::<ServiceAccount>("default");
        let object =
            parse(json!({"metadata": {"name": "probe", "labels": {"sentinel": sentinel}}}));
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        until("the API server to load the webhook", async || {
            let outcome = accounts.create(&dry_run, &object).await;
            outcome.is_err_and(|error| error.to_string().contains(sentinel))
        })
        .await;
    }
}
