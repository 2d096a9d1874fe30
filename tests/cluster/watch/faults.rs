//! What a missing permission, an old server or a broken connection costs a watch.

use super::*;

/// Two accounts that undo each other in `shop/settings`.
pub async fn fight(cluster: &Cluster) -> [Controller; 2] {
    let [a, b] = cluster.accounts("shop", ["a", "b"]).await;
    cluster.admin().create("shop", "settings", &Edit::set("data.k", "x")).await;
    rivals([&a, &b], "shop", "settings", Wakes::After(40))
}

/// Waits until the sides have stored enough more writes for a watch to know their loop.
pub async fn some_rounds(sides: &[Controller; 2]) {
    let before = sides[0].counts().stored;
    until("twenty rounds", async || sides[0].counts().stored >= before + 20).await;
}

pub fn fields(report: &Value) -> Vec<&Value> {
    list(&report["loops"]).iter().map(|found| &found["fields"][0]).collect()
}

#[tokio::test]
async fn each_missing_permission_costs_its_own_part_and_the_printed_role_grants_it() {
    let cluster = Cluster::start().await;
    let sides = fight(&cluster).await;
    let admin = cluster.plain_account("shop", "admin").await;
    let output = run(&cluster, &["watch", &admin.flag()]).await;
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let said = String::from_utf8(output.stdout).unwrap();
    assert_has(&said, &["Incomplete", "you lack permission", "--details prints the role"]);
    assert_has(&String::from_utf8(output.stderr).unwrap(), &["nothing could be watched"]);

    let kubectl = |line: &str| cluster.kubectl(&Vec::from_iter(line.split(' ')));
    kubectl("-nshop create role view --verb=list,watch --resource=configmaps");
    kubectl("-nshop create rolebinding view --role=view --serviceaccount=shop:admin");
    until("the role", async || admin.get("/api/v1/namespaces/shop/configmaps").await.is_ok()).await;
    let named = Watching::start(&cluster, &admin, &["-nshop", "cm", "widgets", "-ojson"]).await;
    let file = admin.kubeconfig.to_str().unwrap();
    kubectl(&format!("--kubeconfig={file} config set-context --current --namespace=shop"));
    let all = Watching::start(&cluster, &admin, &["--details"]).await;
    some_rounds(&sides).await;
    named.0.signal(Signal::TERM);
    all.0.signal(Signal::INT);
    let report = named.json().await;
    assert_eq!(fields(&report), ["data.k"]);
    assert_has(&report["watch"]["gaps"].to_string(), &["the cluster has no widgets", "/metrics"]);
    let parts =
        ["one or more writers", "data.k", "only in the namespace shop", "no lister is named"];
    let text = all.ends_with(0, &parts).await;
    assert!(
        ["undoes itself", "self-fight", "keeper:"].iter().all(|it| !text.contains(it)),
        "{text}"
    );

    cluster.apply(&under(&text, "have this role bound").unwrap());
    kubectl(
        "create clusterrolebinding w --clusterrole=loopguard-watch --serviceaccount=shop:admin",
    );
    until("the role", async || admin.get("/api/v1/secrets").await.is_ok()).await;
    let report = Watching::start(&cluster, &admin, &["--for=10s", "-ojson"]).await.json().await;
    assert_json(&report, &json!({"watch/gaps": [], "log/incomplete": false}));

    assert_has(&failure(&cluster, &["watch", "widgets"]).await, &["the cluster has no widgets"]);
    let kubeconfig = std::fs::read_to_string(cluster.kubeconfig()).unwrap();
    for (from, to, cause) in [
        (
            cluster.url(),
            &*format!("https://127.0.0.1:{}", free_port()),
            "cannot reach the API server",
        ),
        (&cluster.admin().token, "wrong", "rejects the kubeconfig's credentials"),
    ] {
        let file = cluster.scratch().write("broken", kubeconfig.replace(from, to));
        let said = failure(&cluster, &["watch", "--kubeconfig", file.to_str().unwrap()]).await;
        assert_has(&said, &[cause]);
    }
}

#[tokio::test]
async fn a_watch_that_could_not_see_does_not_say_that_there_is_no_loop() {
    let cluster = Cluster::start().await;
    let viewer = cluster.plain_account("shop", "viewer").await;
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]});
    cluster.grant(&viewer, json!([rule])).await;
    assert_has(&failure(&cluster, &["watch", "-n", "shpo"]).await, &["has no namespace shpo"]);
    cluster.admin().create("shop", "settings", &Edit::set("data.k", "x")).await;
    let cases = [
        (&["cm", "-nshop", "--for=10s"][..], 0, "No loop. It watched configmaps in shop for"),
        (&["cm", "-nshpo", "--for=10s"], 1, "namespace shpo has none of these objects"),
        (&["cm,secrets", "--for=10s"], 1, "Not watched, since you lack permission: secrets."),
        (&["cm", "--for=1s"], 1, "too short"),
    ];
    let runs = cases.map(async |(args, code, words)| {
        let args = [args, &["--fail-on-findings"]].concat();
        let text = Watching::start(&cluster, &viewer, &args).await.ends_with(code, &[words]).await;
        assert!(text.starts_with(if code == 0 { "No loop" } else { "Incomplete" }), "{text}");
    });
    futures::future::join_all(runs).await;

    let idle = cluster.account("ops", "idle").await;
    let args = ["sa", "--for=20s", "--fail-on-findings"];
    let (status, text) = tokio::select! {
        report = Watching::start(&cluster, cluster.admin(), &args).await.report() => report,
        () = send_no_ops(&idle, 75) => unreachable!(),
    };
    assert!(status == Some(1) && text.starts_with("Incomplete"), "{text}");
    assert_has(&text, &["writes of serviceaccounts changed nothing"]);
}

#[tokio::test]
async fn a_stalled_connection_or_a_stopped_process_is_no_silence() {
    let cluster = &Cluster::start().await;
    cluster.namespace("stalled").await;
    cluster.admin().create("stalled", "a", &Edit::nothing()).await;
    let network = Relay::to(cluster.port());
    let relayed = cluster.through(cluster.admin(), network.port);
    let start = async |who, flag| {
        Watching::start(cluster, who, &["cm", "-nstalled", "--for=10s", flag]).await
    };
    let (cut_off, quiet_cut_off, stopped, quiet_stopped) = tokio::join!(
        start(&relayed, "--fail-on-findings"),
        start(&relayed, "--expect-quiet"),
        start(cluster.admin(), "--fail-on-findings"),
        start(cluster.admin(), "--expect-quiet"),
    );
    network.stall(true);
    stopped.0.signal(Signal::STOP);
    quiet_stopped.0.signal(Signal::STOP);
    let _churn = cluster.admin().control("stalled", "a", Wakes::Every(200), Edit::renew("data.k"));
    cut_off.ends_with(1, &["Incomplete", "Not watched to the end"]).await;
    stopped.0.signal(Signal::CONT);
    quiet_stopped.0.signal(Signal::CONT);
    stopped.ends_with(1, &["Incomplete", "Nothing arrived"]).await;
    quiet_stopped.ends_with(3, &["Not quiet.", "data.k"]).await;
    quiet_cut_off.ends_with(1, &["Cannot tell.", "configmaps"]).await;
}

#[tokio::test]
async fn a_403_that_passes_blinds_no_watch() {
    let rules = "{level: Metadata, users: ['system:serviceaccount:shop:viewer']}";
    let cluster = Cluster::audited(rules).await;
    let viewer = cluster.plain_account("shop", "viewer").await;
    let allow = async |resources: &[&str]| {
        let rule = json!({"apiGroups": [""], "resources": resources, "verbs": ["list", "watch"]});
        let paths = json!({"nonResourceURLs": ["*"], "verbs": ["get"]});
        let rules = if resources.len() > 1 { json!([rule, paths]) } else { json!([rule]) };
        cluster.grant(&viewer, rules).await;
    };
    let answers = |path: &str, code: u16| {
        let log = cluster.audit_text();
        let parts = [format!("\"requestURI\":\"{path}"), format!("\"code\":{code}")];
        log.lines().filter(|line| parts.iter().all(|part| line.contains(part))).count()
    };
    let (watch, dump) = ("/api/v1/configmaps?watch", "/debug/api_priority_and_fairness/dump_req");
    allow(&["services"]).await;
    let watching =
        Watching::start(&cluster, &viewer, &["cm,services", "--for=10m", "-ojson"]).await;
    allow(&["configmaps", "services"]).await;
    until("the watch and a sample", async || answers(watch, 200) > 2 && answers(dump, 200) > 0)
        .await;

    // The permission goes while the watch runs, which shows once its connection drops.
    allow(&["services"]).await;
    cluster.restart_api_server().await;
    until("a refusal", async || answers(watch, 403) > 0).await;
    let before = answers(watch, 200);
    allow(&["configmaps", "services"]).await;
    until("the watch", async || answers(watch, 200) > before).await;
    let sides = fight(&cluster).await;
    // That watch may turn out to have expired, and the next comes within 8 s.
    pause(9).await;
    some_rounds(&sides).await;
    let report = watching.stop().await;
    assert_eq!(fields(&report), ["data.k"], "{report:#}");
}

#[tokio::test]
async fn a_secret_fight_under_one_manager_name_is_a_finding_without_its_data() {
    let cluster = Cluster::start().await;
    let [a, b] = cluster.accounts("one-name", ["a", "b"]).await;
    cluster.kubectl(&["-none-name", "create", "secret", "generic", "tls", "--from-literal=ca=x"]);
    let path = path_in("one-name", "secrets/tls?fieldManager=manager");
    let fight = async {
        for side in [&a, &b].into_iter().cycle() {
            side.patch(&path, json!({"stringData": {"ca": side.username}})).await;
            pause(1).await;
        }
    };
    let args = ["secrets", "-none-name", "--for=20s", "--fail-on-findings", "--details"];
    let watching = Watching::start(&cluster, cluster.admin(), &args).await;
    tokio::select! {
        _ = watching.ends_with(3, &["suspected churn", "secret one-name/tls", "--read-secrets"]) => {}
        () = fight => unreachable!(),
    }
}

#[tokio::test]
async fn an_old_server_that_restarts_is_watched_on_without_a_list() {
    let options = Options::audited("{level: Metadata, users: [admin]}").oldest();
    let cluster = Cluster::start_with(options).await;
    let sides = fight(&cluster).await;
    let watching = Watching::start(&cluster, cluster.admin(), &["cm", "--for=10m", "-ojson"]).await;
    some_rounds(&sides).await;
    // While it sleeps, one restart drops its watch. After another, the events in between are gone.
    watching.0.signal(Signal::STOP);
    for _ in 0..2 {
        cluster.restart_api_server().await;
        cluster.admin().edit("shop", "settings", &Edit::renew("data.other")).await.unwrap();
    }
    watching.0.signal(Signal::CONT);
    let ours = |part: &str| {
        let log = cluster.audit_text();
        let lines = log.lines().filter(|line| line.contains("RequestReceived"));
        lines.filter(|line| line.contains(&format!("\"/api/v1/configmaps{part}"))).count()
    };
    until("a third watch", async || ours("?watch=true") >= 3).await;
    some_rounds(&sides).await;
    let report = watching.stop().await;
    assert_eq!(fields(&report), ["data.k"]);
    let said = report["watch"]["gaps"].to_string();
    assert_has(&said, &["Started again from the present 1 time", "Before Kubernetes 1.28"]);
    // The present version is asked for at each start, and to catch up at the end.
    assert_eq!((ours("?limit=1"), ours("")), (3, 3 + ours("?watch=true")));
}
