//! Workloads whose pod template keeps changing while no new image ships, and the writes that lead
//! to that. Nothing is rejected for it.
//!
//! A *run* is one workload's rollouts since it last shipped an image or rested. From its first,
//! `sources` remembers the writes in its namespace, among which the run finds its *suspects*.

mod sources;

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use self::sources::Sources;
pub use self::sources::WriteClass;
use crate::{
    change::{Keys, Operation, Write, is_workload},
    detect::Shape,
    enforce::Spared,
    finding::{
        Evidence,
        model::{Action, Chain, ChainStep, Link, LinkEvidence, Loop, Turn},
        sample::Sample,
        side::{Side, Wrote},
        stored::StoredLoop,
    },
    meter::Period,
    policy::Settings,
    table::Lru,
    time::{SECOND, Time},
};

const MAX_WORKLOADS: usize = 1024;

/// As many as there can be WriteLoops.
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
    /// Takes in a change of images, and says whether the workload has not had them before.
    fn ships(&mut self, [old, new]: [u32; 2]) -> bool {
        let is_new = old != new && !self.images.contains(&new);
        self.images.retain(|known| *known != old);
        self.images.drain(..self.images.len().saturating_sub(IMAGES - 1));
        self.images.push(old);
        is_new
    }
}

/// The workloads that one writer rolls by one field.
#[derive(Default)]
struct Reported {
    found: Loop,
    evidence: Evidence,
    /// When it ends, unless one of them rolls again.
    until: Time,
    is_announced: bool,
}

#[derive(Default)]
pub struct Rollouts {
    keys: Keys,
    workloads: Lru<u64, Workload, MAX_WORKLOADS>,
    sources: Sources,
    reported: BTreeMap<String, Reported>,
    /// The findings that an operator has allowed.
    allowed: Vec<String>,
}

impl Rollouts {
    pub fn new(keys: Keys) -> Self {
        Self { sources: Sources::new(keys.clone()), keys, ..Self::default() }
    }

    /// Takes in a write that was let through. A hidden update of a workload is known to have rolled
    /// it.
    pub fn on_write(&mut self, write: &Write<'_>, settings: &Settings<'_>, class: WriteClass) {
        let is_rollout = match &write.templates {
            Some(templates) => !templates[1].is_paused,
            None => class == WriteClass::Hidden && is_workload(write.object.resource),
        };
        if is_rollout {
            self.on_rollout(write, settings, class);
        } else if write.operation == Operation::Delete && is_workload(write.object.resource) {
            self.workloads.pop(&write.object.name_key(&self.keys));
        } else {
            self.sources.on_write(write, class);
        }
    }

    fn on_rollout(&mut self, write: &Write<'_>, settings: &Settings<'_>, class: WriteClass) {
        let key = write.object.name_key(&self.keys);
        let gap = settings.thresholds.gap;
        let workload = self.workloads.get_or_insert_mut(key, Workload::default);
        if workload.until < write.time {
            *workload = Workload::default();
        }
        let images = write.templates.as_deref().map(|[old, new]| [old.images, new.images]);
        if images.is_some_and(|images| workload.ships(images)) {
            workload.run = None;
            workload.until = write.time + gap;
            return;
        }
        let is_guarded = write.guarded().any(|(_, change)| change.path().is_in_template());
        if write.is_exempt || settings.exempt_alone || !(is_guarded || class == WriteClass::Hidden)
        {
            return;
        }
        workload.until = write.time + gap;
        self.sources.follow(write.object.namespace, workload.until);
        let run = workload.run.get_or_insert_with(|| Run::new(write).into());
        run.on_rollout((write, settings), class, &self.sources);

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
        let Some(latest) = run.unreported.take() else { return };
        let reported = self.reported.entry(name.clone()).or_default();
        // A WriteLoop tells one run of its loop from the next by this time.
        let first_seen = if reported.evidence.finding().is_some() {
            reported.found.first_seen
        } else {
            latest.first_seen
        };
        reported.evidence.add(latest);
        let whole = reported.evidence.finding().cloned().unwrap_or_default();
        reported.found = Loop { name: name.clone(), first_seen, ..whole };
        reported.found.average_rates();
        reported.until = reported.until.max(write.time + run.quiet().min(gap));
        run.name = Some(name);
    }

    pub fn adopt(&mut self, write_loops: Vec<StoredLoop>) {
        let allowed =
            write_loops.into_iter().filter(|it| it.decision == Some(crate::detect::Decided::Allow));
        self.allowed =
            allowed.flat_map(|it| it.aliases.into_iter().chain([it.summary.name])).collect();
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

/// So many rollouts by hand count as one. Whoever tries settings out needs a good many.
const BY_HAND: u32 = 5;

/// The pauses after which a loop has ended, and the least time.
const QUIET_PAUSES: u32 = 4;
const LEAST_QUIET: Duration = SECOND.saturating_mul(30);

#[derive(Default)]
pub struct Run {
    stamp: ChainStep,
    suspects: Suspects,
    pub last: Time,
    longest_pause: Duration,
    /// Rollouts so far, in fifths. A manual rollout counts 1 and an automatic one 5, so that people
    /// reach the threshold later than controllers do.
    weight: u32,
    /// When the weight last rose.
    weighed: Time,
    /// The rollouts that no finding has taken yet.
    pub unreported: Option<Loop>,
    /// The finding that it is part of.
    pub name: Option<String>,
}

fn is_by_hand(write: &Write<'_>, settings: &Settings<'_>) -> bool {
    let is_command = |manager: &str| manager.starts_with("kubectl") || manager == "helm";
    write.writer.manager().is_some_and(is_command)
        || !write.writer.user().is_empty() && Spared::of(write, settings) == Some(Spared::Person)
}

impl Run {
    pub fn new(write: &Write<'_>) -> Self {
        Self { stamp: ChainStep::blank(write.object), ..Self::default() }
    }

    /// Its rollouts, as they count toward a finding.
    pub fn count(&self) -> u32 {
        self.weight / BY_HAND
    }

    /// How long it must be still to have ended.
    pub fn quiet(&self) -> Duration {
        LEAST_QUIET.max(self.longest_pause * QUIET_PAUSES)
    }

    pub fn on_rollout(
        &mut self,
        (write, settings): (&Write<'_>, &Settings<'_>),
        class: WriteClass,
        sources: &Sources,
    ) {
        if !self.stamp.writers.is_empty() {
            self.suspects.on_rollout(write, self.last, sources);
            self.longest_pause = self.longest_pause.max(write.time.since(self.last));
        }
        self.last = write.time;
        if class == WriteClass::UndoesRival {
            // The fight is the finding, since it needs a keeper.
            self.weight = 0;
        } else if write.time.since(self.weighed) >= SECOND {
            // Several Secrets that are renewed together each have the workload stamped.
            let weight = if is_by_hand(write, settings) { 1 } else { BY_HAND };
            self.weight = self.weight.saturating_add(weight);
            self.weighed = write.time;
        }
        let changes = write.guarded().map(|(_, change)| change);
        self.stamp.on_write(write, changes.filter(|it| it.path().is_in_template()), class);

        let mut found = self.finding(write, sources);
        found.suspected = class == WriteClass::Hidden;
        if let Some(earlier) = self.unreported.take() {
            found.absorb(earlier);
            found.settle();
            // The first stamp also makes the map or the list that holds it.
            let holds_a_stamp = |field: &String| {
                let mut rests = self.stamp.fields.iter().filter_map(|it| it.strip_prefix(field));
                rests.any(|rest| rest.starts_with(['.', '[']))
            };
            found.fields.retain(|field| !holds_a_stamp(field));
        }
        self.unreported = Some(found);
    }

    /// The latest rollout, as a finding of its own.
    fn finding(&self, write: &Write<'_>, sources: &Sources) -> Loop {
        let object = Sample::from(write.object);
        let once = Period { count: 1, first: write.time, last: write.time };
        let origins = write.new.map(|new| new.origins().into_iter().map(Into::into).collect());
        let side = Side { wrote: Wrote::New, origins, ..Side::of(write.writer, once) };
        let chain =
            Chain { rollouts: 1, causes: self.suspects.links(sources), stamp: self.stamp.clone() };
        let mut found = Loop {
            fields: self.stamp.fields.clone(),
            difference: chain.difference().map(Into::into),
            origins_of: Some(object.clone()),
            timeline: vec![Turn::stored(write.time, write.writer.into(), &object)],
            chain: Some(chain),
            ..Loop::of_object(Shape::Rollout, object, once, vec![side])
        };
        found.totals.bytes = write.bytes;
        for here in found.namespaces.iter_mut().flatten() {
            here.own.add(write.writer.user(), write.writer.pod(), None);
            here.own.fields.clone_from(&found.fields);
        }
        found
    }
}

const MAX_SUSPECTS: usize = 16;
const MAX_LINKS: usize = 3;

/// A rollout comes right after a write if it takes at most this long, and at most one part in so
/// many of the time since the rollout before.
const ANSWER: Duration = Duration::from_millis(2500);
const PART_OF_THE_PAUSE: u32 = 8;

struct Suspect {
    key: u64,
    evidence: LinkEvidence,
    /// The rollouts that came after a write of it, and those that came right after.
    followed: u64,
    answered: u64,
    /// Its writes before the first of those, and the time of its last before a rollout.
    earlier_writes: u64,
    written: Time,
}

#[derive(Default)]
pub struct Suspects {
    all: Vec<Suspect>,
    /// The rollouts whose causes could be seen, which is all but the first.
    rollouts: u64,
}

impl Suspects {
    /// Takes in the rollout that `write` starts. The one before was at `previous`.
    pub fn on_rollout(&mut self, write: &Write<'_>, previous: Time, sources: &Sources) {
        self.rollouts += 1;
        let named = write.templates.as_ref().map_or(&[][..], |templates| &templates[1].sources);
        let others = sources.latest(write.object.namespace).filter(|key| !named.contains(key));
        let soon = ANSWER.min(write.time.since(previous) / PART_OF_THE_PAUSE);
        for key in named.iter().copied().chain(others) {
            let Some(source) = sources.get(key) else { continue };
            let written = source.last_for(write.writer_id.account);
            if written < previous {
                continue;
            }
            let stamps = write.changes.iter().filter(|change| change.path().is_in_template());
            let mut values = stamps.flat_map(|change| [change.from, change.to]);
            let evidence = if values.any(|value| source.has_had_version(value)) {
                LinkEvidence::Version
            } else if named.contains(&key) {
                LinkEvidence::Name
            } else {
                LinkEvidence::Timing
            };
            let at = self.all.iter().position(|known| known.key == key).unwrap_or_else(|| {
                let earlier_writes = source.writes - 1;
                self.all.push(Suspect {
                    key,
                    evidence,
                    followed: 0,
                    answered: 0,
                    earlier_writes,
                    written,
                });
                self.all.len() - 1
            });
            let suspect = &mut self.all[at];
            suspect.evidence = evidence;
            suspect.written = written;
            suspect.followed += 1;
            suspect.answered += u64::from(write.time.since(written) <= soon);
        }
        self.all
            .sort_by_key(|suspect| Reverse((suspect.evidence, suspect.followed, suspect.written)));
        self.all.truncate(MAX_SUSPECTS);
    }

    /// Timing counts only where there is no better evidence, since two loops may keep the same
    /// time.
    pub fn links(&self, sources: &Sources) -> Vec<Link> {
        let link = |suspect: &Suspect| {
            let Suspect { evidence, followed, answered, .. } = *suspect;
            let source = sources.get(suspect.key)?;
            let writes = source.writes.saturating_sub(suspect.earlier_writes);
            let rollouts = match evidence {
                LinkEvidence::Timing
                    if answered >= 3 && answered * 2 >= self.rollouts.max(writes) =>
                {
                    answered
                }
                LinkEvidence::Name | LinkEvidence::Version
                    if followed >= 2 && followed * 3 >= self.rollouts =>
                {
                    followed
                }
                _ => return None,
            };
            Some((suspect.written, Link { step: source.step.clone(), evidence, rollouts }))
        };
        let mut links: Vec<_> = self.all.iter().filter_map(link).take(MAX_LINKS).collect();
        if links.iter().any(|(_, link)| link.evidence > LinkEvidence::Timing) {
            links.retain(|(_, link)| link.evidence > LinkEvidence::Timing);
        }
        links.sort_by_key(|(written, _)| *written);
        links.into_iter().map(|(_, link)| link).collect()
    }
}
