//! `loopguard watch --expect-quiet`, against a bare API server such as envtest's.

use futures::future::join_all;
use tokio::task::JoinSet;

use super::{operators::*, *};

/// Each operator, and what is said of it: the resource, the fields, the managers and the
/// difference. For writes that store nothing, it is the resource and what became of them.
const OPERATORS: &[(&str, &str)] = &[
    ("stamps", "widgets.example.com [status.at] [stamps] only-a-time"),
    ("stamps-slowly", "configmaps [data.k] [stamps-slowly] only-a-time"),
    ("salts", "secrets [data.hash] [salts] new-every-time"),
    ("salts-unread", "secrets [data] [salts-unread] hidden"),
    ("shuffles", "configmaps [data.k] [shuffles] reordered"),
    ("flips", "deployments.apps [spec.replicas] [flips] fixed-values"),
    ("fights", "widgets.example.com [metadata.labels.team] [fights,rival] fixed-values"),
    ("appends", "widgets.example.com [status.log] [appends] grows"),
    ("recreates", "configmaps [] [recreates] recreated"),
    ("leaks", "configmaps [] [leaks] new-names"),
    ("edits-a-list", "widgets.example.com [spec.items[name=a].at] [edits-a-list] only-a-time"),
    ("strips", "widgets.example.com [metadata.labels.team] [adder] added-and-removed"),
    ("updates-in-vain", "serviceaccounts updates"),
    ("creates-in-vain", "limitranges failed"),
    ("blocked", "resourcequotas rejected"),
    ("strict", "roles.rbac.authorization.k8s.io updates"),
    ("routes", "endpoints [subsets] [rival,routes] fixed-values"),
    ("is-routed", ""),
    ("resyncs", ""),
    ("idles", ""),
    ("settles", ""),
    ("leads", ""),
    ("exempted", ""),
];

async fn check(cluster: &Cluster, who: &Account, namespace: &str, more: &[&str]) -> Watching {
    let args = [&["--expect-quiet", "--for=10s", "-n", namespace], more].concat();
    Watching::start(cluster, who, &args).await
}

fn objects(report: &Value) -> String {
    let line = |found: &Value| {
        let keys = ["resource", "fields", "managers", "difference"];
        keys.map(|key| found[key].to_string()).join(" ").replace('"', "")
    };
    let mut lines = Vec::from_iter(list(&report["objects"]).iter().map(line));
    for found in list(&report["noOps"]).iter().filter(|it| it["fails"] == true) {
        for key in ["updates", "failed", "rejected"].into_iter().filter(|key| found[key] != 0) {
            lines.push(format!("{} {key}", found["resource"].as_str().unwrap()));
        }
    }
    lines.join("; ")
}

/// Gives the operator, which still runs.
async fn judge(cluster: &Cluster, name: &'static str, expected: &str) -> JoinSet<()> {
    let operator = Operator::install(cluster, name).await;
    let running = operator.clone().run();
    // A failed create cannot be traced to a namespace, so the others have to excuse it.
    let policy = match name {
        "creates-in-vain" => "",
        _ => {
            "rules: [{match: {namespace: exempted, field: data.k}, exempt: true},\
            {match: {resource: limitranges}, exempt: true}]"
        }
    };
    let policy = cluster.scratch().write(&format!("{name}.yaml"), policy);
    let junit = cluster.scratch().join(&format!("{name}.xml"));
    let mut args = vec!["-ojson", "--policy", policy.to_str().unwrap()];
    args.extend(["--junit", junit.to_str().unwrap()]);
    match name {
        "salts" => args.push("--read-secrets"),
        "strict" => args.push("--fail-on-findings"),
        _ => {}
    }
    let watching = check(cluster, cluster.admin(), name, &args).await;
    if name == "settles" {
        for phase in ["Pending", "Creating", "Pending", "Ready"] {
            operator.patch(WIDGETS, "/a/status", json!({"status": {"phase": phase}})).await;
        }
    } else if name == "leads" {
        // Only the state from before the check shows that this one write is to a status.
        pause(2).await;
        let status = json!({"status": {"replicas": 1}});
        operator.patch("apis/apps/v1/deployments", "/web/status", status).await;
    }
    let (status, text) = watching.report().await;
    let (report, xml): (Value, _) =
        (serde_json::from_str(&text).expect(&text), std::fs::read_to_string(junit).unwrap());
    let code = if expected.is_empty() { 0 } else { 3 };
    assert_eq!((status, &*objects(&report)), (Some(code), expected), "{text}");
    assert_has(&xml, &[&format!(r#"failures="{}" errors="0""#, code.min(1))]);
    assert!(!(text.clone() + &xml).contains(PLANTED) && !text.contains(&encoded(PLANTED)[..16]));
    match name {
        "settles" => assert_eq!(report["writes"], 4, "{text}"),
        "leads" | "exempted" => assert_eq!(report["writes"], 0, "{text}"),
        "strips" => assert_eq!(report["objects"][0]["suspects"], json!(["test"]), "{text}"),
        "updates-in-vain" => assert_has(&xml, &["changed nothing", "skip the update"]),
        _ => {}
    }
    running
}

#[tokio::test]
async fn broken_operators_fail_and_sound_ones_pass_side_by_side() {
    let _alone = HEAVY_LOAD.lock().await;
    let cluster = &Cluster::start().await;
    define(cluster, "Widget");
    cluster.namespace("blocked").await;
    cluster.kubectl(&["-nblocked", "create", "quota", "a"]);
    let block =
        "block quota/a -nblocked --user=admin --field=metadata.labels --allow-missing-fields";
    cluster.apply(&loopguard(cluster, &Vec::from_iter(block.split(' '))).await);
    join_all(OPERATORS.iter().map(|(name, expected)| judge(cluster, name, expected))).await;
}

#[tokio::test]
async fn writes_that_the_guard_rejects_are_not_quiet() {
    let serve = Serve::new(BINARY, "enforce").policy("rules: [{writeLimit: {perObject: 4/h}}]");
    let stage = Stage::on(Cluster::start().await, "limited", &serve).await;
    let writer = stage.control(&stage.a, Wakes::Every(500), Edit::renew("data.k"));
    until("a rejection", async || writer.counts().refused > 0).await;
    let watching = check(&stage.cluster, stage.cluster.admin(), "limited", &[]).await;
    watching.ends_with(3, &["Not quiet. Nothing changed", "got 429 or 403"]).await;
}

#[tokio::test]
async fn a_check_that_could_have_missed_a_write_does_not_pass() {
    let cluster = &Cluster::start().await;
    define(cluster, "Widget");
    let (admin, operator) = (cluster.admin(), Operator::install(cluster, "idles").await);
    let junit = cluster.scratch().join("absent.xml");
    let args = ["watch", "--expect-quiet", "-nabsent", "--junit", junit.to_str().unwrap()];
    assert_has(&failure(cluster, &args).await, &["no namespace absent"]);
    assert_has(&std::fs::read_to_string(junit).unwrap(), &["errors=\"1\"", "no namespace absent"]);

    let reader = cluster.plain_account("idles", "reader").await;
    let rules =
        json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}]);
    cluster.grant(&reader, rules).await;
    let lacking = check(cluster, &reader, "idles", &[]).await;
    let named = check(cluster, &reader, "idles", &["cm"]).await;
    let ended = check(cluster, admin, "idles", &["cm"]).await;
    ended.0.signal(Signal::TERM);
    let early = check(cluster, admin, "idles", &[]).await;
    define(cluster, "Gadget");
    let gadgets = async {
        for n in 0.. {
            let metadata = json!({"name": format!("g-{n}")});
            let new =
                json!({"apiVersion": "example.com/v1", "kind": "Gadget", "metadata": metadata});
            operator.send("POST", "apis/example.com/v1/gadgets", "", &new).await.ok();
            pause(1).await;
        }
    };
    let verdicts = async {
        ended.ends_with(1, &["Cannot tell.", "ended early"]).await;
        lacking
            .ends_with(1, &["Cannot tell.", "you lack permission", "secrets", "name the kinds"])
            .await;
        let text = named.ends_with(0, &["1 kind in", "Cluster-scoped objects were not"]).await;
        assert!(text.starts_with("Quiet. Unchanged or failed writes were not counted"), "{text}");
        early
            .ends_with(3, &["Not quiet.", "gadgets.example.com idles/g-", "Derive the name"])
            .await;
    };
    tokio::select! {
        () = verdicts => {}
        () = gadgets => unreachable!(),
    }

    cluster.install_reporting().await;
    let log = cluster.scratch().join("status.log");
    let status = Process::spawn(cluster.command(BINARY).args(["status", "-w"]), &log);
    until("the first list", async || status.log().contains("loops")).await;
    let blinded = check(cluster, admin, "idles", &["cm"]).await;
    cluster.api_server().signal(Signal::STOP);
    until("status to notice", async || status.log().contains("not answer")).await;
    cluster.api_server().kill();
    blinded.ends_with(1, &["Cannot tell.", "configmaps"]).await;
}
