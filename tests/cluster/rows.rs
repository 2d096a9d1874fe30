//! Rows that another release wrote, that two replicas made at once, or that went with their CRD.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use testbed::{Cluster, Controller, Edit, Serve, Wakes, eventually, until};

use crate::{
    BINARY,
    replicas::{Split, split},
    stage::*,
};

const ROWS: &str = "/apis/loopguard.dev/v1alpha1/writeloops";
const CRD: &str = "writeloops.loopguard.dev";
const UP: &str = "loopguard_reporting_up";
const UNREADABLE: &str = "loopguard_unreadable_rows";

async fn reporting_stage() -> Stage {
    let cluster = Cluster::start().await;
    let serve = Serve::new(BINARY, "enforce").reporting_as(&cluster.install_reporting().await);
    Stage::on(cluster, "shop", &serve).await
}

/// A fight over `key` by writers that do not back off, so that a new verdict shows at once.
async fn fight(stage: &Stage, key: &str) -> [Controller; 2] {
    stage.a.create("shop", key, &Edit::nothing()).await;
    [(&stage.a, "a"), (&stage.b, "b")].map(|(who, value)| {
        who.control("shop", key, Wakes::Every(100), Edit::set(&format!("data.{key}"), value))
    })
}

/// Waits until the row of the loop over `key` shows `action`, and gives its name.
async fn row_showing(cluster: &Cluster, key: &str, action: &str) -> String {
    eventually(action, async || {
        let mut rows = cluster.writeloops().await;
        rows.retain(|row| row["fields"][0] == format!("data.{key}"));
        Some(only(rows, action)?["name"].as_str()?.to_owned())
    })
    .await
}

async fn row(cluster: &Cluster, name: &str) -> Value {
    cluster.admin().get(&format!("{ROWS}/{name}")).await.unwrap()
}

/// What each side had stored and refused in the next few seconds.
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

fn patch(cluster: &Cluster, target: &[&str], op: &str, path: &str, value: &Value) {
    let patch = json!([{"op": op, "path": path, "value": value}]).to_string();
    cluster.kubectl(&[&["patch", "--type=json", "-p", &patch], target].concat());
}

fn set_status(cluster: &Cluster, name: &str, path: &str, value: &Value) {
    patch(
        cluster,
        &["writeloop", name, "--subresource=status"],
        "add",
        &format!("/status{path}"),
        value,
    );
}

/// Replaces the schema of `status`, as a later release may.
fn set_status_schema(cluster: &Cluster, schema: &Value) {
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/status";
    patch(cluster, &["crd", CRD], "replace", path, schema);
}

fn any_status() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[tokio::test]
async fn a_status_that_cannot_be_read_hides_no_decision_and_is_mended() {
    let mut stage = reporting_stage().await;
    set_status_schema(&stage.cluster, &any_status());
    let sides = fight(&stage, "one").await;
    let name = row_showing(&stage.cluster, "one", "refusing").await;
    loopguard(&stage.cluster, &["allow", &name]).await;
    row_showing(&stage.cluster, "one", "allowed").await;

    for (path, value) in [
        ("/firstSeen", json!("0001-01-01T00:00:00Z")),
        ("/carried/writes", json!(i64::MAX)),
        ("/objectCount", json!(u64::MAX)),
        ("/replicas/0/seen/totals/refused", json!(-1)),
        ("/shape", json!("spiral")),
    ] {
        set_status(&stage.cluster, &name, path, &value);
        if path == "/shape" {
            stage.guard.restart().await;
        }
        assert_free(&sides).await;
        until(path, async || {
            let status = row(&stage.cluster, &name).await["status"].take();
            status.pointer(path) != Some(&value) && stage.guard.metric(UNREADABLE, &[]).await == 0.0
        })
        .await;
    }
    assert_eq!(row_showing(&stage.cluster, "one", "allowed").await, name);
    let status = row(&stage.cluster, &name).await["status"].take();
    let is_sane = |count: &Value| count.as_u64().is_some_and(|count| count < 100_000);
    assert!(is_sane(&status["totals"]["writes"]) && is_sane(&status["objectCount"]), "{status}");
    assert!(status["firstSeen"].as_str() > Some("2000"), "{status}");
    assert_eq!(stage.guard.metric(UP, &[]).await, 1.0);
}

#[tokio::test]
async fn a_later_releases_row_is_counted_shown_and_steered_and_its_entry_is_left_alone() {
    let stage = reporting_stage().await;
    let cluster = &stage.cluster;
    set_status_schema(cluster, &any_status());
    let sides = fight(&stage, "one").await;
    let name = row_showing(cluster, "one", "refusing").await;

    let mut later = row(cluster, &name).await["status"]["replicas"][0].take();
    later["replica"] = "later".into();
    later["expires"] = (Timestamp::now() + Duration::from_secs(600)).to_string().into();
    (later["seen"]["action"], later["novelty"]) = ("quarantined".into(), json!({"drift": -1}));
    set_status(cluster, &name, "/replicas/-", &later);
    until("the count", async || stage.guard.metric(UNREADABLE, &[]).await == 1.0).await;
    set_status(cluster, &name, "/action", &json!("quarantined"));

    cluster.apply(
        "apiVersion: loopguard.dev/v1alpha1\nkind: WriteLoop\nmetadata: {name: spiral-1}\nspec: {}",
    );
    set_status(cluster, "spiral-1", "", &json!({"shape": "spiral"}));
    until("the count", async || stage.guard.metric(UNREADABLE, &[]).await == 2.0).await;
    assert_has(
        &loopguard(cluster, &["status"]).await,
        &["spiral-1 has a value in status.shape", &format!("{name} has a value in status.action")],
    );
    let listing: Value =
        serde_json::from_str(&loopguard(cluster, &["status", "-ojson"]).await).unwrap();
    assert_eq!(
        (&listing["loops"][0]["name"], &listing["incomplete"][1]["name"]),
        (&json!(name), &json!("spiral-1"))
    );
    assert_has(&failure(cluster, &["explain", "spiral"]).await, &["cannot read", "still work"]);
    assert_has(&loopguard(cluster, &["explain", &name]).await, &["Incomplete:", "shop:a"]);
    assert_has(&loopguard(cluster, &["keep", "spiral", "shop:a"]).await, &["check the spelling"]);

    let loser = usize::from(sides[1].counts().refused > 0);
    loopguard(cluster, &["keep", &name, ["shop:a", "shop:b"][loser]]).await;
    until("the other side's refusal", async || sides[1 - loser].counts().refused > 0).await;
    loopguard(cluster, &["allow", &name]).await;
    until("this replica's entry", async || {
        row(cluster, &name).await["status"]["replicas"][0]["seen"]["action"] == "allowed"
    })
    .await;
    assert_free(&sides).await;

    drop(sides);
    let mut versions = BTreeSet::new();
    for _ in 0..9 {
        let row = row(cluster, &name).await;
        assert_eq!(
            (&row["status"]["replicas"][1], &row["status"]["action"]),
            (&later, &json!("quarantined"))
        );
        versions.insert(row["metadata"]["resourceVersion"].to_string());
        pause(1).await;
    }
    assert!(versions.len() <= 5, "more than routine refreshes: {versions:?}");
    assert_eq!(stage.guard.metric(UP, &[]).await, 1.0);
}

#[tokio::test]
async fn a_row_that_cannot_be_written_shows_although_the_others_go_on() {
    let stage = reporting_stage().await;
    let cluster = &stage.cluster;
    let mut picky = any_status();
    picky["properties"] = json!({"name": {"type": "string", "pattern": "-good-"}});
    set_status_schema(cluster, &picky);
    let _sides = [fight(&stage, "bad").await, fight(&stage, "good").await];
    row_showing(cluster, "good", "refusing").await;
    until("the failure", async || stage.guard.metric(UP, &[]).await == 0.0).await;
    let before = cluster.writeloops().await;
    for _ in 0..16 {
        tokio::time::sleep(Duration::from_millis(500)).await;
        assert_eq!(stage.guard.metric(UP, &[]).await, 0.0);
    }
    assert_ne!(cluster.writeloops().await, before);
    cluster.register(&stage.guard.webhook().only_in("default")).await;
    assert_has(
        &loopguard(cluster, &["status"]).await,
        &["no replica has reported on fight-bad-", "may be out of date"],
    );

    set_status_schema(cluster, &any_status());
    row_showing(cluster, "bad", "refusing").await;
    until("reporting", async || stage.guard.metric(UP, &[]).await == 1.0).await;
}

#[tokio::test]
async fn two_rows_made_at_once_for_one_fight_are_one_within_ten_seconds() {
    let cluster = Cluster::start().await;
    let serve = Serve::new(BINARY, "enforce").reporting_as(&cluster.install_reporting().await);
    let stage = Stage::on(cluster, "shop", &Serve::new(BINARY, "audit")).await;
    let replicas = [serve.start(&stage.cluster).await, serve.start(&stage.cluster).await];
    split(&stage.cluster, Some("shop"), &replicas, Split::Pinned).await;

    // One replica can be so far ahead that the other makes no row, so this may take a few fights.
    for key in ["one", "two", "three", "four", "five"] {
        let _sides = fight(&stage, key).await;
        let rows = async || {
            let mut rows = stage.cluster.admin().items(ROWS).await;
            rows.retain(|row| row["metadata"]["name"].to_string().contains(&format!("-{key}-")));
            rows
        };
        until("a row", async || !rows().await.is_empty()).await;
        let (start, mut most) = (Instant::now(), 0);
        until("ten seconds", async || {
            most = most.max(rows().await.len());
            start.elapsed() >= Duration::from_secs(10)
        })
        .await;
        let rows = rows().await;
        assert_eq!(rows.len(), 1, "{rows:?}");
        assert_eq!(users(&rows[0]["status"]), ["shop:a", "shop:b"]);
        if most > 1 {
            return;
        }
    }
    panic!("the replicas never made two rows");
}

#[tokio::test]
async fn decisions_outlast_their_crd_and_then_end_as_ever() {
    let mut stage = reporting_stage().await;
    let (allowed, paused) = (fight(&stage, "one").await, fight(&stage, "two").await);
    let name = row_showing(&stage.cluster, "one", "refusing").await;
    row_showing(&stage.cluster, "two", "refusing").await;
    loopguard(&stage.cluster, &["allow", &name]).await;
    loopguard(&stage.cluster, &["pause"]).await;
    row_showing(&stage.cluster, "two", "paused").await;
    let refused =
        |sides: &[Controller; 2]| sides.iter().map(|side| side.counts().refused).sum::<u32>();
    let before = (refused(&allowed), refused(&paused));

    for seconds_away in [8, 0] {
        stage.cluster.kubectl(&["delete", "crd", CRD]);
        pause(seconds_away).await;
        assert_eq!(stage.guard.metric("loopguard_paused", &[]).await, 1.0);
        stage.cluster.install_reporting().await;
        row_showing(&stage.cluster, "two", "paused").await;
        assert_eq!(row_showing(&stage.cluster, "one", "allowed").await, name);
        assert_eq!(row(&stage.cluster, &name).await["spec"], json!({"allow": true}));
        assert_has(&loopguard(&stage.cluster, &["status"]).await, &["Paused:"]);
    }
    stage.guard.restart().await;
    assert_free(&paused).await;
    assert_eq!(stage.guard.metric("loopguard_paused", &[]).await, 1.0);
    assert_eq!((refused(&allowed), refused(&paused)), before);

    stage.cluster.kubectl(&["delete", "writeloop", "paused"]);
    until("refusals", async || refused(&paused) > before.1).await;
    assert_free(&allowed).await;
    stage.cluster.kubectl(&["delete", "writeloop", &name]);
    until("refusals", async || refused(&allowed) > before.0).await;
}
