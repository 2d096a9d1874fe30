//! What `scan` makes of simulated traffic, from its audit log at Metadata level.

use loopguard_core::policy::Policy;

use super::{legitimate::handshake, *};
use crate::analysis::report::Report;

fn scanned(seeds: u64, traffic: impl Fn(&mut Sim), check: impl Fn(&Report)) {
    play_in(Mode::Audit, seeds, |sim| {
        sim.audit_log = Some(String::new());
        traffic(sim);
        check(
            &crate::analysis::scan::scan_bytes(
                sim.audit_log.as_ref().unwrap().as_bytes(),
                &Policy::default(),
                1 << 20,
            )
            .unwrap(),
        );
    });
}

fn shapes(objects: usize, minutes: u32, writers: &[Controller], expected: &[Shape]) {
    let traffic = |sim: &mut Sim| {
        sim.stage_on(objects, writers.to_vec());
        sim.run(MINUTE * minutes);
    };
    scanned(3, traffic, |report| {
        assert_eq!(report.loops.iter().map(|found| found.shape).collect::<Vec<_>>(), expected);
        assert!(report.conflicts.is_empty(), "{:?}", report.conflicts);
    });
}

#[test]
fn loops_are_suspected() {
    for objects in [1, 10, 600] {
        shapes(objects, 2, &rivals(), &[Shape::Fight]);
    }
    shapes(
        1,
        1,
        &["a", "b", "c"].map(|name| Controller::new(name, Edit::set("data.k", name))),
        &[Shape::Fight],
    );
    let [sync, injector] = sync_and_injector();
    shapes(1, 2, &[sync.clone(), injector.clone()], &[Shape::Fight]);
    shapes(1, 120, &[sync.clone().every(600_000), injector.clone()], &[Shape::Fight]);
    shapes(1, 1, &[sync.clone().every(900), injector.clone().every(150)], &[Shape::Fight]);
    shapes(1, 2, &[sync.clone(), injector.clone().after(1000)], &[Shape::Fight]);
    shapes(1, 120, &[sync.every(600_000), injector.after(2000)], &[Shape::Fight]);
    let restamper = Controller::new("restamper", Edit::renew("data.stamp")).per_second(100);
    shapes(50, 2, &[restamper.every(1000)], &[Shape::Churn]);
    shapes(
        300,
        20,
        &[Controller::new("salter", Edit::renew("data.p12")).per_second(5)],
        &[Shape::Churn],
    );
}

#[test]
fn a_fight_over_a_whole_cluster_is_one_suspected_loop() {
    let traffic = |sim: &mut Sim| {
        sim.stage_everywhere(keystore());
        sim.run(MINUTE * 45);
    };
    scanned(1, traffic, |report| {
        let [found] = &report.loops[..] else { panic!("{:?}", report.loops) };
        assert!(
            found.suspected
                && found.users().len() == 2
                && found.object_count > 10_000
                && report.bursts.is_empty()
        );
    });
}

#[test]
fn legitimate_writers_are_not_accused() {
    let beat = |name, period| {
        Controller::new(name, Edit::renew(&format!("data.{name}"))).every(period).per_second(100)
    };
    for (objects, minutes, writers) in [
        (50, 12, vec![beat("locks", 2000)]),
        (1, 30, vec![beat("status", 1000)]),
        (1, 120, vec![beat("members", 60_000)]),
        (1, 30, ["a", "b", "c", "d"].map(|name| beat(name, 2000)).into()),
        (1, 60, vec![beat("a", 2000), beat("b", 2000)]),
        (1, 10, vec![beat("a", 1000), beat("b", 1000)]),
        (1, 60, vec![beat("a", 10_000), beat("b", 10_000)]),
        (1, 10, vec![beat("a", 1000).pod("one"), beat("a", 1000).pod("two")]),
        (200, 60, handshake(180_000, 2000).into()),
        (1, 10, handshake(2000, 300).into()),
        (1, 2, rivals().map(|side| Controller { dry_run: true, ..side.every(25) }).into()),
    ] {
        shapes(objects, minutes, &writers, &[]);
    }
}

#[test]
fn rolling_out_and_back_is_a_burst_each_time() {
    let traffic = |sim: &mut Sim| {
        let objects = sim.objects(500, Form::ConfigMap, &Edit::nothing());
        for (account, version) in [("ci", "new"), ("rollback", "old"), ("ci", "new")] {
            let deployer = sim
                .start(Controller::new(account, Edit::set("data.version", version)).on(&objects));
            sim.run(MINUTE);
            sim.stop(deployer);
        }
    };
    scanned(2, traffic, |report| {
        assert!(report.loops.is_empty());
        assert_eq!(report.bursts.iter().map(|burst| burst.objects).collect::<Vec<_>>(), [500; 3]);
    });
}
