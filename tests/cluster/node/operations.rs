//! What happens to a running install: new files in its volumes, and pods that come and go.

use super::site::{Pod, Site, say, total};
use crate::{
    install::{failed_open, healthy, steady_writers, stored_without_failure},
    stage::*,
};

pub async fn top_finds_the_replicas(site: &Site) {
    let cluster = site.cluster();
    let pods = site.ready_pods(2).await;
    let writer = cluster.account("shop", "counted").await;
    writer.create("shop", "counted", &Edit::nothing()).await;
    let writing = writer.control("shop", "counted", Wakes::Every(50), Edit::renew("data.k"));
    site.each_gives(&pods, "allowed").await;
    drop(writing);

    until("top to show the leader's count", async || {
        let top = json_of(cluster, &["top"]).await;
        let row = list(&top["writers"]).iter().find(|row| row["user"] == writer.username);
        let shown = row.unwrap()["writes"].as_f64();
        shown == Some(total(&pods, "loopguard_writer_writes_total", &["shop:counted"]).await)
    })
    .await;
    assert_eq!(total(&pods, "loopguard_decider", &[]).await, 1.0);
    assert!(total(&pods, "loopguard_reviews_total", &["passed-on"]).await > 0.0);
    assert_has(&loopguard(cluster, &["doctor"]).await, &[&pods[0].name, &pods[1].name]);
    say("one pod decides for both, doctor names both, and top shows the leader's count");
}

async fn each_reloads(pods: &[Pod], file: &str) {
    for pod in pods {
        let reloads = async || pod.metric("loopguard_reloads_total", &[file, "\"ok\""]).await;
        until(&format!("a new {file} to reach {}", pod.name), async || reloads().await > 0.0).await;
    }
}

/// The new policy limits the writes to one object.
pub async fn a_policy_arrives(site: &Site) {
    let cluster = site.cluster();
    let pods = site.ready_pods(2).await;
    let writer = cluster.account("shop", "limited").await;
    writer.create("shop", "limited", &Edit::nothing()).await;
    let writing = writer.control("shop", "limited", Wakes::Every(50), Edit::renew("data.k"));
    until("writes", async || writing.counts().stored > 20).await;
    assert_eq!(writing.counts().refused, 0);

    let policy = "rules: [{match: {name: limited}, writeLimit: {perObject: 0.1}}]";
    let patch = json!({"data": {"policy.yaml": policy}}).to_string();
    site.kubectl(&["patch", "configmap", "loopguard-policy", "--patch", &patch]);
    each_reloads(&pods, "policy").await;
    site.each_gives(&pods, "refused").await;
    assert!(writing.counts().refused > 0);
    say("a changed policy arrives in both pods, and holds");
}

/// The new certificate is from another CA, so that nothing can pass with the old one.
pub async fn a_certificate_arrives(site: &Site) {
    let pods = site.ready_pods(2).await;
    let next = Authority::new("second");
    site.trust(&[&site.authority, &next]);
    site.issue(&next, &pods);
    each_reloads(&pods, "certificate").await;
    for pod in &pods {
        let hooks = Http::new(&format!("https://{}:8443", pod.address), &next);
        assert!(hooks.get("/").await.is_some(), "{} serves the old certificate", pod.name);
    }
    site.trust(&[&next]);
    healthy(site.cluster()).await;
    site.ready_pods(2).await;
    say("a changed certificate arrives in both pods, with no restart");
}

pub async fn pods_go_under_steady_writes(site: &Site) {
    let cluster = site.cluster();
    let old = site.ready_pods(2).await;
    let writers = steady_writers(cluster, "shop").await;
    site.each_gives(&old, "allowed").await;

    let before = failed_open(cluster).await;
    site.kubectl(&["rollout", "restart", "deployment/loopguard"]);
    let new = site.rolled_out().await;
    assert!(new.iter().all(|pod| old.iter().all(|gone| gone.name != pod.name)));
    assert_eq!(failed_open(cluster).await, before, "a call failed during the restart");
    let stored = stored_without_failure(&writers);
    say(&format!("a rolling restart: of {stored} writes none failed, and no call failed open"));

    site.each_gives(&new, "allowed").await;
    let before = failed_open(cluster).await;
    let leader = &new[usize::from(new[1].metric("loopguard_decider", &[]).await == 1.0)];
    site.kubectl(&["delete", "pod", &leader.name, "--force", "--grace-period=0"]);
    site.each_gives(&site.rolled_out().await, "allowed").await;
    let stored = stored_without_failure(&writers) - stored;
    let missed = failed_open(cluster).await - before;
    say(&format!(
        "the leader deleted by force: of {stored} writes none failed; {missed} calls failed open"
    ));
}
