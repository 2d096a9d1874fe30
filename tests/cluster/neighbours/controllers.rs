//! kube-controller-manager, with its default controllers, each under its own account.

use super::*;

const JOBS: usize = 10;

/// No kubelet runs here. So this says of each new pod that it is ready, or that its Job is done.
async fn report_on_pods(guarded: &Guarded) {
    let kubelet = guarded.account("kubelet").await;
    loop {
        let pending = guarded.get("pods?fieldSelector=status.phase%3DPending").await;
        for pod in list_at(&pending, "items") {
            let status = match pod["spec"]["restartPolicy"] == "Never" {
                true => json!({"phase": "Succeeded"}),
                false => json!({
                    "phase": "Running",
                    "podIP": "127.0.0.1",
                    "conditions": [{"type": "Ready", "status": "True"}],
                }),
            };
            let path =
                path_in(NAMESPACE, &format!("pods/{}/status", text(&pod["metadata"]["name"])));
            // It may have been deleted since the list.
            kubelet.send("PATCH", &path, &json!({"status": status})).await.ok();
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

fn manifests() -> String {
    let workload = |kind: &str, name: &str, replicas: u32| {
        let (labels, containers) =
            (json!({"app": name}), json!([{"name": "main", "image": "app:1"}]));
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}},
        }})
    };
    let job = |n| {
        let pod =
            json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "job"}]});
        json!({
            "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": format!("job-{n}")},
            "spec": {"completions": 6, "parallelism": 3, "template": {"spec": pod}},
        })
    };
    let token = json!({
        "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
        "metadata": {"name": "token", "annotations": {"kubernetes.io/service-account.name": "pipeline"}},
    });
    let mut items =
        vec![workload("Deployment", "web", 12), workload("StatefulSet", "db", 3), token];
    items.extend((0..JOBS).map(job));
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

async fn ship_and_tear_down(guarded: &Guarded) {
    let pipeline = guarded.account("pipeline").await;
    let kubectl = async |args: &str| {
        let mut command = guarded.command(tool("kubectl"), &pipeline);
        command.args(["--namespace", NAMESPACE]).args(args.split(' '));
        attempt(command).await.unwrap_or_else(|error| panic!("kubectl {args}: {error}"))
    };
    let change = async |args: &str| {
        kubectl(&format!("{args} deployment/web statefulset/db")).await;
        kubectl("rollout status --timeout=3m deployment/web statefulset/db").await;
    };
    guarded.cluster.scratch().write("all.json", manifests());
    kubectl("apply -f all.json").await;
    kubectl("rollout status --timeout=3m deployment/web statefulset/db").await;
    for n in 0..30 {
        pipeline.create(NAMESPACE, &format!("settings-{n}"), &Edit::set("data.k", "v")).await;
    }
    for version in 2..=5 {
        kubectl(&format!("set image deployment/web statefulset/db main=app:{version}")).await;
        kubectl("rollout status --timeout=3m deployment/web statefulset/db").await;
    }
    for args in ["rollout undo", "rollout restart", "scale --replicas=5"] {
        change(args).await;
    }
    let complete = kubectl("wait --for=condition=Complete --timeout=3m jobs --all").await;
    assert_eq!(complete.lines().count(), JOBS);
    assert!(guarded.get("secrets/token").await["data"]["token"].is_string());
    assert!(guarded.get("configmaps/kube-root-ca.crt").await["data"]["ca.crt"].is_string());
    kubectl("delete deployment/web --cascade=foreground --timeout=3m").await;
}

async fn rollouts_jobs_and_a_deletion(policy: Policy) {
    let guarded = Guarded::start(policy).await;
    let (cluster, scratch) = (&guarded.cluster, guarded.cluster.scratch());
    let authority = scratch.write("ca.crt", cluster.authority().pem());
    let flags = [
        "--use-service-account-credentials",
        &format!("--root-ca-file={}", authority.display()),
        &format!("--service-account-private-key-file={}", cluster.signing_key().display()),
    ];
    let mut manager = cluster.controller_manager(cluster.admin(), &["*"], &flags);
    tokio::select! {
        () = ship_and_tear_down(&guarded) => {}
        () = report_on_pods(&guarded) => {}
    }
    cluster.kubectl(&["delete", "namespace", NAMESPACE, "--timeout=3m"]);
    manager.assert_running();
    guarded.finish().await.assert_undisturbed();
}

#[tokio::test]
#[ignore = "make neighbours"]
async fn by_default() {
    rollouts_jobs_and_a_deletion(Policy::Default).await;
}

#[tokio::test]
#[ignore = "make neighbours"]
async fn under_a_write_limit() {
    rollouts_jobs_and_a_deletion(Policy::Limited).await;
}
