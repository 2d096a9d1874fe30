//! What is named without bodies, and what is not.

use super::*;

/// A writes every `round` ms, and B follows each time after `lag`.
fn rounds(count: u64, round: u64, mut lag: impl FnMut(u64) -> u64) -> Vec<Value> {
    let write = |time, user| event(time, "update", user, SECRET);
    (0..count).flat_map(|n| [write(n * round, A), write(n * round + lag(n), B)]).collect()
}

/// One account rewrites each of `objects` every `period` ms, for `seconds`.
fn rewrites(objects: u64, period: u64, seconds: u64) -> Vec<Value> {
    let write = |n: u64| {
        event(
            n * period / objects,
            "update",
            A,
            ["configmaps", "shop", &format!("copy-{}", n % objects)],
        )
    };
    (0..seconds * 1000 / period * objects).map(write).collect()
}

#[test]
fn strict_turns_are_a_fight_however_late_the_answer() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (count, round, lags) in [
        (66, 900, 5..150),
        (66, 900, 140..141),
        (30, 2000, 1000..1001),
        (30, 2000, 1000..1900),
        (30, 10_000, 1500..2200),
        (8, 600_000, 1000..2200),
    ] {
        let report = plain(&rounds(count, round, |_| rng.u64(lags.clone())));
        let [found] = &report.loops[..] else { panic!("{round} {lags:?}: {:?}", report.loops) };
        let expected = (Shape::Fight, vec![A, B], count * 2);
        assert_eq!((found.shape, found.users(), found.totals.writes), expected);
    }
}

#[test]
fn a_fight_goes_on_through_new_pods_and_a_missed_round() {
    let mut events = rounds(40, 2000, |_| 1000);
    events.remove(31);
    let events =
        events.into_iter().enumerate().map(|(n, event)| by_pod(&format!("pod-{}", n / 6), event));
    assert_eq!(shapes(&Vec::from_iter(events)), [Shape::Fight]);
}

#[test]
fn timers_that_drift_or_keep_their_distance_are_no_fight() {
    for (count, round, start, drift) in [
        (900, 2000, 700, 3),
        (200, 2000, 700, 20),
        (200, 60_000, 20_000, 0),
        (200, 10_000, 5000, 0),
    ] {
        assert_eq!(shapes(&rounds(count, round, |n| start + n * drift)), [], "{round} {drift}");
    }
}

#[test]
fn controllers_that_take_turns_to_set_objects_up_are_no_fight() {
    let object = |n: u64, first: &str| {
        let name = format!("claim-{n}");
        let step = |step: u64| {
            let verb = if step == 0 { first } else { "update" };
            event(
                n * 10 + step * 900,
                verb,
                [A, B][step as usize % 2],
                ["persistentvolumeclaims", "shop", &name],
            )
        };
        Vec::from_iter((0..9).map(step))
    };
    assert_eq!(shapes(&Vec::from_iter((0..100).flat_map(|n| object(n, "create")))), []);
    assert_eq!(shapes(&Vec::from_iter((0..100).flat_map(|n| object(n, "update")))), [Shape::Fight]);
}

#[test]
fn one_writer_that_is_quicker_than_any_lock_on_many_objects_is_churn() {
    for (objects, period) in [(50, 1000), (12, 1200)] {
        let report = plain(&rewrites(objects, period, 60));
        let [found] = &report.loops[..] else { panic!("{:?}", report.loops) };
        assert_eq!((found.shape, found.object_count), (Shape::Churn, objects));
    }
    let pod = |(n, event)| by_pod(&format!("job-{}", n % 30), event);
    let each_its_own = rewrites(30, 1000, 120).into_iter().enumerate().map(pod).collect();
    for calm in
        [rewrites(50, 2000, 300), rewrites(3, 1000, 300), rewrites(500, 1000, 3), each_its_own]
    {
        let report = plain(&calm);
        assert_eq!(report.loops, []);
        assert_eq!(
            (&*report.objects[0].writers[0].user, &*report.objects[0].object.name),
            (A, "copy-0")
        );
    }
}

#[test]
fn a_short_violent_loop_is_named_even_inside_a_long_calm() {
    let mut events = rewrites(1, 10_000, 3600);
    events.extend(rewrites(1, 33, 10));
    assert_eq!(shapes(&events), [Shape::Churn]);
    assert_eq!(shapes(&rewrites(1, 200, 10)), []);
}

#[test]
fn what_is_written_at_metadata_level_shows_recreation_and_unchanged_updates() {
    let object = ["configmaps", "shop", "prices"];
    let rounds: Vec<_> = (0..20)
        .map(|step| event(step * 9000, ["create", "delete"][step as usize % 2], A, object))
        .collect();
    assert_eq!(plain(&rounds).loops[0].shape, Shape::Recreate);
    let mut updates: Vec<_> = (0..400).map(|step| event(step * 300, "update", A, object)).collect();
    assert_eq!(plain(&updates).loops[0].shape, Shape::Churn);
    updates.iter_mut().for_each(|update| update["objectRef"]["resourceVersion"] = "7".into());
    assert_eq!(plain(&updates).loops[0].shape, Shape::NoOp);
}

#[test]
fn unchanged_updates_add_up_over_objects() {
    let unchanged = |mut events: Vec<Value>| {
        events.iter_mut().for_each(|update| update["objectRef"]["resourceVersion"] = "7".into());
        shapes(&events)
    };
    assert_eq!(unchanged(rewrites(50, 25_000, 600)), [Shape::NoOp]);
    assert_eq!(unchanged(rewrites(50, 60_000, 600)), [Shape::NoOp]);
    assert_eq!(unchanged(rewrites(50, 60_000, 200)), []);
}

#[test]
fn a_writer_that_keeps_failing_is_named() {
    let lease = ["leases.coordination.k8s.io", "ops", "a"];
    // Every request fails but for each `stored`th.
    for (verb, code, count, period, stored, object, expected) in [
        ("update", 409, 300, 100, 1000, SECRET, Some(300)),
        ("update", 409, 100, 1000, 10, SECRET, Some(90)),
        ("patch", 409, 25, 600_000, 1000, SECRET, Some(25)),
        ("create", 409, 30, 2000, 1000, SECRET, Some(30)),
        ("create", 500, 300, 50, 1000, ["endpoints", "shop", "web"], Some(300)),
        ("create", 403, 30, 60_000, 1000, ["pods", "shop", ""], Some(30)),
        ("update", 404, 30, 2000, 1000, SECRET, Some(30)),
        ("update", 422, 30, 2000, 1000, SECRET, Some(30)),
        ("update", 429, 30, 2000, 1000, SECRET, Some(30)),
        ("create", 409, 30, 60_000, 1000, SECRET, None),
        ("delete", 404, 30, 60_000, 1000, SECRET, None),
        ("update", 409, 600, 1000, 3, SECRET, None),
        ("update", 409, 300, 100, 1000, lease, None),
    ] {
        let code_of = |n| if n % stored == 0 { 200 } else { code };
        let events = (1..=count).map(|n| with_code(code_of(n), event(n * period, verb, A, object)));
        let report = plain(&Vec::from_iter(events));
        assert_eq!(report.findings().len(), report.conflicts.len());
        let stuck =
            report.conflicts.first().map(|it| (&*it.user, it.counts.code, it.counts.failures));
        assert_eq!(stuck, expected.map(|failures| (A, code, failures)), "{verb} {code}");
    }

    let failing = lines(&fight(), |event| with_code(500, event.clone()).to_string());
    let exempt = Policy::parse(b"rules: [{match: {namespace: shop}, exempt: true}]").unwrap();
    assert!(scan_bytes(failing.as_bytes(), &exempt, sort::MEMORY).unwrap().conflicts.is_empty());

    let everywhere = rewrites(100, 10_000, 80).into_iter().map(|event| with_code(409, event));
    assert_eq!(plain(&Vec::from_iter(everywhere)).conflicts[0].object_count, 100);
}

#[test]
fn only_a_configmap_with_a_whole_word_of_a_locks_name_is_taken_for_one() {
    for (resource, name, is_lock) in [
        ("configmaps", "ingress-controller-leader-nginx", true),
        ("configmaps", "operator-lock", true),
        ("configmaps", "leaders", true),
        ("configmaps", "leaderboard", false),
        ("configmaps", "lock-screen-texts", false),
        ("secrets", "leaderboard-tls", false),
        ("secrets", "db-leader-tls", false),
    ] {
        assert_eq!(shapes(&fight_over([resource, "shop", name])).is_empty(), is_lock, "{name}");
    }
}
