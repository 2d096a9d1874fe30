//! `doctor` during a change of leader, and on installs that send neither ConfigMaps nor Secrets.

use crate::{install::healthy, kubelet::Kubelet, render::*, stage::*};

#[tokio::test]
async fn any_group_and_any_scope_reaches_the_guard() {
    let cluster = Cluster::start().await;
    define_other_kinds(&cluster);
    cluster.namespace("loopguard").await;
    let values =
        "--set=mode=enforce,webhook.timeoutSeconds=30,webhook.resources={deployments.apps}";
    let installed = charted(&[values]);
    apply(&cluster, &installed, &[]);
    let kubelet = Kubelet::new(&cluster, installed).await;
    let mut pod = kubelet.start_pod().await;

    // A Deployment cannot be empty, so the dry run needs one that exists.
    assert_has(&failure(&cluster, &["doctor"]).await, &["FAIL  dry run", "deployments.apps"]);
    cluster.kubectl(&["create", "deployment", "web", "--image=none"]);
    let stored = || cluster.kubectl(&["get", "deployments", "-ojson"]);
    let before = stored();
    healthy(&cluster).await;
    let said = loopguard(&cluster, &["doctor"]).await;
    assert_has(&said, &["validate hook: answered", "in enforce mode"]);
    assert!(!said.contains("mutate"), "nothing is annotated, so that hook is not needed: {said}");
    assert_eq!(stored(), before);

    let send = |resources: &str| {
        let target = "validatingwebhookconfiguration/loopguard";
        cluster.json_patch(target, "replace", "/webhooks/0/rules", charted_rules(resources));
    };
    for resource in [
        "clusterroles.rbac.authorization.k8s.io",
        "customresourcedefinitions.apiextensions.k8s.io",
        "servicemonitors.monitoring.coreos.com",
    ] {
        send(resource);
        healthy(&cluster).await;
        assert_has(&loopguard(&cluster, &["doctor"]).await, &[&format!("resources: {resource}")]);
    }

    send("deployment.apps,widgets.example.com,statefulsets.apps,namespaces");
    healthy(&cluster).await;
    let said = loopguard(&cluster, &["doctor"]).await;
    assert_has(&said, &["warn  resources", "deployment.apps", "widgets.example.com"]);
    pod.process.kill();
    assert_has(&failure(&cluster, &["doctor"]).await, &["FAIL  validate hook: did not answer"]);
}

#[tokio::test]
async fn it_waits_until_a_standby_has_replaced_the_leader() {
    let cluster = Cluster::start().await;
    let serve = reporting_to(&cluster, "enforce", NO_RULES).await;
    let mut replicas = serve.start_several(&cluster, 2).await;
    cluster.register(&replicas[1].webhook()).await;
    assert!(replicas[0].decides().await);
    replicas[0].process.kill();
    let said = printed(&cluster, &["doctor"]).await;
    assert!(said.contains("ok    decider") && !said.contains("has no leader"), "{said}");
}
