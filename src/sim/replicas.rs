//! The leader: one guard with its store, and the WriteLoops that outlive both.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use fastrand::Rng;
use k8s_openapi::{api::events::v1::Event, apimachinery::pkg::apis::meta::v1 as meta};
use kube::{ResourceExt, core::DeserializeGuard};
use loopguard_core::{
    admission::{self, Hook},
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
    resource::{Decision, DecisionKind, Terms},
    retries::Failure,
    sync::{Done, Store, Task},
};

/// What the leader's watch tells it.
enum WatchEvent {
    Applied(Box<WriteLoop>),
    Deleted(String),
}

pub struct Replicas {
    pub guard: Guard,
    pub store: Store,
    /// What the watch has yet to bring, and when.
    unheard: VecDeque<(Time, WatchEvent)>,
    pub write_loops: BTreeMap<String, WriteLoop>,
    pub events: Vec<Event>,
    /// What the guard has logged.
    pub log: Vec<Transition>,
    /// Whether the API server is taking reports.
    pub connected: bool,
    pub api_writes: u64,
    /// How late the leader hears of a change to a WriteLoop, give or take a tick.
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
        let (unheard, write_loops, events, log) = Default::default();
        let (guard, store) = boot(&policy, mode, &write_loops, &mut rng);
        Self {
            guard,
            store,
            unheard,
            write_loops,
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

    /// A new leader takes over, with nothing but the WriteLoops.
    pub fn restart(&mut self, now: Time) {
        (self.guard, self.store) = boot(&self.policy, self.mode, &self.write_loops, &mut self.rng);
        self.unheard.clear();
        self.store.sync(&self.guard, now);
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
            self.store.sync(&self.guard, now);
            if let Some(task) = self.store.next_task(now) {
                let mut done = self.serve(&task, now);
                if self.lost_answers > 0 && task.write_loop().is_some() {
                    self.lost_answers -= 1;
                    done = Err(Failure::Unserved);
                }
                self.store.finished(task, done, now);
            }
        }
    }

    fn hear(&mut self) {
        let write_loops = self.store.write_loops();
        while let Some((_, event)) = self.unheard.pop_front_if(|(due, _)| *due <= self.last_tick) {
            match event {
                WatchEvent::Applied(write_loop) => write_loops.applied(*write_loop),
                WatchEvent::Deleted(name) => write_loops.deleted(&name),
            }
        }
    }

    fn serve(&mut self, task: &Task, now: Time) -> Done {
        self.api_writes += 1;
        let is_current = |write_loop: &WriteLoop| {
            self.write_loops.get(&write_loop.name_any()).and_then(ResourceExt::resource_version)
                == write_loop.resource_version()
        };
        if let Some(failure) =
            task.write_loop().and_then(|write_loop| self.failing.get(&write_loop.name_any()))
        {
            return Err(*failure);
        }
        match task {
            _ if !self.connected => Err(Failure::Unreachable),
            Task::Emit(event) => {
                self.events.push((**event).clone());
                Ok(None)
            }
            Task::Create(write_loop) | Task::UpdateStatus { write_loop, .. }
                if is_current(write_loop) =>
            {
                Ok(Some(self.put(write_loop.clone(), now).into()))
            }
            Task::Delete(write_loop) if is_current(write_loop) => {
                self.remove(&write_loop.name_any());
                Ok(None)
            }
            _ => Err(Failure::Outdated),
        }
    }

    pub fn put(&mut self, mut write_loop: WriteLoop, now: Time) -> WriteLoop {
        let second = Time::from_millis(now.millis() / 1000 * 1000);
        write_loop.metadata.creation_timestamp.get_or_insert(meta::Time(second.timestamp()));
        write_loop.metadata.uid.get_or_insert_with(|| self.rng.u64(..).to_string());
        let old = self.write_loops.get(&write_loop.name_any());
        let generation = old.and_then(|old| old.metadata.generation).unwrap_or(0);
        let is_new_spec = old.is_none_or(|old| old.spec != write_loop.spec);
        write_loop.metadata.generation =
            Some(if is_new_spec { generation + 1 } else { generation });
        write_loop.metadata.resource_version = Some(self.rng.u64(..).to_string());
        self.announce(WatchEvent::Applied(write_loop.clone().into()));
        self.write_loops.insert(write_loop.name_any(), write_loop.clone());
        write_loop
    }

    pub fn remove(&mut self, name: &str) {
        self.write_loops.remove(name);
        self.announce(WatchEvent::Deleted(name.into()));
    }

    fn announce(&mut self, event: WatchEvent) {
        self.unheard.push_back((self.last_tick + self.watch_lag, event));
        self.hear();
    }

    /// Stores a WriteLoop that someone else has written.
    pub fn put_json(&mut self, write_loop: Value, now: Time) {
        self.put(
            serde_json::from_value::<DeserializeGuard<WriteLoop>>(write_loop).unwrap().into(),
            now,
        );
    }

    /// Writes the spec of the only loop, as an operator would with kubectl.
    pub fn steer(&mut self, spec: Spec, now: Time) {
        let write_loop = self.write_loops[&self.only_loop().name].clone();
        self.put(WriteLoop { spec, ..write_loop }, now);
    }

    /// Does what `loopguard keep` does to the only loop, or without a keeper `loopguard allow`.
    pub fn decide(&mut self, keeper: Option<&str>, until: Option<Time>, now: Time) {
        let kind = if keeper.is_some() { DecisionKind::Keep } else { DecisionKind::Allow };
        let terms = Terms { at: Some(now), until, ..Terms::default() };
        let scope = Some(self.only_loop().scope());
        let decision = Decision { scope, ..Decision::new(kind, keeper.map(Into::into), terms) };
        self.steer(Spec { decisions: vec![decision], ..Spec::default() }, now);
        self.store.sync(&self.guard, now);
    }

    /// What `status` lists.
    pub fn loops(&self) -> Vec<&Loop> {
        self.write_loops.values().filter_map(WriteLoop::summary).collect()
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
    write_loops: &BTreeMap<String, WriteLoop>,
    rng: &mut Rng,
) -> (Guard, Store) {
    let mut store = Store::new("decider");
    store.write_loops().listed(write_loops.values().cloned());
    (Guard::with_keys(policy.clone(), mode, Keys::seeded(rng.u64(..))), store)
}

fn response(answer: &admission::Answer) -> Value {
    serde_json::from_slice::<Value>(&answer.body).unwrap()["response"].take()
}
