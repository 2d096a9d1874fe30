//! Loops that roll pods under the real Deployment controller, as each of the three commands sees
//! them.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};

use super::*;
use crate::{kinds::deployment, render::charted_rules};

fn by(account: &Account) -> PatchParams {
    let field_manager = account.username.rsplit(':').next().map(Into::into);
    PatchParams { field_manager, ..PatchParams::default() }
}

/// Creates a Deployment that mounts the ConfigMap or Secret of this `volume`.
async fn deploy(cluster: &Cluster, name: &str, mut volume: Value) {
    let mut object = deployment(1, PLANTED);
    volume["name"] = "settings".into();
    object["metadata"]["name"] = name.into();
    object["spec"]["selector"]["matchLabels"]["app"] = name.into();
    object["spec"]["template"]["metadata"]["labels"]["app"] = name.into();
    object["spec"]["template"]["spec"]["volumes"] = json!([volume]);
    cluster.admin().post("/apis/apps/v1/namespaces/shop/deployments", object).await;
}

async fn roll(account: &Account, name: &str, template: Value) {
    let patch = Patch::Strategic(json!({"spec": {"template": template}}));
    account.api::<Deployment>("shop").patch(name, &by(account), &patch).await.unwrap();
}

/// Each finding as its shape, and the object and the evidence of each step. Sorted.
fn chains(loops: &[Value]) -> Vec<String> {
    let line = |found: &Value| {
        let causes = found["chain"]["causes"].as_array().into_iter().flatten();
        let causes = causes.map(|it| format!("{} ({}) > ", it["object"]["name"], it["evidence"]));
        let workload = &found["sampleObjects"][0]["name"];
        format!("{}: {}{workload}", found["shape"], causes.collect::<String>()).replace('"', "")
    };
    let mut all = Vec::from_iter(loops.iter().map(line));
    all.sort();
    all
}

#[tokio::test]
async fn three_chains_are_told_and_releases_and_restarts_are_not() {
    let rules =
        "{level: RequestResponse, namespaces: [shop], verbs: [create, update, patch, delete]}";
    let cluster = Cluster::audited(rules).await;
    cluster.namespace("shop").await;
    let names = ["restarter", "console", "issuer", "reloader", "pipeline"];
    let [restarter, console, issuer, reloader, pipeline] = &cluster.accounts("ops", names).await;
    let _manager = cluster.controller_manager(
        cluster.admin(),
        &["deployment-controller", "replicaset-controller", "serviceaccount-controller"],
        &["--use-service-account-credentials"],
    );
    let guard = reporting_to(&cluster, "enforce", NO_RULES).await.start(&cluster).await;
    let rules = Some(charted_rules("configmaps,secrets,deployments.apps"));
    cluster.register(&Webhook { rules, mutate: None, ..guard.webhook() }).await;

    cluster.kubectl(&["-nshop", "create", "configmap", "plugins"]);
    cluster.kubectl(&["-nshop", "create", "secret", "generic", "tls"]);
    deploy(&cluster, "console", json!({"configMap": {"name": "plugins"}})).await;
    deploy(&cluster, "site", json!({"secret": {"secretName": "tls"}})).await;
    for name in ["restarted", "shipped", "by-hand"] {
        deploy(&cluster, name, json!({"emptyDir": {}})).await;
    }
    let revision = async |name| {
        let stored = pipeline.api::<Deployment>("shop").get(name).await.unwrap();
        stored.annotations().get("deployment.kubernetes.io/revision").cloned()
    };
    until("the controller", async || revision("by-hand").await.is_some()).await;

    let watching = Watching::start(&cluster, cluster.admin(), &["--for=10m", "-ojson"]).await;
    let args = ["--expect-quiet", "-nshop", "--settle=0s", "--for=10m", "-ojson"];
    let quiet = Watching::start(&cluster, cluster.admin(), &args).await;
    let annotated = |key: &str, value: String| json!({"metadata": {"annotations": {key: value}}});
    let container = |mut rest: Value| {
        rest["name"] = "app".into();
        json!({"spec": {"containers": [rest]}})
    };
    for round in 1..=4 {
        roll(restarter, "restarted", annotated("at", format!("2026-01-01T00:00:0{round}Z"))).await;

        let order = Patch::Merge(json!({"data": {"list": (["a\nb\n", "b\na\n"][round % 2])}}));
        let stored = console.api::<ConfigMap>("shop").patch("plugins", &by(console), &order).await;
        let version = stored.unwrap().resource_version().unwrap();
        roll(console, "console", annotated("version", version)).await;

        let issued = Patch::Merge(json!({"stringData": {"tls.crt": format!("{PLANTED}-{round}")}}));
        issuer.api::<Secret>("shop").patch("tls", &by(issuer), &issued).await.unwrap();
        let env = json!([{"name": "TLS_HASH", "value": format!("{PLANTED}-{round}")}]);
        roll(reloader, "site", container(json!({"env": env}))).await;

        roll(pipeline, "shipped", container(json!({"image": format!("app:{round}")}))).await;
        cluster.kubectl(&["-nshop", "rollout", "restart", "deployment/by-hand"]);
        pause(3).await;
    }
    until("the last rollout", async || revision("site").await.as_deref() == Some("5")).await;

    let expected = [
        "rollout: plugins (version) > console",
        "rollout: restarted",
        "rollout: tls (name) > site",
    ];
    let watched = watching.stop().await;
    assert_eq!(chains(list(&watched["loops"])), expected, "{watched:#}");
    assert_eq!(watched["log"]["unseen"], json!([]));

    quiet.0.signal(Signal::TERM);
    let unsettled = quiet.ends_with(3, &["restarter", "reloader", "console", "issuer"]).await;
    assert!(!unsettled.contains("kube-controller-manager"), "{unsettled}");

    let log = cluster.audit_log();
    let scan = async |format| loopguard(&cluster, &["scan", format, &log]).await;
    let scanned: Value = serde_json::from_str(&scan("-ojson").await).unwrap();
    assert_eq!(chains(list(&scanned["loops"])), expected, "{scanned:#}");
    assert_has(&scan("-ohtml").await, &["<figure class=\"chain\"", "<strong>secret shop/tls<"]);

    until("three rows", async || chains(&cluster.writeloops().await) == expected).await;
    let rows = cluster.writeloops().await;
    let row = rows.iter().find(|row| row["sampleObjects"][0]["name"] == "console").unwrap();
    assert_json(row, &json!({"chain/rollouts": 4, "action": "reported"}));
    let name = row["name"].as_str().unwrap();
    let explained = loopguard(&cluster, &["explain", name]).await;
    let story = ["deployment shop/console has rolled 4 times", "Fix: in ops:console, sort"];
    assert_has(&explained, &story);
    loopguard(&cluster, &["allow", name]).await;
    until("the decision", async || {
        let loops = guard.loops().await;
        loops.iter().any(|found| found["name"] == name && found["action"] == "allowed")
    })
    .await;
    for said in [watched.to_string(), scanned.to_string(), json!(rows).to_string()] {
        assert!(!said.contains(PLANTED), "{said}");
    }
}
