//! The keeper: the side of a fight that a person has named to win it.
//!
//! Its rivals are rejected at any rate. Now and then one of their writes is let through as a
//! *probe*, because a keeper that has gone must not freeze its objects for ever.

use std::time::Duration;

use foldhash::HashMap;

use super::ruling::{AllowReason, Fight, KeptSide, RejectReason, Ruling, SideId};
use crate::{
    change::Write,
    detect::{Attempt, Detector, Direction, LoopId, Name, Undo},
    policy::Glob,
    time::{MINUTE, Time},
};

/// However slow a loop is, its rivals get only one round in this many.
const ROUNDS_PER_PROBE: u32 = 10;

/// A keeper has gone if it leaves its rivals' values in place for this long, and for two rounds.
const LONGEST_SILENCE: Duration = MINUTE.saturating_mul(5);

/// What a keeper's name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    Account,
    Pod,
    Value,
}

impl Naming {
    /// How `name` stands for a side: as a writer in a policy rule, a pod, or a value's letter.
    ///
    /// Anyone can choose the name of a pod, so a wildcard picks one only where the pods of one
    /// account fight each other.
    pub fn of<'a>(
        name: &Glob,
        user: &str,
        pods: impl IntoIterator<Item = &'a str>,
        value: Option<Direction>,
        is_among_pods: bool,
    ) -> Option<Self> {
        let may_name_a_pod = is_among_pods || !name.has_wildcards();
        if name.matches_writer(user) {
            Some(Self::Account)
        } else if may_name_a_pod && pods.into_iter().any(|pod| name.matches(pod)) {
            Some(Self::Pod)
        } else if value.is_some_and(|value| name.matches(value.letter())) {
            Some(Self::Value)
        } else {
            None
        }
    }
}

impl KeptSide {
    /// The first side of the fight that an operator has named, or else the policy.
    pub(super) fn of(fight: Fight<'_>) -> Option<Self> {
        let Fight { write, undo, .. } = fight;
        let own_values: &[_] = match undo.lead.rival {
            None => &[Some(Direction::Up), Some(Direction::Down)],
            Some(_) => &[None],
        };
        let own = own_values.iter().map(|value| (write.writer_id, &*undo.name, *value));
        let rivals = undo.rivals.iter().map(|rival| (rival.id, &*rival.name, None));
        let sides = own.chain(rivals);
        keeper_names(fight).find_map(|name| {
            sides.clone().find_map(|(writer, side, value)| {
                let account = SideId::account(writer);
                Some(Self(match naming(fight, name, side, value)? {
                    Naming::Account => account,
                    Naming::Pod => SideId { pod: Some(writer.pod), ..account },
                    Naming::Value => SideId { value, ..account },
                }))
            })
        })
    }

    /// Its name, with its pod or its value if that is what tells it from the other sides.
    pub fn name<'a>(
        self,
        write: &Write<'_>,
        undo: &'a Undo,
    ) -> Option<(&'a Name, Option<&'a str>, Option<Direction>)> {
        let rivals = undo.rivals.iter().map(|rival| (rival.id, &rival.name));
        let mut sides = [(write.writer_id, &undo.name)].into_iter().chain(rivals);
        let (_, name) = sides.find(|(writer, _)| self.0.has(*writer))?;
        Some((name, self.0.pod.and(name.pod.as_deref()), self.0.value))
    }

    /// Why the undo passes, if it is the keeper's own.
    pub(super) fn spares(self, fight: Fight<'_>) -> Option<AllowReason> {
        let Fight { write, undo, .. } = fight;
        let is_its_value = self.0.value.is_none_or(|value| value == undo.direction(write));
        if !self.0.has(write.writer_id) || !is_its_value {
            return None;
        }
        let mut undone = undo.rivals.iter().filter(|rival| rival.is_undone);
        let all_are_named = undone.all(|rival| {
            keeper_names(fight).any(|name| naming(fight, name, &rival.name, None).is_some())
        });
        Some(if all_are_named && self.0.value.is_none() {
            AllowReason::AllAreKeepers
        } else {
            AllowReason::Keeper
        })
    }
}

fn keeper_names(Fight { write, settings, undo, .. }: Fight<'_>) -> impl Iterator<Item = &Glob> {
    let users = undo.rivals.iter().map(|rival| &*rival.name.user).chain([&*undo.name.user]);
    settings.keepers(write, users).map(|(name, _)| name)
}

fn naming(fight: Fight<'_>, name: &Glob, side: &Name, value: Option<Direction>) -> Option<Naming> {
    let is_among_pods = fight.undo.rivals.iter().all(|rival| rival.name.user == side.user)
        && fight.undo.name.user == side.user;
    Naming::of(name, &side.user, side.pod.as_deref(), value, is_among_pods)
}

/// The probes of each keeper, in each loop.
#[derive(Default)]
pub struct Probes(HashMap<(LoopId, KeptSide), Probe>);

struct Probe {
    /// How long the loop's rounds took before anything was rejected.
    round: Duration,
    last: Time,
    /// The first time that a rival's value was stored, since the keeper was last seen at work.
    unanswered: Option<Time>,
}

impl Probe {
    /// Whether the undo finds a value that the keeper has stored since a rival's. The keeper's own
    /// review would not prove that, because a later webhook may deny its write.
    fn is_answered(&self, keeper: KeptSide, fight: Fight<'_>) -> bool {
        let Fight { write, undo, .. } = fight;
        let holder = undo.lead.rival.unwrap_or(write.writer_id);
        let is_later = self.unanswered.is_some_and(|time| undo.lead.age <= write.time.since(time));
        undo.attempt == Attempt::First && keeper.0.has(holder) && is_later
    }
}

impl Probes {
    /// Rules on an undo by one of the keeper's rivals.
    pub fn rule(&self, keeper: KeptSide, fight: Fight<'_>) -> Ruling {
        let rejection = Ruling::Reject(RejectReason::Keeper(keeper));
        let Some(probe) = self.0.get(&(fight.undo.loop_id, keeper)) else { return rejection };
        let now = fight.write.time;
        let silence = probe.unanswered.map_or(Duration::ZERO, |since| now.since(since));
        if silence > LONGEST_SILENCE.max(probe.round * 2) && !probe.is_answered(keeper, fight) {
            return Ruling::Allow(AllowReason::KeeperIsGone);
        }
        let interval = fight.settings.thresholds.longest_probe.max(probe.round * ROUNDS_PER_PROBE);
        if now.since(probe.last) >= interval { Ruling::Probe } else { rejection }
    }

    /// Takes in an undo by one of the keeper's rivals. Any that passes serves as a probe.
    pub fn record(&mut self, keeper: KeptSide, fight: Fight<'_>, ruling: Ruling) {
        let now = fight.write.time;
        let key = (fight.undo.loop_id, keeper);
        let passes = !matches!(ruling, Ruling::Reject(_));
        if passes && !self.0.contains_key(&key) {
            return;
        }
        let probe = self.0.entry(key).or_insert_with(|| Probe {
            round: fight.found.pause(),
            last: now,
            unanswered: None,
        });
        if probe.is_answered(keeper, fight) {
            probe.unanswered = None;
        }
        if passes {
            probe.last = now;
            probe.unanswered.get_or_insert(now);
        }
    }

    /// Forgets the loops that have ended.
    pub fn tick(&mut self, detector: &Detector) {
        self.0.retain(|(id, _), _| detector.loops().get(*id).is_some());
    }
}

#[test]
fn a_keeper_is_named_as_a_writer_is_or_by_its_pod_or_its_value() {
    for (name, value, is_among_pods, expected) in [
        ("system:serviceaccount:ci-tools:b", None, false, Some(Naming::Account)),
        ("ci-tools:b", None, false, Some(Naming::Account)),
        ("ci-*:*", None, false, Some(Naming::Account)),
        ("ci-*", None, false, None),
        ("ci-*", None, true, Some(Naming::Pod)),
        ("ci-0", None, false, Some(Naming::Pod)),
        ("b", None, true, None),
        ("A", None, false, None),
        ("A", Some(Direction::Up), false, Some(Naming::Value)),
    ] {
        let user = "system:serviceaccount:ci-tools:b";
        let found = Naming::of(&Glob::new(name), user, ["ci-0"], value, is_among_pods);
        assert_eq!(found, expected, "{name}");
    }
}
