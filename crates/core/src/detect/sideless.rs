//! The loops that are made of no undos: churn, no-ops, and names that come and go.

use std::time::Duration;

use super::{
    history::History,
    loops::{LoopKey, MAX_FIELDS, OpenLoop, OpenLoops},
    objects::Name,
    shapes::{self, Level, Linked, LoopId, Membership, Shape},
};
use crate::{
    change::{AccountId, Keys, ObjectId, Operation, Request, Write},
    meter::Streak,
    policy::Thresholds,
    table::Lru,
    time::{MINUTE, TEN_SECONDS, Time},
};

/// Names that were deleted lately. One that loops stays near the front.
const DELETED_NAMES: usize = 20_000;

/// More accounts than create objects, or go over a limit, at one time.
const ACCOUNTS: usize = 4096;

/// Helm releases that were upgraded lately.
const RELEASES: usize = 4096;

/// Writers whose objects are told apart: the agents of the largest cluster's nodes, three times
/// over.
const WRITERS: usize = 16_384;

/// One write, on its way into a loop.
pub struct LoopWrite<'a> {
    pub loops: &'a mut OpenLoops,
    pub write: &'a Write<'a>,
    pub thresholds: &'a Thresholds,
    /// The time since its object was last written.
    pub pause: Duration,
}

impl LoopWrite<'_> {
    /// Counts an update that changes nothing.
    pub fn no_op(mut self, history: &mut History) -> Option<LoopId> {
        let now = self.write.time;
        self.pause = history.count_no_op(self.write, self.thresholds.gap)?;
        let id = self.find_or_open(Shape::NoOp, history.links());
        self.note(id, history, |found| shapes::is_no_op(found.spread(now)))
    }

    /// Counts a write that a hold on its churn has rejected. That churn is slow by our own doing.
    pub fn refused(self, history: &mut History, joined: LoopId) -> Option<LoopId> {
        self.note(joined, history, |_| true)
    }

    fn key(&self, shape: Shape) -> LoopKey {
        let fields = self.write.guarded().map(|(_, change)| change.field);
        LoopKey::new(shape, fields, [self.write.writer.account()])
    }

    fn find_or_open(&mut self, shape: Shape, links: &[Membership]) -> LoopId {
        let key = self.key(shape);
        self.loops.find(&key, links).unwrap_or_else(|| self.loops.open(&key, self.thresholds.gap))
    }

    /// Notes the write in a loop, and reports that if it `is_loop`.
    fn note(
        self,
        id: LoopId,
        object: &mut impl Linked,
        is_loop: impl Fn(&OpenLoop) -> bool,
    ) -> Option<LoopId> {
        let Self { loops, write, thresholds, pause } = self;
        let is_loop = loops.update(id, |found| {
            write.guarded().take(MAX_FIELDS).for_each(|(_, change)| found.add_field(change.path()));
            if !found.has_writer(write) {
                found.add_account(&Name::of(write.writer));
            }
            found.on_write(object.link(id), Level::Full, write.time);
            let is_loop = is_loop(found);
            // A reported loop ends once it falls below its threshold, although the writes go on.
            if is_loop || !found.is_seen() || found.awaits_a_writer() {
                found.keep_alive(pause, thresholds.gap, write.time);
            }
            is_loop
        })?;
        if is_loop {
            loops.report(id, write.time);
        }
        Some(id)
    }
}

/// What is kept of names and accounts, since no one object's history can show it.
#[derive(Default)]
pub struct Sideless {
    keys: Keys,
    deleted: Lru<ObjectId, Rounds, DELETED_NAMES>,
    creates: Lru<AccountId, Streak, ACCOUNTS>,
    /// For each Helm release, its revisions in a row and the time of the last.
    revisions: Lru<u64, (u32, Time), RELEASES>,
    /// The loop that tells of each account's writes over a limit, whatever their fields.
    limited: Lru<AccountId, LoopId, ACCOUNTS>,
    /// The one object of a resource that each pod keeps rewriting, or `None` if it has several.
    own_objects: Lru<u64, Option<ObjectId>, WRITERS>,
}

impl Sideless {
    pub fn new(keys: Keys) -> Self {
        Self { keys, ..Self::default() }
    }

    /// The loops that the name of a write's object is in, if it was deleted lately.
    pub fn links(&self, write: &Write<'_>) -> Option<&[Membership]> {
        self.deleted.peek(&ObjectId::named(write.object, &self.keys)).map(|it| it.link.links())
    }

    /// Counts an update that undoes nothing. `updates` are its account's in the last ten minutes,
    /// and `joined` is the reported churn that it is in already.
    pub fn on_rewrite(
        &mut self,
        mut entry: LoopWrite<'_>,
        history: &mut History,
        updates: u32,
        joined: Option<LoopId>,
    ) -> Option<LoopId> {
        let thresholds = entry.thresholds;
        let now = entry.write.time;
        let (lasted, in_ten_seconds) =
            history.count_rewrite(thresholds.churn_writes_per_second, now);
        let is_loop = shapes::is_fast_churn(lasted, in_ten_seconds, thresholds)
            || history.is_self_triggered(entry.write, in_ten_seconds, thresholds.churn_rewrites);
        let id = match joined {
            Some(id) => id,
            None if is_loop
                || (updates >= thresholds.churn_rewrites
                    && self.has_several_objects(entry.write)) =>
            {
                entry.find_or_open(Shape::Churn, history.links())
            }
            None => return None,
        };
        entry.note(id, history, |found| is_loop || shapes::is_churn(found.spread(now), thresholds))
    }

    /// Whether a writer rewrites other objects too. Pods that each mind their own are at work,
    /// however many they are.
    fn has_several_objects(&mut self, write: &Write<'_>) -> bool {
        let writer =
            self.keys.long((write.writer_id.account, write.writer.pod(), write.object.resource));
        let object = ObjectId::named(write.object, &self.keys);
        let own = self.own_objects.get_or_insert_mut(writer, || Some(object));
        own.take_if(|own| *own != object);
        own.is_none()
    }

    /// Reports a write over a limit as churn, so that its rejection shows.
    pub fn on_over_limit(&mut self, entry: LoopWrite<'_>, history: &mut History) -> Option<LoopId> {
        let key = entry.key(Shape::Churn);
        let earlier = self.limited.peek(&entry.write.writer_id.account).copied();
        let earlier = earlier.filter(|id| entry.loops.get(*id).is_some());
        let known = entry.loops.find(&key, history.links()).or(earlier);
        let id = known.unwrap_or_else(|| entry.loops.open(&key, entry.thresholds.gap));
        self.limited.put(entry.write.writer_id.account, id);
        entry.note(id, history, |_| true)
    }

    /// Counts a create or a delete.
    pub fn on_create_or_delete(&mut self, mut entry: LoopWrite<'_>) -> Option<LoopId> {
        let LoopWrite { write, thresholds, .. } = entry;
        let name = ObjectId::named(write.object, &self.keys);
        let is_running = |rounds: &Rounds| write.time.since(rounds.last) < thresholds.gap;
        let mut rounds = match self.deleted.pop(&name).filter(is_running) {
            Some(rounds) => rounds,
            None if write.operation == Operation::Create => return self.on_new_name(entry),
            None => Rounds { last: write.time, ..Rounds::default() },
        };
        entry.pause = write.time.since(rounds.last);
        let mut turn = None;
        // The loop opens a round early, so that it knows both writers when it is reported.
        if rounds.on_write(write) && rounds.count + 1 >= thresholds.recreate_rounds {
            let is_loop = rounds.count >= thresholds.recreate_rounds;
            let id = entry.find_or_open(Shape::Recreate, rounds.link.links());
            turn = entry.note(id, &mut rounds.link, |_| is_loop);
        }
        self.deleted.put(name, rounds);
        turn
    }

    fn on_new_name(&mut self, mut entry: LoopWrite<'_>) -> Option<LoopId> {
        let LoopWrite { write, thresholds, .. } = entry;
        let streak = self.creates.get_or_insert_mut(write.writer_id.account, Streak::default);
        let is_creating =
            shapes::is_creating(streak.extend(thresholds.creates_per_second, write.time.stamp()));
        let revisions = self.count_revision(&mut entry);
        if !is_creating && revisions == 0 {
            return None;
        }
        let id = entry.find_or_open(Shape::Churn, &[]);
        entry.note(id, &mut None, |_| is_creating || revisions >= shapes::REVISIONS_OF_A_LOOP)
    }

    /// The revisions in a row of the Helm release that a create belongs to, if it belongs to one.
    fn count_revision(&mut self, entry: &mut LoopWrite<'_>) -> u32 {
        let Write { request: Request { object, .. }, time, .. } = *entry.write;
        let Some(release) = object.helm_release() else { return 0 };
        let key = self.keys.long((object.namespace, release));
        let (count, last) = self.revisions.get_or_insert_mut(key, || (0, time));
        entry.pause = time.since(std::mem::replace(last, time));
        if entry.pause > shapes::LONGEST_PAUSE_BETWEEN_REVISIONS {
            *count = 0;
        }
        *count += 1;
        *count
    }

    /// Ends the streaks that have run out, before their stamps can wrap.
    pub fn tick(&mut self, now: Time) {
        while self.creates.peek_lru().is_some_and(|(_, streak)| streak.is_over(now.stamp())) {
            self.creates.pop_lru();
        }
    }
}

/// A round this short is a loop, whoever makes it.
const FAST_ROUND: Duration = MINUTE;

/// A slower one is only where one account answers another: it deletes the object this soon after
/// its creation, or creates it this soon after its deletion. An object that is made, used for a
/// while and cleaned up is no loop.
const PRUNED_WITHIN: Duration = TEN_SECONDS;
const RESTORED_WITHIN: Duration = MINUTE;

/// The rounds in which one name has been deleted and created again.
#[derive(Default)]
struct Rounds {
    count: u32,
    /// The object that was deleted last, and when.
    deleted: Option<ObjectId>,
    last: Time,
    /// Who has created it since, and when.
    created: Option<(AccountId, Time)>,
    link: Option<Membership>,
}

impl Rounds {
    /// Takes note of a create or a delete, and says whether it is a step of a round and no repeat
    /// of one. A round is counted at the delete.
    pub fn on_write(&mut self, write: &Write<'_>) -> bool {
        if write.operation == Operation::Create {
            let is_first = self.created.is_none();
            self.created.get_or_insert((write.writer_id.account, write.time));
            return is_first;
        }
        if self.deleted.replace(write.object_id) == Some(write.object_id) {
            return false;
        }
        self.count = if self.closes_a_round(write) { self.count + 1 } else { 1 };
        self.last = write.time;
        self.created = None;
        true
    }

    fn closes_a_round(&self, delete: &Write<'_>) -> bool {
        let is_answer = |(creator, created): (AccountId, Time)| {
            creator != delete.writer_id.account
                && (delete.time.since(created) <= PRUNED_WITHIN
                    || created.since(self.last) <= RESTORED_WITHIN)
        };
        delete.time.since(self.last) < FAST_ROUND || self.created.is_some_and(is_answer)
    }
}
