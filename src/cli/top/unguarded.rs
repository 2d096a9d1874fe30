//! The busiest objects of a cluster that has no guard, from the sources of `watch`.

use std::time::Duration;

use serde::Serialize;

use crate::{
    cli::output::Page,
    finding::Sample,
    scan::{BusyObject, Live, Report},
    text::{listed, pace, span},
};

/// The writes since the start.
#[derive(Serialize)]
pub struct Seen {
    source: &'static str,
    seconds: f64,
    /// Each resource, with its namespace if only one is watched.
    pub watched: Vec<String>,
    objects: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(flatten)]
    object: Sample,
    managers: Vec<String>,
    writes: u64,
    writes_per_minute: f64,
    idle_seconds: u64,
}

impl Seen {
    /// The `limit` busiest objects of a watch's report.
    pub fn of(report: &Report, limit: usize) -> Self {
        let now = report.log.to.unwrap_or_default();
        let row = |busy: &BusyObject| {
            let mut watched = report.watch.as_ref()?.watched();
            let (_, watch) = watched.find(|(name, _)| *name == busy.object.resource)?;
            Some(Row {
                object: busy.object.clone(),
                managers: busy.writers.iter().filter_map(|one| one.manager.clone()).collect(),
                writes: busy.writes,
                writes_per_minute: busy.writes as f64 * 60.0 / watch.seconds.max(1.0),
                idle_seconds: now.since(busy.last_seen).as_secs(),
            })
        };
        Self {
            source: "watch",
            seconds: report.log.span().as_secs_f64(),
            watched: report.watch.as_ref().map(Live::watched_names).unwrap_or_default(),
            objects: report.objects.iter().filter_map(|busy| row(busy)).take(limit).collect(),
        }
    }

    pub fn render(&self, page: &mut Page) {
        if self.watched.is_empty() {
            return page.line("Found no guard. Waiting for the API server.");
        }
        let lasted = span(Duration::from_secs_f64(self.seconds));
        let watched = listed(&self.watched);
        page.line(&format!("Found no guard, so this is from {lasted} of watching {watched}."));
        if self.objects.is_empty() {
            return page.line("No writes have been seen.");
        }
        let rows = self.objects.iter().map(|row| {
            [
                row.object.to_string(),
                row.managers.join(", "),
                row.writes.to_string(),
                pace(row.writes_per_minute / 60.0),
                format!("{} s ago", row.idle_seconds),
            ]
        });
        page.line("");
        page.table(0, ["OBJECT", "FIELD MANAGERS", "WRITES", "RATE", "LAST"], rows);
    }
}
