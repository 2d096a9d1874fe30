//! Puts accounts to the sides of a loop, of which a watch knows only the field managers. To do so
//! it matches each request that a sample has caught in flight with the event that it caused.
//!
//! The next event of a sampled object is most often that account's, though not if its write failed.
//! So one match proves little, and many are counted.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::Duration,
};

use foldhash::HashMap;
use itertools::Itertools;
use loopguard_core::{
    change::{FieldId, ObjectRef},
    finding::{Action, Chain, Loop, Party, Shape, Side},
    table::Lru,
    time::{SECOND, Time},
};

use crate::analysis::{
    history::{Manager, ObservedWrite},
    tables::make_room,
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
    // Samples catch other accounts in each run, so the name comes from the field managers.
    let shape = if found.shape.has_sides() { Shape::Fight } else { found.shape };
    found.name = Loop { shape, ..found.clone() }.natural_name();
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

/// The account behind some writes, if their `matches` show just one.
pub fn only_user<'a>(matches: impl Iterator<Item = &'a MatchedRequest>) -> Option<&'a str> {
    let mut votes = Votes::new();
    for MatchedRequest { request, .. } in matches {
        votes.entry(&request.user).or_insert_with(|| vec![0])[0] += 1;
    }
    only_user_on(0, &votes)
}

/// The account on a side, if there is just one.
fn only_user_on<'a>(side: usize, votes: &Votes<'a>) -> Option<&'a str> {
    let users = votes.iter().filter(|(_, counts)| {
        let elsewhere = counts.iter().enumerate().filter(|(at, _)| *at != side);
        counts[side] >= LEAD + elsewhere.map(|(_, count)| *count).max().unwrap_or(0)
    });
    users.map(|(user, _)| *user).exactly_one().ok()
}

/// To the guard, one manager's name is one writer that undoes itself. But two copies of a program
/// share that name, so it is a self-fight only where the samples show one account.
fn behind_one_manager<'a>(found: &mut Loop, votes: &Votes<'a>) -> Vec<Option<&'a str>> {
    let total = |counts: &[u64]| counts.iter().sum::<u64>();
    let mut users: Vec<_> = votes.iter().filter(|(_, counts)| total(counts) >= LEAD).collect();
    users.sort_by_key(|(_, counts)| Reverse(total(counts)));
    let sides = found.sides.len();
    found.shape = Shape::Fight;
    if let [(one, ones), (other, others), ..] = users[..]
        && sides == 2
    {
        let is_in_order = ones[0] + others[1] >= ones[1] + others[0];
        return if is_in_order { [one, other] } else { [other, one] }
            .map(|user| Some(*user))
            .into();
    }
    found.suspected = true;
    vec![None; sides]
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
        side.user = user.unwrap_or_default().into();
        side.spared = None;
    }
    found.action = Action::Reported;
    found.reason = None;
    found.settle();
}

const MAX_MATCHES: usize = 5000;

/// The requests that wait for their event, and the pairs of a user and a resource that got none.
const MAX_WAITING: usize = 1000;

/// The wait after which a request is taken to have stored nothing.
const LONGEST_WRITE: Duration = SECOND.saturating_mul(2);

/// The matches of one kind of write after which no more samples are aimed at it.
const ENOUGH: u32 = 8;

pub struct SampledRequest {
    pub user: Rc<str>,
    pub resource: Rc<str>,
    /// The key of its object.
    pub object: u64,
    pub time: Time,
}

pub struct MatchedRequest {
    pub request: SampledRequest,
    pub write: Rc<ObservedWrite>,
}

/// What tells one writer of an object from another: its manager, its fields, and which way each
/// goes.
type WriteSignature = (Manager, Vec<(FieldId, bool)>);

fn kind_of(write: &ObservedWrite) -> WriteSignature {
    (write.manager.clone(), write.changes.iter().map(|it| (it.field, it.ascends)).collect())
}

#[derive(Default)]
pub struct RequestMatcher {
    /// The latest comes last.
    pub matched: VecDeque<MatchedRequest>,
    waiting: Vec<SampledRequest>,
    matches_by_kind: Lru<WriteSignature, u32, MAX_WAITING>,
    /// The requests that caused no event, by resource and user.
    unmatched: HashMap<(Rc<str>, Rc<str>), u64>,
}

impl RequestMatcher {
    /// The request's event may have been quicker than the sample, and be the object's last write.
    pub fn on_request(&mut self, request: SampledRequest, last_write: Option<Rc<ObservedWrite>>) {
        match last_write.filter(|write| write.time > request.time) {
            Some(write) => self.add(request, write),
            None if self.waiting.len() < MAX_WAITING => self.waiting.push(request),
            None => {}
        }
    }

    pub fn on_write(&mut self, object: u64, write: &Rc<ObservedWrite>) {
        let requests: Vec<_> = self.waiting.extract_if(.., |it| it.object == object).collect();
        for request in requests {
            self.add(request, Rc::clone(write));
        }
    }

    /// Whether another sample of a write like this one would help to name its account.
    pub fn needs_more(&self, write: &ObservedWrite) -> bool {
        write.is_guarded && self.matches_by_kind.peek(&kind_of(write)) < Some(&ENOUGH)
    }

    fn add(&mut self, request: SampledRequest, write: Rc<ObservedWrite>) {
        if !write.is_guarded {
            return;
        }
        *self.matches_by_kind.get_or_insert_mut(kind_of(&write), || 0) += 1;
        if self.matched.len() == MAX_MATCHES {
            self.matched.pop_front();
        }
        self.matched.push_back(MatchedRequest { request, write });
    }

    /// Gives up on the requests whose event would have come by `now`.
    pub fn expire(&mut self, now: Time) {
        for request in self.waiting.extract_if(.., |it| now.since(it.time) > LONGEST_WRITE) {
            make_room(&mut self.unmatched, MAX_WAITING, |count| *count);
            *self.unmatched.entry((request.resource, request.user)).or_default() += 1;
        }
    }

    /// The users whose writes of `resource` were sampled and caused no event, with how many.
    pub fn unmatched(&self, resource: &str) -> BTreeMap<String, u64> {
        let all = self.unmatched.iter().filter(|((written, _), _)| **written == *resource);
        all.map(|((_, user), count)| (user.to_string(), *count)).collect()
    }
}
