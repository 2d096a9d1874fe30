//! A GitOps sync of one object of any kind.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::http::{Request, StatusCode, header};
use serde_json::Value;
use tokio::{task::JoinSet, time::sleep};

use crate::Account;

const PERIOD: Duration = Duration::from_millis(100);

/// What the API server has answered a [`Syncer`].
#[derive(Clone, Debug, Default)]
pub struct Answers {
    pub applied: u32,
    pub warnings: Vec<String>,
    pub refusals: Vec<String>,
}

/// Applies a manifest by force whenever someone else has written its object, until it is dropped.
pub struct Syncer {
    answers: Arc<Mutex<Answers>>,
    task: Mutex<JoinSet<()>>,
}

impl Syncer {
    /// Panics if an apply has failed other than by a rejection.
    pub fn answers(&self) -> Answers {
        assert!(self.task.lock().unwrap().try_join_next().is_none(), "the sync has failed");
        self.answers.lock().unwrap().clone()
    }
}

impl Account {
    /// `collection` is a path such as `/apis/apps/v1/namespaces/shop/deployments`.
    pub fn sync(&self, collection: &str, manifest: Value) -> Syncer {
        let path = format!("{collection}/{}", manifest["metadata"]["name"].as_str().unwrap());
        let account = self.clone();
        let answers = Arc::<Mutex<Answers>>::default();
        let mut task = JoinSet::new();
        let tally = Arc::clone(&answers);
        task.spawn(async move {
            let mut left_at = None;
            loop {
                let now = account.get(&path).await.ok().and_then(version);
                if now.is_none() || now != left_at {
                    left_at = account.force(&path, &manifest, &tally).await;
                }
                sleep(PERIOD).await;
            }
        });
        Syncer { answers, task: task.into() }
    }

    /// One server-side apply. Gives the object's resourceVersion, unless it was rejected.
    async fn force(&self, path: &str, manifest: &Value, tally: &Mutex<Answers>) -> Option<Value> {
        let manager = self.username.rsplit(':').next().unwrap();
        let request = Request::patch(format!("{path}?force=true&fieldManager={manager}"))
            .header(header::CONTENT_TYPE, "application/apply-patch+yaml")
            .body(manifest.to_string().into_bytes().into())
            .unwrap();
        let (head, body) = self.client.send(request).await.expect("an answer").into_parts();
        let body: Value = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap();
        let mut answers = tally.lock().unwrap();
        let warnings = head.headers.get_all(header::WARNING).iter();
        answers.warnings.extend(warnings.map(|text| String::from_utf8_lossy(text.as_ref()).into()));
        if head.status.is_success() {
            answers.applied += 1;
            return version(body);
        }
        if head.status != StatusCode::CONFLICT {
            assert!(body.to_string().contains(" denied "), "{body}");
            answers.refusals.push(body.to_string());
        }
        None
    }
}

fn version(mut object: Value) -> Option<Value> {
    object.pointer_mut("/metadata/resourceVersion").map(Value::take)
}
