//! Lists and watches, which turn a loop into an outage and which admission never sees.
//!
//! In a fast loop every list comes soon after some write. So a reader *follows* a writer only if
//! its lists are immediate replies that chance and a timer of its own do not explain.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    rc::Rc,
    time::Duration,
};

use derive_more::AddAssign;
use foldhash::HashMap;
use itertools::Itertools;
use loopguard_core::{
    change::Keys,
    finding::{Loop, keep_smallest},
    table::Lru,
    time::{MINUTE, SECOND, Time},
};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::lists::{self, Lists, Storm, per_minute};
use crate::{
    analysis::{
        report::{found::Found, live::Estimate},
        tables::make_room,
    },
    source::{
        Verb,
        audit::event::{AuditEvent, Stage},
    },
};

/// The API server ends a watch after an hour at the latest.
const LONGEST_WATCH: Duration = MINUTE.saturating_mul(60);

/// The namespaces that one reader watches. Few have more.
const MAX_NAMESPACES: usize = 32;

/// Pairs of a pod and a resource that are remembered as having listed. Past it, a list is a first.
const MAX_PODS: usize = 100_000;

/// The pods that are named for a reader.
const NAMED_PODS: usize = 3;

/// One account's reads. `lists` and `watches` are those of all namespaces.
#[skip_serializing_none]
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reader {
    pub user: String,
    /// A few of those that listed, where its tokens name them. In a storm they are the storm's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<String>,
    pub resources: BTreeSet<String>,
    pub lists: Reads,
    pub watches: Reads,
    /// Lists that came within ten minutes of its last one of that resource.
    pub relists: u64,
    pub slow_lists: u64,
    /// They failed, or the log has no answer to them.
    pub failed_lists: u64,
    pub lists_per_minute: f64,
    pub list_storm: bool,
    pub storm: Option<Storm>,
    /// Writes that its watches without a selector were sent, and their size if the log has bodies.
    pub writes_heard: u64,
    pub bytes_heard: u64,
    /// The loops whose every write it hears.
    pub hears: BTreeSet<String>,
    /// For each loop, how many of its lists came right after that loop's writes, if chance does
    /// not explain them.
    pub follows: BTreeMap<String, u64>,
    /// It is there if a watch has sampled its lists, whose figures are then estimates.
    pub estimate: Option<Estimate>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, AddAssign)]
#[serde(rename_all = "camelCase")]
pub struct Reads {
    pub without_selector: u64,
    pub with_selector: u64,
}

impl Reads {
    pub fn total(self) -> u64 {
        self.without_selector + self.with_selector
    }
}

impl Reader {
    /// What goes before a figure of its lists: nothing, if a log has every one of them.
    pub fn hedge(&self) -> &'static str {
        match &self.estimate {
            None => "",
            Some(estimate) if estimate.is_from_counters => "about ",
            Some(_) => "at least ",
        }
    }

    /// Whether it stands for lists that were counted, and that no sample has tied to an account.
    pub fn is_unknown(&self) -> bool {
        self.estimate.as_ref().is_some_and(|estimate| estimate.sightings == 0)
    }

    /// Orders readers from the worst down.
    pub fn rank(&self) -> impl Ord + use<> {
        Reverse((self.list_storm, self.relists, self.writes_heard, self.lists.without_selector))
    }
}

/// A number of writes and their bytes.
#[derive(Clone, Copy, Default)]
struct WriteVolume {
    writes: u64,
    bytes: u64,
}

/// One account's reads of one resource.
#[derive(Default)]
pub struct ResourceReads {
    lists: Lists,
    /// The pods that listed last, the latest first.
    pods: Vec<String>,
    watches: Reads,
    pub answers: ListReplies,
    /// From the first watch's start to the last one's end, by namespace.
    watched: BTreeMap<String, (Time, Time)>,
}

/// One account's watches of all of a resource.
#[derive(Default)]
struct Watcher {
    /// While one is open: until when, and what had been written as it began.
    open: Option<(Time, WriteVolume)>,
    heard: WriteVolume,
}

impl Watcher {
    fn close(&mut self, written: WriteVolume) {
        if let Some((_, before)) = self.open.take() {
            self.heard.writes += written.writes - before.writes;
            self.heard.bytes += written.bytes - before.bytes;
        }
    }
}

/// The listeners of one resource. A write costs the same however many they are.
#[derive(Default)]
struct ResourceWatchers {
    by_user: HashMap<Rc<str>, Watcher>,
    written: WriteVolume,
    /// For each open listener, a time up to which it is sure to listen.
    ends: BinaryHeap<Reverse<(Time, Rc<str>)>>,
}

impl ResourceWatchers {
    fn on_write(&mut self, event: &AuditEvent<'_>) {
        while self.ends.peek().is_some_and(|Reverse((end, _))| *end < event.time())
            && let Some(Reverse((end, user))) = self.ends.pop()
            && let Some(watcher) = self.by_user.get_mut(&user)
        {
            match watcher.open {
                Some((until, _)) if until > end => self.ends.push(Reverse((until, user))),
                _ => watcher.close(self.written),
            }
        }
        self.written.writes += 1;
        self.written.bytes += event.bytes;
    }

    fn on_watch(&mut self, user: Rc<str>, until: Time) {
        let watcher = self.by_user.entry(Rc::clone(&user)).or_default();
        let (end, _) = watcher.open.get_or_insert_with(|| {
            self.ends.push(Reverse((until, user)));
            (until, self.written)
        });
        *end = until.max(*end);
    }
}

fn hears_everything(event: &AuditEvent<'_>) -> bool {
    event.verb == Verb::Watch && !event.query.has_selector && !event.failed()
}

/// What is known of the readers beyond each one's own counts.
#[derive(Default)]
pub struct ReadHistory {
    keys: Keys,
    by_resource: HashMap<String, ResourceWatchers>,
    /// When each pod last listed each resource in each namespace.
    last_lists: Lru<u64, Time, MAX_PODS>,
}

impl ReadHistory {
    pub fn on_write(&mut self, event: &AuditEvent<'_>) {
        if let Some(watchers) = self.by_resource.get_mut(event.resource) {
            watchers.on_write(event);
        }
    }

    /// Adds a list or a watch to `reads`, and says whether it is one more list.
    pub fn on_read(&mut self, event: &AuditEvent<'_>, reads: &mut ResourceReads) -> bool {
        if hears_everything(event) {
            self.on_watch(event, reads);
        }
        let is_everywhere = event.namespace.is_empty();
        match event.verb {
            Verb::Watch if is_everywhere && event.query.has_selector => {
                reads.watches.with_selector += 1
            }
            Verb::Watch if is_everywhere => reads.watches.without_selector += 1,
            _ => {}
        }
        let mut is_first = false;
        if lists::reads_all(event) {
            let key = self.keys.long((event.user, event.pod, event.resource, event.namespace));
            let last = self.last_lists.put(key, event.time());
            is_first = match is_everywhere {
                true => last.is_none() && event.pod.is_some(),
                // One pass over all namespaces reads each object once.
                false => last.is_none_or(|last| event.time().since(last) >= MINUTE),
            };
        }
        if !reads.lists.note(event, is_first) {
            return false;
        }
        if let Some(pod) = event.pod
            && reads.pods.iter().all(|known| known != pod)
        {
            reads.pods.truncate(NAMED_PODS - 1);
            reads.pods.insert(0, pod.into());
        }
        true
    }

    fn on_watch(&mut self, event: &AuditEvent<'_>, reads: &mut ResourceReads) {
        let now = event.time();
        let has_ended = event.key.stage == Stage::Complete && event.took_ms > 0;
        let until = now + if has_ended { event.took() } else { LONGEST_WATCH };
        if event.namespace.is_empty() || reads.watched.len() < MAX_NAMESPACES {
            let (_, end) = reads.watched.entry(event.namespace.into()).or_insert((now, until));
            *end = until.max(*end);
        }
        if event.namespace.is_empty() {
            let watchers = self.by_resource.entry(event.resource.into()).or_default();
            watchers.on_watch(event.user.into(), until);
        }
    }

    /// Adds up one account's reads. `None` if nothing is worth telling.
    pub fn reader(
        &mut self,
        user: &str,
        by_resource: &HashMap<String, Box<ResourceReads>>,
        loops: &[Found],
        writes: &LatestWrites,
    ) -> Option<Reader> {
        let mut reader = Reader { user: user.into(), ..Reader::default() };
        reader.list_storm = by_resource.values().any(|reads| reads.lists.is_storm());
        for (resource, reads) in by_resource {
            reader.add(resource, reads);
            if let Some(watchers) = self.by_resource.get_mut(resource)
                && let Some(watcher) = watchers.by_user.get_mut(user)
            {
                watcher.close(watchers.written);
                reader.writes_heard += watcher.heard.writes;
                reader.bytes_heard += watcher.heard.bytes;
            }
            for found in loops {
                if hears(resource, reads, found) {
                    reader.hears.insert(found.name.clone());
                }
                if let Some(lists) = reads.answers.following(found, writes) {
                    *reader.follows.entry(found.name.clone()).or_default() += lists;
                }
            }
        }
        let lists = by_resource.values().map(|reads| &reads.lists);
        let mut lasted = lists::lasted(lists.clone());
        match &mut reader.storm {
            Some(storm) => storm.time(lists::lasted(lists.filter(|lists| lists.is_storm()))),
            None => lasted = lasted.max(MINUTE),
        }
        reader.lists_per_minute = per_minute(reader.lists.total(), lasted);
        let has_read = reader.lists.total() + reader.watches.total() > 0 || reader.list_storm;
        (has_read || !reader.hears.is_empty()).then_some(reader)
    }
}

impl Reader {
    fn add(&mut self, resource: &str, reads: &ResourceReads) {
        let counts = reads.lists.counts;
        self.resources.insert(resource.into());
        self.lists.without_selector += counts.whole;
        self.lists.with_selector += counts.selected;
        self.watches += reads.watches;
        self.relists += counts.again;
        self.slow_lists += counts.slow;
        self.failed_lists += counts.failed;
        if reads.lists.is_storm() == self.list_storm {
            for pod in &reads.pods {
                keep_smallest(&mut self.pods, pod.clone(), NAMED_PODS);
            }
        }
        if reads.lists.is_storm() {
            let storm = self.storm.get_or_insert_default();
            storm.resources.insert(resource.into());
            storm.lists += counts.whole + counts.selected + counts.namespaced;
            storm.namespaced_lists += counts.namespaced;
            storm.streaming_lists += counts.streamed;
            storm.crowded_lists += counts.crowded;
        }
    }
}

/// Whether a watch of `resource` was sent every write of a loop while both were on.
fn hears(resource: &str, reads: &ResourceReads, found: &Loop) -> bool {
    let is_within = |namespace: &str| {
        found.object_count <= found.sample_objects.len() as u64
            && found.sample_objects.iter().all(|sample| sample.namespace == namespace)
    };
    reads.watched.iter().any(|(namespace, (start, end))| {
        *start <= found.last_seen
            && *end >= found.first_seen
            && found.resources().contains(resource)
            && (namespace.is_empty() || is_within(namespace))
    })
}

/// A list is an immediate reply within this time, and within this share of the writer's pause
/// before it. Of lists that have nothing to do with the writer, that share is so by chance.
const SOON: Duration = SECOND.saturating_mul(2);
const CHANCE: f64 = 0.25;

/// The standard deviations by which a follower beats chance.
const LEAD: f64 = 4.0;

/// The pairs of a writer and a resource whose last write is kept, and those of them that one list
/// is compared with.
const MAX_WRITERS: usize = 20_000;
const MAX_COMPARED: usize = 32;

#[derive(Clone, Copy)]
struct LatestWrite {
    time: Time,
    pause: Duration,
    number: u64,
}

/// A reader may answer only one kind of a writer's writes, so each kind is followed apart.
#[derive(Clone, Copy, PartialEq, Hash)]
pub enum WriteKind {
    Change,
    NoOp,
    CreateOrDelete,
}

/// Each writer's latest write of each kind and resource.
#[derive(Default)]
pub struct LatestWrites {
    keys: Keys,
    latest: Lru<u64, LatestWrite, MAX_WRITERS>,
}

impl LatestWrites {
    fn key(&self, user: &str, resource: &str, kind: WriteKind) -> u64 {
        self.keys.long((user, resource, kind))
    }

    pub fn note(&mut self, event: &AuditEvent<'_>, kind: WriteKind) {
        let key = self.key(event.user, event.resource, kind);
        let time = event.time();
        let latest =
            self.latest.get_or_insert_mut(key, || LatestWrite { time, pause: SOON, number: 0 });
        *latest = LatestWrite { time, pause: time.since(latest.time), number: latest.number + 1 };
    }
}

/// The lists that were immediate replies to one writer.
#[derive(Default)]
struct Replies {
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
pub struct ListReplies {
    lists: u64,
    by_writer: HashMap<u64, Replies>,
}

impl ListReplies {
    pub fn on_list(&mut self, writes: &LatestWrites, now: Time) {
        self.lists += 1;
        // A first list is an informer's start, and most readers make no other.
        if self.lists == 1 {
            return;
        }
        let recent = writes.latest.iter().take_while(|(_, write)| now.since(write.time) <= SOON);
        for (writer, write) in recent.take(MAX_COMPARED) {
            if now.since(write.time) < write.pause.mul_f64(CHANCE) {
                make_room(&mut self.by_writer, MAX_COMPARED, |tally| tally.lists);
                let new = || Replies { first: write.number, ..Replies::default() };
                let tally = self.by_writer.entry(*writer).or_insert_with(new);
                tally.lists += 1;
                tally.early |= 1u128.unbounded_shl(self.lists as u32 - 2);
                tally.answered += u64::from(tally.last != write.number);
                tally.last = write.number;
            }
        }
    }

    /// How many of the lists follow the writers of `found`, if any do.
    pub fn following(&self, found: &Loop, writes: &LatestWrites) -> Option<u64> {
        if self.by_writer.is_empty() {
            return None;
        }
        let by_chance = (self.lists - 1) as f64 * CHANCE;
        let needed = by_chance + LEAD * (by_chance * (1.0 - CHANCE)).sqrt();
        let follows = |tally: &&Replies| {
            tally.lists as f64 >= needed && tally.answered * 2 > tally.last - tally.first + 1
        };
        let writers = found.users().into_iter().flat_map(|user| {
            let kinds = [WriteKind::Change, WriteKind::NoOp, WriteKind::CreateOrDelete];
            let resources = found.resources();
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
