//! A controller with client-go's work queue and request rate.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    ops::Range,
    time::Duration,
};

use loopguard_core::time::{SECOND, Time};
use testbed::Edit;

const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1000);

/// All of a queue's retries share a bucket of 100, which refills at 10 a second.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_BURST: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Trigger {
    /// This long after each change.
    Watch(Duration),
    Every(Duration),
}

/// What a controller does when the guard rejects its write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnError {
    /// It backs off, as client-go does.
    Retry,
    /// Its reconcile covers all objects. It stops at this one, and backs off as a whole.
    StopReconcile,
    /// Its pod exits, and another takes its place ten seconds later.
    Exit,
    /// It deletes the object and creates it again.
    Recreate,
}

#[derive(Clone)]
pub struct Controller {
    pub user: String,
    pub pod: Option<&'static str>,
    pub manager: String,
    /// Empty if it writes to the object itself.
    pub subresource: &'static str,
    pub edit: Edit,
    pub objects: Range<usize>,
    pub trigger: Trigger,
    /// Between two requests.
    pub interval: Duration,
    /// Retries of one object before it waits for its next trigger.
    pub retries: u32,
    pub on_error: OnError,
    pub writes_anyway: bool,
    pub dry_run: bool,
    /// It sends a dry run before each write, and gives up if that is rejected, as Flux does.
    pub tries_first: bool,
    /// Another webhook denies its writes, after the guard has seen them.
    pub denied_later: bool,
}

impl Controller {
    /// A service account that answers each change of object 0, at 20 requests a second.
    pub fn new(account: &str, edit: Edit) -> Self {
        let namespace = if account.contains(':') { "" } else { "ops:" };
        Self {
            user: format!("system:serviceaccount:{namespace}{account}"),
            pod: None,
            manager: account.into(),
            subresource: "",
            edit,
            objects: 0..1,
            trigger: Trigger::Watch(Duration::from_millis(10)),
            interval: Duration::from_millis(50),
            retries: u32::MAX,
            writes_anyway: false,
            on_error: OnError::Retry,
            dry_run: false,
            tries_first: false,
            denied_later: false,
        }
    }

    /// For writes by hand.
    pub fn account(name: &str) -> Self {
        Self::new(name, Edit::nothing())
    }

    pub fn person(name: &str) -> Self {
        Self { user: name.into(), ..Self::account("kubectl") }
    }

    pub fn on(self, objects: &Range<usize>) -> Self {
        Self { objects: objects.clone(), ..self }
    }

    pub fn after(self, millis: u64) -> Self {
        Self { trigger: Trigger::Watch(Duration::from_millis(millis)), ..self }
    }

    pub fn every(self, millis: u64) -> Self {
        Self { trigger: Trigger::Every(Duration::from_millis(millis)), ..self }
    }

    pub fn per_second(self, requests: u32) -> Self {
        Self { interval: SECOND / requests, ..self }
    }

    pub fn pod(self, pod: &'static str) -> Self {
        Self { pod: Some(pod), ..self }
    }

    pub fn through(self, subresource: &'static str) -> Self {
        Self { subresource, ..self }
    }

    pub fn manager(self, manager: &str) -> Self {
        Self { manager: manager.into(), ..self }
    }
}

pub struct Running {
    pub spec: Controller,
    pub not_before: Time,
    queue: VecDeque<usize>,
    queued: HashSet<usize>,
    failures: HashMap<usize, u32>,
    retries: HashMap<usize, Time>,
    retries_paid_until: Time,
    busy: bool,
}

impl Running {
    pub fn new(spec: Controller) -> Self {
        Self {
            spec,
            not_before: Time::default(),
            queue: VecDeque::new(),
            queued: HashSet::new(),
            failures: HashMap::new(),
            retries: HashMap::new(),
            retries_paid_until: Time::default(),
            busy: false,
        }
    }

    /// Says when the worker starts, if it was idle.
    pub fn enqueue(&mut self, object: usize, now: Time) -> Option<Time> {
        if self.queued.insert(object) {
            self.queue.push_back(object);
        }
        (!std::mem::replace(&mut self.busy, true)).then(|| self.not_before.max(now))
    }

    pub fn next(&mut self) -> Option<usize> {
        if self.spec.objects.is_empty() {
            (self.queue, self.queued) = Default::default();
        }
        let object = self.queue.pop_front().inspect(|object| _ = self.queued.remove(object));
        self.busy = object.is_some();
        object
    }

    pub fn forget(&mut self, object: usize) {
        self.failures.remove(&object);
    }

    /// When to try again. As in client-go, an object waits once, for the earlier of two times.
    pub fn back_off(&mut self, object: usize, now: Time) -> Option<Time> {
        let failures = self.failures.entry(object).or_default();
        if *failures >= self.spec.retries {
            self.forget(object);
            return None;
        }
        let own = FIRST_BACKOFF.saturating_mul(1 << (*failures).min(20)).min(LONGEST_BACKOFF);
        *failures += 1;
        self.retries_paid_until = self.retries_paid_until.max(now) + RETRY_INTERVAL;
        let due = now + own.max(self.retries_paid_until.since(now).saturating_sub(RETRY_BURST));
        let earliest = self.retries.entry(object).or_insert(due);
        *earliest = due.min(*earliest);
        Some(due)
    }

    pub fn retry_is_due(&mut self, object: usize, now: Time) -> bool {
        self.retries.get(&object) == Some(&now) && self.retries.remove(&object).is_some()
    }

    /// Puts off all work until `time`, and then starts with `object`.
    pub fn put_off(&mut self, object: usize, time: Time) {
        self.not_before = self.not_before.max(time);
        self.queue.push_front(object);
    }
}
