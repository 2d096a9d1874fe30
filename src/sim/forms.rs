//! The kinds of object that the simulator plays. Each is kept as a ConfigMap, and takes its real
//! form in a review.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::controller::Controller;

#[derive(Clone, Copy)]
pub enum Form {
    ConfigMap,
    /// A ConfigMap that has its keys under `binaryData`.
    BinaryConfigMap,
    Secret,
    Other(&'static OtherKind),
}

pub struct OtherKind {
    pub resource: &'static str,
    pub is_namespaced: bool,
    /// All but its metadata, given the keys of the ConfigMap. A key that is absent is null.
    pub body: fn(&Value) -> Value,
}

impl Form {
    pub fn resource(self) -> &'static str {
        match self {
            Self::ConfigMap | Self::BinaryConfigMap => "configmaps",
            Self::Secret => "secrets",
            Self::Other(kind) => kind.resource,
        }
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::Other(OtherKind { is_namespaced: false, .. }))
    }

    /// The object as an API server sends it.
    pub fn render(self, object: Option<&ConfigMap>, writer: &Controller) -> String {
        let section = match (self, object) {
            (_, None) | (Self::ConfigMap, _) => return serde_json::to_string(&object).unwrap(),
            (Self::Other(kind), Some(object)) => return kind.render(object, writer).to_string(),
            (Self::BinaryConfigMap, _) => "binaryData",
            (Self::Secret, _) => "data",
        };
        let object = object.unwrap();
        let data =
            object.data.iter().flatten().map(|(key, value)| (key, BASE64_STANDARD.encode(value)));
        let metadata = serde_json::to_string(&object.metadata)
            .unwrap()
            .replace("f:data", &format!("f:{section}"));
        format!(
            r#"{{"metadata":{metadata},"{section}":{}}}"#,
            json!(data.collect::<std::collections::BTreeMap<_, _>>())
        )
    }
}

impl OtherKind {
    fn render(&self, object: &ConfigMap, writer: &Controller) -> Value {
        let mut whole = (self.body)(&json!(object.data));
        let mut metadata = json!(object.metadata);
        if writer.subresource == "scale" {
            let replicas = Some(&whole["spec"]["replicas"]).filter(|count| **count != 0);
            let spec = replicas.map_or(json!({}), |count| json!({"replicas": count}));
            whole = json!({"kind": "Scale", "spec": spec, "status": {"replicas": 1}});
            metadata =
                json!({"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]});
        }
        whole["metadata"] = metadata;
        whole
    }
}
