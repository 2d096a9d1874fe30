//! A new leader, which has nothing but the WriteLoops.

use super::*;

/// Rivals that do not back off, so that a new leader meets them at once.
fn eager() -> [Controller; 2] {
    rivals().map(|side| Controller { retries: 0, ..side.every(50) })
}

#[test]
fn it_limits_a_fight_again_from_its_first_batch() {
    let against_itself = ["x", "y"].map(|value| Controller::new("a", Edit::set("data.k", value)));
    for writers in [eager(), rivals(), against_itself] {
        play(SEEDS / 2, |sim| {
            sim.stage(writers.clone());
            sim.until_refused(MINUTE * 6);
            sim.run(MINUTE);
            for _ in 0..3 {
                sim.replicas.restart(sim.now);
                let tally = sim.until_refused(SECOND * 30);
                assert!(tally.stored() <= 35, "{tally:?}");
                sim.run(SECOND * 5);
                assert_eq!(sim.replicas.only_loop().action, Action::Refusing);
            }
        });
    }
}

#[test]
fn a_named_keeper_holds_under_it_at_once() {
    play(SEEDS, |sim| {
        sim.stage(eager());
        sim.run(MINUTE);
        sim.replicas.decide(Some("ops:b"), None, sim.now);
        for span in [20, 3, 3, 20] {
            sim.replicas.restart(sim.now);
            let tally = sim.run(SECOND * span);
            assert!(tally.stored() <= 10 && tally.losers() == [0], "{tally:?}");
        }
    });
}

#[test]
fn it_limits_no_calm_object_of_a_limited_loop() {
    play(SEEDS / 2, |sim| {
        sim.stage(eager());
        let [a, b] = rivals();
        sim.stage([a.clone(), b.clone().every(10_000)]);
        sim.stage([a.every(10_000), b]);
        sim.run(MINUTE * 10);
        sim.replicas.restart(sim.now);
        let tally = sim.run(MINUTE * 10);
        assert!(tally.losers() == [0, 1], "{tally:?}");
    });
}

#[test]
fn it_takes_up_a_limit_over_many_objects_and_lets_go_when_one_side_does() {
    play(2, |sim| {
        sim.stage_on(300, keystore());
        sim.run(MINUTE * 7);
        sim.replicas.restart(sim.now);
        sim.run(MINUTE * 2);
        let tally = sim.run(MINUTE);
        assert!(tally.refused() > 0 && tally.stored() <= 120, "{tally:?}");
        sim.stop(0);
        sim.run(MINUTE * 20);
        assert_eq!(sim.run(MINUTE * 20).refused(), 0);
    });
}

#[test]
fn totals_go_on_and_no_rate_doubles() {
    play(SEEDS, |sim| {
        sim.stage(eager());
        let mut refused = u64::from(sim.run(MINUTE).refused());
        let before = sim.replicas.only_loop().clone();
        for lost_answers in [0, 1, 3] {
            // What a leader has counted since its last write goes with it.
            let stored = sim.replicas.only_loop().totals;
            let has_written = |sim: &Sim| sim.replicas.only_loop().totals != stored;
            refused += u64::from(sim.run_until(MINUTE, has_written).refused());
            sim.replicas.restart(sim.now);
            sim.replicas.lost_answers = lost_answers;
            for _ in 0..60 {
                refused += u64::from(sim.run(SECOND).refused());
                let found = sim.replicas.only_loop();
                assert!(found.pressure() < before.pressure() * 1.5, "{found:?}");
            }
        }
        (0..2).for_each(|side| sim.stop(side));
        sim.run(MINUTE * 30);
        let found = sim.replicas.only_loop();
        assert_eq!((found.totals.refused, found.first_seen), (refused, before.first_seen));
        assert_eq!(found.namespaces()[0].refused, refused);
        assert_eq!(found.sides.iter().filter_map(|side| side.refusals).sum::<u64>(), refused);
    });
}

#[test]
fn it_tells_the_rate_of_the_loop_and_not_of_its_own_first_write() {
    play_in(Mode::Audit, 1, |sim| {
        sim.stage(rivals());
        sim.run(MINUTE);
        sim.replicas.restart(sim.now);
        sim.run(SECOND);
        let [_, message] = rivals().map(|side| sim.write(&side, 0, &side.edit).review);
        let rate = message.split_once(" writes/min").unwrap().0.rsplit(' ').next().unwrap();
        assert!((1500.0..3000.0).contains(&rate.parse::<f64>().unwrap()), "{message}");
    });
}
