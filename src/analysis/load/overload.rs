//! Load that is no loop and no list: a storm of GETs, a large object that keeps being rewritten,
//! and objects that keep being created and are not deleted.

use std::time::Duration;

use itertools::Itertools;
use loopguard_core::{
    change::{Keys, ObjectRef, Operation, Request, Writer, WriterId},
    finding::{Loop, Party, Sample},
    meter::{Period, Streak},
    policy::Thresholds,
    table::Lru,
    text::rounded,
    time::{TEN_MINUTES, Time},
};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::requests::UNKNOWN;

/// client-go's default limit, at which a client that reads in a loop runs.
const GETS_PER_SECOND: f64 = 5.0;
/// GETs at that rate are a storm if they are this share of all requests. A client that reads once
/// before each write stays below it.
const MOST_REQUESTS: f64 = 0.6;
/// So many GETs a second by one account are a storm, whatever else goes on.
const GETS_PER_SECOND_ALONE: f64 = 50.0;
/// etcd keeps each version for five to ten minutes, so at this rate one object takes up to 100 MiB.
const BYTES_PER_SECOND: f64 = (10 << 20) as f64 / 60.0;
/// A smaller object reaches that rate only as churn, which is a loop.
const LARGE_OBJECT: u64 = 32 << 10;
/// At this rate a cluster gains 43,000 objects a day.
const CREATES_PER_SECOND: f64 = 0.5;
/// Fewer requests are no overload, however they are timed.
const FEWEST_REQUESTS: u64 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OverloadKind {
    Gets,
    LargeWrites,
    NewObjects,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overload {
    pub kind: OverloadKind,
    pub client: Party,
    /// The object that is rewritten, or else the first that was read or created.
    pub object: Sample,
    pub requests: u64,
    pub seconds: f64,
    /// For large writes, their size together.
    pub bytes: Option<u64>,
    /// For GETs, their share of all requests in that time.
    pub share: Option<f64>,
}

impl Overload {
    /// `None` unless these GETs are a storm, among `all` requests of the same time.
    pub fn of_gets(client: Party, object: Sample, gets: Period, all: u64) -> Option<Self> {
        let share = gets.count as f64 / all as f64;
        let is_most = share >= MOST_REQUESTS && gets.per_second() >= GETS_PER_SECOND * 0.9;
        let is_alone = client.user != UNKNOWN && gets.per_second() >= GETS_PER_SECOND_ALONE;
        let storm = Self::new(OverloadKind::Gets, client, object, gets);
        (is_most || is_alone).then_some(Self { share: Some(share), ..storm })
    }

    fn new(kind: OverloadKind, client: Party, object: Sample, period: Period) -> Self {
        let seconds = rounded(period.lasted().as_secs_f64());
        Self { kind, client, object, requests: period.count, seconds, bytes: None, share: None }
    }

    /// Whether it is only what a loop's writer does as it goes round.
    pub fn is_part_of(&self, found: &Loop) -> bool {
        let is_its_writer =
            self.client.user == UNKNOWN || found.sides.iter().any(|side| self.client.is(side));
        match self.kind {
            OverloadKind::LargeWrites => found.samples(&self.object),
            _ => is_its_writer && found.resources().contains(&*self.object.resource),
        }
    }
}

/// A time in which one client kept up its rate.
#[derive(Clone)]
struct Stretch {
    object: Sample,
    period: Period,
    /// What the counter of its kind gained in that time: all requests, bytes, or objects.
    gain: i64,
}

/// One client's requests of one kind.
struct Client {
    kind: OverloadKind,
    party: Party,
    streak: Streak,
    /// The counter of its kind, at its last request.
    counter: i64,
    current: Stretch,
    /// Its stretch with the most requests, among those that have ended.
    largest: Option<Stretch>,
}

#[derive(Default)]
pub struct Overloads {
    keys: Keys,
    clients: Lru<u64, Client, 10_000>,
    /// For each resource, its creates less its deletes.
    objects: Lru<u64, i64, 10_000>,
}

impl Overloads {
    /// Takes a GET, which is the last of `all` requests so far.
    pub fn on_get(&mut self, reader: Writer<'_>, object: ObjectRef<'_>, all: u64, now: Time) {
        let client = self.add(OverloadKind::Gets, reader, object, GETS_PER_SECOND, now);
        client.advance(all.cast_signed());
    }

    /// Takes a write that was stored and is not exempt.
    pub fn on_write(&mut self, request: &Request<'_>, bytes: u64, now: Time) {
        let Request { operation, writer, object, .. } = *request;
        if operation == Operation::Update {
            if bytes >= LARGE_OBJECT {
                let rate = BYTES_PER_SECOND / bytes as f64;
                let client = self.add(OverloadKind::LargeWrites, writer, object, rate, now);
                client.current.gain += bytes.cast_signed();
            }
            return;
        }
        let count = self.objects.get_or_insert_mut(self.keys.long(object.resource), || 0);
        *count = match operation {
            Operation::Create => *count + 1,
            // A whole collection was deleted.
            _ if object.name.is_empty() => 0,
            _ => *count - 1,
        };
        if operation == Operation::Create {
            let count = *count;
            self.add(OverloadKind::NewObjects, writer, object, CREATES_PER_SECOND, now)
                .advance(count);
        }
    }

    /// Counts a request, in a stretch that goes on for as long as they come at `rate` a second.
    fn add(
        &mut self,
        kind: OverloadKind,
        writer: Writer<'_>,
        object: ObjectRef<'_>,
        rate: f64,
        now: Time,
    ) -> &mut Client {
        let key = match kind {
            OverloadKind::Gets => self.keys.long((kind, writer.user())),
            OverloadKind::LargeWrites => object.name_key(&self.keys),
            OverloadKind::NewObjects => {
                self.keys.long((kind, WriterId::of(writer).account, object.resource))
            }
        };
        let start = || Stretch { object: object.into(), period: Period::default(), gain: 0 };
        let client = self.clients.get_or_insert_mut(key, || Client {
            kind,
            party: writer.into(),
            streak: Streak::default(),
            counter: 0,
            current: start(),
            largest: None,
        });
        if client.streak.is_over(now.stamp()) {
            let ended = std::mem::replace(&mut client.current, start());
            if client.largest.as_ref().is_none_or(|it| it.period.count < ended.period.count) {
                client.largest = Some(ended);
            }
        }
        client.streak.extend(rate, now.stamp());
        client.current.period.add(now);
        client
    }

    /// The overloads in a log or a watch that lasted for `span`. An install creates objects for a
    /// while too, so new objects count only after ten minutes, or if they fill most of `span`.
    pub fn found(&self, span: Duration, thresholds: &Thresholds) -> Vec<Overload> {
        let growing_for = (span * 3 / 4).clamp(thresholds.sustained * 3 / 2, TEN_MINUTES);
        let found = self.clients.iter().filter_map(|(_, client)| {
            let stretches = client.largest.iter().chain([&client.current]);
            let Stretch { object, period, gain } = stretches.max_by_key(|it| it.period.count)?;
            if period.count < FEWEST_REQUESTS || period.lasted() < thresholds.sustained / 2 {
                return None;
            }
            let gain = u64::try_from(*gain).ok()?;
            let overload =
                Overload::new(client.kind, client.party.clone(), object.clone(), *period);
            match client.kind {
                OverloadKind::Gets => {
                    Overload::of_gets(overload.client, overload.object, *period, gain)
                }
                OverloadKind::LargeWrites => Some(Overload { bytes: Some(gain), ..overload }),
                OverloadKind::NewObjects => {
                    let most_stay = gain * 5 >= period.count * 4;
                    (most_stay && period.lasted() >= growing_for).then_some(overload)
                }
            }
        });
        found.collect()
    }
}

impl Client {
    fn advance(&mut self, counter: i64) {
        let is_first = self.current.period.count == 1;
        self.current.gain += if is_first { 1 } else { counter - self.counter };
        self.counter = counter;
    }
}
