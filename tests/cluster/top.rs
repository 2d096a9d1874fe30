//! `loopguard top`, with a guard and without.

use crate::stage::*;

/// Waits for two frames of a `top -w` that show `part`.
async fn refreshes(cluster: &Cluster, args: &[&str], part: &str) -> Process {
    let log = cluster.scratch().join(&format!("top-{:x}.log", fastrand::u64(..)));
    let mut top = Process::spawn(cluster.command(BINARY).args(["top", "-w"]).args(args), &log);
    until("two frames", async || {
        top.assert_running();
        top.log().matches(part).count() >= 2
    })
    .await;
    top
}

#[tokio::test]
async fn top_shows_one_namespace_again_and_again_with_a_guard_or_none() {
    let (cluster, mut writers) = (&Cluster::start().await, Vec::new());
    for namespace in ["shop", "other"] {
        let (account, edit) = (cluster.account(namespace, "a").await, Edit::renew("data.k"));
        account.create(namespace, "busy", &edit).await;
        writers.push(account.control(namespace, "busy", Wakes::Every(300), edit));
    }
    let (once, live) =
        tokio::join!(json_of(cluster, &["top"]), refreshes(cluster, &["-nshop"], "shop/busy"));

    let rows = list(&once["objects"]).iter().filter(|row| row["name"] == "busy");
    assert_eq!(rows.filter(|row| row["writes"].as_u64() > Some(2)).count(), 2, "{once:#}");
    assert_has(&live.log(), &["Found no guard", "configmaps in shop"]);
    assert!(!live.log().contains("other/busy"), "{}", live.log());
    assert_has(&failure(cluster, &["top", "-nabsent"]).await, &["no namespace absent"]);

    let mut guard = Serve::new(BINARY, "audit").start(cluster).await;
    cluster.register(&guard.webhook()).await;
    assert_has(&failure(cluster, &["top"]).await, &["no pod labelled", "namespace loopguard"]);
    let url = guard.admin_url.clone();
    let mut live = refreshes(cluster, &["-nshop", &url], "shop/busy").await;
    assert!(!live.log().contains("other"), "{}", live.log());
    assert_has(&loopguard(cluster, &["top", &url]).await, &["other/busy"]);
    assert_has(&loopguard(cluster, &["top", "-nidle", &url]).await, &["None of the busiest"]);
    guard.process.kill();
    until("another try", async || live.log().contains("Trying again: cannot read /top")).await;
    live.assert_running();
}
