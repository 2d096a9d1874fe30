//! Honest writers whose load may be limited, and who must be free again once it has gone.

use super::*;

fn refreshers(set: Edit) -> [Controller; 2] {
    [Controller::new("setter", set), Controller::new("clearer", Edit::strip("annotations.refresh"))]
}

#[test]
fn a_refresh_annotation_is_free_again_after_its_burst() {
    let constant = || Edit::set("annotations.refresh", "now");
    for (set, objects, burst, period) in [
        (constant(), 1, SECOND * 30, 2000),
        (constant(), 1, MINUTE * 30, 2000),
        (constant(), 100, SECOND * 30, 2000),
        (Edit::stamp("annotations.refresh"), 1, SECOND * 30, 2000),
        (Edit::stamp("annotations.refresh"), 1, SECOND * 30, 100),
        (Edit::stamp("annotations.refresh"), 100, SECOND * 30, 2000),
    ] {
        play(SEEDS / 2, |sim| {
            let [setter, clearer] = refreshers(set.clone());
            sim.stage_on(objects, [setter.every(period).per_second(200), clearer.per_second(200)]);
            sim.run(burst);
            // On many objects, 20 s would still be a load.
            let calm = SECOND * if objects == 1 { 20 } else { 60 };
            sim.set_period(0, calm);
            sim.run(MINUTE * 3);
            let tally = sim.run(MINUTE * 30);
            let expected = (MINUTE * 30).div_duration_f64(calm) * objects as f64;
            assert!(
                tally.refused() == 0 && f64::from(tally.0[0].stored) > expected * 0.9,
                "{tally:?}"
            );
        });
    }
}

#[test]
fn a_batch_that_takes_and_drops_a_lock_for_each_item_is_never_refused() {
    play(2, |sim| {
        let lock = Edit::field("data.lock", |held, _| held.is_none().then(|| "worker".into()));
        sim.stage([Controller::new("worker", lock).every(55).per_second(100)]);
        assert!(sim.assert_left_alone(SECOND * 110, &Shape::ALL).stored() > 1900);
    });
}

#[test]
fn six_reshardings_in_four_minutes_are_never_refused() {
    for accounts in [["a", "a"], ["a", "b"]] {
        play(2, |sim| {
            let objects = sim.objects(400, Form::ConfigMap, &Edit::nothing());
            for step in 0..6 {
                let edit = Edit::set("labels.shard", ["one", "two"][step % 2]);
                let mover = sim.start(Controller::new(accounts[step % 2], edit).on(&objects));
                assert_eq!(sim.assert_left_alone(SECOND * 40, &Shape::ALL).0[mover].stored, 400);
                sim.stop(mover);
            }
        });
    }
}

#[test]
fn the_refused_side_of_a_fight_moves_an_endpoint_and_back_within_ten_seconds_each() {
    play(SEEDS, |sim| {
        let [keeper, loser] = rivals();
        sim.stage([keeper, loser.clone().every(300)]);
        assert!(sim.run(MINUTE * 12).losers().contains(&1));
        for endpoint in ["standby", "primary", "standby", "primary"] {
            let edit = loser.edit.clone().and(Edit::set("data.endpoint", endpoint));
            let has_passed = |_| {
                sim.run(SECOND);
                sim.write(&loser, 0, &edit).allowed
            };
            assert!((0..10).any(has_passed), "{endpoint}");
        }
        sim.run(MINUTE);
        assert!(sim.run(MINUTE * 10).stored() <= 620);
    });
}

#[test]
fn a_timer_over_many_objects_is_slowed_once_at_most() {
    for (objects, period, is_tried) in [(150, 60_000, false), (300, 30_000, true)] {
        play(SEEDS / 2, |sim| {
            let [setter, clearer] = refreshers(Edit::set("annotations.refresh", "now"));
            sim.stage_on(objects, [setter.every(period), clearer]);
            assert_eq!(sim.run(MINUTE * 28).refused() > 0, is_tried);
            assert_eq!(sim.run(MINUTE * 45).refused(), 0);
            let found = sim.replicas.only_loop();
            assert!(found.is_active() && found.action_in_words().contains("timers") == is_tried);
        });
    }
}
