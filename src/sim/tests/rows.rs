//! Rows under strain: damaged, unwritable, made twice, heard of late, or gone with their CRD.

use serde_json::{Value, json};

use super::*;
use crate::cluster::{Failure, PAUSED, Spec, WriteLoop};

/// Rivals that do not back off, so that each change of verdict shows at once.
fn eager() -> [Controller; 2] {
    rivals().map(|side| Controller { retries: 0, ..side.every(100) })
}

fn pinned([a, b]: [Controller; 2]) -> [Controller; 2] {
    [Controller { pinned: Some(0), ..a }, Controller { pinned: Some(1), ..b }]
}

impl Sim {
    fn stored_row(&self, name: &str) -> Value {
        json!(self.replicas.rows[name])
    }

    /// Edits a row's stored form, as another release would.
    fn edit_row(&mut self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut row = self.stored_row(name);
        edit(&mut row);
        self.replicas.put(serde_json::from_value(row).unwrap(), self.now);
    }

    /// Starts a fight and waits for its row. Gives the row's name and the refused side.
    fn held_fight(&mut self) -> (String, usize) {
        self.stage(eager());
        let losers = self.run(MINUTE).losers();
        (self.replicas.only_loop().name.clone(), losers[0])
    }
}

#[test]
fn a_damaged_status_hides_no_decision_from_a_new_replica_and_is_mended() {
    for (path, value) in [
        ("/status/firstSeen", json!("0001-01-01T00:00:00Z")),
        ("/status/shape", json!("spiral")),
        ("/status/keeper/why", json!("voted")),
        ("/status/carried/writes", json!(u64::MAX)),
        ("/status/sides/0/reactionMs", json!(u64::MAX)),
        ("/status/replicas/0/expires", json!("0001-01-01T00:00:00Z")),
        ("/status/replicas/0/seen/sides/0/attempts", json!(u64::MAX)),
        ("/status/replicas/0/seen/totals/writes", json!(-1)),
        ("/status/replicas", json!("none")),
        ("/status", json!(7)),
        ("/status", json!(null)),
    ] {
        eprintln!("{path}: {value}");
        for allow in [true, false] {
            play(1, 1, |sim| {
                let (name, loser) = sim.held_fight();
                let keeper = (!allow).then(|| sim.controllers[loser].spec.user.clone());
                sim.edit_row(&name, |row| {
                    row["spec"] = json!(Spec { allow, keeper });
                    *row.pointer_mut(path).unwrap() = value.clone();
                });
                sim.replicas.restart(0, sim.now);
                let tally = sim.run(MINUTE * 3);
                assert_eq!(tally.losers(), Vec::from_iter((!allow).then_some(1 - loser)));
                assert!(tally.stored() > 0);

                let found = sim.replicas.only_loop();
                assert_eq!(
                    (&found.name, found.shape, found.is_active()),
                    (&name, Shape::Fight, true)
                );
                assert!(
                    found.totals.writes < 10_000 && sim.now.since(found.first_seen) < MINUTE * 5
                );
                assert_eq!(sim.replicas.rows[&name].fault(), None);
            });
        }
    }
}

#[test]
fn a_later_release_keeps_its_entry_and_its_summary_until_it_is_gone() {
    for action in ["quarantined", "refusing"] {
        play(2, 2, |sim| {
            let (name, loser) = sim.held_fight();
            let mut later = sim.stored_row(&name)["status"]["replicas"][0].take();
            (later["replica"], later["novelty"]) = ("z-later".into(), true.into());
            later["seen"]["action"] = action.into();
            later["expires"] = json!(sim.now + MINUTE * 3);
            sim.edit_row(&name, |row| {
                row["status"]["replicas"].as_array_mut().unwrap().push(later.clone())
            });

            let before = sim.replicas.api_writes;
            for _ in 0..120 {
                sim.edit_row(&name, |row| row["status"]["action"] = "quarantined".into());
                assert!(sim.run(SECOND).losers().iter().all(|side| *side == loser));
                let status = sim.stored_row(&name)["status"].take();
                assert_eq!(status["replicas"][2], later);
                assert!(action != "quarantined" || status["action"] == action);
            }
            assert!((4..30).contains(&(sim.replicas.api_writes - before)));

            assert_eq!(sim.run(MINUTE * 2).losers(), [loser]);
            let row = &sim.replicas.rows[&name];
            assert_eq!((row.fault(), row.entries().len()), (None, 2));
        });
    }
}

#[test]
fn a_row_whose_writes_fail_is_tried_ever_less_and_holds_up_no_other() {
    for failure in [Failure::Outdated, Failure::Rejected, Failure::Unserved] {
        play(1, 1, |sim| {
            let (name, _) = sim.held_fight();
            sim.replicas.failing.insert(name, failure);
            let before = sim.replicas.api_writes;
            sim.run(MINUTE * 5);
            assert!((5..=20).contains(&(sim.replicas.api_writes - before)));

            sim.stage(["c", "d"].map(|name| Controller::new(name, Edit::set("data.k", name))));
            sim.run_until(MINUTE, |sim| sim.replicas.loops().len() == 2);
            assert!(sim.replicas.loops().len() == 2 && sim.replicas.all[0].ledger.is_failing());
            sim.replicas.failing.clear();
            sim.run(SECOND * 35);
            assert!(!sim.replicas.all[0].ledger.is_failing());
        });
    }
}

#[test]
fn two_rows_made_at_once_for_one_fight_are_one_within_ten_seconds() {
    let races = std::cell::Cell::new(0);
    play(SEEDS, 2, |sim| {
        sim.stage(pinned(rivals()));
        sim.run_until(MINUTE, |sim| !sim.replicas.rows.is_empty());
        let deadline = sim.now + SECOND * 10;
        sim.run_until(SECOND * 2, |sim| sim.replicas.rows.len() == 2);
        races.set(races.get() + sim.replicas.rows.len() - 1);
        sim.run(deadline.since(sim.now));
        assert_eq!((sim.replicas.rows.len(), sim.replicas.only_loop().writers.len()), (1, 2));
    });
    assert!(races.get() > 0, "the replicas never made two rows");
}

#[test]
fn decisions_outlast_their_crd_and_are_put_back_with_it() {
    play(2, 3, |sim| {
        let (name, _) = sim.held_fight();
        sim.stage(
            ["c", "d"].map(|name| Controller::new(name, Edit::set("data.k", name)).every(100)),
        );
        sim.edit_row(&name, |row| row["spec"]["allow"] = true.into());
        sim.replicas.put(WriteLoop::new(PAUSED, Spec::default()), sim.now);
        sim.run(SECOND * 2);
        let first_seen = sim.stored_row(&name)["status"]["firstSeen"].take();

        sim.replicas.remove_definition();
        let tally = sim.run(MINUTE * 2);
        assert!(tally.refused() == 0 && tally.stored() > 1000, "{tally:?}");
        sim.replicas.connected = true;
        assert_eq!(sim.run(SECOND * 10).refused(), 0);
        assert_eq!(sim.stored_row(&name)["status"]["firstSeen"], first_seen);
        (0..3).for_each(|index| sim.replicas.restart(index, sim.now));
        assert_eq!(sim.run(MINUTE).refused(), 0);

        sim.replicas.remove(PAUSED);
        let losers = sim.run(MINUTE).losers();
        assert!(losers == [2] || losers == [3], "{losers:?}");
    });
}

/// Checks that a fight on two replicas, whichever of them gets each call, has one row and keeper.
fn agrees(strain: impl Fn(&mut Sim)) {
    for writers in [eager(), pinned(eager()), pinned(rivals())] {
        play(4, 2, |sim| {
            strain(sim);
            sim.stage(writers.clone());
            sim.run(MINUTE * 2);
            let losers = sim.run(MINUTE * 10).losers();
            assert_eq!((sim.replicas.rows.len(), losers.len()), (1, 1), "{losers:?}");
            let found = sim.replicas.only_loop();
            let keeper = &found.keeper.as_ref().unwrap().party.user;
            assert_eq!(
                (found.action, keeper),
                (Action::Refusing, &sim.controllers[1 - losers[0]].spec.user)
            );
        });
    }
}

#[test]
fn replicas_whose_clocks_differ_agree() {
    for skew in [[0, 300], [2000, -3000], [-20_000, 0]] {
        eprintln!("skew: {skew:?}");
        agrees(|sim| sim.replicas.clock_skew = skew.into());
    }
}

#[test]
fn replicas_that_hear_of_rows_late_agree() {
    for lag in [SECOND, SECOND * 5] {
        eprintln!("lag: {lag:?}");
        agrees(|sim| sim.replicas.watch_lag = lag);
    }
}
