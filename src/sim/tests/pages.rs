//! The whole output of `status`, `explain` and `report`, and the simulator's own counts, as
//! snapshots. They change only where the changelog says so.

use loopguard_core::finding::{Loops, Workloads};

use super::*;
use crate::{
    block::ClusterContext,
    cluster::listing::{Health, Listing},
    report::{ClusterReport, DecidedLoop, GuardState, ReadinessReport, Survey},
    store::{Spec, WriteLoop},
    view,
    view::output::{Format, Page},
};

/// Pins what a command prints as text, and then as JSON on one line.
fn pin(name: &str, value: &impl serde::Serialize, render: impl FnOnce(&mut Page)) {
    let text = Format::Text.render(value, render).unwrap();
    let json = serde_json::to_string(value).unwrap();
    insta::assert_snapshot!(name, format!("{}{json}", anstream::adapter::strip_str(&text)));
}

#[test]
fn the_pages_of_a_fight_in_audit_mode() {
    let mut sim = Sim::new(0, Mode::Audit, "");
    let since = sim.now;
    sim.stage(keystore());
    sim.run(MINUTE);
    let (found, now) = (sim.replicas.only_loop().clone(), sim.now);

    let all = Loops { loops: vec![found.clone()] };
    let health = Health::Reporting { mode: "audit".into() };
    let listing = Listing { all, health, now, ..Listing::default() };
    pin("status", &listing, |page| listing.render(page, false));

    let context = ClusterContext::default();
    pin("explain", &found, |page| {
        view::describe::explain(
            page,
            &WriteLoop::new(&found.name, Spec::default()),
            &found,
            &Workloads::default(),
            &context,
            now,
        );
    });

    let survey = Survey {
        context: "prod".into(),
        guard: GuardState { watching_since: Some(since), ..GuardState::default() },
        write_loops: vec![DecidedLoop { found, decisions: Vec::new() }],
        ..Survey::default()
    };
    let clusters = vec![ClusterReport::of(survey, since, now)];
    let report = ReadinessReport { since, until: now, clusters, errors: Vec::new() };
    pin("report", &report, |page| view::report::show(page, &report, false));
}

#[test]
fn the_tallies_of_ten_minutes_under_enforce() {
    let fights = [
        ("rivals", rivals()),
        ("keystore", keystore()),
        ("issuers", issuers()),
        ("sync", sync_and_injector()),
    ];
    let lines = fights.map(|(name, controllers)| {
        let mut sim = Sim::new(0, Mode::Enforce, "");
        sim.stage(controllers);
        let counts = sim.run(MINUTE * 10).0.into_iter().map(|it| (it.stored, it.refused));
        format!("{name}, stored and rejected: {:?}", Vec::from_iter(counts))
    });
    insta::assert_snapshot!("tallies", lines.join("\n"));
}
