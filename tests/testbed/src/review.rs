//! AdmissionReviews as an API server sends them, for talking to the guard directly.

use serde_json::{Value, json};

/// An update of one ConfigMap.
#[derive(Clone)]
pub struct Review {
    pub account: String,
    pub object: u64,
    pub version: u64,
    /// The object's `data`, before and after.
    pub old: Value,
    pub new: Value,
}

impl Review {
    /// One turn of a fight between the accounts `a` and `b` over `data.k`.
    pub fn turn(object: u64, version: u64) -> Self {
        let (rival, account) = [("b", "a"), ("a", "b")][version as usize % 2];
        Self {
            account: account.into(),
            object,
            version,
            old: json!({"k": rival}),
            new: json!({"k": account}),
        }
    }

    pub fn json(&self) -> Value {
        let namespace = format!("team-{}", self.object % 600);
        let name = format!("application-settings-{}", self.object);
        let object = |data: &Value| {
            let keys = data
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, _)| (format!("f:{key}"), json!({})));
            json!({
                "kind": "ConfigMap",
                "apiVersion": "v1",
                "metadata": {
                    "name": name,
                    "namespace": namespace,
                    "uid": format!("00000000-0000-4000-8000-{:012x}", self.object),
                    "resourceVersion": self.version.to_string(),
                    "creationTimestamp": "2025-03-01T10:00:00Z",
                    "managedFields": [{
                        "manager": "controller",
                        "operation": "Update",
                        "apiVersion": "v1",
                        "time": "2025-03-01T10:00:00Z",
                        "fieldsType": "FieldsV1",
                        "fieldsV1": {"f:data": keys.collect::<Value>()},
                    }],
                },
                "data": data,
            })
        };
        let kind = json!({"group": "", "version": "v1", "kind": "ConfigMap"});
        let resource = json!({"group": "", "version": "v1", "resource": "configmaps"});
        json!({"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "request": {
            "uid": format!("{:032x}", fastrand::u128(..)),
            "kind": kind,
            "resource": resource,
            "requestKind": kind,
            "requestResource": resource,
            "name": name,
            "namespace": namespace,
            "operation": "UPDATE",
            "userInfo": {
                "username": format!("system:serviceaccount:ops:{}", self.account),
                "groups": ["system:serviceaccounts", "system:authenticated"],
            },
            "object": object(&self.new),
            "oldObject": object(&self.old),
            "dryRun": false,
            "options": {"kind": "UpdateOptions", "apiVersion": "meta.k8s.io/v1"},
        }})
    }

    pub fn body(&self) -> Vec<u8> {
        self.json().to_string().into_bytes()
    }
}
