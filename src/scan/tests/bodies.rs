//! What the guard makes of a log, and what a log tells of an installed guard.

use super::*;
use crate::finding::Action;

#[test]
fn bodies_go_to_the_guard_and_its_policy_and_no_value_comes_out() {
    let log = lines(&with_bodies(fight()), Value::to_string);
    let soon = Policy::parse(b"thresholds: {refuseAfter: 100ms}").unwrap();
    let report = scan_bytes(log.as_bytes(), &soon, sort::MEMORY).unwrap();
    let [found] = &report.loops[..] else { panic!("{:?}", report.loops) };
    assert_eq!(
        (found.shape, found.suspected, &*found.fields[0]),
        (Shape::Fight, false, "data.key")
    );
    assert!(found.totals.would_refuse > 30);
    assert!(!json!(report).to_string().contains("planted"));
    for log in [log, lines(&fight(), Value::to_string)] {
        let exempt = Policy::parse(b"rules: [{match: {namespace: shop}, exempt: true}]").unwrap();
        assert!(scan_bytes(log.as_bytes(), &exempt, sort::MEMORY).unwrap().loops.is_empty());
    }
}

#[test]
fn a_name_that_a_deleted_collection_keeps_taking_is_recreated() {
    let round = |sweeps: &'static str| {
        move |n: u64| {
            let sweep = event(n * 9000 + 500, "deletecollection", B, ["secrets", sweeps, ""]);
            [event(n * 9000, "create", A, SECRET), sweep]
        }
    };
    let report = plain(&Vec::from_iter((0..10).flat_map(round("shop"))));
    assert_eq!((report.log.writes, report.loops[0].shape), (20, Shape::Recreate));
    assert_eq!(report.loops[0].users(), [A, B]);
    assert_eq!(shapes(&Vec::from_iter((0..10).flat_map(round("other")))), []);
}

const REFUSAL: &str = "loopguard refused this write to stop a fight over data.ca in secret shop/tls \
    between system:serviceaccount:ops:a and system:serviceaccount:ops:b, 2400 writes/min. The keeper \
    is system:serviceaccount:ops:a. Make the writers agree. For details run `loopguard explain \
    fight-ca-0a1b2c`; to lift the refusal, `loopguard allow fight-ca-0a1b2c`.";

#[test]
fn a_loop_that_a_guard_holds_is_named_once_from_its_notes() {
    let refused = |n: u64| with_code(429, event(3000 + n * 1000, "update", B, SECRET));
    let annotated = |n| {
        let mut event = refused(n);
        event["annotations"] = json!({
            "another.example.com/message": "fine",
            "another.example.com/verdict": "allowed",
            "guard.example.com/loop": "fight-ca-0a1b2c",
            "guard.example.com/message": REFUSAL,
            "guard.example.com/verdict": "refused",
        });
        event
    };
    let in_status = |n| {
        let mut event = refused(n);
        event["responseStatus"]["message"] =
            format!("admission webhook denied the request: {REFUSAL}").into();
        event
    };
    let notes: [&dyn Fn(u64) -> Value; 2] = [&annotated, &in_status];
    for (before, note) in
        [vec![], fight()].into_iter().flat_map(|before| notes.map(|note| (before.clone(), note)))
    {
        let writes = before.len() as u64;
        let report = plain(&Vec::from_iter(before.into_iter().chain((0..30).map(note))));
        let [found] = &report.loops[..] else { panic!("{:?}", report.loops) };
        assert_eq!(
            (&*found.name, found.action, found.suspected),
            ("fight-ca-0a1b2c", Action::Refusing, false)
        );
        assert_eq!((found.users(), &found.fields[..]), (vec![A, B], &["data.ca".to_owned()][..]));
        assert_eq!((found.totals.refused, found.totals.writes), (30, writes));
        assert_eq!(json!(found)["logged"], json!({"keeper": {"user": A}}));
    }
    assert_eq!(shapes(&Vec::from_iter((0..30).map(refused))), []);
}
