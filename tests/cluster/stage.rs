//! What most tests start from: a namespace, its guard, and two accounts.

use std::{process::Output, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;
pub use testbed::assert_has;
use testbed::{Account, Cluster, Controller, Edit, Replica, Serve, Wakes, eventually, until};

use crate::{ANNOTATION, BINARY};

/// The ConfigMap that a stage starts with.
pub const NAME: &str = "shared";

/// A policy for tests that play a fixed number of turns, and are not about how long a fight lasts.
pub const IMPATIENT: &str = "thresholds: {refuseAfter: 100ms}";

pub struct Stage {
    pub cluster: Cluster,
    pub guard: Replica,
    pub namespace: &'static str,
    pub a: Account,
    pub b: Account,
}

impl Stage {
    /// On the shared control plane, with a guard that does not report.
    pub async fn new(namespace: &'static str, mode: &str) -> Self {
        Self::on(Cluster::shared().await, namespace, &Serve::new(BINARY, mode)).await
    }

    pub async fn on(cluster: Cluster, namespace: &'static str, serve: &Serve) -> Self {
        let (a, b) = (cluster.account(namespace, "a").await, cluster.account(namespace, "b").await);
        a.create(namespace, NAME, &Edit::set("data.other", "kept")).await;
        let guard = serve.start(&cluster).await;
        cluster.register(&guard.webhook().only_in(namespace)).await;
        Self { cluster, guard, namespace, a, b }
    }

    pub fn control(&self, account: &Account, wakes: Wakes, edit: Edit) -> Controller {
        account.control(self.namespace, NAME, wakes, edit)
    }

    /// Both accounts, each answering every change at once.
    pub fn fight(&self, a: Edit, b: Edit) -> [Controller; 2] {
        [self.control(&self.a, Wakes::After(10), a), self.control(&self.b, Wakes::After(10), b)]
    }

    pub fn rivals(&self) -> [Controller; 2] {
        self.fight(Edit::set("data.k", "a"), Edit::set("data.k", "b"))
    }

    pub async fn edit(&self, account: &Account, edit: &Edit) -> kube::Result<ConfigMap> {
        account.edit(self.namespace, NAME, edit).await
    }

    pub async fn object(&self) -> ConfigMap {
        self.a.api(self.namespace).get(NAME).await.unwrap()
    }

    /// Waits until the guard reports exactly one loop, with this action.
    pub async fn only_loop(&self, action: &str) -> Value {
        eventually(action, async || only(self.guard.loops().await, action)).await
    }

    /// Updates that the guard has counted as stored.
    pub async fn counted(&self) -> u64 {
        let top: Value = serde_json::from_str(&self.guard.page("/top").await).unwrap();
        top["objects"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["lastTenMinutes"].as_u64().unwrap())
            .sum()
    }
}

pub fn only(loops: Vec<Value>, action: &str) -> Option<Value> {
    let [found] = loops.try_into().ok()?;
    (found["action"] == action).then_some(found)
}

/// Waits until the cluster has exactly one WriteLoop, with this action.
pub async fn only_write_loop(cluster: &Cluster, action: &str) -> Value {
    eventually(action, async || only(cluster.writeloops().await, action)).await
}

pub fn mark(object: &ConfigMap) -> Option<&str> {
    object.metadata.annotations.as_ref()?.get(ANNOTATION).map(String::as_str)
}

pub fn users(found: &Value) -> Vec<&str> {
    let writers = found["writers"].as_array().unwrap().iter();
    writers
        .map(|writer| writer["user"].as_str().unwrap().trim_start_matches("system:serviceaccount:"))
        .collect()
}

pub async fn pause(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// Waits for rejections, and checks that no more than one batch is stored in the next few seconds.
pub async fn assert_limited(sides: &[Controller]) {
    until("refusals", async || refused(sides) >= 6).await;
    let before = stored(sides);
    pause(8).await;
    let counts: Vec<_> = sides.iter().map(Controller::counts).collect();
    // Beside the batch, each side may pass once with another change, and be undone.
    assert!(stored(sides) - before <= 20 + 2 * sides.len() as u32, "{counts:?}");
    assert!(counts.iter().all(|side| side.error.is_none()), "{counts:?}");
}

pub fn stored(writers: &[Controller]) -> u32 {
    writers.iter().map(|writer| writer.counts().stored).sum()
}

pub fn refused(writers: &[Controller]) -> u32 {
    writers.iter().map(|writer| writer.counts().refused).sum()
}

/// Runs `loopguard` against `cluster`, off this thread so that controllers keep running.
pub async fn run(cluster: &Cluster, args: &[&str]) -> Output {
    let mut command = cluster.command(BINARY);
    command.args(args);
    tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap()
}

/// What a command that must succeed prints.
pub async fn loopguard(cluster: &Cluster, args: &[&str]) -> String {
    let output = run(cluster, args).await;
    assert!(output.status.success(), "{args:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// What a command that must fail prints.
pub async fn failure(cluster: &Cluster, args: &[&str]) -> String {
    let output = run(cluster, args).await;
    assert_eq!(output.status.code(), Some(1), "{args:?}: {output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}
