//! Writes that fail. Nothing is stored, so the search for loops does not see them.
//!
//! A *run* is one account's failures on one object, with few stored writes in between. An account
//! with long runs is a *stuck writer*. What an installed guard or a block has rejected is counted
//! apart, and goes to the loop that it is part of.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashMap;
use loopguard_core::{
    finding::{Action, Loop, MAX_FIELDS, MAX_SAMPLES, Sample, keep_smallest},
    meter::Period,
    policy::Thresholds,
    time::{SECOND, TEN_SECONDS, Time},
};
use serde::{Deserialize, Serialize};

use super::requests::Requests;
use crate::{
    analysis::{
        report::found::{Found, Logged},
        tables::make_room,
    },
    source::{
        Verb,
        audit::event::{AuditEvent, LoggedVerdict},
    },
};

/// Failures on one object that no retry explains. client-go's own helper gives up after five.
const STUCK: u64 = 20;

/// Failures on each of many objects that count toward a writer that is stuck on all of them.
const STRUGGLING: u64 = 6;

/// A run ends once it has fewer failures than this for each stored write.
const FAILURES_PER_WRITE: u64 = 4;

/// A periodic sync may create an object to make sure that it exists, or delete it to make sure that
/// it does not. Such failures count only if they come more often than this.
const SHORTEST_SYNC: Duration = TEN_SECONDS;

/// Pairs of an account and a resource whose runs are added up at a time.
const MAX_WRITERS: usize = 5000;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failures {
    pub failures: u64,
    /// The status of the latest.
    pub code: u16,
    /// Those with status 409.
    pub conflicts: u64,
    /// Creates of a name that exists.
    pub creates: u64,
    /// Deletes of a name that does not.
    #[serde(skip)]
    deletes: u64,
    /// Writes that were stored in between.
    pub writes: u64,
    pub first_seen: Time,
    pub last_seen: Time,
}

impl Failures {
    fn of(event: &AuditEvent<'_>) -> Self {
        Self {
            failures: 1,
            code: event.code,
            conflicts: (event.code == 409).into(),
            creates: (event.verb == Verb::Create && event.code == 409).into(),
            deletes: (event.verb == Verb::Delete && event.code == 404).into(),
            writes: 0,
            first_seen: event.time(),
            last_seen: event.time(),
        }
    }

    fn add(&mut self, more: Self) {
        if self.failures == 0 || more.failures > 0 && more.first_seen < self.first_seen {
            self.first_seen = more.first_seen;
        }
        if (more.last_seen, more.code) > (self.last_seen, self.code) {
            self.last_seen = more.last_seen;
            self.code = more.code;
        }
        self.failures += more.failures;
        self.conflicts += more.conflicts;
        self.creates += more.creates;
        self.deletes += more.deletes;
        self.writes += more.writes;
    }

    pub fn lasted(&self) -> Duration {
        self.last_seen.since(self.first_seen)
    }

    fn are_a_sync(&self) -> bool {
        (self.creates + self.deletes) * 2 > self.failures
            && self.lasted().div_f64(self.failures as f64) > SHORTEST_SYNC
    }
}

/// One account's failures on one resource.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StuckWriter {
    pub user: String,
    pub resource: String,
    #[serde(flatten)]
    pub counts: Failures,
    pub object_count: u64,
    pub sample_objects: Vec<Sample>,
    /// It is there if the failures are rejections by an installed guard or a block.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logged: Option<Logged>,
    #[serde(skip)]
    longest_run: u64,
}

impl StuckWriter {
    /// Failures that an API server has counted in `period`, with no object's name.
    /// `None` unless they are enough for a finding.
    pub fn counted(
        row: &Requests,
        stored: u64,
        period: Period,
        thresholds: &Thresholds,
    ) -> Option<Self> {
        // Clients that share a busy resource lose a race now and then.
        let are_races = row.code == 409 && row.requests < stored * FAILURES_PER_WRITE;
        if are_races
            || row.requests < STUCK
            || period.per_second() < thresholds.no_op_writes_per_second
        {
            return None;
        }
        let conflicts = if row.code == 409 { row.requests } else { 0 };
        let counts = Failures {
            failures: row.requests,
            code: row.code,
            conflicts,
            creates: if row.verb == Verb::Create { conflicts } else { 0 },
            deletes: 0,
            writes: stored,
            first_seen: period.first,
            last_seen: period.last,
        };
        Some(Self {
            user: row.user.to_string(),
            resource: row.resource.to_string(),
            counts,
            ..Self::default()
        })
    }

    fn add(&mut self, user: &str, object: &Sample, run: Failures) {
        user.clone_into(&mut self.user);
        self.resource.clone_from(&object.resource);
        self.counts.add(run);
        self.longest_run = self.longest_run.max(run.failures);
        if !self.sample_objects.contains(object) {
            self.object_count += 1;
            keep_smallest(&mut self.sample_objects, object.clone(), MAX_SAMPLES);
        }
    }

    fn is_stuck(&self, thresholds: &Thresholds) -> bool {
        let seconds = self.counts.lasted().max(SECOND).as_secs_f64();
        let is_wide = self.object_count >= thresholds.spread_objects.into()
            && self.counts.failures as f64 / seconds >= thresholds.no_op_writes_per_second;
        self.longest_run >= STUCK || is_wide
    }

    fn is_in(&self, found: &Loop) -> bool {
        let guard_name = self.logged.as_ref().and_then(|logged| logged.guard.as_ref());
        let shares_an_object = self.sample_objects.iter().any(|object| found.samples(object));
        guard_name == Some(&found.name) || shares_an_object && found.users().contains(&&*self.user)
    }
}

/// One account's failures on one object. Most accounts have none, so both parts are boxed.
#[derive(Default)]
pub struct ObjectFailures {
    run: Option<Box<FailureRun>>,
    noted: Option<Box<NotedWrites>>,
}

#[derive(Default)]
struct FailureRun {
    counts: Failures,
    writes_since_last_failure: u64,
}

/// Writes that bear a note from a guard or a block.
#[derive(Default)]
struct NotedWrites {
    name: Box<str>,
    is_block: bool,
    field: Box<str>,
    rejections: Failures,
}

impl ObjectFailures {
    pub fn is_empty(&self) -> bool {
        self.run.is_none() && self.noted.is_none()
    }

    /// Counts a write, and gives the run that it ends.
    pub fn on_write(&mut self, event: &AuditEvent<'_>, gap: Duration) -> Option<Failures> {
        if let Some(note) = event.note {
            let noted = self.noted.get_or_insert_default();
            if *noted.name != *note.name {
                noted.name = note.name.into();
                noted.is_block = note.verdict == LoggedVerdict::Blocked;
            }
            if noted.field.is_empty() {
                noted.field = note.field.into();
            }
            if event.is_rejection() {
                noted.rejections.add(Failures::of(event));
                return None;
            }
        }
        let rested = self.run.take_if(|run| event.time().since(run.counts.last_seen) >= gap);
        if event.failed() {
            let run = self.run.get_or_insert_default();
            let writes = std::mem::take(&mut run.writes_since_last_failure);
            run.counts.add(Failures { writes, ..Failures::of(event) });
        } else if let Some(run) = &mut self.run {
            run.writes_since_last_failure += 1;
            let writes = run.counts.writes + run.writes_since_last_failure;
            if writes * FAILURES_PER_WRITE > run.counts.failures {
                return self.run.take().map(|run| run.counts);
            }
        }
        rested.map(|run| run.counts)
    }
}

/// A user, an object, and that user's failures on it.
pub type UserFailures<'a> = (&'a str, &'a Sample, &'a ObjectFailures);

/// The runs that have ended, by user and resource.
#[derive(Default)]
pub struct StuckWriters(HashMap<(String, String), StuckWriter>);

impl StuckWriters {
    pub fn add(&mut self, user: &str, object: &Sample, run: Option<Failures>) {
        let Some(run) = run.filter(|run| run.failures >= STRUGGLING && !run.are_a_sync()) else {
            return;
        };
        make_room(&mut self.0, MAX_WRITERS, |it| (it.counts.failures, it.counts.last_seen));
        self.0.entry((user.into(), object.resource.clone())).or_default().add(user, object, run);
    }

    /// Adds the runs that are still open, and gives the stuck writers by user and resource.
    pub fn finish(
        mut self,
        rows: &[UserFailures<'_>],
        thresholds: &Thresholds,
    ) -> Vec<StuckWriter> {
        for (user, object, failures) in rows {
            self.add(user, object, failures.run.as_ref().map(|run| run.counts));
        }
        let writers = BTreeMap::from_iter(self.0).into_values();
        writers.filter(|writer| writer.is_stuck(thresholds)).collect()
    }
}

/// Adds each rejection to its loop. A guard or a block may leave too few stored writes to show the
/// loop, and the writers of such rejections are given back.
pub fn attach_rejections(rows: &[UserFailures<'_>], loops: &mut [Found]) -> Vec<StuckWriter> {
    let mut writers = BTreeMap::<_, (StuckWriter, Vec<String>)>::new();
    for (user, object, failures) in rows {
        let Some(noted) = &failures.noted else { continue };
        if noted.field.is_empty() && noted.rejections.failures == 0 {
            continue;
        }
        let (writer, fields) = writers.entry((&noted.name, user, &object.resource)).or_default();
        let name = Some(noted.name.to_string());
        writer.logged = Some(match noted.is_block {
            true => Logged { block: name, guard: None },
            false => Logged { guard: name, block: None },
        });
        writer.add(user, object, noted.rejections);
        if !noted.field.is_empty() {
            keep_smallest(fields, noted.field.to_string(), MAX_FIELDS);
        }
    }
    let mut unexplained = Vec::new();
    for (writer, fields) in writers.into_values() {
        // An object may be in several loops, and the guard's field tells them apart.
        let candidates = loops.iter_mut().filter(|found| writer.is_in(found));
        let best = candidates.max_by_key(|found| {
            (fields.iter().any(|field| found.fields.contains(field)), found.shape.has_sides())
        });
        match best {
            Some(Found { found, logged, .. }) => {
                attach(writer, fields, found, logged.get_or_insert_default())
            }
            None if writer.counts.failures > 0 => unexplained.push(writer),
            None => {}
        }
    }
    unexplained
}

fn attach(writer: StuckWriter, fields: Vec<String>, found: &mut Loop, logged: &mut Logged) {
    let Logged { guard, block } = writer.logged.unwrap_or_default();
    if let Some(name) = &guard
        && found.suspected
        && !fields.is_empty()
    {
        found.name.clone_from(name);
        found.fields = fields;
        found.suspected = false;
        found.reason = None;
    }
    if writer.counts.failures > 0 {
        // These take the place of the replay's estimate.
        found.totals.would_refuse = 0;
        found.totals.refused += writer.counts.failures;
        if guard.is_some() {
            found.action = Action::Refusing;
            found.reason = None;
            found.last_seen = found.last_seen.max(writer.counts.last_seen);
        } else if writer.counts.last_seen >= found.last_seen {
            found.action = Action::Reported;
            found.end();
        }
        found.average_rates();
    }
    logged.guard = guard.or(logged.guard.take());
    logged.block = block.or(logged.block.take());
}
