//! Lists, watches and storms.

use super::*;
use crate::analysis::report::Finding;

#[test]
fn lists_that_follow_a_loops_writes_are_a_storm_that_ranks_after_its_cause() {
    let mut events = fight();
    events.push(event(0, "watch", "hearer", ["secrets", "", ""]));
    for turn in 0..30 {
        events.push(event(turn * 50 + 5, "list", "lister", ["secrets", "", ""]));
        for (user, query) in [
            ("pager", "limit=500&continue=x"),
            ("pager", "limit=1"),
            ("selector", "labelSelector=a%3Db"),
        ] {
            let mut list =
                event(turn * 60_000 + query.len() as u64, "list", user, ["secrets", "", ""]);
            list["requestURI"] = format!("/api/v1/secrets?{query}").into();
            events.push(list);
        }
    }
    events[101]["stageTimestamp"] = json!(at(9000));
    events[101]["responseStatus"]["code"] = 504.into();
    let report = plain(&events);
    assert!(
        matches!(report.findings()[..], [Finding::Loop(_), Finding::ListStorm(reader, _)] if reader.user == "lister")
    );
    let reader = |user| report.readers.iter().find(|reader| reader.user == user);
    let (lister, name) = (reader("lister").unwrap(), &report.loops[0].name);
    assert_eq!(
        (lister.follows[name], lister.relists, lister.slow_lists, lister.failed_lists),
        (29, 29, 1, 1)
    );
    assert_eq!(
        (
            reader("hearer").unwrap().hears.first().unwrap(),
            reader("selector").unwrap().lists.with_selector
        ),
        (name, 30)
    );
    assert!(reader("pager").is_none());
}

#[test]
fn a_lister_follows_a_loop_only_if_it_answers_its_writes() {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in [50, 400, 3000, 30_000] {
        let follows = |lists: Vec<u64>| {
            let write = |n: u64| {
                event(n / 2 * round + n % 2 * 20, "update", [A, B][n as usize % 2], SECRET)
            };
            let lists =
                lists.into_iter().map(|time| event(time, "list", "lister", ["pods", "", ""]));
            let report = plain(&Vec::from_iter((0..400).map(write).chain(lists)));
            assert_eq!(report.loops.len(), 1);
            !report.readers[0].follows.is_empty()
        };
        assert!(
            follows(Vec::from_iter((0..200).map(|n| n * round + 25 + rng.u64(..5)))),
            "{round}"
        );
        for count in [8, 40, 200, 1000] {
            assert!(
                !follows(Vec::from_iter((0..count).map(|_| rng.u64(..200 * round)))),
                "{round}"
            );
        }
        for period in [round / 5, round / 2, round * 3, round * 20] {
            let timer = (25..200 * round).step_by(period as usize);
            assert!(!follows(timer.collect()), "{round} {period}");
        }
    }
}

#[test]
fn a_lister_follows_a_writer_that_also_creates_and_sends_unchanged_updates() {
    let mut events = Vec::new();
    for (n, change) in (0..).zip(with_bodies(vec![event(0, "update", A, SECRET); 60])) {
        for delay in [0, 400] {
            let mut update = event(n * 1000 + delay, "update", A, SECRET);
            update["responseObject"] = change["responseObject"].clone();
            events.push(update);
        }
        events.push(event(n * 1000 + 5, "list", "lister", ["pods", "", ""]));
        events.push(event(n * 1000 + 700, "create", A, ["secrets", "shop", ""]));
    }
    let report = plain(&events);
    assert_eq!(report.readers[0].follows[&report.loops[0].name], 59);
}

fn read(millis: u64, verb: &str, resource: &str, query: &str) -> Value {
    let mut event = event(millis, verb, A, [resource, "", ""]);
    event["requestURI"] = format!("/apis?{query}").into();
    event
}

/// The lists, the streaming ones and the failed ones of a storm, if thirty rounds are one.
fn storm(round: impl Fn(u64) -> Vec<Value>) -> Option<[u64; 3]> {
    let report = plain(&Vec::from_iter((0..30).flat_map(|n| round(n * 2000))));
    let reader = report.readers.first()?;
    let storm = reader.storm.as_ref()?;
    assert_eq!(report.chart.lists.iter().sum::<u64>(), storm.lists);
    Some([storm.lists, storm.streaming_lists, reader.failed_lists])
}

#[test]
fn a_watch_that_sends_every_object_is_a_list() {
    for (query, expected) in [
        ("watch=true", Some([30, 30, 0])),
        ("watch=true&resourceVersion=0", Some([30, 30, 0])),
        ("watch=true&resourceVersion=7&sendInitialEvents=true", Some([30, 30, 0])),
        ("watch=true&resourceVersion=7", None),
        ("watch=true&sendInitialEvents=false", None),
    ] {
        assert_eq!(
            storm(|time| vec![read(time, "watch", "deployments.apps", query)]),
            expected,
            "{query}"
        );
    }
}

#[test]
fn a_rejected_streaming_list_and_its_fallback_are_one() {
    for code in [422, 200] {
        let round = |time| {
            let rejected =
                with_code(code, read(time, "watch", "secrets", "sendInitialEvents=true"));
            vec![rejected, read(time + 10, "list", "secrets", "limit=500")]
        };
        assert_eq!(storm(round), Some([30, 0, 0]));
    }
    let shed =
        |time| vec![with_code(429, read(time, "watch", "secrets", "sendInitialEvents=true"))];
    assert_eq!(storm(shed), Some([30, 30, 30]));
}

#[test]
fn a_list_that_never_finished_counts() {
    let arrived = |time| {
        let mut list = read(time, "list", "secrets", "");
        (list["stage"], list["responseStatus"]) = ("RequestReceived".into(), Value::Null);
        vec![list]
    };
    assert_eq!(storm(arrived), Some([30, 0, 30]));
}

#[test]
fn informers_that_start_are_no_storm() {
    assert_eq!(
        storm(|time| vec![read(time, "list", &format!("kind{time}.example.com"), "")]),
        None
    );
    let list = |time| read(time, "list", "pods", "");
    assert_eq!(storm(|time| vec![by_pod(&format!("agent-{time}"), list(time))]), None);
    assert_eq!(storm(|time| vec![by_pod("agent", list(time))]), Some([30, 0, 0]));
}

#[test]
fn a_watch_hears_the_writes_of_its_resource_while_it_lasts() {
    let watch = |from: u64, to: u64, resource| {
        let mut watch = read(from, "watch", resource, "resourceVersion=7");
        watch["stageTimestamp"] = json!(at(to));
        watch
    };
    let watches = [
        watch(10, 260, "secrets"),
        watch(240, 510, "secrets"),
        watch(2010, 9000, "secrets"),
        watch(0, 9000, "pods"),
    ];
    assert_eq!(plain(&[fight(), watches.into()].concat()).readers[0].writes_heard, 20 + 19);
}
