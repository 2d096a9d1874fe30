//! Faults that are reported at any rate, and honest work that is not reported at any size.

use super::*;
use crate::sim::forms::OtherKind;

fn unchanged(period: u64) -> Controller {
    Controller {
        writes_anyway: true,
        ..Controller::account("operator").every(period).per_second(100)
    }
}

fn reorderer() -> Controller {
    let shuffle = Edit::field("data.hosts", |_, now| {
        let mut lines: Vec<_> = (0..9).map(|n| format!("host-{n}")).collect();
        fastrand::Rng::with_seed(now.random).shuffle(&mut lines);
        Some(lines.join("\n"))
    });
    Controller::new("renderer", shuffle).every(60_000)
}

#[test]
fn unchanged_updates_are_one_loop_at_any_steady_rate() {
    for (objects, period, span) in
        [(6, 60_000, MINUTE * 15), (1, 50, SECOND * 20), (40, 600_000, MINUTE * 70)]
    {
        play(4, |sim| {
            sim.stage_on(objects, [unchanged(period)]);
            sim.assert_only_reported(span, Shape::NoOp);
            sim.assert_only_reported(span * 2, Shape::NoOp);
            let expected = (1, objects as u64);
            assert_eq!((sim.replicas.log.len(), sim.replicas.only_loop().object_count), expected);
        });
    }
}

#[test]
fn another_writers_changes_excuse_no_unchanged_update() {
    play(2, |sim| {
        let agent = Controller::new("agent", Edit::stamp("data.at")).every(5000);
        sim.stage([unchanged(10_000), agent]);
        sim.assert_only_reported(MINUTE * 10, Shape::NoOp);
    });
}

#[test]
fn a_resync_that_touches_each_object_a_few_times_is_no_loop() {
    play(2, |sim| {
        sim.stage_on(300, [unchanged(10_000)]);
        sim.assert_left_alone(SECOND * 30, &[]);
    });
}

#[test]
fn a_slow_reordering_is_reported_and_ranks_below_a_slower_fight() {
    play(4, |sim| {
        sim.stage([reorderer()]);
        sim.assert_only_reported(MINUTE * 10, Shape::SelfFight);
        sim.stage([unchanged(10_000)]);
        let [sync, injector] = sync_and_injector();
        sim.stage([sync.every(600_000), injector]);
        sim.run(MINUTE * 90);
        let shapes = sim.replicas.guard.loops(sim.now).loops.into_iter().map(|found| found.shape);
        assert_eq!(shapes.collect::<Vec<_>>(), [Shape::Fight, Shape::NoOp, Shape::SelfFight]);
    });
}

#[test]
fn twenty_new_values_a_second_are_churn_within_twenty_seconds() {
    play(2, |sim| {
        sim.stage([Controller::new("salter", Edit::renew("data.salt"))]);
        sim.assert_only_reported(SECOND * 20, Shape::Churn);
    });
}

#[test]
fn a_burst_of_a_few_seconds_is_no_churn() {
    play(2, |sim| {
        let loader = Controller::new("loader", Edit::renew("data.progress"));
        let object = sim.objects(1, Form::ConfigMap, &Edit::nothing()).start;
        for _ in 0..300 {
            assert!(sim.write(&loader, object, &loader.edit).allowed);
            sim.run(SECOND / 50);
        }
        sim.assert_left_alone(MINUTE, &[]);
    });
}

#[test]
fn agents_that_each_stamp_their_own_object_are_left_alone() {
    for agents in [300, 5000] {
        play(1, |sim| {
            let objects = sim.objects(agents, Form::ConfigMap, &Edit::nothing());
            let agent =
                |n| Controller::new("agent", Edit::stamp("data.at")).pod(numbered("agent", n));
            let agents: Vec<_> = objects.map(agent).collect();
            for _ in 0..9 {
                for (object, agent) in agents.iter().enumerate() {
                    assert!(sim.write(agent, object, &agent.edit).allowed);
                    sim.run(MINUTE / agents.len() as u32);
                }
                sim.assert_left_alone(SECOND, &[]);
            }
        });
    }
}

#[test]
fn a_gauge_that_wanders_over_a_few_values_is_left_alone_and_a_flapping_one_is_not() {
    static WIDGET: OtherKind = OtherKind {
        resource: "widgets.example.com",
        is_namespaced: true,
        body: |data| serde_json::json!({"status": {"cpu": data["cpu"]}}),
    };
    let stage = |sim: &mut Sim, objects, edit, period| {
        let objects = sim.objects(objects, Form::Other(&WIDGET), &Edit::nothing());
        let operator = Controller { writes_anyway: true, ..Controller::new("operator", edit) };
        sim.start(operator.through("status").every(period).on(&objects));
    };
    for (objects, values) in [(10, 3), (10, 6), (100, 4)] {
        play(4, |sim| {
            let gauge = Edit::field("data.cpu", move |_, now| {
                Some(format!("{}m", 20 + now.random % values))
            });
            stage(sim, objects, gauge, if objects > 10 { 60_000 } else { 15_000 });
            sim.assert_left_alone(MINUTE * 60, &[]);
        });
    }
    play(2, |sim| {
        stage(sim, 1, Edit::cycle("data.cpu", &["1m", "2m", "3m"]), 5000);
        sim.assert_only_reported(MINUTE * 5, Shape::SelfFight);
    });
}
