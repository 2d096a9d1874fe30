//! Loops of every sort in one log without bodies, beside Kubernetes' own work.

use tokio::time::{interval, sleep, timeout};

use super::*;

const HOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/web/deployments";
const SECRETS: &str = "/api/v1/namespaces/ops/secrets";

async fn label(account: &Account, path: &str, value: &str) {
    account.patch(path, json!({"metadata": {"labels": {"k": value}}})).await;
}

/// Looks at an object every `millis`, and puts its own label back, `writes` times.
async fn poll(account: &Account, path: &str, millis: u64, writes: u32) {
    let (own, mut timer) =
        (account.username.replace(':', "."), interval(Duration::from_millis(millis)));
    for _ in 0..writes {
        timer.tick().await;
        while account.get(path).await.unwrap()["metadata"]["labels"]["k"] == own {
            timer.tick().await;
        }
        label(account, path, &own).await;
    }
}

/// Does `work` every `millis`, `count` times.
async fn repeat(count: u32, millis: u64, work: impl AsyncFn(u32)) {
    let mut timer = interval(Duration::from_millis(millis));
    for round in 0..count {
        timer.tick().await;
        work(round).await;
    }
}

/// Rolls out and scales a Deployment under the real controllers.
async fn deploy(cluster: &Cluster, deployer: &Account) {
    let manager = cluster.account("kube-system", "controllers").await;
    let _process = cluster.controller_manager(&manager, &["deployment", "replicaset"], &[]);
    let template = |version: u32| {
        let containers = json!([{"name": "web", "image": format!("web:{}", version % 3)}]);
        json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": containers}})
    };
    let spec = json!({
        "selector": {"matchLabels": {"app": "web"}},
        "strategy": {"type": "Recreate"},
        "template": template(0),
    });
    deployer.post(DEPLOYMENTS, json!({"metadata": {"name": "web"}, "spec": spec})).await;
    repeat(16, 3000, async |round| {
        let (subresource, spec) = match round % 2 {
            0 => ("/scale", json!({"replicas": 2 + round % 4})),
            _ => ("", json!({"template": template(round)})),
        };
        deployer.patch(&format!("{DEPLOYMENTS}/web{subresource}"), json!({"spec": spec})).await;
    })
    .await;
    assert!(deployer.items("/apis/apps/v1/namespaces/web/replicasets").await.len() >= 3);
}

#[tokio::test]
async fn each_quick_loop_is_named_without_bodies_and_a_rollout_is_not() {
    let cluster = Cluster::audited("{level: Metadata}").await;
    let stage = Stage::on(cluster, "held", &Serve::new(BINARY, "enforce")).await;
    let cluster = &stage.cluster;
    cluster.namespace("web").await;
    let names =
        ["slow", "quick", "sync", "late", "copier", "spinner", "stale", "one", "two", "deployer"];
    let [slow, quick, sync, late, copier, spinner, stale, one, two, deployer] =
        &cluster.accounts("ops", names).await;
    let copies = (0..50).map(|n| format!("copy-{n}"));
    for name in copies.chain(["polled", "answered", "spun", "stale"].map(String::from)) {
        cluster.admin().post(SECRETS, json!({"metadata": {"name": name}})).await;
    }
    cluster.admin().post(HOOKS, json!({"metadata": {"name": "injected"}})).await;
    let secret = |name: &str| format!("{SECRETS}/{name}");
    let (polled, answered, hook) =
        (secret("polled"), secret("answered"), format!("{HOOKS}/injected"));

    let sides = rivals([&stage.a, &stage.b], "held", NAME, Wakes::After(50));
    let copy = |n: u32| secret(&format!("copy-{}", n % 50));
    let all = async {
        tokio::join!(
            poll(quick, &polled, 150, 66),
            async {
                sleep(Duration::from_millis(500)).await;
                poll(slow, &polled, 900, 65).await;
            },
            repeat(25, 2000, async |_| {
                label(sync, &answered, "git").await;
                sleep(Duration::from_secs(1)).await;
                label(late, &answered, "mine").await;
            }),
            repeat(50 * 35, 20, async |n| label(copier, &copy(n), &n.to_string()).await),
            repeat(300, 30, async |n| label(spinner, &secret("spun"), &n.to_string()).await),
            repeat(60, 500, async |_| {
                let old = json!({"metadata": {"name": "stale", "resourceVersion": "1"}});
                stale.send("PUT", &secret("stale"), &old).await.unwrap_err();
            }),
            repeat(100, 200, async |n| label([one, two][n as usize % 2], &hook, &n.to_string())
                .await),
            deploy(cluster, deployer),
        )
    };
    timeout(Duration::from_secs(180), all).await.unwrap();
    until("refusals", async || sides.iter().any(|side| side.counts().refused > 0)).await;
    let held = stage.only_loop("refusing").await;

    let (report, text) = scan(cluster.audit_log());
    let loops = list(&report["loops"]);
    let summary = |found: &Value| {
        format!("{} {} {}", users(found).join("+"), found["shape"], found["objectCount"])
    };
    let mut found: Vec<_> = loops.iter().map(summary).collect();
    found.sort();
    let expected = [
        r#"held:a+held:b "fight" 1"#,
        r#"ops:copier "churn" 50"#,
        r#"ops:late+ops:sync "fight" 1"#,
        r#"ops:one+ops:two "fight" 1"#,
        r#"ops:quick+ops:slow "fight" 1"#,
        r#"ops:spinner "churn" 1"#,
    ];
    assert_eq!(found, expected, "{text}");
    let by = |user| loops.iter().find(|found| users(found).contains(&user)).unwrap();
    assert_eq!(by("ops:slow")["totals"]["writes"], 131);
    let [ops] = &by("ops:copier")["namespaces"].as_array().unwrap()[..] else { panic!("{text}") };
    assert_json(ops, &json!({"name": "ops", "writes": 50 * 35}));
    let logged = by("held:a");
    for key in ["name", "fields", "action"] {
        assert_eq!(logged[key], held[key]);
    }
    assert!(logged["totals"]["refused"].as_u64() > Some(0), "{text}");
    let [stuck] = list(&report["conflicts"]) else { panic!("{text}") };
    assert_json(stuck, &json!({"user": stale.username, "conflicts": 60}));
    assert_has(&text, &["Busiest objects", "secret ops/spun"]);

    let log = cluster.audit_log();
    for (flags, count) in
        [(["--resource", "ValidatingWebhookConfiguration"], 1), (["-n", "ops"], 4)]
    {
        let report = json_of(cluster, &["scan", &log, flags[0], flags[1]]).await;
        assert_eq!(list(&report["loops"]).len(), count, "{flags:?}");
    }
}
