//! Makes this replica the leader, or links it to the replica that is.
//!
//! A leader steps down only when it reads another holder in the Lease, or shuts down. A standby
//! takes the Lease only when it is free and no leader answers. So an API server that is too slow
//! to renew the Lease changes nothing.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kube::Client;
use loopguard_core::{
    text::printable,
    time::{SECOND, Time},
};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::{
    lease::{self, Candidate, Claim, Holder, NoLeader, RENEWAL},
    link::{self, LeaderLink},
    log::LogThrottle,
    shared::Shared,
    state::ActiveGuard,
};
use crate::{clock::Clock, store::Reporter};

/// How long a shutdown waits for the API server, at each of its steps.
const HANDOVER_TIMEOUT: Duration = Duration::from_millis(1500);

pub struct Election {
    shared: Arc<Shared>,
    client: Client,
    candidate: Candidate,
    /// The other replica that the Lease last named.
    holder: watch::Sender<Option<Holder>>,
    link_lost: Notify,
    resigning: CancellationToken,
    resigned: CancellationToken,
    lease_warnings: LogThrottle,
    link_warnings: LogThrottle,
}

impl Election {
    /// `address` is where other replicas reach this one.
    pub fn start(shared: &Arc<Shared>, client: Client, address: Option<&str>) -> Arc<Self> {
        let me = Holder::new(&shared.replica.name, address);
        let election = Arc::new(Self {
            shared: Arc::clone(shared),
            candidate: Candidate::new(client.clone(), &shared.replica.lease, me),
            client,
            holder: watch::Sender::default(),
            link_lost: Notify::new(),
            resigning: CancellationToken::new(),
            resigned: CancellationToken::new(),
            lease_warnings: LogThrottle::default(),
            link_warnings: LogThrottle::default(),
        });
        tokio::spawn(Arc::clone(&election).follow_the_leader());
        tokio::spawn(Arc::clone(&election).run());
        election
    }

    /// Gives up the Lease, if this replica has it.
    pub async fn resign(&self) {
        self.resigning.cancel();
        self.resigned.cancelled().await;
    }

    async fn run(self: Arc<Self>) {
        let resigned = self.resigned.clone().drop_guard();
        self.resigning.run_until_cancelled(self.poll()).await;
        self.hand_over().await;
        drop(resigned);
        // This replica still gets reviews, and passes them to its successor.
        self.poll().await;
    }

    /// Reads the Lease, and keeps or takes it where that is due.
    async fn poll(&self) {
        let replica = &self.shared.replica;
        let mut last_served = Instant::now();
        let is_wanted = || {
            replica.leading().is_some() || (replica.link().is_err() && !self.shared.is_stopping())
        };
        loop {
            let last_review = replica.leading().and_then(|active| active.last_review());
            match self.candidate.claim(is_wanted, last_review).await {
                Ok(Claim::Ours { api_server_time }) => self.lead(api_server_time),
                Ok(Claim::Theirs(holder)) => self.stand_by(Some(holder)),
                // A leader whose Lease was deleted is about to create it again.
                Ok(Claim::Vacant) if replica.link().is_ok() => {}
                Ok(Claim::Vacant) => self.stand_by(None),
                Err(error) => self.on_failure(&error),
            }
            if replica.no_leader().is_some() {
                sleep(retry_after(last_served)).await;
            } else {
                timeout(RENEWAL, self.link_lost.notified()).await.ok();
                last_served = Instant::now();
            }
        }
    }

    /// Decisions expire by the time of day, and a guard's clock cannot jump. So a guard whose
    /// clock has parted from the API server's is replaced, as in a handover.
    fn lead(&self, api_server_time: Time) {
        let Shared { replica, counters, .. } = &*self.shared;
        match replica.leading() {
            Some(active) if active.clock.is_near(api_server_time) => return,
            Some(_) => warn!(%api_server_time, "the time has changed; starting a new history"),
            None => info!(lease = %replica.lease, "this replica is the leader"),
        }
        replica.activate(|guard| {
            let clock = Clock::start_near(api_server_time);
            let client = self.client.clone();
            let reporter = Reporter::new(client, Arc::clone(&guard), clock, &replica.name);
            ActiveGuard::leader(guard, clock, reporter, counters.faults.clone())
        });
        self.holder.send_replace(None);
    }

    fn stand_by(&self, holder: Option<Holder>) {
        if self.shared.replica.leading().is_some() {
            let holder = printable(holder.as_ref().map_or("", Holder::as_str));
            warn!(%holder, "the Lease has another holder; stepping down");
        }
        self.shared.replica.deactivate();
        if *self.holder.borrow() != holder {
            self.holder.send_replace(holder);
        }
    }

    fn on_failure(&self, error: &lease::Error) {
        let replica = &self.shared.replica;
        let is_denied = matches!(error, lease::Error::Denied(_)) && replica.no_leader().is_some();
        if is_denied && replica.active().is_none() {
            replica.activate(ActiveGuard::audit_only);
        }
        if !self.lease_warnings.allows() {
            return;
        }
        if is_denied {
            error!(%error, fix = NoLeader::Forbidden.fix(), "may not use the Lease; only auditing");
        } else {
            warn!(%error, "cannot read or renew the Lease; going on as before");
        }
    }

    async fn hand_over(&self) {
        let replica = &self.shared.replica;
        if let Some(active) = replica.leading()
            && let Some(reporter) = &active.reporter
        {
            active.stop();
            timeout(HANDOVER_TIMEOUT, reporter.finish()).await.ok();
        }
        let released = timeout(HANDOVER_TIMEOUT, self.candidate.release()).await;
        // Standbys do not take over from a leader that answers, so this must come last. If the
        // Lease is still ours, they take over when it expires.
        if matches!(released, Ok(Ok(()))) && replica.leading().is_some() {
            replica.deactivate();
            info!("handed the Lease over");
        }
    }

    /// Keeps a link to whoever else holds the Lease.
    async fn follow_the_leader(self: Arc<Self>) {
        let mut holders = self.holder.subscribe();
        loop {
            let holder = holders.borrow_and_update().clone();
            tokio::select! {
                () = self.keep_linked(holder.as_ref()) => holders.changed().await.ok(),
                changed = holders.changed() => changed.ok(),
            };
        }
    }

    /// Returns at once if there is nobody to link to, and otherwise never.
    async fn keep_linked(&self, holder: Option<&Holder>) {
        let replica = &self.shared.replica;
        let Some(leader) = holder else { return replica.set_leader(None, Err(NoLeader::Vacant)) };
        let Some(address) = leader.address() else {
            return replica.set_leader(holder, Err(NoLeader::Unadvertised));
        };
        replica.set_leader(holder, Err(NoLeader::Unreachable));
        let leader = printable(leader.as_str());
        let mut last_linked = Instant::now();
        loop {
            let error = match self.open(address).await {
                Ok(link) => {
                    replica.set_leader(holder, Ok(Arc::clone(&link)));
                    info!(%leader, "passing reviews on");
                    let error = self.keep_alive(&link).await;
                    link.close();
                    self.link_lost.notify_one();
                    last_linked = Instant::now();
                    error
                }
                Err(error) => error,
            };
            replica.set_leader(holder, Err(error.reason()));
            let is_handover =
                matches!(error, link::Error::NotTheLeader) && last_linked.elapsed() < SECOND;
            if !is_handover && self.link_warnings.allows() {
                let cause = error.reason().cause();
                warn!(%leader, cause, error = error.to_string(), "no leader; writes pass unjudged");
            }
            sleep(retry_after(last_linked)).await;
        }
    }

    async fn open(&self, address: &str) -> Result<Arc<LeaderLink>, link::Error> {
        let proofs = self.shared.tls.read().proofs();
        let link = LeaderLink::open(address, &proofs, &self.shared.replica.name).await?;
        self.say_hello(&link).await?;
        Ok(link)
    }

    async fn keep_alive(&self, link: &LeaderLink) -> link::Error {
        loop {
            link.hello_is_due().await;
            if let Err(error) = self.say_hello(link).await {
                return error;
            }
        }
    }

    async fn say_hello(&self, link: &LeaderLink) -> Result<(), link::Error> {
        let can_take_over = !self.shared.is_stopping();
        link.hello(can_take_over.then(|| self.shared.replica.summary())).await
    }
}

/// Quick at first, for a handover, and then once a second.
fn retry_after(trouble_began: Instant) -> Duration {
    (trouble_began.elapsed() / 4).clamp(SECOND / 50, SECOND)
}
