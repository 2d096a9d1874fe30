//! What a FlowSchema does to each sort of lister, and when `scan` prints one.

use axum::http::Request;
use futures::stream;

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
async fn waited(cluster: &Cluster) -> f64 {
    let name = "apiserver_flowcontrol_request_wait_duration_seconds_bucket";
    let up_to = async |bound| cluster.metric(name, &["level=\"slow-lists\"", bound]).await;
    up_to("le=\"+Inf\"").await - up_to("le=\"0.005\"").await
}

#[tokio::test]
async fn a_flow_schema_is_printed_only_for_the_lister_that_it_holds_back() {
    // The pinned etcd is too old for a streaming list from the cache, so only Secrets can have one.
    let cluster = Cluster::start_with(as_advised().flag("--watch-cache-sizes=secrets#0")).await;
    let (rejected, streamed) = (format!("{LIST}{STREAM}"), format!("/api/v1/secrets{STREAM}"));
    let names = ["serial", "parallel", "watcher", "streamer", "fallback"];
    let [serial, parallel, watcher, streamer, fallback] = &cluster.accounts("ops", names).await;
    let large = Edit::set("data.blob", &"x".repeat(50_000));
    for n in 0..30 {
        serial.create("ops", &format!("large-{n}"), &large).await;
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
    let events = cluster.audit_events();
    let only = |keep: &dyn Fn(&Value) -> bool| {
        let lines = events.iter().filter(|event| keep(event)).map(|event| format!("{event}\n"));
        scan(cluster.scratch().write("part.log", lines.collect::<String>()))
    };
    let by = |account: &Account| only(&|event| event["user"]["username"] == account.username);

    for (account, lists, streaming) in
        [(serial, 48, 0), (watcher, 48, 48), (streamer, 48, 48), (fallback, 25, 0)]
    {
        let (report, text) = by(account);
        let storm = &report["readers"][0]["storm"];
        assert_json(storm, &json!({"lists": lists, "streamingLists": streaming}));
        assert!(text.contains("No FlowSchema") && !text.contains("kind: FlowSchema"), "{text}");
    }
    // The advised policy logs a list as it arrives, and every other kind of request.
    let (unfinished, text) = only(&|event| event["stage"] == "RequestReceived");
    assert!(
        list(&unfinished["readers"]).iter().any(|reader| reader["failedLists"] == 48),
        "{text}"
    );
    assert!(events.iter().any(|event| event["objectRef"]["resource"] == "clusterrolebindings"));

    cluster.apply(&under(&by(parallel).1, "hold its lists").unwrap());
    let path = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/slow-lists";
    let level = cluster.admin().get(path).await.unwrap()["metadata"]["uid"].take();
    until("the FlowSchema to hold", async || send(parallel, LIST, 1, &level).await.matched == 48)
        .await;
    let one_at_a_time = send(parallel, LIST, 1, &level).await;
    assert!(one_at_a_time.shed == 0 && waited(&cluster).await < 5.0, "{one_at_a_time:?}");
    for watch in [WATCH, &rejected] {
        let watches = send(parallel, watch, 24, &level).await;
        assert_eq!((watches.matched, watches.shed), (0, 0));
    }
    let many = send(parallel, LIST, 24, &level).await;
    assert!(many.shed > 0 && waited(&cluster).await >= 10.0, "{many:?}");
    let rates = [&before[0], &one_at_a_time, &before[1], &many].map(|round| round.per_second);
    println!("lists a second, alone and 24 at once, before and after: {rates:.0?}; {many:?}");
}
