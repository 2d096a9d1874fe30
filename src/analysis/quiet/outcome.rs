//! The answer of a check as its JSON has it, and the count of writes that store nothing.
//!
//! The API server's counters know no namespace. So each kind is watched in all namespaces, and the
//! successful writes that no event accounts for have changed nothing.

use std::time::Duration;

use futures::future::OptionFuture;
use futures::future::try_join_all;
use loopguard_core::{
    finding::{Difference, cause::Writers},
    time::Time,
};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use crate::{
    k8s::{Api, Fault, PATIENCE, discovery::Resource, login::Login, within},
    source::live::{
        Coverage, LiveStream, ObjectAccess, Purpose,
        counters::{self, Series, Traffic},
        event_counts, servers,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum QuietVerdict {
    Quiet,
    NotQuiet,
    /// No late write was seen, but one could have been missed.
    Incomplete,
}

impl QuietVerdict {
    pub(super) fn of(unsettled: &[Unsettled], unstored: &[Unstored], gaps: &[String]) -> Self {
        if !unsettled.is_empty() || unstored.iter().any(|writes| writes.fails) {
            Self::NotQuiet
        } else if gaps.is_empty() {
            Self::Quiet
        } else {
            Self::Incomplete
        }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QuietOutcome {
    pub verdict: QuietVerdict,
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    pub resources: Vec<String>,
    /// A cluster-scoped kind is among those.
    pub cluster_scoped: bool,
    pub seconds: f64,
    pub settle_seconds: f64,
    /// The time since the last write.
    pub silent_seconds: f64,
    /// Those that count, the ones while it settled among them.
    pub writes: u64,
    #[serde(rename = "objects")]
    pub unsettled: Vec<Unsettled>,
    #[serde(rename = "noOps")]
    pub unstored: Vec<Unstored>,
    /// Why those could not be counted.
    #[serde(rename = "noOpsUnknown")]
    pub unstored_unknown: Option<String>,
    pub gaps: Vec<String>,
}

/// An object that was written after the time to settle, or the new objects of one writer.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unsettled {
    pub resource: String,
    pub namespace: String,
    pub names: Vec<String>,
    /// Those of its latest writes, the most frequent first.
    pub fields: Vec<String>,
    pub managers: Vec<String>,
    /// The object's other field managers, if a write left no name, as a removal or a delete does.
    pub suspects: Option<Vec<String>>,
    pub difference: Difference,
    #[serde(skip)]
    pub who: Writers,
    pub writes: u64,
    pub seconds_apart: Option<f64>,
    pub last_write: Time,
    #[serde(rename = "deleted")]
    pub is_deleted: bool,
}

/// Writes to a resource, in any namespace, that stored nothing.
#[derive(Debug, Serialize)]
pub struct Unstored {
    pub resource: String,
    #[serde(rename = "updates")]
    pub unchanged: u64,
    pub failed: u64,
    /// Updates that got 429 or 403. They are not among the failed writes.
    pub rejected: u64,
    /// They fail the check.
    pub fails: bool,
    pub seconds: f64,
}

pub struct CheckedKind {
    pub resource: Resource,
    /// Without an object where the check looks, updates of this kind are someone else's.
    pub has_objects: bool,
    /// The policy exempts writes to its status.
    pub ignores_status: bool,
}

#[derive(Default)]
pub struct UnstoredCounts {
    pub found: Vec<Unstored>,
    /// Why some or all could not be counted.
    pub fault: Option<Fault>,
}

/// Takes most of `silence`. It lets the start pass, in which a controller checks its last write.
/// `too_fast` is the writes a second that fail the check.
pub async fn count(
    login: Option<&Login>,
    api: Api,
    kinds: Vec<CheckedKind>,
    silence: Duration,
    too_fast: f64,
) -> UnstoredCounts {
    sleep(silence / 4).await;
    let mut stream = LiveStream::new(api, ObjectAccess::Metadata);
    for kind in kinds.iter().filter(|kind| kind.has_objects) {
        stream.watch(kind.resource.clone(), Purpose::Wanted);
    }
    let traffic =
        match within(silence + PATIENCE, measure(login, &mut stream, silence * 2 / 3)).await {
            Ok(traffic) => traffic,
            Err(fault) => return UnstoredCounts { found: Vec::new(), fault: Some(fault) },
        };
    let mut counts = UnstoredCounts::default();
    for kind in kinds {
        let Some(total) = traffic.totals.get(&*kind.resource.name) else { continue };
        let exempt = if kind.ignores_status { total.counts.get(Series::StatusWrites) } else { 0 };
        let no_ops = total.no_ops(Duration::ZERO);
        if kind.has_objects && no_ops.is_none() && total.counts.writes() > exempt {
            let coverage = &stream.watches[&kind.resource.name];
            let is_forbidden = coverage.namespace.is_some() || coverage.is_refused();
            counts.fault = Some(if is_forbidden { Fault::Forbidden } else { Fault::broken() });
        }
        let unchanged = no_ops.unwrap_or(0).saturating_sub(exempt);
        let rejected = if kind.has_objects { total.counts.rejected_updates() } else { 0 };
        let failed = total.counts.failed_writes().saturating_sub(total.counts.rejected_updates());
        let seconds = traffic.span.as_secs_f64();
        // One write may have been stored before the watch began, and counted after. But a writer
        // that is rejected backs off, so a single rejection may be all that shows of a fight.
        if rejected > 0 || unchanged + failed > 1 {
            counts.found.push(Unstored {
                resource: kind.resource.name.to_string(),
                fails: rejected > 0 || (unchanged + failed) as f64 >= too_fast * seconds,
                unchanged,
                failed,
                rejected,
                seconds,
            });
        }
    }
    counts
}

/// Events are counted from before the first reading until after the last, so that no stored write
/// can pass for an unchanged one.
async fn measure(
    login: Option<&Login>,
    stream: &mut LiveStream,
    span: Duration,
) -> Result<Traffic, Fault> {
    stream.read_until(Coverage::is_settled, PATIENCE, |_, _, _| {}).await;
    let clock = stream.sender.clock;
    let mut servers = OptionFuture::from(login.map(servers::find)).await.unwrap_or_default();
    if servers.is_empty() {
        servers.push(stream.api.clone());
    }
    let read_all = async || {
        let all = servers.iter().map(|api| counters::read(api, counters::PATH));
        Ok::<_, Fault>((try_join_all(all).await?, clock.now()))
    };
    let events_before = event_counts(&stream.watches);
    let (first, start) = read_all().await?;
    timeout(span, async {
        loop {
            stream.next().await;
        }
    })
    .await
    .ok();
    let (last, end) = read_all().await?;
    stream.catch_up(PATIENCE, |_, _, _| {}).await;

    let mut traffic = Traffic::default();
    for reading in first {
        traffic.add(reading, events_before.clone(), start);
    }
    for reading in last {
        traffic.add(reading, event_counts(&stream.watches), end);
    }
    // The server has restarted, or the connection has moved to another.
    if traffic.span.is_zero() {
        return Err(Fault::broken());
    }
    Ok(traffic)
}
