use serde_json::{Value, json};

use super::*;
use crate::policy::{Mode, Policy};

fn review(user: &str, version: u32, from: &str, to: &str) -> Value {
    let object = |value| {
        json!({
            "metadata": {"uid": "u1", "resourceVersion": version.to_string()},
            "data": {"k": value},
        })
    };
    json!({"request": {
        "uid": "r1",
        "resource": {"group": "", "resource": "configmaps"},
        "namespace": "shop",
        "name": "prices",
        "operation": "UPDATE",
        "userInfo": {"username": format!("system:serviceaccount:ops:{user}")},
        "oldObject": object(from),
        "object": object(to),
    }})
}

fn ask_at(guard: &Guard, body: &[u8], now: Time) -> Result<Value, Error> {
    let answer = answer(Hook::Validate, guard, body, now, &String::new)?;
    Ok(serde_json::from_slice::<Value>(&answer.body).unwrap()["response"].take())
}

fn ask(guard: &Guard, body: &[u8]) -> Result<Value, Error> {
    ask_at(guard, body, Time::from_millis(1_020_000))
}

/// The responses to 90 turns of a fight, each at the time in milliseconds that `when` gives it,
/// and each review changed by `change`.
fn fight_at(guard: &Guard, when: impl Fn(u64) -> u64, change: impl Fn(&mut Value)) -> Vec<Value> {
    let turn = |version: u32| {
        let (user, from, to) = [("a", "B", "A"), ("b", "A", "B")][version as usize % 2];
        let (mut review, now) =
            (review(user, version, from, to), Time::from_millis(when(version.into())));
        change(&mut review["request"]);
        guard.tick(now);
        ask_at(guard, review.to_string().as_bytes(), now).unwrap()
    };
    (0..90).map(turn).collect()
}

/// The same, at five turns a second.
fn fight(guard: &Guard, change: impl Fn(&mut Value)) -> Vec<Value> {
    fight_at(guard, |turn| 1_000_000 + turn * 200, change)
}

fn is_refused(responses: &[Value]) -> bool {
    responses.iter().any(|response| response["allowed"] == false)
}

fn guard(mode: Mode, policy: &str) -> Guard {
    Guard::new(Policy::parse(policy.as_bytes()).unwrap(), mode)
}

#[test]
fn a_refusal_says_what_to_do_and_carries_no_retry_after() {
    for (policy, code) in [("", 429), ("rules: [{refusalCode: 403}]", 403)] {
        let responses = fight(&guard(Mode::Enforce, policy), |_| {});
        let status =
            &responses.iter().find(|response| response["allowed"] == false).unwrap()["status"];
        assert_eq!((&status["code"], &status["details"]), (&json!(code), &Value::Null));
        let message = status["message"].as_str().unwrap();
        for part in [
            "configmap shop/prices",
            "data.k",
            "ops:a",
            "ops:b",
            "writes/min",
            "loopguard keep fight-k-",
            "loopguard allow fight-k-",
        ] {
            assert!(message.contains(part), "{message}");
        }
    }
}

#[test]
fn warnings_are_rate_limited_and_audit_annotations_are_not() {
    let responses = fight(&guard(Mode::Audit, ""), |_| {});
    assert!(responses.iter().all(|response| response["allowed"] == true));
    assert_eq!(responses.iter().filter(|response| response["warnings"].is_array()).count(), 6);
    assert_eq!(responses[89]["auditAnnotations"]["verdict"], "would-refuse");
    let told = |key: &str| responses[89]["auditAnnotations"][key].as_str().unwrap();
    assert_eq!([told("shape"), told("field"), &told("loop")[..8]], ["fight", "data.k", "fight-k-"]);
    let [a, b] =
        ["a", "b"].map(|name| json!({"user": format!("system:serviceaccount:ops:{name}")}));
    assert_eq!(told("writers"), json!([a, b]).to_string());
    assert!(told("message").ends_with(&format!("loopguard keep {} WRITER", told("loop"))));
    assert!(responses[89]["auditAnnotations"]["keeper"].is_null());
    assert_eq!(responses[89]["auditAnnotations"], responses[87]["auditAnnotations"]);
}

#[test]
fn a_caller_without_the_objects_uid_cannot_get_a_write_to_it_refused() {
    let guard = guard(Mode::Enforce, "rules: [{writeLimit: {perObject: 1, perAccount: 1}}]");
    for guess in ["", "u2"] {
        let forged = fight(&guard, |request| {
            request["userInfo"]["uid"] = "guessed".into();
            for object in ["object", "oldObject"] {
                request[object]["metadata"]["uid"] = guess.into();
            }
        });
        assert!(forged.iter().any(|response| response["allowed"] == false));
    }
    let real = review("b", 100, "A", "B").to_string();
    assert_eq!(ask(&guard, real.as_bytes()).unwrap()["allowed"], true);
}

#[test]
fn actions_are_allowed_unjudged() {
    let changes: [fn(&mut Value); 2] = [
        |request| request["operation"] = "CONNECT".into(),
        |request| request["subResource"] = "eviction".into(),
    ];
    for change in changes {
        let responses = fight(&guard(Mode::Enforce, ""), change);
        assert!(
            responses.iter().all(|response| *response == json!({"uid": "r1", "allowed": true}))
        );
    }
}

#[test]
fn another_kind_is_judged_whatever_it_holds_and_however_deep() {
    let deep = (0..120).fold(json!(1), |inner, _| json!({"a": [inner]}));
    let responses = fight(&guard(Mode::Enforce, ""), |request| {
        request["resource"]["group"] = "example.com".into();
        for object in ["object", "oldObject"] {
            let value = request[object]["data"]["k"].take();
            request[object]["data"] = json!([1, deep]);
            request[object]["spec"] = json!({"k.k": value});
        }
    });
    assert!(!is_refused(&responses));
    let warning = responses.iter().find_map(|response| response["warnings"][0].as_str()).unwrap();
    assert!(
        warning.contains(r#"over spec["k.k"] in configmaps.example.com shop/prices"#),
        "{warning}"
    );
}

#[test]
fn bad_input_is_named_without_quoting_it() {
    let (guard, good) = (guard(Mode::Enforce, ""), review("a", 1, "planted", "planted-too"));
    let error = |body: &str| ask(&guard, body.as_bytes()).unwrap_err().to_string();
    for field in ["uid", "resource", "operation", "userInfo", "object", "oldObject"] {
        let mut review = good.clone();
        review["request"].as_object_mut().unwrap().remove(field);
        assert!(error(&review.to_string()).contains(&format!("has no request.{field}")));
    }
    let text = good.to_string();
    for (body, cause) in [
        (text[..text.len() - 9].to_owned(), "cut short"),
        (text.replace(r#"{"k":"planted"}"#, r#""planted""#), "not what an AdmissionReview has"),
        (text.replace(r#""planted""#, "planted"), "not valid JSON"),
        (text.replace(r#""planted""#, &"[".repeat(200)), "limit of 128 levels"),
        (text.replace("prices", &"planted".repeat(200)), "limit of 1024 bytes"),
    ] {
        let message = error(&body);
        assert!(message.contains(cause) && !message.contains("planted"), "{message}");
    }
}

#[test]
fn brackets_inside_a_value_are_not_nesting() {
    let review = review("a", 1, "", &"[{\\\"".repeat(500)).to_string();
    assert!(ask(&guard(Mode::Audit, ""), review.as_bytes()).is_ok());
}

#[test]
fn a_clock_that_jumps_does_not_make_a_slow_fight_fast() {
    const HOUR: u64 = 3_600_000;
    for jump in [0, HOUR, 24 * HOUR, 30 * 24 * HOUR] {
        for is_back in [false, true] {
            let [slow, fast] = [5000, 250].map(|step| {
                let when =
                    |turn| (1 << 40) + turn * step + if (turn < 8) == is_back { jump } else { 0 };
                is_refused(&fight_at(&guard(Mode::Enforce, ""), when, |_| {}))
            });
            assert_eq!((slow, fast), (false, true), "{jump} ms, back: {is_back}");
        }
    }
}

#[test]
fn dry_runs_that_would_be_a_fight_leave_no_trace() {
    for dry_run in [true, false] {
        let guard = guard(Mode::Enforce, "");
        let responses = fight(&guard, |request| request["dryRun"] = dry_run.into());
        let loops = guard.loops(Time::from_millis(1_020_000)).loops;
        let expected = if dry_run { (false, 0) } else { (true, 1) };
        assert_eq!((is_refused(&responses), loops.len()), expected);
    }
}

#[test]
fn attempts_that_lost_their_race_are_not_counted_but_a_restored_etcd_is() {
    let guard = guard(Mode::Audit, "");
    for (millis, version, counted) in
        [(0, 10, 1), (1, 10, 1), (2, 12, 2), (3, 11, 2), (4, 10, 2), (9000, 5, 3), (9001, 6, 4)]
    {
        let (review, now) =
            (review("a", version, "x", "y").to_string(), Time::from_millis(1_000_000 + millis));
        answer(Hook::Validate, &guard, review.as_bytes(), now, &String::new).unwrap();
        assert_eq!(guard.top(now).objects[0].last_minute, counted, "version {version}");
    }
}
