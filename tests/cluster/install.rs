//! The kustomize install, run as it is rendered.

use std::process::Command;

use futures::StreamExt;

use crate::{
    kubelet::{Kubelet, Pod},
    render::*,
    stage::*,
};

pub const HOOKS: &str = "validatingwebhookconfiguration,mutatingwebhookconfiguration";

async fn install<'a>(cluster: &'a Cluster, directory: &str) -> (Kubelet<'a>, Pod) {
    define_other_kinds(cluster);
    let path = format!("{ROOT}/{directory}");
    cluster.kubectl(&["apply", "--validate=strict", "--warnings-as-errors", "-k", &path]);
    assert_has(
        &failure(cluster, &["doctor"]).await,
        &["FAIL  validate caBundle", "cainjector", "FAIL  validate path", "FAIL  validate hook"],
    );
    if directory != "." {
        create_policy(cluster);
    }
    let kubelet = Kubelet::new(cluster, kustomize(directory)).await;
    let pod = kubelet.start_pod().await;
    healthy(cluster).await;
    (kubelet, pod)
}

/// Without a policy, the guard only audits.
pub fn create_policy(cluster: &Cluster) {
    let policy = "--from-literal=policy.yaml=rules: []";
    cluster.kubectl(&["-nloopguard", "create", "configmap", "loopguard-policy", policy]);
}

/// The paths of the validating and the mutating webhook.
pub fn hook_paths(cluster: &Cluster) -> Vec<String> {
    let paths = cluster.kubectl(&["get", HOOKS, "loopguard", "-ojsonpath={..service.path}"]);
    paths.split(' ').map(String::from).collect()
}

pub async fn healthy(cluster: &Cluster) {
    until("a healthy install", async || run(cluster, &["doctor"]).await.status.success()).await;
}

async fn doctor_says(cluster: &Cluster, text: &str) {
    until(text, async || printed(cluster, &["doctor"]).await.contains(text)).await;
}

pub async fn stops_a_fight(cluster: &Cluster) {
    let [a, b] = cluster.accounts("shop", ["a", "b"]).await;
    a.create("shop", NAME, &Edit::nothing()).await;
    let sides = rivals([&a, &b], "shop", NAME, Wakes::After(10));
    assert_limited(&sides).await;
    assert_eq!(users(&only_write_loop(cluster, "refusing").await), ["shop:a", "shop:b"]);
    until("an Event", async || !cluster.events("shop").await.is_empty()).await;
}

pub fn clear_annotations(cluster: &Cluster, account: &Account) -> Command {
    let mut script = cluster.command(format!("{ROOT}/manifests/clear-annotations.sh"));
    script.env("KUBECTL", tool("kubectl")).env("KUBECONFIG", &account.kubeconfig);
    script
}

/// Three writers that make up to 50 writes a second each.
pub async fn steady_writers(cluster: &Cluster, namespace: &str) -> Vec<Controller> {
    let admin = cluster.admin();
    let mut writers = Vec::new();
    for name in ["one", "two", "three"] {
        admin.create(namespace, name, &Edit::nothing()).await;
        writers.push(admin.control(namespace, name, Wakes::Every(20), Edit::renew("data.k")));
    }
    writers
}

/// Checks that no write has failed, and gives how many were stored.
pub fn stored_without_failure(writers: &[Controller]) -> u32 {
    let counts: Vec<_> = writers.iter().map(Controller::counts).collect();
    for count in &counts {
        assert!(count.stored > 50 && count.refused == 0 && count.error.is_none(), "{count:?}");
    }
    counts.iter().map(|count| count.stored).sum()
}

async fn calls(cluster: &Cluster) -> f64 {
    cluster
        .metric("apiserver_admission_webhook_admission_duration_seconds_count", &[".loopguard.dev"])
        .await
}

pub async fn failed_open(cluster: &Cluster) -> f64 {
    cluster.metric("apiserver_admission_webhook_fail_open_count", &[".loopguard.dev"]).await
}

/// Creates, updates and deletes a ConfigMap.
async fn write_thrice(cluster: &Cluster, namespace: &str, content: &Edit, update: &Edit) {
    let admin = cluster.admin();
    admin.create(namespace, "brief", content).await;
    admin.edit(namespace, "brief", update).await.unwrap();
    admin.delete(&path_in(namespace, "configmaps/brief")).await;
}

async fn only_the_secret_paths_are_served(cluster: &Cluster, pod: &Pod) {
    let hooks = Http::new(&pod.hooks_url, cluster.authority());
    let status = async |path: &str| hooks.post(path, Review::turn(1, 1).body()).await.unwrap().0;
    let paths = hook_paths(cluster);
    for secret in &paths {
        assert_eq!(status(secret).await, 200);
        assert!(!pod.process.log().contains(secret));
    }
    for guess in ["/", "/validate", "/mutate", "/validate/", &paths[0][..paths[0].len() - 1]] {
        assert_eq!(status(guess).await, 404, "{guess}");
    }

    let directory = format!("{ROOT}/manifests/enforce");
    for flags in [&[][..], &["--server-side", "--force-conflicts"]] {
        let apply = ["apply", "--dry-run=server", "-oyaml", "-k", &directory];
        assert_has(&cluster.kubectl(&[&apply, flags].concat()), &[&paths[0], &paths[1]]);
    }

    let remove = r#"-p=[{"op": "remove", "path": "/webhooks/0/clientConfig/service/path"}]"#;
    cluster.kubectl(&["patch", "validatingwebhookconfiguration/loopguard", "--type=json", remove]);
    until("the old path to close", async || status(&paths[0]).await == 404).await;
    healthy(cluster).await;
}

fn the_guard_cannot_redirect_its_webhooks(cluster: &Cluster, guard: &Account) {
    for (field, value) in [
        ("rules/0/resources", json!(["pods"])),
        ("namespaceSelector", json!({})),
        ("matchConditions", json!([])),
        ("failurePolicy", json!("Fail")),
        ("clientConfig/service/name", json!("other")),
        ("clientConfig", json!({"url": "https://127.0.0.1:1"})),
    ] {
        let patch =
            json!([{"op": "replace", "path": format!("/webhooks/0/{field}"), "value": value}]);
        let mut kubectl = cluster.command(tool("kubectl"));
        kubectl.env("KUBECONFIG", &guard.kubeconfig);
        kubectl.args(["patch", HOOKS, "loopguard", "--type=json", &format!("-p={patch}")]);
        let said = String::from_utf8(kubectl.output().unwrap().stderr).unwrap();
        assert_eq!(said.matches("ValidatingAdmissionPolicy").count(), 2, "{field}: {said}");
    }
}

#[tokio::test]
async fn enforce_stops_a_fight_fails_open_and_uninstalls_cleanly() {
    let cluster = Cluster::start().await;
    let (_kubelet, mut pod) = install(&cluster, "manifests/enforce").await;
    let admin = cluster.admin();
    stops_a_fight(&cluster).await;
    let guard = cluster.plain_account("loopguard", "loopguard").await;
    for path in [
        "/api/v1/secrets",
        "/api/v1/namespaces/shop/configmaps/shared",
        "/api/v1/namespaces/loopguard/secrets/loopguard-tls",
    ] {
        assert!(
            matches!(guard.get(path).await, Err(kube::Error::Api(status)) if status.code == 403)
        );
    }
    the_guard_cannot_redirect_its_webhooks(&cluster, &guard);
    only_the_secret_paths_are_served(&cluster, &pod).await;

    let locks = [
        Edit::renew("annotations.control-plane.alpha.kubernetes.io/leader"),
        Edit::set("annotations.leader", "db-0").and(Edit::stamp("annotations.renewTime")),
        Edit::renew("annotations.lockgate.io/abc"),
        Edit::renew("data.leader.pod.route"),
    ];
    for signal in [Signal::STOP, Signal::KILL] {
        pod.process.signal(signal);
        let (called, failed) = (calls(&cluster).await, failed_open(&cluster).await);
        for lock in &locks {
            write_thrice(&cluster, "default", lock, lock).await;
        }
        assert_eq!(calls(&cluster).await, called, "a lock's write waits on no hook");
        admin.edit("shop", NAME, &Edit::renew("data.other")).await.unwrap();
        assert_eq!(failed_open(&cluster).await, failed + 2.0);
        assert_has(
            &failure(&cluster, &["doctor"]).await,
            &["FAIL  validate hook: did not answer", "FAIL  mutate hook", "fix: check"],
        );
    }
    pod.process.kill();

    cluster.kubectl(&["delete", HOOKS, "loopguard"]);
    assert_has(&failure(&cluster, &["doctor"]).await, &["is not registered"]);
    cluster.kubectl(&["-nshop", "create", "secret", "generic", "marked"]);
    let annotation = format!("{ANNOTATION}=x");
    cluster.kubectl(&["-nshop", "annotate", "secret/marked", &annotation, "other=kept"]);
    let all = || cluster.kubectl(&["get", "configmaps,secrets", "-nshop", "-ojson"]);
    assert_eq!(all().matches(ANNOTATION).count(), 2);
    stdout(&mut clear_annotations(&cluster, cluster.admin()));
    assert!(!all().contains(ANNOTATION) && all().contains("kept"));
}

#[tokio::test]
async fn clearing_annotations_reads_every_page_and_fetches_no_secret() {
    let cluster = Cluster::start().await;

    let create = async |n: usize| {
        let value: String = std::iter::repeat_with(fastrand::alphanumeric).take(8000).collect();
        let key = if n.is_multiple_of(101) { ANNOTATION } else { "other" };
        let metadata = json!({"name": format!("s-{n:03}"), "annotations": {key: "x", "name": "y"}});
        let secret = json!({"metadata": metadata, "stringData": {"k": value}});
        cluster.admin().post(&path_in("default", "secrets"), secret).await;
    };
    futures::stream::iter(0..510).for_each_concurrent(8, create).await;
    let clear = |account: &Account| clear_annotations(&cluster, account);
    let denied = clear(&cluster.plain_account("default", "nobody").await).output().unwrap();
    assert!(!denied.status.success());
    assert_has(&String::from_utf8_lossy(&denied.stderr), &["403", "cannot list resource"]);

    let sent = async || cluster.metric("apiserver_response_sizes_sum", &["secrets", "LIST"]).await;
    let before = sent().await;
    assert_eq!(stdout(&mut clear(cluster.admin())).lines().count(), 6);
    let sent = sent().await - before;
    // The values alone are 4 MB, and hardly compress.
    assert!(sent > 0.0 && sent < 1e6, "{sent}");
    let left = cluster.kubectl(&["get", "secrets", "-ojsonpath={..annotations}"]);
    assert!(!left.contains(ANNOTATION) && left.matches("other").count() == 504);
}

#[tokio::test]
async fn audit_gets_every_write_that_it_should_and_no_other() {
    let cluster = Cluster::start().await;
    let (_kubelet, _pod) = install(&cluster, ".").await;
    assert_eq!(cluster.kubectl(&["get", "mutatingwebhookconfigurations", "-oname"]), "");
    cluster.namespace("opted-out").await;
    cluster.kubectl(&["label", "namespace", "opted-out", "loopguard.dev/ignore=true"]);
    let contents =
        [Edit::nothing(), Edit::set("data.k", "v"), Edit::set("annotations.leader", "only")];
    for (namespace, expected) in
        [("default", 3.0), ("kube-system", 0.0), ("loopguard", 0.0), ("opted-out", 0.0)]
    {
        for content in &contents {
            let before = calls(&cluster).await;
            write_thrice(&cluster, namespace, content, &Edit::set("labels.a", "b")).await;
            assert_eq!(calls(&cluster).await - before, expected, "{namespace}");
        }
    }
}

#[tokio::test]
async fn a_rolling_restart_under_load_loses_no_review() {
    let cluster = Cluster::start().await;
    let (kubelet, mut pod) = install(&cluster, "manifests/annotate").await;
    // A busy test machine can take longer than the shipped second, which is another kind of loss.
    cluster.json_patch(&format!("{HOOKS} loopguard"), "replace", "/webhooks/0/timeoutSeconds", 30);
    let writers = steady_writers(&cluster, "default").await;
    let failed = failed_open(&cluster).await;
    for _ in 0..2 {
        let mut old = std::mem::replace(&mut pod, kubelet.start_pod().await);
        old.process.signal(Signal::TERM);
        until("readiness to fail", async || {
            matches!(old.admin.get("/readyz").await, Some((503, _)))
        })
        .await;
        assert!(eventually("the exit", async || old.process.exit_status()).await.success());
    }
    stored_without_failure(&writers);
    assert_eq!(failed_open(&cluster).await, failed);

    cluster.kubectl(&["delete", "mutatingwebhookconfiguration", "loopguard"]);
    doctor_says(&cluster, "annotate mode needs it").await;

    cluster.kubectl(&["-nloopguard", "delete", "configmap", "loopguard-policy"]);
    let _without_a_policy = kubelet.start_pod().await;
    doctor_says(&cluster, "FAIL  policy: the policy is missing").await;
}
