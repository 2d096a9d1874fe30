//! Which requests are stored writes, and of which object.

use super::*;

#[test]
fn failures_and_dry_runs_are_not_stored_and_the_impersonated_user_is_the_writer() {
    let changed = |change: &dyn Fn(&mut Value)| {
        let mut events = fight();
        events.iter_mut().for_each(change);
        plain(&events)
    };
    assert_eq!(changed(&|event| event["responseStatus"]["code"] = 409.into()).log.writes, 0);
    assert_eq!(changed(&|event| event["requestURI"] = "/api/v1?dryRun=All".into()).log.writes, 0);
    assert_eq!(
        changed(&|event| event["objectRef"]["apiGroup"] = "example.com".into()).loops[0].resource,
        "secrets.example.com"
    );
    let report = changed(&|event| {
        event["impersonatedUser"] =
            std::mem::replace(&mut event["user"], json!({"username": "proxy"}))
    });
    assert_eq!(report.loops[0].users(), [A, B]);

    let mut entries: Vec<_> = fight().iter().map(gke).collect();
    entries[0]["labels"] = json!({"command.gke.io/dryRun": "All"});
    entries[1]["protoPayload"]["status"]["code"] = 10.into();
    let report = plain(&entries);
    let expected = (98, 1, false);
    assert_eq!((report.log.writes, report.log.failed_writes, report.visible.selectors), expected);
}

#[test]
fn a_fight_is_named_on_any_kind_but_not_in_kubernetes_routine() {
    let hooks = "mutatingwebhookconfigurations.admissionregistration.k8s.io";
    for (written, namespace, named) in [
        (hooks, "", Some(hooks)),
        ("deployments.apps", "shop", Some("deployments.apps")),
        ("ingresses.networking.k8s.io/status", "shop", Some("ingresses.networking.k8s.io")),
        ("deployments.apps/status", "shop", None),
        ("pods/status", "shop", None),
        ("nodes/status", "", None),
        ("leases.coordination.k8s.io", "shop", None),
        ("events", "shop", None),
    ] {
        let report = plain(&fight_over([written, namespace, "web"]));
        assert_eq!(report.loops.first().map(|found| &*found.resource), named, "{written}");
        assert_eq!((report.objects[0].writes, report.objects[0].exempt), (100, named.is_none()));
    }
}

#[test]
fn actions_and_questions_are_no_writes() {
    for resource in [
        "serviceaccounts/token",
        "pods/exec",
        "pods/eviction",
        "bindings",
        "tokenreviews.authentication.k8s.io",
        "subjectaccessreviews.authorization.k8s.io",
    ] {
        let log = plain(&fight_over([resource, "shop", "web"])).log;
        assert_eq!((log.events, log.writes, log.skipped), (100, 0, 0), "{resource}");
    }
}

#[test]
fn a_scale_belongs_to_its_object_and_a_status_has_its_own_history() {
    let rounds = |first: &str, second: &str| -> Vec<_> {
        let write = |time, user, door| {
            event(time, "update", user, [&format!("apps.example.com{door}"), "shop", "web"])
        };
        (0..12)
            .flat_map(|n| [write(n * 15_000, A, first), write(n * 15_000 + 300, B, second)])
            .collect()
    };
    assert_eq!(shapes(&rounds("", "/status")), []);
    let mut events = rounds("/scale", "");
    events.extend(
        (0..90).map(|n| {
            event(n * 2000, "patch", "reporter", ["apps.example.com/status", "shop", "web"])
        }),
    );
    let report = plain(&events);
    assert_eq!((report.loops.len(), report.loops[0].users()), (1, vec![A, B]));
    assert_eq!((report.objects.len(), report.objects[0].writers.len()), (1, 3));
}

#[test]
fn a_fight_is_suspected_where_only_one_side_has_bodies() {
    let mut events = with_bodies(fight());
    events.iter_mut().skip(1).step_by(2).for_each(|event| event["responseObject"] = Value::Null);
    let report = plain(&events);
    let [found] = &report.loops[..] else { panic!("{:?}", report.loops) };
    assert_eq!((found.shape, found.suspected, found.users()), (Shape::Fight, true, vec![A, B]));
}

#[test]
fn bodies_name_the_field_of_a_fight_through_scale_and_no_value() {
    let write = |step: u64| {
        let metadata =
            json!({"name": "web", "uid": "u", "resourceVersion": (step + 1).to_string()});
        let containers = json!([{"name": "web", "env": [{"name": "KEY", "value": "planted"}]}]);
        let whole = json!({"replicas": 2, "template": {"spec": {"containers": containers}}});
        let (user, door, kind, spec) = match step % 2 {
            0 => (A, "deployments.apps", "Deployment", whole),
            _ => (B, "deployments.apps/scale", "Scale", json!({"replicas": 5})),
        };
        let mut event = event(step * 7500, "update", user, [door, "shop", "web"]);
        event["responseObject"] = json!({"kind": kind, "metadata": metadata, "spec": spec});
        event
    };
    let report = plain(&Vec::from_iter((0..40).map(write)));
    let [found] = &report.loops[..] else { panic!("{:?}", report.loops) };
    assert_eq!((found.shape, found.suspected, found.users()), (Shape::Fight, false, vec![A, B]));
    assert_eq!(found.fields, ["spec.replicas"]);
    assert!(!json!(report).to_string().contains("planted"));
}

#[test]
fn the_body_of_a_lease_is_compared_only_if_the_policy_asks_for_it() {
    let events = with_bodies(fight_over(["leases.coordination.k8s.io", "shop", "tls"]));
    let report = plain(&events);
    assert_eq!((report.loops.len(), report.log.updates_without_body), (0, 0));
    assert!(report.load[0].bytes > 0);
    let guarded = Policy::parse(b"rules: [{match: {name: tls}, exempt: false}]").unwrap();
    let log = lines(&events, Value::to_string);
    let report = scan_bytes(log.as_bytes(), &guarded, sort::MEMORY).unwrap();
    assert_eq!((report.loops[0].fields.len(), report.loops[0].suspected), (1, false));
}
