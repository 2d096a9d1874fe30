//! Which resources are listed too often in all namespaces, and by whom.
//!
//! The API server's counters say that there is a storm and how long it lasts. Samples say whose it
//! is. They decide only what no counter shows.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use foldhash::HashMap;
use loopguard_core::time::{SECOND, Time};

use crate::{
    analysis::{
        load::{
            ListKind, ListPace, Reader, SEATS, STORM_LISTS_PER_MINUTE, per_minute,
            requests::UNKNOWN,
        },
        report::live::Estimate,
        tables::make_room,
    },
    source::{
        FEW_ITEMS, Verb,
        live::{
            counters::{Counts, Increase, Series},
            requests::InFlight,
        },
    },
};

/// The pairs of an account and a resource that are counted at a time.
const MAX_TALLIES: usize = 5000;

/// The sampled lists that it takes to put a storm down to an account.
const SAMPLES_TO_NAME: u64 = 3;

/// An account that is sampled only in a part of a storm is cleared of it below this chance.
const UNLIKELY: f64 = 0.001;

/// The kubelet's default limit.
const PODS_ON_A_NODE: u64 = 110;

/// How many samples have shown a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Age {
    New,
    Second,
    Older,
}

/// One account's lists of one resource, as far as samples have caught them.
#[derive(Default)]
struct SampledLists {
    lists: u64,
    /// Those of them that were still running at the next sample.
    slow: u64,
    /// Those that began while the smallest priority level would have been full.
    crowded: u64,
    /// Watches that were slow to start, as one is that sends every object.
    streamed: u64,
    pace: ListPace,
    first: Time,
    last: Time,
}

impl SampledLists {
    fn samples(&self) -> u64 {
        self.lists + self.streamed
    }

    /// The samples catch every slow list, so those need no estimate.
    fn is_quick(&self) -> bool {
        self.slow * 2 < self.lists
    }

    /// Whether its samples are enough, and are spread as they would be if it had listed throughout.
    /// An informer that pages through a collection is sampled many times in a few seconds.
    fn may_have_listed_for(&self, lasted: Duration) -> bool {
        let samples = self.lists as f64;
        let spread = self.last.since(self.first);
        let share = spread.div_duration_f64(lasted.max(SECOND));
        self.lists >= SAMPLES_TO_NAME && samples * share.powf(samples - 1.0) >= UNLIKELY
    }
}

/// All accounts' lists of one resource, in the readings that had many.
struct CountedLists {
    pace: ListPace,
    lists: u64,
    bytes: u64,
    from: Time,
    to: Time,
}

/// Some of the lists of one resource.
#[derive(Clone, Copy)]
struct ListShare {
    lists: u64,
    bytes: u64,
    lasted: Duration,
    is_storm: bool,
}

#[derive(Default)]
pub struct Listers {
    /// The time over which a storm is judged.
    window: Duration,
    sampled: HashMap<(Rc<str>, Rc<str>), SampledLists>,
    counted: BTreeMap<String, CountedLists>,
    /// The objects of each resource that is listed often.
    pub sizes: BTreeMap<String, u64>,
    /// The resources whose latest lists each returned only a few of their objects.
    cheaply_listed: BTreeSet<String>,
}

impl Listers {
    pub fn new(window: Duration) -> Self {
        Self { window, ..Self::default() }
    }

    /// The lists that read a whole resource, or a page of it. The counters show no limit and no
    /// selector, so the number of objects that were returned has to tell.
    fn costly_lists(&mut self, resource: &str, counts: &Counts) -> u64 {
        let pages = counts.get(Series::Lists);
        let Some(&size) = self.sizes.get(resource) else { return pages };
        let all = counts.requests(|verb, code| verb == Verb::List && code == 200);
        if let Some(each) = counts.get(Series::ListedObjects).checked_div(all) {
            let few = if resource == "pods" { PODS_ON_A_NODE } else { FEW_ITEMS };
            // Before Kubernetes 1.34, these counters may give the resource another name.
            let is_known = counts.0.contains_key(&Series::ListedObjects);
            if is_known && each <= few && each * 2 <= size && size > 0 {
                self.cheaply_listed.insert(resource.into());
            } else {
                self.cheaply_listed.remove(resource);
            }
        }
        let streamed = counts.get(Series::InitialEvents) / size.max(FEW_ITEMS);
        if self.cheaply_listed.contains(resource) { streamed } else { pages + streamed }
    }

    pub fn on_counts(&mut self, Increase { resource, counts, span, .. }: &Increase, now: Time) {
        let lists = self.costly_lists(resource, counts);
        // Each of two servers may have half of a storm.
        if per_minute(lists, *span) < STORM_LISTS_PER_MINUTE / 2.0 {
            return;
        }
        let from = now - *span;
        let new = || CountedLists {
            pace: ListPace::within(self.window),
            lists: 0,
            bytes: 0,
            from,
            to: now,
        };
        let counted = self.counted.entry(resource.clone()).or_insert_with(new);
        if !counted.pace.is_storm() && from.since(counted.to) > self.window {
            *counted = new();
        }
        counted.pace.add(ListKind::Pages { count: lists, span: *span }, now);
        counted.lists += lists;
        counted.bytes += counts.get(Series::ListBytes);
        counted.to = now;
    }

    /// Takes a read of all namespaces, which runs beside so many `others` of its kind.
    pub fn on_read(&mut self, read: &InFlight, age: Age, others: usize, now: Time) {
        let is_cheap = read.verb == Verb::List && self.cheaply_listed.contains(&read.resource);
        if is_cheap || !matches!((read.verb, age), (Verb::List, Age::New) | (_, Age::Second)) {
            return;
        }
        make_room(&mut self.sampled, MAX_TALLIES, |tally| (tally.samples(), tally.last));
        let key = (read.user.as_str().into(), read.resource.as_str().into());
        let tally = self.sampled.entry(key).or_insert_with(|| {
            let pace = ListPace::within(self.window);
            SampledLists { pace, first: now, ..SampledLists::default() }
        });
        match (read.verb, age) {
            (Verb::List, Age::New) => {
                tally.lists += 1;
                tally.crowded += u64::from(others >= SEATS);
            }
            (Verb::List, _) => return tally.slow += 1,
            _ => tally.streamed += 1,
        }
        tally.pace.add(ListKind::Pages { count: 1, span: Duration::ZERO }, now);
        tally.last = now;
    }

    /// The accounts that were sampled more than once in a watch of this length, and an unknown one
    /// for each storm of which those explain less than half.
    pub fn readers(&self, watched: Duration) -> Vec<Reader> {
        let mut readers = BTreeMap::new();
        let mut named = BTreeMap::<&str, u64>::new();
        for ((user, resource), tally) in self.sampled.iter().filter(|(_, one)| one.samples() > 1) {
            let part = self.part(resource, tally, watched);
            if part.is_storm {
                *named.entry(resource).or_default() += part.lists - tally.streamed;
            }
            add(readers.entry(Some(user)).or_default(), resource, Some(tally), part);
        }
        for (resource, all) in self.counted.iter().filter(|(_, all)| all.pace.is_storm()) {
            let lists = all.lists.saturating_sub(named.get(&**resource).copied().unwrap_or(0));
            if lists * 2 > all.lists {
                let bytes = lists * (all.bytes / all.lists);
                let part =
                    ListShare { lists, bytes, lasted: all.to.since(all.from), is_storm: true };
                add(readers.entry(None).or_default(), resource, None, part);
            }
        }
        let sign = |(user, reader): (Option<&Rc<str>>, Reader)| Reader {
            user: user.map_or(UNKNOWN, |user| user).into(),
            ..reader
        };
        readers.into_iter().map(sign).collect()
    }

    /// An account's part of a resource's lists. Those of a storm are shared out as they were
    /// sampled.
    fn part(&self, resource: &str, tally: &SampledLists, watched: Duration) -> ListShare {
        let is_storm = tally.pace.is_storm();
        let lasted = if is_storm { tally.last.since(tally.first) } else { watched };
        let sampled = ListShare { lists: tally.samples(), bytes: 0, lasted, is_storm };
        let Some(all) = self.counted.get(resource) else { return sampled };
        let lasted = all.to.since(all.from);
        let is_suspect =
            |tally: &SampledLists| tally.pace.is_storm() || tally.may_have_listed_for(lasted);
        if !all.pace.is_storm() || !is_suspect(tally) {
            return sampled;
        }
        let others = self.sampled.iter().filter(|((_, listed), _)| **listed == *resource);
        let (quick, rest): (Vec<&SampledLists>, Vec<_>) =
            others.map(|(_, other)| other).partition(|other| other.is_quick() && is_suspect(other));
        let sum = |tallies: &[&SampledLists]| tallies.iter().map(|tally| tally.lists).sum::<u64>();
        let lists = match tally.is_quick() {
            true => {
                tally.lists.max(all.lists.saturating_sub(sum(&rest)) * tally.lists / sum(&quick))
            }
            false => tally.lists,
        };
        let is_most = lists * 2 >= all.lists;
        ListShare {
            lists: lists + tally.streamed,
            bytes: lists * (all.bytes / all.lists),
            lasted,
            is_storm: is_storm || is_most || per_minute(lists, lasted) >= STORM_LISTS_PER_MINUTE,
        }
    }
}

fn add(reader: &mut Reader, resource: &str, tally: Option<&SampledLists>, part: ListShare) {
    let ListShare { lists, bytes, lasted, is_storm } = part;
    let samples = tally.map_or(0, SampledLists::samples);
    reader.resources.insert(resource.into());
    reader.lists.without_selector += lists;
    reader.lists_per_minute += per_minute(lists, lasted);
    let estimate: &mut Estimate = reader.estimate.get_or_insert_default();
    estimate.sightings += samples;
    estimate.bytes += bytes;
    estimate.is_from_counters |= lists > samples;
    if is_storm {
        let storm = reader.storm.get_or_insert_default();
        storm.resources.insert(resource.into());
        storm.lists += lists;
        storm.time(lasted.max(Duration::from_secs_f64(storm.seconds)));
        if let Some(tally) = tally {
            storm.streaming_lists += tally.streamed;
            storm.crowded_lists += tally.crowded * lists / samples;
        }
        reader.list_storm = true;
    }
}
