//! The Helm chart.

use std::collections::BTreeMap;

use crate::{
    install::{HOOKS, healthy, stops_a_fight},
    kubelet::Kubelet,
    render::*,
    stage::*,
};

const EXTRAS: &str = "--set=networkPolicy.enabled=true,monitoring.serviceMonitor.enabled=true,\
    monitoring.prometheusRule.enabled=true,monitoring.dashboard.enabled=true";

/// What `manifests/components/usual-kinds` sends.
const USUAL_KINDS: &str = "--set=webhook.resources={configmaps,secrets,serviceaccounts,services,\
    daemonsets.apps,deployments.apps,statefulsets.apps,ingresses.networking.k8s.io,\
    clusterroles.rbac.authorization.k8s.io,apiservices.apiregistration.k8s.io,\
    customresourcedefinitions.apiextensions.k8s.io}";

/// Installs or upgrades the release.
fn helm_upgrade(cluster: &Cluster, values: &[&str]) {
    helm(cluster, &[&["upgrade", "--install", "loopguard", "manifests/chart"], values].concat());
}

fn helm(cluster: &Cluster, args: &[&str]) -> String {
    stdout(cluster.command(tool("helm")).current_dir(ROOT).arg("--namespace=loopguard").args(args))
}

fn trusting(cluster: &Cluster) -> String {
    let file = cluster.scratch().write("ca.crt", cluster.authority().pem());
    format!("--set-file=tls.caBundle={}", file.display())
}

#[track_caller]
fn assert_rejected(values: &str, causes: &[&str]) {
    let output = helm_template(&[values]).output().unwrap();
    assert!(!output.status.success(), "{values}");
    assert_has(&String::from_utf8_lossy(&output.stderr), causes);
}

fn overlay(base: &str, components: &[&str]) -> Vec<Value> {
    let scratch = Scratch::default();
    std::os::unix::fs::symlink(ROOT, scratch.join("repository")).unwrap();
    let components: Vec<_> = components
        .iter()
        .map(|name| format!("../repository/manifests/components/{name}"))
        .collect();
    scratch.write(
        "overlay/kustomization.yaml",
        format!("resources: [../repository/{base}]\ncomponents: {components:?}"),
    );
    kustomize(scratch.join("overlay").to_str().unwrap())
}

/// By kind and name, without what only Helm needs or only kustomize has.
fn comparable(documents: Vec<Value>) -> BTreeMap<String, Value> {
    fn strip(value: &mut Value) {
        if let Some(map) = value.as_object_mut() {
            let helms = [
                "app.kubernetes.io/instance",
                "app.kubernetes.io/version",
                "app.kubernetes.io/managed-by",
                "helm.sh/resource-policy",
            ];
            map.values_mut().for_each(strip);
            map.retain(|key, value| {
                !helms.contains(&key.as_str()) && (key != "annotations" || *value != json!({}))
            });
        }
    }
    let ours = documents.into_iter().filter(|document| {
        document["kind"] != "Namespace" && document["metadata"]["name"] != "loopguard-policy"
    });
    let named = ours.map(|mut document| {
        strip(&mut document);
        if let Some(policy) = document.pointer_mut("/spec/template/spec/volumes/1/configMap") {
            policy.as_object_mut().unwrap().remove("optional");
        }
        (format!("{} {}", document["kind"], document["metadata"]["name"]), document)
    });
    named.collect()
}

#[test]
fn the_chart_and_the_kustomizations_install_the_same() {
    for (kustomized, values) in [
        (kustomize("."), "--set=mode=audit"),
        (kustomize("manifests/annotate"), "--set=mode=annotate"),
        (kustomize("manifests/enforce"), "--set=mode=enforce"),
        (overlay(".", &["monitoring", "network-policy"]), EXTRAS),
        (overlay("manifests/enforce", &["usual-kinds"]), &format!("{USUAL_KINDS},mode=enforce")),
    ] {
        let kustomized = comparable(kustomized);
        let charted = comparable(charted(&[values]));
        assert_eq!(kustomized.keys().collect::<Vec<_>>(), charted.keys().collect::<Vec<_>>());
        for (name, document) in kustomized {
            assert_eq!(document, charted[&name], "{name}");
        }
    }
}

#[test]
fn wrong_values_are_named() {
    for (values, cause) in [
        ("--set=mode=block", "mode"),
        ("--set=replicas=3", "replicas"),
        ("--set=tls.existingSecret=mine", "needs tls.caBundle"),
        ("--set=tls.existingSecret=mine,tls.caBundle=nonsense", "neither a PEM certificate"),
        ("--set=image.tag=0.1.0", "--reset-then-reuse-values"),
        ("--kube-version=1.22.0", "kubeVersion"),
    ] {
        assert_rejected(values, &[cause]);
    }
}

#[test]
fn a_resource_that_cannot_be_guarded_is_refused_with_the_reason() {
    for (resource, reason) in [
        ("*", "wildcard"),
        ("*.apps", "wildcard"),
        ("deployments.*", "wildcard"),
        ("leases.coordination.k8s.io", "leader"),
        ("leases.v1.coordination.k8s.io", "leader"),
        ("leases", "leader"),
        ("events", "its own Events"),
        ("events.events.k8s.io", "its own Events"),
        ("writeloops.loopguard.dev", "loopguard pause"),
        ("mutatingwebhookconfigurations.admissionregistration.k8s.io", "never sends"),
        ("validatingwebhookconfigurations", "never sends"),
        ("subjectaccessreviews.authorization.k8s.io", "never stored"),
        ("deployments.apps/scale", "come with their resource"),
        ("deployments", "needs its group"),
        ("Deployment.apps", "in lower case"),
    ] {
        let values = format!("--set=webhook.resources={{secrets,{resource}}}");
        assert_rejected(&values, &[resource, reason]);
    }
}

#[test]
fn only_configmaps_and_secrets_go_to_the_mutating_hook() {
    // Each hook's rules, as their groups and resources.
    let sent = |resources: &str| -> Value {
        let values = format!("--set=mode=enforce,webhook.resources={{{resources}}}");
        let rendered = charted(&[&values]);
        let hooks = rendered.iter().filter_map(|document| document.get("webhooks"));
        let hooks = hooks.map(|hooks| {
            let rules = list(&hooks[0]["rules"]).iter();
            let rules = rules.map(|rule| json!([rule["apiGroups"][0], rule["resources"]]));
            (hooks[0]["name"].as_str().unwrap().split('.').next().unwrap(), Value::from_iter(rules))
        });
        hooks.collect()
    };
    // These are all that chart 0.1.0 took, so a release may have any of them stored.
    for stored in [&["configmaps", "secrets"][..], &["secrets", "configmaps"], &["configmaps"]] {
        let rules = json!([["", stored]]);
        assert_eq!(sent(&stored.join(",")), json!({"validate": rules, "mutate": rules}));
    }
    let secrets = json!(["", ["secrets"]]);
    let deployments = json!(["apps", ["deployments", "deployments/status", "deployments/scale"]]);
    let expected = json!({"validate": [secrets, deployments], "mutate": [secrets]});
    assert_eq!(sent("deployments.apps,secrets"), expected);
    assert_eq!(sent("deployments.v1.apps,deployments.apps"), json!({"validate": [deployments]}));
}

#[tokio::test]
async fn every_rendering_is_valid_and_the_release_installs_upgrades_and_uninstalls() {
    let cluster = Cluster::start().await;
    define_other_kinds(&cluster);
    let components = overlay(".", &["monitoring", "network-policy", "usual-kinds"]);
    apply(&cluster, std::slice::from_ref(find(&components, "Namespace", "loopguard")), &[]);
    apply(&cluster, &components, &["--dry-run=server"]);
    let digest = format!(
        "--set=image.digest=sha256:{},priorityClassName=high,tolerations[0].operator=Exists",
        "a".repeat(64)
    );
    for values in [
        &[
            EXTRAS,
            "--set=mode=enforce,monitoring.prometheusRule.runbookURL=https://example.com/runbook",
        ][..],
        &[
            &digest,
            "--set=webhook.resources={configmaps},webhook.objectSelector.matchLabels.a=b,replicaCount=3",
        ],
        &[
            "--set=tls.issuerRef.name=corporate,tls.issuerRef.kind=ClusterIssuer,tls.clientCAConfigMap=callers",
        ],
        &["--set=tls.existingSecret=mine", &trusting(&cluster)],
        &["--set=hostNetwork=true,containerPorts.webhook=9443", "--namespace=default"],
    ] {
        apply(&cluster, &charted(values), &["--dry-run=server"]);
    }

    let hooks = || cluster.kubectl(&["get", HOOKS, "-oname"]).lines().count();
    helm_upgrade(&cluster, &[]);
    assert_eq!(hooks(), 1);
    let values = "--set=mode=enforce,policy.capacity=2000000,policy.rules[0].exempt=true";
    helm_upgrade(&cluster, &[values]);
    assert_eq!(hooks(), 2);
    let policy = cluster.kubectl(&["-nloopguard", "get", "configmap/loopguard-policy", "-oyaml"]);
    let file = cluster.scratch().write("policy.yaml", policy);
    let checked = loopguard(&cluster, &["policy", "check", file.to_str().unwrap()]).await;
    assert_has(&checked, &["1 rule"]);
    helm_upgrade(&cluster, &["--set=mode=audit"]);
    assert_eq!(hooks(), 1);
    helm(&cluster, &["uninstall", "loopguard"]);
    assert_eq!(hooks(), 0);
    assert_eq!(cluster.writeloops().await.len(), 0, "the CRD stays");
}

#[tokio::test]
async fn it_stops_a_fight_on_the_oldest_supported_kubernetes() {
    let cluster = Cluster::start_with(Options::default().oldest()).await;
    cluster.namespace("loopguard").await;
    let values = "--set=mode=enforce,tls.existingSecret=loopguard-tls";
    helm_upgrade(&cluster, &[values, &trusting(&cluster)]);
    let mut installed = documents(&helm(&cluster, &["get", "manifest", "loopguard"]));
    installed.push(find(&kustomize("certs"), "Certificate", "loopguard").clone());
    let kubelet = Kubelet::new(&cluster, installed).await;
    let _pod = kubelet.start_pod().await;
    healthy(&cluster).await;
    stops_a_fight(&cluster).await;
}
