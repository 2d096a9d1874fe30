//! Kinds other than ConfigMaps and Secrets, with the real kube-controller-manager writing them.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};

use crate::{render::charted_rules, stage::*};

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/shop/deployments";

/// A cluster whose guard enforces, and is sent what the chart sends for these `resources`.
async fn guarded(resources: &str) -> (Cluster, Replica) {
    let cluster = Cluster::start().await;
    let serve = reporting_to(&cluster, "enforce", IMPATIENT).await;
    let guard = serve.arg("--log-level=trace").start(&cluster).await;
    let rules = Some(charted_rules(resources));
    cluster.register(&Webhook { rules, mutate: None, ..guard.webhook() }).await;
    (cluster, guard)
}

pub fn deployment(replicas: u32, password: &str) -> Value {
    let labels = json!({"app": "web"});
    let env = json!([{"name": "MODE", "value": "live"}, {"name": "PASSWORD", "value": password}]);
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [{"name": "app", "image": "app:0", "env": env}]},
            },
        },
    })
}

/// Waits for the WriteLoop of `resource`, which must be a fight of `writers` over `field` alone.
/// Gives its name.
async fn fight(cluster: &Cluster, resource: &str, field: &str, writers: [&str; 2]) -> String {
    let found = eventually(&format!("a loop on {resource}"), async || {
        cluster.writeloops().await.into_iter().find(|found| found["resource"] == resource)
    })
    .await;
    assert_json(&found, &json!({"shape": "fight", "fields": [field]}));
    let mut users = users(&found);
    users.sort_unstable();
    assert_eq!(users, writers);
    found["name"].as_str().unwrap().into()
}

/// Waits for an Event of `namespace` with this `reason`, about an object of this `kind`.
async fn event(cluster: &Cluster, namespace: &str, kind: &str, reason: &str) -> Value {
    eventually(&format!("the Event {reason} on a {kind}"), async || {
        let events = cluster.events(namespace).await;
        let mut events = events.into_iter();
        events.find(|event| event["reason"] == reason && event["involvedObject"]["kind"] == kind)
    })
    .await
}

#[tokio::test]
async fn the_autoscaler_against_a_sync_is_reported_and_stopped_for_either_keeper() {
    let (cluster, guard) = guarded("deployments.apps").await;
    let [autoscaler, gitops] = cluster.accounts("shop", ["autoscaler", "sync"]).await;
    let sync = gitops.sync(DEPLOYMENTS, deployment(1, "none"));
    until("the Deployment", async || sync.answers().applied > 0).await;
    cluster.kubectl(&["-nshop", "autoscale", "deployment/web", "--min=3", "--max=5"]);
    let manager = cluster.controller_manager(
        &autoscaler,
        &["horizontal-pod-autoscaler-controller"],
        &["--horizontal-pod-autoscaler-sync-period=250ms"],
    );
    let web = async || gitops.api::<Deployment>("shop").get("web").await.unwrap();
    let writes = async || web().await.metadata.generation.unwrap();

    let writers = ["shop:autoscaler", "shop:sync"];
    let name = fight(&cluster, "deployments.apps", "spec.replicas", writers).await;
    // Twice the undos at which a fight over a ConfigMap is rejected.
    until("forty writes", async || writes().await > 40).await;
    assert_eq!(guard.loops().await[0]["totals"]["refused"], 0);
    assert_eq!(sync.answers().refusals, [""; 0]);
    assert!(!web().await.annotations().contains_key(ANNOTATION));

    let assert_rests_at = async |replicas| {
        let before = writes().await;
        pause(4).await;
        let stored = writes().await - before;
        assert!(stored <= 4, "{stored} writes are more than two probes and their answers");
        until("the keeper's value", async || web().await.spec.unwrap().replicas == Some(replicas))
            .await;
    };
    loopguard(&cluster, &["keep", &name, "shop:sync"]).await;
    // Its Events would do, but client-go drops those of a source that has sent 25.
    until("the autoscaler to be refused", async || manager.log().contains(&name)).await;
    assert_rests_at(1).await;
    assert_eq!(sync.answers().refusals, [""; 0], "the keeper is never refused");

    loopguard(&cluster, &["keep", &name, "shop:autoscaler"]).await;
    until("the sync to be refused", async || !sync.answers().refusals.is_empty()).await;
    assert_rests_at(3).await;
    assert_has(&sync.answers().refusals[0], &[&name, "spec.replicas"]);
    assert!(!web().await.annotations().contains_key(ANNOTATION));
    assert_eq!(cluster.writeloops().await.len(), 1);
}

#[tokio::test]
async fn fights_over_an_aggregated_role_and_a_definitions_ca_bundle_are_reported() {
    const ROLES: &str = "clusterroles.rbac.authorization.k8s.io";
    const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";
    let (cluster, guard) = guarded(&format!("{ROLES},{DEFINITIONS}")).await;
    let account = async |name| cluster.account("ops", name).await;

    cluster.kubectl(&["create", "clusterrole", "part", "--verb=get", "--resource=pods"]);
    cluster.kubectl(&["label", "clusterrole", "part", "part-of=whole"]);
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "whole"},
        "aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"part-of": "whole"}}]},
        "rules": [],
    });
    let aggregator = account("aggregator").await;
    let _manager =
        cluster.controller_manager(&aggregator, &["clusterrole-aggregation-controller"], &[]);
    let sync = account("sync").await.sync("/apis/rbac.authorization.k8s.io/v1/clusterroles", role);
    let name = fight(&cluster, ROLES, "rules", ["ops:aggregator", "ops:sync"]).await;
    let found = event(&cluster, "default", "ClusterRole", "WriteLoopFound").await;
    assert_eq!(found["involvedObject"]["apiVersion"], "rbac.authorization.k8s.io/v1");
    assert_has(&cluster.kubectl(&["events", "--for=clusterrole/whole"]), &[&name]);
    assert_eq!(sync.answers().refusals, [""; 0]);
    drop(sync);

    let inject = |injector: Account| {
        let bundle = BASE64_STANDARD.encode(Authority::new(&injector.username).pem());
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        // With one version there is nothing to convert, so the URL is never called.
        let client = json!({"url": format!("{}/convert", guard.url), "caBundle": bundle});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "widgets.example.com"},
            "spec": {
                "group": "example.com",
                "scope": "Namespaced",
                "names": {"kind": "Widget", "plural": "widgets"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
                "conversion": {
                    "strategy": "Webhook",
                    "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client},
                },
            },
        });
        injector.sync("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    };
    let injectors = [account("blue").await, account("green").await].map(inject);
    let field = "spec.conversion.webhook.clientConfig.caBundle";
    fight(&cluster, DEFINITIONS, field, ["ops:blue", "ops:green"]).await;
    assert!(injectors.iter().all(|injector| injector.answers().refusals.is_empty()));
    assert_eq!(cluster.writeloops().await.len(), 2);
}

#[tokio::test]
async fn a_planted_value_in_a_deployments_env_is_found_nowhere() {
    const FIELD: &str = "spec.template.spec.containers[name=app].env[name=PASSWORD].value";
    const PLANTED: &str = "planted-value";
    let (cluster, guard) = guarded("deployments.apps").await;
    let [a, b] = cluster
        .accounts("shop", ["a", "b"])
        .await
        .map(|who| who.sync(DEPLOYMENTS, deployment(1, &format!("{PLANTED}-of-{}", who.username))));
    let name = fight(&cluster, "deployments.apps", FIELD, ["shop:a", "shop:b"]).await;
    until("a warning", async || !b.answers().warnings.is_empty()).await;
    loopguard(&cluster, &["keep", &name, "shop:a"]).await;
    until("a refusal", async || !b.answers().refusals.is_empty()).await;
    event(&cluster, "shop", "Deployment", "WriteLoopRefused").await;
    assert_has(&cluster.kubectl(&["-nshop", "get", "deployment/web", "-ojson"]), &[PLANTED]);

    let naming_the_field = [
        [a.answers().warnings, b.answers().warnings].concat().concat(),
        b.answers().refusals.concat(),
        guard.page("/loops").await,
        cluster.kubectl(&["get", "writeloops", "-ojson"]),
        cluster.kubectl(&["get", "events", "-A", "-ojson"]),
        loopguard(&cluster, &["explain", &name]).await,
        loopguard(&cluster, &["status", "-ojson"]).await,
        guard.process.log(),
    ];
    naming_the_field.iter().for_each(|said| assert_has(said, &[FIELD]));
    let others = [guard.page("/metrics").await, guard.page("/top").await];
    for said in naming_the_field.iter().chain(&others) {
        assert!(!said.contains(PLANTED), "{said}");
    }
}

/// Stands in for a kubelet, making each Pod ready, until the Deployment has rolled out.
async fn roll_out(kubelet: &Account, namespace: &str) {
    let pods = kubelet.api::<Pod>(namespace);
    let ready = Patch::Merge(json!({"status": {
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": "True"}],
    }}));
    until("the rollout", async || {
        // A kubelet lists only the pods of its own node. These have none.
        let own = kube::api::ListParams::default().fields("spec.nodeName=");
        for pod in pods.list(&own).await.unwrap() {
            if pod.status.as_ref().is_none_or(|status| status.conditions.is_none()) {
                // The Pod may have been deleted since the list.
                let _ = pods.patch_status(&pod.name_any(), &PatchParams::default(), &ready).await;
            }
        }
        let web = kubelet.api::<Deployment>(namespace).get("web").await.unwrap();
        let (wanted, status) = (web.spec.unwrap().replicas, web.status.unwrap_or_default());
        status.observed_generation == web.metadata.generation
            && [status.replicas, status.updated_replicas, status.ready_replicas] == [wanted; 3]
    })
    .await;
}

#[tokio::test]
async fn a_log_of_rollouts_and_scalings_accuses_nobody() {
    let cluster =
        Cluster::audited("{level: RequestResponse, namespaces: [bodies]}, {level: Metadata}").await;
    // As in a real cluster, each controller writes under an account of its own.
    let _manager = cluster.controller_manager(
        cluster.admin(),
        &["deployment-controller", "replicaset-controller"],
        &["--use-service-account-credentials"],
    );
    let [kubelet, release, scaler] =
        cluster.accounts("ops", ["kubelet", "release", "scaler"]).await;

    let live = async |namespace| {
        cluster.namespace(namespace).await;
        let (deployments, params) = (release.api::<Deployment>(namespace), PatchParams::default());
        let web = parse(deployment(3, "none"));
        deployments.create(&Default::default(), &web).await.unwrap();
        roll_out(&kubelet, namespace).await;
        // The third release is a rollback.
        for (image, replicas) in [("app:1", 5), ("app:2", 2), ("app:1", 5), ("app:3", 3)] {
            let pod = json!({"spec": {"containers": [{"name": "app", "image": image}]}});
            let patch = Patch::Strategic(json!({"spec": {"template": pod}}));
            deployments.patch("web", &params, &patch).await.unwrap();
            roll_out(&kubelet, namespace).await;
            let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
            scaler.api::<Deployment>(namespace).patch_scale("web", &params, &patch).await.unwrap();
            roll_out(&kubelet, namespace).await;
        }
    };
    tokio::join!(live("bodies"), live("metadata"));

    let log = cluster.audit_log();
    for namespace in ["bodies", "metadata"] {
        let scan = ["scan", "-ojson", "-n", namespace, &log];
        let report: Value = serde_json::from_str(&loopguard(&cluster, &scan).await).unwrap();
        assert_eq!(report["loops"], json!([]), "{namespace}");
        assert!(report["log"]["writes"].as_u64() > Some(100), "{}", report["log"]);
        assert_has(
            &report["writers"].to_string(),
            &["deployment-controller", "replicaset-controller", "ops:release", "ops:scaler"],
        );
        let without_body = report["log"]["updatesWithoutBody"].as_u64().unwrap();
        assert_eq!(without_body > 50, namespace == "metadata", "{}", report["log"]);
        loopguard(&cluster, &[&scan[..], &["--fail-on-findings"]].concat()).await;
    }
}
