//! How much a server that is slow, failing or full is asked, and what a stalled one costs.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use axum::{
    Router,
    body::Body,
    http::{StatusCode, Uri},
    routing::get,
};
use tokio::time::sleep;

use super::*;
use crate::{
    clock::Clock,
    k8s::{Api, Fault},
    source::live::{
        observation::{Receiver, Sender},
        requests::{LEVELS, PATH, Sampler, Schedule},
    },
};

/// A server with so many requests that wait and that run, each in a row of `width`.
fn server([waiting, running]: [u32; 2], width: usize, delay_ms: u64, status: StatusCode) -> Api {
    let levels = format!(
        "PriorityLevelName, WaitingRequests, ExecutingRequests\n\
         exempt,            <none>,          <none>\n\
         workload-low,      {waiting:<17}1\n\
         global-default,    0,               {}\n",
        running - 1
    );
    let header = "ArriveTime, UserName, Verb, Namespace, Name, APIVersion, Resource, SubResource";
    let dump = async move || {
        sleep(Duration::from_millis(delay_ms)).await;
        (status, format!("{header:width$}\n"))
    };
    let routes = Router::new().route(LEVELS, get(async || levels)).route(PATH, get(dump));
    Api::new(kube::Client::new(routes, "default"))
}

fn poll(api: Api, period: Duration) -> Receiver {
    let (sender, receiver) = Sender::new(Clock::start());
    tokio::spawn(Polling::new(sender, Schedule::default(), period).poll(api, None));
    receiver
}

#[tokio::test(start_paused = true)]
async fn no_dump_is_asked_for_that_might_not_fit() {
    for (requests, width, expected) in [
        ([0, 90], 100, [true, true]),
        ([0, 600], 100, [false, false]),
        ([60, 60], 100, [false, false]),
        ([0, 40], 1000, [true, false]),
    ] {
        let api = server(requests, width, 0, StatusCode::OK);
        let mut sampler = Sampler::new(&api);
        for has_room in expected {
            match sampler.permit().await {
                Ok(permit) => assert!(has_room && sampler.take(permit, START).await.is_ok()),
                Err(fault) => assert_eq!((fault, has_room), (Fault::Crowded, false)),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn counters_are_read_through_a_proxy_that_picks_another_server_for_each_request() {
    let page = async || format!("process_start_time_seconds {}", fastrand::u64(..));
    let routes = Router::new().route("/metrics", get(page));
    let mut receiver = poll(Api::new(kube::Client::new(routes, "default")), SECOND / 10);
    for _ in 0..3 {
        while !matches!(receiver.recv().await.unwrap().1, Observation::Counters(Ok(_))) {}
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_or_failing_server_is_sampled_less_often() {
    /// The time from one sample to the next.
    async fn period(delay_ms: u64, status: StatusCode) -> Duration {
        let mut receiver = poll(server([0, 1], 0, delay_ms, status), MINUTE);
        let mut times = Vec::new();
        while times.len() < 3 {
            if let (time, Observation::Requests(_)) = receiver.recv().await.unwrap() {
                times.push(time);
            }
        }
        times[2].since(times[1])
    }

    let (quick, slow, failing) = tokio::join!(
        period(0, StatusCode::OK),
        period(200, StatusCode::OK),
        period(0, StatusCode::TOO_MANY_REQUESTS),
    );
    assert!(quick.as_millis() >= 200, "{quick:?}");
    assert!(slow.as_millis() >= 1000, "{slow:?}");
    assert!(failing.as_millis() >= 1200, "{failing:?}");
}

#[tokio::test(start_paused = true)]
async fn catching_up_fetches_the_events_that_a_dead_connection_never_sent() {
    let versions = Arc::new(AtomicU64::new(7));
    let collection = async move |uri: Uri| match uri.query().unwrap() {
        "limit=1" => {
            let version = versions.fetch_add(1, Ordering::Relaxed).to_string();
            Body::from(json!({"metadata": {"resourceVersion": version}}).to_string())
        }
        query if query.ends_with("timeoutSeconds=1&resourceVersion=7") => {
            Body::from(r#"{"type": "ADDED", "object": {"metadata": {"resourceVersion": "8"}}}"#)
        }
        _ => Body::from_stream(futures::stream::pending::<std::io::Result<String>>()),
    };
    let routes = Router::new().route("/api/v1/secrets", get(collection));
    let mut stream =
        LiveStream::new(Api::new(kube::Client::new(routes, "default")), ObjectAccess::Metadata);
    stream.watch(Resource::core("secrets"), Purpose::Wanted);
    stream.read_until(Coverage::is_running, MINUTE, |_, _, _| {}).await;
    stream.catch_up(MINUTE, |_, _, _| {}).await;
    let coverage = &stream.watches["secrets"];
    assert_eq!((coverage.is_behind, coverage.late_events), (false, 1));
}
