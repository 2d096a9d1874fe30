//! Load that is no loop, and the innocent clients that look like it.

use super::*;
use crate::analysis::load::overload::OverloadKind;

/// The kinds of overload in a log of `seconds`, in each of which `second` gives the events.
fn kinds(seconds: u64, second: impl Fn(u64) -> Vec<Value>) -> Vec<OverloadKind> {
    let report = plain(&Vec::from_iter((0..seconds).flat_map(|at| second(at * 1000))));
    report.overloads.iter().map(|overload| overload.kind).collect()
}

fn each_second(count: u64, start: u64, verb: &str, user: &str) -> Vec<Value> {
    let object = |time| event(time, verb, user, ["secrets", "shop", &format!("s{time}")]);
    (0..count).map(|number| object(start + number * 1000 / count)).collect()
}

#[test]
fn gets_are_a_storm_if_they_last_and_are_most_requests_or_very_many() {
    for (seconds, gets, others, is_storm) in [
        (60, 7, 3, true),
        (40, 60, 200, true),
        (60, 7, 7, false),
        (60, 2, 0, false),
        (10, 100, 0, false),
    ] {
        let found = kinds(seconds, |at| {
            [each_second(gets, at, "get", A), each_second(others, at, "patch", B)].concat()
        });
        assert_eq!(found == [OverloadKind::Gets], is_storm, "{gets} beside {others}");
    }
    let renewals =
        |at| {
            Vec::from_iter((0..10).map(|n| {
                event(at + n * 100, "get", A, ["leases.coordination.k8s.io", "ops", "lock"])
            }))
        };
    assert_eq!(kinds(60, renewals), []);

    // Flux reads each object, and then tries its manifest in a dry run.
    let syncs = |at| {
        let mut dry_runs = each_second(7, at, "patch", A);
        dry_runs.iter_mut().for_each(|it| it["requestURI"] = "/api/v1/secrets?dryRun=All".into());
        [each_second(7, at, "get", A), dry_runs].concat()
    };
    assert_eq!(kinds(60, syncs), []);
}

#[test]
fn new_objects_are_a_finding_if_they_keep_coming_and_stay() {
    let creates = |at| each_second(2, at, "create", A);
    assert_eq!(kinds(120, creates), [OverloadKind::NewObjects]);
    assert_eq!(
        kinds(120, |at| [creates(at), each_second(2, at, "delete", B)].concat()),
        [],
        "a cleaner"
    );
    let install = |at| if at < 180_000 { creates(at) } else { each_second(1, at, "get", B) };
    assert_eq!(kinds(900, install), [], "an install");
}

#[test]
fn a_large_object_is_a_finding_by_its_bytes_a_minute() {
    let rewrites = |period: u64| {
        let mut events =
            with_bodies(Vec::from_iter((0..30).map(|n| event(n * period, "update", A, SECRET))));
        for (number, event) in events.iter_mut().enumerate() {
            event["responseObject"]["data"] =
                json!({"bulk": "x".repeat(400_000), "round": format!("r{number}x")});
        }
        plain(&events).overloads.len()
    };
    assert_eq!([rewrites(1250), rewrites(20_000)], [1, 0]);
}

#[test]
fn lists_are_weighed_by_what_they_cost() {
    let is_storm = |per_second: u64, namespace: fn(u64) -> String, query: &str| {
        let list = |number: u64| {
            let mut list =
                event(number * 1000 / per_second, "list", A, ["pods", &namespace(number), ""]);
            list["requestURI"] = format!("/api/v1/pods?{query}").into();
            list
        };
        !plain(&Vec::from_iter((0..60 * per_second).map(list))).findings().is_empty()
    };
    assert!(is_storm(3, |_| "shop".into(), ""));
    assert!(!is_storm(1, |_| "shop".into(), ""));
    assert!(!is_storm(3, |_| "shop".into(), "labelSelector=app"));
    assert!(!is_storm(10, |number| format!("team-{number}"), ""), "a backup");
    assert!(!is_storm(40, |_| String::new(), "fieldSelector=spec.nodeName%3Dnode-1"));
    assert!(!is_storm(10, |_| String::new(), "limit=1"));
}

#[test]
fn an_unchanged_update_that_lacks_defaults_names_them() {
    let update = |number: u64| {
        let mut update = event(number * 200, "update", A, ["services", "shop", "web"]);
        let metadata = json!({"name": "web", "uid": "u", "resourceVersion": "7"});
        update["requestObject"] = json!({"metadata": metadata, "spec": {"type": "ClusterIP"}});
        update["responseObject"] =
            json!({"metadata": metadata, "spec": {"type": "ClusterIP", "sessionAffinity": "None"}});
        update
    };
    let report = plain(&Vec::from_iter((0..400).map(update)));
    assert!(
        report.loops[0]
            .headline()
            .ends_with("without spec.sessionAffinity, which the API server fills in")
    );
    let expected = loopguard_core::finding::cause::Writers::AgainstDefaults;
    assert_eq!(report.loops[0].who_writes(), expected);
}

#[test]
fn a_value_grows_only_if_nearly_every_write_makes_it_longer() {
    let difference = |length: fn(usize) -> usize| {
        let mut events =
            with_bodies(Vec::from_iter((0..400).map(|n| event(n * 200, "update", A, SECRET))));
        for (number, event) in events.iter_mut().enumerate() {
            event["responseObject"]["data"]["key"] =
                format!("v{number:03}{}", "x".repeat(length(number))).into();
        }
        plain(&events).loops[0].difference.clone().unwrap()
    };
    let expected = ["grows", "new-every-time", "new-every-time"];
    assert_eq!([difference(|n| n), difference(|n| n % 2), difference(|_| 1)], expected);
}
