//! A cluster that replicas can report to, and what it has stored.

use serde_json::Value;

use crate::{Account, Cluster, until};

impl Cluster {
    /// Installs the shipped CRD and RBAC, and gives the guard's own service account.
    pub async fn install_reporting(&self) -> Account {
        self.namespace("loopguard").await;
        self.apply_shipped("crd.yaml");
        self.apply_shipped("rbac.yaml");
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

pub const WRITELOOPS: &str = "/apis/loopguard.dev/v1alpha1/writeloops";
