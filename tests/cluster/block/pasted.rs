//! The commands that findings print, pasted into a shell.

use super::*;
use crate::watch::writers::{autoscaler_against_a_sync, inject, keystore_fight};

/// Pastes the first block that `watch` prints for `resource`.
async fn stop(cluster: &Cluster, resource: &str) -> String {
    stop_after(cluster, resource, &["watch", resource, "--for=15s"]).await
}

/// Pastes the first block that a run with `args` prints, and then watches. Gives the command.
async fn stop_after(cluster: &Cluster, resource: &str, args: &[&str]) -> String {
    // Samples are a matter of luck, so it may take several runs to name the accounts.
    let command = eventually_within(Duration::from_secs(300), "a block", async || {
        under(&loopguard(cluster, args).await, "Stop it now")
    })
    .await;
    cluster.paste(BINARY, &command).await;
    until("the writes to end", async || {
        let before = cluster.kubectl(&["get", resource, "-A", "-ojsonpath={..resourceVersion}"]);
        pause(2).await;
        cluster.kubectl(&["get", resource, "-A", "-ojsonpath={..resourceVersion}"]) == before
    })
    .await;
    let report = json_of(cluster, &["watch", resource, "--for=8s"]).await;
    assert_eq!(report["loops"], json!([]), "{command}");
    let blocks = list(&report["blocks"]);
    assert_has(blocks.last().unwrap()["refuses"].as_str().unwrap(), &[resource]);
    command
}

#[tokio::test]
async fn what_watch_prints_stops_two_controller_managers() {
    let cluster = &Cluster::start().await;
    let rivals = cluster.rivals().await;
    let verdict = "Found 1 loop, from blue:ca-publisher and green:ca-publisher.";
    let short = eventually_within(Duration::from_secs(300), "both accounts", async || {
        let said = loopguard(cluster, &["watch", "--for=15s"]).await;
        Some(said).filter(|said| said.starts_with(verdict))
    })
    .await;
    // Each of the two commands takes three lines to name the objects.
    let prose = Vec::from_iter(short.lines().filter(|line| !line.contains("/kube-root-ca.crt ")));
    assert_is_a_short_answer(&prose.join("\n"), verdict);
    let command = stop(cluster, "configmaps").await;
    assert_has(&command, &["default/kube-root-ca.crt", "--field data.ca.crt", "--for 24h"]);
    let is_green = command.contains("--writer green:ca-publisher");
    let [blocked, kept] = [is_green, !is_green].map(|green| &rivals[usize::from(green)]);
    let ca = "/api/v1/namespaces/default/configmaps/kube-root-ca.crt";
    assert_eq!(cluster.admin().get(ca).await.unwrap()["data"]["ca.crt"], kept.root_ca);
    blocked.account.edit("default", ROOT_CA, &Edit::set("labels.a", "b")).await.unwrap();

    let report = loopguard(cluster, &["watch", "configmaps", "--for=2s"]).await;
    let facts = [" s old: ", "Made by admin: fight-ca-crt", "has rejected", "expires in 23 h"];
    assert_has(&listed_blocks(cluster).await, &[&facts[..], &["no writeloops"]].concat());
    cluster.paste(BINARY, &under(&report, "Blocks in place").unwrap()).await;
    let change = json!({"data": {"ca.crt": "new"}});
    until("the block to be lifted", async || {
        refusal(&blocked.account, ca, &change).await.is_none()
    })
    .await;
}

#[tokio::test]
async fn what_is_printed_stops_an_autoscaler_a_secret_fight_and_two_injectors() {
    let rule = "{level: RequestResponse, resources: [{group: apps}, {resources: [configmaps]}]}";
    let cluster = &Cluster::audited(rule).await;
    let log = cluster.audit_log();
    let scan = |resource| ["scan", &log, "--resource", resource];
    let [a, b] = &cluster.accounts("ops", ["a", "b"]).await;
    let label = || json!({"metadata": {"labels": {"other": "write"}}});
    let others_pass = async |path| {
        assert_passes(a, path, label()).await;
        assert_passes(b, path, label()).await;
    };

    let fight = autoscaler_against_a_sync(cluster, a, b).await;
    let command = stop_after(cluster, "deployments.apps", &scan("deployments")).await;
    assert_has(&command, &["deployments.apps/web -n ops", "spec.replicas"]);
    others_pass("/apis/apps/v1/namespaces/ops/deployments/web").await;
    fight.0.answers();
    drop(fight);

    // Two renewals during a fight do not make their key a part of it.
    let maps = Vec::from_iter((0..9).map(|n| (["ops", "default"][n % 2], format!("map-{n}"))));
    for (namespace, name) in &maps {
        a.create(namespace, name, &Edit::nothing()).await;
    }
    for round in 0..8 {
        for (namespace, name) in &maps[..8] {
            a.edit(namespace, name, &Edit::set("data.k", "a")).await.unwrap();
            let mut undo = Edit::set("data.k", "b");
            if round == 5 && name.as_str() < "map-2" {
                undo = undo.and(Edit::renew("data.renewed"));
            }
            b.edit(namespace, name, &undo).await.unwrap();
        }
    }
    let command = stop_after(cluster, "configmaps", &scan("configmaps")).await;
    let in_ops = |name| format!("/api/v1/namespaces/ops/configmaps/{name}");
    assert!(!command.contains("renewed"), "{command}");
    assert_refused(b, &in_ops("map-6"), json!({"data": {"k": "new"}})).await;
    assert_passes(b, &in_ops("map-8"), json!({"data": {"k": "new"}})).await;

    let injectors = [a, b].map(|injector| inject(cluster, injector));
    let command =
        stop(cluster, "validatingwebhookconfigurations.admissionregistration.k8s.io").await;
    assert_has(&command, &["'webhooks[name=a.example.com].clientConfig.caBundle'"]);
    assert_eq!(injectors.iter().filter(|one| one.answers().refusals.is_empty()).count(), 1);
    others_pass("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/injected")
        .await;
    drop(injectors);

    let _fight = keystore_fight(cluster, a, b, a).await;
    assert_has(&stop(cluster, "secrets").await, &["--writer ops:b", "--field data.keystore.jks"]);
    let secret = "/api/v1/namespaces/ops/secrets/a-tls";
    assert_refused(b, secret, json!({"data": {"keystore.jks": null}})).await;
    assert_passes(b, secret, json!({"data": {"keystore.jks": null, "tls.key": "AAAA"}})).await;
    others_pass(secret).await;
}

#[tokio::test]
async fn explain_offers_a_block_and_a_scale_and_status_and_doctor_list_the_block() {
    let stage = Stage::reporting("shop", "audit", NO_RULES).await;
    let cluster = &stage.cluster;
    let mut web = deployment(2, "none");
    web["metadata"]["namespace"] = "shop".into();
    web["spec"]["template"]["spec"]["serviceAccountName"] = "b".into();
    cluster.apply(&web.to_string());
    let manager = cluster.controller_manager(cluster.admin(), &["deployment", "replicaset"], &[]);
    until("two pods", async || {
        cluster.admin().items("/api/v1/namespaces/shop/pods").await.len() == 2
    })
    .await;
    drop(manager);
    let _sides = [(&stage.a, 10, "a"), (&stage.b, 500, "b")].map(|(who, millis, value)| {
        stage.control(who, Wakes::After(millis), Edit::set("data.k", value))
    });
    let found = eventually("a WriteLoop", async || cluster.writeloops().await.pop()).await;
    let explained =
        loopguard(cluster, &["explain", text(&found["name"]), "--context", "testbed"]).await;
    assert_has(&explained, &["let shop:a win", "let shop:b win", "--context testbed"]);

    for (words, replicas) in [("Or stop all that Deployment web does", 0), ("bring it back", 2)] {
        cluster.paste(BINARY, &under(&explained, words).expect(&explained)).await;
        let web = cluster.admin().get("/apis/apps/v1/namespaces/shop/deployments/web").await;
        assert_eq!(web.unwrap()["spec"]["replicas"], replicas);
    }
    cluster.paste(BINARY, &under(&explained, "Stop it now").unwrap()).await;
    assert_refused(&stage.b, &format!("{MAPS}/{NAME}"), json!({"data": {"k": "new"}})).await;

    let viewer = cluster.plain_account("shop", "viewer").await;
    let as_viewer =
        async |args: &[&str]| printed(cluster, &[args, &[&viewer.flag()]].concat()).await;
    let bind = async |kind, role| {
        let flags = format!("-nshop --clusterrole={role} --serviceaccount=shop:viewer");
        cluster.paste(BINARY, &format!("kubectl create {kind} viewer {flags}")).await;
    };
    bind("rolebinding", "cluster-admin").await;
    until("a tenant's list", async || {
        as_viewer(&["status", "-nshop"]).await.contains("Blocks are not shown: you may not list")
    })
    .await;
    cluster.apply_shipped("roles.yaml");
    bind("clusterrolebinding", "loopguard-viewer").await;
    until("the role", async || as_viewer(&["status"]).await.contains("Blocks in place")).await;
    for command in ["status", "doctor"] {
        let listed = ["loopguard-k-", " old: shop:b may not change data.k", "kubectl delete"];
        assert_has(&as_viewer(&[command]).await, &listed);
    }
}
