use serde_json::{Value, json};
use testbed::Review;

use super::*;
use crate::{
    admission::{Hook, answer},
    finding::{MAX_SAMPLES, Sample, Shape, model::KindName},
    fixtures::fight,
    guard::Guard,
    policy::{Checked, Mode, Policy},
    text::sorted_set,
    time::{SECOND, Time},
};

const ARGO_AND_FLUX: [&str; 2] =
    ["argocd:argocd-application-controller", "flux-system:helm-controller"];

/// Each fix as it is read. Every policy rule among them must load, with no warning.
fn pasted(found: &Loop) -> Vec<Value> {
    let read = |fix: Fix| {
        if fix.title.contains("in the policy") {
            let Checked { policy, warnings } = Checked::file(fix.text.as_bytes()).unwrap();
            assert_eq!((policy.own_rules > 0, warnings), (true, Vec::new()), "{}", fix.text);
        }
        serde_saphyr::from_str(&fix.text).unwrap()
    };
    found.fixes().into_iter().map(read).collect()
}

fn exemption(found: &Loop) -> Value {
    pasted(found).pop().unwrap()["rules"][0].take()
}

fn titles(found: &Loop) -> String {
    Vec::from_iter(found.fixes().into_iter().map(|fix| fix.title)).join("\n")
}

/// The fight on `count` ConfigMaps, each in a namespace of its own.
fn spread(found: Loop, count: u64, name: fn(u64) -> String) -> Loop {
    let sample = |at: u64| Sample {
        uid: at.to_string(),
        resource: "configmaps".into(),
        namespace: format!("n{at}"),
        name: name(at),
    };
    let sample_objects = (0..count).take(MAX_SAMPLES).map(sample).collect();
    Loop { resource: "configmaps".into(), object_count: count, sample_objects, ..found }
}

#[test]
fn fixes_are_valid_whatever_the_names_hold() {
    let mut found = fight(&ARGO_AND_FLUX);
    found.sides[0].user.push_str("\"\n  - exempt: true #");
    found.sides[0].manager = Some("argocd-controller".into());
    found.fields.push("metadata.annotations.a.io/b".into());
    let fixes = pasted(&found);
    assert_eq!(fixes.len(), 6);
    for fix in &fixes[..2] {
        assert!(fix.to_string().contains(r#"["/data/ca.crt","/metadata/annotations/a.io~1b"]"#));
    }
}

#[test]
fn a_rule_takes_a_wildcard_in_a_name_for_text() {
    let mut found = fight(&["x:a", "x:b"]);
    (found.sides[0].user, found.sides[1].user) = ("*".into(), "b".into());
    let rule = pasted(&found)[0]["rules"][0].take();
    assert_eq!(rule["keeper"], json!({"exactly": "*"}));
    assert_eq!(rule["match"]["writer"], json!([{"exactly": "*"}, "b"]));
}

#[test]
fn a_rule_lists_every_field_or_none() {
    let three = ["data.a", "data.b", "data.c"].map(String::from).to_vec();
    let found = Loop { fields: three, ..fight(&["x:a", "x:b"]) };
    let with = |others: Option<Vec<String>>| {
        exemption(&Loop { other_fields: others, ..found.clone() })["match"]["field"].take()
    };
    let all = json!(["data.a", "data.b", "data.c", "data.d", "$.type"]);
    let sorted = |list| sorted_set(serde_json::from_value::<Vec<String>>(list).unwrap());
    assert_eq!(sorted(with(Some(vec!["data.d".into(), "type".into()]))), sorted(all));
    assert_eq!(with(None), Value::Null, "the first release may have left some out");
    assert_eq!(with(Some((0..99).map(|n| format!("data.k{n}")).collect())), Value::Null);
}

#[test]
fn a_rule_names_its_objects_and_the_namespaces_that_are_known() {
    let on =
        |count| exemption(&spread(fight(&["x:a", "x:b"]), count, |_| "ca".into()))["match"].take();
    let writers = ["a", "b"].map(|name| format!("system:serviceaccount:x:{name}"));
    let mut expected = json!({
        "resource": ["configmaps"],
        "writer": writers,
        "name": "ca",
        "field": ["binaryData.ca.crt", "data.ca.crt"],
    });
    assert_eq!(on(600), expected);
    expected["namespace"] = json!(["n0", "n1", "n2", "n3", "n4"]);
    assert_eq!(on(5), expected);
}

#[test]
fn a_rule_matches_no_object_outside_its_loop() {
    let found = spread(fight(&["x:a", "x:b"]), 600, |at| format!("c{}", at % 2));
    let rules = pasted(&found).remove(0)["rules"].take();
    let place = |at: usize| json!([rules[at]["match"]["namespace"], rules[at]["match"]["name"]]);
    let expected = [json!([["n0", "n2", "n4"], "c0"]), json!([["n1", "n3"], "c1"])];
    assert_eq!([place(0), place(1)], expected);
    assert_eq!(rules[2], Value::Null);
    assert!(found.fixes()[0].text.contains("It has 595 more objects"));

    // A decision must end the whole fight, and its command prints that it covers any name.
    let covered = json!(found.scope().objects);
    assert_eq!(covered, json!([{"resources": ["configmaps"]}]));
}

#[test]
fn a_title_says_what_its_rule_matches_beyond_the_loop() {
    let found = || fight(&["x:a", "x:b"]);
    let mut nameless = found();
    nameless.sides[0].user.clear();
    let creates = Loop { detail: Some("new-names".into()), fields: Vec::new(), ..found() };
    for (found, end) in [
        (found(), "in the policy"),
        (spread(found(), 600, |_| "ca".into()), "in the policy, for any namespace"),
        (Loop { fields: Vec::new(), ..found() }, "in the policy, for any field"),
        (nameless, "in the policy, for any writer"),
        (creates, "in the policy, for any name and any field"),
    ] {
        assert!(titles(&found).ends_with(end), "{}", titles(&found));
    }
}

#[test]
fn each_side_is_offered_as_the_keeper_with_a_word_on_a_rival_that_is_never_refused() {
    let mut found = fight(&["x:a", "x:b"]);
    found.sides[1].spared = Some(Spared::Deletes);
    let name = &found.name;
    let commands = found.commands();
    let texts = Vec::from_iter(commands.iter().map(|fix| fix.text.replace(name, "LOOP")));
    let expected = ["loopguard keep LOOP x:a", "loopguard keep LOOP x:b", "loopguard allow LOOP"];
    assert_eq!(texts, expected);
    assert!(commands[0].title.ends_with("The guard never refuses x:b, so it goes on"));
    assert!(commands[1].title.ends_with("in place 50% of the time"));
    let keepers = [0, 1].map(|at| pasted(&found)[at]["rules"][0]["keeper"].take());
    assert_eq!(keepers, ["system:serviceaccount:x:a", "system:serviceaccount:x:b"]);
}

#[test]
fn no_keeper_is_offered_where_the_guard_can_refuse_nothing() {
    let found = || fight(&["x:a", "x:b"]);
    assert!(titles(&found()).contains("Keep"));
    let resource = "mutatingwebhookconfigurations.admissionregistration.k8s.io".into();
    assert!(!titles(&Loop { resource, ..found() }).contains("Keep"));
    assert!(!titles(&Loop { fields: vec!["status.ip".into()], ..found() }).contains("Keep"));
}

#[test]
fn a_write_limit_is_offered_only_where_it_would_slow_the_loop() {
    let churn = |users: &[&str], per_minute| {
        let mut found = Loop { shape: Shape::Churn, ..fight(users) };
        found.sides.iter_mut().for_each(|side| side.writes_per_minute = per_minute);
        found
    };
    let mut by_a_person = churn(&["x:a"], 300.0);
    by_a_person.sides[0].user = "alice".into();
    for (what, found, is_offered) in [
        ("quick", churn(&["x:a"], 300.0), true),
        ("slow", churn(&["x:a"], 50.0), false),
        ("quick together", churn(&["x:a", "x:b"], 60.0), true),
        ("each within its own", spread(churn(&["x:a", "x:b"], 60.0), 3, |_| "c".into()), false),
        ("a person", by_a_person, false),
        ("Flux", churn(&["flux-system:helm-controller"], 300.0), false),
        ("another kind", Loop { resource: "services".into(), ..churn(&["x:a"], 300.0) }, false),
        ("paced", Loop { limit: Some("perObject: 1".into()), ..churn(&["x:a"], 300.0) }, false),
    ] {
        assert_eq!(titles(&found).contains("pace it"), is_offered, "{what}");
    }
}

#[test]
fn only_a_tool_that_applies_manifests_gets_its_fix() {
    for (account, manager, named) in [
        ("flux-system:kustomize-controller", None, Some("Kustomization")),
        ("flux-system:flux-applier", Some("helm-controller"), Some("HelmRelease")),
        ("team:tenant", Some("argocd-controller"), Some("Application")),
        ("gitops:my-argo-cd-application-controller", None, Some("Application")),
        ("flux-system:source-controller", None, None),
        ("flux-system:tf-runner", Some("terraform"), None),
        ("argocd:argocd-image-updater", None, None),
        ("argocd:argocd-applicationset-controller", None, None),
    ] {
        let mut found = fight(&[account]);
        found.sides[0].manager = manager.map(Into::into);
        let titles = titles(&found);
        let tools = ["Kustomization", "HelmRelease", "Application"].into_iter();
        let tools = Vec::from_iter(tools.filter(|tool| titles.contains(tool)));
        assert_eq!(tools, Vec::from_iter(named), "{account}");
    }
}

#[test]
fn a_fix_for_one_containers_field_leaves_its_image_managed() {
    let on = |field: &str| {
        let mut found = Loop { fields: vec![field.into()], ..fight(&ARGO_AND_FLUX) };
        found.sample_objects[0].resource = "deployments.apps".into();
        found
    };
    let found = on("spec.template.spec.containers[name=app].resources");
    let [argo, drift, chart, ..] = &pasted(&found)[..] else { panic!("{}", titles(&found)) };
    assert_eq!(argo["spec"]["syncPolicy"]["syncOptions"], json!(["RespectIgnoreDifferences=true"]));
    let pointer = "/spec/template/spec/containers/N/resources";
    assert_eq!(drift["spec"]["driftDetection"]["ignore"][0]["paths"], json!([pointer]));
    assert_eq!(drift["spec"]["driftDetection"]["mode"], Value::Null, "that is for all objects");

    let patch = &chart["spec"]["postRenderers"][0]["kustomize"]["patches"][0];
    assert_eq!(patch["target"], json!({"group": "apps", "kind": "Deployment", "name": "tls"}));
    let patch = patch["patch"].as_str().unwrap().replace("/N/", "/0/");
    let patch: json_patch::Patch =
        serde_json::from_value(serde_saphyr::from_str(&patch).unwrap()).unwrap();
    let with = |app| json!({"spec": {"template": {"spec": {"containers": [app]}}}});
    let mut rendered = with(json!({"image": "app:1", "resources": {}}));
    json_patch::patch(&mut rendered, &patch).unwrap();
    assert_eq!(rendered, with(json!({"image": "app:1"})));

    for count in ["spec.replicas", "spec.minReplicas", "spec.instances"] {
        let titles = titles(&on(count));
        assert!(titles.contains("HelmRelease") && !titles.contains("out of the chart"), "{titles}");
    }

    let unmerged = on("spec.template.spec.securityContext.sysctls[name=a].value");
    assert_eq!(pasted(&unmerged)[0]["spec"]["syncPolicy"], Value::Null);
}

#[test]
fn sides_with_no_user_get_no_keeper_and_are_spared_by_their_managers() {
    let mut found = fight(&["x:a", "x:b"]);
    for (side, manager) in found.sides.iter_mut().zip(["one", "two"]) {
        (side.user, side.manager) = (String::new(), Some(manager.into()));
    }
    assert_eq!(pasted(&found).len(), 1);
    assert_eq!(exemption(&found)["match"]["fieldManager"], json!(["one", "two"]));
    found.sides[1].manager = None;
    assert_eq!(exemption(&found)["match"]["name"], "tls");
    assert_eq!(exemption(&spread(found, 600, |_| "ca".into()))["match"]["name"], "ca");
}

#[test]
fn a_gitops_tool_is_told_of_the_loops_objects_and_no_others() {
    let kustomize = || fight(&["flux-system:kustomize-controller", "x:b"]);
    let targets = |found: Loop| {
        let rules = pasted(&found)[0]["spec"]["ignore"].take();
        Value::from_iter(rules.as_array().unwrap().iter().map(|rule| rule["target"].clone()))
    };
    let expected = json!([{"kind": "Secret", "namespace": "shop", "name": "tls"}]);
    assert_eq!(targets(kustomize()), expected);
    let copies = spread(kustomize(), 600, |_| "ca.crt".into());
    assert_eq!(targets(copies), json!([{"kind": "ConfigMap", "name": r"ca\.crt"}]));
    let various = spread(kustomize(), 7, |at| format!("c{at}"));
    assert!(various.fixes()[0].text.ends_with("# Add the same for 2 more objects."));
    assert_eq!(targets(various)[4], json!({"kind": "ConfigMap", "namespace": "n4", "name": "c4"}));
}

#[test]
fn argo_cd_is_told_to_keep_a_secret_in_data() {
    let secret = fight(&ARGO_AND_FLUX);
    let says = |found: &Loop| found.fixes()[0].text.contains("must use data, not stringData");
    assert!(says(&secret) && !pasted(&secret)[0].to_string().contains("stringData"));
    assert!(secret.fixes().iter().flat_map(|fix| fix.text.lines()).all(|line| line.len() <= WIDTH));
    assert!(!says(&spread(secret, 1, |_| "ca".into())));
}

#[test]
fn fixes_name_the_group_the_kind_and_the_item_of_a_cluster_scoped_custom_resource() {
    let mut found = fight(&ARGO_AND_FLUX);
    let [resource, api_version, kind] =
        ["widgets.example.com", "example.com/v1", "Widget"].map(String::from);
    found.fields = vec!["spec.size".into(), "spec.hooks[name=a.b].ca".into()];
    found.sample_objects[0].resource.clone_from(&resource);
    found.sample_objects[0].namespace.clear();
    found.kinds = Some(vec![KindName { resource, api_version, kind }]);
    let fixes = pasted(&found);
    let argo = json!({
        "group": "example.com",
        "kind": "Widget",
        "name": "tls",
        "jsonPointers": ["/spec/size"],
        "jqPathExpressions": [r#".spec.hooks[]? | select(.name == "a.b") | .ca"#],
    });
    assert_eq!(fixes[0]["spec"]["ignoreDifferences"][0], argo);
    let target = json!({"group": r"example\.com", "kind": "Widget", "name": "tls"});
    let flux = json!({"paths": ["/spec/hooks/N/ca", "/spec/size"], "target": target});
    assert_eq!(fixes[1]["spec"]["driftDetection"]["ignore"][0], flux);
    assert_eq!(fixes[0]["spec"]["syncPolicy"], Value::Null, "it would freeze the list");
    assert!(found.fixes()[1].text.contains("For each N"));
}

/// The loops that a guard with `policy` finds in two minutes of these updates, five a second.
fn loops_under(policy: &str, streams: &[fn(u64) -> Review]) -> Vec<Loop> {
    let guard = Guard::new(Policy::parse(policy.as_bytes()).unwrap(), Mode::Enforce);
    let mut now = Time::from_millis(1 << 40);
    for version in 0..600 {
        for stream in streams {
            answer(Hook::Validate, &guard, &stream(version).body(), now, &String::new).unwrap();
        }
        now = now + SECOND / 5;
        guard.tick(now);
    }
    guard.loops(now).loops
}

/// These shapes take a minute to show, so they are played on a virtual clock.
#[test]
fn the_rule_for_a_lone_writer_settles_its_loop_and_leaves_its_fights_reported() {
    fn alone(old: Value, new: Value, version: u64) -> Review {
        Review { account: "a".into(), object: 1, version, old, new }
    }
    let churn: fn(u64) -> Review =
        |n| alone(json!({"c": format!("x{n}y")}), json!({"c": format!("x{}y", n + 1)}), n);
    let no_op: fn(u64) -> Review = |_| alone(json!({"c": "x"}), json!({"c": "x"}), 0);
    let fight: fn(u64) -> Review = |n| Review::turn(1, n);
    for (stream, shape) in [(churn, Shape::Churn), (no_op, Shape::NoOp)] {
        let found = loops_under("", &[stream]).remove(0);
        assert_eq!(found.shape, shape);
        let mut fixes = found.fixes();
        let exemption = fixes.pop().unwrap().text;
        assert_eq!(loops_under(&exemption, &[stream]), []);
        assert_eq!(loops_under(&exemption, &[fight])[0].shape, Shape::Fight);
        assert_eq!(fixes.len(), usize::from(shape == Shape::Churn));
        for limit in fixes {
            let paced = loops_under(&limit.text, &[stream]).remove(0);
            assert!(paced.limit.is_some() && paced.totals.writes < 130, "{:?}", paced.totals);
        }
    }
}
