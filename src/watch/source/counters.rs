//! Reads the API server's own counts of requests, by resource. They name no user.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read},
};

use crate::{
    k8s::api::{Api, Fault},
    write::{Part, join},
};

pub const PATH: &str = "/metrics";

/// A small page that has the server's start time too, from Kubernetes 1.30.
pub const HEALTH_PATH: &str = "/metrics/slis";

/// The most text that is read of one page. A cluster with 2,000 custom resources has 50 MB.
const MAX_TEXT: u64 = 256 << 20;

/// The requests about one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Writes that succeeded, whether or not they changed anything. Dry runs are left out.
    pub writes: u64,
    /// Those of them that went to `/status`.
    pub status_writes: u64,
    pub failed_writes: u64,
    /// Those of them that were updates and got 429 or 403, as from the guard or a block.
    pub rejected_updates: u64,
    /// Pages of lists of all namespaces, and the bytes that they sent.
    pub lists: u64,
    pub list_bytes: u64,
}

impl Counts {
    pub fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            writes: with(self.writes, other.writes),
            status_writes: with(self.status_writes, other.status_writes),
            failed_writes: with(self.failed_writes, other.failed_writes),
            rejected_updates: with(self.rejected_updates, other.rejected_updates),
            lists: with(self.lists, other.lists),
            list_bytes: with(self.list_bytes, other.list_bytes),
        }
    }
}

/// What one API server has counted since it started.
#[derive(Debug, Default)]
pub struct Reading {
    /// When the server started, which tells it from the others behind one address.
    pub server: String,
    pub resources: BTreeMap<String, Counted>,
}

#[derive(Debug, Default)]
pub struct Counted {
    /// A version through which the resource has been written.
    pub version: String,
    pub counts: Counts,
}

pub async fn read(api: &Api, path: &str) -> Result<Reading, Fault> {
    let page = api.text(path).await?;
    // The page is megabytes long, and events that waited for it would be timed wrongly.
    let parsed = tokio::task::spawn_blocking(|| Reading::parse(page)).await;
    parsed.ok().flatten().ok_or_else(Fault::unreadable)
}

impl Reading {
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
        let is_bytes = match metric {
            "apiserver_request_total" => false,
            "apiserver_response_sizes_sum" => true,
            _ => return None,
        };
        let (labels, number) = rest.rsplit_once("} ")?;
        let number = number.parse::<f64>().ok()? as u64;
        let label = |name: &str| {
            let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| *key == name).map_or("", |(_, value)| value.trim_matches('"'))
        };
        let plural = Some(label("resource")).filter(|plural| !plural.is_empty())?;
        let part = Part::of(label("subresource"))?;
        let code = label("code");
        let Counted { version, counts } =
            self.resources.entry(join(plural, label("group")).into()).or_default();
        let mut more = Counts::default();
        match label("verb") {
            // A list that is denied, or of a resource that does not exist, reads nothing.
            "LIST" if ["401", "403", "404"].contains(&code) => {}
            "LIST" if label("scope") == "cluster" && is_bytes => more.list_bytes = number,
            "LIST" if label("scope") == "cluster" => more.lists = number,
            _ if is_bytes || !label("dry_run").is_empty() => {}
            "POST" | "PUT" | "PATCH" | "APPLY" | "DELETE" if code.starts_with('2') => {
                label("version").clone_into(version);
                more.writes = number;
                more.status_writes = if part == Part::Status { number } else { 0 };
            }
            "PUT" | "PATCH" | "APPLY" if ["403", "429"].contains(&code) => {
                more.failed_writes = number;
                more.rejected_updates = number;
            }
            "POST" | "PUT" | "PATCH" | "APPLY" | "DELETE" => more.failed_writes = number,
            _ => {}
        }
        *counts = counts.combine(more, u64::saturating_add);
        Some(())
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
    let reading = Reading::parse(page.concat().as_bytes()).unwrap();
    let Counted { version, counts } = &reading.resources["deployments.apps"];
    let expected = Counts {
        writes: 1_500_020,
        status_writes: 20,
        failed_writes: 115,
        rejected_updates: 10,
        lists: 6,
        list_bytes: 8000,
    };
    assert_eq!((&*reading.server, &**version, *counts), ("1.7e+09", "v1", expected));
    assert!(Reading::parse("<html>Sign in</html>".as_bytes()).is_none());
}
