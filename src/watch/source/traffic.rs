//! What the API server has counted while we watched, beside what the watches were sent.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use lru::LruCache;

use super::counters::{Counts, Reading};
use crate::{
    table::table,
    time::{SECOND, Time},
};

/// The API servers behind one address whose last readings are kept.
pub const MAX_SERVERS: usize = 8;

/// By resource, the events that its watch has been sent, and how often it has restarted.
pub type EventCounts = BTreeMap<Arc<str>, (u64, u32)>;

/// One resource's requests, over all the time between two readings of one server.
#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    pub counts: Counts,
    compared: Option<Compared>,
}

/// The part of a total for which there was an unbroken watch.
#[derive(Clone, Copy, Debug, Default)]
struct Compared {
    writes: u64,
    events: u64,
    span: Duration,
}

impl Total {
    /// About how many writes succeeded and changed nothing, if the resource was watched. `lag` is
    /// how far a reading and the count of events may be apart. A server that was not found hides some.
    pub fn no_ops(&self, lag: Duration) -> Option<u64> {
        let Compared { writes, events, span } = self.compared?;
        let stored = events as f64 * (1.0 + lag.div_duration_f64(span.max(SECOND)));
        let share = 1.0 - stored / writes.max(1) as f64;
        Some((share * self.counts.writes as f64).round() as u64)
    }
}

/// One resource's requests since the last reading.
pub struct Increase {
    pub resource: String,
    pub version: String,
    pub counts: Counts,
    pub span: Duration,
}

pub struct Traffic {
    pub totals: BTreeMap<String, Total>,
    /// The time over which the totals were counted.
    pub span: Duration,
    servers: LruCache<String, (Time, Reading, EventCounts)>,
    /// The last reading of any server. The servers' times overlap, and each event counts once.
    last: (Time, EventCounts),
}

impl Traffic {
    pub fn new() -> Self {
        Self {
            totals: BTreeMap::new(),
            span: Duration::ZERO,
            servers: table(MAX_SERVERS),
            last: Default::default(),
        }
    }

    /// Counters compare only with those of the same server, so its first reading gives nothing.
    pub fn add(&mut self, reading: Reading, events: EventCounts, now: Time) -> Vec<Increase> {
        let mut increases = Vec::new();
        let (last, last_events) = std::mem::replace(&mut self.last, (now, events.clone()));
        if let Some((then, earlier, earlier_events)) = self.servers.pop(&reading.server) {
            self.span += now.since(last);
            for (resource, counted) in &reading.resources {
                let before = earlier.resources.get(resource).map(|counted| counted.counts);
                let counts =
                    counted.counts.combine(before.unwrap_or_default(), u64::saturating_sub);
                let total = self.totals.entry(resource.clone()).or_default();
                total.counts = total.counts.combine(counts, u64::saturating_add);
                if let Some((sent, restarts)) = events.get(&**resource)
                    && let Some((last_sent, _)) = last_events.get(&**resource)
                    && earlier_events.get(&**resource).is_some_and(|(_, then)| then == restarts)
                {
                    let compared = total.compared.get_or_insert_default();
                    compared.writes += counts.writes;
                    compared.events += sent - last_sent;
                    compared.span += now.since(last);
                }
                increases.push(Increase {
                    resource: resource.clone(),
                    version: counted.version.clone(),
                    counts,
                    span: now.since(then),
                });
            }
        }
        self.servers.put(reading.server.clone(), (now, reading, events));
        increases
    }
}

#[test]
fn only_readings_of_one_server_and_one_unbroken_watch_are_compared() {
    let mut traffic = Traffic::new();
    let mut read = |second: u64, server: &str, writes, events| {
        let counts = Counts { writes, ..Counts::default() };
        let counted = super::counters::Counted { version: "v1".into(), counts };
        let reading =
            Reading { server: server.into(), resources: [("pods".into(), counted)].into() };
        traffic.add(reading, [("pods".into(), events)].into(), Time::from_millis(second * 1000));
        traffic.totals.get("pods").map(|total| (total.counts.writes, total.no_ops(SECOND)))
    };
    assert_eq!(read(0, "a", 1000, (0, 1)), None);
    assert_eq!(read(0, "b", 9000, (0, 1)), None);
    assert_eq!(read(10, "a", 1060, (97, 1)), Some((60, Some(0))));
    assert_eq!(read(10, "b", 9040, (97, 1)), Some((100, Some(0))), "the servers add up");
    assert_eq!(read(20, "a", 1560, (99, 2)), Some((600, Some(0))), "the watch had a gap");
    assert_eq!(read(30, "a", 1660, (102, 2)), Some((700, Some(333))), "95 of the 200 compared");
    assert_eq!(traffic.span.as_secs(), 30);
}
