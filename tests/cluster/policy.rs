//! Policies: what Helm makes of them, their reloads, and namespace labels.

use std::{fs::read_to_string, process::Command};

use crate::{
    render::{documents, helm_template},
    stage::*,
};

/// Policies that `serve` takes. Most of the odd ones are ways in which a tool quotes or spells.
const VALID: &str = r#"
- {apiVersion: loopguard.dev/v1alpha1, kind: Policy, mode: Enforce, capacity: "500"}
- {mode: null, capacity: 10000000, thresholds: null, rules: null}
- {mode: " AUDIT", capacity: 500.0, rules: []}
- rules:
  - {}
  - {name: 7, match: {}, mode: null, keeper: 12, refusalCode: "403", writeLimit: {perObject: "1e2"}}
  - {match: {namespace: [a, 1], name: "*", resource: [Secret, "*.apps"], labels: {a: true}}}
  - {match: {writer: {exactly: "*"}, field: [{exactly: a}, b], namespaceLabels: {a: b}}}
  - {match: {fieldManager: x}, exempt: true, requireKeeper: true, mode: Audit, keeper: null}
  - {exempt: "true", exemptAlone: "no", refuseUsers: "On"}
  - {match: {fieldManager: x}, exempt: "yes"}
  - thresholds: {gap: 6h, firstProbe: 100ms, longestProbe: 1 hour 30min, pacedProbe: 1.5s}
  - thresholds: {gap: 0.25d, wideProbe: 1m30s, refuseAfter: 0.1s, createsPerSecond: "0.001"}
  - {writeLimit: {perObject: 5/min, perAccount: 200000 / hour}, thresholds: {createsPerSecond: 3.6/h}}
"#;

const INVALID: &str = r#"
- {mode: block}
- {rule: []}
- {apiVersion: loopguard.dev/v2}
- {capacity: 0}
- {capacity: "10000001"}
- {capacity: 1.5}
- {rules: {mode: audit}}
- {rules: [null]}
- {rules: [{namespace: shop}]}
- {rules: [{match: null}]}
- {rules: [{match: {namespce: shop}}]}
- {rules: [{match: {namespace: []}}]}
- {rules: [{match: {namespace: null}}]}
- {rules: [{match: {namespace: 7}}]}
- {rules: [{match: {name: {exact: a}}}]}
- {rules: [{match: {resource: apps/v1}}]}
- {rules: [{match: {labels: [a]}}]}
- {rules: [{keeper: [a, b]}]}
- {rules: [{exempt: maybe}]}
- {rules: [{refusalCode: 500}]}
- {rules: [{writeLimit: {perObject: "0"}}]}
- {rules: [{writeLimit: {perObject: 3/h}}]}
- {rules: [{writeLimit: {perObject: 0.05/min}}]}
- {rules: [{writeLimit: {perObject: 5/day}}]}
- {rules: [{match: {fieldManager: x}, mode: enforce}]}
- {rules: [{match: {fieldManager: x}, exempt: false}]}
- {rules: [{match: {fieldManager: x}, thresholds: {}}]}
- {rules: [{thresholds: {gap: 90}}]}
- {thresholds: {gap: 1m30}}
- {thresholds: {gap: 99ms}}
- {thresholds: {gap: 5h61m}}
- {thresholds: {gap: 1M}}
- {thresholds: {gap: 1m 5parsecs}}
- {thresholds: {gap: 1.0001h}}
"#;

/// Whether each of `serve`'s reader and Helm takes `policy`. What Helm renders must load too.
fn verdicts(policy: &Value) -> [bool; 2] {
    let scratch = Scratch::default();
    let check = |name: &str, text: &[u8]| {
        let mut command = Command::new(BINARY);
        command.args(["policy", "check"]).arg(scratch.write(name, text)).output().unwrap()
    };
    let values = scratch.write("values.json", json!({"policy": policy}).to_string());
    let only = "--show-only=templates/policy.yaml";
    let rendered = helm_template(&[only, "--values", values.to_str().unwrap()]).output().unwrap();
    if rendered.status.success() {
        let loaded = check("rendered.yaml", &rendered.stdout);
        assert!(loaded.status.success(), "Helm took {policy}: {loaded:?}");
    }
    [check("policy.json", policy.to_string().as_bytes()), rendered]
        .map(|said| said.status.success())
}

#[test]
fn helm_rejects_the_policies_that_serve_rejects_and_no_other() {
    let list = |text: &str| documents(text)[0].as_array().unwrap().clone();
    let mut valid = list(VALID);
    valid.extend(documents(
        &read_to_string(format!("{ROOT}/crates/core/src/policy/builtin.yaml")).unwrap(),
    ));
    // The chart knows by their names which thresholds have a range that its schema cannot check.
    let schema = read_to_string(format!("{ROOT}/manifests/chart/values.schema.json")).unwrap();
    let schema: Value = serde_json::from_str(&schema).unwrap();
    let thresholds = schema["$defs"]["Overrides"]["properties"].as_object().unwrap();
    let too_high = thresholds.iter().filter_map(|(key, schema)| {
        let is = |kind| schema.to_string().contains(&format!("$defs/{kind}"));
        let value = is("Span").then_some("7h").or(is("Rate").then_some("100001"))?;
        Some(json!({"thresholds": {key: value}}))
    });
    let invalid = list(INVALID).into_iter().chain(too_high);
    let all = valid.into_iter().map(|policy| (policy, true)).chain(invalid.map(|p| (p, false)));
    let wrong = all.filter_map(|(policy, is_valid)| {
        let verdicts = verdicts(&policy);
        (verdicts != [is_valid; 2]).then(|| format!("{policy}: {verdicts:?}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test]
async fn a_team_opts_in_with_a_label_once_the_guard_can_read_it() {
    let cluster = Cluster::start().await;
    let account = cluster.install_reporting().await;
    // The ClusterRole as the first release has it.
    let remove = r#"--patch=[{"op": "remove", "path": "/rules/3"}]"#;
    cluster.kubectl(&["patch", "clusterrole/loopguard", "--type=json", remove]);
    let policy = format!(
        "{IMPATIENT}\nmode: audit\nrules:
         - {{match: {{namespaceLabels: {{guard: enforce}}, writer: 'default:*'}}, mode: enforce}}"
    );
    let serve = Serve::new(BINARY, "enforce").policy(&policy).reporting_as(&account);
    cluster.kubectl(&["label", "namespace/default", "guard=enforce"]);
    let stage = Stage::on(cluster, "default", &serve).await;
    let cluster = &stage.cluster;
    let sides = stage.rivals_every(40);
    stage.only_loop("would-refuse").await;
    stage.guard.logged("cannot follow namespace labels").await;
    assert_has(&loopguard(cluster, &["doctor"]).await, &["warn  labels", "only audits"]);
    assert!(sides.iter().all(|side| side.counts().refused == 0));

    cluster.apply_shipped("rbac.yaml");
    stage.only_loop("refusing").await;
    assert!(!loopguard(cluster, &["doctor"]).await.contains("labels"));
    cluster.kubectl(&["label", "namespace/default", "guard-"]);
    stage.only_loop("would-refuse").await;

    // A policy that asks about another label needs the namespaces read again.
    stage.guard.swap_policy(&policy.replace("guard: enforce", "kubernetes.io/metadata.name: d*"));
    stage.only_loop("refusing").await;
}

#[tokio::test]
async fn doctor_and_status_show_a_policy_that_is_not_what_was_written() {
    let cluster = Cluster::start().await;
    let stray = "rules:\n- match: {field: data.k}\n  keeper: platform/injector\n";
    let serve = reporting_to(&cluster, "audit", stray).await;
    let stage = Stage::on(cluster, "default", &serve).await;
    let cluster = &stage.cluster;
    // A second registration has each canary reach the other replica too.
    let replicas = [&stage.guard, &serve.start(cluster).await];
    let condition = Some("request.dryRun".into());
    cluster.register(&Webhook { name: "other".into(), condition, ..replicas[1].webhook() }).await;
    assert_has(
        &replicas[0].process.log(),
        &["line 3: keeper `platform/injector` can match nothing"],
    );
    let _sides = stage.rivals_every(200);
    let both_say = async |parts: &[&str]| {
        for command in ["status", "doctor"] {
            let said = eventually(parts[0], async || {
                let said = printed(cluster, &[command]).await;
                let said = squeezed(&said);
                said.contains(parts[0]).then_some(said)
            });
            assert_has(&said.await, parts);
        }
    };
    both_say(&["the policy names `platform/injector`", "default:a and default:b", "1 warning"])
        .await;

    replicas[0].swap_policy("rules: [{mode: block}]");
    both_say(&["reload failed on loopguard-", "policy check -"]).await;
    assert_has(&failure(cluster, &["doctor"]).await, &["FAIL  policy"]);
    replicas[0].swap_policy("rules: []");
    both_say(&["the replicas' policies differ"]).await;
    replicas[1].swap_policy("rules: []");
    until("one policy", async || {
        let said = loopguard(cluster, &["doctor"]).await;
        said.contains("on 2 replicas") && !said.contains("keeper")
    })
    .await;

    let name = cluster.writeloops().await[0]["name"].as_str().unwrap().to_owned();
    let patch = r#"--patch={"spec": {"keeper": "nobody"}}"#;
    cluster.kubectl(&["patch", "writeloop", &name, "--type=merge", patch]);
    both_say(&["an operator names `nobody`", "no side of it"]).await;

    // The command that both of them print.
    cluster.admin().create("default", "policy", &Edit::set("data.policy.yaml", stray)).await;
    let map =
        cluster.scratch().write("map", cluster.kubectl(&["get", "configmap/policy", "-oyaml"]));
    let piped = |flags: &[&str]| {
        let mut check = Command::new(BINARY);
        check.args(["policy", "check", "-"]).args(flags);
        check.stdin(std::fs::File::open(&map).unwrap()).output().unwrap()
    };
    let said = String::from_utf8(piped(&[]).stdout).unwrap();
    assert_has(&said, &["warning: line 6: keeper", "NAMESPACE:ACCOUNT", "ConfigMap", "is valid"]);
    let expected = [Some(0), Some(1)];
    assert_eq!([piped(&[]), piped(&["--strict"])].map(|said| said.status.code()), expected);
}

#[tokio::test]
async fn no_change_of_mode_discards_a_policy_however_it_was_stored() {
    let cluster = Cluster::start().await;
    crate::render::define_other_kinds(&cluster);
    let apply = |directory| cluster.kubectl(&["apply", "-k", &format!("{ROOT}/{directory}")]);
    apply(".");
    // A client-side apply, which is also how the ConfigMap of an earlier release was made.
    let map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "loopguard-policy", "namespace": "loopguard"},
        "data": {"policy.yaml": "mode: audit"},
    });
    let file = cluster.scratch().write("policy.json", map.to_string());
    cluster.kubectl(&["apply", "-f", file.to_str().unwrap()]);
    for directory in ["manifests/annotate", "manifests/enforce", "."] {
        apply(directory);
        let stored =
            cluster.admin().get("/api/v1/namespaces/loopguard/configmaps/loopguard-policy");
        assert_eq!(stored.await.unwrap()["data"], map["data"], "{directory}");
    }
}

#[tokio::test]
async fn a_policy_is_tried_on_the_clusters_namespaces_accounts_and_loops() {
    let stage = Stage::reporting("default", "enforce", "mode: audit").await;
    let _sides = stage.rivals();
    let cluster = &stage.cluster;
    until("the WriteLoop", async || {
        cluster.writeloops().await.iter().any(|it| it["mode"] == "audit")
    })
    .await;
    let check = async |policy: &str| {
        let file = cluster.scratch().write("tried.yaml", policy);
        let output =
            run(cluster, &["policy", "check", "--strict", "--cluster", file.to_str().unwrap()])
                .await;
        let text = String::from_utf8(output.stdout).unwrap();
        (output.status.success(), squeezed(&text))
    };
    let (passes, text) =
        check("rules: [{match: {namespace: default}, mode: enforce, keeper: 'default:a'}]").await;
    assert!(passes, "{text}");
    assert_has(&text, &["Namespaces default Known loops fight-k-"]);
    assert_has(&text, &["would be in enforce mode and have default:a as its keeper."]);
    let (passes, text) =
        check("{mode: audit, rules: [{match: {namespace: defualt}, keeper: 'default:aa'}]}").await;
    assert!(!passes, "{text}");
    assert_has(&text, &["`defualt` matches no namespace", "Nothing, for the loops"]);
    assert_has(&text, &["`default:aa` matches no service account"]);
    let said = check("rules: [{match: {writer: 'default:*'}, exempt: true}]").await.1;
    assert_has(&said, &["Accounts default:a and default:b", "would be exempt."]);
    // The chart's values set the install's mode too.
    let values = async |mode| check(&format!("{{mode: {mode}, policy: {{rules: []}}}}")).await.1;
    let said = values("annotate").await;
    assert_has(&said, &["would be in annotate mode", "mode is annotate, and no rule"]);
    assert_has(&values("audit").await, &["Nothing, for the loops"]);
}
