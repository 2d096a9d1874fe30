//! Loops whose other side is a webhook, another object or the writer's own output.

use super::*;

/// The annotations of a request that one webhook left alone, and to which the next added a label.
fn mutated(has_patch: bool) -> Value {
    let call =
        |name, mutated| json!({"configuration": "defaults", "webhook": name, "mutated": mutated});
    let patch = json!([{"op": "add", "path": "/metadata/labels/a.io~1b", "value": "planted"}]);
    let mut all = json!({
        "mutation.webhook.admission.k8s.io/round_0_index_0": call("idle.io", false).to_string(),
        "mutation.webhook.admission.k8s.io/round_0_index_1": call("labeller.io", true).to_string(),
    });
    if has_patch {
        all["patch.webhook.admission.k8s.io/round_0_index_1"] =
            json!({"patch": patch}).to_string().into();
    }
    all
}

/// Eighty seconds of `user`'s updates of one Secret, ten a second from `start`.
fn updates(user: &str, name: &str, start: u64, value: impl Fn(u64) -> u64) -> Vec<Value> {
    let update = |n: u64| {
        let mut event = event(start + n * 100, "update", user, ["secrets", "shop", name]);
        let version = (value(n) + 1).to_string();
        event["objectRef"]["resourceVersion"] = version.clone().into();
        let metadata = json!({"name": name, "uid": name, "resourceVersion": version});
        event["responseObject"] =
            json!({"metadata": metadata, "data": {"k": format!("v{}", value(n))}});
        event
    };
    (0..800).map(update).collect()
}

fn headlines(events: &[Value]) -> Vec<String> {
    let report = plain(events);
    assert!(!serde_json::to_string(&report).unwrap().contains("planted"));
    report.loops.iter().map(|found| found.short_headline()).collect()
}

#[test]
fn a_webhook_that_undoes_each_update_is_its_other_side() {
    let log = |has_body, every, value: fn(u64) -> u64| {
        let mut events = updates(A, "tls", 0, value);
        events.iter_mut().step_by(every).for_each(|it| it["annotations"] = mutated(has_body));
        if !has_body {
            events.iter_mut().for_each(|it| it["responseObject"] = Value::Null);
        }
        headlines(&events)
    };
    let start =
        "ops:a keeps updating secret shop/tls, and the webhook labeller.io of defaults puts";
    let expected = [format!("{start} metadata.labels.a.io/b back in each request")];
    assert_eq!(log(true, 1, |_| 0), expected);
    assert_eq!(log(false, 1, |_| 0), [format!("{start} something back in each request")]);
    assert_eq!(log(true, 50, |_| 0), ["ops:a keeps sending unchanged updates of secret shop/tls"]);
    assert_eq!(log(true, 1, |n| n), ["ops:a keeps rewriting data.k in secret shop/tls"]);
}

/// The differences of the loops in 200 updates by A, each with its time and its content.
fn differences(resource: &str, update: impl Fn(u64) -> (u64, Value)) -> Vec<String> {
    let events = (0..200).map(|n| {
        let (millis, mut body) = update(n);
        body["metadata"] =
            json!({"name": "a", "uid": "u", "resourceVersion": (n * 2 + 1000).to_string()});
        let mut event = event(millis, "update", A, [resource, "shop", "a"]);
        event["responseObject"] = body;
        event
    });
    let report = plain(&Vec::from_iter(events));
    report.loops.iter().filter_map(|found| found.difference.clone()).collect()
}

#[test]
fn a_write_that_triggers_itself_is_a_loop_at_a_heartbeats_pace() {
    let data = |value: String| json!({"data": {"k": value}});
    let stamp = |millis| data(at(millis / 1000 * 1000).to_string().replace(':', "-"));
    for period in [600, 30_000] {
        let version = |n: u64| (n * period, data((n * 2 + 998).to_string()));
        assert_eq!(differences("configmaps", version), ["own-version"]);
        let counter = |n: u64| (n * period, data(n.to_string()));
        assert_eq!(differences("configmaps", counter), [""; 0]);
    }
    assert_eq!(differences("configmaps", |n| (n * 400, stamp(n * 400))), ["only-a-time"]);
    // Each heartbeat wakes its writer once, for an update that changes nothing.
    let heartbeat = |n| (n / 2 * 5000 + n % 2 * 20, stamp(n / 2 * 5000));
    assert_eq!(differences("configmaps", heartbeat), [""; 0]);
}

#[test]
fn a_status_that_rests_between_its_cycles_is_no_fight() {
    let cycle = |period: u64| {
        differences("widgets.example.com/status", |n| {
            let ready = ["Unknown", "True"][n as usize % 2];
            (n / 2 * period + n % 2 * 300, json!({"status": {"ready": ready}}))
        })
    };
    assert_eq!([cycle(4000), cycle(60_000)], [[""; 0]; 2]);
    assert_eq!(cycle(1000), ["fixed-values"]);
}

#[test]
fn a_helm_release_that_is_upgraded_for_ever_is_a_loop_and_a_pipeline_is_not() {
    let upgrades = |count: u64, seconds: u64| {
        let revision = |n| {
            let name = format!("sh.helm.release.v1.web.v{n}");
            event(n * seconds * 1000, "create", A, ["secrets", "shop", &name])
        };
        headlines(&Vec::from_iter((1..=count).map(revision)))
    };
    let expected = "ops:a keeps storing new revisions of a Helm release: 60 objects, such as \
                    secret shop/sh.helm.release.v1.web.v1";
    assert_eq!(upgrades(60, 61), [expected]);
    assert_eq!([upgrades(200, 180), upgrades(10, 20)], [[""; 0]; 2]);
}

#[test]
fn two_accounts_that_answer_each_other_on_two_objects_are_one_finding() {
    let churn = |user, name, start| updates(user, name, start, |n| n);
    let pair = [churn(A, "route", 0), churn(B, "gateway", 30)].concat();
    let expected = "ops:a and ops:b rewrite secret shop/gateway and secret shop/route in strict turns, \
                    as if each answered the other";
    assert_eq!(headlines(&pair), [expected]);

    let flips = |user, name, start| {
        let mut events = churn(user, name, start);
        for (n, event) in events.iter_mut().enumerate() {
            event["responseObject"]["data"]["k"] = ["yes", "no"][n % 2].into();
        }
        events
    };
    assert_eq!(headlines(&[flips(A, "route", 0), flips(B, "gateway", 30)].concat()), [expected]);

    let third = churn("system:serviceaccount:ops:c", "other", 60);
    assert_eq!(headlines(&[pair, third].concat()).len(), 3);
    let slower = churn(B, "gateway", 30).into_iter().enumerate().filter(|(n, _)| n % 4 > 0);
    let mut apart = churn(A, "route", 0);
    apart.extend(slower.map(|(_, mut event)| {
        event["objectRef"]["resourceVersion"].take();
        event
    }));
    assert_eq!(headlines(&apart).len(), 2);
}
