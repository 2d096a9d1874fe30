//! Which spells of writes look like a loop, alone or together with their like on other objects.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use super::turns::Spell;
use crate::{
    finding::{self, Loop, MAX_SAMPLES, MAX_TURNS, Outcome, Party, Shape, Side, State, Turn},
    policy::Thresholds,
    time::{MINUTE, SECOND, Time},
};

const MAX_GROUPS: usize = 5000;

/// Locks and heartbeats are renewed at least this often.
const SLOWEST_HEARTBEAT: Duration = SECOND.saturating_mul(12);

/// Enough turns for a rate to mean something.
const MANY_TURNS: u32 = 20;

/// The spells of one shape by one set of accounts.
struct Group {
    found: Loop,
    /// One of them is a loop by itself.
    is_evident: bool,
    returns: u32,
    /// The lengths of all of them together.
    busy: Duration,
}

pub struct Suspects {
    thresholds: Thresholds,
    groups: BTreeMap<(u8, Vec<Rc<str>>), Group>,
}

impl Suspects {
    pub fn new(thresholds: Thresholds) -> Self {
        Self { thresholds, groups: BTreeMap::new() }
    }

    /// The shape that a spell may be part of, and whether it is enough alone.
    fn classify(&self, spell: &Spell) -> Option<(Shape, bool)> {
        let (thresholds, writes) = (&self.thresholds, spell.writes());
        let regulars: Vec<_> =
            spell.parts.iter().filter(|part| part.writes * 10 >= writes).collect();
        let is_fast = f64::from(spell.peak) >= 10.0 * thresholds.churn_writes_per_second;
        // In a handshake, or under a lock, a writer goes twice in a row.
        let takes_turns = spell.returns >= thresholds.spread_undos
            && (spell.returns + regulars.len() as u32) * 5 >= writes * 4;
        let is_pair = matches!(regulars[..], [one, other] if one.user != other.user);
        if takes_turns && (is_fast || is_pair) {
            // Timers that fire together also write on each other's heels, but they conflict.
            let is_answered = spell.returns >= thresholds.report_undos
                && spell.conflicts * 4 < spell.returns
                && regulars.iter().any(|part| (part.answers + 1) * 5 >= part.writes * 4);
            return Some((Shape::Fight, is_fast || is_answered));
        }
        let interval = spell.last.since(spell.first) / writes.saturating_sub(1).max(1);
        let is_spread = regulars.len() == 1
            && writes >= thresholds.churn_rewrites
            && interval > SLOWEST_HEARTBEAT
            && interval * thresholds.churn_rewrites <= MINUTE * 10;
        if spell.kept_churning || is_spread {
            return Some((Shape::Churn, spell.kept_churning));
        }
        spell.kept_idling.then_some((Shape::NoOp, true))
    }

    pub fn consider(&mut self, spell: &Spell) {
        let Some((shape, is_evident)) = self.classify(spell) else { return };
        let regulars = spell
            .parts
            .iter()
            .filter(|part| shape == Shape::NoOp || part.writes * 10 >= spell.writes());
        let mut users: Vec<_> = regulars.clone().map(|part| Rc::clone(&part.user)).collect();
        users.sort();
        users.dedup();
        let key = (shape as u8, users);
        if self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(&key) {
            let least = self
                .groups
                .iter()
                .min_by_key(|(_, group)| (group.is_evident, group.found.totals.writes));
            least.map(|(key, _)| key.clone()).and_then(|key| self.groups.remove(&key));
        }
        let found = Loop { shape, suspected: true, first_seen: spell.first, ..Loop::default() };
        let group = self.groups.entry(key).or_insert(Group {
            found,
            is_evident,
            returns: 0,
            busy: Duration::ZERO,
        });
        group.is_evident |= is_evident;
        group.returns += spell.returns;
        group.busy += spell.last.since(spell.first);

        let found = &mut group.found;
        let no_ops = if shape == Shape::NoOp { spell.no_ops } else { 0 };
        found.totals.writes += u64::from(spell.writes() + no_ops);
        found.object_count += u64::from(!found.sample_objects.contains(&spell.object));
        (found.first_seen, found.last_seen) =
            (found.first_seen.min(spell.first), found.last_seen.max(spell.last));
        finding::add_resource(&mut found.resource, &spell.object.resource);
        finding::keep_smallest(&mut found.sample_objects, spell.object.clone(), MAX_SAMPLES);
        found.sides.extend(regulars.map(|part| {
            let writes = u64::from(part.writes + no_ops / spell.parts.len() as u32);
            let pods = part.pod.iter().map(ToString::to_string).collect();
            Side {
                user: part.user.to_string(),
                pods,
                attempts: writes,
                writes,
                first_seen: spell.first,
                last_seen: spell.last,
                ..Side::default()
            }
        }));
        found.sides = Side::combine(shape, std::mem::take(&mut found.sides));
        found.timeline.extend(spell.latest.iter().flatten().map(|&(time, index)| {
            let part = &spell.parts[usize::from(index)];
            Turn {
                time,
                writer: Party {
                    user: part.user.to_string(),
                    pod: part.pod.as_deref().map(Into::into),
                    value: None,
                },
                object: format!("{}/{}", spell.object.namespace, spell.object.name),
                value: Turn::UNKNOWN.into(),
                outcome: Outcome::Allowed,
            }
        }));
        found.timeline.sort_by_key(|turn| turn.time);
        found.timeline.drain(..found.timeline.len().saturating_sub(MAX_TURNS));
    }

    /// `end` is the time of the log's last write.
    pub fn finish(self, end: Time) -> Vec<Loop> {
        let thresholds = self.thresholds;
        let judge = |Group { mut found, is_evident, returns, busy }| {
            let span = found.last_seen.since(found.first_seen).max(SECOND);
            let is_fast = found.totals.writes as f64 / span.as_secs_f64()
                >= thresholds.churn_writes_per_second;
            // Many objects, and at the same time rather than one after another.
            let is_wide = found.object_count >= thresholds.spread_objects.into()
                && busy * 2 >= span * thresholds.spread_objects;
            let is_loop = match found.shape {
                Shape::Fight => is_wide || (is_fast && returns >= MANY_TURNS),
                _ => is_wide && is_fast,
            };
            found.state =
                if end.since(found.last_seen) < MINUTE { State::Active } else { State::Ended };
            found.reason = Some("the log has no bodies, so no field is known".into());
            found.average_rates();
            found.name = found.natural_name();
            (is_evident || is_loop).then_some(found)
        };
        self.groups.into_values().filter_map(judge).collect()
    }
}
