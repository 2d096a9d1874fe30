//! `scan` on made-up logs. This file has what they are made from.

mod bodies;
mod damage;
mod exports;
mod kinds;
mod lists;
mod others;
mod overloads;
mod rollouts;
mod timing;

use loopguard_core::{finding::Shape, time::Time};
use serde_json::{Value, json};

use super::*;

const A: &str = "system:serviceaccount:ops:a";
const B: &str = "system:serviceaccount:ops:b";
const SECRET: [&str; 3] = ["secrets", "shop", "tls"];

fn at(millis: u64) -> Time {
    Time::from_millis(1_740_823_200_000 + millis)
}

/// `resource` is as kubectl writes it, and may end in a slash and a subresource.
fn event(millis: u64, verb: &str, user: &str, [resource, namespace, name]: [&str; 3]) -> Value {
    let (whole, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let (plural, group) = whole.split_once('.').unwrap_or((whole, ""));
    json!({
        "kind": "Event",
        "auditID": format!("{user}-{verb}-{resource}-{namespace}-{name}-{millis}"),
        "stage": "ResponseComplete",
        "requestURI": "/api/v1",
        "verb": verb,
        "user": {"username": user},
        "objectRef": {
            "apiGroup": group,
            "resource": plural,
            "subresource": subresource,
            "namespace": namespace,
            "name": name,
        },
        "responseStatus": {"metadata": {}, "code": 200},
        "requestReceivedTimestamp": at(millis),
        "stageTimestamp": at(millis + 4),
    })
}

fn with_code(code: u16, mut event: Value) -> Value {
    event["responseStatus"]["code"] = code.into();
    event
}

fn by_pod(pod: &str, mut event: Value) -> Value {
    event["user"]["extra"] = json!({"authentication.kubernetes.io/pod-name": [pod]});
    event
}

/// A hundred turns, 25 ms apart.
fn fight() -> Vec<Value> {
    fight_over(SECRET)
}

fn fight_over(object: [&str; 3]) -> Vec<Value> {
    (0..100).map(|turn| event(turn * 25, "update", [A, B][turn as usize % 2], object)).collect()
}

fn shapes(events: &[Value]) -> Vec<Shape> {
    plain(events).loops.iter().map(|found| found.shape).collect()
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
    scan_bytes(log.as_ref(), &Policy::default(), sort::MEMORY).unwrap()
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
