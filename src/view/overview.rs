//! The rest of a report: the traffic of the log or the cluster, and what could not be seen.

use std::time::Duration;

use itertools::Itertools;
use loopguard_core::{
    finding::Sample,
    text::{account, counted, first_few, listed, percent, rate, span},
    time::{MINUTE, SECOND, Time},
};

use super::{
    output::{Page, bytes},
    page::Chart,
};
use crate::{
    analysis::{
        load::{BusyObject, Reader, per_minute, requests::Requests},
        report::{
            InCluster, Report,
            live::{FieldChanges, Live, LiveResource},
        },
    },
    source::audit::seen::Visible,
};

/// The rows of each table. The JSON has more.
const ROWS: usize = 10;

/// The names in one cell, so that a row stays on one line.
const NAMES: usize = 3;

/// What follows the findings: the changes of one object, the busiest requests, and for a bug
/// report what runs the writers.
pub fn summary(page: &mut Page, report: &Report, details: bool) {
    if details || report.findings().is_empty() {
        busiest(page, report, if details { ROWS } else { NAMES });
    }
    let Some(live) = &report.watch else { return };
    if let Some(object) = &live.object {
        changes(page, object, live, report.log.span());
    }
    if details || page.is_document() {
        page.heading("Versions");
        let programs = live.programs.iter().map(|program| {
            (
                account(&program.user),
                [vec![program.workload.clone()], program.images.clone()].concat(),
            )
        });
        let kubernetes = live.kubernetes_version.clone().unwrap_or("unknown".into());
        page.facts([("Kubernetes", vec![kubernetes])].into_iter().chain(programs));
    }
}

fn busiest(page: &mut Page, report: &Report, rows: usize) {
    if report.load.is_empty() {
        return;
    }
    page.heading("Busiest requests");
    let span = report
        .watch
        .as_ref()
        .map_or(report.log.span(), |live| Duration::from_secs_f64(live.counted_seconds));
    let row = |row: &InCluster<Requests>| {
        [
            placed(row, account(&row.user), report),
            format!("{} {}", row.verb, row.resource),
            if row.succeeded() { "-".into() } else { row.code.to_string() },
            rate(per_minute(row.requests, span)),
            percent(row.requests as f64 / report.log.requests as f64),
            if row.bytes > 0 { bytes(row.bytes) } else { "-".into() },
        ]
    };
    let heading = ["ACCOUNT", "REQUEST", "FAILED WITH", "A MINUTE", "SHARE", "SIZE"];
    page.table(2, heading, report.load.iter().take(rows).map(row));
    if report.watch.is_some() {
        page.line("  The API server counted these, in all namespaces. Accounts are estimates from samples.");
    }
}

fn changes(page: &mut Page, object: &Sample, live: &Live, span: Duration) {
    page.heading(&format!("Changes of {object}"));
    if live.changes.is_empty() {
        return page.line("  None.");
    }
    let row = |FieldChanges { field, writer, changes }: &FieldChanges| {
        [
            field.clone(),
            writer.manager.clone().unwrap_or("unknown".into()),
            account(&writer.user).into(),
            changes.to_string(),
            rate(per_minute(*changes, span)),
        ]
    };
    let heading = ["FIELD", "FIELD MANAGER", "ACCOUNT", "CHANGES", "A MINUTE"];
    page.table(2, heading, live.changes.iter().map(row));
}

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
    bursts_and_leases(page, report);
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
            first_few(&Vec::from_iter(writers), NAMES),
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
        let size = (reader.bytes_heard > 0).then(|| format!(" ({})", bytes(reader.bytes_heard)));
        let [again, slow, failed] =
            [reader.relists, reader.slow_lists, reader.failed_lists].map(|count| count.to_string());
        [
            placed(reader, account(&reader.user), report),
            first_few(&Vec::from_iter(&reader.resources), NAMES),
            lists,
            again,
            slow,
            failed,
            watches,
            reader.writes_heard.to_string() + &size.unwrap_or_default(),
        ]
    };
    let heading = ["READER", "OF", "LISTS", "AGAIN", "SLOW", "FAILED", "WATCHES", "WRITES HEARD"];
    page.table(2, heading, report.readers.iter().take(ROWS).map(row));
}

fn bursts_and_leases(page: &mut Page, report: &Report) {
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
            let codes = listed(lease.codes.iter().map(u16::to_string));
            let slowest = span(Duration::from_millis(lease.slowest_ms));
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
    let log = &report.log;
    let visible = report.visible;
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
            reader.resources.iter().cloned().join(", "),
            reader.estimate.as_ref().map_or(0, |estimate| estimate.sightings).to_string(),
            format!("{} {}", reader.hedge().trim_end(), rate(reader.lists_per_minute)),
        ]
    };
    let heading = ["LISTER", "OF", "CAUGHT", "LISTS/MIN"];
    page.table(2, heading, report.readers.iter().take(ROWS).map(row));
}
