//! A cluster that replicas can report to, and what it has stored.

use std::path::Path;

use axum::http::Request;
use serde_json::Value;

use crate::{Account, Cluster, ROOT, until};

impl Cluster {
    /// Installs the shipped CRD and RBAC, and gives the guard's own service account.
    pub async fn install_reporting(&self) -> Account {
        self.install_reporting_from(ROOT.as_ref()).await
    }

    /// The same, from the source tree of another version.
    pub async fn install_reporting_from(&self, source: &Path) -> Account {
        self.namespace("loopguard").await;
        for file in ["crd.yaml", "rbac.yaml"] {
            self.kubectl(&[
                "apply",
                "--server-side",
                "-f",
                &format!("{}/manifests/base/{file}", source.display()),
            ]);
        }
        let account = self.plain_account("loopguard", "loopguard").await;
        until("WriteLoops to be served", async || account.get(WRITELOOPS).await.is_ok()).await;
        account
    }

    /// The status of each WriteLoop that has one.
    pub async fn writeloops(&self) -> Vec<Value> {
        let mut write_loops = self.admin().items(WRITELOOPS).await;
        write_loops.retain(|write_loop| write_loop["metadata"]["name"] != "paused");
        write_loops
            .iter_mut()
            .map(|write_loop| write_loop["status"].take())
            .filter(Value::is_object)
            .collect()
    }

    /// etcd's revision, which rises by one with each stored write.
    pub async fn revision(&self) -> u64 {
        let list = self.admin().get("/api/v1/configmaps?limit=1").await.expect("list ConfigMaps");
        list["metadata"]["resourceVersion"]
            .as_str()
            .and_then(|text| text.parse().ok())
            .expect("a number")
    }
}

const WRITELOOPS: &str = "/apis/loopguard.dev/v1alpha1/writeloops";

impl Account {
    pub async fn get(&self, path: &str) -> kube::Result<Value> {
        self.client.request(Request::get(path).body(Vec::new()).unwrap()).await
    }

    pub async fn items(&self, path: &str) -> Vec<Value> {
        crate::parse(self.get(path).await.expect("a list")["items"].take())
    }
}
