//! Two accounts that each answer the other on an object of their own, as one finding.

use super::{
    difference::Difference,
    model::{Action, Loop, Turn},
};
use crate::detect::Shape;

/// The latest writes of both that must alternate.
const TURNS: usize = 8;

/// Their counts of writes may differ by one part in this many.
const LEEWAY: u64 = 20;

impl Loop {
    /// Whether both are of one account each, in one namespace, write for write.
    fn takes_turns_with(&self, other: &Self) -> bool {
        let is_lone = |it: &Self| {
            matches!(it.shape, Shape::Churn | Shape::SelfFight)
                && it.sides.chunk_by(|a, b| a.account() == b.account()).count() == 1
        };
        let [own, others] = [self, other].map(|it| it.totals.writes);
        let are_alike = is_lone(self)
            && is_lone(other)
            && self.sides[0].account() != other.sides[0].account()
            && own.abs_diff(others) <= 1 + own / LEEWAY
            && self
                .namespaces()
                .iter()
                .map(|it| &it.name)
                .eq(other.namespaces().iter().map(|it| &it.name));
        if !are_alike {
            return false;
        }
        let marked =
            |it: &'_ Self, side| Vec::from_iter(it.timeline.iter().map(|turn| (turn.time, side)));
        let mut turns = [marked(self, 0), marked(other, 1)].concat();
        turns.sort_unstable();
        let latest = turns.last_chunk::<TURNS>();
        latest.is_some_and(|turns| turns.array_windows().all(|[a, b]| a.1 != b.1 && a.0 < b.0))
    }
}

/// Joins each two of `all` that take turns with each other and with no third. More are on one timer.
pub fn join_pairs(all: &[Loop]) -> Vec<Loop> {
    let only_partner = |found: &Loop| {
        let mut partners = (0..all.len()).filter(|&at| found.takes_turns_with(&all[at]));
        match (partners.next(), partners.next()) {
            (only, None) => only,
            _ => None,
        }
    };
    let partners: Vec<_> = all.iter().map(only_partner).collect();
    let joined = |(at, found): (usize, &Loop)| match partners[at] {
        Some(other) if partners[other] == Some(at) && other < at => None,
        Some(other) if partners[other] == Some(at) => Some(join(found.clone(), all[other].clone())),
        _ => Some(found.clone()),
    };
    all.iter().enumerate().filter_map(joined).collect()
}

/// It is churn whatever each does to its own object, since no keeper of one field settles it.
fn join(mut found: Loop, other: Loop) -> Loop {
    let object_count = found.object_count + other.object_count;
    found.shape = Shape::Churn;
    found.action = Action::Reported;
    found.detail = Some(Difference::InTurns.to_string());
    found.difference = None;
    found.keeper = None;
    found.reason = None;
    found.held_since = None;
    found.absorb(other);
    for turn in &mut found.timeline {
        (turn.writer.value, turn.value) = (None, Turn::UNKNOWN.into());
    }
    found.sides.iter_mut().for_each(|side| side.reaction_ms = None);
    found.average_rates();
    Loop { name: found.natural_name(), object_count, ..found }
}
