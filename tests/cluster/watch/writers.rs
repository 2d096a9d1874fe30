//! The controllers that a watch is to name, and those that it is to leave alone.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::{
    task::JoinSet,
    time::{interval, sleep},
};

use super::*;

pub fn encoded(value: &str) -> String {
    BASE64_STANDARD.encode(value)
}

/// A status that is renewed every second, and a leader record that keeps changing hands.
pub async fn heartbeat_and_lock(cluster: &Cluster, account: &Account) -> [Controller; 2] {
    const LEADER: &str = "annotations.control-plane.alpha.kubernetes.io/leader";
    let edits = [
        ("status", 1000, Edit::renew("data.status")),
        ("lock", 250, Edit::cycle(LEADER, &["a", "b"])),
    ];
    for (name, _, edit) in &edits {
        cluster.admin().create("ops", name, edit).await;
    }
    edits.map(|(name, millis, edit)| account.control("ops", name, Wakes::Every(millis), edit))
}

/// Updates a ServiceAccount to what it is, for ever.
pub async fn send_no_ops(account: &Account, per_minute: u32) {
    let mut ticks = interval(Duration::from_secs(60) / per_minute);
    loop {
        account.patch(&path_in("ops", "serviceaccounts/idle"), json!({})).await;
        ticks.tick().await;
    }
}

pub async fn autoscaler_against_a_sync(
    cluster: &Cluster,
    autoscaler: &Account,
    gitops: &Account,
) -> (Syncer, Process) {
    let sync = gitops
        .sync("/apis/apps/v1/namespaces/ops/deployments", crate::kinds::deployment(1, PLANTED));
    until("the Deployment", async || sync.answers().applied > 0).await;
    cluster.kubectl(&["-nops", "autoscale", "deployment/web", "--min=3", "--max=5"]);
    let controllers = ["horizontal-pod-autoscaler-controller"];
    let period = ["--horizontal-pod-autoscaler-sync-period=500ms"];
    let manager = cluster.controller_manager(autoscaler, &controllers, &period);
    until("the autoscaler", async || sync.answers().applied > 1).await;
    (sync, manager)
}

/// Keeps a CA of its own in a webhook configuration. That has no rules, so it is never called.
pub fn inject(cluster: &Cluster, injector: &Account) -> Syncer {
    let bundle = encoded(&Authority::new(&injector.username).pem());
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "injected"},
        "webhooks": [{
            "name": "a.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": format!("{}/never", cluster.url()), "caBundle": bundle},
        }],
    });
    injector.sync(HOOKS, configuration)
}

/// `adder` puts a new keystore into a Secret, `owner` strips it, and `lister` lists all of 200
/// Secrets whenever one is written.
pub async fn keystore_fight(
    cluster: &Cluster,
    adder: &Account,
    owner: &Account,
    lister: &Account,
) -> JoinSet<()> {
    for name in (1..200).map(|n| format!("other-{n}")).chain(["a-tls".into()]) {
        let secret = json!({"metadata": {"name": name}, "data": {"tls.key": encoded(PLANTED)}});
        cluster.admin().post(&path_in("ops", "secrets?fieldManager=issuer"), secret).await;
    }
    let events = |account: &Account| {
        let config = watcher::Config::default().fields("metadata.name=a-tls");
        watcher(account.api::<Secret>("ops"), config).default_backoff().applied_objects().boxed()
    };
    let mut tasks = JoinSet::new();
    for (account, manager, adds) in [(adder, "keystore-operator", true), (owner, "issuer", false)] {
        let (account, mut events) = (account.clone(), events(account));
        let path = path_in("ops", &format!("secrets/a-tls?fieldManager={manager}"));
        tasks.spawn(async move {
            while let Some(Ok(secret)) = events.next().await {
                if secret.data.unwrap().contains_key("keystore.jks") != adds {
                    sleep(Duration::from_millis(60)).await;
                    let keystore =
                        adds.then(|| encoded(&format!("{PLANTED}{}", fastrand::u64(..))));
                    let patch = json!({"data": {"keystore.jks": keystore}});
                    // A block may reject it.
                    account.send("PATCH", &path, &patch).await.ok();
                }
            }
        });
    }
    let (lister, mut events) = (lister.clone(), events(lister).ready_chunks(100));
    tasks.spawn(async move {
        while events.next().await.is_some() {
            lister.get_text("/api/v1/secrets").await.unwrap();
        }
    });
    tasks
}
