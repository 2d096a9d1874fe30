//! What earlier releases have stored still opens, and what their docs promise still holds.
//!
//! Their binaries and charts made the files in `tests/released`. Those that end in `.txt` list
//! facts that a script may rely on.

mod facts;

use std::{fs, path::Path, process::Command};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use self::facts::Facts;
use crate::{
    render::*,
    stage::*,
    write_loops::{any_status, set_status_schema},
};

/// The fights among the recorded WriteLoops that an operator has steered. Each has a key of this
/// name.
const KEPT: &str = "kept";
const ALLOWED: &str = "allowed";

fn path(file: &str) -> String {
    format!("{ROOT}/tests/released/{file}")
}

fn recorded(file: &str) -> String {
    fs::read_to_string(path(file)).unwrap()
}

#[track_caller]
fn assert_still_true(file: &str, today: &Facts) {
    let recorded = recorded(file);
    let lost: Vec<_> = recorded.lines().filter(|fact| !today.contains(*fact)).collect();
    assert!(recorded.lines().count() > 10, "{file} was not recorded");
    assert!(lost.is_empty(), "the release had these, in {file}: {lost:#?}");
}

#[test]
fn every_command_flag_and_variable_is_still_there() {
    assert_still_true("flags.txt", &facts::flags(Path::new(BINARY)));
}

#[test]
fn a_policy_with_every_key_and_a_copy_of_the_built_in_rules_are_still_valid() {
    for file in ["policy.yaml", "builtin.yaml"] {
        let said = stdout(Command::new(BINARY).args(["policy", "check", &path(file)]));
        assert_has(&said, &["is valid"]);
    }
}

/// `helm upgrade --reuse-values` gives the new templates the old release's values, and none of the
/// new chart's defaults.
#[test]
fn the_helm_values_alone_still_give_the_same_objects_and_policy() {
    let scratch = Scratch::default();
    let chart = scratch.join("chart");
    stdout(Command::new("cp").arg("-R").arg(format!("{ROOT}/manifests/chart")).arg(&chart));
    fs::copy(path("values.yaml"), chart.join("values.yaml")).unwrap();
    let mut helm = Command::new(tool("helm"));
    helm.args(["template", "loopguard", "--namespace=loopguard", "--kube-version=1.34.3"]);
    let rendered = documents(&stdout(helm.arg(chart)));
    assert_still_true("objects.txt", &facts::objects(&rendered));
    let policy = &find(&rendered, "ConfigMap", "loopguard-policy")["data"]["policy.yaml"];
    assert_eq!(documents(policy.as_str().unwrap()), documents(&recorded("policy.yaml")));
}

#[tokio::test]
async fn the_write_loops_of_8029ca2_still_steer_and_the_json_and_the_metrics_keep_their_names() {
    let [json, metrics] = resume_from("writeloops-8029ca2.jsonl").await;
    assert_still_true("json.txt", &json);
    assert_still_true("metrics.txt", &metrics);
}

/// Two replicas wrote these.
#[tokio::test]
async fn the_write_loops_of_c265fd9_still_steer() {
    resume_from("writeloops-c265fd9.jsonl").await;
}

/// A sync against an injector whose value stands longest, in the namespace `shop`.
async fn fight(cluster: &Cluster, key: &str) -> [Controller; 2] {
    let sync = cluster.account("shop", &format!("{key}-sync")).await;
    let injector = cluster.account("shop", &format!("{key}-injector")).await;
    sync.create("shop", key, &Edit::nothing()).await;
    [(sync, 200, "git"), (injector, 40, "injected")].map(|(account, period, value)| {
        account.control("shop", key, Wakes::Every(period), Edit::set(&format!("data.{key}"), value))
    })
}

/// Calls `visit` with each time in `value`.
fn each_time(value: &mut Value, visit: &mut impl FnMut(&mut Timestamp)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_time(item, visit)),
        Value::Object(members) => members.values_mut().for_each(|member| each_time(member, visit)),
        Value::String(text) => {
            if let Ok(mut time) = text.parse() {
                visit(&mut time);
                *text = format!("{time:.3}");
            }
        }
        _ => {}
    }
}

/// Stores the recorded WriteLoops as if their guard had stopped five minutes ago, and upgrades the
/// CRD.
async fn restore_the_write_loops(cluster: &Cluster, file: &str) -> Vec<Value> {
    let write_loops = recorded(file);
    let mut write_loops: Vec<Value> =
        write_loops.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let last_seen: Timestamp =
        write_loops[0]["status"]["lastSeen"].as_str().unwrap().parse().unwrap();
    let shift =
        SignedDuration::from_secs(Timestamp::now().duration_since(last_seen).as_secs() - 300);
    write_loops.iter_mut().for_each(|write_loop| each_time(write_loop, &mut |time| *time += shift));
    cluster.install_reporting().await;
    set_status_schema(cluster, &any_status());
    apply(cluster, &write_loops, &[]);
    apply(cluster, &write_loops, &["--subresource=status"]);
    cluster.kubectl(&["replace", "-f", &format!("{ROOT}/manifests/base/crd.yaml")]);
    write_loops
}

/// Has a guard take over the recorded WriteLoops and fights, and gives the facts of its JSON and
/// metrics.
async fn resume_from(file: &str) -> [Facts; 2] {
    let cluster = Cluster::start().await;
    let write_loops = restore_the_write_loops(&cluster, file).await;
    let account = cluster.plain_account("loopguard", "loopguard").await;
    let serve =
        Serve::new(BINARY, "enforce").policy(&recorded("policy.yaml")).reporting_as(&account);
    // The exit code is left aside, since `doctor` also checks parts that are not installed here.
    let ask = |args: &[&str]| -> Value {
        let output = cluster.command(BINARY).args(args).args(["-o", "json"]).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{args:?}: {output:?}"))
    };
    let mut json = facts::keys("status", &ask(&["status"]));
    for write_loop in &write_loops {
        let (was, shown) = (
            &write_loop["status"],
            ask(&["explain", write_loop["metadata"]["name"].as_str().unwrap()]),
        );
        for key in ["name", "shape", "resource", "fields", "objectCount", "totals", "firstSeen"] {
            assert!(
                !was[key].is_null() && was[key] == shown[key],
                "{key} of {was} is lost in {shown}"
            );
        }
        assert_eq!((users(was), &was["namespaces"]), (users(&shown), &shown["namespaces"]));
        // A keeper that the guard had only guessed is dropped.
        let is_named = was["keeper"]["why"] == "operator" || was["keeper"]["why"] == "policy";
        assert_eq!(if is_named { &was["keeper"] } else { &Value::Null }, &shown["keeper"]);
        json.extend(facts::keys("explain", &shown));
    }

    let guard = serve.start(&cluster).await;
    cluster.register(&guard.webhook()).await;
    let (kept, allowed) = (fight(&cluster, KEPT).await, fight(&cluster, ALLOWED).await);
    let action = async |key: &str| {
        let is_it =
            |write_loop: &&Value| write_loop["status"]["fields"] == json!([format!("data.{key}")]);
        let name = &write_loops.iter().find(is_it).unwrap()["metadata"]["name"];
        let mut live = guard.loops().await.into_iter();
        live.find(|found| found["name"] == *name).map(|found| found["action"].clone())
    };
    until("the old rows' decisions to hold, under their old names", async || {
        action(KEPT).await == Some("refusing".into())
            && action(ALLOWED).await == Some("allowed".into())
            && kept[1].counts().refused > 50
    })
    .await;
    assert_eq!([&kept[0], &allowed[0], &allowed[1]].map(|side| side.counts().refused), [0; 3]);
    let object = cluster.admin().api("shop").get(KEPT).await.unwrap();
    assert!(
        write_loops
            .iter()
            .any(|write_loop| write_loop["metadata"]["name"].as_str() == mark(&object))
    );

    // Some keys have a value only while a loop is held.
    let held = eventually("the guard to write the held fight's row", async || {
        let is_new = |write_loop: &Value| {
            write_loops.iter().all(|old| old["status"]["lastSeen"] != write_loop["lastSeen"])
        };
        cluster.writeloops().await.into_iter().find(|write_loop| {
            is_new(write_loop)
                && write_loop["heldSince"].is_string()
                && write_loop["action"] == "refusing"
        })
    })
    .await;
    let was = &write_loops
        .iter()
        .find(|write_loop| write_loop["status"]["name"] == held["name"])
        .unwrap()["status"];
    let writes = |status: &Value| status["totals"]["writes"].as_u64().unwrap();
    assert!(writes(&held) > writes(was) && held["firstSeen"] == was["firstSeen"], "{held}");
    json.extend(facts::keys("status", &ask(&["status"])));
    json.extend(facts::keys("explain", &ask(&["explain", held["name"].as_str().unwrap()])));
    for route in ["/loops", "/top"] {
        json.extend(facts::keys(route, &serde_json::from_str(&guard.page(route).await).unwrap()));
    }
    json.extend(facts::keys("top", &ask(&["top", &guard.admin_url])));
    json.extend(facts::keys("scan", &ask(&["scan", &format!("{ROOT}/examples/audit.log.gz")])));
    drop((kept, allowed));
    json.extend(facts::keys("doctor", &ask(&["doctor"])));
    [json, facts::metrics(&guard.page("/metrics").await)]
}
