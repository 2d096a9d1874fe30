//! Nothing is dropped silently, and damage costs only itself.

use super::*;
use crate::source::audit::seen::Skip;

#[test]
fn a_line_cut_anywhere_costs_only_itself() {
    let (events, text) = (fight(), fight()[0].to_string());
    let wrapped = json!({"a": {"b": [1, {"c": "d"}]}, "message": text}).to_string();
    for (line, prefix) in [(&text, ""), (&text, "node "), (&wrapped, "")] {
        let rest = lines(&events[1..4], |event| format!("{prefix}{event}"));
        for end in 1..line.len() {
            let log = scanned(format!("{prefix}{}\n{rest}", &line[..end])).log;
            let cut = log.skipped_by_cause.count(Skip::Cut);
            // A wrapper that lacks only its last brace still has its event whole.
            let writes = 3 + u64::from(*line == wrapped && end == line.len() - 1);
            assert_eq!((log.writes, log.skipped, cut), (writes, 1, 1), "{}", &line[..end]);
        }
    }
    let foreign = scanned(format!(
        "I0301 a line of another log\n{{\"level\": \"info\"}}\n\n{text}\nlast words"
    ))
    .log;
    assert_eq!((foreign.writes, foreign.skipped), (1, 3));
}

#[test]
fn every_line_that_is_cut_inside_a_list_is_counted() {
    let whole = lines(&fight(), Value::to_string);
    for line in ["{\"a\":[\n", "{\"items\":[\n", "{\"user\":[\n", "{\"a\":\n", "{\n"] {
        let log = scanned(line.repeat(40_000) + &whole).log;
        assert_eq!((log.writes, log.incomplete), (100, true), "{line}");
        assert_eq!(log.skipped_by_cause.count(Skip::Cut), 40_000, "{line}");
    }
}

#[test]
fn damage_inside_one_long_export_spares_its_other_items() {
    let message = |event: &Value| json!({"message": event.to_string()});
    let mut items: Vec<_> = fight().iter().map(message).collect();
    items[3]["message"] = "I0301 a line of another log".into();
    items[4]["message"] = fight()[4].to_string()[..200].into();
    for export in [json!({"events": items}).to_string(), format!("{:#}", json!({"events": items}))]
    {
        let log = scanned(&export).log;
        let expected = (98, json!({"cut": 1, "foreign": 1}));
        assert_eq!((log.writes, json!(log.skipped_by_cause)), expected);
        let half = scanned(&export[..export.len() / 2]).log;
        assert!((45..50).contains(&half.writes) && half.skipped == 3, "{half:?}");
    }
}

#[test]
fn skipped_events_are_counted_by_cause() {
    let mut events = fight();
    events[0]["objectRef"]["apiGroup"] = Value::Null;
    events[1]["objectRef"]["name"] = 7.into();
    events[2]["responseStatus"]["code"] = "many".into();
    (events[3]["requestReceivedTimestamp"], events[3]["stageTimestamp"]) =
        ("1/2/25".into(), Value::Null);
    (events[4]["stage"], events[4]["responseStatus"]) = ("RequestReceived".into(), Value::Null);
    let log = plain(&events).log;
    assert_eq!((log.writes, log.skipped, log.incomplete), (96, 4, true));

    events[5]["responseObject"] = "x".repeat(40 << 20).into();
    let log = plain(&events).log;
    let causes = json!({"malformed": 2, "noTime": 1, "tooLarge": 1, "unanswered": 1});
    assert_eq!((log.writes, json!(log.skipped_by_cause)), (95, causes));
}

#[test]
fn a_log_is_incomplete_if_any_event_is_lost_or_it_is_too_short() {
    let renewals = |count: u64, period: u64| {
        lines(
            &Vec::from_iter((0..count).map(|n| event(n * period, "patch", A, SECRET))),
            Value::to_string,
        )
    };
    let calm = renewals(100, 60_000);
    for (log, is_incomplete) in [
        (calm.clone(), false),
        (format!("a title\n{calm}"), false),
        (calm[..calm.len() - 50].into(), true),
        (calm.replacen("2025", "year", 2), true),
        (calm.replacen(":\"patch\"", ":\"patch.\"", 1), true),
        (calm.replacen(":\"patch\"", ":\"proxy\"", 1), false),
        (renewals(3, 1000), true),
        (renewals(30, 1000), false),
        (renewals(150, 200), true),
        (event(0, "list", A, SECRET).to_string(), true),
    ] {
        let report = scanned(&log);
        assert_eq!(
            (report.log.incomplete, report.loops.len()),
            (is_incomplete, 0),
            "{:?}",
            report.log
        );
    }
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
        let report = scan_bytes(log.as_bytes(), &Policy::default(), memory).unwrap();
        let expected = (100, &plain(&events).loops[0].totals.writes);
        assert_eq!((report.log.writes, &report.loops[0].totals.writes), expected);
    }
    let many: Vec<_> = (0..300).map(|n| event(n * 25, "update", A, SECRET)).collect();
    let log = lines(&many, Value::to_string);
    let error = scan_bytes(log.as_bytes(), &Policy::default(), 1).unwrap_err();
    assert!(error.to_string().contains("past the limit of"), "{error}");
}

#[test]
fn one_log_gives_one_report_whatever_its_order_and_the_keys() {
    // Every write has the same time as several others, so only a fixed order can decide.
    let mut events = with_bodies(fight());
    for n in 0..3000u64 {
        let (user, name) = (format!("user-{}", n % 7), format!("object-{}", n % 31));
        events.push(event(n / 200 * 500, "update", &user, ["configmaps", "shop", &name]));
        events.push(event(
            n / 200 * 500,
            "list",
            &user,
            [["pods", "nodes"][n as usize % 2], "", ""],
        ));
    }
    let expected = json!(plain(&events));
    for seed in 0..4 {
        fastrand::Rng::with_seed(seed).shuffle(&mut events);
        let log = lines(&events, Value::to_string);
        assert_eq!(
            json!(scan_bytes(log.as_bytes(), &Policy::default(), 1 << (14 + seed * 4)).unwrap()),
            expected
        );
    }
}

#[test]
fn an_arrival_in_the_api_servers_own_form_counts_only_without_its_answer() {
    let line = |id: u64, stage: &str| {
        let head = format!(
            r#"{{"kind":"Event","auditID":"{id}","stage":"{stage}","verb":"update","user":{{}},"#
        );
        format!(
            r#"{head}"objectRef":{{"resource":"secrets"}},"stageTimestamp":"{}"}}"#,
            at(id * 1000)
        ) + "\n"
    };
    let cut = &line(3, "RequestReceived")[..60];
    let log = [
        &*line(1, "RequestReceived"),
        &line(12, "RequestReceived"),
        &line(1, "ResponseComplete"),
        cut,
        "\n",
        &line(3, "ResponseComplete"),
    ];
    let log = scanned(log.concat()).log;
    let expected = (4, 2, json!({"cut": 1, "unanswered": 1}));
    assert_eq!((log.events, log.writes, json!(log.skipped_by_cause)), expected);
}
