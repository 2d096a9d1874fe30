//! The rate limit: it slows a fight of several writers or objects, takes no side, and lets go.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use crate::stage::*;

/// Checks that the one loop's total is what was stored, but for so many writes before its undos.
async fn assert_counted(stage: &Stage, all: &[Controller], before_undos: u32) {
    until("the totals to agree", async || {
        let shown = stage.only_loop("refusing").await["totals"]["writes"].as_u64().unwrap() as u32;
        (shown..=shown + before_undos).contains(&stored(all))
    })
    .await;
}

/// Lets `seconds` pass, and gives the share of them for which the stage's objects held a password
/// that ends in `mark`.
async fn share(stage: &Stage, mark: &str, seconds: u32) -> f64 {
    let maps = stage.a.api::<ConfigMap>(stage.namespace);
    let mut samples = Vec::new();
    let end = tokio::time::Instant::now() + Duration::from_secs(seconds.into());
    while tokio::time::Instant::now() < end {
        let all = maps.list(&Default::default()).await.unwrap().into_iter();
        let passwords = all.filter_map(|map| map.data?.remove("password"));
        samples.extend(passwords.map(|password| password.ends_with(mark)));
        tokio::time::sleep(Duration::from_millis(fastrand::u64(50..250))).await;
    }
    samples.iter().filter(|is_it| **is_it).count() as f64 / samples.len() as f64
}

#[tokio::test]
async fn a_backlog_that_was_limited_drains_and_nothing_is_refused_afterwards() {
    let stage = Stage::new("backlog", "enforce").await;
    let requests = Arc::new(AtomicU32::new(0));
    let due = Arc::clone(&requests);
    let feed = Edit::field("annotations.request", move |request, _| {
        (request.is_some() || due.load(Relaxed) > 0).then(|| "run".into())
    });
    let worker = stage.control(&stage.b, Wakes::After(300), Edit::strip("annotations.request"));
    let sides = [stage.control(&stage.a, Wakes::Every(200), feed), worker];
    let serve = async |total: u32| {
        let is_done = async || {
            requests.store(total.saturating_sub(sides[0].counts().stored), Relaxed);
            (sides[1].counts().stored >= total).then_some(())
        };
        eventually_within(Duration::from_secs(180), "the backlog to drain", is_done).await;
    };
    serve(45).await;
    let in_the_burst = refused(&sides);
    assert!(in_the_burst > 0);
    pause(20).await;
    for _ in 0..2 {
        serve(sides[0].counts().stored + 1).await;
        pause(5).await;
    }
    assert_eq!(refused(&sides), in_the_burst);
}

#[tokio::test]
#[ignore = "takes seven minutes"]
async fn a_rotating_password_keeps_its_share_against_a_stale_one_whatever_their_names() {
    let play = async |namespace, is_first, delays: [u64; 2]| {
        let stage = Stage::with_policy(namespace, "enforce", "mode: audit").await;
        let (rotator, stale) = if is_first { (&stage.a, &stage.b) } else { (&stage.b, &stage.a) };
        let sides = [
            stage.control(rotator, Wakes::After(delays[0]), Edit::issue("data.password", "new")),
            stage.control(stale, Wakes::After(delays[1]), Edit::set("data.password", "stale")),
        ];
        let free = share(&stage, "new", 60).await;
        stage.guard.swap_policy("mode: enforce");
        assert_limited(&sides).await;
        let guarded = share(&stage, "new", 330).await;
        eprintln!("{delays:?}: the new password's share was {free:.2}, and is {guarded:.2}");
        assert!((guarded - free).abs() <= 0.15);
    };
    tokio::join!(
        play("rotator-first", true, [30, 120]),
        play("rotator-last", false, [30, 120]),
        play("rotator-slow", true, [120, 50]),
    );
}

#[tokio::test]
#[ignore = "takes ten minutes"]
async fn real_passwords_stay_in_place_against_a_sync_that_resets_three_hundred() {
    let stage = Stage::new("passwords", "enforce").await;
    let restore = Edit::set("data.password", "real");
    let mut syncs = Vec::new();
    let mut restorers = Vec::new();
    for name in (0..300).map(|n| format!("login-{n}")) {
        stage.b.create(stage.namespace, &name, &restore).await;
        let reset = Edit::set("data.password", "placeholder");
        syncs.push(stage.a.control(stage.namespace, &name, Wakes::Every(60_000), reset));
        restorers.push(stage.b.control(stage.namespace, &name, Wakes::After(300), restore.clone()));
        tokio::time::sleep(Duration::from_millis(150)).await;
    }
    let is_limited = async || (refused(&syncs) > 0).then_some(());
    eventually_within(Duration::from_secs(600), "refusals", is_limited).await;
    let guarded = share(&stage, "real", 180).await;
    eprintln!("the real passwords' share is {guarded:.3}");
    assert!(guarded >= 0.95 && refused(&restorers) == 0);
}

#[tokio::test]
async fn one_put_against_two_controllers_is_one_fight_and_is_limited() {
    let stage = Stage::new("one-put", "enforce").await;
    let third = stage.cluster.account(stage.namespace, "c").await;
    let strips_both = Edit::strip("data.one").and(Edit::strip("labels.two"));
    let all = [
        stage.control(&stage.a, Wakes::After(20), strips_both),
        stage.control(&stage.b, Wakes::After(20), Edit::set("data.one", "1")),
        stage.control(&third, Wakes::After(20), Edit::set("labels.two", "2")),
    ];
    assert_limited(&all).await;
    assert_eq!(users(&stage.only_loop("refusing").await), ["one-put:a", "one-put:b", "one-put:c"]);
    assert_counted(&stage, &all, 3).await;
}

#[tokio::test]
async fn a_keystore_fight_over_twelve_objects_is_one_fight_and_is_limited() {
    let stage =
        Stage::with_policy("twelve", "enforce", "thresholds: {refuseBatchAfter: 15s}").await;
    let (mut adders, mut owners) = (Vec::new(), Vec::new());
    for name in (0..12).map(|n| format!("keystore-{n}")) {
        stage.a.create(stage.namespace, &name, &Edit::set("data.crt", "kept")).await;
        // Each writes at most once in 600 ms, so no one object reaches four undos a second.
        let control =
            |who: &Account, edit| who.control(stage.namespace, &name, Wakes::After(600), edit);
        adders.push(control(&stage.a, Edit::issue("data.jks", "a")));
        owners.push(control(&stage.b, Edit::strip("data.jks")));
    }
    until("the owner to wait", async || refused(&owners) >= 12).await;
    assert_eq!(refused(&adders), 0);
    let all: Vec<_> = adders.into_iter().chain(owners).collect();
    assert_limited(&all).await;
    let found = stage.only_loop("refusing").await;
    assert_json(&found, &json!({"objectCount": 12, "wide": true}));
    assert_counted(&stage, &all, 12).await;
}
