//! Entry points for fuzzing the parsers. Each takes any bytes, and panics only on a broken promise.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use loopguard_core::{
    admission::{Hook, answer},
    change::{ANNOTATION, Keys, Object, ObjectRef, Path, Request, Subresource, Write},
    guard::Guard,
    policy::{Mode, Policy},
    time::{SECOND, Time},
};
use serde_json::{Value, json};

/// So low that a few reviews reach every verdict.
static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let thresholds = "reportUndos: 2, fightUndosPerMinute: 2, selfFightUndosPerTenSeconds: 2, recreateRounds: 2, \
         refuseAfter: 100ms, pacedUndosPerSecond: 0.2";
    Policy::parse(format!("thresholds: {{{thresholds}}}").as_bytes()).unwrap()
});

pub fn run(target: &str, input: &[u8]) {
    match target {
        "review" => reviews(input),
        "annotation" => annotation(input),
        "differ" => differ(input),
        "audit" => audit_log(input),
        _ => panic!("no target is named {target}"),
    }
}

fn ask(guard: &Guard, hook: Hook, body: &[u8], now: Time) -> Option<Value> {
    let answer = answer(hook, guard, body, now, &String::new).ok()?;
    Some(
        serde_json::from_slice::<Value>(&answer.body).expect("an answer is JSON")["response"]
            .take(),
    )
}

/// One review a line, all of them four times over.
fn reviews(input: &[u8]) {
    let guard = Guard::new(POLICY.clone(), Mode::Enforce);
    let mut now = Time::from_millis(1 << 40);
    for body in std::iter::repeat_n(input.split(|&byte| byte == b'\n').take(8), 4).flatten() {
        now = now + SECOND / 10;
        assert!(
            ask(&guard, Hook::Mutate, body, now).is_none_or(|response| response["allowed"] == true)
        );
        if ask(&guard, Hook::Validate, body, now)
            .is_some_and(|response| response["allowed"] == false)
        {
            assert!(
                memchr::memmem::find(body, b"UPDATE").is_some() || body.contains(&b'\\'),
                "only an update is refused"
            );
        }
        guard.tick(now);
    }
    guard.loops(now).loops.iter().for_each(|found| drop(found.fixes()));
}

/// Two lines of JSON: a looping object's annotations before and after a write. A patch must apply.
fn annotation(input: &[u8]) {
    let mut lines = input
        .split(|&byte| byte == b'\n')
        .map(serde_json::from_slice::<Option<std::collections::BTreeMap<String, String>>>);
    let Some([Ok(before), Ok(after)]) = lines.next_array() else { return };
    let guard = Guard::new(POLICY.clone(), Mode::Annotate);
    let now = Time::from_millis(1 << 40);
    for (version, (user, from, to)) in [("a", "b", "a"), ("b", "a", "b")]
        .repeat(4)
        .into_iter()
        .chain([("a", "b", "b"), ("a", "b", "c")])
        .enumerate()
    {
        let object = |value, annotations| {
            json!({
                "metadata": {
                    "uid": "u",
                    "resourceVersion": version.to_string(),
                    "annotations": annotations,
                },
                "data": {"k": value},
            })
        };
        let mut new = object(to, &after);
        let request = json!({
            "uid": "u",
            "resource": {"resource": "secrets"},
            "operation": "UPDATE",
            "userInfo": {"username": user},
            "oldObject": object(from, &before),
            "object": new,
        });
        let body = json!({"request": request}).to_string();
        if let Some(patch) =
            ask(&guard, Hook::Mutate, body.as_bytes(), now).unwrap()["patch"].as_str()
        {
            let patch: json_patch::Patch =
                serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
            json_patch::patch(&mut new, &patch).expect("the patch applies");
            let kept = after.iter().flatten().filter(|(key, _)| *key != ANNOTATION);
            kept.for_each(|(key, value)| assert_eq!(new["metadata"]["annotations"][key], **value));
        }
        ask(&guard, Hook::Validate, body.as_bytes(), now);
    }
}

/// Two lines of JSON: the spec of a custom resource before and after a write.
fn differ(input: &[u8]) {
    let mut lines = input.split(|&byte| byte == b'\n').map(serde_json::from_slice::<Value>);
    let Some([Ok(old), Ok(new)]) = lines.next_array() else { return };
    let resource = "widgets.example.com";
    let subresource = Subresource::Object;
    let keys = Keys::default();
    let texts = [old, new].map(|spec| json!({"spec": spec}).to_string());
    let objects = texts.each_ref().map(|text| Object::parse(text, resource, subresource));
    let request = Request::update(ObjectRef::named(resource, "", "n"));
    let objects = objects.each_ref().map(|object| Some(object.as_ref().expect("any JSON is read")));
    let write = Write::of_objects(request, objects, &keys, Time::default());
    // A null member is an absent one.
    let may_be_alike = texts.iter().any(|text| text.contains("null"));
    assert!(
        write.changes.is_empty() == (texts[0] == texts[1])
            || (may_be_alike && write.changes.is_empty())
    );
    for path in write.paths() {
        assert_eq!(Path::parse(&path.to_string()), path);
        assert!(path.jq().starts_with(".spec") && path.pointer().starts_with("/spec"));
    }
}

fn audit_log(input: &[u8]) {
    if let Ok(report) = crate::analysis::scan::scan_bytes(input, &POLICY, 1 << 20) {
        assert!(report.log.writes <= report.log.events);
        let json = serde_json::to_value(&report).expect("a report is plain data");
        // The smaller memory spills to disk, and each scan has random keys of its own.
        let again =
            crate::analysis::scan::scan_bytes(input, &POLICY, 4 << 10).map(|report| json!(report));
        assert!(again.ok().is_none_or(|again| again == json), "one log gives one report");
    }
}

/// An input that fuzzing finds goes beside the seeds, and so stays a test.
#[test]
fn the_seeds_and_seeded_mutations_of_them_pass() {
    let mut rng = fastrand::Rng::with_seed(1);
    for target in ["review", "annotation", "differ", "audit"] {
        for seed in std::fs::read_dir(format!("tests/fuzz/seeds/{target}")).unwrap() {
            let seed = std::fs::read(seed.unwrap().path()).unwrap();
            run(target, &seed);
            for _ in 0..200 {
                let mut input = seed.clone();
                input[rng.usize(..seed.len())] = seed[rng.usize(..seed.len())];
                run(target, &input);
            }
        }
    }
}
