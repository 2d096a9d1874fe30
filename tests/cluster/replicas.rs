//! Several replicas behind one API server, which do just what one does.

use futures::StreamExt;
use kube::api::WatchParams;

use crate::stage::*;

#[derive(Clone, Copy)]
pub enum Split {
    /// The account `a` goes to the first replica, and every other to the second.
    Pinned,
    /// By a hash of the object's version.
    Spread,
}

impl Split {
    /// One replica's share of the reviews. The next replica gets the same writes' mutating calls.
    pub fn webhook(self, namespace: Option<&str>, replicas: &[Replica], index: usize) -> Webhook {
        let (count, name) = (replicas.len(), namespace.unwrap_or("loopguard"));
        let share = match self {
            Self::Pinned => "(request.userInfo.username.endsWith(':a') ? 0 : 1)".to_owned(),
            Self::Spread => {
                let version = "(oldObject == null ? 0 : int(oldObject.metadata.resourceVersion))";
                format!("{version} * {version} % 65521 * 2654435761 / 65536 % 65536 % {count}")
            }
        };
        Webhook {
            name: if index == 0 { name.into() } else { format!("{name}-{index}") },
            namespace: namespace.map(Into::into),
            mutate: replicas[(index + 1) % count].webhook().mutate,
            condition: Some(format!("{share} == {index}")),
            ..replicas[index].webhook()
        }
    }
}

/// Shares out the reviews of one namespace, or of all.
pub async fn split(cluster: &Cluster, namespace: Option<&str>, replicas: &[Replica], how: Split) {
    for index in 0..replicas.len() {
        cluster.register(&how.webhook(namespace, replicas, index)).await;
    }
}

const LIMIT: &str = "rules: [{match: {name: 'limited-*'}, writeLimit: {perObject: 0.01}}]";

/// The first replica decides.
async fn staged(count: usize, how: Split) -> (Stage, Vec<Replica>) {
    let cluster = Cluster::start().await;
    let serve = reporting_to(&cluster, "enforce", NO_RULES).await;
    let stage = Stage::on(cluster, "shop", &Serve::new(BINARY, "audit")).await;
    let replicas = serve.policy(LIMIT).start_several(&stage.cluster, count).await;
    split(&stage.cluster, Some("shop"), &replicas, how).await;
    (stage, replicas)
}

async fn reviews(replicas: &[Replica], outcome: &str) -> Vec<f64> {
    let counts =
        replicas.iter().map(|it| async { it.metric("loopguard_reviews_total", &[outcome]).await });
    futures::future::join_all(counts).await
}

/// Checks that the WriteLoop of a fight over `key` has the totals that a watch and the writers
/// counted, and says how many of 30 writes a limit lets through. `None` if a review had no leader.
async fn counted(stage: &Stage, replicas: &[Replica], key: &str) -> Option<usize> {
    let (field, missed) = (format!("data.{key}"), reviews(replicas, "no-decider").await);
    let object = stage.a.create("shop", key, &Edit::nothing()).await;
    let one = WatchParams::default().fields(&format!("metadata.name={key}")).disable_bookmarks();
    let (maps, from) = (stage.a.api::<ConfigMap>("shop"), object.metadata.resource_version);
    let watch = maps.watch(&one, &from.unwrap()).await.unwrap();

    // Accounts of its own make it a loop of its own.
    let [a, b] = stage.cluster.accounts(key, ["a", "b"]).await;
    // They take turns, so no two writes race and each review is of a write that is then stored.
    let (mut refused, mut version) = (0, None);
    for (account, value) in [(&a, "a"), (&b, "b")].into_iter().cycle() {
        let current = maps.get(key).await.unwrap();
        if current.data.is_some_and(|data| data[key] == value) {
            continue;
        }
        match account.edit("shop", key, &Edit::set(&field, value)).await {
            Ok(stored) => version = stored.metadata.resource_version,
            Err(error) if error.to_string().contains("denied the request") => refused += 1,
            Err(error) => panic!("{error}"),
        }
        if refused == 10 {
            break;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let is_earlier = |event: &kube::Result<_>| {
        let Ok(kube::api::WatchEvent::<ConfigMap>::Modified(seen)) = event else {
            panic!("{event:?}")
        };
        std::future::ready(seen.metadata.resource_version != version)
    };
    let watched = watch.take_while(is_earlier).count().await + 1;

    let (limited, mut passed) = (format!("limited-{key}"), 0);
    stage.a.create("shop", &limited, &Edit::nothing()).await;
    for _ in 0..30 {
        passed += usize::from(stage.a.edit("shop", &limited, &Edit::renew("data.n")).await.is_ok());
        // A new version, so that the next try may reach another replica.
        stage.cluster.admin().edit("shop", &limited, &Edit::renew("data.m")).await.unwrap();
    }
    if reviews(replicas, "no-decider").await != missed {
        return None;
    }

    let (expected, mut shown) = ((watched as u64 - BEFORE_THE_FIRST_UNDO, refused), None);
    until(&format!("the totals {expected:?}"), async || {
        let write_loops = stage.cluster.writeloops().await;
        let write_loop = write_loops.iter().find(|write_loop| write_loop["fields"][0] == field);
        let total = |key: &str| write_loop?["totals"][key].as_u64();
        let totals = total("writes").zip(total("refused"));
        if std::mem::replace(&mut shown, totals) != totals {
            eprintln!("the row of {key} has the totals {totals:?}");
        }
        totals == Some(expected)
    })
    .await;
    Some(passed)
}

/// One write adds the key, and the next gives it a value that it has never had.
const BEFORE_THE_FIRST_UNDO: u64 = 2;

#[tokio::test]
async fn totals_are_what_a_watch_counted_and_a_limit_means_the_same_on_any_number_of_replicas() {
    let (stage, replicas) = staged(3, Split::Spread).await;
    let mut passed = Vec::new();
    for count in 1..=3 {
        for kind in ["validatingwebhookconfiguration", "mutatingwebhookconfiguration"] {
            stage.cluster.kubectl(&["delete", kind, "--all"]);
        }
        split(&stage.cluster, Some("shop"), &replicas[..count], Split::Spread).await;
        let (before, mut attempt) = (reviews(&replicas, "passed-on").await, 0);
        // A machine that stalls the leader for 200 ms has a write pass unseen, as it should.
        let play = async || {
            attempt += 1;
            counted(&stage, &replicas, &format!("k{count}x{attempt}")).await
        };
        passed.push(eventually("a round with no stall", play).await);
        let after = reviews(&replicas, "passed-on").await;
        assert!((1..count).all(|at| after[at] > before[at] + 10.0), "{before:?} {after:?}");
    }
    assert!(passed[0] < 30 && passed == [passed[0]; 3], "{passed:?}");
}

/// The writes that have passed for want of a leader, on all replicas but one.
async fn unjudged(replicas: &[Replica], except: usize) -> u32 {
    let mut total = 0.0;
    for (_, replica) in replicas.iter().enumerate().filter(|(at, _)| *at != except) {
        total += replica.metric("loopguard_reviews_total", &["validate", "no-decider"]).await;
    }
    total as u32
}

async fn agree(count: usize, how: Split) {
    let (stage, mut replicas) = staged(count, how).await;
    let step = Edit::cycle("data.s", &["starting", "orchestrating", "completed"])
        .when("data.s", &["starting", "orchestrating"]);
    stage.a.create("shop", "job", &Edit::nothing()).await;
    stage.a.create("shop", "status", &Edit::nothing()).await;
    let start = Edit::set("data.s", "starting").when("data.s", &["", "completed"]);
    let legitimate = [
        stage.a.control("shop", "job", Wakes::Every(400), start),
        stage.b.control("shop", "job", Wakes::After(30), step),
        stage.b.control("shop", "status", Wakes::Every(500), Edit::renew("data.beat")),
    ];
    let write_loop = async |field: &str| {
        let mut write_loops = stage.cluster.writeloops().await;
        write_loops.retain(|write_loop| write_loop["fields"][0] == field);
        only(write_loops, "refusing")
    };

    let sides = stage.rivals();
    assert_limited(&sides).await;
    let found = eventually("one row", async || write_loop("data.k").await).await;
    assert_eq!(users(&found), ["shop:a", "shop:b"]);
    loopguard(&stage.cluster, &["keep", found["name"].as_str().unwrap(), "shop:a"]).await;

    // Writers that do not back off, so that a restart meets them at once.
    drop(sides);
    let eager = stage.rivals_every(50);
    for restarted in 0..count {
        // How many writes pass while there is no leader depends on the machine's speed.
        let unjudged_before = unjudged(&replicas, restarted).await;
        let stored_before = stored(&eager);
        let refused_before = refused(&eager);
        replicas[restarted].restart().await;
        until("refusals", async || refused(&eager) > refused_before + 40).await;
        let stored = stored(&eager) - stored_before;
        let unjudged = unjudged(&replicas, restarted).await - unjudged_before;
        assert!(stored <= 10 + unjudged, "{stored} writes were stored, {unjudged} with no leader");
    }
    assert_eq!(eager[0].counts().refused, 0);
    drop(eager);

    // Other accounts on another object, which the decision does not cover.
    let [a, b] = stage.cluster.accounts("ops", ["a", "b"]).await;
    a.create("shop", "bundle", &Edit::nothing()).await;
    let sync = a.control("shop", "bundle", Wakes::Every(500), Edit::set("data.bundle", ""));
    let injector = b.control("shop", "bundle", Wakes::After(50), Edit::set("data.bundle", "roots"));
    let sides = [sync, injector];
    assert_limited(&sides).await;
    assert_eq!(sides[1].counts().refused, 0);
    for writer in legitimate.map(|writer| writer.counts()) {
        assert!(writer.stored > 30 && writer.refused == 0, "{writer:?}");
    }
}

#[tokio::test]
async fn two_replicas_that_each_see_one_side_agree() {
    agree(2, Split::Pinned).await;
}

#[tokio::test]
async fn three_replicas_that_share_the_writes_agree() {
    agree(3, Split::Spread).await;
}
