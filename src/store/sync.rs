//! The leader's copy of the WriteLoops, and the next thing to write.
//!
//! There is no I/O here, so the simulator runs the same code as `serve`. Only Events wait in a
//! queue. Every other write is worked out afresh from what the guard sees and the WriteLoops lack,
//! so an outage leaves nothing to replay.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use itertools::Itertools;
use k8s_openapi::api::events::v1::Event;
use kube::ResourceExt;
use loopguard_core::{
    enforce::Spared,
    finding::{Loop, State, StoredLoop},
    guard::Guard,
    policy::DecisionRule,
    time::{MINUTE, SECOND, Time},
};

use super::{
    events::{self, Lane, Outbox},
    record::LoopRecord,
    resource::{PAUSED, Spec, WriteLoop},
    retries::{Failure, Retries},
};

/// The limit on WriteLoops. Those with a decision do not count, since the guard may not delete
/// them.
pub const MAX_WRITE_LOOPS: usize = 200;
const KEPT: Duration = MINUTE.saturating_mul(30 * 24 * 60);

/// A young loop is refreshed more often, while someone is likely to be watching it.
const REFRESH: [Duration; 2] = [SECOND.saturating_mul(3), SECOND.saturating_mul(30)];
const LEAST_LIFETIME: Duration = SECOND.saturating_mul(90);

pub enum Task {
    Create(WriteLoop),
    UpdateStatus { write_loop: WriteLoop, events: Vec<Event> },
    Delete(WriteLoop),
    Emit(Box<Event>),
}

impl Task {
    pub fn write_loop(&self) -> Option<&WriteLoop> {
        match self {
            Self::Create(write_loop)
            | Self::UpdateStatus { write_loop, .. }
            | Self::Delete(write_loop) => Some(write_loop),
            Self::Emit(_) => None,
        }
    }
}

/// What became of a task: the WriteLoop as it was stored, if the task wrote one.
pub type Done = Result<Option<Box<WriteLoop>>, Failure>;

/// Most urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// A command is waiting to hear that its decision is in force.
    Confirm,
    Introduce,
    Change,
    Create,
    Expiring,
    Event,
    Tidy,
    Refresh,
}

#[derive(Default)]
pub struct Store {
    replica: String,
    write_loops: WriteLoops,
    /// By the name of the WriteLoop that each has, or should have.
    records: BTreeMap<String, LoopRecord>,
    /// The loops that have no WriteLoop, the worst first.
    unstored: Vec<Loop>,
    retries: Retries,
    events: Outbox,
    /// The last write was of a change or a confirmation, so other work has the next turn.
    last_was_a_change: bool,
    /// The loops that found no room, and when each was last counted as dropped.
    left_out: BTreeMap<String, Time>,
    /// The loops that the guard has had no room to follow.
    unfollowed: u64,
    /// Loops that got no WriteLoop, and Events that were not sent.
    pub dropped: u64,
    pub last_dropped: Option<Time>,
}

impl Store {
    /// A store and its guard start together, when `replica` becomes the leader.
    pub fn new(replica: &str) -> Self {
        Self { replica: replica.into(), ..Self::default() }
    }

    /// The copy of the WriteLoops, for the watch to keep current.
    pub fn write_loops(&mut self) -> &mut WriteLoops {
        &mut self.write_loops
    }

    /// The watch has started anew, so what made writes fail may be over.
    pub fn reconnected(&mut self) {
        self.retries.end_waits();
    }

    /// Whether some WriteLoop needs a write that keeps failing.
    pub fn is_failing(&self) -> bool {
        self.retries.is_failing()
    }

    /// Matches the guard's findings to WriteLoops, and tells the guard what the WriteLoops say.
    pub fn sync(&mut self, guard: &Guard, now: Time) {
        if !self.write_loops.is_listed() {
            return;
        }
        let mut known = self.for_guard(now);
        let mut runs = BTreeMap::<_, Vec<_>>::new();
        let entries = guard.entries(now);
        let active = entries.iter().filter(|found| found.is_active());
        let running: BTreeSet<_> = active.map(|found| found.name.clone()).collect();
        for found in entries {
            let name = self.write_loop_of(&found, &mut known, &running);
            self.records.entry(name.clone()).or_default();
            runs.entry(name).or_default().push(found);
        }
        guard.adopt(known, now);

        self.unstored.clear();
        self.records.retain(|name, record| {
            let write_loop = self.write_loops.get(name);
            let stored = write_loop.and_then(WriteLoop::summary);
            record.update(name, stored, runs.remove(name).unwrap_or_default());
            if write_loop.is_none() && record.has_runs() && !record.is_settled() {
                self.unstored.push(record.summary().clone());
            }
            write_loop.is_some() || record.has_runs()
        });
        self.left_out.retain(|_, counted| now.since(*counted) < events::REMINDER);
        let unfollowed = guard.stats(now).unfollowed;
        self.on_dropped(unfollowed - self.unfollowed, now);
        self.unfollowed = unfollowed;
        self.unstored.sort_by_key(|found| Reverse(found.severity()));
        let is_paused = self.write_loops.get(PAUSED).is_some_and(|it| it.pauses(now));
        guard.set_decisions(self.decision_rules(now), is_paused);
    }

    /// The decisions in force, the latest first. One that was made with kubectl has no time, and
    /// goes before the others.
    fn decision_rules(&self, now: Time) -> Vec<DecisionRule> {
        let mut rules = Vec::new();
        for (name, write_loop) in self.write_loops.loops() {
            let seen = self.records.get(name).filter(|record| record.has_runs());
            for decision in write_loop.decisions(now) {
                let rule = write_loop.rule(&decision, seen.map(LoopRecord::summary));
                rules.extend(rule.map(|rule| (decision.terms.at.map(Reverse), rule)));
            }
        }
        rules.sort_by_key(|(made, _)| *made);
        rules.into_iter().map(|(_, rule)| rule).collect()
    }

    /// The WriteLoops as the guard takes them. Of two that fit one loop, one with a decision comes
    /// first.
    fn for_guard(&self, now: Time) -> Vec<StoredLoop> {
        let all = self
            .write_loops
            .loops()
            .filter(|(_, it)| it.summary().is_some() || it.has_a_decision(now));
        let all =
            all.sorted_by_cached_key(|(name, it)| (!it.has_a_decision(now), it.created(), *name));
        // A WriteLoop with no status has only its name to say which loop its `spec` is for.
        let blank = || Loop { state: State::Ended, ..Loop::default() };
        let told = |(name, write_loop): (&String, &WriteLoop)| StoredLoop {
            summary: Loop {
                name: name.clone(),
                ..write_loop.summary().cloned().unwrap_or_else(blank)
            },
            aliases: Vec::new(),
            decision: write_loop.decided(now),
            fresh: write_loop.is_fresh(now),
            is_inherited: !self.records.get(name).is_some_and(LoopRecord::is_written),
        };
        all.map(told).collect()
    }

    /// The name of the WriteLoop that `found` belongs in. A loop that has come back, or that a new
    /// leader has found, may have named itself after other writers or fields than its WriteLoop.
    /// It does not join a loop that is `running` under a decision, which may not cover it.
    fn write_loop_of(
        &self,
        found: &Loop,
        known: &mut [StoredLoop],
        running: &BTreeSet<String>,
    ) -> String {
        let has_its_own = self.write_loops.get(&found.name).is_some()
            || self.records.contains_key(&found.name)
            || known.iter().any(|it| it.summary.name == found.name);
        let mut free = known
            .iter_mut()
            .filter(|it| it.decision.is_none() || !running.contains(&it.summary.name));
        if !has_its_own && let Some(write_loop) = free.find(|it| it.summary.is_same_as(found)) {
            if found.is_active() {
                write_loop.aliases.push(found.name.clone());
            }
            return write_loop.summary.name.clone();
        }
        found.name.clone()
    }

    /// The most urgent write. Call it after `sync`, and at most once a second.
    pub fn next_task(&mut self, now: Time) -> Option<Task> {
        if !self.write_loops.is_listed() {
            return None;
        }
        let upkeep = self.write_loops.loops().filter_map(|(name, it)| self.upkeep(name, it, now));
        let pause =
            self.write_loops.get(PAUSED).and_then(|write_loop| match write_loop.pauses(now) {
                true => confirmation(write_loop, now),
                false => Some((Urgency::Tidy, now, Task::Delete(write_loop.clone()))),
            });
        let mut tasks: Vec<_> = upkeep.chain(pause).collect();
        self.forget_needless_retries(tasks.iter().map(|(.., task)| task));
        tasks.retain(|(.., task)| {
            task.write_loop().is_none_or(|it| self.retries.is_due(&it.name_any(), now))
        });
        tasks.extend(self.creation(now).map(|task| (Urgency::Create, now, task)));
        for (lane, urgency) in [(Lane::First, Urgency::Event), (Lane::Further, Urgency::Refresh)] {
            let task = self.events.next(lane).map(|event| Task::Emit(event.clone().into()));
            tasks.extend(task.map(|task| (urgency, self.events.last_sent(), task)));
        }
        // Changes and confirmations, however many, leave every second write to other work.
        let rank = |urgency| match urgency {
            Urgency::Confirm | Urgency::Change if self.last_was_a_change => Urgency::Refresh,
            other => other,
        };
        let next = tasks.into_iter().min_by_key(|(urgency, since, _)| (rank(*urgency), *since));
        self.last_was_a_change = matches!(next, Some((Urgency::Confirm | Urgency::Change, ..)));
        let (.., task) = next?;
        if let Task::UpdateStatus { write_loop, .. } = &task
            && let Some(record) = self.records.get_mut(&write_loop.name_any())
        {
            record.on_sent();
        }
        Some(task)
    }

    /// The writes that bring every WriteLoop's totals up to date, for the next leader to go on
    /// from.
    pub fn last_tasks(&self, now: Time) -> Vec<Task> {
        let write_loops = self.write_loops.loops().filter(|(_, it)| !it.has_unreadable_spec());
        let behind = write_loops.filter_map(|(name, write_loop)| {
            let next = self.records.get(name)?.summary();
            let is_behind = write_loop.summary().is_none_or(|stored| stored.totals != next.totals);
            is_behind.then(|| self.update(write_loop, next.clone(), now))
        });
        behind.collect()
    }

    /// A write that is no longer needed is no longer failing.
    fn forget_needless_retries<'t>(&mut self, tasks: impl Iterator<Item = &'t Task>) {
        let mut needed: BTreeSet<_> =
            tasks.filter_map(Task::write_loop).map(ResourceExt::name_any).collect();
        needed.extend(self.unstored.iter().map(|found| found.name.clone()));
        // Any WriteLoop may have to make room.
        if self.write_loops.loops().count() + self.unstored.len() > MAX_WRITE_LOOPS {
            needed.extend(self.write_loops.loops().map(|(name, _)| name.clone()));
        }
        self.retries.retain(|name| needed.contains(name));
    }

    /// A WriteLoop for the worst loop that has none, or room for one.
    fn creation(&mut self, now: Time) -> Option<Task> {
        let undecided = || self.write_loops.loops().filter(|(_, it)| !it.has_a_decision(now));
        let write_loops = undecided().count();
        let wanted = self.unstored.iter().find(|found| self.retries.is_due(&found.name, now));
        if write_loops < MAX_WRITE_LOOPS {
            return wanted.map(|found| Task::Create(WriteLoop::new(&found.name, Spec::default())));
        }
        let removable = undecided().filter(|(name, _)| self.retries.is_due(name, now));
        let least = removable.filter_map(|(_, it)| Some((it.finding(now)?, it)));
        let least = least.min_by_key(|(found, _)| {
            (found.is_active().then(|| found.severity()), found.last_seen)
        });
        // An active WriteLoop yields only to a far worse loop, or two would take turns for ever.
        let yields = |old: &Loop, new: &Loop| match (old.is_active(), new.is_active()) {
            (false, _) => new.is_active() || old.last_seen < new.last_seen,
            (true, active) => {
                let is_far_worse = new.rates.writes_per_minute > 2.0 * old.pressure() + 60.0;
                active
                    && new.severity() > old.severity()
                    && (is_far_worse || new.held_since.is_some() != old.held_since.is_some())
            }
        };
        if let Some((old, write_loop)) = least
            && (write_loops > MAX_WRITE_LOOPS || wanted.is_some_and(|new| yields(&old, new)))
        {
            return Some(Task::Delete(write_loop.clone()));
        }
        let before = self.left_out.len();
        for found in &self.unstored {
            self.left_out.entry(found.name.clone()).or_insert(now);
        }
        self.on_dropped((self.left_out.len() - before) as u64, now);
        None
    }

    fn on_dropped(&mut self, count: u64, now: Time) {
        self.dropped += count;
        if count > 0 {
            self.last_dropped = Some(now);
        }
    }

    /// What one WriteLoop needs, how badly, and since when.
    fn upkeep(
        &self,
        name: &str,
        write_loop: &WriteLoop,
        now: Time,
    ) -> Option<(Urgency, Time, Task)> {
        if write_loop.has_unreadable_spec() {
            return None;
        }
        let stored = write_loop.summary();
        let age = now.since(write_loop.updated());
        let write = |urgency, summary: &Loop| {
            Some((urgency, write_loop.updated(), self.update(write_loop, summary.clone(), now)))
        };
        match (self.records.get(name).map(LoopRecord::summary), stored) {
            (Some(next), _)
                if !write_loop.is_observed() && write_loop.metadata.generation > Some(1) =>
            {
                write(Urgency::Confirm, next)
            }
            (Some(next), None) => write(Urgency::Introduce, next),
            (Some(next), Some(stored))
                if gist(next) != gist(stored) || write_loop.fault().is_some() =>
            {
                write(Urgency::Change, next)
            }
            (Some(next), Some(_)) if next.is_active() => {
                let refresh = (now.since(write_loop.created()) / 8).clamp(REFRESH[0], REFRESH[1]);
                if !write_loop.is_fresh(now + age) {
                    write(Urgency::Expiring, next)
                } else if age >= refresh {
                    write(Urgency::Refresh, next)
                } else {
                    None
                }
            }
            (Some(next), Some(stored)) if next.totals != stored.totals => {
                write(Urgency::Change, next)
            }
            _ if !write_loop.is_observed() && write_loop.fault().is_none() => {
                confirmation(write_loop, now)
            }
            _ => Some((Urgency::Tidy, now, self.tidying(write_loop, now)?)),
        }
    }

    /// What a WriteLoop needs on which the guard has nothing more to say.
    fn tidying(&self, write_loop: &WriteLoop, now: Time) -> Option<Task> {
        let stored = write_loop.summary();
        let has_lapsed = |found: &Loop| found.is_active() && !write_loop.is_fresh(now);
        let had_uids = write_loop.status.as_ref().is_some_and(|status| status.had_secret_uids);
        if (had_uids || stored.is_some_and(has_lapsed))
            && let Some(found) = write_loop.finding(now)
        {
            return Some(self.update(write_loop, found, now));
        }
        let end = stored.map_or(write_loop.created() + LEAST_LIFETIME, |found| {
            found.last_seen.max(write_loop.created()) + KEPT
        });
        let is_needed =
            write_loop.has_a_decision(now) || stored.is_some_and(Loop::is_active) || now < end;
        if is_needed { None } else { Some(Task::Delete(write_loop.clone())) }
    }

    /// The Events go out once the WriteLoop is stored, so each change has them once.
    fn update(&self, before: &WriteLoop, summary: Loop, now: Time) -> Task {
        // With many loops, each waits longer for its turn.
        let loops =
            self.records.values().filter(|record| !record.is_settled()).take(MAX_WRITE_LOOPS);
        let write_loop =
            before.saying(summary, LEAST_LIFETIME.max(SECOND * 4 * loops.count() as u32), now);
        Task::UpdateStatus {
            events: events::between(before, &write_loop, &self.replica, now),
            write_loop,
        }
    }

    pub fn finished(&mut self, task: Task, done: Done, now: Time) {
        let (sent, events) = match task {
            Task::Emit(event) => {
                if matches!(done, Ok(_) | Err(Failure::Rejected | Failure::Outdated)) {
                    self.events.on_sent(&event, now);
                }
                // An outdated Event was for a namespace that is being deleted.
                if matches!(done, Err(Failure::Rejected)) {
                    self.on_dropped(1, now);
                }
                return;
            }
            Task::Create(write_loop) | Task::Delete(write_loop) => (write_loop, Vec::new()),
            Task::UpdateStatus { write_loop, events } => {
                if let Some((record, summary)) =
                    self.records.get_mut(&write_loop.name_any()).zip(write_loop.summary())
                {
                    match done {
                        Ok(_) => record.on_stored(summary),
                        Err(Failure::Outdated) => record.on_outdated(),
                        Err(_) => {}
                    }
                }
                (write_loop, events)
            }
        };
        let name = sent.name_any();
        let stored = match done {
            Ok(stored) => stored,
            Err(failure) => return self.retries.failed(name, failure, now),
        };
        self.retries.succeeded(&name);
        let Some(write_loop) = stored else { return self.write_loops.deleted(&name) };
        // The watch may already have brought this version, or a later one.
        let cached = self.write_loops.get(&name);
        if cached.and_then(ResourceExt::resource_version) == sent.resource_version() {
            self.write_loops.applied(*write_loop);
        }
        let dropped = self.events.add(events);
        self.on_dropped(dropped, now);
    }
}

/// The write that says of a WriteLoop only that its `spec` is being applied, if it does not say so
/// yet.
fn confirmation(write_loop: &WriteLoop, now: Time) -> Option<(Urgency, Time, Task)> {
    let task = Task::UpdateStatus { write_loop: write_loop.observed(), events: Vec::new() };
    // After an upgrade none is confirmed yet, but only a new decision has a command waiting for it.
    let is_new =
        write_loop.decisions(now).any(|it| it.terms.at.is_some_and(|at| now.since(at) < MINUTE));
    let since = if is_new { Time::default() } else { now };
    (!write_loop.is_observed()).then_some((Urgency::Confirm, since, task))
}

/// What an operator or the next leader would act on, and so should hear at once.
fn gist(found: &Loop) -> impl PartialEq + '_ {
    let flags = [found.rate_limited, found.wide, found.held_since.is_some()];
    let deleters = found.sides.iter().filter(|side| side.spared == Some(Spared::Deletes)).count();
    (found.state, found.action, flags, &found.keeper, found.users().len(), deleters)
}

/// `None` until the first list has arrived, and while there is no such kind.
#[derive(Default)]
pub struct WriteLoops(Option<BTreeMap<String, WriteLoop>>);

impl WriteLoops {
    pub fn listed(&mut self, write_loops: impl IntoIterator<Item = WriteLoop>) {
        self.0 = Some(write_loops.into_iter().map(|it| (it.name_any(), it)).collect());
    }

    pub fn applied(&mut self, write_loop: WriteLoop) {
        if let Some(write_loops) = &mut self.0 {
            write_loops.insert(write_loop.name_any(), write_loop);
        }
    }

    pub fn deleted(&mut self, name: &str) {
        if let Some(write_loops) = &mut self.0 {
            write_loops.remove(name);
        }
    }

    /// The API server says that there is no such kind.
    pub fn definition_removed(&mut self) {
        self.0 = None;
    }

    pub fn is_listed(&self) -> bool {
        self.0.is_some()
    }

    pub fn get(&self, name: &str) -> Option<&WriteLoop> {
        self.0.as_ref()?.get(name)
    }

    /// All but the pause.
    pub fn loops(&self) -> impl Iterator<Item = (&String, &WriteLoop)> {
        self.0.iter().flatten().filter(|(name, _)| *name != PAUSED)
    }
}
