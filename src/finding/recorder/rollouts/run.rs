//! One workload's rollouts since it last shipped an image or rested, and the ConfigMaps and Secrets
//! that they follow from.

use std::{cmp::Reverse, time::Duration};

use super::sources::{Sight, Sources, party};
use crate::{
    detect::{Outcome, Shape, Spared},
    finding::{
        chain::{Chain, Link, Step, Tie},
        model::{Loop, Totals, Turn},
        sample::{Namespace, Sample},
        side::{Side, Wrote},
    },
    policy::Settings,
    time::{SECOND, Time},
    write::Write,
};

/// So many rollouts by hand count as one. Whoever tries settings out needs a good many.
const BY_HAND: u32 = 5;

/// The pauses after which a loop has ended, and the least time.
const QUIET_PAUSES: u32 = 4;
const LEAST_QUIET: Duration = SECOND.saturating_mul(30);

pub struct Run {
    stamp: Step,
    suspects: Suspects,
    pub last: Time,
    longest_pause: Duration,
    /// Its rollouts in parts of one, and the time of the last that added any.
    weight: u32,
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
        let (suspects, last, longest_pause, weight, weighed, unreported, name) = Default::default();
        let stamp = Step::blank(write.object);
        Self { stamp, suspects, last, longest_pause, weight, weighed, unreported, name }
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
        sight: Sight,
        sources: &Sources,
    ) {
        if !self.stamp.writers.is_empty() {
            self.suspects.on_rollout(write, self.last, sources);
            self.longest_pause = self.longest_pause.max(write.time.since(self.last));
        }
        self.last = write.time;
        if sight == Sight::Fights {
            // The fight is the finding, since it needs a keeper.
            self.weight = 0;
        } else if write.time.since(self.weighed) >= SECOND {
            // Several Secrets that are renewed together each have the workload stamped.
            let weight = if is_by_hand(write, settings) { 1 } else { BY_HAND };
            (self.weight, self.weighed) = (self.weight.saturating_add(weight), write.time);
        }
        let changes = write.guarded().map(|(_, change)| change);
        self.stamp.on_write(write, changes.filter(|it| it.path().is_in_template()), sight);

        let mut found = self.finding(write, sources);
        found.suspected = sight == Sight::Hidden;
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
        let (writer, now, object) = (write.writer, write.time, Sample::from(write.object));
        let chain =
            Chain { rollouts: 1, causes: self.suspects.links(sources), stamp: self.stamp.clone() };
        let origins = write.new.map(|new| new.origins().into_iter().map(Into::into).collect());
        let side = Side {
            user: writer.user().into(),
            manager: writer.manager().map(Into::into),
            pods: writer.pod().into_iter().map(Into::into).collect(),
            wrote: Wrote::New,
            attempts: 1,
            writes: 1,
            origins,
            first_seen: now,
            last_seen: now,
            ..Side::default()
        };
        let turn = Turn {
            time: now,
            writer: party(writer),
            object: write.object.qualified_name(),
            value: Turn::UNKNOWN.into(),
            outcome: Outcome::Allowed,
        };
        let mut found = Loop {
            shape: Shape::Rollout,
            resource: object.resource.clone(),
            fields: self.stamp.fields.clone(),
            difference: chain.difference().map(Into::into),
            totals: Totals { writes: 1, bytes: write.bytes, ..Totals::default() },
            object_count: 1,
            sample_objects: vec![object.clone()],
            origins_of: Some(object.clone()),
            first_seen: now,
            last_seen: now,
            sides: vec![side],
            timeline: vec![turn],
            chain: Some(chain),
            ..Loop::default()
        };
        let mut here = Namespace { writes: 1, ..Namespace::of(object, now) };
        here.own.add(writer.user(), writer.pod(), None);
        here.own.fields.clone_from(&found.fields);
        found.add_namespaces([here], 1);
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
    tie: Tie,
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
            let tie = if values.any(|value| source.has_had_version(value)) {
                Tie::Version
            } else if named.contains(&key) {
                Tie::Name
            } else {
                Tie::Timing
            };
            let at = self.all.iter().position(|known| known.key == key).unwrap_or_else(|| {
                let earlier_writes = source.writes - 1;
                self.all.push(Suspect {
                    key,
                    tie,
                    followed: 0,
                    answered: 0,
                    earlier_writes,
                    written,
                });
                self.all.len() - 1
            });
            let suspect = &mut self.all[at];
            (suspect.tie, suspect.written) = (tie, written);
            suspect.followed += 1;
            suspect.answered += u64::from(write.time.since(written) <= soon);
        }
        self.all.sort_by_key(|suspect| Reverse((suspect.tie, suspect.followed, suspect.written)));
        self.all.truncate(MAX_SUSPECTS);
    }

    /// Timing counts only where there is no better evidence, since two loops may keep the same time.
    pub fn links(&self, sources: &Sources) -> Vec<Link> {
        let link = |suspect: &Suspect| {
            let Suspect { tie, followed, answered, .. } = *suspect;
            let source = sources.get(suspect.key)?;
            let writes = source.writes.saturating_sub(suspect.earlier_writes);
            let rollouts = match tie {
                Tie::Timing if answered >= 3 && answered * 2 >= self.rollouts.max(writes) => {
                    answered
                }
                Tie::Name | Tie::Version if followed >= 2 && followed * 3 >= self.rollouts => {
                    followed
                }
                _ => return None,
            };
            Some((suspect.written, Link { step: source.step.clone(), evidence: tie, rollouts }))
        };
        let mut links: Vec<_> = self.all.iter().filter_map(link).take(MAX_LINKS).collect();
        if links.iter().any(|(_, link)| link.evidence > Tie::Timing) {
            links.retain(|(_, link)| link.evidence > Tie::Timing);
        }
        links.sort_by_key(|(written, _)| *written);
        links.into_iter().map(|(_, link)| link).collect()
    }
}
