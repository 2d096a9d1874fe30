//! What every test of a cluster needs. Most start from a stage: a namespace, its guard, and two
//! accounts.

use std::process::{Command, Output};
pub use std::time::{Duration, Instant};

pub use k8s_openapi::api::core::v1::ConfigMap;
pub use serde_json::{Value, json};
pub use testbed::*;

pub const BINARY: &str = env!("CARGO_BIN_EXE_loopguard");
pub const ANNOTATION: &str = "loopguard.dev/loop";

/// It is in every value that must not be shown.
pub const PLANTED: &str = "planted-value";

/// The ConfigMap that a stage starts with.
pub const NAME: &str = "shared";

/// A policy for tests that play a fixed number of turns, and are not about how long a fight lasts.
pub const IMPATIENT: &str = "thresholds: {refuseAfter: 100ms}";

/// Waits between two turns, so that twenty of them outlast what [`IMPATIENT`] waits for.
pub async fn next_turn() {
    tokio::time::sleep(Duration::from_millis(10)).await;
}

/// A policy that changes nothing. Without any policy, the guard only audits.
pub const NO_RULES: &str = "rules: []";

/// Installs the shipped CRD and RBAC, and says how to run a guard that reports to `cluster`.
pub async fn reporting_to(cluster: &Cluster, mode: &str, policy: &str) -> Serve {
    Serve::new(BINARY, mode).policy(policy).reporting_as(&cluster.install_reporting().await)
}

/// Starts such a guard, for every namespace.
pub async fn guard_of(cluster: &Cluster, mode: &str, policy: &str) -> Replica {
    let guard = reporting_to(cluster, mode, policy).await.start(cluster).await;
    cluster.register(&guard.webhook()).await;
    guard
}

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
        Self::with_policy(namespace, mode, NO_RULES).await
    }

    pub async fn with_policy(namespace: &'static str, mode: &str, policy: &str) -> Self {
        Self::on(Cluster::shared().await, namespace, &Serve::new(BINARY, mode).policy(policy)).await
    }

    /// On a control plane of its own, to which the guard reports.
    pub async fn reporting(namespace: &'static str, mode: &str, policy: &str) -> Self {
        let cluster = Cluster::start().await;
        let serve = reporting_to(&cluster, mode, policy).await;
        Self::on(cluster, namespace, &serve).await
    }

    pub async fn on(cluster: Cluster, namespace: &'static str, serve: &Serve) -> Self {
        let [a, b] = cluster.accounts(namespace, ["a", "b"]).await;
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

    /// Rivals on timers. They never back off, so a new verdict shows at once.
    pub fn rivals_every(&self, millis: u64) -> [Controller; 2] {
        rivals([&self.a, &self.b], self.namespace, NAME, Wakes::Every(millis))
    }

    /// A sync that empties a key, and a quicker injector. Only the sync is ever rejected.
    pub fn sync_and_injector(&self) -> [Controller; 2] {
        [
            self.control(&self.a, Wakes::Every(400), Edit::set("data.k", "")),
            self.control(&self.b, Wakes::Every(40), Edit::set("data.k", "injected")),
        ]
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
        list(&top["objects"]).iter().map(|row| row["lastTenMinutes"].as_u64().unwrap()).sum()
    }
}

/// Two controllers that want the values `a` and `b` in `data.k` of a ConfigMap.
pub fn rivals([a, b]: [&Account; 2], namespace: &str, name: &str, wakes: Wakes) -> [Controller; 2] {
    [
        a.control(namespace, name, wakes, Edit::set("data.k", "a")),
        b.control(namespace, name, wakes, Edit::set("data.k", "b")),
    ]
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
    let users = list(&found["writers"]).iter().map(|writer| text(&writer["user"]));
    users.map(|user| user.trim_start_matches("system:serviceaccount:")).collect()
}

pub async fn pause(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// Lets `seconds` pass, and gives the writes of any kind that etcd stored in them.
pub async fn stored_in(cluster: &Cluster, seconds: u64) -> u64 {
    let before = cluster.revision().await;
    pause(seconds).await;
    cluster.revision().await - before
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

/// Runs a command off this thread, so that controllers keep running.
pub async fn output_of(mut command: Command) -> Output {
    tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap()
}

/// Runs `loopguard` against `cluster`.
pub async fn run(cluster: &Cluster, args: &[&str]) -> Output {
    let mut command = cluster.command(BINARY);
    command.args(args);
    output_of(command).await
}

/// What a command prints to standard output, whether or not it succeeds.
pub async fn printed(cluster: &Cluster, args: &[&str]) -> String {
    String::from_utf8(run(cluster, args).await.stdout).unwrap()
}

/// What a command that must succeed prints.
pub async fn loopguard(cluster: &Cluster, args: &[&str]) -> String {
    let output = run(cluster, args).await;
    assert!(output.status.success(), "{args:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The same with `-o json`.
pub async fn json_of(cluster: &Cluster, args: &[&str]) -> Value {
    serde_json::from_str(&loopguard(cluster, &[args, &["-ojson"]].concat()).await).unwrap()
}

/// What a command that must fail prints.
pub async fn failure(cluster: &Cluster, args: &[&str]) -> String {
    let output = run(cluster, args).await;
    assert_eq!(output.status.code(), Some(1), "{args:?}: {output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}
