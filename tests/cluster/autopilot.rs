//! The install on a cluster that rewrites webhooks' selectors on admission, as GKE Autopilot does.
//!
//! Google documents that it excludes its managed namespaces, but not which or how. So an admission
//! policy stands in for it, in each of two ways.

use crate::{render::*, stage::*};

const MANAGED: &str = "gke-managed-cim";

/// JSON patches of the selector's expressions: one more of them, and one more name in ours.
const REWRITES: [(&str, &str); 2] = [
    (
        "-",
        "{'key': dyn('kubernetes.io/metadata.name'), 'operator': dyn('NotIn'), 'values': dyn([NAME])}",
    ),
    ("0/values/-", "NAME"),
];

/// What Autopilot lets no webhook name.
const FORBIDDEN: [&str; 5] =
    ["*", "nodes", "persistentvolumes", "certificatesigningrequests", "tokenreviews"];

fn rewriter((path, value): (&str, &str)) -> String {
    let value = value.replace("NAME", &format!("'{MANAGED}'"));
    let path = format!("/webhooks/0/namespaceSelector/matchExpressions/{path}");
    let expressions = "object.webhooks[0].namespaceSelector.matchExpressions";
    let policy = json!({
        "failurePolicy": "Fail",
        "reinvocationPolicy": "Never",
        "matchConstraints": {"resourceRules": [{
            "apiGroups": ["admissionregistration.k8s.io"],
            "apiVersions": ["v1"],
            "resources": ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"],
            "operations": ["CREATE", "UPDATE"],
        }]},
        "matchConditions": [{
            "name": "not-yet",
            "expression": format!("!{expressions}.exists(one, '{MANAGED}' in one.values)"),
        }],
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {
            "expression": format!("[JSONPatch{{op: 'add', path: '{path}', value: {value}}}]"),
        }}],
    });
    let object = |kind, spec| {
        let (version, metadata) = ("admissionregistration.k8s.io/v1beta1", json!({"name": "gke"}));
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
    };
    let items = [
        object("MutatingAdmissionPolicy", policy),
        object("MutatingAdmissionPolicyBinding", json!({"policyName": "gke"})),
    ];
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

/// Both webhook configurations of the chart, as a list.
fn webhooks(values: &str) -> Value {
    let mut items = charted(&["--set=mode=enforce", values]);
    items.retain(|item| item["kind"].as_str().unwrap().ends_with("WebhookConfiguration"));
    assert_eq!(items.len(), 2);
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

/// Whether a server-side dry run differs from what is stored. Flux asks just this, and so does
/// Argo CD under the options of the shipped Application.
fn is_out_of_sync(cluster: &Cluster, wanted: &Value) -> bool {
    let file = cluster.scratch().write("wanted.json", wanted.to_string());
    let mut diff = cluster.command(tool("kubectl"));
    let output = diff.args(["diff", "--server-side", "-f"]).arg(file).output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
    !output.status.success()
}

fn stored(cluster: &Cluster) -> String {
    let kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations";
    cluster.kubectl(&["get", kinds, "-ojson", "--show-managed-fields"])
}

#[tokio::test]
async fn a_sync_finds_nothing_to_heal_and_still_finds_a_real_change() {
    let application = documents(include_str!("../../manifests/argocd/application.yaml")).remove(0);
    assert_eq!(
        application["metadata"]["annotations"]["argocd.argoproj.io/compare-options"],
        "ServerSideDiff=true,IncludeMutationWebhook=true",
    );
    let options = Options::default()
        .flag("--feature-gates=MutatingAdmissionPolicy=true")
        .flag("--runtime-config=admissionregistration.k8s.io/v1beta1=true");
    let cluster = Cluster::start_with(options).await;
    let wanted = webhooks("--set=webhook.excludedNamespaces={kube-system}");
    let changed = webhooks("--set=webhook.excludedNamespaces={kube-system,shop}");
    for (rewrite, expressions) in REWRITES.into_iter().zip([3, 2]) {
        cluster.apply(&rewriter(rewrite));
        until("both selectors to be rewritten", async || {
            cluster.apply(&wanted.to_string());
            let stored: Value = serde_json::from_str(&stored(&cluster)).unwrap();
            list(&stored["items"]).iter().all(|item| {
                let selector = &item["webhooks"][0]["namespaceSelector"]["matchExpressions"];
                selector.to_string().contains(MANAGED)
                    && selector.as_array().unwrap().len() == expressions
            })
        })
        .await;
        assert!(!is_out_of_sync(&cluster, &wanted) && is_out_of_sync(&cluster, &changed));

        // managedFields has times in whole seconds.
        let before = stored(&cluster);
        pause(1).await;
        cluster.apply(&wanted.to_string());
        assert_eq!(stored(&cluster), before, "applying it again stores nothing");
    }
}

#[test]
fn no_shipped_rule_names_what_autopilot_rejects() {
    let component = include_str!("../../manifests/components/usual-kinds/kustomization.yaml");
    let added = documents(documents(component)[0]["patches"][0]["patch"].as_str().unwrap());
    let mut rules = Vec::from_iter(list(&added[0]).iter().map(|op| op["value"].clone()));
    for document in kustomize("manifests/enforce") {
        rules.extend(document["webhooks"][0]["rules"].as_array().into_iter().flatten().cloned());
    }
    assert!(rules.len() > 2);
    for rule in rules {
        for name in ["apiGroups", "resources"].iter().flat_map(|key| list(&rule[key])) {
            let whole = name.as_str().unwrap().split('/').next().unwrap();
            assert!(!FORBIDDEN.contains(&whole), "{rule}");
        }
    }
}
