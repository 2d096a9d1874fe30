//! Requests in plain JSON, for any kind of object, and helpers that read the answers.

use axum::http::{Request, header};
use serde_json::Value;

use crate::{Account, parse};

impl Account {
    /// Sends one request. A `PATCH` is a merge patch.
    pub async fn send(&self, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
        let form = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let request = Request::builder().method(method).uri(path);
        let request = request.header(header::CONTENT_TYPE, format!("application/{form}"));
        self.client.request(request.body(body.to_string().into_bytes()).unwrap()).await
    }

    pub async fn post(&self, path: &str, object: Value) -> Value {
        self.send("POST", path, &object).await.expect(path)
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.send("PATCH", path, &patch).await.expect(path)
    }

    pub async fn delete(&self, path: &str) {
        self.send("DELETE", path, &serde_json::json!({})).await.expect(path);
    }

    pub async fn get(&self, path: &str) -> kube::Result<Value> {
        self.client.request(Request::get(path).body(Vec::new()).unwrap()).await
    }

    pub async fn get_text(&self, path: &str) -> kube::Result<String> {
        self.client.request_text(Request::get(path).body(Vec::new()).unwrap()).await
    }

    pub async fn items(&self, path: &str) -> Vec<Value> {
        parse(self.get(path).await.expect("a list")["items"].take())
    }
}

/// The path of something in the core group, such as `secrets` or `secrets/tls`.
pub fn path_in(namespace: &str, rest: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/{rest}")
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value:#} is no list"))
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value:#} is no string"))
}

/// Each key of `expected` is a path into `actual`, such as `fields/0`, and has the value there.
#[track_caller]
pub fn assert_json(actual: &Value, expected: &Value) {
    for (path, value) in expected.as_object().expect("paths with their values") {
        let found = actual.pointer(&format!("/{path}")).unwrap_or(&Value::Null);
        assert_eq!(found, value, "at {path} in {actual:#}");
    }
}
