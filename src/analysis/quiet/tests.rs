use std::convert::Infallible;

use axum::http::StatusCode;
use axum::{Router, body::Body, http::Uri, routing::get};
use futures::{StreamExt, stream};
use loopguard_core::{
    change::Operation::{self, Create, Delete, Update},
    finding::Difference,
    policy::Policy,
    time::{MINUTE, SECOND, Time},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::{QuietCheck, QuietVerdict, Unsettled, unsettled::WriteRecorder};
use crate::{
    analysis::watch::{Options, tests::event},
    k8s::Api,
    source::live::{LiveStream, ObjectAccess, observation::Observation},
};

/// What is found if the writes come a second apart, and the deadline is at the first.
fn found(resource: &str, events: impl IntoIterator<Item = (Operation, Value)>) -> Vec<Unsettled> {
    let mut recorder = WriteRecorder::new(Policy::default());
    for ((operation, mut object), second) in events.into_iter().zip(1..) {
        object["metadata"]["resourceVersion"] = second.to_string().into();
        let event = event(resource, operation, &object);
        recorder.take(Time::from_millis(second * 1000), Observation::Event(event));
    }
    recorder.written_after(Time::from_millis(1000))
}

#[test]
fn each_run_of_values_is_named_for_its_difference() {
    for (values, expected) in [
        (json!(["a", "b"]), Difference::Late),
        (json!(["a", "b", "a"]), Difference::FixedValues),
        (json!([0, 1, 0, 1]), Difference::FixedValues),
        (json!(["a", "b", "c", "a", "b", "c"]), Difference::FixedValues),
        (json!(["a", "c", "b"]), Difference::NewEveryTime),
        (json!([1, 2, 3]), Difference::Counts),
        (json!(["10:00:00", "10:00:01", "10:00:02"]), Difference::OnlyATime),
        (json!([[1, 2], [2, 1], [1, 2]]), Difference::Reordered),
        (json!([[1], [1, 1], [1, 1, 1]]), Difference::Grows),
        (json!([[1], [1, 2], [1], [1, 3]]), Difference::AddedAndRemoved),
        (json!(["", "ca", ""]), Difference::FilledAndEmptied),
        (json!(["a", "a", "a"]), Difference::Bookkeeping),
    ] {
        let updates =
            values.as_array().unwrap().iter().map(|v| (Update, json!({"spec": {"k": v}})));
        let [found] = found("widgets.example.com", updates).try_into().unwrap();
        assert_eq!(found.difference, expected, "{values}");
    }
}

#[test]
fn an_event_that_the_first_list_has_overtaken_is_no_write() {
    let mut recorder = WriteRecorder::new(Policy::default());
    let events = [(Update, 7), (Create, 5), (Update, 6), (Update, 7), (Update, 8), (Delete, 8)];
    let counts = events.map(|(operation, version)| {
        let object = json!({"metadata": {"resourceVersion": version.to_string()}});
        recorder.take(Time::default(), Observation::Event(event("configmaps", operation, &object)));
        recorder.count
    });
    assert_eq!(counts, [1, 1, 1, 1, 2, 3]);
}

#[test]
fn new_objects_are_one_entry_unless_a_name_comes_back() {
    let event = |operation, name| (operation, json!({"metadata": {"name": name}}));
    let creates = ["early", "again", "x", "y"].map(|name| event(Create, name));
    let more = [event(Delete, "again"), event(Create, "again")];
    let found = found("configmaps", creates.into_iter().chain(more));
    let found = Vec::from_iter(found.iter().map(|one| (one.names.join(" "), one.difference)));
    let expected = [("again".into(), Difference::Recreated), ("x y".into(), Difference::NewNames)];
    assert_eq!(found, expected);
}

#[test]
fn only_the_platforms_own_routine_does_not_count() {
    let owned =
        |kind| json!({"ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": "a"}]});
    let beat = json!({"annotations": {"cluster-autoscaler.kubernetes.io/last-updated": "now"}});
    for (resource, metadata, field, counts) in [
        ("jobs.batch", owned("CronJob"), "spec", false),
        ("jobs.batch", owned("Widget"), "spec", true),
        ("pods", owned("Job"), "spec", false),
        ("pods", owned("Widget"), "spec", true),
        ("pods", owned("Widget"), "status", false),
        ("kopfpeerings.kopf.dev", json!({}), "status", false),
        ("widgets.example.com", json!({}), "status", true),
        ("configmaps", beat, "data", false),
        ("deployments.apps", json!({}), "spec", true),
        ("endpoints", json!({}), "subsets", true),
        ("endpoints", json!({"managedFields": [{"manager": "k3s"}]}), "subsets", false),
    ] {
        let updates = ["1", "2"].map(|n| json!({"metadata": metadata, field: {"replicas": n}}));
        let found = found(resource, updates.map(|object| (Update, object)));
        assert_eq!(!found.is_empty(), counts, "{resource} {metadata} {field}");
    }
}

#[test]
fn a_deployments_revision_counts_only_if_someone_strips_it() {
    for (revisions, counts) in [(json!(["1", "2", "3"]), false), (json!(["1", null, "1"]), true)] {
        let updates = revisions.as_array().unwrap().iter().map(|revision| {
            let annotations =
                revision.as_str().map(|it| json!({"deployment.kubernetes.io/revision": it}));
            (Update, json!({"metadata": {"annotations": annotations}}))
        });
        assert_eq!(!found("deployments.apps", updates).is_empty(), counts, "{revisions}");
    }
}

/// An API server that has only Secrets, one of which is written after each of these `seconds`.
/// It answers a request for its counters with the status `metrics`.
fn server(seconds: &'static [u32], metrics: StatusCode) -> Api {
    let started = Instant::now();
    let due = move |second: &u32| started + SECOND * *second;
    let secrets = async move |uri: Uri| {
        let stored = seconds.iter().filter(|second| due(second) <= Instant::now()).count();
        let Some((params, from)) = uri.query().unwrap().split_once("resourceVersion=") else {
            let page = json!({"metadata": {"resourceVersion": (stored + 1).to_string()}});
            return Body::from(page.to_string());
        };
        let is_brief = params.contains("timeoutSeconds=1&");
        let last = if is_brief { stored } else { seconds.len() };
        let events =
            stream::iter(from.parse::<usize>().unwrap() - 1..last).then(move |at| async move {
                sleep_until(due(&seconds[at])).await;
                let object =
                    json!({"metadata": {"name": "a", "resourceVersion": (at + 2).to_string()}});
                Ok::<_, Infallible>(format!("{}\n", json!({"type": "MODIFIED", "object": object})))
            });
        Body::from_stream(events.chain(stream::pending().take(if is_brief { 0 } else { 1 })))
    };
    let resource =
        json!({"name": "secrets", "kind": "Secret", "namespaced": true, "verbs": ["watch"]});
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/apis", get(async || "{}"))
        .route("/api/v1", get(json!({"groupVersion": "v1", "resources": [resource]}).to_string()))
        .route("/api/v1/secrets", get(secrets));
    Api::new(kube::Client::new(routes, "default"))
}

/// The verdict of a check for a minute of silence within two, and the seconds that it took.
async fn check(api: Api) -> (QuietVerdict, u32) {
    let stream = LiveStream::new(api, ObjectAccess::AllButSecretData);
    let options = Options { span: MINUTE, ..Options::default() };
    let mut check = QuietCheck::start(None, stream, options, MINUTE * 2).await.unwrap();
    check.run().await;
    let outcome = check.outcome();
    (outcome.verdict, outcome.seconds as u32)
}

#[tokio::test(start_paused = true)]
async fn a_minute_of_silence_must_begin_within_two() {
    for (writes, verdict, seconds) in [
        (&[][..], QuietVerdict::Quiet, 60),
        (&[50], QuietVerdict::Quiet, 110),
        (&[50, 100, 119], QuietVerdict::Quiet, 179),
        (&[50, 100, 121], QuietVerdict::NotQuiet, 180),
        (&[50, 100, 159], QuietVerdict::NotQuiet, 180),
    ] {
        let outcome = check(server(writes, StatusCode::NOT_FOUND)).await;
        assert_eq!(outcome, (verdict, seconds), "{writes:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn counters_that_fail_leave_the_verdict_open_and_forbidden_ones_do_not() {
    for (metrics, verdict) in [
        (StatusCode::FORBIDDEN, QuietVerdict::Quiet),
        (StatusCode::TOO_MANY_REQUESTS, QuietVerdict::Incomplete),
        (StatusCode::GATEWAY_TIMEOUT, QuietVerdict::Incomplete),
    ] {
        assert_eq!(check(server(&[], metrics)).await.0, verdict, "{metrics}");
    }
}
