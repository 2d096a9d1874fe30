//! Whether a reader's lists follow a loop's writes.
//!
//! In a fast loop every list comes soon after some write. So a list counts only if it is an immediate
//! reply, and a reader follows a writer only if chance and a timer of its own do not explain that.

use std::time::Duration;

use foldhash::HashMap;
use lru::LruCache;

use crate::{
    finding::Loop,
    scan::{event::Event, tables::make_room},
    table::table,
    time::{SECOND, Time},
    write::Keys,
};

/// A list is an immediate reply within this time, and within this share of the writer's pause before
/// it. Of lists that have nothing to do with the writer, that share is so by chance.
const SOON: Duration = SECOND.saturating_mul(2);
const CHANCE: f64 = 0.25;

/// The standard deviations by which a follower beats chance.
const LEAD: f64 = 4.0;

/// The pairs of a writer and a resource whose last write is kept, and those of them that one list is
/// compared with.
const MAX_WRITERS: usize = 20_000;
const MAX_COMPARED: usize = 32;

#[derive(Clone, Copy)]
struct Latest {
    time: Time,
    pause: Duration,
    number: u64,
}

/// A reader may answer only one kind of a writer's writes, so each kind is followed apart.
#[derive(Clone, Copy, Hash)]
pub enum WriteKind {
    Change,
    NoOp,
    CreateOrDelete,
}

/// Each writer's latest write of each kind and resource.
pub struct LatestWrites<'a> {
    keys: &'a Keys,
    latest: LruCache<u64, Latest>,
}

impl<'a> LatestWrites<'a> {
    pub fn new(keys: &'a Keys) -> Self {
        Self { keys, latest: table(MAX_WRITERS) }
    }

    fn key(&self, user: &str, resource: &str, kind: WriteKind) -> u64 {
        self.keys.long((user, resource, kind))
    }

    pub fn note(&mut self, event: &Event<'_>, kind: WriteKind) {
        let key = self.key(event.user, event.resource, kind);
        let time = event.time();
        let latest = self.latest.get_or_insert_mut(key, || Latest { time, pause: SOON, number: 0 });
        *latest = Latest { time, pause: time.since(latest.time), number: latest.number + 1 };
    }
}

/// The lists that were immediate replies to one writer.
#[derive(Default)]
struct Tally {
    lists: u64,
    /// Which of the reader's first lists they were. One list can reply to two writers.
    early: u128,
    /// The writes that they answered, and the numbers of the first and the last of those.
    answered: u64,
    first: u64,
    last: u64,
}

/// One reader's lists of one resource.
#[derive(Default)]
pub struct Answers {
    lists: u64,
    by_writer: HashMap<u64, Tally>,
}

impl Answers {
    pub fn on_list(&mut self, writes: &LatestWrites<'_>, now: Time) {
        self.lists += 1;
        // A first list is an informer's start, and most readers make no other.
        if self.lists == 1 {
            return;
        }
        let recent = writes.latest.iter().take_while(|(_, write)| now.since(write.time) <= SOON);
        for (writer, write) in recent.take(MAX_COMPARED) {
            if now.since(write.time) < write.pause.mul_f64(CHANCE) {
                make_room(&mut self.by_writer, MAX_COMPARED, |tally| tally.lists);
                let new = || Tally { first: write.number, ..Tally::default() };
                let tally = self.by_writer.entry(*writer).or_insert_with(new);
                tally.lists += 1;
                tally.early |= 1u128.unbounded_shl(self.lists as u32 - 2);
                tally.answered += u64::from(tally.last != write.number);
                tally.last = write.number;
            }
        }
    }

    /// How many of the lists follow the writers of `found`, if any do.
    pub fn following(&self, found: &Loop, writes: &LatestWrites<'_>) -> Option<u64> {
        if self.by_writer.is_empty() {
            return None;
        }
        let by_chance = (self.lists - 1) as f64 * CHANCE;
        let needed = by_chance + LEAD * (by_chance * (1.0 - CHANCE)).sqrt();
        let follows = |tally: &&Tally| {
            tally.lists as f64 >= needed && tally.answered * 2 > tally.last - tally.first + 1
        };
        let writers = found.users().into_iter().flat_map(|user| {
            let kinds = [WriteKind::Change, WriteKind::NoOp, WriteKind::CreateOrDelete];
            let resources = found.resource.split(',');
            resources.flat_map(move |resource| kinds.map(|kind| writes.key(user, resource, kind)))
        });
        let tallies = writers.filter_map(|writer| self.by_writer.get(&writer)).filter(follows);
        let (lists, early) = tallies
            .fold((0, 0), |(lists, early), tally| (lists + tally.lists, early | tally.early));
        // A timer that is in step with the loop explains up to half.
        let is_most =
            u64::from(early.count_ones()) * 3 >= (self.lists - 1).min(u128::BITS.into()) * 2;
        if is_most { Some(lists.min(self.lists)) } else { None }
    }
}
