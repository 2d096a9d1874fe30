//! Rows under strain: damaged, unwritable or heard of late.

use serde_json::{Value, json};

use super::*;
use crate::store::{Spec, WriteLoop, retries::Failure};

/// Rivals that do not back off, so that each change of verdict shows at once.
fn eager() -> [Controller; 2] {
    rivals().map(|side| Controller { retries: 0, ..side.every(100) })
}

impl Sim {
    fn stored_write_loop(&self, name: &str) -> Value {
        json!(self.replicas.write_loops[name])
    }

    /// Edits a WriteLoop's stored form, as a person might.
    fn edit_write_loop(&mut self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut write_loop = self.stored_write_loop(name);
        edit(&mut write_loop);
        self.replicas.put_json(write_loop, self.now);
    }

    /// Starts a fight, and gives the name of its WriteLoop.
    fn limited_fight(&mut self) -> String {
        self.stage(eager());
        self.run(MINUTE);
        self.replicas.only_loop().name.clone()
    }
}

#[test]
fn a_damaged_status_hides_no_decision_from_a_new_decider_and_is_mended() {
    for (path, value) in [
        ("/status/firstSeen", json!("0001-01-01T00:00:00Z")),
        ("/status/shape", json!("spiral")),
        ("/status/action", json!("quarantined")),
        ("/status/totals/writes", json!(u64::MAX)),
        ("/status/sides/0/reactionMs", json!(u64::MAX)),
        ("/status/expires", json!("0001-01-01T00:00:00Z")),
        ("/status/totals/writes", json!(-1)),
        ("/status/sides", json!("none")),
        ("/status", json!(7)),
        ("/status", json!(null)),
    ] {
        eprintln!("{path}: {value}");
        for allow in [true, false] {
            play(1, |sim| {
                let name = sim.limited_fight();
                let keeper = (!allow).then(|| "ops:b".into());
                sim.edit_write_loop(&name, |write_loop| {
                    write_loop["spec"] = json!(Spec { allow, keeper, decisions: Vec::new() });
                    *write_loop.pointer_mut(path).unwrap() = value.clone();
                });
                sim.replicas.restart(sim.now);
                let tally = sim.run(MINUTE * 3);
                assert_eq!(tally.losers(), Vec::from_iter((!allow).then_some(0)));
                assert!(tally.stored() > 0);

                let found = sim.replicas.only_loop();
                let expected = (&name, Shape::Fight, true);
                assert_eq!((&found.name, found.shape, found.is_active()), expected);
                assert!(
                    found.totals.writes < 10_000 && sim.now.since(found.first_seen) < MINUTE * 5
                );
                assert_eq!(sim.replicas.write_loops[&name].fault(), None);
            });
        }
    }
}

#[test]
fn a_write_loop_whose_writes_fail_is_tried_ever_less_and_holds_up_no_other() {
    for failure in [Failure::Outdated, Failure::Rejected, Failure::Unserved] {
        play(1, |sim| {
            let name = sim.limited_fight();
            sim.replicas.failing.insert(name, failure);
            let before = sim.replicas.api_writes;
            sim.run(MINUTE * 5);
            assert!((5..=20).contains(&(sim.replicas.api_writes - before)));

            sim.stage(["c", "d"].map(|name| Controller::new(name, Edit::set("data.k", name))));
            sim.run_until(MINUTE, |sim| sim.replicas.loops().len() == 2);
            assert!(sim.replicas.loops().len() == 2 && sim.replicas.store.is_failing());
            sim.replicas.failing.clear();
            sim.run(SECOND * 35);
            assert!(!sim.replicas.store.is_failing());
        });
    }
}

#[test]
fn a_decider_that_hears_of_its_own_writes_late_counts_each_refusal_once() {
    for lag in [SECOND, SECOND * 5] {
        play(4, |sim| {
            sim.replicas.watch_lag = lag;
            sim.stage(eager());
            let tally = sim.run(MINUTE * 5);
            (0..2).for_each(|side| sim.stop(side));
            let refused = tally.refused() + sim.run(MINUTE * 30).refused();
            assert_eq!(tally.losers(), [0, 1]);
            assert_eq!(sim.replicas.only_loop().totals.refused, u64::from(refused));
        });
    }
}

#[test]
fn a_loop_that_comes_back_adds_to_its_write_loop_and_one_that_has_ended_stays_deleted() {
    play_in(Mode::Audit, 2, |sim| {
        sim.stage(rivals());
        let mut refused = 0;
        for _ in 0..3 {
            refused += sim.run(MINUTE).0.iter().map(|count| count.would_refuse).sum::<u32>();
            sim.stop(0);
            refused += sim.run(MINUTE * 30).0.iter().map(|count| count.would_refuse).sum::<u32>();
            let found = sim.replicas.only_loop();
            assert_eq!((found.is_active(), found.totals.would_refuse), (false, refused.into()));
            sim.replace(0, rivals()[0].clone().on(&(0..1)));
        }
        sim.stop(0);
        let name = sim.replicas.only_loop().name.clone();
        sim.replicas.remove(&name);
        sim.run(MINUTE);
        assert!(refused > 0 && sim.replicas.write_loops.is_empty());
    });
}

#[test]
fn a_stored_write_loop_loses_its_secrets_uids_and_a_dismissed_one_goes() {
    play(1, |sim| {
        let mut found = loopguard_core::fixtures::fight(&["x:a", "x:b"]);
        (found.sample_objects[0].uid, found.last_seen) = ("planted".into(), sim.now);
        found.end();
        for (name, status) in [("old", json!(found)), ("honest", json!({"handshake": true}))] {
            let mut write_loop = json!(WriteLoop::new(name, Spec::default()));
            write_loop["status"] = status;
            sim.replicas.put_json(write_loop, sim.now);
        }
        let holds_a_uid =
            |sim: &Sim| sim.replicas.write_loops["old"].status.as_ref().unwrap().had_secret_uids;
        assert!(holds_a_uid(sim));
        sim.run(MINUTE * 2);
        assert_eq!(sim.replicas.write_loops.keys().collect::<Vec<_>>(), ["old"]);
        assert_eq!(sim.replicas.only_loop().sample_objects[0].name, "tls");
        assert!(!holds_a_uid(sim) && !sim.stored_write_loop("old").to_string().contains("planted"));
    });
}
