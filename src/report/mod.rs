//! From a cluster's WriteLoops to a decision: what `enforce` would refuse, and where it is safe.
//!
//! This is the JSON of `report`. There is no I/O here.

mod loops;
mod readiness;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use serde::Serialize;

use self::loops::{Unsettled, refusals, unsettled};
pub use self::{
    loops::{NO_KEEPER, Refusal, Row},
    readiness::{Listed, Readiness, Verdict},
};
use crate::{
    cluster::decision::Decision,
    finding::{Loop, Workloads},
    text::{listed, quoted, span},
    time::{MINUTE, Time, millis},
};

/// How long the guard must have watched before it calls anything ready. A nightly job needs a night.
const ENOUGH: Duration = MINUTE.saturating_mul(24 * 60);

#[derive(Serialize)]
pub struct Report {
    pub since: Time,
    pub until: Time,
    pub clusters: Vec<Cluster>,
    /// The contexts that could not be read.
    pub errors: Vec<Unread>,
}

#[derive(Serialize)]
pub struct Unread {
    pub context: String,
    pub error: String,
}

/// What was read from one cluster.
#[derive(Default)]
pub struct Survey {
    pub context: String,
    pub guard: Guard,
    pub rows: Vec<Row>,
    pub pause: Option<Decision>,
    /// Why some loop may be missing from `rows`.
    pub gaps: Vec<String>,
    /// `None` if they may not be listed.
    pub namespaces: Option<BTreeMap<String, Listed>>,
    pub workloads: Workloads,
}

/// What is known of the guard itself.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Guard {
    /// Now, less the time within the report's period in which the API server is known to have
    /// reached the guard. `None` if no guard is known to be reporting.
    pub watching_since: Option<Time>,
    pub registered_since: Option<Time>,
    /// The start of the oldest loop that has a row.
    pub first_record: Option<Time>,
    /// The furthest that it may go.
    pub mode: Option<String>,
    pub paused: bool,
    /// Why a dry-run write brought no word that it is reporting.
    pub doubt: Option<String>,
}

#[derive(Serialize)]
pub struct Cluster {
    pub context: String,
    pub guard: Guard,
    /// What the report cannot know.
    pub caveats: Vec<String>,
    pub refusals: Vec<Refusal>,
    pub unsettled: Vec<Unsettled>,
    pub decisions: Vec<Decision>,
    /// The loops that began before the report's span, whose counts include earlier writes.
    pub estimated: Vec<String>,
    pub namespaces: Vec<Readiness>,
    /// A policy that enforces in the namespaces that are ready, and audits everywhere else.
    pub policy: String,
    pub loops: Vec<Loop>,
    #[serde(skip_serializing_if = "Workloads::is_empty")]
    pub workloads: Workloads,
}

impl Cluster {
    /// The report on what has happened from `since` until `now`.
    pub fn of(survey: Survey, since: Time, now: Time) -> Self {
        let Survey { context, mut guard, mut rows, pause, gaps, namespaces, workloads } = survey;
        guard.first_record = rows.iter().map(|row| row.found.first_seen).min();
        guard.paused = pause.is_some();
        let made = rows.iter().flat_map(|row| row.decisions.clone());
        let decisions = pause.into_iter().chain(made).collect();
        rows.retain(|Row { found, .. }| found.is_active() || found.last_seen >= since);
        let may_refuse = !guard.paused && guard.mode.as_ref().is_none_or(|mode| mode == "enforce");
        let mut enforced = Vec::new();
        let mut estimated = Vec::new();
        for row in &mut rows {
            row.apply_keeper();
            if may_refuse {
                enforced.extend(row.enforced_in());
            }
            if row.found.first_seen < since {
                estimated.push(row.found.name.clone());
                row.forget_namespaces_quiet_since(since);
            }
        }
        rows.sort_by_cached_key(|Row { found, .. }| {
            (
                Reverse((found.totals.refused + found.totals.would_refuse, found.severity())),
                found.name.clone(),
            )
        });
        let refusals: Vec<_> = rows.iter().flat_map(|row| refusals(&row.found)).collect();
        let unsettled: Vec<_> = rows.iter().filter_map(|row| unsettled(row, &refusals)).collect();
        let loops: Vec<_> = rows.into_iter().map(|row| row.found).collect();

        let needed = ENOUGH.min(now.since(since));
        let blind = match guard.watching_since.map(|start| now.since(start)) {
            None => Some("no guard is known to be reporting".into()),
            Some(watched) if watched < needed => Some(format!(
                "the guard has watched for only {} of the {} that it takes",
                span(watched),
                span(needed)
            )),
            Some(_) => None,
        };
        let doubts: Vec<_> = blind.into_iter().chain(gaps).collect();
        let none = if enforced.is_empty() { "No namespace" } else { "No further namespace" };
        let mut caveats: Vec<_> = doubts
            .iter()
            .map(|doubt| format!("{none} can be called ready, since {doubt}."))
            .collect();
        if namespaces.is_none() {
            caveats.push("You may not list namespaces or webhooks, so only namespaces with a loop are judged.".into());
        }
        if !estimated.is_empty() {
            caveats.push(format!(
                "The counts of {} include writes from before the start of this report.",
                listed(&estimated)
            ));
        }
        let evidence = readiness::Evidence {
            loops: &loops,
            refusals: &refusals,
            unsettled: &unsettled,
            enforced: &enforced,
            old_enough: Time::from_millis(now.millis().saturating_sub(millis(needed))),
            doubt: doubts.first(),
        };
        let namespaces = evidence.judge(namespaces);
        let policy = policy(&namespaces);
        Self {
            context,
            guard,
            caveats,
            refusals,
            unsettled,
            decisions,
            estimated,
            namespaces,
            policy,
            loops,
            workloads,
        }
    }
}

fn policy(namespaces: &[Readiness]) -> String {
    let ready = namespaces.iter().filter(|namespace| namespace.verdict.is_ready());
    let names: String =
        ready.map(|namespace| format!("\n        - {}", quoted(&namespace.name))).collect();
    // A rule that lists no namespace would match them all.
    match names.as_str() {
        "" => "mode: audit\n".into(),
        _ => {
            format!("mode: audit\nrules:\n  - match:\n      namespace:{names}\n    mode: enforce\n")
        }
    }
}
