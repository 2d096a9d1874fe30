use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    change::{Path, Subresource, path::Step},
    fixtures,
};

fn changed(old: &Value, new: &Value) -> Vec<String> {
    fixtures::changed(Subresource::Object, old, new)
}

#[test]
fn a_change_is_named_by_the_path_to_its_leaf() {
    let item = |name, image| json!({"name": name, "image": image});
    let (a, b) = (item("a", 1), item("b", 1));
    for (old, new, fields) in [
        (json!({"n": 1, "m": 1}), json!({"n": 2, "m": 1}), &["spec.n"][..]),
        (json!([a, b]), json!([a, item("b", 2)]), &["spec[name=b].image"]),
        (json!([a]), json!([b, a]), &["spec[name=b]"]),
        (json!([a, b]), json!([b, a]), &["spec"]),
        (json!([a, a]), json!([a, item("a", 2)]), &["spec"]),
        (json!([{"name": "a"}]), json!([{"name": "b"}]), &["spec"]),
        (
            json!([{"type": "Ready", "is": 1}]),
            json!([{"type": "Ready", "is": 2}]),
            &["spec[type=Ready].is"],
        ),
        (json!({"args": ["a", "b"]}), json!({"args": ["a", "c"]}), &["spec.args"]),
        (json!({}), json!({"probe": {"path": "/", "port": 1}}), &["spec.probe"]),
        (
            json!({"a.b": 1, "a": {"b": 1}}),
            json!({"a.b": 2, "a": {"b": 2}}),
            &["spec.a.b", r#"spec["a.b"]"#],
        ),
        (json!({"a": null}), json!({}), &[]),
    ] {
        assert_eq!(changed(&json!({"spec": old}), &json!({"spec": new})), fields);
    }
}

#[test]
fn managed_fields_give_the_keys_of_a_list_without_names() {
    let ports = json!({"f:spec": {"f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {}}}});
    let object = |target| {
        json!({
            "metadata": {"managedFields": [{"fieldsV1": ports}]},
            "spec": {"ports": [{"port": 80, "protocol": "TCP", "target": target}]},
        })
    };
    assert_eq!(changed(&object(1), &object(2)), ["spec.ports[port=80,protocol=TCP].target"]);
}

#[test]
fn bookkeeping_is_no_field_and_data_is_not_a_config_maps() {
    let object = |n: u32, data: u32| {
        let metadata = json!({"generation": n, "resourceVersion": n.to_string(), "labels": {"a.b": data.to_string()}});
        json!({"apiVersion": format!("example.com/v{n}"), "metadata": metadata, "data": {"k": data}})
    };
    assert!(changed(&object(1, 1), &object(2, 1)).is_empty());
    assert_eq!(changed(&object(1, 1), &object(2, 2)), ["metadata.labels.a.b", r#"["data"].k"#]);
}

#[test]
fn a_scale_tells_only_the_replicas_and_leaves_out_zero() {
    let scale = |spec, ready| json!({"spec": spec, "status": {"replicas": ready}});
    let (none, three) = (scale(json!({}), 1), scale(json!({"replicas": 3}), 2));
    assert_eq!(fixtures::changed(Subresource::Scale, &none, &three), ["spec.replicas"]);
    assert!(
        fixtures::changed(Subresource::Scale, &none, &scale(json!({"replicas": 0}), 2)).is_empty()
    );
}

#[test]
fn what_is_too_deep_too_long_or_too_much_is_one_field() {
    let deep = |leaf| (0..100).fold(json!(leaf), |inner, _| json!({"a": inner}));
    assert_eq!(changed(&deep(1), &deep(2)), [["a"; 24].join(".")]);
    let long = |leaf| json!({"spec": {"k".repeat(500): leaf}});
    assert_eq!(changed(&long(1), &long(2)), ["spec"]);
    let wide =
        |leaf| json!({"spec": (0..300).map(|key| (key.to_string(), leaf)).collect::<Value>()});
    assert_eq!(changed(&wide(1), &wide(2)), ["spec"]);
}

#[test]
fn paths_become_pointers_and_jq_expressions() {
    for (path, pointer, jq) in [
        ("spec.replicas", "/spec/replicas", ".spec.replicas"),
        ("data.ca.crt", "/data/ca.crt", r#".data."ca.crt""#),
        (r#"spec["a/b"]"#, "/spec/a~1b", r#".spec."a/b""#),
        (
            "webhooks[name=a.b].ca",
            "/webhooks/N/ca",
            r#".webhooks[]? | select(.name == "a.b") | .ca"#,
        ),
        ("ports[port=80]", "/ports/N", r#".ports[]? | select((.port | tostring) == "80")"#),
    ] {
        assert_eq!([Path::parse(path).pointer(), Path::parse(path).jq()], [pointer, jq]);
    }
}

/// Any JSON without nulls, from so few words that two are often alike.
fn any(rng: &mut Rng, depth: u32) -> Value {
    let word = |rng: &mut Rng| *rng.choice(&["a", "b", "a.b", "name", "type", "]", ""]).unwrap();
    match rng.u32(..if depth == 0 { 2 } else { 6 }) {
        0 => rng.u8(..3).into(),
        1 => word(rng).into(),
        2 => (0..rng.u8(..3)).map(|_| any(rng, depth - 1)).collect(),
        3 => {
            (0..rng.u8(..4)).map(|_| json!({"name": word(rng), "v": any(rng, depth - 1)})).collect()
        }
        _ => (0..rng.u8(..4)).map(|_| (word(rng), any(rng, depth - 1))).collect(),
    }
}

fn mutate(rng: &mut Rng, node: &mut Value) {
    match node {
        Value::Array(items) if rng.u8(..4) == 0 => rng.shuffle(items),
        Value::Array(items) if rng.u8(..8) > 0 => {
            items.iter_mut().for_each(|item| mutate(rng, item))
        }
        Value::Object(map) if rng.u8(..8) > 0 => {
            map.values_mut().for_each(|value| mutate(rng, value))
        }
        _ if rng.u8(..3) == 0 => *node = any(rng, 2),
        _ => {}
    }
}

#[test]
fn a_change_is_found_exactly_when_objects_differ_and_its_path_leads_to_a_difference() {
    let (mut rng, mut differing) = (Rng::with_seed(1), 0);
    for _ in 0..5000 {
        let old = json!({"spec": any(&mut rng, 4)});
        let mut new = old.clone();
        mutate(&mut rng, &mut new["spec"]);
        let fields = changed(&old, &new);
        assert_eq!(fields.is_empty(), old == new, "{old} {new}");
        for path in &fields {
            assert_ne!(Step::find(Step::all(path), &old), Step::find(Step::all(path), &new));
        }
        differing += u32::from(old != new);
    }
    assert!((1000..4000).contains(&differing), "{differing}");
}
