//! Fights with more writers, fields or objects than two, one and one, or with untidy rounds.

use super::*;

impl Sim {
    /// Checks that a fight which has had `span` to be limited is one loop, that it stores no more
    /// than `per_second`, and that its totals are what has been stored but for `uncounted`.
    #[track_caller]
    fn assert_down(&mut self, span: Duration, per_second: f64, uncounted: u64) -> Tally {
        let before = self.run(span);
        let tally = self.run(MINUTE * 10);
        assert!(f64::from(tally.stored()) <= per_second * 600.0, "{} stored", tally.stored());
        let found = self.replicas.only_loop();
        assert_eq!((found.shape, found.action), (Shape::Fight, Action::Refusing));
        let shown = self.replicas.guard.loops(self.now).loops[0].totals.writes;
        let stored = u64::from(before.stored() + tally.stored());
        assert!((stored - uncounted..=stored + 1).contains(&shown), "{shown} of {stored}");
        tally
    }
}

#[test]
fn one_put_against_two_controllers_is_one_fight_whoever_is_quickest() {
    for delays in [[10, 10, 10], [5, 200, 200], [200, 5, 200]] {
        play(SEEDS / 2, |sim| {
            let put = Edit::strip("data.one").and(Edit::strip("labels.two"));
            let edits = [
                ("put", put),
                ("one", Edit::set("data.one", "1")),
                ("two", Edit::set("labels.two", "2")),
            ];
            let writers = edits.into_iter().zip(delays);
            sim.stage(
                writers.map(|((name, edit), delay)| Controller::new(name, edit).after(delay)),
            );
            sim.assert_down(MINUTE, 1.5, 3);
            assert_eq!(sim.replicas.only_loop().writers.len(), 3);
        });
    }
}

#[test]
fn pods_that_each_write_the_name_of_their_node_are_limited() {
    for pods in [8, 10, 50] {
        play(SEEDS / 4, |sim| {
            let agent = |n| {
                Controller::new("agent", Edit::set("data.node", numbered("node", n)))
                    .pod(numbered("agent", n))
            };
            sim.stage((0..pods).map(agent));
            sim.assert_down(MINUTE * 2, 1.5, 4 * pods as u64);
        });
    }
}

#[test]
fn a_keystore_fight_is_limited_over_any_number_of_objects() {
    for objects in [2, 7, 9, 12, 30, 59] {
        play(SEEDS / 4, |sim| {
            sim.stage_on(objects, keystore());
            sim.assert_down(MINUTE * 12, 8.0, objects as u64);
        });
    }
}

#[test]
fn a_fight_with_another_key_in_each_object_is_one_fight() {
    let own_key = |edit: fn(&str) -> Edit| {
        Edit::new(move |object, now| {
            let key = format!("data.{}.jks", object.metadata.namespace.as_deref().unwrap());
            edit(&key).apply(object, now);
        })
    };
    play(2, |sim| {
        let adder = Controller::new("adder", own_key(|key| Edit::issue(key, "adder")));
        sim.stage_on(300, [adder, Controller::new("owner", own_key(Edit::strip))]);
        sim.assert_down(MINUTE * 7, 2.0, 300);
    });
}

#[test]
fn one_account_against_a_hundred_tenants_is_one_fight_on_either_side() {
    for hub in 0..2 {
        play(2, |sim| {
            let objects = sim.objects(100, Form::Secret, &Edit::nothing());
            sim.start(keystore()[hub].clone().on(&objects));
            for object in objects {
                let tenant =
                    Controller::new(numbered("tenant", object), keystore()[1 - hub].edit.clone());
                sim.start(tenant.on(&(object..object + 1)));
            }
            sim.assert_down(MINUTE * 7, 2.0, 300);
        });
    }
}

#[test]
fn two_fights_on_one_object_are_both_limited() {
    play(SEEDS / 2, |sim| {
        let others = ["c", "d"].map(|name| Controller::new(name, Edit::set("data.j", name)));
        sim.stage(rivals().into_iter().chain(others));
        sim.run(MINUTE);
        let tally = sim.run(MINUTE * 10);
        assert!(tally.stored() <= 2 * 650 && tally.losers().len() == 4, "{tally:?}");
        assert_eq!(sim.replicas.loops().len(), 2);
    });
}

#[test]
fn a_stale_cache_that_doubles_one_round_in_ten_saves_no_fight() {
    for objects in [1, 100] {
        play(SEEDS / 2, |sim| {
            let add = Edit::field("data.jks", |value, now| match value {
                Some(value) if now.random % 10 != 0 => Some(value.into()),
                _ => Some(format!("key {}", now.random)),
            });
            let [_, owner] = keystore();
            sim.stage_on(objects, [Controller::new("adder", add).after(2).per_second(100), owner]);
            sim.assert_down(MINUTE * 7, 2.0, 9 * objects as u64);
        });
    }
}

#[test]
fn a_fight_in_which_one_side_rotates_its_value_every_twenty_seconds_is_limited() {
    play(SEEDS / 2, |sim| {
        let current =
            Edit::field("data.ca", |_, now| Some(format!("ca {}", now.time.as_second() / 20)));
        let [_, loser] = rivals();
        sim.stage([
            Controller::new("a", current.clone()),
            loser.after(100),
            Controller::new("a", current).every(1000),
        ]);
        sim.assert_down(MINUTE, 1.5, 3);
    });
}

#[test]
fn a_timestamp_that_the_other_side_resets_is_limited_and_never_refused() {
    for delays in [[10, 100], [60, 10]] {
        play(SEEDS / 2, |sim| {
            let stamp = Edit::stamp("data.at").when("data.at", &["1970-01-01T00:00:00Z"]);
            let reset = Controller::new("reset", Edit::set("data.at", "1970-01-01T00:00:00Z"));
            sim.stage([Controller::new("stamp", stamp).after(delays[0]), reset.after(delays[1])]);
            assert_eq!(sim.assert_down(MINUTE, 1.5, 3).losers(), [1]);
        });
    }
}

#[test]
fn a_named_keeper_holds_a_slow_fight_from_the_next_undo() {
    for round in [SECOND * 8, MINUTE * 10] {
        play(4, |sim| {
            let [keeper, loser] = rivals();
            sim.stage([keeper, loser.every(round.as_millis() as u64)]);
            sim.assert_only_reported(round * 10, Shape::Fight);
            sim.replicas.decide(Some("ops:a"), None, sim.now);
            sim.run(SECOND);
            assert_eq!(sim.until_refused(round * 2).0[1].stored, 0);
            let tally = sim.run(round * 100);
            assert!(tally.losers() == [1] && tally.stored() <= 22, "{tally:?}");
            assert_eq!(sim.replicas.only_loop().action, Action::Refusing);
        });
    }
}

#[test]
fn a_keeper_is_still_shown_when_it_has_had_nothing_to_write_for_hours() {
    for is_in_the_policy in [false, true] {
        play(4, |sim| {
            let [keeper, loser] = rivals();
            sim.stage([keeper, loser.every(900_000)]);
            sim.assert_only_reported(MINUTE * 150, Shape::Fight);
            if is_in_the_policy {
                sim.replicas.set_policy("rules: [{keeper: 'ops:a'}]");
            } else {
                sim.replicas.decide(Some("ops:a"), None, sim.now);
            }
            sim.until_refused(MINUTE * 30);
            assert_eq!(sim.run(MINUTE * 90).stored(), 0);
            let found = sim.replicas.only_loop();
            assert_eq!(found.users().len(), 2);
            assert_eq!(
                found.action_in_words(),
                "refusing every writer but the keeper, system:serviceaccount:ops:a"
            );
        });
    }
}

#[test]
fn each_side_is_offered_with_its_share_and_whether_it_made_the_object() {
    play_in(Mode::Audit, SEEDS, |sim| {
        let object = sim.store.reserve(Form::ConfigMap);
        sim.write(&Controller::account("owner"), object, &Edit::set("data.other", "kept"));
        let [adder, owner] = keystore();
        sim.start(adder.after(100));
        sim.start(owner.after(300));
        sim.run(MINUTE);
        let found = sim.replicas.only_loop();
        let [adder, owner] = &found.choices()[..] else { panic!("two sides") };
        assert!((0.7..0.8).contains(&adder.share.unwrap()), "{:?}", adder.share);
        assert_eq!([adder.side.owns, owner.side.owns], [None, Some(true)]);
        assert!(owner.evidence().starts_with("It leaves the field empty or missing"));
    });
}
