//! Load that is no loop, a watch of one object, and a saved run.

use k8s_openapi::api::core::v1::{Pod, Secret, Service};
use kube::api::PostParams;
use testbed::parse;

use super::*;

/// Sends a request so many times a second, whatever becomes of each.
async fn repeat<T>(per_second: f64, request: impl AsyncFn(u32) -> T) {
    let mut ticks = tokio::time::interval(Duration::from_secs_f64(1.0 / per_second));
    for number in 0.. {
        ticks.tick().await;
        request(number).await;
    }
}

/// The findings of a text report, as one line.
fn findings(report: &str) -> String {
    report.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn watch_and_scan_name_each_kind_of_load_and_no_cheap_list() {
    let rules = "{level: RequestResponse, users: ['system:serviceaccount:ops:bulky'], verbs: [patch]},{level: Metadata}";
    let cluster = audited(rules, Options::default()).await;
    let names = ["stuck", "poller", "bulky", "hoarder", "streamer", "probe", "agent"];
    let accounts = futures::future::join_all(names.map(|name| cluster.account("ops", name))).await;
    let [stuck, poller, bulky, hoarder, streamer, probe, agent] = &accounts[..] else {
        unreachable!()
    };
    let (admin, post) = (cluster.admin(), &PostParams::default());
    for number in 0..40 {
        let metadata = json!({"name": format!("app-{number}")});
        let containers = json!([{"name": "app", "image": "registry.example/app:1"}]);
        let spec = json!({"nodeName": format!("node-{number}"), "serviceAccountName": "stuck", "containers": containers});
        admin
            .api::<Pod>("ops")
            .create(post, &parse(json!({"metadata": metadata, "spec": spec})))
            .await
            .unwrap();
        let service = json!({"metadata": metadata, "spec": {"clusterIP": "None"}});
        admin.api::<Service>("ops").create(post, &parse(service)).await.unwrap();
    }
    admin.create("ops", "large", &Edit::set("data.bulk", &"x".repeat(800_000))).await;

    let secret = |name: String| -> Secret { parse(json!({"metadata": {"name": name}})) };
    let hoard = repeat(2.0, async |number| {
        hoarder.api("ops").create(post, &secret(format!("token-{number}"))).await
    });
    let invalid: Pod = parse(json!({"metadata": {"name": "no-containers"}}));
    let rewrite = async |number: u32| {
        let patch = kube::api::Patch::Merge(json!({"data": {"round": format!("r{number}x")}}));
        let api = bulky.api::<k8s_openapi::api::core::v1::ConfigMap>("ops");
        api.patch("large", &Default::default(), &patch).await.unwrap()
    };
    let stream = async |_| {
        // With bookmarks, the API server would need a newer etcd.
        let params = kube::api::WatchParams::default().disable_bookmarks();
        let events =
            kube::Api::<Service>::all(streamer.client.clone()).watch(&params, "0").await.unwrap();
        events.take(40).count().await
    };
    let others = async {
        tokio::join!(
            repeat(20.0, async |_| stuck.api("ops").create(post, &invalid).await),
            repeat(100.0, async |_| poller.get("/api/v1/namespaces/ops/services/app-1").await),
            repeat(0.8, rewrite),
            repeat(1.5, stream),
            repeat(2.0, async |_| probe.get("/api/v1/serviceaccounts?limit=1").await),
            repeat(8.0, async |number| agent
                .get(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3Dnode-{}", number % 40))
                .await),
        )
    };
    let saved = cluster.scratch().join("run.json");
    let saved = saved.to_str().unwrap();
    let watch = async {
        let watching =
            Watching::start(&cluster, admin, &["--for=40s", "--details", "--save", saved]).await;
        tokio::select! {
        report = watching.ends_with(0, &[]) => report,
        _ = others => unreachable!(),
        }
    };
    // A log shows a growing count only after a minute and a half.
    let (watched, _) = tokio::join!(watch, tokio::time::timeout(Duration::from_secs(100), hoard));
    let scanned =
        loopguard(&cluster, &["scan", "--details", cluster.audit_log().to_str().unwrap()]).await;
    let verdict =
        "Found 1 list storm, 1 read storm, 1 stuck writer, 1 large rewrite and 1 growing resource.";
    for report in [&watched, &scanned] {
        let said = [
            verdict,
            "listed services in all",
            "last with status 422",
            "rewrote configmap ops/large",
            "GETs of",
        ];
        assert_has(&findings(report), &said);
    }
    let accounts = [
        "ops:streamer listed",
        "ops:poller sent",
        "ops:stuck failed",
        "ops:bulky rewrote",
        "ops:hoarder created",
    ];
    assert_has(&findings(&scanned), &accounts);

    let again = loopguard(&cluster, &["scan", "--details", saved]).await;
    assert_eq!(again, watched);
    let bug_report = loopguard(&cluster, &["scan", "-omarkdown", saved]).await;
    assert_has(&bug_report, &["**Kubernetes**: `v1."]);
    let names_the_account = findings(&watched).contains("ops:stuck failed");
    assert_eq!(bug_report.contains("registry.example/app:1"), names_the_account, "{bug_report}");
    assert!(!std::fs::read_to_string(saved).unwrap().contains("xxxx"));
}

#[tokio::test]
async fn a_watch_of_one_object_shows_who_changes_which_field_and_no_other_object() {
    let cluster = Cluster::shared().await;
    let account = cluster.account("one-object", "a").await;
    for name in ["watched", "other"] {
        account.create("one-object", name, &Edit::set("data.other", "kept")).await;
    }
    let _sides = ["x", "y"].map(|value| {
        account.control("one-object", "other", Wakes::After(50), Edit::set("data.k", value))
    });
    let watching =
        Watching::start(&cluster, cluster.admin(), &["cm/watched", "-none-object", "--for=10s"])
            .await;
    for (manager, key) in [("sync", "a"), ("sync", "a"), ("helm", "b")] {
        let patch = json!({"data": {key: fastrand::u64(..).to_string()}}).to_string();
        cluster.kubectl(&[
            "patch",
            "cm/watched",
            "-none-object",
            "--field-manager",
            manager,
            "-p",
            &patch,
        ]);
    }
    let report = watching.ends_with(0, &["No loop. It watched configmap one-object/watched"]).await;
    assert_has(&findings(&report), &["data.a sync 2 ", "data.b helm 1 "]);
    assert_has(
        &failure(&cluster, &["watch", "cm/absent"]).await,
        &["the cluster has no configmap default/absent"],
    );
}
