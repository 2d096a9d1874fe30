//! A small HTTP client for servers on loopback.

use axum::http::Request;
use kube::{Client, Config, client::Body};

use crate::Authority;

/// Talks to one server, and never retries.
#[derive(Clone)]
pub struct Http(Client);

impl Http {
    /// `base` is `http://…`, or `https://…` with a certificate from `authority`.
    pub fn new(base: &str, authority: &Authority) -> Self {
        Self(Client::try_from(config(base, authority)).expect("build a client"))
    }

    /// The status and the body, or `None` if the server did not answer.
    pub async fn get(&self, path: &str) -> Option<(u16, String)> {
        self.send(Request::get(path).body(Body::empty()).unwrap()).await
    }

    /// Posts JSON.
    pub async fn post(&self, path: &str, body: Vec<u8>) -> Option<(u16, String)> {
        let request = Request::post(path).header("content-type", "application/json");
        self.send(request.body(body.into()).unwrap()).await
    }

    /// Whether `path` answers 200.
    pub async fn is_ok(&self, path: &str) -> bool {
        matches!(self.get(path).await, Some((200, _)))
    }

    async fn send(&self, request: Request<Body>) -> Option<(u16, String)> {
        let response = self.0.send(request).await.ok()?;
        let status = response.status().as_u16();
        let body = response.into_body().collect_bytes().await.ok()?;
        Some((status, String::from_utf8_lossy(&body).into_owned()))
    }
}

pub(crate) fn config(base: &str, authority: &Authority) -> Config {
    let mut config = Config::new(base.parse().expect("a URL"));
    config.root_cert = Some(vec![authority.der()]);
    // Otherwise the client repeats a rejected write inside the call, and a test never sees the 429.
    config.default_retry = false;
    config
}

/// The sum of the series of `name`, on a Prometheus page, whose labels hold each of `labels`.
pub fn metric(page: &str, name: &str, labels: &[&str]) -> f64 {
    page.lines()
        .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '))
        .filter(|(series, _)| series.is_empty() || series.starts_with('{'))
        .filter(|(series, _)| labels.iter().all(|label| series.contains(label)))
        .map(|(_, value)| value.parse::<f64>().expect("a number"))
        .sum()
}
