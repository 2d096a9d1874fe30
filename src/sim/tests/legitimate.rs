//! Writers that must never be rejected.

use super::*;

const LEADER: &str = "annotations.control-plane.alpha.kubernetes.io/leader";
const CHURN: &[Shape] = &[Shape::Churn];

pub fn left_alone(objects: usize, minutes: u32, may_be: &[Shape], writers: &[Controller]) {
    play(if objects > 10 { 2 } else { SEEDS / 2 }, |sim| {
        sim.stage_on(objects, writers.iter().cloned());
        let tally = sim.assert_left_alone(MINUTE * minutes, may_be);
        assert!(tally.0.iter().all(|count| count.stored as usize >= 3 * objects), "{tally:?}");
    });
}

#[test]
fn leader_records_even_when_they_flap() {
    let holder = |name| Controller::new(name, Edit::set(LEADER, name));
    left_alone(1, 1, &[], &[holder("a"), holder("b")]);
    left_alone(
        50,
        3,
        &[],
        &[Controller::new("a", Edit::renew(LEADER)).every(2000).per_second(100)],
    );
}

#[test]
fn a_databases_lock() {
    let member = |pod| {
        let renew = Edit::set("annotations.leader", pod).and(Edit::stamp("annotations.renewTime"));
        Controller::new("patroni", renew.and(Edit::count("annotations.transitions")))
            .pod(pod)
            .every(300)
    };
    left_alone(1, 3, &[], &[member("db-0"), member("db-1")]);
}

#[test]
fn a_lock_with_checkpoints_that_come_and_go() {
    let checkpoint =
        Edit::field("data.checkpointID-1", |value, _| value.is_none().then(|| "x".into()));
    let edit = Edit::renew(LEADER).and(Edit::count("data.counter")).and(checkpoint);
    left_alone(1, 5, &[], &[Controller::new("flink", edit).every(1000)]);
}

#[test]
fn locks_that_several_accounts_take_and_release() {
    for lock in ["annotations.lockgate.io/abc", "data.leader.pod.route"] {
        let taker = |name| {
            Controller::new(
                name,
                Edit::field(lock, move |held, _| held.is_none().then(|| name.into())),
            )
            .every(200)
        };
        left_alone(1, 2, &[], &["a", "b", "c"].map(taker));
    }
}

#[test]
fn heartbeats() {
    for period in [1000, 10_000] {
        left_alone(1, 30, &[], &[Controller::new("a", Edit::renew("data.status")).every(period)]);
    }
    let keyed_by_time = Edit::new(|object, moment| {
        object.data = Some([(moment.time.as_millisecond().to_string(), "ok".into())].into())
    });
    left_alone(1, 10, &[], &[Controller::new("a", keyed_by_time).every(1000)]);
}

#[test]
fn accounts_that_each_keep_their_own_key() {
    let own = |name| Controller::new(name, Edit::renew(&format!("data.{name}"))).every(2000);
    left_alone(1, 20, &[], &["a", "b", "c", "d"].map(own));
}

#[test]
fn a_shared_counter() {
    let raiser = |name| Controller::new(name, Edit::count("data.n")).every(1000);
    left_alone(1, 10, &[], &[raiser("a"), raiser("b")]);
    left_alone(1, 10, &[], &[raiser("a").pod("one"), raiser("a").pod("two")]);
    left_alone(1, 3, CHURN, &[raiser("a").after(5), raiser("b").after(5)]);
}

pub fn handshake(period: u64, step: u64) -> [Controller; 2] {
    let start = Edit::set("data.status", "starting").when("data.status", &["", "completed"]);
    let proceed = Edit::cycle("data.status", &["starting", "orchestrating", "completed"]);
    [
        Controller::new("operator", start).every(period),
        Controller::new("job", proceed.when("data.status", &["starting", "orchestrating"]))
            .after(step),
    ]
}

#[test]
fn a_handshake_on_many_objects() {
    left_alone(200, 60, CHURN, &handshake(180_000, 2000));
}

#[test]
fn a_quick_handshake_on_one_object() {
    left_alone(1, 5, CHURN, &handshake(200, 20));
    left_alone(1, 10, CHURN, &handshake(2000, 300));
}

#[test]
fn a_member_list_that_follows_scaling() {
    for lists in [&["a", "a,b"][..], &["a", "a,b", "a,b,c", "b,c"]] {
        left_alone(
            1,
            120,
            &[],
            &[Controller::new("operator", Edit::cycle("data.members", lists)).every(60_000)],
        );
    }
}

#[test]
fn rolling_out_and_back() {
    play(3, |sim| {
        let objects = sim.objects(500, Form::ConfigMap, &Edit::set("data.version", "old"));
        for (step, version) in ["new", "old", "new", "old", "new"].into_iter().enumerate() {
            let deployer =
                Controller::new(["ci", "rollback"][step % 2], Edit::set("data.version", version));
            let deployer = sim.start(deployer.on(&objects));
            sim.assert_left_alone(MINUTE, if step < 3 { &[] } else { &[Shape::Fight] });
            sim.stop(deployer);
        }
    });
}

fn upgrade(sim: &mut Sim) {
    let rewrite =
        Edit::cycle("data.schema", &["v1", "v2", "v3"]).when("data.schema", &["", "v1", "v2"]);
    sim.stage_on(5600, [Controller::new("provider", rewrite).per_second(500)]);
}

#[test]
fn an_upgrade() {
    play(2, |sim| {
        upgrade(sim);
        sim.assert_left_alone(MINUTE * 3, &[]);
        assert!((0..5600).all(|object| sim.store.data(object, "schema") == Some("v3")));
    });
}

#[test]
fn an_upgrade_is_spread_out_by_a_limit_and_every_write_lands() {
    play(2, |sim| {
        sim.replicas.set_policy("rules: [{writeLimit: {perAccount: 50}}]");
        upgrade(sim);
        let first = sim.run(MINUTE);
        assert!((2400..=3050).contains(&first.stored()), "{first:?}");
        assert_eq!(first.stored() + sim.run(MINUTE * 10).stored(), 3 * 5600);
    });
}

#[test]
fn preview_environments() {
    play(2, |sim| {
        let (objects, ci) =
            (sim.objects(150, Form::Secret, &Edit::nothing()), Controller::account("ci"));
        let operator = Controller::account("operator");
        for _ in 0..20 {
            for object in objects.clone() {
                assert!(sim.write(&operator, object, &Edit::finalizers(&["a.io/x"])).allowed);
                assert!(sim.write(&operator, object, &Edit::finalizers(&[])).allowed);
                assert!(
                    sim.delete(&ci, object).allowed
                        && sim.write(&ci, object, &Edit::renew("data.k")).allowed
                );
            }
            sim.assert_left_alone(MINUTE * 72, &[]);
        }
    });
}

#[test]
fn many_large_objects_in_a_row() {
    play(1, |sim| {
        let (ci, large) =
            (Controller::account("ci"), Edit::set("data.blob", &"x".repeat(1_000_000)));
        for object in sim.objects(500, Form::ConfigMap, &Edit::nothing()) {
            assert!(sim.delete(&ci, object).allowed && sim.write(&ci, object, &large).allowed);
            sim.delete(&ci, object);
        }
        sim.assert_left_alone(MINUTE, &[]);
    });
}

#[test]
fn releases_state_files_and_tokens() {
    left_alone(
        1,
        120,
        &[],
        &[Controller::new("refresher", Edit::renew("data.token")).every(60_000)],
    );
    play(4, |sim| {
        let (helm, state) =
            (Controller::account("helm"), sim.objects(1, Form::Secret, &Edit::nothing()).start);
        for step in 0..200 {
            let runner = Controller::account(["ci-one", "ci-two"][step / 10 % 2]);
            assert!(sim.write(&runner, state, &Edit::renew("data.tfstate")).allowed);
            let release =
                sim.objects(1, Form::Secret, &Edit::set("labels.status", "pending-upgrade")).start;
            for status in ["deployed", "superseded"] {
                assert!(
                    sim.write(
                        &helm,
                        release,
                        &Edit::set("labels.status", status).and(Edit::renew("data.release"))
                    )
                    .allowed
                );
            }
            sim.assert_left_alone(SECOND * 20, &[]);
        }
    });
}

#[test]
fn a_person_against_a_self_healing_sync_is_reported_and_always_passes() {
    play(SEEDS, |sim| {
        let person = Controller {
            edit: Edit::set("data.k", "mine"),
            ..Controller::person("on-call").every(2000)
        };
        sim.stage([person, Controller::new("sync", Edit::set("data.k", "git"))]);
        sim.assert_only_reported(MINUTE * 10, Shape::Fight);
    });
}

#[test]
fn a_worker_that_toggles_is_reported_and_never_refused() {
    let worker =
        || [Controller::new("worker", Edit::cycle("data.state", &["busy", "idle"])).every(333)];
    play(SEEDS, |sim| {
        sim.stage(worker());
        sim.assert_only_reported(MINUTE * 20, Shape::SelfFight);
    });
    left_alone(1, 10, &[Shape::SelfFight, Shape::Churn], &worker());
}

#[test]
fn accounts_that_each_add_and_later_remove_their_own_finalizer_and_owner() {
    let own = |name: &'static str| {
        Edit::new(move |object, _| {
            let (finalizer, metadata) = (format!("{name}.io/hold"), &mut object.metadata);
            let mut names = metadata.finalizers.take().unwrap_or_default();
            match names.iter().position(|other| *other == finalizer) {
                Some(at) => drop(names.remove(at)),
                None => names.push(finalizer),
            }
            let owners: Vec<_> = names.iter().map(String::as_str).collect();
            Edit::owners(&owners).apply(object, testbed::Moment::now());
            object.metadata.finalizers = Some(names).filter(|names| !names.is_empty());
        })
    };
    for (objects, period, minutes) in [(1, 20_000, 60), (30, 120_000, 40)] {
        let user = |name| Controller::new(name, own(name)).every(period);
        left_alone(objects, minutes, &[], &["a", "b"].map(user));
        left_alone(objects, minutes, &[], &["a", "b", "c", "d"].map(user));
    }
}

#[test]
fn an_object_that_is_created_used_and_deleted_every_ten_minutes() {
    for (seconds, cleaner) in [(2, "job"), (120, "job"), (590, "job"), (120, "janitor")] {
        play(2, |sim| {
            let (job, cleaner) = (Controller::account("job"), Controller::account(cleaner));
            sim.objects(1, Form::ConfigMap, &Edit::nothing());
            for _ in 0..12 {
                assert!(sim.delete(&cleaner, 0).allowed);
                sim.run(SECOND * (600 - seconds));
                for state in ["running", "done"] {
                    assert!(sim.write(&job, 0, &Edit::set("data.state", state)).allowed);
                }
                sim.assert_left_alone(SECOND * seconds, &[]);
            }
        });
    }
}
