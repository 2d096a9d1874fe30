//! The leader: one guard with its ledger, and the WriteLoops that outlive both.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use fastrand::Rng;
use k8s_openapi::{api::events::v1::Event, apimachinery::pkg::apis::meta::v1 as meta};
use kube::{ResourceExt, core::DeserializeGuard};
use loopguard_core::{
    admission,
    admission::Hook,
    change::Keys,
    finding::{Loop, Transition},
    guard::Guard,
    policy::{Mode, Policy},
    time::Time,
};
use serde_json::Value;

use super::{
    controller::Controller,
    store::{Answer, Attempt},
};
use crate::store::{
    Spec, WriteLoop,
    resource::{Decision, Kind, Terms},
    retries::Failure,
    sync::{Done, Ledger, Task},
};

/// What the decider's watch tells it.
enum WatchEvent {
    Applied(Box<WriteLoop>),
    Deleted(String),
}

pub struct Replicas {
    pub guard: Guard,
    pub ledger: Ledger,
    /// What the watch has yet to bring, and when.
    unheard: VecDeque<(Time, WatchEvent)>,
    pub rows: BTreeMap<String, WriteLoop>,
    pub events: Vec<Event>,
    /// What the guard has logged.
    pub log: Vec<Transition>,
    /// Whether the API server is taking reports.
    pub connected: bool,
    pub api_writes: u64,
    /// How late the decider hears of a change to a row, give or take a tick.
    pub watch_lag: Duration,
    /// The share of writes for which the API server calls the validating hook twice.
    pub retried_admissions: f64,
    /// The share of writes that pass unseen, as when a call times out.
    pub unseen: f64,
    /// The most milliseconds that a review takes from its arrival to the tables, out of order.
    pub lateness: u64,
    pub reviews: u64,
    /// Rows whose every write fails, and how.
    pub failing: BTreeMap<String, Failure>,
    /// The answers to this many more writes are lost, although the writes are stored.
    pub lost_answers: u32,
    last_tick: Time,
    mode: Mode,
    policy: Policy,
    ticks: usize,
    rng: Rng,
}

impl Replicas {
    pub fn new(mode: Mode, policy: &str, mut rng: Rng) -> Self {
        let policy = Policy::parse(policy.as_bytes()).unwrap();
        let (unheard, rows, events, log) = Default::default();
        let (guard, ledger) = boot(&policy, mode, &rows, &mut rng);
        Self {
            guard,
            ledger,
            unheard,
            rows,
            events,
            log,
            connected: true,
            api_writes: 0,
            watch_lag: Duration::ZERO,
            retried_admissions: 0.0,
            unseen: 0.0,
            lateness: 0,
            reviews: 0,
            failing: BTreeMap::new(),
            lost_answers: 0,
            last_tick: Time::default(),
            mode,
            policy,
            ticks: 0,
            rng,
        }
    }

    /// A new decider takes over, with nothing but the rows.
    pub fn restart(&mut self, now: Time) {
        (self.guard, self.ledger) = boot(&self.policy, self.mode, &self.rows, &mut self.rng);
        self.unheard.clear();
        self.ledger.sync(&self.guard, now);
    }

    pub fn set_policy(&mut self, policy: &str) {
        self.policy = Policy::parse(policy.as_bytes()).unwrap();
        self.guard.set_policy(self.policy.clone());
    }

    /// Calls both hooks as the API server does.
    pub fn admit(&mut self, writer: &Controller, attempt: &mut Attempt, now: Time) -> Answer {
        if self.unseen > 0.0 && self.rng.f64() < self.unseen {
            return Answer::unseen();
        }
        let late = if self.lateness > 0 { self.rng.u64(..=self.lateness) } else { 0 };
        let now = Time::from_millis(now.millis() - late);
        let mut review = attempt.review(writer);
        if self.mode != Mode::Audit && !attempt.is_delete() {
            let answer = self.call(Hook::Mutate, &review, now);
            if answer.patched {
                attempt.patch(&response(&answer));
                review = attempt.review(writer);
            }
        }
        self.reviews += 1;
        let mut answer = Answer::from(self.call(Hook::Validate, &review, now));
        if answer.allowed
            && self.retried_admissions > 0.0
            && self.rng.f64() < self.retried_admissions
        {
            answer = self.call(Hook::Validate, &review, now).into();
        }
        answer
    }

    fn call(&self, hook: Hook, review: &[u8], now: Time) -> admission::Answer {
        admission::answer(hook, &self.guard, review, now, &String::new).unwrap()
    }

    /// A quarter of a second has passed.
    pub fn tick(&mut self, now: Time) {
        self.ticks += 1;
        self.last_tick = now;
        self.hear();
        self.log.extend(self.guard.tick(now));
        if self.ticks.is_multiple_of(4) {
            self.ledger.sync(&self.guard, now);
            if let Some(task) = self.ledger.next_task(now) {
                let mut done = self.serve(&task, now);
                if self.lost_answers > 0 && task.row().is_some() {
                    self.lost_answers -= 1;
                    done = Err(Failure::Unserved);
                }
                self.ledger.finished(task, done, now);
            }
        }
    }

    fn hear(&mut self) {
        let rows = self.ledger.rows();
        while let Some((_, event)) = self.unheard.pop_front_if(|(due, _)| *due <= self.last_tick) {
            match event {
                WatchEvent::Applied(row) => rows.applied(*row),
                WatchEvent::Deleted(name) => rows.deleted(&name),
            }
        }
    }

    fn serve(&mut self, task: &Task, now: Time) -> Done {
        self.api_writes += 1;
        let is_current = |row: &WriteLoop| {
            self.rows.get(&row.name_any()).and_then(ResourceExt::resource_version)
                == row.resource_version()
        };
        if let Some(failure) = task.row().and_then(|row| self.failing.get(&row.name_any())) {
            return Err(*failure);
        }
        match task {
            _ if !self.connected => Err(Failure::Unreachable),
            Task::Emit(event) => {
                self.events.push((**event).clone());
                Ok(None)
            }
            Task::Create(row) | Task::UpdateStatus { row, .. } if is_current(row) => {
                Ok(Some(self.put(row.clone(), now).into()))
            }
            Task::Delete(row) if is_current(row) => {
                self.remove(&row.name_any());
                Ok(None)
            }
            _ => Err(Failure::Outdated),
        }
    }

    pub fn put(&mut self, mut row: WriteLoop, now: Time) -> WriteLoop {
        let second = Time::from_millis(now.millis() / 1000 * 1000);
        row.metadata.creation_timestamp.get_or_insert(meta::Time(second.timestamp()));
        row.metadata.uid.get_or_insert_with(|| self.rng.u64(..).to_string());
        let old = self.rows.get(&row.name_any());
        let generation = old.and_then(|old| old.metadata.generation).unwrap_or(0);
        let is_new_spec = old.is_none_or(|old| old.spec != row.spec);
        row.metadata.generation = Some(if is_new_spec { generation + 1 } else { generation });
        row.metadata.resource_version = Some(self.rng.u64(..).to_string());
        self.announce(WatchEvent::Applied(row.clone().into()));
        self.rows.insert(row.name_any(), row.clone());
        row
    }

    pub fn remove(&mut self, name: &str) {
        self.rows.remove(name);
        self.announce(WatchEvent::Deleted(name.into()));
    }

    fn announce(&mut self, event: WatchEvent) {
        self.unheard.push_back((self.last_tick + self.watch_lag, event));
        self.hear();
    }

    /// Stores a row that someone else has written.
    pub fn put_json(&mut self, row: Value, now: Time) {
        self.put(serde_json::from_value::<DeserializeGuard<WriteLoop>>(row).unwrap().into(), now);
    }

    /// Writes the spec of the only loop, as an operator would with kubectl.
    pub fn steer(&mut self, spec: Spec, now: Time) {
        let row = self.rows[&self.only_loop().name].clone();
        self.put(WriteLoop { spec, ..row }, now);
    }

    /// Does what `loopguard keep` does to the only loop, or without a keeper `loopguard allow`.
    pub fn decide(&mut self, keeper: Option<&str>, until: Option<Time>, now: Time) {
        let kind = if keeper.is_some() { Kind::Keep } else { Kind::Allow };
        let terms = Terms { at: Some(now), until, ..Terms::default() };
        let scope = Some(self.only_loop().scope());
        let decision = Decision { scope, ..Decision::new(kind, keeper.map(Into::into), terms) };
        self.steer(Spec { decisions: vec![decision], ..Spec::default() }, now);
        self.ledger.sync(&self.guard, now);
    }

    /// What `status` lists.
    pub fn loops(&self) -> Vec<&Loop> {
        self.rows.values().filter_map(WriteLoop::summary).collect()
    }

    #[track_caller]
    pub fn only_loop(&self) -> &Loop {
        let loops = self.loops();
        assert_eq!(
            loops.len(),
            1,
            "{:#?}",
            loops.iter().map(|found| (found.headline(), found.state)).collect::<Vec<_>>()
        );
        loops[0]
    }
}

fn boot(
    policy: &Policy,
    mode: Mode,
    rows: &BTreeMap<String, WriteLoop>,
    rng: &mut Rng,
) -> (Guard, Ledger) {
    let mut ledger = Ledger::new("decider");
    ledger.rows().listed(rows.values().cloned());
    (Guard::with_keys(policy.clone(), mode, Keys::seeded(rng.u64(..))), ledger)
}

fn response(answer: &admission::Answer) -> Value {
    serde_json::from_slice::<Value>(&answer.body).unwrap()["response"].take()
}
