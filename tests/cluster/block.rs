//! `loopguard block`, with no guard installed.

mod mistakes;
mod pasted;

use axum::http::Request;

use crate::{kinds::deployment, stage::*};

const MAPS: &str = "/api/v1/namespaces/shop/configmaps";
const LEADER: &str = "annotations.control-plane.alpha.kubernetes.io/leader";

fn words(args: &str) -> Vec<&str> {
    ["block"].into_iter().chain(args.split(' ')).collect()
}

/// Applies what `block` prints for these arguments, and gives that.
async fn block(cluster: &Cluster, args: &str) -> String {
    let manifests = loopguard(cluster, &words(args)).await;
    cluster.apply(&manifests);
    manifests
}

/// The block's message, if it would reject this merge patch. `path` may end in a query.
async fn refusal(who: &Account, path: &str, patch: &Value) -> Option<String> {
    let request =
        Request::patch(format!("{path}{}dryRun=All", if path.contains('?') { '&' } else { '?' }));
    let request = request
        .header("content-type", "application/merge-patch+json")
        .header("user-agent", "agent/1");
    match who.client.request_text(request.body(patch.to_string().into()).unwrap()).await {
        Ok(_) => None,
        Err(kube::Error::Api(status))
            if status.code == 403 && status.message.contains("loopguard block") =>
        {
            Some(status.message)
        }
        Err(error) => panic!("{path} {patch}: {error}"),
    }
}

async fn assert_refused(who: &Account, path: &str, patch: Value) {
    let what = format!("a refusal of {path} {patch}");
    eventually(&what, async || refusal(who, path, &patch).await).await;
}

async fn assert_passes(who: &Account, path: &str, patch: Value) {
    assert_eq!(refusal(who, path, &patch).await, None, "{path} {patch}");
}

/// With no guard installed, `status` fails, and lists the blocks in its error.
async fn listed_blocks(cluster: &Cluster) -> String {
    failure(cluster, &["status"]).await
}

/// A cluster with the accounts `shop:sync` and `shop:other`.
async fn shop() -> (Cluster, Account, Account) {
    let cluster = Cluster::start().await;
    let [sync, other] = cluster.accounts("shop", ["sync", "other"]).await;
    (cluster, sync, other)
}

#[tokio::test]
async fn a_block_refuses_that_accounts_change_of_that_field_and_nothing_else() {
    let (cluster, sync, other) = &shop().await;
    cluster.namespace("far").await;
    for (namespace, name) in [("shop", "ca"), ("shop", "beside"), ("far", "ca")] {
        sync.create(namespace, name, &Edit::set("data.ca.crt", PLANTED)).await;
    }
    let args = "configmap/ca -n shop --writer shop:sync --field data.ca.crt --reason outage";
    let manifests = block(cluster, args).await;
    assert_has(&manifests, &["made-by: \"admin\""]);
    assert!(!manifests.contains(PLANTED));
    let (ca, change) = (&format!("{MAPS}/ca"), || json!({"data": {"ca.crt": "new"}}));
    assert_refused(sync, ca, change()).await;
    assert_refused(sync, ca, json!({"data": null})).await;
    assert_refused(sync, ca, json!({"data": null, "metadata": {"labels": {"a": "b"}}})).await;
    assert_passes(sync, ca, json!({"data": {"ca.crt": null, "renewed": "new"}})).await;
    assert_passes(other, ca, change()).await;
    assert_passes(sync, ca, json!({"data": {"ca.crt": PLANTED, "ca": "new"}})).await;
    assert_passes(sync, &format!("{MAPS}/beside"), change()).await;
    assert_passes(sync, "/api/v1/namespaces/far/configmaps/ca", change()).await;

    sync.delete(ca).await;
    sync.create("shop", "ca", &Edit::finalizers(&["a.io/b"])).await;
    assert_refused(sync, ca, change()).await;
    assert_refused(sync, ca, json!({"binaryData": {"ca.crt": "AAAA"}})).await;

    let message = refusal(sync, ca, &change()).await.unwrap();
    assert_has(&message, &["may not change data.ca.crt here (outage)"]);
    cluster.kubectl(&Vec::from_iter(message.split_once(": kubectl ").unwrap().1.split(' ')));
    until("the block to be lifted", async || refusal(sync, ca, &change()).await.is_none()).await;

    let args = "cm ca -nshop --writer shop:sync --field finalizers";
    block(cluster, args).await;
    let release = || json!({"metadata": {"finalizers": null}});
    assert_refused(sync, ca, release()).await;
    sync.delete(ca).await;
    assert_passes(sync, ca, release()).await;
    cluster.kubectl(&["-nshop", "delete", "serviceaccount/sync"]);
    cluster.paste(BINARY, &format!("loopguard block {args} | kubectl delete -f -")).await;
    let left = ["get", "validatingadmissionpolicy,validatingadmissionpolicybinding", "-oname"];
    assert!(!cluster.kubectl(&left).contains("loopguard"));
}

#[tokio::test]
async fn a_wide_block_covers_other_namespaces_or_names_and_spares_locks() {
    let (cluster, sync, other) = &shop().await;
    cluster.namespace("far").await;
    for (namespace, name) in [("shop", "ca"), ("shop", "beside"), ("shop", "lock"), ("far", "ca")] {
        sync.create(namespace, name, &Edit::set("data.k", "old")).await;
    }
    sync.edit("shop", "lock", &Edit::set(LEADER, "a")).await.unwrap();
    cluster.kubectl(&["-nshop", "create", "secret", "generic", "tls", "--from-literal=k=old"]);
    let (far, change) = ("/api/v1/namespaces/far/configmaps/ca", || json!({"data": {"k": "AAAA"}}));

    block(cluster, "cm far/ca shop/beside --writer shop:other --field data.k --for 1s").await;
    let expired = "It expired at";
    until(expired, async || listed_blocks(cluster).await.contains(expired)).await;
    assert_refused(other, far, json!({"data": null})).await;
    assert_passes(other, &format!("{MAPS}/ca"), json!({"data": null})).await;
    assert_passes(other, far, change()).await;
    assert_has(&listed_blocks(cluster).await, &["has rejected 1 write under it"]);

    block(cluster, r#"cm/ca -A --for 1h --writer shop:sync --field data["k"]"#).await;
    assert_refused(sync, far, change()).await;
    assert_passes(sync, &format!("{MAPS}/beside"), change()).await;

    block(cluster, "cm,secret --all -n shop --writer shop:other --field data.k").await;
    assert_refused(other, &format!("{MAPS}/beside"), change()).await;
    assert_refused(other, "/api/v1/namespaces/shop/secrets/tls", change()).await;
    assert_passes(other, far, change()).await;
    assert_passes(other, &format!("{MAPS}/lock"), change()).await;

    // The API server would take seconds to compare so many keys, so the block does not.
    let keys = Value::from_iter((0..20_000).map(|n| (n.to_string(), "")));
    assert_refused(other, &format!("{MAPS}/ca"), json!({"binaryData": keys, "data": null})).await;

    block(cluster, "cm/beside -n shop --field-manager agent --field data.k").await;
    let beside = &format!("{MAPS}/beside");
    assert_refused(sync, beside, change()).await;
    assert_refused(sync, &format!("{beside}?fieldManager=agent"), json!({"data": null})).await;
    assert_passes(sync, beside, json!({"data": {"j": "new"}})).await;
    cluster.kubectl(&["-nshop", "label", "cm/beside", "a=b", "--field-manager=agent"]);
    assert_passes(sync, &format!("{beside}?fieldManager=rival"), change()).await;
}

#[tokio::test]
async fn a_block_holds_through_scale_status_and_other_api_versions() {
    let (cluster, sync, other) = &shop().await;
    let mut web = deployment(1, PLANTED);
    web["metadata"]["namespace"] = "shop".into();
    cluster.apply(&web.to_string());
    let web = "/apis/apps/v1/namespaces/shop/deployments/web";
    let (scale, status) = (&format!("{web}/scale"), &format!("{web}/status"));
    let replicas = |count| json!({"spec": {"replicas": count}});

    let image = "spec.template.spec.containers[name=app].image";
    let args = "deploy/web -n shop --writer shop:sync --allow-missing-fields --field";
    let fields = "status.conditions[type=Ready].status annotations.a.io/b";
    block(cluster, &format!("{args} {image} {fields}")).await;
    let containers = |all| json!({"spec": {"template": {"spec": {"containers": all}}}});
    assert_refused(sync, web, containers(json!([{"name": "app", "image": "app:1"}]))).await;
    let with_sidecar = json!([{"name": "side", "image": "a"}, {"name": "app", "image": "app:0"}]);
    assert_passes(sync, web, containers(with_sidecar)).await;
    let condition = |name| json!({"status": {"conditions": [{"type": name, "status": "True"}]}});
    assert_refused(sync, status, condition("Ready")).await;
    assert_refused(sync, status, json!({"metadata": {"annotations": {"a.io/b": "c"}}})).await;
    assert_passes(sync, status, condition("Other")).await;
    assert_passes(sync, scale, replicas(3)).await;

    block(cluster, "deploy/web -n shop --writer shop:sync --field spec.replicas").await;
    for (path, count) in [(web, 3), (scale, 3), (scale, 0)] {
        assert_refused(sync, path, replicas(count)).await;
    }
    assert_passes(sync, scale, replicas(1)).await;

    cluster.kubectl(&["-nshop", "autoscale", "deploy/web", "--max=3", "--cpu=50%"]);
    let hpa = |version| {
        format!("/apis/autoscaling/{version}/namespaces/shop/horizontalpodautoscalers/web")
    };
    let in_v1 = || json!({"spec": {"targetCPUUtilizationPercentage": 70}});
    block(cluster, "hpa/web -n shop --writer shop:sync --field spec.metrics").await;
    assert_refused(sync, &hpa("v1"), in_v1()).await;
    assert_passes(sync, &hpa("v1"), json!({"spec": {"maxReplicas": 4}})).await;
    let field = "spec.targetCPUUtilizationPercentage";
    block(cluster, &format!("hpa/web -n shop --writer shop:other --field {field}")).await;
    assert_refused(other, &hpa("v2"), json!({"spec": {"metrics": null}})).await;

    cluster.define("example.com", "Pool", |spec| {
        let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
        spec["scope"] = "Cluster".into();
        spec["names"]["shortNames"] = json!(["pl"]);
        spec["versions"][0]["subresources"]["scale"] = scale;
    });
    cluster.apply("apiVersion: example.com/v1\nkind: Pool\nmetadata: {name: big}\nspec: {size: 1}");
    block(cluster, "pl/big --writer shop:sync --field spec.size").await;
    assert_refused(sync, "/apis/example.com/v1/pools/big/scale", replicas(3)).await;
    assert_passes(sync, "/apis/example.com/v1/pools/big", replicas(3)).await;
}
