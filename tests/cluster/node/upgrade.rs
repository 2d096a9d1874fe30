//! Upgrades from the last release, under steady writes and in the middle of fights.

use super::site::{Site, say};
use crate::{
    install::{create_policy, hook_paths, steady_writers, stored_without_failure},
    release::given,
    stage::*,
};

/// The image that the release's manifests name.
pub const IMAGE: &str = "loopguard:0.1.0";

/// How long the timed decision lasts. The upgrade happens meanwhile.
const ALLOWED_FOR: Duration = Duration::from_secs(120);

/// A sync against a quicker injector. Each fight has an object and a key of its own.
struct Fight {
    name: String,
    sync: Controller,
    injector: Controller,
}

impl Fight {
    async fn start(cluster: &Cluster, key: &str) -> Self {
        let sync = cluster.account("shop", &format!("{key}-sync")).await;
        let injector = cluster.account("shop", &format!("{key}-injector")).await;
        sync.create("shop", key, &Edit::nothing()).await;
        let field = format!("data.{key}");
        // Both go by a timer, so that a rejected side keeps asking and never backs off.
        let sync = sync.control("shop", key, Wakes::Every(400), Edit::set(&field, "git"));
        let injector = injector.control("shop", key, Wakes::Every(40), Edit::set(&field, "new"));
        let found = eventually("the release to reject writes", async || {
            let mut all = cluster.writeloops().await.into_iter();
            all.find(|found| found["fields"] == json!([field]) && found["action"] == "refusing")
        });
        Self { name: found.await["name"].as_str().unwrap().into(), sync, injector }
    }

    /// Stores a decision with the released binary, and waits until the status has `shown`.
    async fn decide(&self, cluster: &Cluster, command: &str, args: &[&str], shown: &str) {
        stdout(cluster.command(given("RELEASED_BINARY")).args([command, &self.name]).args(args));
        until(shown, async || self.status(cluster).await.to_string().contains(shown)).await;
    }

    async fn status(&self, cluster: &Cluster) -> Value {
        let path = format!("{WRITELOOPS}/{}", self.name);
        cluster.admin().get(&path).await.expect("the WriteLoop is still there")["status"].take()
    }

    async fn recorded_writes(&self, cluster: &Cluster) -> u64 {
        self.status(cluster).await["totals"]["writes"].as_u64().unwrap()
    }

    fn rejected(&self) -> u32 {
        self.sync.counts().refused + self.injector.counts().refused
    }

    fn stored(&self) -> u32 {
        self.sync.counts().stored + self.injector.counts().stored
    }
}

/// Runs `upgrade` while other writers work, and checks that none of their writes fails.
async fn under_steady_writes(site: &Site, upgrade: impl Fn()) {
    let cluster = site.cluster();
    assert!(site.rolled_out().await.iter().all(|pod| pod.image == IMAGE));
    let writers = steady_writers(cluster, "shop").await;
    upgrade();
    assert!(site.rolled_out().await.iter().all(|pod| pod.image != IMAGE));
    let paths = hook_paths(cluster);
    assert!(paths.iter().all(|path| path.len() > 32), "{paths:?}");
    upgrade();
    assert_eq!(hook_paths(cluster), paths, "the next upgrade keeps the secret paths");
    say(&format!("upgraded, and none of {} writes failed", stored_without_failure(&writers)));
    drop(writers);
    cluster.kubectl(&["-nshop", "delete", "configmap", "one", "two", "three"]);
}

pub async fn with_kustomize(site: &Site, directory: &str) {
    let apply = |directory: &str| site.kubectl(&["apply", "--warnings-as-errors", "-k", directory]);
    apply(given("RELEASED_SOURCE").join("manifests/enforce").to_str().unwrap());
    create_policy(site.cluster());
    site.stand_in_for_cert_manager();
    site.cluster().namespace("shop").await;
    under_steady_writes(site, || drop(apply(directory))).await;
}

pub async fn with_helm(site: &Site) {
    let cluster = site.cluster();
    site.prepare_for_helm();
    site.helm("install", given("RELEASED_SOURCE").join("manifests/chart").to_str().unwrap());
    site.rolled_out().await;
    let (kept, allowed, timed) = tokio::join!(
        Fight::start(cluster, "kept"),
        Fight::start(cluster, "allowed"),
        Fight::start(cluster, "timed"),
    );
    kept.decide(cluster, "keep", &["shop:kept-sync"], r#""why":"operator""#).await;
    allowed.decide(cluster, "allow", &[], r#""action":"allowed""#).await;
    let expiry = Instant::now() + ALLOWED_FOR - Duration::from_secs(1);
    let duration = format!("--for={}s", ALLOWED_FOR.as_secs());
    timed.decide(cluster, "allow", &[&duration], r#""action":"allowed""#).await;
    let spared = || [kept.sync.counts().refused, allowed.rejected()];
    let spared_before = spared();
    let timed_before = timed.rejected();
    let recorded_before = allowed.recorded_writes(cluster).await;
    say("the release has a keeper, a lasting allow and a timed one");

    under_steady_writes(site, || site.helm("upgrade", &format!("{ROOT}/manifests/chart"))).await;
    let kept_before = (kept.rejected(), kept.stored());
    let allowed_before = allowed.stored();
    eventually_within(ALLOWED_FOR * 2, "the timed allow to end", async || {
        (timed.rejected() > timed_before).then_some(())
    })
    .await;
    assert!(Instant::now() >= expiry, "the timed allow ended early");
    let limited_before = timed.stored();
    until("the limited fight to go on", async || timed.stored() > limited_before + 30).await;

    assert_eq!(spared(), spared_before, "the keeper or the allowed fight was rejected");
    assert!(kept.rejected() > kept_before.0);
    // Left alone, the two fights would store as much as each other.
    assert!(kept.stored() - kept_before.1 < (allowed.stored() - allowed_before) / 4);
    let recorded = allowed.recorded_writes(cluster).await;
    assert!((recorded_before + 1..=allowed.stored().into()).contains(&recorded), "{recorded}");
    let fights = cluster.writeloops().await.into_iter().filter(|found| found["shape"] == "fight");
    assert_eq!(fights.count(), 3);
    say("helm: the keeper and the allow held, and the timed allow gave way to the rate limit");

    drop((kept, allowed, timed));
    site.uninstall_chart().await;
    say("helm: the uninstall leaves nothing");
}
