//! `loopguard watch`, with no guard installed.

mod faults;
mod integrations;
mod kopf;
mod load;
pub mod operators;
mod quiet;
mod rollouts;
mod servers;
pub mod writers;

use std::process::Command;

use futures::{StreamExt, stream};

use self::writers::*;
use crate::stage::*;

/// Held by each test that keeps an API server busy. Two at once starve each other on two cores.
static HEAVY_LOAD: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

const HOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

/// A `loopguard watch` that has started its watches.
pub struct Watching(Process);

impl Watching {
    pub async fn start(cluster: &Cluster, who: &Account, args: &[&str]) -> Self {
        let mut command = Command::new(BINARY);
        command.arg("watch").args(args).arg(who.flag());
        let log = cluster.scratch().join(&format!("watch-{:x}.log", fastrand::u64(..)));
        let mut process = Process::spawn(&mut command, &log);
        until("the watches to start", async || {
            process.assert_running();
            process.log().starts_with("Watching for ")
        })
        .await;
        Self(process)
    }

    /// Waits for its end, and gives its exit status and its report.
    async fn report(mut self) -> (Option<i32>, String) {
        let status = eventually("the report", async || self.0.exit_status()).await;
        (status.code(), self.0.log().split_once('\n').unwrap().1.into())
    }

    pub async fn ends_with(self, code: i32, parts: &[&str]) -> String {
        let (status, text) = self.report().await;
        assert_eq!(status, Some(code), "{text}");
        assert_has(&text, parts);
        text
    }

    async fn json(self) -> Value {
        serde_json::from_str(&self.ends_with(0, &[]).await).unwrap()
    }

    /// Ends it early, and gives its report.
    pub async fn stop(self) -> Value {
        self.0.signal(Signal::TERM);
        self.json().await
    }
}

/// Each loop as `SHAPE RESOURCE FIELDS MANAGERS`, sorted.
fn loops(report: &Value) -> Vec<String> {
    let line = |found: &Value| {
        let writers = list(&found["writers"]).iter();
        let mut managers =
            Vec::from_iter(writers.map(|one| one["manager"].as_str().unwrap_or("?")));
        managers.sort_unstable();
        let resource = found["resource"].as_str().unwrap().split('.').next().unwrap();
        format!("{} {resource} {} {}", found["shape"], found["fields"], managers.join("+"))
            .replace('"', "")
    };
    let mut all = Vec::from_iter(list(&report["loops"]).iter().map(line));
    all.sort();
    all
}

fn entry<'a>(entries: &'a Value, resource: &str) -> &'a Value {
    let found = list(entries).iter().find(|entry| entry["resource"] == resource);
    found.unwrap_or_else(|| panic!("{entries:#}"))
}

#[tokio::test]
async fn half_a_minute_names_each_loop_and_lister_and_only_reads() {
    let rules = "{level: RequestResponse, users: ['system:serviceaccount:ops:on-call'], verbs: [list]},\
        {level: Metadata, users: ['system:serviceaccount:ops:on-call']}";
    let cluster = Cluster::audited(rules).await;
    let names =
        ["on-call", "adder", "owner", "lister", "blue", "green", "autoscaler", "sync", "idle"];
    let [on_call, adder, owner, lister, blue, green, autoscaler, gitops, idle] =
        &cluster.accounts("ops", names).await;
    let paths = cluster.plain_account("ops", "on-call").await;
    let everything = json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]},
        {"nonResourceURLs": ["*"], "verbs": ["get"]},
    ]);
    cluster.grant(&paths, everything).await;
    let _calm = heartbeat_and_lock(&cluster, idle).await;
    let _rivals = cluster.rivals().await;
    let _sync = autoscaler_against_a_sync(&cluster, autoscaler, gitops).await;
    let _injectors = [blue, green].map(|injector| inject(&cluster, injector));
    let _keystore = keystore_fight(&cluster, adder, owner, lister).await;

    let watching = Watching::start(&cluster, on_call, &["--for=30s", "-ojson"]).await;
    let report = tokio::select! {
        report = watching.json() => report,
        () = send_no_ops(idle, 300) => unreachable!(),
    };
    let expected = [
        "fight configmaps [data.ca.crt] kube-controller-manager+kube-controller-manager",
        "fight deployments [spec.replicas] kube-controller-manager+sync",
        "fight secrets [data.keystore.jks] ?+keystore-operator",
        "fight validatingwebhookconfigurations [webhooks[name=a.example.com].clientConfig.caBundle] blue+green",
    ];
    assert_eq!(loops(&report), expected, "{report:#}");
    let of = |resource| entry(&report["loops"], resource);
    assert_eq!(users(of("configmaps")), ["blue:ca-publisher", "green:ca-publisher"], "{report:#}");
    let keystore = of("secrets");
    assert_eq!(users(keystore), ["ops:adder", "ops:owner"], "{keystore:#}");
    assert_eq!(keystore["writers"][0]["manager"], "keystore-operator", "{keystore:#}");

    let readers = list(&report["readers"]).iter();
    let [storm] = Vec::from_iter(readers.filter(|reader| reader["listStorm"] == true))[..] else {
        panic!("{:#}", report["readers"])
    };
    assert_json(storm, &json!({"user": lister.username, "resources": ["secrets"]}));
    // It lists once for each event, or less often where it falls behind.
    let resources = &report["watch"]["resources"];
    let (lists, secrets) = (storm["storm"]["lists"].as_u64().unwrap(), entry(resources, "secrets"));
    let counted = secrets["counted"]["lists"].as_u64().unwrap();
    assert!((counted * 2 / 3..counted * 3 / 2).contains(&lists), "{storm:#} {secrets:#}");
    let no_ops = |resource| entry(resources, resource)["counted"]["noOps"].as_u64();
    assert!(no_ops("serviceaccounts") > Some(30) && no_ops("secrets") == Some(0), "{resources:#}");
    assert_eq!(report["log"]["unseen"], json!([]));
    let gaps = list(&report["watch"]["gaps"]);
    assert!(gaps.iter().all(|gap| gap.to_string().contains("no watch is sent those")), "{gaps:?}");

    let log = cluster.audit_text();
    for event in cluster.audit_events() {
        let (verb, uri) = (event["verb"].as_str().unwrap(), event["requestURI"].as_str().unwrap());
        let is_light = match verb {
            "get" => event["objectRef"].is_null(),
            "list" => {
                let is_of_one_account =
                    uri.contains("/pods?") && uri.contains("spec.serviceAccountName%3D");
                uri.ends_with("?limit=1")
                    || uri.ends_with("labelSelector=loopguard.dev%2Fblock")
                    || is_of_one_account
            }
            "watch" => uri.rsplit_once("resourceVersion=").is_some_and(|(_, from)| from.len() > 1),
            _ => false,
        };
        assert!(is_light, "{verb} {uri}");
    }
    assert_has(&log, &["/api/v1/secrets?limit=1", "PartialObjectMetadataList"]);
    assert!(!log.contains(&encoded(PLANTED)));
    // Only metadata has no size.
    assert_eq!(
        (&secrets["watched"]["metadataOnly"], &keystore["totals"]["bytes"]),
        (&json!(true), &json!(0))
    );

    let mut outputs = vec![report.to_string()];
    let runs = ["text", "json", "markdown", "html"].map(async |format| {
        let args = ["secret,cm", "--for=8s", "--read-secrets", "--fail-on-findings", "-o", format];
        Watching::start(&cluster, on_call, &args).await.ends_with(3, &["keystore.jks"]).await
    });
    outputs.extend(futures::future::join_all(runs).await);
    assert!(
        outputs.iter().all(|text| !text.contains(PLANTED) && !text.contains(&encoded(PLANTED)))
    );
}

#[tokio::test]
#[ignore = "takes three minutes: make soak"]
async fn a_fight_over_600_namespaces_is_one_loop() {
    let cluster = Cluster::start().await;
    let namespaces = (0..600).map(async |n| cluster.namespace(&format!("team-{n}")).await);
    stream::iter(namespaces).buffer_unordered(8).count().await;
    let _rivals = cluster.rivals().await;
    pause(40).await;
    let runs = [30, 60, 90, 120].map(async |seconds| {
        let args = [&format!("--for={seconds}s"), "-ojson"];
        let watching = Watching::start(&cluster, cluster.admin(), &args).await;
        pause(seconds).await;
        let report = watching.json().await;
        let found = &report["loops"][0];
        println!("{seconds} s: {:?} on {} objects", loops(&report), found["objectCount"]);
        report
    });
    let [_, minute, _, report] = &futures::future::join_all(runs).await[..] else { unreachable!() };
    assert!(minute["watch"]["undecidedObjects"].as_u64() > Some(500), "{minute:#}");
    let [found] = list(&report["loops"]) else { panic!("{report:#}") };
    assert_eq!(users(found), ["blue:ca-publisher", "green:ca-publisher"]);
    assert!(found["objectCount"].as_u64() >= Some(600), "{found:#}");
}
