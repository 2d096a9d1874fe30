//! The webhooks' condition `not-a-lock`, which follows from the built-in rules for locks.

use crate::{render::*, stage::*};

const FOR_BLOCKS: &str = "src/block/not-a-lock.cel";
const MANIFESTS: [&str; 3] = [
    "manifests/base/validating-webhook.yaml",
    "manifests/annotate/mutating-webhook.yaml",
    "manifests/chart/templates/webhooks.yaml",
];

/// What stands before the expression in each manifest, and the indent of each of its lines.
const HEAD: &str = "- name: not-a-lock\n        expression: |\n";
const INDENT: &str = "          ";

/// The API server takes time that is quadratic in the number of keys that `exists` goes through,
/// and no timeout bounds it. A lock with more keys than this reaches the guard, which exempts it
/// itself.
const MAX_KEYS: usize = 1000;

/// The lines of a CEL expression that holds unless the object is a lock. The locks are the
/// exempting rules that the built-in ones start with.
fn condition() -> Vec<String> {
    let builtin = documents(include_str!("../../crates/core/src/policy/builtin.yaml")).remove(0);
    let rules = list(&builtin["rules"]).iter().take_while(|rule| rule["exempt"] == true);
    let locks = rules.map(|rule| {
        let keys = rule["match"].as_object().unwrap().iter();
        keys.flat_map(|(key, patterns)| terms(key, patterns)).collect::<Vec<_>>().join(" &&\n    ")
    });
    let locks = locks.collect::<Vec<_>>().join(" ||\n  ");
    let expression = format!("![object, oldObject].exists(o, o != null && (\n  {locks}))");
    expression.lines().map(Into::into).collect()
}

/// One key of a `match`, as terms about the object `o` that must all hold.
fn terms(key: &str, patterns: &Value) -> Vec<String> {
    let list = || -> Vec<String> {
        patterns.as_str().map_or_else(|| parse(patterns.clone()), |one| vec![one.into()])
    };
    let any = |subject| {
        let tests: Vec<_> = list().iter().map(|pattern| glob(subject, pattern)).collect();
        if tests.len() == 1 { tests.concat() } else { format!("({})", tests.join(" || ")) }
    };
    match key {
        "resource" => vec![any("request.resource.resource")],
        // An object with a generated name has none yet.
        "name" => vec![format!("has(o.metadata.name) && {}", any("o.metadata.name"))],
        "hasFields" => list().iter().map(|field| has_field(field)).collect(),
        "labels" => {
            let labels = patterns.as_object().unwrap().iter().flat_map(|(key, value)| {
                let test = glob(&format!("o.metadata.labels['{key}']"), value.as_str().unwrap());
                [has_field(&format!("metadata.labels.{key}")), test]
            });
            labels.collect()
        }
        _ => panic!("no condition can be made from match.{key}"),
    }
}

fn has_field(field: &str) -> String {
    let (map, key) = ["metadata.annotations", "metadata.labels", "data"]
        .iter()
        .find_map(|map| Some((map, field.strip_prefix(map)?.strip_prefix('.')?)))
        .unwrap_or_else(|| panic!("no condition can be made from {field}"));
    // Another kind's `data` can be anything.
    let is_map = if *map == "data" { " && type(o.data) == map" } else { "" };
    let has_key = if key.contains(['*', '?']) {
        format!("size(o.{map}) <= {MAX_KEYS} &&\n    o.{map}.exists(key, {})", glob("key", key))
    } else {
        format!("'{key}' in o.{map}")
    };
    format!("has(o.{map}){is_map} && {has_key}")
}

fn glob(subject: &str, pattern: &str) -> String {
    let (text, test) = match (pattern.strip_suffix('*'), pattern.strip_prefix('*')) {
        (Some(start), _) => (start, format!("{subject}.startsWith('{start}')")),
        (_, Some(end)) => (end, format!("{subject}.endsWith('{end}')")),
        _ => (pattern, format!("{subject} == '{pattern}'")),
    };
    assert!(!text.contains(['*', '?', '\'', '\\']), "no condition can be made from {pattern}");
    test
}

/// `UPDATE_GENERATED=1 cargo test generated` rewrites the files.
#[test]
fn the_generated_conditions_follow_the_built_in_rules() {
    let expression: String = condition().iter().map(|line| format!("{INDENT}{line}\n")).collect();
    let mut files = vec![(FOR_BLOCKS, condition().join("\n") + "\n")];
    for manifest in MANIFESTS {
        let text = std::fs::read_to_string(format!("{ROOT}/{manifest}")).unwrap();
        let (before, after) = text.split_once(HEAD).expect(manifest);
        let rest: String =
            after.split_inclusive('\n').skip_while(|line| line.starts_with(INDENT)).collect();
        files.push((manifest, format!("{before}{HEAD}{expression}{rest}")));
    }
    for (file, expected) in files {
        let path = format!("{ROOT}/{file}");
        if std::env::var_os("UPDATE_GENERATED").is_some() {
            std::fs::write(&path, &expected).unwrap();
        }
        assert!(std::fs::read_to_string(&path).unwrap() == expected, "{file} is out of date");
    }
}

fn annotated(name: &str, keys: &[&str]) -> Value {
    let annotations: Value = keys.iter().map(|key| (*key, "x")).collect();
    json!({"metadata": {"name": name, "annotations": annotations}})
}

fn labelled(value: &str) -> Value {
    json!({"metadata": {"name": "job", "labels": {"configmap-type": value}}})
}

fn of_flink(name: &str) -> Value {
    json!({"metadata": {"name": name, "labels": {"type": "flink-native-kubernetes"}}})
}

fn with_data(data: impl Into<Value>) -> Value {
    json!({"metadata": {"name": "leaders"}, "data": data.into()})
}

/// The reviews of [`live_and_die`]. The mutating hook gets the delete too in a test.
const BOTH_HOOKS: f64 = 6.0;

/// Creates, updates and deletes `object`.
async fn live_and_die(admin: &Account, collection: &str, object: Value) {
    let created = admin.post(collection, object).await;
    let path = format!("{collection}/{}", text(&created["metadata"]["name"]));
    admin.patch(&path, json!({"metadata": {"labels": {"touched": "yes"}}})).await;
    admin.delete(&path).await;
}

#[tokio::test]
async fn no_lock_reaches_the_guard_and_every_other_object_does() {
    let cluster = Cluster::start().await;
    define_other_kinds(&cluster);
    let guard = Serve::new(BINARY, "audit").start(&cluster).await;
    let installed = kustomize(".");
    let hook = &find(&installed, "ValidatingWebhookConfiguration", "loopguard")["webhooks"][0];
    let condition = hook["matchConditions"][0]["expression"].as_str().map(Into::into);
    // This webhook fails closed, so an error in the condition fails the write.
    let webhook = Webhook { condition, ..guard.webhook().only_in("default") };
    cluster.register(&webhook).await;
    let reviews = async |collection: &str, object: &Value| {
        let before = guard.metric("loopguard_reviews_total", &[]).await;
        live_and_die(cluster.admin(), collection, object.clone()).await;
        guard.metric("loopguard_reviews_total", &[]).await - before
    };
    let [configmap, secret] =
        ["configmaps", "secrets"].map(|resource| path_in("default", resource));

    for lock in [
        annotated("lock", &["control-plane.alpha.kubernetes.io/leader"]),
        labelled("high-availability"),
        annotated("db-leader", &["leader", "renewTime"]),
        of_flink("etl-cluster-config-map"),
        annotated("db-leader", &["leader", "renew-time"]),
        annotated("db-config", &["initialize", "config"]),
        annotated("db-sync", &["leader"]),
        annotated("db-failover", &["leader"]),
        annotated("db-failover", &["member"]),
        annotated("werf", &["lockgate.io/abc"]),
        with_data(json!({"leader.pod.route": "a"})),
        with_data(json!({"leader.id.world": "a"})),
    ] {
        assert_eq!(reviews(&configmap, &lock).await, 0.0, "{lock}");
    }
    for ordinary in [
        annotated("app-config", &["config"]),
        annotated("app-sync", &["member"]),
        annotated("app", &["initialize", "leader", "member"]),
        labelled("settings"),
        of_flink("flink-config-etl"),
        with_data(json!({"leader.identity": "a"})),
        // The condition does not go through so many keys.
        with_data(Value::from_iter((0..=MAX_KEYS).map(|n| (format!("leader.pod.{n}"), "a")))),
        json!({"metadata": {"name": "bare-failover"}}),
        json!({"metadata": {"generateName": "app-", "annotations": {"initialize": "x"}}}),
    ] {
        assert_eq!(reviews(&configmap, &ordinary).await, BOTH_HOOKS, "{ordinary}");
    }
    let state = annotated("tfstate-default-shop", &[]);
    assert_eq!(reviews(&secret, &state).await, 0.0);
    assert_eq!(reviews(&configmap, &state).await, BOTH_HOOKS);
    assert_eq!(reviews(&secret, &labelled("high-availability")).await, BOTH_HOOKS);

    let rule = json!({
        "apiGroups": ["monitoring.coreos.com"],
        "apiVersions": ["v1"],
        "resources": ["servicemonitors"],
        "operations": ["*"],
    });
    cluster.json_patch(
        "validatingwebhookconfiguration/default",
        "add",
        "/webhooks/0/rules/-",
        rule,
    );
    let custom = "/apis/monitoring.coreos.com/v1/namespaces/default/servicemonitors";
    let monitor = |mut object: Value| {
        object["apiVersion"] = "monitoring.coreos.com/v1".into();
        object["kind"] = "ServiceMonitor".into();
        object
    };
    until("the new rule", async || reviews(custom, &monitor(labelled("settings"))).await == 3.0)
        .await;
    for data in
        [json!("leader.pod.a"), json!(["leader.pod.a", 1]), json!(7), json!(true), json!(null)]
    {
        assert_eq!(reviews(custom, &monitor(with_data(data.clone()))).await, 3.0, "{data}");
    }

    // A Scale has no labels, annotations or data. The subresources come with the chart's rules.
    let rules = Some(charted_rules("replicationcontrollers"));
    cluster.register(&Webhook { rules, mutate: None, ..webhook }).await;
    let pod = json!({
        "metadata": {"labels": {"app": "web"}},
        "spec": {"containers": [{"name": "web", "image": "none"}]},
    });
    let scalable = json!({
        "apiVersion": "v1",
        "kind": "ReplicationController",
        "metadata": {"name": "web"},
        "spec": {"template": pod},
    });
    cluster.apply(&scalable.to_string());
    let before = guard.metric("loopguard_reviews_total", &[]).await;
    cluster.kubectl(&["scale", "replicationcontroller/web", "--replicas=0"]);
    assert_eq!(guard.metric("loopguard_reviews_total", &[]).await - before, 1.0);
}
