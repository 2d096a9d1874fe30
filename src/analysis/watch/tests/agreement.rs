//! The guard, `scan`, `watch` and the quiet check say the same of the same traffic.

use loopguard_core::{
    change::{Object, ObjectRef, Request, Subresource, User, Write, Writer},
    finding::{Loop, cause::Advice},
    guard::Guard,
    policy::Mode,
    text::sorted_set,
};

use super::*;
use crate::analysis::{quiet::unsettled::WriteRecorder, scan::scan_bytes};

/// Two values for each way in which they can differ. `None` removes the key.
const VALUES: [[Option<&str>; 2]; 5] = [
    [Some("red"), Some("blue")],
    [Some("bundle"), Some("")],
    [Some("keystore"), None],
    [Some("a,b,c"), Some("c,a,b")],
    [Some("line"), Some("line\n")],
];

/// The object as one write of `manager` leaves it.
fn stored(version: u64, manager: &str, value: Option<&str>) -> Value {
    let metadata = json!({"namespace": "shop", "name": "tls", "uid": "1", "resourceVersion": version.to_string()});
    let mut object = json!({"metadata": metadata, "data": {}});
    if let Some(value) = value {
        object["data"]["k"] = value.into();
        object["metadata"]["managedFields"] =
            json!([{"manager": manager, "fieldsV1": {"f:data": {"f:k": {}}}}]);
    }
    object
}

fn judge(guard: &Guard, user: &str, objects: [&Value; 2], now: Time) {
    let texts = objects.map(Value::to_string);
    let objects =
        texts.each_ref().map(|text| Object::parse(text, "secrets", Subresource::Object).unwrap());
    let request = Request {
        operation: Operation::Update,
        object: ObjectRef { uid: "", resource: "secrets", namespace: "shop", name: "tls" },
        subresource: Subresource::Object,
        writer: Writer::User(User { name: user, ..User::default() }),
        dry_run: false,
    };
    guard.judge(Write::of_objects(request, objects.each_ref().map(Some), guard.keys(), now));
    guard.tick(now);
}

fn summary(found: &Loop) -> (Vec<&str>, Vec<(&'static str, Vec<String>)>) {
    (found.users(), found.advice().unwrap().facts())
}

#[test]
fn all_give_the_same_writers_cause_and_fix() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let values = VALUES[seed as usize % VALUES.len()];
        let managers = if rng.bool() { ["one", "two"] } else { ["one", "one"] };
        let pauses =
            [rng.u64(400..900), if rng.bool() { rng.u64(10..30) } else { rng.u64(400..900) }];
        let mut watch = Run::new(Form::Whole, "");
        let mut quiet = WriteRecorder::new(Policy::default());
        let guard = Guard::new(Policy::default(), Mode::Audit);
        let mut log = String::new();
        let mut before = stored(0, "", None);
        for version in 1..=100 {
            let side = version as usize % 2;
            let user = format!("system:serviceaccount:ops:{}", managers[side]);
            let object = stored(version, managers[side], values[side]);
            watch.wait(pauses[side]);
            watch.sample(&user, Verb::Update, version);
            watch.event("secrets", Operation::Update, &object);
            quiet.take(watch.now, Observation::Event(event("secrets", Operation::Update, &object)));
            judge(&guard, &user, [&before, &object], watch.now);
            let target = json!({"resource": "secrets", "namespace": "shop", "name": "tls"});
            let event = json!({"verb": "update", "user": {"username": user}, "objectRef": target, "responseObject": object, "time": watch.now});
            log += &format!("{event}\n");
            before = object;
        }
        let explained = guard.loops(watch.now).loops.remove(0);
        let scanned = scan_bytes(log.as_bytes(), &Policy::default(), 1 << 20).unwrap();
        assert_eq!(summary(&scanned.loops[0]), summary(&explained), "seed {seed}");
        assert_eq!(summary(&watch.report().loops[0]), summary(&explained), "seed {seed}");

        // The quiet check knows only field managers, and a write that removes a key leaves none.
        let late = quiet.written_after(START).remove(0);
        let named = (0..2).filter(|side| values[*side].is_some()).map(|side| managers[side]);
        assert_eq!(
            sorted_set(late.managers.iter().map(String::as_str)),
            sorted_set(named),
            "seed {seed}"
        );
        if values[1].is_some() || managers[0] != managers[1] {
            assert_eq!(
                Advice::of(late.difference, late.who).facts(),
                summary(&explained).1,
                "seed {seed}"
            );
        }
    }
}
