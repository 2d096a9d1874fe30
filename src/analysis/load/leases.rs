//! Renewals of leader locks that failed or were slow, which is how a loop becomes an outage.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use loopguard_core::time::Time;
use serde::{Deserialize, Serialize};

use crate::source::{Verb, audit::event::AuditEvent};

/// client-go's usual period between two renewals.
const SLOW: Duration = Duration::from_secs(2);

/// Pairs of a lock and a holder that are counted. An outage touches a few hundred.
const MAX_LEASES: usize = 10_000;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    pub namespace: String,
    pub name: String,
    pub user: String,
    pub failed: u64,
    pub codes: BTreeSet<u16>,
    pub slow: u64,
    pub slowest_ms: u64,
    pub first_seen: Time,
    pub last_seen: Time,
}

/// Candidates look for a lock before there is one, and nodes' heartbeats elect nobody.
fn is_trouble(event: &AuditEvent<'_>) -> bool {
    matches!(event.verb, Verb::Update | Verb::Get)
        && (event.failed() && event.code != 404 || event.took() >= SLOW)
        && event.is_of_a_lock()
        && !event.query.dry_run
        && event.namespace != "kube-node-lease"
}

#[derive(Default)]
pub struct Leases(BTreeMap<[String; 3], Lease>);

impl Leases {
    pub fn note(&mut self, event: &AuditEvent<'_>) {
        if !is_trouble(event) {
            return;
        }
        let key = [event.namespace, event.name, event.user].map(String::from);
        if self.0.len() < MAX_LEASES || self.0.contains_key(&key) {
            let [namespace, name, user] = key.clone();
            let lease = self.0.entry(key).or_insert(Lease {
                namespace,
                name,
                user,
                first_seen: event.time(),
                ..Lease::default()
            });
            lease.failed += u64::from(event.failed());
            if event.failed() {
                lease.codes.insert(event.code);
            }
            lease.slow += u64::from(event.took() >= SLOW);
            lease.slowest_ms = lease.slowest_ms.max(event.took_ms);
            lease.last_seen = event.time();
        }
    }

    pub fn finish(self) -> impl Iterator<Item = Lease> {
        self.0.into_values()
    }
}
