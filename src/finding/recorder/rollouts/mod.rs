//! Workloads whose pod template keeps changing while no new image ships, and the writes that lead
//! to that. Nothing is refused for it.
//!
//! A `run` counts one workload's rollouts. From its first, `sources` remembers the writes in its
//! namespace, and `suspects` says which of those the rollouts follow from.

mod run;
mod sources;

use std::collections::BTreeMap;

use foldhash::HashSet;
use lru::LruCache;

pub use self::sources::Sight;
use self::{run::Run, sources::Sources};
use crate::{
    finding::{
        chain::Chain,
        model::{Action, Loop},
        row::Row,
    },
    policy::Settings,
    table::table,
    time::Time,
    write::{Keys, Operation, Write, is_workload},
};

const MAX_WORKLOADS: usize = 1024;

/// As many as there can be rows.
const MAX_FINDINGS: usize = 200;

/// The sets of images that a workload is known to have had. Going back to one ships nothing.
const IMAGES: usize = 4;

#[derive(Default)]
struct Workload {
    /// The latest last.
    images: Vec<u32>,
    run: Option<Box<Run>>,
    /// When it will have rested for the policy's `gap`.
    until: Time,
}

impl Workload {
    /// Takes in a change of images, and says whether the new ones are news.
    fn ships(&mut self, [old, new]: [u32; 2]) -> bool {
        let is_news = old != new && !self.images.contains(&new);
        self.images.retain(|known| *known != old);
        self.images.drain(..self.images.len().saturating_sub(IMAGES - 1));
        self.images.push(old);
        is_news
    }
}

/// The workloads that one writer rolls by one field.
#[derive(Default)]
struct Reported {
    found: Loop,
    workloads: HashSet<u64>,
    namespaces: HashSet<u64>,
    /// When it ends, unless one of them rolls again.
    until: Time,
    is_announced: bool,
}

pub struct Rollouts {
    keys: Keys,
    workloads: LruCache<u64, Workload>,
    sources: Sources,
    reported: BTreeMap<String, Reported>,
    /// The findings that an operator has allowed.
    allowed: Vec<String>,
}

impl Rollouts {
    pub fn new(keys: Keys) -> Self {
        let (sources, (reported, allowed)) = (Sources::new(keys.clone()), Default::default());
        Self { keys, workloads: table(MAX_WORKLOADS), sources, reported, allowed }
    }

    /// Takes in a write that was let through. A hidden update of a workload is known to have rolled it.
    pub fn on_write(&mut self, write: &Write<'_>, settings: &Settings<'_>, sight: Sight) {
        let is_rollout = match &write.templates {
            Some(templates) => !templates[1].is_paused,
            None => sight == Sight::Hidden && is_workload(write.object.resource),
        };
        if is_rollout {
            self.on_rollout(write, settings, sight);
        } else if write.operation == Operation::Delete && is_workload(write.object.resource) {
            self.workloads.pop(&write.object.name_key(&self.keys));
        } else {
            self.sources.on_write(write, sight);
        }
    }

    fn on_rollout(&mut self, write: &Write<'_>, settings: &Settings<'_>, sight: Sight) {
        let (key, gap) = (write.object.name_key(&self.keys), settings.thresholds.gap);
        let workload = self.workloads.get_or_insert_mut(key, Workload::default);
        if workload.until < write.time {
            *workload = Workload::default();
        }
        let images = write.templates.as_deref().map(|[old, new]| [old.images, new.images]);
        if images.is_some_and(|images| workload.ships(images)) {
            (workload.run, workload.until) = (None, write.time + gap);
            return;
        }
        let is_guarded = write.guarded().any(|(_, change)| change.path().is_in_template());
        if write.is_exempt || settings.exempt_alone || !(is_guarded || sight == Sight::Hidden) {
            return;
        }
        workload.until = write.time + gap;
        self.sources.follow(write.object.namespace, workload.until);
        let run = workload.run.get_or_insert_with(|| Run::new(write).into());
        run.on_rollout((write, settings), sight, &self.sources);

        let name = match (&run.name, &run.unreported) {
            (Some(name), _) => name.clone(),
            (None, Some(found)) if run.count() >= settings.thresholds.rollouts => {
                found.natural_name()
            }
            (None, _) => return,
        };
        if self.reported.len() >= MAX_FINDINGS && !self.reported.contains_key(&name) {
            return;
        }
        let Some(mut found) = run.unreported.take() else { return };
        let reported = self.reported.entry(name.clone()).or_default();
        if !reported.workloads.is_empty() {
            // A WriteLoop tells one run of its loop from the next by this time.
            let first_seen = reported.found.first_seen;
            found.absorb(std::mem::take(&mut reported.found));
            found.first_seen = first_seen;
        }
        if reported.workloads.len() < MAX_WORKLOADS {
            reported.workloads.insert(key);
            reported.namespaces.insert(self.keys.long(write.object.namespace));
        }
        found.add_namespaces([], reported.namespaces.len() as u64);
        found.average_rates();
        let object_count = reported.workloads.len() as u64;
        reported.found = Loop { name: name.clone(), object_count, ..found };
        reported.until = reported.until.max(write.time + run.quiet().min(gap));
        run.name = Some(name);
    }

    pub fn adopt(&mut self, rows: Vec<Row>) {
        let allowed =
            rows.into_iter().filter(|row| row.decision == Some(crate::detect::Decided::Allow));
        self.allowed =
            allowed.flat_map(|row| row.aliases.into_iter().chain([row.summary.name])).collect();
    }

    /// The findings that go on.
    pub fn open(&self) -> impl Iterator<Item = Loop> {
        self.reported.values().map(|Reported { found, .. }| {
            let is_allowed = self.allowed.contains(&found.name);
            let action = if is_allowed { Action::Allowed } else { Action::Reported };
            Loop { action, ..found.clone() }
        })
    }

    /// Whether `found` is only a step or an effect of a finding that goes on.
    pub fn tell_of(&self, found: &Loop) -> bool {
        self.reported.values().any(|reported| found.is_told_by(&reported.found))
    }

    /// The rollouts of the first of a fight's objects, if the fight is over its pod template.
    pub fn of_fight(&self, found: &Loop) -> Option<Chain> {
        found.parsed_fields().find(|path| path.is_in_template())?;
        let key = found.sample_objects.first()?.object().name_key(&self.keys);
        self.workloads.peek(&key)?.run.as_ref()?.unreported.as_ref()?.chain.clone()
    }

    /// The workloads that keep rolling, too few times yet for a finding.
    pub fn undecided(&self, now: Time) -> u64 {
        let runs = self.workloads.iter().filter_map(|(_, workload)| workload.run.as_ref());
        let going_on = runs.filter(|run| now.since(run.last) < run.quiet());
        going_on.filter(|run| run.name.is_none() && run.count() > 1).count() as u64
    }

    /// Gives the findings that have started since the last call, and those that have ended.
    pub fn tick(&mut self, now: Time) -> [Vec<Loop>; 2] {
        while self.workloads.peek_lru().is_some_and(|(_, oldest)| oldest.until < now) {
            self.workloads.pop_lru();
        }
        self.sources.tick(now);
        let mut started = Vec::new();
        for reported in self.reported.values_mut().filter(|reported| !reported.is_announced) {
            reported.is_announced = true;
            started.push(reported.found.clone());
        }
        let ended = self.reported.extract_if(.., |_, reported| reported.until < now);
        [started, ended.map(|(_, reported)| reported.found).collect()]
    }
}
