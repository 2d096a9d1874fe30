//! Properties that hold whatever the traffic is.

use fastrand::Rng;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::*;

const FIELDS: [&str; 4] = ["data.a", "data.b", "labels.c", "annotations.d"];
const PLANTED: [&str; 3] = ["planted-one", "planted-two", "planted-three"];

fn any_edit(rng: &mut Rng) -> Edit {
    let field = FIELDS[rng.usize(..if rng.clone().bool() { 1 } else { 4 })];
    match rng.u8(..9) {
        0 => Edit::strip(field),
        1 => Edit::issue(field, PLANTED[rng.usize(..3)]),
        2 => any_edit(rng).and(any_edit(rng)),
        3 => any_edit(rng).with(Edit::stamp("annotations.at")),
        _ => Edit::set(field, PLANTED[rng.usize(..3)]),
    }
}

/// A few writers with random wishes, most of which clash.
fn brawl(sim: &mut Sim) -> Vec<Controller> {
    let rng = &mut sim.rng;
    let writers: Vec<_> = (0..rng.usize(2..5))
        .map(|index| {
            let writer = Controller::new(&format!("w{}", rng.usize(..=index)), any_edit(rng))
                .pod(["p", "q", "r", "s"][index]);
            if rng.bool() { writer.after(rng.u64(1..300)) } else { writer.every(rng.u64(50..2000)) }
        })
        .collect();
    let objects = rng.usize(1..4);
    sim.stage_on(objects, writers.clone());
    writers
}

#[test]
fn some_writes_are_never_refused() {
    let refusals = Cell::new(0);
    play(180, |sim| {
        sim.replicas.set_policy("thresholds: {refuseBatchAfter: 10s}");
        let writers = brawl(sim);
        for round in 0..20 {
            refusals.set(refusals.get() + sim.run(SECOND * 3).refused());
            let writer = &writers[round % writers.len()];
            let (asker, undo) =
                (Controller { dry_run: true, ..writer.clone() }, || writer.edit.clone());
            let terminating =
                Edit::new(|object, now| object.metadata.deletion_timestamp = Some(Time(now.time)));
            for (why, who, edit) in [
                ("a person", Controller { user: "someone".into(), ..asker.clone() }, undo()),
                ("a node", Controller { user: "system:node:n".into(), ..asker.clone() }, undo()),
                (
                    "a stranger",
                    Controller { user: Controller::account("new").user, ..asker.clone() },
                    undo(),
                ),
                ("other work", asker.clone(), Edit::renew("data.password")),
                ("a lock", asker.clone(), undo().and(Edit::set("data.leader.pod.x", "me"))),
                ("an object being deleted", asker.clone(), undo().and(terminating)),
            ] {
                assert!(sim.write(&who, 0, &edit).allowed, "{why}");
            }
            assert!(sim.delete(&asker, 0).allowed);
        }
        assert!(
            sim.delete(&writers[0], 0).allowed
                && sim.write(&writers[0], 0, &writers[0].edit).allowed
        );
    });
    assert!(refusals.get() > 1000, "the traffic has only {refusals:?} refusals");
}

#[test]
fn only_enforce_refuses_and_audit_does_not_annotate() {
    for mode in [Mode::Audit, Mode::Annotate] {
        play_in(mode, 30, |sim| {
            sim.replicas.set_policy(
                "{mode: enforce, rules: [{mode: enforce, writeLimit: {perObject: 1}}]}",
            );
            brawl(sim);
            assert_eq!(sim.run(SECOND * 30).refused(), 0);
            assert!(mode == Mode::Annotate || !sim.store.ever_marked);
        });
    }
}

#[test]
fn a_dry_run_gets_the_real_answer_and_changes_no_state_unless_it_is_refused() {
    play(60, |sim| {
        let writers = brawl(sim);
        for writer in writers.iter().cycle().take(40) {
            sim.run(SECOND);
            let state =
                |sim: &Sim| (sim.replicas.guard.entries(sim.now), sim.replicas.guard.top(sim.now));
            let (before, rng) = (state(sim), sim.rng.clone());
            let dry = sim.write(&Controller { dry_run: true, ..writer.clone() }, 0, &writer.edit);
            assert_eq!(state(sim) == before, dry.allowed);
            sim.rng = rng;
            let real = sim.write(writer, 0, &writer.edit);
            assert!(real.review == dry.review || !(real.allowed || dry.allowed));
        }
    });
}

#[test]
fn no_value_is_in_anything_that_the_guard_says() {
    play(60, |sim| {
        let writers = brawl(sim);
        sim.run(MINUTE);
        let answers: Vec<_> =
            writers.iter().map(|writer| sim.write(writer, 0, &writer.edit)).collect();
        let guard = &sim.replicas.guard;
        let said = (
            answers,
            &sim.replicas.write_loops,
            &sim.replicas.events,
            &sim.replicas.log,
            guard.top(sim.now),
            sim.store.mark(0),
        );
        assert!(!format!("{said:?}").contains("planted"));
    });
}

#[test]
fn the_guard_adds_no_writes_once_the_writers_agree() {
    play(60, |sim| {
        let writers = brawl(sim);
        sim.run(MINUTE);
        (1..writers.len()).for_each(|index| sim.stop(index));
        let exact = Edit::only("annotations", "at").with(Edit::stamp("annotations.at"));
        sim.controllers[0].spec.edit = Edit::set("data.a", "agreed").and(exact);
        sim.run(MINUTE * 25);
        assert_eq!(sim.run(MINUTE * 5), Tally(vec![Default::default(); writers.len()]));
    });
}

#[test]
fn one_seed_gives_one_history() {
    let history = || {
        let mut sim = Sim::new(7, Mode::Enforce, "");
        brawl(&mut sim);
        sim.stage(rivals());
        (sim.run(MINUTE * 5), serde_json::json!(sim.replicas.write_loops))
    };
    assert_eq!(history(), history());
}
