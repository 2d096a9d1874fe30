//! Fights over many objects, of which none is fast enough to reject alone.

use super::*;

/// What a fight of 40 writes a second may store in ten minutes, once it is down by 95%.
const DOWN: u32 = 40 * 600 / 20;

#[test]
fn a_fight_spread_over_a_whole_cluster_is_one_loop_and_stays_down_whichever_side_is_quicker() {
    for rates in [[20, 21], [21, 20]] {
        play(1, |sim| {
            let [adder, owner] = keystore();
            sim.stage_everywhere([adder.per_second(rates[0]), owner.per_second(rates[1])]);
            sim.run(MINUTE * 35);
            assert_eq!(sim.replicas.only_loop().shape, Shape::Fight);
            sim.run(MINUTE * 25);
            for _ in 0..12 {
                let tally = sim.run(MINUTE * 10);
                assert!(tally.stored() <= DOWN, "{tally:?}");
            }
            let found = sim.replicas.only_loop();
            assert_eq!((found.object_count, &*found.resource), (18_299, "configmaps,secrets"));
            assert_eq!(sim.replicas.guard.stats(sim.now).early_evictions, 0);
        });
    }
}

#[test]
fn without_one_side_a_whole_cluster_is_released_within_twenty_minutes() {
    play(2, |sim| {
        sim.stage_everywhere(keystore());
        let loser = sim.run(MINUTE * 75).losers()[0];
        sim.stop(1 - loser);
        sim.run(MINUTE * 20 + SECOND);
        let asker = Controller { dry_run: true, ..keystore()[loser].clone() };
        assert!((0..18_299).all(|object| sim.write(&asker, object, &asker.edit).allowed));
        assert_eq!(sim.run(MINUTE * 60).refused(), 0);
    });
}

#[test]
fn a_real_fight_stays_down_past_the_trial() {
    let stamped = |side: Controller| Controller {
        edit: side.edit.clone().with(Edit::stamp("annotations.at")),
        ..side
    };
    for (objects, writers) in [(600, rivals()), (300, issuers()), (30, rivals().map(stamped))] {
        play(SEEDS / 2, |sim| {
            sim.stage_on(objects, writers.clone());
            sim.run(MINUTE * 8);
            for _ in 0..5 {
                let stored = sim.run(MINUTE * 10).stored();
                assert!(stored <= DOWN && sim.replicas.only_loop().wide, "{objects}: {stored}");
            }
        });
    }
}

#[test]
fn real_passwords_stay_in_place_against_a_sync_that_resets_them_whatever_the_names() {
    for names in [["a", "z"], ["z", "a"]] {
        play(SEEDS / 2, |sim| {
            let sync = Controller::new(names[0], Edit::set("data.password", "placeholder"));
            let restorer = Controller::new(names[1], Edit::set("data.password", "real"));
            sim.stage_on(300, [sync.every(50_000), restorer.after(300).per_second(50)]);
            assert_eq!(sim.until_refused(MINUTE * 15).losers(), [0]);
            assert!(sim.share(MINUTE * 40, "password", |value| value == "real") >= 0.95);
        });
    }
}

#[test]
fn an_injector_in_a_wide_fight_is_never_refused_on_an_object_where_it_only_refills() {
    play(SEEDS / 2, |sim| {
        sim.stage_on(200, rivals());
        let [sync, injector] = rivals();
        sim.stage([sync.every(300_000), injector.after(50)]);
        let tally = sim.run(MINUTE * 60);
        assert!(tally.0[3].refused == 0 && tally.0[3].stored >= 5, "{tally:?}");
        assert!(sim.replicas.only_loop().wide);
    });
}

#[test]
fn no_object_waits_longer_than_its_bound() {
    play(2, |sim| {
        let eager = rivals().map(|side| Controller { retries: 0, ..side.every(2000) });
        sim.stage_on(20, eager);
        sim.until_refused(MINUTE * 7);
        for _ in 0..3 {
            let version =
                |sim: &Sim, object| sim.store.get(object).metadata.resource_version.clone();
            let before: Vec<_> = (0..20).map(|object| version(sim, object)).collect();
            sim.run(MINUTE * 5 + SECOND * 10);
            assert!((0..20).all(|object| version(sim, object) != before[object]));
        }
    });
}

#[test]
fn audit_says_what_the_limit_would_do_for_as_long_as_the_fight_lasts() {
    play_in(Mode::Audit, 2, |sim| {
        sim.stage_on(600, rivals());
        sim.run(MINUTE * 40);
        let action = sim.replicas.only_loop().action_in_words();
        assert!(action.contains("writes a minute to about 60 in all, unless timers"), "{action}");
    });
}
