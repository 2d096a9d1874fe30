//! `scan` on logs that the real API server recorded.

mod lists;
mod loops;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use axum::http::Request;
use futures::{Stream, StreamExt};

use crate::stage::*;

fn at_level(level: &str) -> Options {
    let resources = "[{resources: [configmaps, secrets]}, {group: coordination.k8s.io}]";
    Options::audited(&format!("{{level: {level}, resources: {resources}}}"))
}

/// With the audit policy that `scan` prints.
pub fn as_advised() -> Options {
    let policy = stdout(Command::new(BINARY).args(["scan", "--print-audit-policy"]));
    Options { audit_policy: Some(policy), ..Options::default() }
}

/// What the level `Metadata` would have logged, as on most managed clusters.
pub fn log_without_bodies(cluster: &Cluster) -> PathBuf {
    let lines = cluster.audit_events().into_iter().map(|mut event| {
        event.as_object_mut().unwrap().retain(|key, _| !key.ends_with("Object"));
        format!("{event}\n")
    });
    cluster.scratch().write("metadata.log", lines.collect::<String>())
}

/// A watch of a resource in all namespaces, from now on.
async fn changes(cluster: &Cluster, who: &Account, resource: &str) -> impl Stream + use<> {
    let path =
        format!("/api/v1/{resource}?watch=true&resourceVersion={}", cluster.revision().await);
    let request = Request::get(path).body(Vec::new()).unwrap();
    who.client.request_events::<Value>(request).await.unwrap().map(Result::unwrap).boxed()
}

/// The report as JSON and as text.
pub fn scan(log: impl AsRef<Path>) -> (Value, String) {
    let [json, text] = ["-ojson", "-otext"].map(|format| {
        stdout(Command::new(BINARY).args(["scan", "--details", format]).arg(log.as_ref()))
    });
    (serde_json::from_str(&json).unwrap(), text)
}

#[tokio::test]
async fn the_controller_managers_are_named_with_and_without_bodies() {
    for (options, has_bodies) in
        [(at_level("Metadata"), false), (at_level("RequestResponse"), true), (as_advised(), true)]
    {
        let cluster = Cluster::start_with(options).await;
        let rivals = cluster.rivals().await;
        let start = cluster.revision().await;
        // The rate limit applies after 10 s. At 20 requests a second each, the two managers need
        // at least 16 s for these writes.
        until("the fight", async || cluster.revision().await > start + 700).await;
        let (report, text) = scan(cluster.audit_log());
        let [found] = list(&report["loops"]) else { panic!("{text}") };
        assert_eq!(users(found), ["blue:ca-publisher", "green:ca-publisher"]);
        assert_json(found, &json!({"shape": "fight", "suspected": !has_bodies}));
        let is_known = found["fields"][0] == "data.ca.crt" && found["totals"]["wouldRefuse"] != 0;
        assert_eq!(is_known, has_bodies, "{found}");
        let hears_it = |reader: &Value| reader["hears"][0] == found["name"];
        assert!(list(&report["readers"]).iter().all(hears_it), "{text}");
        assert!(!format!("{report}{text}").contains(rivals[0].root_ca.lines().nth(1).unwrap()));
    }
}

#[tokio::test]
async fn a_lister_a_watcher_a_burst_and_a_lost_lease_each_name_their_culprit() {
    let cluster = Cluster::start_with(at_level("Metadata")).await;
    let names = ["lister", "watcher", "upgrader", "leader"];
    let [lister, watcher, upgrader, leader] = cluster.accounts("ops", names).await;

    let mut events = changes(&cluster, &lister, "secrets").await;
    for n in 0..25 {
        let secret = json!({"metadata": {"name": format!("tls-{n}")}});
        cluster.admin().post(&path_in("ops", "secrets"), secret).await;
        events.next().await.unwrap();
        lister.items("/api/v1/secrets").await;
    }

    let maps = changes(&cluster, &watcher, "configmaps").await;
    let large = Edit::set("data.blob", &"x".repeat(100_000));
    let upgrade = futures::stream::iter(0..500).for_each_concurrent(4, async |n| {
        upgrader.create("ops", &format!("large-{n}"), &large).await;
        let path = path_in("ops", &format!("configmaps/large-{n}"));
        upgrader.patch(&path, json!({"data": {"blob": "small"}})).await;
    });
    tokio::join!(upgrade, maps.take(1000).count());

    let leases = "/apis/coordination.k8s.io/v1/namespaces/ops/leases";
    let lease = leader.post(leases, json!({"metadata": {"name": "operator"}})).await;
    let only_pods = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    cluster.grant(&leader, only_pods).await;
    let path = format!("{leases}/operator");
    until("a renewal to fail", async || leader.send("PUT", &path, &lease).await.is_err()).await;
    until("the log", async || scan(cluster.audit_log()).0["leases"].to_string().contains("403"))
        .await;

    let (report, text) = scan(cluster.audit_log());
    assert!(text.starts_with("Found 1 list storm, from ops:lister."), "{text}");
    assert_has(&text, &["\n\nlist storm\nops:lister listed secrets"]);
    assert_eq!(report["loops"], json!([]));
    assert_eq!(report["readers"][1]["user"], watcher.username);
    assert!(report["readers"][1]["writesHeard"].as_u64() >= Some(1000));
    assert_json(&report, &json!({"bursts/0/user": upgrader.username, "bursts/0/objects": 500}));
    assert_has(&text, &["ops/operator", "ops:leader"]);
    let output = run(&cluster, &["scan", "--fail-on-findings", &cluster.audit_log()]).await;
    assert_eq!(output.status.code(), Some(3));
}

/// Rewrites the sample that the README scans.
#[tokio::test]
#[ignore = "changes a file in the source tree"]
async fn record_the_sample() {
    let rule = "{level: Metadata, userGroups: ['system:serviceaccounts'], \
        omitStages: [RequestReceived], resources: [{resources: [configmaps, secrets]}]}";
    let cluster = Cluster::audited(rule).await;
    let lister = cluster.account("certs", "cert-operator").await;
    let _rivals = cluster.rivals().await;
    let batches = changes(&cluster, &lister, "configmaps").await.chunks(25).take(24);
    batches.for_each(async |_| drop(lister.items("/api/v1/configmaps").await)).await;
    let zipped = Command::new("gzip").arg("-9nc").arg(cluster.audit_log()).output().unwrap().stdout;
    std::fs::write(format!("{ROOT}/examples/audit.log.gz"), zipped).unwrap();
    assert_has(&scan(cluster.audit_log()).1, &["list storm", "suspected fight"]);
}
