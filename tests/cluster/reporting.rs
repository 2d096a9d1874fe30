//! Reporting can fail in many ways, and judging goes on.

use std::{os::unix::fs::PermissionsExt, process::Command};

use crate::stage::*;

const TROUBLE: &str = "cannot report to the cluster";

#[tokio::test]
async fn without_its_crd_or_its_api_server_it_goes_on_and_catches_up() {
    let cluster = Cluster::start().await;
    let account = cluster.plain_account("loopguard", "loopguard").await;
    cluster.apply_shipped("rbac.yaml");
    let serve = Serve::new(BINARY, "enforce").policy(IMPATIENT).reporting_as(&account);
    let guard = serve.start(&cluster).await;
    let hook = Http::new(&guard.url, cluster.authority());
    let fight = async |object: u64, verdict: &str| {
        let mut last = Value::Null;
        for version in 0..60 {
            next_turn().await;
            let turn = Review::turn(object, version);
            let review = Review { account: format!("{}{object}", turn.account), ..turn };
            last = serde_json::from_str(&hook.post("/validate", review.body()).await.unwrap().1)
                .unwrap();
            if last["response"]["auditAnnotations"]["verdict"] == verdict {
                break;
            }
        }
        assert_eq!(last["response"]["auditAnnotations"]["verdict"], verdict);
        assert!(guard.admin.is_ok("/readyz").await);
    };
    let write_loops =
        async |count| until("the rows", async || cluster.writeloops().await.len() == count).await;

    guard.logged("no writeloops.loopguard.dev").await;
    fight(1, "would-refuse").await;
    assert_has(&failure(&cluster, &["status"]).await, &["no writeloops.loopguard.dev"]);
    pause(5).await;
    fight(2, "would-refuse").await;
    assert_eq!(guard.process.log().matches(TROUBLE).count(), 1);
    assert_eq!(guard.metric("loopguard_reporting_up", &[]).await, 0.0);
    cluster.install_reporting().await;
    write_loops(2).await;

    cluster.api_server().signal(Signal::STOP);
    let stopped = tokio::time::Instant::now();
    fight(3, "refused").await;
    until("the timeout", async || guard.process.log().matches(TROUBLE).count() == 2).await;
    // By then it has not read the decisions for 30 s.
    tokio::time::sleep_until(stopped + Duration::from_secs(32)).await;
    fight(4, "would-refuse").await;
    cluster.restart_api_server().await;
    write_loops(4).await;
    until("reporting", async || guard.metric("loopguard_reporting_up", &[]).await == 1.0).await;
}

#[tokio::test]
async fn a_dead_replica_leaves_no_loop_active() {
    let mut stage = Stage::reporting("shop", "enforce", NO_RULES).await;
    let _sides = stage.rivals();
    only_write_loop(&stage.cluster, "refusing").await;
    let status = async |cluster| loopguard(cluster, &["status", "-nshop"]).await;
    assert!(!status(&stage.cluster).await.contains("out of date"));
    let fail_open = Webhook { fail_open: true, ..stage.guard.webhook() };
    stage.cluster.register(&fail_open.only_in("shop")).await;
    stage.guard.process.kill();
    assert_has(&status(&stage.cluster).await, &["may be out of date", "No guard answered"]);
    let _other =
        reporting_to(&stage.cluster, "enforce", NO_RULES).await.start(&stage.cluster).await;
    let ended = async || {
        stage.cluster.writeloops().await.pop().filter(|write_loop| write_loop["state"] == "ended")
    };
    let write_loop = eventually("the loop to end", ended).await;
    assert!(
        write_loop["totals"]["refused"].as_u64() > Some(0)
            && write_loop["conditions"][0]["status"] == "False",
        "{write_loop}"
    );
}

#[tokio::test]
async fn tenants_whose_fights_are_one_loop_learn_nothing_of_each_other() {
    let cluster = Cluster::start().await;
    let guard = guard_of(&cluster, "enforce", IMPATIENT).await;
    let platform = cluster.accounts("platform", ["a", "b"]).await;
    let tenants = ["tenant1", "tenant2", "tenant3"];
    let join = |who: &Account, tenant: &str| {
        // The loop is named after the key that sorts first.
        let prefix = if tenant == tenants[0] { "a" } else { "z" };
        let private_key = Edit::set(&format!("data.{prefix}-{tenant}"), &who.username);
        let edit = private_key.and(Edit::set("data.k", &who.username));
        who.control(tenant, NAME, Wakes::Every(200), edit)
    };
    let mut fights = Vec::new();
    for tenant in tenants {
        cluster.namespace(tenant).await;
        cluster.admin().create(tenant, NAME, &Edit::nothing()).await;
        fights.push(vec![join(&platform[0], tenant), join(&platform[1], tenant)]);
        until("the loop to take it in", async || {
            only_write_loop(&cluster, "refusing").await["objectCount"] == fights.len()
        })
        .await;
    }
    let merged = only_write_loop(&cluster, "refusing").await;
    for (tenant, fight) in tenants.iter().zip(&mut fights) {
        fight.push(join(&cluster.account(tenant, "own").await, tenant));
    }
    until("one loop of all", async || {
        users(&only_write_loop(&cluster, "refusing").await).len() == 5
    })
    .await;

    // Any change of state has its Events.
    let name = merged["name"].as_str().unwrap();
    assert_has(name, &[tenants[0]]);
    loopguard(&cluster, &["keep", name, "platform:a"]).await;
    for (tenant, fight) in tenants.iter().zip(&fights) {
        let rejection = eventually("a rejection", async || fight[2].counts().last_refusal);
        let rejection = rejection.await.message;
        let own_writer = format!("{tenant}:own");
        assert_has(&rejection, &[&own_writer, "over data."]);
        let path = format!("/api/v1/namespaces/{tenant}/events");
        let events = eventually("an Event that names the tenant's writer", async || {
            let text = json!(cluster.admin().items(&path).await).to_string();
            text.contains(&own_writer).then_some(text)
        })
        .await;
        assert_has(&events, &["over data.", "platform:a"]);
        let object = cluster.kubectl(&["-n", tenant, "get", "configmap", NAME, "-ojson"]);
        let told = [&*rejection, &events, &object].concat();
        assert!(tenants.iter().all(|other| other == tenant || !told.contains(other)), "{told}");
        let name = rejection.split_once("`loopguard explain ").unwrap().1.split('`').next();
        loopguard(&cluster, &["explain", name.unwrap()]).await;
    }

    // The Events of a change are dropped once the guard may no longer create them.
    loopguard(&cluster, &["doctor"]).await;
    cluster.json_patch("clusterrole/loopguard", "replace", "/rules/2/verbs", json!(["get"]));
    loopguard(&cluster, &["allow", name]).await;
    until("a drop", async || guard.metric("loopguard_dropped_reports_total", &[]).await > 0.0)
        .await;
    assert_has(&failure(&cluster, &["doctor"]).await, &["FAIL  reports: some loops got no"]);
}

/// Stores 200 WriteLoops of loops that are far worse than any in a test.
async fn store_200_write_loops(cluster: &Cluster, spec: Value) {
    let now = jiff::Timestamp::now();
    let status = json!({
        "shape": "fight",
        "rates": {"writesPerMinute": 1e6, "bytesPerMinute": 0, "refusalsPerMinute": 0},
        "heldSince": now,
        "lastSeen": now,
        "expires": now + Duration::from_secs(3600),
    });
    for name in (0..200).map(|number| format!("fight-{number}")) {
        let mut object = json!({"apiVersion": "loopguard.dev/v1alpha1", "kind": "WriteLoop"});
        object["metadata"] = json!({"name": name});
        object["spec"] = spec.clone();
        cluster.admin().post(WRITELOOPS, object).await;
        cluster
            .admin()
            .patch(&format!("{WRITELOOPS}/{name}/status"), json!({"status": status}))
            .await;
    }
}

#[tokio::test]
async fn a_fight_of_nine_and_200_decisions_leave_a_later_fight_its_write_loop_and_its_event() {
    let cluster = Cluster::start().await;
    let serve = reporting_to(&cluster, "enforce", NO_RULES).await;
    store_200_write_loops(&cluster, json!({"allow": true})).await;
    let stage = Stage::on(cluster, "shop", &serve).await;
    let cluster = &stage.cluster;
    stage.a.create("shop", "crowded", &Edit::nothing()).await;
    let mut crowd = Vec::new();
    for name in (0..9).map(|number| format!("writer-{number}")) {
        let account = cluster.account("shop", &name).await;
        let edit = Edit::set("data.node", &name);
        crowd.push(account.control("shop", "crowded", Wakes::After(300), edit));
    }
    until("the first fight", async || cluster.writeloops().await.len() == 201).await;

    let _later = stage.rivals();
    until("the later fight's Event", async || {
        let events = cluster.events("shop").await;
        events.iter().any(|event| event["involvedObject"]["name"] == NAME)
    })
    .await;
    assert_has(&loopguard(cluster, &["status", "-nshop"]).await, &["fight-k-", "fight-node-"]);
    assert_eq!(stage.guard.metric("loopguard_dropped_reports_total", &[]).await, 0.0);
}

#[tokio::test]
async fn a_loop_that_gets_no_write_loop_fails_doctor() {
    let cluster = Cluster::start().await;
    let serve = reporting_to(&cluster, "audit", NO_RULES).await;
    store_200_write_loops(&cluster, json!({})).await;
    let stage = Stage::on(cluster, "shop", &serve).await;
    let _sides = stage.rivals();
    until("the count", async || {
        stage.guard.metric("loopguard_dropped_reports_total", &[]).await > 0.0
    })
    .await;
    let said = failure(&stage.cluster, &["doctor", "-nshop"]).await;
    assert_has(&said, &["FAIL  reports: some loops got no WriteLoop"]);
}

#[tokio::test]
async fn a_guard_whose_clock_is_two_hours_ahead_honours_a_short_pause() {
    let cluster = Cluster::start().await;
    let library =
        stdout(Command::new(tool("faketime")).args(["-m", "-f", "+2h", "printenv", "LD_PRELOAD"]));
    let fake = format!("LD_PRELOAD='{}' FAKETIME=+2h DONT_FAKE_MONOTONIC=1", library.trim());
    let ahead =
        cluster.scratch().write("ahead", format!("#!/bin/sh\n{fake} exec {BINARY} \"$@\"\n"));
    std::fs::set_permissions(&ahead, PermissionsExt::from_mode(0o700)).unwrap();
    let serve = Serve::new(ahead, "enforce")
        .policy(IMPATIENT)
        .reporting_as(&cluster.install_reporting().await);
    let stage = Stage::on(cluster, "shop", &serve).await;
    let first_line: Value =
        serde_json::from_str(stage.guard.process.log().lines().next().unwrap()).unwrap();
    let its_time: jiff::Timestamp = first_line["timestamp"].as_str().unwrap().parse().unwrap();
    assert!(its_time > jiff::Timestamp::now() + Duration::from_secs(3600), "{first_line}");

    loopguard(&stage.cluster, &["pause", "--for=10m"]).await;
    let sides = stage.rivals();
    until("the fight", async || stored(&sides) > 200).await;
    assert_eq!(refused(&sides), 0);
    assert_has(&loopguard(&stage.cluster, &["status", "-nshop"]).await, &["Paused:", "fight-k-"]);
}
