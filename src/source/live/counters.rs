//! Reads the API server's own counts of requests, by resource. They name no user.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read},
    sync::Arc,
    time::Duration,
};

use loopguard_core::{
    change::{Subresource, join},
    table::Lru,
    time::{SECOND, Time},
};

use crate::{
    k8s::{Api, Fault},
    source::Verb,
};

pub const PATH: &str = "/metrics";

/// A small page that has the server's start time too, from Kubernetes 1.30.
pub const HEALTH_PATH: &str = "/metrics/slis";

const METRICS: [&str; 5] = [
    "request_total",
    "response_sizes_sum",
    "cache_list_returned_objects_total",
    "storage_list_returned_objects_total",
    "init_events_total",
];
/// The most text that is read of one page. A cluster with 2,000 custom resources has 50 MB.
const MAX_TEXT: u64 = 256 << 20;

/// One number that the API server counts about a resource. Only one has the dry runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Series {
    /// Requests with this verb and HTTP status.
    Requests(Verb, u16),
    ResponseBytes(Verb),
    DryRuns,
    /// The writes to `/status` that succeeded.
    StatusWrites,
    /// Pages of lists of all namespaces, and the bytes that they sent.
    Lists,
    ListBytes,
    /// The objects that lists of any scope have returned.
    ListedObjects,
    /// The objects that watches were sent as they started.
    InitialEvents,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts(pub BTreeMap<Series, u64>);

impl Counts {
    pub fn get(&self, series: Series) -> u64 {
        self.0.get(&series).copied().unwrap_or(0)
    }

    fn add(&mut self, series: Series, count: u64) {
        self.0.insert(series, self.get(series).saturating_add(count));
    }

    /// The requests whose verb and status are `wanted`.
    pub fn requests(&self, wanted: impl Fn(Verb, u16) -> bool) -> u64 {
        let all = self.0.iter().filter(
            |(series, _)| matches!(series, Series::Requests(verb, code) if wanted(*verb, *code)),
        );
        all.map(|(_, count)| count).sum()
    }

    /// The writes that succeeded, whether or not they changed anything.
    pub fn writes(&self) -> u64 {
        self.requests(|verb, code| verb.is_write() && code < 300)
    }

    pub fn failed_writes(&self) -> u64 {
        self.requests(|verb, code| verb.is_write() && code >= 300)
    }

    /// The updates that got 429 or 403, as from the guard or a block.
    pub fn rejected_updates(&self) -> u64 {
        self.requests(|verb, code| verb == Verb::Update && [403, 429].contains(&code))
    }
}

/// What one API server has counted since it started.
#[derive(Debug, Default)]
pub struct MetricsPage {
    /// When the server started, which tells it from the others behind one address.
    pub server: String,
    pub resources: BTreeMap<String, ResourceCounts>,
}

#[derive(Debug, Default)]
pub struct ResourceCounts {
    /// A version through which the resource has been used.
    pub version: String,
    pub counts: Counts,
}

pub async fn read(api: &Api, path: &str) -> Result<MetricsPage, Fault> {
    let page = api.text(path).await?;
    // The page is megabytes long, and events that waited for it would be timed wrongly.
    let parsed = tokio::task::spawn_blocking(|| MetricsPage::parse(page)).await;
    parsed.ok().flatten().ok_or_else(Fault::unreadable)
}

impl MetricsPage {
    /// `None` if the page breaks off, or has none of the metrics that we read.
    fn parse(page: impl Read) -> Option<Self> {
        let mut reading = Self::default();
        for line in BufReader::new(page.take(MAX_TEXT)).lines() {
            reading.take(&line.ok()?);
        }
        let is_empty = reading.resources.is_empty() && reading.server.is_empty();
        if is_empty { None } else { Some(reading) }
    }

    /// Takes a line such as `apiserver_request_total{code="200",resource="secrets",verb="PUT"} 7`.
    fn take(&mut self, line: &str) -> Option<()> {
        if let Some(started) = line.strip_prefix("process_start_time_seconds ") {
            self.server = started.into();
        }
        let (metric, rest) = line.split_once('{')?;
        let metric = metric.strip_prefix("apiserver_").filter(|name| METRICS.contains(name))?;
        let (labels, number) = rest.rsplit_once("} ")?;
        let number = number.parse::<f64>().ok()? as u64;
        let label = |name: &str| {
            let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| *key == name).map_or("", |(_, value)| value.trim_matches('"'))
        };
        let plural = Some(label("resource")).filter(|plural| !plural.is_empty())?;
        let subresource = Subresource::of(label("subresource"))?;
        let ResourceCounts { version, counts } =
            self.resources.entry(join(plural, label("group")).into()).or_default();
        let Some(verb) = Verb::parse(label("verb")) else {
            let is_of_watches = metric == "init_events_total";
            counts.add(
                if is_of_watches { Series::InitialEvents } else { Series::ListedObjects },
                number,
            );
            return None;
        };
        let lists_all = verb == Verb::List && label("scope") == "cluster";
        if metric == "response_sizes_sum" {
            counts.add(Series::ResponseBytes(verb), number);
            if lists_all {
                counts.add(Series::ListBytes, number);
            }
        } else if !label("dry_run").is_empty() {
            counts.add(Series::DryRuns, number);
        } else {
            let code = label("code").parse().ok()?;
            counts.add(Series::Requests(verb, code), number);
            // A request that is denied, or of a resource that does not exist, reads nothing.
            if [401, 403, 404].contains(&code) {
                return None;
            }
            label("version").clone_into(version);
            if lists_all {
                counts.add(Series::Lists, number);
            } else if verb.is_write() && subresource == Subresource::Status && code < 300 {
                counts.add(Series::StatusWrites, number);
            }
        }
        Some(())
    }
}

/// The API servers behind one address whose last readings are kept.
pub const MAX_SERVERS: usize = 8;

/// By resource, the events that its watch has been sent, and how often it has restarted.
pub type EventCounts = BTreeMap<Arc<str>, (u64, u32)>;

/// One resource's requests, over all the time between two readings of one server.
#[derive(Debug, Default)]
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
    /// how far a reading and the count of events may be apart. A server that was not found hides
    /// some.
    pub fn no_ops(&self, lag: Duration) -> Option<u64> {
        let Compared { writes, events, span } = self.compared?;
        let stored = events as f64 * (1.0 + lag.div_duration_f64(span.max(SECOND)));
        let share = 1.0 - stored / writes.max(1) as f64;
        Some((share * self.counts.writes() as f64).round() as u64)
    }
}

/// One resource's requests since the last reading.
pub struct Increase {
    pub resource: String,
    pub version: String,
    pub counts: Counts,
    pub span: Duration,
}

#[derive(Default)]
pub struct Traffic {
    pub totals: BTreeMap<String, Total>,
    /// The time over which the totals were counted.
    pub span: Duration,
    servers: Lru<String, (Time, MetricsPage, EventCounts), MAX_SERVERS>,
    /// The last reading of any server. The servers' times overlap, and each event counts once.
    last: (Time, EventCounts),
}

impl Traffic {
    /// Counters compare only with those of the same server, so its first reading gives nothing.
    pub fn add(&mut self, reading: MetricsPage, events: EventCounts, now: Time) -> Vec<Increase> {
        let mut increases = Vec::new();
        let (last, last_events) = std::mem::replace(&mut self.last, (now, events.clone()));
        if let Some((then, earlier, earlier_events)) = self.servers.pop(&reading.server) {
            self.span += now.since(last);
            for (resource, counted) in &reading.resources {
                let before = earlier.resources.get(resource).map(|counted| &counted.counts);
                let total = self.totals.entry(resource.clone()).or_default();
                let mut counts = Counts::default();
                for (&series, count) in &counted.counts.0 {
                    let increase = count.saturating_sub(before.map_or(0, |it| it.get(series)));
                    counts.add(series, increase);
                    total.counts.add(series, increase);
                }
                if let Some((sent, restarts)) = events.get(&**resource)
                    && let Some((last_sent, _)) = last_events.get(&**resource)
                    && earlier_events.get(&**resource).is_some_and(|(_, then)| then == restarts)
                {
                    let compared = total.compared.get_or_insert_default();
                    compared.writes += counts.writes();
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
fn writes_and_lists_are_summed_by_resource() {
    let line = |metric: &str, rest: &str, number: &str| {
        format!("apiserver_{metric}{{group=\"apps\",resource=\"deployments\",{rest}}} {number}\n")
    };
    let request =
        |rest: &str, number| line("request_total", &format!("{rest},version=\"v1\""), number);
    let page = [
        "# HELP apiserver_request_total Counts {requests} 1\nprocess_start_time_seconds 1.7e+09\n",
        &request(r#"code="200",dry_run="",subresource="",verb="PUT""#, "1.5e+06"),
        &request(r#"code="200",dry_run="",subresource="status",verb="APPLY""#, "20"),
        &request(r#"code="200",dry_run="All",subresource="",verb="PUT""#, "300"),
        &request(r#"code="201",dry_run="",subresource="eviction",verb="POST""#, "4000"),
        &request(r#"code="409",dry_run="",subresource="scale",verb="PATCH""#, "5"),
        &request(r#"code="429",dry_run="",subresource="",verb="PUT""#, "10"),
        &request(r#"code="403",dry_run="",subresource="",verb="POST""#, "100"),
        &request(r#"code="200",scope="cluster",verb="LIST""#, "6"),
        &request(r#"code="403",scope="cluster",verb="LIST""#, "500"),
        &request(r#"code="200",scope="namespace",verb="LIST""#, "70"),
        &line("response_sizes_sum", r#"scope="cluster",verb="LIST""#, "8000"),
        &line("response_sizes_count", r#"scope="cluster",verb="LIST""#, "9"),
    ];
    let reading = MetricsPage::parse(page.concat().as_bytes()).unwrap();
    let ResourceCounts { version, counts } = &reading.resources["deployments.apps"];
    assert_eq!((&*reading.server, &**version), ("1.7e+09", "v1"));
    let expected = [1_500_020, 115, 10];
    assert_eq!([counts.writes(), counts.failed_writes(), counts.rejected_updates()], expected);
    let series =
        [Series::StatusWrites, Series::Lists, Series::ListBytes, Series::Requests(Verb::List, 200)];
    assert_eq!(series.map(|series| counts.get(series)), [20, 6, 8000, 76]);
    assert_eq!(counts.get(Series::DryRuns), 300);
    assert!(MetricsPage::parse("<html>Sign in</html>".as_bytes()).is_none());
}

#[test]
fn only_readings_of_one_server_and_one_unbroken_watch_are_compared() {
    let mut traffic = Traffic::default();
    let mut read = |second: u64, server: &str, writes, events| {
        let counts = Counts([(Series::Requests(Verb::Update, 200), writes)].into());
        let counted = self::ResourceCounts { version: "v1".into(), counts };
        let reading =
            MetricsPage { server: server.into(), resources: [("pods".into(), counted)].into() };
        traffic.add(reading, [("pods".into(), events)].into(), Time::from_millis(second * 1000));
        traffic.totals.get("pods").map(|total| (total.counts.writes(), total.no_ops(SECOND)))
    };
    assert_eq!(read(0, "a", 1000, (0, 1)), None);
    assert_eq!(read(0, "b", 9000, (0, 1)), None);
    assert_eq!(read(10, "a", 1060, (97, 1)), Some((60, Some(0))));
    assert_eq!(read(10, "b", 9040, (97, 1)), Some((100, Some(0))), "the servers add up");
    assert_eq!(read(20, "a", 1560, (99, 2)), Some((600, Some(0))), "the watch had a gap");
    assert_eq!(read(30, "a", 1660, (102, 2)), Some((700, Some(333))), "95 of the 200 compared");
    assert_eq!(traffic.span.as_secs(), 30);
}
