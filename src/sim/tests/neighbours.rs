//! What real programs do in `tests/cluster/neighbours`, each beside a writer that only looks alike.

use serde_json::json;

use super::*;
use crate::sim::forms::OtherKind;

const POD: Form = Form::Other(&OtherKind {
    resource: "pods",
    is_namespaced: true,
    body: |_| json!({"apiVersion": "v1", "kind": "Pod", "spec": {}}),
});

/// What has been reported.
fn shapes(sim: &Sim) -> Vec<Shape> {
    let mut shapes = Vec::from_iter(sim.replicas.log.iter().map(|line| line.found.shape));
    shapes.dedup();
    shapes
}

fn secret(sim: &mut Sim, name: &'static str) -> usize {
    let named = Edit::new(move |object, _| object.metadata.name = Some(name.into()));
    sim.objects(1, Form::Secret, &named).start
}

#[test]
fn workers_take_turns_at_a_terraform_state() {
    for (name, is_left_alone) in [("tfstate-default-shop", true), ("state", false)] {
        play(1, |sim| {
            let (state, mut refused) = (secret(sim, name), 0);
            for worker in ["blue", "green"].repeat(100).into_iter().map(Controller::account) {
                refused += u32::from(!sim.write(&worker, state, &Edit::renew("data.k")).allowed);
                sim.run(SECOND / 10);
            }
            assert_eq!([refused == 0, shapes(sim).is_empty()], [is_left_alone; 2], "{name}");
        });
    }
}

#[test]
fn a_write_limit_leaves_no_helm_release_pending() {
    for (name, passes) in [("sh.helm.release.v1.shop.v2", true), ("shop.v2", false)] {
        play(1, |sim| {
            sim.replicas.set_policy("rules: [{writeLimit: {perObject: 6/min}}]");
            let (helm, release) = (Controller::account("pipeline"), secret(sim, name));
            let allowed = ["pending-upgrade", "deployed", "superseded"].map(|status| {
                sim.write(&helm, release, &Edit::set("labels.status", status)).allowed
            });
            assert_eq!(allowed, [true, passes, passes], "{name}");
        });
    }
}

#[test]
fn kopf_notes_its_progress_with_each_change_and_clears_it() {
    for (prefix, reported) in [("kopf.zalando.org", &[][..]), ("example.com", &[Shape::SelfFight])]
    {
        play(1, |sim| {
            let source = sim.objects(1, Form::ConfigMap, &Edit::nothing()).start;
            let progress = format!("annotations.{prefix}/handler");
            let handled = Edit::renew(&format!("annotations.{prefix}/last-handled-configuration"));
            for _ in 0..10 {
                sim.write(&Controller::person("author"), source, &Edit::renew("data.k"));
                for edit in [Edit::renew(&progress), Edit::strip(&progress).and(handled.clone())] {
                    sim.write(&Controller::account("operator"), source, &edit);
                }
                sim.run(SECOND * 5);
            }
            assert_eq!((&shapes(sim)[..], sim.store.ever_marked), (reported, !reported.is_empty()));
        });
    }
}

#[test]
fn kopfs_note_before_a_retry_leaves_the_write_limit_to_the_handler() {
    for (prefix, passes) in [("kopf.zalando.org", true), ("example.com", false)] {
        play(1, |sim| {
            sim.replicas.set_policy("rules: [{writeLimit: {perAccount: 1/s}}]");
            let [source, copy] = ["source", "copy"].map(|name| secret(sim, name));
            let operator = Controller::account("operator");
            let note = Edit::renew(&format!("annotations.{prefix}/touch-dummy"));
            assert!(sim.write(&operator, source, &note).allowed);
            assert_eq!(sim.write(&operator, copy, &Edit::renew("data.k")).allowed, passes);
        });
    }
}

#[test]
fn a_kopf_handler_that_wakes_itself_is_still_churn() {
    play(1, |sim| {
        let handled = Edit::renew("annotations.kopf.zalando.org/last-handled-configuration");
        sim.stage([Controller::new("operator", Edit::stamp("data.at").and(handled)).per_second(5)]);
        sim.assert_only_reported(MINUTE * 3, Shape::Churn);
    });
}

#[test]
fn the_role_of_a_patroni_member_goes_away_with_each_restart() {
    for (label, annotation, reported) in [
        ("labels.role", "annotations.status", &[][..]),
        ("labels.spilo-role", "annotations.status", &[]),
        ("labels.role", "annotations.state", &[Shape::SelfFight]),
        ("labels.tier", "annotations.status", &[Shape::SelfFight]),
    ] {
        play(1, |sim| {
            let pod = sim.objects(1, POD, &Edit::renew(annotation)).start;
            for _ in 0..5 {
                for edit in [Edit::set(label, "replica"), Edit::strip(label)] {
                    sim.write(&Controller::account("patroni"), pod, &edit);
                    sim.run(SECOND * 3);
                }
            }
            assert_eq!(shapes(sim), reported, "{label} {annotation}");
        });
    }
}

#[test]
fn a_stateful_set_may_roll_its_pod_many_times_but_not_for_ever() {
    play(1, |sim| {
        let pod = sim.objects(1, POD, &Edit::nothing()).start;
        let controller = Controller::account("statefulset-controller");
        for reported in [&[][..], &[Shape::Recreate]] {
            for _ in 0..20 {
                sim.delete(&controller, pod);
                sim.write(&controller, pod, &Edit::renew("labels.controller-revision-hash"));
                sim.run(SECOND * 30);
            }
            assert_eq!(shapes(sim), reported);
        }
    });
}
