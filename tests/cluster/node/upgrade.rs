//! An upgrade from the last release in the middle of three fights.

use std::path::Path;

use serde_json::{Value, json};
use testbed::{Cluster, Controller, Edit, ROOT, Wakes, eventually, until};

use super::site::{Pod, Site, say, total};
use crate::{
    install::{steady_writers, stored_without_failure},
    stage::*,
};

pub const IMAGE: &str = "loopguard:released";

const SYNC: usize = 0;
const INJECTOR: usize = 1;

/// A sync against a quick injector, whose value stands longest. Each fight has a key of its own.
struct Fight {
    key: &'static str,
    sides: [Controller; 2],
}

impl Fight {
    async fn start(cluster: &Cluster, key: &'static str) -> Self {
        let sync = cluster.account("shop", &format!("{key}-sync")).await;
        let injector = cluster.account("shop", &format!("{key}-injector")).await;
        sync.create("shop", key, &Edit::nothing()).await;
        let wants = |value| Edit::set(&format!("data.{key}"), value);
        // Both go by a timer, so that a refused side keeps asking and never backs off.
        let sides = [
            sync.control("shop", key, Wakes::Every(400), wants("git")),
            injector.control("shop", key, Wakes::Every(40), wants("injected")),
        ];
        Self { key, sides }
    }

    async fn row(&self, cluster: &Cluster) -> Option<Value> {
        let rows = cluster.admin().items("/apis/loopguard.dev/v1alpha1/writeloops").await;
        rows.into_iter()
            .find(|row| row["status"]["fields"] == json!([format!("data.{}", self.key)]))
    }

    async fn name_once_refused(&self, cluster: &Cluster) -> String {
        eventually("a row that says refusing", async || {
            let row =
                self.row(cluster).await.filter(|row| row["status"]["action"] == "refusing")?;
            row["metadata"]["name"].as_str().map(Into::into)
        })
        .await
    }

    fn refused(&self) -> [u32; 2] {
        self.sides.each_ref().map(|side| side.counts().refused)
    }

    fn stored(&self) -> u32 {
        self.sides.iter().map(|side| side.counts().stored).sum()
    }
}

/// One fight whose keeper the guard chose, one with the other keeper named, and one allowed.
struct Fights {
    chosen: Fight,
    named: Fight,
    allowed: Fight,
}

impl Fights {
    async fn start(cluster: &Cluster) -> Self {
        let chosen = Fight::start(cluster, "chosen").await;
        let named = Fight::start(cluster, "named").await;
        let allowed = Fight::start(cluster, "allowed").await;
        chosen.name_once_refused(cluster).await;
        for (fight, spec) in [
            (&named, json!({"keeper": "system:serviceaccount:shop:named-sync"})),
            (&allowed, json!({"allow": true})),
        ] {
            let (name, patch) = (fight.name_once_refused(cluster).await, json!({"spec": spec}));
            cluster.kubectl(&[
                "patch",
                "writeloop",
                &name,
                "--type=merge",
                "-p",
                &patch.to_string(),
            ]);
        }
        until("both decisions to show", async || {
            let [named, allowed] =
                [named.row(cluster).await, allowed.row(cluster).await].map(Option::unwrap);
            allowed["status"]["action"] == "allowed"
                && named["status"]["keeper"].to_string().contains("named-sync")
        })
        .await;
        Self { chosen, named, allowed }
    }

    /// What no change of version may alter: each row, its keeper, and the refusals so far of the
    /// writers that must have no more.
    async fn constants(&self, cluster: &Cluster) -> Value {
        let mut rows = Vec::new();
        for fight in [&self.chosen, &self.named, &self.allowed] {
            let row = fight.row(cluster).await.expect("the row is still there");
            rows.push(json!([row["metadata"]["uid"], row["spec"], row["status"]["action"]]));
            if row["status"]["action"] == "refusing" {
                rows.push(row["status"]["keeper"]["user"].clone());
                assert!(rows.last().unwrap().is_string(), "{row}");
            }
        }
        let mut all = cluster.writeloops().await;
        all.retain(|row| row["shape"] == "fight");
        let spared =
            (self.chosen.refused()[INJECTOR], self.named.refused()[SYNC], self.allowed.refused());
        json!({"rows": rows, "fights": all.len(), "spared": spared})
    }

    /// Checks that two fights stay down, and that the third runs on.
    async fn go_on_as_before(&self, site: &Site, pods: &[Pod], constants: &Value) {
        site.each_gives(pods, "refused").await;
        let progress = || {
            let refused = [self.chosen.refused()[SYNC], self.named.refused()[INJECTOR]];
            (refused, self.chosen.stored() + self.named.stored(), self.allowed.stored())
        };
        let before = progress();
        pause(10).await;
        let after = progress();
        assert!(after.0[0] > before.0[0] && after.0[1] > before.0[1], "{before:?} {after:?}");
        // Left alone, the two would store twice what the allowed one does.
        assert!(after.1 - before.1 < (after.2 - before.2) / 2, "{before:?} {after:?}");
        assert_eq!(self.constants(site.cluster()).await, *constants);
        assert_eq!(total(pods, "loopguard_reporting_up", &[]).await, 1.0);
    }

    /// Each row's count of writes, and of refusals.
    async fn totals(&self, cluster: &Cluster) -> Vec<u64> {
        let mut totals = Vec::new();
        for fight in [&self.chosen, &self.named, &self.allowed] {
            let row = fight.row(cluster).await.expect("the row is still there");
            totals.extend(
                ["writes", "refused"].map(|it| row["status"]["totals"][it].as_u64().unwrap()),
            );
        }
        totals
    }

    /// The same, as the writers have counted them.
    fn counted(&self) -> Vec<u64> {
        let counts = |fight: &Fight| [fight.stored(), fight.refused().iter().sum()].map(u64::from);
        [&self.chosen, &self.named, &self.allowed].into_iter().flat_map(counts).collect()
    }
}

fn released(pods: &[Pod]) -> usize {
    pods.iter().filter(|pod| pod.image == IMAGE).count()
}

pub async fn from_the_release(site: &Site, source: &Path) {
    let cluster = site.cluster();
    site.prepare_for_helm();
    let chart = source.join("manifests/chart");
    site.helm("install", chart.to_str().unwrap(), &["--set=image.tag=released"]);
    let pods = site.rolled_out().await;
    assert_eq!(released(&pods), 2);
    let (fights, writers) = (Fights::start(cluster).await, steady_writers(cluster, "shop").await);
    site.each_gives(&pods, "refused").await;
    let constants = fights.constants(cluster).await;
    assert_eq!(constants["fights"], 3);
    say("the release holds two fights, one of them for a named keeper, and allows a third");

    let before = fights.totals(cluster).await;
    site.helm("upgrade", &format!("{ROOT}/manifests/chart"), &[]);
    let pods = site.rolled_out().await;
    assert_eq!(released(&pods), 0);
    fights.go_on_as_before(site, &pods, &constants).await;
    let (after, counted) = (fights.totals(cluster).await, fights.counted());
    say(&format!("the totals were {before:?} and are {after:?}; the writers counted {counted:?}"));
    assert!((0..before.len()).all(|at| (before[at]..=counted[at]).contains(&after[at])));
    let stored = stored_without_failure(&writers);
    say(&format!(
        "the upgrade kept rows, keepers and allow, and none of {stored} other writes failed"
    ));

    drop((fights, writers));
    site.uninstall_chart().await;
    say("helm: the uninstall leaves nothing");
}
