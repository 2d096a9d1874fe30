//! Two real kube-controller-managers that publish different root CAs.

use crate::stage::*;

#[tokio::test]
async fn their_fight_is_reported_then_annotated_then_limited() {
    let cluster = Cluster::audited("{level: Metadata, verbs: [update]}").await;
    let maps = cluster.admin().api::<ConfigMap>("default");
    // The built-in rule would leave the fight in the kube-* namespaces running.
    let start = async |mode| {
        let guard =
            Serve::new(BINARY, mode).policy("rules: [{mode: enforce}]").start(&cluster).await;
        cluster.register(&guard.webhook()).await;
        guard
    };

    let audit = start("audit").await;
    let rivals = cluster.rivals().await;
    let found = eventually("a report", async || only(audit.loops().await, "would-refuse")).await;
    assert_eq!(users(&found), ["blue:ca-publisher", "green:ca-publisher"]);
    assert_json(&found, &json!({"shape": "fight", "fields/0": "data.ca.crt"}));
    let unguarded = stored_in(&cluster, 10).await;
    assert_eq!(mark(&maps.get(ROOT_CA).await.unwrap()), None);
    assert_eq!(audit.metric("loopguard_verdicts_total", &["\"refused\""]).await, 0.0);
    assert_has(&cluster.audit_text(), &[r#"validate.loopguard.dev/verdict":"would-refuse""#]);
    let said = audit.process.log();
    assert_has(&said, &["loop started", "data.ca.crt", "blue:ca-publisher", "green:ca-publisher"]);
    assert!(audit.process.log().lines().count() < 12, "{}", audit.process.log());

    let annotate = start("annotate").await;
    until("the annotation", async || {
        mark(&maps.get(ROOT_CA).await.unwrap()) == found["name"].as_str()
    })
    .await;
    assert_eq!(annotate.metric("loopguard_verdicts_total", &["\"refused\""]).await, 0.0);

    let enforce = start("enforce").await;
    let found = eventually("refusals", async || only(enforce.loops().await, "refusing")).await;
    assert!(found["rateLimited"] == true && found["keeper"].is_null(), "{found}");
    // Each object is limited by itself, and then stores a batch of 20 in 20 s.
    pause(20).await;
    let guarded = stored_in(&cluster, 20).await;
    eprintln!("{unguarded} stored writes in 10 s of audit, {guarded} in 20 s of enforce");
    assert!(guarded <= 30 * found["objectCount"].as_u64().unwrap(), "{guarded} of {unguarded}");

    // Whichever of them is left must serve a new namespace, although it has been rejected.
    let [loser, other] = rivals;
    drop(other);
    let asked = Instant::now();
    cluster.namespace("new").await;
    let path = path_in("new", &format!("configmaps/{ROOT_CA}"));
    let map = eventually("a root CA", async || cluster.admin().get(&path).await.ok()).await;
    eprintln!("the refused controller served a new namespace in {:?}", asked.elapsed());
    assert_eq!(map["data"]["ca.crt"], loser.root_ca);
}
