//! Reviews of other kinds than ConfigMaps and Secrets.

use serde_json::{Value, json};
use testbed::Review;

use crate::load::MARK;

/// An update of one container's image, in a Deployment of 10 KiB.
pub fn deployment() -> Value {
    let container = |name: &str, image: &str| {
        let env =
            (0..48).map(|n| json!({"name": format!("SETTING_{n}"), "value": format!("value-{n}")}));
        json!({"name": name, "image": image, "env": env.collect::<Value>()})
    };
    let owned = (0..48).map(|n| {
        (format!(r#"k:{{"name":"SETTING_{n}"}}"#), json!({".": {}, "f:name": {}, "f:value": {}}))
    });
    let owned = json!({"f:env": owned.collect::<Value>(), "f:image": {}});
    let owned = json!({r#"k:{"name":"app"}"#: owned, r#"k:{"name":"proxy"}"#: owned});
    let fields = json!({"f:spec": {"f:template": {"f:spec": {"f:containers": owned}}}});
    review("apps", "deployments", &fields, |version| {
        let containers =
            [container("app", &format!("app:{version}{MARK}")), container("proxy", "proxy:1")];
        json!({"replicas": 3, "template": {"spec": {"containers": containers}}})
    })
}

/// An update of one description, deep in the schema of a CRD of 500 KiB.
pub fn definition() -> Value {
    fn schema(depth: u32, description: &str) -> Value {
        let plain = "What this setting is for, in about as many words as usual.";
        let properties = (0..if depth == 0 { 0 } else { 8 }).map(|n| {
            (format!("setting{n}"), schema(depth - 1, if n == 0 { description } else { plain }))
        });
        let description = if depth == 0 { description } else { plain };
        json!({"type": "object", "description": description, "properties": properties.collect::<Value>()})
    }
    let fields = json!({"f:spec": {"f:versions": {}}});
    review("apiextensions.k8s.io", "customresourcedefinitions", &fields, |version| {
        let schema = schema(4, &format!("{version}{MARK}"));
        json!({"versions": [{"name": "v1", "served": true, "schema": {"openAPIV3Schema": schema}}]})
    })
}

fn review(group: &str, resource: &str, fields: &Value, spec: impl Fn(u32) -> Value) -> Value {
    let mut review = Review::turn(crate::load::MARKED_OBJECT, 1).json();
    let request = &mut review["request"];
    request["resource"] = json!({"group": group, "version": "v1", "resource": resource});
    for (version, object) in [(1, "oldObject"), (2, "object")] {
        let mut metadata = request[object]["metadata"].take();
        metadata["managedFields"][0]["fieldsV1"] = fields.clone();
        request[object] = json!({"metadata": metadata, "spec": spec(version)});
    }
    review
}
