//! Load that is no loop, a watch of one object, and a saved run.

use k8s_openapi::api::core::v1::Service;

use super::*;

/// Sends a request so many times a second, whatever becomes of each.
async fn repeat<T>(per_second: f64, request: impl AsyncFn(u32) -> T) {
    let mut ticks = tokio::time::interval(Duration::from_secs_f64(1.0 / per_second));
    for number in 0.. {
        ticks.tick().await;
        request(number).await;
    }
}

#[tokio::test]
async fn watch_and_scan_name_each_kind_of_load_and_no_cheap_list() {
    let _alone = HEAVY_LOAD.lock().await;
    let rules = "{level: RequestResponse, users: ['system:serviceaccount:ops:bulky'], verbs: [patch]},{level: Metadata}";
    let cluster = Cluster::audited(rules).await;
    let names = ["stuck", "poller", "bulky", "hoarder", "streamer", "probe", "agent"];
    let [stuck, poller, bulky, hoarder, streamer, probe, agent] =
        &cluster.accounts("ops", names).await;
    let admin = cluster.admin();
    for number in 0..40 {
        let metadata = json!({"name": format!("app-{number}")});
        let containers = json!([{"name": "app", "image": "registry.example/app:1"}]);
        let spec = json!({"nodeName": format!("node-{number}"), "serviceAccountName": "stuck", "containers": containers});
        admin.post(&path_in("ops", "pods"), json!({"metadata": metadata, "spec": spec})).await;
        let service = json!({"metadata": metadata, "spec": {"clusterIP": "None"}});
        admin.post(&path_in("ops", "services"), service).await;
    }
    admin.create("ops", "large", &Edit::set("data.bulk", &"x".repeat(800_000))).await;

    let hoard = repeat(2.0, async |number| {
        let secret = json!({"metadata": {"name": format!("token-{number}")}});
        hoarder.post(&path_in("ops", "secrets"), secret).await
    });
    let invalid = json!({"metadata": {"name": "no-containers"}});
    let rewrite = async |number: u32| {
        let patch = json!({"data": {"round": format!("r{number}x")}});
        bulky.patch(&path_in("ops", "configmaps/large"), patch).await
    };
    let stream = async |_| {
        // With bookmarks, the API server would need a newer etcd.
        let params = kube::api::WatchParams::default().disable_bookmarks();
        let events =
            kube::Api::<Service>::all(streamer.client.clone()).watch(&params, "0").await.unwrap();
        events.take(40).count().await
    };
    // Five pollers keep up their rate together even if the API server answers slowly.
    let poll = async |_| poller.get("/api/v1/namespaces/ops/services/app-1").await;
    let others = async {
        tokio::join!(
            repeat(20.0, async |_| stuck.send("POST", &path_in("ops", "pods"), &invalid).await),
            futures::future::join_all((0..5).map(|_| repeat(20.0, poll))),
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
        let report = tokio::select! {
            report = watching.ends_with(0, &[]) => report,
            _ = others => unreachable!(),
        };
        // A request that was just cancelled is logged with status 504, so it must not be the last.
        pause(1).await;
        stuck.send("POST", &path_in("ops", "pods"), &invalid).await.unwrap_err();
        report
    };
    // A log shows a growing count only after a minute and a half.
    let (watched, _) = tokio::join!(watch, tokio::time::timeout(Duration::from_secs(100), hoard));
    let scanned = loopguard(&cluster, &["scan", "--details", &cluster.audit_log()]).await;
    let verdict =
        "Found 1 list storm, 1 read storm, 1 stuck writer, 1 large rewrite and 1 growing resource.";
    for report in [&watched, &scanned] {
        assert_has(&squeezed(report), &[verdict, "listed services in all", "last with status 422"]);
        assert_has(&squeezed(report), &["rewrote configmap ops/large", "GETs of"]);
    }
    let accounts = [
        "ops:streamer listed",
        "ops:poller sent",
        "ops:stuck failed",
        "ops:bulky rewrote",
        "ops:hoarder created",
    ];
    assert_has(&squeezed(&scanned), &accounts);

    let again = loopguard(&cluster, &["scan", "--details", saved]).await;
    assert_eq!(again, watched);
    let bug_report = loopguard(&cluster, &["scan", "-omarkdown", saved]).await;
    assert_has(&bug_report, &["**Kubernetes**: `v1."]);
    let names_the_account = squeezed(&watched).contains("ops:stuck failed");
    assert_eq!(bug_report.contains("registry.example/app:1"), names_the_account, "{bug_report}");
    assert!(!std::fs::read_to_string(saved).unwrap().contains("xxxx"));
}

#[tokio::test]
async fn a_watch_of_one_namespace_does_not_fail_on_a_stuck_writer_in_another() {
    let cluster = Cluster::start().await;
    let stuck = cluster.account("broken", "stuck").await;
    cluster.account("calm", "idle").await;
    let invalid = json!({"metadata": {"name": "no-containers"}});
    let path = path_in("broken", "pods");
    let watch = async |scope: &[&str], code| {
        let args = [&["cm", "--for=10s", "--fail-on-findings"], scope].concat();
        Watching::start(&cluster, cluster.admin(), &args).await.ends_with(code, &[]).await
    };
    let (whole_cluster, calm_namespace) = tokio::select! {
        reports = async { tokio::join!(watch(&[], 3), watch(&["-ncalm"], 0)) } => reports,
        () = repeat(20.0, async |_| stuck.send("POST", &path, &invalid).await) => unreachable!(),
    };
    assert_has(&whole_cluster, &["Found 1 stuck writer"]);
    assert_has(&squeezed(&calm_namespace), &["create pods 422"]);
}

#[tokio::test]
async fn a_watch_of_one_object_shows_who_changes_which_field_and_no_other_object() {
    let cluster = Cluster::start().await;
    let account = cluster.account("one-object", "a").await;
    for name in ["watched", "other"] {
        account.create("one-object", name, &Edit::set("data.other", "kept")).await;
    }
    let _sides = rivals([&account, &account], "one-object", "other", Wakes::After(50));
    let watching =
        Watching::start(&cluster, cluster.admin(), &["cm/watched", "-none-object", "--for=10s"])
            .await;
    for (manager, key) in [("sync", "a"), ("sync", "a"), ("helm", "b")] {
        let path = path_in("one-object", &format!("configmaps/watched?fieldManager={manager}"));
        cluster.admin().patch(&path, json!({"data": {key: fastrand::u64(..).to_string()}})).await;
    }
    let report = watching.ends_with(0, &["No loop. It watched configmap one-object/watched"]).await;
    assert_has(&squeezed(&report), &["data.a sync 2 ", "data.b helm 1 "]);
    let said = failure(&cluster, &["watch", "cm/absent"]).await;
    assert_has(&said, &["the cluster has no configmap default/absent"]);
}
