//! WriteLoops that cannot be read or written, or whose CRD has gone.

use crate::stage::*;

const CRD: &str = "writeloops.loopguard.dev";
const UP: &str = "loopguard_reporting_up";
const UNREADABLE: &str = "loopguard_unreadable_rows";

/// A fight over `key` by writers that do not back off, so that a new verdict shows at once.
async fn fight(stage: &Stage, key: &str) -> [Controller; 2] {
    stage.a.create("shop", key, &Edit::nothing()).await;
    [(&stage.a, "a"), (&stage.b, "b")].map(|(who, value)| {
        who.control("shop", key, Wakes::Every(100), Edit::set(&format!("data.{key}"), value))
    })
}

/// Waits until the WriteLoop of the loop over `key` shows `action`, and gives its name.
async fn write_loop_showing(cluster: &Cluster, key: &str, action: &str) -> String {
    eventually(action, async || {
        let mut write_loops = cluster.writeloops().await;
        write_loops.retain(|write_loop| write_loop["fields"][0] == format!("data.{key}"));
        Some(only(write_loops, action)?["name"].as_str()?.to_owned())
    })
    .await
}

async fn write_loop(cluster: &Cluster, name: &str) -> Value {
    cluster.admin().get(&format!("{WRITELOOPS}/{name}")).await.unwrap()
}

/// What each side had stored and rejected in the next few seconds.
async fn sample(sides: &[Controller; 2]) -> [(u32, u32); 2] {
    let before = sides.each_ref().map(Controller::counts);
    pause(3).await;
    let after = sides.each_ref().map(Controller::counts);
    [0, 1].map(|i| (after[i].stored - before[i].stored, after[i].refused - before[i].refused))
}

async fn assert_free(sides: &[Controller; 2]) {
    let counts = sample(sides).await;
    assert!(counts.iter().all(|&(stored, refused)| stored > 0 && refused == 0), "{counts:?}");
}

fn set_status(cluster: &Cluster, name: &str, path: &str, value: &Value) {
    let target = format!("writeloop {name} --subresource=status");
    cluster.json_patch(&target, "add", &format!("/status{path}"), value.clone());
}

/// Replaces the schema of `status`, as another release may.
pub fn set_status_schema(cluster: &Cluster, schema: &Value) {
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/status";
    cluster.json_patch(&format!("crd/{CRD}"), "replace", path, schema.clone());
}

pub fn any_status() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[tokio::test]
async fn a_status_that_cannot_be_read_hides_no_decision_and_is_mended() {
    let mut stage = Stage::reporting("shop", "enforce", NO_RULES).await;
    set_status_schema(&stage.cluster, &any_status());
    let sides = fight(&stage, "one").await;
    let name = write_loop_showing(&stage.cluster, "one", "refusing").await;
    loopguard(&stage.cluster, &["allow", &name]).await;
    write_loop_showing(&stage.cluster, "one", "allowed").await;

    for (path, value) in [
        ("/firstSeen", json!("0001-01-01T00:00:00Z")),
        ("/totals/writes", json!(i64::MAX)),
        ("/objectCount", json!(u64::MAX)),
        ("/totals/refused", json!(-1)),
        ("/shape", json!("spiral")),
    ] {
        set_status(&stage.cluster, &name, path, &value);
        if path == "/shape" {
            stage.guard.restart().await;
        }
        assert_free(&sides).await;
        until(path, async || {
            let status = write_loop(&stage.cluster, &name).await["status"].take();
            status.pointer(path) != Some(&value) && stage.guard.metric(UNREADABLE, &[]).await == 0.0
        })
        .await;
    }
    assert_eq!(write_loop_showing(&stage.cluster, "one", "allowed").await, name);
    let status = write_loop(&stage.cluster, &name).await["status"].take();
    let is_sane = |count: &Value| count.as_u64().is_some_and(|count| count < 100_000);
    assert!(is_sane(&status["totals"]["writes"]) && is_sane(&status["objectCount"]), "{status}");
    assert!(status["firstSeen"].as_str() > Some("2000"), "{status}");
    assert_eq!(stage.guard.metric(UP, &[]).await, 1.0);
}

#[tokio::test]
async fn a_write_loop_that_nobody_mends_is_counted_and_named() {
    let stage = Stage::reporting("shop", "enforce", NO_RULES).await;
    let cluster = &stage.cluster;
    set_status_schema(cluster, &any_status());
    cluster.apply(
        "apiVersion: loopguard.dev/v1alpha1\nkind: WriteLoop\nmetadata: {name: spiral-1}\nspec: {allow: true}",
    );
    set_status(cluster, "spiral-1", "", &json!({"shape": "spiral"}));
    let _sides = fight(&stage, "one").await;
    let name = write_loop_showing(cluster, "one", "refusing").await;
    assert_eq!(stage.guard.metric(UNREADABLE, &[]).await, 1.0);
    assert_has(&loopguard(cluster, &["status"]).await, &["spiral-1 has a value in status.shape"]);
    let listing = json_of(cluster, &["status"]).await;
    assert_json(&listing, &json!({"loops/0/name": name, "incomplete/0/name": "spiral-1"}));
    assert_has(&failure(cluster, &["explain", "spiral"]).await, &["cannot read", "stay in force"]);
    let said = failure(cluster, &["keep", "spiral", "shop:a"]).await;
    assert_has(&said, &["no leader has confirmed", "status.shape"]);
    assert_eq!(stage.guard.metric(UP, &[]).await, 1.0);
}

#[tokio::test]
async fn a_write_loop_that_cannot_be_written_shows_although_the_others_go_on() {
    let stage = Stage::reporting("shop", "enforce", NO_RULES).await;
    let cluster = &stage.cluster;
    let mut picky = any_status();
    picky["properties"] = json!({"name": {"type": "string", "pattern": "-good-"}});
    set_status_schema(cluster, &picky);
    let _sides = [fight(&stage, "bad").await, fight(&stage, "good").await];
    write_loop_showing(cluster, "good", "refusing").await;
    until("the failure", async || stage.guard.metric(UP, &[]).await == 0.0).await;
    let before = cluster.writeloops().await;
    for _ in 0..16 {
        tokio::time::sleep(Duration::from_millis(500)).await;
        assert_eq!(stage.guard.metric(UP, &[]).await, 0.0);
    }
    assert_ne!(cluster.writeloops().await, before);
    cluster.register(&stage.guard.webhook().only_in("default")).await;
    let said = loopguard(cluster, &["status"]).await;
    assert_has(&said, &["the guard has not reported on fight-bad-", "may be out of date"]);

    set_status_schema(cluster, &any_status());
    write_loop_showing(cluster, "bad", "refusing").await;
    until("reporting", async || stage.guard.metric(UP, &[]).await == 1.0).await;
}

#[tokio::test]
async fn without_its_crd_the_guard_only_audits_and_without_a_guard_a_decision_fails() {
    let mut stage = Stage::reporting("shop", "enforce", NO_RULES).await;
    let sides = fight(&stage, "one").await;
    write_loop_showing(&stage.cluster, "one", "refusing").await;
    stage.cluster.kubectl(&["delete", "crd", CRD]);
    let found = stage.only_loop("would-refuse").await;
    assert_eq!(found["modeSetBy"], "the WriteLoops being unreadable");
    assert_free(&sides).await;
    let said = failure(&stage.cluster, &["doctor", "-nshop", "-ojson"]).await;
    assert_has(&said, &["cannot read WriteLoops", "only audits", "install the CRD"]);

    stage.cluster.install_reporting().await;
    let name = write_loop_showing(&stage.cluster, "one", "refusing").await;
    stage.guard.process.kill();
    let said = failure(&stage.cluster, &["allow", &name]).await;
    assert_has(&said, &["is stored, but no leader has confirmed", "connection refused"]);
}

#[tokio::test]
async fn a_timed_keeper_of_version_0_1_holds_and_its_end_cancels_no_later_one() {
    let stage = Stage::reporting("shop", "enforce", NO_RULES).await;
    let cluster = &stage.cluster;
    let sides = fight(&stage, "one").await;
    let name = write_loop_showing(cluster, "one", "refusing").await;
    let write = async |manager: &str, patch: Value| {
        cluster.admin().patch(&format!("{WRITELOOPS}/{name}?fieldManager={manager}"), patch).await;
    };
    let keeper_is = async |user: Value| {
        until("the keeper", async || {
            write_loop(cluster, &name).await["status"]["keeper"]["user"] == user
        })
        .await;
    };
    for (until, keeper) in [("2999", json!(stage.a.username)), ("2020", Value::Null)] {
        let terms = json!({"by": "admin", "until": format!("{until}-01-01T00:00:00Z")}).to_string();
        let annotations = json!({"loopguard.dev/keep": terms});
        let patch = json!({"metadata": {"annotations": annotations}, "spec": {"keeper": "shop:a"}});
        write("unknown", patch).await;
        keeper_is(keeper).await;
    }
    write("kubectl-patch", json!({"spec": {"keeper": "shop:b"}})).await;
    keeper_is(json!(stage.b.username)).await;
    pause(1).await;
    let [a, b] = sample(&sides).await;
    assert!(a.0 == 0 && a.1 > 0 && b.1 == 0, "{a:?} {b:?}");

    // The command moves it into the list, with its scope.
    loopguard(cluster, &["allow", &name, "--for=1h"]).await;
    let spec = write_loop(cluster, &name).await["spec"].take();
    let objects = json!([{"resources": ["configmaps"], "namespaces": ["shop"], "names": ["one"]}]);
    assert!(spec["keeper"].is_null() && spec["decisions"][0]["until"].is_string(), "{spec}");
    assert_eq!(spec["decisions"][1]["keeper"], "shop:b");
    assert_eq!(spec["decisions"][1]["scope"]["objects"], objects);
}

#[tokio::test]
async fn a_decision_says_who_and_why_and_ends_by_itself() {
    let stage = Stage::reporting("shop", "enforce", NO_RULES).await;
    let cluster = &stage.cluster;
    let _sides = fight(&stage, "one").await;
    let name = write_loop_showing(cluster, "one", "refusing").await;
    let decisions = async || json_of(cluster, &["status"]).await["decisions"].take();
    loopguard(cluster, &["keep", &name, "shop:a", "--for=2h", "--reason=a owns\u{1b}[2J it"]).await;
    for command in [&["status"][..], &["explain", &name], &["report", "-otext"]] {
        let said = loopguard(cluster, command).await;
        let said = squeezed(&said);
        assert_has(&said, &["admin made shop:a the keeper of", "for another", "a owns"]);
        assert!(!said.contains('\u{1b}'));
    }
    for (command, action) in [(&["allow", &name][..], "allowed"), (&["pause"], "paused")] {
        loopguard(cluster, &[command, &["--for=1h"]].concat()).await;
        write_loop_showing(cluster, "one", action).await;
        assert_eq!(decisions().await[0]["kind"], command[0]);
        loopguard(cluster, &[command, &["--for=1s"]].concat()).await;
        write_loop_showing(cluster, "one", "refusing").await;
        let left = decisions().await;
        assert_json(&left, &json!({"0/kind": "keep", "1": null}));
    }
    until("the pause's row to go", async || cluster.admin().items(WRITELOOPS).await.len() == 1)
        .await;
    for (flag, cause) in
        [("--for=0s", "a second to a year"), ("--for=5", "unit"), ("--reason=", "1 to")]
    {
        let said = run(cluster, &["pause", flag]).await;
        assert_eq!(said.status.code(), Some(2));
        assert_has(&String::from_utf8_lossy(&said.stderr), &[cause]);
    }
}
