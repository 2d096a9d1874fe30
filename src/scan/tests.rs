use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::*;
use crate::{finding::Shape, time::Time};

const A: &str = "system:serviceaccount:ops:a";
const B: &str = "system:serviceaccount:ops:b";

fn at(millis: u64) -> Time {
    Time::from_millis(1_740_823_200_000 + millis)
}

fn event(millis: u64, verb: &str, user: &str, [resource, namespace, name]: [&str; 3]) -> Value {
    json!({
        "kind": "Event",
        "auditID": format!("{user}-{millis}"),
        "stage": "ResponseComplete",
        "requestURI": "/api/v1",
        "verb": verb,
        "user": {"username": user},
        "objectRef": {"resource": resource, "namespace": namespace, "name": name},
        "responseStatus": {"metadata": {}, "code": 200},
        "requestReceivedTimestamp": at(millis),
        "stageTimestamp": at(millis + 4),
    })
}

/// A hundred turns, 25 ms apart.
fn fight() -> Vec<Value> {
    (0..100)
        .map(|turn| {
            event(turn * 25, "update", [A, B][turn as usize % 2], ["secrets", "shop", "tls"])
        })
        .collect()
}

fn with_bodies(mut events: Vec<Value>) -> Vec<Value> {
    for (turn, event) in events.iter_mut().enumerate() {
        let metadata =
            json!({"name": "tls", "uid": "u", "resourceVersion": (turn + 1).to_string()});
        event["responseObject"] =
            json!({"metadata": metadata, "data": {"key": format!("planted{}", turn % 2)}});
    }
    events
}

fn lines(events: &[Value], wrap: impl Fn(&Value) -> String) -> String {
    events.iter().map(|event| wrap(event) + "\n").collect()
}

fn scanned(log: impl AsRef<[u8]>) -> Report {
    scan_bytes(log.as_ref(), Policy::default(), sort::MEMORY).unwrap()
}

fn plain(events: &[Value]) -> Report {
    scanned(lines(events, Value::to_string))
}

fn gke(event: &Value) -> Value {
    json!({
        "insertId": event["auditID"],
        "operation": {"first": true, "id": event["auditID"], "last": true},
        "protoPayload": {
            "authenticationInfo": {"principalEmail": event["user"]["username"]},
            "methodName": "io.k8s.core.v1.secrets.update",
            "resourceName": "core/v1/namespaces/shop/secrets/tls",
            "serviceName": "k8s.io",
            "status": {},
        },
        "timestamp": event["requestReceivedTimestamp"],
    })
}

fn aks(event: &Value) -> Value {
    let [user, target, status] =
        ["user", "objectRef", "responseStatus"].map(|key| event[key].to_string());
    json!({
        "AuditId": event["auditID"],
        "Stage": event["stage"],
        "Verb": event["verb"],
        "RequestUri": event["requestURI"],
        "User": user,
        "ObjectRef": target,
        "ResponseStatus": status,
        "RequestObject": "None",
        "RequestReceivedTime": event["requestReceivedTimestamp"],
        "StageReceivedTime": event["stageTimestamp"],
    })
}

#[test]
fn every_export_gives_the_same_findings() {
    let events = fight();
    let all = |wrap: &dyn Fn(&Value) -> Value| events.iter().rev().map(wrap).collect::<Value>();
    let azure = |event: &Value| {
        json!({
            "category": "kube-audit",
            "properties": {"log": format!("{event}\n")},
        })
    };
    let documents = [
        json!({"kind": "EventList", "metadata": {}, "items": events}),
        json!({
            "events": all(&|event| json!({"timestamp": 1, "message": event.to_string()})),
            "searchedLogStreams": [],
        }),
        json!({
            "results": all(&|e| json!([
                {"field": "@ptr", "value": "x"},
                {"field": "@message", "value": e.to_string()},
            ])),
            "status": "Complete",
        }),
        all(&|event| json!({"@timestamp": "2025-03-01 10:00:00.104", "@message": event})),
        all(&|event| json!({"@message": event.to_string()})),
        all(&gke),
        json!({"records": all(&azure)}),
        all(&|event| json!({"log_s": event.to_string()})),
        all(&aks),
    ];
    let logs = documents
        .iter()
        .flat_map(|document| [format!("{document}"), format!("{document:#}\n")])
        .chain([
            lines(&events, |event| {
                format!("2025-03-01T10:00:00.104000+00:00 kube-apiserver-audit-0a {event}")
            }),
            lines(&events, |event| {
                format!("2025-03-01T10:00:00.104000+00:00 kube-apiserver-audit-0a\n{event:#}")
            }),
            lines(&events, |event| format!("master-0 {event}\r")),
            lines(&events, |event| azure(event).to_string()),
        ]);
    let expected = plain(&events);
    assert_eq!((expected.loops[0].users(), expected.loops[0].suspected), (vec![A, B], true));
    for log in logs {
        let report = scanned(&log);
        assert_eq!(
            (&report.loops, report.log.writes, report.log.skipped),
            (&expected.loops, 100, 0),
            "{}",
            &log[..300]
        );
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn files_as_people_save_them_give_the_same_findings() {
    let text = lines(&fight(), Value::to_string);
    let utf16 = |mark: &str, order: fn(u16) -> [u8; 2]| {
        format!("{mark}{text}").encode_utf16().flat_map(order).collect::<Vec<_>>()
    };
    let (one, other) = text.as_bytes().split_at(5000);
    for log in [
        format!("\u{feff}{}", text.trim_end()).into_bytes(),
        utf16("\u{feff}", u16::to_le_bytes),
        utf16("", u16::to_be_bytes),
        gzip(&gzip(&utf16("\u{feff}", u16::to_le_bytes))),
        [gzip(one), gzip(other)].concat(),
    ] {
        let report = scanned(log);
        assert_eq!((report.loops, report.log.skipped), (scanned(&text).loops, 0));
    }
    let whole = gzip(text.as_bytes());
    let cut = scanned(&whole[..whole.len() - 100]).log;
    assert!(cut.skipped == 1 && (50..100).contains(&cut.writes), "{cut:?}");
}

#[test]
fn a_line_cut_anywhere_costs_only_itself() {
    let (events, text) = (fight(), fight()[0].to_string());
    for end in 1..text.len() {
        let log =
            scanned(format!("{}\n{}", &text[..end], lines(&events[1..4], Value::to_string))).log;
        assert_eq!((log.writes, log.skipped), (3, 1), "{}", &text[..end]);
    }
    let foreign = scanned(format!(
        "I0301 a line of another log\n{{\"level\": \"info\"}}\n\n{text}\nlast words"
    ))
    .log;
    assert_eq!((foreign.writes, foreign.skipped), (1, 3));
}

#[test]
fn a_request_counts_once_in_any_order_and_when_the_sort_spills() {
    let events = with_bodies(fight());
    let mut repeated = [&events[..], &fight(), &fight()].concat();
    repeated[200..].iter_mut().for_each(|event| {
        (event["stage"], event["responseStatus"]) = ("RequestReceived".into(), Value::Null)
    });
    fastrand::Rng::with_seed(1).shuffle(&mut repeated);
    let log = lines(&repeated, Value::to_string);
    for memory in [sort::MEMORY, 2000] {
        let report = scan_bytes(log.as_bytes(), Policy::default(), memory).unwrap();
        assert_eq!(
            (report.log.writes, &report.loops[0].totals.writes),
            (100, &plain(&events).loops[0].totals.writes)
        );
    }
    let error = scan_bytes(log.as_bytes(), Policy::default(), 1).unwrap_err();
    assert!(error.to_string().contains("past the limit of"), "{error}");
}

#[test]
fn failures_and_dry_runs_are_not_stored_and_the_impersonated_user_is_the_writer() {
    let changed = |change: &dyn Fn(&mut Value)| {
        let mut events = fight();
        events.iter_mut().for_each(change);
        plain(&events)
    };
    assert_eq!(changed(&|event| event["responseStatus"]["code"] = 409.into()).log.writes, 0);
    assert_eq!(changed(&|event| event["requestURI"] = "/api/v1?dryRun=All".into()).log.writes, 0);
    assert_eq!(
        changed(&|event| event["objectRef"]["apiGroup"] = "example.com".into()).log.writes,
        0
    );
    let report = changed(&|event| {
        event["impersonatedUser"] =
            std::mem::replace(&mut event["user"], json!({"username": "proxy"}))
    });
    assert_eq!(report.loops[0].users(), [A, B]);

    let mut entries: Vec<_> = fight().iter().map(gke).collect();
    entries[0]["labels"] = json!({"command.gke.io/dryRun": "All"});
    entries[1]["protoPayload"]["status"]["code"] = 10.into();
    let report = plain(&entries);
    assert_eq!(
        (report.log.writes, report.log.failed_writes, report.visible.selectors),
        (98, 1, false)
    );
}

#[test]
fn bodies_go_to_the_guard_and_its_policy_and_no_value_comes_out() {
    let log = lines(&with_bodies(fight()), Value::to_string);
    let soon = Policy::parse(b"thresholds: {refuseAfter: 100ms}").unwrap();
    let report = scan_bytes(log.as_bytes(), soon, sort::MEMORY).unwrap();
    let [found] = &report.loops[..] else { panic!("{:?}", report.loops) };
    assert_eq!(
        (found.shape, found.suspected, &*found.fields[0]),
        (Shape::Fight, false, "data.key")
    );
    assert!(found.totals.would_refuse > 30);
    assert!(!json!(report).to_string().contains("planted"));
    for log in [log, lines(&fight(), Value::to_string)] {
        let exempt = Policy::parse(b"rules: [{match: {namespace: shop}, exempt: true}]").unwrap();
        assert!(scan_bytes(log.as_bytes(), exempt, sort::MEMORY).unwrap().loops.is_empty());
    }
}

#[test]
fn lists_that_follow_a_loops_writes_are_a_storm_that_ranks_first() {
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
        matches!(report.findings()[..], [Finding::ListStorm(reader), Finding::Loop(_)] if reader.user == "lister")
    );
    let reader = |user| report.readers.iter().find(|reader| reader.user == user);
    let (lister, name) = (reader("lister").unwrap(), &report.loops[0].name);
    assert_eq!(
        (lister.follows[name], lister.relists, lister.slow_lists, lister.failed_lists),
        (30, 29, 1, 1)
    );
    assert_eq!(
        (&reader("hearer").unwrap().hears[0], reader("selector").unwrap().lists.with_selector),
        (name, 30)
    );
    assert!(reader("pager").is_none());
}

#[test]
fn what_is_written_at_metadata_level_shows_recreation_and_unchanged_updates() {
    let object = ["configmaps", "shop", "prices"];
    let rounds: Vec<_> = (0..20)
        .map(|step| event(step * 9000, ["create", "delete"][step as usize % 2], A, object))
        .collect();
    assert_eq!(plain(&rounds).loops[0].shape, Shape::Recreate);
    let mut updates: Vec<_> = (0..400).map(|step| event(step * 300, "update", A, object)).collect();
    assert_eq!(plain(&updates).loops[0].shape, Shape::Churn);
    updates.iter_mut().for_each(|update| update["objectRef"]["resourceVersion"] = "7".into());
    assert_eq!(plain(&updates).loops[0].shape, Shape::NoOp);
}

#[test]
fn null_is_an_empty_name_and_a_part_of_another_shape_is_counted_as_skipped() {
    let mut events = fight();
    events[0]["objectRef"]["apiGroup"] = Value::Null;
    events[1]["objectRef"]["name"] = 7.into();
    events[2]["responseStatus"]["code"] = "many".into();
    let log = plain(&events).log;
    assert_eq!((log.writes, log.skipped), (98, 2));
}
