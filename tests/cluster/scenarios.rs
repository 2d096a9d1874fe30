//! Kinds of traffic that the simulator also plays, which holds it to the truth.

use crate::stage::*;

#[tokio::test]
async fn a_fight_is_limited_and_ends_when_one_side_goes() {
    let stage = Stage::new("two-values", "enforce").await;
    let (sides, start) = (stage.rivals(), Instant::now());
    until("a refusal", async || sides.iter().any(|side| side.counts().refused > 0)).await;
    assert!(start.elapsed().as_secs() >= 10, "a fight must last before it is refused");
    assert_limited(&sides).await;
    let loser = usize::from(sides[1].counts().refused > sides[0].counts().refused);
    let refusal = sides[loser].counts().last_refusal.unwrap();
    assert_eq!(refusal.code, 429);
    assert_eq!(refusal.details.map_or(0, |details| details.retry_after_seconds), 0);
    assert_has(&refusal.message, &["configmap two-values/shared", "data.k", "writes/min"]);
    assert_has(&refusal.message, &["two-values:a", "two-values:b"]);
    assert_has(&refusal.message, &["loopguard keep fight-k-", "loopguard allow"]);

    let value = ["a", "b"][loser];
    stage
        .edit(stage.cluster.admin(), &Edit::set("data.k", value))
        .await
        .expect("a person's edit passes");
    let _loser = sides.into_iter().nth(loser);
    until("the other side's value", async || stage.object().await.data.unwrap()["k"] == value)
        .await;
    stage.guard.logged("loop ended").await;
    let object = stage.edit(&stage.a, &Edit::set("data.other", "new")).await.unwrap();
    assert_eq!(mark(&object), None);
}

async fn limited(namespace: &'static str, a: Edit, b: Edit, field: &str) {
    let stage = Stage::new(namespace, "enforce").await;
    let sides = stage.fight(a, b);
    assert_limited(&sides).await;
    let found = stage.only_loop("refusing").await;
    assert_json(&found, &json!({"shape": "fight", "fields/0": field}));
    stage.cluster.admin().delete(&path_in(namespace, "configmaps/shared")).await;
}

#[tokio::test]
async fn values_that_never_return_are_limited() {
    tokio::join!(
        limited("keystore", Edit::issue("data.jks", "a"), Edit::strip("data.jks"), "data.jks"),
        limited("issuers", Edit::issue("data.crt", "a"), Edit::issue("data.crt", "b"), "data.crt"),
    );
}

#[tokio::test]
async fn fights_over_metadata_are_limited() {
    tokio::join!(
        limited(
            "finalizers",
            Edit::finalizers(&["a.io/hold"]),
            Edit::finalizers(&[]),
            "metadata.finalizers"
        ),
        limited("labels", Edit::set("labels.x", "a"), Edit::strip("labels.x"), "metadata.labels.x"),
        limited(
            "notes",
            Edit::set("annotations.x", "a"),
            Edit::strip("annotations.x"),
            "metadata.annotations.x"
        ),
        limited(
            "owners",
            Edit::owners(&["x", "y"]),
            Edit::owners(&["y", "x"]),
            "metadata.ownerReferences"
        ),
    );
}

#[tokio::test]
async fn two_pods_of_one_account_are_named() {
    let mut stage = Stage::new("pods", "enforce").await;
    (stage.a, stage.b) =
        (stage.cluster.pod(&stage.a, "old").await, stage.cluster.pod(&stage.a, "new").await);
    let sides = stage.rivals();
    assert_limited(&sides).await;
    let found = stage.only_loop("refusing").await;
    assert_json(
        &found,
        &json!({"shape": "fight", "writers/0/pods/0": "new", "writers/1/pods/0": "old"}),
    );
}

#[tokio::test]
async fn one_writer_with_two_minds_fights_itself() {
    let serve = |owner| Edit::set("annotations.certificate", owner).with(Edit::renew("data.crt"));
    for (namespace, a, b) in [
        ("no-pods", Edit::set("data.k", "a"), Edit::set("data.k", "b")),
        ("two-owners", serve("a"), serve("b")),
    ] {
        // An API server on busy cores may not reach the default of 10 undos a second.
        let policy = "thresholds: {refuseBatchAfter: 10s, selfFightUndosPerTenSeconds: 20}";
        let mut stage = Stage::with_policy(namespace, "enforce", policy).await;
        stage.b = stage.a.clone();
        let sides = stage.fight(a, b);
        assert_limited(&sides).await;
        assert_eq!(stage.only_loop("refusing").await["shape"], "self-fight");
    }
}

#[tokio::test]
async fn locks_heartbeats_own_keys_and_dry_runs_are_left_alone() {
    let stage = Stage::new("legitimate", "enforce").await;
    let (namespace, mut writers) = (stage.namespace, Vec::new());
    let leader = |name| Edit::set("annotations.control-plane.alpha.kubernetes.io/leader", name);
    let patroni =
        |name| Edit::set("annotations.leader", name).and(Edit::stamp("annotations.renewTime"));
    for (name, edits) in [
        ("leader", vec![leader("a"), leader("b")]),
        ("patroni", vec![patroni("a"), patroni("b")]),
        ("heartbeat", vec![Edit::renew("data.status")]),
        ("own-keys", ["data.a", "data.b", "data.c", "data.d"].map(Edit::renew).into()),
    ] {
        stage.a.create(namespace, name, &edits[0]).await;
        for (index, edit) in edits.into_iter().enumerate() {
            let account = stage.cluster.account(namespace, ["a", "b", "c", "d"][index]).await;
            writers.push(account.control(namespace, name, Wakes::Every(200), edit));
        }
    }
    for (account, value) in [(&stage.a, "a"), (&stage.b, "b")].into_iter().cycle().take(60) {
        let path = path_in(namespace, "configmaps/shared?dryRun=All");
        account.patch(&path, json!({"data": {"other": value}})).await;
    }
    until("enough writes for a fight", async || {
        writers.iter().all(|writer| writer.counts().stored >= 25)
    })
    .await;
    assert!(writers.iter().all(|writer| writer.counts().refused == 0));
    // On a slow machine these writes may last for the minute that makes them churn.
    assert!(stage.guard.loops().await.iter().all(|found| found["shape"] == "churn"));
    assert!(!stage.guard.page("/top").await.contains(NAME));
}

#[tokio::test]
async fn a_token_rotator_beside_a_labeller_and_a_worker_with_a_mutex_are_never_refused() {
    let stage = Stage::new("turns", "enforce").await;
    let rotate = Edit::renew("data.token").and(Edit::strip("labels.team"));
    let mutex = Edit::field("data.lock", |held, _| held.is_none().then(|| "worker".into()));
    stage.a.create(stage.namespace, "mutex", &Edit::nothing()).await;
    let writers = [
        stage.control(&stage.a, Wakes::Every(1000), rotate),
        stage.control(&stage.b, Wakes::After(10), Edit::set("labels.team", "shop")),
        stage.a.control(stage.namespace, "mutex", Wakes::Every(167), mutex),
    ];
    let counts = || writers.each_ref().map(Controller::counts);
    until("enough turns for a limit", async || counts().iter().all(|side| side.stored >= 30)).await;
    assert!(counts().iter().all(|side| side.refused == 0), "{:?}", counts());
    let loops = stage.guard.loops().await;
    let seen =
        |shape| loops.iter().any(|found| found["shape"] == shape && found["action"] == "annotated");
    assert!(seen("fight") && seen("self-fight"), "{loops:?}");
}

#[tokio::test]
async fn a_calm_object_with_the_writers_and_the_key_of_a_limited_one_is_not_refused() {
    let stage = Stage::reporting("calm", "enforce", NO_RULES).await;
    let sides = stage.rivals();
    assert_limited(&sides).await;
    only_write_loop(&stage.cluster, "refusing").await;
    stage.a.create(stage.namespace, "calm", &Edit::nothing()).await;
    for (account, value) in [(&stage.a, "a"), (&stage.b, "b")].repeat(6) {
        account
            .edit(stage.namespace, "calm", &Edit::set("data.k", value))
            .await
            .expect("it passes");
        pause(1).await;
    }
    assert_eq!(only_write_loop(&stage.cluster, "refusing").await["objectCount"], 2);
}

#[tokio::test]
async fn a_bundle_stays_filled_against_an_operator_that_is_quick_too_whatever_their_names() {
    let play = async |namespace, is_first| {
        let stage = Stage::new(namespace, "enforce").await;
        let (operator, injector) =
            if is_first { (&stage.a, &stage.b) } else { (&stage.b, &stage.a) };
        let sides = [
            stage.control(operator, Wakes::After(50), Edit::set("data.ca.crt", "")),
            stage.control(injector, Wakes::After(5), Edit::set("data.ca.crt", "roots")),
        ];
        assert_limited(&sides).await;
        assert_eq!(sides[1].counts().refused, 0);
        until("the bundle", async || stage.object().await.data.unwrap()["ca.crt"] == "roots").await;
    };
    tokio::join!(play("resetter-first", true), play("resetter-last", false));
}
