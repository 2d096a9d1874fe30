use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::*;
use crate::{fixtures::request, time::Time};

fn update<T>(resource: &str, old: &Value, new: &Value, look: impl Fn(Write<'_>) -> T) -> T {
    let texts = [old.to_string(), new.to_string()];
    let objects =
        texts.each_ref().map(|text| Object::parse(text, resource, Subresource::Object).unwrap());
    let objects = objects.each_ref().map(Some);
    look(Write::of_objects(request(resource), objects, &Keys::default(), Time::default()))
}

fn changed(old: &Value, new: &Value) -> Vec<String> {
    update("configmaps", old, new, |w| w.changes.iter().map(|c| c.path().to_string()).collect())
}

#[test]
fn every_kind_of_field_is_compared() {
    let old = json!({
        "metadata": {"labels": {"a": "1"}, "finalizers": ["x"], "ownerReferences": [1, 2]},
        "data": {"gone": "", "same": "v", "set": "1"},
    });
    let new = json!({
        "metadata": {"annotations": {"a/b": "1"}, "ownerReferences": [2, 1]},
        "data": {"same": "v", "set": "2"},
        "binaryData": {"new": "AA=="},
    });
    let expected = [
        "data.gone",
        "data.set",
        "binaryData.new",
        "metadata.labels.a",
        "metadata.annotations.a/b",
        "metadata.finalizers",
        "metadata.ownerReferences",
    ];
    assert_eq!(changed(&old, &new), expected);
    for name in expected.into_iter().chain(["spec.replicas", "metadata.finalizers.x", "database"]) {
        assert_eq!(Path::parse(name).to_string(), name);
    }
}

#[test]
fn bookkeeping_our_annotation_and_empty_sections_are_not_fields() {
    let old = json!({"metadata": {"resourceVersion": "1", "labels": null}, "data": null});
    let new = json!({
        "metadata": {"managedFields": [{}], "finalizers": [], "annotations": {ANNOTATION: "x"}},
        "data": {},
    });
    assert!(changed(&old, &new).is_empty());
}

#[test]
fn how_a_value_is_spelt_in_json_is_no_change() {
    let [old, new] =
        [r#"{"data":{"a":"\u003c\u000a","b":""}}"#, r#"{"data":{"a":"<\n","b":null}}"#]
            .map(|json| Object::parse(json, "configmaps", Subresource::Object).unwrap());
    for object in [old, new] {
        let values: Vec<_> =
            object.values("configmaps", &Keys::default()).map(|(_, value)| value.text).collect();
        assert_eq!(values, ["<\n", ""]);
    }
}

fn snapshots(resource: &str, objects: [&Value; 2], keys: &Keys) -> [Vec<u8>; 2] {
    objects.map(|object| {
        let json = object.to_string();
        let object = Object::parse(&json, resource, Subresource::Object).unwrap();
        Snapshot::take(&object, resource, keys, &Orders::default())
    })
}

fn update_of_snapshots<T>(
    resource: &str,
    bytes: &[Vec<u8>; 2],
    keys: &Keys,
    look: impl Fn(Write<'_>) -> T,
) -> T {
    let snapshots = bytes.each_ref().map(|bytes| Snapshot::read(bytes));
    let snapshots = snapshots.each_ref().map(Option::as_ref);
    look(Write::of_snapshots(request(resource), snapshots, keys, Time::default()))
}

#[test]
fn a_review_and_a_snapshot_read_each_change_alike_in_text_and_in_base64() {
    use Effect::{Other, Reorders, Respaces, Rises};

    let file =
        |time: &str, port: u16| format!("{}# Fri Dec 25 {time} UTC\nport={port}", "é\n".repeat(99));
    let long = file("", 80);
    // The last column says that only a time differs.
    for (from, to, effect, is_only_time) in [
        ("9", "10", Rises, false),
        ("9\n", "10\n", Rises, false),
        ("10", "9", Other, false),
        ("v1", "v2", Other, false),
        ("ab", "ba", Other, false),
        ("a,b", "a,c", Other, false),
        ("a: 1\nb: 2\n", "b: 2\na: 1\n", Reorders, false),
        ("a: 1\nb: 2\n", "a: 2\nb: 1\n", Other, false),
        ("a, b, c", "c, a, b", Reorders, false),
        ("a b c", "b c a", Reorders, false),
        (r#"["a","b"]"#, r#"["b","a"]"#, Reorders, false),
        ("hosts: [a, b]\n", "hosts: [b, a]\n", Reorders, false),
        ("hosts: \"a,b\"\n", "hosts: \"b,a\"\n", Reorders, false),
        ("5\" disk\nb]\nc\n", "c\nb]\n5\" disk\n", Reorders, false),
        (r#"[{"k":1,"v":[2,3]},{"k":4}]"#, r#"[{"k":4},{"v":[3,2],"k":1}]"#, Reorders, false),
        (r#"[{"k":1,"v":2},{"k":3,"v":4}]"#, r#"[{"k":1,"v":4},{"k":3,"v":2}]"#, Other, false),
        (r#"["a,x","b,y"]"#, r#"["a,y","b,x"]"#, Other, false),
        ("allow: [a]\ndeny: [b]", "allow: [b]\ndeny: [a]", Other, false),
        ("a\nb", "a\nb\n", Respaces, false),
        (&long, &format!("{long}\n"), Respaces, false),
        (&long, &long.replace('\n', "\r\n  "), Respaces, false),
        (&long, &format!("{long}\nmore"), Other, false),
        (r#"{"a":[1,2]}"#, "{\n  \"a\": [1, 2]\n}", Respaces, false),
        ("a,b", "a;b", Other, false),
        ("a b", "ab", Other, false),
        ("2026-01-31T23:59:59Z", "2026-02-01T00:00:00.25Z", Rises, true),
        ("2025-03-01T10:00:00Z", "2025-03-01T10:00:00.0001Z", Rises, true),
        ("2025-03-01T10:00:01Z", "2025-03-01T10:00:00Z", Other, true),
        ("2026-01-31_23-59-59", "2026-02-01_00-00-00", Rises, true),
        ("2026-01-01T00.00.09Z", "2026-01-01T00.00.10Z", Rises, true),
        ("build-20260101T000009Z", "build-20260101T000010Z", Rises, true),
        ("202601011259", "202601011300", Rises, true),
        ("Reported_2026.01.01 00:00:46", "Requesting_2026.01.01 00:00:46", Rises, false),
        ("1798216800", "1798216801", Rises, true),
        ("1798216800123\n", "1798216801456\n", Rises, true),
        ("1798216800.5", "1798216801.25", Other, true),
        (&file("10:00:00", 80), &file("10:00:07", 80), Other, true),
        (&file("10:00:00", 80), &file("10:00:07", 81), Other, false),
        (&file("10:00:00", 80), &file("10:00:00", 81), Other, false),
        ("2026-01-31T23:59:59Z", "never", Other, false),
        ("v2026.1.10", "v2026.1.11", Other, false),
        ("", "10:00:00", Other, false),
    ] {
        let keys = Keys::default();
        let look = |write: Write<'_>| (write.changes[0].effect, write.changes[0].is_only_time);
        for (resource, values) in [
            ("configmaps", [from, to].map(String::from)),
            ("secrets", [from, to].map(|value| BASE64_STANDARD.encode(value))),
        ] {
            let [old, new] = values.map(|value| json!({"data": {"k": value}}));
            let bytes = snapshots(resource, [&old, &new], &keys);
            let both = [
                update(resource, &old, &new, look),
                update_of_snapshots(resource, &bytes, &keys, look),
            ];
            assert_eq!(both, [(effect, is_only_time); 2], "{resource}: {from:?} {to:?}");
        }
    }
}

#[test]
fn a_comma_within_an_item_makes_no_further_one() {
    let [old, new] = [json!(["a,b", "c\",d"]), json!([{"k": 1, "v": [1, 2]}, "b", "c"])]
        .map(|list| json!({"metadata": {"finalizers": list}}));
    assert_eq!(update("secrets", &old, &new, |it| it.changes[0].effect), Effect::AddsItems);
    assert_eq!(update("secrets", &new, &old, |it| it.changes[0].effect), Effect::RemovesItems);
}

#[test]
fn an_objects_maker_is_the_manager_that_gave_it_its_owners_or_else_its_data() {
    let made = |manager| json!({"manager": manager, "fieldsV1": {"f:data": {".": {}}}});
    let owns = |manager| json!({"manager": manager, "fieldsV1": {"f:metadata": {"f:ownerReferences": {}}}});
    let writes = json!({"manager": "writer", "fieldsV1": {"f:data": {"f:k": {}}}});
    for (entries, expected) in [
        (vec![], false),
        (vec![made("writer")], true),
        (vec![made("other")], false),
        (vec![made("other"), owns("writer")], true),
        (vec![made("writer"), owns("other")], false),
    ] {
        let entries = [&entries[..], std::slice::from_ref(&writes)].concat();
        let object = |value| json!({"metadata": {"managedFields": entries}, "data": {"k": value}});
        let found =
            update("configmaps", &object("x"), &object("y"), |write| write.is_by_its_maker());
        assert_eq!(found, expected, "{entries:?}");
    }
}

#[test]
fn snapshots_have_the_same_changes_under_any_key_and_none_of_the_values() {
    let old = json!({
        "metadata": {"finalizers": ["planted"], "annotations": {"at": "2025-03-01T10:00:00Z"}},
        "data": {"n": "OQ==", "k\"": "planted", "longer": "a", "empty": "", "same": "x".repeat(99)},
    });
    let new = json!({
        "metadata": {"annotations": {"at": "2025-03-01T10:00:01Z"}},
        "data": {"n": "MTA=", "k\"": "other", "longer": "ab", "empty": "a", "same": "x".repeat(99)},
    });
    let changes = |write: Write<'_>| {
        write
            .changes
            .iter()
            .map(|c| (c.path().to_string(), c.effect, c.ascends))
            .collect::<Vec<_>>()
    };
    for keys in (0..50).map(Keys::seeded) {
        let bytes = snapshots("secrets", [&old, &new], &keys);
        let text = String::from_utf8_lossy(&bytes[0]);
        assert!(["planted", "OQ==", "2025-"].iter().all(|value| !text.contains(value)));
        let from_snapshots = update_of_snapshots("secrets", &bytes, &keys, changes);
        assert_eq!(from_snapshots, update("secrets", &old, &new, changes));
    }
}

#[test]
fn a_writer_is_known_by_its_user_or_else_by_its_field_manager() {
    let id = |name, manager| WriterId::of(Writer::new(User { name, manager, ..User::default() }));
    assert_eq!(id("a", Some("one")), id("a", Some("two")));
    assert_ne!(id("", Some("one")), id("", Some("two")));
    assert_ne!(id("", Some("a")), id("a", None));
    assert_eq!(id("", None), WriterId::of(Writer::Unknown));
}
