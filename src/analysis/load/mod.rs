//! Who loads the API server and etcd.
//!
//! `requests` has the tally by account, verb, resource and result, and `objects` the same writes by
//! object. The other modules follow those requests over time.

pub mod bursts;
mod failures;
pub mod leases;
mod lists;
pub mod objects;
pub mod overload;
mod readers;
pub mod requests;

use std::{collections::BTreeMap, sync::LazyLock};

use foldhash::HashMap;
use loopguard_core::{
    change::{Keys, Request, Write},
    finding::{Loop, Shape},
    policy::Policy,
    time::Time,
};

use self::{
    bursts::Bursts,
    failures::{StuckWriters, attach_rejections},
    leases::Leases,
    objects::{WriteCounts, WrittenObjects},
    overload::Overloads,
    readers::{LatestWrites, ReadHistory, ResourceReads, WriteKind},
    requests::Tally,
};
pub use self::{
    failures::StuckWriter,
    lists::{ListKind, ListPace, SEATS, SLICES, STORM_LISTS_PER_MINUTE, Storm, per_minute},
    objects::{BusyObject, ObjectWriter},
    readers::Reader,
};
pub use super::report::found::Logged;
use super::{
    report::{InCluster, LISTED, Report, found::Found},
    tables::Names,
};
use crate::source::{
    Verb,
    audit::{
        event::{AuditEvent, Mutation},
        seen::Error,
    },
};

/// Pairs of an account and a resource that it lists or watches. The largest clusters have 5,000
/// nodes, each with an account that reads a few resources.
const MAX_ROWS: usize = 120_000;

static BUILT_IN_POLICY: LazyLock<Policy> = LazyLock::new(Policy::default);

/// What the tally knows of a write's object and writer.
#[derive(Clone, Copy)]
pub struct KnownObject {
    /// The policy exempts this writer's writes to the object, as far as it can tell without a body.
    pub is_exempt: bool,
    pub created: Option<Time>,
}

#[derive(Default)]
pub struct Load {
    policy: Policy,
    keys: Keys,
    objects: WrittenObjects,
    /// By user and resource.
    reads: BTreeMap<String, HashMap<String, Box<ResourceReads>>>,
    read_resources: usize,
    read_history: ReadHistory,
    latest_writes: LatestWrites,
    stuck: StuckWriters,
    bursts: Bursts,
    mutations: Names,
    tally: Tally,
    overloads: Overloads,
    leases: Leases,
}

impl Load {
    pub fn new(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }

    pub fn check_size(&self) -> Result<(), Error> {
        if self.read_resources > MAX_ROWS {
            return Err(Error::TooLarge(format!(
                "{MAX_ROWS} pairs of an account and a resource that it reads"
            )));
        }
        Ok(())
    }

    /// Counts a request of any kind.
    pub fn on_request(&mut self, event: &AuditEvent<'_>) {
        self.leases.note(event);
        if event.query.dry_run {
            self.tally.total += 1;
        } else {
            self.tally.add(event.user, event.verb, event.resource, event.code, event.bytes);
        }
        if event.verb == Verb::Get && !event.is_of_a_lock() {
            self.overloads.on_get(event.writer(), event.object(), self.tally.total, event.time());
        }
    }

    /// Counts a write that was answered. A dry run counts only if the guard or a block rejected it.
    pub fn on_write(&mut self, event: &AuditEvent<'_>, request: Request<'_>) -> KnownObject {
        let now = event.time();
        let is_stored = event.is_stored_write();
        let writes = WriteCounts { stored: is_stored.into(), failed: event.failed().into() };
        let is_exempt_by = |policy: &Policy| policy.exempts(Write::bare(request, &self.keys, now));
        let (entry, at) = self.objects.count(&request, writes, now, || is_exempt_by(&self.policy));
        let share = &mut entry.shares[at];
        if is_stored {
            // A name that the API server generates is always new.
            let previous = share.stored[0].filter(|_| !event.name.is_empty());
            self.bursts.on_write(event.user, previous, now);
        }
        if is_stored && let Some(mutation) = event.mutation {
            let (latest, count) = &mut **share.mutations.get_or_insert_default();
            *latest = self.mutations.get(mutation);
            *count += 1;
        }
        // The built-in rules exempt Kubernetes' routine from loops, but it can still be stuck.
        let is_ignored = event.is_of_a_lock()
            || event.failed() && share.is_exempt && !is_exempt_by(&BUILT_IN_POLICY);
        if !is_ignored {
            let ended = share.failures.on_write(event, self.policy.thresholds.gap);
            self.stuck.add(event.user, &entry.object, ended);
        }
        let known = KnownObject { is_exempt: share.is_exempt, created: entry.created };
        if !is_stored {
            return known;
        }
        // The API server keeps the version of an object that an update leaves as it was.
        let previous_version = std::mem::replace(&mut entry.version, event.stored_version);
        let kind = match event.verb {
            Verb::Update if previous_version.is_some() && previous_version == entry.version => {
                WriteKind::NoOp
            }
            Verb::Update => WriteKind::Change,
            _ => WriteKind::CreateOrDelete,
        };
        if !known.is_exempt {
            self.latest_writes.note(event, kind);
        }
        if !known.is_exempt && kind != WriteKind::NoOp {
            self.overloads.on_write(&request, event.bytes, now);
        }
        self.read_history.on_write(event);
        known
    }

    /// Counts a list or a watch, and says whether it is one more list.
    pub fn on_read(&mut self, event: &AuditEvent<'_>) -> bool {
        // The API server's own cache lists and watches everything.
        if event.user == "system:apiserver" {
            return false;
        }
        let by_resource = self.reads.entry(event.user.into()).or_default();
        let reads = by_resource.entry(event.resource.into()).or_insert_with(|| {
            self.read_resources += 1;
            Box::default()
        });
        let is_list = self.read_history.on_read(event, reads);
        if is_list {
            reads.answers.on_list(&self.latest_writes, event.time());
        }
        is_list
    }

    /// Names what changed most updates of a writer that has no other rival.
    pub fn add_mutation(&self, found: &mut Loop) {
        let [user] = found.users()[..] else { return };
        if !matches!(found.shape, Shape::NoOp | Shape::Churn) {
            return;
        }
        let writes_per_object = found.totals.writes / found.object_count.max(1);
        let mut mutations =
            found.sample_objects.iter().filter_map(|object| self.objects.mutations(user, object));
        let usual = mutations.find(|(_, count)| count * 2 > writes_per_object);
        let is_no_op = found.shape == Shape::NoOp;
        match usual.and_then(|(json, _)| serde_json::from_str(json).ok()) {
            // Churn that a webhook only adds its defaults to is its writer's own.
            Some(Mutation::Webhook(webhook))
                if is_no_op || webhook.fields.iter().any(|it| found.fields.contains(it)) =>
            {
                found.webhook = Some(webhook);
            }
            Some(Mutation::Defaults(fields)) if is_no_op => found.defaulted_fields = Some(fields),
            _ => {}
        }
    }

    /// Adds the load to `report`, and `loops` with the rejections that the log shows of each.
    pub fn finish(mut self, mut loops: Vec<Found>, cluster: Option<&str>, report: &mut Report) {
        let failures = self.objects.failures();
        let mut stuck = self.stuck.finish(&failures, &self.policy.thresholds);
        stuck.extend(attach_rejections(&failures, &mut loops));
        for (user, reads) in &self.reads {
            let reader = self.read_history.reader(user, reads, &loops, &self.latest_writes);
            report.readers.extend(InCluster::all(cluster, reader));
        }
        let bursts =
            self.bursts.finish().filter(|burst| !loops.iter().any(|found| burst.is_part_of(found)));
        let mut overloads = self.overloads.found(report.log.span(), &self.policy.thresholds);
        overloads.retain(|overload| !loops.iter().any(|found| overload.is_part_of(found)));
        report.log.requests += self.tally.total;

        report.conflicts.extend(InCluster::all(cluster, stuck));
        report.overloads.extend(InCluster::all(cluster, overloads));
        report.load.extend(InCluster::all(cluster, self.tally.rows().cloned()));
        report.objects.extend(InCluster::all(cluster, self.objects.objects(LISTED)));
        report.writers.extend(InCluster::all(cluster, objects::accounts(&self.tally)));
        report.bursts.extend(InCluster::all(cluster, bursts));
        report.loops.extend(InCluster::all(cluster, loops));
        report.leases.extend(InCluster::all(cluster, self.leases.finish()));
    }
}
