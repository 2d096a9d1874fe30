//! What `keep` and `allow` do, and where they stop.

use super::*;
use crate::store::{Spec, WriteLoop};

/// The two ways to decide: with the command, and with a plain key that kubectl has written.
fn decide(sim: &mut Sim, is_plain: bool, keeper: Option<&str>) {
    if is_plain {
        let spec =
            Spec { allow: keeper.is_none(), keeper: keeper.map(Into::into), ..Spec::default() };
        sim.replicas.steer(spec, sim.now);
    } else {
        sim.replicas.decide(keeper, None, sim.now);
    }
    sim.run(SECOND * 2);
    assert!(sim.replicas.write_loops.values().all(WriteLoop::is_observed));
}

#[test]
fn an_allowed_object_stays_allowed_and_ten_more_fights_of_its_writers_are_limited() {
    for is_plain in [false, true] {
        play(SEEDS / 2, |sim| {
            sim.stage(rivals());
            sim.until_refused(MINUTE);
            decide(sim, is_plain, None);
            for key in 0..10 {
                let field = format!("data.k{key}");
                sim.stage(["a", "b"].map(|name| Controller::new(name, Edit::set(&field, name))));
            }
            sim.run(MINUTE);
            for _ in 0..2 {
                let tally = sim.run(MINUTE * 3);
                assert!(tally.0[..2].iter().all(|count| count.refused == 0), "{tally:?}");
                assert!(tally.0[2..].iter().all(|count| count.stored <= 150), "{tally:?}");
                sim.replicas.restart(sim.now);
                sim.run(MINUTE);
            }
        });
    }
}

#[test]
fn a_keeper_for_one_namespace_leaves_another_to_its_own_policy() {
    for is_plain in [false, true] {
        play(SEEDS / 2, |sim| {
            sim.replicas.set_policy("rules: [{match: {namespace: team-1}, keeper: 'ops:b'}]");
            sim.stage(rivals());
            sim.until_refused(MINUTE);
            decide(sim, is_plain, Some("ops:a"));
            sim.stage(rivals());
            for _ in 0..2 {
                assert_eq!(sim.run(MINUTE * 12).losers(), [1, 2]);
                let values = [0, 1].map(|object| sim.store.data(object, "ca"));
                assert_eq!(values, [Some("a"), Some("b")]);
                sim.replicas.restart(sim.now);
            }
        });
    }
}

#[test]
fn a_decision_that_has_run_out_does_not_cancel_a_later_one() {
    play(2, |sim| {
        sim.stage(rivals());
        sim.until_refused(MINUTE);
        sim.replicas.decide(None, Some(sim.now + MINUTE), sim.now);
        assert_eq!(sim.run(SECOND * 59).refused(), 0);
        sim.until_refused(SECOND * 30);
        let old = sim.replicas.write_loops.values().next().unwrap().spec.clone();
        sim.replicas.steer(Spec { allow: true, ..old }, sim.now);
        sim.run(SECOND);
        assert_eq!(sim.run(MINUTE * 2).refused(), 0);
    });
}

#[test]
fn a_keeper_ends_a_fight_over_more_objects_than_its_write_loop_lists() {
    play(2, |sim| {
        sim.stage_on(300, issuers());
        sim.run(MINUTE * 2);
        sim.replicas.decide(Some("ops:b"), None, sim.now);
        sim.run(MINUTE);
        let tally = sim.run(MINUTE * 10);
        assert!(tally.stored() <= 10 && tally.losers() == [0], "{tally:?}");
    });
}

#[test]
fn the_refused_dry_runs_of_a_sync_are_counted_and_keep_its_loop_active() {
    play(SEEDS / 2, |sim| {
        let [sync, injector] = sync_and_injector();
        let flux = Controller { tries_first: true, retries: 0, ..sync.every(60_000) };
        sim.stage([flux.manager("kustomize-controller"), injector]);
        sim.run(MINUTE * 6);
        sim.replicas.decide(Some("ops:injector"), None, sim.now);
        let mut refused = sim.until_refused(MINUTE * 2).refused();
        for _ in 0..60 {
            refused += sim.run(MINUTE).refused();
            let found = &sim.replicas.guard.loops(sim.now).loops[0];
            assert_eq!((found.action, found.totals.refused), (Action::Refusing, refused.into()));
        }
        assert!(refused > 50);
    });
}

#[test]
fn a_certificate_that_is_new_in_each_round_earns_no_pass_and_a_password_does() {
    play(SEEDS / 2, |sim| {
        let [a, b] = rivals();
        let reissuer = Controller { edit: b.edit.clone().with(Edit::renew("data.tls.crt")), ..b };
        sim.stage([a, reissuer.clone()]);
        sim.until_refused(MINUTE);
        sim.replicas.decide(Some("ops:a"), None, sim.now);
        assert_eq!(sim.assert_stopped(Shape::Fight), [1]);
        let rotation = reissuer.edit.clone().and(Edit::renew("data.password"));
        for _ in 0..3 {
            sim.run(SECOND * 10);
            assert!(sim.write(&reissuer, 0, &rotation).allowed);
        }
    });
}

#[test]
fn a_keeper_whose_writes_another_webhook_denies_keeps_nothing_until_they_pass_again() {
    for objects in [1, 600] {
        play(SEEDS / 4, |sim| {
            let eager = rivals().map(|side| side.every(30_000));
            sim.replicas.set_policy("rules: [{keeper: 'ops:a'}]");
            sim.stage_on(
                objects,
                [rivals()[0].clone(), Controller { retries: 0, ..eager[1].clone() }],
            );
            assert_eq!(sim.run(MINUTE * 20).losers(), [1]);
            sim.controllers[0].spec.denied_later = true;
            sim.run(MINUTE * 12);
            assert_eq!(sim.run(MINUTE * 30).refused(), 0);
            assert_ne!(sim.replicas.only_loop().action, Action::Refusing);

            sim.replace(0, rivals()[0].clone().on(&(0..objects)));
            sim.run(MINUTE * 5);
            let tally = sim.run(MINUTE * 10);
            assert!(tally.stored() <= 10 && tally.losers() == [1], "{tally:?}");
        });
    }
}
