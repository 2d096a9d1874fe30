//! Two real kube-controller-managers that publish different root CAs.

use k8s_openapi::api::core::v1::ConfigMap;
use testbed::{Cluster, Options, ROOT_CA, Serve, eventually, until};

use crate::{BINARY, stage::*};

const AUDIT: &str =
    "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, verbs: [update]}]";

#[tokio::test]
async fn their_fight_is_reported_then_annotated_then_limited() {
    let cluster =
        Cluster::start_with(Options { audit_policy: Some(AUDIT.into()), ..Options::default() })
            .await;
    let maps = cluster.admin().api::<ConfigMap>("default");
    // The built-in rule would leave the fight in the kube-* namespaces running.
    let start = async |mode| {
        let guard =
            Serve::new(BINARY, mode).policy("rules: [{mode: enforce}]").start(&cluster).await;
        cluster.register(&guard.webhook()).await;
        guard
    };
    let stored_in = async |seconds| {
        let before = cluster.revision().await;
        pause(seconds).await;
        cluster.revision().await - before
    };

    let audit = start("audit").await;
    let rivals = cluster.rivals().await;
    let found = eventually("a report", async || only(audit.loops().await, "would-refuse")).await;
    assert_eq!(users(&found), ["blue:ca-publisher", "green:ca-publisher"]);
    assert_eq!((&found["shape"], &found["fields"][0]), (&"fight".into(), &"data.ca.crt".into()));
    let unguarded = stored_in(10).await;
    assert_eq!(mark(&maps.get(ROOT_CA).await.unwrap()), None);
    assert_eq!(audit.metric("loopguard_verdicts_total", &["\"refused\""]).await, 0.0);
    assert_has(
        &std::fs::read_to_string(cluster.audit_log()).unwrap(),
        &[r#"validate.loopguard.dev/verdict":"would-refuse""#],
    );
    assert_has(
        &audit.process.log(),
        &["loop started", "data.ca.crt", "blue:ca-publisher", "green:ca-publisher"],
    );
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
    let guarded = stored_in(20).await;
    eprintln!("{unguarded} stored writes in 10 s of audit, {guarded} in 20 s of enforce");
    assert!(guarded <= 30 * found["objectCount"].as_u64().unwrap(), "{guarded} of {unguarded}");

    // Whichever of them is left must serve a new namespace, although it has been rejected.
    let [loser, other] = rivals;
    drop(other);
    let asked = std::time::Instant::now();
    cluster.namespace("new").await;
    let map = eventually("a root CA", async || {
        cluster.admin().api::<ConfigMap>("new").get_opt(ROOT_CA).await.unwrap()
    })
    .await;
    eprintln!("the refused controller served a new namespace in {:?}", asked.elapsed());
    assert_eq!(map.data.unwrap()["ca.crt"], loser.root_ca);
}
