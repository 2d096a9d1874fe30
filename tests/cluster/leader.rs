//! What can happen to the leader and its Lease, mostly in the middle of a held fight.

mod proof;

use crate::stage::*;

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/loopguard/leases/loopguard";
const NO_DECIDER: &str = "outcome=\"no-decider\"";

const NO_RENEWALS: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-renewals}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [leases]}
  validations: [{expression: \"object.metadata.name != 'loopguard'\"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-renewals}
spec: {policyName: no-renewals, validationActions: [Deny]}
";

/// The API server calls only the standby, `stage.guard`, and fails a write if that fails.
struct Held {
    stage: Stage,
    leader: Replica,
    /// A sync, which is rejected, and an injector. Neither backs off.
    sides: [Controller; 2],
}

async fn reporting() -> (Cluster, Serve) {
    let cluster = Cluster::start().await;
    let serve = reporting_to(&cluster, "enforce", NO_RULES).await;
    (cluster, serve)
}

async fn holder(cluster: &Cluster) -> String {
    let lease = cluster.admin().get(LEASE).await.unwrap();
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default().into()
}

async fn unjudged(replica: &Replica) -> f64 {
    replica.metric("loopguard_reviews_total", &[NO_DECIDER]).await
}

async fn lacks_a_leader(replica: &Replica, reason: &str) {
    until(reason, async || replica.metric("loopguard_no_decider", &[reason]).await == 1.0).await;
    assert!(replica.admin.is_ok("/readyz").await);
}

impl Held {
    async fn start() -> Self {
        let (cluster, serve) = reporting().await;
        Self::of(cluster, &serve, &serve).await
    }

    async fn of(cluster: Cluster, leader: &Serve, standby: &Serve) -> Self {
        let leader = leader.start_several(&cluster, 1).await.remove(0);
        let stage = Stage::on(cluster, "default", standby).await;
        stage.guard.has_a_leader().await;
        let held = Self { sides: stage.sync_and_injector(), stage, leader };
        held.refuses_again().await;
        only_write_loop(&held.stage.cluster, "refusing").await;
        held
    }

    /// Waits for a rejection of the sync.
    async fn refuses_again(&self) {
        let before = self.sides[0].counts().refused;
        until("a refusal", async || self.sides[0].counts().refused > before).await;
        let counts = self.sides.each_ref().map(Controller::counts);
        assert!(counts.iter().all(|side| side.error.is_none()), "{counts:?}");
        assert_eq!(counts[1].refused, 0, "an empty value is never left in place");
    }

    async fn write_loop(&self) -> Value {
        only_write_loop(&self.stage.cluster, "refusing").await
    }

    /// Checks that the WriteLoop goes on from `before`, and counts nothing twice.
    async fn goes_on_from(&self, before: &Value) {
        let refused = |write_loop: &Value| write_loop["totals"]["refused"].as_u64().unwrap();
        let write_loop = eventually("the totals to go on", async || {
            Some(self.write_loop().await)
                .filter(|write_loop| refused(write_loop) > refused(before) + 5)
        })
        .await;
        assert!(refused(&write_loop) <= self.sides[0].counts().refused.into(), "{write_loop}");
        for key in ["name", "firstSeen"] {
            assert_eq!(write_loop[key], before[key]);
        }
        // Left alone, the two would store 300 writes a minute.
        assert!(write_loop["rates"]["writesPerMinute"].as_f64() < Some(330.0), "{write_loop}");
    }
}

#[tokio::test]
async fn a_standby_takes_over_from_a_leader_that_is_killed() {
    let mut held = Held::start().await;
    let before = held.write_loop().await;
    held.leader.process.kill();
    lacks_a_leader(&held.stage.guard, "unreachable").await;
    until("the takeover", async || held.stage.guard.decides().await).await;
    held.refuses_again().await;
    assert!(unjudged(&held.stage.guard).await > 0.0);
    held.goes_on_from(&before).await;
}

#[tokio::test]
async fn a_leader_that_shuts_down_hands_over_at_once_and_passes_its_last_reviews_on() {
    let (cluster, serve) = reporting().await;
    let serve = serve.policy("rules: [{keeper: 'default:b'}]");
    let mut held = Held::of(cluster, &serve, &serve).await;
    let before = held.write_loop().await;
    held.leader.process.signal(Signal::TERM);
    until("the handover", async || held.stage.guard.decides().await).await;
    held.refuses_again().await;
    held.leader.logged("handed the Lease over").await;
    held.leader.logged("passing reviews on").await;
    assert!(eventually("the exit", async || held.leader.process.exit_status()).await.success());
    held.goes_on_from(&before).await;

    // The last replica decides to its end, and leaves the Lease free for the next.
    held.stage.guard.process.signal(Signal::TERM);
    until("readiness to fail", async || !held.stage.guard.admin.is_ok("/readyz").await).await;
    assert!(held.stage.guard.decides().await);
    eventually("the exit", async || held.stage.guard.process.exit_status()).await;
    assert_eq!(holder(&held.stage.cluster).await, "");
    // Each stored its counts as it left. Only those of the handover's own moment can be missing.
    let stored = held.stage.cluster.writeloops().await[0]["totals"]["refused"].as_u64().unwrap();
    let refused = u64::from(held.sides[0].counts().refused);
    assert!((refused - 2..=refused).contains(&stored), "{stored} of {refused}");
}

#[tokio::test]
async fn a_frozen_leader_holds_up_one_review_and_is_a_standby_when_it_thaws() {
    let held = Held::start().await;
    let (standby, before) = (&held.stage.guard, held.write_loop().await);
    let hooks = Http::new(&standby.url, held.stage.cluster.authority());
    held.leader.process.signal(Signal::STOP);
    for _ in 0..20 {
        let (status, answer) = hooks.post("/validate", Review::turn(1, 1).body()).await.unwrap();
        assert!(status == 200 && answer.contains(r#""allowed":true"#), "{answer}");
        // From the first review on, the standby knows better than to wait for the leader.
        let has_none = standby.metric("loopguard_no_decider", &["unreachable"]).await == 1.0;
        assert!(has_none || standby.decides().await);
    }

    until("the takeover", async || standby.decides().await).await;
    held.refuses_again().await;
    held.leader.process.signal(Signal::CONT);
    held.leader.logged("passing reviews on").await;
    assert!(standby.decides().await && !held.leader.decides().await);
    held.goes_on_from(&before).await;
}

#[tokio::test]
async fn a_standby_that_is_cut_off_allows_writes_and_leaves_the_lease_alone() {
    let ((cluster, serve), port) = (reporting().await, free_port());
    let network = Relay::to(port);
    let leader =
        serve.clone().on_port(port).arg(&format!("--advertise=127.0.0.1:{}", network.port));
    let held = Held::of(cluster, &leader, &serve).await;
    let (cluster, standby) = (&held.stage.cluster, &held.stage.guard);
    let first = holder(cluster).await;

    network.stall(true);
    lacks_a_leader(standby, "unreachable").await;
    assert_has(&failure(cluster, &["doctor"]).await, &["FAIL  decider", "does not answer", &first]);
    assert_has(&failure(cluster, &["top", &standby.admin_url]).await, &["is a standby"]);
    let stored = held.sides[0].counts().stored;
    pause(15).await;
    assert!(held.sides[0].counts().stored > stored + 10);
    assert_eq!(standby.metric("loopguard_verdicts_total", &[]).await, 0.0);
    assert_eq!(holder(cluster).await, first);

    network.stall(false);
    held.refuses_again().await;
}

#[tokio::test]
async fn the_leader_goes_on_refusing_without_its_lease_for_as_long_as_it_can_read_decisions() {
    let cluster = Cluster::start().await;

    let network = Relay::to(cluster.port());
    let account = cluster.through(&cluster.install_reporting().await, network.port);
    let serve = Serve::new(BINARY, "enforce").reporting_as(&account);
    let held = Held::of(cluster, &serve, &serve).await;
    let first = holder(&held.stage.cluster).await;

    let cluster = &held.stage.cluster;
    cluster.apply(NO_RENEWALS);
    // Many times the Lease's duration, and longer than a leader may go without reading decisions.
    let denied = Instant::now();
    while denied.elapsed() < Duration::from_secs(33) {
        held.refuses_again().await;
        assert!(held.leader.decides().await && held.leader.admin.is_ok("/readyz").await);
    }
    held.leader.logged("cannot read or renew the Lease").await;
    cluster.kubectl(&["delete", "validatingadmissionpolicybinding/no-renewals"]);

    network.stall(true);
    until("audit mode", async || held.leader.loops().await[0]["action"] == "would-refuse").await;
    network.stall(false);
    pause(5).await;
    held.refuses_again().await;
    assert_eq!(holder(&held.stage.cluster).await, first);

    held.stage.cluster.kubectl(&["-nloopguard", "delete", "lease/loopguard"]);
    until("a new Lease", async || held.stage.cluster.admin().get(LEASE).await.is_ok()).await;
    assert_eq!(holder(&held.stage.cluster).await, first);
}

#[tokio::test]
async fn a_new_leader_refuses_nothing_until_it_has_read_the_decisions() {
    let (cluster, serve) = reporting().await;
    cluster.apply(
        "{apiVersion: loopguard.dev/v1alpha1, kind: WriteLoop, metadata: {name: paused}, spec: {}}",
    );
    cluster.kubectl(&["delete", "clusterrolebinding/loopguard"]);
    let stage = Stage::on(cluster, "default", &serve.policy(IMPATIENT)).await;
    let sides = stage.sync_and_injector();
    stage.only_loop("would-refuse").await;
    stage.cluster.install_reporting().await;
    only_write_loop(&stage.cluster, "paused").await;
    assert!(sides.iter().all(|side| side.counts().refused == 0));
    loopguard(&stage.cluster, &["resume"]).await;
    only_write_loop(&stage.cluster, "refusing").await;
}

#[tokio::test]
async fn with_no_right_to_the_lease_it_only_audits_and_says_so_everywhere() {
    let (cluster, serve) = reporting().await;
    cluster.kubectl(&["-nloopguard", "delete", "role/loopguard"]);
    let stage = Stage::on(cluster, "default", &serve.policy(IMPATIENT)).await;
    let (cluster, sides) = (&stage.cluster, stage.sync_and_injector());
    stage.only_loop("would-refuse").await;
    lacks_a_leader(&stage.guard, "forbidden").await;
    stage.guard.logged("may not use the Lease; only auditing").await;
    let parts =
        ["may not use the Lease", "only audits", "loopguard/loopguard", "upgrade the chart"];
    assert_has(&failure(cluster, &["doctor"]).await, &parts);
    assert_has(&loopguard(cluster, &["status"]).await, &parts);
    assert!(sides.iter().all(|side| side.counts().refused == 0));
    assert_eq!((mark(&stage.object().await), cluster.writeloops().await.len()), (None, 0));

    cluster.apply_shipped("rbac.yaml");
    only_write_loop(cluster, "refusing").await;
    loopguard(cluster, &["doctor"]).await;
}

#[tokio::test]
async fn doctor_status_and_top_speak_of_every_replica_and_for_the_leader() {
    let held = Held::start().await;
    let (cluster, standby) = (&held.stage.cluster, &held.stage.guard);
    let identity = holder(cluster).await;
    let (leader, address) = identity.split_once('@').unwrap();
    assert_eq!(format!("https://{address}"), held.leader.url);
    assert_has(
        &loopguard(cluster, &["doctor"]).await,
        &[&format!("decider: {leader}"), "passed a dry-run write on to the leader"],
    );
    let named = format!("The leader is {leader}, with 1 standby.");
    assert_has(&loopguard(cluster, &["status"]).await, &[&named]);
    assert_eq!(standby.loops().await[0]["name"], held.write_loop().await["name"]);
    assert_has(&loopguard(cluster, &["top", &standby.admin_url]).await, &["default/shared"]);

    // A third pod that the dry runs never reach, and that the leader has not heard from.
    let host = |replica: &Replica| format!("loopguard-{}", replica.url.rsplit(':').next().unwrap());
    for name in [host(&held.leader), host(standby), "loopguard-astray".into()] {
        cluster.pod(&cluster.plain_account("loopguard", "loopguard").await, &name).await;
        let path = path_in("loopguard", &format!("pods/{name}"));
        let labels = json!({"app.kubernetes.io/name": "loopguard"});
        cluster.admin().patch(&path, json!({"metadata": {"labels": labels}})).await;
        let status =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        cluster.admin().patch(&format!("{path}/status"), json!({"status": status})).await;
    }
    let said = failure(cluster, &["doctor"]).await;
    assert_has(&said, &["FAIL  standby: the pod loopguard-astray is ready"]);
    assert_eq!(said.matches("FAIL").count(), 1, "{said}");
    assert!(!said.contains("modes differ"), "{said}");

    let account = cluster.plain_account("loopguard", "loopguard").await;
    let auditing = Serve::new(BINARY, "audit").reporting_as(&account).start(cluster).await;
    auditing.has_a_leader().await;
    let said = printed(cluster, &["doctor", "-ojson"]).await;
    assert_has(&said, &["modes differ", &format!("audit on {}", host(&auditing)), "; enforce on"]);
}
