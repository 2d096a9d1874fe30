//! The rest of a watch's report: the cluster's traffic, and what could not be seen.

use super::overview::ROWS;
use crate::{
    cli::output::{Page, bytes},
    scan::{InCluster, Live, LiveResource, Reader, Report},
    text::{account, counted, rate},
};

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
