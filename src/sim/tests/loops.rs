//! Loops, on one replica.

use loopguard_core::change::ANNOTATION;

use super::*;

fn limited(controllers: impl Fn() -> [Controller; 2]) {
    play(SEEDS, |sim| {
        sim.stage(controllers());
        sim.assert_limited(Shape::Fight);
    });
}

fn between(a: &Edit, b: &Edit) -> [Controller; 2] {
    [Controller::new("a", a.clone()), Controller::new("b", b.clone())]
}

#[test]
fn two_values_in_one_key_are_limited_after_ten_seconds() {
    limited(rivals);
    play(SEEDS, |sim| {
        sim.stage(rivals());
        let start = sim.now;
        sim.until_refused(MINUTE);
        assert!((10..12).contains(&sim.now.since(start).as_secs()));
    });
}

#[test]
fn audit_says_what_enforce_would_refuse_and_changes_nothing() {
    play_in(Mode::Audit, SEEDS, |sim| {
        sim.stage(rivals());
        let tally = sim.run(MINUTE);
        assert!(tally.refused() == 0 && !sim.store.ever_marked);
        assert!(tally.0.iter().all(|count| count.would_refuse > 0), "{tally:?}");
        let found = sim.replicas.only_loop();
        assert_eq!((found.action, &found.keeper), (Action::WouldRefuse, &None));
        let pace = loopguard_core::text::rate(found.rates.writes_per_minute);
        let expected = format!("enforce would slow {pace} writes a minute to about 60; to end it");
        assert!(found.action_in_words().starts_with(&expected), "{}", found.action_in_words());
        assert!(sim.replicas.log.len() <= 3, "a loop is logged when its state changes");
    });
}

#[test]
fn a_key_that_is_added_with_new_bytes_and_stripped_is_limited() {
    limited(keystore);
}

#[test]
fn sides_that_wipe_each_others_key_are_limited() {
    let [a, b] =
        ["a", "b"].map(|key| Edit::only("data", key).and(Edit::set(&format!("data.{key}"), "v")));
    limited(|| between(&a, &b));
}

#[test]
fn sides_that_each_issue_a_new_certificate_are_limited() {
    let issue =
        |issuer| Edit::issue("data.tls.crt", issuer).and(Edit::issue("data.tls.key", issuer));
    limited(|| between(&issue("a"), &issue("b")));
}

#[test]
fn fights_over_metadata_are_limited() {
    for (a, b) in [
        (Edit::finalizers(&["a.io/hold"]), Edit::finalizers(&[])),
        (Edit::set("labels.team", "a"), Edit::strip("labels.team")),
        (Edit::set("annotations.a.io/x", "a"), Edit::strip("annotations.a.io/x")),
        (Edit::owners(&["x", "y"]), Edit::owners(&["y", "x"])),
    ] {
        limited(|| between(&a, &b));
    }
}

#[test]
fn three_accounts_with_three_values_are_one_fight() {
    play(SEEDS, |sim| {
        sim.stage(["a", "b", "c"].map(|name| Controller::new(name, Edit::set("data.k", name))));
        assert_eq!(sim.assert_limited(Shape::Fight).losers().len(), 3);
        assert_eq!(sim.replicas.only_loop().writers.len(), 3);
    });
}

#[test]
fn two_pods_of_one_account_are_named_and_without_names_it_fights_itself() {
    let pods =
        || ["old", "new"].map(|pod| Controller::new("app", Edit::set("data.k", pod)).pod(pod));
    play(SEEDS, |sim| {
        sim.stage(pods());
        sim.assert_limited(Shape::Fight);
        let writers = &sim.replicas.only_loop().writers;
        let expected = ["new", "old"];
        assert_eq!(writers.iter().flat_map(|writer| &writer.pods).collect::<Vec<_>>(), expected);
    });
    play(SEEDS, |sim| {
        sim.stage(pods().map(|pod| Controller { pod: None, ..pod }));
        sim.assert_limited(Shape::SelfFight);
    });
}

#[test]
fn one_process_that_serves_two_owners_of_a_secret_is_limited() {
    play(SEEDS, |sim| {
        let serve =
            |owner| Edit::set("annotations.certificate", owner).with(Edit::renew("data.tls.crt"));
        sim.stage(
            ["one", "two"]
                .map(|owner| Controller::new("issuer", serve(owner)).pod("p").per_second(25)),
        );
        sim.assert_limited(Shape::SelfFight);
    });
}

#[test]
fn the_quick_side_is_never_refused_whoever_made_the_object_and_also_when_it_removes() {
    let [sync, injector] = sync_and_injector();
    let sync = Controller { edit: Edit::set("data.bundle", "placeholder"), ..sync.every(1000) };
    let remover = Controller { edit: Edit::strip("data.bundle"), ..injector.clone() };
    for (creator, quick) in [(&sync, &injector), (&injector, &injector), (&sync, &remover)] {
        play(SEEDS, |sim| {
            sim.objects(1, Form::ConfigMap, &Edit::nothing());
            sim.delete(creator, 0);
            sim.write(creator, 0, &creator.edit);
            let slow = sim.start(sync.clone());
            sim.start(quick.clone());
            assert_eq!(sim.assert_limited(Shape::Fight).losers(), [slow]);
        });
    }
}

#[test]
fn a_round_every_ten_minutes_is_reported_and_never_refused() {
    play(SEEDS, |sim| {
        let [sync, injector] = sync_and_injector();
        sim.stage([sync.every(600_000), injector]);
        sim.assert_only_reported(MINUTE * 180, Shape::Fight);
    });
}

#[test]
fn a_timestamp_beside_each_undo_does_not_save_it() {
    limited(|| {
        rivals().map(|side| Controller {
            edit: side.edit.clone().with(Edit::stamp("annotations.at")),
            ..side
        })
    });
    limited(|| {
        rivals().map(|side| Controller {
            edit: side.edit.clone().with(Edit::renew("annotations.at")),
            ..side
        })
    });
}

#[test]
fn resalting_every_namespace_is_one_churn_that_only_a_limit_paces() {
    play(3, |sim| {
        sim.stage_on(300, [Controller::new("salter", Edit::renew("data.p12")).per_second(5)]);
        sim.assert_only_reported(MINUTE * 20, Shape::Churn);
        sim.replicas.set_policy("rules: [{writeLimit: {perAccount: 1}}]");
        let paced = sim.run(MINUTE * 10).stored();
        assert!((400..=601).contains(&paced), "{paced}");
        let action = sim.replicas.only_loop().action_in_words();
        assert_eq!(action, "refusing writes over the policy's writeLimit.perAccount: 1/s");
        assert_eq!(sim.replicas.events.last().unwrap().reason.as_deref(), Some("WriteLoopRefused"));
    });
}

#[test]
fn a_map_in_random_order_is_found() {
    for orders in [2, 6, 1000] {
        play(SEEDS, |sim| {
            let render = Edit::field("data.map", move |_, moment| {
                Some(format!("order {}", moment.random % orders))
            });
            sim.stage([Controller::new("renderer", render).every(if orders == 2 {
                100
            } else {
                200
            })]);
            sim.run(MINUTE * 3);
            let loops = sim.replicas.loops();
            assert!(
                !loops.is_empty()
                    && loops
                        .iter()
                        .all(|found| [Shape::SelfFight, Shape::Churn].contains(&found.shape))
            );
        });
    }
}

#[test]
fn writers_that_wake_each_other_with_their_own_stamps_are_one_churn() {
    play(SEEDS, |sim| {
        sim.stage(["a", "b"].map(|name| {
            Controller::new(name, Edit::stamp(&format!("annotations.{name}"))).per_second(5)
        }));
        sim.assert_only_reported(MINUTE * 3, Shape::Churn);
        assert_eq!(sim.replicas.only_loop().writers.len(), 2);
    });
}

#[test]
fn pruning_and_creating_again_is_reported_and_never_refused() {
    play(SEEDS, |sim| {
        sim.stage([Controller::new("operator", Edit::set("data.k", "v"))]);
        let period = SECOND * sim.rng.u32(10..600);
        for _ in 0..20 {
            assert!(sim.delete(&Controller::account("sync"), 0).allowed);
            assert_eq!(sim.run(period).refused(), 0);
        }
        sim.assert_only_reported(SECOND, Shape::Recreate);
        assert_eq!(sim.replicas.only_loop().writers.len(), 2);
    });
}

#[test]
fn unchanged_updates_are_reported_and_left_alone() {
    play(SEEDS, |sim| {
        sim.stage([Controller { writes_anyway: true, ..Controller::account("idle").every(333) }]);
        sim.assert_only_reported(MINUTE * 3, Shape::NoOp);
    });
}

#[test]
fn a_gitops_tool_is_refused_only_once_a_keeper_is_named() {
    for tool in ["argocd:argocd-application-controller", "flux-system:kustomize-controller"] {
        play(SEEDS, |sim| {
            let [sync, injector] = sync_and_injector();
            sim.stage([
                Controller { user: Controller::account(tool).user, retries: 5, ..sync },
                injector,
            ]);
            sim.assert_only_reported(MINUTE * 5, Shape::Fight);
            assert!(sim.replicas.only_loop().action_in_words().contains("named the keeper"));
            sim.replicas.set_policy("rules: [{keeper: 'ops:injector'}]");
            assert_eq!(sim.assert_stopped(Shape::Fight), [0]);
        });
    }
}

#[test]
fn our_annotation_starts_no_loop_with_an_exact_owner_or_a_replicator() {
    let exact = || Edit::only("annotations", "at").with(Edit::stamp("annotations.at"));
    play(SEEDS, |sim| {
        let [a, b] = rivals();
        sim.stage([Controller { edit: a.edit.clone().and(exact()), ..a }, b]);
        sim.assert_limited(Shape::Fight);
        let name = sim.replicas.only_loop().name.clone();
        let copy = sim.objects(
            1,
            Form::ConfigMap,
            &Edit::set(&format!("annotations.{ANNOTATION}"), &name),
        );
        let keeper_of_copy = sim.start(Controller::new("a", exact()).on(&copy));
        assert_eq!(sim.run(MINUTE).0[keeper_of_copy].stored, 1);
    });
}

#[test]
fn an_object_with_no_room_for_the_annotation_is_limited_without_it() {
    play(2, |sim| {
        sim.objects(1, Form::ConfigMap, &Edit::set("annotations.x", &"y".repeat(256 * 1024 - 101)));
        rivals().into_iter().for_each(|side| _ = sim.start(side));
        sim.assert_limited(Shape::Fight);
        assert!(!sim.store.ever_marked);
    });
}

#[test]
fn a_fight_over_more_keys_than_are_tracked_is_limited() {
    let all = |value| {
        (0..30)
            .fold(Edit::nothing(), |edit, key| edit.and(Edit::set(&format!("data.k{key}"), value)))
    };
    limited(|| between(&all("a"), &all("b")));
}

#[test]
fn a_bundle_stays_filled_against_an_operator_that_is_quick_too_whatever_their_names() {
    for names in [["a", "z"], ["z", "a"]] {
        play(SEEDS, |sim| {
            let operator = Controller::new(names[0], Edit::set("data.ca", "")).after(50);
            let injector = Controller::new(names[1], Edit::set("data.ca", "roots")).after(5);
            sim.stage([operator.per_second(500), injector.per_second(500)]);
            assert_eq!(sim.assert_limited(Shape::Fight).losers(), [0]);
            assert!(sim.share(MINUTE * 10, "ca", |value| value == "roots") >= 0.95);
        });
    }
}

#[test]
fn a_number_that_returns_is_no_counter() {
    for [slow, quick] in [["1", "3"], ["3", "1"]] {
        play(SEEDS / 2, |sim| {
            let side = |value| Controller::new(value, Edit::set("data.n", value));
            sim.stage([side(slow).every(400), side(quick)]);
            assert_eq!(sim.assert_limited(Shape::Fight).losers(), [0]);
        });
    }
}

#[test]
fn many_accounts_with_a_value_each_are_limited() {
    for count in [6, 12] {
        play(SEEDS / 2, |sim| {
            let side = |n| Controller::new(&format!("w{n}"), Edit::set("data.k", &format!("v{n}")));
            sim.stage((0..count).map(side));
            sim.assert_limited(Shape::Fight);
        });
    }
}

#[test]
fn a_fight_in_which_each_undo_changes_one_of_several_stamps_is_paced() {
    let stamp = Edit::new(|object, now| {
        Edit::renew(&format!("annotations.s{}", now.random % 5)).apply(object, now)
    });
    limited(|| {
        rivals().map(|side| Controller { edit: side.edit.clone().with(stamp.clone()), ..side })
    });
}

#[test]
fn a_fight_is_limited_among_others_that_renew_keys_of_their_own() {
    for (others, period) in [(3, 1000), (10, 2000), (50, 2000), (50, 10_000)] {
        play(SEEDS / 4, |sim| {
            let beat = |n| {
                Controller::new(&format!("n{n}"), Edit::renew(&format!("data.n{n}"))).every(period)
            };
            let [sync, injector] = sync_and_injector();
            sim.stage([sync.every(667), injector].into_iter().chain((0..others).map(beat)));
            assert_eq!(sim.until_refused(MINUTE * 5).losers(), [0]);
            sim.run(MINUTE * 11);
            let tally = sim.run(MINUTE * 10);
            assert!(tally.losers() == [0] && tally.0[0].stored <= 330, "{:?}", &tally.0[..2]);
        });
    }
}

#[test]
fn fights_that_look_like_work_name_both_sides_and_stop_once_a_keeper_is_named() {
    let pods =
        || ["old", "new"].map(|pod| Controller::new("app", Edit::issue("data.k", pod)).pod(pod));
    let twice = || {
        let steps = Edit::cycle("data.k", &["b", "placeholder", "a"])
            .when("data.k", &["", "b", "placeholder"]);
        [
            Controller::new("a", steps),
            Controller::new("b", Edit::set("data.k", "b").when("data.k", &["a"])),
        ]
    };
    for (writers, keeper, loser) in
        [(pods(), "new", 0), (twice(), "ops:a", 1), (twice(), "ops:b", 0)]
    {
        play(4, |sim| {
            sim.stage(writers.clone());
            sim.assert_only_reported(MINUTE * 2, Shape::Churn);
            assert_eq!(sim.replicas.only_loop().writers.len(), 2);
            sim.replicas.decide(Some(keeper), None, sim.now);
            assert_eq!(sim.assert_stopped(Shape::Churn), [loser]);
        });
    }
}

#[test]
fn the_same_content_in_another_order_is_reported_as_that() {
    for (separator, form) in
        [("\n", Form::ConfigMap), ("\n", Form::Secret), (", ", Form::ConfigMap)]
    {
        play(4, |sim| {
            let shuffle = Edit::field("data.hosts", move |_, now| {
                let mut lines: Vec<_> = (0..12).map(|n| format!("host-{n}")).collect();
                fastrand::Rng::with_seed(now.random).shuffle(&mut lines);
                Some(lines.join(separator))
            });
            let object = sim.objects(1, form, &Edit::nothing());
            sim.start(Controller::new("renderer", shuffle).every(5000).on(&object));
            sim.assert_only_reported(MINUTE * 3, Shape::SelfFight);
            assert!(
                sim.replicas.only_loop().headline().ends_with("the same content in another order")
            );
        });
    }
}

#[test]
fn slow_or_thinly_spread_loops_of_one_writer_are_reported() {
    let writer = |edit| Controller::new("writer", edit);
    for (objects, controller, minutes, shape) in [
        (1, writer(Edit::cycle("data.k", &["a", "b"])).every(12_000), 30, Shape::SelfFight),
        (12, writer(Edit::stamp("annotations.at")).per_second(10), 3, Shape::Churn),
        (
            50,
            Controller { writes_anyway: true, ..writer(Edit::nothing()).every(25_000) },
            5,
            Shape::NoOp,
        ),
    ] {
        play(4, |sim| {
            sim.stage_on(objects, [controller.clone()]);
            sim.assert_only_reported(MINUTE * minutes, shape);
        });
    }
}

#[test]
fn creating_objects_under_ever_new_names_is_reported() {
    play(2, |sim| {
        for _ in 0..3 * 600 {
            let object = sim.store.reserve(Form::Secret);
            assert!(
                sim.write(&Controller::account("maker"), object, &Edit::renew("data.k")).allowed
            );
            sim.run(SECOND / 10);
        }
        sim.assert_only_reported(SECOND, Shape::Churn);
        assert!(
            sim.replicas.only_loop().headline().contains("keeps creating objects under new names")
        );
    });
}
