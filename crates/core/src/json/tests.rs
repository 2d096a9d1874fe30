use serde::de::IgnoredAny;

use super::*;

fn whole<'a, T>(json: &'a str, read: impl FnOnce(&mut JsonReader<'a>) -> Result<T>) -> Result<T> {
    let mut reader = JsonReader::new(json);
    let value = read(&mut reader)?;
    reader.finish().map(|()| value)
}

#[test]
fn a_string_is_copied_only_if_it_has_escapes() {
    let json = r#"{"b": "x\n\u003c\ud83d\ude00", "\u0061": "é", "c": null, "d": ""}"#;
    let entries = whole(json, JsonReader::entries).unwrap().unwrap();
    let is_copy = |text: &JsonText<'_>| matches!(&text.0, Cow::Owned(copy) if !copy.is_empty());
    let seen = entries.iter().map(|(key, value)| (&**key, &**value, [key, value].map(is_copy)));
    assert_eq!(
        Vec::from_iter(seen),
        [
            ("a", "é", [true, false]),
            ("b", "x\n<😀", [false, true]),
            ("c", "", [false, false]),
            ("d", "", [false, false]),
        ]
    );
}

#[test]
fn a_fault_is_named_with_its_place() {
    for (json, fault) in [
        ("", JsonFault::Cut),
        (r#"{"a": "b"#, JsonFault::Cut),
        (r#"{"a": [1, {"#, JsonFault::Cut),
        (r#"{"a": b}"#, JsonFault::Syntax(6)),
        (r#"{"a": [1}}"#, JsonFault::Syntax(8)),
        (r#"{} {}"#, JsonFault::Syntax(3)),
        (r#"{"a": [1], "b": 2}"#, JsonFault::Misfit(6)),
        (r#" "a""#, JsonFault::Misfit(1)),
    ] {
        assert_eq!(whole(json, JsonReader::entries).err(), Some(fault), "{json}");
    }
}

#[test]
fn a_tentative_read_keeps_its_misfit_to_itself() {
    let mut seen = Vec::new();
    let read = whole(r#"{"a": 1, "b": {"k": 2}, "c": {}}"#, |reader| {
        reader.map(|key, value| match &*key {
            "a" => value.text().map(drop),
            _ => value.tentatively(JsonReader::entries).map(|entries| seen.push(entries.err())),
        })
    });
    assert_eq!((read, seen), (Err(JsonFault::Misfit(6)), vec![Some(JsonFault::Misfit(20)), None]));
}

#[test]
fn any_depth_is_skipped_and_measured() {
    let deep = format!("{}1e999{}", r#"[{"a":"#.repeat(5000), "}]".repeat(5000));
    let json = format!(r#"{{"k": {deep} }}"#);
    let (mut reader, mut seen) = (JsonReader::new(&json), None);
    reader.map(|_, value| value.json().map(|json| seen = json)).unwrap();
    assert_eq!((seen, reader.deepest()), (Some(&*deep), 10_001));
}

#[test]
fn it_skips_just_what_serde_json_does() {
    let tokens = ["{", "}", "[", "]", ",", ":", r#""a""#, r#""a":"#, "1", "null", "true", " "];
    let (mut rng, mut valid) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..50_000 {
        let json: String = (0..rng.usize(..9)).map(|_| tokens[rng.usize(..tokens.len())]).collect();
        let expected = serde_json::from_str::<IgnoredAny>(&json).is_ok();
        assert_eq!(whole(&json, JsonReader::skip).is_ok(), expected, "{json}");
        valid += u32::from(expected && json.contains(['[', '{']));
    }
    assert!(valid > 50, "{valid}");
}
