//! Writers whose honest turns look like a fight. They may be reported, and are never rejected.

use super::{legitimate::left_alone, *};

const ANY: &[Shape] = &Shape::ALL;

#[test]
fn a_token_rotator_that_drops_a_label_beside_its_labeller() {
    for (objects, period, minutes) in [(1, 3000, 10), (100, 60_000, 12), (600, 60_000, 8)] {
        let rotate = Edit::renew("data.token").and(Edit::strip("labels.team"));
        let rotator = Controller::new("rotator", rotate).every(period);
        left_alone(
            objects,
            minutes,
            ANY,
            &[rotator, Controller::new("labeller", Edit::set("labels.team", "a"))],
        );
    }
}

#[test]
fn a_worker_that_takes_and_releases_a_mutex() {
    let by_name = Edit::field("data.lock", |held, _| held.is_none().then(|| "worker".into()));
    let by_ticket =
        Edit::field("data.lock", |held, now| held.is_none().then(|| format!("x{}", now.random)));
    for edit in [by_name, by_ticket] {
        left_alone(1, 5, ANY, &[Controller::new("worker", edit).every(167)]);
    }
}

#[test]
fn a_request_that_one_account_sets_and_another_clears() {
    let number = Edit::field("data.request", |_, now| Some(now.time.as_millisecond().to_string()));
    for set in [Edit::stamp("data.request"), number] {
        for (objects, period, delay, minutes) in
            [(1, 5000, 20, 10), (1, 5000, 3500, 10), (200, 300_000, 20, 30)]
        {
            let clearer = Controller::new("clearer", Edit::strip("data.request")).after(delay);
            left_alone(
                objects,
                minutes,
                ANY,
                &[Controller::new("setter", set.clone()).every(period), clearer],
            );
        }
    }
}

#[test]
fn a_queue_or_a_list_of_members_in_one_key() {
    let push = Edit::field("data.queue", |jobs, now| {
        Some(format!("{}x{} ", jobs.unwrap_or(""), now.random))
    });
    let consumer = Controller::new("consumer", Edit::set("data.queue", "[]")).after(300);
    left_alone(1, 10, ANY, &[Controller::new("producer", push).every(2000), consumer]);
    let member = |name| Controller::new(name, Edit::renew("data.members")).every(10_000);
    left_alone(1, 20, ANY, &["a", "b", "c", "d", "e"].map(member));
}

#[test]
fn scheduled_jobs_that_switch_between_blue_and_green() {
    play(2, |sim| {
        let objects = sim.objects(100, Form::ConfigMap, &Edit::nothing());
        for colour in ["blue", "green"].repeat(6) {
            let job =
                sim.start(Controller::new(colour, Edit::set("data.live", colour)).on(&objects));
            assert_eq!(sim.assert_left_alone(MINUTE * 15, ANY).0[job].stored, 100);
            sim.stop(job);
        }
    });
}

#[test]
fn a_takeover_in_which_one_gives_up_after_five_seconds() {
    play(SEEDS / 2, |sim| {
        sim.stage(rivals());
        for _ in 0..3 {
            assert!(sim.assert_left_alone(SECOND * 5, ANY).stored() > 100);
            sim.stop(0);
            assert_eq!(sim.run(MINUTE * 2).refused(), 0);
            sim.replace(0, rivals()[0].clone());
        }
    });
}

#[test]
fn a_calm_object_with_the_writers_and_the_key_of_a_limited_one() {
    play(4, |sim| {
        sim.stage(rivals());
        sim.until_refused(MINUTE);
        let [a, b] = rivals();
        sim.stage([a.every(15_000), b.clone()]);
        sim.stage([rivals()[0].clone(), b.every(15_000)]);
        let tally = sim.run(MINUTE * 20);
        assert!(
            tally.refused() > 0 && tally.0[2..].iter().all(|c| c.refused == 0 && c.stored > 60),
            "{tally:?}"
        );
    });
}

#[test]
fn the_refused_account_of_a_wide_fight_repairs_an_object_that_is_not_in_it() {
    play(2, |sim| {
        sim.stage_on(300, rivals());
        let loser = sim.run(MINUTE * 7).losers()[0];
        let (keeper, loser) = (&rivals()[1 - loser], &rivals()[loser]);
        for object in sim.objects(20, Form::ConfigMap, &loser.edit) {
            assert!(sim.write(keeper, object, &keeper.edit).allowed);
            assert!(sim.write(loser, object, &loser.edit).allowed);
        }
        assert!(sim.replicas.only_loop().wide);
    });
}

#[test]
fn a_gitops_tool_that_impersonates_a_tenant() {
    for manager in ["kustomize-controller", "helm-controller", "argocd-controller"] {
        play(4, |sim| {
            let [sync, injector] = sync_and_injector();
            sim.stage([sync.manager(manager), injector]);
            sim.assert_only_reported(MINUTE * 5, Shape::Fight);
            assert!(sim.replicas.only_loop().action_in_words().contains("named the keeper"));
            sim.replicas.set_policy("rules: [{keeper: 'ops:injector'}]");
            assert_eq!(sim.assert_stopped(Shape::Fight), [0]);
        });
    }
}
