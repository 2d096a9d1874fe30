//! What `explain`, `scan` and the WriteLoop say of why a loop runs.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};

use crate::stage::*;

/// A field manager is any text that a client likes.
const MANAGER: &str = "issuing <script>|@team";

/// Applies a Secret as cert-manager does for one Certificate. Only `java` asks for a keystore.
async fn issue(issuer: &Account, name: &str, certificate: &str, round: u32) {
    let value = BASE64_STANDARD.encode(format!("{PLANTED}{round}"));
    let annotations = json!({
        "cert-manager.io/certificate-name": certificate,
        "cert-manager.io/alt-names": format!("{PLANTED}.{certificate}"),
        "argocd.argoproj.io/tracking-id": format!("storefront:/Secret:shop/{name}"),
        "meta.helm.sh/release-name": format!("password={PLANTED}"),
    });
    let mut secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "annotations": annotations},
        "data": {"tls.crt": value},
    });
    if certificate == "java" {
        secret["data"]["keystore.jks"] = value.into();
    }
    let apply = PatchParams::apply(MANAGER).force();
    issuer.api::<Secret>("shop").patch(name, &apply, &Patch::Apply(secret)).await.unwrap();
}

/// An account as the pod of a Deployment, which the real controllers make.
async fn deployed(cluster: &Cluster, namespace: &str, name: &str) -> (Account, String) {
    let account = cluster.account(namespace, name).await;
    let _manager = cluster.controller_manager(&account, &["deployment", "replicaset"], &[]);
    let spec =
        json!({"serviceAccountName": name, "containers": [{"name": "main", "image": "none"}]});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    });
    cluster.apply(&deployment.to_string());
    let pod = eventually("a pod", async || {
        let pod = account.items(&format!("/api/v1/namespaces/{namespace}/pods")).await.pop()?;
        pod["metadata"]["name"].as_str().map(String::from)
    })
    .await;
    (cluster.pod(&account, &pod).await, pod)
}

#[tokio::test]
async fn two_certificates_on_one_secret_are_named_and_no_value_is() {
    let cluster =
        Cluster::audited("{level: RequestResponse, resources: [{resources: [secrets]}]}").await;
    let serve =
        reporting_to(&cluster, "enforce", "rules: [{match: {namespace: shop}, mode: audit}]").await;
    let stage = Stage::on(cluster, "shop", &serve).await;
    let cluster = &stage.cluster;
    let (issuer, pod) = deployed(cluster, "certs", "cert-manager").await;
    for round in 0..60 {
        issue(&issuer, "tls", ["java", "plain"][round as usize % 2], round).await;
        issuer.items("/api/v1/secrets").await;
    }
    let rivals = "Certificate java against Certificate plain";
    let write_loop = eventually("both sides in the row", async || {
        let write_loop = cluster.writeloops().await.pop()?;
        (write_loop["totals"]["writes"].as_u64() > Some(50)).then_some(write_loop)
    })
    .await;
    assert_has(&write_loop.to_string(), &[rivals, "data.keystore.jks", "storefront"]);
    assert_json(&write_loop, &json!({"writers/0/manager": MANAGER, "namespaces/0/name": "shop"}));

    let (name, log) = (write_loop["name"].as_str().unwrap(), cluster.audit_log());
    let text = loopguard(cluster, &["explain", "shop/tls"]).await;
    let shared = [
        rivals,
        "Argo CD Application storefront",
        "an object of its own, or remove one of them",
        "for Certificate java",
        &pod,
    ];
    assert_has(&text, &shared);
    assert_has(&text, &["audit, set by rule 1", "of Deployment cert-manager", MANAGER]);
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    for spelling in ["writeloop", "writeloops.loopguard.dev"] {
        assert!(
            loopguard(cluster, &["explain", &format!("{spelling}/{name}")]).await.starts_with(name)
        );
    }
    assert_has(
        &failure(cluster, &["explain", "shop/other"]).await,
        &["no loop has an object shop/other"],
    );
    let scanned = loopguard(cluster, &["scan", "--details", &log]).await;
    assert_has(&scanned, &shared);
    assert_has(&scanned, &[&format!("The lists came from pod {pod}.")]);
    follows_the_pod_as_far_as_the_reader_may(cluster, &pod).await;

    let mut said =
        write_loop.to_string() + &stage.guard.page("/loops").await + &stage.guard.process.log();
    said += &cluster.kubectl(&["get", "events", "-A", "-ojson"]);
    for (command, formats) in [
        (&["explain", name][..], &["text", "json"][..]),
        (&["report", "--details"], &["markdown", "html", "json", "text"]),
        (&["scan", "--details", &log], &["text", "wide", "json", "markdown", "html"]),
    ] {
        for &format in formats {
            let output = loopguard(cluster, &[command, &["-o", format]].concat()).await;
            let manager = match format {
                "html" => "issuing &lt;script&gt;|@team",
                "markdown" => "issuing `<script>|@team`",
                _ => MANAGER,
            };
            assert_has(&output, &[manager, "storefront"]);
            assert!(format != "html" || !output.contains("<script"));
            said += &output;
        }
    }
    assert!(cluster.audit_text().contains(PLANTED));
    for trace in [PLANTED, &BASE64_STANDARD.encode(&PLANTED[..12])] {
        assert!(!said.contains(trace), "{trace} in {said}");
    }
}

async fn follows_the_pod_as_far_as_the_reader_may(cluster: &Cluster, pod: &str) {
    let reader = cluster.plain_account("shop", "reader").await;
    let args = ["explain", "shop/tls", "-ojson", &reader.flag()];
    assert_has(&failure(cluster, &args).await, &["forbidden", "loopguard status -n shop"]);
    let mut rules = Vec::new();
    for (group, resource, expected) in [
        ("loopguard.dev", "writeloops", None),
        ("", "pods", Some("ReplicaSet")),
        ("apps", "replicasets", Some("Deployment")),
    ] {
        let rule = json!({"apiGroups": [group], "resources": [resource], "verbs": ["get", "list"]});
        rules.insert(0, rule);
        cluster.grant(&reader, json!(rules)).await;
        let found: Value = serde_json::from_str(&loopguard(cluster, &args).await).unwrap();
        let workload = found["workloads"][format!("certs/{pod}")].as_str();
        assert_eq!(workload.and_then(|workload| workload.split(' ').next()), expected);
    }
}

#[tokio::test]
async fn an_object_that_the_write_loop_does_not_list_is_found_by_its_annotation() {
    let stage = Stage::reporting("shop", "annotate", NO_RULES).await;
    let (cluster, names) = (&stage.cluster, (0..12).map(|n| format!("copy-{n}")));
    let edits = ["", "bundle"].map(|value| Edit::set("data.ca", value));
    for name in names.clone() {
        stage.a.create("shop", &name, &edits[1]).await;
        for (account, edit) in [&stage.a, &stage.b].into_iter().zip(&edits).cycle().take(12) {
            account.edit("shop", &name, edit).await.unwrap();
        }
    }
    until("the last object", async || {
        json!(cluster.writeloops().await).to_string().contains("shop/copy-11")
    })
    .await;
    let write_loop = only_write_loop(cluster, "annotated").await;
    // These updates name no field manager, so the API server has made one up.
    let stored = stage.a.get("/api/v1/namespaces/shop/configmaps/copy-0").await.unwrap();
    let manager = stored["metadata"]["managedFields"][0]["manager"].as_str().unwrap();
    assert_eq!(write_loop["writers"][1]["manager"], manager);
    let unlisted =
        names.clone().find(|name| !write_loop.to_string().contains(&format!("{name}\""))).unwrap();
    let object = format!("shop/{unlisted}");
    let said = loopguard(cluster, &["explain", &object]).await;
    assert_has(&said, &["It is filled and emptied.", "placeholder"]);
    let doubt = failure(cluster, &["explain", "shop/other"]).await;
    assert_has(
        &doubt,
        &["may be among the unlisted objects of", write_loop["name"].as_str().unwrap()],
    );
}
