//! The installs, as their tools render them.

use std::process::Command;

use crate::stage::*;

pub fn documents(yaml: &str) -> Vec<Value> {
    let all: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap();
    all.into_iter().filter(|document| !document.is_null()).collect()
}

pub fn kustomize(directory: &str) -> Vec<Value> {
    documents(&stdout(
        Command::new(tool("kubectl")).current_dir(ROOT).args(["kustomize", directory]),
    ))
}

pub fn helm_template(args: &[&str]) -> Command {
    let mut command = Command::new(tool("helm"));
    command.current_dir(ROOT).args(["template", "loopguard", "manifests/chart"]);
    command.args(["--namespace=loopguard", "--kube-version=1.34.3"]).args(args);
    command
}

/// What the chart renders to with these flags.
pub fn charted(args: &[&str]) -> Vec<Value> {
    documents(&stdout(&mut helm_template(args)))
}

/// The validating hook's rules, for a `webhook.resources` with commas between its items.
pub fn charted_rules(resources: &str) -> Value {
    let values = format!("--set=webhook.resources={{{resources}}}");
    let rendered = charted(&[&values]);
    find(&rendered, "ValidatingWebhookConfiguration", "loopguard")["webhooks"][0]["rules"].clone()
}

pub fn find<'a>(documents: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = documents
        .iter()
        .find(|document| document["kind"] == kind && document["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("no {kind} is named {name}"))
}

/// Applies with the API server's strictest validation. A warning, such as Pod Security's, fails.
pub fn apply(cluster: &Cluster, documents: &[Value], flags: &[&str]) {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": documents});
    let file = cluster.scratch().write("rendered.json", list.to_string());
    let strict =
        ["--server-side", "--force-conflicts", "--validate=strict", "--warnings-as-errors"];
    cluster.kubectl(&[&["apply", "-f", file.to_str().unwrap()][..], &strict, flags].concat());
}

/// Defines other projects' kinds: cert-manager's from `CERT_MANAGER_CRDS`, the rest without a
/// schema.
pub fn define_other_kinds(cluster: &Cluster) {
    let mut kinds = vec![
        ("monitoring.coreos.com", "ServiceMonitor"),
        ("monitoring.coreos.com", "PrometheusRule"),
    ];
    if let Ok(directory) = std::env::var("CERT_MANAGER_CRDS") {
        cluster.kubectl(&["apply", "--server-side", "-f", &directory]);
    } else {
        eprintln!(
            "CERT_MANAGER_CRDS is not set, so Certificates and Issuers are not checked against \
             their schemas"
        );
        kinds.extend([("cert-manager.io", "Certificate"), ("cert-manager.io", "Issuer")]);
    }
    for (group, kind) in kinds {
        cluster.define(group, kind, |_| {});
    }
}
