//! Matches each write request that a sample has caught in flight with the event that it caused.
//!
//! A sample names an account and an object. An event shows a manager and its fields. The next event
//! of that object is most often that account's, though not if its write failed. So one match proves
//! little, and [`super::naming`] counts many.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::Duration,
};

use foldhash::HashMap;
use lru::LruCache;

use super::history::{Manager, ObservedWrite};
use crate::{
    scan::make_room,
    table::table,
    time::{SECOND, Time},
    write::FieldId,
};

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

/// What tells one writer of an object from another: its manager, its fields, and which way each goes.
type WriteKind = (Manager, Vec<(FieldId, bool)>);

fn kind_of(write: &ObservedWrite) -> WriteKind {
    (write.manager.clone(), write.changes.iter().map(|it| (it.field, it.ascends)).collect())
}

pub struct Matcher {
    /// The latest comes last.
    pub matched: VecDeque<MatchedRequest>,
    waiting: Vec<SampledRequest>,
    matches_by_kind: LruCache<WriteKind, u32>,
    /// The requests that caused no event, by resource and user.
    unmatched: HashMap<(Rc<str>, Rc<str>), u64>,
}

impl Matcher {
    pub fn new() -> Self {
        Self {
            matched: VecDeque::new(),
            waiting: Vec::new(),
            matches_by_kind: table(MAX_WAITING),
            unmatched: HashMap::default(),
        }
    }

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
