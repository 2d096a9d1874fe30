//! Samples the requests that the API server is serving. Only these name an authenticated user.
//!
//! The API server writes that dump under a lock that every request needs. A dump that does not fit
//! the socket's buffers holds all of them up for as long as we are slow to read it, so we ask for
//! none such.
//!
//! A write is in flight for a few milliseconds, so samples at random moments miss nearly all. But a
//! loop keeps its rhythm, so a sample can wait for its next write.

use std::{collections::BTreeSet, io::Read, ops::Range, time::Duration};

use loopguard_core::{
    change::{Subresource, group_of, join},
    time::Time,
};
use tokio::{sync::watch, time::timeout};

use crate::{
    clock::Clock,
    k8s::{Api, Fault},
    source::Verb,
};

pub const LEVELS: &str = "/debug/api_priority_and_fairness/dump_priority_levels";
pub const PATH: &str = "/debug/api_priority_and_fairness/dump_requests";

/// The largest dump that is sure to fit.
const MAX_DUMP: usize = 32 << 10;

/// The least bytes to reckon with for each request. Every row is padded to the widest.
const NARROWEST_ROW: usize = 320;

/// The most text that is read of one page.
const MAX_TEXT: u64 = 4 << 20;

/// The requests that were in flight at one moment.
#[derive(Debug)]
pub struct RequestDump {
    pub time: Time,
    pub requests: Vec<InFlight>,
    /// Before Kubernetes 1.28, a sample holds only the requests that wait in a queue.
    pub shows_running: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InFlight {
    pub user: String,
    /// A watch is in flight only while it starts, which takes long if it sends every object.
    pub verb: Verb,
    /// As kubectl writes it.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    /// When it arrived, by the server's clock. It tells one request from the next.
    pub arrived: String,
}

/// The requests of one API server.
pub struct Sampler<'a> {
    api: &'a Api,
    widest_row: usize,
}

/// Proves that there were few enough requests just now for a dump to be safe.
pub struct DumpPermit(());

impl<'a> Sampler<'a> {
    pub fn new(api: &'a Api) -> Self {
        Self { api, widest_row: NARROWEST_ROW }
    }

    async fn text(&self, path: &str) -> Result<String, Fault> {
        let page = self.api.text(path).await?.take(MAX_TEXT);
        std::io::read_to_string(page).map_err(|_| Fault::unreadable())
    }

    pub async fn permit(&self) -> Result<DumpPermit, Fault> {
        let requests = in_flight(&self.text(LEVELS).await?).ok_or(Fault::Absent)?;
        if requests >= MAX_DUMP / self.widest_row {
            Err(Fault::Crowded)
        } else {
            Ok(DumpPermit(()))
        }
    }

    /// `time` is when it is asked for.
    pub async fn take(&mut self, _: DumpPermit, time: Time) -> Result<RequestDump, Fault> {
        let text = self.text(&format!("{PATH}?includeRequestDetails=1")).await?;
        let sample = RequestDump::parse(&text, time)?;
        self.widest_row = text.lines().map(str::len).fold(self.widest_row, usize::max);
        Ok(sample)
    }
}

/// The requests that wait or run, by the page of priority levels.
fn in_flight(page: &str) -> Option<usize> {
    let (header, rows) = page.split_once('\n')?;
    let sum = |title| {
        let column = Column::find(header, title)?;
        // Before Kubernetes 1.28, an exempt level has no counts and is in no dump.
        let count = |row| column.of(row).replace("<none>", "0").parse::<u32>().ok();
        rows.lines().map(|row| count(row).map(|count| count as usize)).sum::<Option<usize>>()
    };
    Some(sum("WaitingRequests")? + sum("ExecutingRequests")?)
}

impl RequestDump {
    fn parse(text: &str, time: Time) -> Result<Self, Fault> {
        let (header, rows) = text.split_once('\n').ok_or(Fault::Absent)?;
        let column = |title| Column::find(header, title).ok_or(Fault::Absent);
        let [user, verb, version, plural] =
            ["UserName", "Verb", "APIVersion", "Resource"].map(column);
        let [subresource, namespace, name, arrived] =
            ["SubResource", "Namespace", "Name", "ArriveTime"].map(column);
        let columns = [user?, verb?, version?, plural?, subresource?, namespace?, name?, arrived?];
        let request = |row: &str| {
            let [user, verb, version, plural, subresource, namespace, name, arrived] =
                columns.each_ref().map(|column| column.of(row));
            Subresource::of(subresource)?;
            let verb = Verb::parse(verb)?;
            let group = group_of(version);
            // A namespace's path is read as that of an object within itself.
            let namespace = if (plural, group) == ("namespaces", "") { "" } else { namespace };
            let [user, namespace, name, arrived] = [user, namespace, name, arrived].map(Into::into);
            Some(InFlight {
                user,
                verb,
                resource: join(plural, group).into(),
                namespace,
                name,
                arrived,
            })
        };
        let requests = rows.lines().filter_map(request).filter(|one| !one.resource.is_empty());
        Ok(Self { time, requests: requests.collect(), shows_running: column("StartTime").is_ok() })
    }
}

/// The characters of each row that stand under one title. A name may hold the comma that ends a
/// cell, so cells are found by their place.
struct Column(Range<usize>);

impl Column {
    fn find(header: &str, title: &str) -> Option<Self> {
        let titles: Vec<_> = header.split_inclusive(',').collect();
        let start = |at: usize| {
            let padding = titles.get(at)?.len() - titles[at].trim_start().len();
            Some(titles[..at].concat().len() + padding)
        };
        let at = titles.iter().position(|cell| cell.trim().trim_end_matches(',') == title)?;
        Some(Self(start(at)?..start(at + 1).unwrap_or(usize::MAX)))
    }

    fn of<'a>(&self, row: &'a str) -> &'a str {
        let place = |at| row.char_indices().nth(at).map_or(row.len(), |(place, _)| place);
        let cell = row[place(self.0.start)..place(self.0.end)].trim_end();
        cell.strip_suffix(',').unwrap_or(cell)
    }
}

/// The times that are kept. The latest go first, since those are the least certain.
const MAX_TIMES: usize = 64;

/// The times at which those writes' events are expected.
#[derive(Clone, Default)]
pub struct Schedule(watch::Sender<BTreeSet<Time>>);

impl Schedule {
    pub fn add(&self, due: Time, now: Time) {
        self.0.send_modify(|all| {
            all.retain(|earlier| *earlier >= now);
            all.insert(due);
            if all.len() > MAX_TIMES {
                all.pop_last();
            }
        });
    }

    /// The first that is due at `time` or later.
    pub fn first_from(&self, time: Time) -> Option<Time> {
        self.0.borrow().range(time..).next().copied()
    }

    /// Waits until an event is just `lead` away, and says when it is due.
    pub async fn next(&self, clock: Clock, lead: Duration) -> Time {
        let mut changes = self.0.subscribe();
        loop {
            let soonest = clock.now() + lead;
            let wait = self.first_from(soonest).map_or(Duration::MAX, |due| due.since(soonest));
            if timeout(wait, changes.changed()).await.is_err() {
                return soonest + wait;
            }
        }
    }
}

#[test]
fn cells_are_read_by_their_place_whatever_they_hold() {
    let rows = [
        "ArriveTime|StartTime|UserName|Verb|Namespace|Name|APIVersion|Resource|SubResource",
        "t1|t|CN=Zoë, O=ops|update|shop|web|apps/v1|deployments|scale",
        "t2|t|lister|list|||v1|secrets|",
        "t3|t|labeller|patch|shop|shop|v1|namespaces|",
        "t4|t|kubelet|create|shop|web|v1|serviceaccounts|token",
        "t5|t|admin|get|||||",
    ];
    let padded =
        |row: &str| row.split('|').map(|cell| format!("{:18}", format!("{cell},"))).collect();
    let page = rows.map(padded).map(|row: String| row.trim_end().trim_end_matches(',').to_owned());
    let sample = RequestDump::parse(&page.join("\n"), Time::default()).unwrap();
    let told = sample.requests.iter().map(|one| {
        let InFlight { user, verb, resource, namespace, name, arrived } = one;
        format!("{user}|{verb:?}|{resource}|{namespace}|{name}|{arrived}")
    });
    let expected = [
        "CN=Zoë, O=ops|Update|deployments.apps|shop|web|t1",
        "lister|List|secrets|||t2",
        "labeller|Update|namespaces||shop|t3",
    ];
    assert_eq!(
        (told.collect::<Vec<_>>(), sample.shows_running),
        (expected.map(String::from).into(), true)
    );
    let other = RequestDump::parse("<html>\nSign in", Time::default());
    assert_eq!(other.unwrap_err(), Fault::Absent);
}
