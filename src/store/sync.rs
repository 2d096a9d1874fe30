//! The leader's copy of the WriteLoops, and the next thing to write.
//!
//! There is no I/O here, so the simulator runs the same code as `serve`. Only Events wait in a
//! queue. Every other write is worked out afresh from what the guard sees and the rows lack, so
//! an outage leaves nothing to replay.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::api::events::v1::Event;
use kube::ResourceExt;
use loopguard_core::{
    detect::{Decided, Spared},
    finding::{Loop, Row, State},
    guard::Guard,
    policy::DecisionRule,
    time::{MINUTE, SECOND, Time},
};

use super::{
    events,
    events::{Lane, Outbox},
    record::Record,
    resource::{PAUSED, Spec, WriteLoop},
    retries::{Failure, Retries},
};

/// The limit on WriteLoops. Those with a decision do not count, since the guard may not delete them.
pub const MAX_ROWS: usize = 200;
const KEPT: Duration = MINUTE.saturating_mul(30 * 24 * 60);

/// A young loop is refreshed more often, while someone is likely to be watching it.
const REFRESH: [Duration; 2] = [SECOND.saturating_mul(3), SECOND.saturating_mul(30)];
const LEAST_LIFETIME: Duration = SECOND.saturating_mul(90);

pub enum Task {
    Create(WriteLoop),
    UpdateStatus { row: WriteLoop, events: Vec<Event> },
    Delete(WriteLoop),
    Emit(Box<Event>),
}

impl Task {
    pub fn row(&self) -> Option<&WriteLoop> {
        match self {
            Self::Create(row) | Self::UpdateStatus { row, .. } | Self::Delete(row) => Some(row),
            Self::Emit(_) => None,
        }
    }
}

/// What became of a task: the row as it was stored, if the task wrote one.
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
pub struct Ledger {
    replica: String,
    rows: Rows,
    /// By the name of the row that each has, or should have.
    records: BTreeMap<String, Record>,
    /// The loops that have no row, the worst first.
    homeless: Vec<Loop>,
    retries: Retries,
    events: Outbox,
    /// The last write was of a change or a confirmation, so other work has the next turn.
    last_was_a_change: bool,
    /// The loops that found no room, and when each was last counted as dropped.
    left_out: BTreeMap<String, Time>,
    /// The loops that the guard has had no room to follow.
    unfollowed: u64,
    /// Loops that got no row, and Events that were not sent.
    pub dropped: u64,
    pub last_dropped: Option<Time>,
}

impl Ledger {
    /// A ledger and its guard start together, when `replica` becomes the leader.
    pub fn new(replica: &str) -> Self {
        Self { replica: replica.into(), ..Self::default() }
    }

    /// The copy of the rows, for the watch to keep current.
    pub fn rows(&mut self) -> &mut Rows {
        &mut self.rows
    }

    /// The watch has started anew, so what made writes fail may be over.
    pub fn reconnected(&mut self) {
        self.retries.end_waits();
    }

    /// Whether some row needs a write that keeps failing.
    pub fn is_failing(&self) -> bool {
        self.retries.is_failing()
    }

    /// Matches the guard's findings to rows, and tells the guard what the rows say.
    pub fn sync(&mut self, guard: &Guard, now: Time) {
        if !self.rows.is_listed() {
            return;
        }
        let mut known = self.for_guard(now);
        let mut runs = BTreeMap::<_, Vec<_>>::new();
        let entries = guard.entries(now);
        let active = entries.iter().filter(|found| found.is_active());
        let running: BTreeSet<_> = active.map(|found| found.name.clone()).collect();
        for found in entries {
            let name = self.row_of(&found, &mut known, &running);
            self.records.entry(name.clone()).or_default();
            runs.entry(name).or_default().push(found);
        }
        guard.adopt(known, now);

        self.homeless.clear();
        self.records.retain(|name, record| {
            let row = self.rows.get(name);
            let stored = row.and_then(WriteLoop::summary);
            record.update(name, stored, runs.remove(name).unwrap_or_default());
            if row.is_none() && record.has_runs() && !record.is_settled() {
                self.homeless.push(record.summary().clone());
            }
            row.is_some() || record.has_runs()
        });
        self.left_out.retain(|_, counted| now.since(*counted) < events::REMINDER);
        let unfollowed = guard.stats(now).unfollowed;
        self.on_dropped(unfollowed - self.unfollowed, now);
        self.unfollowed = unfollowed;
        self.homeless.sort_by_key(|found| Reverse(found.severity()));
        let is_paused = self.rows.get(PAUSED).is_some_and(|row| row.pauses(now));
        guard.set_decisions(self.decision_rules(now), is_paused);
    }

    /// The decisions in force, the latest first. One that was made with kubectl has no time, and
    /// goes before the others.
    fn decision_rules(&self, now: Time) -> Vec<DecisionRule> {
        let mut rules = Vec::new();
        for (name, row) in self.rows.loops() {
            let seen = self.records.get(name).filter(|record| record.has_runs());
            for decision in row.decisions(now) {
                let rule = row.rule(&decision, seen.map(Record::summary));
                rules.extend(rule.map(|rule| (decision.terms.at.map(Reverse), rule)));
            }
        }
        rules.sort_by_key(|(made, _)| *made);
        rules.into_iter().map(|(_, rule)| rule).collect()
    }

    /// The rows as the guard takes them. Of two that fit one loop, one with a decision comes first.
    fn for_guard(&self, now: Time) -> Vec<Row> {
        let mut rows: Vec<_> = self.rows.loops().collect();
        rows.retain(|(_, row)| row.summary().is_some() || row.has_a_decision(now));
        rows.sort_by_cached_key(|(name, row)| (!row.has_a_decision(now), row.created(), *name));
        // A row with no status has only its name to say which loop its `spec` is for.
        let blank = || Loop { state: State::Ended, ..Loop::default() };
        let told = |(name, row): (&String, &WriteLoop)| Row {
            summary: Loop { name: name.clone(), ..row.summary().cloned().unwrap_or_else(blank) },
            aliases: Vec::new(),
            decision: row
                .decisions(now)
                .next()
                .map(|latest| row.keeper_of(&latest).map_or(Decided::Allow, Decided::Keep)),
            fresh: row.is_fresh(now),
            is_inherited: !self.records.get(name).is_some_and(Record::is_written),
        };
        rows.into_iter().map(told).collect()
    }

    /// The name of the row that `found` belongs in. A loop that has come back, or that a new
    /// leader has found, may have named itself after other writers or fields than its row.
    /// It does not join a loop that is `running` under a decision, which may not cover it.
    fn row_of(&self, found: &Loop, known: &mut [Row], running: &BTreeSet<String>) -> String {
        let has_its_own = self.rows.get(&found.name).is_some()
            || self.records.contains_key(&found.name)
            || known.iter().any(|row| row.summary.name == found.name);
        let mut free = known
            .iter_mut()
            .filter(|row| row.decision.is_none() || !running.contains(&row.summary.name));
        if !has_its_own && let Some(row) = free.find(|row| row.summary.is_same_as(found)) {
            if found.is_active() {
                row.aliases.push(found.name.clone());
            }
            return row.summary.name.clone();
        }
        found.name.clone()
    }

    /// The most urgent write. Call it after `sync`, and at most once a second.
    pub fn next_task(&mut self, now: Time) -> Option<Task> {
        if !self.rows.is_listed() {
            return None;
        }
        let upkeep = self.rows.loops().filter_map(|(name, row)| self.upkeep(name, row, now));
        let pause = self.rows.get(PAUSED).and_then(|row| match row.pauses(now) {
            true => confirmation(row, now),
            false => Some((Urgency::Tidy, now, Task::Delete(row.clone()))),
        });
        let mut tasks: Vec<_> = upkeep.chain(pause).collect();
        self.forget_needless_retries(tasks.iter().map(|(.., task)| task));
        tasks.retain(|(.., task)| {
            task.row().is_none_or(|row| self.retries.is_due(&row.name_any(), now))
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
        if let Task::UpdateStatus { row, .. } = &task
            && let Some(record) = self.records.get_mut(&row.name_any())
        {
            record.on_sent();
        }
        Some(task)
    }

    /// The writes that bring every row's totals up to date, for the next leader to go on from.
    pub fn last_tasks(&self, now: Time) -> Vec<Task> {
        let rows = self.rows.loops().filter(|(_, row)| !row.has_unreadable_spec());
        let behind = rows.filter_map(|(name, row)| {
            let next = self.records.get(name)?.summary();
            let is_behind = row.summary().is_none_or(|stored| stored.totals != next.totals);
            is_behind.then(|| self.update(row, next.clone(), now))
        });
        behind.collect()
    }

    /// A write that is no longer needed is no longer failing.
    fn forget_needless_retries<'t>(&mut self, tasks: impl Iterator<Item = &'t Task>) {
        let mut needed: BTreeSet<_> =
            tasks.filter_map(Task::row).map(ResourceExt::name_any).collect();
        needed.extend(self.homeless.iter().map(|found| found.name.clone()));
        // Any row may have to make room.
        if self.rows.loops().count() + self.homeless.len() > MAX_ROWS {
            needed.extend(self.rows.loops().map(|(name, _)| name.clone()));
        }
        self.retries.retain(|name| needed.contains(name));
    }

    /// A row for the worst loop that has none, or room for one.
    fn creation(&mut self, now: Time) -> Option<Task> {
        let undecided = || self.rows.loops().filter(|(_, row)| !row.has_a_decision(now));
        let rows = undecided().count();
        let wanted = self.homeless.iter().find(|found| self.retries.is_due(&found.name, now));
        if rows < MAX_ROWS {
            return wanted.map(|found| Task::Create(WriteLoop::new(&found.name, Spec::default())));
        }
        let removable = undecided().filter(|(name, _)| self.retries.is_due(name, now));
        let least = removable.filter_map(|(_, row)| Some((row.finding(now)?, row)));
        let least = least.min_by_key(|(found, _)| {
            (found.is_active().then(|| found.severity()), found.last_seen)
        });
        // An active row yields only to a far worse loop, or two would take turns for ever.
        let yields = |old: &Loop, new: &Loop| match (old.is_active(), new.is_active()) {
            (false, _) => new.is_active() || old.last_seen < new.last_seen,
            (true, active) => {
                let is_far_worse = new.rates.writes_per_minute > 2.0 * old.pressure() + 60.0;
                active
                    && new.severity() > old.severity()
                    && (is_far_worse || new.held_since.is_some() != old.held_since.is_some())
            }
        };
        if let Some((old, row)) = least
            && (rows > MAX_ROWS || wanted.is_some_and(|new| yields(&old, new)))
        {
            return Some(Task::Delete(row.clone()));
        }
        let before = self.left_out.len();
        for found in &self.homeless {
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

    /// What one row needs, how badly, and since when.
    fn upkeep(&self, name: &str, row: &WriteLoop, now: Time) -> Option<(Urgency, Time, Task)> {
        if row.has_unreadable_spec() {
            return None;
        }
        let (stored, age) = (row.summary(), now.since(row.updated()));
        let write = |urgency, summary: &Loop| {
            Some((urgency, row.updated(), self.update(row, summary.clone(), now)))
        };
        match (self.records.get(name).map(Record::summary), stored) {
            (Some(next), _) if !row.is_observed() && row.metadata.generation > Some(1) => {
                write(Urgency::Confirm, next)
            }
            (Some(next), None) => write(Urgency::Introduce, next),
            (Some(next), Some(stored)) if gist(next) != gist(stored) || row.fault().is_some() => {
                write(Urgency::Change, next)
            }
            (Some(next), Some(_)) if next.is_active() => {
                let refresh = (now.since(row.created()) / 8).clamp(REFRESH[0], REFRESH[1]);
                if !row.is_fresh(now + age) {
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
            _ if !row.is_observed() && row.fault().is_none() => confirmation(row, now),
            _ => Some((Urgency::Tidy, now, self.tidying(row, now)?)),
        }
    }

    /// What a row needs on which the guard has nothing more to say.
    fn tidying(&self, row: &WriteLoop, now: Time) -> Option<Task> {
        let stored = row.summary();
        let has_lapsed = |found: &Loop| found.is_active() && !row.is_fresh(now);
        let had_uids = row.status.as_ref().is_some_and(|status| status.had_secret_uids);
        if (had_uids || stored.is_some_and(has_lapsed))
            && let Some(found) = row.finding(now)
        {
            return Some(self.update(row, found, now));
        }
        let end = stored.map_or(row.created() + LEAST_LIFETIME, |found| {
            found.last_seen.max(row.created()) + KEPT
        });
        let is_needed = row.has_a_decision(now) || stored.is_some_and(Loop::is_active) || now < end;
        if is_needed { None } else { Some(Task::Delete(row.clone())) }
    }

    /// The Events go out once the row is stored, so each change has them once.
    fn update(&self, before: &WriteLoop, summary: Loop, now: Time) -> Task {
        // With many loops, each waits longer for its turn.
        let loops = self.records.values().filter(|record| !record.is_settled()).take(MAX_ROWS);
        let row =
            before.saying(summary, LEAST_LIFETIME.max(SECOND * 4 * loops.count() as u32), now);
        Task::UpdateStatus { events: events::between(before, &row, &self.replica, now), row }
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
            Task::Create(row) | Task::Delete(row) => (row, Vec::new()),
            Task::UpdateStatus { row, events } => {
                if let Some((record, summary)) =
                    self.records.get_mut(&row.name_any()).zip(row.summary())
                {
                    match done {
                        Ok(_) => record.on_stored(summary),
                        Err(Failure::Outdated) => record.on_outdated(),
                        Err(_) => {}
                    }
                }
                (row, events)
            }
        };
        let name = sent.name_any();
        let stored = match done {
            Ok(stored) => stored,
            Err(failure) => return self.retries.failed(name, failure, now),
        };
        self.retries.succeeded(&name);
        let Some(row) = stored else { return self.rows.deleted(&name) };
        // The watch may already have brought this version, or a later one.
        let cached = self.rows.get(&name);
        if cached.and_then(ResourceExt::resource_version) == sent.resource_version() {
            self.rows.applied(*row);
        }
        let dropped = self.events.add(events);
        self.on_dropped(dropped, now);
    }
}

/// The write that says of a row only that its `spec` is being applied, if it does not say so yet.
fn confirmation(row: &WriteLoop, now: Time) -> Option<(Urgency, Time, Task)> {
    let task = Task::UpdateStatus { row: row.observed(), events: Vec::new() };
    // After an upgrade none is confirmed yet, but only a new decision has a command waiting for it.
    let is_new = row.decisions(now).any(|it| it.terms.at.is_some_and(|at| now.since(at) < MINUTE));
    let since = if is_new { Time::default() } else { now };
    (!row.is_observed()).then_some((Urgency::Confirm, since, task))
}

/// What an operator or the next leader would act on, and so should hear at once.
fn gist(found: &Loop) -> impl PartialEq + '_ {
    let flags = [found.rate_limited, found.wide, found.held_since.is_some()];
    let deleters = found.sides.iter().filter(|side| side.shield == Some(Spared::Deletes)).count();
    (found.state, found.action, flags, &found.keeper, found.users().len(), deleters)
}

/// `None` until the first list has arrived, and while there is no such kind.
#[derive(Default)]
pub struct Rows(Option<BTreeMap<String, WriteLoop>>);

impl Rows {
    pub fn listed(&mut self, rows: impl IntoIterator<Item = WriteLoop>) {
        self.0 = Some(rows.into_iter().map(|row| (row.name_any(), row)).collect());
    }

    pub fn applied(&mut self, row: WriteLoop) {
        if let Some(rows) = &mut self.0 {
            rows.insert(row.name_any(), row);
        }
    }

    pub fn deleted(&mut self, name: &str) {
        if let Some(rows) = &mut self.0 {
            rows.remove(name);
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
