//! What the guard makes of a log, and what a log tells of an installed guard.

use loopguard_core::finding::Action;

use super::*;
use crate::analysis::report::Finding;

#[test]
fn bodies_go_to_the_guard_and_its_policy_and_no_value_comes_out() {
    let log = lines(&with_bodies(fight()), Value::to_string);
    let soon = Policy::parse(b"thresholds: {refuseAfter: 100ms}").unwrap();
    let report = scan_bytes(log.as_bytes(), &soon, sort::MEMORY).unwrap();
    let [found] = &report.loops[..] else { panic!("{:?}", report.loops) };
    let expected = (Shape::Fight, false, "data.key");
    assert_eq!((found.shape, found.suspected, &*found.fields[0]), expected);
    assert!(found.totals.would_refuse > 30);
    assert!(!json!(report).to_string().contains("planted"));
    for log in [log, lines(&fight(), Value::to_string)] {
        let exempt = Policy::parse(b"rules: [{match: {namespace: shop}, exempt: true}]").unwrap();
        assert!(scan_bytes(log.as_bytes(), &exempt, sort::MEMORY).unwrap().loops.is_empty());
    }
}

#[test]
fn a_client_that_asks_for_metadata_alone_has_removed_nothing() {
    let mut events = fight();
    events.extend((0..3).map(|n| event(3000 + n, "patch", "labeller", SECRET)));
    let mut events = with_bodies(events);
    for object in events[100..].iter_mut().map(|event| &mut event["responseObject"]) {
        *object = json!({"kind": "PartialObjectMetadata", "metadata": object["metadata"]});
    }
    assert_eq!(plain(&events).loops[0].users(), [A, B]);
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

const NAME: &str = "fight-ca-0a1b2c";

/// `events`, and then 30 rejected writes by B. Every other one is a dry run.
fn with_rejections(mut events: Vec<Value>, note: impl Fn(&mut Value)) -> Report {
    for n in 0..30 {
        let mut rejected = with_code(429, event(3000 + n * 1000, "update", B, SECRET));
        rejected["requestURI"] = ["/api/v1", "/api/v1?dryRun=All"][n as usize % 2].into();
        note(&mut rejected);
        events.push(rejected);
    }
    plain(&events)
}

#[test]
fn a_guards_rejections_are_counted_and_its_field_stands_in_for_bodies() {
    let annotate = |event: &mut Value| {
        event["annotations"] = json!({
            "another.example.com/verdict": "allowed",
            "guard.example.com/field": "data.noted",
            "guard.example.com/loop": NAME,
            "guard.example.com/verdict": "refused",
        });
    };
    let explain = |event: &mut Value| {
        event["responseStatus"]["message"] = format!("Run `loopguard explain {NAME}`.").into();
    };
    for (report, fields, difference) in [
        (with_rejections(with_bodies(fight()), annotate), &["data.key"][..], Some("fixed-values")),
        (with_rejections(fight(), annotate), &["data.noted"], None),
        (with_rejections(fight(), explain), &[], None),
    ] {
        let [Finding::Loop(found)] = report.findings()[..] else { panic!("{report:?}") };
        assert_eq!(found.logged.as_ref().unwrap().guard.as_deref(), Some(NAME));
        assert_eq!((found.action, found.totals.refused), (Action::Refusing, 30));
        assert_eq!(found.users(), [A, B]);
        assert_eq!(found.fields, fields);
        assert_eq!(found.difference.as_deref(), difference);
    }

    let report = with_rejections(Vec::new(), annotate);
    let [Finding::StuckWriter(writer)] = report.findings()[..] else { panic!("{report:?}") };
    assert_eq!(json!(writer.logged), json!({"guard": NAME}));
    assert_eq!((&*writer.user, writer.counts.failures), (B, 30));

    let mut events = fight()[..4].to_vec();
    let foreign = json!({"w/loop": "closed", "w/verdict": "refused", "w/writers": 7});
    events.iter_mut().for_each(|event| event["annotations"] = foreign.clone());
    assert!(plain(&events).findings().is_empty());
}

#[test]
fn a_loop_that_a_block_has_stopped_has_ended() {
    let report = with_rejections(with_bodies(fight()), |event| {
        let message = "ValidatingAdmissionPolicy 'loopguard-key-1' with binding 'x' denied request";
        event["responseStatus"]["message"] = message.into();
    });
    let [Finding::Loop(found)] = report.findings()[..] else { panic!("{report:?}") };
    assert_eq!(json!(found.logged), json!({"block": "loopguard-key-1"}));
    assert_eq!((found.is_active(), found.totals.refused), (false, 30));
}

#[test]
fn values_that_start_alike_get_the_letters_that_a_review_gives_them() {
    let mut rng = fastrand::Rng::with_seed(1);
    for shared in [0, 40, 64, 3000].into_iter().cycle().take(16) {
        let mut text = |length| String::from_iter((0..length).map(|_| rng.alphanumeric()));
        let start = format!("-----BEGIN CERTIFICATE-----{}", text(shared));
        let [brief, lasting] = [(); 2].map(|()| format!("{start}{}", text(900)));
        let write = |n: u64| {
            let mut event = event(n / 2 * 1000 + n % 2 * 20, "update", A, SECRET);
            let metadata = json!({"name": "tls", "uid": "u", "resourceVersion": n.to_string()});
            let value = if n.is_multiple_of(2) { &brief } else { &lasting };
            event["responseObject"] = json!({"metadata": metadata, "data": {"ca": value}});
            event
        };
        let report = plain(&Vec::from_iter((0..60).map(write)));
        let choices = report.loops[0].choices();
        let longest = choices.iter().find(|choice| choice.share > Some(0.5)).unwrap();
        let expected = if lasting > brief { "A" } else { "B" };
        assert_eq!(longest.party.value.as_deref(), Some(expected), "{shared}");
    }
}

#[test]
fn a_write_that_the_log_lacks_is_a_break() {
    let mut events = with_bodies(Vec::from_iter((0..800).map(|n| {
        let mut event = event(n * 100, "update", [A, B][n as usize % 2], SECRET);
        event["objectRef"]["resourceVersion"] = n.to_string().into();
        event
    })));
    assert_eq!((shapes(&events), plain(&events).log.incomplete), (vec![Shape::Fight], false));
    // What is left of it would pass for updates that change nothing.
    events.retain(|event| event["user"]["username"] == A);
    let Report { loops, log, .. } = plain(&events);
    assert_eq!((loops, log.updates_after_a_gap, log.incomplete), (vec![], 399, true));
}
