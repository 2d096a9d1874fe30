//! The kinds of object that the simulator plays. Each is kept as a ConfigMap, and takes its real
//! form in a review.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

#[derive(Clone, Copy)]
pub enum Form {
    ConfigMap,
    /// A ConfigMap that has its keys under `binaryData`.
    BinaryConfigMap,
    Secret,
}

impl Form {
    pub fn resource(self) -> &'static str {
        match self {
            Self::ConfigMap | Self::BinaryConfigMap => "configmaps",
            Self::Secret => "secrets",
        }
    }

    /// The object as an API server sends it.
    pub fn render(self, object: Option<&ConfigMap>) -> String {
        let section = match (self, object) {
            (_, None) | (Self::ConfigMap, _) => return serde_json::to_string(&object).unwrap(),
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
