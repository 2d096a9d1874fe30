//! The tally of load, as far as a watch can fill it. The API server's counters give the requests,
//! and samples give the account that sends most of them.
//!
//! The counters have no namespace. So a watch of one namespace makes a finding of them only if
//! samples catch that account there.

use itertools::Itertools;
use loopguard_core::{
    finding::{Party, Sample},
    meter::Period,
    policy::Thresholds,
    time::Time,
};

use crate::{
    analysis::{
        load::{
            StuckWriter,
            overload::Overload,
            requests::{Requests, Tally, UNKNOWN},
        },
        report::{InCluster, Report},
    },
    source::{
        Verb,
        audit::event::LEASES,
        live::{
            counters::{Series, Traffic},
            requests::InFlight,
        },
    },
};

/// An account is named once it has this many samples, and three quarters of those of its kind.
const SAMPLES_TO_NAME: u64 = 2;

/// The requests that samples have caught.
#[derive(Default)]
pub struct CaughtRequests {
    /// The namespace that is watched, unless all are.
    pub namespace: Option<String>,
    all: Tally,
    /// The requests in the namespaces that are watched.
    in_scope: Tally,
}

impl CaughtRequests {
    pub fn add(&mut self, InFlight { user, verb, resource, namespace, .. }: &InFlight) {
        self.all.add(user, *verb, resource, 0, 0);
        if self.namespace.as_ref().is_none_or(|watched| watched == namespace) {
            self.in_scope.add(user, *verb, resource, 0, 0);
        }
    }

    /// The account that sends most such requests in the namespaces that are watched.
    pub fn sender_in_scope(&self, verb: Verb, resource: &str) -> Option<&str> {
        sender(&self.in_scope, verb, resource)
    }
}

fn sender<'a>(samples: &'a Tally, verb: Verb, resource: &str) -> Option<&'a str> {
    let rows = samples.rows().filter(|row| row.verb == verb && *row.resource == *resource);
    let all: u64 = rows.clone().map(|row| row.requests).sum();
    let most = rows.max_by_key(|row| row.requests)?;
    (most.requests >= SAMPLES_TO_NAME && most.requests * 4 >= all * 3).then_some(&most.user)
}

/// Adds the counted requests to `report`, with the stuck writers and the storms of GETs among them.
pub fn add_to(
    report: &mut Report,
    traffic: &Traffic,
    caught: &CaughtRequests,
    thresholds: &Thresholds,
    now: Time,
) {
    let counts = traffic.totals.values().map(|total| &total.counts);
    let all = counts.map(|it| it.requests(|_, _| true) + it.get(Series::DryRuns)).sum();
    report.log.requests = all;
    for (resource, total) in &traffic.totals {
        let is_in_a_loop = report.loops.iter().any(|found| found.resources().contains(&**resource));
        let can_judge =
            traffic.span >= thresholds.sustained / 2 && !is_in_a_loop && resource != LEASES;
        for (series, &requests) in total.counts.0.iter().filter(|(_, count)| **count > 0) {
            let Series::Requests(verb, code) = *series else { continue };
            let user = sender(&caught.all, verb, resource);
            let is_caught_here = user.is_some() && user == caught.sender_in_scope(verb, resource);
            let is_judged = can_judge && (caught.namespace.is_none() || is_caught_here);
            let row = Requests {
                user: user.unwrap_or(UNKNOWN).into(),
                verb,
                resource: resource.as_str().into(),
                code,
                requests,
                bytes: if code == 200 { total.counts.get(Series::ResponseBytes(verb)) } else { 0 },
                estimated: user.is_some(),
            };
            let period = Period { count: requests, first: now - traffic.span, last: now };
            if is_judged && verb == Verb::Get {
                let client = Party { user: row.user.to_string(), ..Party::default() };
                let objects = Sample { resource: resource.clone(), ..Sample::default() };
                let storm = Overload::of_gets(client, objects, period, all);
                report.overloads.extend(InCluster::all(None, storm));
            } else if is_judged && verb.is_write() && code >= 400 {
                let stored = total.counts.requests(|other, code| other == verb && code < 300);
                let stuck = StuckWriter::counted(&row, stored, period, thresholds);
                report.conflicts.extend(InCluster::all(None, stuck));
            }
            report.load.extend(InCluster::all(None, [row]));
        }
    }
}
