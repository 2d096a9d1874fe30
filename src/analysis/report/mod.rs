//! What a scan found. This is the JSON of `scan`, so it only ever gains fields.

pub mod found;
pub mod live;
pub mod saved;

use std::{cmp::Reverse, time::Duration};

use derive_more::Deref;
use itertools::Itertools;
use loopguard_core::{
    policy::Thresholds,
    text::{counted, sorted_set},
    time::{MINUTE, TEN_SECONDS, Time},
};
use serde::{Deserialize, Serialize};

use self::{found::Found, live::Live};
use super::load::{
    BusyObject, Reader, Storm, StuckWriter, bursts::Burst, leases::Lease, objects::ObjectWriter,
    overload::Overload, requests::Requests,
};
use crate::{
    block::ClusterContext,
    source::{
        Verb,
        audit::{
            event::AuditEvent,
            seen::{LogFacts, ScanScope, Skip, Skipped, Visible},
        },
    },
};

/// The columns of the chart, which fit a terminal of 80 with their label and peak.
const CHART_STEPS: u64 = 48;

/// For ranking: a list of everything costs the API server at least as much as this many writes.
const WRITES_PER_LIST: u64 = 100;

/// For ranking: a rollout of one pod takes as many writes to it, its revisions and its workload.
const WRITES_PER_ROLLOUT: u64 = 8;

/// The entries of each list of the busiest. Findings and readers are all listed.
pub const LISTED: usize = 20;

/// The shortest log or watch in which finding nothing means anything.
pub const SHORTEST_RUN: Duration = TEN_SECONDS;

/// A whole log may have lines of another, and ends with writes in flight, but not one in this many.
const STRAY_ONE_IN: u64 = 20;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub loops: Vec<InCluster<Found>>,
    /// Workloads that keep rolling, where the log shows neither their images nor a cause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rollouts: Vec<InCluster<Found>>,
    pub conflicts: Vec<InCluster<StuckWriter>>,
    pub readers: Vec<InCluster<Reader>>,
    pub overloads: Vec<InCluster<Overload>>,
    /// The busiest rows of the tally of all requests.
    pub load: Vec<InCluster<Requests>>,
    pub objects: Vec<InCluster<BusyObject>>,
    pub writers: Vec<InCluster<ObjectWriter>>,
    pub bursts: Vec<InCluster<Burst>>,
    pub leases: Vec<InCluster<Lease>>,
    pub visible: Visible,
    pub log: Log,
    pub chart: CountsOverTime,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<Live>,
    #[serde(flatten)]
    pub context: ClusterContext,
}

/// An entry of a report, with its cluster where the export names one.
#[derive(Debug, PartialEq, Serialize, Deserialize, Deref)]
pub struct InCluster<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    #[serde(flatten)]
    #[deref]
    entry: T,
}

impl<T> InCluster<T> {
    pub fn all(
        cluster: Option<&str>,
        entries: impl IntoIterator<Item = T>,
    ) -> impl Iterator<Item = Self> {
        entries.into_iter().map(move |entry| Self { cluster: cluster.map(Into::into), entry })
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Log {
    /// Of any resource, with every stage and repeat.
    pub events: u64,
    /// Requests about stored objects, each once.
    pub requests: u64,
    /// What the flags have narrowed all else in the report to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// Records that could not be used.
    pub skipped: u64,
    pub skipped_by_cause: Skipped,
    /// There may be a loop that this run could not have found.
    pub incomplete: bool,
    /// Why, a sentence each, unless it is for what was skipped.
    pub unseen: Vec<String>,
    /// Stored writes, each once.
    pub writes: u64,
    pub updates_without_body: u64,
    /// Updates that built on a write that the log lacks.
    pub updates_after_a_gap: u64,
    /// Objects that there was no room to follow.
    pub forgotten_objects: u64,
    pub failed_writes: u64,
    /// The clusters that the export names.
    pub clusters: Vec<String>,
    pub from: Option<Time>,
    pub to: Option<Time>,
}

impl Log {
    /// What to say of the objects that were forgotten, if any were.
    pub fn crowding(&self) -> Option<String> {
        if self.forgotten_objects == 0 {
            return None;
        }
        Some(format!(
            "There was no room to follow {}: look at one resource or namespace at a time.",
            counted(self.forgotten_objects, "object")
        ))
    }

    pub fn span(&self) -> Duration {
        self.to.unwrap_or_default().since(self.from.unwrap_or_default())
    }
}

/// Counts for each step of time from the log's start.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CountsOverTime {
    pub step_seconds: u64,
    pub writes: Vec<u64>,
    pub lists: Vec<u64>,
}

impl CountsOverTime {
    pub fn over(span: Duration) -> Self {
        let step_seconds = span.as_secs() / CHART_STEPS + 1;
        let steps = vec![0; (span.as_secs() / step_seconds + 1) as usize];
        Self { step_seconds, writes: steps.clone(), lists: steps }
    }
}

pub enum Finding<'a> {
    Loop(&'a InCluster<Found>),
    ListStorm(&'a InCluster<Reader>, &'a Storm),
    StuckWriter(&'a InCluster<StuckWriter>),
    Overload(&'a InCluster<Overload>),
}

impl Finding<'_> {
    pub fn cluster(&self) -> Option<&str> {
        match self {
            Self::Loop(found) => found.cluster.as_deref(),
            Self::ListStorm(reader, _) => reader.cluster.as_deref(),
            Self::StuckWriter(writer) => writer.cluster.as_deref(),
            Self::Overload(overload) => overload.cluster.as_deref(),
        }
    }

    /// What it costs the API server, in writes. A loop also costs the list storms that it drives.
    fn load(&self, stormers: &[&InCluster<Reader>]) -> u64 {
        match self {
            Self::Loop(found) => {
                let rollouts = found.chain.as_ref().map_or(0, |chain| chain.rollouts);
                let followers = stormers.iter().filter(|reader| {
                    reader.cluster == found.cluster && reader.follows.contains_key(&found.name)
                });
                let lists: u64 = followers.flat_map(|it| &it.storm).map(|it| it.lists).sum();
                let writes = found.totals.writes + found.totals.refused;
                writes + rollouts * WRITES_PER_ROLLOUT + lists * WRITES_PER_LIST
            }
            Self::ListStorm(_, storm) => storm.lists * WRITES_PER_LIST,
            Self::StuckWriter(writer) => writer.counts.failures,
            Self::Overload(overload) => overload.requests,
        }
    }
}

impl Report {
    pub(super) fn new(seen: &LogFacts) -> Self {
        let from = Some(seen.span.first).filter(|_| seen.span.count > 0);
        let to = from.and(Some(seen.span.last));
        let clusters = seen.clusters.values().cloned().sorted().collect();
        let events = seen.events;
        let skipped_by_cause = seen.skipped.clone();
        Self {
            visible: seen.visible,
            log: Log { events, skipped_by_cause, clusters, from, to, ..Log::default() },
            chart: CountsOverTime::over(seen.span.lasted()),
            ..Self::default()
        }
    }

    fn step(&self, event: &AuditEvent<'_>) -> usize {
        let since = event.time().since(self.log.from.unwrap_or_default());
        (since.as_secs() / self.chart.step_seconds) as usize
    }

    pub(super) fn count_write(&mut self, event: &AuditEvent<'_>) {
        let step = self.step(event);
        if event.is_stored_write() {
            self.chart.writes[step] += 1;
            self.log.writes += 1;
            if event.verb == Verb::Update && event.body.is_none() {
                self.log.updates_without_body += 1;
            }
        } else if event.failed() {
            self.log.failed_writes += 1;
        } else if event.code == 0 {
            self.log.skipped_by_cause.add(Skip::Unanswered, 1);
        }
    }

    pub(super) fn count_list(&mut self, event: &AuditEvent<'_>) {
        let step = self.step(event);
        self.chart.lists[step] += 1;
    }

    /// Puts each list in order from the worst down, and keeps the top of those that are no
    /// findings.
    pub fn rank(&mut self) {
        self.loops.sort_by_cached_key(|found| (Reverse(found.severity()), found.name.clone()));
        self.conflicts.sort_by_key(|writer| Reverse(writer.counts.failures));
        self.readers.sort_by_key(|reader| reader.rank());
        self.objects.sort_by_cached_key(|object| object.rank());
        self.writers.sort_by_key(|writer| Reverse(writer.writes));
        self.bursts
            .sort_by_key(|burst| (Reverse(burst.writes), burst.first_seen, burst.user.clone()));
        self.leases.sort_by_key(|lease| Reverse(lease.failed + lease.slow));
        self.rollouts.sort_by_key(|found| Reverse(found.totals.writes));
        self.rollouts.truncate(LISTED);
        self.overloads.sort_by_key(|it| (Reverse(it.requests), it.object.clone()));
        self.load.sort_by_cached_key(|row| row.rank());
        self.load.truncate(LISTED);
        self.objects.truncate(LISTED);
        self.writers.truncate(LISTED);
        self.bursts.truncate(LISTED);
        self.leases.truncate(LISTED);
    }

    /// Says whether the log could have shown any loop, once every event has been played.
    pub(super) fn close(&mut self, scope: &ScanScope, thresholds: &Thresholds) {
        if self.findings().is_empty() {
            self.log.unseen.extend(self.lack(scope, thresholds));
        }
        let log = &mut self.log;
        log.scope = scope.describe();
        if log.updates_after_a_gap >= thresholds.report_undos.into() {
            log.unseen.push(format!(
                "{} built on writes that it lacks: add the logs of the other API servers, or of \
                 the other writers.",
                counted(log.updates_after_a_gap, "update")
            ));
        }
        log.unseen.extend(log.crowding());
        log.skipped = log.skipped_by_cause.total();
        let stray =
            [Skip::Foreign, Skip::Unanswered].map(|cause| log.skipped_by_cause.count(cause));
        log.incomplete = !log.unseen.is_empty()
            || log.skipped > stray.iter().sum()
            || log.skipped * STRAY_ONE_IN >= (log.events + log.skipped).max(1);
    }

    /// Why a log is too little to show a loop, if it is.
    fn lack(&self, scope: &ScanScope, thresholds: &Thresholds) -> Option<String> {
        let log = &self.log;
        let lasted = self.log.span();
        if log.writes + log.failed_writes == 0 {
            let words = match (scope.is_narrowed(), log.from) {
                (true, None) => "Nothing in this log matches the flags that narrow it.",
                (true, Some(_)) => "No write in this log matches the flags that narrow it.",
                (false, _) => "This log has no write, so it cannot show a loop.",
            };
            return Some(words.into());
        }
        // The span is that of the events in the scope, and the log may be far longer.
        if lasted < SHORTEST_RUN && !scope.is_narrowed() {
            return Some("The log is too short to show a loop.".into());
        } else if !(SHORTEST_RUN..MINUTE).contains(&lasted) {
            return None;
        }
        let churn = thresholds.churn_writes_per_second * lasted.as_secs_f64();
        let busy = self.objects.iter().find(|busy| busy.guarded_writes as f64 >= churn)?;
        Some(format!("The log is too short to tell whether {} is in a loop.", busy.object))
    }

    /// The users that its findings name, each once.
    pub fn users(&self) -> Vec<String> {
        let in_loops = self.loops.iter().flat_map(|found| &found.sides).map(|side| &side.user);
        let listers = self.readers.iter().filter(|it| it.list_storm).map(|it| &it.user);
        let stuck = self.conflicts.iter().map(|writer| &writer.user);
        let others = self.overloads.iter().map(|overload| &overload.client.user);
        sorted_set(in_loops.chain(listers).chain(stuck).chain(others).cloned())
    }

    /// Worst first.
    pub fn findings(&self) -> Vec<Finding<'_>> {
        let stormers: Vec<_> = self.readers.iter().filter(|it| it.storm.is_some()).collect();
        let storms =
            stormers.iter().filter_map(|it| Some(Finding::ListStorm(it, it.storm.as_ref()?)));
        let loops = self.loops.iter().map(Finding::Loop);
        let stuck = self.conflicts.iter().map(Finding::StuckWriter);
        let overloads = self.overloads.iter().map(Finding::Overload);
        let mut all: Vec<_> = loops.chain(storms).chain(stuck).chain(overloads).collect();
        all.sort_by_cached_key(|finding| Reverse(finding.load(&stormers)));
        all
    }
}
