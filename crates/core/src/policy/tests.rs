use std::time::Duration;

use serde_json::json;

use super::*;
use crate::{
    change::{Keys, Object, ObjectRef, Operation, Request, Subresource, User, Write, Writer},
    time::Time,
};

const SYNC: &str = "system:serviceaccount:shop:sync";

fn parse(text: &str) -> Policy {
    Policy::parse(text.as_bytes()).unwrap()
}

fn error(text: impl AsRef<[u8]>) -> String {
    Policy::parse(text.as_ref()).unwrap_err().to_string()
}

/// Looks at the settings of a write that changes `data.a` and `data.b` of a labelled Secret.
fn with<T>(policy: &str, at: (&str, &str), look: impl Fn(&Settings<'_>, &Write<'_>) -> T) -> T {
    let object = |v| json!({"metadata": {"labels": {"team": "red"}}, "data": {"a": v, "b": v}});
    let texts = [object("x").to_string(), object("y").to_string()];
    let [old, new] =
        texts.each_ref().map(|t| Object::parse(t, "secrets", Subresource::Object).unwrap());
    let request = Request {
        operation: Operation::Update,
        object: ObjectRef { uid: "", resource: "secrets", namespace: at.0, name: "prices" },
        subresource: Subresource::Object,
        writer: Writer::User(User { name: at.1, ..User::default() }),
        dry_run: false,
    };
    let objects = [Some(&old), Some(&new)];
    let mut write = Write::of_objects(request, objects, &Keys::default(), Time::default());
    look(&parse(policy).apply(&mut write, Mode::Enforce), &write)
}

/// An update of which no field is known.
fn bare<'a>(resource: &'a str, namespace: &'a str, part: Subresource) -> Write<'a> {
    let object = ObjectRef { uid: "", resource, namespace, name: "web" };
    let (operation, writer) = (Operation::Update, Writer::Unknown);
    let request = Request { operation, object, subresource: part, writer, dry_run: false };
    Write::bare(request, &Keys::default(), Time::default())
}

#[test]
fn files_as_people_save_them_give_the_same_policy() {
    let plain = "mode: enforce\ncapacity: 500\nthresholds:\n  gap: 90s\n";
    let utf16 = |to: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{plain}").encode_utf16().flat_map(to).collect()
    };
    assert_eq!(parse(plain).thresholds.gap, Duration::from_secs(90));
    for saved in [
        format!("\u{feff}{plain}").into_bytes(),
        plain.replace('\n', "\r\n").into(),
        format!("# ours\n---\n{plain}# end").into(),
        format!("---\n{plain}---\n").into(),
        plain.replace(' ', "\u{a0}").into(),
        format!("apiVersion: loopguard.dev/v1alpha1\nkind: Policy\n{plain}rules:\n").into(),
        plain.replace("500", "\"500\"").replace("90s", "1m30s").replace("enf", "Enf").into(),
        br#"{"mode": "enforce", "capacity": 500.0, "thresholds": {"gap": "90s"}}"#.into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(Policy::parse(&saved), Ok(parse(plain)), "{}", saved.escape_ascii());
    }
}

#[test]
fn an_empty_file_is_the_default_policy() {
    for empty in ["", "\n", "---\n", "# nothing yet\n", "\u{feff}", "{}"] {
        assert_eq!(parse(empty), Policy::default(), "{empty:?}");
    }
}

#[test]
fn an_error_names_the_line_and_the_cause() {
    for (text, expected) in [
        (
            "rules:\n- match:\n    namespce: a\n",
            "line 3: unknown key `namespce`: did you mean `namespace`?",
        ),
        (
            "rules:\n- write_limit: {}\n",
            "line 2: unknown key `write_limit`: did you mean `writeLimit`?",
        ),
        ("\nzzz: 1\n", "line 2: unknown key `zzz`: the keys here are apiVersion, kind, mode,"),
        ("\nmode: block\n", "line 2: `block` is not a mode"),
        ("\n\ncapacity: 0\n", "line 3: `0` is not a whole number from 1"),
        ("thresholds:\n  gap: 90\n", "line 2: `90` is not a duration"),
        ("apiVersion: loopguard.dev/v2\n", "line 1: this release does not read `loopguard.dev/v2`"),
        ("rules:\n- match:\n    resource: apps/v1\n", "line 3: `apps/v1` is not a resource"),
        ("rules:\n- match:\n    namespace: []\n", "line 3: the list is empty"),
        ("rules:\n- match:\n    namespace:\n  mode: enforce\n", "line 3: a value is missing"),
        ("rules: [{}, {match: {fieldManager: x}, mode: enforce}]", "rule 2 matches fieldManager"),
        ("rules:\n- mode: enforce\n  match:\n", "line 3: expected KEY: VALUE"),
        ("mode: audit\nmode: enforce\n", "line 2: duplicate"),
        ("mode: audit\n---\nmode: enforce\n", "the file holds several YAML documents"),
    ] {
        assert!(error(text).starts_with(expected), "{text:?} gave {}", error(text));
    }
    assert!(error(b"mode: audit\n# caf\xe9\n").starts_with("line 2: this is not UTF-8"));
}

#[test]
fn the_first_rule_that_has_a_setting_wins_it() {
    let policy = "mode: audit\nrules:
      - {match: {namespace: shop}, mode: enforce, thresholds: {reportUndos: 9}}
      - {mode: annotate, refusalCode: 403, thresholds: {reportUndos: 7, spreadObjects: 5}}";
    let read = |s: &Settings<'_>, _: &Write<'_>| {
        (s.mode, s.refusal_code, s.thresholds.report_undos, s.thresholds.spread_objects)
    };
    assert_eq!(with(policy, ("shop", SYNC), read), (Mode::Enforce, 403, 9, 5));
    assert_eq!(with(policy, ("bank", SYNC), read), (Mode::Annotate, 403, 7, 5));
}

#[test]
fn every_part_of_a_match_must_hold() {
    for (matcher, matches) in [
        ("namespace: [bank, sh*], name: price?, resource: secrets", true),
        ("namespace: shop, name: other", false),
        ("resource: configmaps", false),
        ("writer: '*:sync', labels: {team: r*}", true),
        ("labels: {team: blue}", false),
        ("field: [data.z, data.a]", true),
        ("field: b", true),
        ("field: labels.a", false),
        ("hasFields: [data.a, metadata.labels.team]", true),
        ("hasFields: [data.a, data.z]", false),
    ] {
        let policy = format!("rules: [{{match: {{{matcher}}}, mode: audit}}]");
        assert_eq!(
            with(&policy, ("shop", SYNC), |s, _| s.mode == Mode::Audit),
            matches,
            "{matcher}"
        );
    }
}

#[test]
fn exempting_a_field_leaves_the_others_guarded() {
    let policy = "rules: [{match: {field: data.a}, exempt: true}]";
    let exempt = with(policy, ("shop", SYNC), |_, w| {
        [w.changes[0].is_exempt, w.changes[1].is_exempt, w.is_exempt]
    });
    assert_eq!(exempt, [true, false, false]);
}

#[test]
fn built_in_rules_hold_until_overridden() {
    let argo = "system:serviceaccount:argocd:argocd-application-controller";
    let read = |s: &Settings<'_>, _: &Write<'_>| (s.mode, s.require_keeper);
    assert_eq!(with("mode: enforce", ("openshift-etcd", argo), read), (Mode::Audit, true));
    let overriding = "rules: [{mode: enforce, requireKeeper: false}]";
    assert_eq!(with(overriding, ("openshift-etcd", argo), read), (Mode::Enforce, false));
}

#[test]
fn users_are_refusable_only_where_the_policy_says_so() {
    let policy = "rules: [{match: {writer: ci-*}, refuseUsers: true}]";
    let refusable = |user| with(policy, ("shop", user), |s, _| s.refusable);
    assert_eq!([SYNC, "ci-bot", "admin"].map(refusable), [true, true, false]);
}

#[test]
fn the_routine_of_kubernetes_is_exempt_also_where_no_field_is_known() {
    for (resource, part, is_exempt) in [
        ("leases.coordination.k8s.io", Subresource::Object, true),
        ("events", Subresource::Object, true),
        ("events.events.k8s.io", Subresource::Object, true),
        ("pods", Subresource::Status, true),
        ("pods", Subresource::Object, false),
        ("deployments.apps", Subresource::Status, true),
        ("deployments.apps", Subresource::Scale, false),
        ("nodes.longhorn.io", Subresource::Status, false),
        ("ingresses.networking.k8s.io", Subresource::Status, false),
    ] {
        let mut write = bare(resource, "shop", part);
        Policy::default().apply(&mut write, Mode::Audit);
        assert_eq!(write.is_exempt, is_exempt, "{resource} {part:?}");
    }
}

#[test]
fn a_writer_is_a_user_or_an_account_in_short() {
    for (writer, user, matches) in [
        ("shop:sync", SYNC, true),
        ("'shop:*'", SYNC, true),
        ("'sh*:s?nc'", SYNC, true),
        ("bank:sync", SYNC, false),
        // Stored policies have such globs for users, and they must not widen.
        ("sh*", SYNC, false),
        ("sync", SYNC, false),
        ("oidc:alice", "oidc:alice", true),
        ("{exactly: '*'}", "*", true),
        ("[{exactly: '*'}, b]", SYNC, false),
        (r"'CORP\*'", r"CORP\alice", true),
    ] {
        let policy = format!("rules: [{{match: {{writer: {writer}}}, mode: audit}}]");
        let is_audited = with(&policy, ("shop", user), |s, _| s.mode == Mode::Audit);
        assert_eq!(is_audited, matches, "{writer} {user}");
    }
}

#[test]
fn the_mode_says_where_it_comes_from_and_waits_for_a_namespaces_labels() {
    let opt_in = "mode: audit\nrules:
      - {match: {namespace: bank}, mode: annotate}
      - {name: opt in, match: {namespaceLabels: {guard: enf*}}, mode: enforce}";
    let opt_out = "rules: [{match: {namespaceLabels: {guard: 'off'}}, exempt: true}]";
    let unknown = "audit: the namespace's labels being unknown";
    for (policy, namespace, label, ceiling, expected) in [
        ("", "shop", None, Mode::Enforce, "enforce: serve's --mode"),
        ("", "kube-public", None, Mode::Enforce, "audit: the built-in rule platform"),
        (opt_in, "bank", Some(""), Mode::Enforce, "annotate: rule 1"),
        (opt_in, "shop", Some("enforce"), Mode::Enforce, "enforce: rule 2 (opt in)"),
        (opt_in, "shop", Some("enforce"), Mode::Annotate, "annotate: serve's --mode"),
        (opt_in, "shop", Some("other"), Mode::Enforce, "audit: the policy's mode"),
        (opt_in, "bank", None, Mode::Enforce, unknown),
        (opt_out, "shop", None, Mode::Enforce, unknown),
        (opt_out, "", None, Mode::Enforce, "enforce: serve's --mode"),
    ] {
        let (policy, mut namespaces) = (parse(policy), Namespaces::default());
        namespaces.on_policy(policy.label_keys());
        label.inspect(|&label| namespaces.set(namespace, &[("guard".into(), label.into())].into()));
        let mut write = bare("secrets", namespace, Subresource::Object);
        let settings = policy.apply_in(namespaces.get(namespace), &mut write, ceiling);
        assert_eq!(format!("{}: {}", settings.mode, settings.mode_source), expected);
    }
}

#[test]
fn labels_are_forgotten_only_when_the_policy_asks_about_others() {
    let asking = |key| parse(&format!("rules: [{{match: {{namespaceLabels: {{{key}: x}}}}}}]"));
    let mut namespaces = Namespaces::default();
    assert_eq!(namespaces.demand(), None);
    namespaces.on_policy(asking("a").label_keys());
    namespaces.set("shop", &[("a".into(), "x".into()), ("b".into(), "x".into())].into());
    let demand = namespaces.demand();
    namespaces.on_policy(asking("a").label_keys());
    assert_eq!((namespaces.demand(), namespaces.get("shop").unwrap().len()), (demand, 1));
    namespaces.on_policy(asking("b").label_keys());
    assert!(namespaces.demand() > demand && namespaces.get("shop").is_none());
}

#[test]
fn patronis_and_kureds_own_annotations_are_exempt_and_no_other() {
    for (resource, key, is_exempt) in [
        ("pods", "status", true),
        ("pods", "state", false),
        ("configmaps", "status", false),
        ("daemonsets.apps", "weave.works/kured-node-lock", true),
        ("nodes", "weave.works/kured-reboot-in-progress", true),
        ("daemonsets.apps", "weave.works/other", false),
    ] {
        let texts = ["x", "y"].map(|v| json!({"metadata": {"annotations": {key: v}}}).to_string());
        let [old, new] =
            texts.each_ref().map(|t| Object::parse(t, resource, Subresource::Object).unwrap());
        let object = ObjectRef { uid: "", resource, namespace: "shop", name: "db-0" };
        let (operation, part, writer) = (Operation::Update, Subresource::Object, Writer::Unknown);
        let request = Request { operation, object, subresource: part, writer, dry_run: false };
        let objects = [Some(&old), Some(&new)];
        let mut write = Write::of_objects(request, objects, &Keys::default(), Time::default());
        Policy::default().apply(&mut write, Mode::Enforce);
        assert_eq!((write.changes.len(), write.is_exempt), (1, is_exempt), "{resource} {key}");
    }
}
