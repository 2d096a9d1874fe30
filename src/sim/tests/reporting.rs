//! WriteLoops and Events.

use serde_json::json;

use super::*;
use crate::store::{PAUSED, Spec, WriteLoop};

#[test]
fn two_fights_over_a_key_of_the_same_name_are_two_write_loops() {
    play(4, |sim| {
        sim.stage(rivals());
        sim.stage(["c", "d"].map(|name| Controller::new(name, Edit::set("data.ca", name))));
        sim.run(MINUTE);
        let writers: Vec<_> =
            sim.replicas.loops().iter().map(|found| found.users().len()).collect();
        assert_eq!(writers, [2, 2]);
    });
}

#[test]
fn events_mark_changes_of_state_only() {
    play(4, |sim| {
        sim.stage(rivals());
        sim.run(MINUTE * 60);
        sim.stop(0);
        sim.run(MINUTE * 30);
        let reasons = sim.replicas.events.iter().filter_map(|event| event.reason.as_deref());
        let (reminders, reasons): (Vec<_>, Vec<_>) =
            reasons.partition(|reason| *reason == "WriteLoopContinues");
        assert!(reminders.len() <= 2, "one each half hour: {reminders:?}");
        // The rejections end, and then the loop does.
        assert!(
            reasons.contains(&"WriteLoopRefused")
                && reasons.ends_with(&["WriteLoopEnded"])
                && reasons.len() <= 4,
            "{reasons:?}"
        );
    });
}

#[test]
fn a_dead_deciders_loop_ends_and_is_kept_thirty_days_with_its_evidence() {
    play(1, |sim| {
        sim.stage(rivals());
        let refused = sim.run(MINUTE * 2).refused();
        sim.stop(0);
        sim.stop(1);
        sim.run(SECOND * 30);
        sim.replicas.restart(sim.now);
        sim.run(MINUTE * 3);
        for (days, write_loops) in [(29, 1), (2, 0)] {
            let found = sim.replicas.only_loop();
            assert_eq!((found.is_active(), found.totals.refused), (false, refused.into()));
            sim.now = sim.now + MINUTE * 60 * 24 * days;
            (0..8).for_each(|_| sim.replicas.tick(sim.now));
            assert_eq!(sim.replicas.write_loops.len(), write_loops);
        }
    });
}

#[test]
fn more_loops_than_write_loops_are_counted_and_reported_at_one_write_a_second() {
    play(1, |sim| {
        for pair in 0..220 {
            sim.stage(["a", "b"].map(|side| {
                Controller::new(&format!("{side}{pair}"), Edit::set("data.k", side)).per_second(1)
            }));
        }
        sim.run(MINUTE * 12);
        assert_eq!((sim.replicas.write_loops.len(), sim.replicas.loops().len()), (200, 200));
        assert!(sim.replicas.api_writes <= 12 * 60 + 1 && sim.replicas.store.dropped >= 20);
    });
}

/// One controller against twelve tenants, each with its own account and key. They are one loop.
fn many_tenants(sim: &mut Sim) {
    for tenant in 0..12 {
        let key = numbered("data.own", 10 + tenant);
        let sides =
            [("shared", "a"), (numbered("tenant", 10 + tenant), "b")].map(|(name, value)| {
                let edit = if tenant < 9 { Edit::set("data.k", value) } else { Edit::nothing() };
                Controller::new(name, edit.and(Edit::set(key, value))).every(200)
            });
        sim.stage(sides);
    }
}

#[test]
fn a_fight_among_many_writers_leaves_a_later_fight_its_write_loop_and_events() {
    play(2, |sim| {
        many_tenants(sim);
        sim.run(MINUTE * 2);
        assert!(sim.replicas.loops().iter().any(|found| found.sides.len() == 8));
        let api_writes = sim.replicas.api_writes;
        sim.run(MINUTE);
        assert!(sim.replicas.api_writes - api_writes < 40);
        sim.stage(rivals());
        sim.run(SECOND * 30);
        assert!(sim.replicas.loops().iter().any(|found| found.users().join(" ").contains("ops:a")));
        assert!(json!(sim.replicas.events).to_string().contains("ops:a"));
    });
}

#[test]
fn write_loops_with_decisions_leave_room_for_a_new_loop() {
    play(1, |sim| {
        for number in 0..200 {
            let spec = Spec { allow: true, ..Spec::default() };
            sim.replicas.put(WriteLoop::new(&format!("old-{number}"), spec), sim.now);
        }
        sim.run(MINUTE * 4);
        sim.stage(rivals());
        sim.run(SECOND * 30);
        assert_eq!((sim.replicas.write_loops.len(), sim.replicas.store.dropped), (201, 0));
        assert!(!sim.replicas.events.is_empty());
    });
}

#[test]
fn with_the_api_server_away_it_judges_alone_and_catches_up() {
    play(4, |sim| {
        sim.replicas.connected = false;
        sim.stage(rivals());
        let refused = sim.run(MINUTE * 10).refused();
        sim.replicas.connected = true;
        let since = sim.run(SECOND * 5).refused();
        let reported = sim.replicas.only_loop().totals.refused;
        assert!(refused > 0 && (refused..=refused + since).contains(&(reported as u32)));
    });
}

#[test]
fn a_pause_outlasts_a_restart() {
    play(4, |sim| {
        sim.stage(rivals().map(|side| side.every(50)));
        sim.until_refused(MINUTE);
        sim.replicas.put(WriteLoop::new(PAUSED, Spec::default()), sim.now);
        sim.run(SECOND);
        sim.replicas.restart(sim.now);
        assert_eq!(sim.run(MINUTE).refused(), 0);
        assert_eq!(sim.replicas.only_loop().action, Action::Paused);
        sim.replicas.remove(PAUSED);
        sim.until_refused(SECOND * 5);
    });
}

#[test]
fn pods_of_an_account_that_once_fought_another_are_a_loop_of_their_own() {
    play(4, |sim| {
        sim.stage(rivals());
        sim.until_refused(MINUTE);
        sim.stage(
            ["old", "new"].map(|pod| Controller::new("b", Edit::set("data.ca", pod)).pod(pod)),
        );
        sim.run(MINUTE);
        let tally = sim.run(MINUTE * 10);
        assert!(tally.stored() <= 2 * 650 && tally.losers().len() == 4, "{tally:?}");
        let mut users: Vec<_> =
            sim.replicas.loops().iter().map(|found| found.users().len()).collect();
        users.sort_unstable();
        assert_eq!(users, [1, 2]);
    });
}

#[test]
fn the_worst_loops_get_the_places_in_a_full_table() {
    play(1, |sim| {
        for pair in 0..600 {
            let side = |name| Controller::new(&format!("{name}{pair}"), Edit::set("data.k", name));
            sim.stage([side("a").every(40_000), side("b")]);
        }
        sim.run(MINUTE * 5);
        assert!(sim.replicas.guard.stats(sim.now).unfollowed >= 600 - 512);
        sim.stage(rivals());
        assert!(sim.until_refused(SECOND * 12).losers()[0] >= 1200);
        sim.run(SECOND * 30);
        let loops = sim.replicas.loops();
        assert_eq!(loops.iter().filter(|found| found.action == Action::Refusing).count(), 1);
    });
}

#[test]
fn only_a_secrets_uid_is_kept_out_of_write_loops_and_events() {
    for (form, is_public) in [(Form::ConfigMap, true), (Form::Secret, false)] {
        play(1, |sim| {
            let objects = sim.objects(5, form, &Edit::nothing());
            rivals().into_iter().for_each(|side| _ = sim.start(side.on(&objects)));
            sim.until_refused(MINUTE);
            sim.run(MINUTE);
            assert!(sim.replicas.events.len() >= 5);
            for said in [json!(sim.replicas.write_loops), json!(sim.replicas.events)] {
                for object in objects.clone() {
                    let uid = sim.store.get(object).metadata.uid.as_ref().unwrap();
                    assert_eq!(said.to_string().contains(uid), is_public);
                }
            }
        });
    }
}

#[test]
fn each_timed_decision_of_version_0_1_ends_by_itself_also_under_a_new_leader() {
    for (kind, spec) in [
        ("pause", json!({})),
        ("allow", json!({"allow": true})),
        ("keep", json!({"keeper": "ops:a"})),
    ] {
        play(1, |sim| {
            sim.stage(rivals().map(|side| Controller { retries: 0, ..side.every(50) }));
            sim.replicas.set_policy("rules: [{keeper: 'ops:b'}]");
            assert_eq!(sim.run(MINUTE).losers(), [0]);
            let mut write_loop = match kind {
                "pause" => json!(WriteLoop::new(PAUSED, Spec::default())),
                _ => json!(sim.replicas.write_loops.values().next()),
            };
            let terms = json!({"until": sim.now + MINUTE * 3}).to_string();
            write_loop["metadata"]["annotations"] = json!({format!("loopguard.dev/{kind}"): terms});
            write_loop["spec"] = spec.clone();
            sim.replicas.put_json(write_loop, sim.now);
            sim.run(SECOND * 2);
            sim.replicas.restart(sim.now);
            assert!(!sim.run(SECOND * 175).losers().contains(&0), "{kind}");
            sim.run(SECOND * 30);
            assert_eq!(
                (sim.run(MINUTE).losers(), sim.replicas.write_loops.len()),
                (vec![0], 1),
                "{kind}"
            );
        });
    }
}
