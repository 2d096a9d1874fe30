//! Every form of one log gives the same findings.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use super::*;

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

fn recased(value: &Value, case: fn(&str) -> String) -> Value {
    let Some(members) = value.as_object() else { return value.clone() };
    members.iter().map(|(key, value)| (case(key), recased(value, case))).collect()
}

/// CSV whose columns are the keys of `row`.
fn table(events: &[Value], delimiter: u8, row: fn(&Value) -> Value) -> String {
    let mut csv = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
    csv.write_record(row(&events[0]).as_object().unwrap().keys()).unwrap();
    for row in events.iter().map(row) {
        csv.write_record(row.as_object().unwrap().values().map(|cell| cell.as_str().unwrap()))
            .unwrap();
    }
    String::from_utf8(csv.into_inner().unwrap()).unwrap()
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
        // Elasticsearch, Loki, Splunk and Datadog, as their APIs answer.
        json!({"took": 3, "hits": {"hits": all(&|event| json!({
            "_source": {"tags": [{"k": "v"}], "kubernetes": {"audit": event}, "user": {"id": 1}},
        }))}}),
        json!({"data": {"result": [{
            "stream": {"verb": "update", "stage": "ResponseComplete"},
            "values": all(&|event| json!(["1740823200000000000", event.to_string()])),
        }]}}),
        all(&|event| json!({"preview": false, "result": {"_raw": event.to_string()}})),
        json!({"data": all(&|event| json!({"attributes": {"attributes": event, "tags": ["a:b"]}}))}),
        all(&|event| json!({"Line": json!({"Log": format!("stdout F {event}")}).to_string()})),
        all(&|event| recased(event, str::to_lowercase)),
        all(&|event| recased(event, |key| key[..1].to_uppercase() + &key[1..])),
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
            lines(&events, |event| json!(event.to_string()).to_string()),
            table(
                &events,
                b',',
                |event| json!({"@timestamp": "2025-03-01", "@message": event.to_string()}),
            ),
            table(&events, b'\t', |event| json!({"log_s": format!("{event:#}"), "n": "1"})),
            format!("Audit export\r\n\r\n{}", table(&events, b';', aks)),
            lines(&events, |event| {
                format!("---\n{}", serde_saphyr::to_string(&gke(event)).unwrap())
            }),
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
        utf16("\u{feff}", u16::to_be_bytes),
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
fn members_as_exports_respell_them_give_the_same_findings() {
    let log = lines(&fight(), Value::to_string);
    let only_timestamp = |key: &str, time: fn(Time) -> Value| {
        lines(&fight(), |event| {
            let mut members = event.as_object().unwrap().clone();
            members.remove("stageTimestamp");
            let received =
                serde_json::from_value(members.remove("requestReceivedTimestamp").unwrap());
            members.insert(key.into(), time(received.unwrap()));
            json!(members).to_string()
        })
    };
    let groups = ["\"core\"", "\"v1\"", "\"core/v1\"", "\"None\"", "null"];
    let respelt =
        groups.map(|group| log.replace(r#""apiGroup":"""#, &format!(r#""apiGroup":{group}"#)));
    for variant in respelt.into_iter().chain([
        log.replace(":200", r#":"200""#),
        log.replace(":200", ":200.0"),
        log.replace(r#""kind":"Event""#, r#""kind":"Event","verb":"get","kind":"Event""#),
        log.replace("objectRef", "other").replace("/api/v1", "/api/v1/namespaces/shop/secrets/tls"),
        only_timestamp("timestamp", |time| json!(time)),
        only_timestamp("@timestamp", |time| json!(time.millis())),
    ]) {
        assert_ne!(variant, log);
        let report = scanned(&variant);
        assert_eq!(
            (report.loops, report.log.skipped),
            (scanned(&log).loops, 0),
            "{}",
            &variant[..500]
        );
    }
}

#[test]
fn an_event_inside_what_a_client_sent_is_no_event() {
    let mut outer = event(0, "update", A, SECRET);
    let forged = event(1, "update", B, SECRET);
    (outer["userAgent"], outer["requestObject"]) =
        (forged.to_string().into(), json!({"spec": forged}));
    let report = plain(&[outer]);
    assert_eq!((report.log.events, &*report.writers[0].user), (1, A));
}

/// Many chunks and both ways of reading them: by every thread, and as one long value.
#[test]
fn a_long_log_is_read_whole_in_any_layout() {
    let events: Vec<_> =
        (0..6000).map(|n| event(n * 25, "update", [A, B][n as usize % 2], SECRET)).collect();
    let (one, other) = events.split_at(3000);
    let expected = json!(plain(&events));
    assert_eq!(expected["loops"][0]["totals"]["writes"], 6000);
    for log in [
        json!({"items": events}).to_string(),
        format!("{:#}", json!(events)),
        format!("{}\n{}", json!({"items": one}), lines(other, |event| format!("node {event}\r"))),
    ] {
        assert_eq!(json!(scanned(log)), expected);
    }
}

#[test]
fn clusters_in_one_export_are_kept_apart() {
    let on_gke = |cluster: u64, event: &Value| {
        let mut entry = gke(event);
        let (project, name) = (format!("p{}", cluster % 2), format!("c{}", cluster / 2));
        entry["resource"] = json!({"labels": {"project_id": project, "cluster_name": name}});
        entry
    };
    let id = |cluster| {
        format!("/subscriptions/s/providers/Microsoft.ContainerService/managedClusters/c{cluster}")
    };
    let in_blob = |cluster, event: &Value| json!({"properties": {"log": event.to_string()}, "resourceId": id(cluster).to_uppercase()});
    let in_table = |cluster, event: &Value| {
        let mut row = aks(event);
        row["_ResourceId"] = id(cluster).into();
        row
    };
    type Wrap<'a> = &'a dyn Fn(u64, &Value) -> Value;
    let wrappers: [(Wrap<'_>, String); 3] = [
        (&on_gke, "p1/c1".into()),
        (&in_blob, id(3).to_lowercase()),
        (&in_table, id(3).to_lowercase()),
    ];
    for (wrap, name) in wrappers {
        let beats = (0..8 * 90).map(|n| wrap(n % 8, &event(n * 250, "update", A, SECRET)));
        let mut events: Vec<_> = beats.collect();
        let calm = scanned(json!({"records": events}).to_string());
        assert_eq!((calm.loops.len(), calm.log.clusters.len(), calm.objects[0].writes), (0, 8, 90));

        events.extend(
            (0..100).map(|n| wrap(3, &event(1 + n * 25, "update", [A, B][n as usize % 2], SECRET))),
        );
        let report = plain(&events);
        assert_eq!(
            Vec::from_iter(report.loops.iter().map(|found| found.cluster.clone())),
            [Some(name)]
        );
    }
}
