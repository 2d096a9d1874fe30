//! The guard that judges this replica's reviews, with its clock and its reporter.
//!
//! Each new leader starts one. It has no history of writes, and takes the rest from the WriteLoops.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use futures::FutureExt;
use prometheus_client::metrics::counter::Counter;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    clock::Clock,
    cluster::Reporter,
    guard::Guard,
    time::{SECOND, Time},
};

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
