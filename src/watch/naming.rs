//! Puts accounts to the sides of a loop, of which a watch knows only the field managers.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{history::ObservedWrite, matching::MatchedRequest};
use crate::{
    finding::{Action, Chain, Loop, Party, Shape, Side},
    write::{FieldId, ObjectRef},
};

/// An account is on a side once it has been matched there this many times more than on any other.
const LEAD: u64 = 2;

/// The matches of one account on each side, and of no other, after which it is alone in its loop.
const ON_EACH_SIDE: u64 = 3;

/// For each account, its matches on each side of a loop.
type Votes<'a> = BTreeMap<&'a str, Vec<u64>>;

/// Names the sides of `found` as far as the `matches` on its objects allow. Gives each account
/// that was matched in it, and how often.
pub fn name<'a>(
    found: &mut Loop,
    has_one_manager: bool,
    matches: impl Iterator<Item = &'a MatchedRequest>,
) -> BTreeMap<String, u64> {
    let mut votes = Votes::new();
    for MatchedRequest { request, write } in matches {
        if let Some(at) = found.sides.iter().position(|side| is_on(write, side, found)) {
            votes.entry(&request.user).or_insert_with(|| vec![0; found.sides.len()])[at] += 1;
        }
    }
    let is_one_account =
        votes.len() == 1 && votes.values().flatten().all(|count| *count >= ON_EACH_SIDE);
    // Where the objects show a second manager, one account may be a bystander whose writes fail.
    let may_be_one_writer =
        found.shape == Shape::SelfFight || found.shape == Shape::Fight && has_one_manager;
    let users = match found.shape {
        _ if may_be_one_writer && is_one_account => {
            found.shape = Shape::SelfFight;
            vec![votes.keys().next().copied(); found.sides.len()]
        }
        Shape::SelfFight => behind_one_manager(found, &votes),
        // Hidden data does not show how many sides there are, and a sample may have missed one.
        Shape::Churn if found.suspected => vec![None; found.sides.len()],
        _ => (0..found.sides.len()).map(|at| only_user_on(at, &votes)).collect(),
    };
    sign(found, &users);
    votes.into_iter().map(|(user, counts)| (user.into(), counts.iter().sum())).collect()
}

/// Names the writers of a chain's steps, given the `matches` on an object.
pub fn name_steps<'a>(
    found: &mut Loop,
    matches: impl Fn(ObjectRef<'_>) -> Vec<&'a MatchedRequest>,
) {
    for step in found.chain.iter_mut().flat_map(Chain::steps_mut) {
        let mut votes = Votes::new();
        for MatchedRequest { request, write } in matches(step.object.object()) {
            let is_its = |writer: &Party| writer.manager.as_deref() == write.manager.as_deref();
            if let Some(at) = step.writers.iter().position(is_its) {
                votes.entry(&request.user).or_insert_with(|| vec![0; step.writers.len()])[at] += 1;
            }
        }
        for (at, writer) in step.writers.iter_mut().enumerate() {
            if let Some(user) = only_user_on(at, &votes) {
                writer.user = user.into();
                writer.manager = None;
            }
        }
    }
}

fn is_on(write: &ObservedWrite, side: &Side, found: &Loop) -> bool {
    let mut fields = found.parsed_fields().map(FieldId::of);
    let change = fields.find_map(|field| write.changes.iter().find(|it| it.field == field));
    // A self-fight's sides are its two values, which are lettered in their order.
    let letter = change.map(|change| if change.ascends { "A" } else { "B" });
    write.manager.as_deref() == side.manager.as_deref()
        && match found.shape {
            Shape::SelfFight => letter == Some(side.direction.letter()),
            _ => letter.is_some() || found.fields.is_empty(),
        }
}

/// The account on a side, if there is just one.
fn only_user_on<'a>(side: usize, votes: &Votes<'a>) -> Option<&'a str> {
    let mut users = votes.iter().filter(|(_, counts)| {
        let elsewhere = counts.iter().enumerate().filter(|(at, _)| *at != side);
        counts[side] >= LEAD + elsewhere.map(|(_, count)| *count).max().unwrap_or(0)
    });
    match (users.next(), users.next()) {
        (Some((user, _)), None) => Some(*user),
        _ => None,
    }
}

/// To the guard, one manager's name is one writer that undoes itself. But two copies of a program
/// share that name, so it is a self-fight only where the samples show one account.
fn behind_one_manager<'a>(found: &mut Loop, votes: &Votes<'a>) -> Vec<Option<&'a str>> {
    let total = |counts: &[u64]| counts.iter().sum::<u64>();
    let mut users: Vec<_> = votes.iter().filter(|(_, counts)| total(counts) >= LEAD).collect();
    users.sort_by_key(|(_, counts)| Reverse(total(counts)));
    let sides = found.sides.len();
    match users[..] {
        [(one, ones), (other, others), ..] if sides == 2 => {
            found.shape = Shape::Fight;
            let is_in_order = ones[0] + others[1] >= ones[1] + others[0];
            if is_in_order { [one, other] } else { [other, one] }.map(|user| Some(*user)).into()
        }
        _ => {
            found.shape = Shape::Fight;
            found.suspected = true;
            vec![None; sides]
        }
    }
}

/// Gives each side its user, and works out again what follows from the users.
fn sign(found: &mut Loop, users: &[Option<&str>]) {
    for turn in &mut found.timeline {
        let side = found.sides.iter().position(|side| turn.writer.is(side));
        if let Some(user) = side.and_then(|at| users[at]) {
            turn.writer.user = user.into();
            turn.writer.manager = None;
            if found.shape != Shape::SelfFight {
                turn.writer.value = None;
            }
        }
    }
    for (side, user) in found.sides.iter_mut().zip(users) {
        // The guard took a writer without an account for a person.
        (side.user, side.shield) = (user.unwrap_or_default().into(), None);
    }
    (found.action, found.reason) = (Action::Reported, None);
    found.name = found.natural_name();
    found.settle();
}
