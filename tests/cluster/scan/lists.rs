//! What a FlowSchema does to each sort of lister, and when `scan` prints one.

use std::time::Instant;

use axum::http::Request;
use futures::stream;
use testbed::Account;

use super::*;

const LIST: &str = "/api/v1/configmaps";
const WATCH: &str = "/api/v1/configmaps?watch=true";
const STREAM: &str = "?watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan\
    &allowWatchBookmarks=true&timeoutSeconds=1";

/// What became of some requests.
#[derive(Debug)]
struct Round {
    /// Those that the priority level with this uid took.
    matched: usize,
    shed: usize,
    per_second: f64,
}

/// Sends 48 requests, `at_once` at a time. A watch with no timeout is dropped as soon as it has
/// begun.
async fn send(account: &Account, path: &str, at_once: usize, level: &Value) -> Round {
    let started = Instant::now();
    let one = async |_| {
        let request = Request::get(path).body(Vec::new().into()).unwrap();
        let (head, body) = account.client.send(request).await.unwrap().into_parts();
        if path != WATCH {
            body.collect_bytes().await.unwrap();
        }
        (*level == head.headers["x-kubernetes-pf-prioritylevel-uid"].to_str().unwrap(), head.status)
    };
    let answers: Vec<_> = stream::iter(0..48).map(one).buffer_unordered(at_once).collect().await;
    let shed = answers.iter().filter(|(_, status)| *status == 429).count();
    Round {
        matched: answers.iter().filter(|(is_matched, _)| *is_matched).count(),
        shed,
        per_second: (answers.len() - shed) as f64 / started.elapsed().as_secs_f64(),
    }
}

/// The requests that have waited at least 5 ms for a seat in the pasted priority level.
fn waited(cluster: &Cluster) -> u64 {
    let metrics = cluster.kubectl(&["get", "--raw", "/metrics"]);
    let up_to = |bound: &str| -> u64 {
        let parts =
            ["flowcontrol_request_wait_duration_seconds_bucket", "level=\"slow-lists\"", bound];
        let lines = metrics.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    };
    up_to("le=\"+Inf\"") - up_to("le=\"0.005\"")
}

#[tokio::test]
async fn a_flow_schema_is_printed_only_for_the_lister_that_it_holds_back() {
    // The pinned etcd is too old for a streaming list from the cache, so only Secrets can have one.
    let flags = vec!["--watch-cache-sizes=secrets#0".into()];
    let options = Options { audit_policy: Some(advised_policy()), flags, ..Options::default() };
    let cluster = Cluster::start_with(options).await;
    let (rejected, streamed) = (format!("{LIST}{STREAM}"), format!("/api/v1/secrets{STREAM}"));
    let accounts = ["serial", "parallel", "watcher", "streamer", "fallback"]
        .map(|name| cluster.account("ops", name));
    let [serial, parallel, watcher, streamer, fallback] =
        &futures::future::join_all(accounts).await[..]
    else {
        unreachable!()
    };
    for n in 0..30 {
        serial
            .create("ops", &format!("large-{n}"), &Edit::set("data.blob", &"x".repeat(50_000)))
            .await;
    }
    let before =
        [send(serial, LIST, 1, &Value::Null).await, send(parallel, LIST, 24, &Value::Null).await];
    send(watcher, WATCH, 24, &Value::Null).await;
    send(streamer, &streamed, 24, &Value::Null).await;
    for _ in 0..25 {
        assert!(fallback.get(&rejected).await.is_ok_and(|first| first["type"] == "ERROR"));
        fallback.items(LIST).await;
    }
    // This is the series by which the alert and the dashboard count streaming lists.
    let series = r#"apiserver_watch_list_duration_seconds_count{group="",resource="secrets",scope="cluster",version="v1"} 48"#;
    assert_has(&cluster.kubectl(&["get", "--raw", "/metrics"]), &[series]);
    let log = std::fs::read_to_string(cluster.audit_log()).unwrap();
    let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let events: Vec<_> = events.collect();
    let only = |keep: &dyn Fn(&Value) -> bool| {
        let lines = events.iter().filter(|event| keep(event)).map(|event| format!("{event}\n"));
        scan(&cluster.scratch().write("part.log", lines.collect::<String>()))
    };
    let by = |account: &Account| only(&|event| event["user"]["username"] == account.username);

    for (account, lists, streaming) in
        [(serial, 48, 0), (watcher, 48, 48), (streamer, 48, 48), (fallback, 25, 0)]
    {
        let (report, text) = by(account);
        let storm = &report["readers"][0]["storm"];
        assert_eq!([&storm["lists"], &storm["streamingLists"]], [lists, streaming], "{text}");
        assert!(text.contains("No FlowSchema") && !text.contains("kind: FlowSchema"), "{text}");
    }
    // The advised policy logs a list as it arrives, and every other kind of request.
    let (unfinished, text) = only(&|event| event["stage"] == "RequestReceived");
    assert!(
        unfinished["readers"].as_array().unwrap().iter().any(|reader| reader["failedLists"] == 48),
        "{text}"
    );
    assert!(events.iter().any(|event| event["objectRef"]["resource"] == "clusterrolebindings"));

    cluster.apply(&snippet(&by(parallel).1, "hold its lists"));
    let path = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/slow-lists";
    let level = cluster.admin().get(path).await.unwrap()["metadata"]["uid"].take();
    until("the FlowSchema to hold", async || send(parallel, LIST, 1, &level).await.matched == 48)
        .await;
    let one_at_a_time = send(parallel, LIST, 1, &level).await;
    assert!(one_at_a_time.shed == 0 && waited(&cluster) < 5, "{one_at_a_time:?}");
    for watch in [WATCH, &rejected] {
        let watches = send(parallel, watch, 24, &level).await;
        assert_eq!((watches.matched, watches.shed), (0, 0));
    }
    let many = send(parallel, LIST, 24, &level).await;
    assert!(many.shed > 0 && waited(&cluster) >= 10, "{many:?}");
    let rates = [&before[0], &one_at_a_time, &before[1], &many].map(|round| round.per_second);
    println!("lists a second, alone and 24 at once, before and after: {rates:.0?}; {many:?}");
}
