//! One replica's copy of the WriteLoops, and the next thing to write.
//!
//! There is no I/O here, so the simulator runs the same code as `serve`. Only Events wait in a
//! queue. Every other write is worked out afresh from what the guard sees and the rows lack, so
//! an outage leaves nothing to replay.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use k8s_openapi::api::events::v1::Event;
use kube::ResourceExt;

use super::{Entry, PAUSED, Spec, WriteLoop, events};
use crate::{
    finding::{Loop, Row, Totals, Why},
    guard::Guard,
    time::{MINUTE, SECOND, Time},
};

pub const MAX_ROWS: usize = 200;
const MAX_EVENTS: usize = 60;
const KEPT: Duration = MINUTE.saturating_mul(30 * 24 * 60);

/// A young loop is refreshed more often, while someone is likely to be watching it.
const REFRESH: [Duration; 2] = [SECOND.saturating_mul(3), SECOND.saturating_mul(30)];
const LEAST_LIFETIME: Duration = SECOND.saturating_mul(90);

/// A row that the API server rejects must not hold up the others.
const RETRY_REJECTED: Duration = SECOND.saturating_mul(10);

pub enum Task {
    Create(WriteLoop),
    UpdateStatus { row: WriteLoop, events: Vec<Event> },
    Delete(WriteLoop),
    Emit(Box<Event>),
}

/// What became of a task.
pub enum Done {
    /// With the row as it was stored, if the task wrote one.
    Ok(Option<Box<WriteLoop>>),
    /// Someone else wrote first, or the API server did not answer.
    TryAgain,
    Rejected,
}

/// Most urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Introduce,
    Change,
    Create,
    Duplicate,
    Expiring,
    Event,
    Tidy,
    Refresh,
}

#[derive(Default)]
pub struct Ledger {
    replica: String,
    /// `None` until the first list.
    rows: Option<BTreeMap<String, WriteLoop>>,
    /// This replica's findings: by row, and those that have none.
    mine: BTreeMap<String, Loop>,
    homeless: Vec<Loop>,
    duplicates: BTreeSet<String>,
    /// What this replica last wrote to each row, by the row's name.
    written: BTreeMap<String, Written>,
    rejected: BTreeMap<String, Time>,
    events: VecDeque<Event>,
    left_out: BTreeSet<String>,
    /// Loops that got no row, and Events that were not sent.
    pub dropped: u64,
}

struct Written {
    row: Option<String>,
    first_seen: Time,
    totals: Totals,
    ended: bool,
}

impl Ledger {
    pub fn new(replica: &str) -> Self {
        Self { replica: replica.into(), ..Self::default() }
    }

    pub fn listed(&mut self, rows: impl IntoIterator<Item = WriteLoop>) {
        self.rows = Some(rows.into_iter().map(|row| (row.name_any(), row)).collect());
    }

    pub fn applied(&mut self, row: WriteLoop) {
        self.rows.as_mut().map(|rows| rows.insert(row.name_any(), row));
    }

    pub fn deleted(&mut self, name: &str) {
        self.rows.as_mut().map(|rows| rows.remove(name));
    }

    fn loop_rows(&self) -> impl Iterator<Item = (&String, &WriteLoop)> {
        self.rows.iter().flatten().filter(|(name, _)| *name != PAUSED)
    }

    /// Matches the guard's findings to rows, and tells the guard what the rows say.
    pub fn sync(&mut self, guard: &Guard, now: Time) {
        let Some(all) = &self.rows else { return };
        let mut ranked: Vec<_> = self.loop_rows().collect();
        ranked.sort_by_key(|(name, row)| (!row.is_steered(), row.created(), *name));
        let (mut rows, mut duplicates) = (Vec::<Row>::new(), BTreeSet::new());
        for (name, row) in ranked {
            let Some(summary) = row.summary() else { continue };
            let is_live = |fresh: bool, found: &Loop| fresh && found.is_active();
            let fresh = row.is_fresh(now);
            let is_same = |older: &&mut Row| {
                is_live(older.fresh, &older.summary) && older.summary.is_same_as(summary)
            };
            if is_live(fresh, summary)
                && let Some(older) = rows.iter_mut().find(is_same)
            {
                older.aliases.push(name.clone());
                older.allow |= row.spec.allow;
                duplicates.insert(name.clone());
                continue;
            }
            let mut others =
                row.entries().iter().filter(|e| e.replica != self.replica && e.expires > now);
            rows.push(Row {
                summary: Loop { name: name.clone(), ..summary.clone() },
                aliases: Vec::new(),
                allow: row.spec.allow,
                keeper: row.named_keeper(),
                has_peers: others.clone().next().is_some(),
                vetoed_elsewhere: others
                    .any(|entry| entry.seen.handshake && entry.seen.is_active()),
                fresh,
            });
        }

        let (mut mine, mut homeless, mut names) =
            (BTreeMap::new(), Vec::<Loop>::new(), BTreeSet::new());
        for found in guard.entries(now).into_iter().filter(|found| names.insert(found.name.clone()))
        {
            let by_name =
                |row: &Row| row.summary.name == found.name || row.aliases.contains(&found.name);
            let at = rows
                .iter()
                .position(by_name)
                .or_else(|| rows.iter().position(|row| row.summary.is_same_as(&found)));
            if let Some(row) = at.map(|at| &mut rows[at]) {
                if found.is_active() {
                    row.aliases.push(found.name.clone());
                }
                mine.entry(row.summary.name.clone()).or_insert(found);
            } else if all.contains_key(&found.name) {
                mine.insert(found.name.clone(), found);
            } else if !found.handshake && !found.sides.is_empty() {
                homeless.push(found);
            }
        }
        guard.adopt(rows, all.contains_key(PAUSED), now);

        self.written.retain(|name, _| all.contains_key(name) || names.contains(name));
        self.left_out.retain(|name| names.contains(name));
        self.rejected.retain(|_, until| *until > now);
        homeless.retain(|found| !self.is_settled(&found.name, found));
        homeless.sort_by_key(|found| std::cmp::Reverse(found.severity()));
        (self.mine, self.homeless, self.duplicates) = (mine, homeless, duplicates);
    }

    /// Whether the end of this finding has been written. Then its row is free to go.
    fn is_settled(&self, row: &str, found: &Loop) -> bool {
        let is_final =
            |w: &Written| w.ended && w.first_seen == found.first_seen && w.totals == found.totals;
        !found.is_active() && self.written.get(row).is_some_and(is_final)
    }

    /// The most urgent write. Call it after `sync`, and at most once a second.
    pub fn next_task(&mut self, now: Time) -> Option<Task> {
        self.rows.as_ref()?;
        let creation = self.creation(now).map(|task| (Urgency::Create, now, task));
        let event = self
            .events
            .front()
            .map(|event| (Urgency::Event, now, Task::Emit(event.clone().into())));
        let rows = self.loop_rows().filter(|(name, _)| !self.rejected.contains_key(*name));
        let upkeep = rows.filter_map(|(name, row)| self.upkeep(name, row, now));
        upkeep
            .chain(creation)
            .chain(event)
            .min_by_key(|(urgency, since, _)| (*urgency, *since))
            .map(|(.., task)| task)
    }

    /// A row for the worst loop that has none, or room for one.
    fn creation(&mut self, now: Time) -> Option<Task> {
        let rows = self.loop_rows().count();
        let wanted = self.homeless.iter().find(|found| !self.rejected.contains_key(&found.name));
        if rows < MAX_ROWS {
            return wanted.map(|found| Task::Create(WriteLoop::new(&found.name, Spec::default())));
        }
        let removable = self
            .loop_rows()
            .filter(|(name, row)| !row.is_steered() && !self.rejected.contains_key(*name));
        let least = removable.filter_map(|(_, row)| Some((row.finding(now)?, row)));
        let least = least.min_by_key(|(found, _)| {
            (found.is_active().then(|| found.severity()), found.last_seen)
        });
        // An active row yields only to a far worse loop, or two would take turns for ever.
        let yields =
            |old: &Loop, new: &Loop| match (old.is_active() && !old.handshake, new.is_active()) {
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
        for found in &self.homeless {
            self.dropped += u64::from(self.left_out.insert(found.name.clone()));
        }
        None
    }

    /// What one row needs, how badly, and since when.
    fn upkeep(&self, name: &str, row: &WriteLoop, now: Time) -> Option<(Urgency, Time, Task)> {
        let delete =
            |urgency| (!row.is_steered()).then(|| (urgency, now, Task::Delete(row.clone())));
        if self.duplicates.contains(name) {
            return delete(Urgency::Duplicate);
        }
        let stored = row.entries().iter().find(|entry| entry.replica == self.replica);
        let mine = self.mine.get(name).filter(|found| !self.is_settled(name, found));
        if mine.is_none() {
            let is_active = row.summary().is_some_and(Loop::is_active);
            let is_stale =
                |e: &Entry| e.expires <= now || (e.replica == self.replica && e.seen.is_active());
            if is_active && (row.entries().is_empty() || row.entries().iter().any(is_stale)) {
                return Some((
                    Urgency::Tidy,
                    now,
                    self.update(row, self.updated(row, None, now), now),
                ));
            }
            let end = row
                .summary()
                .map_or(row.created() + LEAST_LIFETIME, |found| found.last_seen + KEPT);
            return delete(Urgency::Tidy).filter(|_| !is_active && now >= end);
        }

        let next = self.updated(row, mine, now);
        let (urgency, since) = match stored {
            None => (Urgency::Introduce, row.created()),
            Some(entry) => {
                let age = now.since(entry.updated);
                let changed = mine.map(gist) != Some(gist(&entry.seen))
                    || next.summary().map(gist) != row.summary().map(gist);
                let urgency = match changed || mine.is_some_and(|found| !found.is_active()) {
                    true => Urgency::Change,
                    false if age >= entry.expires.since(entry.updated) / 2 => Urgency::Expiring,
                    false
                        if age >= (now.since(row.created()) / 8).clamp(REFRESH[0], REFRESH[1]) =>
                    {
                        Urgency::Refresh
                    }
                    false => return None,
                };
                (urgency, entry.updated)
            }
        };
        Some((urgency, since, self.update(row, next, now)))
    }

    /// Only the replica whose write is stored sends the Events, so each change has them once.
    fn update(&self, before: &WriteLoop, row: WriteLoop, now: Time) -> Task {
        Task::UpdateStatus {
            events: events::between(before.summary(), &row, &self.replica, now),
            row,
        }
    }

    /// `row` with this replica's entry replaced, stale ones dropped, and its summary recomputed.
    fn updated(&self, row: &WriteLoop, mine: Option<&Loop>, now: Time) -> WriteLoop {
        let mut carried = row.status.as_ref().map(|status| status.carried).unwrap_or_default();
        let continues = |first_seen: Time| mine.is_some_and(|found| found.first_seen == first_seen);
        let mut entries = Vec::new();
        for entry in row.entries() {
            let is_mine = entry.replica == self.replica;
            if !is_mine && entry.expires > now {
                entries.push(entry.clone());
            } else if !(is_mine && continues(entry.seen.first_seen)) {
                carried += entry.seen.totals;
            }
        }
        // Another replica took ours for stale and carried its totals, which now come back.
        if row.entries().iter().all(|entry| entry.replica != self.replica)
            && let Some(written) = self.written.get(&row.name_any())
            && written.row == row.uid()
            && continues(written.first_seen)
        {
            carried -= written.totals;
        }
        // With many loops, each waits longer for its turn.
        let lifetime = LEAST_LIFETIME
            .max(SECOND * 4 * (self.mine.len() + self.homeless.len()).min(MAX_ROWS) as u32);
        let replica = self.replica.clone();
        entries.extend(mine.map(|found| Entry {
            replica,
            updated: now,
            expires: now + lifetime,
            seen: found.clone(),
        }));
        entries.sort_by(|a, b| a.replica.cmp(&b.replica));
        WriteLoop { status: Some(row.next_status(entries, carried, now)), ..row.clone() }
    }

    pub fn finished(&mut self, task: Task, done: Done, now: Time) {
        let (sent, events) = match task {
            _ if matches!(done, Done::TryAgain) => return,
            Task::Emit(_) => {
                self.events.pop_front();
                self.dropped += u64::from(matches!(done, Done::Rejected));
                return;
            }
            Task::Create(row) | Task::Delete(row) => (row, Vec::new()),
            Task::UpdateStatus { row, events } => (row, events),
        };
        let name = sent.name_any();
        let row = match done {
            Done::Ok(Some(row)) => *row,
            Done::Ok(None) => return self.deleted(&name),
            _ => {
                self.rejected.insert(name, now + RETRY_REJECTED);
                return;
            }
        };
        if let Some(entry) = row.entries().iter().find(|entry| entry.replica == self.replica) {
            let (&Loop { first_seen, totals, .. }, ended) = (&entry.seen, !entry.seen.is_active());
            self.written
                .insert(name.clone(), Written { row: row.uid(), first_seen, totals, ended });
        }
        // The watch may already have brought this version, or a later one.
        let cached = self.rows.as_ref().and_then(|rows| rows.get(&name));
        if cached.and_then(ResourceExt::resource_version) == sent.resource_version() {
            self.applied(row);
        }
        self.events.extend(events);
        self.dropped += self.events.len().saturating_sub(MAX_EVENTS) as u64;
        self.events.truncate(MAX_EVENTS);
    }
}

/// What other replicas or an operator would act on, and so should hear at once.
fn gist(found: &Loop) -> impl PartialEq + '_ {
    let keeper =
        found.keeper.as_ref().filter(|keeper| found.held_since.is_some() || keeper.why != Why::Tie);
    let flags = [found.suspected, found.handshake, found.wide, found.held_since.is_some()];
    (
        found.state,
        found.action,
        flags,
        keeper.map(|keeper| &keeper.party),
        found.users(),
        found.sides.len(),
    )
}
