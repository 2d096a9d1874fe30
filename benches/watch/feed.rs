//! A stand-in for an API server that sends one watch of ConfigMaps, faster than a real one could
//! store them on a small machine.

use std::{convert::Infallible, time::Duration};

use axum::{Router, body::Body, http::Uri, routing::get};
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{Instant, sleep_until},
};

/// The batches of events in each second.
const BATCHES: u64 = 200;

/// Serves until it is dropped.
pub struct Feed {
    port: u16,
    _server: JoinSet<std::io::Result<()>>,
}

impl Feed {
    /// Sends `event` 0, 1, 2 and so on, `count` of them in all.
    pub async fn start(per_second: u64, count: u64, event: fn(u64) -> String) -> Self {
        let size = per_second / BATCHES;
        let collection = async move |uri: Uri| {
            if uri.query() == Some("limit=1") {
                return Body::from(r#"{"metadata": {"resourceVersion": "1"}}"#);
            }
            let started = Instant::now();
            let batches = stream::iter(0..count / size).then(move |batch| async move {
                sleep_until(started + Duration::from_millis(batch * 1000 / BATCHES)).await;
                let lines = (batch * size..(batch + 1) * size).map(|n| format!("{}\n", event(n)));
                Ok::<String, Infallible>(lines.collect())
            });
            Body::from_stream(batches.chain(stream::pending()))
        };
        let routes = Router::new().route("/api/v1/configmaps", get(collection));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, routes).into_future());
        Self { port, _server: server }
    }

    pub fn kubeconfig(&self) -> String {
        let server = format!("http://127.0.0.1:{}", self.port);
        let file = json!({
            "current-context": "feed",
            "contexts": [{"name": "feed", "context": {"cluster": "feed"}}],
            "clusters": [{"name": "feed", "cluster": {"server": server}}],
        });
        file.to_string()
    }
}
