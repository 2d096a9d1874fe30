//! The rest of a report: the traffic of the log or the cluster, and what could not be seen.

use std::time::Duration;

use loopguard_core::{
    text::{account, counted, listed, rate, span},
    time::{MINUTE, SECOND, Time},
};

use super::{
    output::{Page, bytes},
    page::Chart,
};
use crate::{
    analysis::{
        load::{BusyObject, Reader},
        report::{
            InCluster, Report,
            live::{Live, LiveResource},
        },
    },
    source::audit::seen::Visible,
};

/// The rows of each table. The JSON has more.
const ROWS: usize = 10;

/// The names in one cell, so that a row stays on one line.
const NAMES: usize = 3;

/// The chart and the busiest objects, which a watch has too.
pub fn traffic(page: &mut Page, report: &Report) {
    if let Some((chart, to)) = chart(report, None).zip(report.log.to) {
        page.heading(&format!("From {} to {to}", chart.from));
        page.chart(chart);
    }
    objects(page, report);
}

pub fn of_log(page: &mut Page, report: &Report) {
    readers(page, report);
    writers(page, report);
    limits(page, report);
}

/// An entry's name, with the last part of its cluster's if the log has several.
fn placed<T>(entry: &InCluster<T>, name: &str, report: &Report) -> String {
    let short = |cluster: &str| cluster.rsplit('/').next().unwrap_or_default().to_owned();
    let all = &report.log.clusters;
    match entry.cluster.as_deref() {
        None => name.into(),
        Some(_) if all.len() == 1 => name.into(),
        Some(cluster) if all.iter().filter(|other| short(other) == short(cluster)).count() > 1 => {
            format!("{name} in {cluster}")
        }
        Some(cluster) => format!("{name} in {}", short(cluster)),
    }
}

fn few(names: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let more = (names.len() > NAMES).then(|| format!("{} more", names.len() - NAMES));
    names.take(NAMES).chain(more).collect::<Vec<_>>().join(separator)
}

/// The writes and lists over time, with a loop's time to `highlight`.
pub fn chart(report: &Report, highlight: Option<(Time, Time)>) -> Option<Chart> {
    let has_lists = report.visible.lists && !report.chart.lists.is_empty();
    let lists = has_lists.then(|| ("Lists", report.chart.lists.clone()));
    Some(Chart {
        from: report.log.from?,
        step: Duration::from_secs(report.chart.step_seconds),
        series: [("Writes", report.chart.writes.clone())].into_iter().chain(lists).collect(),
        highlight,
    })
}

fn objects(page: &mut Page, report: &Report) {
    if report.objects.is_empty() {
        return;
    }
    page.heading("Busiest objects");
    let row = |busy: &InCluster<BusyObject>| {
        // One write makes no rate, so it counts over a minute, or over all that was seen.
        let mut resources = report.watch.iter().flat_map(|live| &live.resources);
        let own = resources.find(|one| one.resource == busy.object.resource);
        let watched = own.and_then(|own| own.watched.as_ref());
        let seen = watched.map_or(report.log.span(), |own| Duration::from_secs_f64(own.seconds));
        let shortest = seen.clamp(SECOND, MINUTE);
        let minutes = busy.last_seen.since(busy.first_seen).max(shortest).div_duration_f64(MINUTE);
        let writers = busy.writers.iter().map(|writer| {
            let name = match (account(&writer.user), &writer.manager) {
                ("", manager) => manager.as_deref().unwrap_or("unknown"),
                (user, _) => user,
            };
            format!("{name} ({})", writer.writes + writer.failed_writes)
        });
        let exempt = if busy.exempt { " (exempt)" } else { "" };
        [
            placed(busy, &format!("{}{exempt}", busy.object), report),
            busy.writes.to_string(),
            rate(busy.writes as f64 / minutes),
            if report.watch.is_some() { "-".into() } else { busy.failed_writes.to_string() },
            few(writers, ", "),
        ]
    };
    let writers = if report.watch.is_some() { "MANAGERS" } else { "WRITERS" };
    let heading = ["OBJECT", "WRITES", "A MINUTE", "FAILED", writers];
    page.table(2, heading, report.objects.iter().take(ROWS).map(row));
}

fn readers(page: &mut Page, report: &Report) {
    let Visible { lists, watches, selectors, .. } = report.visible;
    page.heading("Readers of all namespaces");
    if report.readers.is_empty() {
        let word = |visible| if visible { "none" } else { "not visible" };
        return page.line(&format!("  Lists: {}. Watches: {}.", word(lists), word(watches)));
    }
    let row = |reader: &InCluster<Reader>| {
        let [lists, watches] =
            [(reader.lists, lists), (reader.watches, watches)].map(|(reads, visible)| match reads
                .without_selector
            {
                _ if !visible && reads.total() == 0 => "not visible".into(),
                whole if whole > 0 && selectors && whole == reads.total() => {
                    format!("{whole} unfiltered")
                }
                whole if whole > 0 && selectors => {
                    format!("{} ({whole} with no selector)", reads.total())
                }
                _ => reads.total().to_string(),
            });
        let size = if reader.bytes_heard > 0 {
            format!(" ({})", bytes(reader.bytes_heard))
        } else {
            String::new()
        };
        let [again, slow, failed] =
            [reader.relists, reader.slow_lists, reader.failed_lists].map(|count| count.to_string());
        [
            placed(reader, account(&reader.user), report),
            few(reader.resources.iter().cloned(), ","),
            lists,
            again,
            slow,
            failed,
            watches,
            format!("{}{size}", reader.writes_heard),
        ]
    };
    page.table(
        2,
        ["READER", "OF", "LISTS", "AGAIN", "SLOW", "FAILED", "WATCHES", "WRITES HEARD"],
        report.readers.iter().take(ROWS).map(row),
    );
}

fn writers(page: &mut Page, report: &Report) {
    if !report.writers.is_empty() {
        page.heading("Busiest writers");
        page.table(
            2,
            ["WRITER", "WRITES"],
            report.writers.iter().take(ROWS).map(|writer| {
                [placed(writer, account(&writer.user), report), writer.writes.to_string()]
            }),
        );
    }
    if !report.bursts.is_empty() {
        page.heading("Bursts, which are not loops");
        let rows = report.bursts.iter().take(ROWS).map(|burst| {
            let lasted = span(burst.last_seen.since(burst.first_seen));
            [
                placed(burst, account(&burst.user), report),
                burst.first_seen.to_string(),
                lasted,
                burst.objects.to_string(),
                burst.writes.to_string(),
            ]
        });
        page.table(2, ["WRITER", "FROM", "FOR", "OBJECTS", "WRITES"], rows);
    }
    if !report.leases.is_empty() {
        page.heading("Leader-election renewals that failed or were slow");
        let rows = report.leases.iter().take(ROWS).map(|lease| {
            let (codes, slowest) = (
                listed(lease.codes.iter().map(u16::to_string)),
                span(Duration::from_millis(lease.slowest_ms)),
            );
            [
                placed(lease, &format!("{}/{}", lease.namespace, lease.name), report),
                account(&lease.user).into(),
                lease.failed.to_string(),
                codes,
                lease.slow.to_string(),
                slowest,
            ]
        });
        page.table(2, ["LEASE", "HOLDER", "FAILED", "CODES", "SLOW", "SLOWEST"], rows);
    }
}

fn limits(page: &mut Page, report: &Report) {
    let (log, visible) = (&report.log, report.visible);
    page.heading("This log");
    page.line(&format!(
        "  {}, with {} and {} that failed.",
        counted(log.events, "event"),
        counted(log.writes, "stored write"),
        log.failed_writes,
    ));
    if log.skipped > 0 {
        page.line(&format!("  Skipped {}.", log.skipped_by_cause));
    }
    if log.clusters.len() > 1 {
        page.line(&format!("  It has {} clusters, and each was judged alone.", log.clusters.len()));
    }
    let kinds = [
        (visible.lists, "lists"),
        (visible.watches, "watches"),
        (visible.selectors, "selectors"),
        (visible.leases, "lease renewals"),
    ];
    let missing: Vec<_> =
        kinds.iter().filter(|(is_there, _)| !is_there).map(|(_, kind)| kind).collect();
    if !missing.is_empty() {
        page.line(&format!("  It lacks {}, so those are not visible.", listed(&missing)));
    }
    if log.updates_without_body > 0 {
        let updates = counted(log.updates_without_body, "update");
        page.line(&format!(
            "  It has no body for {updates}, so it cannot show their fields, or \
             tell an undo from other work."
        ));
    }
    if log.updates_without_body > 0 || !missing.is_empty() {
        page.line("  For an audit policy that shows more: `loopguard scan --print-audit-policy`");
    }
}

pub fn show(page: &mut Page, report: &Report, live: &Live) {
    resources(page, live);
    listers(page, report);
    page.heading("This watch");
    page.line(&format!(
        "  It was sent {}, and took {} of the requests in flight on {}.",
        counted(report.log.events, "stored write"),
        counted(live.samples, "sample"),
        counted(live.servers as u64, "API server"),
    ));
    let gaps = live.gaps.iter().filter(|gap| !report.log.unseen.contains(gap));
    gaps.for_each(|gap| page.line(&format!("  {gap}")));
    if let Some(fix) = live.grant() {
        page.heading(&fix.title);
        page.snippet(&fix.text);
    }
}

fn resources(page: &mut Page, live: &Live) {
    if live.resources.is_empty() {
        return;
    }
    page.heading("Resources");
    let row = |LiveResource { resource, watched, counted }: &LiveResource| {
        let each_minute = |count: Option<u64>| match count.unwrap_or(0) {
            0 => "-".into(),
            count => rate(count as f64 * 60.0 / live.counted_seconds),
        };
        let counted = counted.as_ref();
        let sent = counted.map(|all| all.list_bytes).filter(|sent| *sent > 0);
        [
            resource.clone(),
            watched.as_ref().map_or("not watched".into(), |watched| watched.events.to_string()),
            each_minute(counted.map(|all| all.writes + all.failed_writes)),
            each_minute(counted.map(|all| all.lists)),
            sent.map_or("-".into(), bytes),
        ]
    };
    let rows = live.resources.iter().enumerate();
    let rows =
        rows.filter(|(at, one)| *at < ROWS || one.watched.is_some()).map(|(_, one)| row(one));
    page.table(2, ["RESOURCE", "EVENTS", "WRITES/MIN", "LISTS/MIN", "LISTS SENT"], rows);
}

fn listers(page: &mut Page, report: &Report) {
    if report.readers.is_empty() {
        return;
    }
    page.heading("Listers of all namespaces, as estimated from samples");
    let row = |reader: &InCluster<Reader>| {
        [
            account(&reader.user).into(),
            Vec::from_iter(reader.resources.iter().cloned()).join(", "),
            reader.estimate.as_ref().map_or(0, |estimate| estimate.sightings).to_string(),
            format!("{} {}", reader.hedge().trim_end(), rate(reader.lists_per_minute)),
        ]
    };
    page.table(
        2,
        ["LISTER", "OF", "CAUGHT", "LISTS/MIN"],
        report.readers.iter().take(ROWS).map(row),
    );
}
