//! Control planes that a test has finished with. Emptying one costs far less than starting one.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{Http, list, plane::Plane};

/// An API server takes up to a second to notice that an admission policy has gone.
const CATCH_UP: Duration = Duration::from_millis(1100);

/// A control plane, and the revision of its etcd before any test used it.
pub(crate) struct Reusable {
    pub(crate) plane: Arc<Plane>,
    pub(crate) clean_revision: u64,
}

static IDLE: Mutex<Vec<Reusable>> = Mutex::new(Vec::new());

pub(crate) fn give_back(reusable: Reusable) {
    IDLE.lock().unwrap().push(reusable);
}

/// An idle control plane, without the objects that earlier tests created.
pub(crate) async fn take() -> Option<Reusable> {
    let reusable = IDLE.lock().unwrap().pop()?;
    // The last test's processes may still have been writing.
    while reusable.delete_new_objects().await > 0 {
        tokio::time::sleep(CATCH_UP).await;
    }
    Some(reusable)
}

impl Reusable {
    /// Deletes them in etcd, where no finalizer or webhook applies, and gives their number.
    async fn delete_new_objects(&self) -> usize {
        let etcd = Http::new(&self.plane.etcd_url, &self.plane.authority);
        let call = async |method: &str, request: Value| -> Value {
            let answer = etcd.post(&format!("/v3/kv/{method}"), request.to_string().into()).await;
            let Some((200, body)) = answer else { panic!("etcd answered {answer:?}") };
            serde_json::from_str(&body).expect("JSON from etcd")
        };
        // Objects have keys that start with `/registry/`. An API server crashes at its next
        // compaction if it loses its other key, `compact_rev_key`.
        let range = json!({
            "key": BASE64_STANDARD.encode("/registry/"),
            "range_end": BASE64_STANDARD.encode("/registry0"),
            "keys_only": true,
            "min_create_revision": self.clean_revision + 1,
        });
        let found = call("range", range).await;
        let entries = found.get("kvs").map_or(&[][..], list);
        for entry in entries {
            call("deleterange", json!({"key": entry["key"]})).await;
        }
        entries.len()
    }
}
