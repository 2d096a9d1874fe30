//! What a workload's pod template runs, and what it takes its settings from.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::request::{Keys, ObjectRef};
use crate::json::JsonText;

/// The ConfigMaps and Secrets of one template that are kept.
const MAX_SOURCES: usize = 64;

/// A pod template, as keyed hashes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Template {
    /// Of the set of its images.
    pub images: u32,
    /// The [`ObjectRef::name_key`] of each ConfigMap and Secret that it names.
    pub sources: Vec<u64>,
    /// A change of it replaces no pod yet.
    pub is_paused: bool,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct WorkloadSpec<'a> {
    #[serde(default)]
    paused: bool,
    template: Pod<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Pod<'a> {
    spec: PodSpecNode<'a>,
}

/// Any part of a pod's spec that leads to an image, a ConfigMap or a Secret.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct PodSpecNode<'a> {
    containers: Option<Vec<Self>>,
    init_containers: Option<Vec<Self>>,
    volumes: Option<Vec<Self>>,
    env: Option<Vec<Self>>,
    env_from: Option<Vec<Self>>,
    sources: Option<Vec<Self>>,
    #[serde(alias = "projected")]
    value_from: Option<Box<Self>>,
    #[serde(alias = "configMapRef", alias = "configMapKeyRef")]
    config_map: Option<Named<'a>>,
    #[serde(alias = "secretRef", alias = "secretKeyRef")]
    secret: Option<Named<'a>>,
    /// A container's is a string, and a volume's a map.
    image: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Named<'a> {
    #[serde(alias = "secretName")]
    name: Option<JsonText<'a>>,
}

impl Template {
    /// Reads the `spec` of a workload in `namespace`.
    pub(super) fn read(spec: &str, namespace: &str, keys: &Keys) -> Option<Self> {
        let workload: WorkloadSpec<'_> = serde_json::from_str(spec).ok()?;
        let mut images = BTreeSet::new();
        let mut sources = BTreeSet::new();
        let mut parts = vec![&workload.template.spec];
        while let Some(part) = parts.pop() {
            let PodSpecNode { containers, init_containers, volumes, env, env_from, .. } = part;
            let lists = [containers, init_containers, volumes, env, env_from, &part.sources];
            parts.extend(lists.into_iter().flatten().flatten().chain(part.value_from.as_deref()));
            images.extend(part.image.map(RawValue::get));
            for (resource, named) in [("configmaps", &part.config_map), ("secrets", &part.secret)] {
                if let Some(Named { name: Some(name) }) = named {
                    sources.insert(ObjectRef::named(resource, namespace, name).name_key(keys));
                }
            }
        }
        Some(Self {
            images: keys.short(images),
            sources: sources.into_iter().take(MAX_SOURCES).collect(),
            is_paused: workload.paused,
        })
    }
}

#[test]
fn a_template_names_its_sources_in_seven_ways_and_its_images_in_any_order() {
    use serde_json::json;

    let keys = Keys::default();
    let read = |pod| Template::read(&json!({"template": {"spec": pod}}).to_string(), "shop", &keys);
    let template = read(json!({
        "initContainers": [{"image": "a", "envFrom": [{"configMapRef": {"name": "c1"}}]}],
        "containers": [{
            "image": "b",
            "envFrom": [{"secretRef": {"name": "s1"}}],
            "env": [
                {"name": "s9", "value": "c9"},
                {"valueFrom": {"configMapKeyRef": {"name": "c2", "key": "k"}}},
                {"valueFrom": {"secretKeyRef": {"name": "s2", "key": "k"}}},
            ],
        }],
        "volumes": [
            {"name": "c9", "configMap": {"name": "c3"}},
            {"secret": {"secretName": "s3"}},
            {"projected": {"sources": [{"secret": {"name": "s4"}}, {"downwardAPI": {}}]}},
        ],
    }))
    .unwrap();
    let key = |name: &str| {
        let resource = if name.starts_with('c') { "configmaps" } else { "secrets" };
        ObjectRef::named(resource, "shop", name).name_key(&keys)
    };
    let expected = BTreeSet::from(["c1", "c2", "c3", "s1", "s2", "s3", "s4"].map(key));
    assert_eq!(template.sources, Vec::from_iter(expected));
    let images = |a, b| read(json!({"containers": [{"image": a}, {"image": b}]})).unwrap().images;
    assert_eq!(template.images, images("b", "a"));
    assert_ne!(template.images, images("a", "c"));
}
