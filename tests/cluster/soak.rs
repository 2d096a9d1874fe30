//! Runs that take many minutes. `make soak` has them.

mod legitimate;

use futures::StreamExt;

use self::legitimate::{Legitimate, takeover};
use crate::{
    replicas::{Split, split},
    stage::*,
};

/// How long a wide fight must last to be told from a batch.
const BATCH: Duration = Duration::from_secs(300);

/// The two controller-managers over 600 namespaces, where no object alone is fast enough to reject.
/// It is followed for `minutes` after that. Says how long it took to be rejected.
async fn wide_fight(count: usize, how: Split, minutes: u64) -> Duration {
    let cluster = Cluster::start().await;
    let serve = reporting_to(&cluster, "enforce", NO_RULES).await;
    let names: Vec<_> = (0..600).map(|n| format!("team-{n}")).collect();
    futures::stream::iter(&names).for_each_concurrent(8, |name| cluster.namespace(name)).await;
    let serve = serve.policy("rules: [{mode: enforce}]");
    let replicas = serve.start_several(&cluster, count).await;
    split(&cluster, None, &replicas, how).await;
    let [a, b] = cluster.accounts("ops", ["a", "b"]).await;
    let (_rivals, started) = ([cluster.rival(a), cluster.rival(b)], Instant::now());

    // No wide fight is rejected in its first five minutes, so this is its own rate.
    pause(20).await;
    let alone = stored_in(&cluster, 30).await * 4;
    assert!(cluster.writeloops().await.iter().all(|write_loop| write_loop["action"] != "refusing"));

    // Twice the time of seven writes to each object leaves room for chance.
    let earned = Duration::from_secs(120 * 7 * 600 / alone) * 2 + BATCH;
    let refusing = async || only(cluster.writeloops().await, "refusing");
    eventually_within(earned.saturating_sub(started.elapsed()), "refusals", refusing).await;
    let waited = started.elapsed();
    assert!(waited >= BATCH);
    eprintln!(
        "{count} replicas: refusing after {waited:.0?}; the fight made {alone} writes in 120 s"
    );
    pause(60).await;
    for _ in 0..minutes / 2 {
        let stored = stored_in(&cluster, 120).await;
        eprintln!("{:.0?}: {stored} stored writes of any kind in 120 s", started.elapsed());
        assert!(stored <= alone / 10);
    }
    let write_loop = only_write_loop(&cluster, "refusing").await;
    assert!(
        write_loop["wide"] == true && write_loop["objectCount"].as_u64() > Some(500),
        "{write_loop}"
    );
    assert_eq!(users(&write_loop), ["ops:a", "ops:b"]);
    waited
}

#[tokio::test]
#[ignore = "takes half an hour"]
async fn a_wide_fight_stays_down_past_its_trial() {
    wide_fight(1, Split::Spread, 24).await;
}

#[tokio::test]
#[ignore = "takes half an hour"]
async fn a_wide_fight_is_limited_as_soon_by_several_replicas_as_by_one() {
    let alone = wide_fight(1, Split::Spread, 2).await;
    for (count, how) in [(2, Split::Pinned), (3, Split::Spread)] {
        let waited = wide_fight(count, how, 2).await;
        assert!(waited <= alone.mul_f64(1.1), "{waited:?} on {count} replicas, {alone:?} on one");
    }
}

#[tokio::test]
#[ignore = "takes ten minutes"]
async fn ten_minutes_of_fights_renewals_and_kills_refuse_no_legitimate_write() {
    let cluster = Cluster::start().await;
    let serve = reporting_to(&cluster, "enforce", NO_RULES).await;
    let stage = Stage::on(cluster, "shop", &Serve::new(BINARY, "audit")).await;
    let mut replicas = serve.start_several(&stage.cluster, 3).await;
    for index in 0..3 {
        let webhook = Webhook {
            fail_open: true,
            name: ["shop", "second", "third"][index].into(),
            ..Split::Spread.webhook(None, &replicas, index)
        };

        stage.cluster.register(&webhook).await;
    }
    let legitimate = Legitimate::start(&stage).await;
    let fighters = stage.sync_and_injector();
    let _rivals = stage.cluster.rivals().await;

    // The leader is never killed, so that a leak would have time to show.
    let mut resident = Vec::new();
    for minute in 0..10 {
        let renewed = stage.cluster.authority().issue();
        replicas.iter().for_each(|replica| replica.swap_certificate(&renewed));
        takeover(&stage, &format!("handed-over-{minute}")).await;
        pause(55).await;
        replicas[1 + minute % 2].restart().await;
        resident.push(replicas[0].process.resident_kib());
    }
    eprintln!("resident KiB by minute: {resident:?}");
    legitimate.assert_left_alone();
    assert_eq!(fighters.each_ref().map(|side| side.counts().refused > 0), [true, false]);
    assert_eq!(replicas[0].metric("loopguard_reloads_total", &["certificate", "ok"]).await, 10.0);
    assert!(resident[9] <= resident[2] + resident[2] / 5);
}

/// The guard can only let through a write that is tried, and client-go tries ever more seldom.
#[tokio::test]
#[ignore = "takes a quarter of an hour"]
async fn a_keepers_rival_waits_less_than_twice_the_longest_probe() {
    let longest_wait = async |longest_probe: u64, span: u64| {
        let cluster = Cluster::start().await;
        let policy = format!(
            "{{thresholds: {{longestProbe: {longest_probe}s}}, rules: [{{mode: enforce, keeper: 'blue:*'}}]}}"
        );
        let guard = Serve::new(BINARY, "enforce").policy(&policy).start(&cluster).await;
        cluster.register(&guard.webhook().only_in("default")).await;
        let _rivals = cluster.rivals().await;
        let probes = async || Some(guard.loops().await.first()?["totals"]["probes"].clone());
        let (start, mut last, mut longest) =
            (Instant::now(), (Instant::now(), None), Duration::ZERO);
        while start.elapsed().as_secs() < span {
            let now = probes().await;
            if now != last.1 {
                (longest, last) = (longest.max(last.0.elapsed()), (Instant::now(), now));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        eprintln!("probes at least every {longest_probe} s: the longest wait was {longest:.1?}");
        assert!((longest_probe..=2 * longest_probe + 1).contains(&longest.as_secs()));
    };
    tokio::join!(longest_wait(10, 300), longest_wait(300, 720));
}
