//! The tables that the detector keeps beside its loops: each object's history, and the writers who
//! overwrite others. A history keeps only their ids, and the second table has the rest.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use lru::LruCache;

use super::history::History;
use crate::{
    change::{ObjectId, User, Write, Writer, WriterId},
    policy::Policy,
    table::{Lru, table},
    text::clipped,
    time::Time,
};

/// A history is kept for this many gaps. A rejected writer in a wide fight comes back every half
/// hour, and more seldom the more objects there are.
const GAPS_REMEMBERED: u32 = 12;

/// Bounds the pause that forgetting causes.
const FORGOTTEN_PER_TICK: usize = 2000;

pub struct Histories {
    histories: LruCache<ObjectId, History>,
    gap: Duration,
    /// Objects that were pushed out less than a gap after their last write.
    early_evictions: u64,
}

impl Histories {
    pub fn new(policy: &Policy) -> Self {
        Self { histories: table(policy.capacity), gap: policy.thresholds.gap, early_evictions: 0 }
    }

    /// Histories survive, as far as they fit.
    pub fn on_policy(&mut self, policy: &Policy) {
        self.histories.resize(NonZeroUsize::new(policy.capacity).unwrap_or(NonZeroUsize::MIN));
        self.gap = policy.thresholds.gap;
    }

    pub fn gap(&self) -> Duration {
        self.gap
    }

    pub(crate) fn len(&self) -> usize {
        self.histories.len()
    }

    pub fn capacity(&self) -> usize {
        self.histories.cap().get()
    }

    pub fn early_evictions(&self) -> u64 {
        self.early_evictions
    }

    pub fn get(&self, id: ObjectId) -> Option<&History> {
        self.histories.peek(&id)
    }

    /// The history of an object that is being updated, which is new if it had none.
    pub fn on_update(&mut self, id: ObjectId, now: Time) -> &mut History {
        if !self.histories.contains(&id)
            && let Some((_, evicted)) = self.histories.push(id, History::new(now))
            && now.since(evicted.last()) < self.gap
        {
            self.early_evictions += 1;
        }
        let history = self.histories.get_mut(&id).expect("it was just found or added");
        history.forget_idle(self.gap * GAPS_REMEMBERED, now);
        history
    }

    pub fn forget(&mut self, id: ObjectId) -> Option<History> {
        self.histories.pop(&id)
    }

    /// Forgets objects that have not been written for a long time.
    pub fn tick(&mut self, now: Time) {
        let is_stale = |history: &History| now.since(history.last()) >= self.gap * GAPS_REMEMBERED;
        for _ in 0..FORGOTTEN_PER_TICK {
            if !self.histories.peek_lru().is_some_and(|(_, oldest)| is_stale(oldest)) {
                break;
            }
            self.histories.pop_lru();
        }
    }
}

/// More pods than overwrite another's value in one probe's time, in a large cluster.
const WRITERS: usize = 8192;

/// Longer than any account's or pod's name, and a bound on what a forged review can make us keep.
const MAX_NAME: usize = 512;

#[derive(Debug)]
pub struct Name {
    /// Empty where no one has authenticated the writer.
    pub user: Box<str>,
    /// The field manager, where that has to stand for the user.
    pub manager: Option<Box<str>>,
    pub pod: Option<Box<str>>,
}

impl Name {
    pub fn of(writer: Writer<'_>) -> Self {
        let kept = |name| clipped(name, MAX_NAME).into();
        let manager = if let Writer::Manager(name) = writer { Some(kept(name)) } else { None };
        Self { user: kept(writer.user()), manager, pod: writer.pod().map(kept) }
    }

    /// Its user, or where there is none, its field manager.
    pub fn account(&self) -> &str {
        self.manager.as_deref().unwrap_or(&self.user)
    }

    pub fn writer(&self) -> Writer<'_> {
        let Self { user, manager, pod } = self;
        Writer::new(User {
            name: user,
            uid: None,
            pod: pod.as_deref(),
            manager: manager.as_deref(),
        })
    }
}

#[derive(Clone)]
pub struct KnownWriter {
    pub name: Arc<Name>,
    /// How often it has gone against a value, on any object.
    pub overwrites: u8,
}

#[derive(Default)]
pub struct KnownWriters(Lru<WriterId, KnownWriter, WRITERS>);

impl KnownWriters {
    pub fn get(&self, id: WriterId) -> Option<&KnownWriter> {
        self.0.peek(&id)
    }

    pub fn on_overwrite(&mut self, write: &Write<'_>) {
        let new = || KnownWriter { name: Name::of(write.writer).into(), overwrites: 0 };
        let known = self.0.get_or_insert_mut(write.writer_id, new);
        known.overwrites = known.overwrites.saturating_add(1);
    }
}
