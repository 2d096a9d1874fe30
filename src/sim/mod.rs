//! A cluster on a virtual clock, which drives the real admission and reporting code.
//!
//! Time jumps from one event to the next, and all chance comes from one seed.

mod controller;
mod forms;
mod managers;
mod replicas;
mod store;
mod tests;

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
    ops::Range,
    time::Duration,
};

use fastrand::Rng;
use loopguard_core::{
    policy::Mode,
    time::{SECOND, Time},
};
use testbed::{Edit, Moment};

use self::{
    controller::{Controller, OnError, Running, Trigger},
    forms::Form,
    replicas::Replicas,
    store::{Answer, Attempt, Store},
};

const START: Time = Time::from_millis(1_740_823_200_000);

/// From admission to etcd. Another write can win the version meanwhile.
const COMMIT: Duration = Duration::from_millis(3);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Tick,
    Resync(usize),
    Enqueue { controller: usize, object: usize },
    Retry { controller: usize, object: usize },
    Work(usize),
    Commit(usize),
}

/// One controller's writes over some span.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Count {
    stored: u32,
    refused: u32,
    would_refuse: u32,
    requests: u32,
    deletes: u32,
}

/// Each controller's count, in the order in which they were started.
#[derive(Clone, Debug, Default, PartialEq)]
struct Tally(Vec<Count>);

impl Tally {
    fn stored(&self) -> u32 {
        self.0.iter().map(|count| count.stored).sum()
    }

    fn refused(&self) -> u32 {
        self.0.iter().map(|count| count.refused).sum()
    }

    fn requests(&self) -> u32 {
        self.0.iter().map(|count| count.requests).sum()
    }

    /// The controllers that were rejected.
    fn losers(&self) -> Vec<usize> {
        (0..self.0.len()).filter(|&index| self.0[index].refused > 0).collect()
    }
}

struct Sim {
    now: Time,
    rng: Rng,
    events: BinaryHeap<Reverse<(Time, Event)>>,
    store: Store,
    replicas: Replicas,
    controllers: Vec<Running>,
    /// Each controller's write between admission and etcd.
    in_flight: HashMap<usize, Attempt>,
    tally: Tally,
    /// The controllers' writes at Metadata level, if a test asks for them.
    audit_log: Option<String>,
    /// The reviews so far, when a test last checked that there were some.
    checked_reviews: u64,
}

impl Sim {
    fn new(seed: u64, mode: Mode, policy: &str) -> Self {
        let mut rng = Rng::with_seed(seed);
        let now = START + Duration::from_millis(rng.u64(..3_600_000));
        Self {
            now,
            events: [Reverse((now, Event::Tick))].into(),
            store: Store::new(rng.fork()),
            replicas: Replicas::new(mode, policy, rng.fork()),
            controllers: Vec::new(),
            in_flight: HashMap::new(),
            tally: Tally::default(),
            audit_log: None,
            checked_reviews: 0,
            rng,
        }
    }

    /// Adds objects that were there before the guard, each in a namespace of its own.
    fn objects(&mut self, count: usize, form: Form, content: &Edit) -> Range<usize> {
        let first = self.store.len();
        for _ in 0..count {
            let moment = self.moment();
            self.store.seed(form, content, moment);
        }
        first..first + count
    }

    /// Starts a controller, and gives its place in each [`Tally`].
    fn start(&mut self, controller: Controller) -> usize {
        let index = self.controllers.len();
        self.controllers.push(Running::new(controller));
        self.tally.0.push(Count::default());
        let offset = Duration::from_millis(self.rng.u64(..50));
        self.after(offset, Event::Resync(index));
        index
    }

    fn replace(&mut self, index: usize, controller: Controller) {
        self.controllers[index].spec = controller;
        self.after(Duration::ZERO, Event::Resync(index));
    }

    fn stop(&mut self, controller: usize) {
        self.controllers[controller].spec.objects = 0..0;
    }

    /// Lets time pass, and says what each controller did in it.
    fn run(&mut self, span: Duration) -> Tally {
        self.run_until(span, |_| false)
    }

    /// Like `run`, but stops at the first event after which `done` holds.
    fn run_until(&mut self, span: Duration, done: impl Fn(&Self) -> bool) -> Tally {
        let mut end = self.now + span;
        self.tally.0.fill(Count::default());
        while let Some(&Reverse((time, event))) = self.events.peek().filter(|next| next.0.0 <= end)
        {
            self.events.pop();
            self.now = time;
            self.handle(event);
            if done(self) {
                end = time;
                break;
            }
        }
        self.now = end;
        self.tally.clone()
    }

    /// One write by hand, stored at once if it is admitted. A missing object is created.
    fn write(&mut self, writer: &Controller, object: usize, edit: &Edit) -> Answer {
        let moment = self.moment();
        let attempt = self.store.attempt(writer, object, edit, moment);
        self.send(writer, attempt)
    }

    fn delete(&mut self, writer: &Controller, object: usize) -> Answer {
        let attempt = self.store.deletion(object);
        self.send(writer, attempt)
    }

    fn send(&mut self, writer: &Controller, mut attempt: Attempt) -> Answer {
        let answer = self.replicas.admit(writer, &mut attempt, self.now);
        if answer.allowed && !writer.dry_run {
            self.commit(attempt, None);
        }
        answer
    }

    /// Stores a write of the controller `writer`, and wakes those that watch its object.
    fn commit(&mut self, attempt: Attempt, writer: Option<usize>) -> bool {
        let object = attempt.object;
        let stored = self.store.commit(attempt);
        for controller in (0..self.controllers.len()).filter(|_| stored) {
            let spec = &self.controllers[controller].spec;
            let Trigger::Watch(delay) = spec.trigger else { continue };
            if !spec.objects.contains(&object) {
                continue;
            }
            // A controller that is content with its own write must not answer the next one early.
            if writer != Some(controller) || !self.is_content(controller, object) {
                let delay = self.jitter(delay);
                self.after(delay, Event::Enqueue { controller, object });
            }
        }
        stored
    }

    fn is_content(&mut self, controller: usize, object: usize) -> bool {
        let moment = self.moment();
        let spec = &self.controllers[controller].spec;
        let stored = self.store.get(object);
        let mut wanted = stored.clone();
        spec.edit.apply(&mut wanted, moment);
        wanted == *stored && !spec.writes_anyway
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Tick => {
                self.replicas.tick(self.now);
                self.after(SECOND / 4, Event::Tick);
            }
            Event::Resync(controller) => {
                let Controller { objects, trigger, .. } = self.controllers[controller].spec.clone();
                let mut objects: Vec<_> = objects.collect();
                self.rng.shuffle(&mut objects);
                objects.into_iter().for_each(|object| self.enqueue(controller, object));
                if let Trigger::Every(period) = trigger {
                    let period = self.jitter(period);
                    self.after(period, event);
                }
            }
            Event::Enqueue { controller, object } => self.enqueue(controller, object),
            Event::Retry { controller, object } => {
                if self.controllers[controller].retry_is_due(object, self.now) {
                    self.enqueue(controller, object);
                }
            }
            Event::Work(controller) => self.work(controller),
            Event::Commit(controller) => self.finish(controller),
        }
    }

    fn enqueue(&mut self, controller: usize, object: usize) {
        if let Some(start) = self.controllers[controller].enqueue(object, self.now) {
            self.events.push(Reverse((start, Event::Work(controller))));
        }
    }

    /// Takes objects off a controller's queue until one needs a write, and sends that.
    fn work(&mut self, index: usize) {
        while let Some(object) = self.controllers[index].next() {
            let moment = self.moment();
            let spec = &self.controllers[index].spec;
            let mut attempt = self.store.attempt(spec, object, &spec.edit, moment);
            if attempt.changes_nothing() && !spec.writes_anyway {
                self.controllers[index].forget(object);
                continue;
            }
            let interval = spec.interval;
            let asker = spec.tries_first.then(|| Controller { dry_run: true, ..spec.clone() });
            let tried = asker.map(|asker| self.replicas.admit(&asker, &mut attempt, self.now));
            let answer = match tried {
                Some(answer) if !answer.allowed => answer,
                _ => self.replicas.admit(spec, &mut attempt, self.now),
            };
            self.controllers[index].not_before = self.now + self.jitter(interval);
            let count = &mut self.tally.0[index];
            count.requests += 1;
            count.refused += u32::from(!answer.allowed);
            count.would_refuse += u32::from(answer.would_refuse);
            if answer.allowed && !self.controllers[index].spec.denied_later {
                self.in_flight.insert(index, attempt);
                return self.after(COMMIT, Event::Commit(index));
            }
            self.on_error(index, object, &answer);
            return self.resume(index);
        }
    }

    fn on_error(&mut self, index: usize, object: usize, answer: &Answer) {
        let controller = &mut self.controllers[index];
        match controller.spec.on_error {
            // With Retry-After the worker sleeps, and then sends the same write.
            _ if answer.retry_after => controller.put_off(object, self.now + SECOND),
            OnError::Retry => self.retry(index, object),
            OnError::StopReconcile => {
                let due = controller.back_off(object, self.now);
                controller.put_off(object, due.unwrap_or(self.now));
            }
            OnError::Exit => {
                controller.spec.pod = Some(format!("pod-{}", self.rng.u32(..)).leak());
                controller.put_off(object, self.now + SECOND * 10);
            }
            OnError::Recreate => {
                let writer = controller.spec.clone();
                self.tally.0[index].deletes += 1;
                self.delete(&writer, object);
                self.write(&writer, object, &writer.edit);
            }
        }
    }

    fn finish(&mut self, index: usize) {
        let attempt = self.in_flight.remove(&index).expect("a write is in flight");
        let object = attempt.object;
        let conflicts = self.store.has_moved_on(&attempt);
        if let Some(log) = &mut self.audit_log {
            *log += &attempt.audit_event(
                &self.controllers[index].spec,
                if conflicts { 409 } else { 200 },
                self.now,
            );
        }
        if conflicts {
            self.retry(index, object);
        } else {
            self.controllers[index].forget(object);
            let is_real = !self.controllers[index].spec.dry_run;
            self.tally.0[index].stored += u32::from(is_real && self.commit(attempt, Some(index)));
        }
        self.resume(index);
    }

    fn retry(&mut self, controller: usize, object: usize) {
        if let Some(due) = self.controllers[controller].back_off(object, self.now) {
            self.events.push(Reverse((due, Event::Retry { controller, object })));
        }
    }

    fn resume(&mut self, index: usize) {
        self.events
            .push(Reverse((self.controllers[index].not_before.max(self.now), Event::Work(index))));
    }

    fn after(&mut self, span: Duration, event: Event) {
        self.events.push(Reverse((self.now + span, event)));
    }

    /// Up to a fifth shorter or longer.
    fn jitter(&mut self, span: Duration) -> Duration {
        span.mul_f64(0.8 + 0.4 * self.rng.f64())
    }

    fn moment(&mut self) -> Moment {
        Moment { time: self.now.timestamp(), random: self.rng.u64(..) }
    }
}
