//! How rejections end.

use loopguard_core::change::ANNOTATION;

use super::*;
use crate::{
    sim::controller::OnError,
    store::{Columns, Spec},
};

/// Limits a fight in which the second side has just been rejected, and gives that and its rival.
fn settled(sim: &mut Sim) -> (Controller, Controller) {
    let [quick, slow] = rivals();
    sim.stage([quick.clone(), slow.clone().every(300)]);
    assert_eq!(sim.until_refused(MINUTE).losers(), [1]);
    (slow, quick)
}

#[test]
fn without_its_rival_a_write_lands_at_its_first_try_after_the_wait_and_the_loop_ends() {
    play(SEEDS, |sim| {
        let (loser, _) = settled(sim);
        sim.stop(0);
        assert_eq!(sim.run(SECOND * 22).stored(), 1);
        assert_eq!(sim.store.data(0, "ca"), Some("b"));
        sim.run(MINUTE * 2);
        assert!(!sim.replicas.only_loop().is_active());

        assert!(sim.store.mark(0).is_some());
        assert!(sim.write(&loser, 0, &Edit::set("data.other", "new")).allowed);
        assert_eq!(sim.store.mark(0), None);
    });
}

#[test]
fn a_person_can_always_edit_or_delete() {
    play(SEEDS, |sim| {
        settled(sim);
        let person = Controller::person("on-call");
        for _ in 0..50 {
            assert!(sim.write(&person, 0, &Edit::set("data.ca", "b")).allowed);
            sim.run(SECOND / 4);
        }
        assert!(sim.delete(&person, 0).allowed);
    });
}

#[test]
fn a_write_that_also_rotates_a_password_passes() {
    play(SEEDS, |sim| {
        let (loser, _) = settled(sim);
        let rotation = loser.edit.clone().and(Edit::renew("data.password"));
        let new_value = Edit::set("data.ca", "a third value");
        assert!(!sim.write(&loser, 0, &loser.edit).allowed);
        for edit in [&rotation, &rotation, &new_value] {
            assert!(sim.write(&loser, 0, edit).allowed);
            sim.run(SECOND * 10);
        }
    });
}

#[test]
fn a_new_object_or_a_copy_starts_clean() {
    play(SEEDS, |sim| {
        let (loser, keeper) = settled(sim);
        let mark = Edit::set(&format!("annotations.{ANNOTATION}"), sim.store.mark(0).unwrap());
        let copy = sim.objects(1, Form::ConfigMap, &mark.and(keeper.edit.clone())).start;
        assert!(sim.write(&loser, copy, &loser.edit).allowed);
        assert!(sim.store.mark(copy).is_some(), "a copied annotation is left alone");

        sim.stop(0);
        sim.stop(1);
        sim.delete(&keeper, 0);
        for writer in [&keeper, &loser, &keeper, &loser] {
            assert!(sim.write(writer, 0, &writer.edit).allowed);
        }
    });
}

#[test]
fn a_named_keeper_or_an_exemption_holds_from_the_next_write() {
    let by_policy = |policy: &'static str| {
        Box::new(move |sim: &mut Sim| sim.replicas.set_policy(policy)) as Box<dyn Fn(&mut Sim)>
    };
    let by_operator = |spec: Spec| {
        Box::new(move |sim: &mut Sim| {
            sim.replicas.steer(spec.clone(), sim.now);
            sim.run(SECOND);
        })
    };
    for (change, losers) in [
        (by_policy("rules: [{keeper: 'ops:b'}]"), vec![0]),
        (by_policy("rules: [{match: {field: data.ca}, exempt: true}]"), vec![]),
        (by_policy("rules: [{match: {writer: '*:b'}, exempt: true}]"), vec![]),
        (by_policy("mode: audit"), vec![]),
        (by_operator(Spec { keeper: Some("ops:b".into()), ..Spec::default() }), vec![0]),
        (by_operator(Spec { allow: true, ..Spec::default() }), vec![]),
    ] {
        play(4, |sim| {
            let (loser, _) = settled(sim);
            change(sim);
            assert!(sim.write(&loser, 0, &loser.edit).allowed);
            assert_eq!(sim.run(MINUTE * 2).losers(), losers);
        });
    }
}

#[test]
fn the_shares_follow_an_injector_that_is_quick_again() {
    play(SEEDS, |sim| {
        let sync = Controller::new("sync", Edit::set("data.bundle", "placeholder"));
        let injector = Controller::new("injector", Edit::set("data.bundle", "roots"));
        sim.stage([sync.clone().after(100), injector.clone().after(500)]);
        assert!(sim.run(MINUTE * 10).losers().contains(&1));
        sim.replace(0, sync.after(500));
        sim.replace(1, injector.after(100));
        sim.run(MINUTE * 3);
        assert!(sim.share(MINUTE * 5, "bundle", |value| value == "roots") > 0.7);
    });
}

#[test]
fn a_fight_stays_limited_while_its_pods_are_replaced_or_exit_on_each_error() {
    for on_error in [OnError::Retry, OnError::Exit] {
        play(SEEDS / 2, |sim| {
            sim.stage(rivals().map(|side| Controller { on_error, ..side.pod("first") }));
            sim.until_refused(MINUTE);
            for round in 0..10 {
                let tally = sim.run(MINUTE * 2);
                assert!(tally.refused() > 0 && tally.stored() <= 200, "{on_error:?} {tally:?}");
                sim.controllers[round % 2].spec.pod = Some(numbered("pod", round));
            }
            sim.replicas.only_loop();
        });
    }
}

#[test]
fn a_writer_that_recreates_the_object_on_an_error_is_refused_once_also_under_a_new_leader() {
    for policy in ["", "rules: [{keeper: 'ops:a'}]", "rules: [{writeLimit: {perObject: 5}}]"] {
        play(SEEDS / 2, |sim| {
            let [a, b] = rivals();
            sim.replicas.set_policy(policy);
            sim.stage([a, Controller { on_error: OnError::Recreate, ..b }]);
            assert_eq!(sim.run(MINUTE * 3).0[1].deletes, 1, "{policy}");
            sim.replicas.restart(sim.now);
            assert_eq!(sim.run(MINUTE * 3).0[1].deletes, 0, "{policy}");
        });
    }
}

#[test]
fn a_writer_that_deletes_an_object_long_after_a_refusal_is_still_limited() {
    play(2, |sim| {
        let (loser, _) = settled(sim);
        (0..2).for_each(|side| sim.stop(side));
        sim.run(MINUTE);
        sim.delete(&loser, 0);
        sim.stage([rivals()[0].clone(), loser]);
        assert_eq!(sim.until_refused(MINUTE).losers(), [3]);
    });
}

#[test]
fn a_loop_shows_no_refusing_after_its_writers_stop_and_no_live_rate_once_it_has_ended() {
    play(4, |sim| {
        sim.stage(rivals().map(|side| side.every(50)));
        sim.until_refused(MINUTE);
        sim.run(SECOND * 15);
        let found = sim.replicas.only_loop();
        assert!(
            found.rates.writes_per_minute < 100.0 && found.rates.refusals_per_minute > 600.0,
            "{found:?}"
        );
        (0..2).for_each(|side| sim.stop(side));
        sim.run(SECOND * 35);
        assert_ne!(sim.replicas.only_loop().action, Action::Refusing);
        sim.run(MINUTE * 25);
        let found = sim.replicas.only_loop();
        assert!(
            found.action_in_words().starts_with("ended, after refusing"),
            "{}",
            found.action_in_words()
        );
        assert_eq!((found.reason.as_ref(), &*Columns::of(found).rate), (None, "-"));
    });
}
