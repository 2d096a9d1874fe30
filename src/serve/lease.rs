//! The Lease that says which replica is the leader, and for how long the cluster has been watched.
//!
//! Only a review proves that the API server reaches the guard. A *span* runs from one review to a
//! later one, with no long silence between. The Lease holds the spans.

use std::{str::FromStr, time::Duration};

use derive_more::Display;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Client, ResourceExt, api::PostParams};
use loopguard_core::{
    change::is_name,
    time::{MINUTE, TEN_SECONDS, Time},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::{clock, k8s::errors::cause, store::reporter::REQUEST_TIMEOUT};

/// How long a Lease must go unrenewed before it is free. It is timed on the reader's own clock,
/// whatever times the Lease states, so no clock or writer can lock the replicas out. It can be
/// short because nobody wants the Lease of a leader that still answers.
const EXPIRY: Duration = Duration::from_secs(5);

pub const RENEWAL: Duration = Duration::from_secs(2);

/// Whoever keeps rewriting the Lease must not make us spin.
const AFTER_CONFLICT: Duration = Duration::from_millis(100);

const POD_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[display("{namespace}/{name}")]
pub struct LeaseName {
    namespace: String,
    name: String,
}

impl LeaseName {
    /// `loopguard`, in the pod's namespace or else in `loopguard`.
    pub fn usual() -> Self {
        let namespace = std::fs::read_to_string(POD_NAMESPACE);
        let namespace = namespace.as_deref().map_or("loopguard", str::trim);
        Self { namespace: namespace.into(), name: "loopguard".into() }
    }
}

impl FromStr for LeaseName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/') {
            Some((namespace, name)) if is_name(namespace) && is_name(name) => {
                Ok(Self { namespace: namespace.into(), name: name.into() })
            }
            _ => Err("expected NAMESPACE/NAME in lower case, such as loopguard/loopguard"),
        }
    }
}

/// A `holderIdentity`. Ours are `REPLICA@HOST:PORT`, but anyone may have written it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder(String);

impl Holder {
    pub fn new(replica: &str, address: Option<&str>) -> Self {
        Self(address.map_or_else(|| replica.into(), |address| format!("{replica}@{address}")))
    }

    pub fn address(&self) -> Option<&str> {
        Some(self.0.rsplit_once('@')?.1)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Whose the Lease is.
#[derive(Debug, PartialEq, Eq)]
pub enum Claim {
    Ours { api_server_time: Time },
    Theirs(Holder),
    Vacant,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Waiting will not help: a permission or the namespace is missing.
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Failed(String),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match &error {
            kube::Error::Api(status) if status.is_forbidden() || status.is_not_found() => {
                Self::Denied(cause(&error))
            }
            _ => Self::Failed(cause(&error)),
        }
    }
}

/// Why a replica has no leader. It is displayed as metrics and canary replies have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, derive_more::FromStr)]
#[display(rename_all = "lowercase")]
pub enum NoLeader {
    Vacant,
    Forbidden,
    Unadvertised,
    Unreachable,
    Unproven,
}

impl NoLeader {
    pub const ALL: [Self; 5] =
        [Self::Vacant, Self::Forbidden, Self::Unadvertised, Self::Unreachable, Self::Unproven];

    pub fn cause(self) -> &'static str {
        match self {
            Self::Vacant => "it knows of no holder of the Lease",
            Self::Forbidden => "it may not use the Lease, or the Lease's namespace is missing",
            Self::Unadvertised => "the Lease's holder gives no address",
            Self::Unreachable => "the Lease's holder does not answer",
            Self::Unproven => "the Lease's holder has not proved that it has the serving key",
        }
    }

    pub fn consequence(self) -> &'static str {
        match self {
            Self::Forbidden => "it only audits, and writes no WriteLoops or Events",
            _ => "it lets writes pass unjudged",
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::Vacant => "a handover takes a second; if this lasts, the replica's log says why",
            Self::Forbidden => {
                "apply this release's manifests, or upgrade the chart: their Role lets the guard \
                 get, create and update the Lease"
            }
            Self::Unadvertised => {
                "apply this release's manifests, or upgrade the chart: they set --advertise from \
                 the pod's IP"
            }
            Self::Unreachable => {
                "a dead leader is replaced in 5 s; if this lasts, let the replicas reach each \
                 other's webhook port in any NetworkPolicy, and check --advertise"
            }
            Self::Unproven => {
                "give every replica the same certificate and key; if the holder is none of them, \
                 find out who writes the Lease"
            }
        }
    }
}

/// One replica's dealings with the Lease.
pub struct Candidate {
    api: Api<Lease>,
    name: String,
    me: Holder,
    /// The version that was last read, and since when.
    seen: Mutex<Option<(Option<String>, Instant)>>,
}

impl Candidate {
    pub fn new(client: Client, lease: &LeaseName, me: Holder) -> Self {
        let api = Api::namespaced(client, &lease.namespace);
        Self { api, name: lease.name.clone(), me, seen: None.into() }
    }

    /// Reads the Lease. If it is then wanted, this renews one that is ours and takes one that is
    /// free.
    pub async fn claim(
        &self,
        is_wanted: impl Fn() -> bool,
        last_review: Option<Time>,
    ) -> Result<Claim, Error> {
        persist(|| self.try_claim(&is_wanted, last_review)).await
    }

    /// Leaves the Lease free, if it is ours.
    pub async fn release(&self) -> Result<(), Error> {
        persist(|| self.try_release()).await
    }

    async fn try_release(&self) -> kube::Result<()> {
        let mut lease = self.api.get(&self.name).await?;
        if holder(&lease).as_ref() == Some(&self.me) {
            lease.spec.get_or_insert_default().holder_identity = None;
            self.store(&lease).await?;
        }
        Ok(())
    }

    async fn try_claim(
        &self,
        is_wanted: impl Fn() -> bool,
        last_review: Option<Time>,
    ) -> kube::Result<Claim> {
        let mut lease = self.api.get_opt(&self.name).await?.unwrap_or_default();
        let is_wanted = is_wanted();
        let is_first_read = self.seen.lock().is_none();
        let unchanged = self.unchanged_for(lease.resource_version());
        let holder = holder(&lease);
        let is_ours = holder.as_ref() == Some(&self.me);
        if let Some(other) = holder
            && !is_ours
        {
            // We listen there now, so that holder was this container before its restart.
            let is_gone =
                is_first_read && other.address().is_some() && other.address() == self.me.address();
            let is_free = is_gone || unchanged >= EXPIRY;
            if !(is_wanted && is_free) {
                return Ok(Claim::Theirs(other));
            }
        }
        if !is_wanted {
            return Ok(Claim::Vacant);
        }

        if let Some(time) = last_review {
            record_review(&mut lease, time);
        }
        let now = Some(MicroTime(clock::now().timestamp()));
        let old = lease.spec.take().unwrap_or_default();
        let transitions = match old.lease_transitions {
            None => 0,
            Some(count) if is_ours => count,
            Some(count) => count.saturating_add(1),
        };
        lease.metadata.name = Some(self.name.clone());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.me.0.clone()),
            lease_duration_seconds: Some(EXPIRY.as_secs() as i32),
            acquire_time: if is_ours { old.acquire_time } else { now.clone() },
            lease_transitions: Some(transitions),
            renew_time: now,
            ..LeaseSpec::default()
        });
        let stored = self.store(&lease).await?;
        Ok(Claim::Ours { api_server_time: time_of_renewal(&stored).unwrap_or_else(clock::now) })
    }

    fn unchanged_for(&self, version: Option<String>) -> Duration {
        let mut seen = self.seen.lock();
        seen.take_if(|(known, _)| *known != version);
        seen.get_or_insert_with(|| (version, Instant::now())).1.elapsed()
    }

    /// Fails with a conflict if someone has written the Lease since it was read.
    async fn store(&self, lease: &Lease) -> kube::Result<Lease> {
        let post = PostParams { field_manager: Some("loopguard".into()), ..PostParams::default() };
        match lease.resource_version() {
            Some(_) => self.api.replace(&self.name, &post, lease).await,
            None => self.api.create(&post, lease).await,
        }
    }
}

fn holder(lease: &Lease) -> Option<Holder> {
    let identity = lease.spec.as_ref()?.holder_identity.clone();
    identity.filter(|identity| !identity.is_empty()).map(Holder)
}

/// The API server stamps whoever changed a field with its own clock, to the second.
fn time_of_renewal(lease: &Lease) -> Option<Time> {
    let renewal = lease.managed_fields().iter().find(|entry| {
        entry.fields_v1.as_ref().is_some_and(|fields| fields.0["f:spec"]["f:renewTime"].is_object())
    })?;
    Time::of(renewal.time.as_ref()?.0)
}

/// Tries again after each conflict, for as long as one request may take.
async fn persist<T, F: Future<Output = kube::Result<T>>>(
    attempt: impl Fn() -> F,
) -> Result<T, Error> {
    let attempts = async {
        loop {
            match attempt().await {
                Err(kube::Error::Api(status))
                    if status.is_conflict() || status.is_already_exists() => {}
                result => return Ok(result?),
            }
            sleep(AFTER_CONFLICT).await;
        }
    };
    let late = || Error::Failed("the API server did not answer in time".into());
    timeout(REQUEST_TIMEOUT, attempts).await.map_err(|_| late())?
}

const ANNOTATION: &str = "loopguard.dev/reached";

/// Older spans are forgotten, which only shortens the time watched.
const MAX_SPANS: usize = 64;

/// The time watched from `since` until `now`.
pub fn between(lease: &Lease, since: Time, now: Time) -> Duration {
    let spans = joined(spans(lease), now, |_| longest_silence(now.since(since)));
    spans.iter().map(|[start, end]| now.min(*end).since(since.max(*start))).sum()
}

fn record_review(lease: &mut Lease, review: Time) {
    // No report that looks back as far as a silence is stricter than this about it.
    let spans = joined(spans(lease), review, |end| longest_silence(review.since(end)));
    let latest = &spans[spans.len().saturating_sub(MAX_SPANS)..];
    lease.annotations_mut().insert(ANNOTATION.into(), serde_json::json!(latest).to_string());
}

/// A quiet cluster has silences, so one of an hour in a day counts as watched. A shorter period
/// allows less, down to what a change of leader takes.
fn longest_silence(period: Duration) -> Duration {
    (period / 24).clamp(TEN_SECONDS, MINUTE * 60)
}

fn spans(lease: &Lease) -> Vec<[Time; 2]> {
    let text = lease.annotations().get(ANNOTATION);
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// Adds the instant `last`, and joins the spans across each silence that is short enough.
/// `longest` is given the end of the silence.
fn joined(spans: Vec<[Time; 2]>, last: Time, longest: impl Fn(Time) -> Duration) -> Vec<[Time; 2]> {
    let mut joined: Vec<[Time; 2]> = Vec::new();
    for [start, end] in spans.into_iter().chain([[last, last]]) {
        match joined.last_mut() {
            Some([_, previous]) if start.since(*previous) <= longest(start) => *previous = end,
            _ => joined.push([start, end]),
        }
    }
    joined
}

#[test]
fn a_silence_counts_only_if_it_is_short_for_the_period() {
    let at = |minute: u32| Time::default() + MINUTE * minute;
    let day = 24 * 60;
    for (case, reviews, since, minutes) in [
        ("no review", vec![], 0, 0),
        ("one review", vec![600], 0, 0),
        ("a quiet cluster", (0..=day).step_by(30).collect(), 0, day),
        ("its last hour", (0..=day).step_by(30).collect(), day - 60, 0),
        ("a busy hour", (0..=day).collect(), day - 60, 60),
        ("an outage of two hours", (0..=60).chain(180..=day).collect(), 0, day - 120),
        ("watched only long ago", (0..=600).collect(), 700, 0),
    ] {
        let mut lease = Lease::default();
        reviews.into_iter().for_each(|minute| record_review(&mut lease, at(minute)));
        assert_eq!(between(&lease, at(since), at(day)), MINUTE * minutes, "{case}");
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use axum::{Json, Router, routing::get};
    use loopguard_core::time::SECOND;

    use super::*;

    /// An API server with one Lease, which is vacant.
    fn server() -> Client {
        let stored = Arc::new(Mutex::new(Lease::default()));
        stored.lock().metadata.resource_version = Some("0".into());
        let written = Arc::clone(&stored);
        let write = async move |Json(mut lease): Json<Lease>| {
            lease.metadata.resource_version = Some(fastrand::u64(..).to_string());
            written.lock().clone_from(&lease);
            Json(lease)
        };
        let lease = get(async move || Json(stored.lock().clone())).put(write);
        Client::new(Router::new().route("/{*path}", lease), "default")
    }

    async fn gets_the_lease(candidate: &Candidate) -> bool {
        matches!(candidate.claim(|| true, None).await.unwrap(), Claim::Ours { .. })
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_is_free_five_seconds_after_its_last_renewal_or_at_once_on_release() {
        let client = server();
        let candidate = |name, address| {
            Candidate::new(client.clone(), &LeaseName::usual(), Holder::new(name, Some(address)))
        };
        let first = candidate("first", "10.0.0.1:8443");
        let second = candidate("second", "10.0.0.2:8443");
        for _ in 0..1000 {
            assert!(gets_the_lease(&first).await && !gets_the_lease(&second).await);
            sleep(RENEWAL).await;
        }
        sleep(SECOND * 2).await;
        assert!(!gets_the_lease(&second).await, "four seconds have passed");
        sleep(SECOND).await;
        assert!(gets_the_lease(&second).await && !gets_the_lease(&first).await);

        second.release().await.unwrap();
        assert!(gets_the_lease(&first).await);
        assert!(gets_the_lease(&candidate("restarted", "10.0.0.1:8443")).await);
    }
}
