//! Whether this replica is the leader or a standby, and what it says of itself in a canary reply.
//!
//! A *canary* is a dry-run write by which `doctor` asks the replicas who they are. Each replica's
//! reply is one line of `key=value` pairs.

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures::FutureExt;
use loopguard_core::{
    guard::Guard,
    policy::{Mode, Policy},
    time::{SECOND, Time},
};
use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::Counter;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    lease::{Holder, LeaseName, NoLeader},
    link::{HELLO_INTERVAL, LeaderLink},
    tls::random_number,
};
use crate::{
    clock::Clock,
    k8s::canary::{PolicyLoad, PolicyVersion},
    store::Reporter,
};

/// A standby that has missed three hellos is gone.
const STANDBY_EXPIRY: Duration = HELLO_INTERVAL.saturating_mul(3);

/// Each standby adds a warning to a canary reply, and the API server passes on 4 KiB of warnings.
const MAX_STANDBYS: usize = 16;

/// Longer names of pods and Lease holders are cut.
const MAX_NAME: usize = 120;

/// Where a review goes.
pub enum Route {
    Judge(Arc<ActiveGuard>),
    PassOn(Arc<LeaderLink>),
    Allow(NoLeader),
}

/// What a standby knows of the leader.
struct Upstream {
    holder: Option<Holder>,
    link: Result<Arc<LeaderLink>, NoLeader>,
}

/// What the leader knows of a standby.
struct Standby {
    summary: String,
    last_hello: Instant,
}

pub struct ReplicaState {
    pub name: String,
    pub mode: Mode,
    pub lease: LeaseName,
    /// Locked while a guard starts, so that no guard misses a reload.
    policy: Mutex<(Policy, PolicyVersion)>,
    active: RwLock<Option<Arc<ActiveGuard>>>,
    upstream: RwLock<Upstream>,
    standbys: Mutex<BTreeMap<String, Standby>>,
}

impl ReplicaState {
    pub fn new(host: &str, mode: Mode, lease: LeaseName, policy: (Policy, PolicyVersion)) -> Self {
        Self {
            // A restarted container keeps its pod's name, and two replicas may share a host.
            name: format!("{}-{:05x}", one_word(host), random_number() & 0xfffff),
            mode,
            lease,
            policy: policy.into(),
            active: None.into(),
            upstream: Upstream { holder: None, link: Err(NoLeader::Vacant) }.into(),
            standbys: Mutex::default(),
        }
    }

    pub fn route(&self) -> Route {
        if let Some(active) = self.active() {
            return Route::Judge(active);
        }
        self.link().map_or_else(Route::Allow, Route::PassOn)
    }

    pub fn active(&self) -> Option<Arc<ActiveGuard>> {
        self.active.read().clone()
    }

    /// The active guard, if this replica is the leader.
    pub fn leading(&self) -> Option<Arc<ActiveGuard>> {
        self.active().filter(|active| active.is_leader)
    }

    pub fn link(&self) -> Result<Arc<LeaderLink>, NoLeader> {
        match &self.upstream.read().link {
            Ok(link) if link.is_closed() => Err(NoLeader::Unreachable),
            link => link.clone(),
        }
    }

    /// Why this replica has no leader, if it has none.
    pub fn no_leader(&self) -> Option<NoLeader> {
        match self.route() {
            Route::Judge(active) if !active.is_leader => Some(NoLeader::Forbidden),
            Route::Allow(reason) => Some(reason),
            Route::Judge(_) | Route::PassOn(_) => None,
        }
    }

    /// Whether reviews are judged as they will be from now on.
    pub fn is_settled(&self) -> bool {
        match self.route() {
            Route::Judge(active) => active.reporter.as_ref().is_none_or(|it| it.has_started()),
            Route::PassOn(_) => true,
            Route::Allow(_) => false,
        }
    }

    /// Starts judging, with a new guard.
    pub fn activate(&self, start: impl FnOnce(Arc<Guard>) -> ActiveGuard) {
        let (policy, _) = &*self.policy.lock();
        let active = start(Guard::new(policy.clone(), self.mode).into());
        if let Some(previous) = self.active.write().replace(active.into()) {
            previous.stop();
        }
    }

    pub fn deactivate(&self) {
        if let Some(previous) = self.active.write().take() {
            previous.stop();
        }
    }

    pub fn set_leader(&self, holder: Option<&Holder>, link: Result<Arc<LeaderLink>, NoLeader>) {
        if link.is_ok() {
            // A replica that has lost its permission for the Lease may have begun to audit.
            self.active.write().take_if(|active| !active.is_leader);
        }
        *self.upstream.write() = Upstream { holder: holder.cloned(), link };
    }

    pub fn policy_version(&self) -> PolicyVersion {
        self.policy.lock().1.clone()
    }

    pub fn set_policy(&self, policy: Policy, version: PolicyVersion) {
        let mut current = self.policy.lock();
        if let Some(active) = self.active() {
            active.guard.set_policy(policy.clone());
        }
        *current = (policy, version);
    }

    pub fn on_failed_reload(&self) {
        self.policy.lock().1.load = PolicyLoad::Failed;
    }

    /// Notes a standby's hello. One with no `summary` is shutting down, and could not take over.
    pub fn on_hello(&self, name: &str, summary: Option<&str>) {
        let mut standbys = self.standbys.lock();
        standbys.retain(|other, standby| other != name && standby.is_alive());
        if let Some(summary) = summary
            && standbys.len() < MAX_STANDBYS
        {
            let standby = Standby { summary: summary.into(), last_hello: Instant::now() };
            standbys.insert(name.into(), standby);
        }
    }

    pub fn has_standbys(&self) -> bool {
        self.standbys.lock().values().any(Standby::is_alive)
    }

    /// What any replica says of itself.
    pub fn summary(&self) -> String {
        let version = env!("CARGO_PKG_VERSION");
        let policy = self.policy_version();
        format!("mode={} version={version} {policy} replica={}", self.mode, self.name)
    }

    /// The canary reply of a replica that judges: a line on itself, and one on each standby. `via`
    /// is the standby that passed the canary on.
    pub fn canary_reply(&self, active: &ActiveGuard, via: Option<&str>) -> String {
        let own = format!("lease={} {} {}", self.lease, active.summary(), self.summary());
        if !active.is_leader {
            return format!("role=stranded lack={} {own}", NoLeader::Forbidden);
        }
        let mut lines = format!("role=decider {own}");
        if let Some(standby) = via {
            lines += &format!(" via={standby}");
        }
        for standby in self.standbys.lock().values().filter(|standby| standby.is_alive()) {
            lines += &format!("\nrole=standby {}", standby.summary);
        }
        lines
    }

    /// The canary reply of a standby that could not pass the canary on.
    pub fn canary_reply_without_leader(&self) -> String {
        let reason = self.no_leader().unwrap_or(NoLeader::Unreachable);
        let holder = one_word(self.upstream.read().holder.as_ref().map_or("", Holder::as_str));
        let summary = self.summary();
        format!("role=stranded lack={reason} lease={} {summary} holder={holder}", self.lease)
    }
}

impl Standby {
    fn is_alive(&self) -> bool {
        self.last_hello.elapsed() < STANDBY_EXPIRY
    }
}

/// Makes someone's text safe as one word of an HTTP header.
fn one_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_graphic() && !"\"\\".contains(c);
    text.chars().take(MAX_NAME).map(|c| if is_plain(c) { c } else { '_' }).collect()
}

/// The guard that judges this replica's reviews. Each new leader starts one, with no history.
pub struct ActiveGuard {
    pub guard: Arc<Guard>,
    pub clock: Clock,
    pub reporter: Option<Arc<Reporter>>,
    /// False on a replica that may not hold the Lease.
    pub is_leader: bool,
    /// When the latest review arrived, in milliseconds, or 0.
    last_review: AtomicU64,
    stopped: CancellationToken,
}

impl ActiveGuard {
    /// With no cluster, a replica is its own leader.
    pub fn standalone(guard: Arc<Guard>) -> Self {
        Self {
            guard,
            clock: Clock::start(),
            reporter: None,
            is_leader: true,
            last_review: AtomicU64::new(0),
            stopped: CancellationToken::new(),
        }
    }

    /// Other replicas may be doing the same, each with a share of the writes. So this guard neither
    /// rejects nor reports.
    pub fn audit_only(guard: Arc<Guard>) -> Self {
        guard.set_only_audits(true);
        Self { is_leader: false, ..Self::standalone(guard) }
    }

    /// The holder of the Lease. Its reporter has it only audit while decisions cannot be read.
    pub fn leader(guard: Arc<Guard>, clock: Clock, reporter: Reporter, faults: Counter) -> Self {
        let reporter = Arc::new(reporter);
        let active =
            Self { clock, reporter: Some(Arc::clone(&reporter)), ..Self::standalone(guard) };
        tokio::spawn(active.stopped.clone().run_until_cancelled_owned(async move {
            while AssertUnwindSafe(reporter.run()).catch_unwind().await.is_err() {
                faults.inc();
                sleep(SECOND * 5).await;
            }
        }));
        active
    }

    /// Notes that a review has arrived, and gives its time.
    pub fn on_review(&self) -> Time {
        let now = self.clock.now();
        self.last_review.store(now.millis(), Relaxed);
        now
    }

    pub fn last_review(&self) -> Option<Time> {
        Some(self.last_review.load(Relaxed)).filter(|millis| *millis > 0).map(Time::from_millis)
    }

    /// Stops the reporter. Reviews that have begun may still use the guard.
    pub fn stop(&self) {
        self.stopped.cancel();
    }

    /// Whether the namespaces' labels are known, or `None` if the policy has no use for them.
    pub fn follows_labels(&self) -> Option<bool> {
        let follows = self.reporter.as_ref().is_some_and(|reporter| reporter.follows_labels());
        self.guard.demand_for_labels().map(|_| follows)
    }

    /// This guard's part of a canary reply.
    pub fn summary(&self) -> String {
        let reporting = match &self.reporter {
            None => "off",
            Some(reporter) if reporter.is_up() => "ok",
            Some(reporter) if reporter.has_started() => "failing",
            Some(_) => "starting",
        };
        let labels = match self.follows_labels() {
            None => "",
            Some(true) => " labels=ok",
            Some(false) => " labels=unknown",
        };
        let is_uninformed = self.reporter.as_ref().is_some_and(|one| !one.knows_decisions());
        let decisions = if is_uninformed { " decisions=unknown" } else { "" };
        let dropped_at = self.reporter.as_ref().and_then(|reporter| reporter.last_dropped());
        let dropped = dropped_at.map(|time| format!(" dropped={time}")).unwrap_or_default();
        let paused = self.guard.is_paused();
        format!("paused={paused} reporting={reporting}{labels}{decisions}{dropped}")
    }
}
