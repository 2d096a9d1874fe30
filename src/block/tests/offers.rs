use loopguard_core::{
    finding::{Keeper, Loop, Sample, Wrote},
    fixtures::fight,
    policy::NamedBy,
};

use super::*;

/// Each offer as its title and its command, unwrapped, less what every block ends in.
fn offers(found: &Loop) -> Vec<[String; 2]> {
    let end = format!(" --for 24h --reason {} | kubectl apply -f -", found.name);
    let offers = ClusterContext::default().offers(found).into_iter();
    offers.map(|fix| [fix.title, fix.text.replace(" \\\n ", "").replace(&end, "")]).collect()
}

fn commands(found: &Loop) -> Vec<String> {
    offers(found).into_iter().map(|[_, command]| command).collect()
}

fn over(field: &str, users: [&str; 2]) -> Loop {
    Loop { fields: vec![field.into()], ..fight(&users) }
}

#[test]
fn every_side_is_offered_with_its_evidence_unless_a_keeper_is_named() {
    let mut found = fight(&["system:owner", "x:injector"]);
    found.sides[0].wrote = Wrote::Absent;
    found.sides[0].owns = Some(true);
    found.sides[0].reaction_ms = Some(180);
    let block = |writer| {
        format!(
            "loopguard block secrets/tls -n shop --writer {writer} --field data.ca.crt \
             --allow-missing-fields"
        )
    };
    let expected = [
        [
            "Stop it now, and let x:injector win. It leaves one fixed value, \
             in place 90% of the time.",
            // `system:owner` would be a user.
            &block("system:serviceaccount:system:owner"),
        ],
        [
            "Or stop it, and let system:owner win. It leaves the field empty or missing, \
             in place 10% of the time. It created or owns the object.",
            &block("x:injector"),
        ],
    ];
    assert_eq!(offers(&found), expected);
    found.keeper =
        Some(Keeper { party: found.sides[1].party(found.grouping()), why: NamedBy::Policy });
    assert_eq!(offers(&found), expected[..1]);
}

#[test]
fn a_command_names_the_fights_objects_and_its_title_tells_of_any_difference() {
    let all = [("m", "a"), ("m", "b"), ("n", "a")];
    let copies = [("m", "a"), ("n", "a")];
    for (object_count, objects, expected) in [
        (2, &all[..2], "Stop it now: secrets/a secrets/b -n m"),
        (3, &all, "Stop it now: secrets m/a m/b n/a"),
        (600, &all, "Stop it now on 3 of its 600 objects: secrets m/a m/b n/a"),
        (30, &copies, "Stop it now on 2 of its 30 objects: secrets m/a n/a"),
        (600, &copies, "Stop it now on a in every namespace: secrets/a -A"),
        (1, &[("", "a")], "Stop it now: secrets/a"),
    ] {
        let found = fight(&["x:a", "x:b"]);
        let samples = objects.iter().map(|&(namespace, name)| Sample {
            namespace: namespace.into(),
            name: name.into(),
            ..found.sample_objects[0].clone()
        });
        let found = Loop { object_count, sample_objects: samples.collect(), ..found };
        let [title, command] = offers(&found).remove(0);
        let objects = command.split(" --writer").next().unwrap().replace("loopguard block", "");
        assert_eq!(format!("{}:{objects}", title.split(',').next().unwrap()), expected);
    }
}

#[test]
fn an_unknown_account_is_pointed_out_and_its_rival_is_never_blocked_as_the_only_answer() {
    let unnamed = |managers: [Option<&str>; 2], field| {
        let mut found = over(field, ["x:a", "x:b"]);
        for (side, manager) in found.sides.iter_mut().zip(managers) {
            side.user.clear();
            side.manager = manager.map(Into::into);
        }
        found
    };
    let both = offers(&unnamed([Some("a"), Some("b")], "data.k"));
    assert_has(&both[0].concat(), &["Its account is unknown", "--field-manager b"]);
    assert_has(&both[1].concat(), &["Its account is unknown", "--field-manager a"]);

    let mut one = unnamed([Some("a"), None], "data.k");
    assert_has(&offers(&one)[0].concat(), &["let an unknown writer win", "--field-manager a"]);
    assert_has(&offers(&one)[1].concat(), &["First set WRITER", r#"--writer "$WRITER""#]);

    one.sides[1].wrote = Wrote::Absent;
    let alike = unnamed([Some("manager"); 2], "data.k");
    for found in [one, alike, unnamed([Some("a"), Some("b")], "spec.replicas")] {
        let [[title, command]] = &offers(&found)[..] else { panic!("{:?}", offers(&found)) };
        assert_has(title, &["account is unknown", "50% of the time"]);
        assert_eq!(command, "loopguard watch secrets -n shop --for 5m");
    }
}

#[test]
fn an_offer_says_what_else_it_rejects_and_none_is_made_where_it_would_do_harm() {
    assert_has(&offers(&fight(&["x:a", "x:a"]))[0][0], &["freeze the field"]);
    let service = Loop { resource: "services".into(), ..over("status.ip", ["x:a", "x:b"]) };
    assert_has(&offers(&service)[0][0], &["loses its other changes"]);
    assert!(offers(&over("status.ip", ["x:a", "x:a"])).is_empty());
    assert!(offers(&fight(&["x:a"])).is_empty());

    let hidden = over("data", ["x:a", "x:b"]);
    assert_eq!(commands(&hidden), ["loopguard watch secrets -n shop --read-secrets --for 1m"]);
    assert_has(&offers(&Loop { fields: Vec::new(), ..hidden })[0][0], &["first learn the field"]);

    let beside = |others: Vec<String>| {
        offers(&Loop { other_fields: Some(others), ..fight(&["x:a", "x:b"]) })[0].concat()
    };
    let stamped = beside(vec!["data.time".into(), "metadata.labels.time".into()]);
    assert_has(&stamped, &["--field data.ca.crt --field data.time --allow"]);
    let many = beside((0..24).map(|n| format!("data.k{n}")).collect());
    assert_has(&many, &["Stop it now for every key", "--field binaryData --field data --allow"]);
    let fields = (0..8).map(|n| format!("data.k{n}")).collect();
    let full = Loop { fields, ..fight(&["x:a", "x:b"]) };
    assert_has(&offers(&full)[0][0], &["Stop it now for the fields that are listed"]);
}

#[test]
fn every_command_goes_to_the_cluster_that_was_looked_at() {
    let workload = ScalableWorkload {
        kind: "Deployment".into(),
        namespace: "x".into(),
        name: "b".into(),
        replicas: 2,
    };
    let context = ClusterContext {
        flags: vec![flag("--context", "my prod")],
        workloads: [("system:serviceaccount:x:b".into(), workload)].into(),
        ..ClusterContext::default()
    };
    let offers = context.offers(&fight(&["x:a", "x:b"]));
    let texts = Vec::from_iter(offers.into_iter().map(|fix| fix.text));
    assert_eq!(texts[0].matches("--context 'my prod'").count(), 2);
    let scale = |to| format!("kubectl scale deployment/b -n x --replicas={to} --context 'my prod'");
    assert_eq!(texts[2..], [scale(0), scale(2)]);
}
